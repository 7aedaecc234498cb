"""Finds the state files in whatever was saved or pasted, and says where a broken one breaks."""

import json
import re
from typing import Any

from dpctl.checkpoint.fields import Field, merged_as_in_go
from dpctl.errors import MAX_BYTES, MAX_NESTING, Damaged, DpctlError, LimitExceeded
from dpctl.model.frozen import frozen
from dpctl.text.decoding import decode_text
from dpctl.text.json_text import TooDeep, decode_json, is_cut_short

_TYPE_BY_KEY = {
    "poddeviceentries": "device",
    "registereddevices": "device",
    "defaultcpuset": "cpu",
    "machinestate": "memory",
}
_FIRST_KEYS = "|".join([*_TYPE_BY_KEY, "data", "checksum", "policyName", "entries", "podEntries", "dataChecksum"])
# Braces in prompts, commands and prose are not followed by one of these keys.
_OPENING = re.compile(rf"""(?P<brace>\{{)\s*["'“]?(?:(?:{_FIRST_KEYS})["'”]?\s*:|version"\s*:\s*"v1")""", re.IGNORECASE)
# The kubelet ignores keys that it does not know, so a file may start with one.
_WHOLE_FILE = re.compile(r'\s*(?P<brace>\{)\s*(?:"|$)')
# What follows the inner part of a wrapped file, which alone would pass for the oldest format.
_ENCLOSED = re.compile(r'\s*(?:,\s*"checksum"|\})', re.IGNORECASE)
_TYPE_SIGN = re.compile("|".join([*_TYPE_BY_KEY, "DRACheckpoint"]), re.IGNORECASE)
_FRAGMENT = re.compile(rf'"({"|".join(_TYPE_BY_KEY)})"\s*:\s*(?:["{{\[]|null)', re.IGNORECASE)
_BLANK = " \t\n"
_COPY_AGAIN = "Copy the file again whole, for example with scp."


@frozen
class Document:
    type: str  # device, cpu, memory or dra
    root: Field
    line: int
    plain: bool


def find_documents(data: bytes, name: str) -> list[Document]:
    """At least one document, or a DpctlError. `name` is for messages."""
    if len(data) > MAX_BYTES:
        raise LimitExceeded(f"{name} is over the limit of {MAX_BYTES >> 20} MiB for a state file", "Check the path.")
    _require_content(data, name)
    text = decode_text(data)
    documents: list[Document] = []
    counted, line, end = 0, 1, 0
    opening = _WHOLE_FILE.match(text) or _OPENING.search(text)
    while opening:
        start = opening.start("brace")
        _refuse_fragment(text, end, start, name)
        value, end = _parse(text, start, name)
        line, counted = line + text.count("\n", counted, start), start
        if kind := _type_of(value):
            if _ENCLOSED.match(text, end):
                raise Damaged(f"{name} is not valid JSON at line {line}: its beginning is cut or broken", _COPY_AGAIN)
            alone = not documents and not text[:start].strip(_BLANK) and not text[end:].strip(_BLANK)
            documents.append(Document(kind, Field(value), line, alone and _is_plain(data, text)))
        opening = _OPENING.search(text, end)
    _refuse_fragment(text, end, len(text), name)
    if not documents:
        raise Damaged(
            f"{name} holds no kubelet state file",
            "Give kubelet_internal_checkpoint or one of the kubelet's *_manager_state files.",
        )
    return documents


def _refuse_fragment(text: str, start: int, end: int, name: str) -> None:
    """Text between documents is prompts and prose, unless it has a state file's keys."""
    if key := _FRAGMENT.search(text, start, end):
        line = text.count("\n", 0, key.start()) + 1
        cause = f"{name} is not valid JSON at line {line}: its beginning is cut or broken"
        raise Damaged(cause, _COPY_AGAIN, file_type=_TYPE_BY_KEY[key[1].lower()])


def _require_content(data: bytes, name: str) -> None:
    if not data.strip():
        raise Damaged(f"{name} is empty", "If the node's own file is empty, a crash or a full disk cut it.")
    if not data.strip(b"\0"):
        raise Damaged(
            f"{name} holds nothing but {len(data)} zero bytes", "A power loss leaves files so; its contents are gone."
        )


def _is_plain(data: bytes, text: str) -> bool:
    """Whether Go's parser takes the bytes as they are."""
    if text.isascii() and len(text) == len(data) and "\n" not in text and "NaN" not in text and "Infinity" not in text:
        return True  # as the kubelet writes it, which spares a second parse
    try:
        json.loads(data.decode(errors="replace"), parse_constant=int)
    except ValueError:
        return False
    return True


def _parse(text: str, start: int, name: str) -> tuple[Any, int]:
    try:
        try:
            value, end = decode_json(text, start, object_pairs_hook=merged_as_in_go)
        except json.JSONDecodeError as error:
            if (rejoined := _parse_wrapped(text, start)) is None:
                raise _explain(error, name, _likely_type(text, start)) from None
            value, end = rejoined
    except TooDeep:
        cause = f"{name} nests deeper than the limit of {MAX_NESTING}"
        raise LimitExceeded(cause, "No kubelet writes that; check the path.") from None
    except ValueError:
        raise Damaged(f"{name} holds a number of thousands of digits", _COPY_AGAIN) from None
    return value, end


def _parse_wrapped(text: str, start: int) -> tuple[Any, int] | None:
    """The kubelet writes one long line, which a terminal breaks wherever its window ends."""
    try:
        value, length = decode_json(text[start:].replace("\n", ""), object_pairs_hook=merged_as_in_go)
    except json.JSONDecodeError:
        return None
    end = start
    while length:
        length, end = text.count("\n", end, end + length), end + length
    return value, end


def _type_of(value: dict[str, Any]) -> str | None:
    keys = {key.lower(): item for key, item in value.items()}
    data = keys.get("data")
    if (isinstance(data, str) and "DRACheckpoint" in data) or (keys.get("version") == "v1" and "checksum" in keys):
        return "dra"
    names = list(keys)
    if isinstance(data, dict):
        names += [key.lower() for key in data]
    elif isinstance(data, str):
        names += [sign.lower() for sign in _TYPE_SIGN.findall(data)]
    for key in names:
        if key in _TYPE_BY_KEY:
            return _TYPE_BY_KEY[key]
    policy = keys.get("policyname")
    return "cpu" if policy in ("none", "static") else "memory" if policy in ("None", "Static") else None


def _likely_type(text: str, start: int) -> str | None:
    """Of a document that does not parse."""
    sign = _TYPE_SIGN.search(text, start)
    return _TYPE_BY_KEY.get(sign[0].lower(), "dra") if sign else None


def _explain(error: json.JSONDecodeError, name: str, file_type: str | None) -> DpctlError:
    text, at = error.doc, error.pos
    rest, before = text[at:].lstrip(), text[:at].rstrip()
    next_step = "Correct it there, or copy the file again."
    if is_cut_short(error):
        at, problem, next_step = len(text.rstrip("\n`~")), "it is cut short", _COPY_AGAIN
    elif rest.startswith("\0"):
        problem, next_step = "zero bytes take the place of the rest", "A power loss leaves files so."
    elif rest.startswith(("..", "…")):
        problem, next_step = "it is cut short by a row of dots", _COPY_AGAIN
    elif text[at] == "\n":
        problem, next_step = "a string is cut short", _COPY_AGAIN
    elif before.endswith(",") and rest.startswith(("}", "]")):
        at, problem = len(before) - 1, "JSON allows no comma before a closing bracket"
    elif re.match(r",\s*[}\]]", rest):  # Python 3.13 points at the comma itself
        problem = "JSON allows no comma before a closing bracket"
    elif rest.startswith(("'", "“", "”")):
        problem = "JSON needs straight double quotes"
    elif rest.startswith(("//", "/*", "#")):
        problem = "JSON allows no comments"
    else:
        problem = f"{error.msg.removesuffix(' at').lower()} at {rest[:20].splitlines()[0]!r}"
    line, column = text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at)
    return Damaged(
        f"{name} is not valid JSON at line {line}, column {column}: {problem}", next_step, file_type=file_type
    )
