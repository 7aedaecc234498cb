"""Arranges the host's devices under their NUMA nodes, root ports and switches."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from dpctl.model.hardware import Hardware, Kind, Physical
from dpctl.model.pcie import Link, PciTree, Seat
from dpctl.subjects.pci.paths import links_of


class Placed(NamedTuple):
    """A physical device with its virtual functions. One that has left the host may have no address."""

    physical: Physical
    functions: Sequence[Physical]
    numa: int | None
    seat: Seat | None

    @property
    def link(self) -> Link | None:
        return _link_above(self.seat, self.physical.address) if self.seat else None


class Branch(NamedTuple):
    """A root port or a switch. A switch goes by the address of its upstream port."""

    address: str
    is_root_port: bool
    link: Link | None
    below: Sequence["Branch | Placed"]


def placed_devices(tree: PciTree, hardware: Hardware) -> list[Placed]:
    """In PCI order. Left out are other kinds of device that nothing advertises, and IDs that name no PCI device."""
    functions: dict[str, list[Physical]] = defaultdict(list)
    physicals = []
    for physical in hardware.physicals.values():
        if physical.host and physical.host.parent:
            functions[physical.host.parent].append(physical)
        elif physical.host or physical.absence:
            physicals.append(physical)
    # A port of another kind, such as a drive's, is known only as its functions' parent.
    physicals += [Physical(port, address=port) for port in functions if port not in hardware.by_address]

    placed = []
    for physical in sorted(physicals, key=lambda each: each.address or ""):
        own = functions.get(physical.address or "", [])
        host = physical.host or (own[0].host if own else None)
        if any(each.entries for each in (physical, *own)) or (host and host.kind is not Kind.OTHER):
            numa = host.numa[0] if host and host.numa else None
            placed.append(Placed(physical, own, numa, tree.get(physical.address or "")))
    return placed


def branches(devices: Sequence[Placed], depth: int = 0) -> list[Branch | Placed]:
    """For devices that have a seat, and that share their first `depth` root ports and switches."""
    by_address: dict[str, list[Placed]] = defaultdict(list)
    for device in devices:
        by_address[_way_down(device)[depth]].append(device)
    found: list[Branch | Placed] = []
    for address, own in by_address.items():
        first = own[0]
        if first.seat is None or address == first.physical.address:
            found.append(first)
        else:
            found.append(Branch(address, depth == 0, _link_above(first.seat, address), branches(own, depth + 1)))
    return found


def _way_down(device: Placed) -> list[str]:
    """The addresses of its root port, of each switch, and of itself."""
    bridges = [bridge.address for bridge in device.seat.bridges] if device.seat else []
    return [*bridges[:1], *bridges[1::2], device.physical.address or device.physical.name]


def _link_above(seat: Seat, address: str | None) -> Link | None:
    return next((link for link in links_of(seat) if link.lower == address), None)
