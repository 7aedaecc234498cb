"""Follows one socket path through the plugin instances that come and go on it."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from dpctl.capture import Reading
from dpctl.errors import CallFailed, ConnectionLost, DpctlError, NotListening, Unresponsive
from dpctl.model.devices import ListedDevice
from dpctl.model.frozen import frozen
from dpctl.model.plugins import Plugin, PluginState
from dpctl.reading.host import Host, file_identity
from dpctl.rpc.plugin import PluginClient
from dpctl.safety.rules import CallContext
from dpctl.subjects.plugins.read import failed, probe

# Together, a frozen plugin is noticed within 8. HTTP/2 pings this frequent
# would make a Go server hang up.
_HEARTBEAT = 3.0
_HEARTBEAT_TIMEOUT = 5.0
_STARTING = 2.0
# A socket file exists a moment before its owner listens.
_BIND_TO_LISTEN = 0.3
_LAST_WORDS = 0.2
# An open connection keeps an inode from being reused, so a new time on it is only a `touch`.
_INODE = slice(2)


@frozen
class PluginReport:
    socket: str
    # None once the socket file is gone, which ends the follower.
    plugin: Plugin | None = None
    listing: Reading[tuple[ListedDevice, ...]] | None = None
    # The instance is so new that the kubelet may not have heard from it.
    starting: bool = False
    # Its stream ended without a list.
    stream_failed: bool = False


class Follower:
    def __init__(
        self, host: Host, socket: str, timeout: float, post: Callable[[PluginReport], Awaitable[None]]
    ) -> None:
        self.socket = socket
        self.connected = False
        self._host, self._timeout, self._post = host, timeout, post
        self._report = PluginReport(socket)
        # The queue lets a newcomer pass one who waits, which would put an older list after a newer one.
        self._posting = asyncio.Lock()
        self._nudged = asyncio.Event()
        self._stream_request: asyncio.Future[CallContext] = asyncio.Future()
        self._streamed = False

    def nudge(self) -> None:
        """The directory has changed."""
        self._nudged.set()

    def request_stream(self, context: CallContext) -> None:
        """Granted once per plugin instance, however often it is asked."""
        if self.connected and not self._stream_request.done():
            self._stream_request.set_result(context)

    async def run(self, *, new: bool, persist: bool) -> None:
        """`new`: it appeared during the watch. `persist`: wait for it even while there is no such file."""
        while (identity := self._identity()) or persist:
            self._report = PluginReport(self.socket, starting=new)
            self._stream_request, self._streamed = asyncio.Future(), False
            await self._follow_instance(identity)
            new = True
        await self._post(PluginReport(self.socket))

    async def _follow_instance(self, identity: tuple[int, ...] | None) -> None:
        began, pause = time.monotonic(), 0.01
        while self._identity() == identity:
            async with probe(self._host, self.socket, self._timeout) as probed:
                plugin = probed.plugin
                if probed.client and (plugin.serves_devices or plugin.driver):
                    await self._attend(plugin, probed.client, identity)
                elif not (
                    self._report.starting
                    and plugin.state is PluginState.STALE
                    and time.monotonic() - began < _BIND_TO_LISTEN
                ):
                    await self._update(plugin=plugin, starting=False)
            # A frozen plugin has just been waited for; a CSI driver needs no second look.
            pause = 0.5 if plugin.state is PluginState.UNRESPONSIVE else min(pause * 2, _HEARTBEAT)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause if plugin.serves_devices or plugin.driver else None):
                    await self._replaced(identity)

    async def _attend(self, plugin: Plugin, client: PluginClient, identity: tuple[int, ...] | None) -> None:
        """Until the connection closes or the socket file goes. Unlinking a socket does not end a stream."""
        self.connected = True
        await self._update(plugin=plugin)
        async with asyncio.TaskGroup() as group:
            stream = group.create_task(self._stream(client))
            ends = [group.create_task(client.wait_closed()), group.create_task(self._replaced(identity, _INODE))]
            heartbeat = group.create_task(self._heartbeat(plugin, client))
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            self.connected = False
            heartbeat.cancel()
            if self._stream_request.done():
                await self._drain(stream, client)
            for task in (stream, *ends):
                task.cancel()
        # A server may drop an idle connection and live on; it is down only if it cannot be reached again.
        if self._identity() == identity:
            async with probe(self._host, self.socket, self._timeout) as again:
                if again.client and self._identity() == identity:
                    await self._update(listing=self._lost_stream() if self._streamed else None)
                    return
        gone = "its socket is gone" if self._identity() != identity else "it hung up, and nobody listens on its socket"
        await self._update(plugin=failed(plugin, NotListening(gone)), listing=None, starting=False)

    async def _drain(self, stream: asyncio.Task[None], client: PluginClient) -> None:
        """Delivers what the plugin sent last, however far behind we are. One that stays connected must fall silent."""
        while not stream.done():
            before = self._report
            await asyncio.wait([stream], timeout=_LAST_WORDS)
            if not (client.closed or self._posting.locked() or self._report is not before):
                return

    async def _heartbeat(self, plugin: Plugin, client: PluginClient) -> None:
        if self._report.starting:
            await asyncio.sleep(_STARTING)
            await self._update(starting=False)
        while True:
            # While it is frozen, always keep a call waiting, to see it thaw at once.
            await asyncio.sleep(_HEARTBEAT if self._report.plugin == plugin else _LAST_WORDS)
            try:
                await client.options(timeout=min(self._timeout, _HEARTBEAT_TIMEOUT))
            except Unresponsive as error:
                await self._update(plugin=failed(plugin, error))
                continue
            except DpctlError as error:
                if not isinstance(error, CallFailed):
                    await asyncio.sleep(_HEARTBEAT)
                    continue
            await self._update(plugin=plugin)

    async def _stream(self, client: PluginClient) -> None:
        if self._streamed:
            return
        context = await asyncio.shield(self._stream_request)
        self._streamed = True
        try:
            async with contextlib.aclosing(client.watch_devices(context)) as lists:
                async for devices in lists:
                    await self._update(listing=Reading(devices))
            error: DpctlError = ConnectionLost(f"{self.socket} ended its stream", "Look at the plugin's log.")
        except DpctlError as failure:
            error = failure
        if self._report.listing is None:
            await self._update(listing=Reading(error=error), stream_failed=True)
        elif not client.closed:
            await self._update(listing=self._lost_stream(error))

    def _lost_stream(self, error: DpctlError | None = None) -> Reading[tuple[ListedDevice, ...]]:
        if self._report.listing and self._report.listing.error:
            return self._report.listing
        error = error or ConnectionLost(f"{self.socket} closed the connection")
        logging.getLogger("dpctl").warning("%s; a stream is not reopened until the plugin restarts.", error.cause)
        return Reading(error=error)

    async def _replaced(self, identity: tuple[int, ...] | None, part: slice = slice(None)) -> None:
        while (self._identity() or ())[part] == (identity or ())[part]:
            await self._nudged.wait()
            self._nudged.clear()

    async def _update(self, **changes: object) -> None:
        async with self._posting:
            report = replace(self._report, **changes)  # type: ignore[arg-type]
            if report != self._report:
                await self._post(report)
                self._report = report

    def _identity(self) -> tuple[int, ...] | None:
        return file_identity(self._host.stat(self.socket)) if self._host.is_socket(self.socket) else None
