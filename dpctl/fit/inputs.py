"""What a prediction is given and goes by, and the findings that it makes."""

from collections.abc import Sequence
from dataclasses import replace

from dpctl.admission.rules import Rules
from dpctl.admission.stock import Stock
from dpctl.capture import Capture
from dpctl.errors import InvalidRequest
from dpctl.model.api import ApiKind, ApiRequest, WholeCluster
from dpctl.model.claim_spec import CLAIM, CLASS_RESOURCE, TEMPLATE
from dpctl.model.devices import resource_matches
from dpctl.model.findings import Finding, Severity
from dpctl.model.frozen import frozen
from dpctl.model.kubelet import TOPOLOGY_POLICIES, TOPOLOGY_SCOPES
from dpctl.model.node import NodeState
from dpctl.model.podspec import PodSpec, is_built_in, is_extended
from dpctl.model.wording import listed
from dpctl.settings import Settings
from dpctl.subjects.api.requests import DRA_DEVICES, has_dra
from dpctl.subjects.api.sources import WHOLE_CLUSTER
from dpctl.subjects.kubelet.sources import registered_ids


@frozen
class FitInputs:
    """What a prediction goes by."""

    capture: Capture
    state: NodeState
    settings: Settings
    stock: Stock
    rules: Rules
    policy_given: bool

    @property
    def cluster(self) -> WholeCluster:
        return self.capture[WHOLE_CLUSTER].value or WholeCluster()


def info(code: str, subject: str, message: str, fix: str = "") -> Finding:
    return Finding(code, Severity.INFO, subject, message, fix)


def warning(code: str, subject: str, message: str, fix: str = "") -> Finding:
    return Finding(code, Severity.WARNING, subject, message, fix)


def check_suppositions(policy: str | None, scope: str | None) -> None:
    for value, known in ((policy, TOPOLOGY_POLICIES), (scope, TOPOLOGY_SCOPES)):
        if value is not None and value not in known:
            raise InvalidRequest(f"{value!r} is not one of {', '.join(known)}", "Give one of those.")


def with_full_names(pod: PodSpec, resources: Sequence[str], owner: str = "this node") -> PodSpec:
    """On the command line, the part after the slash will do."""
    if pod.kind is not None:
        return pod

    def full(name: str) -> str:
        known = [each for each in resources if resource_matches(each, name)]
        if len(known) > 1 and not is_built_in(name):
            raise InvalidRequest(f"{name} could mean {' or '.join(known)}", "Name it in full.")
        if not (known or is_built_in(name) or "/" in name):
            advice = f"It has {listed(['cpu', 'memory', *resources])}."
            raise InvalidRequest(f"{owner} has no resource {name}", advice)
        return known[0] if known and not is_built_in(name) else name

    (container,) = pod.containers
    amounts = {full(name): amount for name, amount in container.limits.items()}
    if len(amounts) < len(container.limits):
        raise InvalidRequest("a resource is given twice, by its full name and its short one", "Give it once.")
    if partial := [name for name, amount in amounts.items() if amount.denominator > 1 and name in resources]:
        raise InvalidRequest(f"{partial[0]} should be a whole number", "A device cannot be divided.")
    return replace(pod, containers=(replace(container, requests=amounts, limits=amounts),))


def for_fit(pods: Sequence[PodSpec], capture: Capture) -> ApiRequest:
    kinds = {ApiKind.NODES, ApiKind.PODS}
    claims = [claim for pod in pods for claim in pod.claims]
    names = {name for pod in pods for name in pod.resource_names}
    has_unserved = any(is_extended(name) and not registered_ids(capture).get(name) for name in names)
    if claims or (has_unserved and has_dra(capture)) or any(name.startswith(CLASS_RESOURCE) for name in names):
        kinds |= {*DRA_DEVICES, ApiKind.CLASSES}
    if any(claim.kind == TEMPLATE and claim.spec is None for claim in claims):
        kinds.add(ApiKind.TEMPLATES)
    return ApiRequest(frozenset(kinds), frozenset(claim.name for claim in claims if claim.kind == CLAIM))
