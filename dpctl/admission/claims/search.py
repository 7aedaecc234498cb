"""The scheduler's search: depth first over requests, alternatives and devices, to the first complete answer."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from dpctl.admission.claims.candidates import Attribute, Candidate, Option
from dpctl.admission.claims.capacity import consumption
from dpctl.admission.claims.supply import Supply
from dpctl.admission.masks import Effort
from dpctl.model.published import CounterKey, DeviceKey

MOST_PER_CLAIM = 32


CRASH = "panic: runtime error: index out of range"


class Faults(NamedTuple):
    """How a release of the scheduler departs from the rules. Plain claims on whole devices meet none of this."""

    # - A partition that is passed over for a taint or a constraint keeps its counters for the rest of the search.
    # - Every order of a request's devices is tried, so one request can take a shareable device twice.
    early: bool = False
    # Up to 1.34, an incomplete pool is used, and an invalid one is an error.
    uses_broken_pools: bool = False
    # In 1.34, distinctAttribute tells devices apart, never looks at their values, and remembers only the latest
    # device of each request.
    ignores_values: bool = False
    # In 1.34 with DRAConsumableCapacity, the capacity for a request's Nth device is also asked of the Nth device of
    # the slice, and the scheduler crashes if there is none.
    checks_wrong_device: bool = False


class Pick(NamedTuple):
    option: Option
    candidate: Candidate


class SearchResult(NamedTuple):
    # None if the claims cannot be allocated.
    picks: tuple[Pick, ...] | None
    # The scheduler's error, if it gave up on meeting one.
    error: str | None = None
    # How many devices the scheduler tries, which has none of this search's short cuts.
    tries: int = 0
    # What `error` means to an operator, where that is not plain.
    cause: str | None = None


class _Aborted(Exception):
    """`error` is in the scheduler's words."""

    def __init__(self, error: str, cause: str | None = None) -> None:
        self.error, self.cause = error, cause


class Search:
    """One run, over the devices in the given order. Whatever `_take` books, `_give_back` undoes."""

    def __init__(
        self,
        requests: Sequence[Sequence[Option]],
        supply: Supply,
        order: Sequence[DeviceKey],
        effort: Effort,
        faults: Faults,
    ) -> None:
        self._requests, self._supply, self._effort = requests, supply, effort
        self._early, _, self._ignores_values, self._checks_wrong_device = faults
        options = [option for alternatives in requests for option in alternatives]
        effort.spend(len(supply.devices) * (1 + len(options)), "every order of the slices")
        skipped = set() if faults.uses_broken_pools else supply.incomplete_pools | supply.invalid_pools
        usable = [key for key in order if key[:2] not in skipped]
        self._lists = {id(each): [each.candidates[key] for key in usable if key in each.candidates] for each in options}
        self._held = {each.key for each in supply.devices if supply.is_held(each)}
        self._capacity = {each.key: supply.capacity_left(each) for each in supply.devices}
        self._counters: dict[CounterKey, Fraction] = defaultdict(Fraction, supply.counters)
        self._likeness = {key: self._likeness_of(key, options) for key in usable}
        self._picks: list[Pick] = []
        # By device, the claims that have picked it.
        self._pickers: dict[DeviceKey, list[int]] = defaultdict(list)
        # By claim and constraint, the values so far, each under the pick that brought it.
        self._values: dict[tuple[int, int], dict[Hashable, Attribute | None]] = defaultdict(dict)
        # Counts the changes that backtracking does not undo, after which alike devices may fare differently.
        self._leaks = 0
        self._tries = 0

    def run(self) -> SearchResult:
        """Raises LimitExceeded."""
        try:
            self._check_sizes()
            found = self._serve(0)
        except _Aborted as aborted:
            return SearchResult(None, aborted.error, cause=aborted.cause)
        return SearchResult(tuple(self._picks) if found else None, tries=self._tries)

    def _likeness_of(self, key: DeviceKey, options: Sequence[Option]) -> Hashable:
        """Equal for devices that no request can tell apart."""
        looks: list[Hashable] = [key in self._held]
        for each in (option.candidates.get(key) for option in options):
            if each and each.is_shareable:
                return key
            if each is None:
                looks.append(None)
            else:
                looks.append(id(each.device.slice_spec) if self._checks_wrong_device else None)
                looks.append((each.error, each.untolerated, each.consumes is None, each.counters, *each.values.items()))
        return tuple(looks)

    def _check_sizes(self) -> None:
        least = Counter[int]()
        for alternatives in self._requests:
            sizes = [each.request.count or len(self._all_for(each)) for each in alternatives]
            least[alternatives[0].claim] += min(sizes)
        if (most := max(least.values(), default=0)) > MOST_PER_CLAIM:
            error = f"number of requested devices {most} exceeds the claim limit of {MOST_PER_CLAIM}"
            raise _Aborted(error, f"one claim can have at most {MOST_PER_CLAIM} devices")

    def _all_for(self, option: Option) -> list[Candidate]:
        """What allocationMode All stands for. A device that lacks the capacity is no part of it."""
        for pools, state in (
            (self._supply.incomplete_pools, "being updated"),
            (self._supply.invalid_pools, "invalid"),
        ):
            if pools:
                raise _Aborted(f"asks for all devices, but resource pool {'/'.join(min(pools))} is currently {state}")
        candidates = self._lists[id(option)]
        for each in candidates:
            self._check_selectors(each)
        return [each for each in candidates if has_room(each, self._supply.capacity_left(each.device))]

    def _serve(self, index: int) -> bool:
        """The requests from this one on."""
        if index == len(self._requests):
            return True
        for option in self._requests[index]:
            room = MOST_PER_CLAIM - sum(pick.option.claim == option.claim for pick in self._picks)
            if option.request.count is None:
                wanted = self._all_for(option)
                if 0 < len(wanted) <= room and self._serve_all(index, option, wanted):
                    return True
            elif option.request.count <= room and self._serve_some(index, option, option.request.count, 0):
                return True
        return False

    def _serve_all(self, index: int, option: Option, wanted: Sequence[Candidate]) -> bool:
        before = len(self._picks)
        self._effort.spend(len(wanted), "every choice of devices")
        is_whole = all(not self._is_in_use(option, each) and self._take(option, each) for each in wanted)
        if is_whole and self._serve(index + 1):
            return True
        while len(self._picks) > before:
            self._give_back()
        return False

    def _serve_some(self, index: int, option: Option, count: int, start: int) -> bool:
        if count == 0:
            return self._serve(index + 1)
        candidates = self._lists[id(option)]
        self._effort.spend(1 + (len(candidates) - start) // 2, "every choice of devices")
        # By likeness, the tries that a device cost before it proved a dead end.
        dead_ends: dict[Hashable, int] = {}
        for position, candidate in enumerate(candidates[start:], start):
            key = candidate.device.key
            self._tries += 1
            if key[:2] in self._supply.invalid_pools:
                raise _Aborted(f"pool {key[1]} is invalid: duplicate device name")
            if self._is_in_use(option, candidate):
                continue
            self._check_selectors(candidate)
            if self._likeness[key] in dead_ends:
                self._tries += dead_ends[self._likeness[key]]
                continue
            tries, leaks = self._tries, self._leaks
            if has_room(candidate, self._capacity[key]) and self._take(option, candidate):
                if self._serve_some(index, option, count - 1, 0 if self._early else position + 1):
                    return True
                self._give_back()
            if self._leaks == leaks:
                dead_ends[self._likeness[key]] = self._tries - tries
            else:
                dead_ends.clear()
        return False

    def _check_selectors(self, candidate: Candidate) -> None:
        if candidate.error:
            cause = "a selector fails on a device, and the scheduler then gives up on the pod"
            raise _Aborted(f"CEL runtime error: {candidate.error}", cause)

    def _is_in_use(self, option: Option, candidate: Candidate) -> bool:
        key = candidate.device.key
        pickers = () if candidate.is_shareable else self._pickers[key]
        if option.request.admin_access:
            return option.claim in pickers
        return key in self._held or bool(pickers)

    def _take(self, option: Option, candidate: Candidate) -> bool:
        key, counters = candidate.device.key, self._counters_for(candidate)
        self._effort.spend(2 + len(counters), "every choice of devices")
        if any(need > self._counters[name] for name, need in counters):
            return False
        if candidate.untolerated or not self._meets_constraints(option, candidate):
            if self._early and counters:
                self._leaks += 1
                for name, need in counters:
                    self._counters[name] -= need
            return False
        if self._checks_wrong_device and not self._wrong_device_has_room(option, candidate):
            self._abandon(option, candidate)
            return False
        if not has_room(candidate, self._capacity[key]):
            return False
        for number, value in self._values_of(option, candidate):
            self._values[option.claim, number][self._slot(option, number)] = value
        self._book(candidate, -1)
        self._pickers[key].append(option.claim)
        self._picks.append(Pick(option, candidate))
        return True

    def _wrong_device_has_room(self, option: Option, candidate: Candidate) -> bool:
        device, entries = candidate.device, candidate.device.slice_spec["devices"]
        number = sum(pick.option is option for pick in self._picks)
        if number >= len(entries):
            cause = "do not create this pod: with DRAConsumableCapacity on, it crashes the scheduler of 1.34"
            raise _Aborted(CRASH, cause)
        other = device._replace(key=(*device.key[:2], entries[number].get("name", "")), entry=entries[number])
        left = self._capacity.get(other.key) or self._supply.capacity_left(other)
        return has_room(candidate._replace(consumes=consumption(other, option.request.capacity)), left)

    def _abandon(self, option: Option, candidate: Candidate) -> None:
        """The scheduler has booked the device by then, and undoes none of that."""
        self._leaks += 1
        for name, need in self._counters_for(candidate):
            self._counters[name] -= need
        for number, value in self._values_of(option, candidate):
            slot = self._slot(option, number) if option.constraints[number].distinct else None
            self._values[option.claim, number][slot] = value
        if not candidate.is_shareable:
            self._pickers[candidate.device.key].append(option.claim)

    def _give_back(self) -> None:
        option, candidate = self._picks.pop()
        self._pickers[candidate.device.key].pop()
        self._book(candidate, 1)
        for number in candidate.values:
            slot = self._slot(option, number)
            self._values[option.claim, number].pop(slot, None)
            if isinstance(slot, str) and self._picks and self._picks[-1].option is option:
                self._leaks += 1  # the value of the request's previous device is forgotten

    def _book(self, candidate: Candidate, sign: int) -> None:
        for name, need in self._counters_for(candidate):
            self._counters[name] += sign * need
        if candidate.is_shareable and candidate.consumes:
            for capacity, share in candidate.consumes.items():
                self._capacity[candidate.device.key][capacity] += sign * share

    def _counters_for(self, candidate: Candidate) -> Sequence[tuple[CounterKey, Fraction]]:
        """A shareable partition draws on its counters once, for its first share."""
        key = candidate.device.key
        if candidate.is_shareable and (self._pickers[key] or key in self._supply.taken):
            return ()
        return candidate.counters

    def _values_of(self, option: Option, candidate: Candidate) -> Iterator[tuple[int, Attribute | None]]:
        for number, value in candidate.values.items():
            if value and self._ignores_values and option.constraints[number].distinct:
                value = ("device", candidate.device.key)
            yield number, value

    def _slot(self, option: Option, constraint: int) -> Hashable:
        if self._ignores_values and option.constraints[constraint].distinct:
            return option.request.name.partition("/")[0]
        return len(self._picks)

    def _meets_constraints(self, option: Option, candidate: Candidate) -> bool:
        for number, value in self._values_of(option, candidate):
            earlier = self._values[option.claim, number].values()
            if option.constraints[number].distinct:
                is_met = value not in earlier
            else:
                is_met = not earlier or value in earlier
            if value is not None and is_met:
                continue
            if option.request.count is None:
                name = "/".join(candidate.device.key)
                raise _Aborted(f"cannot add device {name} because a claim constraint would not be satisfied")
            return False
        return True


def has_room(candidate: Candidate, left: dict[str, Fraction]) -> bool:
    return candidate.consumes is not None and all(share <= left[name] for name, share in candidate.consumes.items())
