"""From kubelet 1.37, a CPU or memory file holds its state twice.

The string `data` has all of it as JSON, signed by `dataChecksum`, and is all that those kubelets read. The top-level
keys repeat it without the pod-level entries, for older kubelets, which read nothing else.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from dpctl.checkpoint.checksum import Checksum, fnv1a
from dpctl.checkpoint.fields import Field, ShapeError, compact_json
from dpctl.model.frozen import frozen

_State = TypeVar("_State")


@frozen
class UnknownKey:
    """A key in `data` that dpctl does not know. A newer kubelet may."""

    path: str
    # Its name and its value as JSON. Both are None if it lies inside a known key.
    name: str | None = None
    value: str | None = None


@frozen
class DataString:
    checksum: Checksum
    # Why it does not parse.
    error: str | None = None
    unknown_keys: tuple[UnknownKey, ...] = ()


def has_data_string(document: Field) -> bool:
    """With both keys empty or absent, the kubelet reads the file as an older format."""
    text, checksum = document["data"].string(), document["dataChecksum"].integer()
    return bool(text or checksum)


def read_data_string(document: Field, parse: Callable[[Field], _State]) -> tuple[DataString, _State | None]:
    """The string's condition, and the state in it. That is None if damage has left only the top-level keys."""
    field = document["data"]
    checksum = Checksum(document["dataChecksum"].integer(), _checksum_of(field.string()))
    try:
        inner = field.embedded()
        state = parse(inner)
    except ShapeError as error:
        if checksum.valid:
            raise  # or the file would be shown as sound
        return DataString(checksum, str(error)), None
    return DataString(checksum, None, _unknown_keys(inner)), state


def encode_with_data_string(
    top_level: Mapping[str, Any], state: Mapping[str, Any], unknown_keys: Iterable[UnknownKey]
) -> bytes:
    kept = {key.name: json.loads(key.value) for key in unknown_keys if key.name is not None and key.value}
    text = compact_json({**state, **kept}).decode()
    return compact_json({**top_level, "data": text, "dataChecksum": _checksum_of(text)})


def _unknown_keys(inner: Field) -> tuple[UnknownKey, ...]:
    members = inner.value or {}
    keys = []
    for path in inner.unread_keys():
        name = path.removeprefix(f"{inner.path}.")
        if name in members:
            keys.append(UnknownKey(path, name, compact_json(members[name]).decode()))
        else:
            keys.append(UnknownKey(path))
    return tuple(keys)


def _checksum_of(text: str) -> int:
    return fnv1a(f"(string){text}")
