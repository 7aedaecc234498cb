"""Rereads the host's hardware for a watch, apart from the poll: a wedged driver must hold up no health event."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from dpctl.capture import Capture, Reading
from dpctl.judge.catalogue import sources_for_devices
from dpctl.model.frozen import frozen
from dpctl.node.join import NODE
from dpctl.reading.source import Node, Source
from dpctl.subjects.machine.sources import MACHINE
from dpctl.subjects.pci.sources import HOST_DEVICES, PCI_FUNCTIONS

# With whatever a check that marks devices reads beyond the node itself.
HARDWARE: frozenset[Source[Any]] = frozenset({MACHINE, HOST_DEVICES, PCI_FUNCTIONS, *(sources_for_devices() - NODE)})
# Seconds between two reads: at least, however often the devices change, and if they do not. A node with thousands of
# functions is read less often, to stay within a share of a core.
_SHORTEST_GAP, _QUIET_GAP, _LONGEST_GAP, _CPU_SHARE = 1.0, 5.0, 30.0, 0.002


@frozen
class HardwareReadings:
    readings: Mapping[Source[Any], Reading[Any]]

    def keeping(self, earlier: "HardwareReadings | None") -> "HardwareReadings":
        """With the earlier value of each source that now fails: what cannot be read has neither gone nor mended."""
        readings = dict(self.readings)
        for source, reading in self.readings.items():
            if earlier and reading.value is None:
                readings[source] = Reading(earlier.readings[source].value, reading.error)
        return HardwareReadings(readings)


class HardwareReader:
    def __init__(self) -> None:
        self._latest: tuple[Node, Capture] | None = None
        self._due = asyncio.Event()

    def follow(self, live: Node, capture: Capture, *, devices_changed: bool) -> None:
        """Gives it the node as it now is."""
        self._latest = live, capture
        if devices_changed:
            self._due.set()

    async def run(self, post: Callable[[HardwareReadings], Awaitable[None]]) -> None:
        await self._due.wait()
        while self._latest:
            self._due.clear()
            live, earlier = self._latest
            cpu = time.process_time()
            later = await live.read(HARDWARE, earlier)
            gap = min(max(_QUIET_GAP, (time.process_time() - cpu) / _CPU_SHARE), _LONGEST_GAP)
            await post(HardwareReadings({source: later[source] for source in HARDWARE}))
            await asyncio.sleep(_SHORTEST_GAP)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(gap):
                    await self._due.wait()
