"""The plugins that conform blames must suffer on a real kubelet what its report says they would."""

import contextlib
import json
import signal
import sys
import time

import grpc
import pytest

from tests.harness.faulty_plugin import COMMAND, GPU
from tests.harness.real_node import RealNode, container, pod
from tests.harness.running import DPCTL, until

PLACE = "/var/lib/kubelet/device-plugins"


def start(node, faults):
    return node.spawn("plugin", *COMMAND, PLACE, *faults.split())


def effect(node, faults, code):
    """What conform says a kubelet would do. It runs inside the node, beside the live kubelet that it must not touch."""
    options = ["--only", code, "--timeout", "3s", "--trigger", f"touch {PLACE}/broken"]
    result = node.run(DPCTL, "conform", "-o", "json", *options, "--", *COMMAND, PLACE, *faults.split())
    assert not node.checkpoint()["RegisteredDevices"] and "registration request" not in node.log()
    (check,) = [check for check in json.loads(result.stdout)["checks"] if check["code"] == code]
    return check["effect"]


def healthy(node):
    return node.checkpoint()["RegisteredDevices"].get(GPU)


def serving(node, faults):
    process = start(node, faults)
    until(lambda: healthy(node), "its devices")
    return process


def train(count=1, name="train", **more):
    return pod(name, container("main", {GPU: count}, **more))


def test_the_example_serves_a_real_pod_through_a_restart_and_a_fault(newest):
    process = newest.spawn("plugin", sys.executable, "-m", "dpctl.example")

    def slots():
        return (
            newest.dpctl.json("list", "--summary")["resources"][0]["allocatable"]
            if newest.checkpoint()["RegisteredDevices"]
            else 0
        )

    until(slots, "its devices")
    newest.submit(
        pod(
            "user",
            container("main", {"example.com/slot": 2}, command=["sh", "-c", "ls /dev/slot*; echo $SLOTS; sleep 999"]),
        )
    )
    *nodes, variable = until(lambda: "," in (text := newest.output("user")) and text.split(), "the pod's report")
    assert nodes == sorted(f"/dev/{slot}" for slot in variable.split(",")) and len(nodes) == 2
    newest.stop_kubelet()
    newest.start_kubelet()
    until(lambda: slots() == 4, "its return")
    newest.run("touch", f"{PLACE}/slot0.broken")
    until(lambda: slots() == 3, "the fault")
    newest.send_signal(process, signal.SIGTERM)
    assert process.wait() == 0 and not (newest.root / "device-plugins/slots.sock").exists()


@pytest.mark.parametrize("fault", ["bad-version", "bad-name", "registers-first", "absolute-endpoint"])
def test_a_registration_is_refused_in_the_same_words(newest, fault):
    said = effect(newest, fault, "registers")
    start(newest, fault).wait()
    answer = newest.log("plugin").strip().rpartition("registration failed: ")[2]
    assert f"'{answer}'" in said and not healthy(newest)


@pytest.mark.parametrize("fault", ["watcher bad-name", "watcher bad-type"])
def test_the_watcher_refuses_in_the_same_words(newest, fault):
    words = effect(newest, fault, "registers").split("'")[1]
    start(newest, fault)
    until(lambda: words in newest.log().replace('\\"', '"'), words)
    assert not healthy(newest)


@pytest.mark.parametrize(
    ("version", "fault", "code"),
    [
        ("1.34.3", "options-missing", "options"),
        ("1.34.3", "refuses-localhost", "authority"),
        ("1.25.3", "refuses-path", "authority"),
    ],
)
def test_a_plugin_that_the_kubelet_cannot_ask_is_refused(version, fault, code):
    with RealNode(version) as node:
        said = effect(node, fault, code)
        start(node, fault).wait()
        assert "failed to get device plugin options" in node.log("plugin") and not healthy(node)
        assert "failed to get device plugin options" in said or "Up to 1.25" in said


@pytest.mark.parametrize(("version", "asked"), [("1.34.3", True), ("1.24.3", False)])
def test_differing_options_are_read_from_register_only_up_to_1_24(version, asked):
    with RealNode(version) as node:
        assert "from 1.25 by the call" in effect(node, "options-differ preferred-fails", "options")
        serving(node, "options-differ preferred-fails")
        assert (node.submit(train())["phase"] == "Failed") == asked


@pytest.mark.parametrize(
    ("fault", "logged"), [("no-list", "Got registration request"), ("huge-list", "received message larger than max")]
)
def test_the_resource_stays_at_zero(newest, fault, logged):
    assert "stays at 0" in effect(newest, fault, "first-list")
    start(newest, fault)
    until(lambda: logged in newest.log(), logged)
    time.sleep(1)
    assert not healthy(newest)


@pytest.mark.parametrize(
    ("fault", "code"),
    [("list-ends", "first-list"), ("exits-with-a-stream", "second-stream"), ("crashes-on-empty", "allocate-unknown")],
)
def test_all_devices_become_unhealthy(newest, fault, code):
    assert "All its devices become unhealthy" in effect(newest, fault, code)
    serving(newest, fault)
    with (
        grpc.insecure_channel(f"unix:{newest.root}/device-plugins/example.com_gpu.sock") as channel,
        contextlib.suppress(grpc.RpcError),
    ):
        if code == "second-stream":
            next(channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")(b""))
        elif code == "allocate-unknown":
            channel.unary_unary("/v1beta1.DevicePlugin/Allocate")(b"")
    until(lambda: "ListAndWatch ended" in newest.log(), "the kubelet to notice")
    assert "no healthy devices" in newest.submit(train())["message"]


@pytest.mark.parametrize(
    ("fault", "words", "counted"),
    [("duplicate-id", "as one device", 4), ("misspelled", "as unhealthy", 3), ("empty-id", "like any other", 5)],
)
def test_what_the_kubelet_makes_of_a_faulty_list(newest, fault, words, counted):
    assert words in effect(newest, fault, "devices")
    serving(newest, fault)
    assert len(healthy(newest)) == counted


@pytest.mark.parametrize(("version", "fault"), [("1.34.3", "negative-node"), ("1.25.3", "empty-topology")])
def test_a_bad_topology_rejects_pods(version, fault):
    with RealNode(version, config={"topologyManagerPolicy": "single-numa-node"}) as node:
        said = effect(node, fault, "topology")
        serving(node, fault)
        assert node.submit(train())["reason"] in said


@pytest.mark.parametrize(
    ("fault", "code"), [("allocate-fails", "allocate"), ("no-response", "allocate"), ("preferred-fails", "preferred")]
)
def test_a_failed_call_rejects_the_pod(newest, fault, code):
    said = effect(newest, fault, code)
    serving(newest, fault)
    assert newest.submit(train())["reason"] in said


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [("one-response", "allocate", "one container at a time"), ("preferred-foreign", "preferred", "silently")],
)
def test_what_the_kubelet_lets_pass(newest, fault, code, words):
    assert words in effect(newest, fault, code)
    serving(newest, fault)
    assert newest.submit(pod("train", container("a", {GPU: 1}), container("b", {GPU: 1})))["phase"] == "Running"
    assert len({held[3] for held in newest.held_devices()} & set(healthy(newest))) == 2


def test_a_failed_pre_start_keeps_the_container_from_starting(newest):
    assert "never starts" in effect(newest, "pre-start-fails", "pre-start")
    serving(newest, "pre-start-fails")
    newest.create(train())
    until(lambda: "PreStartContainer rpc failed" in newest.log(), "the attempt")
    assert newest.pods()["train"]["status"]["phase"] == "Pending"


@pytest.mark.parametrize("fault", ["shared-updates", "never-updates"])
def test_a_broken_device_is_still_handed_out(newest, fault):
    assert "broken device" in effect(newest, fault, "health-update")
    serving(newest, fault)
    newest.dpctl("list", "--direct")
    newest.run("touch", f"{PLACE}/broken")
    time.sleep(1)
    assert newest.submit(train(4))["phase"] == "Running"


def test_a_plugin_that_registers_once_is_lost(newest):
    assert "stays at 0" in effect(newest, "registers-once", "reregisters")
    serving(newest, "registers-once")
    newest.stop_kubelet()
    newest.start_kubelet()
    time.sleep(1)
    assert "no healthy devices" in newest.submit(train())["message"]


def test_new_ids_are_handed_out_beside_the_old(newest):
    assert "takes the new IDs as free" in effect(newest, "new-ids", "reregisters")
    serving(newest, "new-ids")
    newest.submit(train(4))
    newest.stop_kubelet()
    newest.start_kubelet()
    until(lambda: "gpu0x" in healthy(newest), "the new IDs")
    assert newest.dpctl.json("list", "--summary")["resources"][0]["available"] == 4


def test_a_socket_that_is_left_stays_until_the_kubelet_restarts(newest):
    assert "until it restarts" in effect(newest, "leaves-socket", "shutdown")
    process, socket = serving(newest, "leaves-socket"), newest.root / "device-plugins/example.com_gpu.sock"
    newest.send_signal(process, signal.SIGTERM)
    until(lambda: "ListAndWatch ended" in newest.log(), "the kubelet to notice")
    assert socket.exists()
    newest.stop_kubelet()
    newest.start_kubelet()
    assert not socket.exists()


def test_a_live_kubelets_directory_is_refused(newest):
    assert "a live kubelet serves" in newest.dpctl.fails("conform", "--plugin-dir", PLACE)
