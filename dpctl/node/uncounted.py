"""Hardware that the kubelet does not count: without a stream, the only way to see a dead idle GPU. Pure."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from dpctl.model.devices import Device, Health, Resource
from dpctl.model.machine import HostDevice
from dpctl.model.node import NodeState
from dpctl.node.hardware import pci_address

_GPU_ID = re.compile(r"(?:MIG-)?(GPU-[0-9a-f-]{36})|(nvidia[0-9]+)(?:/.*)?")
_GPU_NAME = re.compile(r"gpu|nvidia|mig-", re.IGNORECASE)
_NVIDIA, _AMD = "10de", "1002"


@dataclass(frozen=True)
class Uncounted:
    device: HostDevice
    # The resource that has its siblings, or that has no device at all.
    resource: str | None
    # Why it seems to be left out on purpose.
    purpose: str | None = None
    # Why nothing can tell whether it is counted.
    doubt: str | None = None

    @property
    def missing(self) -> bool:
        return not (self.purpose or self.doubt)

    def as_device(self) -> Device:
        return Device(self.resource, self.device.id, Health.UNKNOWN, self.device.numa, ())


def hardware_behind(devices: Sequence[HostDevice], resources: Sequence[Resource]) -> dict[tuple[str, str], HostDevice]:
    """By resource and ID, for the IDs that name their hardware: whole GPUs, their replicas, and PCI addresses."""
    names = {name: each for each in devices for name in (each.id, each.pci.address, f"nvidia{each.minor}")}
    found = {}
    for resource in resources if devices else ():
        for device in resource.devices:
            match = _GPU_ID.match(device.id)
            if hardware := names.get((match[1] or match[2]) if match else pci_address(device.id)):
                found[resource.label, device.id] = hardware
    return found


def uncounted(devices: Sequence[HostDevice], state: NodeState) -> list[Uncounted]:
    behind = hardware_behind(devices, state.resources)
    counted = {hardware: resource for (resource, _), hardware in behind.items()}
    # Resources whose IDs say nothing of the hardware.
    opaque = [r for r in state.resources if not all((r.label, device.id) in behind for device in r.devices)]
    gpus = [device for device in devices if device.parent is None]
    functions = [device for device in devices if device.parent]
    return [*_gpus(gpus, counted, opaque, state), *_functions(functions, counted, state)]


def _gpus(
    gpus: Sequence[HostDevice], counted: Mapping[HostDevice, str], opaque: Sequence[Resource], state: NodeState
) -> Iterator[Uncounted]:
    known = {gpu.id for gpu in gpus}
    ids = [device.id for resource in opaque for device in resource.devices]
    mig = any(id_.startswith("MIG-") for id_ in ids)
    unplaced = {match[1] for id_ in ids if (match := _GPU_ID.match(id_)) and match[1]} - known
    nameless = [gpu for gpu in gpus if gpu.in_driver and gpu.id == gpu.pci.address and gpu not in counted]
    drivers = [p.info.name for p in state.plugins if p.info and not p.serves_devices and _GPU_NAME.search(p.info.name)]
    for gpu in (gpu for gpu in gpus if gpu not in counted):
        is_amd = gpu.pci.vendor == _AMD
        siblings = [other for other in gpus if other in counted and (other.pci.vendor == _AMD) == is_amd]
        own_name = "amd.com/gpu" if is_amd else "nvidia.com/gpu"
        resource = _commonest([counted[other] for other in siblings]) or (
            own_name if state.resource(own_name) else None
        )
        others = [
            r
            for r in opaque
            if _GPU_NAME.search(r.label) and not _has_gpu_ids(r) and not r.label.startswith("gpu.intel")
        ]
        purpose, doubt = gpu.purpose, None
        if gpu.has_mig and mig:
            continue
        if gpu in nameless and len(nameless) <= len(unplaced):
            continue
        if drivers and not siblings:
            purpose = purpose or f"the DRA driver {drivers[0]} may serve it"
        elif is_amd and resource is None:
            purpose = purpose or "the kubelet knows no plugin for AMD GPUs"
        elif (
            siblings
            and all(other.pci.device != gpu.pci.device or other.pci.model != gpu.pci.model for other in siblings)
            and _is_alone(gpu, gpus)
            and gpu.id != gpu.pci.address
        ):
            purpose = purpose or "it is the only GPU of its model, like one for a display"
        elif mig and gpu.has_mig is None:
            doubt = "MIG devices do not name their GPU, and the driver's list of instances cannot be seen"
        elif others and not siblings:
            doubt = f"the IDs of {others[0].label} do not name their hardware"
        yield Uncounted(gpu, resource, purpose, doubt)


def _has_gpu_ids(resource: Resource) -> bool:
    return any(_GPU_ID.match(device.id) or device.id.startswith("MIG-") for device in resource.devices)


def _is_alone(gpu: HostDevice, gpus: Sequence[HostDevice]) -> bool:
    return sum((other.pci.device, other.pci.model) == (gpu.pci.device, gpu.pci.model) for other in gpus) == 1


def _functions(
    functions: Sequence[HostDevice], counted: Mapping[HostDevice, str], state: NodeState
) -> Iterator[Uncounted]:
    """A pool takes the functions of some ports that have some driver, so only like siblings are expected in it."""
    empty = [
        resource.label
        for resource in state.resources
        if not resource.devices
        and not _GPU_NAME.search(resource.label)
        and not resource.label.startswith("devices.kubevirt.io/")
    ]
    by_parent: dict[str | None, list[HostDevice]] = {}
    for function in functions:
        by_parent.setdefault(function.parent, []).append(function)
    for family in by_parent.values():
        pooled = [function for function in family if function in counted]
        for function in (function for function in family if function not in counted):
            alike = [other for other in pooled if function.pci.driver in (other.pci.driver, None)]
            if alike:
                yield Uncounted(function, _commonest([counted[other] for other in alike]))
            elif pooled:
                yield Uncounted(function, None, f"it is bound to {function.pci.driver}, unlike those that are counted")
            elif empty and function.pci.driver and function.pci.vendor != _NVIDIA:
                yield Uncounted(function, empty[0] if len(empty) == 1 else None)
            else:
                yield Uncounted(function, None, "no resource has a function of its port")


def _commonest(names: Sequence[str]) -> str | None:
    return Counter(names).most_common(1)[0][0] if names else None
