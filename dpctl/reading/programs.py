"""Runs the node's own programs."""

import os
import re
import shutil
import subprocess
import sys

from dpctl.deadlines import Watched
from dpctl.errors import Refused
from dpctl.reading.host import Host

_CAP_SYS_CHROOT = 18


def printed_version(name: str, program: str, process: str | None) -> str:
    """`process` is the folder in /proc of the one that runs `program`, if any. Raises Refused or OSError."""
    with Watched(program), open(program, "rb") as binary:
        # Through the descriptor, so that the file that is checked is the file that runs.
        path = f"/proc/self/fd/{binary.fileno()}"
        # k3s is many programs in one. Others that embed one may not take --version as a question.
        if not re.fullmatch(
            rf"(?:{name}|k3s)(?:[-_.]v?[0-9].*)?(?: \(deleted\))?", os.path.basename(os.readlink(path))
        ):
            raise Refused(f"the program behind its socket is not a {name} binary")
        if {os.stat(process or path).st_uid, os.stat(path).st_uid} - {0, os.geteuid()}:
            raise Refused("dpctl does not run a binary that belongs to another user")
        child = subprocess.Popen(
            [name, "--version"],
            executable=path,
            pass_fds=[binary.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        with child, Watched(program, on_giving_up=child.kill):
            return child.communicate()[0].decode(errors="replace")


def has_capability(number: int) -> bool:
    found = re.search(r"^CapEff:\s*([0-9a-f]+)$", Host().text("/proc/self/status") or "", re.M)
    return bool(found and int(found[1], 16) >> number & 1)


def in_host_root(host: Host, path: str) -> list[str] | None:
    """The words that start one of the host's programs from a privileged pod, with the host's own libraries."""
    if host.root == "/" or not (host.is_this_machine and has_capability(_CAP_SYS_CHROOT)):
        return None
    enter = "import os, sys; os.chroot(sys.argv[1]); os.chdir('/'); os.execv(sys.argv[2], sys.argv[2:])"
    return [sys.executable, "-ISc", enter, host.root, path]


def journalctl_for(host: Host) -> list[str] | None:
    """The words that read the host's journal. The host's own program knows its format best."""
    path = next(filter(host.stat, ("/usr/bin/journalctl", "/bin/journalctl")), None)
    if path and (words := in_host_root(host, path)):
        return words
    if (program := shutil.which("journalctl")) is None:
        return None
    return [program] if host.root == "/" else [program, f"--root={host.root}"]
