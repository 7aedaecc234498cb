"""Makes faults of the kernel's lines: one for each incident, with its repeats and with what ended it."""

import bisect
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from dpctl.model.faults import Gravity, LoggedFault
from dpctl.model.log_signs import (
    RELOADED,
    Bystander,
    Cure,
    DriverLoaded,
    FaultLine,
    GpuNamed,
    Probed,
    Recovery,
    Sign,
)
from dpctl.subjects.kernel_log.lines import sign_of
from dpctl.vendors.generic import PCIE, PCIE_ERROR

# Seconds of quiet after which the same report is a new incident.
_QUIET = 60
# Of one topic on one device. Beyond that, the oldest are counted as repeats of the first.
_MOST_KEPT = 50


@dataclass(slots=True)
class _Incident:
    report: FaultLine
    first: float
    last: float
    count: int = 1
    cleared_by: str | None = None
    recovery_failed: bool = False


class Incidents:
    """Takes the lines in the log's order. Times are seconds since the boot.

    - `_by_address` has, by address and topic, the incidents with the oldest first.
    - `_pending` has, by address, the PCIe errors whose outcome the kernel has yet to log, the latest last.
    - `_in_bus_order` has those addresses sorted.
    - `_probed` is the device of the latest complaint that a driver began as it loaded.
    """

    def __init__(self) -> None:
        self.gpu_addresses: dict[str, str] = {}
        self._by_address: dict[str, dict[str, list[_Incident]]] = defaultdict(dict)
        self._pending: OrderedDict[str, _Incident] = OrderedDict()
        self._in_bus_order: list[str] = []
        self._probed: str | None = None

    def read(self, records: Iterable[tuple[float, bytes]]) -> None:
        @lru_cache(maxsize=1024)  # a storm repeats a few lines
        def meaning(text: bytes) -> Sign | None:
            return sign_of(text.decode(errors="replace"))

        for time, text in records:
            sign = meaning(text)
            if isinstance(sign, FaultLine):
                if address := sign.address or self._probed:
                    self._report(sign._replace(address=address), time)
            elif isinstance(sign, Cure):
                self._cure(sign)
            elif isinstance(sign, Recovery):
                self._settle(sign, time)
            elif isinstance(sign, Bystander):
                self._add_bystander(sign, time)
            elif isinstance(sign, GpuNamed):
                self.gpu_addresses[sign.uuid] = sign.address
            elif isinstance(sign, Probed):
                self._probed = sign.address
            elif isinstance(sign, DriverLoaded):
                self._reload(sign, time)

    def faults(self, booted: float) -> tuple[LoggedFault, ...]:
        return tuple(_as_fault(each, booted) for each in sorted(self._all(), key=lambda each: each.first))

    def _all(self) -> list[_Incident]:
        return [each for topics in self._by_address.values() for alike in topics.values() for each in alike]

    def _report(self, report: FaultLine, time: float) -> None:
        topics = self._by_address[report.address]
        if report.is_sequel and any(_is_going_on(alike[-1], time) for alike in topics.values()):
            return
        alike = topics.setdefault(report.topic, [])
        if alike and time - alike[-1].last <= _QUIET:
            incident = alike[-1]
            _repeat(incident, report, time)
        else:
            incident = _Incident(report, time, time)
            alike.append(incident)
            if len(alike) > _MOST_KEPT:
                second = alike.pop(1)
                alike[0].count += second.count
                alike[0].last, alike[0].cleared_by = second.last, second.cleared_by
        if report.topic == PCIE_ERROR:
            if report.address not in self._pending:
                bisect.insort(self._in_bus_order, report.address)
            self._pending[report.address] = incident
            self._pending.move_to_end(report.address)

    def _take_pending(self, address: str) -> _Incident:
        del self._in_bus_order[bisect.bisect_left(self._in_bus_order, address)]
        return self._pending.pop(address)

    def _expire_pending(self, time: float) -> None:
        while self._pending and time - next(iter(self._pending.values())).last > _QUIET:
            self._take_pending(next(iter(self._pending)))

    def _cure(self, cure: Cure) -> None:
        for topic, alike in self._by_address.get(cure.address, {}).items():
            if cure.topic in (None, topic):
                _clear(alike, cure.how)

    def _reload(self, load: DriverLoaded, time: float) -> None:
        for alike in (alike for topics in self._by_address.values() for alike in topics.values()):
            report = alike[-1].report
            is_its_own = report.reporter in load.reporters or report.driver == load.driver
            is_of_this_load = report.comes_before_load and time - alike[-1].last <= _QUIET
            if is_its_own and not is_of_this_load:
                _clear(alike, RELOADED)

    def _settle(self, recovery: Recovery, time: float) -> None:
        """The outcome is that of the nearest device at or below the port, since buses are numbered downwards."""
        domain = recovery.port[: -len("00:00.0")]
        self._expire_pending(time)
        nearest = bisect.bisect_left(self._in_bus_order, recovery.port)
        for address in self._in_bus_order[nearest : nearest + 2]:
            if not address.startswith(domain):
                return
            incident = self._take_pending(address)
            incident.recovery_failed = not recovery.succeeded
            if recovery.succeeded:
                _clear(self._by_address[address][PCIE_ERROR], "the driver recovered")
            # An error of the port itself can come with one of the device below it, and one recovery serves both.
            if address != recovery.port:
                return

    def _add_bystander(self, bystander: Bystander, time: float) -> None:
        """A device below the port or beside the function that had the error. It is named only here."""
        self._expire_pending(time)
        if not self._pending or bystander.address in self._pending:
            return
        cause = next(reversed(self._pending.values())).report
        gravity = Gravity.SUSPECT if "non-fatal" in cause.reason else Gravity.HARDWARE
        reason = f"{cause.reason} at {cause.address}, from which this driver cannot recover"
        self._report(FaultLine(bystander.address, PCIE.name, reason, gravity, reason, driver=bystander.driver), time)


def _is_going_on(incident: _Incident, time: float) -> bool:
    return incident.cleared_by is None and time - incident.last <= _QUIET


def _repeat(incident: _Incident, report: FaultLine, time: float) -> None:
    """Other words for the same trouble are a further line of the incident, and do not count."""
    if report.reason == incident.report.reason:
        incident.count += 1
    elif report.gravity.is_worse_than(incident.report.gravity):
        incident.report = report
    if report.process != incident.report.process and report.process:
        incident.report = incident.report._replace(process=None)  # no one process is to blame
    incident.last, incident.cleared_by = time, None


def _clear(alike: list[_Incident], how: str) -> None:
    for incident in reversed(alike):
        if incident.cleared_by:
            return  # and so are all before it
        incident.cleared_by = how


def _as_fault(incident: _Incident, booted: float) -> LoggedFault:
    report = incident.report
    needs_cure = report.gravity in (Gravity.HARDWARE, Gravity.SUSPECT)
    return LoggedFault(
        time=booted + incident.first,
        last_time=booted + incident.last,
        address=report.address,
        reporter=report.reporter,
        gravity=report.gravity,
        reason=report.reason + (", and recovery failed" if incident.recovery_failed else ""),
        count=incident.count,
        process=report.process,
        cleared_by=incident.cleared_by if needs_cure else None,
    )
