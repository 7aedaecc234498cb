"""The kubelet's checksum: 32-bit FNV-1a over the text that Go's spew library prints for a value."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

_K = TypeVar("_K", str, int)
_V = TypeVar("_V")

_DECIMAL = [str(byte) for byte in range(256)]


@dataclass(frozen=True)
class Checksum:
    """Either number is None if the format has no checksum."""

    stored: int | None
    computed: int | None

    @property
    def valid(self) -> bool | None:
        return None if self.computed is None else self.stored == self.computed


def fnv1a(text: str) -> int:
    value = 2166136261
    for byte in text.encode():
        value = (value ^ byte) * 16777619 & 0xFFFFFFFF
    return value


# Go tells nil from empty, and so does the checksum: None stands for nil.
def spew_slice(items: Iterable[str] | None) -> str:
    return "<nil>" if items is None else f"[{' '.join(items)}]"


def spew_bytes(data: bytes | None) -> str:
    return spew_slice(None if data is None else map(_DECIMAL.__getitem__, data))


def spew_map(items: Mapping[_K, _V] | None, body: Callable[[_V], str]) -> str:
    if items is None:
        return "<nil>"
    return f"map[{' '.join(f'{key}:{body(items[key])}' for key in sorted(items))}]"
