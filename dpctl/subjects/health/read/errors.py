"""Reads the counts that tell of a fault by themselves, and that outlast the kernel's log."""

import re
from collections.abc import Iterator, Sequence

from dpctl.capture import Capture
from dpctl.files import Files, number_after, text_if_readable
from dpctl.model.counters import Damage
from dpctl.model.hardware import PCI_DEVICES, HostDevice
from dpctl.model.host import Inventory
from dpctl.model.wording import plural
from dpctl.subjects.api.requests import has_dra
from dpctl.subjects.health.wanted import named_addresses
from dpctl.subjects.kubelet.sources import registered_ids
from dpctl.subjects.pci.sources import HOST_DEVICES, PCI_TREE
from dpctl.vendors.known import VENDORS
from dpctl.vendors.vendor import Vendor

_AFTER_A_FATAL_ERROR = (
    "It may have recovered. If the count grows, drain the node and have the card and its slot checked."
)


def read_damage(files: Files, capture: Capture) -> tuple[Damage, ...]:
    devices = [each for each in (capture[HOST_DEVICES].value or Inventory()).devices if not each.parent]
    found = list(_fatal_pcie_errors(files, capture))
    for vendor in VENDORS:
        own = [
            each for each in devices if each.vendor == vendor.pci_id and each.pci.driver and not each.pci.passed_through
        ]
        if vendor.read_damage and own and (offered := _offered(capture, vendor, own)):
            found += vendor.read_damage(files, offered)
    return tuple(found)


def _offered(capture: Capture, vendor: Vendor, devices: Sequence[HostDevice]) -> list[HostDevice]:
    """Where the IDs name none of them, all count. A plugin drops a device that has failed, so that is asked too."""
    is_served = has_dra(capture) or any(re.fullmatch(vendor.resources or "", name) for name in registered_ids(capture))
    named = named_addresses(capture)
    return [each for each in devices if each.pci.address in named or (is_served and not each.is_ordinary)]


def pcie_ends(capture: Capture) -> list[str]:
    """Of the links between the CPU and the devices that are not just the host's own. Either end may report an error."""
    devices, tree = (capture[HOST_DEVICES].value or Inventory()).devices, capture[PCI_TREE].value or {}
    own = {each.pci.address for each in devices if each.is_for_pods and not each.parent}
    own |= named_addresses(capture) if any(each.parent or not each.is_for_pods for each in devices) else set()
    return sorted(own | {bridge.address for each in own & tree.keys() for bridge in tree[each].bridges})


def _fatal_pcie_errors(files: Files, capture: Capture) -> Iterator[Damage]:
    """The kernel keeps these counts itself. It does not read a device after a fatal error, so often only its root port
    has counted that.
    """

    def counted(address: str, name: str, label: str = "") -> Damage | None:
        path = f"{PCI_DEVICES}/{address}/{name}"
        count = number_after(label, text_if_readable(files, path))
        words = f"has had {plural(count or 0, 'fatal PCIe error')} since the boot"
        return Damage(address, words, path, _AFTER_A_FATAL_ERROR, is_sure=False, is_of_pcie=True) if count else None

    ends, tree = pcie_ends(capture), capture[PCI_TREE].value or {}
    found = {each: own for each in ends if (own := counted(each, "aer_dev_fatal", "TOTAL_ERR_FATAL"))}
    ways = [[*(bridge.address for bridge in tree[each].bridges), each] for each in ends if each in tree]
    roots = {way[0] for way in ways if way[1:]} - {way[0] for way in ways if found.keys() & way}
    yield from found.values()
    yield from filter(None, (counted(each, "aer_rootport_total_err_fatal") for each in sorted(roots)))
