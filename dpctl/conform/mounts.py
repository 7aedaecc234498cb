"""The system calls for namespaces and mounts that Python 3.11 lacks. Each raises OSError."""

import ctypes
import os
import re
from typing import NamedTuple

# From linux/sched.h and linux/mount.h.
NEW_MOUNTS, NEW_USER = 0x20000, 0x10000000
BIND, MOVE, RECURSIVE, SLAVE = 0x1000, 0x2000, 0x4000, 0x80000
_READ_ONLY, _REMOUNT = 0x1, 0x20
_RESTRICTIONS = {"nosuid": 0x2, "nodev": 0x4, "noexec": 0x8}


class MountEntry(NamedTuple):
    kind: str
    options: list[str]


def mounts_under(folder: str) -> dict[str, MountEntry]:
    """The topmost mount at each path, the folder's own included."""
    found = {}
    with open("/proc/self/mountinfo", "rb") as table:
        for line in table:
            fields = line.split(b" ")
            path = os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), fields[4]))
            if is_within(path, folder):
                found[path] = MountEntry(os.fsdecode(fields[fields.index(b"-") + 1]), fields[5].decode().split(","))
    return found


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def make_read_only(path: str, existing: MountEntry) -> None:
    # In a user namespace, a remount that would lift a restriction is refused.
    kept = sum(_RESTRICTIONS.get(option, 0) for option in existing.options)
    mount("none", path, None, _REMOUNT | BIND | _READ_ONLY | kept)


def mount(source: str, target: str, kind: str | None, flags: int, options: str | None = None) -> None:
    texts = [None if text is None else os.fsencode(text) for text in (source, target, kind, options)]
    call("mount", *texts[:3], ctypes.c_ulong(flags), texts[3])


def call(name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number).lower()}")
