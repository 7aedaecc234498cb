"""The PCIe tree and its links' widths, from sysfs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dpctl.errors import DpctlError
from dpctl.files import Files, link_name, text_if_readable
from dpctl.model.hardware import PCI_DEVICES, HostDevice, Kind
from dpctl.model.host import Inventory
from dpctl.model.machine import PCI_ADDRESS
from dpctl.model.pcie import LinkEnd, PciTree, Seat
from dpctl.vendors.known import VENDORS

_HOST_BRIDGE = re.compile(r"pci[0-9a-f]{4,8}:[0-9a-f]{2}")
_ADDRESS = re.compile(PCI_ADDRESS)
_WIDTHS = {str(lanes): lanes for lanes in (1, 2, 4, 8, 12, 16, 32)}
# The width is a field of six bits.
_ALL_ONES = "63"
# The makers of emulated root ports: QEMU and VMware.
_HYPERVISORS = ("0x1b36", "0x15ad")
# Broadcom's, of PCIe 4 and 5.
_SWITCHES_OF_TWO_LEVELS = {("0x1000", "0xc010"), ("0x1000", "0xc030")}
# The CPU's features by number, which is far cheaper to read than /proc/cpuinfo. On x86, 009F is "hypervisor".
_CPU_FEATURES = "/sys/devices/system/cpu/modalias"


def read_pci_tree(files: Files, inventory: Inventory, named_functions: Sequence[HostDevice]) -> PciTree:
    """The seats of the host's physical devices, less those whose place sysfs does not show."""
    if inventory.bus is None and inventory.unseen:
        raise inventory.unseen[-1]
    if inventory.unseen and _lacks_listed_gpus(files, inventory):
        raise inventory.unseen[0]
    addresses = sorted({device.parent or device.pci.address for device in (*inventory.devices, *named_functions)})
    nics = {each.parent or each.pci.address for each in inventory.devices if each.kind is Kind.NIC}
    return {address: seat for address in addresses if (seat := _seat(files, address, is_a_nic=address in nics))}


def _lacks_listed_gpus(files: Files, inventory: Inventory) -> bool:
    """An inventory leaves them out where their driver's own list cannot be seen."""
    others = (inventory.bus or frozenset()) - {device.pci.address for device in inventory.devices}
    drivers = {vendor.compute_driver for vendor in VENDORS if vendor.driver_list}
    return any(link_name(files, f"{PCI_DEVICES}/{address}/driver") in drivers for address in others)


def _seat(files: Files, address: str, *, is_a_nic: bool) -> Seat | None:
    folder = f"{PCI_DEVICES}/{address}"
    steps = (files.link_target(folder) or "").split("/")
    roots = [place for place, step in enumerate(steps) if _HOST_BRIDGE.fullmatch(step)]
    if not roots or steps[-1] != address:
        return None
    root, *bridges, _ = steps[roots[-1] :]
    if not all(map(_ADDRESS.fullmatch, bridges)):
        return None
    # A sleeping device can read as all ones, and newer kernels wake it and its bridges to answer.
    if files.text(f"{folder}/power/runtime_status") in ("suspended", "suspending", "resuming"):
        ends = [LinkEnd(each) for each in (*bridges, address)]
    else:
        ends = [_link_end(files, each) for each in (*bridges, address)]
        ends = [_with_speeds(files, each) for each in ends] if is_a_nic and bridges else ends
    inner = frozenset(_inner_bridges(files, bridges))
    return Seat(root, tuple(ends[:-1]), ends[-1], len(roots) > 1, _is_guest(files, bridges), inner)


def _with_speeds(files: Files, end: LinkEnd) -> LinkEnd:
    def speed(name: str) -> float | None:
        number = re.match(
            r"([0-9]{1,3}(?:\.[0-9])?) GT/s", text_if_readable(files, f"{PCI_DEVICES}/{end.address}/{name}") or ""
        )
        return float(number[1]) if number else None

    return replace(end, speed=speed("current_link_speed"), max_speed=speed("max_link_speed"))


def _inner_bridges(files: Files, bridges: Sequence[str]) -> Iterator[str]:
    """Where a switch shows as two levels, the outer one's downstream port and the inner one's upstream port."""
    for above, below in zip(bridges[2::2], bridges[3::2], strict=False):
        models = {
            tuple(text_if_readable(files, f"{PCI_DEVICES}/{each}/{name}") for name in ("vendor", "device"))
            for each in (above, below)
        }
        if len(models) == 1 and models <= _SWITCHES_OF_TWO_LEVELS:
            yield from (above, below)


def _link_end(files: Files, address: str) -> LinkEnd:
    try:
        width = files.text(f"{PCI_DEVICES}/{address}/current_link_width") or ""
        max_width = files.text(f"{PCI_DEVICES}/{address}/max_link_width") or ""
    except DpctlError as error:
        return LinkEnd(address, unread_because=error.cause)
    return LinkEnd(address, _WIDTHS.get(width), _WIDTHS.get(max_width), is_silent=width == _ALL_ONES)


def _is_guest(files: Files, bridges: list[str]) -> bool:
    features = text_if_readable(files, _CPU_FEATURES) or ""
    if features.startswith("cpu:type:x86,") and ",009F" in features:
        return True
    return bool(bridges) and files.text(f"{PCI_DEVICES}/{bridges[0]}/vendor") in _HYPERVISORS
