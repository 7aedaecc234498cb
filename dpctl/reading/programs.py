"""Runs one of the node's own programs with --version."""

import os
import re
import subprocess

from dpctl.deadlines import Watched
from dpctl.errors import Refused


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
