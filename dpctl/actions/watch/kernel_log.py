"""Follows the kernel log for a watch. The whole of it is read again only when a new line may bear on a device."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from dpctl.capture import Reading
from dpctl.model.faults import KernelLog, LoggedFault
from dpctl.model.frozen import frozen
from dpctl.reading.source import Node
from dpctl.subjects.kernel_log.read.tail import LogTail
from dpctl.subjects.kernel_log.sources import KERNEL_LOG

# Seconds between two looks. A log that is large and stormy slows them down, to stay within a share of a core.
_GAP, _LONGEST_GAP, _CPU_SHARE = 2.0, 30.0, 0.01
_LONGEST_REST = 600
# Half of the log's microsecond.
_ROUNDING = 5e-7


@frozen
class LogReport:
    reading: Reading[KernelLog]
    # Those that began since the report before. The first report has none.
    new_faults: tuple[LoggedFault, ...] = ()


async def follow_kernel_log(live: Node, post: Callable[[LogReport], Awaitable[None]]) -> None:
    with contextlib.closing(LogTail(live.host)) as tail:
        await live.try_in_thread(tail.has_news)  # first, so that no line falls between the two
        reading = await _read(live)
        await post(LogReport(reading))
        known, read_at, cost = reading.value, time.monotonic(), 0.0
        while True:
            await asyncio.sleep(min(max(_GAP, cost / _CPU_SHARE), _LONGEST_GAP))
            cpu = time.process_time()
            # No line tells that a later process has outlived a fault.
            is_due = time.monotonic() - read_at > _LONGEST_REST
            may_have_ended = is_due and known is not None and any(each.is_open for each in known.faults)
            if (await live.try_in_thread(tail.has_news)).value or may_have_ended:
                reading, read_at = await _read(live), time.monotonic()
                if reading.value is None:
                    # A fault that can no longer be read has not gone.
                    await post(LogReport(Reading(known, reading.error)))
                else:
                    await post(LogReport(reading, new_faults(known, reading.value)))
                    known = reading.value
            cost = time.process_time() - cpu


async def _read(live: Node) -> Reading[KernelLog]:
    return (await live.read([KERNEL_LOG]))[KERNEL_LOG]


def new_faults(before: KernelLog | None, now: KernelLog) -> tuple[LoggedFault, ...]:
    """Those that begin after all that was known of their device. Further lines of a known incident are no news."""
    if before is None:
        return now.faults
    # In seconds since the boot, which a change of the clock leaves as they are.
    known_until: dict[str, float] = {}
    for fault in before.faults:
        known_until[fault.address] = max(known_until.get(fault.address, 0), fault.last_time - before.booted)
    return tuple(each for each in now.faults if each.time - now.booted > known_until.get(each.address, -1) + _ROUNDING)
