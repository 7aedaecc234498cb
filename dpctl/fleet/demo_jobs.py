"""The cluster of `describe job --demo`: four nodes with a dead job, a slow one and one that is Pending."""

import asyncio
import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dpctl.actions.history import read_history
from dpctl.actions.snapshot import take_snapshot
from dpctl.fleet.gather import Fleet, NodeSnapshot
from dpctl.model.api import ApiObject, at
from dpctl.model.cluster import NodeObject
from dpctl.model.frozen import frozen
from dpctl.model.node import NodeState
from dpctl.model.wording import clock_time
from dpctl.settings import DEFAULTS, Settings
from dpctl.sim.demo import demo_node
from dpctl.sim.gpu_node import CAPACITY
from dpctl.sim.scenarios import Scenario
from dpctl.subjects.api.read.kubectl import Kubectl, Reply
from dpctl.subjects.api.requests import node_object

_NODES = {"gpu1": Scenario.HEALTHY, "gpu2": Scenario.PORT_SLOW, "gpu3": Scenario.HEALTHY, "gpu4": Scenario.XID}
_GPU, _NIC, _NAME_LABEL = "nvidia.com/gpu", "intel.com/sriov_rdma", "batch.kubernetes.io/job-name"
# By job: its pods, and what each asks for.
_JOBS = {"llama": (4, {_GPU: 2, _NIC: 1}), "bert": (4, {_GPU: 2, _NIC: 1}), "finetune": (3, {_GPU: 4})}
# In seconds, after which NCCL gives up on a peer.
_TIMEOUT = 600
_LAST_LINES = (
    b"step 41200 | loss 1.872 | 3.1 s/step\n"
    b"terminate called after throwing an instance of 'c10::Error'\n"
    b"  what():  CUDA error: uncorrectable ECC error encountered\n"
)


@frozen
class _Kubectl(Kubectl):
    """It answers `get` from `objects`, by the resources' names, and `logs`."""

    objects: Mapping[str, Sequence[ApiObject]]

    async def run(self, *words: str, take: Callable[[bytes], None] | None = None, **_: Any) -> Reply:
        if take is None:
            return Reply(_LAST_LINES, ())
        items = [each for each in self.objects.get(words[1], ()) if all(_is_meant(each, word) for word in words)]
        take(json.dumps({"items": items}).encode())
        return Reply(b"", ())


def _is_meant(item: ApiObject, word: str) -> bool:
    option, _, value = word.partition("=")
    key, _, wanted = value.partition("=")
    if option == "--selector":
        return bool(at(item, "metadata.labels", {}).get(key) == wanted)
    return option != "--namespace" or at(item, "metadata.namespace") == value


class DemoJobs(NamedTuple):
    kubectl: Kubectl
    snapshots: Mapping[str, bytes]

    def fleet_of(self, nodes: Sequence[ApiObject]) -> Fleet:
        async def take(node: NodeObject, *_: object) -> NodeSnapshot:
            return NodeSnapshot(self.snapshots[node.name])

        return Fleet(list(map(node_object, nodes)), take)


@functools.cache
def demo_jobs() -> DemoJobs:
    snapshots, states = {}, {}
    for rank, (name, scenario) in enumerate(_NODES.items()):
        with demo_node(DEFAULTS, scenario, ranks={"train-0": f"bert-{rank}", "train-1": f"llama-{rank}"}) as settings:
            taken = asyncio.run(take_snapshot(replace(settings, node_name=name)))
        snapshots[name], states[name] = taken.data, taken.state
    events = asyncio.run(read_history(Settings(snapshot=snapshots["gpu4"]))).events
    fault = max(each.fault.time for each in events if each.fault)
    pods = [pod for name, state in states.items() for pod in _pods_on(name, state, fault)]
    unschedulable = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    unschedulable["message"] = f"0/4 nodes are available: 1 node(s) were unschedulable, 3 Insufficient {_GPU}."
    pods += [
        _pod(f"finetune-{rank}", None, None, {"phase": "Pending", "conditions": [unschedulable]}) for rank in range(3)
    ]
    objects = {"nodes": list(map(_node, _NODES)), "pods": pods, "jobs.batch": list(map(_job, _JOBS))}
    return DemoJobs(_Kubectl(timeout=0, objects=objects), snapshots)


def _node(name: str) -> ApiObject:
    amounts = {resource: str(count) for resource, count in {**CAPACITY, "cpu": 94, "pods": 110}.items()}
    status = {"capacity": amounts, "allocatable": amounts, "nodeInfo": {"kubeletVersion": "v1.34.3"}}
    return {
        "metadata": {"name": name},
        "spec": {"unschedulable": _NODES[name] is Scenario.XID},
        "status": status | {"conditions": [{"type": "Ready", "status": "True"}]},
    }


def _spec(job: str) -> dict[str, Any]:
    limits = {name: str(count) for name, count in _JOBS[job][1].items()}
    return {"containers": [{"name": "main", "image": job, "resources": {"limits": limits, "requests": limits}}]}


def _job(name: str) -> ApiObject:
    spec = {"parallelism": _JOBS[name][0], "template": {"spec": _spec(name)}}
    return {"metadata": {"name": name, "namespace": "ml", "uid": name}, "spec": spec}


def _pod(name: str, uid: str | None, node: str | None, status: ApiObject) -> ApiObject:
    job = name.rpartition("-")[0]
    metadata = {"name": name, "namespace": "ml", "uid": uid, "labels": {_NAME_LABEL: job}}
    return {"metadata": metadata, "spec": _spec(job) | {"nodeName": node}, "status": status}


def _pods_on(node: str, state: NodeState, fault: float) -> Iterator[ApiObject]:
    """Those of llama wait to be started again, and so still hold their devices."""
    for uid, pod in state.pods.items():
        container: dict[str, Any] = {"name": "main", "state": {"running": {}}}
        if (pod.name or "").startswith("llama"):
            code, delay = (134, 1) if _NODES[node] is Scenario.XID else (1, _TIMEOUT + 1)
            end = {"exitCode": code, "reason": "Error", "finishedAt": clock_time(fault + delay)}
            container |= {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": end}}
        if pod.name and pod.name.rpartition("-")[0] in _JOBS:
            yield _pod(pod.name, uid, node, {"phase": "Running", "containerStatuses": [container]})
