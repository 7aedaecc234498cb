"""The processes that listen on one path. The later one replaces the file, and the earlier one listens on unseen."""

import contextlib
import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from dpctl.deadlines import Watched
from dpctl.model.plugin_pods import Listener
from dpctl.subjects.containers.read import proc

_LISTENING = "00010000"


def rival_listeners(pids: Iterable[int], socket_names: Collection[str]) -> Iterator[Listener]:
    """Looks in the network namespaces of those processes."""
    inodes: dict[str, set[str]] = defaultdict(set)
    for pid in {proc.link(pid, "ns/net") or pid: pid for pid in pids}.values():
        for columns in (row.split(None, 7) for row in proc.read_text(pid, "net/unix").splitlines()):
            folder, name = posixpath.split(columns[7]) if len(columns) == 8 else ("", "")
            if name in socket_names and columns[3] == _LISTENING and "device-plugin" in posixpath.basename(folder):
                inodes[name].add(f"socket:[{columns[6]}]")
    contested = {name: own for name, own in inodes.items() if len(own) > 1}
    owners = _owners({inode for own in contested.values() for inode in own}) if contested else {}
    for name, own in sorted(contested.items()):
        # A plugin that listens anew without closing its old socket is no rival to itself.
        rivals = sorted({owners[inode] for inode in own if inode in owners})
        if len(rivals) > 1:
            for pid in rivals:
                mounts = proc.mounts_of(pid)
                yield Listener(name, pid, proc.name_of(pid), mounts.pod_uid if mounts else None)


def _owners(sockets: Collection[str]) -> dict[str, int]:
    owners: dict[str, int] = {}
    for pid in proc.process_ids():
        with contextlib.suppress(OSError), Watched(f"/proc/{pid}/fd"):
            for name in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(FileNotFoundError):
                    if (target := os.readlink(f"/proc/{pid}/fd/{name}")) in sockets:
                        owners.setdefault(target, pid)
    return owners
