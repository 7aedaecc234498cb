"""Which plugin sockets the kubelet is connected to. The kubelet does not say, but the kernel does."""

import contextlib
import os
import socket
import struct
from collections import Counter
from collections.abc import Iterable, Iterator

from dpctl.deadlines import Watched
from dpctl.model.frozen import frozen
from dpctl.subjects.kubelet.read.process import in_namespace

# From linux/netlink.h, linux/sock_diag.h and linux/unix_diag.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST = 4, 20, 0x301
_MESSAGE_ERROR, _MESSAGE_DONE = 2, 3
_ESTABLISHED, _SHOW_NAME_FILE_AND_PEER = 1 << 1, 0b111
_NAME, _FILE, _PEER = 0, 1, 2
_HEADER, _REQUEST, _ATTRIBUTE = struct.Struct("=IHHII"), struct.Struct("=BBHIIIII"), struct.Struct("=HH")
_REPLY_SIZE = 16
_CONNECTED = "03"  # in /proc/net/unix


@frozen
class KubeletConnection:
    # As `_name_of` gives it.
    name: str
    # Of the socket file, cut to 32 bits. None when /proc/net/unix was the only source.
    inode: int | None = None
    device: int | None = None

    def leads_to(self, path: str, status: os.stat_result) -> bool:
        same_name = self.name in (_name_of(path), os.path.basename(path))
        if self.inode is None:
            return same_name
        # On btrfs and overlays, stat reports another device than the kernel does here.
        return self.inode == status.st_ino & 0xFFFFFFFF and (same_name or self.device == status.st_dev)


def _name_of(path: str) -> str:
    """A plugin binds its path inside its own container, so only its end is comparable.

    Most DRA drivers call their socket dra.sock, each in a folder of its own below `plugins`.
    """
    *folders, name = path.split("/")
    return f"{folders[-1]}/{name}" if folders[-2:-1] == ["plugins"] else name


def kubelet_connections(pid: int | None, ours: Iterable[str] = ()) -> list[KubeletConnection] | None:
    """None if nothing can tell. The fallback counts any client, so it must know the sockets that we hold open."""
    if pid is None:
        return None
    with contextlib.suppress(OSError), Watched(f"/proc/{pid}/fd"):
        return _from_socket_diagnostics(pid)
    path = f"/proc/{pid}/net/unix"
    with contextlib.suppress(OSError), Watched(path), open(path, errors="surrogateescape") as table:
        rows = [row.rstrip("\n").split(None, 7) for row in table]
        names = Counter(_name_of(row[7]) for row in rows if len(row) == 8 and row[5] == _CONNECTED)
        with contextlib.suppress(OSError):
            if os.stat(table.fileno()).st_ino == os.stat("/proc/self/net/unix").st_ino:  # one namespace
                names -= Counter(_name_of(each) if _name_of(each) in names else os.path.basename(each) for each in ours)
        return [KubeletConnection(name) for name in names]
    return None


def _from_socket_diagnostics(pid: int) -> list[KubeletConnection]:
    # The plugin's end of a connection lives in the client's network namespace, so look there.
    link = in_namespace(pid, "net", lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG))
    with link:
        link.settimeout(2)
        request = _REQUEST.pack(socket.AF_UNIX, 0, 0, _ESTABLISHED, 0, _SHOW_NAME_FILE_AND_PEER, 0, 0)
        link.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST, 1, 0) + request)
        accepted = [row for row in _replies(link) if _FILE in row and _PEER in row]
    kubelets = _open_files(pid)
    connections = []
    for row in accepted:
        if f"socket:[{struct.unpack('=I', row[_PEER])[0]}]" in kubelets:
            inode, device = struct.unpack("=II", row[_FILE])
            name = _name_of(os.fsdecode(row.get(_NAME, b"").rstrip(b"\0")))
            connections.append(KubeletConnection(name, inode, os.makedev(device >> 20, device & 0xFFFFF)))
    return connections


def _replies(link: socket.socket) -> Iterator[dict[int, bytes]]:
    while True:
        data, at = link.recv(1 << 16), 0
        while at < len(data):
            length, kind, *_ = _HEADER.unpack_from(data, at)
            if kind == _MESSAGE_ERROR or (kind == _MESSAGE_DONE and any(data[at + _HEADER.size : at + length])):
                raise OSError("this kernel has no diagnostics for unix sockets")
            if kind == _MESSAGE_DONE:
                return
            attributes, position = {}, at + _HEADER.size + _REPLY_SIZE
            while position < at + length:
                size, name = _ATTRIBUTE.unpack_from(data, position)
                attributes[name] = data[position + _ATTRIBUTE.size : position + size]
                position += _aligned(size)
            yield attributes
            at += _aligned(length)


def _aligned(size: int) -> int:
    return (size + 3) & ~3


def _open_files(pid: int) -> set[str]:
    files = set()
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            files.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return files
