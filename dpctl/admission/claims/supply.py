"""The devices that a node can reach, and what other claims have left of them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from fractions import Fraction

from dpctl.admission.claims.capacity import amount, capacity_of
from dpctl.admission.claims.selectors import Selectors
from dpctl.admission.node_choice import matches_terms
from dpctl.model.api import ApiKind, ApiObject, ApiObjects, at, label_of
from dpctl.model.claim_spec import DeviceClass
from dpctl.model.cluster import NodeObject, Requirement, Taint
from dpctl.model.published import (
    BLOCKING,
    ClaimResult,
    DeviceKey,
    Published,
    counters_left,
    names_allow,
    published_devices,
    taken_devices,
)

# A driver and the name of one of its pools.
PoolKey = tuple[str, str]


class Supply:
    """`released` has the labels of claims that are supposed to have ended."""

    def __init__(self, api: ApiObjects, node: NodeObject, released: Collection[str] = ()) -> None:
        self._api = api
        everywhere = list(published_devices(api))
        self.devices = [each for each in everywhere if _reaches(each, node)]
        self.taken: dict[DeviceKey, list[ClaimResult]] = {}
        for key, takers in taken_devices(api).items():
            lasting = [each for each in takers if label_of(each.claim) not in released]
            if holding := [each for each in lasting if not each.result.get("adminAccess")]:
                self.taken[key] = holding
        self._in_use = [each for each in everywhere if each.key in self.taken]
        self.counters = counters_left(api, self._in_use)
        repeats = Counter(each.key for each in self.devices)
        self.invalid_pools = {key[:2] for key, count in repeats.items() if count > 1}
        self.incomplete_pools = set(_incomplete_pools(api)) & {each.key[:2] for each in self.devices}

    def is_held(self, device: Published) -> bool:
        """As a whole. A share of its capacity leaves it open to others."""
        return any("shareID" not in each.result for each in self.taken.get(device.key, ()))

    def capacity_left(self, device: Published) -> dict[str, Fraction]:
        left = capacity_of(device)
        for taken in self.taken.get(device.key, ()):
            for name, text in taken.result.get("consumedCapacity", {}).items():
                if name in left:
                    left[name] -= amount(text)
        return left

    def rivals_for_counters(self, device: Published) -> Iterator[ClaimResult]:
        """The allocations of other partitions, which draw on a counter that this one finds too low."""
        short = {key for key, need in device.counters() if need > self.counters.get(key, 0)}
        for other in self._in_use:
            if any(key in short for key, _ in other.counters()):
                yield from self.taken[other.key]

    def taints_of(self, device: Published, classes: Mapping[str, DeviceClass], selectors: Selectors) -> list[Taint]:
        """Those that keep claims away, with the ones from rules that pick devices by class or by selector."""
        taints = device.blocking_taints
        for rule in self._api.of(ApiKind.TAINT_RULES) or ():
            taint = Taint(*(at(rule, f"spec.taint.{key}", "") for key in Taint._fields))
            expressions = _rule_selectors(at(rule, "spec.deviceSelector", {}), device, classes)
            if taint.effect in BLOCKING and expressions is not None and selectors.match(expressions, device).matches:
                taints.append(taint)
        return taints


def selects_node(selector: ApiObject, node: NodeObject) -> bool:
    def requirements(term: ApiObject) -> Iterator[Requirement]:
        for key, on_name in (("matchExpressions", False), ("matchFields", True)):
            for each in term.get(key, ()):
                yield Requirement(each.get("key", ""), each.get("operator", ""), tuple(each.get("values", ())), on_name)

    return matches_terms([tuple(requirements(term)) for term in selector.get("nodeSelectorTerms", ())], node)


def _reaches(device: Published, node: NodeObject) -> bool:
    place = device.entry if device.slice_spec.get("perDeviceNodeSelection") else device.slice_spec
    if "nodeSelector" in place:
        return selects_node(place["nodeSelector"], node)
    return bool(place.get("allNodes") or place.get("nodeName") == node.name)


def _incomplete_pools(api: ApiObjects) -> Iterable[PoolKey]:
    pools: dict[PoolKey, list[ApiObject]] = defaultdict(list)
    for each in api.of(ApiKind.SLICES) or ():
        pools[at(each, "spec.driver", ""), at(each, "spec.pool.name", "")].append(at(each, "spec.pool", {}))
    for key, parts in pools.items():
        newest = max(part.get("generation", 0) for part in parts)
        current = [part for part in parts if part.get("generation", 0) == newest]
        if len(current) != current[0].get("resourceSliceCount", 1):
            yield key


def _rule_selectors(rule: ApiObject, device: Published, classes: Mapping[str, DeviceClass]) -> list[str] | None:
    """What the device must match for the rule to taint it. None if the rule is not for it, or is applied already."""
    own = [at(each, "cel.expression", "") for each in rule.get("selectors", ())]
    if not names_allow(rule, device.key):
        return None
    if name := rule.get("deviceClassName"):
        return [*classes[name].selectors, *own] if name in classes else None
    return own or None
