"""How the topology manager merges the resources' hints into one set of nodes, and whether the policy takes it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dpctl.admission.hints import Hints
from dpctl.admission.masks import Effort, mask_of, narrowness, nodes_of, subsets
from dpctl.admission.rules import Rules


class Affinity(NamedTuple):
    # None leaves each manager to itself.
    mask: int | None
    preferred: bool


NO_AFFINITY = Affinity(None, False)


def merge(
    lists: Sequence[Hints], machine: int, distances: Mapping[int, Mapping[int, int]], rules: Rules, effort: Effort
) -> Affinity | None:
    """None if the policy rejects. `lists` leaves out the resources that have no preference."""
    single = rules.policy == "single-numa-node"
    closest = not single and rules.config.prefers_closest_nodes

    def order(mask: int) -> tuple[int, ...]:
        nodes = nodes_of(mask) if closest else ()
        return mask.bit_count(), sum(distances.get(a, {}).get(b, 0) for a in nodes for b in nodes), mask

    if preferred := _preferred(lists, machine, rules, effort):
        winner = min(preferred, key=order)
        return Affinity(None if single and winner == machine else winner, True)
    if rules.policy != "best-effort":
        return None
    within = machine if closest else _telling_nodes(lists, machine)
    real = [hints.among(within) for hints in lists if hints.possible]
    merged = intersections(real, effort) if real else []
    if not rules.prefers_only_equal_masks:
        return Affinity(min(merged, key=narrowness, default=machine), False)
    # As wide as the most demanding resource needs; else the nearest below that; else the nearest above.
    target = max((min(map(int.bit_count, masks)) for masks in real), default=0)
    ranked = ((mask.bit_count() > target, abs(mask.bit_count() - target), order(mask), mask) for mask in merged)
    return Affinity(min(ranked)[-1] if merged else machine, False)


def _telling_nodes(lists: Sequence[Hints], machine: int) -> int:
    """Nodes that have nothing are all alike, and the winner can use only the lowest few of them."""
    hosts = mask_of(node for hints in lists for node in nodes_of(hints.hosts))
    widest = max((hints.hosts.bit_count() for hints in lists), default=0)
    return hosts | mask_of(nodes_of(machine & ~hosts)[:widest])


def _preferred(lists: Sequence[Hints], machine: int, rules: Rules, effort: Effort) -> set[int]:
    if not all(hints.possible for hints in lists):
        return set()
    common: set[int] | None = None
    for hints in lists:
        masks = hints.single_nodes if rules.policy == "single-numa-node" else hints.preferred
        if common is None:
            common = set(masks)
        elif rules.prefers_only_equal_masks:
            common &= set(masks)
        else:
            effort.spend(len(common) * len(masks) // 10, "every pair of hints")
            common = {a & b for a in common for b in masks} - {0}
        if not common:
            break
    return {machine} if common is None else common


def intersections(lists: Sequence[Sequence[int]], effort: Effort) -> list[int]:
    """Every non-empty result of intersecting one mask from each list.

    The kubelet tries all combinations. Counting them is far cheaper: those whose result contains a given mask are the
    product, over the lists, of the masks that contain it, and inclusion-exclusion leaves those that equal it.
    """
    shared = -1
    for masks in lists:
        shared &= sum(1 << node for node in range(64) if any(mask >> node & 1 for mask in masks))
    universe = [0, *subsets(shared, effort)]
    bits = [1 << node for node in nodes_of(shared)]

    def add_supersets(counts: dict[int, int], sign: int) -> dict[int, int]:
        for bit in bits:
            for mask in universe:
                if not mask & bit:
                    counts[mask] += sign * counts[mask | bit]
        return counts

    product = dict.fromkeys(universe, 1)
    for masks in lists:
        containing = add_supersets(dict.fromkeys(universe, 0) | {mask & shared: 1 for mask in masks}, 1)
        product = {mask: count * containing[mask] for mask, count in product.items()}
    return [mask for mask, count in add_supersets(product, -1).items() if mask and count]
