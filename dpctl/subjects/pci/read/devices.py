"""The devices that the host has, whatever any plugin says."""

import contextlib
import subprocess
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from dpctl.capture import try_read
from dpctl.deadlines import Watched
from dpctl.errors import DpctlError, NotFound
from dpctl.files import Files, link_name, names_if_any, names_if_readable, text_if_readable
from dpctl.model.hardware import EXCLUDED_IN_DRIVER, FOR_A_SCREEN, PCI_DEVICES, HostDevice, Kind
from dpctl.model.host import Inventory
from dpctl.model.machine import pci_address
from dpctl.reading.host import Host
from dpctl.subjects.pci.read.functions import host_device, model_names, pci_function
from dpctl.vendors.known import VENDORS, vendor_of

_T = TypeVar("_T")

# Network and display controllers, accelerators, co-processors and InfiniBand adapters.
_CLASSES = ("0x02", "0x03", "0x12", "0x0b40", "0x0c06")
_BRIDGE = "0x06"
# Prints an empty line after each file that it has tried.
_TRY_EACH_FILE = 'for file; do read -r line < "$file"; echo; done'
# As the host's first process sees them, since dpctl may be in a pod's network.
_ROUTES = "/proc/1/net/route"


def read_host_devices(files: Files) -> Inventory:
    """A driver that fails a read costs only what it would have added, and `unseen` says so."""
    unseen: list[DpctlError] = []

    def attempt(read: Callable[[], _T]) -> _T | None:
        reading = try_read(read)
        if reading.error and not isinstance(reading.error, NotFound):
            unseen.append(reading.error)
        return reading.value

    found: dict[str, HostDevice] = {}
    listed_vendors, hidden_drivers = set(), set()
    for vendor, listing in ((vendor, vendor.driver_list) for vendor in VENDORS if vendor.driver_list):
        failures = len(unseen)
        addresses = attempt(partial(files.names_in, listing.folder))
        if len(unseen) > failures:
            hidden_drivers.add(vendor.compute_driver)
        elif addresses is not None and vendor.pci_id:
            listed_vendors.add(vendor.pci_id)
        for address in addresses or ():
            gpu = host_device(files, pci_function(files, address.lower()))
            gpu = replace(gpu, kind=Kind.GPU, listed_by=vendor.pci_id)
            found[address.lower()] = attempt(partial(listing.read, files, f"{listing.folder}/{address}", gpu)) or gpu
    bus = attempt(lambda: files.names_in(PCI_DEVICES))
    for address in bus or ():
        if address not in found and _may_be_handed_out(files, address):
            function = pci_function(files, address)
            # With its own driver bound, only that driver's list could tell its UUID.
            if function.driver not in hidden_drivers:
                found[address] = host_device(files, function)
    strays: set[str] = set()
    failures = len(unseen)
    for vendor in VENDORS:
        own = [each for each in found.values() if each.pci.driver == vendor.compute_driver]
        if vendor.divide and own and (divided := attempt(partial(vendor.divide, files, own))):
            found |= {gpu.pci.address: gpu for gpu in divided.devices}
            strays |= divided.strays
    devices = [found[address] for address in sorted(found)]
    has_all = bus is not None and len(unseen) == failures
    return Inventory(
        _named(files, _numbered(_with_roles(files, devices))),
        tuple(unseen),
        bus=None if bus is None else frozenset(bus),
        is_complete=has_all and all(files.text(f"{PCI_DEVICES}/{address}/class") for address in bus or ()),
        listed_vendors=frozenset(listed_vendors),
        stray_partitions=frozenset(strays),
    )


def try_drivers_in_child(host: Host) -> None:
    """Has a child process read the files for which a driver takes its lock, and waits for it.

    A reader may wait for that lock uninterruptibly, and a process with such a thread cannot exit. A child can be
    left behind.
    """
    paths = [
        f"{listing.folder}/{address}/{listing.locked_file}"
        for listing in filter(None, (vendor.driver_list for vendor in VENDORS))
        for address in names_if_readable(host, listing.folder) or ()
    ]
    if not paths:
        return
    with contextlib.suppress(OSError):
        for path in paths:
            with Watched(path, host.root):
                pass  # this ends the work if an earlier child still waits for that file
        command = ["/bin/sh", "-c", _TRY_EACH_FILE, "sh", *map(host.local, paths)]
        nothing = subprocess.DEVNULL
        with subprocess.Popen(command, bufsize=0, stdin=nothing, stdout=subprocess.PIPE, stderr=nothing) as child:
            assert child.stdout is not None
            for path in paths:
                with Watched(path, host.root, on_giving_up=child.kill):
                    child.stdout.read(1)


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
    owners = [f"0x{each.pci_id}" for each in VENDORS if device_class.startswith(each.other_classes)]
    if owners and text_if_readable(files, f"{folder}/vendor") in owners:
        return True
    return "vfio" in (link_name(files, f"{folder}/driver") or "") or link_name(files, f"{folder}/physfn") is not None


def _with_roles(files: Files, devices: Sequence[HostDevice]) -> Iterator[HostDevice]:
    """Marks those that are put to another use than pods'."""
    ports = {each.parent for each in devices}
    has_interfaces = any(each.interfaces for each in devices)
    routed = _interfaces_with_default_routes(files) if has_interfaces else ()
    for device in devices:
        if device.kind is Kind.GPU and not device.parent:
            reason = device.excluded_because or _why_excluded(files, device)
            is_integrated = vendor_of(device.vendor).is_integrated(files, f"{PCI_DEVICES}/{device.pci.address}", device)
            yield replace(device, excluded_because=reason, is_ordinary=is_integrated)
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
    may_have_a_screen = files.text(f"{folder}/boot_vga") == "1" or (function.driver == "nouveau" and function.is_vga)
    compute_driver = vendor_of(function.vendor).compute_driver
    if may_have_a_screen and compute_driver and function.driver != compute_driver:
        return FOR_A_SCREEN
    return None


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
    """A vendor's tools count only the GPUs that its driver lists, so the others get no number beside those."""
    devices = list(found)

    def is_served(gpu: HostDevice) -> bool:
        return gpu.listed_by is not None and gpu.excluded_because != EXCLUDED_IN_DRIVER

    serving = {device.vendor for device in devices if is_served(device)}
    counts = Counter[str | None]()
    for place, device in enumerate(devices):
        if device.kind is Kind.GPU and not device.parent and (is_served(device) or device.vendor not in serving):
            devices[place] = replace(device, index=counts[device.vendor])
            counts[device.vendor] += 1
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
