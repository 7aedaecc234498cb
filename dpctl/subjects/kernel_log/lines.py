"""Finds the few lines of a log that are worth parsing, and what each means. A full log has 200,000 lines."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice

from dpctl.model.faults import Gravity
from dpctl.model.log_signs import ADDRESS, FaultLine, Sign, address_in
from dpctl.model.wording import shortened
from dpctl.vendors.generic_log import KERNEL
from dpctl.vendors.known import LOG_RULES, REPORTERS

# Each of these costs a pass over the whole log. A line that matters has the end of a PCI address or one of the words,
# or is an error.
_END_OF_ADDRESS = re.compile(rb"\.(?<=:[01][0-9a-f]\.)[0-7](?![0-9])")
_WORDS = (b"NVRM", b"NEURON", b"symbol", b"rejected")
_ERROR_RECORD = re.compile(rb"\n<?[0-3][,>]")
# For a log in another form, whose errors cannot be told so.
DRIVERS_NAMES = tuple(name.encode() for each in REPORTERS for name in each.names)
_FAULT_MARKS = {rule.mark.encode() for rule in LOG_RULES if not rule.is_outcome}
_ALL_MARKS = {rule.mark.encode() for rule in LOG_RULES}
# The priorities up to err, as klogctl and /dev/kmsg each begin a line with them.
ERROR_PRIORITY = 3
_ERROR_MARKS = {mark % priority for mark in (b"\n<%d>", b"\n%d,") for priority in range(ERROR_PRIORITY + 1)}
# Small enough to stay in the processor's cache while each name is looked for.
_BLOCK = 128 << 10
# With more lines about devices than this, it is quicker to take a whole block.
_MOST_PICKED = 300
_MOST_CHARACTERS = 300


def marked_lines(data: bytes, *, has_had_a_fault: bool = False) -> Iterator[bytes]:
    """Those that a rule may know, and the errors. `data` has records as the kernel gives them."""
    for block in blocks_about_devices(data):
        has_had_a_fault = has_had_a_fault or any(mark in block for mark in _FAULT_MARKS)
        marks = _ERROR_MARKS | _ALL_MARKS if has_had_a_fault else _ERROR_MARKS
        yield from _lines_at(block, (place for mark in marks for place in _ends_of(mark, block)))


def blocks_about_devices(data: bytes, *more_names: bytes) -> Iterator[bytes]:
    """In the log's order. Each line has a line end before it, and a block can have other lines too."""
    start = 0
    while start < len(data):
        end = data.find(b"\n", start + _BLOCK) + 1 or len(data)
        block, start = data[start:end], end
        block = b"\n" + block
        matched = (match.end() - 1 for each in (_END_OF_ADDRESS, _ERROR_RECORD) for match in each.finditer(block))
        places = list(islice(chain(*(_ends_of(name, block) for name in {*_WORDS, *more_names}), matched), _MOST_PICKED))
        if len(places) < _MOST_PICKED:
            block = b"\n".join(_lines_at(block, places))
        # /dev/kmsg spells a no-break space out.
        yield b"\n" + block.replace(b"\0", b" ").replace(b"\xc2\xa0", b" ").replace(rb"\xc2\xa0", b" ")


def _ends_of(mark: bytes, block: bytes) -> Iterator[int]:
    """The place of its last byte, each time."""
    place = block.find(mark)
    while place >= 0:
        place += len(mark)
        yield place - 1
        place = block.find(mark, place)


def _lines_at(block: bytes, places: Iterable[int]) -> Iterator[bytes]:
    for begin in sorted({block.rfind(b"\n", 0, place) + 1 for place in places}):
        end = block.find(b"\n", begin)
        yield block[begin:] if end < 0 else block[begin:end]


@lru_cache(maxsize=1024)  # a storm repeats a few lines
def sign_of(line: str, *, is_error: bool = False) -> Sign | None:
    for rule in LOG_RULES:
        if rule.mark in line and (match := re.match(rule.pattern, line)):
            return rule.sign(match)
    return _ungraded(line) if is_error else None


def _ungraded(line: str) -> FaultLine | None:
    """The net under the rules: an error that names a device or a known driver."""
    speaker = re.match(r"(?:\[drm.*?\] |infiniband |kfd kfd: )?[^\s:]*", line)
    reporter = next((each for each in REPORTERS if speaker and any(name in speaker[0] for name in each.names)), None)
    device = re.search(rf"(?:^|\s|PCI:){ADDRESS}", line)
    if not (reporter or device):
        return None
    topic = re.sub(r"\b(?:0x)?[0-9a-f]*[0-9][0-9a-f]*\b", "", line)
    address = address_in(device) if device else ""
    return FaultLine(address, (reporter or KERNEL).name, topic, Gravity.UNGRADED, as_quoted(line))


def as_quoted(line: str) -> str:
    """/dev/kmsg spells out the line ends inside a record."""
    return shortened(" ".join(line.replace(r"\x0a", " ").split()), _MOST_CHARACTERS)
