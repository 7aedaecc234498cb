"""`describe job` and `fit` on three real kubelets, with the real scheduler and Job controller."""

import json
import time
from pathlib import Path

import pytest

from tests.differential.jobs import GPU, as_job, prepare, run_jobs, thing
from tests.e2e.test_hardware import show_hardware
from tests.harness.cluster import three_nodes, wait_for_allocatable
from tests.harness.kernel_log import record, xid
from tests.harness.machine import gpu_uuid, write_gpu
from tests.harness.real_node import container, pod
from tests.harness.running import until

NVIDIA = "nvidia.com/gpu"
TEMPLATE = {"spec": pod("", container("main", {GPU: 1}))["spec"]}
_JOBSET = {
    "replicatedJobs": [{"name": "w", "replicas": 1, "template": {"spec": {"parallelism": 2, "template": TEMPLATE}}}]
}
_RAY = {
    "headGroupSpec": {"template": TEMPLATE},
    "workerGroupSpecs": [{"groupName": "g", "replicas": 1, "template": TEMPLATE}],
}
_KUBEFLOW = {"Worker": {"replicas": 2, "template": TEMPLATE}}
# Each makes two pods: its group and kind, its spec, and its pods' label with the job's name.
KINDS = {
    "jobset": ("jobset.x-k8s.io", "JobSet", _JOBSET, "jobset.sigs.k8s.io/jobset-name"),
    "pytorchjob": ("kubeflow.org", "PyTorchJob", {"pytorchReplicaSpecs": _KUBEFLOW}, "training.kubeflow.org/job-name"),
    "mpijob": ("kubeflow.org", "MPIJob", {"mpiReplicaSpecs": _KUBEFLOW}, "training.kubeflow.org/job-name"),
    "trainjob": (
        "trainer.kubeflow.org",
        "TrainJob",
        {"trainer": {"numNodes": 2, "resourcesPerNode": {"limits": {GPU: 1}}}},
        "jobset.sigs.k8s.io/jobset-name",
    ),
    "rayjob": ("ray.io", "RayJob", {"rayClusterSpec": _RAY}, "ray.io/cluster"),
    "raycluster": ("ray.io", "RayCluster", _RAY, "ray.io/cluster"),
    "lws": (
        "leaderworkerset.x-k8s.io",
        "LeaderWorkerSet",
        {"leaderWorkerTemplate": {"size": 2, "workerTemplate": TEMPLATE}},
        "leaderworkerset.sigs.k8s.io/name",
    ),
    "vcjob": (
        "batch.volcano.sh",
        "Job",
        {"tasks": [{"name": "w", "replicas": 2, "template": TEMPLATE}]},
        "volcano.sh/job-name",
    ),
}


def definition(group: str, kind: str) -> dict:
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": names,
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    made = thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{names['plural']}.{group}", spec=spec)
    made["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved"}
    return made


@pytest.fixture(scope="module")
def nodes(image):
    with three_nodes(image, config={"topologyManagerPolicy": "restricted"}) as own:
        for node in own:
            driver, pci = show_hardware(node)
            write_gpu(driver, pci, 0, model="NVIDIA A100" if node.name == "node3" else "NVIDIA H100")
            node.add_plugin(NVIDIA, {gpu_uuid(0): [0]}, socket="nvidia-gpu.sock")
            (node.dir / "kmsg").write_text(record(0, "Linux version 6.8.0", 5))
            wait_for_allocatable(node, NVIDIA, 1)
        prepare(own)
        queues = [("kueue.x-k8s.io", "Workload"), ("scheduling.volcano.sh", "PodGroup")]
        own[0].apply(*(definition(*each[:2]) for each in (*KINDS.values(), *queues)))
        yield own


@pytest.fixture
def first(nodes):
    yield nodes[0]
    nodes[0].kubectl("delete", "jobs,resourcequotas,deployments", "--all", "--wait=false")
    nodes[0].kubectl("delete", "pods", "--all")
    until(lambda: not any(node.held_devices() for node in nodes), "the devices to be free")


def pods_in(first) -> list[dict]:
    return json.loads(first.kubectl("get", "pods", "-o", "json"))["items"]


def start(first, made: dict, running: int) -> None:
    first.apply(made)
    until(lambda: sum(each["status"]["phase"] == "Running" for each in pods_in(first)) >= running, "its pods")


def on_node(name: str, node: str, limits: dict, **labels) -> dict:
    made = pod(name, container("main", limits))
    return made | {"metadata": {"name": name, "labels": labels}, "spec": made["spec"] | {"nodeName": node}}


def test_fit_agrees_with_the_scheduler_on_random_pods_and_jobs(nodes):
    tally, reports = run_jobs(nodes, range(12))
    assert reports == [] and tally["cases"] == 12


def test_a_half_started_job_is_told_why_each_node_takes_no_more(first):
    start(first, on_node("small", "node1", {GPU: 1}), 1)
    first.kubectl("cordon", "node2")
    try:
        job = as_job(pod("llama", container("main", {GPU: 4})), 3)
        assert (
            "1 of 3 pods would fit"
            in first.dpctl("fit", "-f", "-", "--all-nodes", input=json.dumps(job), exits=1).stdout
        )
        start(first, job, 2)
        time.sleep(5)  # a new job is given that long
        found = first.dpctl.json("describe", "job", "llama", exits=1)
    finally:
        first.kubectl("uncordon", "node2")
    assert found["job"] == {
        "kind": "Job",
        "namespace": "default",
        "name": "llama",
        "wanted": 3,
        "running": 1,
        "state": "Pending",
    }
    assert "needs 2 more nodes with 4 GPUs; none can take a pod" in found["conclusion"]
    assert {each["node"]: each["why"] for each in found["placement"]["noRoom"]} == {
        "node1": "fragmented",
        "node2": "cordoned",
        "node3": "full",
    }
    pending, half = found["findings"][:2]
    assert (
        "If default/small ended, there would be room for 1 of the 2" in pending["fix"]
        and "holds 4 GPUs idle" in half["message"]
    )


def test_only_the_node_tells_of_its_topology_policy(first, nodes):
    start(first, on_node("left", "node1", {GPU: 1}), 1)
    nodes[0].gpus.set_health("gpu3", "Unhealthy")
    free = {f"gpu{n}" for n in range(3)} - {each[3] for each in first.held_devices()}
    try:
        wait_for_allocatable(first, GPU, 3)
        job = as_job(pod("wide", container("main", {GPU: 2})), 1, suspend=True)
        job["spec"]["template"]["spec"]["nodeSelector"] = {"rack": "1"}
        first.apply(job)
        found = first.dpctl.json("describe", "job", "wide", exits=1)
    finally:
        nodes[0].gpus.set_health("gpu3", "Healthy")
        wait_for_allocatable(first, GPU, 4)
    assert "gpu2" in free and "it is suspended" in found["conclusion"]
    assert {each["node"]: each["why"] for each in found["placement"]["noRoom"]}["node1"] == "topology policy"


def test_a_quota_and_the_queues_are_quoted(first):
    first.apply(thing("v1", "ResourceQuota", "team", spec={"hard": {f"requests.{GPU}": "1"}}))
    until(lambda: "used" in first.kubectl("get", "resourcequota", "team", "-o", "json"), "the quota's status")
    first.apply(
        as_job(pod("over", container("main", {GPU: 2})), 1),
        as_job(pod("queued", container("main", {})), 1, suspend=True),
    )
    until(lambda: "exceeded quota" in first.kubectl("get", "events"), "the refusal")
    assert "exceeded quota: team" in first.dpctl.json("describe", "job", "over", exits=1)["conclusion"]

    uid = first.kubectl("get", "job", "queued", "-o", "jsonpath={.metadata.uid}")
    refusal = {"type": "QuotaReserved", "status": "False", "reason": "Pending", "message": "insufficient unused quota"}
    workload = thing("kueue.x-k8s.io/v1", "Workload", "queued-1", status={"conditions": [refusal]})
    workload["metadata"]["labels"] = {"kueue.x-k8s.io/job-uid": uid}
    gang = {"type": "Unschedulable", "status": "True", "message": "1/1 tasks in gang unschedulable"}
    group = thing("scheduling.volcano.sh/v1", "PodGroup", "gang", status={"phase": "Inqueue", "conditions": [gang]})
    member = pod("gang-0", container("main", {}))
    member["metadata"] |= {
        "labels": {"volcano.sh/job-name": "gang"},
        "annotations": {"scheduling.k8s.io/group-name": "gang"},
    }
    member["spec"]["schedulerName"] = "volcano"
    first.apply(
        workload,
        group,
        member,
        thing("batch.volcano.sh/v1", "Job", "gang", spec={"tasks": [{"replicas": 1, "template": TEMPLATE}]}),
    )
    assert (
        'Kueue holds it back: "Pending: insufficient unused quota"'
        in first.dpctl("describe", "job", "queued", exits=1).stdout
    )
    assert 'Volcano holds it back: "1/1 tasks in gang' in first.dpctl("describe", "job", "gang", exits=1).stdout


def test_a_slow_job_and_then_its_death_at_a_fault(first, nodes):
    script = "while [ ! -e /signs/end ]; do sleep 0.1; done; echo CUDA error: unknown; exit $(cat /signs/end)"
    made = pod(
        "train",
        container(
            "main", {NVIDIA: 1}, command=["sh", "-c", script], volumeMounts=[{"name": "signs", "mountPath": "/signs"}]
        ),
    )
    made["spec"]["volumes"] = [{"name": "signs", "hostPath": {"path": "/run/signs", "type": "DirectoryOrCreate"}}]
    start(
        first,
        as_job(
            made,
            3,
            backoffLimit=2,
            completions=3,
            podReplacementPolicy="Failed",
            completionMode="Indexed",
            backoffLimitPerIndex=0,
        ),
        3,
    )
    slow = first.dpctl.json("describe", "job", "train", exits=1)
    assert "on node3 has the model NVIDIA A100, and 2 others have NVIDIA H100" in slow["conclusion"]

    with (nodes[1].dir / "kmsg").open("a") as log:
        log.write(record(float(Path("/proc/uptime").read_text().split()[0]), xid(95)))
    for node, code in ((nodes[1], 134), (nodes[0], 1)):
        node.run("sh", "-c", f"echo {code} > /run/signs/new; mv /run/signs/new /run/signs/end", check=True)
        until(lambda code=code: f'"exitCode": {code},' in first.kubectl("get", "pods", "-o", "json"), "its end")
        time.sleep(1)
    try:
        dead = first.dpctl.json("describe", "job", "train", exits=1)
    finally:
        (nodes[1].dir / "kmsg").write_text(record(0, "Linux version 6.8.0", 5))
    failure = dead["firstFailure"]
    assert (failure["node"], failure["exitCode"], failure["log"]) == ("node2", 134, ["CUDA error: unknown"])
    assert "Xid 95 on its GPU 0" in dead["conclusion"] and "1 other pod failed after it" in str(dead["findings"][0])


@pytest.mark.parametrize("name", [*KINDS, "deployment", "statefulset"])
def test_each_kinds_pods_are_found(first, name):
    if name in KINDS:
        group, kind, spec, label = KINDS[name]
    else:
        group, kind, label = "apps", {"deployment": "Deployment", "statefulset": "StatefulSet"}[name], "app"
        spec = {
            "replicas": 2,
            "selector": {"matchLabels": {label: name}},
            "template": TEMPLATE | {"metadata": {"labels": {label: name}}},
        }
    first.apply(thing(f"{group}/v1", kind, name, spec=spec), on_node("stranger", "node3", {}, **{label: "other"}))
    for number in (1, 2):
        start(first, on_node(f"w-{number}", f"node{number}", {GPU: 1}, **{label: name}), 1 + number)
    found = first.dpctl.json("describe", "job", name)
    assert (found["job"]["kind"], found["job"]["wanted"], [each["name"] for each in found["pods"]]) == (
        kind,
        2,
        ["w-1", "w-2"],
    )
    assert found["complete"] and found["findings"] == []


def test_two_kinds_a_missing_right_and_nodes_that_cannot_be_read(first, tmp_path):
    start(first, as_job(pod("twin", container("main", {GPU: 1})), 1), 1)
    first.apply(thing("ray.io/v1", "RayCluster", "twin", spec=_RAY))
    assert "job/twin -n default, raycluster/twin -n default" in first.dpctl.fails("describe", "job", "twin", exits=2)
    blind = first.dpctl("describe", "job", "job/twin", "--daemonset-namespace", "other", exits=3)
    assert (
        "in what could be checked" in blind.stdout
        and "could not be read" in blind.stderr
        and "Add --debug-pod" in blind.stderr
    )

    config = json.loads((first.dir / "kubeconfig").read_text())
    config["users"][0]["user"]["as"] = "tenant"
    (tmp_path / "config").write_text(json.dumps(config))
    ask = ["describe", "job", "twin", "-n", "default", "--kubeconfig", tmp_path / "config"]
    assert "Ask for the right to list jobs in the namespace default" in first.dpctl.fails(*ask)
    first.kubectl("create", "role", "pods", "--verb=list", "--resource=pods")
    first.kubectl("create", "rolebinding", "pods", "--role=pods", "--user=tenant")
    by_labels = first.dpctl.json(*ask, exits=3)
    assert (by_labels["job"]["running"], by_labels["job"]["wanted"], by_labels["complete"]) == (1, None, False)


def test_fit_foresees_a_preemption_a_daemon_on_a_cordon_and_a_missing_toleration(first):
    def fit(made, exits):
        return first.dpctl.json("fit", "-f", "-", "--api", input=json.dumps(made), exits=exits)["pods"][0]

    start(first, on_node("low", "node1", {GPU: 4}), 1)
    first.apply(thing("scheduling.k8s.io/v1", "PriorityClass", "high", value=9))
    high = pod("high", container("main", {GPU: 1}))
    high["spec"] |= {"priorityClassName": "high", "nodeSelector": {"rack": "1"}}
    assert fit(high, 1)["preempts"] == ["default/low"]
    first.apply(high)
    until(
        lambda: (
            [(each["metadata"]["name"], each["spec"].get("nodeName")) for each in pods_in(first)] == [("high", "node1")]
        ),
        "the preemption",
    )

    daemon = thing("apps/v1", "DaemonSet", "d", spec={"template": {"spec": pod("", container("main", {}))["spec"]}})
    first.kubectl("cordon", "node1")
    try:
        assert fit(daemon, 0)["wouldRun"]
    finally:
        first.kubectl("uncordon", "node1")
    first.kubectl("taint", "node", "node1", f"{GPU}=present:NoSchedule")
    try:
        assert fit(pod("plain", container("main", {GPU: 1})), 1)["verdict"] == "depends"
    finally:
        first.kubectl("taint", "node", "node1", f"{GPU}-")
