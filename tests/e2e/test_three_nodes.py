"""From a workstation: three real kubelets on one API server, with the real kubectl and the built image."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.harness import released
from tests.harness.cluster import roll_out, three_nodes, wait_for_allocatable
from tests.harness.manual import code_block
from tests.harness.real_node import container, pod
from tests.harness.running import Dpctl, until

GPU = "example.com/gpu"
NAMES = ["node1", "node2", "node3"]


@pytest.fixture(scope="module")
def nodes(image):
    with three_nodes(image) as own:
        for node in own:
            count = 7 if node.name == "node3" else 8
            node.gpus = node.add_plugin(GPU, {f"gpu{n}": [n // 4] for n in range(count)})
            wait_for_allocatable(node, GPU, count)
        own[1].submit(pod("train", container("main", {GPU: 2})))
        roll_out(own[0])
        yield own


@pytest.fixture
def dpctl(nodes):
    return nodes[0].dpctl


def running_in_pod(node) -> list[str]:
    """The command lines of dpctl's processes on that node."""
    listed = node.run("sh", "-c", "for each in /proc/[0-9]*/cmdline; do tr '\\0\\n' '  ' < $each; echo; done").stdout
    return [line[-80:] for line in listed.splitlines() if "python3 -I" in line]


def test_the_node_with_seven_gpus_differs(dpctl):
    found = {each["node"]: each["findings"] for each in dpctl.json("doctor", "--all-nodes", exits=1)["items"]}
    [finding] = found.pop("node3")
    assert (finding["code"], found) == ("node-differs", {"node1": [], "node2": []})
    assert f"node3 has 7 {GPU} devices" in finding["message"] and "2 nodes with its labels have 8" in finding["message"]


@pytest.mark.parametrize(
    "command", ["checkpoint inspect", "checkpoint verify", f"allocate {GPU} --count 2 --dry-run", "list"]
)
def test_a_command_answers_as_on_the_node(nodes, dpctl, command):
    remote, own = dpctl.json(*command.split(), "--node", "node2"), nodes[1].dpctl.json(*command.split())
    for key in own.keys() - {"sources", "resources"}:
        assert remote[key] == own[key], key


def test_describe_and_allocate_for_a_pod(nodes, dpctl):
    [described] = dpctl.json("describe", "pod", "train", "--node", "node2")["containers"]
    held = [each["id"] for each in described["devices"]]
    assert dpctl.json("describe", "device", held[0], "--node", "node2")["holders"][0]["pod"] == "train"
    manifest = json.dumps(pod("next", container("main", {GPU: 6})))
    [trial] = dpctl.json("allocate", "-f", "-", "--dry-run", "--node", "node2", input=manifest)["allocations"]
    assert trial["called"] and sorted([*trial["deviceIDs"], *held]) == [f"gpu{n}" for n in range(8)]
    assert "it is held by pod" in dpctl.fails("allocate", GPU, "--id", held[0], "--dry-run", "--node", "node2")


def test_snapshots_have_the_versions_and_their_difference(nodes, dpctl, tmp_path):
    dpctl("snapshot", tmp_path / "fleet", "--all-nodes")
    nodes[1].dpctl("snapshot", tmp_path / "local.json")
    assert sorted(os.listdir(tmp_path / "fleet")) == [f"{name}.json" for name in NAMES]
    compared = Dpctl().json("diff", tmp_path / "fleet/node1.json", tmp_path / "fleet/node3.json", exits=1)
    assert [(each["type"], each["id"]) for each in compared["changes"]] == [("removed", "gpu7")]
    same = Dpctl().json("diff", tmp_path / "local.json", tmp_path / "fleet/node2.json")
    for side in (same["a"], same["b"]):
        assert side["versions"]["kernel"] == os.uname().release and side["versions"]["runtime"].startswith(
            "containerd 1."
        )


def test_a_watch_of_all_nodes_sees_a_fault_and_leaves_nothing_behind(nodes, dpctl):
    with dpctl.watch("--all-nodes") as watch:
        for _ in NAMES[1:]:
            watch.expect("synced")
        nodes[2].gpus.set_health("gpu1", "Unhealthy")
        watch.expect("health", node="node3", id="gpu1", health="Unhealthy")
        nodes[2].gpus.set_health("gpu1", "Healthy")
        watch.expect("health", node="node3", id="gpu1", health="Healthy")
        assert len(running_in_pod(nodes[2])) == 2
    until(lambda: not any(map(running_in_pod, nodes[1:])), "the pods' watches to end", 10)
    assert [node.gpus.streams for node in nodes] == [1, 1, 1]


def test_a_terminal_gets_the_live_table(nodes, dpctl):
    with dpctl.terminal("watch", "--node", "node2", "--for", "1s", rows=24) as terminal:
        assert terminal.finish() == 0
    assert terminal.text.startswith("Node node2  kubelet up") and "default/train/main" in terminal.text


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_command_leaves_nothing_running(nodes, dpctl, number):
    hung = nodes[1].spawn_plugin(f"example.com/nic{number:d}", "nic0")
    nodes[1].send_signal(hung, signal.SIGSTOP)
    try:
        with subprocess.Popen(dpctl.argv("doctor", "--node", "node2", "--timeout", "10m")) as process:
            until(lambda: len(running_in_pod(nodes[1])) == 2, "the snapshot to begin")
            nodes[0].send_signal(process, number)
        until(lambda: not running_in_pod(nodes[1]), "the snapshot to be ended", 10)
    finally:
        nodes[1].send_signal(hung, signal.SIGCONT)


@pytest.mark.skipif(not released.is_in_history(), reason="this clone lacks the last release")
def test_the_last_release_says_to_upgrade_against_this_daemonset(nodes, tmp_path):
    source = released.released_source(tmp_path)
    script = f"import sys; sys.path.insert(0, {str(source)!r}); from dpctl.cli.entry import main; main()"
    old = Dpctl(lambda _, *words: nodes[0].command(sys.executable, "-c", script, *words))
    assert old("--version").stdout == "dpctl 0.2.0\n"
    assert "Upgrade dpctl" in old.fails("list", GPU, "--node", "node2")


def test_a_frozen_node_holds_up_no_other_and_ends_a_watch(nodes, dpctl):
    frozen = nodes[2]
    with dpctl.watch("--node", "node3", "--node-timeout", "4s") as watch:
        frozen.send_signal(frozen.kubelet, signal.SIGSTOP)
        try:
            assert watch.process.wait(30) == 3 and "node3: no answer within 4s" in watch.stop()
            answers = dpctl.json("doctor", "--all-nodes", "--node-timeout", "8s", "--ignore", "node-differs", exits=3)
        finally:
            frozen.send_signal(frozen.kubelet, signal.SIGCONT)
    assert [each["node"] for each in answers["items"]] == NAMES[:2]
    assert [(each["node"], "no answer" in each["error"]) for each in answers["unanswered"]] == [("node3", True)]
    until(lambda: not running_in_pod(frozen), "the thawed node to end what it was running", 30)


def test_the_manuals_start_up_probe_holds_back_the_node_with_seven_gpus(nodes):
    def kubectl(*words: str) -> str:
        return nodes[0].kubectl("-n", "kube-system", *words)

    def ready_on() -> list[str]:
        pods = json.loads(kubectl("get", "pods", "-o", "json"))["items"]
        ready = (each for each in pods if any(own["ready"] for own in each["status"].get("containerStatuses", ())))
        return sorted(each["spec"]["nodeName"] for each in ready)

    kubectl("patch", "daemonset", "dpctl", "--patch", code_block("node.md", "yaml").replace("nvidia.com/gpu", GPU))
    kubectl("delete", "pods", "--all")
    until(lambda: "count-unexpected: " in kubectl("get", "events"), "the probe's line in an event", 90)
    until(lambda: ready_on() == NAMES[:2], "the other two to be ready", 90)
