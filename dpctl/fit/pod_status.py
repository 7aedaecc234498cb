"""Tells from a pod's status and events how far it has got, and what holds it up."""

import re
from collections.abc import Iterator

from dpctl.fit.claims import allocated_requests
from dpctl.model.api import (
    FAILED_PREPARE,
    ApiKind,
    ApiObject,
    ApiObjects,
    at,
    claims_of,
    has_ended,
    label_of,
    name_of,
    seconds_between,
)
from dpctl.model.findings import Finding, Severity
from dpctl.model.pod_status import PodStatus, PodWarning, Stage, Waiting
from dpctl.model.wording import length_of_time, listed, some

_REJECTION = re.compile(r"OutOf.*|.*AdmissionError|TopologyAffinityError|SMTAlignmentError|NodeAffinity|NodePorts")
_ON_ITS_WAY = ("ContainerCreating", "PodInitializing")
# In seconds. A healthy pod may wait this long for a node, to start, and to go once its grace period is over.
_TO_SCHEDULE, _TO_START, _TO_GO = 5, 300, 30
_MOST_EVENTS = 3


def pod_status(pod: ApiObject, api: ApiObjects) -> PodStatus:
    stage, words = _stage(pod), pod.get("status", {})
    if stage is Stage.UNSCHEDULED:
        words = next((each for each in words.get("conditions", ()) if each.get("type") == "PodScheduled"), {})
    containers = (*at(pod, "status.initContainerStatuses", ()), *at(pod, "status.containerStatuses", ()))
    waiting = (
        Waiting(each.get("name", ""), reason, at(each, "state.waiting.message"))
        for each in containers
        if (reason := at(each, "state.waiting.reason"))
    )
    return PodStatus(
        stage,
        at(pod, "status.phase", "Pending"),
        words.get("reason"),
        words.get("message"),
        tuple(waiting),
        _events(pod, api),
        tuple(request for claim in claims_of(pod, api) for request in allocated_requests(claim)),
    )


def status_findings(pod: ApiObject, status: PodStatus, api: ApiObjects, now: float) -> Iterator[Finding]:
    """At most one, for a pod that should be running or gone and is not."""
    label, age = label_of(pod), seconds_between(at(pod, "metadata.creationTimestamp"), now)
    said = [": ".join(filter(None, (status.reason, status.message)))] if status.reason or status.message else []

    def finding(code: str, message: str, fix: str, evidence: list[str]) -> Finding:
        return Finding(code, Severity.WARNING, label, f"{label} {message}", fix, tuple(evidence), pods=(label,))

    if status.stage is Stage.UNSCHEDULED:
        if gates := [each.get("name", "") for each in at(pod, "spec.schedulingGates", ())]:
            fix = "Ask the controller that set it, such as a queue."
            yield finding("pod-unscheduled", f"is held back by the scheduling gate {listed(gates)}", fix, [])
        elif said or age is None or age > _TO_SCHEDULE:
            fix = f"`dpctl describe pod {label} --all-nodes` answers for each node."
            yield finding("pod-unscheduled", "has no node", fix, said or _quoted_events(status))
    elif status.stage is Stage.REJECTED:
        fix = "It is never tried again. A new pod can be sent to the same node, so remove the cause first."
        yield finding("pod-rejected", "was rejected by the kubelet", fix, said)
    elif status.stage is Stage.TERMINATING:
        overdue = seconds_between(at(pod, "metadata.deletionTimestamp"), now)
        if overdue and overdue > _TO_GO:
            fix = "See `dpctl doctor` before you force it: its devices would count as free while still in use."
            message = f"is still terminating {length_of_time(overdue)} after its grace period"
            yield finding("pod-stuck", message, fix, _quoted_events(status))
    elif status.phase == "Failed":
        yield finding(
            "pod-failed",
            "has failed",
            "No container of it is known to have failed, so go by the kubelet's words.",
            said,
        )
    elif status.stage is not Stage.ENDED and _is_stuck(status, age):
        message = f"waits in {some(each.reason for each in status.waiting)}" if status.waiting else "has not started"
        evidence = [f"{each.container}: {each.message}" for each in status.waiting if each.message]
        evidence += _quoted_events(status)
        if unallocated := [name_of(each) for each in claims_of(pod, api) if not at(each, "status.allocation")]:
            evidence.append(f"the claim {listed(unallocated)} is not allocated, which only the scheduler does")
            fix = "Create the pod with a nodeSelector in place of nodeName."
        elif any(each.reason == FAILED_PREPARE for each in status.events or ()):
            fix = "The kubelet keeps trying. See the driver's log, and `dpctl doctor`."
        else:
            fix = f"See `kubectl describe pod {name_of(pod)} -n {at(pod, 'metadata.namespace')}`."
        yield finding("pod-stuck", message, fix, evidence)


def _stage(pod: ApiObject) -> Stage:
    if has_ended(pod):
        words, reason = at(pod, "status.message", ""), at(pod, "status.reason", "")
        return Stage.REJECTED if words.startswith("Pod was rejected") or _REJECTION.fullmatch(reason) else Stage.ENDED
    if at(pod, "metadata.deletionTimestamp"):
        return Stage.TERMINATING
    if not at(pod, "spec.nodeName"):
        return Stage.UNSCHEDULED
    return Stage.RUNNING if at(pod, "status.phase") == "Running" else Stage.STARTING


def _is_stuck(status: PodStatus, age: float | None) -> bool:
    if any(each.reason not in _ON_ITS_WAY for each in status.waiting):
        return True
    # With PodInitializing, an init container is at work, for as long as it likes.
    if status.stage is not Stage.STARTING or any(each.reason == "PodInitializing" for each in status.waiting):
        return False
    waited_for_a_node = any(each.reason == "FailedScheduling" for each in status.events or ())
    return bool(_quoted_events(status)) or (not waited_for_a_node and (age or 0) > _TO_START)


def _quoted_events(status: PodStatus) -> list[str]:
    """Once the pod has a node, the scheduler's complaints are past."""
    is_past = status.stage is not Stage.UNSCHEDULED
    events = [each for each in status.events or () if not (is_past and each.reason == "FailedScheduling")]
    return [
        f"{each.reason}{f' ({each.times} times)' if each.times > 1 else ''}: {each.message}"
        for each in events[-_MOST_EVENTS:]
    ]


def _events(pod: ApiObject, api: ApiObjects) -> tuple[PodWarning, ...] | None:
    """By UID, as an earlier pod of the same name leaves its events behind."""
    if (events := api.of(ApiKind.EVENTS)) is None:
        return None
    own = (
        PodWarning(
            each.get("reason", ""),
            each.get("message", ""),
            each.get("count", 1),
            each.get("lastTimestamp") or each.get("eventTime"),
        )
        for each in events
        if at(each, "involvedObject.uid") == at(pod, "metadata.uid")
    )
    return tuple(sorted(own, key=lambda each: each.last_seen or ""))
