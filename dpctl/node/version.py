"""The kubelet's version. No socket or file carries it, so this asks the binary."""

import asyncio
import contextlib
import os
import re

from dpctl.errors import Unreadable
from dpctl.model.kubelet import Version
from dpctl.node.host import Host

# Other programs that embed a kubelet may not take --version as a question.
_VERSIONED_PROGRAM = re.compile(r"(?:kubelet|k3s)(?:[-_.]v?[0-9].*)?(?: \(deleted\))?")
_USUAL_FOLDERS = ("/usr/local/bin", "/usr/bin", "/opt/bin", "/home/kubernetes/bin", "/var/lib/k0s/bin")


async def running_version(pid: int | None, timeout: float) -> Version:
    if pid is None:
        raise _unknown("its process is not visible")
    return await _version_of(f"/proc/{pid}/exe", timeout, process=f"/proc/{pid}")


async def installed_version(host: Host, pid: int | None, timeout: float) -> Version:
    """What will run at the next start, which after an upgrade is not what runs now."""
    folders = [*(os.get_exec_path() if host.root == "/" else ()), *_USUAL_FOLDERS]
    candidates = [f"{folder}/kubelet" for folder in folders if folder.startswith("/")]
    if pid is not None:
        with contextlib.suppress(OSError):
            if (program := os.readlink(f"/proc/{pid}/exe")).endswith(" (deleted)"):
                return await _version_of(host.local(program.removesuffix(" (deleted)")), timeout)
        return await running_version(pid, timeout)
    if (found := next(filter(host.stat, candidates), None)) is None:
        raise _unknown("its process is not visible, and no kubelet binary was found")
    return await _version_of(host.local(found), timeout)


async def _version_of(program: str, timeout: float, process: str | None = None) -> Version:
    try:
        with open(program, "rb") as binary:
            # Through the descriptor, so that the file that is checked is the file that runs.
            path = f"/proc/self/fd/{binary.fileno()}"
            if not _VERSIONED_PROGRAM.fullmatch(os.path.basename(os.readlink(path))):
                raise _unknown("the program behind its socket is not a kubelet binary")
            if {os.stat(process or path).st_uid, os.stat(path).st_uid} - {0, os.geteuid()}:
                raise _unknown("dpctl does not run a binary that belongs to another user")
            printed = await _output_of(path, binary.fileno(), timeout)
    except TimeoutError:
        raise _unknown(f"`kubelet --version` took over {timeout:g}s") from None
    except OSError as error:
        raise _unknown(f"its binary cannot be run ({error.strerror})") from error
    if (version := Version.find(printed)) is None:
        raise _unknown("`kubelet --version` printed none")
    return version


def _unknown(why: str) -> Unreadable:
    return Unreadable(f"the kubelet's version is unknown: {why}", "Give it with --kubelet-version.")


async def _output_of(program: str, descriptor: int, timeout: float) -> str:
    quiet = asyncio.subprocess.DEVNULL
    child = await asyncio.create_subprocess_exec(
        "kubelet",
        "--version",
        executable=program,
        pass_fds=[descriptor],
        stdin=quiet,
        stdout=asyncio.subprocess.PIPE,
        stderr=quiet,
    )
    try:
        async with asyncio.timeout(timeout):
            return (await child.communicate())[0].decode(errors="replace")
    finally:
        if child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
            await child.wait()
