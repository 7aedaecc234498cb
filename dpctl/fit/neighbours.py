"""The scheduler's rules between pods: affinity, anti-affinity and spread."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from copy import copy

from dpctl.admission.node_choice import mismatches, selects, untolerated
from dpctl.model.api import ApiKind, WholeCluster, at, has_ended, name_of
from dpctl.model.cluster import NodeObject
from dpctl.model.fit import SchedulerRefusal
from dpctl.model.podspec import PodSpec
from dpctl.model.scheduling import PodTerm, Resident
from dpctl.subjects.api.requests import node_object
from dpctl.workload.from_api import resident_of

_SPREAD = "node(s) didn't match pod topology spread constraints"
# A topology key and a node's value for it.
_Domain = tuple[str, str]


def as_resident(pod: PodSpec) -> Resident:
    own = pod.scheduling
    return Resident(pod.namespace or "default", dict(own.labels), own.anti_affinity, own.host_ports, own.priority or 0)


def nodes_of(cluster: WholeCluster) -> dict[str, NodeObject]:
    return cluster.once(
        "nodes", lambda: {name_of(each): node_object(each) for each in cluster.api.of(ApiKind.NODES) or ()}
    )


def residents_of(cluster: WholeCluster) -> list[tuple[Resident, NodeObject]]:
    def find() -> list[tuple[Resident, NodeObject]]:
        nodes, pods = nodes_of(cluster), cluster.api.of(ApiKind.PODS) or ()
        placed = (each for each in pods if at(each, "spec.nodeName") in nodes and not has_ended(each))
        return [(resident_of(each), nodes[at(each, "spec.nodeName")]) for each in placed]

    return cluster.once("residents", find)


def neighbours_of(pod: PodSpec, cluster: WholeCluster) -> "Neighbours":
    """Shared among the nodes, so take a `copy` before counting more."""
    return cluster.once((pod.namespace, pod.scheduling, pod.choice), lambda: Neighbours(pod, cluster))


class Neighbours:
    """By domain, how many of the pods counted so far bear on one new pod under each rule."""

    def __init__(self, pod: PodSpec, cluster: WholeCluster) -> None:
        self._rules, self._self = pod.scheduling, as_resident(pod)
        namespaces = cluster.api.of(ApiKind.NAMESPACES) or ()
        self._namespace_labels = {name_of(each): at(each, "metadata.labels", {}) for each in namespaces}
        self._wanted, self._unwanted, self._hostile = Counter[_Domain](), Counter[_Domain](), Counter[_Domain]()
        # For each constraint of spread: the nodes that count, and by its key's value the pods on them.
        self._spread_over = [
            {node.name for node in _counted_nodes(pod, index, cluster)} for index in range(len(self._rules.spread))
        ]
        self._spread = [
            Counter({nodes_of(cluster)[name].labels[rule.topology_key]: 0 for name in names})
            for rule, names in zip(self._rules.spread, self._spread_over, strict=True)
        ]
        for resident, node in residents_of(cluster):
            self.count(resident, node)

    def copy(self) -> "Neighbours":
        other = copy(self)
        other._wanted, other._unwanted, other._hostile = (
            self._wanted.copy(),
            self._unwanted.copy(),
            self._hostile.copy(),
        )
        other._spread = [each.copy() for each in self._spread]
        return other

    def count(self, other: Resident, node: NodeObject, change: int = 1) -> None:
        rules, own = self._rules, self._self
        if rules.affinity and all(self._matches(term, own, other) for term in rules.affinity):
            self._wanted.update(dict.fromkeys(_domains(rules.affinity, node), change))
        for counts, owner, target in ((self._unwanted, own, other), (self._hostile, other, own)):
            for domain in _domains((term for term in owner.anti_affinity if self._matches(term, owner, target)), node):
                counts[domain] += change
        if rules.spread and other.namespace == own.namespace and not other.is_leaving:
            for rule, names, pods in zip(rules.spread, self._spread_over, self._spread, strict=True):
                if node.name in names and rule.selector and selects(rule.selector, other.labels):
                    pods[node.labels[rule.topology_key]] += change

    def refusals(self, node: NodeObject) -> Iterator[SchedulerRefusal]:
        yield from self._too_uneven(node)
        if cause := self._lacks_company(node):
            yield SchedulerRefusal("node(s) didn't match pod affinity rules", cause)
        for key, value in node.labels.items() if self._unwanted or self._hostile else ():
            if self._unwanted[key, value] > 0:
                cause = f"the pod must keep away from one that runs where {key} is {value}"
                yield SchedulerRefusal("node(s) didn't match pod anti-affinity rules", cause)
            elif self._hostile[key, value] > 0:
                cause = f"a pod that runs where {key} is {value} has an anti-affinity against this one"
                yield SchedulerRefusal("node(s) didn't satisfy existing pods anti-affinity rules", cause)

    def _lacks_company(self, node: NodeObject) -> str | None:
        terms = self._rules.affinity
        if absent := next((term.topology_key for term in terms if term.topology_key not in node.labels), None):
            return f"its affinity goes by the label {absent}, which the node lacks"
        lonely = next((domain for domain in _domains(terms, node) if self._wanted[domain] <= 0), None)
        # The first of pods that want each other may go anywhere.
        if lonely is None or (not +self._wanted and all(self._matches(each, self._self, self._self) for each in terms)):
            return None
        return f"no pod that it must be near runs where {lonely[0]} is {lonely[1]}"

    def _too_uneven(self, node: NodeObject) -> Iterator[SchedulerRefusal]:
        for rule, pods in zip(self._rules.spread, self._spread, strict=True):
            if (value := node.labels.get(rule.topology_key)) is None:
                cause = f"it is spread by the label {rule.topology_key}, which the node lacks"
                yield SchedulerRefusal(f"{_SPREAD} (missing required label)", cause)
                continue
            fewest = min(pods.values(), default=0) if len(pods) >= rule.min_domains else 0
            if pods[value] + selects(rule.selector, self._self.labels) - fewest > rule.max_skew:
                cause = f"{pods[value]} like it run where {rule.topology_key} is {value}, and only {fewest} elsewhere"
                yield SchedulerRefusal(_SPREAD, f"{cause}, with a maxSkew of {rule.max_skew}")

    def _matches(self, term: PodTerm, owner: Resident, target: Resident) -> bool:
        if term.namespaces or term.namespace_selector is not None:
            labels: Mapping[str, str] = self._namespace_labels.get(target.namespace, {})
            is_within = target.namespace in term.namespaces or selects(term.namespace_selector, labels)
        else:
            is_within = target.namespace == owner.namespace
        return is_within and selects(term.selector, target.labels)


def _domains(terms: Iterable[PodTerm], node: NodeObject) -> list[_Domain]:
    return [(each.topology_key, node.labels[each.topology_key]) for each in terms if each.topology_key in node.labels]


def _counted_nodes(pod: PodSpec, index: int, cluster: WholeCluster) -> Iterator[NodeObject]:
    rules = pod.scheduling.spread
    for node in nodes_of(cluster).values():
        is_left_out = rules[index].honours_affinity and any(mismatches(pod, node))
        # Here a cordon counts only through its taint.
        is_left_out |= rules[index].honours_taints and any(untolerated(pod, node._replace(cordoned=False)))
        if not is_left_out and all(each.topology_key in node.labels for each in rules):
            yield node
