"""YAML and JSON as plain values that remember their line. Every scalar stays text, so `1e3` keeps its spelling."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

from dpctl.errors import MAX_MANIFEST_BYTES, MAX_NESTING, LimitExceeded
from dpctl.text.json_text import TooDeep, decode_json, is_cut_short

_NULLS = ("", "~", "null", "Null", "NULL")
_NUMERAL = re.compile(r"[-+.0-9][-+.0-9a-fA-FoOxX_]{0,60}")
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
_BLANK = re.compile(r"\s*")
_JSON = re.compile(r'\s*(?:\[\s*)?\{\s*"')
_EXPANDED = " once its aliases are expanded"


class Numeral(str):
    """A manifest's scalar that YAML may take for a number, as `010` is without quotes."""


class Map(dict[str, "Value"]):
    def __init__(self) -> None:
        super().__init__()
        # Of each key; empty for JSON.
        self.lines: dict[str, int] = {}
        # For each key that was given again with another value, the values that lost.
        self.replaced: dict[str, list[Value]] = {}

    def put(self, key: str, value: "Value") -> None:
        if self.get(key, value) != value:
            self.replaced.setdefault(key, []).append(self[key])
        self[key] = value


Value: TypeAlias = Map | list["Value"] | str | None


class InputKind(NamedTuple):
    """What is being read, in the words that a refusal of its size needs."""

    noun: str
    next_step: str


MANIFEST = InputKind("a manifest", "Give just the pods in question.")
HOST_YAML = InputKind("YAML", "Check the path.")


class SyntaxKind(Enum):
    JSON_SYNTAX = auto()
    YAML_SYNTAX = auto()
    CONTROL_CHARACTER = auto()
    COLLECTION_AS_KEY = auto()


class Malformed(Exception):
    """For the caller to word. `begun_at` is the line where the broken construct starts."""

    def __init__(self, line: int, fault: SyntaxKind, detail: str, *, begun_at: int | None = None) -> None:
        self.line = line
        self.fault = fault
        self.detail = detail
        self.begun_at = begun_at or line


def parse(blocks: Sequence[tuple[int, str]], name: str, subject: InputKind) -> list[Value]:
    """Every document in the texts, each given with the lines before it. Raises Malformed or LimitExceeded."""
    size = sum(len(text) for _, text in blocks)
    if size > MAX_MANIFEST_BYTES:
        raise too_large(name, subject)
    documents = []
    for before, text in blocks:
        try:
            found, size = _documents(text, before, size, name, subject)
        except Malformed as error:
            raise Malformed(before + error.line, error.fault, error.detail, begun_at=before + error.begun_at) from None
        documents += found
    return documents


def _documents(text: str, before: int, size: int, name: str, subject: InputKind) -> tuple[list[Value], int]:
    """`size` is that of the whole file, with the aliases so far expanded. Its new value is returned too."""
    if not _JSON.match(text):
        return _yaml_documents(text, before, size, name, subject)
    try:
        return list(_json_documents(text, name)), size
    except Malformed as json_error:
        try:  # YAML's flow style can begin just as JSON does
            return _yaml_documents(text, before, size, name, subject)
        except Malformed:
            raise json_error from None


def _json_documents(text: str, name: str) -> Iterator[Value]:
    def as_map(pairs: list[tuple[str, Any]]) -> Map:
        members = Map()
        for key, value in pairs:
            members.put(key, str(value).lower() if isinstance(value, bool) else value)
        return members

    at = 0
    while (blank := _BLANK.match(text, at)) and (at := blank.end()) < len(text):
        try:
            value, at = decode_json(
                text, at, object_pairs_hook=as_map, parse_float=str, parse_int=str, parse_constant=str
            )
        except TooDeep:
            raise _too_deep(name) from None
        except json.JSONDecodeError as error:
            # An error at the very start is a stray word after a complete document.
            if error.pos > at and is_cut_short(error):
                raise Malformed(error.lineno, SyntaxKind.JSON_SYNTAX, "it is cut short") from None
            raise Malformed(error.lineno, SyntaxKind.JSON_SYNTAX, error.msg.removesuffix(" at").lower()) from None
        yield value


@dataclass
class _Open:
    """A mapping or list whose end is yet to come."""

    value: Map | list[Value]
    anchor: str | None
    size_before: int
    height: int = 1
    key: str | None = None
    # The keys whose values came from `<<`, which are there to be overridden.
    merged: set[str] = field(default_factory=set)


def _yaml_documents(text: str, before: int, size: int, name: str, subject: InputKind) -> tuple[list[Value], int]:
    """From the parser's events: PyYAML's own loaders recurse, and let aliases multiply without bound."""
    import yaml

    anchors: dict[str, tuple[Value, int, int]] = {}
    stack: list[_Open] = []
    documents = []
    for event in _events(text, name):
        line, start, end, height = event.start_mark.line + 1, event.start_mark.index, event.end_mark.index, 0
        value: Value
        if isinstance(event, yaml.CollectionStartEvent):
            opened = Map() if isinstance(event, yaml.MappingStartEvent) else list[Value]()
            stack.append(_Open(opened, event.anchor, size + start))
            if len(stack) > MAX_NESTING:
                raise _too_deep(name)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            done = stack.pop()
            value, height = done.value, done.height
            if done.anchor:
                anchors[done.anchor] = value, size + end - done.size_before, height
        elif isinstance(event, yaml.ScalarEvent):
            value = _scalar(event, subject)
            if event.anchor:
                anchors[event.anchor] = value, end - start, 0
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise Malformed(line, SyntaxKind.YAML_SYNTAX, f"no anchor &{event.anchor} comes before this alias")
            value, added, height = anchors[event.anchor]
            if (size := size + added) > MAX_MANIFEST_BYTES:
                raise too_large(name, subject, _EXPANDED)
            if len(stack) + height > MAX_NESTING:
                raise _too_deep(name)
        else:
            continue
        if stack:
            _add(stack[-1], value, before, line, height)
        else:
            documents.append(value)
    return documents, size


def _scalar(event: Any, subject: InputKind) -> str | None:
    if not event.style and event.value in _NULLS:
        return None
    if subject is MANIFEST and _NUMERAL.fullmatch(event.value):
        is_bare = not event.style and event.tag is None
        if is_bare or event.tag in _NUMBER_TAGS:
            return Numeral(event.value)
    text: str = event.value
    return text


def _events(text: str, name: str) -> Iterator[Any]:
    import yaml

    try:
        yield from yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in (error.problem or ""):  # libyaml's own limit, met while it looks ahead
            raise _too_deep(name) from None
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        begun_at = error.context_mark.line + 1 if error.context_mark else None
        problem = " ".join(filter(None, [error.problem, error.context]))
        raise Malformed(line, SyntaxKind.YAML_SYNTAX, problem, begun_at=begun_at) from None
    except yaml.YAMLError:
        control = re.search(r"[\0-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]", text)
        line = text.count("\n", 0, control.start() if control else 0) + 1
        raise Malformed(line, SyntaxKind.CONTROL_CHARACTER, "it has a control character") from None


def _add(parent: _Open, value: Value, before: int, line: int, height: int) -> None:
    parent.height = max(parent.height, height + 1)
    if isinstance(parent.value, list):
        parent.value.append(value)
    elif parent.key is None:
        if isinstance(value, Map | list):
            raise Malformed(line, SyntaxKind.COLLECTION_AS_KEY, "a mapping or list stands where a key belongs")
        parent.key = value or "null"
        parent.value.lines[parent.key] = before + line
    else:
        if parent.key == "<<":
            parent.merged |= _merge(parent.value, value)
        elif parent.key in parent.merged:
            parent.merged.remove(parent.key)
            parent.value[parent.key] = value
        else:
            parent.value.put(parent.key, value)
        parent.key = None


def _merge(target: Map, value: Value) -> set[str]:
    """Applies `<<` and returns the keys that it set. In Kubernetes, it overrides the keys above it."""
    sources = value if isinstance(value, list) else [value]
    merged: set[str] = set()
    for source in sources:
        if not isinstance(source, Map):
            continue
        for key in source:
            if key not in merged:
                merged.add(key)
                target.put(key, source[key])
                target.lines[key] = source.lines[key]
    return merged


def too_large(name: str, subject: InputKind, when: str = "") -> LimitExceeded:
    cause = f"{name} is over the limit of {MAX_MANIFEST_BYTES >> 20} MiB for {subject.noun}{when}"
    return LimitExceeded(cause, subject.next_step)


def _too_deep(name: str) -> LimitExceeded:
    return LimitExceeded(f"{name} nests deeper than the limit of {MAX_NESTING}", "Check the path.")
