"""The stand-in kubelet with the plugin that runs against it."""

import asyncio
import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from dpctl.conform.connection import LOCALHOST, PluginConnection, Stream, soon
from dpctl.conform.folders import PluginFolders
from dpctl.conform.process import PluginCommand
from dpctl.errors import CallFailed, DpctlError, Unresponsive
from dpctl.model.plugins import DRA_PLUGIN, PluginOptions
from dpctl.reading.host import Host
from dpctl.sim.dialling import KubeletEnd
from dpctl.sim.registration import WATCHER_ERROR, RegistrationServer, Request, info_error, options_error, request_error
from dpctl.subjects.kubelet.read.presence import is_served

# The kubelet's own deadlines.
_DIAL, _GET_INFO = 10.0, 1.0
NO_DIAL = "failed to dial device plugin: context deadline exceeded"
# How long the kubelet stays away, and how long a plugin gets to fall over after a call.
_DOWNTIME, SETTLING = 0.3, 0.4
# For the end of an old stream to arrive, which a plugin may close just before it registers again.
_HANG_UP = 0.2


class Rig:
    def __init__(
        self, place: PluginFolders, argv: Sequence[str], environment: Mapping[str, str], timeout: float, wait: float
    ) -> None:
        self.place, self.timeout, self.wait = place, timeout, wait
        self._argv, self._environment = argv, environment
        self.command: PluginCommand | None = None
        # By resource: its first registration, which is the one that is judged, and its current one.
        self.first: dict[str | None, PluginConnection] = {}
        # The name of one that has appeared in place of a device plugin.
        self.dra_driver: str | None = None
        self.links: dict[str | None, PluginConnection] = {}
        self.registering = 0
        # The latest registration of each resource that led to no connection.
        self.unserved: dict[str | None, PluginConnection] = {}
        # Set by the check that finds it, so that a later one does not blame it again.
        self.dies_with_streams = False
        # By resource: the socket on which it registered again while still connected there, until a check reports it.
        self.registered_twice: dict[str | None, Path] = {}
        self._endpoints: set[Path] = set()
        self._background: set[asyncio.Task[None]] = set()
        self._server = RegistrationServer(place.kubelet_socket, self._on_register)
        self._watcher: asyncio.Task[None] | None = None
        self._earlier_log: tuple[str, ...] = ()

    @property
    def log(self) -> tuple[str, ...]:
        return (self.command.log if self.command else ()) or self._earlier_log

    @property
    def ending(self) -> str | None:
        return self.command.ending if self.command else None

    def new_command(self, argv: Sequence[str]) -> PluginCommand:
        return PluginCommand(argv, self.place.namespace, self._environment)

    async def start(self) -> None:
        if self.place.plugin_dir.name == "device-plugins":  # any other folder may hold strangers' sockets
            self._remove(self.place.sockets(self.place.plugin_dir))
        await self._start_kubelet()
        await self.restart_plugin()

    async def stop(self) -> None:
        try:
            await self._stop_plugin()
        finally:
            await self._stop_kubelet()

    async def restart_kubelet(self) -> None:
        await self._stop_kubelet()
        self.unserved.clear()
        await asyncio.sleep(_DOWNTIME)
        self._remove([socket for socket in self._endpoints if socket.parent == self.place.plugin_dir])
        await self._start_kubelet()

    async def restart_plugin(self) -> None:
        if self._argv:
            await self._stop_plugin()
            await self._drop_links()
            command = self.new_command(self._argv)
            await command.start()
            self.command = command

    async def trouble(self, link: PluginConnection, *, had_stream: bool) -> str | None:
        """What has become of the plugin, if it is not as it was."""
        if isinstance(link.answers.get(link.authority), Unresponsive):  # known to hang, so not worth the wait
            serving = is_served(Host(), str(link.socket))
        else:
            serving = isinstance(await link.ask_options(link.authority), PluginOptions | CallFailed)
        if not serving and self.command:
            await soon(lambda: self.ending, SETTLING)
        if self.ending:
            return f"the plugin {self.ending}"
        if not serving:
            return "the plugin stopped answering"
        return "the kubelet's stream ended" if had_stream and link.stream and not link.stream.is_open else None

    async def working(self, resource: str | None) -> PluginConnection | None:
        """Its current link, after a restart of the plugin if an earlier check has broken it."""
        link, had_stream = self.links.get(resource), self.first[resource].keeps_stream
        if link and not await self.trouble(link, had_stream=had_stream):
            return link
        if link := await self.renewed(resource):
            await asyncio.sleep(SETTLING)
        # One that falls over by itself cannot be tested, and must not get the next check blamed.
        return link if link and not await self.trouble(link, had_stream=had_stream) else None

    async def renewed(self, resource: str | None) -> PluginConnection | None:
        link, first = self.links.get(resource), self.first[resource]
        if self.command:
            await self.restart_plugin()
        elif link:  # whoever started it may bring it back, and this is its cue to register
            await self.restart_kubelet()
        if resource is None:
            await soon(lambda: is_served(Host(), str(first.socket)) or self.ending, self.wait)
            await self.adopt(first.socket)
        await self.registered([resource])
        if (link := self.links.get(resource)) and link.stream:
            await link.stream.first_list()
            return link
        return None

    async def registered(self, resources: Sequence[str | None]) -> None:
        await soon(lambda: self.ending or self.links.keys() >= set(resources), self.wait)

    def unclaimed_sockets(self) -> list[Path]:
        claimed = {link.socket for link in (*self.first.values(), *self.links.values())}
        return [socket for socket in self.place.sockets(self.place.plugin_dir) if socket not in claimed]

    async def adopt(self, socket: Path) -> None:
        """A socket that never registers can still be tested."""
        await self._connect(self._new_link(None, socket), None)

    async def _start_kubelet(self) -> None:
        await self._server.start()
        self._watcher = asyncio.create_task(self._watch_registry())

    async def _stop_kubelet(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            await asyncio.gather(self._watcher, return_exceptions=True)
            await self._server.stop()
        self._watcher = None
        await self._drop_links()

    async def _stop_plugin(self) -> None:
        if command := self.command:
            self.command, self._earlier_log = None, self.log
            await command.stop()

    async def _drop_links(self) -> None:
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        links, self.links = self.links, {}
        await asyncio.gather(*(link.close() for link in links.values()))

    def _remove(self, sockets: Sequence[Path]) -> None:
        for socket in sockets:
            if socket.is_socket():
                socket.unlink(missing_ok=True)

    def _new_link(self, resource: str | None, socket: Path) -> PluginConnection:
        return PluginConnection(resource, socket, self.place.theirs(socket), self.timeout)

    async def _on_register(self, request: Request, abandoned: asyncio.Event) -> str | None:
        # The kubelet joins the endpoint onto its directory, even if it starts with a slash.
        link = self._new_link(request.resource, Path(os.path.normpath(f"{self.place.plugin_dir}/{request.endpoint}")))
        link.stated, link.refusal = request.options, request_error(request)
        if (first := self.first.get(request.resource)) and (first.refusal or not first.served_in_time):
            # Its fault is on record. Letting it in lets the other checks run.
            link.socket = self._meant(request.endpoint, link.socket)
            self._in_background(link)
            return None
        if link.refusal:
            self.first[link.resource] = link
            self._in_background(link)
            return link.refusal
        await self._connect(link, abandoned)
        return link.refusal

    def _meant(self, endpoint: str, joined: Path) -> Path:
        """An absolute path is the commonest wrong endpoint."""
        return self.place.ours(endpoint) if endpoint.startswith("/") and not joined.exists() else joined

    def _in_background(self, link: PluginConnection) -> None:
        task = asyncio.create_task(self._connect(link, None))
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def _connect(self, link: PluginConnection, abandoned: asyncio.Event | None) -> None:
        """As a kubelet does it, noting in `refusal` where that would stop."""
        self.registering += 1
        try:
            began = time.monotonic()
            confined = self.place.plugin_dir in link.socket.parents or link.watched
            if (
                await soon(lambda: self.ending or (confined and is_served(Host(), str(link.socket))), _DIAL)
                and not self.ending
            ):
                link.lateness, link.served_in_time = time.monotonic() - began, not (abandoned and abandoned.is_set())
                await self._greet(link)
            else:
                link.refusal, link.served_in_time = link.refusal or NO_DIAL, False
                self.unserved[link.resource] = link
            self.first.setdefault(link.resource, link)
            if link.stream:
                replaced, self.links[link.resource] = self.links.get(link.resource), link
                if replaced:
                    await self._retire(replaced, link)
        finally:
            self.registering -= 1

    async def _retire(self, old: PluginConnection, new: PluginConnection) -> None:
        """Closes a link that a new registration has replaced, noting whether kubelet 1.37 would have refused that."""
        stream, first = old.stream, self.first[new.resource]
        # A plugin that was refused is right to try again, and the plugin watcher lets go of an old socket itself.
        excused = first.refusal or not first.served_in_time or new.watched
        try:
            if stream and old.socket == new.socket and not excused:
                await soon(lambda: not stream.is_open, _HANG_UP)
                if stream.is_open:
                    self.registered_twice[new.resource] = new.socket
        finally:
            await old.close()

    async def _greet(self, link: PluginConnection) -> None:
        answer = link.answers[LOCALHOST] = await link.ask_options(LOCALHOST)
        if isinstance(answer, DpctlError):
            link.refusal = link.refusal or options_error(answer)
            link.answers[link.shown_as] = await link.ask_options(link.shown_as)
            if isinstance(link.answers[link.shown_as], PluginOptions):
                link.authority = link.shown_as
        link.stream = Stream(link.client())
        self._endpoints.add(link.socket)

    async def _watch_registry(self) -> None:
        seen: set[tuple[Path, int, int]] = set()
        async with asyncio.TaskGroup() as group:
            while True:
                for socket in self.place.sockets(self.place.registry):
                    with contextlib.suppress(OSError):
                        status = socket.stat()
                        if (identity := (socket, status.st_ino, status.st_mtime_ns)) not in seen and is_served(
                            Host(), str(socket)
                        ):
                            seen.add(identity)
                            group.create_task(self._on_watched(socket))
                await asyncio.sleep(0.05)

    async def _on_watched(self, socket: Path) -> None:
        link = self._new_link(None, socket)
        link.watched = socket
        try:
            async with KubeletEnd(socket, timeout=self.timeout, shown_as=socket.name) as client:
                began, info = time.monotonic(), await client.info()
                if info.type == DRA_PLUGIN:
                    self.dra_driver = info.name
                slow = time.monotonic() - began > _GET_INFO
                link.resource, link.socket = info.name, self.place.ours(info.endpoint) if info.endpoint else socket
                link.shown_as, link.refusal = (
                    self.place.theirs(link.socket),
                    info_error(info, self.place.theirs(socket)),
                )
                if slow:
                    link.refusal = link.refusal or f"{WATCHER_ERROR}failed to get plugin info: GetInfo took over 1s"
                invalid, known = link.refusal, link.resource in self.first
                await self._connect(link, None)
                if link.refusal and not invalid:
                    link.refusal = f"{WATCHER_ERROR}plugin registration failed with err: {link.refusal}"
                await client.notify(None if known else link.refusal)
        except DpctlError as error:
            if link.resource is None or self.first.get(link.resource) is link:
                link.refusal = link.refusal or f"{WATCHER_ERROR}{error.cause}"
                self.first.setdefault(link.resource, link)
