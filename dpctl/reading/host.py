"""The host's file system, wherever it is mounted. Paths given to it are the host's own.

Every read here is `Watched`, and so has a deadline when it runs in `in_thread`.
"""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Callable
from functools import cached_property
from itertools import islice

from dpctl.deadlines import Watched
from dpctl.errors import MAX_BYTES, DpctlError, NotFound, Unreadable, file_error, shortage_behind
from dpctl.model.host import FileStatus, PathKind
from dpctl.model.processes import DeviceNumber

_MAX_LINKS = 40
_LONGEST_TEXT = 1 << 16
_MOUNTED_APART = ("dev", "proc", "run", "sys")


def file_identity(status: os.stat_result | None) -> tuple[int, ...] | None:
    """Changes when a file is replaced, even by one that reuses its inode number."""
    return status and (status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size)


def resolved_within(root: str, path: str) -> str:
    """Our name for a path as a process with that root has it. Symlinks, absolute ones too, stay inside the root."""
    done: list[str] = []
    pending, links = path.split("/")[::-1], 0
    while pending:
        part = pending.pop()
        if part == "..":
            del done[-1:]
        elif part not in ("", "."):
            try:
                target = os.readlink(os.path.join(root, *done, part))
            except (OSError, ValueError):
                done.append(part)
                continue
            if (links := links + 1) > _MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            done = [] if target.startswith("/") else done
            pending += target.split("/")[::-1]
    return os.path.join(root, *done)


class Host:
    def __init__(self, root: str = "/") -> None:
        self._given_root = os.path.abspath(root)
        with Watched(self._given_root):
            self.root = os.path.realpath(root)
            is_folder = os.path.isdir(self.root)
        if not is_folder:
            raise NotFound(f"the host root {root} is not a directory", "Give --host-root the place where / is mounted.")

    def own_path(self, given: str) -> str:
        """The host's name for a path that the user typed, with or without the host root in front."""
        path = os.path.abspath(given)
        for root in (self._given_root, self.root):
            if root != "/" and path.startswith(root + "/"):
                return path.removeprefix(root)
        return path

    def local(self, path: str) -> str:
        """Our name for a host path."""
        return path if self.root == "/" else resolved_within(self.root, path)

    @cached_property
    def is_this_machine(self) -> bool:
        """Whether the root shows the running kernel's own sysfs, as /host does in a pod, and not a copy of one."""
        if self.root == "/":
            return True
        try:
            with Watched("/sys/bus", self.root, status_only=True):
                shown = self.local("/sys/bus")
                return os.statvfs(shown).f_blocks == 0 and os.stat(shown).st_ino == os.stat("/sys/bus").st_ino
        except OSError:
            return False

    def stat(self, path: str) -> os.stat_result | None:
        try:
            with Watched(path, self.root, status_only=True):
                return os.stat(self.local(path))
        except (OSError, ValueError):
            return None

    def status(self, path: str) -> FileStatus | None:
        folder, name = os.path.split(path)
        try:
            with Watched(path, self.root, status_only=True):
                own = os.lstat(os.path.join(self.local(folder), name))
        except (OSError, ValueError):
            return None
        return FileStatus(own.st_mtime, stat.S_ISLNK(own.st_mode), stat.S_ISDIR(own.st_mode), number_of(own))

    def is_socket(self, path: str) -> bool:
        status = self.stat(path)
        return status is not None and stat.S_ISSOCK(status.st_mode)

    def socket(self, path: str) -> str:
        """Our name for a socket. Dialling explains every failure but a folder that is not mounted."""
        try:
            local = self.local(path)
        except OSError as error:
            raise file_error(path, error) from error
        try:
            os.stat(os.path.dirname(local))
        except FileNotFoundError:
            if not self._shows(local):
                raise self._not_mounted(os.path.dirname(path)) from None
        except (OSError, ValueError):
            pass
        return local

    def is_missing(self, path: str) -> bool | None:
        """None if the path cannot be seen from here, and so may well exist on the host."""
        try:
            with Watched(path, self.root, status_only=True):
                local = self.local(path)
                os.stat(local)
        except (FileNotFoundError, NotADirectoryError):
            return True if self._shows(local) else None
        except ValueError:
            return True
        except OSError as error:
            return True if error.errno in (errno.ELOOP, errno.ENAMETOOLONG) else None
        return False

    def kind(self, path: str) -> PathKind:
        if (status := self.stat(path)) is None:
            return PathKind.MISSING if self.is_missing(path) else PathKind.UNSEEN
        if not stat.S_ISDIR(status.st_mode):
            return PathKind.DEVICE if _is_device(status) else PathKind.FILE
        if "/dev/" not in f"{path}/":  # a mount's folder may be huge, and is not worth a walk
            return PathKind.DIRECTORY
        return PathKind.DEVICE if self._has_devices_below(path) else PathKind.DIRECTORY

    def names_in(self, folder: str) -> list[str]:
        try:
            with Watched(folder, self.root):
                return sorted(os.listdir(self.local(folder)))
        except OSError as error:
            raise self._explain(folder, error) from error

    def modified_in(self, folder: str) -> dict[str, float]:
        """By name, when each entry of the folder was last changed."""
        names, local, modified = self.names_in(folder), self.local(folder), {}
        for name in names:
            with contextlib.suppress(OSError), Watched(f"{folder}/{name}", self.root, status_only=True):
                modified[name] = os.lstat(f"{local}/{name}").st_mtime
        return modified

    def read(self, path: str) -> bytes:
        """At most one byte over the size limit, for the parser to refuse."""
        return self.read_with_status(path)[0]

    def excerpt(self, path: str, keep: Callable[[bytes], bytes]) -> bytes:
        return keep(self.read(path))

    def read_end(self, path: str, size: int) -> bytes:
        try:
            with Watched(path, self.root), open(self._regular_file(path), "rb") as file:
                file.seek(max(os.fstat(file.fileno()).st_size - size, 0))
                return file.read(size)
        except OSError as error:
            raise self._explain(path, error) from error

    def read_at(self, path: str, place: int, size: int) -> bytes:
        """Just those bytes, as each one of a PCI function's configuration is an access to the device."""
        try:
            with Watched(path, self.root), open(self._regular_file(path), "rb", buffering=0) as file:
                return os.pread(file.fileno(), size, place)
        except OSError as error:
            raise self._explain(path, error) from error

    def read_with_status(self, path: str) -> tuple[bytes, os.stat_result]:
        """The status is of the very file that was read, whatever has taken its name since."""
        try:
            with Watched(path, self.root), open(self._regular_file(path), "rb") as file:
                return file.read(MAX_BYTES + 1), os.fstat(file.fileno())
        except OSError as error:
            raise self._explain(path, error) from error

    def text(self, path: str) -> str | None:
        """A small file of sysfs, or None if there is none."""
        try:
            with Watched(path, self.root):
                return _start_of(self._regular_file(path)).decode(errors="replace").strip()
        except OSError as error:
            self._require_absent(path, error)
        return None

    def is_link(self, path: str) -> bool:
        """Whether it is known to be one."""
        with contextlib.suppress(DpctlError):
            return self.link_target(path) is not None
        return False

    def link_target(self, path: str) -> str | None:
        """None if there is no such link."""
        folder, name = os.path.split(path)
        try:
            with Watched(path, self.root, status_only=True):
                return os.readlink(os.path.join(self.local(folder), name))
        except OSError as error:
            if error.errno != errno.EINVAL:  # which is said of a file that is no link
                self._require_absent(path, error)
        return None

    def _require_absent(self, path: str, error: OSError) -> None:
        # sysfs says ENODEV of a file whose device was removed after it was opened.
        if error.errno != errno.ENODEV and not isinstance(failure := self._explain(path, error), NotFound):
            raise failure from error

    def _has_devices_below(self, path: str) -> bool:
        def stop_for_a_shortage(error: OSError) -> None:
            if shortage := shortage_behind(error):
                raise shortage

        with Watched(path, self.root):
            walk = os.walk(self.local(path), onerror=stop_for_a_shortage)
            below = list(islice((f"{folder}/{name}" for folder, _, names in walk for name in names), 1000))
        statuses = (self.stat(self.own_path(each)) for each in below)
        return any(status and _is_device(status) for status in statuses)

    def _regular_file(self, path: str) -> str:
        """Opening anything else, such as a named pipe, could block for ever."""
        local = self.local(path)
        if not stat.S_ISREG(os.stat(local).st_mode):
            raise Unreadable(f"{path} is not a regular file", "Check the path.")
        return local

    def _explain(self, path: str, error: OSError) -> DpctlError:
        if isinstance(error, FileNotFoundError) and self.root != "/" and self.is_missing(path) is None:
            return self._not_mounted(path)
        return file_error(path, error)

    def _not_mounted(self, path: str) -> DpctlError:
        return Unreadable(f"{path} is not mounted under {self.root}", "Mount it there, or mount the host's whole /.")

    def _shows(self, local: str) -> bool:
        """Whether the place of this absent path is the host's, rather than a stub made for other mounts."""
        if self.root == "/":
            return True
        folder = os.path.dirname(local)
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        if any(f"{folder}/".startswith(f"{mount}/") for mount in self._mounts if mount != self.root):
            return True
        top = local.removeprefix(self.root + "/").partition("/")[0]
        # A stub has a mount below it, so a folder this deep in a copy of the kernel's files was copied.
        is_deep = top in ("proc", "sys") and folder.removeprefix(self.root).count("/") > 2
        if is_deep and not any(mount.startswith(f"{folder}/") for mount in self._mounts):
            return True
        if top in _MOUNTED_APART and self.root in self._mounts:
            return False
        # Any host has these two. If they were mounted one by one, they do not show that the rest is there.
        signs = [f"{self.root}/{name}" for name in ("etc", "usr")]
        mounted_apart = self.root not in self._mounts and any(sign in self._mounts for sign in signs)
        whole = top not in _MOUNTED_APART and not mounted_apart and all(map(_entries, signs))
        if self._mounts and self.root not in self._mounts:
            return whole  # a file that is mounted alone does not show its folder
        return whole or any(not entry.is_dir(follow_symlinks=False) for entry in _entries(folder))

    @cached_property
    def _mounts(self) -> list[str]:
        try:
            with Watched("/proc/self/mountinfo"), open("/proc/self/mountinfo", errors="surrogateescape") as table:
                points = [re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), row.split(" ")[4]) for row in table]
        except OSError:
            return []
        return [point for point in points if f"{point}/".startswith(f"{self.root}/")]


def _start_of(path: str) -> bytes:
    """Without a file object, which costs more than the read. A node has thousands of such files."""
    descriptor, data = os.open(path, os.O_RDONLY), b""
    try:
        while more := os.read(descriptor, _LONGEST_TEXT - len(data)):
            data += more
    finally:
        os.close(descriptor)
    return data


def number_of(status: os.stat_result) -> DeviceNumber | None:
    if not (stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode)):
        return None
    kind = "c" if stat.S_ISCHR(status.st_mode) else "b"
    return DeviceNumber(kind, os.major(status.st_rdev), os.minor(status.st_rdev))


def _is_device(status: os.stat_result) -> bool:
    """Runtimes take a named pipe too."""
    return stat.S_IFMT(status.st_mode) in (stat.S_IFCHR, stat.S_IFBLK, stat.S_IFIFO)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with Watched(folder), os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []
