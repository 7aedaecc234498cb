"""Joins the host's devices to the kubelet's."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from dpctl.capture import Capture
from dpctl.model.devices import Device, Resource
from dpctl.model.hardware import GONE, LOST_BY_DRIVER, Backing, Hardware, Physical, Uncounted
from dpctl.model.kubelet import KubeletState
from dpctl.model.plugins import Plugin
from dpctl.node.backings import Matching
from dpctl.node.host_index import HostIndex
from dpctl.node.sharing import Share, failed_units, outdated_ids
from dpctl.node.uncounted import uncounted
from dpctl.subjects.kernel_log.devices import with_logged_addresses
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.kubelet.sources import kubelet_status
from dpctl.vendors.vendor import Key


def join_hardware(capture: Capture, resources: Sequence[Resource], plugins: Sequence[Plugin]) -> Hardware:
    host = HostIndex(capture)
    matching = Matching(capture, host, resources)
    entries, shares = _grouped(resources, matching.backings)
    physicals = with_logged_addresses(_physicals(host, matching, entries), capture[KERNEL_LOG].value)
    outdated = outdated_ids(shares)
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
) -> tuple[dict[str, list[Device]], list[Share]]:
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
            shares += [Share(resource, *key, devices) for key, devices in by_unit.items()]
    return entries, shares


def _physicals(host: HostIndex, matching: Matching, entries: Mapping[str, list[Device]]) -> dict[str, Physical]:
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
        physicals[name] = Physical(name, device, address, tuple(own), tuple(dict.fromkeys(holders)), absence)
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
