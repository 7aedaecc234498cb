"""Every way to ask sees the same node, and no failure on the way is lost."""

import contextlib
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import dpctl
from dpctl.actions.capture import capture
from dpctl.checkpoint.cpus import CpuEntry, encode_cpu_state
from dpctl.judge.catalogue import all_sources
from dpctl.node.join import NODE
from dpctl.subjects.kubelet.sources import CHECKPOINT
from dpctl.subjects.machine.sources import CPUS
from tests.harness.machine import gpu_uuid, write_gpu
from tests.harness.running import Dpctl
from tests.tools.check_source import import_cycle, modules, touching_calls

GPU = "example.com/gpu"
POD = b"kind: Pod\nmetadata: {name: a}\nspec: {containers: [{name: a, resources: {limits: {example.com/gpu: 1}}}]}"


@pytest.fixture
def plugin(node):
    """The host has three GPUs, and the kubelet counts two."""
    for number in range(3):
        write_gpu(node.root / "proc/driver", node.root / "sys/bus/pci/devices", number)
    return node.add_plugin(GPU, {gpu_uuid(number): [0] for number in range(2)})


async def test_every_library_function_sees_the_same_devices(node, plugin):
    settings = dpctl.Settings(host_root=str(node.root))
    snapshot = await dpctl.take_snapshot(settings)
    async with contextlib.aclosing(dpctl.watch_node(settings)) as updates:
        watched = (await anext(updates)).state
    states = [
        watched,
        snapshot.state,
        await dpctl.read_node(dpctl.Settings(snapshot=snapshot.data)),
        (await dpctl.diagnose_node(settings))[0],
        (await dpctl.predict_fit(dpctl.read_pods(POD), settings))[0],
        (await dpctl.try_allocate(dpctl.Trial(resource=GPU, call=False), settings))[0],
    ]
    read = await dpctl.read_node(settings)
    assert [device.id for device in read.uncounted] == [gpu_uuid(2)] and len(read.pci) == 3 and read.machine
    # Only some of them read the node's processes.
    assert [replace(each, containers=None, use=None) for each in states] == [read] * len(states)


def test_a_watch_shows_the_dead_gpu_that_list_shows_and_each_gpu_once(node, plugin):
    listed = [(device["id"], device["health"]) for device in node.dpctl.json("list")["devices"]]
    with node.dpctl.watch() as watch:
        assert [(event["id"], event["health"]) for event in watch.opening if event["type"] == "added"] == listed
        node.fail_device(plugin, gpu_uuid(0))
        watch.expect("health")
        plugin.devices = {gpu_uuid(number): [0] for number in (1, 2)}
        node.hear(plugin)
        watch.expect("health")
        assert watch.seen() == [("health", gpu_uuid(0), "Unhealthy"), ("health", gpu_uuid(2), "Healthy")]


@pytest.mark.parametrize(
    ("sources", "besides"),
    [(all_sources(), set()), (NODE, set()), ({CHECKPOINT}, set()), ({CPUS}, {"machine"})],
    ids=["everything", "node", "one", "one that comes after another"],
)
async def test_a_capture_has_just_the_sources_that_are_needed_live_or_saved(node, plugin, sources, besides):
    live = dpctl.Settings(host_root=str(node.root))
    for settings in (live, dpctl.Settings(snapshot=(await dpctl.take_snapshot(live)).data)):
        seen = await capture(settings, sources)
        assert seen.readings.keys() == {"api", *(source.name for source in sources), *besides}
        assert all(reading.was_asked for reading in seen.readings.values())


@pytest.mark.parametrize("make", [Path.touch, lambda path: path.symlink_to(path.name)], ids=["file", "loop"])
def test_an_unreadable_registry_is_an_error_and_hides_no_other_socket(node, plugin, make):
    node.registry.rmdir()
    make(node.registry)
    result = node.dpctl("plugins", exits=3)
    assert plugin.socket.name in result.stdout and "plugins_registry" in result.stderr
    assert {source["name"]: source["ok"] for source in node.dpctl.json("list")["sources"]}["sockets"] is False
    assert "plugins_registry" in node.dpctl("list").stderr
    assert "plugins_registry" in node.dpctl("doctor", exits=1).stdout


def test_an_absent_registry_is_an_empty_one(node, plugin):
    node.registry.rmdir()
    assert plugin.socket.name in node.dpctl("plugins").stdout


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("doctor", 1),
        ("doctor -o json", 1),
        ("doctor -o name", 1),
        ("fit --request gpu=9 -o yaml", 1),
        ("list --socket absent.sock", 3),
        ("list", 0),
    ],
)
def test_the_status_stands_when_the_reader_has_gone(node, plugin, command, status):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as closed:
        assert subprocess.run(node.dpctl.argv(*command.split()), stdout=closed, stderr=closed).returncode == status


@pytest.mark.parametrize("command", ["doctor", "list", "watch --for 1s"])
def test_a_shortage_of_descriptors_is_named_and_never_blamed_on_the_node(node, plugin, command):
    for number in range(12):
        node.add_plugin(f"example.com/thing{number}", {"a": [0]})
    for limit in (5, 9, 16):
        starved = Dpctl(lambda *argv, limit=limit: ["prlimit", f"--nofile={limit}", *argv], ["--host-root", node.root])
        result = starved(*command.split(), exits=3)
        assert result.stdout == "" and "run out of file descriptors" in result.stderr


@pytest.mark.parametrize("command", ["doctor", "list --demo --all-nodes", "watch --for 1s"])
def test_a_shortage_of_threads_is_named(node, plugin, command):
    """Each thread would need a stack as large as the address space."""
    start = "import threading; threading.stack_size(1 << 46); from dpctl.cli.entry import main; main()"
    place = [] if "--demo" in command else ["--host-root", node.root]
    starved = Dpctl(lambda _, *argv: [sys.executable, "-c", start, *argv], place)
    assert "cannot start another thread" in starved.fails(*command.split())


def test_lint_finds_a_hidden_cycle_and_an_open_where_none_belongs(tmp_path):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/a.py").write_text("from pkg import b")
    (tmp_path / "pkg/b.py").write_text("def read():\n    from pkg.a import x\n    return open(x)")
    source = modules(tmp_path / "pkg")
    assert set(import_cycle(source)) == {"pkg.a", "pkg.b"}
    assert touching_calls(source, ["pkg.b"]) == ["pkg.b, line 3: open"] and touching_calls(source, ["pkg.a"]) == []


def test_every_view_of_a_state_file_names_a_pod_that_only_that_file_has(node):
    uid = node.add_pod("pinned", {"main": {}})
    node.write(
        "var/lib/kubelet/cpu_manager_state", encode_cpu_state(2, "static", "0-13", [CpuEntry(uid, "main", "14-15")])
    )
    node.write("var/lib/kubelet/config.yaml", "cpuManagerPolicy: static\nreservedSystemCPUs: '0'")
    for command in ("inspect", "verify"):
        assert node.dpctl.json("checkpoint", command)["files"][-1]["entries"][0]["pod"] == "pinned"
    assert '"pinned"' in node.dpctl("checkpoint", "repair", "--drop-pod", uid, "-o", "json").stdout
