"""Every code that `doctor` can give, gathered from the modules of checks."""

from collections.abc import Collection
from typing import Any

from dpctl.doctor.checks import (
    access,
    allocations,
    claims,
    configuration,
    drivers,
    expectations,
    faults,
    hardware,
    holders,
    kubelet,
    links,
    lists,
    resources,
    sockets,
    state_files,
    topology,
    uncounted,
    users,
)
from dpctl.doctor.entry import Entry, Explanation
from dpctl.doctor.peers import NODE_DIFFERS
from dpctl.errors import InvalidRequest
from dpctl.sources.source import Source, with_forerunners
from dpctl.sources.versions import VERSIONS
from dpctl.state.join import NODE
from dpctl.subjects.api.sources import API_OBJECTS

_MODULES = (
    access,
    allocations,
    claims,
    configuration,
    drivers,
    expectations,
    faults,
    hardware,
    holders,
    kubelet,
    links,
    lists,
    resources,
    sockets,
    state_files,
    topology,
    uncounted,
    users,
)
_ENTRIES = [value for module in _MODULES for value in vars(module).values() if isinstance(value, Entry)]

# By code, in the order of their ranks.
CATALOGUE = {entry.code: entry for entry in sorted(_ENTRIES, key=lambda entry: entry.rank)}
# Each code's usual severity.
CODES = {code: entry.severity for code, entry in CATALOGUE.items()}
# Those, and the one code that is about several nodes.
EXPLANATIONS = {
    **{code: Explanation(code, e.severity, e.means, e.remedy, e.must_last) for code, e in CATALOGUE.items()},
    NODE_DIFFERS.code: NODE_DIFFERS,
}


def check_codes(ignore: Collection[str]) -> None:
    """Raises unless each is a code, or CODE=SUBJECT."""
    for code in (each.partition("=")[0] for each in ignore):
        if code not in EXPLANATIONS:
            raise InvalidRequest(f"doctor has no code {code!r}", _advice_for(code))


def _advice_for(unknown: str) -> str:
    from difflib import get_close_matches

    words = set(unknown.split("-"))
    akin = [code for code in EXPLANATIONS if words.intersection(code.split("-"))]
    if nearest := get_close_matches(unknown, EXPLANATIONS, 1, 0.75) or get_close_matches(unknown, akin, 1, 0):
        return f"Did you mean {nearest[0]}?"
    return "docs/codes.md lists them. Other commands' findings are in those commands' pages."


def all_sources() -> set[Source[Any]]:
    return with_forerunners([*NODE, API_OBJECTS, VERSIONS, *(each for entry in _ENTRIES for each in entry.sources)])
