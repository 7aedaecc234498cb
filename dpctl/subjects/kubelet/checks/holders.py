"""Live pods, and the devices that they hold."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from dpctl.judge import needs
from dpctl.judge.case import Case
from dpctl.judge.device_words import absences, name_each, physical_names, probable_failures
from dpctl.judge.entry import ERROR, WARNING, Fault, code
from dpctl.model.api import ApiKind, label_of
from dpctl.model.devices import Device, Health, Holder, Resource
from dpctl.model.hardware import Hardware
from dpctl.model.wording import MOST_ALIKE, listed, plural
from dpctl.subjects.api.sources import api_objects
from dpctl.vendors.nvidia import MIG_RESOURCES

# Stands for the GPU of MIG instances where nothing tells which that is.
MIG = "mig"


@code(
    "device-held-twice",
    ERROR,
    means="Two running pods hold one device, as after a lost checkpoint, or after sharing was turned on or off "
    "under a running pod.",
    remedy="Delete all but one of the pods.",
    rank=120,
    uses=[needs.checkpoint],
    must_last=1,
)
def device_held_twice(case: Case) -> Iterator[Fault]:
    hardware = case.state.hardware
    yield from _claimed_twice(case)
    for resource in (each for each in case.state.resources if not each.dra):
        for device in resource.devices:
            if device.holders and len(device.holders) > 1 and len(pods := _pods(device.holders)) > 1:
                yield Fault(
                    f"{resource.label}/{device.id}",
                    f"{name_each(hardware, [device])} of {resource.label} is held by {' and '.join(pods)}",
                    [f"{holder.pod_label}, container {holder.container}" for holder in device.holders],
                    "Delete all but one of these pods, so that they are made again with devices of their own.",
                    devices=physical_names(hardware, [device]),
                    pods=pods,
                )
    yield from (_offered_again(hardware, device) for device in hardware.outdated)


@code(
    "held-device-unhealthy",
    ERROR,
    means="A running pod holds a device that is unhealthy or gone. Kubernetes leaves such a pod running.",
    remedy="Delete the pod. Cordon the node first if the finding says that the device is still on offer.",
    rank=130,
    needs=[needs.kubelets_answers],
    marks_device=True,
    causes=["health-misspelled", "device-fault", "device-vanished"],
    must_last=1,
    quotes_the_plugin=True,
    loses_a_device=True,
)
def held_device_unhealthy(case: Case) -> Iterator[Fault]:
    hardware = case.state.hardware
    outdated = {(device.resource, device.id) for device in hardware.outdated}
    # By the GPU that they are shares or parts of.
    on_shared: dict[str, list[Device]] = defaultdict(list)
    for resource in case.state.resources:
        by_pod: dict[str, list[Device]] = defaultdict(list)
        for device in resource.devices:
            if not device.holders or (device.resource, device.id) in outdated or not _has_failed(hardware, device):
                continue
            backing = hardware.backing(device)
            if backing and (backing.is_replica or backing.is_part):
                on_shared[backing.parent or MIG].append(device)
            else:
                for pod in _pods(device.holders):
                    by_pod[pod].append(device)
        evidence = _evidence_of_failure(case, resource) if by_pod else []
        yield from (_on_whole_devices(hardware, resource, pod, own, evidence) for pod, own in by_pod.items())
    yield from (_on_shared_device(case, name, devices) for name, devices in on_shared.items())


def _claimed_twice(case: Case) -> Iterator[Fault]:
    """Pods may share a claim, and claims a device. Only the API server tells when two claims each have it whole."""
    if not api_objects(case.capture).of(ApiKind.CLAIMS):
        return
    from dpctl.model.published import taken_devices

    for (driver, *parts), taken in taken_devices(api_objects(case.capture)).items():
        resource, device_id = case.state.resource(driver), "/".join(parts)
        whole = {label_of(claim) for claim, result in taken if not (result.get("adminAccess") or result.get("shareID"))}
        own = [device for device in resource.devices if device.id == device_id] if resource else []
        if own and len(whole) > 1:
            message = (
                f"{name_each(case.state.hardware, own)} of {driver} is allocated to claims {listed(sorted(whole))}"
            )
            fix = "Delete the pods of all but one of these claims."
            names, pods = physical_names(case.state.hardware, own), _pods(own[0].holders or ())
            evidence = ["neither claim has admin access or a share of it"]
            yield Fault(f"{driver}/{device_id}", message, evidence, fix, devices=names, pods=pods)


def _has_failed(hardware: Hardware, device: Device) -> bool:
    backing = hardware.backing(device)
    if backing and backing.is_replica:
        return backing.unit in hardware.failed_units
    return device.health is Health.UNHEALTHY


def _on_whole_devices(
    hardware: Hardware, resource: Resource, pod: str, devices: Sequence[Device], evidence: Sequence[str]
) -> Fault:
    names = physical_names(hardware, devices)
    message = f"pod {pod} holds {name_each(hardware, devices)} of {resource.label}, which is unhealthy or gone"
    facts = []
    for device in devices[:MOST_ALIKE]:
        physical = hardware.physical(device)
        if physical and physical.absence:
            facts.append(f"{physical.label} is {physical.absence}")
        if physical and physical.address and device.id not in physical.label:
            facts.append(f"the ID of {physical.label} is {device.id}")
    fix = "Delete the pod, so that it is made again on healthy devices; then see `dpctl events` and the plugin's log."
    if resource.dra:
        fix = "Cordon the node, or taint the device: the scheduler ignores its health. Then delete the pod."
    # Its health already says that it is unhealthy.
    about, troubles = [*names, resource.socket or ""], absences(map(hardware.physical, devices))
    return Fault(pod, message, [*facts, *evidence], fix, about=about, devices=names, pods=[pod], troubles=troubles)


def _on_shared_device(case: Case, name: str, devices: Sequence[Device]) -> Fault:
    """One finding for all of its pods. Its subject is the first of those whose own ID is the unhealthy one."""
    hardware = case.state.hardware
    physical = hardware.physicals.get(name)
    pods = _pods(tuple(holder for device in devices for holder in device.holders or ()))
    marked = [device for device in devices if device.health is Health.UNHEALTHY] or devices
    backings = list(filter(None, map(hardware.backing, devices)))
    if all(each.is_part for each in backings):
        what = plural(len({each.unit for each in backings}), "failed part")
        what += f" of {physical.label}" if physical else " of a MIG GPU"
    else:
        what = f"{physical.label if physical else name}, which has failed"
    message = f"pod {pods[0]} is on {what}" if len(pods) == 1 else f"pods {listed(pods)} are on {what}"
    evidence = [hardware.failed_units[each.unit] for each in backings if each.unit in hardware.failed_units]
    evidence += [f"{each.holders[0].pod_label} holds {each.id}" for each in marked[:MOST_ALIKE] if each.holders]
    risk = ""
    if physical and (offered := [each for each in physical.entries if each.health is Health.HEALTHY]):
        evidence.append(f"the kubelet still counts {plural(len(offered), 'ID')} of this GPU as healthy")
        risk = ", as a new pod could land on this GPU"
    fix = f"Cordon the node first{risk}. Then delete {'the pod' if len(pods) == 1 else 'these pods'}"
    fix += ", and see `dpctl events`. A restart of the plugin would make the GPU look healthy again."
    names = physical_names(hardware, devices)
    resources = [each for each in case.state.resources if any(each.name == device.resource for device in devices)]
    explains = list(names)
    if any(each.is_part for each in backings):
        # The other instances of that GPU are idle, and so are gone from the kubelet's count.
        explains += [MIG, *(each.label for each in case.state.resources if each.label.startswith(MIG_RESOURCES))]
    about = [*names, *([] if physical else [MIG]), *(resource.socket or "" for resource in resources)]
    subject = _pods(marked[0].holders or ())[0]
    troubles = probable_failures(hardware, (each.unit for each in backings)) | absences([physical])
    evidence = list(dict.fromkeys(evidence))
    return Fault(subject, message, evidence, fix, None, about, explains, names, pods, troubles=troubles)


def _offered_again(hardware: Hardware, device: Device) -> Fault:
    """For a device that was given out before sharing was turned on, or off."""
    backing, physical = hardware.backing(device), hardware.physical(device)
    assert backing and physical  # only an ID that names its hardware can be outdated
    pods = _pods(device.holders or ())
    alike = (each for each in physical.entries if (own := hardware.backing(each)) and own.unit == backing.unit)
    newer = [each for each in alike if each.health is Health.HEALTHY]
    others = _pods(tuple(holder for each in newer for holder in each.holders or ()))
    before, now = ("as a replica", "whole") if backing.is_replica else ("whole", "as replicas")
    message = f"pod {listed(pods)} was given {physical.label} {before}, and it is now offered {now}"
    if others:
        message += f"; {listed(others)} {'is' if len(others) == 1 else 'are'} on it too"
    evidence = [
        f"sharing was turned {'off' if backing.is_replica else 'on'} while that pod ran; the GPU itself is healthy",
        f"the kubelet no longer knows the pod's ID, {device.id}, and so takes the GPU for free",
    ]
    fix = f"Cordon the node until {listed(pods)} has ended, so that no more pods land on its GPU."
    if others:
        fix += " If it needs the GPU to itself, then delete the others."
    subject = f"{device.resource}/{device.id}"
    severity = None if others else WARNING
    return Fault(subject, message, evidence, fix, severity, devices=[physical.name], pods=[*pods, *others])


def _evidence_of_failure(case: Case, resource: Resource) -> list[str]:
    if resource.dra:
        return ["its driver has told the kubelet so, which leaves the pod running"]
    if resource.direct:
        evidence = ["its plugin calls it unhealthy, or no longer lists it, and leaves the pod running"]
    else:
        evidence = ["the kubelet no longer counts it, and leaves the pod running"]
    if free := resource.available:
        evidence.append(f"the node has {plural(free, 'free device')}, but the scheduler sees fewer until this pod ends")
    version = case.state.kubelet.version
    if version is None or version.before(1, 32):
        evidence.append("on kubelets up to 1.31, the pod may have finished")
    return evidence


def _pods(holders: tuple[Holder, ...]) -> list[str]:
    """Their labels. A pod that is starting can show once by its name alone and once by its UID alone."""
    named = {holder.pod_label for holder in holders if holder.pod}
    unpaired = any(holder.pod and not holder.pod_uid for holder in holders)
    return sorted(named | {holder.pod_label for holder in holders if not (holder.pod or unpaired)})
