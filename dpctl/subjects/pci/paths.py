"""How near devices are to each other in the PCIe tree, and how wide their links are.

An answer is None where the tree does not tell. For a tree that was not read, pass an empty one.
"""

from itertools import combinations, product

from dpctl.model.hardware import Hardware, HostDevice, Kind
from dpctl.model.pcie import Link, LinkEnd, Nearest, PathClass, PciPath, PciTree, Seat

_NEAREST_FIRST = list(PathClass)
_COMPUTING = (Kind.GPU, Kind.ACCELERATOR)


def seat_of(tree: PciTree, device: HostDevice) -> Seat | None:
    """A virtual function sits where its port does."""
    return tree.get(device.parent or device.pci.address)


def is_silent(tree: PciTree, device: HostDevice) -> bool:
    """Whether it has fallen off the bus, though sysfs still lists it."""
    seat = seat_of(tree, device)
    return seat is not None and seat.end.is_silent


def path_between(tree: PciTree, one: HostDevice, other: HostDevice) -> PathClass | None:
    ours, theirs = seat_of(tree, one), seat_of(tree, other)
    if ours is None or theirs is None:
        return None
    if ours.root == theirs.root:
        return _path_below_one_host_bridge(ours, theirs)
    if one.numa is None or other.numa is None:
        return None
    if one.numa != other.numa:
        return PathClass.SYS
    # A nested domain hides which of the CPU's host bridges its ports belong to.
    return None if ours.is_nested or theirs.is_nested else PathClass.NODE


def _path_below_one_host_bridge(one: Seat, other: Seat) -> PathClass:
    ours, theirs = ({bridge.address for bridge in seat.bridges} - seat.inner_bridges for seat in (one, other))
    if not ours & theirs:
        return PathClass.PHB
    # Directly under one switch, each has only a downstream port to itself.
    return PathClass.PIX if len(ours - theirs) <= 1 and len(theirs - ours) <= 1 else PathClass.PXB


def accelerators(hardware: Hardware) -> list[HostDevice]:
    """The physical GPUs and other accelerators, in PCI order."""
    return [each for each in hardware.host_devices if each.kind in _COMPUTING and each.parent is None]


def nics(hardware: Hardware) -> list[HostDevice]:
    """The physical network ports, in PCI order."""
    return [each for each in hardware.host_devices if each.kind is Kind.NIC and each.parent is None]


def all_paths(tree: PciTree, hardware: Hardware) -> list[PciPath]:
    """Between each two accelerators, and from each accelerator to each NIC. Each pair comes once."""
    computing = accelerators(hardware)
    pairs = [*combinations(computing, 2), *product(computing, nics(hardware))]
    return [PciPath(one, other, path_between(tree, one, other)) for one, other in pairs]


def nearest(tree: PciTree, hardware: Hardware, device: HostDevice) -> Nearest | None:
    """For an accelerator its nearest NICs, and for a NIC its nearest accelerators."""
    if device.kind in _COMPUTING:
        candidates = _likeliest_for_pods(hardware, nics(hardware))
    elif device.kind is Kind.NIC:
        candidates = _likeliest_for_pods(hardware, accelerators(hardware))
    else:
        return None
    paths = [(path_between(tree, device, each), each) for each in candidates if seat_of(tree, each)]
    known = {path for path, _ in paths if path}
    if not known or (len(known) == 1 and is_flat(tree)):
        return None
    best = min(known, key=_NEAREST_FIRST.index)
    if best in (PathClass.NODE, PathClass.SYS) and any(path is None for path, _ in paths):
        return None  # one whose path is unknown may be nearer
    return Nearest(best, tuple(each for path, each in paths if path is best))


def _likeliest_for_pods(hardware: Hardware, devices: list[HostDevice]) -> list[HostDevice]:
    """Leaves out uplinks and integrated GPUs, unless there is nothing else."""
    offered = {
        each.host.parent or each.host.pci.address
        for each in hardware.physicals.values()
        if each.host and (each.entries or each.holders)
    }

    def is_for_pods(device: HostDevice) -> bool:
        if device.pci.address in offered:
            return True
        return not device.is_ordinary and (device.is_rdma or device.kind in _COMPUTING)

    return list(filter(is_for_pods, devices)) or [each for each in devices if each.is_rdma] or devices


def is_flat(tree: PciTree) -> bool:
    """Whether it hides the real layout: no device is behind a bridge, other than a hypervisor's root port."""

    def tells_nothing(seat: Seat) -> bool:
        return not seat.bridges or (seat.in_guest and len(seat.bridges) == 1)

    return bool(tree) and all(map(tells_nothing, tree.values()))


def links_of(seat: Seat) -> list[Link]:
    """From the device's own link up to its root port's. Inside a switch there is none."""
    ends = (*seat.bridges, seat.end)
    return [_link(upper, lower) for upper, lower in zip(ends[::2], ends[1::2], strict=False)][::-1]


def _link(upper: LinkEnd, lower: LinkEnd) -> Link:
    expected = min(upper.max_width, lower.max_width) if upper.max_width and lower.max_width else None
    fastest = min(upper.max_speed, lower.max_speed) if upper.max_speed and lower.max_speed else None
    return Link(upper.address, lower.address, lower.width, expected, lower.speed, fastest)


def link_of(tree: PciTree, device: HostDevice) -> Link | None:
    """The first link on its way to the CPU that is narrower than both ends allow, or else its own."""
    seat = seat_of(tree, device)
    links = links_of(seat) if seat else []
    if not links or links[0].width is None:
        return None
    return next((link for link in links if link.is_narrow), links[0])


def ports_between(tree: PciTree, one: HostDevice, other: HostDevice) -> list[str]:
    """The switches' downstream ports that their direct traffic enters by. Empty if it goes by the CPU anyway."""
    ours, theirs = seat_of(tree, one), seat_of(tree, other)
    if ours is None or theirs is None or ours.in_guest or min(len(ours.bridges), len(theirs.bridges)) < 2:
        return []
    if ours.bridges[1].address != theirs.bridges[1].address:
        return []
    return sorted({each.address for each in ours.bridges[2::2]} ^ {each.address for each in theirs.bridges[2::2]})
