"""The tree that `topology --pci` draws."""

import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dpctl.model.devices import Health
from dpctl.model.hardware import Hardware, Physical
from dpctl.model.pcie import LINK_ABOVE, OWN_LINK, Link
from dpctl.model.wording import plural
from dpctl.render.output import Output, takes_unicode
from dpctl.render.text import BAD, DOUBTFUL, HEADING, NAME, QUIET, Line, Span, abbreviated, span, width_of, wrapped
from dpctl.subjects.pci.layout import Branch, Placed, branches

_GAP = 2
_NARROWEST_WRAP = 20
_MOST_HOLDERS = 4
_NOTHING = Span("")
_NARROW = (f"{OWN_LINK} runs at x", f"{LINK_ABOVE} runs at x")


class _Strokes(NamedTuple):
    fork: str
    last: str
    trunk: str


class _Row(NamedTuple):
    # The strokes before its name, and those that go on below it.
    lead: str
    trunk: str
    name: Span
    address: Span = _NOTHING
    link: Span = _NOTHING
    details: Sequence[Span] = ()


def tree_lines(devices: Sequence[Placed], hardware: Hardware, output: Output) -> list[Line]:
    strokes = _Strokes("├─ ", "└─ ", "│  ") if takes_unicode(sys.stdout) else _Strokes("|- ", "`- ", "|  ")
    drawing = _Drawing(hardware, strokes, output)
    rows = []
    if output.headers and devices:
        device, address, link, detail = (Span(title, HEADING) for title in ("DEVICE", "ADDRESS", "LINK", "DETAIL"))
        rows.append(_Row("", "", device, address, link, [detail]))
    for heading, own in _groups(devices):
        rows += [_Row("", "", Span(heading, NAME)), *drawing.rows(branches(own), "")]
    return list(_aligned(rows, output.width))


def _groups(devices: Sequence[Placed]) -> Iterator[tuple[str, list[Placed]]]:
    seated = [device for device in devices if device.seat]
    for number in sorted({device.numa for device in seated if device.numa is not None}):
        yield f"NUMA node {number}", [device for device in seated if device.numa == number]
    if without_node := [device for device in seated if device.numa is None]:
        yield "No known NUMA node", without_node
    if unseated := [device for device in devices if device.seat is None]:
        yield "No known place", unseated


class _Drawing:
    def __init__(self, hardware: Hardware, strokes: _Strokes, output: Output) -> None:
        self._hardware, self._strokes, self._wide = hardware, strokes, output.wide
        self._shortens = output.width is not None and not output.wide

    def rows(self, items: Sequence[Branch | Placed], above: str) -> Iterator[_Row]:
        strokes = self._strokes
        for item in items:
            is_last = item is items[-1]
            lead = above + (strokes.last if is_last else strokes.fork)
            trunk = above + (" " * len(strokes.trunk) if is_last else strokes.trunk)
            if isinstance(item, Branch):
                name = Span("root port" if item.is_root_port else "switch", QUIET)
                link = _NOTHING if item.is_root_port else _link_cell(item.link)
                yield _Row(lead, trunk + strokes.trunk, name, span(item.address, QUIET), link)
                yield from self.rows(item.below, trunk)
            else:
                yield from self._device_rows(item, lead, trunk)

    def _device_rows(self, device: Placed, lead: str, trunk: str) -> Iterator[_Row]:
        physical, functions, host = device.physical, device.functions, device.physical.host
        details = []
        if host is None and physical.address is None:
            details.append(span(abbreviated(physical.name) if self._shortens else physical.name))
        if host and self._wide:
            details.append(span(host.pci.model or f"{host.pci.vendor}:{host.pci.device}"))
        if host and host.interfaces:
            details.append(span(", ".join(host.interfaces)))
        for port in (each for each in physical.ports if each.summary not in (physical.trouble or "")):
            which = f"port {port.number} " if len(physical.ports) > 1 else ""
            details.append(span(f"{which}{port.summary}", "" if port.is_active else QUIET))
        details += [span(trouble, BAD) for trouble in self._troubles(physical)]
        details += self._holders([physical])
        below = trunk + self._strokes.trunk if functions else trunk
        address = span(physical.address or "-")
        yield _Row(lead, below, span(_name(physical), HEADING), address, _link_cell(device.link), details)

        if functions:
            troubled = sum(bool(self._troubles(function)) for function in functions)
            details = [span(f"{troubled} in trouble", BAD)] if troubled else []
            name = span(plural(len(functions), "VF"))
            yield _Row(trunk + self._strokes.last, trunk, name, details=[*details, *self._holders(functions)])

    def _troubles(self, physical: Physical) -> list[str]:
        if physical.absence:
            return [physical.absence]
        # The tree shows each link's width where that link is.
        found = [each for each in self._hardware.troubles_of(physical) if not each.startswith(_NARROW)]
        if not found and any(entry.health is Health.UNHEALTHY for entry in physical.entries):
            return ["unhealthy"]
        if not found and any(each.missing and each.device is physical.host for each in self._hardware.uncounted):
            return ["not advertised"]
        return found

    def _holders(self, physicals: Sequence[Physical]) -> list[Span]:
        pods = sorted({pod for physical in physicals for pod in physical.pods})
        if self._shortens and len(pods) > _MOST_HOLDERS:
            return [span(f"held by {', '.join(pods[:_MOST_HOLDERS])} and {len(pods) - _MOST_HOLDERS} more")]
        return [span(f"held by {', '.join(pods)}")] if pods else []


def _name(physical: Physical) -> str:
    if physical.host is None:
        return "device"
    return physical.host.noun if physical.host.index is None else f"GPU {physical.host.index}"


def _link_cell(link: Link | None) -> Span:
    if link is None or link.width is None:
        return Span("-", QUIET)
    return Span(f"x{link.width} of x{link.expected}", DOUBTFUL) if link.is_narrow else Span(f"x{link.width}")


def _aligned(rows: Sequence[_Row], width: int | None) -> Iterator[Line]:
    cells = [(row.lead + row.name.text, row.address.text, row.link.text) for row in rows]
    widths = [max(map(width_of, column)) + _GAP for column in zip(*cells, strict=True)]
    for row in rows:
        line = [Span(row.lead, QUIET), _padded(row.name, widths[0] - len(row.lead))]
        line += [_padded(row.address, widths[1]), _padded(row.link, widths[2])]
        room = None if width is None else width - sum(widths)
        if width is None or _fit_whole(row.details, width - sum(widths)):
            first, *more = _filled(row.details, room) or [[]]
            yield _trimmed([*line, *first])
            hang = row.trunk.ljust(sum(widths))
        else:
            yield _trimmed(line)
            hang = row.trunk + " " * _GAP
            more = _filled(row.details, max(width - len(hang), 1)) if row.lead else []
        yield from ([Span(hang, QUIET), *part] for part in more)


def _fit_whole(details: Sequence[Span], room: int) -> bool:
    """Whether no name in them would have to be broken, nor a sentence wrapped into a sliver."""
    return all(
        width_of(detail.text) <= room or (room >= _NARROWEST_WRAP and max(map(width_of, detail.text.split())) <= room)
        for detail in details
    )


def _filled(details: Sequence[Span], room: int | None) -> list[Line]:
    """On one line if they fit, and otherwise each from a new line."""
    if room is not None and width_of("; ".join(detail.text for detail in details)) > room:
        return [[Span(part, detail.style)] for detail in details for part in wrapped(detail.text, room)]
    line = [part for detail in details for part in (Span("; "), detail)]
    return [line[1:]] if line else []


def _padded(cell: Span, width: int) -> Span:
    return Span(cell.text + " " * (width - width_of(cell.text)), cell.style)


def _trimmed(line: Line) -> Line:
    """Without the padding at its end."""
    while not line[-1].text.strip():
        line = line[:-1]
    return [*line[:-1], Span(line[-1].text.rstrip(), line[-1].style)]
