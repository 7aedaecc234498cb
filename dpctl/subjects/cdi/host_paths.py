"""What stands at the host paths that Allocate responses name."""

import re
from collections.abc import Iterable

from dpctl.files import Files, link_name, names_if_any
from dpctl.model.allocation import ContainerResponse
from dpctl.model.hardware import PCI_DEVICES
from dpctl.model.host import HostPaths
from dpctl.model.machine import PCI_ADDRESS, pci_address

_ADDRESS = re.compile(PCI_ADDRESS)


def read_host_paths(files: Files, responses: Iterable[ContainerResponse], device_ids: Iterable[str] = ()) -> HostPaths:
    paths: set[str] = set()
    for response in responses:
        paths.update(mount.host_path for mount in response.mounts)
        paths.update(device.host_path for device in response.devices)
    kinds = {path: files.kind(path) for path in sorted(paths) if path.startswith("/")}
    groups, iommufd_names = {}, {}
    for device_id in device_ids:
        folder = f"{PCI_DEVICES}/{pci_address(device_id)}"
        if _ADDRESS.fullmatch(pci_address(device_id)) and (group := link_name(files, f"{folder}/iommu_group")):
            groups[device_id] = group
            if names := names_if_any(files, f"{folder}/vfio-dev"):
                iommufd_names[device_id] = names[0]
    return HostPaths(kinds, groups, iommufd_names)
