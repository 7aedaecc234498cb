"""Reads whether the switch ports between GPUs and RDMA adapters send their traffic up to the CPU."""

import struct
from itertools import product

from dpctl.errors import DpctlError
from dpctl.model.hardware import PCI_DEVICES, Kind
from dpctl.model.host import Inventory
from dpctl.model.pcie import PciTree
from dpctl.reading.host import Host
from dpctl.subjects.pci.paths import ports_between

_FIRST_CAPABILITY, _ACS, _MOST_CAPABILITIES = 0x100, 0x000D, 100
_REDIRECTS_REQUESTS, _REDIRECTS_COMPLETIONS, _LETS_TRANSLATED_PASS = 1 << 2, 1 << 3, 1 << 6


def read_redirects(host: Host, inventory: Inventory, tree: PciTree) -> dict[str, bool | None]:
    """By port. None where only the start of its configuration may be read, as without CAP_SYS_ADMIN."""
    devices = [each for each in inventory.devices if not (each.parent or each.pci.passed_through)]
    pairs = product((each for each in devices if each.kind is Kind.GPU), (each for each in devices if each.is_rdma))
    return {
        port: _redirects(host, port) for port in sorted({port for pair in pairs for port in ports_between(tree, *pair)})
    }


def _redirects(host: Host, port: str) -> bool | None:
    place = _FIRST_CAPABILITY
    for _ in range(_MOST_CAPABILITIES):
        try:
            header, _, control = struct.unpack("<IHH", host.read_at(f"{PCI_DEVICES}/{port}/config", place, 8))
        except (DpctlError, struct.error):
            return None
        if header & 0xFFFF == _ACS:
            # With address translation in the adapter, that is how ACS is meant to be set.
            return (
                bool(control & (_REDIRECTS_REQUESTS | _REDIRECTS_COMPLETIONS)) and not control & _LETS_TRANSLATED_PASS
            )
        if (place := header >> 20 & 0xFFC) < _FIRST_CAPABILITY or header == 0xFFFFFFFF:
            break
    return False
