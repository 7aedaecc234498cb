"""Narrows a node to what the user asked about."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace

from dpctl.model.access import Use
from dpctl.model.devices import Device, Health, Holder, Resource, resource_matches
from dpctl.model.frozen import frozen
from dpctl.model.hardware import Hardware, Kind
from dpctl.model.node import HeldClaim, NodeState

_GPU_NAME = re.compile(r"gpu|/mig-", re.IGNORECASE)


@frozen
class Selection:
    _: KW_ONLY
    resource: str | None = None
    namespace: str | None = None
    # NAME, NAMESPACE/NAME or a UID.
    pod: str | None = None
    numa: tuple[int, ...] = ()
    free: bool = False
    unhealthy: bool = False
    # Held, or open in any process.
    busy: bool = False
    # Under whatever resource or driver, or under none.
    only_gpus: bool = False

    @property
    def narrows_devices(self) -> bool:
        return bool(self.namespace or self.pod or self.numa or self.free or self.unhealthy or self.busy)

    def resources(self, state: NodeState) -> list[Resource]:
        resources = list(state.resources)
        if state.socket:
            served = {plugin.resource or plugin.driver for plugin in state.plugins if plugin.socket == state.socket} - {
                None
            }
            resources = [r for r in resources if r.socket == state.socket or r.name in served]
        if self.resource:
            # With --socket, the user's word names a plugin that nothing else could.
            resources = [
                r for r in resources if resource_matches(r.name, self.resource) or (state.socket and not r.name)
            ]
        if self.only_gpus:
            with_gpus = {r.name for r in state.with_uncounted(resources) if has_gpus(r, state.hardware)}
            resources = [r for r in resources if r.name in with_gpus]
        return resources

    def with_uncounted(self, state: NodeState, resources: Sequence[Resource]) -> list[Resource]:
        """As the state's own, but hardware that belongs to no resource is left out if one was asked for."""
        merged = state.with_uncounted(resources)
        return merged[: len(resources)] if self.resource else merged

    def narrow(self, resource: Resource, hardware: Hardware, use: Use | None = None) -> Resource:
        if not self.narrows_devices:
            return resource
        devices = tuple(device for device in resource.devices if self._wants(resource, device, hardware, use))
        capacity = len(devices) if resource.direct or (self.free and resource.capacity is not None) else None
        if (
            resource.capacity is not None
            and not resource.direct
            and self == Selection(resource=self.resource, unhealthy=True)
        ):
            capacity = resource.unhealthy  # the Node object counts the idle ones, which no row can show
        return replace(resource, devices=devices, capacity=capacity)

    def claims(self, state: NodeState) -> list[HeldClaim]:
        """The kubelet reports neither health nor NUMA nodes for these, and never a free one."""
        if state.socket or self.numa or self.free or self.unhealthy:
            return []
        claims = [held for held in state.claims if self.wants_holder(held.holder)]
        if not (self.resource or self.only_gpus):
            return claims
        drivers = {each.name for each in self.resources(state)} if self.only_gpus else {self.resource}
        return [held for held in claims if any(device.driver in drivers for device in held.claim.devices)]

    def _wants(self, resource: Resource, device: Device, hardware: Hardware, use: Use | None) -> bool:
        return (
            (not self.free or resource.is_free(device))
            and (not self.busy or _is_busy(device, hardware, use))
            and (not self.only_gpus or _is_gpu(device, hardware))
            and (not self.unhealthy or _is_unwell(resource, device) or hardware.trouble(device) is not None)
            and (not self.numa or any(node in self.numa for node in device.numa or ()))
            and (not (self.namespace or self.pod) or any(map(self.wants_holder, device.holders or ())))
        )

    def wants_holder(self, holder: Holder) -> bool:
        names = (None, holder.pod, f"{holder.namespace}/{holder.pod}", holder.pod_uid)
        return self.namespace in (None, holder.namespace) and self.pod in names


def has_gpus(resource: Resource, hardware: Hardware) -> bool:
    return any(_is_gpu(device, hardware) for device in resource.devices)


def _is_gpu(device: Device, hardware: Hardware) -> bool:
    """By its resource's name, where its ID tells nothing of the hardware."""
    backing = hardware.backing(device)
    if backing and backing.host:
        return backing.host.kind is Kind.GPU
    return bool(_GPU_NAME.search(device.resource or ""))


def _is_busy(device: Device, hardware: Hardware, use: Use | None) -> bool:
    return bool(device.holders or (use and hardware.name_of(device) in use.users))


def _is_unwell(resource: Resource, device: Device) -> bool:
    """Most DRA drivers report no health, and tell of a fault by a taint or by withdrawing the device."""
    if resource.dra and device.id in resource.dra.devices:
        return device.health is Health.UNHEALTHY or resource.dra.devices[device.id].is_offered is False
    return device.health is not Health.HEALTHY
