"""API objects as values, and `fit` on a node that has them."""

import json

from dpctl import Settings
from dpctl.capture import Reading
from dpctl.fit.predictor import Predictor
from dpctl.model.api import ApiKind, ApiObjects
from dpctl.model.plugins import DRA_PLUGIN, PluginInfo
from dpctl.node.join import join
from dpctl.subjects.api.requests import node_object, with_node_object
from dpctl.subjects.api.sources import API_OBJECTS
from dpctl.text.api_objects import trimmed
from dpctl.workload.pods import read_manifests
from tests.harness.captures import ROOT, BuiltNode

DRIVER = "gpu.example.com"
KINDS = {
    "Node": ApiKind.NODES,
    "Pod": ApiKind.PODS,
    "Event": ApiKind.EVENTS,
    "ResourceSlice": ApiKind.SLICES,
    "ResourceClaim": ApiKind.CLAIMS,
    "ResourceClaimTemplate": ApiKind.TEMPLATES,
    "DeviceClass": ApiKind.CLASSES,
    "DeviceTaintRule": ApiKind.TAINT_RULES,
}


def api_object(kind: str, name: str, spec: dict, status: dict | None = None, **metadata) -> dict:
    if kind in ("Pod", "ResourceClaim", "ResourceClaimTemplate"):
        metadata = {"namespace": "default", **metadata}
    metadata = {"name": name, "uid": f"uid-{name}", **metadata}
    return {"kind": kind, "metadata": metadata, "spec": spec, "status": status or {}}


def api_node(name="node1", **allocatable) -> dict:
    amounts = {"cpu": "8", "memory": "30Gi", "pods": "110", **allocatable}
    return api_object("Node", name, {}, {"allocatable": amounts, "conditions": [{"type": "Ready", "status": "True"}]})


def api_pod(name: str, limits: dict, *, node="node1", status=None, **spec) -> dict:
    spec = {"nodeName": node, "containers": [{"name": "main", "resources": {"limits": limits}}], **spec}
    return api_object("Pod", name, spec, status or {"phase": "Running"})


def api_slice(devices: list[dict], *, name="slice", driver=DRIVER, node="node1", slices=1, **spec) -> dict:
    pool = {"name": node, "generation": 1, "resourceSliceCount": slices}
    return api_object(
        "ResourceSlice", name, {"driver": driver, "nodeName": node, "pool": pool, "devices": devices, **spec}
    )


def api_class(name=DRIVER, **spec) -> dict:
    return api_object(
        "DeviceClass", name, {"selectors": [{"cel": {"expression": f"device.driver == '{name}'"}}], **spec}
    )


def held_by(pod: str, *devices: str, node="node1", driver=DRIVER, **result) -> dict:
    """That pod's allocated claim, named POD-claim."""
    results = [{"request": "gpu", "driver": driver, "pool": node, "device": each, **result} for each in devices]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    status = {
        "allocation": {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}},
        "reservedFor": [{"resource": "pods", "name": pod, "uid": f"uid-{pod}"}],
    }
    return api_object("ResourceClaim", f"{pod}-claim", {}, status)


def api_objects(objects: list[dict], **missing: str) -> ApiObjects:
    kinds = {name: kind for name, kind in KINDS.items() if kind not in missing}
    own = {kind: tuple(trimmed(kind, each) for each in objects if each["kind"] == name) for name, kind in kinds.items()}
    return ApiObjects(own, missing)


def node_with_drivers(*drivers: str) -> BuiltNode:
    node = BuiltNode()
    for name in drivers:
        info = PluginInfo(DRA_PLUGIN, name, f"{ROOT}/plugins/{name}/dra.sock", ("v1.DRAPlugin",))
        node.add_plugin(name, {}, socket=f"{ROOT}/plugins_registry/{name}-reg.sock", registered=False, info=info)
    return node


def judged(manifest: list[dict], api: ApiObjects | None, node: BuiltNode | None = None):
    """The PodFit of the manifest's one pod, or of its one claim."""
    capture = (node or node_with_drivers(DRIVER)).capture()
    if api:
        capture = with_node_object(
            capture.with_readings({API_OBJECTS: Reading(api)}), node_object(api.of(ApiKind.NODES)[0])
        )
    predictor = Predictor(capture, join(capture), Settings(api=bool(api)))
    data = json.dumps({"kind": "List", "items": manifest}).encode()
    (pod,) = read_manifests([(data, "the manifest")], lone_claims=True)
    return predictor.explain(pod, predictor.decide(pod))
