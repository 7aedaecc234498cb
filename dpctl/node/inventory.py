"""The GPUs and SR-IOV functions that the host has, whatever any plugin says."""

import re

from dpctl.errors import DpctlError, NotFound
from dpctl.model.frozen import frozen
from dpctl.model.machine import HostDevice, PciFunction
from dpctl.node.files import Files, names_or_none
from dpctl.node.hardware import PCI_DEVICES, pci_function

NVIDIA_GPUS = "/proc/driver/nvidia/gpus"
_CAPABILITIES = "/proc/driver/nvidia/capabilities"
_UUID = re.compile(r"GPU-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_GPU_VENDORS = {"10de": "nvidia", "1002": "amdgpu"}
# Display controllers, and the processing accelerators that AMD's data centre GPUs call themselves.
_GPU_CLASSES = ("03", "12")


@frozen
class Inventory:
    devices: tuple[HostDevice, ...] = ()
    # Why there may be more.
    unseen: tuple[DpctlError, ...] = ()


def read_inventory(files: Files) -> Inventory:
    listed, unseen = {}, []
    for folder in (NVIDIA_GPUS, PCI_DEVICES):
        try:
            listed[folder] = files.names_in(folder)
        except DpctlError as error:
            unseen += [] if isinstance(error, NotFound) else [error]
    devices = {address.lower(): _nvidia_gpu(files, address) for address in listed.get(NVIDIA_GPUS, ())}
    for address in listed.get(PCI_DEVICES, ()):
        folder = f"{PCI_DEVICES}/{address}"
        if address in devices:
            continue
        if parent := files.link_name(f"{folder}/physfn"):
            devices[address] = HostDevice(address, pci_function(files, address), _numa(files, address), parent=parent)
        elif (files.text(f"{folder}/vendor") or "")[2:] in _GPU_VENDORS:
            function = pci_function(files, address)
            # With its own driver bound, only /proc could tell its UUID.
            hidden = function.driver == "nvidia" and NVIDIA_GPUS not in listed and unseen
            if (function.device_class or "").startswith(_GPU_CLASSES) and not hidden:
                devices[address] = HostDevice(
                    address, function, _numa(files, address), purpose=_purpose(files, function)
                )
    return Inventory(tuple(devices[address] for address in sorted(devices)), tuple(unseen))


def _nvidia_gpu(files: Files, address: str) -> HostDevice:
    text = files.text(f"{NVIDIA_GPUS}/{address}/information") or ""
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in text.splitlines())}
    address, uuid, minor = address.lower(), facts.get("GPU UUID", ""), facts.get("Device Minor", "")
    function = pci_function(files, address, model=facts.get("Model") or None)
    excluded = "Yes" in (facts.get("GPU Excluded"), facts.get("Blacklisted"))
    own = names_or_none(files, _CAPABILITIES) if minor.isdecimal() else None
    instances = names_or_none(files, f"{_CAPABILITIES}/gpu{minor}/mig") if own else None
    return HostDevice(
        # The driver prints question marks for a GPU that it has not initialised, or has lost.
        uuid if _UUID.fullmatch(uuid) else address,
        function,
        _numa(files, address),
        minor=int(minor) if minor.isdecimal() else None,
        mig_instances=None if instances is None else sum(name.startswith("gi") for name in instances),
        purpose="the driver is told to exclude it" if excluded else _purpose(files, function),
        in_driver=True,
    )


def _purpose(files: Files, function: PciFunction) -> str | None:
    folder = f"{PCI_DEVICES}/{function.address}"
    if function.passed_through:
        return f"it is bound to {function.driver} for passthrough"
    if (files.text(f"{folder}/sriov_numvfs") or "0") != "0" or names_or_none(files, f"{folder}/mdev_supported_types"):
        return "it is divided into virtual GPUs"
    has_screen = files.text(f"{folder}/boot_vga") == "1" or (function.driver == "nouveau" and function.is_vga)
    return "it drives a screen" if has_screen and function.driver not in _GPU_VENDORS.values() else None


def _numa(files: Files, address: str) -> tuple[int, ...] | None:
    node = files.text(f"{PCI_DEVICES}/{address}/numa_node") or ""
    return (int(node),) if node.isascii() and node.isdecimal() else None
