"""Evaluates a selector with cel-python, which is slow to import and may be absent.

Only what is known to behave as in the scheduler is evaluated. Anything else raises Undecided.
"""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import celpy
from celpy.celparser import CELParseError
from celpy.celtypes import BoolType, IntType, MapType, StringType
from celpy.evaluation import CELEvalError

from dpctl.admission.claims.cel_functions import FUNCTIONS, Failure, Unmodelled, quantity, semver
from dpctl.admission.claims.undecided import SelectorError, Undecided
from dpctl.model.api import ApiObject
from dpctl.model.published import Published

_MOST_KEPT = 512
_MACROS = ("all", "exists")
# The others are methods. cel-python would take either kind in either form, and the API server does not.
_GLOBALS = ("has", "int", "string", "quantity", "semver")
_EITHER_FORM = ("size", "matches")
# cel-python's has() hides every error in its argument, and not only the absence of the last field.
_SAFE_FOR_HAS = re.compile(r"""device\.(?:attributes|capacity)\[(?:'[^']*'|"[^"]*"|device\.driver)\]\.\w+""")
_MISSING_MEMBER = re.compile(r"no such member in mapping: '(.*)'")
_TYPES: dict[str, Callable[[Any], object]] = {"int": IntType, "bool": BoolType, "string": StringType, "version": semver}


class Selector:
    def __init__(self, expression: str) -> None:
        environment = celpy.Environment()
        try:
            tree = environment.compile(expression)
        except CELParseError as error:
            raise Undecided(f"cel-python cannot parse it at line {error.line}, column {error.column}") from None
        nodes = list(tree.iter_subtrees())
        for node in nodes:
            _check(node, expression)
        # In steps of the search. A macro runs its body for each item of a list.
        self.cost: int = len(nodes) * (1 + len(nodes) // 50 if any(map(_is_macro, nodes)) else 1) // 4
        self._program = environment.program(tree, FUNCTIONS)
        self._fields = [name for name in ("attributes", "capacity", "allowMultipleAllocations") if name in expression]
        # By all that it can see of a device. Most classes look only at the driver, which a whole fleet has in common.
        self._results: dict[str, bool] = {}

    def matches(self, device: Published) -> bool:
        """Raises SelectorError or Undecided."""
        seen = repr([device.key[0], *map(device.entry.get, self._fields)])
        if seen not in self._results:
            if len(self._results) >= _MOST_KEPT:
                self._results.clear()
            self._results[seen] = self._evaluate(device)
        return self._results[seen]

    def _evaluate(self, device: Published) -> bool:
        try:
            result = self._program.evaluate({"device": _as_value(device)})
        except CELEvalError as error:
            raise _meaning_of(error) from None
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise Undecided(f"cel-python fails on it with {type(error).__name__}") from None
        if not isinstance(result, BoolType):
            raise SelectorError("the result is not true or false")
        return bool(result)


@functools.lru_cache(maxsize=256)
def compiled(expression: str) -> Selector:
    return Selector(expression)


def _is_macro(node: Any) -> bool:
    return bool(node.data == "member_dot_arg" and node.children[1] in _MACROS)


def _check(node: Any, expression: str) -> None:
    if node.data in ("member_object", "dot_ident", "dot_ident_arg", "map_lit"):
        raise Undecided("it builds a map or an object, or has a name that starts with a dot")
    if _is_macro(node):
        if sum(map(_is_macro, node.iter_subtrees())) > 1:
            raise Undecided("it nests all() or exists()")
    elif node.data == "member_dot_arg":
        if (name := node.children[1]) not in FUNCTIONS or name in _GLOBALS:
            raise Undecided(f"it calls .{name}()")
    elif node.data == "ident_arg":
        if (name := node.children[0]) not in (*_GLOBALS, *_EITHER_FORM):
            raise Undecided(f"it calls {name}()")
        call = "".join(expression[node.meta.start_pos : node.meta.end_pos].split())
        if name == "has" and not _SAFE_FOR_HAS.fullmatch(call[len("has(") : -1]):
            raise Undecided("it applies has() to something other than an attribute or a capacity")


def _meaning_of(error: CELEvalError) -> Exception:
    text = str(error.args[0])
    if isinstance(error, Failure):
        return SelectorError(text)
    if missing := _MISSING_MEMBER.fullmatch(text):
        return SelectorError(f"no such key: {missing[1]}")
    if text == "no such key":
        return SelectorError(f"no such key: {error.args[2][0]}")
    return Undecided(f"cel-python reports: {text.partition(' (in activation')[0][:80]}")


class _Domains(MapType):
    def __missing__(self, _: object) -> MapType:
        """To the scheduler, a domain that the device lacks is empty."""
        return MapType()


def _as_value(device: Published) -> MapType:
    driver, entry = device.key[0], device.entry
    attributes = {name: _attribute(name, typed) for name, typed in entry.get("attributes", {}).items()}
    capacity = {name: quantity(each.get("value", "")) for name, each in entry.get("capacity", {}).items()}
    fields: dict[Any, Any] = {
        "driver": StringType(driver),
        "allowMultipleAllocations": BoolType(entry.get("allowMultipleAllocations", False)),
        "attributes": _by_domain(attributes, driver),
        "capacity": _by_domain(capacity, driver),
    }
    return MapType({StringType(name): value for name, value in fields.items()})


def _attribute(name: str, typed: ApiObject) -> object:
    return next((_TYPES[kind](value) for kind, value in typed.items()), Unmodelled(name))


def _by_domain(values: Mapping[str, object], driver: str) -> MapType:
    domains: Any = _Domains()
    for qualified, value in values.items():
        domain, _, name = qualified.rpartition("/")
        domains.setdefault(StringType(domain or driver), MapType())[StringType(name)] = value
    result: MapType = domains
    return result
