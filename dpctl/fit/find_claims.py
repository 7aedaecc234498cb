"""Finds what a pod's claims ask for, in its manifest or in the cluster, and the classes that serve its resources."""

from collections.abc import Mapping
from typing import NamedTuple

from dpctl.admission.claims.supply import selects_node
from dpctl.admission.claims.undecided import Undecided
from dpctl.admission.general import general_requests
from dpctl.admission.rules import Rules
from dpctl.model.api import ApiKind, ApiObject, ApiObjects, at, label_of, name_of
from dpctl.model.claim_spec import CLAIM, ClaimSpec, DeviceClass, DeviceRequest, PodClaim
from dpctl.model.cluster import NodeObject
from dpctl.model.fit import SchedulerRefusal
from dpctl.model.podspec import PodSpec
from dpctl.model.wording import some
from dpctl.workload.claims import claim_spec, device_class
from dpctl.workload.from_api import cursor_on

_MOST_USERS = 256


class NewClaim(NamedTuple):
    name: str
    spec: ClaimSpec


class FoundClaims(NamedTuple):
    new: list[NewClaim]
    # Those whose devices are settled, and are within this node's reach.
    allocated: list[ApiObject]
    # The labels of those that were found outside the namespace `default`.
    elsewhere: list[str]


def find_claims(pod: PodSpec, api: ApiObjects, node: NodeObject, *, is_saved: bool) -> FoundClaims | SchedulerRefusal:
    """Raises Undecided or Unreadable."""
    found = FoundClaims([], [], [])
    for index, claim in enumerate(pod.claims):
        if claim.kind == CLAIM and claim in pod.claims[:index]:
            continue
        item = _in_cluster(claim, pod, api)
        spec = claim_spec(cursor_on(item), claim.kind) if item else None
        if item and at(item, "metadata.namespace") != "default":
            found.elsewhere.append(label_of(item))
        # Applying the file leaves an equal claim as it is, with its devices.
        if claim.spec is not None and claim.spec != spec:
            found.new.append(NewClaim(claim.name, claim.spec))
        elif item is None or spec is None:
            return _absent(claim, pod, is_saved=is_saved)
        elif refusal := _unusable(item, node):
            return refusal
        elif _is_allocated_for(item, node):
            found.allocated.append(item)
        else:
            found.new.append(NewClaim(claim.name, spec))
    return found


def classes_for(pod: PodSpec, api: ApiObjects) -> dict[str, DeviceClass]:
    """By name, the oldest first and those of the manifest last. Of two that serve one resource, the later wins."""
    items = sorted(api.of(ApiKind.CLASSES) or (), key=name_of, reverse=True)
    items.sort(key=lambda each: at(each, "metadata.creationTimestamp", ""))
    return {each.name: each for each in (*(device_class(cursor_on(item)) for item in items), *pod.device_classes)}


def extended_claims(pod: PodSpec, served: Mapping[str, str], rules: Rules) -> list[NewClaim]:
    """The one claim that the scheduler makes for those resources. Before 1.35, init containers add to its count."""
    requests = []
    for name, serving in served.items():
        count = general_requests(pod)[name]
        if not rules.since(35):
            count = sum(int(each.requests.get(name, 0)) for each in pod.containers)
        requests.append((DeviceRequest(name, serving, count),))
    return [NewClaim("extended-resources", ClaimSpec(tuple(requests)))] if requests else []


def _in_cluster(claim: PodClaim, pod: PodSpec, api: ApiObjects) -> ApiObject | None:
    """For a pod without a namespace, the one in `default`, or else the only one of that name."""
    kind = ApiKind.CLAIMS if claim.kind == CLAIM else ApiKind.TEMPLATES
    if claim.spec is None and (why := api.why_not(kind)):
        raise Undecided(f"the {claim.kind} {claim.name} is not in the manifest, and {why}", "Add it with another -f.")
    named = {at(each, "metadata.namespace"): each for each in api.of(kind) or () if name_of(each) == claim.name}
    if pod.namespace or "default" in named or claim.spec is not None:
        return named.get(pod.namespace or "default")
    if len(named) > 1:
        raise Undecided(f"{claim.name} could mean {some(map(label_of, named.values()))}", "Give the pod a namespace.")
    return next(iter(named.values()), None)


def _absent(claim: PodClaim, pod: PodSpec, *, is_saved: bool) -> SchedulerRefusal:
    if is_saved:
        cause = f"the snapshot has no {claim.kind} {claim.name}, as it keeps only those that concern its node"
        raise Undecided(cause, "Add it with another -f.")
    place = f"the namespace {pod.namespace}" if pod.namespace else "the cluster"
    cause = f"{place} has no {claim.kind} {claim.name}"
    if claim.kind == CLAIM:
        return SchedulerRefusal(f'could not find ResourceClaim "{pod.namespace or "default"}/{claim.name}"', cause)
    return SchedulerRefusal("ResourceClaim not created yet", cause)


def _unusable(claim: ApiObject, node: NodeObject) -> SchedulerRefusal | None:
    name, users = name_of(claim), [each.get("name", "") for each in at(claim, "status.reservedFor", ())]
    if at(claim, "metadata.deletionTimestamp"):
        return SchedulerRefusal(f'resourceclaim "{name}" is being deleted', f"{label_of(claim)} is being deleted")
    if len(users) >= _MOST_USERS:
        return SchedulerRefusal("resourceclaim in use", f"{_MOST_USERS} pods use {name}, and no more can")
    # Without users, the scheduler takes the allocation back and starts again.
    if users and not _is_allocated_for(claim, node):
        cause = f"the claim {name} has its devices on another node, for {some(users)}"
        return SchedulerRefusal("resourceclaim not available on the node", cause)
    return None


def _is_allocated_for(claim: ApiObject, node: NodeObject) -> bool:
    allocation = at(claim, "status.allocation")
    if allocation is None:
        return False
    return "nodeSelector" not in allocation or selects_node(allocation["nodeSelector"], node)
