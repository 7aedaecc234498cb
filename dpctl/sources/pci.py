"""One PCI function, from sysfs."""

import re
from collections.abc import Iterator

from dpctl.model.hardware import AMAZON, AMD, HostDevice, Kind
from dpctl.model.machine import PciFunction
from dpctl.sources.files import Files, link_name, names_if_any

PCI_DEVICES = "/sys/bus/pci/devices"
# The display controllers of server boards and of hypervisors.
_CONSOLE_VENDORS = ("1a03", "102b", "19e5", "1234", "1013", "1b36", "15ad", "1414", AMAZON)
_DRM_FILE = re.compile(r"(?:card|renderD)[0-9]+")


def pci_function(files: Files, address: str, model: str | None = None) -> PciFunction:
    folder = f"{PCI_DEVICES}/{address}"

    def number(name: str) -> str | None:
        return (files.text(f"{folder}/{name}") or "").removeprefix("0x") or None

    driver = link_name(files, f"{folder}/driver")
    return PciFunction(number("vendor"), number("device"), number("class"), driver, address, model)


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
        interfaces = [*names_if_any(files, f"{folder}/net"), *rdma_devices]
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
    )


def kind_of(function: PciFunction) -> Kind:
    device_class = function.device_class or ""
    if device_class.startswith("03"):
        return Kind.OTHER if function.vendor in _CONSOLE_VENDORS else Kind.GPU
    if device_class.startswith("12"):
        # AMD's data centre GPUs call themselves processing accelerators.
        return Kind.GPU if function.vendor == AMD else Kind.ACCELERATOR
    if device_class.startswith("0880") and function.vendor == AMAZON:
        return Kind.ACCELERATOR  # Inferentia and Trainium
    if device_class.startswith(("02", "0c06")) or function.driver == "efa":
        return Kind.NIC
    return Kind.OTHER


def drm_files(files: Files, folder: str) -> list[str]:
    return [f"/dev/dri/{name}" for name in names_if_any(files, f"{folder}/drm") if _DRM_FILE.fullmatch(name)]


def _rdma_files(files: Files, folder: str) -> Iterator[str]:
    for subfolder in ("infiniband_verbs", "infiniband_mad"):
        yield from (f"/dev/infiniband/{name}" for name in names_if_any(files, f"{folder}/{subfolder}"))
