"""A fleet at a glance and in a folder, a known good node, and all of that from a Mac."""

import gzip
import re
import shutil

import pytest

from dpctl.sim.gpu_node import CAPACITY
from tests.harness.fake_cluster import FakeCluster
from tests.harness.running import RECORDINGS, Dpctl
from tests.harness.workstation import on_a_mac

GPU = "nvidia.com/gpu"
dpctl = Dpctl()


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demos")
    for scenario in ("healthy", "xid", "vanished-device", "kubelet-down"):
        dpctl("snapshot", folder / scenario, "--scenario", scenario)
    return folder


def cluster_of(folder, demos, scenarios, cordoned=()):
    cluster = FakeCluster(folder)
    for name, scenario in scenarios.items():
        cluster.add_node(name, f"cat {demos / scenario}", capacity=CAPACITY, spec={"unschedulable": name in cordoned})
    return cluster


@pytest.fixture(scope="module")
def days(demos, tmp_path_factory):
    top, usual = tmp_path_factory.mktemp("days"), {f"gpu{n}": "healthy" for n in range(1, 12)}
    cluster_of(top / "a", demos, usual | {"old": "healthy"}).dpctl("snapshot", top / "monday", "--all-nodes")
    later = cluster_of(top / "b", demos, usual | {"gpu7": "xid", "new": "healthy"}, cordoned=["gpu2"])
    later.dpctl("snapshot", top / "tuesday", "--all-nodes")
    return top


def seen(*words, exits=0) -> str:
    with dpctl.terminal(*words) as terminal:
        assert terminal.finish() == exits, terminal.text
    return terminal.text


def test_the_summary_adds_up_and_names_only_the_nodes_that_differ(days):
    text = seen("list", GPU, "--summary", "--from", days / "tuesday")
    assert f"10 nodes (gpu1, gpu3, ...): 7 {GPU}\ngpu2: the same, and cordoned\ngpu7: the same, and 1 bad {GPU}" in text
    [[total, held, free, bad]] = [
        map(int, line.split()[1:]) for line in text.splitlines() if line.startswith(GPU + "  ")
    ]
    assert (total, bad) == (84, 1) and total == held + free + bad
    assert "10 of 12 nodes with devices are usable whole" in text
    assert len(dpctl("list", GPU, "--summary", "--from", days / "tuesday").stdout.splitlines()) == 13


def test_a_node_whose_kubelet_is_down_is_not_usable(days, demos):
    text = seen("list", "--summary", "--from", demos / "kubelet-down", days / "tuesday/gpu1.json")
    assert "the same, and kubelet down" in text and "1 of 2 nodes with devices is usable whole" in text


def test_fit_folds_the_nodes_that_admit_and_tells_fragmented_from_full(days, demos):
    text = seen("fit", "--request", f"{GPU}=2", "--replicas", "16", "--from", days / "monday", exits=1)
    assert "12 nodes (gpu1, gpu2, ...): would admit request" in text and "12 of 16 pods would fit" in text
    said = dpctl("fit", "--request", f"{GPU}=4", "--replicas", "3", "--demo", "--all-nodes", exits=1).stdout
    assert "3 fragmented" in said


def test_a_damaged_file_in_a_review_is_put_down_to_its_own_node(days, tmp_path):
    shutil.copytree(days / "monday", tmp_path / "later")
    (tmp_path / "later/gpu7.json").write_bytes((days / "monday/gpu7.json").read_bytes()[:3000])
    assert "snapshot --node gpu7`" in dpctl("diff", days / "monday", tmp_path / "later", exits=3).stderr


def test_a_sick_model_is_said_to_be(demos):
    assert "it has device-fault" in dpctl("doctor", "--from", demos / "healthy", "--like", demos / "xid").stderr


def test_events_and_verify_fold_the_nodes_that_are_alike(days):
    events = seen("events", "--from", days / "tuesday")
    assert "11 nodes (gpu1, gpu2, ...): " in events and "Xid 48" in events and events.count("note: ") == 1
    assert "on 1 of 12 nodes" in events and len(events.splitlines()) < 24
    verdicts = seen("checkpoint", "verify", "--from", days / "tuesday")
    assert "12 of 12 kubelets will start with all their state" in verdicts and len(verdicts.splitlines()) < 8


def test_a_folder_answers_as_the_cluster_did(days, demos, tmp_path):
    live = cluster_of(tmp_path / "bin", demos, {"gpu1": "healthy", "gpu7": "xid"}).dpctl
    (tmp_path / "gpu7.json.gz").write_bytes(gzip.compress((days / "tuesday/gpu7.json").read_bytes()))
    files = [days / "tuesday/gpu1.json", tmp_path / "gpu7.json.gz"]
    for command in (["list"], ["list", "-o", "name"], ["doctor", "--fail-on", "never", "-o", "name"]):
        assert dpctl(*command, "--from", *files).stdout == live(*command, "--all-nodes").stdout
    one = dpctl("doctor", "--from", days / "tuesday", "--node", "gpu7", exits=1).stdout
    assert one.startswith("Node:") and "next: " in one


def test_a_folder_that_lacks_a_node_gives_no_all_clear(days, demos, tmp_path):
    cluster = cluster_of(tmp_path / "bin", demos, {"gpu1": "healthy"})
    cluster.add_node("gpu2", "exit 1")
    cluster.dpctl("snapshot", tmp_path / "saved", "--all-nodes", exits=3)
    (tmp_path / "saved/gpu3.json").write_bytes((days / "monday/gpu3.json").read_bytes()[:999])
    (tmp_path / "saved/README").write_text("Monday's")
    answers = dpctl.json("doctor", "--from", tmp_path / "saved", exits=3)
    assert [each["node"] for each in answers["unanswered"]] == ["gpu2", "gpu3"] and answers["leftOut"] == ["README"]
    compared = dpctl.json("diff", days / "monday", tmp_path / "saved", exits=1)
    assert {"gpu2", "gpu3"}.isdisjoint(compared["went"]) and len(compared["unanswered"]) == 2
    shutil.copy(demos / "xid", tmp_path / "other.json")
    twice = dpctl.run("list", "--from", demos / "healthy", "--from", tmp_path / "other.json")
    assert twice.returncode == 2 and "are both of" in twice.stderr


def test_the_morning_review(days):
    text = dpctl("diff", days / "monday", days / "tuesday", exits=1).stdout
    for line in (
        "+ new: came",
        "- old: went",
        "gpu2: the node: open to pods -> cordoned",
        "+ gpu7: error device-fault",
    ):
        assert line in text
    assert "Holders" not in text
    assert dpctl("diff", days / "monday", days / "tuesday", "-o", "name", exits=1).stdout.split() == [
        "gpu2",
        "gpu7",
        "new",
        "old",
    ]
    assert "0 of the 12 nodes in both changed" in dpctl("diff", days / "monday", days / "monday").stdout


def test_holders_are_no_change_in_a_fleet_and_a_reboot_is(node, tmp_path):
    node.add_plugin("example.com/gpu", {"gpu0": [0]})
    for day in ("a", "b"):
        (tmp_path / day).mkdir()
        node.dpctl("snapshot", tmp_path / day / "n.json")
        node.add_pod(f"train-{day}", {"main": {"example.com/gpu": ["gpu0"]}})
    assert "train-a" not in dpctl("diff", tmp_path / "a", tmp_path / "b").stdout
    assert "default/train-a/main holds" in dpctl("diff", tmp_path / "a", tmp_path / "b", "-o", "wide").stdout


def test_like_accepts_a_twin_and_names_each_difference(days, demos):
    good = days / "monday/gpu1.json"
    assert "are like those in" in dpctl("doctor", "--from", days / "tuesday/new.json", "--like", good).stderr
    found = dpctl.doctor("--from", demos / "vanished-device", "--like", good)["node-differs"]
    assert (
        found["severity"] == "warning"
        and f"driver none and nvidia on its NVIDIA H100 80GB HBM3, and {good} has nvidia" in found["message"]
    )
    older = dpctl.doctor("--from", days / "tuesday/new.json", "--like", good, "--kubelet-version", "1.30.1")
    assert older["grave"] == ["node-differs"] and "has kubelet 1.30.1" in older["node-differs"]["message"]
    assert "does not exist" in dpctl.fails("doctor", "--demo", "--like", "absent.json")


def test_a_mac_can_do_all_but_be_a_node(days, demos, tmp_path):
    cluster = cluster_of(tmp_path / "bin", demos, {"gpu1": "healthy", "gpu2": "healthy"})
    cluster.write()
    mac = on_a_mac(PATH=cluster.path)
    assert "no error or warning" in mac("doctor", "--all-nodes").stdout
    mac("snapshot", tmp_path / "one.json", "--node", "gpu1")
    assert "admit" in mac("fit", "--request", "gpu=1", "--from", tmp_path / "one.json").stdout
    assert "went" in mac("diff", days / "monday", days / "tuesday", exits=1).stdout
    file = sorted(RECORDINGS.glob("**/kubelet_internal_checkpoint"))[-1]
    for words in (["inspect", file], ["verify", file], ["diff", file, file]):
        assert mac("checkpoint", *words).stdout == dpctl("checkpoint", *words).stdout
    (tmp_path / "edited").write_text(re.sub('"Checksum":[0-9]+', '"Checksum":1', file.read_text()))
    mac("checkpoint", "repair", tmp_path / "edited", "--to", tmp_path / "mended")
    dpctl("checkpoint", "verify", tmp_path / "mended")
    for command in ("doctor", "list", "watch", "checkpoint inspect", "list --demo", "metrics"):
        assert "--node NAME" in mac.fails(*command.split(), exits=2)
