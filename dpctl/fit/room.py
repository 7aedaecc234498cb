"""What one node has left for more pods. It is small, so that a fleet's can be kept and filled together."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from enum import StrEnum
from typing import NamedTuple

from dpctl.admission.claims.undecided import Undecided
from dpctl.admission.decide import decide
from dpctl.admission.demand import as_seen
from dpctl.admission.general import POD_SLOTS, general_requests, shortages
from dpctl.admission.masks import Effort
from dpctl.admission.node_choice import mismatches, repellents
from dpctl.admission.pick import size_of
from dpctl.admission.rules import NEWEST, Rules
from dpctl.admission.stock import Stock, Tenant
from dpctl.errors import LimitExceeded
from dpctl.fit.claims import judge_among
from dpctl.fit.cluster_rules import absent_classes, lasting_obstacles, port_refusals
from dpctl.fit.find_claims import extended_claims
from dpctl.fit.missing import classes_serving, without_resources
from dpctl.fit.neighbours import as_resident
from dpctl.fit.stock import with_requests
from dpctl.model.api import ApiKind, ApiObjects, WholeCluster
from dpctl.model.cluster import NodeObject
from dpctl.model.devices import Holder
from dpctl.model.fit import PodFit, Verdict
from dpctl.model.frozen import frozen
from dpctl.model.kubelet import KubeletConfig, Version
from dpctl.model.podspec import PodSpec, is_extended
from dpctl.model.published import published_devices

# The name of a pod that a placement has added.
NEW_POD = "<new>"
_IN_TROUBLE = "the pod could be given a device in trouble"


class Why(StrEnum):
    """Why a node takes no such pod, with what is easiest to mend first."""

    FRAGMENTED = "fragmented"
    FULL = "full"
    TOPOLOGY = "topology policy"
    FAULTED = "faulted device"
    CORDONED = "cordoned"
    NOT_READY = "not ready"
    TAINTED = "tainted"
    OTHER_PODS = "other pods"
    HELD_BACK = "held back"
    UNKNOWN = "not known"
    NOT_SELECTED = "not selected"
    TOO_SMALL = "too small"


class NoRoom(NamedTuple):
    why: Why
    # Without the node's own names where that can be, so that nodes share it.
    detail: str = ""


@frozen
class Room:
    name: str
    # None without the API server.
    node: NodeObject | None
    stock: Stock
    rules: Rules
    # Those of DRA.
    api: ApiObjects = field(default_factory=ApiObjects)
    # By a pod's label, what only the node itself has shown against it.
    barred: Mapping[str, NoRoom] = field(default_factory=dict)
    # Why what is left here, or on other nodes, is no longer exact.
    doubt: str | None = None

    @classmethod
    def by_the_api(cls, node: NodeObject, api: ApiObjects) -> "Room":
        """As the scheduler sees it."""
        rules = Rules(Version.find(node.kubelet_version) or NEWEST, KubeletConfig())
        return cls(node.name, node, with_requests(Stock(1), node, api.of(ApiKind.PODS), rules), rules, api)

    def kept_from(self, pod: PodSpec, cluster: WholeCluster) -> NoRoom | None:
        """Why it would take no such pod even if it were empty."""
        if (node := self.node) is None:
            return self.barred.get(pod.label)
        if mismatch := next(mismatches(pod, node), None):
            return NoRoom(Why.NOT_SELECTED, mismatch)
        for name, amount in general_requests(without_resources(pod, self._served_by_dra(pod))).items():
            if is_extended(name) and node.allocatable.get(name, 0) < amount <= node.capacity.get(name, 0):
                return NoRoom(
                    Why.FAULTED, f"only {node.allocatable.get(name, 0)} of {node.capacity[name]} {name} are healthy"
                )
            if node.allocatable.get(name, 0 if is_extended(name) else amount) < amount:
                return NoRoom(Why.TOO_SMALL, f"{'too little' if node.allocatable.get(name) else 'no'} {name}")
        if not node.ready:
            return NoRoom(Why.NOT_READY)
        if taint := next(repellents(pod, node), None):
            is_cordon = node.cordoned and "cordoned" in " ".join(repellents(pod, node))
            return NoRoom(Why.CORDONED) if is_cordon else NoRoom(Why.TAINTED, taint)
        if absent := next(absent_classes(pod, cluster), None):
            return NoRoom(Why.HELD_BACK, absent)
        found = sorted(lasting_obstacles(pod, node, cluster), key=lambda each: isinstance(each, Undecided))
        if found and not isinstance(found[0], Undecided):
            return NoRoom(Why.HELD_BACK, found[0].cause)
        return self.barred.get(pod.label)

    def after(self, pod: PodSpec) -> "Room | NoRoom":
        """Once it has taken one more. `kept_from` and the rules between pods are for the caller to ask."""
        served = self._served_by_dra(pod)
        rest = as_seen(without_resources(pod, served), self.rules)
        if short := self._short_of(rest):
            return short
        if port := next(port_refusals(pod, self.stock.tenants), None):
            return NoRoom(Why.OTHER_PODS, f"another pod has {port.cause.partition(' has ')[2]}")
        room = self._with_claims(pod, served) if pod.claims or served else self
        return room._admitting(rest) if isinstance(room, Room) else room

    def _short_of(self, pod: PodSpec) -> NoRoom | None:
        names = [each.resource or "" for each in shortages(replace(pod, critical=False), self.stock)]
        if not names:
            return None
        name = next(filter(is_extended, names), names[0])
        if not is_extended(name):
            return NoRoom(Why.FULL, "it takes no more pods" if name == POD_SLOTS else f"too little {name} is left")
        free, wanted = self.stock.allocatable[name] - self.stock.requested[name], general_requests(pod)[name]
        unhealthy = self.node.capacity.get(name, 0) - self.stock.allocatable[name] if self.node else 0
        if free + unhealthy >= wanted:
            return NoRoom(Why.FAULTED, f"it would have room, but for {unhealthy} unhealthy {name}")
        return NoRoom(Why.FRAGMENTED, f"fewer than {wanted} {name} are free") if free > 0 else NoRoom(Why.FULL)

    def _admitting(self, pod: PodSpec) -> "Room | NoRoom":
        try:
            decision = decide(replace(pod, critical=False), self.stock, self.rules, {}, Effort())
        except LimitExceeded as error:
            return NoRoom(Why.UNKNOWN, error.cause)
        if decision.admitted is None:
            is_unaligned = decision.rejections[0].refusal.reason == "TopologyAffinityError"
            if is_unaligned:
                return NoRoom(Why.TOPOLOGY, f"the kubelet would reject it under {self.rules.policy}")
            for name, wanted in general_requests(pod).items():
                if (pool := self.stock.devices.get(name)) and 0 < size_of(pool.free) < wanted:
                    return NoRoom(Why.FRAGMENTED, f"fewer than {wanted} {name} are free")
            return NoRoom(Why.FULL, "its kubelet has too little free")
        if decision.rejections:
            return NoRoom(Why.UNKNOWN, "it depends on which devices the kubelet picks")
        if any(pick.troubled for own in decision.admitted.grants for grant in own for pick in grant.devices):
            return NoRoom(Why.FAULTED, _IN_TROUBLE)
        stock = decision.admitted.stock
        requests = {**general_requests(pod), POD_SLOTS: 1}
        tenant = Tenant(Holder(pod.namespace, NEW_POD, None, ""), requests=requests, resident=as_resident(pod))
        # What its init containers had is not for the next pod to reuse.
        stock = replace(
            stock,
            devices={name: replace(pool, reusable={}) for name, pool in stock.devices.items()},
            cpus=stock.cpus and replace(stock.cpus, reusable=frozenset()),
            memory=stock.memory and replace(stock.memory, reusable={}),
            tenants=(*stock.tenants, tenant),
        )
        return replace(self, stock=stock)

    def _served_by_dra(self, pod: PodSpec) -> dict[str, str]:
        if self.node is None or self.api.of(ApiKind.CLASSES) is None:
            return {}
        return classes_serving(pod, self.api, self.node)

    def _with_claims(self, pod: PodSpec, served: Mapping[str, str]) -> "Room | NoRoom":
        if (why := self.api.why_not(ApiKind.SLICES, ApiKind.CLAIMS, ApiKind.CLASSES)) or self.node is None:
            return NoRoom(Why.UNKNOWN, f"its claims cannot be judged: {why}")
        answer = judge_among(
            pod, extended_claims(pod, served, self.rules), self.api, self.node, self.rules, is_saved=False
        )
        if answer.doubt:
            return NoRoom(Why.UNKNOWN, answer.doubt.cause)
        if answer.refusal:
            has_some = any(each.funnel and each.funnel.free for each in answer.requests)
            return NoRoom(Why.FRAGMENTED if has_some else Why.FULL, answer.refusal.message)
        names = {name for each in answer.requests if each.funnel for name in each.devices}
        taken = [each for each in published_devices(self.api) if "/".join(each.key) in names]
        results = [dict(zip(("driver", "pool", "device"), each.key, strict=True)) for each in taken]
        claim = {"metadata": {"name": NEW_POD}, "status": {"allocation": {"devices": {"results": results}}}}
        api = replace(
            self.api, objects={**self.api.objects, ApiKind.CLAIMS: (*self.api.objects[ApiKind.CLAIMS], claim)}
        )
        is_shared = any(
            each.entry.get("allowMultipleAllocations") or not each.slice_spec.get("nodeName") for each in taken
        )
        return replace(self, api=api, doubt="its devices are shared among pods or nodes" if is_shared else self.doubt)


def bars_in(fits: Sequence[PodFit]) -> dict[str, NoRoom]:
    """What a node's own verdicts hold that a Room could not find again."""
    bars = {}
    for fit in fits:
        if fit.obstacles:
            bars[fit.pod.label] = NoRoom(Why.FAULTED, fit.obstacles[0])
        elif fit.troubles:
            bars[fit.pod.label] = NoRoom(Why.FAULTED, _IN_TROUBLE)
        elif fit.unread and fit.verdict is Verdict.ADMIT:
            bars[fit.pod.label] = NoRoom(Why.UNKNOWN, fit.unread[0].cause)
    return bars
