"""Whether the scheduler would allocate a pod's new claims on a node, whatever order it takes the slices in."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, islice, permutations
from typing import NamedTuple

from dpctl.admission.claims.candidates import Option
from dpctl.admission.claims.search import CRASH, Faults, Search, SearchResult
from dpctl.admission.claims.supply import Supply
from dpctl.admission.claims.undecided import Undecided
from dpctl.admission.masks import Effort
from dpctl.admission.rules import Rules
from dpctl.errors import LimitExceeded
from dpctl.model.published import DeviceKey

# Up to this many slices every order is tried. Beyond it, each slice comes first once in either direction.
_MOST_PERMUTED = 4
# The scheduler stops after 10 s on one node, and this many tries may take it that long.
_MOST_TRIES = 10_000_000


class SchedulersAnswer(NamedTuple):
    outcome: SearchResult
    # Set if the outcome is against the rules: what the scheduler does wrong.
    fault: str | None = None


def allocate(requests: Sequence[Sequence[Option]], supply: Supply, rules: Rules, effort: Effort) -> SchedulersAnswer:
    """Up to 1.34 the scheduler is taken to be of the kubelet's release, whose faults are known. Which of those a
    later one still has is not, so the verdict must then be the same with and without them.

    Raises Undecided and LimitExceeded.
    """
    options = [option for alternatives in requests for option in alternatives]
    is_known = not rules.since(35)
    checks_wrong_device = is_known and _has_consumable_capacity(options, supply, rules)
    faults = Faults(
        early=True, uses_broken_pools=is_known, ignores_values=is_known, checks_wrong_device=checks_wrong_device
    )
    most_orders = None if faults.checks_wrong_device or _order_matters(options, supply) else 1

    def outcomes_with(own: Faults) -> list[SearchResult]:
        orders = islice(_orders(options, supply), most_orders)
        return [Search(requests, supply, order, effort, own).run() for order in orders]

    sound = outcomes_with(Faults())
    is_hopeless = not any(map(_succeeds, sound)) and not _early_may_allow_more(options, supply)
    try:
        faulty = outcomes_with(faults)
    except LimitExceeded:
        if is_hopeless:
            return SchedulersAnswer(sound[0])
        raise
    outcomes = faulty if is_known else [*sound, *faulty]
    fault = _faults_at_work(options, supply, faults)
    if not any(map(_succeeds, outcomes)):
        crash = next((each for each in faulty if each.error == CRASH), None)
        return SchedulersAnswer(crash or outcomes[0], fault if all(map(_succeeds, sound)) else None)
    if all(map(_succeeds, outcomes)):
        if any(each.tries > _MOST_TRIES for each in faulty):
            raise Undecided("the devices are there, but the scheduler may run out of time before it finds them")
        is_sound = any(map(_succeeds, sound)) and _keeps_distinct(outcomes[0])
        return SchedulersAnswer(outcomes[0], None if is_sound else fault)
    if not is_known and len(set(map(_succeeds, sound))) == 1:
        raise Undecided(f"releases of the scheduler differ here: in some, {fault}")
    error = next((each.error for each in outcomes if each.error), None)
    if error == CRASH:
        raise Undecided("the scheduler takes slices in no fixed order, and in some orders this crashes that of 1.34")
    hazard = f"it first meets this: {error}" if error else f"it misses the devices, as {fault}"
    raise Undecided(f"the scheduler takes slices in no fixed order, and in some orders {hazard}")


def _has_consumable_capacity(options: Sequence[Option], supply: Supply, rules: Rules) -> bool:
    """Without that gate, the API server drops these fields."""
    is_shared = any(each.entry.get("allowMultipleAllocations") for each in supply.devices)
    return bool(is_shared or rules.gate("DRAConsumableCapacity") or any(each.request.capacity for each in options))


def _succeeds(outcome: SearchResult) -> bool:
    return outcome.picks is not None


def _keeps_distinct(outcome: SearchResult) -> bool:
    values = [
        (option.claim, number, value)
        for option, candidate in outcome.picks or ()
        for number, value in candidate.values.items()
        if option.constraints[number].distinct
    ]
    return len(values) == len(set(values))


def _orders(options: Sequence[Option], supply: Supply) -> Iterator[list[DeviceKey]]:
    """A slice's devices keep their order, and a pool's slices stay together."""
    wanted = {key for option in options for key in option.candidates}
    by_slice: dict[int, list[DeviceKey]] = defaultdict(list)
    for device in sorted(supply.devices, key=lambda each: each.key[:2]):
        if device.key in wanted:
            by_slice[id(device.slice_spec)].append(device.key)
    slices = list(by_slice.values())
    if len(slices) > _MOST_PERMUTED:
        for way in (slices, slices[::-1]):
            for first in range(len(way)):
                yield [key for keys in (*way[first:], *way[:first]) for key in keys]
        return
    for order in permutations(slices):
        pools = [pool for pool, _ in groupby(keys[0][:2] for keys in order)]
        if len(pools) == len(set(pools)):
            yield [key for keys in order for key in keys]


def _order_matters(options: Sequence[Option], supply: Supply) -> bool:
    for option in options:
        for each in option.candidates.values():
            if each.error or (each.counters and (each.untolerated or each.values)):
                return True
        if option.constraints and option.request.count is None:
            return True
    return bool(supply.invalid_pools) or any(map(_has_distinct, options))


def _early_may_allow_more(options: Sequence[Option], supply: Supply) -> bool:
    return bool(supply.incomplete_pools) or any(_has_distinct(each) or _may_repeat(each) for each in options)


def _has_distinct(option: Option) -> bool:
    return any(each.distinct and each.covers(option.request) for each in option.constraints)


def _may_repeat(option: Option) -> bool:
    return (option.request.count or 1) > 1 and any(each.is_shareable for each in option.candidates.values())


def _faults_at_work(options: Sequence[Option], supply: Supply, faults: Faults) -> str:
    found = []
    if faults.uses_broken_pools and (pools := supply.incomplete_pools | supply.invalid_pools):
        found.append(f"it does not skip the pool {'/'.join(min(pools))}, which is incomplete or invalid")
    if faults.ignores_values and any(map(_has_distinct, options)):
        found.append("it does not enforce distinctAttribute")
    if any(map(_may_repeat, options)):
        found.append("it can give one request the same shareable device twice")
    candidates = [each for option in options for each in option.candidates.values()]
    if faults.checks_wrong_device and any(each.consumes for each in candidates):
        found.append("it checks the capacity of another device in the slice")
    if any(each.counters and (each.untolerated or each.values) for each in candidates):
        found.append("it keeps the counters of a partition that it passed over")
    return ", or ".join(found) or "it looks up the wrong device in the slice"
