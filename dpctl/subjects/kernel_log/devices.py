"""Which physical devices the faults in the kernel log fall on."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from dpctl.model.faults import KernelLog
from dpctl.model.hardware import Physical


def with_logged_addresses(physicals: dict[str, Physical], log: KernelLog | None) -> dict[str, Physical]:
    """A GPU that the host has lost gets the address that the log gives it."""
    if log is None or not log.gpu_addresses:
        return physicals
    return {
        name: replace(each, address=each.address or log.gpu_addresses.get(name)) for name, each in physicals.items()
    }


def physicals_hit(physicals: Mapping[str, Physical]) -> dict[str, list[Physical]]:
    """By address, the devices that a fault there falls on. The first of them stands for it.

    There are several for a port with its virtual functions, and for a GPU whose driver has lost its UUID: the IDs
    then name one device, and the host shows another at the same address.
    """
    hit: dict[str, list[Physical]] = defaultdict(list)
    for physical in sorted(physicals.values(), key=lambda each: not each.entries):
        if physical.address:
            hit[physical.address].append(physical)
    for physical in physicals.values():
        if physical.host and physical.host.parent:
            hit[physical.host.parent].append(physical)
    return dict(hit)
