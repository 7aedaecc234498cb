"""One PCI function from sysfs, and its model's name from pci.ids."""

import contextlib
import re
from collections.abc import Collection, Iterator
from functools import partial
from typing import TypeAlias

from dpctl.errors import DpctlError
from dpctl.files import Files, link_name, names_if_any, names_if_readable
from dpctl.model.hardware import PCI_DEVICES, VIRTIO, Adapter, HostDevice, Kind
from dpctl.model.machine import PciFunction
from dpctl.vendors.known import vendor_of
from dpctl.vendors.vendor import drm_files

# The display controllers of server boards and of hypervisors.
_CONSOLE_VENDORS = ("1a03", "102b", "19e5", "1234", "1013", "1b36", "15ad", "1414", "1d0f")


_PLACES = ("/usr/share/misc/pci.ids", "/usr/share/hwdata/pci.ids", "/usr/share/pci.ids")
_NEXT_VENDOR = re.compile(rb"\n[0-9a-f]{4}  ")
# A vendor's ID and a device's.
Model: TypeAlias = tuple[str, str]


def pci_function(files: Files, address: str) -> PciFunction:
    folder = f"{PCI_DEVICES}/{address}"

    def number(name: str) -> str | None:
        return (files.text(f"{folder}/{name}") or "").removeprefix("0x") or None

    driver = link_name(files, f"{folder}/driver")
    return PciFunction(number("vendor"), number("device"), number("class"), driver, address)


def host_device(files: Files, function: PciFunction) -> HostDevice:
    """Looks only in the folders that its kind and its driver can have, as a node may have thousands of functions."""
    folder, kind = f"{PCI_DEVICES}/{function.address}", kind_of(function)
    numa = files.text(f"{folder}/numa_node") or ""
    group, nodes, interfaces = None, [], []
    if function.passed_through or function.driver is None:
        group = link_name(files, f"{folder}/iommu_group")
    if function.passed_through:
        nodes += [f"/dev/vfio/{group}"] if group else []
        nodes += [f"/dev/vfio/devices/{name}" for name in names_if_any(files, f"{folder}/vfio-dev")]
    elif function.driver and kind is Kind.NIC:
        rdma_devices = names_if_any(files, f"{folder}/infiniband")
        interfaces = [*_network_interfaces(files, folder, function), *rdma_devices]
        nodes += _rdma_files(files, folder) if rdma_devices else []
    elif function.driver and kind is Kind.GPU:
        nodes += drm_files(files, folder)
    elif function.driver and kind is Kind.ACCELERATOR:
        nodes += [f"/dev/accel/{name}" for name in names_if_any(files, f"{folder}/accel")]
    return HostDevice(
        function.address,
        function,
        (int(numa),) if numa.isdecimal() and len(numa) < 5 else None,
        kind,
        parent=link_name(files, f"{folder}/physfn"),
        device_nodes=tuple(nodes),
        interfaces=tuple(interfaces),
        iommu_group=group,
        adapter=_adapter_of(function),
    )


def kind_of(function: PciFunction) -> Kind:
    device_class = function.device_class or ""
    if kind := vendor_of(function.vendor).kind_of(function):
        return kind
    if device_class.startswith("03"):
        return Kind.OTHER if function.vendor in _CONSOLE_VENDORS else Kind.GPU
    if device_class.startswith(("12", "0b40")):
        return Kind.ACCELERATOR
    if device_class.startswith(("02", "0c06")):
        return Kind.NIC
    return Kind.OTHER


def _network_interfaces(files: Files, folder: str, function: PciFunction) -> list[str]:
    """virtio puts a device of its own in between."""
    own = names_if_any(files, f"{folder}/net")
    between = names_if_readable(files, folder) if function.vendor == VIRTIO and not own else None
    folders = (f"{folder}/{name}/net" for name in between or () if re.fullmatch("virtio[0-9]+", name))
    return own or [name for each in folders for name in names_if_any(files, each)]


def _rdma_files(files: Files, folder: str) -> Iterator[str]:
    for subfolder in ("infiniband_verbs", "infiniband_mad"):
        yield from (f"/dev/infiniband/{name}" for name in names_if_any(files, f"{folder}/{subfolder}"))


def _adapter_of(function: PciFunction) -> Adapter | None:
    adapters = vendor_of(function.vendor).adapters
    return next(
        (a for a in adapters if function.driver == a.driver or (function.device or "").startswith(a.device_ids)), None
    )


def model_names(files: Files, wanted: Collection[Model]) -> dict[Model, str]:
    if wanted:
        for path in _PLACES:
            with contextlib.suppress(DpctlError):
                return dict(_names(files.excerpt(path, partial(_only, wanted)), wanted))
    return {}


def _only(wanted: Collection[Model], table: bytes) -> bytes:
    """In the file's own format. The whole has over a megabyte, which no snapshot should carry."""
    names, lines = dict(_names(table, wanted)), []
    for vendor in sorted({vendor for vendor, _ in names}):
        lines.append(f"{vendor}  -")
        lines += [f"\t{device}  {name}" for (own, device), name in sorted(names.items()) if own == vendor]
    return "".join(f"{line}\n" for line in lines).encode()


def _names(table: bytes, wanted: Collection[Model]) -> Iterator[tuple[Model, str]]:
    table = b"\n" + table + b"\n"
    for vendor in {vendor for vendor, _ in wanted}:
        if (start := table.find(f"\n{vendor}  ".encode())) < 0:
            continue
        following = _NEXT_VENDOR.search(table, start + 1)
        section = table[start : following.start() if following else None]
        for device in (device for own, device in wanted if own == vendor):
            _, found, rest = section.partition(f"\n\t{device}  ".encode())
            if found:
                yield (vendor, device), rest.partition(b"\n")[0].decode(errors="replace").strip()
