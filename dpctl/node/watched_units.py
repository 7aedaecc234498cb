"""The devices as monitoring should see them: one for each piece of hardware, and never thousands."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dpctl.model.devices import Device, Health, Holder, Resource
from dpctl.model.findings import Finding
from dpctl.model.hardware import Physical
from dpctl.model.node import NodeState
from dpctl.model.ordering import natural

# A resource with more than this many is one unit.
MOST_UNITS = 32


class Unit(NamedTuple):
    # Its resource, name, number and PCI address, each empty if unknown.
    labels: tuple[str, str, str, str]
    health: Health
    holders: Sequence[Holder]


def watched_units(state: NodeState) -> Iterator[Unit]:
    """Replicas, MIG instances and partitions count as their GPU, and virtual functions as their port."""
    hardware = state.hardware
    for resource in state.with_uncounted(state.resources):
        members: dict[str, list[Device]] = defaultdict(list)
        physicals: dict[str, Physical] = {}
        for device in resource.devices:
            physical = hardware.physical(device) or hardware.physicals.get(device.id)
            if physical and physical.host and physical.host.parent:
                physical = hardware.by_address.get(physical.host.parent, physical)
            members[physical.name if physical else device.id].append(device)
            if physical:
                physicals[physical.name] = physical
        if len(members) > MOST_UNITS:
            members = {"": list(resource.devices)}
        for name, devices in members.items():
            yield _unit(state, resource, name, physicals.get(name), devices)


def _unit(state: NodeState, resource: Resource, name: str, physical: Physical | None, devices: list[Device]) -> Unit:
    """Its health is the worst that the kubelet or the hardware gives any of its IDs."""
    healths = {Health.UNHEALTHY if state.hardware.trouble(each) else each.health for each in devices}
    health = next(each for each in (Health.UNHEALTHY, Health.UNKNOWN, Health.HEALTHY) if each in healths)
    index = physical.host.index if physical and physical.host else None
    labels = resource.name or "", name, "" if index is None else str(index), (physical and physical.address) or ""
    return Unit(labels, health, list(dict.fromkeys(holder for each in devices for holder in each.holders or ())))


def hit_by(findings: Sequence[Finding], state: NodeState) -> tuple[list[str], list[str]]:
    """The labels of the devices that these are about, and of their pods or else of those devices' holders."""
    names = [name for each in findings for name in each.devices]
    physicals = [state.hardware.physicals[name] for name in names if name in state.hardware.physicals]
    # A port stands for its virtual functions.
    ports = {each.address for each in physicals}
    functions = {each.name for each in physicals if each.host and each.host.parent and each.host.parent in ports}
    devices = [
        own.label if (own := state.hardware.physicals.get(name)) else name for name in names if name not in functions
    ]
    pods = [pod for each in findings for pod in each.pods] or [pod for each in physicals for pod in each.pods]
    # In a fixed order: a label that changes is a new series, and its alert starts waiting again.
    return sorted(devices, key=natural), sorted(pods, key=natural)
