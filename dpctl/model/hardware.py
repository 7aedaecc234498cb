"""The host's devices, and which of them each advertised ID stands for."""

from collections.abc import Mapping
from dataclasses import field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from dpctl.model.devices import Device, Health, Holder
from dpctl.model.frozen import frozen
from dpctl.model.machine import PciFunction
from dpctl.model.ports import Port
from dpctl.model.processes import DeviceNumber

PCI_DEVICES = "/sys/bus/pci/devices"
VIRTIO = "1af4"
# Why a device that IDs name cannot be used. Each completes "it is ...".
GONE, UNBOUND, LOST_BY_DRIVER = "gone from the host", "bound to no driver", "no longer known to its driver"
SILENT = "not answering on the PCIe bus"
EXCLUDED_IN_DRIVER = "the driver is told to exclude it"
FOR_A_SCREEN = "it seems to be there for a screen"
# The names of what a vendor asks for in a ticket.
SERIAL, VBIOS, FIRMWARE, DRIVER, KERNEL_RELEASE = "serial", "VBIOS", "firmware", "driver", "kernel"


class Kind(StrEnum):
    GPU = "GPU"
    ACCELERATOR = "accelerator"
    NIC = "NIC"
    OTHER = "device"


@frozen
class Partition:
    """A part of a GPU after its first, which goes by the GPU's own address."""

    name: str
    device_nodes: tuple[str, ...]


class Adapter(NamedTuple):
    """A kind of RDMA adapter that has a plugin of its own, with one ID for each."""

    name: str
    # For the whole name of its resource.
    resource: str
    driver: str
    # The start of its PCI device IDs.
    device_ids: str


@frozen
class HostDevice:
    """A PCI function, as the host itself shows it."""

    # The UUID, where its driver tells one; otherwise the PCI address.
    id: str
    pci: PciFunction
    numa: tuple[int, ...] | None
    kind: Kind = Kind.OTHER
    # A GPU's number among its vendor's, in PCI order.
    index: int | None = None
    # The physical function of a virtual one.
    parent: str | None = None
    device_nodes: tuple[str, ...] = ()
    # Network interfaces, then RDMA devices. One that was moved into a pod is out of sight.
    interfaces: tuple[str, ...] = ()
    # For a function that is bound for passthrough, or to no driver.
    iommu_group: str | None = None
    # The PCI vendor whose driver lists it apart from sysfs, as it may even after the device has left the bus.
    listed_by: str | None = None
    # Of its first device file, where the driver tells it. Such a file is made on demand, and may not be there.
    number: DeviceNumber | None = None
    # How many instances it is divided into, whose IDs need not name it. None if that cannot be seen.
    instances: int | None = None
    # For one that is divided into partitions: the driver's name for the mode, how many that has if it is fixed, and
    # those that it may use.
    partition_mode: str | None = None
    partition_count: int | None = None
    partitions: tuple[Partition, ...] = ()
    adapter: Adapter | None = None
    # Where its driver's list tells it.
    vbios: str | None = None
    # Why no plugin would be expected to advertise it.
    excluded_because: str | None = None
    # An uplink or an integrated GPU, which is not worth a remark if nothing advertises it.
    is_ordinary: bool = False

    @property
    def uuid(self) -> str | None:
        return None if self.id == self.pci.address else self.id

    @property
    def vendor(self) -> str | None:
        return self.listed_by or self.pci.vendor

    @property
    def is_unbound(self) -> bool:
        return self.pci.driver is None and not self.listed_by

    @property
    def is_rdma(self) -> bool:
        has_rdma_file = any(path.startswith("/dev/infiniband/") for path in self.device_nodes)
        return has_rdma_file or self.adapter is not None or (self.pci.device_class or "").startswith(("0207", "0c06"))

    @property
    def is_for_pods(self) -> bool:
        """By its kind alone. A plugin can offer any other too."""
        return not self.is_ordinary and (self.is_rdma or self.kind in (Kind.GPU, Kind.ACCELERATOR))

    @property
    def noun(self) -> str:
        if self.parent:
            return "virtual function"
        return f"{self.adapter.name} adapter" if self.adapter else self.kind.value

    @property
    def label(self) -> str:
        """As a message names it: with the number that its vendor's tools use, and the address that dmesg uses."""
        if self.index is not None:
            return f"GPU {self.index} ({self.pci.address})"
        if self.interfaces:
            return f"{self.noun} {self.interfaces[0]} ({self.pci.address})"
        return f"{self.noun} {self.pci.address}"


@frozen
class Backing:
    """What one ID stands for. The replicas of one unit share it."""

    # The name of the physical device.
    physical: str
    # What a pod really gets: the whole device, or one instance or partition of it.
    unit: str
    # None if the host lacks it, or nothing tells which it is.
    host: HostDevice | None = None
    is_replica: bool = False
    is_part: bool = False
    device_nodes: tuple[str, ...] = ()
    # Whether a pod's saved response told which device it is, and the ID did not.
    by_response: bool = False
    # For an ID that is only a token: who chooses the real device, and the unit that the token names, if another.
    chosen_by: str | None = None
    named_unit: str | None = None

    @property
    def parent(self) -> str | None:
        """The GPU or port behind a replica, an instance, a partition or a virtual function."""
        if self.is_part:
            return None if self.physical == self.unit and self.host is None else self.physical
        if self.is_replica:
            return self.physical
        return self.host.parent if self.host else None


@frozen
class Physical:
    """A device of the host or one that IDs name, with all that stands for it."""

    # The host's `id` for it, or else what its IDs call it.
    name: str
    host: HostDevice | None = None
    # Also of a device that has left the host, where its ID or the kernel log tells.
    address: str | None = None
    entries: tuple[Device, ...] = ()
    # Those of the entries, and those whose saved responses give them its device files.
    holders: tuple[Holder, ...] = ()
    # GONE, UNBOUND, LOST_BY_DRIVER or SILENT.
    absence: str | None = None
    # The gravest finding about it or its port, in a few words.
    trouble: str | None = None
    # For one that is absent, the PCIe ports above it of which the kernel has logged a fault.
    faulted_ports: tuple[str, ...] = ()
    # Its RDMA ports, if they were read. A virtual function has those of its physical one.
    ports: tuple[Port, ...] = ()

    @property
    def label(self) -> str:
        if self.host:
            return self.host.label
        return f"{self.name} ({self.address})" if self.address and self.address != self.name else self.name

    @property
    def full_label(self) -> str:
        """With its UUID too."""
        if self.host and self.host.uuid:
            return f"{self.label.removesuffix(')')}, {self.host.uuid})" if self.host.index is not None else self.name
        return self.label

    @property
    def resources(self) -> list[str]:
        return [name for name in dict.fromkeys(entry.resource for entry in self.entries) if name]

    @property
    def pods(self) -> list[str]:
        return sorted({holder.pod_label for holder in self.holders})


@frozen
class Uncounted:
    """A device of the host that stands behind no ID."""

    device: HostDevice
    # The resource that has its like, or that has no device at all.
    resource: str | None
    # Why it seems to be left out on purpose.
    excluded_because: str | None = None
    # Why nothing can tell whether it is counted.
    doubt: str | None = None
    # Whether that is always so with its plugin, rather than for want of something that could not be read.
    doubt_is_usual: bool = False
    # Whether nothing on this node serves its kind.
    is_unserved: bool = False

    @property
    def missing(self) -> bool:
        return not (self.excluded_because or self.doubt or self.is_unserved)

    def as_device(self) -> Device:
        return Device(self.resource, self.device.id, Health.UNKNOWN, self.device.numa, ())


@frozen
class Hardware:
    """The host's devices joined to the kubelet's. Resources go by their names here, as in `Device.resource`."""

    # By name: every device of the host, in PCI order, and then those that only IDs tell of.
    physicals: Mapping[str, Physical] = field(default_factory=dict)
    # By resource and ID.
    backings: Mapping[str | None, Mapping[str, Backing]] = field(default_factory=dict)
    # By resource and ID, the gravest finding about what it stands for, in a few words. Only the judge fills it in.
    troubles: Mapping[tuple[str | None, str], str] = field(default_factory=dict)
    # By resource, how many physical devices the host has of it. Absent where its IDs cannot be matched.
    on_host: Mapping[str | None, int] = field(default_factory=dict)
    uncounted: tuple[Uncounted, ...] = ()
    # By unit, the sign that a shared one has failed, which is then true of all its replicas.
    failed_units: Mapping[str, str] = field(default_factory=dict)
    # Held IDs that are no longer offered only because sharing was turned on or off.
    outdated: tuple[Device, ...] = ()

    def backing(self, device: Device) -> Backing | None:
        return self.backings.get(device.resource, {}).get(device.id)

    def physical(self, device: Device) -> Physical | None:
        backing = self.backing(device)
        return self.physicals[backing.physical] if backing else None

    def name_of(self, device: Device) -> str:
        """That of its physical device. An ID that tells nothing of its hardware stands for itself."""
        backing = self.backing(device)
        return backing.physical if backing else f"{device.resource}/{device.id}"

    def trouble(self, device: Device) -> str | None:
        return self.troubles.get((device.resource, device.id))

    def troubles_of(self, physical: Physical) -> list[str]:
        """Its own, and those of single units of it."""
        return list(dict.fromkeys(filter(None, [physical.trouble, *map(self.trouble, physical.entries)])))

    @property
    def host_devices(self) -> list[HostDevice]:
        return [each.host for each in self.physicals.values() if each.host]

    @cached_property
    def ports(self) -> list[tuple[Physical, Port]]:
        """Each once, with its physical function."""
        own = (each for each in self.physicals.values() if each.ports and not (each.host and each.host.parent))
        return [(each, port) for each in own for port in each.ports]

    def pci_by_id(self) -> dict[str, PciFunction]:
        return {id_: each.host.pci for own in self.backings.values() for id_, each in own.items() if each.host}

    def missing_devices(self) -> tuple[Device, ...]:
        return tuple(each.as_device() for each in self.uncounted if each.missing)

    @cached_property
    def by_address(self) -> Mapping[str, Physical]:
        return {each.address: each for each in self.physicals.values() if each.address}
