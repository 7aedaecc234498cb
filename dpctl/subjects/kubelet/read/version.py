"""The kubelet's version. No socket or file carries it, so this asks the binary."""

import contextlib
import os
from collections.abc import Sequence

from dpctl.capture import KubeletPaths
from dpctl.deadlines import in_thread
from dpctl.errors import Blocked, Refused, Unreadable
from dpctl.model.kubelet import Version
from dpctl.reading.host import Host
from dpctl.reading.programs import printed_version


async def running_version(host: Host, paths: KubeletPaths, programs: Sequence[str], timeout: float) -> Version:
    """`programs` are the host's binaries that it may have been started from."""
    if paths.pid is None:
        raise _unknown("its process is not visible")
    process = f"/proc/{paths.pid}"
    if on_disk := await in_thread(lambda: _unchanged_program(host, paths, programs), timeout):
        return await version_of(on_disk, timeout)
    return await version_of(f"{process}/exe", timeout, process=process)


def installed_program(host: Host, pid: int | None, programs: Sequence[str]) -> str | None:
    """Our name for the binary that will run at the next start. None if that is the one that runs now, or unknown."""
    if pid is not None:
        # It fails for a process that may not be looked into, and for one in a crash loop that has gone again.
        with contextlib.suppress(OSError):
            program = os.readlink(f"/proc/{pid}/exe")
            return host.local(program.removesuffix(" (deleted)")) if program.endswith(" (deleted)") else None
    on_path = [f"{folder}/kubelet" for folder in os.get_exec_path() if host.root == "/" and folder.startswith("/")]
    # Where the distribution is known, its binary counts before any other that lies about.
    candidates = [*programs, *on_path] if len(programs) == 1 else [*on_path, *programs]
    return next((host.local(path) for path in candidates if host.stat(path)), None)


def _unchanged_program(host: Host, paths: KubeletPaths, programs: Sequence[str]) -> str | None:
    """For a process that may not be looked into, as from a pod: its binary, if that is older than its socket."""
    if os.access(f"/proc/{paths.pid}/exe", os.R_OK):
        return None
    socket = host.stat(paths.registration_socket)
    for path in programs:
        if status := host.stat(path):
            return host.local(path) if socket and status.st_ctime < socket.st_mtime else None
    return None


async def version_of(program: str, timeout: float, process: str | None = None) -> Version:
    try:
        printed = await in_thread(lambda: printed_version("kubelet", program, process), timeout)
    except Refused as refusal:
        raise _unknown(refusal.cause) from None
    except Blocked:
        raise _unknown(f"`kubelet --version` took over {timeout:g}s") from None
    except OSError as error:
        raise _unknown(f"its binary cannot be run ({error.strerror})") from error
    if (version := Version.find(printed)) is None:
        raise _unknown("`kubelet --version` printed none")
    return version


def _unknown(why: str) -> Unreadable:
    return Unreadable(f"the kubelet's version is unknown: {why}", "Give it with --kubelet-version.")
