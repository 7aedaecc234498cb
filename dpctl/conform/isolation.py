"""A mount namespace with a private /run, /etc/cdi and /var/lib/kubelet. Nothing changes outside it."""

import contextlib
import errno
import os
import shutil
import signal
import socket
import stat
from collections.abc import Sequence
from typing import NoReturn

from dpctl.conform.mounts import (
    BIND,
    MOVE,
    NEW_MOUNTS,
    NEW_USER,
    RECURSIVE,
    SLAVE,
    call,
    is_within,
    make_read_only,
    mount,
    mounts_under,
)

KUBELET_ROOT = "/var/lib/kubelet"
# Where plugins keep files that a running instance of the same plugin relies on.
PRIVATE_FOLDERS = ("/run", "/var/run", "/etc/cdi")
# From linux/prctl.h.
_SET_CHILD_SUBREAPER = 36
_HANDLES = ("/proc/self/ns/user", "/proc/self/ns/mnt", "/", ".")


_VIEW_NAME = ".dpctl-host"
# The copy is built beside the original and then moved over it. Any folder that always exists would do.
_WORKSHOP = "/dev"
_VIEW = f"{_WORKSHOP}/{_VIEW_NAME}"
_LARGEST_FILE, _MOST_BYTES = 1 << 20, 64 << 20
# A mount that is gone, dead, covered by another or closed to us is out of the plugin's reach too.
_UNREACHABLE = (errno.ENOENT, errno.ENOTDIR, errno.EINVAL, errno.EACCES, errno.ESTALE, errno.ENOTCONN)


class _Copier:
    """Its paths are relative to the folder, and start with a slash."""

    def __init__(self, folder: str) -> None:
        self._final_view = f"{folder}/{_VIEW_NAME}"
        # Such as a container's or a driver's root, which is far too large to copy.
        self._disks = {path for path, each in mounts_under(_VIEW).items() if each.kind != "tmpfs"}
        self._room = _MOST_BYTES

    def copy_entries(self, folder: str) -> None:
        for name in os.listdir(_VIEW + folder):
            if name != _VIEW_NAME:
                # The host goes on changing, and not all of it is ours to read.
                with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
                    self._copy(f"{folder}/{name}")

    def _copy(self, path: str) -> None:
        original, copy = _VIEW + path, _WORKSHOP + path
        if original in self._disks and os.path.isdir(original):
            os.mkdir(copy)
            mount(original, copy, None, BIND | RECURSIVE)
            return
        status = os.lstat(original)
        fits = status.st_size <= min(_LARGEST_FILE, self._room)
        if stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(original), copy)
        elif stat.S_ISDIR(status.st_mode):
            os.mkdir(copy)
            _set_owner_and_mode(copy, status)
            self.copy_entries(path)
        elif stat.S_ISREG(status.st_mode) and fits and original not in self._disks:
            self._room -= status.st_size
            shutil.copyfile(original, copy)
            _set_owner_and_mode(copy, status)
        else:
            os.symlink(self._final_view + path, copy)


class Namespace:
    """One serves a whole run, so that the trigger and each new start of the plugin see the same files.

    No process keeps it alive: it lasts until `close`, or until dpctl ends.
    """

    def __init__(self, kubelet_root: str | None, shared: Sequence[str]) -> None:
        """Shows `kubelet_root` as /var/lib/kubelet. The `shared` folders stay the host's own. Raises OSError."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                if (builder := os.fork()) == 0:
                    _build_and_send(theirs, kubelet_root, shared)
            message, self._handles, _, _ = socket.recv_fds(ours, 4096, len(_HANDLES))
        os.waitpid(builder, 0)
        if not self._handles:
            raise OSError(message.decode() or "the process that sets it up died")
        for handle in self._handles:
            os.set_inheritable(handle, False)
        self._root = f"/proc/self/fd/{self._handles[_HANDLES.index('/')]}"

    def enter(self) -> None:
        """Moves the calling process in. It must have no other thread. Raises OSError."""
        users, mounts, root, working_folder = self._handles
        if not os.path.samestat(os.fstat(users), os.stat("/proc/self/ns/user")):
            call("setns", users, NEW_USER)
        own_root = os.fstat(root)
        call("setns", mounts, NEW_MOUNTS)
        if not os.path.samestat(own_root, os.stat("/")):  # setns has undone a chroot
            os.fchdir(root)
            os.chroot(".")
        with contextlib.suppress(PermissionError):
            os.fchdir(working_folder)

    def from_outside(self, path: str) -> str:
        """Our name for a path in the namespace."""
        for folder in PRIVATE_FOLDERS:
            if is_within(path, folder):
                # /var/run is most often an absolute link, which would lead back out.
                return self._root + os.path.realpath(folder) + path.removeprefix(folder)
        return path

    def from_inside(self, path: str) -> str:
        return path.removeprefix(self._root)

    def close(self) -> None:
        for handle in self._handles:
            os.close(handle)


def adopt_orphans() -> None:
    """So that a child that detaches itself can still be found and stopped."""
    call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _build_and_send(parent: socket.socket, kubelet_root: str | None, shared: Sequence[str]) -> NoReturn:
    try:
        signal.set_wakeup_fd(-1)
        _build(kubelet_root, shared)
        # The namespaces must be opened for reading; the folders may not be readable.
        handles = [os.open(path, os.O_PATH if path in ("/", ".") else os.O_RDONLY) for path in _HANDLES]
        socket.send_fds(parent, [b"built"], handles)
    except OSError as error:
        parent.send((error.strerror or str(error)).lower().encode())
    finally:
        os._exit(0)


def _build(kubelet_root: str | None, shared: Sequence[str]) -> None:
    _unshare(as_root=kubelet_root is not None)
    # Mounts made on the host still arrive, and none of ours leaves.
    mount("none", "/", None, RECURSIVE | SLAVE)
    private = _outermost([os.path.realpath(folder) for folder in PRIVATE_FOLDERS])
    sources = {path: path for path in shared if any(is_within(path, folder) for folder in private)}
    if kubelet_root:
        sources[KUBELET_ROOT] = kubelet_root
    # Opened now, as they may lie under what is about to be covered.
    opened = {target: os.open(source, os.O_PATH) for target, source in sources.items()}
    for folder in private:
        if os.path.isdir(folder):
            _cover_with_copy(folder)
        else:
            _make_mount_point(folder)
    for target, source in opened.items():
        if not os.path.isdir(target):
            _make_mount_point(target)
        mount(f"/proc/self/fd/{source}", target, None, BIND)
    with contextlib.suppress(OSError):
        os.chdir(os.getcwd())  # or a relative path could still lead to a covered folder


def _unshare(*, as_root: bool) -> None:
    """Without the right to mount, it takes a user namespace too. `as_root` makes the user root in that."""
    user, group = os.geteuid(), os.getegid()
    try:
        call("unshare", NEW_MOUNTS)
    except PermissionError:
        call("unshare", NEW_USER | NEW_MOUNTS)
        new_user, new_group = (0, 0) if as_root else (user, group)
        maps = {"setgroups": "deny", "uid_map": f"{new_user} {user} 1", "gid_map": f"{new_group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)


def _outermost(folders: Sequence[str]) -> list[str]:
    kept: list[str] = []
    for folder in sorted(folders, key=len):
        if not any(is_within(folder, outer) for outer in kept):
            kept.append(folder)
    return kept


def _make_mount_point(path: str) -> None:
    """Covers the nearest existing parent with a scratch one that has the same entries, and the path."""
    parent = os.path.dirname(path)
    while not os.path.isdir(parent):
        parent = os.path.dirname(parent)
    original = f"/proc/self/fd/{os.open(parent, os.O_PATH)}"
    entries = [entry for entry in os.scandir(original) if not is_within(path, f"{parent}/{entry.name}")]
    mount("none", parent, "tmpfs", 0, "mode=755")
    for entry in entries:
        copy = f"{parent}/{entry.name}"
        if entry.is_symlink():
            os.symlink(os.readlink(entry.path), copy)
            continue
        (os.mkdir if entry.is_dir() else os.mknod)(copy)
        mount(entry.path, copy, None, BIND | RECURSIVE)
    os.makedirs(path)


def _cover_with_copy(folder: str) -> None:
    """Raises OSError."""
    mount("none", _WORKSHOP, "tmpfs", 0, "mode=755")
    os.mkdir(_VIEW)
    mount(folder, _VIEW, None, BIND | RECURSIVE)
    for path, existing in mounts_under(_VIEW).items():
        try:
            make_read_only(path, existing)
        except OSError as error:
            if error.errno not in _UNREACHABLE or path == _VIEW:
                raise
    _Copier(folder).copy_entries("")
    mount(_WORKSHOP, folder, None, MOVE)


def _set_owner_and_mode(path: str, status: os.stat_result) -> None:
    with contextlib.suppress(OSError):  # a user namespace knows no other owner
        os.chown(path, status.st_uid, status.st_gid)
    os.chmod(path, stat.S_IMODE(status.st_mode) & ~(stat.S_ISUID | stat.S_ISGID))
