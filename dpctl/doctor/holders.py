"""Live pods, and whether what they were given still works."""

import re
from collections.abc import Iterator

from dpctl.checkpoint.devices import DeviceEntry
from dpctl.doctor.case import Case
from dpctl.doctor.codes import Outcome, found, skipped
from dpctl.errors import NotFound
from dpctl.model.allocation import ContainerResponse
from dpctl.model.devices import Device, Health, Holder
from dpctl.model.wording import some
from dpctl.node.cdi import read_cdi_specs
from dpctl.node.hardware import iommu_group
from dpctl.node.inventory import NVIDIA_GPUS, read_inventory
from dpctl.node.processes import DEVICE_VARIABLE
from dpctl.node.response_checks import check_cdi_names_in_env, check_response
from dpctl.node.survey import live_entries

_NVIDIA_VARIABLE = "NVIDIA_VISIBLE_DEVICES"
_UNRESOLVED = ("host-path-missing", "not-a-device", "cdi-unresolved")
_VFIO_GROUP = re.compile(r"/dev/vfio/(?:noiommu-)?([0-9]+)")


def check_holders(case: Case) -> Iterator[Outcome]:
    state = case.state
    if case.why_no_view:
        yield from skipped(case.why_no_view, "held-device-unhealthy")
    version = state.kubelet.version
    for resource in state.resources:
        sick: dict[str, list[Device]] = {}
        for device in (device for device in resource.devices if device.holders):
            pods = _pods(device.holders or ())
            for pod in pods if device.health is Health.UNHEALTHY and not case.why_no_view else ():
                sick.setdefault(pod, []).append(device)
            if len(pods) > 1:
                evidence = [f"{h.pod_label}, container {h.container}" for h in device.holders or ()]
                fix = "Delete all but one of these pods, so that they are made again with devices of their own."
                yield found(
                    "device-held-twice",
                    f"{resource.label}/{device.id}",
                    f"{device.id} of {resource.label} is held by {' and '.join(pods)}",
                    evidence,
                    fix,
                )
        for pod, devices in sick.items():
            who = (
                "its plugin calls it unhealthy, or no longer lists it"
                if resource.direct
                else "the kubelet no longer counts it"
            )
            evidence = [f"{who}, and leaves the pod running"]
            if resource.available:
                evidence.append(
                    f"the scheduler subtracts it twice, so it sees fewer free than the {resource.available} that are"
                )
            if version is None or version.before(1, 32):
                evidence.append("on kubelets up to 1.31, the pod may have finished")
            ids = some(device.id for device in devices)
            message = f"pod {pod} holds {ids} of {resource.label}, which is unhealthy or gone"
            fix = "Delete the pod, so that it is made again on healthy devices; then see the plugin's log and `dmesg`."
            yield found("held-device-unhealthy", pod, message, evidence, fix)


def _pods(holders: tuple[Holder, ...]) -> list[str]:
    """A pod that is starting can show once by its name alone and once by its UID alone."""
    named = {holder.pod_label for holder in holders if holder.pod}
    unpaired = any(holder.pod and not holder.pod_uid for holder in holders)
    return sorted(named | {holder.pod_label for holder in holders if not (holder.pod or unpaired)})


def check_allocations(case: Case) -> Iterator[Outcome]:
    survey, state = case.survey, case.state
    if (error := state.error("checkpoint")) and not isinstance(error, NotFound):
        yield from skipped(error.cause, "allocation-broken", "allocation-bypassed")
    inventory = read_inventory(survey.files)
    gpus = [device for device in inventory.devices if device.in_driver]
    uuids = {gpu.id for gpu in gpus} if gpus and all(gpu.id != gpu.pci.address for gpu in gpus) else None
    broken: dict[str, list[str]] = {}
    unlisted = []
    for entry in live_entries(survey.sources, state):
        if (response := entry.response) is None:
            continue
        identity = state.pods[entry.pod_uid]
        pod = f"{identity.namespace}/{identity.name}" if identity.name else f"uid:{entry.pod_uid}"
        for each in (*check_response(survey.files, response, None), *check_cdi_names_in_env(survey.files, response)):
            if each.code in _UNRESOLVED:
                broken.setdefault(pod, []).append(each.message.partition("; ")[0])
            elif each.code == "not-checked":
                yield from skipped(each.message, "allocation-broken")
        if reasons := [*_renumbered(case, entry, response), *_departed_gpus(response, uuids)]:
            broken.setdefault(pod, []).extend(reasons)
        if survey.redacted and _NVIDIA_VARIABLE in dict(response.envs):
            yield from skipped(f"what {_NVIDIA_VARIABLE} names is redacted", "allocation-broken")
        yield from _check_variables(case, entry, response, pod)
        if _NVIDIA_VARIABLE in dict(response.envs) and not (
            response.devices or response.cdi_devices or response.annotations
        ):
            unlisted.append(pod)
    version, remarks = state.kubelet.version, list[str]()
    if case.why_no_view or version is None or version.before(1, 32):
        remarks.append("the pod may have finished; that shows only on a running kubelet from 1.32")
    for pod, reasons in broken.items():
        if any(reason.startswith("no spec") for reason in reasons):
            reasons[:0] = read_cdi_specs(survey.files).broken
        message = f"what pod {pod} was given no longer resolves, so its next container will fail or lack a device"
        fix = "Restore it, or delete the pod: the kubelet replays the saved response, and never asks the plugin again."
        yield found(
            "allocation-broken",
            pod,
            message,
            [*list(dict.fromkeys(reasons))[:8], *remarks],
            fix,
            caused_by=("held-device-unhealthy", pod),
        )
    if unlisted and state.kubelet.config and state.kubelet.config.cpu_policy == "static":
        message = "a change of their CPUs can cost running containers their GPUs (Failed to initialize NVML)"
        evidence = ["the CPU policy is static", f"given GPUs by a variable alone: {some(unlisted)}"]
        yield found(
            "device-access-at-risk", "nvidia", message, evidence, "Have the plugin pass device specs, or use CDI."
        )


def _renumbered(case: Case, entry: DeviceEntry, response: ContainerResponse) -> Iterator[str]:
    saved = {match[1] for node in response.devices if (match := _VFIO_GROUP.fullmatch(node.host_path))}
    for device_id in entry.device_ids if saved else ():
        if (group := iommu_group(case.survey.files, device_id)) and group not in saved:
            yield f"{device_id} is now in IOMMU group {group}, and the pod was given group {some(sorted(saved))}"


def _departed_gpus(response: ContainerResponse, uuids: set[str] | None) -> Iterator[str]:
    for name in dict(response.envs).get(_NVIDIA_VARIABLE, "").split(",") if uuids else ():
        if name.startswith("GPU-") and name not in (uuids or ()):
            yield f"{_NVIDIA_VARIABLE} names {name}, which is not in {NVIDIA_GPUS}"


def _check_variables(case: Case, entry: DeviceEntry, response: ContainerResponse, pod: str) -> Iterator[Outcome]:
    given = {name: value for name, value in response.envs if DEVICE_VARIABLE.fullmatch(name)}
    if given and case.survey.variables is None:
        why = (
            "the snapshot is redacted"
            if case.survey.redacted
            else "containers cannot be seen without the host's PID namespace and CAP_SYS_PTRACE"
        )
        yield from skipped(why, "allocation-bypassed")
    # Where two plugins set one variable, the kubelet keeps either.
    siblings = (
        e
        for e in live_entries(case.survey.sources, case.state)
        if (e.pod_uid, e.container) == (entry.pod_uid, entry.container)
    )
    for each in case.survey.variables or ():
        # NVIDIA's runtime writes "void" once it has injected the devices itself.
        harmless = (given.get(each.name, each.value), "void", "none", "")
        if (each.pod_uid, each.container) != (entry.pod_uid, entry.container) or each.value in harmless:
            continue
        if not any(e.response and (each.name, each.value) in e.response.envs for e in siblings):
            message = (
                f"container {entry.container} of pod {pod} overrides {each.name}, so it may use other pods' devices"
            )
            evidence = [f"it runs with {each.value[:200]!r}, and was given {given[each.name][:200]!r}"]
            yield found("allocation-bypassed", pod, message, evidence, "Remove the variable from the pod's spec.")
