"""Trims the API server's objects to the fields that dpctl uses. No env value or opaque setting is one."""

import functools
from typing import Any

from dpctl.model.api import BOUND, NETWORKS, POD_GROUP, ApiKind, ApiObject

# A shape is a type, a list of one shape, or a dict of fields, in which "*" stands for any key.
_TEXTS = {"*": str}
_METADATA = dict.fromkeys(("name", "namespace", "uid", "creationTimestamp", "deletionTimestamp"), str)
_REQUIREMENT = {"key": str, "operator": str, "values": [str]}
_NODE_SELECTOR = {"nodeSelectorTerms": [{"matchExpressions": [_REQUIREMENT], "matchFields": [_REQUIREMENT]}]}
_TAINT = {"key": str, "value": str, "effect": str}
_TOLERATION = _TAINT | {"operator": str}
_CONDITION = {"type": str, "status": str, "reason": str, "message": str}

_RESOURCES = {"limits": _TEXTS, "requests": _TEXTS, "claims": [{"name": str, "request": str}]}
_PORT = {"hostPort": int, "hostIP": str, "protocol": str}
_CONTAINER = {"name": str, "image": str, "restartPolicy": str, "resources": _RESOURCES, "ports": [_PORT]}
_STATE = {"reason": str, "message": str}
_END = {"reason": str, "exitCode": int, "finishedAt": str}
_CONTAINER_STATUS = {
    "name": str,
    "state": {"waiting": _STATE, "running": {}, "terminated": _STATE | _END},
    "lastState": {"terminated": _END},
    "restartCount": int,
    "imageID": str,
    "resources": {"requests": _TEXTS},
    "allocatedResources": _TEXTS,
    "allocatedResourcesStatus": [{"resources": [{"resourceID": str, "health": str}]}],
}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_LABEL_SELECTOR = {"matchLabels": _TEXTS, "matchExpressions": [_REQUIREMENT]}
_OVER_PODS = {"labelSelector": _LABEL_SELECTOR, "matchLabelKeys": [str], "topologyKey": str}
_POD_TERMS = {_REQUIRED: [_OVER_PODS | {"namespaces": [str], "namespaceSelector": _LABEL_SELECTOR}]}
_SPREAD = _OVER_PODS | {
    **dict.fromkeys(("maxSkew", "minDomains"), int),
    **dict.fromkeys(("whenUnsatisfiable", "nodeAffinityPolicy", "nodeTaintsPolicy"), str),
}
_CHOICE = {
    "nodeSelector": _TEXTS,
    "affinity": {"nodeAffinity": {_REQUIRED: _NODE_SELECTOR}, "podAffinity": _POD_TERMS, "podAntiAffinity": _POD_TERMS},
    "tolerations": [_TOLERATION],
}
_POD = {
    "metadata": _METADATA | {"labels": _TEXTS, "annotations": {NETWORKS: str, POD_GROUP: str}},
    "spec": _CHOICE
    | {
        "nodeName": str,
        "activeDeadlineSeconds": int,
        **dict.fromkeys(("priorityClassName", "preemptionPolicy", "schedulerName", "runtimeClassName"), str),
        "priority": int,
        "hostNetwork": bool,
        "topologySpreadConstraints": [_SPREAD],
        "volumes": [{"persistentVolumeClaim": {"claimName": str}, "ephemeral": {"volumeClaimTemplate": {}}}],
        "schedulingGates": [{"name": str}],
        "containers": [_CONTAINER],
        "initContainers": [_CONTAINER],
        "overhead": _TEXTS,
        "resources": _RESOURCES,
        "resourceClaims": [{"name": str, "resourceClaimName": str, "resourceClaimTemplateName": str}],
    },
    "status": {
        "phase": str,
        "resize": str,
        "reason": str,
        "message": str,
        "conditions": [_CONDITION | {"lastTransitionTime": str}],
        "containerStatuses": [_CONTAINER_STATUS],
        "initContainerStatuses": [_CONTAINER_STATUS],
        "resourceClaimStatuses": [{"name": str, "resourceClaimName": str}],
        "extendedResourceClaimStatus": {"resourceClaimName": str},
    },
}

_SELECTORS = [{"cel": {"expression": str}}]
_COUNTERS = {"*": {"value": str}}
_PLACE = {"nodeName": str, "allNodes": bool, "nodeSelector": _NODE_SELECTOR}
_POLICY = {"default": str, "validValues": [str], "validRange": {"min": str, "max": str, "step": str}}
_DEVICE = _PLACE | {
    "name": str,
    "attributes": {"*": {"int": int, "bool": bool, "string": str, "version": str}},
    "capacity": {"*": {"value": str, "requestPolicy": _POLICY}},
    "taints": [_TAINT],
    "consumesCounters": [{"counterSet": str, "counters": _COUNTERS}],
    "allowMultipleAllocations": bool,
    "bindingConditions": [str],
    "nodeAllocatableResources": {"*": {}},
}
_EXACTLY = {
    "deviceClassName": str,
    "selectors": _SELECTORS,
    "allocationMode": str,
    "count": int,
    "adminAccess": bool,
    "tolerations": [_TOLERATION],
    "capacity": {"requests": _TEXTS},
}
_CLAIM_SPEC = {
    "devices": {
        "requests": [{"name": str, "exactly": _EXACTLY, "firstAvailable": [_EXACTLY | {"name": str}]}],
        "constraints": [{"requests": [str], "matchAttribute": str, "distinctAttribute": str}],
    }
}
_RESULT = dict.fromkeys(("request", "driver", "pool", "device", "shareID"), str)

_SHAPES: dict[ApiKind, dict[str, Any]] = {
    ApiKind.NODES: {
        "metadata": _METADATA | {"labels": _TEXTS},
        "spec": {"unschedulable": bool, "taints": [_TAINT]},
        "status": {
            "capacity": _TEXTS,
            "allocatable": _TEXTS,
            "conditions": [_CONDITION],
            "nodeInfo": dict.fromkeys(("kubeletVersion", "kernelVersion", "containerRuntimeVersion"), str),
        },
    },
    ApiKind.PODS: _POD,
    ApiKind.DAEMONSETS: {"spec": {"template": {"spec": _CHOICE | {"containers": [{"name": str}]}}}},
    ApiKind.EVENTS: {
        "involvedObject": {"kind": str, "namespace": str, "name": str, "uid": str},
        **dict.fromkeys(("reason", "message", "lastTimestamp", "eventTime"), str),
        "count": int,
    },
    ApiKind.SLICES: {
        "spec": _PLACE
        | {
            "driver": str,
            "pool": {"name": str, "generation": int, "resourceSliceCount": int},
            "perDeviceNodeSelection": bool,
            "skipNodeOperations": [str],
            "sharedCounters": [{"name": str, "counters": _COUNTERS}],
            "devices": [_DEVICE],
        }
    },
    ApiKind.CLAIMS: {
        "spec": _CLAIM_SPEC,
        "status": {
            "allocation": {
                "devices": {"results": [_RESULT | {"adminAccess": bool, "consumedCapacity": _TEXTS}]},
                "nodeSelector": _NODE_SELECTOR,
            },
            "reservedFor": [{"resource": str, "name": str, "uid": str}],
        },
    },
    ApiKind.TEMPLATES: {"spec": {"spec": _CLAIM_SPEC}},
    ApiKind.CLASSES: {"spec": {"selectors": _SELECTORS, "extendedResourceName": str}},
    ApiKind.TAINT_RULES: {
        "spec": {
            "deviceSelector": {
                **dict.fromkeys(("driver", "pool", "device", "deviceClassName"), str),
                "selectors": _SELECTORS,
            },
            "taint": _TAINT,
        }
    },
    ApiKind.NAMESPACES: {"metadata": _METADATA | {"labels": _TEXTS}},
    ApiKind.VOLUME_CLAIMS: {
        "metadata": _METADATA | {"annotations": {BOUND: str}},
        "spec": {"volumeName": str, "storageClassName": str, "accessModes": [str]},
    },
    ApiKind.VOLUMES: {
        "metadata": _METADATA | {"labels": _TEXTS},
        "spec": {"nodeAffinity": {"required": _NODE_SELECTOR}, "csi": {"driver": str}},
    },
    ApiKind.STORAGE_CLASSES: {"volumeBindingMode": str},
    ApiKind.CSI_NODES: {"spec": {"drivers": [{"name": str, "allocatable": {"count": int}}]}},
    ApiKind.RUNTIME_CLASSES: {"scheduling": _CHOICE, "overhead": {"podFixed": _TEXTS}},
    ApiKind.PRIORITY_CLASSES: {"value": int, "globalDefault": bool, "preemptionPolicy": str},
}


_JOB = {
    "metadata": _METADATA | {"labels": _TEXTS, "ownerReferences": [{"uid": str}]},
    "spec": {"suspend": bool, "runPolicy": {"suspend": bool}, "selector": _LABEL_SELECTOR, "clusterSelector": _TEXTS},
    "status": {
        "conditions": [_CONDITION],
        "admissionChecks": [{"name": str, "state": str, "message": str}],
        "failed": int,
        "state": {"phase": str, "reason": str, "message": str},
        **dict.fromkeys(("phase", "rayClusterName", "jobStatus", "jobDeploymentStatus", "message"), str),
    },
}


def trimmed(kind: ApiKind, item: object) -> ApiObject:
    """A field of the wrong type is left out, so that no reader need check types."""
    return _trim(item, {"metadata": _METADATA} | _SHAPES[kind]) or {}


def trimmed_job(item: object) -> ApiObject:
    """A job of any kind, or a queue's object for one: what tells how it stands."""
    return _trim(item, _JOB) or {}


def _trim(value: Any, shape: Any) -> Any:
    if isinstance(shape, list):
        items = (_trim(item, shape[0]) for item in value) if isinstance(value, list) else None
        return None if items is None else [item for item in items if item is not None]
    if not isinstance(shape, dict):
        return _shared(value) if type(value) is shape else None
    if not isinstance(value, dict):
        return None
    value = _as_v1(value, shape)
    kept = {}
    for key, item in value.items():
        field_shape = shape.get(key, shape.get("*"))
        if field_shape is not None and (field := _trim(item, field_shape)) is not None:
            kept[_shared(key)] = field
    return kept


@functools.lru_cache(maxsize=4096, typed=True)
def _shared(value: Any) -> Any:
    """One copy of each key and common value, where a cluster's objects would have a million."""
    return value


def _as_v1(value: dict[str, Any], shape: dict[str, Any]) -> dict[str, Any]:
    """v1beta1 has a device's fields under `basic`, and a request's without `exactly`."""
    if shape is _DEVICE and isinstance(value.get("basic"), dict):
        return {**value, **value["basic"]}
    if "exactly" in shape and value.get("deviceClassName"):
        return {**value, "exactly": value}
    return value
