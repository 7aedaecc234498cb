"""Finds and reads state files: the node's own, or one that the user brings."""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace

from dpctl.checkpoint.files import FILE_NAMES, StateFile, misplaced, pod_uids, read_state_files
from dpctl.errors import MAX_BYTES, Damaged, DpctlError, NotFound, Unreadable, file_error
from dpctl.model.node import NodeState
from dpctl.node.holders import PodIndex
from dpctl.node.join import join
from dpctl.node.kubelet_view import SEE_VERIFY
from dpctl.node.site import Site
from dpctl.node.sources import Reading, Sources


@dataclass(frozen=True)
class RawFile:
    path: str
    # Our name for it; None for standard input.
    local: str | None
    data: bytes
    # Set if this is the very file that the node's kubelet reads as that type.
    own_type: str | None = None

    def parse(self) -> tuple[StateFile, ...]:
        if self.own_type is None:
            return read_state_files(self.data, self.path)
        try:
            first, *others = read_state_files(self.data, self.path)
            if others:
                raise Damaged(f"{self.path} holds {len(others) + 1} state files, one after the other")
            if first.contents.type != self.own_type:
                raise misplaced(self.path, first.contents.type, self.own_type)
        except Damaged as damage:
            raise Damaged(damage.cause, SEE_VERIFY, file_type=self.own_type) from None
        return (first,)


def own_paths(site: Site) -> dict[str, str]:
    """By type, where the node's kubelet keeps each file."""
    paths = {kind: site.layout.in_root(name) for kind, name in FILE_NAMES.items()}
    paths["device"] = f"{site.layout.plugin_dir}/{FILE_NAMES['device']}"
    return {kind: path for kind, path in paths.items() if path}


def read_files(site: Site, given: Iterable[str]) -> tuple[list[RawFile], list[DpctlError]]:
    """The files given, or else all of the node's that exist; and why others could not be read."""
    if paths := list(given):
        return [read_given(site, path) for path in paths], []
    files, failures = [], []
    for kind, path in own_paths(site).items():
        try:
            files.append(RawFile(path, site.host.local(path), site.host.read(path), kind))
        except NotFound:
            continue
        except DpctlError as error:
            failures.append(error)
    if not files:
        elsewhere = "Give a FILE, or --plugin-dir, --kubelet-root or --host-root."
        raise (
            failures[0]
            if failures
            else NotFound(f"there is no state file in or beside {site.layout.plugin_dir}", elsewhere)
        )
    return files, failures


def read_given(site: Site, path: str) -> RawFile:
    """`path` is ours, or failing that the host's; "-" is standard input."""
    try:
        if path == "-":
            return RawFile(path, None, sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b"")
        local = path if os.path.lexists(path) else site.host.local(site.host.own_path(path))
        if os.path.isdir(local):
            raise Unreadable(f"{path} is a directory", "Give a state file in it.")
        with open(local, "rb") as file:
            data, status = file.read(MAX_BYTES + 1), os.fstat(file.fileno())
    except OSError as error:
        raise file_error(path, error) from error
    own = (
        kind for kind, p in own_paths(site).items() if (other := site.host.stat(p)) and os.path.samestat(status, other)
    )
    return RawFile(path, local, data, next(own, None))


async def node_behind(site: Site, raws: Iterable[RawFile], files: Iterable[StateFile]) -> NodeState | None:
    """The node, with the pods of these files named, if they are its own files or copies of them.

    No plugin is dialled: this must work however sick they are.
    """
    uids = {uid for file in files for uid in pod_uids(file.contents)}
    own = any(raw.own_type for raw in raws)
    if not (own or (uids and site.host.stat(site.layout.plugin_dir))):
        return None
    view = await site.kubelet.read()
    pods = PodIndex(view, site.layout.node_name)
    if not own and uids.isdisjoint({*pods.checkpoint_uids, *(view.pod_logs.value or ())}):
        return None
    state = join(Sources(site.layout, Reading(), view, Reading()))
    return replace(state, pods={uid: pods.identify(uid) for uid in uids})
