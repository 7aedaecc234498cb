"""`diff`: its reasoning on values, and the command on the demo's snapshots."""

import pytest

from dpctl import Unreadable
from dpctl.capture import Reading
from dpctl.judge.compare import Diagnosed, compare
from dpctl.node.join import join
from dpctl.subjects.kubelet.sources import ALLOCATABLE, CHECKPOINT, POD_RESOURCES
from dpctl.subjects.pci.sources import HOST_DEVICES
from dpctl.subjects.versions import VERSIONS
from tests.harness.captures import BuiltNode, host_gpu
from tests.harness.machine import gpu_uuid
from tests.harness.running import PROJECT, Dpctl

GPU = "example.com/gpu"


def built(socket=None, ids=("gpu0", "gpu1", "gpu2")) -> BuiltNode:
    node = BuiltNode()
    node.socket = node.add_plugin(GPU, dict.fromkeys(ids, (0,)), socket=socket)
    node.readings[VERSIONS] = Reading({"kernel": "6.8"})
    return node


def compared(before: BuiltNode, after: BuiltNode):
    def side(name, node):
        return Diagnosed(name, node.capture(), join(node.capture()), node.diagnose())

    comparison = compare(side("A", before), side("B", after))
    changes = [(each.type, each.subject, each.before, each.after) for each in comparison.changes]
    return changes, " ".join(comparison.not_compared)


def test_order_a_new_socket_and_a_default_that_is_spelled_out_are_no_change():
    after = built("gpu-1700000000.sock", ("gpu2", "gpu1", "gpu0"))
    after.config["topologyManagerPolicy"] = "none"
    assert compared(built(), after)[0] == []


def test_versions_settings_devices_holders_and_findings():
    before, after = built(), built()
    before.add_pod("old", {"main": {GPU: ["gpu0"]}})
    after.add_pod("new", {"main": {GPU: ["gpu1"]}})
    for device in ("gpu1", "gpu2"):
        after.fail_device(GPU, device)
    after.config["topologyManagerPolicy"] = "restricted"
    after.readings[VERSIONS] = Reading({"kernel": "6.9"})
    assert compared(before, after)[0] == [
        ("version", "kernel", "6.8", "6.9"),
        ("setting", "topologyManagerPolicy", "none", "restricted"),
        ("removed", "gpu2", None, None),
        ("health", "gpu1", "Healthy", "Unhealthy"),
        ("released", "gpu0", None, None),
        ("allocated", "gpu1", None, None),
        ("finding", "default/new", None, "error"),
    ]


def test_what_one_side_could_not_read_is_named_and_is_no_cure():
    before, after = built(ids=[gpu_uuid(0)]), built(ids=[gpu_uuid(0)])
    before.host_devices = [host_gpu(0), host_gpu(1)]
    after.readings |= dict.fromkeys((HOST_DEVICES, VERSIONS), Reading(error=Unreadable("denied")))
    changes, unread = compared(before, after)
    assert changes == []
    assert "B has no version for kernel" in unread and "B could not be checked for device-not-advertised" in unread
    changes, unread = compared(after, before)
    assert changes == [] and "B has device-not-advertised, for which A could not be checked" in unread


def test_devices_that_could_not_be_read_have_not_gone():
    after = built()
    after.readings |= dict.fromkeys((CHECKPOINT, ALLOCATABLE, POD_RESOURCES), Reading(error=Unreadable("denied")))
    changes, unread = compared(built(), after)
    assert [each for each in changes if each[0] != "finding"] == [] and "B lacks the kubelet's devices" in unread


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("snapshots")
    for scenario in ("healthy", "vanished-device"):
        Dpctl()("snapshot", folder / scenario, "--scenario", scenario)
    return folder


def test_the_command(saved):
    dpctl, pair = Dpctl(), (saved / "healthy", saved / "vanished-device")
    document = dpctl.json("diff", *pair, exits=1)
    assert {"hardware", "trouble", "finding"} == {each["type"] for each in document["changes"]}
    assert document["a"]["versions"]["driver nvidia"] == "570.86.15"
    assert "- GPU 0000:ae:00.0" in dpctl("diff", *pair, exits=1).stdout
    assert "no difference in meaning" in dpctl("diff", "-", pair[0], input=pair[0].read_text()).stderr
    assert "not a dpctl snapshot" in dpctl.fails("diff", pair[0], PROJECT / "README.md")


def test_a_released_snapshot_equals_itself():
    released = PROJECT / "tests/release/0.1.0/inputs/scripted.json"
    # That node had only a part of its host mounted.
    assert Dpctl().json("diff", released, released, exits=3)["changes"] == []


def test_a_dead_drivers_idle_devices_are_not_taken_for_removed(tmp_path):
    for scenario in ("dra", "dead-driver"):
        Dpctl()("snapshot", tmp_path / scenario, "--scenario", scenario)
    for pair in (("dra", "dead-driver"), ("dead-driver", "dra")):
        result = Dpctl()("diff", *(tmp_path / each for each in pair), exits=1)
        assert "GPU 3" not in result.stdout and "may lack idle devices" in result.stderr
