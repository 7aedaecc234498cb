"""How the static CPU policy picks CPUs: whole units first, packed into the fullest."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from operator import attrgetter

from dpctl.model.machine import Cpu

_Level = Callable[[Cpu], int]


def pick_cpus(machine: Sequence[Cpu], pool: Collection[int], count: int) -> frozenset[int] | None:
    """None if the pool is too small."""
    left = [cpu for cpu in machine if cpu.id in pool]
    if count > len(left):
        return None
    node, socket, core = attrgetter("node"), attrgetter("socket"), attrgetter("core")
    per_node, sockets, cores = (Counter(map(level, machine)) for level in (node, socket, core))
    sizes: dict[_Level, Callable[[Cpu], int]] = {
        node: lambda cpu: per_node[cpu.node],
        socket: lambda _: len(machine) // len(sockets),
        core: lambda _: len(machine) // len(cores),
        attrgetter("id"): lambda _: 1,
    }
    levels: list[_Level] = [*((node, socket) if len(sockets) >= len(per_node) else (socket, node)), *list(sizes)[2:]]
    taken: set[int] = set()
    for depth, level in enumerate(levels, 1):
        # The order is worked out afresh for each stage, and holds during it.
        for unit in list(_units(left, levels[:depth])):
            if len(unit) == sizes[level](unit[0]) <= count - len(taken):
                taken.update(cpu.id for cpu in unit)
        left = [cpu for cpu in left if cpu.id not in taken]
    return frozenset(taken)


def _units(cpus: Sequence[Cpu], levels: Sequence[_Level]) -> Iterator[Sequence[Cpu]]:
    """The units of the last level. Among siblings, the one with the fewest CPUs left comes first."""
    if not levels:
        yield cpus
        return
    groups: dict[int, list[Cpu]] = {}
    for cpu in cpus:
        groups.setdefault(levels[0](cpu), []).append(cpu)
    for _, group in sorted(groups.items(), key=lambda item: (len(item[1]), item[0])):
        yield from _units(group, levels[1:])
