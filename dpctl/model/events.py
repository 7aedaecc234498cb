"""The difference between two states of a node, as events."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from dpctl.model.devices import Device, Holder, Resource
from dpctl.model.faults import LoggedFault
from dpctl.model.frozen import frozen
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState
from dpctl.model.plugins import Plugin, PluginState


class EventType(StrEnum):
    ADDED = "added"
    REMOVED = "removed"
    HEALTH = "health"
    TROUBLE = "trouble"
    ALLOCATED = "allocated"
    RELEASED = "released"
    SYNCED = "synced"
    PLUGIN_UP = "plugin-up"
    PLUGIN_DOWN = "plugin-down"
    PLUGIN_UNRESPONSIVE = "plugin-unresponsive"
    KUBELET_UP = "kubelet-up"
    KUBELET_DOWN = "kubelet-down"
    FAULT = "fault"
    DRIVER_ERROR = "driver-error"
    PORT = "port"
    BOOT = "boot"
    PLUGIN_STARTED = "plugin-started"
    KUBELET_STARTED = "kubelet-started"


@dataclass(frozen=True, slots=True)
class Event:
    type: EventType
    resource: str | None = None
    socket: str | None = None
    device: Device | None = None
    holder: Holder | None = None
    reason: str | None = None
    # For a fault or a start. Any other event happens at the time of its Update.
    time: datetime | None = None
    fault: LoggedFault | None = None
    # For a fault: the name of its `Physical`, if the node has one at that address.
    physical: str | None = None
    # For a fault: who held the device then, None if nothing can tell; and those of them that have ended since.
    holders: tuple[Holder, ...] | None = None
    ended: tuple[Holder, ...] = ()


@frozen
class Update:
    time: datetime
    # Narrowed to what is being watched.
    state: NodeState
    events: tuple[Event, ...]
    # Whether a plugin's own stream has been needed, and was refused or failed, or its plugin has been dead all along.
    incomplete: bool


def resource_key(resource: Resource) -> str | None:
    return resource.name or resource.socket


def opening_events(state: NodeState) -> Iterator[Event]:
    """The current devices, then `synced`, then whatever is already down."""
    for resource in state.with_uncounted(state.resources):
        yield from device_events(None, resource)
    yield Event(EventType.SYNCED)
    if state.kubelet.state not in (KubeletState.UP, KubeletState.ABSENT):
        yield _kubelet_event(state)
    yield from (event for event in _plugin_status(state).values() if event.type is not EventType.PLUGIN_UP)


def events_between(before: NodeState, after: NodeState) -> Iterator[Event]:
    """Causes come before their effects: the kubelet, then plugins, then devices."""
    if (before.kubelet.state is KubeletState.UP) != (after.kubelet.state is KubeletState.UP):
        yield _kubelet_event(after)
    earlier, later = _plugin_status(before), _plugin_status(after)
    for socket, event in earlier.items():
        if socket not in later and event.type is not EventType.PLUGIN_DOWN:
            yield Event(EventType.PLUGIN_DOWN, event.resource, socket, reason="its socket is gone")
    yield from (event for socket, event in later.items() if socket not in earlier or earlier[socket].type != event.type)
    old = {resource_key(resource): resource for resource in before.with_uncounted(before.resources)}
    new = {resource_key(resource): resource for resource in after.with_uncounted(after.resources)}
    for key in {**old, **new}:
        yield from device_events(old.get(key), new.get(key))
    yield from _port_events(before, after)
    if before.hardware.troubles != after.hardware.troubles:
        for key in (key for key in new if key in old):
            yield from _trouble_events(before, after, old[key], new[key])


def _port_events(before: NodeState, after: NodeState) -> Iterator[Event]:
    was = {port.name: port.summary for _, port in before.hardware.ports}
    for physical, port in after.hardware.ports:
        if was.get(port.name, port.summary) != port.summary:
            reason = f"{port.name} is {port.summary}"
            yield Event(EventType.PORT, reason=reason, physical=physical.name, holders=physical.holders)


def _trouble_events(before: NodeState, after: NodeState, was: Resource, now: Resource) -> Iterator[Event]:
    """A device that is new has its trouble in `added`. Without a `reason`, the trouble has ended."""
    known = {device.id for device in was.devices}
    for device in now.devices:
        if device.id in known and (trouble := after.hardware.trouble(device)) != before.hardware.trouble(device):
            yield Event(EventType.TROUBLE, now.name, now.socket, device, reason=trouble)


def _kubelet_event(state: NodeState) -> Event:
    error = state.error("kubelet")
    return Event(EventType.KUBELET_DOWN, reason=error.cause) if error else Event(EventType.KUBELET_UP)


def _plugin_status(state: NodeState) -> dict[str, Event]:
    def kind(plugin: Plugin) -> EventType:
        if plugin.state is PluginState.UNRESPONSIVE:
            return EventType.PLUGIN_UNRESPONSIVE
        return EventType.PLUGIN_UP if plugin.answers else EventType.PLUGIN_DOWN

    return {
        p.socket: Event(kind(p), p.resource or p.driver, p.socket, reason=p.error.cause if p.error else None)
        for p in state.plugins
        if p.serves_devices or p.driver
    }


def device_events(before: Resource | None, after: Resource | None) -> Iterator[Event]:
    resource = after or before
    if resource is None or (before and after and before.devices == after.devices):
        return

    def event(kind: EventType, device: Device, holder: Holder | None = None) -> Event:
        return Event(kind, resource.name, resource.socket, device, holder)

    old = {device.id: device for device in before.devices} if before else {}
    new = after.devices if after else ()
    for device in new:
        was = old.pop(device.id, None)
        if was is None:
            yield event(EventType.ADDED, device)
        elif was != device:
            if was.health != device.health:
                yield event(EventType.HEALTH, device)
            yield from (event(EventType.RELEASED, device, holder) for holder in _only_in(was, device))
            yield from (event(EventType.ALLOCATED, device, holder) for holder in _only_in(device, was))
    for device in old.values():
        gone = device._replace(holders=device.holders and ())
        yield from (event(EventType.RELEASED, gone, holder) for holder in device.holders or ())
        yield event(EventType.REMOVED, gone)


def _only_in(device: Device, other: Device) -> list[Holder]:
    return [holder for holder in device.holders or () if not any(map(holder.is_same, other.holders or ()))]
