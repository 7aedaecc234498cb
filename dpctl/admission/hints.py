"""The NUMA nodes that the topology manager would choose for a container that asks for one resource alone."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

from dpctl.model.devices import Device

# Every subset of the nodes is tried. The kubelet's own default limit is 8.
_MAX_NODES = 12


@dataclass(frozen=True)
class Hint:
    # None if no set of nodes has enough free devices.
    nodes: tuple[int, ...] | None
    # Whether it is as narrow as it could be on the idle machine.
    preferred: bool

    def admitted_by(self, policy: str) -> bool:
        if policy == "single-numa-node":
            return self.preferred and len(self.nodes or ()) == 1
        return self.preferred or policy != "restricted"


def best_hint(devices: Sequence[Device], size: int) -> Hint | None:
    """None if the resource has no preference."""
    nodes = _nodes_of(devices)
    if not any(device.numa for device in devices) or len(nodes) > _MAX_NODES:
        return None
    now = _narrowest(nodes, (device for device in devices if device.available), size)
    return Hint(now, now is not None and len(now) == minimum_width(devices, size))


def minimum_width(devices: Sequence[Device], size: int) -> int:
    """How many nodes `size` of these devices need on the idle machine."""
    nodes = _nodes_of(devices)
    return len(nodes if len(nodes) > _MAX_NODES else _narrowest(nodes, devices, size) or nodes)


def _nodes_of(devices: Sequence[Device]) -> list[int]:
    return sorted({node for device in devices for node in device.numa or () if node >= 0})


def _narrowest(nodes: Sequence[int], devices: Iterable[Device], size: int) -> tuple[int, ...] | None:
    counts = Counter(frozenset(device.numa or ()) for device in devices)
    for width in range(1, len(nodes) + 1):
        # The kubelet compares masks as binary numbers, so the highest node decides.
        for mask in sorted(combinations(nodes, width), key=lambda mask: mask[::-1]):
            if sum(count for numa, count in counts.items() if not numa.isdisjoint(mask)) >= size:
                return mask
    return None
