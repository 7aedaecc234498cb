"""Pipes whose other end is held by a process that outlives the one we started."""

import contextlib
import fcntl
import os
import subprocess


def read_waiting(pipe: int) -> bytes:
    """All that is in a non-blocking pipe now."""
    try:
        return os.read(pipe, fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ))
    except BlockingIOError:
        return b""


def discard_the_rest(pipe: int) -> None:
    """Leaves a `cat` to read the pipe until its writers are gone. With no reader, SIGPIPE would kill them."""
    os.set_blocking(pipe, True)
    # The shell would give a background command /dev/null as its input, so the pipe goes by another number.
    script = "exec 3<&0; cat <&3 &"
    nowhere = subprocess.DEVNULL
    with contextlib.suppress(OSError):
        subprocess.run(["/bin/sh", "-c", script], stdin=pipe, stdout=nowhere, stderr=nowhere, start_new_session=True)
