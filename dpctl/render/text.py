"""Lines of styled text. Whatever goes into a span stays text: it is never markup, and never a control sequence."""

import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from dpctl.model.advice import aimed
from dpctl.model.devices import Health, Holder, Numa
from dpctl.model.findings import Severity
from dpctl.model.ordering import format_ranges
from dpctl.model.pods import ClaimedDevice

NONE, UNKNOWN = "<none>", "<unknown>"
GOOD, BAD, DOUBTFUL, QUIET, HEADING, NAME = "green", "bold red", "yellow", "dim", "bold", "bold cyan"

_LABEL_WIDTH = len("Device nodes: ")
SEVERITY_STYLES = {Severity.ERROR: BAD, Severity.WARNING: DOUBTFUL, Severity.INFO: QUIET}
_HEALTH_STYLES = {Health.HEALTHY: GOOD, Health.UNHEALTHY: BAD, Health.UNKNOWN: DOUBTFUL}
_LONG_HEX = re.compile(r"\b([0-9a-f]{8})(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{24,})", re.IGNORECASE)
_COMMAND = re.compile(r"(\S*`[^` ]+ [^`]+`\S*)")


class Span(NamedTuple):
    text: str
    style: str = ""


Line: TypeAlias = list[Span]


def escaped(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def span(text: object, style: str = "") -> Span:
    """The way for outside text into a line."""
    return Span(escaped(str(text)), style or (QUIET if text in (NONE, UNKNOWN) else ""))


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def abbreviated(text: str) -> str:
    """Cuts UUIDs and hashes to their first eight digits."""
    return _LONG_HEX.sub(r"\1…", text)


def wrapped(text: str, width: int) -> list[str]:
    """Breaks at spaces, then at commas, and inside a word only if it alone is too long."""
    if width_of(text) <= width:
        return [text]
    if not text.isascii() and width_of(text) > len(text):
        from rich.cells import chop_cells

        return chop_cells(text, width)
    lines: list[str] = []
    for line in textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False):
        while len(line) > width:
            cut = line.rfind(",", 0, width) + 1 or line.rfind("/", 1, width) + 1 or width
            lines.append(line[:cut])
            line = line[cut:]
        lines.append(line)
    return lines or [""]


def _wrapped_between_commands(text: str, width: int) -> list[str]:
    """A quoted command stays in one piece, however long, so that it can be pasted."""
    lines = [""]
    for number, part in enumerate(_COMMAND.split(text)):
        if number % 2 == 0:
            lines[-1:] = _continued(lines[-1], part, width)
        elif lines[-1].strip() and width_of(lines[-1] + part) > width:
            lines[-1:] = [lines[-1].rstrip(), part]
        else:
            lines[-1] += part
    return lines


def _continued(line: str, text: str, width: int) -> list[str]:
    """`line` is not broken again. A space at the end stays, for what follows."""
    if not line:
        lines = wrapped(text, width)
    else:
        room = width - width_of(line)
        ends = (word.end() for word in re.finditer(r"\S+", text))
        fitting = max((end for end in ends if width_of(text[:end]) <= room), default=0)
        rest = text[fitting:].strip()
        lines = [line + text[:fitting], *(wrapped(rest, width) if rest else ())]
    return [*lines[:-1], lines[-1].rstrip() + " "] if text.endswith(" ") else lines


def paragraph(
    text: str, width: int | None, style: str = "", *, lead: Span | None = None, indent: int = 0
) -> list[Line]:
    """`text` after `lead`, with its further lines hanging below its start."""
    first = [Span(" " * indent), *([lead] if lead else [])]
    hang = indent + (width_of(lead.text) if lead else 0)
    text = escaped(aimed(text))
    parts = _wrapped_between_commands(text, max(width - hang, 20)) if width else [text]
    return [[*(first if i == 0 else [Span(" " * hang)]), Span(part, style)] for i, part in enumerate(parts)]


def field(label: str, values: Sequence[str], width: int | None, *, style: str = "", indent: int = 0) -> list[Line]:
    """A label with its values beside it, one to a line, as `kubectl describe` prints them."""
    lines = []
    for number, value in enumerate(values or [NONE]):
        lead = Span(("" if number else f"{label}:").ljust(_LABEL_WIDTH), HEADING)
        lines += paragraph(value, width, style if values else QUIET, lead=lead, indent=indent)
    return lines


def count_cell(count: int | None) -> Span:
    return span(UNKNOWN if count is None else count)


def health_cell(health: Health, *, in_trouble: bool = False) -> Span:
    """One verdict. The kubelet may well call a device healthy that the judge has found at fault."""
    if in_trouble and health is not Health.UNHEALTHY:
        return Span("Faulted", BAD)
    return Span(health.value, _HEALTH_STYLES[health])


def numa_text(numa: Numa) -> str:
    return "-" if numa is None else format_ranges(numa) or "empty"


def holder_text(holder: Holder) -> str:
    if not holder.container:
        return holder.pod_label
    return f"{holder.pod_label}/{holder.container}{'(init)' if holder.init else ''}"


def holders_text(holders: tuple[Holder, ...] | None) -> str:
    return UNKNOWN if holders is None else ",".join(map(holder_text, holders)) or NONE


def claimed_text(device: ClaimedDevice) -> str:
    return "/".join(filter(None, (device.pool, device.device, device.share_id))) or ",".join(device.cdi_devices) or NONE


def size_text(size: int) -> str:
    shift, unit = next(((s, u) for s, u in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")) if size >> s), (0, ""))
    return f"{size / (1 << shift):.1f}".removesuffix(".0") + unit
