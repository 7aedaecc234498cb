"""What a snapshot keeps of the API server's objects, and what a redacted one does."""

import copy
import re

from dpctl.model.api import (
    NO_POD_NETWORK,
    ApiKind,
    ApiObject,
    ApiObjects,
    at,
    claim_names,
    label_of,
    name_of,
    ready_condition,
    results_of,
)
from dpctl.model.coverage import REDACTED, REDACTED_AWAY
from dpctl.model.runtime import START_ERRORS
from dpctl.reading.aliases import Aliases
from dpctl.subjects.api.daemon_sets import may_be_a_plugins

# These quote what a probe or a hook printed.
_QUOTES_A_PROGRAM = re.compile(r"Unhealthy|ProbeWarning|.*Hook.*")
_USUAL_LABELS = ("kubernetes.io/os", "kubernetes.io/arch", "kubernetes.io/hostname")
_USUAL_TAINTS = ("node.kubernetes.io/", "node-role.kubernetes.io/")
# In the name of a device's attribute.
_TELLS_WHICH_ONE = re.compile(r"serial|guid|mac|ipv[46]|(?:^|[/_])ips?(?:$|_|addr)|cidr|clique|unique", re.IGNORECASE)


def for_a_file(api: ApiObjects) -> ApiObjects:
    """Without what tenants' programs wrote, and without the objects that do not concern the node's devices."""
    objects, pods = dict(api.objects), api.of(ApiKind.PODS) or ()
    used = {f"{at(pod, 'metadata.namespace')}/{name}" for pod in pods for name in claim_names(pod).values()}
    templates = {
        f"{at(pod, 'metadata.namespace')}/{each.get('resourceClaimTemplateName')}"
        for pod in pods
        for each in at(pod, "spec.resourceClaims", ())
    }
    # An allocated claim is listed only if it is in one of the node's pools, or is for one of its pods.
    kept = {
        ApiKind.PODS: map(_without_output, pods),
        ApiKind.EVENTS: map(_without_quote, api.of(ApiKind.EVENTS) or ()),
        ApiKind.CLAIMS: (each for each in api.of(ApiKind.CLAIMS) or () if results_of(each) or label_of(each) in used),
        ApiKind.DAEMONSETS: filter(may_be_a_plugins, api.of(ApiKind.DAEMONSETS) or ()),
        ApiKind.TEMPLATES: (each for each in api.of(ApiKind.TEMPLATES) or () if label_of(each) in templates),
    }
    objects |= {kind.value: tuple(items) for kind, items in kept.items() if kind in objects}
    return ApiObjects(objects, api.missing)


def _without_output(pod: ApiObject) -> ApiObject:
    pod = copy.deepcopy(pod)
    # What the tenant wrote of it bears only on the other nodes, or on its job.
    for key in ("labels", "annotations"):
        pod.get("metadata", {}).pop(key, None)
    for key in ("volumes", "topologySpreadConstraints"):
        pod.get("spec", {}).pop(key, None)
    for key in ("podAffinity", "podAntiAffinity"):
        at(pod, "spec.affinity", {}).pop(key, None)
    for container in (*at(pod, "spec.initContainers", ()), *at(pod, "spec.containers", ())):
        container.pop("image", None)
    for container in (*at(pod, "status.initContainerStatuses", ()), *at(pod, "status.containerStatuses", ())):
        container.pop("imageID", None)
        state = container.get("state", {})
        # Any other message of an ended container is the program's own, or the end of its log.
        if "terminated" in state and state["terminated"].get("reason") not in START_ERRORS:
            state["terminated"].pop("message", None)
        if "waiting" in state:
            state["waiting"] = _without_quote(state["waiting"])
    return pod


def _without_quote(said: ApiObject) -> ApiObject:
    if not _QUOTES_A_PROGRAM.fullmatch(said.get("reason", "")):
        return said
    return {**said, "message": "(a snapshot does not keep what the container printed)"}


def redacted(api: ApiObjects, _: Aliases) -> ApiObjects:
    """The other kinds name pods and claims, or are named by the cluster's owner. A refusal names the user."""
    # A slice for several nodes names them by their labels.
    own_slices = (each for each in api.of(ApiKind.SLICES) or () if at(each, "spec.nodeName"))
    kept = {
        ApiKind.NODES: map(_redacted_node, api.of(ApiKind.NODES) or ()),
        ApiKind.SLICES: map(_redacted_slice, own_slices),
        ApiKind.TAINT_RULES: map(_redacted_rule, api.of(ApiKind.TAINT_RULES) or ()),
    }
    objects = {kind.value: tuple(items) for kind, items in kept.items() if kind in api.objects}
    left_out = {*api.objects, *api.missing} - objects.keys()
    return ApiObjects(objects, {kind: f"{REDACTED_AWAY}, and has no {kind}" for kind in sorted(left_out)})


def _redacted_node(node: ApiObject) -> ApiObject:
    labels = {key: value for key, value in at(node, "metadata.labels", {}).items() if key in _USUAL_LABELS}
    taints = [
        each if each.get("key", "").startswith(_USUAL_TAINTS) else _blank(each) for each in at(node, "spec.taints", ())
    ]
    ready = dict(ready_condition(node))
    ready["message"] = NO_POD_NETWORK if ready.get("message", "").startswith(NO_POD_NETWORK) else ""
    return {
        "metadata": {"name": name_of(node), "labels": labels},
        "spec": {**node.get("spec", {}), "taints": taints},
        "status": {**node.get("status", {}), "conditions": [ready]},
    }


def _blank(taint: ApiObject) -> ApiObject:
    """It goes on keeping pods away, so that `fit` does not admit what the node would not."""
    return {"key": REDACTED, "effect": taint.get("effect", "")}


def _redacted_slice(item: ApiObject) -> ApiObject:
    item = copy.deepcopy(item)
    for device in at(item, "spec.devices", ()):
        for name in list(filter(_TELLS_WHICH_ONE.search, device.get("attributes", ()))):
            device["attributes"][name] = {"string": REDACTED}
    return item


def _redacted_rule(rule: ApiObject) -> ApiObject:
    selector = at(rule, "spec.deviceSelector")
    if selector is None or "selectors" in selector or "deviceClassName" in selector:
        return {}  # only `fit` follows those, and it lacks the claims
    return {"spec": {"deviceSelector": selector, "taint": _blank(at(rule, "spec.taint", {}))}}
