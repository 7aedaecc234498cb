"""Sets of NUMA nodes as the kubelet keeps them: bit N stands for node N."""

from collections.abc import Iterable
from itertools import combinations
from math import comb

from dpctl.errors import LimitExceeded

# About a second's work.
MAX_STEPS = 300_000


class Effort:
    """Counts the steps of one prediction, which is refused before a stage that would exceed the limit."""

    def __init__(self, limit: int = MAX_STEPS) -> None:
        self._left = limit

    def spend(self, steps: int, on: str) -> None:
        if steps > self._left:
            raise LimitExceeded(
                f"the answer needs more than the limit of {MAX_STEPS:,} steps, to try {on}",
                "Try a smaller request, or fewer containers.",
            )
        self._left -= steps


def mask_of(nodes: Iterable[int]) -> int:
    """The kubelet's masks have 64 bits, and ignore any other node."""
    return sum({1 << node for node in nodes if 0 <= node < 64})


def nodes_of(mask: int) -> tuple[int, ...]:
    return tuple(node for node in range(mask.bit_length()) if mask >> node & 1)


def narrowness(mask: int) -> tuple[int, int]:
    """A sort key. Masks of one width compare as numbers, so {1,2} comes before {0,3}."""
    return mask.bit_count(), mask


def of_width(within: int, width: int, effort: Effort) -> list[int]:
    """The narrowest first."""
    bits = [1 << node for node in nodes_of(within)]
    effort.spend(comb(len(bits), width), f"every set of {width} among {len(bits)} NUMA nodes")
    return sorted(map(sum, combinations(bits, width)))


def subsets(within: int, effort: Effort) -> list[int]:
    """All but the empty one."""
    effort.spend(1 << within.bit_count(), f"every set among {within.bit_count()} NUMA nodes")
    masks = [0]
    for node in nodes_of(within):
        masks += [mask | 1 << node for mask in masks]
    return masks[1:]
