"""Values to JSON and back, by their fields and types.

Fractions are strings, as tools that reformat JSON round long numbers. Bytes are text where they can be, so that people
see what they are about to share. Keys that a type does not have are passed over: later releases add some.
"""

import base64
import math
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from enum import StrEnum
from functools import cache, partial
from typing import Any, TypeAlias

from dpctl import errors
from dpctl.errors import DpctlError

_Loader: TypeAlias = Callable[[Any], Any]
_NOUNS = {str: "a string", int: "a whole number", bool: "true or false", list: "a list", dict: "an object"}
# These names belong to the format. Any other error is saved as its nearest base.
_ERRORS: dict[str, type[DpctlError]] = {
    "Blocked": errors.Blocked,
    "CallFailed": errors.CallFailed,
    "ConnectionLost": errors.ConnectionLost,
    "Damaged": errors.Damaged,
    "DpctlError": errors.DpctlError,
    "InvalidConfiguration": errors.InvalidConfiguration,
    "InvalidRequest": errors.InvalidRequest,
    "LeftOut": errors.LeftOut,
    "LimitExceeded": errors.LimitExceeded,
    "NotFound": errors.NotFound,
    "NotListening": errors.NotListening,
    "NotServed": errors.NotServed,
    "PermissionDenied": errors.PermissionDenied,
    "ProtocolViolation": errors.ProtocolViolation,
    "Refused": errors.Refused,
    "TooOld": errors.TooOld,
    "Unreadable": errors.Unreadable,
    "Unresponsive": errors.Unresponsive,
}
_ERROR_NAMES: dict[type, str] = {kind: name for name, kind in _ERRORS.items()}
_ERROR_DETAILS: dict[type, tuple[str, ...]] = {errors.Blocked: ("path",), errors.CallFailed: ("status", "details")}


class WrongShape(ValueError):
    """`where` grows as the error passes up through the values that hold the wrong one."""

    def __init__(self, complaint: str, where: str = "") -> None:
        self.complaint, self.where = complaint, where

    def __str__(self) -> str:
        return f"{self.where.lstrip('.')} {self.complaint}"


def save_value(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return repr(value)
    if isinstance(value, bytes):
        return _save_bytes(value)
    if isinstance(value, DpctlError):
        return _save_error(value)
    if isinstance(value, Mapping):
        return {key: save_value(item) for key, item in value.items()}
    if is_dataclass(value) or hasattr(value, "_fields"):
        kind: Any = type(value)
        return {name: save_value(getattr(value, name)) for name in _required_by_field(kind)}
    return [save_value(item) for item in (sorted(value) if isinstance(value, frozenset) else value)]


def load_value(saved: Any, kind: Any, where: str) -> Any:
    """Raises WrongShape, naming the first value that does not fit the type."""
    return _within(where, _loader(kind), saved)


def _within(key: str | int, load: _Loader, saved: Any) -> Any:
    try:
        return load(saved)
    except WrongShape as error:
        error.where = (f"[{key}]" if isinstance(key, int) else f".{key[:60]}") + error.where
        raise


@cache
def _loader(kind: Any) -> _Loader:
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return _union_loader(inner)
    if origin in (Mapping, dict):
        return partial(_load_mapping, _loader(inner[1]))
    if origin is tuple and inner[-1] is not Ellipsis:
        return partial(_load_row, [_loader(each) for each in inner])
    if origin in (tuple, list, frozenset):
        return partial(_load_items, origin, _loader(inner[0]))
    if kind is Any:
        return lambda saved: saved
    if is_dataclass(kind) or hasattr(kind, "_fields"):
        return partial(_load_fields, kind)
    if issubclass(kind, StrEnum):
        return partial(_load_member, kind)
    special: dict[type, _Loader] = {float: _load_float, bytes: _load_bytes, DpctlError: _load_error}
    return special.get(kind) or partial(_require, kind)


def _union_loader(kinds: tuple[Any, ...]) -> _Loader:
    """For one type, with None or an error or both."""
    others = [each for each in kinds if each not in (types.NoneType, DpctlError)]
    load_other = _loader(others[0] if others else DpctlError)

    def load(saved: Any) -> Any:
        if saved is None and types.NoneType in kinds:
            return None
        is_error = isinstance(saved, dict) and DpctlError in kinds and isinstance(saved.get("error"), str)
        return _load_error(saved) if is_error else load_other(saved)

    return load


def _require(kind: type, saved: Any) -> Any:
    if type(saved) is not kind:
        raise WrongShape(f"should be {_NOUNS[kind]}")
    return saved


def _load_mapping(load: _Loader, saved: Any) -> dict[str, Any]:
    return {key: _within(key, load, item) for key, item in _require(dict, saved).items()}


def _load_items(collection: Any, load: _Loader, saved: Any) -> Any:
    return collection(_within(index, load, item) for index, item in enumerate(_require(list, saved)))


def _load_row(loaders: list[_Loader], saved: Any) -> tuple[Any, ...]:
    if len(_require(list, saved)) != len(loaders):
        raise WrongShape(f"should have {len(loaders)} items")
    return tuple(_within(index, load, saved[index]) for index, load in enumerate(loaders))


def _load_fields(kind: Any, saved: Any) -> Any:
    _require(dict, saved)
    values = {}
    for name, is_required in _required_by_field(kind).items():
        if name in saved:
            values[name] = _within(name, _loader(_types_of(kind)[name]), saved[name])
        elif is_required:
            raise WrongShape("is missing", f".{name}")
    return kind(**values)


@cache
def _required_by_field(kind: Any) -> dict[str, bool]:
    if is_dataclass(kind):
        return {each.name: each.default is MISSING and each.default_factory is MISSING for each in fields(kind)}
    return {name: name not in kind._field_defaults for name in kind._fields}


@cache
def _types_of(kind: Any) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def _load_member(kind: type[StrEnum], saved: Any) -> StrEnum:
    try:
        return kind(saved)
    except ValueError:
        raise WrongShape(f"should be one of {', '.join(sorted(kind))}") from None


def _load_float(saved: Any) -> float:
    try:
        # An int is a float too, and is saved as a number.
        if math.isfinite(number := float(saved if type(saved) is int else _require(str, saved))):
            return number
    except (ValueError, OverflowError):
        pass
    raise WrongShape("should be a number in a string")


def _save_bytes(data: bytes) -> dict[str, str]:
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def _load_bytes(saved: Any) -> bytes:
    texts = _load_mapping(_loader(str), saved)
    try:
        return texts["text"].encode() if "text" in texts else base64.b64decode(texts["base64"], validate=True)
    except (KeyError, ValueError):
        raise WrongShape("should be text or base64") from None


def _save_error(error: DpctlError) -> dict[str, str]:
    kind = next(kind for kind in type(error).__mro__ if kind in _ERROR_NAMES)
    details = {name: getattr(error, name) for name in _ERROR_DETAILS.get(kind, ())}
    return {"error": _ERROR_NAMES[kind], "cause": error.cause, "next_step": error.next_step, **details}


def _load_error(saved: Any) -> DpctlError:
    def text(name: str) -> Any:
        return load_value(_require(dict, saved).get(name), str, name)

    kind = _ERRORS.get(text("error"), DpctlError)
    return kind(text("cause"), text("next_step"), **{name: text(name) for name in _ERROR_DETAILS.get(kind, ())})
