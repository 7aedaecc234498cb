"""Folds replicas and large pools into few rows. Only devices in the very same state share a row."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from dpctl.model.devices import Device
from dpctl.model.ordering import format_ranges
from dpctl.vendors.device_ids import IdParser

_T = TypeVar("_T")

_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")
_LARGE_POOL = 32
_MOST_ROWS = 64
_LONGEST_RANGES = 24


class Fold(NamedTuple):
    label: str
    devices: Sequence[Device]


def fold_devices(devices: Sequence[Device], states: Sequence[Hashable]) -> list[Fold]:
    """`states` has, for each device, all that its row shows but the ID."""
    resource = devices[0].resource if devices else None
    return [Fold(*row) for row in _fold(devices, [device.id for device in devices], states, resource)]


def fold_ids(ids: Sequence[str]) -> list[str]:
    return [label for label, _ in _fold(ids, ids, [None] * len(ids), None)]


def _fold(
    items: Sequence[_T], ids: Sequence[str], states: Sequence[Hashable], resource: str | None
) -> list[tuple[str, list[_T]]]:
    stems = [device_id.rstrip("0123456789") for device_id in ids]
    # In a large pool any numbered IDs fold, and in a small one only replicas.
    parser = IdParser(resource, ids) if 1 < len(ids) <= _LARGE_POOL else None

    def may_fold(device_id: str) -> bool:
        return parser is None or ((parsed := parser.parse(device_id)) is not None and parsed.is_replica)

    rows = _grouped(
        (stem, state)
        if _NUMBER.fullmatch(device_id, len(stem)) and may_fold(device_id)
        else (device_id, state, "alone")
        for device_id, stem, state in zip(ids, stems, states, strict=True)
    )
    if len(rows) > _MOST_ROWS:  # IDs with nothing in common, such as hashes
        rows = _grouped(states)
    return [(label_for([ids[index] for index in row]), [items[index] for index in row]) for row in rows]


def _grouped(keys: Iterable[Hashable]) -> list[list[int]]:
    """The places of equal keys."""
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return list(groups.values())


def label_for(ids: Sequence[str]) -> str:
    if len(ids) == 1:
        return ids[0] or '""'
    head = ids[0].rstrip("0123456789")
    numbers = [device_id.removeprefix(head) for device_id in ids]
    if not (min(ids).startswith(head) and max(ids).startswith(head)) or not all(map(_NUMBER.fullmatch, numbers)):
        return f"{ids[0]},..."
    ranges = format_ranges(map(int, numbers))
    if len(ranges) > _LONGEST_RANGES:
        ranges = f"{ranges.partition(',')[0]},...,{ranges.rpartition(',')[2]}"
    return f"{head}[{ranges}]"
