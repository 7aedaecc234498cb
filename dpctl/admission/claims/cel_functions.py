"""Kubernetes' functions for selectors, and the operators where cel-python departs from the scheduler's CEL.

Each returns a Failure where the scheduler would fail too, and raises Undecided where that is not known.
"""

import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from celpy.celtypes import BoolType, DoubleType, IntType, ListType, MapType, StringType, UintType
from celpy.evaluation import CELEvalError, base_functions

from dpctl.admission.claims.undecided import Undecided
from dpctl.model.frozen import frozen
from dpctl.model.quantity import parse_quantity

_NUMBER = "(0|[1-9][0-9]{0,17})"
_LABELS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_SEMVER = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_LABELS}))?(?:\+{_LABELS})?")
_Function = Callable[..., Any]


class Failure(CELEvalError):
    """A run-time error in the scheduler's words. As a value, `||` and `&&` can still pass over it."""


@frozen
class Quantity:
    rank: Fraction


@frozen
class Semver:
    # The three numbers, whether it is a release, and the labels of a pre-release.
    rank: tuple[Any, ...]


@frozen
class Unmodelled:
    """An attribute of a type that is newer than dpctl, such as a list."""

    name: str


def quantity(text: str) -> Quantity:
    try:
        if text == text.strip():
            return Quantity(parse_quantity(text))
    except ValueError:
        pass
    raise Undecided(f"{str(text)[:40]!r} is not a quantity such as 80Gi")


def semver(text: str) -> Semver:
    if not (match := _SEMVER.fullmatch(text)):
        raise Undecided(f"{str(text)[:40]!r} is not a version such as 1.2.3")
    labels = match[4].split(".") if match[4] else []
    ranks = tuple((0, int(each), "") if each.isdecimal() else (1, 0, each) for each in labels)
    return Semver((int(match[1]), int(match[2]), int(match[3]), not labels, ranks))


def _kind(value: object) -> type:
    """Numbers of all three types compare with one another."""
    if isinstance(value, Unmodelled):
        raise Undecided(f"the attribute {value.name} is of a type that dpctl does not know")
    if isinstance(value, IntType | UintType | DoubleType):
        return float
    for kind in (BoolType, str, Quantity, Semver, ListType, MapType):
        if isinstance(value, kind):
            return kind
    raise Undecided(f"it has a value of the type {type(value).__name__}")


def _plain(value: Any) -> Any:
    """Without cel-python's own comparisons, which refuse mixed types."""
    if isinstance(value, ListType | MapType):
        raise Undecided("it compares whole lists or maps")
    if isinstance(value, Quantity | Semver):
        return value.rank
    return next(kind(value) for kind in (str, int, float) if isinstance(value, kind))


def _no_overload() -> Failure:
    return Failure("no such overload")


def _strict(function: _Function) -> _Function:
    """The first error among the arguments is the result."""

    def call(*values: Any) -> Any:
        for value in values:
            if isinstance(value, CELEvalError):
                return value
        return function(*values)

    return call


def _equal(left: Any, right: Any) -> Any:
    """`index == '0'` is false on an integer, but a version or a quantity on the left refuses any other type."""
    if _kind(left) is _kind(right):
        return BoolType(_plain(left) == _plain(right))
    return _no_overload() if isinstance(left, Quantity | Semver) else BoolType(False)


def _is_equal(left: Any, right: Any) -> bool:
    result = _equal(left, right)
    return isinstance(result, BoolType) and bool(result)


def _ordering(compare: _Function) -> _Function:
    def call(left: Any, right: Any) -> Any:
        if _kind(left) is not _kind(right) or _kind(left) not in (float, str, BoolType):
            return _no_overload()
        return BoolType(compare(_plain(left), _plain(right)))

    return call


def _member(item: Any, container: Any) -> Any:
    if _kind(container) not in (ListType, MapType):
        return _no_overload()
    return BoolType(any(_is_equal(item, each) for each in container))


def _logical(decisive: bool) -> _Function:
    def call(*values: Any) -> Any:
        if any(isinstance(each, BoolType) and bool(each) == decisive for each in values):
            return BoolType(decisive)
        others = [each for each in values if not isinstance(each, BoolType)]
        if not others:
            return BoolType(not decisive)
        return others[0] if isinstance(others[0], CELEvalError) else _no_overload()

    return call


def _choose(condition: Any, then: Any, otherwise: Any) -> Any:
    if isinstance(condition, BoolType):
        return then if condition else otherwise
    return condition if isinstance(condition, CELEvalError) else _no_overload()


def _arithmetic(name: str) -> _Function:
    def call(left: Any, right: Any) -> Any:
        if isinstance(left, str) and isinstance(right, str) and name == "_+_":
            return StringType(str(left) + str(right))
        if isinstance(left, IntType) and isinstance(right, IntType):
            return base_functions[name](left, right)
        raise Undecided("it does arithmetic on something other than integers")

    return call


def _typed(function: _Function, *signatures: tuple[type, ...]) -> _Function:
    def call(*values: Any) -> Any:
        if all(len(each) != len(values) for each in signatures):
            raise Undecided("it calls a function with arguments that dpctl does not know")
        kinds = tuple(IntType if isinstance(each, IntType) else _kind(each) for each in values)
        return function(*values) if kinds in signatures else _no_overload()

    return call


def _ranking(result: _Function) -> _Function:
    return _typed(lambda left, right: result(left.rank, right.rank), (Quantity, Quantity), (Semver, Semver))


def _as_int(value: Any) -> Any:
    if isinstance(value, IntType) or (isinstance(value, str) and re.fullmatch("-?[0-9]{1,18}", value)):
        return IntType(int(_plain(value)))
    raise Undecided("it converts something other than digits to an integer")


def _as_string(value: Any) -> Any:
    if isinstance(value, IntType | str):
        return StringType(str(_plain(value)))
    raise Undecided("it converts something other than an integer to a string")


def _whole(amount: Quantity) -> Any:
    # Whether a larger one converts depends on how it was spelt.
    if amount.rank.denominator > 1 or abs(amount.rank) >= 1 << 40:
        raise Undecided("it converts a fraction or a very large quantity to an integer")
    return IntType(int(amount.rank))


def _substring(text: str, start: int, end: int | None = None) -> Any:
    first, last = int(start), len(text) if end is None else int(end)
    if not 0 <= first <= last <= len(text):
        return Failure("index out of range")
    return StringType(str(text)[first:last])


def _sum(sign: int) -> _Function:
    def call(left: Quantity, right: Any) -> Quantity:
        return Quantity(left.rank + sign * (right.rank if isinstance(right, Quantity) else int(right)))

    return _typed(call, (Quantity, Quantity), (Quantity, IntType))


_STRICT: dict[str, _Function] = {
    "_==_": _equal,
    "_!=_": lambda left, right: BoolType(not _is_equal(left, right)),
    "_<_": _ordering(operator.lt),
    "_<=_": _ordering(operator.le),
    "_>_": _ordering(operator.gt),
    "_>=_": _ordering(operator.ge),
    "_in_": _member,
    "!_": _typed(lambda value: BoolType(not value), (BoolType,)),
    **{name: _arithmetic(name) for name in ("_+_", "_-_", "_*_", "_/_", "_%_")},
    "int": _as_int,
    "string": _as_string,
    "size": _typed(lambda value: IntType(len(value)), (str,), (ListType,), (MapType,)),
    **{name: _typed(base_functions[name], (str, str)) for name in ("contains", "startsWith", "endsWith", "matches")},
    "lowerAscii": _typed(lambda text: StringType(text.encode().lower().decode()), (str,)),
    "upperAscii": _typed(lambda text: StringType(text.encode().upper().decode()), (str,)),
    "substring": _typed(_substring, (str, IntType), (str, IntType, IntType)),
    "quantity": _typed(quantity, (str,)),
    "semver": _typed(semver, (str,)),
    "compareTo": _ranking(lambda left, right: IntType((left > right) - (left < right))),
    "isGreaterThan": _ranking(lambda left, right: BoolType(left > right)),
    "isLessThan": _ranking(lambda left, right: BoolType(left < right)),
    "asInteger": _typed(_whole, (Quantity,)),
    "add": _sum(1),
    "sub": _sum(-1),
    "major": _typed(lambda version: IntType(version.rank[0]), (Semver,)),
    "minor": _typed(lambda version: IntType(version.rank[1]), (Semver,)),
    "patch": _typed(lambda version: IntType(version.rank[2]), (Semver,)),
}
FUNCTIONS: dict[str, _Function] = {
    **{name: _strict(function) for name, function in _STRICT.items()},
    "_||_": _logical(True),
    "_&&_": _logical(False),
    "_?_:_": _choose,
}
