"""What /proc tells of the kubelet's process."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from dpctl.deadlines import Watched, start_thread

_T = TypeVar("_T")

# Flags that add up when they are repeated.
_LIST_FLAGS = {
    "cpu-manager-policy-options",
    "eviction-hard",
    "feature-gates",
    "kube-reserved",
    "reserved-memory",
    "system-reserved",
    "topology-manager-policy-options",
}


def command_line(pid: int) -> list[str]:
    try:
        with Watched(f"/proc/{pid}/cmdline"), open(f"/proc/{pid}/cmdline", "rb") as file:
            return [os.fsdecode(word) for word in file.read().split(b"\0")]
    except OSError:
        return []


def parse_flags(words: Sequence[str]) -> dict[str, str]:
    flags: dict[str, str] = {}
    for name, value in _long_flags(words):
        flags[name] = f"{flags[name]},{value}" if name in flags and name in _LIST_FLAGS else value
    return flags


def values_of(flag: str, words: Sequence[str]) -> list[str]:
    """One for each time that it is given. Its value may look like a flag itself."""
    values = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name == f"--{flag}":
            values.append(value if equals else following)
    return values


def _long_flags(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each name and value, in either spelling: --name=value or --name value."""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            if not equals and not following.startswith("-"):
                value = following
            yield name.replace("_", "-"), value


def absolute_for(pid: int | None, path: str) -> str:
    """A path from the process's command line, which is relative to its working directory."""
    with contextlib.suppress(OSError):
        path = os.path.join(os.readlink(f"/proc/{pid}/cwd"), path)
    return os.path.normpath(os.path.join("/", path))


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
    thread = threading.Thread(target=enter_and_act, daemon=True)
    with Watched(target):
        start_thread(thread)
        thread.join()
        if errors:
            raise errors[0]
    return results[0]
