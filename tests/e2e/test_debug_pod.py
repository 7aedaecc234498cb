"""--debug-pod on three real kubelets, with an image that has only Python."""

import json
import signal
import subprocess
import sys

import pytest

from tests.harness.cluster import import_image, three_nodes, wait_for_allocatable
from tests.harness.images import BUSYBOX, PYTHON_IMAGE, python_image
from tests.harness.real_node import container, pod
from tests.harness.running import Dpctl, make, until

GPU = "example.com/gpu"
NAMES = ["node1", "node2", "node3"]


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    (archive := tmp_path_factory.mktemp("image") / "python.tar").write_bytes(python_image())
    with three_nodes(archive) as own:
        for node in own:
            node.gpus = node.add_plugin(GPU, {f"gpu{n}": [n // 4] for n in range(8)})
            wait_for_allocatable(node, GPU, 8)
        own[1].submit(pod("train", container("main", {GPU: 2})))
        yield own


@pytest.fixture
def dpctl(nodes):
    yield Dpctl(nodes[0].command, ["--debug-pod"], env={"DPCTL_IMAGE": PYTHON_IMAGE})
    assert debug_pods(nodes) == {}


def debug_pods(nodes) -> dict[str, str]:
    pods = json.loads(nodes[0].kubectl("get", "pods", "-A", "-o", "json"))["items"]
    return {each["metadata"]["name"]: each["status"]["phase"] for each in pods if "debug" in each["metadata"]["name"]}


def test_nothing_is_created_without_the_flag_and_the_error_offers_it(nodes, dpctl):
    said = nodes[0].dpctl.fails("doctor", "--node", "node2", env={"DPCTL_IMAGE": PYTHON_IMAGE})
    assert said.splitlines()[1].strip().startswith("Add --debug-pod")
    assert "debug" not in nodes[0].kubectl("get", "events", "-A")


@pytest.mark.parametrize(
    "command",
    ["doctor", "describe pod train", "checkpoint verify", "list --busy", f"allocate {GPU} --dry-run --id gpu7"],
)
def test_it_sees_what_root_on_the_node_sees(nodes, dpctl, command):
    if "allocate" in command:
        free = nodes[1].dpctl("list", "--free", "-o", "name").stdout.split()[0].rpartition("/")[2]
        command = command.replace("gpu7", free)
    asked = dpctl(*command.split(), "--node", "node2", "-o", "json")
    assert f"a privileged pod on node2, from {PYTHON_IMAGE}, in the namespace kube-system" in asked.stderr
    remote, own = json.loads(asked.stdout), nodes[1].dpctl.json(*command.split(), "--api")
    assert remote == own


def test_a_snapshot_differs_in_nothing_from_one_taken_on_the_node(nodes, dpctl, tmp_path):
    dpctl("snapshot", tmp_path / "fleet", "--all-nodes", "--concurrency", "2")
    nodes[1].dpctl("snapshot", tmp_path / "own.json", "--api")
    compared = Dpctl().json("diff", tmp_path / "own.json", tmp_path / "fleet/node2.json")
    assert compared["notCompared"] == []
    assert [each["node"] for each in Dpctl().json("doctor", "--from", tmp_path / "fleet")["items"]] == NAMES
    assert "are like those in" in dpctl("doctor", "--node", "node3", "--like", tmp_path / "own.json").stderr


def test_the_single_file_sends_itself(nodes, dpctl, tmp_path):
    make("pyz", f"DIST={tmp_path}")
    alone = Dpctl(lambda _, *words: nodes[0].command(sys.executable, "-IS", tmp_path / "dpctl.pyz", *words))
    with alone.terminal("watch", "--node", "node2", "--debug-pod", "--image", PYTHON_IMAGE, "--for", "1s") as terminal:
        assert terminal.finish() == 0
    assert "default/train/main" in terminal.text


def test_describe_pod_starts_a_pod_only_where_that_pod_is(dpctl):
    described = dpctl("describe", "pod", "train", "--all-nodes", "-o", "json")
    assert "a privileged pod on node2," in described.stderr
    assert [each["node"] for each in json.loads(described.stdout)["items"]] == ["node2"]


def test_it_starts_on_a_node_that_is_cordoned_tainted_full_and_without_a_cni(nodes, dpctl):
    first, node = nodes[0], nodes[2]
    limits = {"default": {"cpu": "1", "memory": "1Gi"}, "type": "Container"}
    metadata = {"name": "all", "namespace": "kube-system"}
    first.apply({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {"limits": [limits]}})
    assert node.submit(pod("hog", container("main", {GPU: 8, "cpu": 16})))["phase"] == "Running"
    first.kubectl("cordon", "node3")
    first.kubectl("taint", "node", "node3", "broken=yes:NoSchedule")
    (node.dir / "cni/pods.conflist").rename(node.dir / "pods.conflist")
    try:
        until(lambda: "NotReady" in first.kubectl("get", "node", "node3"), "the network to be missed")
        assert "default/hog/main" in dpctl("list", "--node", "node3").stdout
        assert node.pods()["hog"]["status"]["phase"] == "Running"
    finally:
        (node.dir / "pods.conflist").rename(node.dir / "cni/pods.conflist")
        first.kubectl("delete", "limitrange", "all", "-n", "kube-system")
        first.kubectl("uncordon", "node3")
        first.kubectl("taint", "node", "node3", "broken-")
        node.delete("hog")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_pod(nodes, dpctl, number):
    with subprocess.Popen(dpctl.argv("doctor", "--all-nodes"), stderr=subprocess.DEVNULL) as process:
        until(lambda: debug_pods(nodes), "a pod")
        nodes[0].send_signal(process, number)
    assert process.returncode == 128 + number


def test_a_killed_runs_pod_ends_and_is_removed_and_one_in_use_is_not(nodes, dpctl):
    with dpctl.watch("--node", "node2") as lasting:
        [in_use] = debug_pods(nodes)
        with dpctl.watch("--node", "node3") as killed:
            nodes[0].send_signal(killed.process, signal.SIGKILL)
        until(lambda: "Succeeded" in debug_pods(nodes).values(), "the pod to end by itself", 60)
        dpctl("list", "--node", "node1")
        assert debug_pods(nodes) == {in_use: "Running"}
        nodes[1].gpus.set_health("gpu1", "Unhealthy")
        lasting.expect("health", id="gpu1")
        nodes[1].gpus.set_health("gpu1", "Healthy")


def test_an_image_that_will_not_do_is_named(nodes, dpctl, tmp_path):
    old = {"etc/python3.11/sitecustomize.py": b"import sys; sys.version_info, sys.version = (3, 9, 2), '3.9.2 (old)'"}
    (tmp_path / "old.tar").write_bytes(python_image("localhost/python:old", old))
    import_image(nodes[1], tmp_path / "old.tar")
    causes = {
        "localhost/absent:1": "cannot pull the image localhost/absent:1",
        BUSYBOX: f"the image {BUSYBOX} has no python3",
        "localhost/python:old": "has Python 3.9.2, which is too old",
    }
    for image, cause in causes.items():
        said = dpctl("doctor", "--node", "node2", "--image", image, exits=3).stderr
        assert cause in said and "--image" in said


def test_pod_security_and_a_missing_right_are_named(nodes, dpctl, tmp_path):
    kubectl = nodes[0].kubectl
    kubectl("create", "namespace", "strict")
    kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/enforce=baseline")
    until(lambda: "default" in kubectl("get", "serviceaccounts", "-n", "strict"), "the namespace")
    said = dpctl.fails("doctor", "--all-nodes", "--daemonset-namespace", "strict")
    assert "Pod Security enforces baseline in the namespace strict" in said

    config = json.loads((nodes[0].dir / "kubeconfig").read_text())
    config["users"][0]["user"]["as"] = "operator"
    (tmp_path / "config").write_text(json.dumps(config))
    ask = ["checkpoint", "verify", "--node", "node2", "--kubeconfig", tmp_path / "config"]
    kubectl("create", "clusterrole", "nodes", "--verb=get,list", "--resource=nodes")
    kubectl("create", "clusterrolebinding", "nodes", "--clusterrole=nodes", "--user=operator")
    for name, verbs, resource in (("pods", "create,get,delete", "pods"), ("exec", "create,get", "pods/exec")):
        assert f"Ask for the right to create {resource} in the namespace kube-system" in dpctl(*ask, exits=3).stderr
        kubectl("-n", "kube-system", "create", "role", name, f"--verb={verbs}", f"--resource={resource}")
        kubectl("-n", "kube-system", "create", "rolebinding", name, f"--role={name}", "--user=operator")
    assert "accepted" in dpctl(*ask).stdout


def test_a_dead_kubelet_is_named_and_the_others_answer(nodes, dpctl):
    nodes[2].stop_kubelet()
    answers = dpctl.json("list", "--all-nodes", exits=3)
    assert [each["node"] for each in answers["items"]] == NAMES[:2]
    [silent] = answers["unanswered"]
    assert "its kubelet has not taken up the pod" in silent["error"] and "on the node itself" in silent["fix"]
