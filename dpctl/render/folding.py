"""Folds replicas and large pools into few rows. Only devices in the very same state share a row."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from dpctl.model.devices import Device
from dpctl.model.ordering import format_ranges

_T = TypeVar("_T")

_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")
# NVIDIA, GKE, gpushare, and HAMi with its relatives.
_REPLICA = re.compile(r"(?:.*(?:::|/vgpu|-_-)|GPU-[0-9a-f-]{36}-(?:[a-z]+-)?)[0-9]+")
_LARGE_POOL = 32
_MOST_ROWS = 64
_LONGEST_RANGES = 24


class Fold(NamedTuple):
    label: str
    devices: Sequence[Device]


def fold_devices(devices: Sequence[Device]) -> list[Fold]:
    return [Fold(*row) for row in _fold(devices, lambda device: device.id, lambda device: device[2:])]


def fold_ids(ids: Sequence[str]) -> list[str]:
    return [label for label, _ in _fold(ids, str, lambda _: None)]


def _fold(
    items: Sequence[_T], id_of: Callable[[_T], str], state_of: Callable[[_T], Hashable]
) -> list[tuple[str, list[_T]]]:
    large = len(items) > _LARGE_POOL

    def stem(item: _T) -> tuple[str, bool]:
        device_id = id_of(item)
        head = device_id.rstrip("0123456789")
        number = device_id[len(head) :]
        foldable = _NUMBER.fullmatch(number) and (large or _REPLICA.fullmatch(device_id))
        return (head, True) if foldable else (device_id, False)

    rows = _grouped(items, lambda item: (stem(item), state_of(item)))
    if len(rows) > _MOST_ROWS:  # IDs with nothing in common, such as hashes
        rows = _grouped(items, state_of)
    return [(_label([id_of(item) for item in row]), row) for row in rows]


def _grouped(items: Iterable[_T], key: Callable[[_T], Hashable]) -> list[list[_T]]:
    groups: dict[Hashable, list[_T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _label(ids: Sequence[str]) -> str:
    if len(ids) == 1:
        return ids[0] or '""'
    head = ids[0].rstrip("0123456789")
    numbers = [device_id.removeprefix(head) for device_id in ids]
    if not all(device_id.startswith(head) for device_id in ids) or not all(map(_NUMBER.fullmatch, numbers)):
        return f"{ids[0]},..."
    ranges = format_ranges(map(int, numbers))
    if len(ranges) > _LONGEST_RANGES:
        ranges = f"{ranges.partition(',')[0]},...,{ranges.rpartition(',')[2]}"
    return f"{head}[{ranges}]"
