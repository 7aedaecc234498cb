"""What the API server adds to a pod, and the scheduler's reasons against a node other than its free amounts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from dpctl.admission.claims.undecided import Undecided
from dpctl.admission.general import POD_SLOTS, shortages
from dpctl.admission.node_choice import presumed_tolerations, surely_adds_tolerations
from dpctl.admission.stock import Stock, Tenant
from dpctl.fit.neighbours import neighbours_of
from dpctl.fit.volumes import FOR_VOLUMES, by_label, volume_obstacles
from dpctl.model.api import ApiKind, ApiObject, WholeCluster
from dpctl.model.cluster import NodeObject
from dpctl.model.fit import SchedulerRefusal
from dpctl.model.podspec import PodSpec
from dpctl.model.scheduling import DEFAULT_SCHEDULER
from dpctl.model.wording import listed
from dpctl.workload.amounts import quantities
from dpctl.workload.from_api import cursor_on
from dpctl.workload.pod_template import node_choice

_SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


def kinds_for(pods: Sequence[PodSpec], *, with_slices: bool = False) -> frozenset[ApiKind]:
    """What must be listed in the whole cluster. Any pod with labels may meet another's anti-affinity."""
    kinds = {ApiKind.PRIORITY_CLASSES, *([ApiKind.SLICES] if with_slices else [])}
    for own in (pod.scheduling for pod in pods):
        if own.labels or own.minds_other_pods:
            kinds |= {ApiKind.NODES, ApiKind.PODS, ApiKind.NAMESPACES}
        if own.volume_claims:
            kinds |= {*FOR_VOLUMES}
        if own.runtime_class:
            kinds.add(ApiKind.RUNTIME_CLASSES)
    return frozenset(kinds)


def as_created(pod: PodSpec, cluster: WholeCluster) -> PodSpec:
    """With its priority, and what its runtime class adds. A second pass changes nothing."""
    own = pod.scheduling
    if own.priority is None:
        classes = by_label(cluster, ApiKind.PRIORITY_CLASSES)
        default: ApiObject = next((each for each in classes.values() if each.get("globalDefault")), {})
        chosen = classes.get(own.priority_class, {}) if own.priority_class else default
        priority = _SYSTEM_PRIORITIES.get(own.priority_class, chosen.get("value", 0))
        own = own._replace(priority=priority, may_preempt=own.may_preempt and chosen.get("preemptionPolicy") != "Never")
        pod = replace(pod, scheduling=own)
    if (item := by_label(cluster, ApiKind.RUNTIME_CLASSES).get(own.runtime_class)) is None:
        return pod
    runtime = cursor_on(item)
    added, choice = node_choice(runtime["scheduling"]), pod.choice
    choice = choice._replace(
        selector=tuple(dict.fromkeys([*choice.selector, *added.selector])),
        tolerations=tuple(dict.fromkeys([*choice.tolerations, *added.tolerations])),
    )
    return replace(pod, choice=choice, overhead=pod.overhead or quantities(runtime["overhead"]["podFixed"]))


def _classes(pod: PodSpec) -> Iterator[tuple[ApiKind, str, str]]:
    own = pod.scheduling
    if own.runtime_class:
        yield ApiKind.RUNTIME_CLASSES, "RuntimeClass", own.runtime_class
    if own.priority_class and own.priority_class not in _SYSTEM_PRIORITIES:
        yield ApiKind.PRIORITY_CLASSES, "PriorityClass", own.priority_class


def absent_classes(pod: PodSpec, cluster: WholeCluster) -> Iterator[str]:
    for kind, noun, name in _classes(pod):
        is_known = cluster.api.of(kind) is not None and (noun, name) not in pod.scheduling.defined
        if is_known and name not in by_label(cluster, kind):
            yield f"the cluster has no {noun} {name}, so the API server would refuse the pod"


def lasting_obstacles(pod: PodSpec, node: NodeObject, cluster: WholeCluster) -> Iterator[SchedulerRefusal | Undecided]:
    """Those that no other pod's coming or going changes, and all that cannot be judged."""
    own, api = pod.scheduling, cluster.api
    if own.gates:
        yield SchedulerRefusal("SchedulingGated", f"the scheduling gate {listed(own.gates)} holds it back")
    if own.scheduler != DEFAULT_SCHEDULER:
        yield Undecided(f"its scheduler is {own.scheduler}, which may not run, and has rules of its own")
    for kind, noun, name in _classes(pod):
        if why := api.why_not(kind):
            yield Undecided(f"its {noun} cannot be judged: {why}")
        elif (noun, name) in own.defined and name not in by_label(cluster, kind):
            yield Undecided(f"its {noun} {name} has yet to be made", "Apply that first.")
    terms = (*own.affinity, *own.anti_affinity)
    needed = [
        ApiKind.NODES,
        ApiKind.PODS,
        *([ApiKind.NAMESPACES] if any(each.namespace_selector for each in terms) else []),
    ]
    if own.minds_other_pods and (why := api.why_not(*needed)):
        yield Undecided(f"its rules about other pods cannot be judged: {why}")
    if (taints := presumed_tolerations(pod, node)) and not surely_adds_tolerations(node):
        cause = f"it does not tolerate {taints[0]}, and only some API servers add that for its request"
        yield Undecided(cause, "Add the toleration to the pod.")
    for name in pod.other_constraints:
        yield Undecided(f"the kubelet checks {name} too, and dpctl does not")
    yield from volume_obstacles(pod, node, cluster)


def port_refusals(pod: PodSpec, tenants: Iterable[Tenant]) -> Iterator[SchedulerRefusal]:
    for tenant in tenants if pod.scheduling.host_ports else ():
        theirs = tenant.resident.host_ports if tenant.resident else ()
        if port := next((own for own in pod.scheduling.host_ports if any(map(own.clashes_with, theirs))), None):
            cause = f"{tenant.pod.pod_label} has the host's port {port.port}"
            yield SchedulerRefusal("node(s) didn't have free ports for the requested pod ports", cause)


def amount_refusals(pod: PodSpec, stock: Stock) -> Iterator[SchedulerRefusal]:
    """To the scheduler, a critical pod is like any other."""
    for each in shortages(replace(pod, critical=False), stock):
        message = "Too many pods" if each.resource == POD_SLOTS else f"Insufficient {each.resource}"
        yield SchedulerRefusal(message, each.cause or "")


def passing_refusals(
    pod: PodSpec, node: NodeObject, stock: Stock, cluster: WholeCluster, leaving: Sequence[Tenant] = ()
) -> list[SchedulerRefusal]:
    """Those that other pods are the cause of, once `leaving` have gone."""
    left, neighbours = stock.without(leaving), neighbours_of(pod, cluster)
    if leaving:
        neighbours = neighbours.copy()
    for resident in filter(None, (each.resident for each in leaving)):
        neighbours.count(resident, node, -1)
    knows_the_others = cluster.api.why_not(ApiKind.NODES, ApiKind.PODS) is None
    between = neighbours.refusals(node) if knows_the_others else ()
    return [*port_refusals(pod, left.tenants), *amount_refusals(pod, left), *between]


def victims_of(pod: PodSpec, node: NodeObject, stock: Stock, cluster: WholeCluster) -> list[Tenant]:
    """The pods that the scheduler would delete for it. As it does, this spares the most important first."""
    priority = pod.scheduling.priority or 0
    lesser = [(each.resident.priority, each) for each in stock.tenants if each.resident]
    victims = [each for rank, each in sorted(lesser, key=lambda pair: -pair[0]) if rank < priority]
    if not (victims and pod.scheduling.may_preempt) or passing_refusals(pod, node, stock, cluster, victims):
        return []
    for spared in victims.copy():
        others = [each for each in victims if each is not spared]
        if not passing_refusals(pod, node, stock, cluster, others):
            victims = others
    return victims
