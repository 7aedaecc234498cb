"""The plugins' sockets, what each says when it is dialled, and their own lists of devices."""

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from dpctl.capture import Capture, Reading, try_read_async
from dpctl.deadlines import all_of
from dpctl.errors import DpctlError, Unreadable
from dpctl.model.devices import ListedDevice
from dpctl.model.kubelet import KubeletState, KubeletStatus
from dpctl.model.plugins import Plugin, PluginState, Process
from dpctl.reading.aliases import Aliases
from dpctl.reading.host import Host
from dpctl.reading.source import Form, Look, Node, Source, as_value, public
from dpctl.rpc.codec import decode_devices
from dpctl.rpc.plugin import PluginClient
from dpctl.safety.rules import CallContext
from dpctl.subjects.kubelet.read.connections import KubeletConnection, kubelet_connections
from dpctl.subjects.kubelet.sources import KUBELET_STATUS, kubelet_status, status_beside
from dpctl.subjects.plugins.read import (
    Probe,
    find_sockets,
    find_strays,
    probe,
    with_checkpoint_written_since,
    with_registration,
    without_csi_and_aliases,
)
from dpctl.vendors.known import public_name

# By socket.
DeviceLists: TypeAlias = Mapping[str, Reading[tuple[ListedDevice, ...]]]
_KeptLists: TypeAlias = Mapping[str, bytes | DpctlError]


class Probes:
    """By socket, the connections that a node keeps open."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self.by_socket: dict[str, Probe] = {}

    async def probe_all(self, sockets: Iterable[str], earlier: Reading[tuple[Plugin, ...]]) -> list[Plugin]:
        """A plugin that was hung at the earlier reading is not waited for twice."""
        node = self._node
        hung = {plugin.socket: plugin for plugin in earlier.value or () if plugin.state is PluginState.UNRESPONSIVE}

        async def probe_one(socket: str) -> Plugin:
            status = node.host.stat(socket) if socket in hung else None
            if status and status.st_mtime == hung[socket].created:
                self.by_socket[socket] = Probe(hung[socket])
            else:
                opening = probe(node.host, socket, node.timeout)
                self.by_socket[socket] = await node.connections.enter_async_context(opening)
            return self.by_socket[socket].plugin

        return await all_of(*map(probe_one, sockets))


def client_of(node: Node, socket: str) -> PluginClient | None:
    """None unless that socket answered when it was read."""
    return node.own(Probes).by_socket[socket].client


async def read_connections(node: Node, ours: Iterable[str] = ()) -> list[KubeletConnection] | None:
    """`ours` are the sockets that dpctl holds open itself."""
    if node.paths.pid is None:
        return None
    return (await node.try_in_thread(partial(kubelet_connections, node.paths.pid, list(ours)))).value


def sockets_reading(
    host: Host,
    capture: Capture,
    status: KubeletStatus,
    probed: Iterable[Plugin],
    connections: list[KubeletConnection] | None,
) -> Reading[tuple[Plugin, ...]]:
    """The plugins that were probed, each with what the kubelet's side shows of it."""
    found = capture[SOCKET_FILES]
    if found.value is None:
        return Reading(error=found.error)
    if status.state in (KubeletState.DOWN, KubeletState.ABSENT):
        connections = []
    plugins = [
        with_checkpoint_written_since(with_registration(host, plugin, connections), status)
        for plugin in without_csi_and_aliases(list(probed), keep=capture.socket)
    ]
    return Reading(tuple(plugins), found.error)


async def _read_socket_files(look: Look) -> Reading[tuple[str, ...]]:
    return await look.in_thread(partial(find_sockets, look.host, look.capture.paths, look.capture.socket))


async def _read_sockets(look: Look) -> Reading[tuple[Plugin, ...]]:
    # Before dpctl connects to any plugin itself, which could pass for the kubelet's doing.
    connections = await read_connections(look.node)
    probed = await look.node.own(Probes).probe_all(look.capture[SOCKET_FILES].value or (), look.earlier[SOCKETS])
    return sockets_reading(look.host, look.capture, await status_beside(look), probed, connections)


async def _read_strays(look: Look) -> Reading[tuple[Plugin, ...]]:
    sockets = await look.in_thread(partial(find_strays, look.host, look.capture.paths))
    probed = await look.node.own(Probes).probe_all(sockets, look.earlier[STRAYS])
    return Reading(tuple(without_csi_and_aliases(probed, keep=None)))


def _without_process_names(plugins: tuple[Plugin, ...], _: Aliases) -> tuple[Plugin, ...]:
    def public_process(process: Process | None) -> Process | None:
        return replace(process, name=public_name(process.name)) if process and process.name else process

    return tuple(replace(each, process=public_process(each.process)) for each in plugins)


SOCKET_FILES = Source("socket-files", _read_socket_files, form=as_value(tuple[str, ...]), redact=public)
SOCKETS: Source[tuple[Plugin, ...]] = Source(
    "sockets", _read_sockets, form=as_value(tuple[Plugin, ...]), after=[SOCKET_FILES], redact=_without_process_names
)
# Sockets in directories that the kubelet does not use.
STRAYS: Source[tuple[Plugin, ...]] = Source(
    "strays", _read_strays, form=as_value(tuple[Plugin, ...]), redact=_without_process_names
)


async def _read_lists(contexts: Mapping[str, CallContext], look: Look) -> Reading[DeviceLists]:
    async def first_list(socket: str) -> Reading[tuple[ListedDevice, ...]]:
        probed = look.node.own(Probes).by_socket[socket]
        if probed.client is None:
            return Reading(error=probed.plugin.error)
        reading = await try_read_async(probed.client.list_devices(contexts[socket]))
        return reading if reading.error else replace(reading, raw=probed.client.last_reply)

    return Reading(dict(zip(contexts, await all_of(*map(first_list, contexts)), strict=True)))


def _keep_lists(reading: Reading[DeviceLists]) -> _KeptLists:
    return {socket: each.error or each.raw for socket, each in (reading.value or {}).items()}


def _replay_lists(kept: _KeptLists, sockets: Iterable[str]) -> Reading[DeviceLists]:
    def one(socket: str) -> Reading[tuple[ListedDevice, ...]]:
        if socket not in kept:
            cause = f"the snapshot has no device list from {posixpath.basename(socket)}"
            return Reading(error=Unreadable(cause, "Take the snapshot with --direct, or leave that out here."))
        answer = kept[socket]
        return Reading(error=answer) if isinstance(answer, DpctlError) else Reading(decode_devices(answer), raw=answer)

    return Reading({socket: one(socket) for socket in sockets})


def _replay_unasked(kept: _KeptLists, capture: Capture) -> Reading[DeviceLists]:
    """With no kubelet, the lists were the only source."""
    is_alone = kubelet_status(capture).state is KubeletState.ABSENT and not capture.socket
    return _replay_lists(kept, kept if is_alone else ())


# A stream can harm a plugin, so this opens none. `lists_from` does, once the node has shown which are safe.
DEVICE_LISTS: Source[DeviceLists] = Source(
    "device-lists",
    partial(_read_lists, {}),
    form=Form(_KeptLists, _keep_lists, _replay_unasked),
    after=[KUBELET_STATUS],
    steady=True,
    redact=public,
)
ALL_SAVED_LISTS = replace(DEVICE_LISTS, form=Form(_KeptLists, _keep_lists, lambda kept, _: _replay_lists(kept, kept)))


def lists_from(contexts: Mapping[str, CallContext]) -> Source[DeviceLists]:
    """The first list of a stream from each of these sockets."""
    form = Form(_KeptLists, _keep_lists, lambda kept, _: _replay_lists(kept, contexts))
    return replace(DEVICE_LISTS, read=partial(_read_lists, contexts), form=form)


def plugin_lists(capture: Capture) -> DeviceLists:
    return capture[DEVICE_LISTS].value or {}
