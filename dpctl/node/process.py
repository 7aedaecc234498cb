"""What /proc tells of the kubelet's process."""

import asyncio
import contextlib
import os
import re
import threading
from collections.abc import Callable
from typing import TypeVar

from dpctl.errors import Unreadable
from dpctl.model.kubelet import Version

_T = TypeVar("_T")

# Other programs that embed a kubelet may not take --version as a question.
_VERSIONED_PROGRAM = re.compile(r"(?:kubelet|k3s)(?:[-_.]v?[0-9].*)?(?: \(deleted\))?")


def read_flags(pid: int | None) -> dict[str, str]:
    """Long flags by name, in either spelling: --name=value or --name value."""
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            words = [os.fsdecode(word) for word in file.read().split(b"\0")]
    except OSError:
        return {}
    flags = {}
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            flags[name.replace("_", "-")] = value if equals else "" if following.startswith("-") else following
    return flags


def absolute_for(pid: int | None, path: str) -> str:
    """A path from the process's command line, which is relative to its working directory."""
    with contextlib.suppress(OSError):
        path = os.path.join(os.readlink(f"/proc/{pid}/cwd"), path)
    return os.path.normpath(os.path.join("/", path))


async def read_version(pid: int | None, timeout: float) -> Version:
    """No socket or file carries the version, so this asks the running binary."""

    def unknown(why: str) -> Unreadable:
        return Unreadable(f"the kubelet's version is unknown: {why}", "Give it with --kubelet-version.")

    if pid is None:
        raise unknown("its process is not visible")
    try:
        with open(f"/proc/{pid}/exe", "rb") as program:
            # Through the descriptor, so that the file that is checked is the file that runs.
            path = f"/proc/self/fd/{program.fileno()}"
            if not _VERSIONED_PROGRAM.fullmatch(os.path.basename(os.readlink(path))):
                raise unknown(f"process {pid} is not a kubelet binary")
            if {os.stat(f"/proc/{pid}").st_uid, os.stat(path).st_uid} - {0, os.geteuid()}:
                raise unknown(f"dpctl does not run the binary of process {pid}, which belongs to another user")
            printed = await _output_of(path, program.fileno(), timeout)
    except TimeoutError:
        raise unknown(f"`kubelet --version` took over {timeout:g}s") from None
    except OSError as error:
        raise unknown(f"its binary cannot be run ({error.strerror})") from error
    if (version := Version.find(printed)) is None:
        raise unknown("`kubelet --version` printed none")
    return version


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


def in_namespace(pid: int, kind: str, action: Callable[[], _T]) -> _T:
    """Runs `action` in the process's "net" or "uts" namespace. Raises OSError without the right to enter it."""
    target = f"/proc/{pid}/ns/{kind}"
    if os.path.samefile(target, f"/proc/self/ns/{kind}"):
        return action()
    import ctypes

    results: list[_T] = []
    errors: list[OSError] = []

    def enter_and_act() -> None:
        try:
            with open(target, "rb") as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
                    raise OSError(ctypes.get_errno(), "setns failed")
            results.append(action())
        except OSError as error:
            errors.append(error)

    # setns moves one thread only, and this one ends straight away.
    thread = threading.Thread(target=enter_and_act)
    thread.start()
    thread.join()
    if errors:
        raise errors[0]
    return results[0]
