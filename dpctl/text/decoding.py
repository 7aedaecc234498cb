"""Bytes to text, as editors, PowerShell, terminals, web pages and Markdown leave it."""

import json
import re
import zlib
from typing import NamedTuple

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_INDENT = re.compile("^[ \xa0]+", re.MULTILINE)


FENCE_MARK = r"(?:```|~~~)"
_FENCE_LINE = re.compile(rf" {{0,3}}{FENCE_MARK}[\w -]*")
_FENCED_WHOLE = re.compile(rf"\s*{FENCE_MARK}[\w -]*(\n.*\n){FENCE_MARK}\s*", re.DOTALL)
_LANGUAGES = ("", "yaml", "yml", "json", "jsonc", "text", "console", "sh", "shell", "bash")
_TEXT_BLOCK = re.compile(r"[:-] [|>][-+0-9]{0,2}\s*$")


def decode_text(data: bytes) -> str:
    """The text without colour codes, and with Unix line ends. A byte that cannot be decoded becomes U+FFFD."""
    text = data.decode(json.detect_encoding(data), errors="replace")
    text = _COLOUR.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    if "\xa0" in text:  # web pages indent with no-break spaces
        text = _INDENT.sub(lambda indent: " " * len(indent[0]), text)
    return text


def without_fence(text: str) -> str:
    """What is inside, if the whole text is in a fence; otherwise the text."""
    fenced = _FENCED_WHOLE.fullmatch(text)
    return fenced[1] if fenced else text


def code_spans(lines: list[str]) -> list[tuple[int, int]]:
    """The start and end of each fenced stretch that could be YAML or JSON. Without fences, all lines are one."""
    fences = [number for number, line in enumerate(lines) if _FENCE_LINE.fullmatch(line.rstrip())]
    # A manifest's own fences are inside a block of text.
    if not fences or any(_TEXT_BLOCK.search(line) for line in lines[: fences[0]]):
        return [(0, len(lines))]
    if len(fences) % 2:  # the last was never closed
        fences.append(len(lines))
    spans = []
    for opening, closing in zip(fences[::2], fences[1::2], strict=True):
        language = lines[opening].strip(" \t`~").partition(" ")[0].lower()
        if language in _LANGUAGES:
            spans.append((opening + 1, closing))
    return spans


class Unpacked(NamedTuple):
    # At most one byte over the limit, for the caller to refuse.
    data: bytes
    is_cut_short: bool = False


def unpacked(data: bytes, limit: int) -> Unpacked:
    """What gzip has packed, as far as it is sound. Any other data stays as it is."""
    if not data.startswith(b"\x1f\x8b"):
        return Unpacked(data)
    parts, room = [], limit + 1
    # Programs that append to such a file add a member each time.
    while data.strip(b"\0") and room:
        member = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
        try:
            parts.append(member.decompress(data, room))
        except zlib.error:
            return Unpacked(b"".join(parts), is_cut_short=True)
        data, room = member.unused_data, room - len(parts[-1])
        if not member.eof:
            return Unpacked(b"".join(parts), is_cut_short=True)
    return Unpacked(b"".join(parts))
