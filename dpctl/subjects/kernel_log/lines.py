"""Finds the few lines of a log that are worth parsing, and what each means. A full log has 200,000 lines."""

import re
from collections.abc import Iterator

from dpctl.model.log_signs import Sign
from dpctl.vendors.known import LOG_RULES

_FAULT_MARKS = {rule.mark.encode() for rule in LOG_RULES if not rule.is_outcome}
ALL_MARKS = {rule.mark.encode() for rule in LOG_RULES}
# Small enough to stay in the processor's cache while each mark is looked for.
_BLOCK = 128 << 10


def marked_lines(data: bytes) -> Iterator[bytes]:
    """In the log's order."""
    start, has_had_a_fault = 0, False
    while start < len(data):
        end = data.find(b"\n", start + _BLOCK) + 1 or len(data)
        block, start = data[start:end].replace(b"\0", b" "), end
        has_had_a_fault = has_had_a_fault or any(mark in block for mark in _FAULT_MARKS)
        marks = ALL_MARKS if has_had_a_fault else ()
        for begin in sorted({begin for mark in marks for begin in _starts_of_lines(block, mark)}):
            end_of_line = block.find(b"\n", begin)
            yield block[begin:] if end_of_line < 0 else block[begin:end_of_line]


def _starts_of_lines(block: bytes, mark: bytes) -> Iterator[int]:
    place = block.find(mark)
    while place >= 0:
        yield block.rfind(b"\n", 0, place) + 1
        place = block.find(mark, place + len(mark))


def sign_of(line: str) -> Sign | None:
    for rule in LOG_RULES:
        if rule.mark in line and (match := re.match(rule.pattern, line)):
            return rule.sign(match)
    return None
