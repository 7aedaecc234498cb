"""Makes faults of the kernel's lines: one for each incident, with its repeats and with what ended it."""

import bisect
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TypeAlias

from dpctl.model.faults import Gravity, KernelLog, LoggedFault
from dpctl.model.log_signs import (
    LAST_PROBED,
    LINK_WENT_DOWN,
    LOADING,
    RELOADED,
    Bystander,
    Cure,
    DriverLoaded,
    FaultLine,
    GpuNamed,
    LinkChanged,
    Probed,
    Recovery,
    SerialNamed,
    Sign,
)
from dpctl.subjects.kernel_log.lines import ERROR_PRIORITY, as_quoted, sign_of
from dpctl.vendors.generic_log import PCIE, PCIE_ERROR

# Seconds of quiet after which the same report is a new incident.
_QUIET = 60
# Of one topic on one device. Beyond that, the oldest are counted as repeats of the first.
_MOST_KEPT = 50
# Of ungraded lines on one device. Beyond that, they are counted together.
_MOST_KINDS = 30
# Of one incident, and the seconds within which a driver goes on with the details of a fault.
_MOST_LINES, _AT_ONCE = 12, 0.05

# A line's seconds since the boot, its priority and its text.
Record: TypeAlias = tuple[float, int, bytes]


@dataclass(slots=True)
class _Incident:
    report: FaultLine
    first: float
    last: float
    count: int = 1
    cleared_by: str | None = None
    recovery_failed: bool = False
    lines: list[str] = field(default_factory=list)

    @property
    def needs_a_cure(self) -> bool:
        return self.report.gravity.is_worse_than(Gravity.NOTICE)

    def quote(self, line: str) -> None:
        if len(self.lines) < _MOST_LINES and line not in self.lines:
            self.lines.append(line)


class Incidents:
    """Takes the lines in the log's order. Times are seconds since the boot.

    - `_by_address` has, by address and topic, the incidents with the oldest first.
    - `_pending` has, by address, the PCIe errors whose outcome the kernel has yet to log, the latest last.
    - `_in_bus_order` has those addresses sorted.
    - `_probed` is the device of the latest complaint that a driver began as it loaded.
    - `_links_up` has the adapters whose link was last logged as up.
    """

    def __init__(self) -> None:
        self._gpu_addresses: dict[str, str] = {}
        self._serials: dict[str, str] = {}
        self._links_up: set[str] = set()
        self._line = ""
        self._by_address: dict[str, dict[str, list[_Incident]]] = defaultdict(dict)
        self._pending: OrderedDict[str, _Incident] = OrderedDict()
        self._in_bus_order: list[str] = []
        self._probed: str | None = None

    def read(self, records: Iterable[Record]) -> None:
        @lru_cache(maxsize=1024)
        def meaning(text: bytes, is_error: bool) -> tuple[Sign | None, str]:
            line = text.decode(errors="replace")
            sign = sign_of(line, is_error=is_error)
            return sign, as_quoted(line) if sign else ""

        for time, priority, text in records:
            sign, self._line = meaning(text, priority <= ERROR_PRIORITY)
            if isinstance(sign, FaultLine):
                if sign.address != LAST_PROBED:
                    self._report(sign, time)
                elif self._probed:
                    self._report(sign._replace(address=self._probed), time)
            elif isinstance(sign, Cure):
                self._cure(sign)
            elif isinstance(sign, Recovery):
                self._settle(sign, time)
            elif isinstance(sign, Bystander):
                self._add_bystander(sign, time)
            elif isinstance(sign, GpuNamed):
                self._gpu_addresses.pop(sign.uuid, None)  # so that it is the last
                self._gpu_addresses[sign.uuid] = sign.address
            elif isinstance(sign, SerialNamed) and self._gpu_addresses:
                self._serials[next(reversed(self._gpu_addresses.values()))] = sign.serial
            elif isinstance(sign, Probed):
                self._probed = sign.address
            elif isinstance(sign, LinkChanged):
                self._follow_link(sign, time)
            elif isinstance(sign, DriverLoaded):
                self._reload(sign, time)

    def added_to(self, log: KernelLog) -> KernelLog:
        faults = tuple(_as_fault(each, log.booted) for each in sorted(self._all(), key=lambda each: each.first))
        read_at = max([log.read_at, *(each.last_time for each in faults)])
        return replace(log, read_at=read_at, faults=faults, gpu_addresses=self._gpu_addresses, serials=self._serials)

    def _all(self) -> list[_Incident]:
        return [each for topics in self._by_address.values() for alike in topics.values() for each in alike]

    def _report(self, report: FaultLine, time: float) -> None:
        topics = self._by_address[report.address]
        is_ungraded = report.gravity is Gravity.UNGRADED
        if report.is_sequel or is_ungraded:
            within = _QUIET if report.is_sequel else _AT_ONCE
            if cause := next((alike[-1] for alike in topics.values() if _is_going_on(alike[-1], time, within)), None):
                cause.quote(self._line)
                return
        if is_ungraded and report.topic not in topics and len(topics) >= _MOST_KINDS:
            report = report._replace(topic="others", reason="errors of yet other kinds, which `dmesg` shows")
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
        incident.quote(self._line)
        if report.topic == PCIE_ERROR:
            if report.address not in self._pending:
                bisect.insort(self._in_bus_order, report.address)
            self._pending[report.address] = incident
            self._pending.move_to_end(report.address)

    def _follow_link(self, link: LinkChanged, time: float) -> None:
        if link.is_up:
            self._links_up.add(link.address)
        elif link.address in self._links_up:
            self._links_up.remove(link.address)
            self._report(FaultLine(link.address, link.reporter, "link", Gravity.NOTICE, LINK_WENT_DOWN), time)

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
        if cure.how == RELOADED:
            self._links_up.discard(cure.address)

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


def _is_going_on(incident: _Incident, time: float, within: float) -> bool:
    return incident.needs_a_cure and incident.cleared_by is None and time - incident.last <= within


def _repeat(incident: _Incident, report: FaultLine, time: float) -> None:
    """Other words for the same trouble are a further line of the incident, and do not count."""
    if report.reason == incident.report.reason or report.gravity is Gravity.UNGRADED:
        incident.count += 1
    elif report.gravity.is_worse_than(incident.report.gravity):
        incident.report = report
    if report.process != incident.report.process and report.process:
        incident.report = incident.report._replace(process=None)  # no one process is to blame
    incident.last, incident.cleared_by = time, None


def _clear(alike: list[_Incident], how: str) -> None:
    for incident in reversed(alike):
        if incident.cleared_by or incident.report.is_lasting:
            return  # and so are all before it
        incident.cleared_by = how


def _as_fault(incident: _Incident, booted: float) -> LoggedFault:
    report = incident.report
    return LoggedFault(
        time=booted + incident.first,
        last_time=booted + incident.last,
        address=report.address,
        reporter=report.reporter,
        gravity=report.gravity,
        reason=report.reason + (", and recovery failed" if incident.recovery_failed else ""),
        count=incident.count,
        process=report.process,
        cleared_by=incident.cleared_by if incident.needs_a_cure else None,
        lines=tuple(incident.lines),
        is_of_loading=report.topic == LOADING,
    )
