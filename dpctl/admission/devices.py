"""The device manager: one resource's hints, and its allocation to a container."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import reduce
from itertools import islice
from typing import NamedTuple, TypeAlias

from dpctl.admission.hints import Hints
from dpctl.admission.masks import Effort, mask_of
from dpctl.admission.pick import Choice, Lots, choose, ids_of, joined, lots_of, size_of, without
from dpctl.admission.refusals import Refusal, allocation_failed
from dpctl.admission.rules import Rules
from dpctl.errors import LimitExceeded
from dpctl.model.devices import Device, Health, Numa
from dpctl.model.fit import DeviceGrant, Need
from dpctl.model.frozen import frozen
from dpctl.model.podspec import Role


class Question(NamedTuple):
    """A GetPreferredAllocation call."""

    resource: str
    offer: tuple[str, ...]
    must_include: tuple[str, ...]
    size: int


# The plugin's IDs, or its error as Go would print it.
Answers: TypeAlias = Mapping[Question, tuple[str, ...] | str]


class Unanswered(Exception):
    """Raised so that the caller can ask the plugin, and start again with one more answer."""

    def __init__(self, question: Question) -> None:
        self.question = question


@frozen
class DevicePool:
    name: str
    # How many devices the plugin listed on each set of nodes, busy and unhealthy ones too.
    listed: Mapping[Numa, int]
    healthy: int
    free: Lots
    # Given to the pod's init containers, and not yet to a container that lasts.
    reusable: Lots = field(default_factory=dict)
    # Whether its plugin has a preference, and whether that is to be taken from the answers.
    has_preference: bool = False
    asked: bool = False
    # Why nothing is healthy, in an operator's words.
    outage: str | None = None
    # Whether an earlier pick was arbitrary, so that the IDs here are just examples.
    shuffled: bool = False
    # The nodes of earlier arbitrary picks of which only one outcome was followed.
    blurred: frozenset[int] | None = None
    # The IDs in trouble, of which the kubelet knows nothing.
    troubled: frozenset[str] = frozenset()

    @classmethod
    def of(cls, name: str, devices: Sequence[Device]) -> "DevicePool":
        healthy = sum(1 for device in devices if device.health is Health.HEALTHY)
        return cls(name, Counter(d.numa for d in devices), healthy, lots_of(d for d in devices if d.available))

    def need(self, count: int, nodes: Sequence[int]) -> Need:
        usable = joined(self.free, self.reusable)
        by_node = {node: sum(len(ids) for numa, ids in usable.items() if node in (numa or ())) for node in nodes}
        return Need(self.name, count, size_of(usable), by_node if any(self.listed) else {})


def device_hints(pool: DevicePool, count: int, machine: int, rules: Rules, effort: Effort) -> Hints | None:
    """None if the resource has no preference."""
    if not any(numa if rules.ignores_empty_topology else numa is not None for numa in pool.listed):
        return None
    idle = [(mask_of(numa), size) for numa, size in pool.listed.items() if numa]
    usable = [(mask_of(numa), len(ids)) for lots in (pool.free, pool.reusable) for numa, ids in lots.items() if numa]
    kept = [mask_of(numa) for numa in pool.reusable if numa is not None]
    hosts = machine & mask_of(node for numa in pool.listed for node in numa or ())
    nodes = hosts if hosts and rules.hints_only_device_hosts else machine

    def fits(mask: int) -> bool:
        return sum([size for own, size in usable if own & mask]) >= count and all(own & mask for own in kept)

    def fits_idle(mask: int) -> bool:
        return sum([size for own, size in idle if own & mask]) >= count

    return Hints(effort, nodes, hosts if count else nodes, fits_idle, fits, fits(nodes))


def minimum_width(devices: Sequence[Device], count: int) -> int:
    """How many nodes `count` of these devices need on the idle machine."""
    lots = [(mask_of(numa), len(ids)) for numa, ids in lots_of(devices).items() if numa]
    hosts = mask_of(node for device in devices for node in device.numa or ())

    def fits(mask: int) -> bool:
        return sum(size for own, size in lots if own & mask) >= count

    try:
        return Hints(Effort(), hosts, hosts, fits, fits, True).minimum_width
    except LimitExceeded:
        return hosts.bit_count()


def device_choice(pool: DevicePool, count: int, affinity: int | None, rules: Rules) -> Choice | Refusal:
    name, missing, free = pool.name, count - size_of(pool.reusable), size_of(pool.free)
    if not pool.healthy and rules.checks_device_health:
        return allocation_failed(name, f"no healthy devices present; cannot allocate unhealthy devices {name}")
    if missing > free:
        error = f"requested number of devices unavailable for {name}. Requested: {missing}, Available: {free}"
        return allocation_failed(name, error)
    return choose(pool.free, count, affinity, pool.reusable)


def allocate_devices(
    pool: DevicePool, choice: Choice, role: Role, answers: Answers, *, every_outcome: bool
) -> Iterator[tuple[DevicePool, DeviceGrant] | Refusal]:
    """Without `every_outcome` one pick stands for all, which is exact as long as no later hint depends on it."""
    chosen_by = "only-choice" if choice.forced else "plugin-preference"
    if choice.asks and pool.asked:
        question = Question(pool.name, choice.offer, ids_of(choice.taken), choice.size)
        if (answer := answers.get(question)) is None:
            raise Unanswered(question)
        if isinstance(answer, str):
            error = f"device plugin GetPreferredAllocation rpc failed with err: {answer}"
            yield allocation_failed(
                pool.name, error, f"the plugin for {pool.name} fails GetPreferredAllocation; see its log"
            )
            return
        choice = choice.preferring(answer)
    elif choice.asks and pool.has_preference:
        # The plugin may want anything on offer, even what the kubelet would take last.
        choice = replace(choice, groups=(reduce(joined, choice.groups),))
    certain, open_lots = choice.narrowed()
    shuffled = pool.shuffled or bool(open_lots)
    blurred = pool.blurred
    if len(open_lots) > 1 and not every_outcome:
        blurred = frozenset({*(blurred or ()), *_nodes(certain), *_nodes(open_lots)})
    troubled = tuple(sorted(pool.troubled.intersection(ids_of(certain, open_lots)))) if pool.troubled else ()
    for pick in islice(choice.picks(), None if every_outcome else 1):
        reusable = joined(without(pool.reusable, pick), pick if role is Role.INIT else {})
        nodes = tuple(sorted({*_nodes(pick), *(blurred or ())}))
        forced = blurred is None or (pool.blurred is None and _always_covers(choice, blurred))
        yield (
            replace(pool, free=without(pool.free, pick), reusable=reusable, shuffled=shuffled, blurred=blurred),
            DeviceGrant(pool.name, ids_of(pick), "arbitrary" if shuffled else chosen_by, nodes, forced, troubled),
        )


def _nodes(lots: Lots) -> set[int]:
    return {node for numa in lots for node in numa or () if node >= 0}


def _always_covers(choice: Choice, nodes: frozenset[int]) -> bool:
    """Whether no pick can do without a device on each of these nodes."""
    certain, open_lots = choice.narrowed()
    missing = choice.size - size_of(certain)
    elsewhere = (
        sum(len(ids) for numa, ids in open_lots.items() if node not in (numa or ())) for node in nodes - _nodes(certain)
    )
    return all(size < missing for size in elsewhere)
