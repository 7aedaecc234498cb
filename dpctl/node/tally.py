"""Counts that add up, with the judge's word on each device in place of the kubelet's."""

from collections.abc import Sequence
from typing import NamedTuple

from dpctl.model.cluster import NodeObject
from dpctl.model.devices import Device, Health, Resource
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState


class Tally(NamedTuple):
    """A device in trouble counts as bad alone, whether a pod holds it or not."""

    resource: str
    held: int
    free: int
    bad: int
    # Those of which nothing tells whether they are free.
    unsure: int
    bad_and_held: int

    @property
    def total(self) -> int:
        return self.held + self.free + self.bad + self.unsure


def tally_of(state: NodeState, resource: Resource, *, with_hidden: bool = True) -> Tally:
    """`with_hidden` adds the devices that the kubelet has dropped, which the host or the Node object still shows."""

    def is_bad(device: Device) -> bool:
        if resource.dra:  # most drivers report no health
            is_ill = device.health is Health.UNHEALTHY or resource.dra.about(device.id).is_offered is False
        else:
            is_ill = device.health is not Health.HEALTHY and resource.health_known
        return is_ill or state.hardware.trouble(device) is not None

    sound = [each for each in resource.devices if not is_bad(each)]
    held, bad = sum(map(resource.is_held, sound)), len(resource.devices) - len(sound)
    if with_hidden and resource.name:
        bad += sum(each.resource == resource.name for each in state.uncounted) + state.hidden_unhealthy(resource)
        if resource.connected is False and not resource.devices:
            bad = max(bad, resource.capacity or 0)
    free = 0 if resource.available is None else sum(map(resource.is_free, sound))
    return Tally(resource.label, held, free, bad, len(sound) - held - free, (resource.allocated or 0) - held)


def why_unusable(state: NodeState, node: NodeObject | None, resources: Sequence[Resource]) -> str | None:
    """Why a new pod would not start there, whatever the devices are like."""
    if state.kubelet.state is not KubeletState.UP:
        return f"kubelet {state.kubelet.state}"
    if silent := state.unanswering(resources):
        return f"no answer for {silent[0].resources[0]}"
    return node.why_closed if node else None
