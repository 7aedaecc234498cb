"""What each command needs of the API server, given what the node has shown, and what its Node object adds."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace

from dpctl.capture import Capture, Reading
from dpctl.model.api import NO_POD_NETWORK, ApiKind, ApiObject, ApiRequest, at, name_of, ready_condition
from dpctl.model.cluster import NodeObject, Taint
from dpctl.model.kubelet import Version
from dpctl.model.podspec import is_extended
from dpctl.model.quantity import parse_quantity
from dpctl.subjects.api.sources import api_objects
from dpctl.subjects.dra.sources import DRA_HEALTH
from dpctl.subjects.kubelet.sources import KUBELET_VERSION, NEXT_START, POD_RESOURCES, checkpoint_entries, claim_entries
from dpctl.subjects.plugins.sources import SOCKETS

DRA_DEVICES = frozenset({ApiKind.SLICES, ApiKind.CLAIMS, ApiKind.TAINT_RULES})


def for_listing(capture: Capture) -> ApiRequest:
    kinds = {ApiKind.NODES, *(DRA_DEVICES if has_dra(capture) else ())}
    version = capture[KUBELET_VERSION].value
    # Until then the kubelet goes on listing a pod that has finished, and does not say which container has a claim.
    if (checkpoint_entries(capture) or claim_entries(capture)) and (version is None or version.before(1, 34)):
        kinds.add(ApiKind.PODS)
    # Only their statuses show whether a driver's report of health has expired.
    if claim_entries(capture) and any((capture[DRA_HEALTH].value or {}).values()):
        kinds.add(ApiKind.PODS)
    return ApiRequest(frozenset(kinds))


def has_dra(capture: Capture) -> bool:
    listed = (container.claims for pod in capture[POD_RESOURCES].value or () for container in pod.containers)
    has_driver = any(plugin.driver for plugin in capture[SOCKETS].value or ())
    return bool(claim_entries(capture) or has_driver or any(listed) or api_objects(capture).of(ApiKind.SLICES))


def with_node_object(capture: Capture, node: NodeObject) -> Capture:
    """It tells the kubelet's version where the node does not."""
    capture = replace(capture, paths=replace(capture.paths, node_name=node.name), node_object=node)
    if version := capture[KUBELET_VERSION].value or Version.find(node.kubelet_version):
        if capture[KUBELET_VERSION].was_asked:
            capture = capture.with_readings({KUBELET_VERSION: Reading(version)})
        if (start := capture[NEXT_START].value) and start.version is None:
            capture = capture.with_readings({NEXT_START: Reading(replace(start, version=version))})
    return capture


def node_object(item: ApiObject, *, is_saved: bool = False) -> NodeObject:
    """A cluster that runs without a pod network never taints its nodes for that, and they take pods as usual."""
    condition, taints = ready_condition(item), at(item, "spec.taints", ())
    ready = {"True": True, "False": False}.get(condition.get("status", ""))
    if ready is False and all(each.get("key") != "node.kubernetes.io/not-ready" for each in taints):
        # Earlier releases did not save the reason.
        ready = condition.get("message", "").startswith(NO_POD_NETWORK) or (is_saved and "reason" not in condition)
    return NodeObject(
        name_of(item),
        at(item, "status.nodeInfo.kubeletVersion", ""),
        ready,
        at(item, "spec.unschedulable", False),
        at(item, "metadata.labels", {}),
        tuple(Taint(each.get("key", ""), each.get("value", ""), each.get("effect", "")) for each in taints),
        {name: count for name, count in _amounts(at(item, "status.capacity", {})).items() if is_extended(name)},
        _amounts(at(item, "status.allocatable", {})),
    )


def _amounts(quantities: Mapping[str, str]) -> dict[str, int]:
    """The API server writes 3000 as 3k."""
    amounts = {}
    for name, text in quantities.items():
        with contextlib.suppress(ValueError):
            amounts[name] = int(parse_quantity(str(text)) * (1000 if name == "cpu" else 1))
    return amounts
