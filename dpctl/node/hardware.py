"""Joins the host's devices to the kubelet's. A shared one is as sick as its worst replica."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from dpctl.capture import Capture
from dpctl.model.devices import Device, Health, Resource
from dpctl.model.hardware import GONE, LOST_BY_DRIVER, Backing, Hardware, Physical, Uncounted
from dpctl.model.kubelet import KubeletState
from dpctl.model.plugins import Plugin
from dpctl.model.ports import Port
from dpctl.node.backings import Matching
from dpctl.node.host_index import HostIndex
from dpctl.node.uncounted import uncounted
from dpctl.subjects.health.keys import PORTS
from dpctl.subjects.kernel_log.devices import with_logged_addresses
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.kubelet.sources import kubelet_status
from dpctl.vendors.vendor import IdShape, Key


class _Share(NamedTuple):
    """The IDs of one resource that name one unit, in their natural order."""

    resource: Resource
    unit: str
    is_replica: bool
    devices: list[Device]


def join_hardware(capture: Capture, resources: Sequence[Resource], plugins: Sequence[Plugin]) -> Hardware:
    host = HostIndex(capture)
    matching = Matching(capture, host, resources)
    entries, shares = _grouped(resources, matching.backings)
    physicals = with_logged_addresses(
        _physicals(host, matching, entries, capture[PORTS].value or {}), capture[KERNEL_LOG].value
    )
    outdated = _outdated_ids(shares)
    failed = failed_units(shares, matching.shapes, outdated)

    left: list[Uncounted] = []
    # Without the kubelet's account, or with one plugin's alone, everything else would look uncounted.
    if not capture.socket and kubelet_status(capture).state is not KubeletState.ABSENT:
        left = uncounted(host.devices, matching, resources, plugins)
        left = list(_beside_drivers(left, resources))
    on_host = dict(_counts_on_host(resources, matching, physicals, left))
    backings = dict(matching.backings)
    for each in (each for each in left if each.missing):
        device = each.device
        backing = Backing(device.id, device.id, device, device_nodes=device.device_nodes)
        backings.setdefault(each.resource, {})[device.id] = backing
    return Hardware(physicals, backings, {}, on_host, tuple(left), failed, tuple(outdated))


def _beside_drivers(left: Sequence[Uncounted], resources: Sequence[Resource]) -> Iterator[Uncounted]:
    """Without its slices, a DRA driver's idle devices look like hardware that nothing serves."""
    unlisted = [each.name for each in resources if each.dra and not each.dra.is_complete]
    for each in left:
        if unlisted and each.resource in (None, *unlisted) and not each.device.excluded_because:
            doubt = "only --api shows the idle devices of a DRA driver"
            yield Uncounted(each.device, each.resource, doubt=doubt, doubt_is_usual=True)
        else:
            yield each


def _grouped(
    resources: Sequence[Resource], backings: Mapping[str | None, Mapping[str, Backing]]
) -> tuple[dict[str, list[Device]], list[_Share]]:
    """The IDs by the physical device that they stand for, and by the unit that they name."""
    entries: dict[str, list[Device]] = defaultdict(list)
    shares = []
    for resource in resources:
        if not (own := backings.get(resource.name)):
            continue
        by_unit: dict[tuple[str, bool], list[Device]] = defaultdict(list)
        # Replicas follow one another and share their backing, and a pool can have 60,000.
        for backing, run in groupby(resource.devices, lambda device: own.get(device.id)):
            if backing:
                devices = list(run)
                entries[backing.physical] += devices
                by_unit[backing.named_unit or backing.unit, backing.is_replica] += devices
        if not resource.dra:
            shares += [_Share(resource, *key, devices) for key, devices in by_unit.items()]
    return entries, shares


def _physicals(
    host: HostIndex, matching: Matching, entries: Mapping[str, list[Device]], ports: Mapping[str, tuple[Port, ...]]
) -> dict[str, Physical]:
    devices = {device.id: device for device in host.devices}
    physicals = {}
    for name in {**devices, **entries}:
        own, device = entries.get(name, []), devices.get(name)
        holders = [holder for entry in own if entry.holders for holder in entry.holders]
        holders += matching.borrowers.get(name, ())
        address = device.pci.address if device else None
        if device is None and name in matching.shapes and matching.shapes[name].key is Key.ADDRESS:
            address = name
        absence = matching.absences.get(name)
        physicals[name] = Physical(
            name,
            device,
            address,
            tuple(own),
            tuple(dict.fromkeys(holders)),
            absence,
            ports=ports.get(device.parent or device.pci.address, ()) if device else (),
        )
    return physicals


def _counts_on_host(
    resources: Sequence[Resource],
    matching: Matching,
    physicals: Mapping[str, Physical],
    left: Sequence[Uncounted],
) -> Iterator[tuple[str | None, int]]:
    for resource in resources:
        names = {each.device.id for each in left if each.missing and each.resource == resource.name}
        if resource.dra and not resource.dra.is_complete:
            continue
        if resource.label in matching.opaque or not (resource.devices or names):
            continue
        names.update(backing.physical for backing in matching.backings[resource.name].values())
        found = [physicals[name] for name in names | (matching.vacated[resource.name] & physicals.keys())]
        if all(each.host or each.absence for each in found):
            yield resource.name, sum(each.absence not in (GONE, LOST_BY_DRIVER) for each in found)


def _outdated_ids(shares: Sequence[_Share]) -> list[Device]:
    """The held IDs of a device that is now offered, and healthy, in the other way: whole, or as replicas."""
    if len({share.is_replica for share in shares}) < 2:
        return []
    offered = {(s.unit, s.is_replica) for s in shares if any(d.health is Health.HEALTHY for d in s.devices)}
    return [
        device
        for share in shares
        if (share.unit, not share.is_replica) in offered and (share.unit, share.is_replica) not in offered
        for device in share.devices
        if device.holders
    ]


def failed_units(shares: Sequence[_Share], shapes: Mapping[str, IdShape], outdated: Sequence[Device]) -> dict[str, str]:
    """By unit, the sign of its failure."""
    failed, excused = {}, {(device.resource, device.id) for device in outdated}
    comparable: dict[str, list[_Share]] = {}
    for share in shares:
        if not share.is_replica or (share.resource.name, share.devices[0].id) in excused:
            continue
        if sick := [device.id for device in share.devices if device.health is Health.UNHEALTHY]:
            failed[share.unit] = f"its replica {sick[0].removeprefix(share.unit)} is unhealthy"
        if share.resource.connected and shapes[share.unit].marks_one_replica:
            comparable.setdefault(share.resource.label, []).append(share)
    gaps = {unit: sign for alike in comparable.values() for unit, sign in _with_replicas_missing(alike)}
    return gaps | failed


def _with_replicas_missing(shares: Sequence[_Share]) -> Iterator[tuple[str, str]]:
    """The kubelet hides an idle replica that is unhealthy, which leaves a gap in the numbers."""
    # By unit, how many replicas its highest number implies.
    implied = {share.unit: _number(share.devices[-1].id) + 1 for share in shares}
    usual, agreeing = Counter(implied.values()).most_common(1)[0]
    # A missing last replica leaves no gap. It shows only if two or more other GPUs all have one more.
    all_others_agree = agreeing >= 2 and agreeing == len(implied) - 1
    for share in shares:
        expected = implied[share.unit]
        if all_others_agree and usual == expected + 1:
            expected = usual
        if len(share.devices) < expected:
            yield share.unit, f"the kubelet counts only {len(share.devices)} of its {expected} replicas"


def _number(replica_id: str) -> int:
    digits = replica_id[len(replica_id.rstrip("0123456789")) :]
    return int(digits) if len(digits) < 9 else 0
