"""Plugins' own pods, and processes that have devices open, beside a real kubelet."""

import json
import sys
import time

from tests.e2e.test_hardware import show_hardware
from tests.harness.kernel_log import record, xid
from tests.harness.machine import write_gpu
from tests.harness.real_node import container, pod
from tests.harness.running import until
from tests.harness.wire import device

GPU, PLUGIN_DIR = "nvidia.com/gpu", "/var/lib/kubelet/device-plugins"


def start_plugin_pod(node, name: str, script: str) -> None:
    """It mounts the plugin directory, and serves nothing."""
    mounts = [{"name": "plugins", "mountPath": PLUGIN_DIR}]
    manifest = pod(name, container("main", {}, command=["/bin/sh", "-c", script], volumeMounts=mounts))
    manifest["spec"]["volumes"] = [{"name": "plugins", "hostPath": {"path": PLUGIN_DIR}}]
    node.submit(manifest)


def test_a_plugin_that_idles_without_registering_is_named_and_quoted(newest):
    write_gpu(*show_hardware(newest), 0)
    start_plugin_pod(newest, "nvidia-device-plugin-x1", "echo 'E no GPU library here; idling' >&2; sleep 600")
    until(lambda: newest.output("nvidia-device-plugin-x1"), "its log")
    assert newest.dpctl.doctor()["device-not-advertised"]["evidence"][-2:] == [
        "the plugin's pod default/nvidia-device-plugin-x1-node1 is running",
        "it logged: E no GPU library here; idling",
    ]


def test_a_crash_loop_has_its_restarts_and_a_pod_of_any_name_is_found_by_its_mount(newest):
    start_plugin_pod(newest, "acme", "sleep 600")
    start_plugin_pod(newest, "acme-device-plugin", "echo 'panic: no bus'; exit 2")
    until(lambda: any((newest.dir / "log/pods").glob("*device-plugin*/main/1.log")), "a restart", 90)
    steady, crashing = sorted(newest.dpctl.json("plugins")["pods"], key=lambda each: each["restarts"])
    assert (steady["pod"], steady["running"], steady["restarts"]) == ("acme-node1", True, 0)
    assert crashing["restarts"] >= 1 and crashing["log"] == ["panic: no bus"]


def test_two_processes_on_one_socket(newest):
    newest.spawn_plugin("example.com/gpu", "a", "b", "c")
    assert newest.dpctl.doctor()["grave"] == []
    newest.spawn_plugin("example.com/gpu", "a")
    until(lambda: newest.checkpoint()["RegisteredDevices"]["example.com/gpu"] == ["a"], "the second plugin")
    finding = newest.dpctl.doctor()["plugin-duplicate"]
    assert finding["subject"] == "example.com/gpu" and len(finding["evidence"]) == 2


def test_a_container_without_a_cgroup_is_unknown_and_its_devices_users_are_seen(newest):
    # The multiplexer of pseudo-terminals is a device that opens anywhere, and does no harm.
    script = "mkdir /run/dev; mount -t tmpfs none /run/dev; mknod /run/dev/accel0 c 5 2; mkdir /run/dev/pts"
    newest.run("sh", "-ec", f"{script}; mount -t devpts none /run/dev/pts", check=True)
    newest.add_plugin("example.com/accel", {"a": [0]}, respond=lambda _: device("/run/dev/accel0", "rw", "/dev/accel0"))
    newest.dpctl("list", "--busy", "--exit-code")
    newest.submit(pod("train", container("main", {"example.com/accel": 1})))
    [described] = newest.dpctl.json("describe", "pod", "train-node1")["containers"]
    assert described["pid"] and described["devices"][0]["access"] == "unknown"
    assert newest.dpctl("doctor").stdout.startswith("node1: no error or warning in ")

    newest.spawn("intruder", "sh", "-c", "exec 3<>/run/dev/accel0; echo open; exec sleep 600")
    until(lambda: newest.log("intruder"), "the intruder")
    [busy] = newest.dpctl.json("list", "--busy", "--exit-code", exits=1)["devices"]
    assert [(each["process"], each["holder"], each["granted"]) for each in busy["users"]] == [("sleep", None, False)]
    assert newest.dpctl.doctor()["grave"] == ["device-used-without-grant"]


def test_only_a_process_that_began_after_a_fault_and_has_lasted_ends_it(newest):
    write_gpu(*show_hardware(newest), 0)
    # A /dev of its own, with a harmless device as the GPU and a file as the kernel log.
    own_dev = "mount -t tmpfs none /dev; cd /dev; mknod null c 1 3; mknod nvidia0 c 5 2; mkdir pts"
    newest.run("sh", "-ec", f"{own_dev}; mount -t devpts none pts", check=True)
    hold = ("sh", "-c", "exec 3<>/dev/nvidia0; echo open; exec sleep 600")
    shortened = "import dpctl.subjects.kernel_log.outlived as o, dpctl.cli.entry as e; o.PROVING_TIME = 3; e.main()"

    def cleared_by():
        said = newest.run(sys.executable, "-c", shortened, "events", "-o", "json", check=True).stdout
        return next(each["clearedBy"] for each in json.loads(said)["events"] if each["type"] == "fault")

    newest.spawn("earlier", *hold)
    until(lambda: newest.log("earlier"), "the earlier process")
    newest.run("tee", "/dev/kmsg", input=record(0, "Linux") + record(time.monotonic(), xid(48)), check=True)
    time.sleep(3.5)
    assert cleared_by() is None
    newest.spawn("later", *hold)
    assert "later process" in until(cleared_by, "the end of the fault")
    assert "device-fault" in newest.dpctl.doctor()["grave"]  # an hour has not passed
