"""A private /var/lib/kubelet for the calling process and its children. Nothing changes for any other process."""

import ctypes
import os

KUBELET_ROOT = "/var/lib/kubelet"
# From linux/sched.h, linux/mount.h and linux/prctl.h.
_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_SET_CHILD_SUBREAPER = 36


def show_as_kubelet_root(folder: str) -> None:
    """Raises OSError. The process must have no other thread."""
    user, group = os.geteuid(), os.getegid()
    try:
        _call("unshare", _NEW_MOUNTS)
    except PermissionError:
        _call("unshare", _NEW_USER | _NEW_MOUNTS)
        for name, text in (("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    # Mounts made on the host still arrive, and none of ours leaves.
    _mount("none", "/", None, _RECURSIVE | _SLAVE)
    source = os.open(folder, os.O_PATH)  # it may lie under what is about to be covered
    if not os.path.isdir(KUBELET_ROOT):
        _make_mount_point(KUBELET_ROOT)
    _mount(f"/proc/self/fd/{source}", KUBELET_ROOT, None, _BIND)


def adopt_orphans() -> None:
    """So that a child that detaches itself can still be found and stopped."""
    _call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _make_mount_point(path: str) -> None:
    """Covers the nearest existing parent with a scratch one that has the same entries, and the path."""
    parent = os.path.dirname(path)
    while not os.path.isdir(parent):
        parent = os.path.dirname(parent)
    original = f"/proc/self/fd/{os.open(parent, os.O_PATH)}"
    entries = [entry for entry in os.scandir(original) if not f"{path}/".startswith(f"{parent}/{entry.name}/")]
    _mount("none", parent, "tmpfs", 0, "mode=755")
    for entry in entries:
        copy = f"{parent}/{entry.name}"
        if entry.is_symlink():
            os.symlink(os.readlink(entry.path), copy)
            continue
        (os.mkdir if entry.is_dir() else os.mknod)(copy)
        _mount(entry.path, copy, None, _BIND | _RECURSIVE)
    os.makedirs(path)


def _mount(source: str, target: str, kind: str | None, flags: int, options: str | None = None) -> None:
    texts = [None if text is None else os.fsencode(text) for text in (source, target, kind, options)]
    _call("mount", *texts[:3], ctypes.c_ulong(flags), texts[3])


def _call(name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number).lower()}")
