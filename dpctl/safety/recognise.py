"""Which families a plugin may belong to, from what is known without calling it."""

import base64
import posixpath
import re
from collections.abc import Sequence

from dpctl.model.frozen import frozen
from dpctl.vendors.known import FAMILIES
from dpctl.vendors.vendor import Family

_ID_SAMPLE = 64


@frozen
class Evidence:
    socket: str
    resource: str | None = None
    device_ids: Sequence[str] = ()
    process: str | None = None
    # The resource and IDs are only those of one that the socket might serve.
    assumed: bool = False


@frozen
class FamilyMatch:
    family: Family
    # How many of the socket, resource, process and IDs point to it.
    signs: int
    # A name alone is a hint, and cannot show that a call is safe.
    convincing: bool


def recognise(evidence: Evidence) -> list[FamilyMatch]:
    """Every family that the evidence does not rule out, the likeliest first."""
    ids = evidence.device_ids[:: max(1, len(evidence.device_ids) // _ID_SAMPLE)]
    matches = []
    for family in FAMILIES:
        names = [
            any(_matches(family.socket, name) for name in _socket_names(evidence.socket)),
            _matches(family.resource, evidence.resource),
            _matches(family.process, evidence.process),
        ].count(True)
        shaped = [_matches(family.ids, device_id) for device_id in ids]
        distinctive = family.ids_are_distinctive and any(shaped)
        contradicted = bool(family.ids and ids and not all(shaped))
        if (not names and not distinctive) or (family.needs_its_ids and ids and not any(shaped)):
            continue
        signs = names
        if any(shaped):
            signs += 1
        matches.append(FamilyMatch(family, signs, convincing=(distinctive or signs > 1) and not contradicted))
    return sorted(matches, key=lambda match: (match.convincing, match.signs), reverse=True)


def resources_named_by(socket: str) -> list[str]:
    """The resources that known families would serve on a socket of this name."""
    name = posixpath.basename(socket)
    if encoded := re.fullmatch(r"gdp-(.+)-\d+\.sock", name):
        try:
            return [base64.urlsafe_b64decode(encoded[1] + "==").decode()]
        except ValueError:
            return []
    found = (
        match.expand(family.resource_from_socket)
        for family in FAMILIES
        if family.socket and family.resource_from_socket and (match := re.fullmatch(family.socket, name))
    )
    return [resource for resource in dict.fromkeys(found) if not resource.endswith("/")]


def _socket_names(path: str) -> tuple[str, str]:
    folder, name = posixpath.split(path)
    return name, f"{posixpath.basename(folder)}/{name}"


def _matches(pattern: str | None, subject: str | None) -> bool:
    return pattern is not None and subject is not None and re.fullmatch(pattern, subject[:512]) is not None
