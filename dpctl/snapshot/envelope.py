"""The snapshot file: JSON with a format version, and a digest that survives reformatting but not damage."""

import hashlib
import json
import re
from typing import Any, TypeAlias

from dpctl.errors import MAX_NESTING, MAX_SNAPSHOT_BYTES, Damaged, DpctlError, LimitExceeded, Unreadable
from dpctl.text.decoding import decode_text
from dpctl.text.json_text import TooDeep, decode_json, is_cut_short

Json: TypeAlias = dict[str, Any]
FORMAT = 2
_OPENING = re.compile(r'\{\s*"(?:apiVersion|kind|format|digest|captured)"\s*:')
_TAKE_AGAIN = "Copy it again whole, or take a new one with `dpctl snapshot`."


class NoSnapshot(Unreadable):
    pass


def seal(captured: Json) -> bytes:
    envelope = {"apiVersion": "dpctl/v1", "kind": "Snapshot", "format": FORMAT, "digest": _digest(captured)}
    return json.dumps({**envelope, "captured": captured}, indent=1).encode() + b"\n"


def unseal(data: bytes, name: str) -> Json:
    """In today's format. Prompts, fences and kubectl's own lines may stand before and after it."""
    if len(data) > MAX_SNAPSHOT_BYTES:
        raise too_large(name)
    text = decode_text(data)
    if not re.search(r"[^ \t\n\0]", text):
        raise Damaged(f"the snapshot {name} is empty", _TAKE_AGAIN)
    if not (opening := _OPENING.search(text)):
        raise _foreign(name)
    try:
        envelope, end = decode_json(text, opening.start())
        if envelope.get("kind") != "Snapshot":
            raise _foreign(name)
        if (version := envelope.get("format")) != FORMAT and type(version) is int and version > FORMAT:
            cause = f"the snapshot {name} is of format {version}, newer than format {FORMAT}, which this dpctl reads"
            raise Unreadable(cause, "Upgrade dpctl.")
        intact = version in (1, FORMAT) and envelope.get("digest") == _digest(envelope.get("captured"))
    except TooDeep:
        raise LimitExceeded(f"the snapshot {name} nests deeper than the limit of {MAX_NESTING}", _TAKE_AGAIN) from None
    except json.JSONDecodeError as error:
        problem = "cut short" if is_cut_short(error) else "not valid JSON"
        raise damaged(name, f"it is {problem} at line {error.lineno}") from None
    except ValueError:
        raise damaged(name, "it holds a number of thousands of digits") from None
    if not intact:
        raise damaged(name, "its contents do not match its digest, so it was edited or corrupted")
    if _OPENING.search(text, end):
        raise Unreadable(f"{name} holds more than one snapshot", "Give each a file of its own.")
    captured: Json = envelope["captured"]
    if type(captured) is not dict:
        raise damaged(name, "it holds no capture")
    if version == FORMAT:
        return captured
    from dpctl.snapshot.format_1 import migrated

    try:
        return migrated(captured)
    except (LookupError, TypeError, AttributeError, ValueError, DpctlError) as error:
        raise malformed(name, error) from None


def malformed(name: str, error: Exception) -> Damaged:
    return damaged(name, f"a part is missing or malformed ({str(error)[:160]})")


def damaged(name: str, why: str) -> Damaged:
    return Damaged(f"the snapshot {name} is damaged: {why}", _TAKE_AGAIN)


def too_large(name: str) -> LimitExceeded:
    return LimitExceeded(
        f"{name} is over the limit of {MAX_SNAPSHOT_BYTES >> 20} MiB for a snapshot or a log, unpacked",
        "Check the path, or keep a log's end.",
    )


def _foreign(name: str) -> NoSnapshot:
    return NoSnapshot(f"{name} is not a dpctl snapshot", "Take one with `dpctl snapshot FILE`.")


def _digest(captured: object) -> str:
    return "sha256:" + hashlib.sha256(json.dumps(captured, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
