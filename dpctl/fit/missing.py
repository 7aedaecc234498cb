"""The resources that a pod asks for and that no device plugin of the node serves.

The kubelet ignores such a request, so its verdict alone would say nothing of them.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from dpctl.admission.general import general_requests
from dpctl.fit.find_claims import classes_for
from dpctl.fit.inputs import FitInputs
from dpctl.model.api import ApiKind, ApiObjects
from dpctl.model.claim_spec import CLASS_RESOURCE
from dpctl.model.cluster import NodeObject
from dpctl.model.podspec import PodSpec, Quantities, is_extended
from dpctl.subjects.api.sources import api_objects
from dpctl.vendors.known import FAMILIES, is_for_a_scheduler


def needs_a_plugin(name: str) -> bool:
    """Whether a known plugin family would serve this name."""
    if is_for_a_scheduler(name):
        return False
    return any(family.resource and re.fullmatch(family.resource, name[:512]) for family in FAMILIES)


def missing_devices(inputs: FitInputs, pod: PodSpec) -> list[str]:
    """The names that the pod would get no device for, as far as the node itself shows."""
    maybe_served = left_to_dra(inputs, pod)
    return [name for name in _unserved(inputs, pod) if needs_a_plugin(name) and name not in maybe_served]


def left_to_dra(inputs: FitInputs, pod: PodSpec) -> list[str]:
    """The names that a DRA driver might serve. It does if a DeviceClass says so, which only the API server knows."""
    if not dra_drivers(inputs) or not _dra_can_serve_names(inputs) or _knows_classes(inputs):
        return []
    node = inputs.capture.node_object
    offered = node.allocatable if node else {}
    return [name for name in _unserved(inputs, pod) if not offered.get(name) and not is_for_a_scheduler(name)]


def served_by_dra(inputs: FitInputs, pod: PodSpec) -> dict[str, str]:
    """By resource, the device class that is known to serve it."""
    node = inputs.capture.node_object
    serving = _by_their_names(pod) if _dra_can_serve_names(inputs) else {}
    if node and _knows_classes(inputs):
        serving |= _by_the_classes(pod, api_objects(inputs.capture))
    return _unless_offered(serving, pod, node)


def classes_serving(pod: PodSpec, api: ApiObjects, node: NodeObject) -> dict[str, str]:
    return _unless_offered(_by_their_names(pod) | _by_the_classes(pod, api), pod, node)


def _by_their_names(pod: PodSpec) -> dict[str, str]:
    return {name: name.removeprefix(CLASS_RESOURCE) for name in pod.resource_names if name.startswith(CLASS_RESOURCE)}


def _by_the_classes(pod: PodSpec, api: ApiObjects) -> dict[str, str]:
    return {each.extended_resource: each.name for each in classes_for(pod, api).values()}


def _unless_offered(serving: Mapping[str, str], pod: PodSpec, node: NodeObject | None) -> dict[str, str]:
    """What the Node itself offers comes from there."""
    names = (name for name in general_requests(pod) if name in serving)
    return {name: serving[name] for name in names if not (node and node.allocatable.get(name))}


def _knows_classes(inputs: FitInputs) -> bool:
    return api_objects(inputs.capture).why_not(ApiKind.CLASSES, ApiKind.NODES) is None


def dra_drivers(inputs: FitInputs) -> list[str]:
    return sorted({each.info.name for each in inputs.state.plugins if each.info and each.info.type == "DRAPlugin"})


def _unserved(inputs: FitInputs, pod: PodSpec) -> list[str]:
    known = {*inputs.stock.devices, *inputs.stock.allocatable}
    return [name for name in general_requests(pod) if is_extended(name) and name not in known]


def _dra_can_serve_names(inputs: FitInputs) -> bool:
    """The gate DRAExtendedResource is on by default from 1.36."""
    gate = inputs.rules.gate("DRAExtendedResource")
    if gate is not None:
        return gate
    version = inputs.settings.kubelet_version or inputs.state.kubelet.version
    return version is None or not version.before(1, 36)


def without_resources(pod: PodSpec, resources: Collection[str]) -> PodSpec:
    """The kubelet leaves aside a resource that the scheduler has made a claim of."""

    def rest(amounts: Quantities) -> Quantities:
        return {name: amount for name, amount in amounts.items() if name not in resources}

    containers = (replace(each, requests=rest(each.requests), limits=rest(each.limits)) for each in pod.containers)
    return replace(pod, containers=tuple(containers))
