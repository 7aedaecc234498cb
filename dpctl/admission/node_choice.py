"""What keeps a pod from ever reaching a node's kubelet, as far as the Node object shows."""

import operator
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from dpctl.admission.general import amount_text, general_requests
from dpctl.model.cluster import NodeChoice, NodeObject, Requirement, Taint, Toleration
from dpctl.model.podspec import PodSpec, is_extended
from dpctl.model.scheduling import Selector

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
_COMPARISONS = {"Gt": operator.gt, "Lt": operator.lt}
# What a toleration can compare: no plus sign, no leading zero, and at most the 19 digits of an int64.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_MEANINGS = {
    _CORDON.key: "it is cordoned",
    "node.kubernetes.io/not-ready": "it is not ready",
    "node.kubernetes.io/unreachable": "it is unreachable",
}


def obstacles(pod: PodSpec, node: NodeObject, left_to_dra: Collection[str] = ()) -> tuple[str, ...]:
    """A pod's own nodeName is left aside, since a manifest from `kubectl get` has the one that it was given."""
    found = [*_shortages(pod, node, left_to_dra), *mismatches(pod, node), *repellents(pod, node)]
    if not node.ready and "it is unreachable" not in found:
        found.append("it is not ready")  # its taint comes a moment later, and a pod that tolerates it cannot start
    return tuple(dict.fromkeys(found))


def presumed_tolerations(pod: PodSpec, node: NodeObject) -> list[Taint]:
    """Taints named after a resource that the pod requests, which most clusters add the toleration for."""
    return [
        taint
        for taint in untolerated(pod, node)
        if taint.effect == "NoSchedule" and is_extended(taint.key) and taint.key in general_requests(pod)
    ]


def surely_adds_tolerations(node: NodeObject) -> bool:
    """ExtendedResourceToleration is off by default, and on in these providers' clusters."""
    return bool(re.search("-(?:eks|gke)", node.kubelet_version)) or "kubernetes.azure.com/cluster" in node.labels


def why_a_daemon_skips(choice: NodeChoice, node: NodeObject) -> list[str]:
    """Each completes a sentence about the node. A DaemonSet's pods get tolerations for Kubernetes' own taints."""
    reasons = [f"it lacks the label {key}={value}" for key, value in choice.selector if node.labels.get(key) != value]
    if choice.terms and not matches_terms(choice.terms, node):
        unmet = (" and ".join(_wording(each) for each in term if not _holds(each, node)) for term in choice.terms)
        reasons.append(f"its labels do not meet {', or '.join(filter(None, unmet)) or 'an empty affinity'}")
    for taint in node.taints:
        is_tolerated = any(tolerates(each, taint) for each in choice.tolerations)
        if not (is_tolerated or taint.effect == "PreferNoSchedule" or taint.key.startswith("node.kubernetes.io/")):
            reasons.append(f"it has the taint {taint}")
    return reasons


def _wording(requirement: Requirement) -> str:
    if requirement.operator == "In":
        return f"{requirement.key}={'|'.join(requirement.values)}"
    return f"{requirement.key} {requirement.operator} {','.join(requirement.values)}".rstrip()


def _shortages(pod: PodSpec, node: NodeObject, left_to_dra: Collection[str]) -> Iterator[str]:
    for name, amount in general_requests(pod).items():
        if name in left_to_dra:
            continue  # the Node object does not count a DRA driver's devices
        if is_extended(name) and (offered := node.allocatable.get(name, 0)) < amount:
            yield f"it offers {f'only {offered}' if offered else 'no'} {name}"
        elif node.allocatable.get(name, amount) < amount:
            yield f"it offers only {amount_text(name, node.allocatable[name])}"


def mismatches(pod: PodSpec, node: NodeObject) -> Iterator[str]:
    yield from (
        f"it lacks the label {key}={value}" for key, value in pod.choice.selector if node.labels.get(key) != value
    )
    if pod.choice.terms is not None and not matches_terms(pod.choice.terms, node):
        yield "it does not match the pod's node affinity"


def matches_terms(terms: Iterable[Sequence[Requirement]], node: NodeObject) -> bool:
    return any(term and all(_holds(each, node) for each in term) for term in terms)


def _holds(requirement: Requirement, node: NodeObject) -> bool:
    return _is_met(requirement, node.name if requirement.on_name else node.labels.get(requirement.key))


def selects(selector: Selector, labels: Mapping[str, str]) -> bool:
    return selector is not None and all(_is_met(each, labels.get(each.key)) for each in selector)


def _is_met(requirement: Requirement, value: str | None) -> bool:
    if compare := _COMPARISONS.get(requirement.operator):
        try:
            return bool(compare(int(value or ""), int(",".join(requirement.values))))
        except ValueError:
            return False
    if requirement.operator in ("In", "NotIn"):
        return (value in requirement.values) == (requirement.operator == "In")
    return requirement.operator == ("DoesNotExist" if value is None else "Exists")


def repellents(pod: PodSpec, node: NodeObject) -> Iterator[str]:
    presumed = presumed_tolerations(pod, node)
    for taint in (taint for taint in untolerated(pod, node) if taint not in presumed):
        yield _MEANINGS.get(taint.key, f"the pod does not tolerate {taint}")


def untolerated(pod: PodSpec, node: NodeObject) -> Iterator[Taint]:
    taints = list(node.taints)
    if node.cordoned:
        taints.append(_CORDON)
    for taint in taints:
        if taint.effect != "PreferNoSchedule" and not any(tolerates(each, taint) for each in pod.choice.tolerations):
            yield taint


def tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    if compare := _COMPARISONS.get(toleration.operator):
        if not (_INTEGER.fullmatch(taint.value) and _INTEGER.fullmatch(toleration.value)):
            return False
        return bool(compare(int(taint.value), int(toleration.value)))
    return toleration.operator == "Exists" or toleration.value == taint.value
