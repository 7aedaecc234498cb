"""Bytes to text, as editors, PowerShell, terminals, web pages and Markdown leave it."""

import json
import re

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
