"""An all-clear is a claim: 1 for bad news, else 3 if anything that bears on the answer failed, else 0."""

import signal
import subprocess
import time

import pytest

from dpctl.model.processes import OpenDevices
from dpctl.node.list_gate import has_unlisted_match
from dpctl.node.selection import Selection
from dpctl.subjects.api.refusals import cause_in
from dpctl.subjects.api.requests import node_object
from tests.harness.captures import BuiltNode, host_gpu
from tests.harness.fake_cluster import FakeCluster
from tests.harness.gpus import advertise, host_gpus
from tests.harness.kernel_log import add_to_log, write_log, xid
from tests.harness.machine import gpu_uuid
from tests.harness.running import Dpctl, is_gone, until

GPU = "nvidia.com/gpu"
VERSION = ("--kubelet-version", "1.34")
EXPIRED = 'echo "error: You must be logged in to the server (Unauthorized)" >&2; exit 1'


@pytest.fixture
def gpus(node):
    """Two GPUs and a clean kernel log. The pod ml/train holds the first."""
    host_gpus(node, node.root / "sys/bus/pci/devices", 2)
    plugin = advertise(node, [gpu_uuid(0), gpu_uuid(1)])
    node.add_pod("train", {"main": {GPU: [gpu_uuid(0)]}}, namespace="ml")
    write_log(node.root)
    return plugin


@pytest.fixture
def cluster(tmp_path):
    return FakeCluster(tmp_path / "bin")


def with_api(node, cluster) -> Dpctl:
    cluster.write()
    env = {"PATH": cluster.path, "DPCTL_NODE_NAME": "node1"}
    return Dpctl(options=["--host-root", node.root, "--api", *VERSION], env=env)


def saved(node, folder, name: str) -> str:
    node.dpctl("snapshot", folder / name, *VERSION)
    return folder / name


def test_the_all_clear_says_what_was_looked_at_and_what_was_not(node, gpus, tmp_path):
    line = (
        "node1: no error or warning in 2 GPUs and 1 pod. Not checked: inside containers (--deep); the "
        "container runtime; ECC and slowdowns (--smi)."
    )
    named = {"DPCTL_NODE_NAME": "node1"}
    assert node.dpctl("doctor", env=named).stdout == f"{line}\n"
    write_log(node.root, first=3980)
    for command in (["doctor"], ["describe", "device", "0"], ["describe", "pod", "train"]):
        assert node.dpctl(*command).stdout.endswith("The kernel log reaches back only 2 minutes.\n")
    assert "The snapshot is " in Dpctl()("doctor", "--from", saved(node, tmp_path, "a.json")).stdout


def test_the_all_clear_of_several_nodes_adds_up(node, gpus, cluster):
    (node.root / "dev/kmsg").unlink()
    for name in ("n1", "n2"):
        cluster.add_node(name, node.dpctl, capacity={GPU: 2})
    said = cluster.dpctl("doctor", "--all-nodes").stdout
    assert "no error or warning in 4 GPUs and 2 pods. Not checked: the kernel log; inside containers" in said


@pytest.mark.parametrize(
    "command",
    ["doctor", "describe device 1", "list --unhealthy --exit-code", "fit --request gpu=1", "doctor --fail-on error"],
)
def test_a_kernel_log_that_cannot_be_read_is_no_all_clear(node, gpus, command):
    node.dpctl(*command.split(), *VERSION)
    node.write("dev/kmsg", "not a record\n")
    assert "not all was checked: the first line" in node.dpctl(*command.split(), *VERSION, exits=3).stderr


def test_a_kubelet_that_answers_nonsense_is_no_all_clear(node, gpus):
    node.replies["v1.List"] = b"\xff\xff"
    assert "no error or warning" not in node.dpctl("doctor", exits=3).stdout
    assert node.dpctl("doctor", "--brief", exits=3).stdout.startswith("incomplete: ")
    assert node.dpctl.doctor()["complete"] is False
    node.dpctl("list", "--pod", "other", "--exit-code", exits=3)
    node.dpctl("doctor", "--fail-on", "never")


def test_bad_news_outranks_a_failure_which_is_still_said(node, gpus, cluster):
    add_to_log(node.root, (3000, xid(79)))
    cluster.add_node("sick", node.dpctl, capacity={GPU: 2})
    cluster.add_node("lost", None)
    assert "lost: it has no dpctl pod" in cluster.dpctl("doctor", "--all-nodes", exits=1).stderr


def test_a_pod_fits_nowhere_only_if_every_node_has_answered(node, gpus, cluster):
    cluster.add_node("small", node.dpctl, capacity={GPU: 2})
    cluster.dpctl("fit", "--request", "gpu=2", "--all-nodes", exits=1)
    cluster.add_node("lost", None)
    cluster.dpctl("fit", "--request", "gpu=2", "--all-nodes", exits=3)


@pytest.mark.parametrize(
    "command",
    [
        "doctor",
        "list",
        "plugins",
        "topology",
        "events",
        "describe device 1",
        "describe pod train",
        "describe pod pending",
        "fit --request gpu=1",
        "allocate gpu --no-call",
        "checkpoint inspect",
        "checkpoint verify",
        "snapshot -",
        "metrics",
    ],
)
def test_an_api_that_fails_is_always_said(node, gpus, cluster, command):
    cluster.before_each_call(EXPIRED)
    said = with_api(node, cluster)(*command.split(), exits=3).stderr
    assert said.count("(Unauthorized)") == 1 and "Log in" in said


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (
            ["Unable to connect to the server: exec: executable login not found", "To learn more:", "https://k8s.io/x"],
            "Unable to connect to the server: exec: executable login not found",
        ),
        (
            [f'error: Post "https://192.0.2.9:10250/exec/a/b/c?command={"%20x" * 900}": EOF'],
            'Post "https://192.0.2.9:10250/exec/a/b/c": EOF',
        ),
    ],
)
def test_kubectls_real_cause(lines, cause):
    assert cause_in(lines) == cause


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_kubectl_of_api(node, cluster, number):
    cluster.before_each_call("echo $$ > pid.new; mv pid.new pid; exec sleep 60")
    with subprocess.Popen(with_api(node, cluster).argv("doctor")) as process:
        until((cluster.folder / "pid").exists, "kubectl")
        process.send_signal(number)
    assert process.returncode == 128 + number
    until(lambda: is_gone(cluster.folder / "pid"), "its end", 5)


def test_a_reader_that_stalls_holds_up_the_nodes_and_loses_nothing(cluster):
    flood = 'echo >&2; yes "$(printf %0999d 0)" | head -n 8000; touch done; echo "dpctl ended with 0" >&2'
    for name in ("a", "b"):
        cluster.add_node(name, flood)
    argv = cluster.dpctl.argv("watch", "--all-nodes", "--node-timeout", "1s")
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL) as process:
        first = process.stdout.readline()
        time.sleep(2)
        assert not (cluster.folder / "done").exists()
        assert len([first, *process.stdout]) == 16000
    assert process.returncode == 0


def test_a_misspelt_pod_or_namespace_does_not_pass_for_an_idle_one(node, gpus, cluster):
    node.add_pod("web", {"main": {}}, namespace="shop")
    assert "Did you mean ml/train?" in node.dpctl.fails("list", "--pod", "trian", "--exit-code")
    assert "Did you mean shop?" in node.dpctl.fails("list", "-n", "shpo", "--exit-code")
    node.dpctl("list", "--pod", "web", "--exit-code")
    cluster.add_node("n1", f"cat {saved(node, cluster.folder, 'n1.json')}")
    node.add_pod("batch", {"main": {}})
    cluster.add_node("n2", node.dpctl)
    cluster.dpctl("list", "--pod", "batch", "--exit-code", "--all-nodes")
    assert "2 nodes that answered" in cluster.dpctl.fails("list", "--pod", "x", "--exit-code", "--all-nodes")


def test_an_idle_unhealthy_device_that_only_the_node_object_counts(node, cluster):
    plugin = node.add_plugin("example.com/fpga", {"a": None, "b": None})
    node.fail_device(plugin, "b")
    assert "Only --api counts" in node.dpctl("list", "--unhealthy", "--exit-code").stderr
    cluster.add_node("node1", None, capacity={"example.com/fpga": 2})
    assert "1 idle unhealthy" in with_api(node, cluster)("list", "--unhealthy", "--exit-code", exits=1).stderr


@pytest.mark.parametrize(("resource", "is_busy"), [(None, True), (GPU, True), ("example.com/fpga", False)])
def test_a_process_with_only_control_files_keeps_the_gpus_busy(resource, is_busy):
    node = BuiltNode()
    node.host_devices, node.users = [host_gpu(0)], [OpenDevices(7, "python", ("/dev/nvidiactl",))]
    node.add_plugin(GPU, {gpu_uuid(0): [0]})
    node.add_plugin("example.com/fpga", {"a": None})
    state, selection = node.state(), Selection(resource=resource, busy=True)
    assert has_unlisted_match(selection, state, selection.resources(state)) == is_busy


def test_a_node_that_is_not_ready(node, gpus, cluster):
    cluster.add_node("n1", node.dpctl, capacity={GPU: 2}, ready="Unknown")
    assert "node-not-ready" in cluster.dpctl("doctor", "--node", "n1", exits=1).stdout
    assert "it is not ready" in cluster.dpctl("fit", "--request", "gpu=1", "--node", "n1", exits=1).stdout


def test_fit_minds_an_unknown_policy_only_where_it_could_decide(node):
    node.add_plugin(GPU, {f"gpu{number}": [number // 2] for number in range(4)})
    (node.kubelet_root / "config.yaml").unlink()
    node.dpctl("fit", "--request", "gpu=2", *VERSION)
    assert "single-numa-node could reject" in node.dpctl("fit", "--request", "gpu=3", *VERSION, exits=3).stderr
    node.dpctl("fit", "--request", "gpu=3", "--policy", "none", *VERSION)


def test_diff_shows_a_second_fault_and_minds_a_log_that_neither_side_has(node, gpus, tmp_path):
    add_to_log(node.root, (3000, xid(79, gpu=1)))
    first = saved(node, tmp_path, "first.json")
    Dpctl()("diff", first, saved(node, tmp_path, "same.json"))
    add_to_log(node.root, (3500, xid(79, gpu=1)))
    assert "another error device-fault" in Dpctl()("diff", first, saved(node, tmp_path, "second.json"), exits=1).stdout
    (node.root / "dev/kmsg").unlink()
    blind = saved(node, tmp_path, "blind.json")
    assert "not compared" in Dpctl()("diff", blind, blind, exits=3).stderr


def test_events_claims_no_more_than_its_log_covers(node, gpus):
    assert "no device fault was logged in the last 30 minutes" in node.dpctl("events", "--since", "30m").stderr
    assert "last 12 hours" not in node.dpctl("events", "--since", "12h").stderr


def test_options_that_contradict_each_other():
    assert "holds one node" in Dpctl().fails("--from", "a.json", "list", "--from", "-", exits=2)
    assert "reads one node" in Dpctl().fails("metrics", "--from", "a.json", "--from", "b.json", exits=2)
    assert "Give one" in Dpctl().fails("allocate", "gpu", "--dry-run", "--no-call", "--demo", exits=2)


def test_a_daemonset_whose_pods_are_refused(cluster):
    cluster.add_node("n1", None)
    cluster.objects["events"] = [
        {"message": 'Error creating: pods "x" is forbidden: violates PodSecurity "baseline:latest"'}
    ]
    assert "pod-security.kubernetes.io/enforce=privileged" in cluster.dpctl.fails("doctor", "--all-nodes")


@pytest.mark.parametrize(
    ("message", "taints", "ready"),
    [
        ("container runtime network not ready: cni plugin not initialized", [], True),
        ("container runtime network not ready: cni plugin not initialized", ["node.kubernetes.io/not-ready"], False),
        ("[container runtime is down, container runtime network not ready]", [], False),
    ],
)
def test_a_cluster_that_takes_pods_without_a_pod_network_is_not_sick_for_it(message, taints, ready):
    condition = {"type": "Ready", "status": "False", "reason": "KubeletNotReady", "message": message}
    item = {"spec": {"taints": [{"key": key} for key in taints]}, "status": {"conditions": [condition]}}
    assert node_object(item).ready is ready
