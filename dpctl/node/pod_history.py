"""What has happened to one pod: how its containers ended, and the faults of its devices meanwhile."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from dpctl.capture import Capture
from dpctl.model.api import ApiObject, at, seconds_between
from dpctl.model.events import Event
from dpctl.model.faults import EarlierLogs
from dpctl.model.node import NodeState
from dpctl.model.podspec import is_extended
from dpctl.model.runtime import START_ERRORS, ContainerEnd, RuntimePod
from dpctl.node.describe_pod import FoundPod
from dpctl.node.holders import PodIndex
from dpctl.subjects.kernel_log.devices import physicals_hit
from dpctl.subjects.kernel_log.sources import EARLIER_LOGS, KERNEL_LOG
from dpctl.subjects.kernel_log.timeline import fault_events
from dpctl.subjects.kubelet.sources import POD_LOGS, checkpoint_entries
from dpctl.subjects.runtime.sources import RUNTIME_PODS
from dpctl.vendors.known import reporter_named

# In seconds. A driver can log a fault as it cleans up after the program, and the log's clock is not exact.
_SLACK = 5


class Faults(NamedTuple):
    events: tuple[Event, ...] | None
    is_grant_forgotten: bool = False


def runtime_pod(capture: Capture, pod: FoundPod) -> RuntimePod | None:
    return next((each for each in capture[RUNTIME_PODS].value or () if each.uid == pod.uid), None)


def last_exits(capture: Capture, pod: FoundPod) -> dict[str, ContainerEnd]:
    """By container. The API server remembers those that the runtime has removed."""
    own = runtime_pod(capture, pod)
    told = {each.name: each.last_exit for each in own.containers if each.last_exit} if own else {}
    return dict(_exits_in(pod.item or {}, capture.taken)) | told


def _exits_in(item: ApiObject, now: float) -> Iterator[tuple[str, ContainerEnd]]:
    for status in (*at(item, "status.initContainerStatuses", ()), *at(item, "status.containerStatuses", ())):
        end = at(status, "state.terminated") or at(status, "lastState.terminated", {})
        if "exitCode" in end and (age := seconds_between(end.get("finishedAt"), now)) is not None:
            words = end.get("message", "") if end.get("reason") in START_ERRORS else None
            yield status.get("name", ""), ContainerEnd(end["exitCode"], end.get("reason", ""), round(now - age), words)


def faults_in_its_life(capture: Capture, state: NodeState, pod: FoundPod, also: Collection[str] = ()) -> Faults:
    """`also` names devices that it uses without a grant."""
    if (log := capture[KERNEL_LOG].value) is None:
        return Faults(None)
    began, ended = _life(capture, pod)
    if began is None:
        return Faults(())
    held = held_devices(capture, state, pod)
    is_forgotten = not held and ended is not None and _may_ask_for_devices(pod.item)
    hit, until = physicals_hit(state.hardware.physicals), (ended or capture.taken) + _SLACK
    earlier = capture[EARLIER_LOGS].value or EarlierLogs()
    logged = (*(fault for boot in earlier.boots for fault in boot.faults), *earlier.overwritten, *log.faults)
    faults = [each for each in logged if each.last_time >= began - 1 and each.time <= until]
    events = []
    for event in fault_events(capture, state, faults):
        assert event.fault is not None
        devices, reporter = hit.get(event.fault.address, []), reporter_named(event.fault.reporter)
        is_on_its_own = any(each.name in held or each.name in also for each in devices) or (
            held and reporter.serves_all_gpus
        )
        # One that another pod is known to have had then was not this one's.
        may_be = is_forgotten and not event.holders and (reporter.noun or any(each.entries for each in devices))
        if is_on_its_own or may_be:
            events.append(event)
    return Faults(tuple(events), is_forgotten)


def _life(capture: Capture, pod: FoundPod) -> tuple[float | None, float | None]:
    """When it began, and when it ended if it has."""
    own, logged = runtime_pod(capture, pod), (capture[POD_LOGS].value or {}).get(pod.uid or "")
    age = seconds_between(at(pod.item or {}, "metadata.creationTimestamp"), capture.taken)
    starts = [own.created if own else None, logged.modified if logged else None]
    exits = last_exits(capture, pod).values()
    began = min(filter(None, starts), default=capture.taken - age if age is not None and exits else None)
    is_over = (own and not own.is_ready) or PodIndex(capture).identify(pod.uid or "").active is False
    return began, max((each.finished for each in exits), default=None) if is_over else None


def held_devices(capture: Capture, state: NodeState, pod: FoundPod) -> set[str]:
    """The names of its physical devices. The checkpoint keeps them until the kubelet's next grant."""
    hardware = state.hardware
    names = {name for name, each in hardware.physicals.items() if pod.label in each.pods}
    for entry in (each for each in checkpoint_entries(capture) if each.pod_uid == pod.uid):
        backings = hardware.backings.get(entry.resource, {})
        names |= {backings[each].physical if each in backings else each for each in entry.devices}
    return names


def _may_ask_for_devices(item: ApiObject | None) -> bool:
    if item is None or at(item, "spec.resourceClaims"):
        return True
    containers = (*at(item, "spec.initContainers", ()), *at(item, "spec.containers", ()))
    return any(is_extended(name) for each in containers for name in at(each, "resources.limits", {}))
