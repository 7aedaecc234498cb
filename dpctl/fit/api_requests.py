"""What a prediction needs of the API server."""

from collections.abc import Sequence

from dpctl.capture import Capture
from dpctl.model.api import ApiKind, ApiRequest
from dpctl.model.claim_spec import CLAIM, CLASS_RESOURCE, TEMPLATE
from dpctl.model.podspec import PodSpec, is_extended
from dpctl.subjects.api.requests import DRA_DEVICES, has_dra
from dpctl.subjects.kubelet.sources import registered_ids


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
