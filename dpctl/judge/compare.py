"""Compares two diagnosed nodes in meaning. What either could not read is named, and never taken for a change."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dpctl.capture import Capture
from dpctl.errors import DpctlError, NotFound
from dpctl.judge.needs import has_hardware
from dpctl.model.api import ApiKind, at
from dpctl.model.changes import BOOT, ChangeType, Comparison, NodeChange, Side
from dpctl.model.counters import Counters
from dpctl.model.coverage import Omission
from dpctl.model.devices import Device, Resource
from dpctl.model.events import EventType, device_events, resource_key
from dpctl.model.faults import KernelLog
from dpctl.model.findings import Diagnosis
from dpctl.model.hardware import GONE, HostDevice
from dpctl.model.kubelet import KubeletConfig
from dpctl.model.node import NodeState
from dpctl.model.ordering import format_ranges
from dpctl.model.wording import clock_time, some
from dpctl.subjects.api.sources import api_objects
from dpctl.subjects.health.identity import firmware_of
from dpctl.subjects.health.sources import COUNTERS, PORTS
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.kubelet.sources import ALLOCATABLE, CHECKPOINT, KUBELET_VERSION
from dpctl.subjects.pci.sources import HOST_DEVICES
from dpctl.subjects.plugins.sources import SOCKETS
from dpctl.subjects.versions import VERSIONS

_OPEN = "open to pods"
# The sentences stand for what could not be compared.
_Found = Iterator[NodeChange | str]


class Diagnosed(NamedTuple):
    name: str
    capture: Capture
    state: NodeState
    diagnosis: Diagnosis


def compare(before: Diagnosed, after: Diagnosed) -> Comparison:
    parts = (_node, _versions, _settings, _plugins, _hardware, _health, _devices, _findings)
    found = [each for part in parts for each in part(before, after)]
    order = list(ChangeType)
    changes = sorted((each for each in found if isinstance(each, NodeChange)), key=lambda each: order.index(each.type))
    sides = [
        Side(each.state.name, each.capture.taken, versions_of(each.capture), each.capture.redacted)
        for each in (before, after)
    ]
    failures = tuple(dict.fromkeys(error for side in (before, after) for error in _unread(side)))
    lacks = [each for each in found if isinstance(each, str)]
    lacks += (f"{side.name} has no kernel log" for side in (before, after) if side.capture[KERNEL_LOG].value is None)
    return Comparison(sides[0], sides[1], tuple(changes), tuple(dict.fromkeys(lacks)), failures)


def _unread(side: Diagnosed) -> Iterator[DpctlError]:
    """Most faults show in the kernel log alone, so it counts even where it was left out by choice."""
    errors, log_error = list(side.diagnosis.coverage.failures), side.capture[KERNEL_LOG].error
    if log_error and Omission.KERNEL_LOG in side.diagnosis.coverage.omissions and has_hardware(side.state):
        errors.append(log_error)
    yield from (DpctlError(f"in {side.name}, {each.cause}", each.next_step) for each in errors)


def _between(kind: ChangeType, old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[NodeChange]:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield NodeChange(kind, name, old.get(name), new.get(name))


def _node(before: Diagnosed, after: Diagnosed) -> _Found:
    if before.state.name != after.state.name:
        return
    old_log, new_log = before.capture[KERNEL_LOG].value, after.capture[KERNEL_LOG].value
    if old_log and new_log and _are_of_two_boots(old_log, new_log):
        yield NodeChange(ChangeType.NODE, BOOT, clock_time(old_log.booted), clock_time(new_log.booted))
    old, new = before.capture.node_object, after.capture.node_object
    if old and new and old.why_closed != new.why_closed:
        yield NodeChange(ChangeType.NODE, "the node", old.why_closed or _OPEN, new.why_closed or _OPEN)


def _are_of_two_boots(one: KernelLog, other: KernelLog) -> bool:
    """One of them began after the other was read."""
    are_dated = one.is_boot_dated and other.is_boot_dated
    return are_dated and (other.booted > one.read_at or one.booted > other.read_at)


def _versions(before: Diagnosed, after: Diagnosed) -> _Found:
    old, new = versions_of(before.capture), versions_of(after.capture)
    yield from (each for each in _between(ChangeType.VERSION, old, new) if each.before and each.after)
    for side, lacking in ((before, new.keys() - old.keys()), (after, old.keys() - new.keys())):
        if lacking:
            yield f"{side.name} has no version for {some(sorted(lacking))}"


def _settings(before: Diagnosed, after: Diagnosed) -> _Found:
    old, new = before.state.kubelet, after.state.kubelet
    if old.state is not new.state:
        yield NodeChange(ChangeType.KUBELET, "the kubelet", old.state, new.state)
    if old.config and new.config:
        yield from _between(ChangeType.SETTING, _stated(old.config), _stated(new.config))
    else:
        yield f"{(after if old.config else before).name} lacks the kubelet's configuration"


def _stated(config: KubeletConfig) -> dict[str, str]:
    """As they take effect, so that spelling out a default is no change."""
    gates = [f"{name}={str(is_on).lower()}" for name, is_on in sorted(config.feature_gates)]
    blocks = [f"{each.type} {each.size} on {format_ranges(each.numa or ())}" for each in config.reserved_memory]
    values = {
        "topologyManagerPolicy": config.topology_policy,
        "topologyManagerScope": config.topology_scope,
        "topologyManagerPolicyOptions": ", ".join(f"{key}={value}" for key, value in sorted(config.topology_options)),
        "cpuManagerPolicy": config.cpu_policy,
        "cpuManagerPolicyOptions": ", ".join(sorted(config.cpu_options)),
        "reservedSystemCPUs": format_ranges(config.reserved_cpus),
        "memoryManagerPolicy": config.memory_policy,
        "reservedMemory": ", ".join(sorted(blocks)),
        "kubeReserved and systemReserved, in CPUs": f"{float(config.reserved_cpu_quantity):g}",
        "kubeReserved and systemReserved, in bytes": str(config.reserved_memory_bytes),
        "evictionHard memory.available": config.eviction_memory,
        "featureGates": ", ".join(gates),
        "podLogsDir": config.pod_logs_dir,
    }
    return {name: text for name, text in values.items() if text}


def _plugins(before: Diagnosed, after: Diagnosed) -> _Found:
    def states(side: Diagnosed) -> dict[str, str]:
        """By resource where that is known, as some plugins name each new socket anew."""
        words: dict[str, set[str]] = {}
        for plugin in side.state.plugins:
            is_spurned = plugin.answers and plugin.registered is False
            name = plugin.resource or plugin.driver or plugin.socket
            words.setdefault(name, set()).add("unregistered" if is_spurned else plugin.state)
        return {name: " and ".join(sorted(own)) for name, own in words.items()}

    if unread := [each.name for each in (before, after) if each.capture[SOCKETS].error or _lacks_devices(each)]:
        yield f"{unread[0]} lacks some of the plugins"
    else:
        yield from _between(ChangeType.PLUGIN, states(before), states(after))


def _hardware(before: Diagnosed, after: Diagnosed) -> _Found:
    def devices(side: Diagnosed) -> dict[str, str]:
        """By address, since the numbers shift when a GPU goes. Virtual functions come and go by design."""
        hardware = side.state.hardware
        gone = {each.address for each in hardware.physicals.values() if each.absence == GONE}
        own = (each for each in hardware.host_devices if not each.parent and each.pci.address not in gone)
        return {f"{each.noun} {each.pci.address}": identity(each) for each in own}

    def identity(device: HostDevice) -> str:
        name = device.uuid or f"{device.pci.vendor}:{device.pci.device}"
        return f"{name} bound to {device.pci.driver or 'no driver'}"

    inventories = {each.name: each.capture[HOST_DEVICES].value for each in (before, after)}
    if unread := [name for name, own in inventories.items() if own is None or own.unseen or not own.is_complete]:
        yield f"{unread[0]} lacks some of the host's devices"
    else:
        yield from _between(ChangeType.HARDWARE, devices(before), devices(after))


def _health(before: Diagnosed, after: Diagnosed) -> _Found:
    """Ports, firmware and counters, as far as both have them."""

    def facts(side: Diagnosed) -> dict[str, str]:
        hardware = side.state.hardware
        versions = {
            f"the {name} of {each.pci.address}": text
            for each in hardware.host_devices
            if not each.parent
            for name, text in firmware_of(side.capture, each).items()
        }
        return versions | {f"port {port.name}": port.summary for _, port in hardware.ports if port.state}

    yield from (
        each for each in _between(ChangeType.HARDWARE, facts(before), facts(after)) if each.before and each.after
    )
    for physical, port in before.state.hardware.ports:
        now = after.state.hardware.by_address.get(physical.address or "")
        if now and now.host and port.device not in now.host.interfaces:
            yield NodeChange(ChangeType.HARDWARE, f"port {port.name}", port.summary, None)
    for side, other in ((before, after), (after, before)):
        if other.state.hardware.ports and side.capture[PORTS].value is None:
            yield f"{side.name} lacks the RDMA ports"
    old, new = ((each.capture[COUNTERS].value or Counters()).totals for each in (before, after))
    for address in (each for each in new if each in old and before.state.name == after.state.name):
        for name, count in new[address].items():
            if count > (earlier := old[address].get(name, count)):
                yield NodeChange(ChangeType.HARDWARE, f"{name} of {address}", str(earlier), str(count))


def _devices(before: Diagnosed, after: Diagnosed) -> _Found:
    def resources(state: NodeState) -> dict[str | None, Resource]:
        own = state.with_uncounted(state.resources) if has_both_inventories else state.resources
        return {resource_key(each): each for each in own}

    if unread := [each.name for each in (before, after) if _lacks_devices(each)]:
        yield f"{unread[0]} lacks the kubelet's devices"
        return
    has_both_inventories = all(each.capture[HOST_DEVICES].value for each in (before, after))
    old, new = resources(before.state), resources(after.state)
    for key in {**old, **new}:
        was, now = old.get(key), new.get(key)
        label = (now or was or Resource(key, ())).label
        holders_known = all(each.holders_known for each in (was, now) if each)
        if not holders_known:
            yield f"one of the two lacks the holders of {label}"
        earlier = {device.id: device for device in was.devices} if was else {}
        # A driver's idle device comes and goes with its reports of health, unless the slices were read.
        unseen = set()
        if was and now and was.dra and now.dra:
            unseen |= set() if was.dra.is_complete else {EventType.ADDED}
            unseen |= set() if now.dra.is_complete else {EventType.REMOVED}
        for event in device_events(was, now):
            assert event.device is not None
            device, side = event.device, before if event.type is EventType.REMOVED else after
            is_health = event.type is EventType.HEALTH
            old_health, new_health = (earlier[device.id].health, device.health) if is_health else (None, None)
            if event.type in unseen:
                yield f"without --api, a snapshot may lack idle devices of {label}"
            elif holders_known or not event.holder:
                subject = _name(side.state, device)
                yield NodeChange(
                    ChangeType(event.type), subject, old_health, new_health, label, device.id, event.holder
                )
            if event.type is EventType.ADDED:
                for holder in device.holders or ():
                    yield NodeChange(
                        ChangeType.ALLOCATED, _name(after.state, device), None, None, label, device.id, holder
                    )
        if now:
            for device in (each for each in now.devices if each.id in earlier):
                yield from _other_changes(before, earlier[device.id], after, device)


def _lacks_devices(side: Diagnosed) -> bool:
    """Without the checkpoint and the kubelet's count, a device that is there looks like one that has gone."""
    error = side.capture[CHECKPOINT].error
    return bool(error and not isinstance(error, NotFound) and side.capture[ALLOCATABLE].value is None)


def _other_changes(before: Diagnosed, was: Device, after: Diagnosed, now: Device) -> Iterator[NodeChange]:
    troubles = before.state.hardware.trouble(was), after.state.hardware.trouble(now)
    has_both_logs = all(each.capture[KERNEL_LOG].value for each in (before, after))
    if troubles[0] != troubles[1] and (has_both_logs or troubles[1]):
        yield NodeChange(ChangeType.TROUBLE, _name(after.state, now), *troubles, now.resource, now.id)
    if was.numa and now.numa and was.numa != now.numa:
        places = format_ranges(was.numa), format_ranges(now.numa)
        yield NodeChange(ChangeType.NUMA, _name(after.state, now), *places, now.resource, now.id)


def _name(state: NodeState, device: Device) -> str:
    backing = state.hardware.backing(device)
    is_whole_gpu = backing and backing.host and backing.host.index is not None and not backing.parent
    return backing.host.label if backing and backing.host and is_whole_gpu else device.id


def _findings(before: Diagnosed, after: Diagnosed) -> _Found:
    old, new = ({(f.code, f.subject): f for f in side.diagnosis.findings} for side in (before, after))
    skipped_before, skipped_after = ({each.code for each in side.diagnosis.skipped} for side in (before, after))
    for key in {**old, **new}:
        was, now = old.get(key), new.get(key)
        if now is None and key[0] in skipped_after - skipped_before:
            yield f"{after.name} could not be checked for {key[0]}"
            continue
        if was is None and key[0] in skipped_before - skipped_after:
            yield f"{after.name} has {key[0]}, for which {before.name} could not be checked"
            continue
        earlier, later = was.severity if was else None, now.severity if now else None
        if earlier != later or (was and now and was.occurrence != now.occurrence):
            yield NodeChange(ChangeType.FINDING, key[1], earlier, later, finding=now or was)


def versions_of(capture: Capture) -> dict[str, str]:
    """A pod can ask neither the runtime nor, on some nodes, the kubelet."""
    reported = {}
    for node in api_objects(capture).of(ApiKind.NODES) or ():
        reported["runtime"] = at(node, "status.nodeInfo.containerRuntimeVersion", "").replace("://", " ")
        reported["kernel"] = at(node, "status.nodeInfo.kernelVersion", "")
    versions = {"kubelet": str(capture[KUBELET_VERSION].value or ""), **reported, **(capture[VERSIONS].value or {})}
    # The Node object leaves out a packager's suffix, as in 1.6.20~ds1, and the two must compare equal.
    if "runtime" in versions:
        versions["runtime"] = re.sub(r"~[\w.+-]*", "", versions["runtime"])
    return {name: text for name, text in versions.items() if text}
