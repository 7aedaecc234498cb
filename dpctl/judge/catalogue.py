"""Every check and every source, gathered from the subjects' modules, and every code of every command."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

from dpctl.errors import InvalidRequest
from dpctl.judge.entry import Entry
from dpctl.model.findings import Explanation
from dpctl.node.join import NODE
from dpctl.reading.source import Source, with_forerunners
from dpctl.subjects import MARKING_DEVICES, OTHERS, STOPPING_PODS
from dpctl.subjects.api.sources import API_OBJECTS

_T = TypeVar("_T")
_ALL = (*MARKING_DEVICES, *STOPPING_PODS, *OTHERS)


@cache
def all_checks() -> Mapping[str, Entry]:
    """By code, in the order of their ranks."""
    return _by_code(_declared(Entry, _ALL))


@cache
def device_checks() -> Mapping[str, Entry]:
    """Those that mark devices."""
    return _by_code([entry for entry in _declared(Entry, MARKING_DEVICES) if entry.marks_device])


@cache
def new_pod_checks() -> Mapping[str, Entry]:
    """Those that mark devices, and those that stop pods."""
    return _by_code([*device_checks().values(), *(each for each in _declared(Entry, STOPPING_PODS) if each.stops_pods)])


def all_sources() -> set[Source[Any]]:
    return with_forerunners([*sources_for_diagnosis(), *_declared(Source, _ALL)])


def sources_for_diagnosis() -> set[Source[Any]]:
    named = (each for entry in all_checks().values() for each in (*entry.sources, *entry.consults))
    return with_forerunners([*NODE, API_OBJECTS, *named])


def sources_for_devices() -> set[Source[Any]]:
    """What shows a node's devices, their holders and their troubles."""
    return with_forerunners([*NODE, *(each for entry in device_checks().values() for each in entry.sources)])


def sources_for_new_pods() -> set[Source[Any]]:
    """With what shows whether a new pod could use the devices."""
    return with_forerunners([*NODE, *(each for entry in new_pod_checks().values() for each in entry.sources)])


def _declared(kind: type[_T], modules: Sequence[str]) -> list[_T]:
    return [each for name in modules for each in vars(import_module(name)).values() if isinstance(each, kind)]


def _by_code(entries: Sequence[Entry]) -> dict[str, Entry]:
    return {entry.code: entry for entry in sorted(entries, key=lambda entry: entry.rank)}


@cache
def codes_by_command() -> Mapping[str, Sequence[Explanation]]:
    """A code that several commands give stands under one of them."""
    from dpctl.judge.codes import allocate, conform, describe, fit, job, verify
    from dpctl.judge.peers import NODE_DIFFERS

    own = [Explanation(e.code, e.severity, e.means, e.remedy, e.must_last) for e in all_checks().values()]
    return {
        "doctor": [*own, NODE_DIFFERS],
        "describe pod": describe.CODES,
        "describe job": job.CODES,
        "fit": fit.CODES,
        "allocate": allocate.CODES,
        "checkpoint verify": verify.CODES,
        "conform": conform.CODES,
    }


def explanations() -> dict[str, Explanation]:
    return {each.code: each for codes in codes_by_command().values() for each in codes}


def explanation_of(code: str) -> Explanation:
    known = explanations()
    if code not in known:
        raise InvalidRequest(f"dpctl has no code {code!r}", _advice_for(code, known))
    return known[code]


def check_ignored(ignore: Collection[str]) -> None:
    """Raises unless each is one of doctor's codes, or CODE=SUBJECT."""
    for code in (each.partition("=")[0] for each in ignore):
        known = [each.code for each in codes_by_command()["doctor"]]
        if code in explanations() and code not in known:
            raise InvalidRequest(f"{code} is not one of doctor's codes, so it cannot be ignored", "Leave it out.")
        if code not in known:
            raise InvalidRequest(f"doctor has no code {code!r}", _advice_for(code, known))


def _advice_for(unknown: str, known: Collection[str]) -> str:
    from difflib import get_close_matches

    words = set(unknown.split("-"))
    akin = [code for code in known if words.intersection(code.split("-"))]
    if nearest := get_close_matches(unknown, known, 1, 0.75) or get_close_matches(unknown, akin, 1, 0):
        return f"Did you mean {nearest[0]}?"
    return "docs/codes.md lists them."
