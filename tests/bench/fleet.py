"""Measures questions to 1,000 simulated nodes, each of which takes a second to send its snapshot."""

import asyncio
import json
import tempfile
from pathlib import Path

import dpctl
from dpctl.model.api import ApiKind
from dpctl.sim.demo import demo_node
from dpctl.sim.gpu_node import CAPACITY
from dpctl.sim.scenarios import Scenario
from tests.bench.measure import run
from tests.harness.fake_cluster import FakeCluster

NODES, PODS_PER_NODE, JOB_PODS = 1000, 15, 512
# What makes real Node objects large: the kubelet reports up to 50 images.
IMAGES = [{"names": [f"example.com/image{n}@sha256:{n:064}", f"example.com/image{n}:1"]} for n in range(50)]
WITH_GPUS = {"resources": {"limits": {"nvidia.com/gpu": "2"}}}


def api_pod(name: str, uid: str, node: str, labels: dict, **container) -> dict:
    """Of about 4 KiB without its layout, as real ones are."""
    env = [{"name": f"SETTING_{n}", "value": f"{name}-{n:040}"} for n in range(40)]
    main = {"name": "main", "image": "example.com/image", "env": env, "resources": {"requests": {"cpu": "100m"}}}
    return {
        "metadata": {"name": name, "namespace": "ml", "uid": uid, "labels": labels},
        "spec": {"nodeName": node, "containers": [main | container]},
        "status": {"phase": "Running", "containerStatuses": [{"name": "main", "state": {"running": {}}}]},
    }


def job(name: str, pods: int, **spec) -> dict:
    template = {"spec": {"containers": [{"name": "main", **WITH_GPUS}], **spec}}
    metadata = {"name": name, "namespace": "ml", "uid": name}
    return {"kind": "Job", "metadata": metadata, "spec": {"parallelism": pods, "template": template}}


def save_node(file: Path, pod: str) -> str:
    """Gives the UID of that pod."""
    with demo_node(dpctl.Settings(), Scenario.HEALTHY, ranks={"train-0": pod}) as settings:
        taken = asyncio.run(dpctl.take_snapshot(settings))
    file.write_bytes(taken.data)
    return next(uid for uid, each in taken.state.pods.items() if each.name == pod)


def measure(cluster: FakeCluster, title: str, *words: object) -> None:
    command, earlier = cluster.dpctl.argv(*words), len(cluster.calls)
    usage = run(command)
    assert usage.status == 0, usage.stderr
    asked = sum(" exec " in f" {each}" for each in cluster.calls[earlier:])
    print(f"{title}, {asked:,} nodes asked: {usage.wall:.0f} s, CPU {usage.cpu:.0f} s, {usage.mib:.0f} MiB", flush=True)


def main(scratch: Path) -> None:
    cluster, members = FakeCluster(scratch / "cluster"), []
    for number in range(NODES):
        name, snapshot = f"gpu{number}", scratch / f"{min(number, JOB_PODS)}.json"
        if number <= JOB_PODS:  # the nodes without the job share one
            uid = save_node(snapshot, f"big-{number}")
            members.append(api_pod(f"big-{number}", uid, name, {"batch.kubernetes.io/job-name": "big"}, **WITH_GPUS))
        cluster.add_node(name, f"sleep 1; cat {snapshot}", capacity=CAPACITY, status={"images": IMAGES})
    for output in ("table", "json"):
        measure(cluster, f"doctor -o {output}", "doctor", "--all-nodes", "-o", output)

    cluster.objects["jobs"], cluster.objects["job-pods"] = [job("big", JOB_PODS)], members[:JOB_PODS]
    cluster.before_each_call('case "$*" in *job-name=big*) exec cat objects-job-pods.json ;; esac')
    measure(cluster, f"describe job of {JOB_PODS} pods", "describe", "job", "job/big", "-n", "ml")

    cluster.objects[ApiKind.PODS] = [
        api_pod(f"web-{n}", f"uid-{n}", f"gpu{n % NODES}", {"app": f"web{n % 50}"})
        for n in range(NODES * PODS_PER_NODE)
    ]
    (manifest := scratch / "job.json").write_text(json.dumps(job("new", JOB_PODS)))
    title = f"fit of {JOB_PODS} pods among {NODES * PODS_PER_NODE:,}"
    measure(cluster, title, "fit", "-f", manifest, "--all-nodes")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
