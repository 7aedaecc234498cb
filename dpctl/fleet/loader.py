"""What a debug pod runs before it has dpctl: it waits to be used, and it receives the program."""

# This file is sent as `python3 -c`, and must get as far as its check of the version on any Python 3.
import fcntl
import hashlib
import io
import os
import sys
import time
import zipfile

TOO_OLD = "this Python is too old: "
DAMAGED = "the program arrived damaged"
RECEIVED = "dpctl received"


def wait(folder: int, patience: int) -> None:
    """Returns once no command has held the folder for so many seconds, as after a SIGKILL on the workstation."""
    idle = 0
    while idle < patience:
        time.sleep(1)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(folder, fcntl.LOCK_UN)
            idle += 1
        except OSError:
            idle = 0


def receive(place: str, size: int, digest: str) -> None:
    data = sys.stdin.buffer.read(size)  # first of all, as kubectl hangs on a pod that leaves some unread
    if sys.version_info[:2] < (3, 11):  # noqa: UP036
        sys.exit(TOO_OLD + sys.version.split()[0])
    if hashlib.sha256(data).hexdigest() != digest:
        sys.exit(DAMAGED)
    zipfile.ZipFile(io.BytesIO(data)).extractall(place)
    print(RECEIVED)


def main(action: str, place: str, *words: str) -> None:
    folder = os.open(place, os.O_RDONLY)
    if action == "wait":
        wait(folder, int(words[0]))
    else:
        fcntl.flock(folder, fcntl.LOCK_SH)
        receive(place, int(words[0]), words[1])


if __name__ == "__main__":
    main(*sys.argv[1:])
