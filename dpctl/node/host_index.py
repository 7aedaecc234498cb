"""Finds the host's devices by whatever an ID or a saved response calls them."""

import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from dpctl.capture import Capture
from dpctl.model.allocation import ContainerResponse
from dpctl.model.hardware import VIRTIO, HostDevice, Kind
from dpctl.model.host import Inventory
from dpctl.subjects.pci.sources import HOST_DEVICES, PCI_FUNCTIONS, device_ids
from dpctl.vendors.known import VENDORS

_VFIO_FILES = "/dev/vfio/"
_IOMMUFD_FILE = "/dev/vfio/devices/vfio"


class HostIndex:
    def __init__(self, capture: Capture) -> None:
        self.inventory = capture[HOST_DEVICES].value or Inventory()
        by_address = {
            each.pci.address: each for each in (*(capture[PCI_FUNCTIONS].value or ()), *self.inventory.devices)
        }
        by_address |= _virtual_screens(capture, by_address.values())
        self.devices = [by_address[address] for address in sorted(by_address)]
        # By UUID, address, interface, partition and the name of a device file.
        self.by_name: dict[str, HostDevice] = dict(by_address)
        self.by_file: dict[str, HostDevice] = {}
        # Where several functions share an IOMMU group, as a GPU and its audio do, the GPU stands for it.
        for device in sorted(self.devices, key=lambda each: each.kind is not Kind.OTHER):
            paths = [*device.device_nodes, *(path for each in device.partitions for path in each.device_nodes)]
            names = [posixpath.basename(path) for path in paths if not path.startswith(_VFIO_FILES)]
            names += [device.id, *device.interfaces, *(each.name for each in device.partitions)]
            self.by_name |= dict.fromkeys(names, device)
            self.by_file |= dict.fromkeys(paths, device)

    def by_vfio_number(self, ids: Collection[str]) -> Mapping[str, HostDevice]:
        """Empty unless a resource's IDs are IOMMU groups, or the numbers of iommufd devices, and not just a count."""
        in_order = sorted(self.devices, key=lambda each: each.kind is not Kind.OTHER)
        groups = {each.iommu_group: each for each in in_order if each.iommu_group}
        files = {p.removeprefix(_IOMMUFD_FILE): each for p, each in self.by_file.items() if p.startswith(_IOMMUFD_FILE)}
        numbers = max(groups, files, key=lambda each: len(each.keys() & ids))
        needed = len(ids) // 2 + 1 if "0" in ids else 1
        return numbers if len(numbers.keys() & ids) >= needed else {}

    def named_by(self, response: ContainerResponse) -> list[str]:
        """The physical devices that it gives a container. A GPU's UUID counts even if the host does not show it."""
        return list(dict.fromkeys(self._named_by(response)))

    def _named_by(self, response: ContainerResponse) -> Iterator[str]:
        for vendor in VENDORS:
            for name in vendor.gpus_in_response(response):
                if name.isdecimal():
                    yield from (
                        each.id for each in self.devices if (each.vendor, str(each.index)) == (vendor.pci_id, name)
                    )
                else:
                    yield name
        yield from (self.by_file[node.host_path].id for node in response.devices if node.host_path in self.by_file)


def _virtual_screens(capture: Capture, devices: Iterable[HostDevice]) -> dict[str, HostDevice]:
    """virtio-gpu is a guest's console, unless a plugin hands such devices out."""
    screens = {each.pci.address: each for each in devices if each.vendor == VIRTIO and each.kind is Kind.GPU}
    if not screens or not screens.keys().isdisjoint(device_ids(capture)):
        return {}
    return {address: replace(each, kind=Kind.OTHER, index=None, is_ordinary=True) for address, each in screens.items()}
