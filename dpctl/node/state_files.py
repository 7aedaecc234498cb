"""State files to inspect: the node's own, or one that the user brings."""

import os
import sys
from dataclasses import replace

from dpctl.checkpoint.devices import FILE_NAME
from dpctl.checkpoint.files import StateFile, read_device_checkpoints
from dpctl.errors import MAX_BYTES, NotFound, Unreadable, file_error
from dpctl.model.node import NodeState
from dpctl.node.holders import PodIndex
from dpctl.node.join import join
from dpctl.node.settings import Settings
from dpctl.node.site import Site
from dpctl.node.sources import Reading, Sources

Inspection = tuple[tuple[StateFile, ...], NodeState | None]


async def inspect_node(settings: Settings) -> Inspection:
    """Dials no plugin: this must work however sick they are."""
    site = Site(settings)
    view = await site.kubelet.read()
    if isinstance(error := view.checkpoint.error, NotFound):
        on_node = site.host.stat(site.layout.plugin_dir) is not None
        raise NotFound(
            error.cause,
            "The kubelet writes it when the first plugin registers."
            if on_node
            else "Give a FILE, or --plugin-dir or --host-root.",
        )
    if view.checkpoint.value is None:
        raise error or NotFound("there is no checkpoint")
    file = StateFile(f"{site.layout.plugin_dir}/{FILE_NAME}", 1, view.checkpoint.value)
    return (file,), join(Sources(site.layout, Reading(), view, Reading()))


def load_file(path: str) -> tuple[StateFile, ...]:
    """`path` is ours, not the host's; "-" is standard input."""
    files = read_device_checkpoints(_read(path), "standard input" if path == "-" else path)
    return tuple(replace(file, path=path) for file in files)


async def inspect_files(files: tuple[StateFile, ...], settings: Settings) -> Inspection:
    """Pods are named only if a file turns out to be this node's checkpoint, or a copy of it."""
    uids = {entry.pod_uid for file in files for entry in file.contents.entries}
    site = Site(settings)
    if not (uids and site.host.stat(site.layout.plugin_dir)):
        return files, None
    view = await site.kubelet.read()
    pods = PodIndex(view, site.layout.node_name)
    if uids.isdisjoint({*pods.checkpoint_uids, *(view.pod_logs.value or ())}):
        return files, None
    state = join(Sources(site.layout, Reading(), view, Reading()))
    return files, replace(state, pods={uid: pods.identify(uid) for uid in uids})


def _read(path: str) -> bytes:
    if path != "-" and os.path.isdir(path):
        raise Unreadable(f"{path} is a directory", f"Give the file called {FILE_NAME} in it.")
    try:
        if path == "-":
            return sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise file_error(path, error) from error
