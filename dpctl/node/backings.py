"""Works out which physical device each advertised ID stands for."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle

from dpctl.capture import Capture
from dpctl.model.devices import Device, Holder, Resource
from dpctl.model.dra import DraDriver
from dpctl.model.hardware import GONE, LOST_BY_DRIVER, SILENT, UNBOUND, Backing, HostDevice, Kind
from dpctl.model.machine import pci_address
from dpctl.node.host_index import HostIndex
from dpctl.subjects.kubelet.sources import checkpoint_entries
from dpctl.subjects.mig.keys import MIG_PLACES
from dpctl.subjects.pci.paths import is_silent
from dpctl.subjects.pci.sources import PCI_TREE
from dpctl.vendors.device_ids import IdParser, ParsedId
from dpctl.vendors.known import vendor_of
from dpctl.vendors.vendor import IdShape, Key


class Matching:
    """All is worked out when it is made, by the ID first, then by elimination, and last by the saved responses.

    - `backings` has, by resource and ID, only the IDs that tell something of their hardware.
    - `opaque` has the labels of the resources with an ID that tells nothing.
    - `absences` has, by physical name, the devices that IDs name and that the host shows to be unusable.
    - `spoken_for` has the host's devices that some ID stands for, although nothing tells which.
    - `vacated` has, by resource, the physical devices that moved tokens name.
    - `borrowers` has, by physical name, the holders whose saved responses give them the device under an opaque ID.
    """

    def __init__(self, capture: Capture, host: HostIndex, resources: Sequence[Resource]) -> None:
        self._host, self._instances = host, capture[MIG_PLACES].value or {}
        self.backings: dict[str | None, dict[str, Backing]] = defaultdict(dict)
        self.opaque: set[str] = set()
        self.absences: dict[str, str] = {}
        self.spoken_for: set[str] = set()
        self.vacated: dict[str | None, set[str]] = defaultdict(set)
        self.borrowers: dict[str, list[Holder]] = defaultdict(list)
        # By unit.
        self.shapes: dict[str, IdShape] = {}
        # By physical name, the shape of the IDs that name a device which the host does not show.
        self._unplaced: dict[str, IdShape] = {}
        for resource in resources:
            if resource.dra:
                self._match_dra_devices(resource, resource.dra)
            else:
                self._match_ids(resource)
        self._place_by_elimination()
        self._follow_responses(capture, resources)
        if tree := capture[PCI_TREE].value:
            self.absences |= {device.id: SILENT for device in host.devices if is_silent(tree, device)}

    def _match_ids(self, resource: Resource) -> None:
        ids = [device.id for device in resource.devices]
        parser, own = IdParser(resource.name, ids), self.backings[resource.name]
        vfio: Mapping[str, HostDevice] | None = None
        shared: dict[str, Backing] = {}
        for device in resource.devices:
            parsed = parser.parse(device.id)
            if parsed is None:
                if host := self._host.by_name.get(device.id):
                    own[device.id] = Backing(host.id, device.id, host, device_nodes=host.device_nodes)
            elif parsed.is_replica and parsed.unit in shared:
                own[device.id] = shared[parsed.unit]
            elif parsed.shape.key is Key.VFIO_NUMBER:
                vfio = self._host.by_vfio_number(set(ids)) if vfio is None else vfio
                if vfio:
                    own[device.id] = self._backing(parsed, f"IOMMU group {device.id}", vfio.get(device.id))
            else:
                own[device.id] = self._by_name(parsed, device)
                if parsed.device is None and not parsed.is_part:
                    self.opaque.add(resource.label)
                if parsed.is_replica:
                    shared[parsed.unit] = own[device.id]
        if len(own) < len(ids):
            self.opaque.add(resource.label)

    def _match_dra_devices(self, resource: Resource, driver: DraDriver) -> None:
        for device_id, device in driver.devices.items():
            host = next(filter(None, map(self._host.by_name.get, device.host_names)), None)
            # A GPU's UUID ties it to a plugin's ID even where the host does not show it.
            name = host.id if host else next((each for each in device.host_names if each.startswith("GPU-")), None)
            if name is None:
                self.opaque.add(resource.label)
                continue
            backing = Backing(name, device_id if device.is_part else name, is_part=device.is_part)
            self.backings[resource.name][device_id] = _on(backing, host) if host else backing
            if host and host.is_unbound:
                self.absences[host.id] = UNBOUND

    def _by_name(self, parsed: ParsedId, device: Device) -> Backing:
        if parsed.device is None:
            return self._backing(parsed, parsed.unit, self._gpu_of(parsed.unit, device) if parsed.is_part else None)
        name = pci_address(parsed.device) if parsed.shape.key is Key.ADDRESS else parsed.device
        return self._backing(parsed, name, self._host.by_name.get(name))

    def _backing(self, parsed: ParsedId, name: str, host: HostDevice | None) -> Backing:
        unit = parsed.unit if parsed.is_part else name
        self.shapes[unit] = parsed.shape
        backing = Backing(name, unit, None, parsed.is_replica, parsed.is_part, chosen_by=parsed.shape.chosen_by)
        if host is None:
            if parsed.device:
                self._unplaced[name] = parsed.shape
            return backing
        if self._host.inventory.bus is not None and host.pci.address not in self._host.inventory.bus:
            self.absences[host.id] = GONE  # its driver keeps listing a GPU that is still open
        elif host.is_unbound:
            self.absences[host.id] = UNBOUND
        return _on(backing, host)

    def _gpu_of(self, instance: str, device: Device) -> HostDevice | None:
        """If that was read, or the host has just one GPU with instances, or just one on that NUMA node."""
        if instance in self._instances:
            return self._host.by_name.get(self._instances[instance])
        divided = [gpu for gpu in self._host.devices if gpu.instances]
        if len(divided) > 1 and device.numa:
            divided = [gpu for gpu in divided if gpu.numa in (None, device.numa)]
        return divided[0] if len(divided) == 1 else None

    def _place_by_elimination(self) -> None:
        """A device that has lost its driver has lost its name too."""
        placed = {each.physical for own in self.backings.values() for each in own.values()} if self._unplaced else ()
        by_vendor: dict[str | None, list[str]] = defaultdict(list)
        for name, shape in self._unplaced.items():
            by_vendor[None if shape.is_partition else shape.vendor].append(name)
        for vendor, names in by_vendor.items():
            nameless = [each for each in self._host.devices if each.id not in placed and _is_nameless(each, vendor)]
            if len(nameless) <= len(names):
                self.spoken_for.update(each.id for each in nameless)
            if len(names) == len(nameless) == 1:
                self._place(names[0], nameless[0])
            elif sum(not each.is_unbound for each in nameless) < len(names):
                absence = LOST_BY_DRIVER if nameless else GONE
                self.absences |= {name: absence for name in names if nameless or self._would_show(name)}

    def _place(self, name: str, host: HostDevice) -> None:
        if host.is_unbound:
            self.absences[host.id] = UNBOUND
        for own in self.backings.values():
            own |= {device_id: _on(each, host) for device_id, each in own.items() if each.physical == name}

    def _would_show(self, name: str) -> bool:
        """Whether the host would show a device of this name, if it had it."""
        inventory, shape = self._host.inventory, self._unplaced[name]
        if shape.key is Key.ADDRESS:
            return inventory.bus is not None and name not in inventory.bus
        if vendor_of(shape.vendor).driver_list:
            return shape.vendor in inventory.listed_vendors
        return inventory.is_complete and name not in inventory.stray_partitions

    def _follow_responses(self, capture: Capture, resources: Sequence[Resource]) -> None:
        tokens: dict[tuple[str | None, str], list[Device]] = defaultdict(list)
        opaque: dict[tuple[str | None, str, str | None], list[Device]] = defaultdict(list)
        for resource in resources:
            own = self.backings[resource.name]
            for device in (each for each in resource.devices if each.holders):
                backing = own.get(device.id)
                for holder in device.holders or ():
                    if backing and backing.chosen_by:
                        tokens[holder.pod_uid, holder.container].append(device)
                    elif self._host.by_file and (backing is None or (backing.is_part and backing.host is None)):
                        opaque[holder.pod_uid, holder.container, resource.name].append(device)
        if not (tokens or opaque):
            return
        for entry in checkpoint_entries(capture):
            # Of Volcano's three resources, only one's response names the GPUs.
            own_tokens = tokens.get((entry.pod_uid, entry.container), [])
            own_opaque = opaque.get((entry.pod_uid, entry.container, entry.resource), [])
            if (own_tokens or own_opaque) and entry.response and (names := self._host.named_by(entry.response)):
                if any(device.resource == entry.resource for device in own_tokens):
                    self._move_tokens(own_tokens, names)
                if own_opaque:
                    self._place_opaque(own_opaque, names)

    def _move_tokens(self, tokens: Sequence[Device], names: Sequence[str]) -> None:
        """Onto the devices that the container really has, so that each of those gets one if there are enough."""
        for resource in {token.resource for token in tokens}:
            own = self.backings[resource]
            held = {token.id: own[token.id] for token in tokens if token.resource == resource}
            for device_id, name in _paired(held, names):
                backing = replace(held[device_id], by_response=True)
                if name != backing.physical:
                    self.vacated[resource].add(backing.physical)
                    backing = replace(backing, physical=name, unit=name, named_unit=backing.unit)
                    backing = replace(backing, host=None, is_part=False, device_nodes=())
                own[device_id] = _on(backing, host) if (host := self._host.by_name.get(name)) else backing

    def _place_opaque(self, devices: Sequence[Device], names: Sequence[str]) -> None:
        hosts = [self._host.by_name[name] for name in names if name in self._host.by_name]
        for host in hosts:
            self.borrowers[host.id] += devices[0].holders or ()
        if len(hosts) == 1:
            for device in devices:
                own = self.backings[device.resource]
                backing = own.get(device.id) or Backing(device.id, device.id)
                own[device.id] = _on(replace(backing, by_response=True), hosts[0])


def _on(backing: Backing, host: HostDevice) -> Backing:
    partition = next((each for each in host.partitions if each.name == backing.unit), None)
    if partition:
        return replace(backing, physical=host.id, host=host, is_part=True, device_nodes=partition.device_nodes)
    is_part = backing.is_part or host.partition_mode is not None
    return replace(backing, physical=host.id, host=host, is_part=is_part, device_nodes=host.device_nodes)


def _is_nameless(device: HostDevice, vendor: str | None) -> bool:
    """Whether it may be what an ID of that vendor's shape names, although the host does not call it so."""
    if device.parent or vendor is None or device.vendor != vendor:
        return False
    known = vendor_of(vendor)
    if known.driver_list and (device.listed_by or device.pci.driver == known.compute_driver):
        return device.uuid is None
    is_adapter = device.adapter is not None
    return device.is_unbound and (is_adapter if known.adapters else device.kind in (Kind.GPU, Kind.ACCELERATOR))


def _paired(tokens: Mapping[str, Backing], names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each token's ID with one of the names. A token keeps the device that it names wherever it can."""
    waiting, others = list(names), []
    for device_id, backing in tokens.items():
        if backing.physical in waiting:
            waiting.remove(backing.physical)
            yield device_id, backing.physical
        else:
            others.append(device_id)
    spare = cycle(names)
    for device_id in others:
        if waiting:
            yield device_id, waiting.pop(0)
        else:
            yield device_id, tokens[device_id].physical if tokens[device_id].physical in names else next(spare)
