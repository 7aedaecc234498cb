"""Rereads the host's hardware for a watch, apart from the poll: a wedged driver must hold up no health event."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from dpctl.capture import Capture, Reading
from dpctl.errors import Blocked
from dpctl.model.frozen import frozen
from dpctl.sources.source import Node, Source
from dpctl.subjects.machine.sources import MACHINE
from dpctl.subjects.pci.sources import HOST_DEVICES, PCI_FUNCTIONS

HARDWARE: frozenset[Source[Any]] = frozenset({MACHINE, HOST_DEVICES, PCI_FUNCTIONS})
# Seconds between two reads: at least, however often the devices change, and at most, if they do not.
_SHORTEST_GAP, _LONGEST_GAP = 1.0, 30.0


@frozen
class Hardware:
    readings: Mapping[Source[Any], Reading[Any]]

    def keeping(self, earlier: "Hardware | None") -> "Hardware":
        """With the earlier value of each source that is now blocked: hardware that cannot be read has not gone."""
        readings = dict(self.readings)
        for source, reading in self.readings.items():
            if earlier and isinstance(reading.error, Blocked):
                readings[source] = Reading(earlier.readings[source].value, reading.error)
        return Hardware(readings)


class HardwareReader:
    def __init__(self) -> None:
        self._latest: tuple[Node, Capture] | None = None
        self._due = asyncio.Event()

    def follow(self, live: Node, capture: Capture, *, devices_changed: bool) -> None:
        """Gives it the node as it now is."""
        self._latest = live, capture
        if devices_changed:
            self._due.set()

    async def run(self, post: Callable[[Hardware], Awaitable[None]]) -> None:
        await self._due.wait()
        while self._latest:
            self._due.clear()
            live, earlier = self._latest
            later = await live.read(HARDWARE, earlier)
            await post(Hardware({source: later[source] for source in HARDWARE}))
            await asyncio.sleep(_SHORTEST_GAP)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_GAP):
                    await self._due.wait()
