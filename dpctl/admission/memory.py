"""The Static memory policy: its hints, and its allocation to a container."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property

from dpctl.admission.demand import Demand
from dpctl.admission.hints import Hints
from dpctl.admission.masks import Effort, mask_of, narrowness, nodes_of, of_width
from dpctl.admission.merge import Affinity
from dpctl.admission.refusals import Refusal, allocation_failed
from dpctl.admission.rules import Rules
from dpctl.checkpoint.memory import MemoryEntry, NodeMemory
from dpctl.checkpoint.memory_ledger import charged
from dpctl.model.fit import Need
from dpctl.model.frozen import frozen
from dpctl.model.ordering import format_ranges
from dpctl.model.pods import MemoryBlock
from dpctl.model.podspec import Role


@frozen
class MemoryPool:
    nodes: Mapping[int, NodeMemory]
    # By mask and type: given to the pod's init containers, and not yet to a container that lasts.
    reusable: Mapping[tuple[int, str], int] = field(default_factory=dict)

    @cached_property
    def groups(self) -> dict[int, int]:
        """For each node in use, as a mask: the nodes that its blocks span."""
        return {1 << number: mask_of(node.cells) for number, node in self.nodes.items() if node.assignments}

    def sizes(self, kind: str, column: str) -> list[tuple[int, int]]:
        """Each node's mask with one column of its table."""
        return [(1 << n, getattr(node.tables[kind], column)) for n, node in self.nodes.items() if kind in node.tables]

    def allows(self, mask: int) -> bool:
        """A node in use serves either blocks on itself alone or one fixed group of nodes, never both."""
        return all(group == mask for own, group in self.groups.items() if own & mask)

    def need(self, kind: str, size: int, nodes: Sequence[int]) -> Need:
        free = dict(self.sizes(kind, "free"))
        by_node = {node: free.get(1 << node, 0) + self.reusable.get((1 << node, kind), 0) for node in nodes}
        reusable = sum(size for (_, own), size in self.reusable.items() if own == kind)
        return Need(kind, size, sum(free.values()) + reusable, by_node)


def memory_hints(pool: MemoryPool, sizes: Mapping[str, int], effort: Effort) -> Hints:
    """For all the requested types together. The topology manager takes none at all as no preference."""
    idle = {kind: pool.sizes(kind, "allocatable") for kind in sizes}
    free = {kind: pool.sizes(kind, "free") for kind in sizes}
    nodes, hosts = mask_of(pool.nodes), sum({own for column in idle.values() for own, size in column if size})

    def fits_idle(mask: int) -> bool:
        return all(_total(idle[kind], mask) >= size for kind, size in sizes.items())

    def fits(mask: int) -> bool:
        left = (_total(free[kind], mask) + pool.reusable.get((mask, kind), 0) - size for kind, size in sizes.items())
        return pool.allows(mask) and min(left) >= 0 and fits_idle(mask)

    # A mask is either a group in use or made of unused nodes, and of those the widest stands the best chance.
    widest = {*pool.groups.values(), nodes - sum(pool.groups)} - {0}
    return Hints(effort, nodes, hosts | sum(pool.groups), fits_idle, fits, any(map(fits, widest)))


def allocate_memory(
    pool: MemoryPool, demand: Demand, affinity: Affinity, rules: Rules, effort: Effort
) -> tuple[MemoryPool, int] | Refusal:
    """The pool afterwards, and the mask of the container's memory, which can be wider than the affinity."""
    if kind := demand.fractional_memory:
        cause = f"the memory manager takes only whole bytes, and this size of {kind} has a fraction; write it in Mi"
        return _failed("failed to represent quantity as int64", cause)
    hints = memory_hints(pool, demand.memory, effort)
    mask, preferred = affinity
    if mask is None:
        if (mask := _narrowest(pool, hints, 0)) is None:
            return _failed("failed to get the default NUMA affinity, no NUMA nodes with enough memory is available")
        was_preferred, preferred = preferred, mask.bit_count() == hints.minimum_width
        if was_preferred and not preferred:
            return _failed("failed to find the default preferred hint")
    if any(_total(pool.sizes(kind, "free"), mask) < size for kind, size in demand.memory.items()):
        if (mask := _narrowest(pool, hints, mask)) is None:
            return _failed("failed to find NUMA nodes to extend the current topology hint")
        if preferred and mask.bit_count() != hints.minimum_width:
            return _failed("failed to find the extended preferred hint")
    if rules.checks_memory_groups and mask.bit_count() > 1 and not pool.allows(mask):
        cause = f"nodes {format_ranges(nodes_of(mask))} were chosen, and some already serve memory alone or with others"
        return _failed("preferred hint violates NUMA node allocation", cause)
    blocks, reusable = [], dict(pool.reusable)
    for kind, size in demand.memory.items():
        before = reusable.get((mask, kind), 0)
        blocks.append(MemoryBlock(kind, max(size - before, 0), nodes_of(mask)))
        reusable[mask, kind] = max(before, size) if demand.role is Role.INIT else max(before - size, 0)
    return replace(pool, nodes=charged(pool.nodes, [MemoryEntry("", "", tuple(blocks))])[0], reusable=reusable), mask


def _narrowest(pool: MemoryPool, hints: Hints, containing: int) -> int | None:
    if not hints.possible:
        return None
    found = [group for group in pool.groups.values() if group & containing == containing and hints.fits(group)]
    unused = hints.hosts & ~sum(pool.groups) & ~containing
    if containing | unused and hints.fits(containing | unused):
        for width in range(unused.bit_count() + 1):
            masks = (containing | more for more in of_width(unused, width, hints.effort))
            if first := next((mask for mask in masks if mask and hints.fits(mask)), None):
                found.append(first)
                break
    return min(found, key=narrowness, default=None)


def _total(column: Sequence[tuple[int, int]], mask: int) -> int:
    return sum([size for own, size in column if own & mask])


def _failed(error: str, cause: str | None = None) -> Refusal:
    return allocation_failed("memory", f"[memorymanager] {error}", cause)
