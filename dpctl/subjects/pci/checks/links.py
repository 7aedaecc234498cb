"""PCIe links that have come up with fewer lanes than they should."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dpctl.judge.case import Case
from dpctl.judge.device_words import describe
from dpctl.judge.entry import WARNING, Fault, Skipped, code
from dpctl.model.hardware import HostDevice
from dpctl.model.pcie import LINK_ABOVE, OWN_LINK, Link
from dpctl.model.wording import some
from dpctl.subjects.pci.layout import Placed, placed_devices
from dpctl.subjects.pci.paths import links_of
from dpctl.subjects.pci.sources import HOST_DEVICES, PCI_TREE


class _Wired(NamedTuple):
    placed: Placed
    host: HostDevice
    # From its own link upwards.
    links: Sequence[Link]
    unread_because: Sequence[str]


@code(
    "link-degraded",
    WARNING,
    means="A device's PCIe link has fewer lanes than both its ends allow, and than a like device has. Jobs run, but"
    " more slowly.",
    remedy="Drain the node, power it off, and reseat the card and its riser. Do not reset it under running jobs.",
    rank=118,
    needs=[HOST_DEVICES, PCI_TREE],
    marks_device=True,
    must_last=1,
)
def link_degraded(case: Case) -> Iterator[Fault | Skipped]:
    devices = list(_wired_devices(case))
    # By narrow link, a like device whose own is wider, and that width.
    narrow: dict[Link, tuple[HostDevice, int]] = {}
    for device in devices:
        like = [other for other in devices if other is not device and _model(other.host) == _model(device.host)]
        yield from map(Skipped, device.unread_because)
        for level, link in enumerate(device.links):
            widest = _widest(like, level)
            if like and level == 0 and link.width is None and not device.unread_because:
                yield Skipped(f"{device.host.label} is asleep, or does not tell its link's width", expected=True)
            if widest is None or link.width is None or link.width >= widest[1]:
                continue
            if link.expected is None:
                yield Skipped(f"sysfs does not tell how wide the link of {device.host.label} can be")
            elif link.is_narrow:
                narrow.setdefault(link, widest)

    # The functions of one card share a link.
    by_port = defaultdict(list)
    for link in narrow:
        by_port[link.upper].append(link)
    for port, (link, *_) in by_port.items():
        behind = [device for device in devices if any(each.upper == port for each in device.links)]
        yield _fault(link, behind, *narrow[link])


def _wired_devices(case: Case) -> Iterator[_Wired]:
    """A guest's ports are made up, and say nothing of how the real slots are wired."""
    for placed in placed_devices(case.capture[PCI_TREE].value or {}, case.state.hardware):
        seat, host = placed.seat, placed.physical.host
        if seat and host and seat.bridges and not seat.in_guest and not seat.end.is_silent:
            unread = [end.unread_because for end in (*seat.bridges, seat.end) if end.unread_because]
            yield _Wired(placed, host, links_of(seat), unread)


def _model(device: HostDevice) -> tuple[str | None, str | None]:
    return device.pci.vendor, device.pci.device


def _widest(devices: Sequence[_Wired], level: int) -> tuple[HostDevice, int] | None:
    """Of their links that many switches above them. For one with fewer switches, its root port's link counts."""
    widths = []
    for device in devices:
        if width := device.links[min(level, len(device.links) - 1)].width:
            widths.append((device.host, width))
    return max(widths, key=lambda each: each[1], default=None)


def _fault(link: Link, behind: Sequence[_Wired], like: HostDevice, its_width: int) -> Fault:
    physicals = [each for device in behind for each in (device.placed.physical, *device.placed.functions)]
    pods = sorted({pod for physical in physicals for pod in physical.pods})
    is_own = behind[0].links[0].upper == link.upper
    labels = some(device.host.label for device in behind)
    message = f"the PCIe link {'of' if is_own else 'above'} {labels} runs at x{link.width} instead of x{link.expected}"
    if pods:
        holding = f"pod {pods[0]} uses" if len(pods) == 1 else f"pods {some(pods)} use"
        message += f"; {holding} that link"
    evidence = [
        *(describe(device.host) for device in behind),
        f"the link is between {link.upper} and {link.lower}, and both can do x{link.expected}",
        f"{like.label} is of the same model and has x{its_width}",
    ]
    subject = behind[0].placed.physical.name if len(behind) == 1 else link.lower
    fix = (
        "Jobs keep running, with less bandwidth. Do not reset the device or retrain the link under them. If it stays"
        f" narrow under load, drain the node, power it off, and reseat the {'card' if is_own else 'card or cable'} and"
        f" its riser. If the slot is wired narrow, add --ignore link-degraded={subject}."
    )
    names = [physical.name for physical in physicals]
    trouble = f"{OWN_LINK if is_own else LINK_ABOVE} runs at x{link.width} instead of x{link.expected}"
    return Fault(subject, message, evidence, fix, devices=names, pods=pods, troubles=dict.fromkeys(names, trouble))
