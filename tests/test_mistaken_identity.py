"""A socket, a resource or a pod must never be taken for another where that makes a call unsafe."""

import os
import time

import pytest

from tests.harness.running import by_id, holders

GPU, NIC = "example.com/gpu", "example.com/nic"
UUID = "GPU-0650a168-e770-4ea8-8ac3-8a1d419763e0"
NUMBERED = {"0": [0], "1": [0]}


@pytest.mark.parametrize("socket", ["acme.sock", "afxdp-pool.sock"])
@pytest.mark.parametrize("served", [True, False])
@pytest.mark.parametrize("socket_left", [True, False])
def test_a_connected_plugin_without_a_list_is_not_a_dead_ones_heir(node, socket, served, socket_left):
    dead = node.add_plugin(GPU, NUMBERED)
    node.kill_plugin(dead)
    if not socket_left:
        dead.socket.unlink()
    if not served:
        del node.replies["v1.GetAllocatableResources"]
    os.utime(node.checkpoint_path, (1, 1))
    newcomer = node.add_plugin("other.io/fpga", NUMBERED, socket=socket, registered=False)
    node.connect(newcomer)
    assert {device["health"] for device in node.dpctl.json("list")["devices"]} == {"Unknown"}
    node.dpctl.fails("allocate", GPU, "--dry-run")
    assert newcomer.calls == []


@pytest.mark.parametrize(("resource", "exits"), [(NIC, 2), ("typo", 3), ("other.io/b", 3)])
@pytest.mark.parametrize("direct", [[], ["--direct"]])
def test_a_wrong_resource_for_a_socket_does_not_free_its_devices(node, resource, exits, direct):
    plugin = node.add_plugin(GPU, NUMBERED, socket="one.sock")
    node.add_plugin("other.io/b", NUMBERED, socket="two.sock")
    node.add_plugin(NIC, NUMBERED)
    node.add_pod("train", {"main": {GPU: ["0"]}})
    node.dpctl("allocate", resource, "--socket", "one.sock", "--dry-run", *direct, exits=exits)
    assert plugin.received("Allocate") == []


def test_a_wrong_resource_for_a_socket_does_not_permit_a_stream(node):
    plugin = node.add_plugin("nvidia.com/gpu", {UUID: [0]}, socket="one.sock")
    node.add_plugin(NIC, NUMBERED, socket="two.sock")
    assert "might serve nvidia.com/gpu" in node.dpctl.fails(
        "allocate", NIC, "--socket", "one.sock", "--direct", "--no-call"
    )
    assert plugin.streams == 0
    assert [plugin["safety"]["family"] for plugin in node.dpctl.json("plugins")["plugins"]] == [None, None]


def test_a_namesake_that_the_kubelet_does_not_use_gets_no_allocate(node):
    namesake = node.add_plugin(GPU, NUMBERED, registered=False)
    node.add_plugin(GPU, NUMBERED, socket="one.sock")
    node.add_plugin(NIC, NUMBERED, socket="two.sock")
    assert "refused to guess" in node.dpctl.fails("allocate", GPU, "--dry-run") and namesake.calls == []


def test_a_second_socket_for_a_resource_is_said_and_its_devices_shown_once(node):
    node.add_plugin(GPU, NUMBERED)
    node.add_plugin(GPU, NUMBERED, socket="v2.sock")
    assert len(node.dpctl.json("list", "--direct")["devices"]) == 2
    assert "example.com_gpu.sock and v2.sock" in node.dpctl("list", "--direct").stderr


def test_a_symlink_is_no_second_plugin(node):
    plugin = node.add_plugin(GPU, NUMBERED)
    (node.plugin_dir / "gpu.sock").symlink_to(plugin.socket.name)
    node.dpctl("allocate", GPU, "--dry-run", "--direct")
    assert plugin.streams == 1


def test_an_endpoint_is_the_plugin_that_the_registry_names(node):
    plugin = node.add_plugin("rdma/hca", NUMBERED, socket="back.sock")
    info = ("DevicePlugin", "rdma/hca", "/var/lib/kubelet/device-plugins/back.sock")
    node.add_plugin("rdma/hca", {}, directory=node.registry, registered=False, info=info)
    node.dpctl("list", "--socket", "back.sock", exits=3)
    node.dpctl("allocate", "--socket", "back.sock", "--dry-run")
    assert plugin.calls == [("Allocate", ["0"])]


def test_a_recreated_pod_holds_before_it_has_logs(node):
    node.add_plugin(GPU, NUMBERED)
    node.delete_pod(node.add_pod("db-0", {"main": {}}, uid="old"))
    node.add_pod("db-0", {"main": {}}, init={"setup": {GPU: ["0"]}}, uid="new", logs=False)
    assert [holder["podUID"] for holder in by_id(node.dpctl.json("list"))["0"]["holders"]] == ["new"]


def test_a_holder_that_cannot_be_named_is_counted_and_doubted(node):
    node.add_plugin(GPU, NUMBERED)
    node.add_pod("prep", {"main": {}}, init={"setup": {GPU: ["0"]}}, logs=False)
    (node.root / "var/log/pods").rmdir()
    assert holders(node.dpctl.json("list")) == {"0": ["None/setup"]}
    assert "may have departed" in node.dpctl("list").stderr


def test_a_variable_does_not_name_what_to_force(node):
    plugin = node.add_plugin("amd.com/gpu", NUMBERED, socket="amd.com_gpu")
    node.dpctl.fails("list", "--force", exits=2, env={"DPCTL_SOCKET": "amd.com_gpu"})
    assert plugin.streams == 0


def test_a_named_resource_streams_no_bystander(node):
    plugin = node.add_plugin(GPU, NUMBERED)
    others = [node.add_plugin(f"other.io/{name}", {name: None}, socket=f"{n}.sock") for n, name in enumerate("ab")]
    node.dpctl("list", "typo", "--direct")
    with node.dpctl.watch(GPU, "--direct") as watch:
        plugin.stop()
        watch.expect("plugin-down")
        plugin.serve()
        watch.expect("plugin-up")
    assert [other.streams for other in others] == [0, 0]


def test_force_in_a_watch_stays_with_its_resource(node):
    plugin = node.add_plugin(GPU, NUMBERED)
    with node.dpctl.watch("gpu", "--direct", "--force") as watch:
        plugin.stop()
        amd = node.add_plugin("amd.com/gpu", NUMBERED, socket="amd.com_gpu")
        watch.expect("plugin-up", resource="amd.com/gpu")
        node.fail_device(amd, "0")
        watch.expect("health", resource="amd.com/gpu", health="Unhealthy")
    assert amd.streams == 0 and "refused" in watch.stderr


def test_a_watch_lets_the_kubelet_hear_a_new_plugin_first(node):
    with node.dpctl.watch("--direct") as watch:
        plugin = node.add_plugin("rdma/hca", NUMBERED, socket="hca.sock", registered=False)
        time.sleep(0.3)
        node.connect(plugin)
        node.hear(plugin)
        watch.expect("added", id="1")
    assert plugin.streams == 0 and watch.seen("removed") == []


def test_one_instance_gets_one_stream_whatever_happens_to_its_names(node):
    plugin = node.add_plugin(GPU, NUMBERED, socket="back.sock")
    with node.dpctl.watch("--direct") as watch:
        info = ("DevicePlugin", GPU, "/var/lib/kubelet/device-plugins/back.sock")
        node.add_plugin(GPU, {}, directory=node.registry, registered=False, info=info)
        watch.expect("plugin-up")
        os.utime(plugin.socket)
        time.sleep(3)  # past the time that a new socket is left to the kubelet
        node.fail_device(plugin, "0")
        watch.expect("health", id="0", health="Unhealthy")
    assert plugin.streams == 1
