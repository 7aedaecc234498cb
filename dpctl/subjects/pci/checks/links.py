"""PCIe links that have come up narrower or slower than they should."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dpctl.judge.case import Case
from dpctl.judge.device_words import describe
from dpctl.judge.entry import WARNING, Fault, Skipped, code
from dpctl.judge.odd_ones import Trait, odd_ones
from dpctl.model.hardware import HostDevice
from dpctl.model.pcie import LINK_ABOVE, OWN_LINK, Link
from dpctl.model.wording import some
from dpctl.subjects.pci.layout import Placed, placed_devices
from dpctl.subjects.pci.paths import links_of
from dpctl.subjects.pci.sources import HOST_DEVICES, PCI_TREE

_SPEED = "speed"


class _Wired(NamedTuple):
    placed: Placed
    host: HostDevice
    # From its own link upwards.
    links: Sequence[Link]
    unread_because: Sequence[str]


@code(
    "link-degraded",
    WARNING,
    means="A device's PCIe link has fewer lanes than both its ends allow, and than a like device has, or a NIC's is"
    " slower than those. Jobs run, but more slowly.",
    remedy="Drain the node, power it off, and reseat the card and its riser. Do not reset it under running jobs.",
    rank=118,
    needs=[HOST_DEVICES, PCI_TREE],
    marks_device=True,
    must_last=1,
)
def link_degraded(case: Case) -> Iterator[Fault | Skipped]:
    devices = {each.host.id: each for each in _wired_devices(case)}
    models = Counter(_model(each.host) for each in devices.values())
    for device in devices.values():
        yield from map(Skipped, device.unread_because)
        if models[_model(device.host)] > 1 and device.links[0].width is None and not device.unread_because:
            yield Skipped(f"{device.host.label} is asleep, or does not tell its link's width", expected=True)
    # By upper port, since the functions of one card share a link.
    found: dict[str, Fault] = {}
    for odd in odd_ones(_traits(list(devices.values()))):
        device, is_speed = devices[odd.trait.member], odd.trait.name.endswith(_SPEED)
        if (level := int(odd.trait.name.split()[0])) >= len(device.links):
            continue
        link, like = device.links[level], devices[odd.peers[0]].host
        behind = [other for other in devices.values() if any(each.upper == link.upper for each in other.links)]
        if not is_speed and link.expected is None:
            yield Skipped(f"sysfs does not tell how wide the link of {device.host.label} can be")
        elif not is_speed and link.is_narrow:
            found.setdefault(
                link.upper, _fault(link, behind, like, [link.width, link.expected, odd.theirs[-1]], "x{:g}")
            )
        elif is_speed and _is_in_use(device) and (link.speed or 0) < (link.expected_speed or 0):
            figures = [link.speed, link.expected_speed, odd.theirs[-1]]
            found.setdefault(link.upper, _fault(link, behind, like, figures, "{:g} GT/s"))
    yield from found.values()


def _traits(devices: Sequence[_Wired]) -> Iterator[Trait]:
    """A link goes by how many switches above its device it is. For one with fewer, its root port's link counts."""
    for level in range(max((len(each.links) for each in devices), default=0)):
        for device in devices:
            link = device.links[min(level, len(device.links) - 1)]
            for name, value in (("width", link.width), (_SPEED, link.speed)):
                if value:
                    yield Trait(device.host.id, _model(device.host), f"{level} {name}", value, needs_a_majority=False)


def _is_in_use(device: _Wired) -> bool:
    """Some NICs do slow their link down while they have no carrier."""
    physicals = (device.placed.physical, *device.placed.functions)
    return any(each.entries or each.holders or any(port.is_active for port in each.ports) for each in physicals)


def _wired_devices(case: Case) -> Iterator[_Wired]:
    """A guest's ports are made up, and say nothing of how the real slots are wired."""
    for placed in placed_devices(case.capture[PCI_TREE].value or {}, case.state.hardware):
        seat, host = placed.seat, placed.physical.host
        if seat and host and seat.bridges and not seat.in_guest and not seat.end.is_silent:
            unread = [end.unread_because for end in (*seat.bridges, seat.end) if end.unread_because]
            yield _Wired(placed, host, links_of(seat), unread)


def _model(device: HostDevice) -> tuple[str | None, str | None]:
    return device.pci.vendor, device.pci.device


def _fault(link: Link, behind: Sequence[_Wired], like: HostDevice, figures: Sequence[object], unit: str) -> Fault:
    """`figures` are what the link has, what both its ends allow, and what the like device has."""
    has, could, likes = map(unit.format, figures)
    physicals = [each for device in behind for each in (device.placed.physical, *device.placed.functions)]
    pods = sorted({pod for physical in physicals for pod in physical.pods})
    is_own = behind[0].links[0].upper == link.upper
    labels = some(device.host.label for device in behind)
    message = f"the PCIe link {'of' if is_own else 'above'} {labels} runs at {has} instead of {could}"
    if pods:
        holding = f"pod {pods[0]} uses" if len(pods) == 1 else f"pods {some(pods)} use"
        message += f"; {holding} that link"
    evidence = [
        *(describe(device.host) for device in behind),
        f"the link is between {link.upper} and {link.lower}, and both can do {could}",
        f"{like.label} is of the same model and has {likes}",
    ]
    subject = behind[0].placed.physical.name if len(behind) == 1 else link.lower
    fix = (
        "Jobs keep running, with less bandwidth. Do not reset the device or retrain the link under them. If it stays"
        f" so under load, drain the node, power it off, and reseat the {'card' if is_own else 'card or cable'} and"
        f" its riser. If the slot is built so, add --ignore link-degraded={subject}."
    )
    names = [physical.name for physical in physicals]
    trouble = f"{OWN_LINK if is_own else LINK_ABOVE} runs at {has} instead of {could}"
    return Fault(subject, message, evidence, fix, devices=names, pods=pods, troubles=dict.fromkeys(names, trouble))
