"""What has happened to a node's devices, as far as the node itself remembers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from dpctl.capture import Capture
from dpctl.model.devices import Holder
from dpctl.model.events import Event, EventType
from dpctl.model.faults import EarlierLogs, KernelLog, LoggedFault
from dpctl.model.hardware import Physical
from dpctl.model.node import NodeState
from dpctl.subjects.kernel_log.devices import is_covered, physicals_hit, same_device
from dpctl.subjects.kernel_log.sources import EARLIER_LOGS, KERNEL_LOG
from dpctl.subjects.kubelet.sources import POD_FOLDERS, POD_LOGS, checkpoint_entries, kubelet_status
from dpctl.vendors.generic_log import PCIE
from dpctl.vendors.known import reporter_named

# The boot's time is known only to the second.
_CLOCK_ERROR = 1.0


def past_events(capture: Capture, state: NodeState) -> list[Event]:
    """The boots, the faults and the latest start of the kubelet and of each plugin, the oldest first."""
    log, earlier = capture[KERNEL_LOG].required(), capture[EARLIER_LOGS].value or EarlierLogs()
    events, panic = [], None
    for boot in earlier.boots:
        events += [*_boot_event(boot, panic), *_of_an_earlier_boot(boot, state)]
        panic = boot.panic
    of_this_boot = [*_starts(capture, state), *fault_events(capture, state, (*earlier.overwritten, *log.faults))]
    return [*events, *_boot_event(log, panic), *sorted(of_this_boot, key=_began)]


def earlier_events(capture: Capture, state: NodeState, device: Physical) -> list[Event]:
    """The faults of one device that the kernel's own log no longer has."""
    earlier = capture[EARLIER_LOGS].value or EarlierLogs()
    events = [event for boot in earlier.boots for event in _of_an_earlier_boot(boot, state)]
    return [
        each for each in (*events, *fault_events(capture, state, earlier.overwritten)) if each.physical == device.name
    ]


def _boot_event(log: KernelLog, panic_before: str | None) -> Iterator[Event]:
    """An excerpt that begins long after the boot may not tell when that was."""
    reason = panic_before and f"after a kernel panic: {panic_before}"
    if log.is_boot_dated or log.is_whole or reason:
        yield Event(EventType.BOOT, reason=reason, time=moment(log.booted) if log.is_boot_dated else None)


def _of_an_earlier_boot(boot: KernelLog, state: NodeState) -> Iterator[Event]:
    """Nothing tells who held a device then."""
    hit = physicals_hit(state.hardware.physicals)
    for fault in (each for each in boot.faults if is_covered(each, hit)):
        own = same_device(boot, fault, state.hardware)
        ended = replace(fault, cleared_by="the node rebooted") if fault.is_open else fault
        resource = own.resources[0] if own and own.resources else None
        yield _event_of(ended, resource=resource, physical=own.name if own else None)


def last_seen(event: Event) -> float:
    """In seconds since 1970. A fault that repeats goes on after its time."""
    return event.fault.last_time if event.fault else _began(event)


def _began(event: Event) -> float:
    return event.fault.time if event.fault else event.time.timestamp() if event.time else 0


def fault_events(capture: Capture, state: NodeState, faults: Sequence[LoggedFault]) -> list[Event]:
    if not faults:
        return []
    hit, memory = physicals_hit(state.hardware.physicals), _PodMemory(capture, state)
    return [_fault_event(fault, hit.get(fault.address, []), memory) for fault in faults if is_covered(fault, hit)]


def _starts(capture: Capture, state: NodeState) -> Iterator[Event]:
    """Each made its socket when it started."""
    if (started := kubelet_status(capture).started) is not None:
        yield Event(EventType.KUBELET_STARTED, time=moment(started))
    for plugin in state.plugins:
        if plugin.created is not None:
            served = plugin.resource or plugin.driver
            yield Event(EventType.PLUGIN_STARTED, served, plugin.socket, time=moment(plugin.created))


def _fault_event(fault: LoggedFault, hit: Sequence[Physical], memory: "_PodMemory") -> Event:
    own = next((each for each in hit if fault.address in (each.address, *each.faulted_ports)), None)
    resources = [name for each in hit for name in each.resources]
    holders, ended = memory.holders_at(fault, hit)
    event = _event_of(fault, resource=resources[0] if resources else None, physical=own.name if own else None)
    return replace(event, holders=holders, ended=ended)


def _event_of(fault: LoggedFault, *, resource: str | None, physical: str | None) -> Event:
    kind = EventType.FAULT if fault.is_graded else EventType.DRIVER_ERROR
    time = moment(fault.time) if fault.is_dated else None
    return Event(kind, resource, reason=fault.reason, time=time, fault=fault, physical=physical)


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


class _PodMemory:
    """Which pods held a device at an earlier time.

    The kubelet keeps a pod's entry in its checkpoint for a while after the pod has ended, and a pod's folders tell
    when it started. Nothing tells when it ended.
    """

    def __init__(self, capture: Capture, state: NodeState) -> None:
        self._capture, self._state = capture, state
        # By physical name.
        self._departed: dict[str, list[Holder]] = defaultdict(list)
        for entry in checkpoint_entries(capture):
            pod = state.pods[entry.pod_uid]
            if pod.active is False:
                backings = state.hardware.backings.get(entry.resource, {})
                for name in {backings[each].physical for each in entry.devices if each in backings}:
                    self._departed[name].append(Holder(pod.namespace, pod.name, entry.pod_uid, entry.container, None))
        self._has_unplaced_parts = any(
            backing.is_part and backing.parent is None
            for own in state.hardware.backings.values()
            for backing in own.values()
        )

    def holders_at(
        self, fault: LoggedFault, hit: Sequence[Physical]
    ) -> tuple[tuple[Holder, ...] | None, tuple[Holder, ...]]:
        """Those that had started by then, or None if nothing can tell; and those of them that have ended since."""
        running = [holder for each in hit for holder in each.holders]
        departed = [holder for each in hit for holder in self._departed.get(each.name, ())]
        ended = self._started_by(departed, fault.time)
        holders = (*self._started_by(running, fault.time), *ended)
        if not holders and not self._is_sure(fault, hit, running):
            return None, ()
        return holders, ended

    def _is_sure(self, fault: LoggedFault, hit: Sequence[Physical], running: Sequence[Holder]) -> bool:
        """Whether finding no holder means that the node remembers none."""
        if any(self._start_of(holder) is None for holder in running):
            return False
        if not hit and (fault.reporter == PCIE.name or not fault.address):
            return False  # it may be the port of a card that has gone, or any device of a driver
        entries = [entry for each in hit for entry in each.entries]
        if any(entry.holders is None for entry in entries):
            return False
        is_divided = any(each.host and each.host.instances for each in hit)
        if is_divided and self._has_unplaced_parts:
            return False
        return not reporter_named(fault.reporter).serves_all_gpus and (bool(entries) or self._state.holders_confirmed)

    def _started_by(self, holders: Iterable[Holder], time: float) -> tuple[Holder, ...]:
        def had_started(holder: Holder) -> bool:
            start = self._start_of(holder)
            if start is None and holder.pod_uid:
                start = kubelet_status(self._capture).checkpoint_written  # it had its devices by then, at the latest
            return start is not None and start <= time + _CLOCK_ERROR

        return tuple(dict.fromkeys(filter(had_started, holders)))

    def _start_of(self, holder: Holder) -> float | None:
        """Both of a pod's folders are made at its start, and rarely change after it."""
        uid = holder.pod_uid or ""
        logged = (self._capture[POD_LOGS].value or {}).get(uid)
        times = [(self._capture[POD_FOLDERS].value or {}).get(uid), logged.modified if logged else None]
        return min((each for each in times if each is not None), default=None)
