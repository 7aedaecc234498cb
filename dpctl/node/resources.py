"""Joins the kubelet's two accounts of each resource, and the plugin's own where there is one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from dpctl.capture import Capture
from dpctl.model.devices import Device, Health, Holder, ListedDevice, Resource
from dpctl.model.kubelet import KubeletState
from dpctl.model.ordering import natural
from dpctl.model.plugins import Plugin
from dpctl.node.accounts import Account
from dpctl.node.holders import Holding
from dpctl.subjects.kubelet.sources import CHECKPOINT, POD_RESOURCES, kubelet_status
from dpctl.subjects.plugins.infer_resource import has_registered_something, may_be_connected, may_have_a_nameless_socket


def join_resources(
    capture: Capture,
    known: Mapping[str, Account],
    plugins: Sequence[Plugin],
    listings: Mapping[str, Sequence[ListedDevice]],
    *,
    plugins_visible: bool,
) -> tuple[Resource, ...]:
    holders_known = capture[POD_RESOURCES].value is not None or capture[CHECKPOINT].value is not None
    resources = []
    for name in {*known, *(p.resource for p in plugins if p.resource and p.socket in listings)}:
        # Of two sockets for one resource, the kubelet's is the one that counts.
        serving = [p for p in plugins if p.resource == name]
        plugin = max(
            serving, key=lambda p: (p.socket in listings, may_be_connected(p), p.answers, p.created or 0), default=None
        )
        account = known.get(name, Account())
        connected = _connected(name, capture, known, plugins) if plugins_visible or account.counted else None
        if plugin and plugin.socket in listings:
            listing = listings[plugin.socket]
            knowable = holders_known and (name in known or _is_foreign(listing, known))
            resources.append(_direct(name, plugin, listing, account, connected, knowable))
        else:
            resources.append(_indirect(name, plugin, capture, account, connected, holders_known))
    for plugin in plugins:
        if plugin.resource is None and plugin.socket in listings:
            listing = listings[plugin.socket]
            knowable = holders_known and _is_foreign(listing, known)
            resources.append(_direct(None, plugin, listing, Account(), plugin.registered, knowable))
    return tuple(sorted(resources, key=lambda resource: (resource.name is None, natural(resource.label))))


def with_capacity(resource: Resource, capacity: int | None) -> Resource:
    """The Node object lags by seconds, so it is not believed where it has fewer devices than are healthy."""
    if resource.direct or capacity is None or capacity < (resource.allocatable or 0):
        return resource
    return replace(resource, capacity=capacity)


def _is_foreign(listing: Sequence[ListedDevice], known: Mapping[str, Account]) -> bool:
    """If pods hold these IDs under a name that we could not tie to the socket, they may be its devices."""
    return not any(device.id in account.held for account in known.values() for device in listing)


def _connected(name: str, capture: Capture, known: Mapping[str, Account], plugins: Sequence[Plugin]) -> bool | None:
    if kubelet_status(capture).state in (KubeletState.DOWN, KubeletState.ABSENT):
        return False
    if kubelet_status(capture).state is not KubeletState.UP:
        return None
    if name in known and known[name].counted:
        return True
    candidates = [plugin for plugin in plugins if may_be_connected(plugin)]
    if own := [plugin for plugin in candidates if plugin.resource == name]:
        return True if any(plugin.registered for plugin in own) else None
    nameless = [plugin for plugin in candidates if plugin.resource is None]
    unclaimed = set(known) - {plugin.resource for plugin in candidates}
    lapsed = [other for other in unclaimed if known[other].lapsed]
    # As many connected sockets as resources without one: it does not matter which serves which.
    enough = sum(map(has_registered_something, nameless)) >= len(unclaimed)
    if name in unclaimed and enough and may_have_a_nameless_socket(name, plugins, lapsed):
        return True
    return None if len(nameless) > sum(bool(known[other].counted) for other in unclaimed) else False


def _indirect(
    name: str, plugin: Plugin | None, capture: Capture, account: Account, connected: bool | None, holders_known: bool
) -> Resource:
    served = account.served
    # Without either account of the healthy devices, being in neither says nothing.
    informed = connected and (served or capture[CHECKPOINT].value is not None)
    devices = []
    for device_id in sorted(account.ids, key=natural):
        held = account.held.get(device_id, [])
        numa = next((holding.numa for holding in held if holding.numa is not None), account.placed.get(device_id))
        if device_id in account.counted:
            health, numa = Health.HEALTHY, account.counted[device_id]
        elif not informed:
            health = Health.UNKNOWN
        elif device_id in account.recorded:
            # Only an empty topology keeps a healthy device out of GetAllocatableResources.
            health, numa = Health.HEALTHY, () if served else numa
        else:
            health = Health.UNHEALTHY
        devices.append(Device(name, device_id, health, numa, _holders(held) if holders_known else None))
    health_known = bool(informed) or (connected is False and kubelet_status(capture).state is KubeletState.UP)
    socket = plugin.socket if plugin else None
    return Resource(name, tuple(devices), socket, connected, health_known=health_known, holders_known=holders_known)


def _direct(
    name: str | None,
    plugin: Plugin,
    listing: Sequence[ListedDevice],
    account: Account,
    connected: bool | None,
    holders_known: bool,
) -> Resource:
    # As in the kubelet: an ID listed twice keeps its last topology, and can be in both sets.
    good, bad, nobody = Health.HEALTHY, Health.UNHEALTHY, () if holders_known else None
    # Twice as fast as calling the class. Device keeps its five fields, since callers may unpack it.
    make = tuple.__new__
    devices = {id_: make(Device, (name, id_, good, numa, nobody)) for id_, _, numa in listing}
    unhealthy = {device.id for device in listing if device.health != good}
    twice = set()
    if len(devices) < len(listing):
        twice = {device.id for device in listing if device.health == good and device.id in unhealthy}
    capacity = len(devices) + len(twice)
    for device_id in unhealthy - twice:
        devices[device_id] = devices[device_id]._replace(health=bad)
    for device_id, held in account.held.items():
        listed = devices.get(device_id) or Device(name, device_id, bad, held[0].numa, None)
        devices[device_id] = listed._replace(holders=_holders(held))
    ordered = tuple(map(devices.__getitem__, sorted(devices, key=natural)))
    return Resource(name, ordered, plugin.socket, connected, True, capacity, holders_known=holders_known)


def _holders(held: Sequence[Holding]) -> tuple[Holder, ...]:
    def order(holder: Holder) -> tuple[str, str, bool, str]:
        return (
            holder.namespace or "",
            natural(holder.pod or holder.pod_uid or ""),
            bool(holder.init),
            holder.container,
        )

    return tuple(sorted({holding.holder for holding in held}, key=order)) if held else ()
