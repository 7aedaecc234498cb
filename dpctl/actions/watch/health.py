"""Changes of health without a call: the kubelet writes the healthy IDs to its checkpoint on every update. Pure."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from dpctl.capture import Capture, Reading
from dpctl.model.pods import Allocatable, KubeletDevice
from dpctl.subjects.kubelet.sources import ALLOCATABLE, CHECKPOINT

# By resource and ID: each device that the kubelet has counted, since the checkpoint lacks their NUMA nodes.
Counted = Mapping[str, Mapping[str, KubeletDevice]]


def counted_so_far(earlier: Counted, allocatable: Allocatable | None) -> Counted:
    """A resource that has none of its earlier IDs starts afresh."""
    now: dict[str, dict[str, KubeletDevice]] = defaultdict(dict)
    if allocatable:
        for device in allocatable.devices:
            now[device.resource][device.id] = device
    counted = dict(earlier)
    for resource, devices in now.items():
        known = earlier.get(resource, {})
        counted[resource] = devices if known.keys().isdisjoint(devices) else {**known, **devices}
    return counted


def with_health(capture: Capture, healthy: Mapping[str, tuple[str, ...]], counted: Counted) -> Capture | None:
    """The capture with the healthy IDs of a newer checkpoint, or None if they show nothing new for certain.

    Only the kubelet can tell of a new device or a plugin's return, or whether a resource with no healthy device
    has lost its plugin. Such a resource stays as it was, and so do all holders.
    """
    checkpoint, allocatable = capture[CHECKPOINT].value, capture[ALLOCATABLE].value
    if checkpoint is None or allocatable is None:
        return None
    changed = {}
    for resource in {device.resource for device in allocatable.devices}:
        ids = set(healthy.get(resource, ()))
        if ids and ids != set(checkpoint.registered.get(resource, ())) and ids <= counted[resource].keys():
            changed[resource] = healthy[resource]
    if not changed:
        return None
    devices = [device for device in allocatable.devices if device.resource not in changed]
    devices += [counted[resource][device_id] for resource, ids in changed.items() for device_id in ids]
    return capture.with_readings(
        {
            CHECKPOINT: Reading(replace(checkpoint, registered={**checkpoint.registered, **changed})),
            ALLOCATABLE: Reading(replace(allocatable, devices=tuple(devices))),
        }
    )
