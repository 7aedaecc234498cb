import contextlib
import subprocess
import sys
import time

import pytest

import dpctl
from tests.harness.running import PROJECT, until

GPU, NIC = "example.com/gpu", "example.com/nic"
GPUS = {"gpu0": [0], "gpu1": [1]}


def test_the_kubelets_view_opens_no_stream(node):
    plugin = node.add_plugin(GPU, GPUS)
    other = node.add_plugin(NIC, {"nic0": None})
    with node.dpctl.watch(GPU) as watch:
        assert [(event["type"], event.get("id")) for event in watch.opening] == [
            ("added", "gpu0"),
            ("added", "gpu1"),
            ("synced", None),
        ]
        node.fail_device(other, "nic0")
        node.fail_device(plugin, "gpu1")
        fault = watch.expect("health")
        uid = node.add_pod("train", {"main": {GPU: ["gpu0"]}})
        watch.expect("allocated")
        node.delete_pod(uid)
        assert watch.expect("released")["holder"]["podUID"] == uid
    assert (fault["resource"], fault["id"], fault["health"], fault["numa"]) == (GPU, "gpu1", "Unhealthy", [1])
    assert len(watch.events) == 3 and plugin.streams == 0 and watch.process.returncode == 0


def test_a_kubelet_that_goes_down_does_not_revive_departed_holders(node):
    node.add_plugin(GPU, GPUS)
    node.delete_pod(node.add_pod("done", {"main": {GPU: ["gpu0"]}}))
    with node.dpctl.watch() as watch:
        node.stop_kubelet()
        watch.expect("kubelet-down")
        node.start_kubelet()
        watch.expect("health", id="gpu1", health="Healthy")
    assert watch.seen("allocated", "released", "added", "removed") == []


def test_a_direct_stream_gives_every_change_in_order_and_is_opened_once_per_instance(bare):
    plugin = bare.add_plugin(GPU, GPUS)
    with bare.dpctl.watch("--socket", plugin.socket) as watch:
        for health in ["Unhealthy", "Healthy"] * 10:
            plugin.set_health("gpu0", health)
            assert watch.expect("health")["health"] == health
        plugin.stop()
        watch.expect("health", id="gpu1", health="Unknown")
        plugin.devices = {"gpu1": [1], "gpu2": [1]}
        plugin.set_health("gpu2", "Healthy")
        plugin.serve()
        watch.expect("removed", id="gpu0")
    assert [kind for kind, *_ in watch.seen()[20:]] == [
        "plugin-down",
        "health",
        "health",
        "plugin-up",
        "health",
        "added",
        "removed",
    ]
    assert plugin.streams == 2


def test_a_stream_that_the_plugin_ends_is_not_reopened(bare):
    plugin = bare.add_plugin(GPU, GPUS, one_message=True)
    result = bare.dpctl("watch", "--socket", plugin.socket, "--for", "4s")
    assert "not reopened" in result.stderr and result.stdout.count("Unknown") == 2 and plugin.streams == 1


def test_a_new_plugin_is_picked_up_but_a_harmful_one_is_not_streamed(bare):
    with bare.dpctl.watch("--plugin-dir", bare.plugin_dir) as watch:
        amd = bare.add_plugin("amd.com/gpu", GPUS, socket="amd.com_gpu")
        watch.expect("plugin-up", resource="amd.com/gpu")
        bare.add_plugin(NIC, {"nic0": None})
        watch.expect("added", id="nic0")
    assert amd.streams == 0 and "looks like the AMD plugin" in watch.stderr and watch.process.returncode == 3


def test_a_watch_that_can_show_nothing_ends_at_once(bare):
    bare.stale_socket(bare.plugin_dir / "left.sock")
    assert "nobody listens" in bare.dpctl.fails("watch", "--socket", "left.sock")


def test_a_direct_watch_of_a_plugin_that_stays_dead_is_unanswered_as_a_list_is(node):
    node.add_plugin(NIC, {"nic0": None})
    node.kill_plugin(node.add_plugin(GPU, GPUS))
    for command in (["list"], ["watch", "--for", "0.1s"]):
        result = node.dpctl(*command, "--direct", exits=3)
        assert "nic0" in result.stdout and "nobody listens" in result.stderr
        node.dpctl(*command, "--direct", NIC)
        node.dpctl(*command)


@pytest.mark.parametrize("socket", [None, "gpu-1700000000.sock"])
def test_a_direct_watch_is_answered_once_a_dead_plugin_is_back(node, socket):
    node.kill_plugin(node.add_plugin(GPU, GPUS))
    with node.dpctl.watch("--direct") as watch:
        successor = node.add_plugin(GPU, GPUS, socket=socket)
        until(lambda: successor.streams, "its stream")
        successor.set_health("gpu0", "Unhealthy")
        watch.expect("health", id="gpu0", health="Unhealthy")
        node.kill_plugin(successor)
        watch.expect("health", id="gpu1", health="Unknown")
    assert watch.process.returncode == 0


def test_an_idle_watch_ends_when_its_reader_leaves(node):
    node.add_plugin(GPU, GPUS)
    with subprocess.Popen(node.dpctl.argv("watch"), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"added" in process.stdout.readline()
        process.stdout.close()
        assert (process.wait(30), process.stderr.read()) == (0, b"")


async def test_the_library_follows_a_plugin_that_is_killed(bare):
    code = "import tests.harness.plugin as p; p.main()"
    with subprocess.Popen([sys.executable, "-c", code, bare.plugin_dir, GPU, "gpu0"], cwd=PROJECT) as process:
        try:
            until((bare.plugin_dir / "example.com_gpu.sock").exists, "the plugin")
            settings = dpctl.Settings(host_root=str(bare.root), direct=True)
            async with contextlib.aclosing(dpctl.watch_node(settings)) as updates:
                assert (await anext(updates)).state.plugins[0].process.pid == process.pid
                process.kill()
                events = (await anext(updates)).events
        finally:
            process.kill()
    assert [event.type for event in events] == [dpctl.EventType.PLUGIN_DOWN, dpctl.EventType.HEALTH]


def test_a_plugin_that_returns_with_other_devices(node):
    plugin = node.add_plugin(GPU, GPUS)
    with node.dpctl.watch() as watch:
        node.kill_plugin(plugin)
        watch.expect("health", id="gpu1")
        successor = node.add_plugin(GPU, {"mig0": [0]}, registered=False)
        node.connect(successor)
        watch.expect("plugin-up")
        time.sleep(0.5)
        node.hear(successor)
        watch.expect("removed", id="gpu1")
    assert [health for *_, health in watch.seen("health")] == ["Unknown", "Unknown"]


def test_trouble_with_the_kubelets_files_invents_no_event(node):
    plugin = node.add_plugin(GPU, GPUS)
    node.add_pod("prep", {"main": {}}, init={"setup": {GPU: ["gpu0"]}})
    departed = node.add_pod("done", {"main": {GPU: ["gpu1"]}})
    node.fail_device(plugin, "gpu1")
    node.delete_pod(departed)
    with node.dpctl.watch() as watch:
        node.checkpoint_path.rename(node.root / "aside")
        time.sleep(0.5)
        (node.root / "aside").rename(node.checkpoint_path)
        node.stop_kubelet()
        watch.expect("health", health="Unknown")
    assert [kind for kind, *_ in watch.seen()] == ["kubelet-down", "health"]


def test_a_socket_named_in_the_registry_is_followed_through_a_kubelet_restart(node):
    plugin = node.add_plugin(GPU, GPUS, socket="w.sock", directory=node.registry, info=("DevicePlugin", GPU, ""))
    with node.dpctl.watch("--socket", "w.sock") as watch:
        plugin.stop()
        node.stop_kubelet()
        watch.expect("kubelet-down")
        node.start_kubelet()
        watch.expect("kubelet-up")
        plugin.serve()
        watch.expect("plugin-up", resource=GPU)
    assert watch.seen("removed") == []
