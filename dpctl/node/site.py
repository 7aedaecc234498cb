"""A located node: what reading it once and watching it both start from."""

import os
from collections.abc import Iterable

from dpctl.errors import InvalidRequest
from dpctl.model.kubelet import KubeletState, Version
from dpctl.model.plugins import Plugin
from dpctl.node.connections import KubeletConnection
from dpctl.node.host import Host
from dpctl.node.kubelet_view import KubeletReader
from dpctl.node.locate import locate, named_socket
from dpctl.node.settings import Settings
from dpctl.node.sockets import find_sockets, with_hearing, with_registration, without_strangers
from dpctl.node.sources import KubeletView, Reading, attempt, settle
from dpctl.node.version import running_version
from dpctl.rpc.connection import DEFAULT_TIMEOUT


class Site:
    def __init__(self, settings: Settings) -> None:
        if settings.snapshot is not None:
            raise InvalidRequest("this needs a live node, not a snapshot", "Leave out --from.")
        self.settings = settings
        self.host = Host(settings.host_root)
        self.timeout = settings.timeout or DEFAULT_TIMEOUT
        self.layout = locate(self.host, settings)
        self.kubelet = KubeletReader(self.host, self.layout, self.timeout)
        self.socket = (
            self._as_discovered(named_socket(self.host, self.layout, settings.socket)) if settings.socket else None
        )
        if self.socket and os.path.basename(self.socket) == "kubelet.sock":
            raise InvalidRequest(f"{self.socket} is the kubelet's socket, not a plugin's", "Leave out --socket.")

    def sockets(self) -> Reading[list[str]]:
        found = attempt(lambda: find_sockets(self.host, self.layout))
        if self.socket is None or self.socket in (found.value or ()):
            return found
        return Reading([*(found.value or ()), self.socket])

    async def version(self, *, running_first: bool = False) -> Reading[Version]:
        given = self.settings.kubelet_version
        if given and not running_first:
            return Reading(given)
        running = await settle(running_version(self.layout.pid, self.timeout))
        return Reading(given) if given and running.error else running

    def describe(
        self, probed: Iterable[Plugin], view: KubeletView, connections: list[KubeletConnection] | None
    ) -> tuple[Plugin, ...]:
        if view.state in (KubeletState.DOWN, KubeletState.ABSENT):
            connections = []
        plugins = without_strangers(list(probed), keep=self.socket)
        return tuple(with_hearing(with_registration(self.host, plugin, connections), view) for plugin in plugins)

    def _as_discovered(self, socket: str) -> str:
        """A socket that was named through a symlink must not count as a second plugin."""
        found = attempt(lambda: find_sockets(self.host, self.layout)).value or []
        named = self.host.stat(socket)
        same = (path for path in found if named and (other := self.host.stat(path)) and os.path.samestat(named, other))
        return socket if socket in found else next(same, socket)
