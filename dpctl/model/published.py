"""The DRA devices that slices offer a node, and the claims that hold them."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from dpctl.model.api import ApiKind, ApiObject, ApiObjects, at, results_of
from dpctl.model.cluster import Taint
from dpctl.model.quantity import parse_quantity

# A driver, a pool and a device's name.
DeviceKey = tuple[str, str, str]
# A driver, a pool, a set of counters and one of them.
CounterKey = tuple[str, str, str, str]
# The effects of the taints that keep claims away.
BLOCKING = ("NoSchedule", "NoExecute")


class Published(NamedTuple):
    key: DeviceKey
    # Its entry in the slice, and that slice's spec.
    entry: ApiObject
    slice_spec: ApiObject
    # Its own, and those of the rules that name it. A rule with selectors is left to `fit`.
    taints: tuple[Taint, ...]

    @property
    def blocking_taints(self) -> list[Taint]:
        return [taint for taint in self.taints if taint.effect in BLOCKING]

    @property
    def own_taints(self) -> tuple[Taint, ...]:
        return tuple(map(_taint, self.entry.get("taints", ())))

    def is_used_up(self, shares: Sequence["ClaimResult"]) -> bool:
        """Whether those shares leave less of one of its capacities than the smallest claim would take."""
        for name, capacity in self.entry.get("capacity", {}).items():
            policy = capacity.get("requestPolicy", {})
            smallest = at(policy, "validRange.min") or next(iter(policy.get("validValues", ())), None)
            with contextlib.suppress(ValueError):
                taken = (parse_quantity(at(each.result, "consumedCapacity", {}).get(name, "0")) for each in shares)
                left = parse_quantity(capacity.get("value", "")) - sum(taken)
                if shares and (left <= 0 or left < parse_quantity(smallest or "0")):
                    return True
        return False

    @property
    def attributes(self) -> dict[str, object]:
        return {name: next(iter(typed.values()), None) for name, typed in self.entry.get("attributes", {}).items()}

    def counters(self) -> Iterator[tuple[CounterKey, Fraction]]:
        """What it takes of its pool's shared counters."""
        for each in self.entry.get("consumesCounters", ()):
            yield from _amounts(self.key[:2], each.get("counterSet", ""), each)


class ClaimResult(NamedTuple):
    claim: ApiObject
    # The entry for this device in its allocation.
    result: ApiObject


def published_devices(api: ApiObjects) -> Iterator[Published]:
    """Those of each pool's newest generation. A slice without a node's name may be for other nodes only."""
    specs = [each.get("spec", {}) for each in api.of(ApiKind.SLICES) or ()]
    newest: dict[tuple[str, str], int] = defaultdict(int)
    for spec in specs:
        newest[_pool(spec)] = max(newest[_pool(spec)], at(spec, "pool.generation", 0))
    rules = [each.get("spec", {}) for each in api.of(ApiKind.TAINT_RULES) or ()]
    for spec in (spec for spec in specs if at(spec, "pool.generation", 0) == newest[_pool(spec)]):
        for entry in spec.get("devices", ()):
            key = (*_pool(spec), entry.get("name", ""))
            taints = [*entry.get("taints", ()), *(rule.get("taint", {}) for rule in rules if _names(rule, key))]
            yield Published(key, entry, spec, tuple(map(_taint, taints)))


def taken_devices(api: ApiObjects) -> Mapping[DeviceKey, list[ClaimResult]]:
    """By device, its allocations. One with admin access is among them, although it leaves the device free."""
    taken = defaultdict(list)
    for claim in api.of(ApiKind.CLAIMS) or ():
        for result in results_of(claim):
            taken[device_key(result)].append(ClaimResult(claim, result))
    return dict(taken)


def device_key(result: ApiObject) -> DeviceKey:
    return result.get("driver", ""), result.get("pool", ""), result.get("device", "")


def counters_left(api: ApiObjects, in_use: Iterable[Published]) -> Mapping[CounterKey, Fraction]:
    left: dict[CounterKey, Fraction] = defaultdict(Fraction)
    specs = (each.get("spec", {}) for each in api.of(ApiKind.SLICES) or ())
    for spec in sorted(specs, key=lambda each: at(each, "pool.generation", 0)):
        for each in spec.get("sharedCounters", ()):
            left.update(_amounts(_pool(spec), each.get("name", ""), each))
    for key, amount in (counter for device in in_use for counter in device.counters()):
        left[key] -= amount
    return left


def _amounts(pool: tuple[str, str], counter_set: str, owner: ApiObject) -> Iterator[tuple[CounterKey, Fraction]]:
    for name, counter in owner.get("counters", {}).items():
        with contextlib.suppress(ValueError):
            yield (*pool, counter_set, name), Fraction(parse_quantity(counter.get("value", "")))


def _pool(spec: ApiObject) -> tuple[str, str]:
    return spec.get("driver", ""), at(spec, "pool.name", "")


def _names(rule: ApiObject, key: DeviceKey) -> bool:
    selector = rule.get("deviceSelector")
    if selector is None or selector.get("selectors") or selector.get("deviceClassName"):
        return False
    return names_allow(selector, key)


def names_allow(selector: ApiObject, key: DeviceKey) -> bool:
    """Whether the device has the driver, pool and name that a taint rule's selector gives."""
    return all(selector.get(field, own) == own for field, own in zip(("driver", "pool", "device"), key, strict=True))


def _taint(taint: ApiObject) -> Taint:
    return Taint(taint.get("key", ""), taint.get("value", ""), taint.get("effect", ""))


def drivers_without_a_part(api: ApiObjects) -> set[str]:
    """Those whose every slice tells the kubelet to make no call, so that they need not run on the node."""
    needed: dict[str, bool] = defaultdict(bool)
    for each in api.of(ApiKind.SLICES) or ():
        skipped = at(each, "spec.skipNodeOperations", ())
        needed[at(each, "spec.driver", "")] |= "*" not in skipped and "NodePrepareResources" not in skipped
    return {driver for driver, is_needed in needed.items() if not is_needed}
