"""One registration of one resource, with the stream that a kubelet would keep on it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from pathlib import Path

from dpctl.errors import DpctlError
from dpctl.model.devices import ListedDevice
from dpctl.model.plugins import PluginOptions
from dpctl.sim.dialling import KubeletEnd

LOCALHOST = "localhost"


async def soon(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.02)
    return True


class Stream:
    """A ListAndWatch call on a connection of its own."""

    def __init__(self, client: KubeletEnd) -> None:
        self.opened = time.monotonic()
        self.devices: tuple[ListedDevice, ...] | None = None
        self.delay, self.largest = 0.0, 0
        self.error: DpctlError | None = None
        self._patience = client.timeout
        self._task = asyncio.create_task(self._follow(client))

    @property
    def is_open(self) -> bool:
        return not self._task.done()

    @property
    def health(self) -> frozenset[tuple[str, str]]:
        return frozenset((device.id, device.health) for device in self.devices or ())

    async def first_list(self) -> tuple[ListedDevice, ...] | None:
        """The client's own deadline ends the wait. Some plugins send an empty list while they look for devices."""
        await soon(lambda: self.devices is not None or not self.is_open, float("inf"))
        await soon(lambda: self.devices or not self.is_open, self.opened + self._patience - time.monotonic())
        return self.devices

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    async def _follow(self, client: KubeletEnd) -> None:
        try:
            async with client, contextlib.aclosing(client.lists()) as lists:
                async for devices, size in lists:
                    self.delay = self.delay or time.monotonic() - self.opened
                    self.devices, self.largest = devices, max(self.largest, size)
        except DpctlError as error:
            self.error = error


@dataclass
class PluginConnection:
    resource: str | None
    # Where the device plugin API is served, as dpctl sees it and as the plugin does.
    socket: Path
    shown_as: str
    timeout: float
    # From Register. The plugin watcher has none, but a socket of its own.
    stated: PluginOptions | None = None
    watched: Path | None = None
    # What a kubelet would have answered, if not yes.
    refusal: str | None = None
    # How long after its registration the socket took connections, and whether the plugin still waited by then.
    lateness: float = 0
    served_in_time: bool = True
    # What GetDevicePluginOptions gave for each :authority, and the one that works.
    answers: dict[str, PluginOptions | DpctlError] = field(default_factory=dict)
    authority: str = LOCALHOST
    stream: Stream | None = None
    # What earlier checks found, so that later ones do not blame it again.
    keeps_stream: bool = False

    @property
    def options(self) -> PluginOptions:
        """Whatever it advertises anywhere."""
        known = [each for each in (self.stated, *self.answers.values()) if isinstance(each, PluginOptions)]
        return PluginOptions(
            any(each.pre_start_required for each in known), any(each.preferred_allocation_available for each in known)
        )

    @property
    def devices(self) -> tuple[ListedDevice, ...] | None:
        return self.stream.devices if self.stream else None

    def client(self, authority: str | None = None) -> KubeletEnd:
        return KubeletEnd(
            self.socket, timeout=self.timeout, shown_as=self.socket.name, authority=authority or self.authority
        )

    @contextlib.asynccontextmanager
    async def second_stream(self) -> AsyncIterator[Stream]:
        stream = Stream(self.client())
        try:
            await stream.first_list()
            yield stream
        finally:
            await stream.close()

    async def ask_options(self, authority: str) -> PluginOptions | DpctlError:
        try:
            async with self.client(authority) as client:
                return await client.options()
        except DpctlError as error:
            return error

    async def close(self) -> None:
        if self.stream:
            await self.stream.close()
