"""Compares `fit` with a real scheduler on random claims. The kubelet only makes the Node, and is then stopped."""

import http.client
import json
import socket
import time
from collections import Counter
from functools import partial
from random import Random

from dpctl import Settings, Verdict, read_pods
from dpctl.admission.claims.search import CRASH
from dpctl.capture import Reading
from dpctl.fit.predictor import Predictor
from dpctl.model.api import ApiKind, ApiObjects
from dpctl.node.join import join
from dpctl.subjects.api.requests import node_object, with_node_object
from dpctl.subjects.api.sources import API_OBJECTS
from dpctl.text.api_objects import trimmed
from tests.differential.claim_cases import cluster, workload
from tests.harness.captures import BuiltNode
from tests.harness.real_node import RealNode
from tests.harness.running import until

PODS_PER_CLUSTER = 10
GATES = dict.fromkeys(
    ("DRADeviceTaints", "DRAPartitionableDevices", "DRAConsumableCapacity", "DRAExtendedResource"), True
)
_DRA = "/apis/resource.k8s.io"
_PATHS = {
    "Node": (ApiKind.NODES, "/api/v1/nodes"),
    "Pod": (ApiKind.PODS, "/api/v1/namespaces/default/pods"),
    "ResourceClaim": (ApiKind.CLAIMS, f"{_DRA}/v1/namespaces/default/resourceclaims"),
    "ResourceClaimTemplate": (ApiKind.TEMPLATES, f"{_DRA}/v1/namespaces/default/resourceclaimtemplates"),
    "ResourceSlice": (ApiKind.SLICES, f"{_DRA}/v1/resourceslices"),
    "DeviceClass": (ApiKind.CLASSES, f"{_DRA}/v1/deviceclasses"),
    "DeviceTaintRule": (ApiKind.TAINT_RULES, f"{_DRA}/v1alpha3/devicetaintrules"),
}
# The scheduler has yet to hear of the pod's claim, and will try again; or it names no cause, as it is crashing.
_NOT_YET = ("available: still not", "could not find ResourceClaim", "not created yet", "waiting for", "not found")


class Api(http.client.HTTPConnection):
    """The lab's API server through `kubectl proxy`, since a kubectl for each call would take most of the time."""

    def __init__(self, node: RealNode):
        super().__init__("localhost", timeout=30)
        self._path = node.dir / "api.sock"
        node.spawn("proxy", "kubectl", "proxy", f"--unix-socket={self._path}")
        until(self._path.exists, "the proxy")

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(str(self._path))

    def call(self, method: str, kind: str, name: str = "", body: dict | None = None) -> dict:
        path = f"{_PATHS[kind][1]}/{name}".rstrip("/")
        self.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
        response = self.getresponse()
        answer = json.loads(response.read())
        assert response.status < 300 or (method, response.status) == ("DELETE", 404), (answer, body)
        return answer

    def create(self, objects: list[dict]) -> None:
        for each in objects:
            self.call("POST", each["kind"], body=each)

    def items(self, kind: str) -> list[dict]:
        return self.call("GET", kind)["items"]

    def objects(self) -> ApiObjects:
        return ApiObjects(
            {own: tuple(trimmed(own, each) for each in self.items(kind)) for kind, (own, _) in _PATHS.items()}
        )

    def remove(self, kinds, prefix: str = "") -> None:
        def names(kind: str) -> list[str]:
            return [name for each in self.items(kind) if (name := each["metadata"]["name"]).startswith(prefix)]

        for kind in kinds:
            for name in names(kind):
                self.call("DELETE", kind, name)
        until(lambda: not any(map(names, kinds)), "the objects to go")


class Scheduler:
    """Some claims crash it, which counts as its answer."""

    def __init__(self, node: RealNode):
        self._node, self._process = node, node.scheduler
        self._argv = self._process.args[self._process.args.index("kube-scheduler") :]

    @property
    def has_crashed(self) -> bool:
        return self._process.poll() is not None

    def revive(self) -> None:
        if self.has_crashed:
            self._process = self._node.spawn("scheduler", *self._argv)


def predict(objects: list[dict], api: ApiObjects):
    capture = with_node_object(
        BuiltNode().capture().with_readings({API_OBJECTS: Reading(api)}), node_object(api.of(ApiKind.NODES)[0])
    )
    predictor = Predictor(capture, join(capture), Settings(api=True))
    (pod,) = read_pods(json.dumps({"kind": "List", "items": objects}).encode())
    return predictor.explain(pod, predictor.decide(pod))


def run_claims(version: str, seeds: range, progress=lambda tally: None) -> tuple[Counter, list[str]]:
    """One cluster for each seed. Returns the tally, and a report for each disagreement."""
    tally, reports = Counter(), []
    with RealNode(version, dra=True, gates=GATES) as node:
        until(lambda: "node1" in node.kubectl("get", "nodes", "-o", "name"), "the Node")
        node.kubectl("label", "namespace", "default", "resource.kubernetes.io/admin-access=true")
        node.stop_kubelet()
        api, scheduler = Api(node), Scheduler(node)
        try:
            for seed in seeds:
                reports += _run_cluster(api, scheduler, seed, tally)
                progress(tally)
        finally:
            api.close()
    return tally, reports


def _run_cluster(api: Api, scheduler: Scheduler, seed: int, tally: Counter) -> list[str]:
    random, reports = Random(seed), []
    api.create(cluster(random))
    time.sleep(0.5)  # for the scheduler's caches, which nothing shows
    for number in range(PODS_PER_CLUSTER):
        name = f"s{seed}p{number}"
        objects = workload(random, name)
        # Half of the pods find their claims in the cluster, and half bring them in the file.
        early = objects[:-1] if number % 2 else []
        api.create(early)
        before = api.objects()
        fit = predict(objects[len(early) :], before)
        api.create(objects[len(early) :])
        refusal = until(partial(_answer, api, scheduler, name), f"the scheduler's answer for {name}").get("message")
        kind = _compare(fit, refusal, api, name)
        tally.update(["pods", kind])
        tally["shaped by a fault of 1.34"] += any(each.code == "scheduler-fault" for each in fit.findings)
        tally["claims"] += max(len(objects) - 1, 1)
        if kind.startswith("WRONG"):
            case = json.dumps({"objects": objects, "api": before.objects})
            reports.append(f"{kind} for {name}: {fit.verdict}, {fit.message}, {fit.cause}; really {refusal}\n{case}")
        elif kind not in ("allocated", "allocated other devices", "refused"):
            print(f"{name}, {kind}: {fit.message or fit.cause}; really {refusal or 'scheduled'}", flush=True)
        if refusal or random.random() < 0.3:
            api.remove(("Pod", "ResourceClaim"), name)
            scheduler.revive()
            time.sleep(0 if refusal else 0.2)
    api.remove([kind for kind in _PATHS if kind != "Node"])
    return reports


def _answer(api: Api, scheduler: Scheduler, name: str) -> dict | None:
    if scheduler.has_crashed:
        return {"message": CRASH}
    conditions = api.call("GET", "Pod", name)["status"].get("conditions", ())
    scheduled = next((each for each in conditions if each["type"] == "PodScheduled"), None)
    return None if scheduled and any(text in scheduled.get("message", "") for text in _NOT_YET) else scheduled


def _compare(fit, refusal: str | None, api: Api, name: str) -> str:
    if fit.verdict is Verdict.DEPENDS:
        return "depends"
    if (fit.verdict is Verdict.REJECT) != bool(refusal):
        return "WRONG verdict"
    if refusal == CRASH:
        return "crashed it as predicted" if fit.message == CRASH else "refused, but crashed it"
    if refusal:
        return "refused" if fit.message in refusal else "refused in other words"
    claims = [each for each in api.items("ResourceClaim") if each["metadata"]["name"].startswith(name)]
    results = [result for each in claims for result in each["status"]["allocation"]["devices"]["results"]]
    real = sorted(f"{each['driver']}/{each['pool']}/{each['device']}" for each in results)
    return "allocated" if real == sorted(d for each in fit.claims for d in each.devices) else "allocated other devices"
