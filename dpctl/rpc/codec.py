"""A strict protobuf decoder for the generated classes.

betterproto2's own accepts truncated messages and wrong wire types, and is slow on long lists.
This one covers the field types that protos/ uses; encoding stays with betterproto2.
"""

import contextlib
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

from betterproto2 import Message

from dpctl.errors import MAX_NESTING
from dpctl.model.devices import ListedDevice, Numa
from dpctl.proto.v1beta1 import Device, ListAndWatchResponse

_M = TypeVar("_M", bound=Message)
DeviceList: TypeAlias = tuple[ListedDevice, ...]

_VARINT, _FIXED64, _BYTES, _GROUP_START, _GROUP_END, _FIXED32 = range(6)
_FIRST_FIELD_BYTES = 1 << 3 | _BYTES
_PART = 64 << 10
_INTEGERS: dict[str, Callable[[int], int]] = {
    "bool": bool,
    "uint64": int,
    "int64": lambda raw: raw - (raw >> 63 << 64),
    "int32": lambda raw: (raw & 0x7FFFFFFF) - (raw & 0x80000000),
}


class DecodeError(ValueError):
    pass


class _Field(NamedTuple):
    name: str
    type: str
    repeated: bool
    message_class: Any


def decode(data: bytes, message_class: type[_M]) -> _M:
    """Raises DecodeError."""
    message = message_class()
    with _faults_named():
        _merge(message, data)
    return message


def decode_in_parts(data: bytes, message_class: type[_M]) -> Iterator[_M]:
    """For a long message of repeated fields, whose objects would fill a small pod if they were all made at once."""
    start = at = 0
    while start < len(data):
        with _faults_named():
            while at < min(start + _PART, len(data)):
                number, wire_type, at = _tag(data, at)
                at = _skip(data, at, number, wire_type, depth=0)
        yield decode(data[start:at], message_class)
        start = at


def decode_devices(data: bytes) -> DeviceList:
    """A ListAndWatchResponse. Slices out each ID, and decodes what follows it once for all that share those bytes."""
    tails: dict[bytes, tuple[str, Numa] | None] = {}
    devices, at, end = [], 0, len(data)
    make = tuple.__new__  # twice as fast as calling the class
    with _faults_named():
        while at < end and data[at] == _FIRST_FIELD_BYTES:
            # The usual device starts with four bytes: its tag and size, then those of its ID.
            tail = None
            if at + 4 <= end and (size := data[at + 1]) < 0x80 and data[at + 2] == _FIRST_FIELD_BYTES:
                cut, stop = at + 4 + data[at + 3], at + 2 + size
                if cut <= stop <= end and (tail := tails.get(rest := data[cut:stop])) is None:
                    tail = tails[rest] = _device_tail(rest)
            if tail is None:
                body, at = _chunk(data, at + 1)
                devices.append(_listed(decode(body, Device)))
            else:
                devices.append(make(ListedDevice, (data[at + 4 : cut].decode(), tail[0], tail[1])))
                at = stop
    return (*devices, *map(_listed, decode(data[at:], ListAndWatchResponse).devices))


def _device_tail(rest: bytes) -> tuple[str, Numa] | None:
    """None if these bytes set the ID again, which overrides the first."""
    untouched = "\ud800"  # no UTF-8 decodes to this
    device = Device(id=untouched)
    _merge(device, rest)
    return _listed(device)[1:] if device.id == untouched else None


def _listed(device: Device) -> ListedDevice:
    numa = None if device.topology is None else tuple(sorted({node.id for node in device.topology.nodes}))
    return ListedDevice(device.id, device.health, numa)


@contextlib.contextmanager
def _faults_named() -> Iterator[None]:
    try:
        yield
    except IndexError:
        raise DecodeError("it ends in the middle of a number") from None
    except UnicodeDecodeError:
        raise DecodeError("a string is not UTF-8") from None


@cache
def _fields(message_class: Any) -> dict[int, _Field]:
    meta = message_class._betterproto
    return {
        field.number: _Field(name, field.proto_type, field.repeated, meta.cls_by_field[name])
        for name, field in meta.meta_by_field_name.items()
    }


def _merge(message: Message, data: bytes) -> None:
    fields, values, at, end = _fields(message.__class__), message.__dict__, 0, len(data)
    while at < end:
        if 8 <= (tag := data[at]) < 0x80:  # nearly always
            number, wire_type, at = tag >> 3, tag & 7, at + 1
        else:
            number, wire_type, at = _tag(data, at)
        field = fields.get(number)
        if field is None:
            at = _skip(data, at, number, wire_type, depth=0)
            continue
        name, kind, repeated, message_class = field
        value: Any
        if wire_type == _VARINT and kind in _INTEGERS:
            raw, at = _varint(data, at)
            value = _INTEGERS[kind](raw)
        elif wire_type != _BYTES or (kind in _INTEGERS and not repeated):
            raise DecodeError(f"field {name} has the wrong wire type")
        else:
            chunk, at = _chunk(data, at)
            if kind == "string":
                value = chunk.decode()
            elif kind in _INTEGERS:
                values[name].extend(map(_INTEGERS[kind], _packed(chunk)))
                continue
            else:
                # A singular message that is sent in parts adds up.
                earlier = values[name] if kind == "message" and not repeated else None
                value = message_class() if earlier is None else earlier
                _merge(value, chunk)
        if kind == "map":
            values[name][value.key] = value.value
        elif repeated:
            values[name].append(value)
        else:
            values[name] = value


def _varint(data: bytes, at: int) -> tuple[int, int]:
    if (value := data[at]) < 0x80:
        return value, at + 1
    value = 0
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & 0xFFFFFFFFFFFFFFFF, at
    raise DecodeError("a number is longer than ten bytes")


def _tag(data: bytes, start: int) -> tuple[int, int, int]:
    tag, at = _varint(data, start)
    if not 8 <= tag < 1 << 32 or at - start > 5:
        raise DecodeError("a field number is out of range")
    return tag >> 3, tag & 7, at


def _chunk(data: bytes, at: int) -> tuple[bytes, int]:
    if (length := data[at]) < 0x80 and (end := at + 1 + length) <= len(data):  # nearly always
        return data[at + 1 : end], end
    length, at = _varint(data, at)
    end = _advance(data, at, length)
    return data[at:end], end


def _advance(data: bytes, at: int, length: int) -> int:
    if at + length > len(data):
        raise DecodeError("it ends in the middle of a field")
    return at + length


def _packed(data: bytes) -> list[int]:
    numbers, at = [], 0
    while at < len(data):
        number, at = _varint(data, at)
        numbers.append(number)
    return numbers


def _skip(data: bytes, at: int, number: int, wire_type: int, depth: int) -> int:
    """Passes over a field from a newer API."""
    if wire_type == _VARINT:
        return _varint(data, at)[1]
    if wire_type == _BYTES:
        return _chunk(data, at)[1]
    if wire_type in (_FIXED32, _FIXED64):
        return _advance(data, at, 4 if wire_type == _FIXED32 else 8)
    if wire_type != _GROUP_START:
        raise DecodeError(f"field {number} has an invalid wire type")
    if depth >= MAX_NESTING:
        raise DecodeError(f"it nests deeper than the limit of {MAX_NESTING}")
    while True:
        inner, inner_type, at = _tag(data, at)
        if (inner, inner_type) == (number, _GROUP_END):
            return at
        at = _skip(data, at, inner, inner_type, depth + 1)
