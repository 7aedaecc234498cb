"""Which physical devices the faults in the kernel log fall on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dpctl.model.faults import KernelLog, LoggedFault
from dpctl.model.hardware import Hardware, Physical
from dpctl.vendors.known import reporter_named


def with_logged_addresses(physicals: dict[str, Physical], log: KernelLog | None) -> dict[str, Physical]:
    """A GPU that the host has lost gets the address that the log gives it, and the faulted ports above that."""
    if log is None or not (log.gpu_addresses or log.buses_below):
        return physicals
    placed = {}
    for name, each in physicals.items():
        address = each.address or log.gpu_addresses.get(name)
        ports = [port for port in log.buses_below if each.absence and address and _is_below(address, port, log)]
        placed[name] = replace(each, address=address, faulted_ports=tuple(ports))
    return placed


def _is_below(address: str, port: str, log: KernelLog) -> bool:
    (domain, bus, _), (first, last) = address.split(":"), log.buses_below[port]
    return port.startswith(f"{domain}:") and first <= int(bus, 16) <= last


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
        for port in physical.faulted_ports:
            hit[port].append(physical)
    return dict(hit)


def is_covered(fault: LoggedFault, hit: Mapping[str, Sequence[Physical]]) -> bool:
    """An ungraded error counts only if it is of a known driver, or of a device that is not just the host's own."""
    if fault.is_graded or reporter_named(fault.reporter).names:
        return True
    return any(is_for_pods(each) for each in hit.get(fault.address, ()))


def is_for_pods(physical: Physical) -> bool:
    return bool(physical.entries or physical.holders or (physical.host and physical.host.is_for_pods))


def faults_on(log: KernelLog, physical: Physical) -> list[LoggedFault]:
    """With those of a virtual function's port, and of the PCIe ports above one that has gone."""
    addresses = {physical.address, physical.host.parent if physical.host else None, *physical.faulted_ports}
    return [fault for fault in log.faults if fault.address in addresses]


def same_device(boot: KernelLog, fault: LoggedFault, hardware: Hardware) -> Physical | None:
    """The device that had a fault in another boot. A card may have been moved or replaced since."""
    uuid = next((name for name, address in boot.gpu_addresses.items() if address == fault.address), None)
    if uuid in hardware.physicals:
        return hardware.physicals[uuid or ""]
    now_there = hardware.by_address.get(fault.address)
    return None if uuid and now_there and now_there.host and now_there.host.uuid else now_there
