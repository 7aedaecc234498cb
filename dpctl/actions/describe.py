"""Describes one device, or one pod."""

from dataclasses import replace
from functools import partial

from dpctl.actions.diagnose import settled_diagnosis
from dpctl.capture import Capture
from dpctl.errors import DpctlError, NotFound
from dpctl.judge.concerning import concerning_device, concerning_pod
from dpctl.model.api import ApiObject, at
from dpctl.model.counters import Counters
from dpctl.model.description import DeviceDescription, PodDescription
from dpctl.model.pod_status import Stage
from dpctl.model.podspec import is_extended
from dpctl.model.wording import some
from dpctl.node.describe_device import faults_of, offers_of, place_of
from dpctl.node.describe_pod import containers_of, find_pod, for_pod
from dpctl.node.find_device import find_device
from dpctl.node.pod_findings import own_findings
from dpctl.node.pod_history import faults_in_its_life, last_exits, runtime_pod
from dpctl.settings import DEFAULTS, Settings
from dpctl.subjects.api.sources import api_objects
from dpctl.subjects.containers.sources import OWN_LOGS
from dpctl.subjects.health.identity import identity_of
from dpctl.subjects.health.sources import COUNTERS
from dpctl.subjects.machine.topology import placements

_OF_CONTAINERS = ("pod-cannot-start", "container-failed")


async def describe_device(name: str, settings: Settings = DEFAULTS) -> DeviceDescription:
    """`name` is an ID or a unique start of one, a UUID, a PCI address, a path in /dev, an interface or a GPU's number.

    Raises NotFound if no device fits, and InvalidRequest if several do.
    """
    seen, (state, diagnosis) = await settled_diagnosis(settings)
    try:
        device = find_device(state, name)
    except NotFound:
        if not seen.is_a_log:
            raise
        named = some(each.label for each in state.hardware.physicals.values()) or "none"
        raise NotFound(
            f"this log names no device {name}", f"It names only those that have had a fault: {named}."
        ) from None
    return DeviceDescription(
        state,
        device,
        place_of(seen, state, device),
        tuple(offers_of(seen, state, device)),
        faults_of(seen, state, device),
        concerning_device(diagnosis, state, device),
        identity_of(seen, device.host) if device.host else {},
        (seen[COUNTERS].value or Counters()).totals.get(device.address or "", {}),
        seen.is_a_log,
    )


async def describe_pod(name: str, settings: Settings = DEFAULTS, *, namespace: str | None = None) -> PodDescription:
    """`name` is NAME, NAMESPACE/NAME or a UID. Raises NotFound if no pod fits, and InvalidRequest if several do.

    With the API server it also finds a pod that has no node or was rejected, and judges it as `predict_fit` would.
    """
    settings = with_log_of(settings, name, namespace)
    seen, (state, diagnosis) = await settled_diagnosis(settings, api=partial(for_pod, name), more=[OWN_LOGS])
    pod = find_pod(seen, name, namespace)
    exits, faults = last_exits(seen, pod), faults_in_its_life(seen, state, pod)
    own = concerning_pod(diagnosis, state, pod.label, _awaited(pod.item))
    described = PodDescription(
        state,
        pod.namespace,
        pod.name,
        pod.uid,
        containers_of(state, pod, exits),
        own,
        api_gaps=tuple(api_objects(seen).missing.values()),
        exits=exits,
        logs=seen[OWN_LOGS].value,
        events=faults.events,
        is_grant_forgotten=faults.is_grant_forgotten,
        placements=tuple(each for each in placements(state) if each.holder.pod_label == pod.label),
    )
    findings = (*own.findings, *own_findings(seen, described, runtime_pod(seen, pod)))
    described = replace(described, diagnosis=replace(own, findings=findings))
    return await _with_status(described, pod.item, seen, settings) if pod.item else described


def _awaited(pod: ApiObject | None) -> list[str]:
    """The resources of a pod that no node has taken."""
    if pod is None or (at(pod, "spec.nodeName") and not at(pod, "status.reason")):
        return []
    containers = (*at(pod, "spec.initContainers", ()), *at(pod, "spec.containers", ()))
    return [name for each in containers for name in at(each, "resources.limits", {}) if is_extended(name)]


def with_log_of(settings: Settings, name: str, namespace: str | None) -> Settings:
    return replace(settings, log_of=" ".join(filter(None, [name.strip(), namespace])))


async def _with_status(described: PodDescription, pod: ApiObject, seen: Capture, settings: Settings) -> PodDescription:
    from dpctl.actions.fit import predict_fit
    from dpctl.fit.pod_status import pod_status, status_findings
    from dpctl.workload.from_api import real_pod

    status, diagnosis = pod_status(pod, api_objects(seen)), described.diagnosis
    # Where a container's own failure is told, the pod's follows from that.
    cause = next(
        ((each.code, each.subject) for each in reversed(diagnosis.findings) if each.code in _OF_CONTAINERS), None
    )
    follows = cause if status.stage not in (Stage.UNSCHEDULED, Stage.REJECTED, Stage.TERMINATING) else None
    findings = list(diagnosis.findings)
    for finding in status_findings(pod, status, api_objects(seen), seen.taken):
        place = next((n + 1 for n, each in enumerate(findings) if (each.code, each.subject) == follows), len(findings))
        findings.insert(place, replace(finding, caused_by=follows))
    described = replace(described, status=status, diagnosis=replace(diagnosis, findings=tuple(findings)))
    if status.stage not in (Stage.UNSCHEDULED, Stage.REJECTED):
        return described
    try:
        # The plugins have been asked once already, if they were to be.
        _, fit = await predict_fit([real_pod(pod)], replace(settings, direct=False, force=False, socket=None))
    except DpctlError as error:
        return replace(described, fit_error=error)
    return replace(described, fit=fit)
