"""The part of a diagnosis that concerns one device or one pod."""

from collections.abc import Callable, Collection
from dataclasses import replace

from dpctl.errors import Blocked
from dpctl.judge.case import KUBELET
from dpctl.model.findings import Diagnosis, Finding, Severity
from dpctl.model.hardware import Physical
from dpctl.model.node import NodeState
from dpctl.node.uncounted import with_their_hardware


def concerning_device(diagnosis: Diagnosis, state: NodeState, device: Physical) -> Diagnosis:
    """A fault of its plugin or of the kubelet concerns it too, but not that of another device of its resource."""
    providers = _providers(state, device.resources or _possible_drivers(state, device))

    def concerns(finding: Finding) -> bool:
        if finding.devices:
            return device.name in finding.devices
        return finding.subject in providers and finding.severity is not Severity.INFO

    return _with_causes(diagnosis, concerns)


def concerning_pod(
    diagnosis: Diagnosis, state: NodeState, label: str, awaited: Collection[str] = (), also: Collection[str] = ()
) -> Diagnosis:
    """Those that name it, and the faults of its devices and of their plugins.

    Of the resources that it waits for, those that the node lacks add why it does. `also` names more of its devices.
    """
    held = [each for each in state.devices if any(holder.pod_label == label for holder in each.holders or ())]
    devices = {state.hardware.name_of(each) for each in held}
    lacking = [name for name in awaited if not ((own := state.resource(name)) and own.allocatable)]
    devices |= {each.id for own in with_their_hardware(lacking, state.hardware.host_devices).values() for each in own}
    providers = _providers(state, {*lacking, *(each.resource for each in held if each.resource)})

    def concerns(finding: Finding) -> bool:
        if not {*also}.isdisjoint(finding.devices):
            return True
        if finding.pods and (label in finding.pods or not lacking):
            return label in finding.pods
        if finding.devices:
            return not devices.isdisjoint(finding.devices)
        return finding.subject == label or (finding.subject in providers and finding.severity is not Severity.INFO)

    return _with_causes(diagnosis, concerns)


def _possible_drivers(state: NodeState, device: Physical) -> list[str]:
    """Without its slices, nothing ties an idle device to its DRA driver but that driver's other devices."""
    if device.host is None or device.host.is_ordinary:
        return []
    drivers = []
    for resource in state.resources:
        if resource.dra and not resource.dra.is_complete:
            physicals = map(state.hardware.physical, resource.devices)
            kinds = {each.host.kind for each in physicals if each and each.host}
            if not kinds or device.host.kind in kinds:
                drivers.append(resource.label)
    return drivers


def _providers(state: NodeState, resources: Collection[str]) -> set[str]:
    """The subjects of findings about what offers these resources."""
    sockets = (plugin.socket for plugin in state.plugins if (plugin.resource or plugin.driver) in resources)
    blocked = (source.error.path for source in state.sources if isinstance(source.error, Blocked))
    return {KUBELET, *resources, *sockets, *blocked}


def _with_causes(diagnosis: Diagnosis, concerns: Callable[[Finding], bool]) -> Diagnosis:
    causes, kept = set(), []
    for finding in reversed(diagnosis.findings):  # a cause comes before its consequences
        if concerns(finding) or (finding.code, finding.subject) in causes:
            causes.add(finding.caused_by)
            kept.append(finding)
    return replace(
        diagnosis, findings=tuple(reversed(kept)), coverage=replace(diagnosis.coverage, counts=(), driver_errors=0)
    )
