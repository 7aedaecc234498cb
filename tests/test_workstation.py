"""The commands that run in a node's pod or on its snapshot, through a kubectl that runs them here."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.harness.fake_cluster import FakeCluster
from tests.harness.running import PROJECT, Dpctl, by_id, holders, until

GPU = "example.com/gpu"
RELEASED = PROJECT / "tests/release/0.1.0/inputs/scripted.json"


@pytest.fixture
def gpus(node):
    plugin = node.add_plugin(GPU, {f"gpu{n}": [n // 2] for n in range(4)})
    node.add_pod("train", {"main": {GPU: ["gpu0"]}})
    return plugin


@pytest.fixture
def cluster(tmp_path, node, gpus):
    own = FakeCluster(tmp_path / "bin")
    for name in ("n1", "node2"):
        own.add_node(name, Dpctl(options=["--host-root", node.root], env={"DPCTL_NODE_NAME": name}), capacity={GPU: 4})
    return own


def processes_of(node) -> list[str]:
    found = subprocess.run(
        ["grep", "-lsa", str(node.root), *map(str, Path("/proc").glob("[0-9]*/cmdline"))], capture_output=True
    )
    return found.stdout.split()


@pytest.mark.parametrize("command", ["checkpoint inspect", f"allocate {GPU} --count 2 --numa 1 --dry-run"])
def test_the_text_is_that_of_the_node_itself(node, cluster, command):
    assert node.dpctl(*command.split()).stdout in cluster.dpctl(*command.split(), "--node", "n1").stdout


def test_verify_names_the_nodes_whose_kubelet_would_not_start(node, cluster):
    node.write("var/lib/kubelet/cpu_manager_state", '{"policyName":"none","defaultCpuSet":"","checksum":1}')
    named = cluster.dpctl("checkpoint", "verify", "--all-nodes", "-o", "name", exits=1).stdout.split()
    assert named == [f"{name}/var/lib/kubelet/cpu_manager_state" for name in ("n1", "node2")]


def test_allocate_passes_on_refusals_files_and_exit_statuses(cluster, gpus, tmp_path):
    refusal = cluster.dpctl.fails("allocate", GPU, "--id", "gpu0", "--dry-run", "--node", "n1")
    assert "held by pod default/train" in refusal and " --node n1`" in refusal and gpus.calls == []
    pod = "kind: Pod\nmetadata: {name: %s}\nspec: {containers: [{name: a, resources: {limits: {example.com/gpu: %d}}}]}"
    (tmp_path / "a.yaml").write_text(pod % ("a", 1), encoding="utf-16")
    (tmp_path / "b.yaml").write_text(pod % ("b", 4))
    files = ["-f", tmp_path / "a.yaml", "-f", tmp_path / "b.yaml", "--dry-run", "--node", "n1"]
    tried = cluster.dpctl.json("allocate", *files, exits=1)
    assert len(tried["allocations"]) == 1 and "pod-rejected" in [each["code"] for each in tried["findings"]]
    (tmp_path / "b.yaml").write_text("kind: [")
    assert "b.yaml" in cluster.dpctl.fails("allocate", *files)


def test_a_watch_of_several_nodes_has_each_nodes_name_first(cluster):
    lines = cluster.dpctl("watch", "gpu", "--all-nodes", "--for", "1ms").stdout.splitlines()
    assert sorted(line[:7] for line in lines) == ["n1     "] * 5 + ["node2  "] * 5
    assert "2 nodes" in cluster.dpctl.fails("watch", "--all-nodes", "--concurrency", "1", exits=2)


def test_a_watch_ends_in_the_pod_when_its_reader_leaves_or_dpctl_is_killed(node, cluster):
    for end in (lambda process: process.stdout.close(), lambda process: process.kill()):
        with subprocess.Popen(cluster.dpctl.argv("watch", "--node", "n1"), stdout=subprocess.PIPE) as process:
            assert b"added" in process.stdout.readline() and processes_of(node)
            end(process)
            assert process.wait() in (0, -signal.SIGKILL)
        until(lambda: not processes_of(node), "the watch in the pod to end")


def test_a_terminal_gets_the_live_table_and_its_cursor_back(cluster):
    with cluster.dpctl.terminal("watch", "--node", "n1", rows=24) as terminal:
        terminal.wait_for("default/train/main")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.finish() == 130
    assert "Node n1  kubelet up" in terminal.text and not terminal.screen.cursor.hidden


def test_a_connection_that_drops_or_falls_silent_is_no_clean_end(tmp_path):
    cluster = FakeCluster(tmp_path / "bin")
    cluster.add_node("dropped", "echo >&2; exit 0")
    cluster.add_node("silent", "echo >&2; exec sleep 600")
    said = cluster.dpctl("watch", "--all-nodes", "--node-timeout", "2s", exits=3).stderr
    assert "dropped: the connection to its pod was lost" in said and "silent: no answer within 2s" in said


def test_snapshots_of_several_nodes_go_into_a_folder(cluster, tmp_path):
    cluster.dpctl("snapshot", tmp_path / "saved", "--all-nodes")
    listed = Dpctl().json("list", "--from", tmp_path / "saved/node2.json")
    assert (listed["node"], listed["resources"][0]["capacity"]) == ("node2", 4)
    assert json.loads(cluster.dpctl("snapshot", "-", "--node", "n1").stdout)["captured"]["node"] == "n1"


def test_an_older_pod_answers_from_what_it_has_and_is_named(tmp_path):
    cluster = FakeCluster(tmp_path / "bin")
    cluster.add_node("old", f"cat {RELEASED}")
    for command in ("list", "checkpoint inspect", "doctor --fail-on never", f"snapshot {tmp_path}/old.json"):
        assert "its pod runs dpctl 0.1.0" in cluster.dpctl(*command.split(), "--node", "old").stderr
    saved, original = (Dpctl().json("list", "--from", path) for path in (tmp_path / "old.json", RELEASED))
    assert by_id(saved).keys() == by_id(original).keys() and holders(saved) == holders(original)
    for command in ("events", "list --busy"):
        said = cluster.dpctl(*command.split(), "--node", "old", exits=3).stderr
        assert "too old for that" in said and "Roll out this version" in said


@pytest.mark.parametrize(
    "command", ["allocate gpu --dry-run", "watch --direct", "list --direct", "doctor --socket a.sock"]
)
def test_a_pod_of_another_version_is_never_asked_to_call_a_plugin(tmp_path, command):
    script = f'[ "$1" = --version ] && echo dpctl 0.2.0 || touch {tmp_path}/ran'
    cluster = FakeCluster(tmp_path / "bin")
    cluster.add_node("old", Dpctl(lambda *_: ["sh", "-c", script, "dpctl"]))
    said = cluster.dpctl.fails(*command.split(), "--node", "old")
    assert "refused to call a plugin, as its pod runs dpctl 0.2.0" in said
    assert "Roll out this version" in said
    assert not (tmp_path / "ran").exists()
