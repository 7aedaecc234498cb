"""The kubelet's checksum: 32-bit FNV-1a over the text that Go's spew library prints for a value."""

from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TypeVar

from dpctl.model.frozen import frozen

_K = TypeVar("_K", str, int)
_V = TypeVar("_V")

_START, _PRIME, _MASK = 2166136261, 16777619, 0xFFFFFFFF


@frozen
class Checksum:
    """`stored` is None if the format has no checksum, and `computed` if its rule is unknown."""

    stored: int | None
    computed: int | None
    # In some formats the kubelet takes a stored 0 as "do not check".
    waived: bool = False

    @property
    def valid(self) -> bool | None:
        return None if self.computed is None or self.waived else self.stored == self.computed


def fnv1a(text: str, value: int = _START) -> int:
    """`value` continues an earlier hash."""
    data, prime = text.encode(), _PRIME
    # Four bytes to a turn: the loop and the mask cost as much as the arithmetic.
    stream = iter(data)
    for a, b, c, d in zip(stream, stream, stream, stream, strict=False):
        value = ((((value ^ a) * prime ^ b) * prime ^ c) * prime ^ d) * prime & _MASK
    for byte in data[len(data) & ~3 :]:
        value = (value ^ byte) * prime & _MASK
    return value


def fnv1a_of_repeated(text: str, value: int) -> int:
    """The same as `fnv1a`, in one step for a text that comes up again and again. `_step` says why that works."""
    factor, offset = _effect(text, value & 0xFF)
    return (value * factor + offset) & _MASK


@lru_cache(1 << 14)
def _effect(text: str, low: int) -> tuple[int, int]:
    factor = pow(_PRIME, len(text.encode()), _MASK + 1)
    return factor, (fnv1a(text, low) - low * factor) & _MASK


def fnv1a_of_numbers(pieces: Sequence[bytes], value: int) -> int:
    """The same as hashing "10 6 255" for those bytes. A piece that comes up again and again takes one step."""
    for piece in pieces[:-1]:
        factor, offset = _effect_of_numbers(piece, value & 0xFF)
        value = (value * factor + offset) & _MASK
    return fnv1a(str(pieces[-1][-1]), _with_spaces(pieces[-1][:-1], value)) if pieces else value


@lru_cache(1 << 14)
def _effect_of_numbers(piece: bytes, low: int) -> tuple[int, int]:
    factor = pow(_PRIME, sum(piece.translate(_WIDTHS)), _MASK + 1)
    return factor, (_with_spaces(piece, low) - low * factor) & _MASK


def _with_spaces(data: bytes, value: int) -> int:
    """Each number with a space after it, in one step rather than about four."""
    steps = _STEPS
    for byte in data:
        factor, offsets = steps[byte] or _step(byte)
        value = (value * factor + offsets[value & 0xFF]) & _MASK
    return value


_WIDTHS = bytes(len(f"{byte} ") for byte in range(256))
_STEPS: list[tuple[int, Sequence[int]] | None] = [None] * 256


def _step(byte: int) -> tuple[int, Sequence[int]]:
    # XOR touches only the low byte, so a fixed text multiplies the hash and adds what that byte decides.
    text = f"{byte} "
    factor = _PRIME ** len(text) & _MASK
    step = _STEPS[byte] = factor, array("L", ((fnv1a(text, low) - low * factor) & _MASK for low in range(256)))
    return step


# Go tells nil from empty, and so does the checksum: None stands for nil.
def spew_slice(items: Iterable[str] | None) -> str:
    return "<nil>" if items is None else f"[{' '.join(items)}]"


def spew_map(items: Mapping[_K, _V] | None, body: Callable[[_V], str]) -> str:
    if items is None:
        return "<nil>"
    return f"map[{' '.join(f'{key}:{body(items[key])}' for key in sorted(items))}]"
