"""A watch knows more than one reading does: it saw the devices that the kubelet has since stopped naming."""

from collections.abc import Collection
from dataclasses import replace

from dpctl.capture import Capture
from dpctl.model.devices import Device, Health, Resource
from dpctl.model.events import resource_key
from dpctl.model.node import NodeState
from dpctl.model.ordering import natural
from dpctl.node.hardware import join_hardware
from dpctl.subjects.kubelet.sources import CHECKPOINT


def carry_over(
    before: NodeState, now: NodeState, capture: Capture, *, keep_holders: bool, starting: Collection[str]
) -> NodeState:
    """`now` was joined from `capture`.

    `keep_holders`: the kubelet cannot vouch for them just now. `starting`: sockets too new to judge.
    """
    # A new plugin's name often comes a moment after its socket.
    plugins = tuple(
        plugin for plugin in now.plugins if plugin.resource or plugin.driver or plugin.socket not in starting
    )
    unheard = {plugin.socket for plugin in now.plugins if not plugin.heard}
    old = {resource_key(resource): resource for resource in before.resources if not resource.dra}
    resources = []
    for resource in now.resources:
        earlier = old.pop(resource_key(resource), None)
        # Connected again, but the kubelet has yet to hear its list: the checkpoint speaks of the old instance.
        early = resource.socket in unheard or (resource.socket in starting and not resource.allocatable)
        if earlier and early and not (resource.direct or earlier.connected):
            unknown = tuple(device._replace(health=Health.UNKNOWN) for device in resource.devices)
            resources.append(_merge(earlier, replace(resource, devices=unknown, connected=False), keep_holders))
        else:
            resources.append(_merge(earlier, resource, keep_holders) if earlier else resource)
    sockets = {plugin.socket for plugin in now.plugins}
    # Only a kubelet with a readable checkpoint can show that a resource is gone for good.
    forgotten = now.holders_confirmed and not now.error(CHECKPOINT.name)
    for resource in old.values():
        renamed = resource.socket is not None and any(other.socket == resource.socket for other in now.resources)
        if not renamed and (resource.socket in sockets or (resource.name and not forgotten)):
            silent = replace(resource, devices=(), direct=False, connected=False, capacity=None, health_known=False)
            resources.append(_merge(resource, silent, keep_holders))
    resources.sort(key=lambda resource: (resource.is_dra, resource.name is None, natural(resource.label)))
    state = replace(now, plugins=plugins, resources=tuple(resources))
    if state.resources == now.resources:
        return state
    # Hardware whose ID is carried over is shown under that ID, and not once more as uncounted.
    hardware = join_hardware(capture, resources, now.plugins)
    return replace(state, hardware=hardware, pci=hardware.pci_by_id(), uncounted=hardware.missing_devices())


def _merge(before: Resource, now: Resource, keep_holders: bool) -> Resource:
    if before.devices == now.devices or (now.direct and not keep_holders):
        return now
    old = {device.id: device for device in before.devices}
    # A plugin that comes back with none of its old IDs has been reconfigured; those are gone, not sick.
    healthy = {device.id for device in now.devices if device.health is Health.HEALTHY}
    reconfigured = bool(healthy) and healthy.isdisjoint(old) and not before.connected
    devices: list[Device] = []
    for device in now.devices:
        if was := old.pop(device.id, None):
            numa = device.numa if now.direct else device.numa or was.numa
            devices.append(device._replace(numa=numa, holders=was.holders if keep_holders else device.holders))
        elif not (keep_holders and device.holders and device.health is not Health.HEALTHY and not now.direct):
            devices.append(device)  # otherwise only a departed pod's entry names it
    if old and not (now.direct or reconfigured):
        health = Health.UNHEALTHY if now.connected and now.health_known else Health.UNKNOWN
        devices += [
            d._replace(health=health, holders=d.holders if keep_holders else d.holders and ()) for d in old.values()
        ]
        devices.sort(key=lambda device: natural(device.id))
    return replace(now, devices=tuple(devices))
