"""The devices that the host has, whatever any plugin says."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from dpctl.errors import DpctlError, NotFound
from dpctl.model.hardware import AMD, INTEL, NVIDIA, HostDevice, Kind
from dpctl.model.host import NVIDIA_GPUS, Inventory
from dpctl.model.machine import pci_address
from dpctl.sources.amd import with_partitions
from dpctl.sources.files import Files, link_name, names_if_any
from dpctl.sources.nvidia import EXCLUDED_IN_DRIVER, nvidia_gpu
from dpctl.sources.pci import PCI_DEVICES, host_device, pci_function
from dpctl.sources.pci_names import model_names

# Network and display controllers, accelerators, co-processors and InfiniBand adapters.
_CLASSES = ("0x02", "0x03", "0x12", "0x0b40", "0x0c06")
_BRIDGE = "0x06"
_COMPUTE_DRIVERS = ("nvidia", "amdgpu")
_INTEL_INTEGRATED_GPU = "0000:00:02."
# As the host's first process sees them, since dpctl may be in a pod's network.
_ROUTES = "/proc/1/net/route"


def read_host_devices(files: Files) -> Inventory:
    listed, unseen = {}, []
    for folder in (NVIDIA_GPUS, PCI_DEVICES):
        try:
            listed[folder] = files.names_in(folder)
        except NotFound:
            continue
        except DpctlError as error:
            unseen.append(error)
    bus = listed.get(PCI_DEVICES, [])
    found = {address.lower(): nvidia_gpu(files, address) for address in listed.get(NVIDIA_GPUS, ())}
    for address in bus:
        if address not in found and _may_be_handed_out(files, address):
            function = pci_function(files, address)
            # With its own driver bound, only /proc could tell its UUID.
            if not (function.driver == "nvidia" and NVIDIA_GPUS not in listed and unseen):
                found[address] = host_device(files, function)

    strays: set[str] = set()
    if amd_gpus := [each for each in found.values() if each.pci.driver == "amdgpu"]:
        divided, strays = with_partitions(files, amd_gpus)
        found |= {gpu.pci.address: gpu for gpu in divided}
    devices = [found[address] for address in sorted(found)]
    return Inventory(
        _named(files, _numbered(_with_roles(files, devices))),
        tuple(unseen),
        bus=frozenset(bus) if PCI_DEVICES in listed else None,
        is_complete=PCI_DEVICES in listed and all(files.text(f"{PCI_DEVICES}/{address}/class") for address in bus),
        has_nvidia_driver=NVIDIA_GPUS in listed,
        stray_partitions=frozenset(strays),
    )


def read_named_functions(files: Files, inventory: Inventory, device_ids: Iterable[str]) -> tuple[HostDevice, ...]:
    """The functions of any other kind whose address is a device's ID."""
    try:
        present = set(files.names_in(PCI_DEVICES))
    except DpctlError:
        return ()  # the host's devices are read from this folder too, and that source says why it cannot be seen
    present -= {each.pci.address for each in inventory.devices}
    named = {pci_address(device_id) for device_id in device_ids if device_id[-2:-1] == "."}
    return tuple(host_device(files, pci_function(files, address)) for address in sorted(named & present))


def _may_be_handed_out(files: Files, address: str) -> bool:
    folder = f"{PCI_DEVICES}/{address}"
    device_class = files.text(f"{folder}/class") or ""
    if device_class.startswith(_CLASSES):
        return True
    if not device_class or device_class.startswith(_BRIDGE):
        return False
    driver = link_name(files, f"{folder}/driver") or ""
    return "vfio" in driver or driver == "neuron" or link_name(files, f"{folder}/physfn") is not None


def _with_roles(files: Files, devices: Sequence[HostDevice]) -> Iterator[HostDevice]:
    """Marks those that are put to another use than pods'."""
    ports = {each.parent for each in devices}
    has_interfaces = any(each.interfaces for each in devices)
    routed = _interfaces_with_default_routes(files) if has_interfaces else ()
    for device in devices:
        if device.kind is Kind.GPU and not device.parent:
            reason = device.excluded_because or _why_excluded(files, device)
            yield replace(device, excluded_because=reason, is_ordinary=_is_integrated(files, device))
        elif device.pci.address in ports or _is_uplink(files, device, routed):
            yield replace(device, is_ordinary=True)
        else:
            yield device


def _why_excluded(files: Files, gpu: HostDevice) -> str | None:
    function, folder = gpu.pci, f"{PCI_DEVICES}/{gpu.pci.address}"
    if function.passed_through:
        return f"it is bound to {function.driver} for passthrough"
    if (files.text(f"{folder}/sriov_numvfs") or "0") != "0" or names_if_any(files, f"{folder}/mdev_supported_types"):
        return "it is divided into virtual GPUs"
    has_screen = files.text(f"{folder}/boot_vga") == "1" or (function.driver == "nouveau" and function.is_vga)
    if has_screen and function.vendor in (NVIDIA, AMD) and function.driver not in _COMPUTE_DRIVERS:
        return "it drives a screen"
    return None


def _is_integrated(files: Files, gpu: HostDevice) -> bool:
    folder = f"{PCI_DEVICES}/{gpu.pci.address}"
    if gpu.pci.vendor == INTEL:
        return gpu.pci.address.startswith(_INTEL_INTEGRATED_GPU)
    if gpu.pci.vendor == AMD:
        # The driver names a maker of video memory only for a card that has its own.
        drives_screen = gpu.pci.is_vga and files.text(f"{folder}/boot_vga") == "1"
        return drives_screen and files.text(f"{folder}/mem_info_vram_vendor") is None
    return False


def _is_uplink(files: Files, device: HostDevice, routed: Collection[str]) -> bool:
    """Whether the host's own traffic goes through it: by a default route, a bond or a bridge."""
    if any(name in routed for name in device.interfaces):
        return True
    if device.parent or not device.interfaces:
        return False
    return link_name(files, f"{PCI_DEVICES}/{device.pci.address}/net/{device.interfaces[0]}/master") is not None


def _interfaces_with_default_routes(files: Files) -> list[str]:
    def names_alone(table: bytes) -> bytes:
        rows = (line.split() for line in table.splitlines())
        return b"\n".join(row[0] for row in rows if row[1:2] == [b"00000000"])

    with contextlib.suppress(DpctlError):
        return files.excerpt(_ROUTES, names_alone).decode(errors="replace").split()
    return []


def _numbered(found: Iterator[HostDevice]) -> list[HostDevice]:
    """nvidia-smi counts only the GPUs that its driver serves, so the others get no number beside those."""
    devices = list(found)

    def is_served(gpu: HostDevice) -> bool:
        return gpu.in_driver and gpu.excluded_because != EXCLUDED_IN_DRIVER

    nvidia_serves_any = any(map(is_served, devices))
    counts = Counter[str | None]()
    for place, device in enumerate(devices):
        vendor = NVIDIA if device.in_driver else device.pci.vendor
        if device.kind is not Kind.GPU or device.parent:
            continue
        if vendor == NVIDIA and nvidia_serves_any and not is_served(device):
            continue
        devices[place] = replace(device, index=counts[vendor])
        counts[vendor] += 1
    return devices


def _named(files: Files, devices: Sequence[HostDevice]) -> tuple[HostDevice, ...]:
    def model(device: HostDevice) -> tuple[str, str]:
        return device.pci.vendor or "", device.pci.device or ""

    names = model_names(files, {model(each) for each in devices if not each.pci.model})
    return tuple(
        replace(each, pci=replace(each.pci, model=names[model(each)]))
        if model(each) in names and not each.pci.model
        else each
        for each in devices
    )
