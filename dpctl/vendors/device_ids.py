"""Reads from a device's ID or name which hardware it stands for."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from dpctl.vendors.generic import DRA_ADDRESS
from dpctl.vendors.known import ID_SHAPES, VENDORS
from dpctl.vendors.vendor import IdShape

_SAMPLE = 64


class ParsedId(NamedTuple):
    shape: IdShape
    # None where the ID does not name its hardware.
    device: str | None
    # The ID without its replica's ending.
    unit: str
    is_part: bool
    is_replica: bool


class IdParser:
    """For one resource. It tries only the shapes that some of its IDs have, as a pool can have 60,000."""

    def __init__(self, resource: str | None, ids: Sequence[str]) -> None:
        sample = [*ids[:: max(1, len(ids) // _SAMPLE)], *ids[-1:]]
        self._patterns = []
        for shape in ID_SHAPES:
            if sample and re.fullmatch(shape.resource, resource or ""):
                pattern = re.compile(shape.pattern, re.ASCII)
                others = [device_id for device_id in sample if not pattern.fullmatch(device_id)]
                if len(others) < len(sample):
                    self._patterns.append((shape, pattern))
                sample = others
        # By the ID without its number.
        self._replicas: dict[str, ParsedId] = {}

    def parse(self, device_id: str) -> ParsedId | None:
        if not self._patterns:
            return None
        stem = device_id.rstrip("0123456789")
        if stem != device_id and stem in self._replicas:
            return self._replicas[stem]
        for shape, pattern in self._patterns:
            if match := pattern.fullmatch(device_id):
                groups = match.groupdict()
                ending = groups.get("replica") or ""
                unit = device_id.removesuffix(ending)
                parsed = ParsedId(shape, groups.get("device"), unit, bool(groups.get("part")), bool(ending))
                # A UUID can end in digits too, so only a stem that goes beyond the unit is sure to be a replica's.
                if ending and len(stem) > len(unit):
                    self._replicas[stem] = parsed
                return parsed
        return None


def units_of(ids: Sequence[str], resource: str | None = None) -> dict[str, str]:
    """By ID, the same without its replica's ending."""
    parser = IdParser(resource, ids)
    return {device_id: parsed.unit if (parsed := parser.parse(device_id)) else device_id for device_id in ids}


# The attributes that name a device's hardware, whatever their domain; and those that name what it is a part of.
DRA_IDENTITY, DRA_PARENT = ("pciBusID", "pciAddress", "pciAddr", "uuid"), ("parentUUID", "parentPciAddr")


def parse_dra_name(driver: str, device: str) -> tuple[str | None, bool]:
    """What the host calls it, if the name tells, and whether it is only a part of that."""
    pattern, template = next((each.dra_names[driver] for each in VENDORS if driver in each.dra_names), DRA_ADDRESS)
    match = re.match(pattern, device)
    return (match.expand(template), bool(match.groupdict().get("part"))) if match else (None, False)
