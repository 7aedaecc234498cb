"""Reads parsed JSON by Go's rules, so that a file means here what it means to the kubelet."""

import base64
import json
import re
from typing import Any

from dpctl.errors import MAX_NESTING
from dpctl.text.json_text import TooDeep, check_depth

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false", type(None): "null"}
# Go adds a repeated map to the earlier one, where Python would replace it.
_MAP_KEYS = {"data", "registereddevices", "deviceids", "entries", "podentries", "machinestate", "memorymap"}


class ShapeError(ValueError):
    pass


class Field:
    """A JSON value and the path to it. As in Go, null reads as zero, or as None for a list or a map."""

    __slots__ = ("_members", "_unread", "path", "present", "value")

    def __init__(self, value: Any, path: str = "", *, present: bool = True, parent: "Field | None" = None) -> None:
        self.value, self.path, self.present = value, path, present
        self._members: dict[str, Any] | None = None
        # For the whole document, by path: the keys of each struct that nobody has asked for.
        self._unread: dict[str, dict[str, str]] = parent._unread if parent else {}

    def __getitem__(self, name: str) -> "Field":
        """A struct's field: the name's case does not matter, and the last mention wins."""
        if self._members is None:
            members = self._expect(dict) or {}
            self._members = {key.lower(): value for key, value in members.items()}
            self._unread.setdefault(self.path, {key.lower(): key for key in members})
        key, path = name.lower(), f"{self.path}.{name}".lstrip(".")
        self._unread[self.path].pop(key, None)
        return Field(self._members.get(key), path, present=key in self._members, parent=self)

    def unread_keys(self) -> tuple[str, ...]:
        """Once a document has been parsed, those that the kubelet would ignore."""
        return tuple(f"{path}.{key}".lstrip(".") for path, keys in self._unread.items() for key in keys.values())

    def string(self) -> str:
        return _text(self._expect(str) or "")

    def strings(self) -> tuple[str, ...] | None:
        if (values := self._expect(list)) is None:
            return None
        if all(type(value) is str and value.isascii() for value in values):
            return tuple(values)
        return tuple(item.string() for item in self.items() or ())

    def integer(self, *, signed: bool = False) -> int:
        value = 0 if self.value is None else self.value
        lowest = -(1 << 63) if signed else 0
        if type(value) is not int or not lowest <= value < lowest + (1 << 64):
            raise self.error(f"should be a {'' if signed else 'non-negative '}whole number, not {str(value)[:40]!r}")
        return value

    def base64(self) -> bytes | None:
        if self.value is None:
            return None
        text = self.string().replace("\r", "").replace("\n", "")
        try:
            return base64.b64decode(text, validate=True)
        except ValueError:
            raise self.error("is not base64") from None

    def integers(self) -> tuple[int, ...] | None:
        items = self.items()
        return None if items is None else tuple(item.integer(signed=True) for item in items)

    def embedded(self) -> "Field":
        """The JSON that this string holds."""
        text = self.string()
        try:
            value = json.loads(text, object_pairs_hook=merged_as_in_go, parse_constant=int)
            check_depth(value)
        except (TooDeep, RecursionError):
            raise self.error(f"nests deeper than the limit of {MAX_NESTING}") from None
        except ValueError as error:
            raise self.error(f"does not hold valid JSON: {error}") from None
        return Field(value, self.path)

    def required(self) -> "Field":
        if self.value is None:
            raise self.error("should be an object, not null")
        return self

    def preset_map(self) -> dict[str, "Field"] | None:
        """For a map that the kubelet makes before it loads the file: absent is empty, where null is nil."""
        return self.by_name() if self.present else {}

    def items(self) -> list["Field"] | None:
        values = self._expect(list)
        return (
            None
            if values is None
            else [Field(value, f"{self.path}[{i}]", parent=self) for i, value in enumerate(values)]
        )

    def by_name(self) -> dict[str, "Field"] | None:
        values = self._expect(dict)
        if values is None:
            return None
        return {_text(key): Field(value, f'{self.path}["{key}"]', parent=self) for key, value in values.items()}

    def by_number(self) -> dict[int, "Field"] | None:
        if (values := self.by_name()) is None:
            return None
        for key in values:
            if not re.fullmatch(r"[+-]?[0-9]{1,18}", key):
                raise self.error(f"has the key {key[:40]!r} where a NUMA node's number belongs")
        return {int(key): value for key, value in values.items()}

    def error(self, problem: str) -> ShapeError:
        return ShapeError(f"{self.path} {problem}")

    def _expect(self, kind: type) -> Any:
        if self.value is None or type(self.value) is kind:
            return self.value
        raise self.error(f"should be {_KINDS[kind]}, not {_KINDS.get(type(self.value), 'a number')}")


def merged_as_in_go(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        members = {}
        for key, value in pairs:
            if key.lower() in _MAP_KEYS and isinstance(value, dict) and isinstance(members.get(key), dict):
                members[key].update(value)
            else:
                members[key] = value
    return members


def compact_json(document: object) -> bytes:
    """One line, as the kubelet writes it."""
    return json.dumps(document, separators=(",", ":")).encode()


def _text(value: str) -> str:
    return value if value.isascii() else _LONE_SURROGATE.sub("\ufffd", value)
