"""Finds plugin sockets, also in the wrong places, and asks each how it is with calls that change nothing."""

import base64
import contextlib
import os
import re
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import replace

from dpctl.capture import KubeletPaths, Reading, try_read
from dpctl.errors import (
    CallFailed,
    DpctlError,
    Exhausted,
    NotFound,
    NotListening,
    Unreadable,
    Unresponsive,
    file_error,
    without_frames,
)
from dpctl.files import names_if_readable
from dpctl.model.frozen import frozen
from dpctl.model.kubelet import KubeletStatus
from dpctl.model.ordering import natural
from dpctl.model.plugins import Plugin, PluginState
from dpctl.reading.host import Host
from dpctl.rpc.plugin import PluginClient
from dpctl.settings import DEFAULT_PLUGIN_DIR
from dpctl.subjects.kubelet.read.connections import KubeletConnection
from dpctl.subjects.kubelet.read.locate import USUAL_ROOTS
from dpctl.subjects.kubelet.read.presence import is_served

_MAX_DEPTH = 4
_DRA_SOCKET = re.compile(r"dra(?:-(?P<pod_uid>.+))?\.sock|plugin\.sock")
# What a DRA driver's registration socket is called if its own name would make the path too long.
_HASHED_DRA_NAME = re.compile(r"dra-[\w-]{8,}-reg\.sock")
_POD_UID_OR_ITS_HASH = re.compile(r"-(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[\w-]{11})$")


@frozen
class Probe:
    plugin: Plugin
    # Open for as long as the probe is, if the plugin answered.
    client: PluginClient | None = None


def find_sockets(host: Host, paths: KubeletPaths, named: str | None = None) -> Reading[tuple[str, ...]]:
    """Those in the kubelet's two directories, and the one that the user `named`, wherever it is.

    They are found by file type: several vendors' sockets have no .sock ending.
    """
    classic = sockets_in(host, paths.plugin_dir)
    if classic.value is None:
        return Reading((named,)) if named else classic
    found, error = list(classic.value), classic.error
    if registry := paths.registry:
        registered = sockets_in(host, registry)
        # The kubelet passes over dot files there.
        found += [path for path in registered.value or () if "/." not in path.removeprefix(registry)]
        if not isinstance(registered.error, NotFound):
            error = error or registered.error
        elif host.stat(registry):
            error = error or Unreadable(f"{registry} is not a directory", "Remove it, and restart the kubelet.")
    # One name for each socket: its own rather than a symlink's.
    by_file = {}
    for path in sorted(found, key=lambda path: (not host.is_link(path), natural(path))):
        if status := host.stat(path):
            by_file[status.st_dev, status.st_ino] = path
    sockets = sorted((path for path in by_file.values() if os.path.basename(path) != "kubelet.sock"), key=natural)
    if named and named not in sockets:
        sockets.append(named)
    return Reading(tuple(sockets), error)


def sockets_in(host: Host, folder: str, depth: int = 0) -> Reading[tuple[str, ...]]:
    """With those in its subfolders. If one of these cannot be read, its error stands beside the rest."""
    names = try_read(lambda: host.names_in(folder))
    if names.value is None:
        return Reading(error=names.error)
    found: list[str] = []
    error = None
    for name in names.value:
        path = f"{folder}/{name}"
        status = host.stat(path)
        if status is None:
            # A folder that may be listed but not searched hides what its entries are.
            if not host.is_link(path) and host.is_missing(path) is None:
                error = error or file_error(path, PermissionError())
        elif stat.S_ISSOCK(status.st_mode):
            found.append(path)
        elif stat.S_ISDIR(status.st_mode) and depth < _MAX_DEPTH and not host.is_link(path):
            below = sockets_in(host, path, depth + 1)
            found += below.value or ()
            if not isinstance(below.error, NotFound):
                error = error or below.error
    return Reading(tuple(found), error)


def as_discovered(host: Host, paths: KubeletPaths, socket: str) -> str:
    """The name under which `find_sockets` has it: one that was named through a symlink is no second plugin."""
    found = find_sockets(host, paths).value or ()
    if socket in found:
        return socket
    return next((path for path in found if _same_file(host, path, socket)), socket)


@contextlib.asynccontextmanager
async def probe(host: Host, socket: str, timeout: float) -> AsyncIterator[Probe]:
    """Later calls use the probe's connection, so they reach the very plugin instance that was examined."""
    status = host.stat(socket)
    plugin = Plugin(socket, socket, PluginState.READY, created=status.st_mtime if status else None)
    async with contextlib.AsyncExitStack() as connections:

        async def connect(path: str) -> PluginClient:
            client = PluginClient(host.socket(path), timeout=timeout, shown_as=path)
            return await connections.enter_async_context(client)

        client = None
        try:
            client = await connect(socket)
            plugin = replace(plugin, process=client.process)
            if _in_registry(socket):
                with contextlib.suppress(CallFailed):
                    info = await client.info()
                    plugin = replace(
                        plugin, info=info, endpoint=info.endpoint or socket, replies=(("GetInfo", client.last_reply),)
                    )
            if plugin.serves_devices:
                if plugin.endpoint != socket and not _same_file(host, plugin.endpoint, socket):
                    client = await connect(plugin.endpoint)
                options = await client.options()
                plugin = replace(
                    plugin, options=options, replies=(*plugin.replies, ("GetDevicePluginOptions", client.last_reply))
                )
            elif plugin.driver:
                client = await _alive(connect, plugin.endpoint) if _is_in_sight(host, plugin.endpoint) else client
            result = Probe(replace(plugin, answers=True), client)
        except Exhausted:
            raise
        except DpctlError as error:
            if isinstance(error, NotFound) and plugin.endpoint != socket:
                error.cause += f", the endpoint that {os.path.basename(socket)} names"
                error.next_step = "The plugin's container sees the kubelet's directory at another path than the host."
            if plugin.info is None and _in_registry(socket):
                plugin = replace(plugin, silent_driver=_driver_by_its_files(host, socket))
            plugin = failed(plugin, error)
            result = Probe(plugin, client if plugin.answers else None)
        yield result


async def _alive(connect: Callable[[str], Awaitable[PluginClient]], endpoint: str) -> PluginClient:
    """A DRA driver has no harmless call. It has not this one, so a refusal shows that it is alive."""
    client = await connect(endpoint)
    with contextlib.suppress(CallFailed):
        await client.options()
    return client


def _is_in_sight(host: Host, endpoint: str) -> bool:
    return host.is_missing(endpoint) is not None


def _driver_by_its_files(host: Host, socket: str) -> str | None:
    """A DRA driver keeps a dra.sock in a folder of its name, and its registration socket is named after it."""
    root, _, name = socket.partition("/plugins_registry/")
    stem = name.removesuffix(".sock").removesuffix("-reg")
    for driver in names_if_readable(host, f"{root}/plugins") or ():
        endpoints = map(_DRA_SOCKET.fullmatch, names_if_readable(host, f"{root}/plugins/{driver}") or ())
        if any(_is_named_after(stem, driver, endpoint["pod_uid"]) for endpoint in endpoints if endpoint):
            return driver
    return None


def _is_named_after(stem: str, driver: str, pod_uid: str | None) -> bool:
    """For rolling updates the name has the pod's UID, or its hash, or is only a hash of the driver and the UID."""
    if driver in (stem, _POD_UID_OR_ITS_HASH.sub("", stem)):
        return True
    import hashlib  # slow to load, and seldom needed

    digest = hashlib.sha256(os.fsencode(f"{driver}\0{pod_uid}")).digest()
    return stem == "dra-" + base64.urlsafe_b64encode(digest[:16]).decode().rstrip("=")


def failed(plugin: Plugin, error: DpctlError) -> Plugin:
    states = {NotListening: PluginState.STALE, Unresponsive: PluginState.UNRESPONSIVE}
    state = states.get(type(error), PluginState.ERROR)
    return replace(plugin, state=state, error=without_frames(error), answers=isinstance(error, CallFailed))


def without_csi_and_aliases(plugins: list[Plugin], *, keep: str | None) -> list[Plugin]:
    """Drops CSI drivers, and sockets that are only the endpoint of one in the registry."""
    fronts = {plugin.endpoint: plugin for plugin in plugins if plugin.endpoint != plugin.socket}
    if keep in fronts:  # the user named the endpoint, which then stands for both
        front = fronts.pop(keep)
        plugins = [
            replace(p, info=front.info, replies=(*front.replies, *p.replies)) if p.socket == keep else p
            for p in plugins
            if p is not front
        ]
    return [p for p in plugins if p.socket == keep or not (_is_csi(p) or p.socket in fronts)]


def with_registration(host: Host, plugin: Plugin, connections: list[KubeletConnection] | None) -> Plugin:
    if not (plugin.serves_devices or plugin.driver):
        return plugin
    if plugin.state is PluginState.STALE:
        return replace(plugin, registered=False)
    if connections is None:
        return replace(plugin, registered=None)
    if plugin.driver and (plugin.info is None or not _is_in_sight(host, plugin.endpoint)):
        return plugin  # the kubelet keeps no connection to a registration socket
    path = plugin.endpoint if host.stat(plugin.endpoint) else plugin.socket
    status = host.stat(path)
    real = os.path.realpath(host.local(path)) if status else path
    return replace(plugin, registered=bool(status and any(c.leads_to(real, status) for c in connections)))


def with_checkpoint_written_since(plugin: Plugin, kubelet: KubeletStatus) -> Plugin:
    """Sets `heard`: the kubelet writes its checkpoint as soon as it gets a new plugin's first list."""
    written = kubelet.checkpoint_written
    return replace(plugin, heard=written is None or written >= (plugin.created or 0))


def _in_registry(socket: str) -> bool:
    return "plugins_registry" in socket.split("/")


def _is_csi(plugin: Plugin) -> bool:
    if plugin.info:
        return plugin.info.type == "CSIPlugin"
    # One that does not answer, in a registrar's name, is a CSI driver's unless files show a DRA driver.
    name = os.path.basename(plugin.socket)
    is_registrar = _in_registry(plugin.socket) and ("csi" in name or name.endswith("-reg.sock"))
    is_registrar &= not _HASHED_DRA_NAME.fullmatch(name)
    return is_registrar and plugin.silent_driver is None


def _same_file(host: Host, first: str, second: str) -> bool:
    one, other = host.stat(first), host.stat(second)
    return bool(one and other and os.path.samestat(one, other))


def find_strays(host: Host, paths: KubeletPaths) -> list[str]:
    found = [socket for folder in _unused_folders(host, paths) for socket in sockets_in(host, folder).value or ()]
    return [socket for socket in found if os.path.basename(socket) != "kubelet.sock"]


def _unused_folders(host: Host, paths: KubeletPaths) -> Iterator[str]:
    roots = [paths.root.value] if paths.root.value else []
    # A plugin directory that the user named may be that of a second kubelet, which has no use for the usual places.
    if paths.plugin_dir == DEFAULT_PLUGIN_DIR:
        roots += USUAL_ROOTS
    seen = [status for folder in (paths.plugin_dir, paths.registry) if folder and (status := host.stat(folder))]
    for root in roots:
        for name, sign in (("device-plugins", "device-plugins"), ("plugins_registry", "pod-resources")):
            status = host.stat(f"{root}/{name}")
            if status is None or any(os.path.samestat(status, other) for other in seen):
                continue
            seen.append(status)
            if not is_served(host, f"{root}/{sign}/kubelet.sock"):
                yield f"{root}/{name}"
