"""Each of doctor's codes, provoked on a real kubelet. Every time, a snapshot must tell the same."""

import itertools
import json
import signal
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from dpctl import read_state_files
from dpctl.checkpoint.devices import encode_device_checkpoint
from tests.harness.machine import gpu_uuid, write_function, write_gpu
from tests.harness.plugin import Plugin
from tests.harness.real_node import PINNING, RealNode, container, pod
from tests.harness.running import Dpctl, until
from tests.harness.snapshots import answers
from tests.harness.wire import device, env, field

GPU, NIC = "example.com/gpu", "example.com/nic"
GPUS = {f"gpu{n}": [n // 2] for n in range(4)}


def doctor(node, *options):
    live = node.dpctl.doctor(*options)
    saved = node.dir / "snapshot.json"
    node.dpctl("snapshot", saved, *options)
    assert Dpctl().doctor("--from", saved, *options) == live
    return live


def tree(report):
    return [(finding["code"], finding["causedBy"]) for finding in report["findings"]]


def healthy_count(node, count, resource=GPU):
    until(lambda: len(node.checkpoint()["RegisteredDevices"][resource]) == count, "the kubelet to hear of it")


def test_every_answer_from_a_snapshot_equals_the_live_one(real):
    plugin = real.add_plugin(GPU, GPUS)
    real.submit(pod("train", container("main", {GPU: 2}), init=[container("setup", {GPU: 3})]))
    plugin.set_health(min(held[3] for held in real.held_devices()), "Unhealthy")
    healthy_count(real, 3)
    live = answers(real.dpctl)
    real.dpctl("snapshot", real.dir / "snapshot.json")
    assert answers(Dpctl(), "--from", real.dir / "snapshot.json") == live
    (finding,) = live["doctor"][1]["findings"]
    assert (finding["code"], finding["subject"]) == ("held-device-unhealthy", "default/train-node1")
    assert plugin.streams == 1


@pytest.mark.parametrize(("version", "runs"), [("1.34.3", 50), ("1.29.4", 25)])
def test_a_busy_healthy_node_is_clean(version, runs):
    with RealNode(version, config=PINNING | {"topologyManagerPolicy": "best-effort"}, cores=8) as node:
        node.add_plugin(GPU, {f"gpu{n}": [n // 4] for n in range(8)})
        node.add_plugin(NIC, {f"nic{n // 4}::{n % 4}": None for n in range(8)})
        stop = threading.Event()

        def churn(name, **more):
            for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
                limits = {GPU: 2, NIC: 1, "cpu": 2, "memory": "1Gi"}
                manifest = pod(
                    f"{name}{number}",
                    container("main", limits, **more),
                    init=[container("setup", limits)] * (number % 2),
                )
                manifest["spec"]["restartPolicy"] = "Never"
                assert node.submit(manifest)["phase"] != "Failed"
                if number:
                    node.delete(f"{name}{number - 1}")
            return number

        with ThreadPoolExecutor() as pool:
            churning = [pool.submit(churn, "serve"), pool.submit(churn, "job", command=["/bin/true"])]
            try:
                reports = [node.dpctl.doctor() for _ in range(runs)]
            finally:
                stop.set()
        assert [report["findings"] for report in reports if report["grave"]] == []
        assert all(each.result() >= 2 for each in churning)


def test_kubelet_down_and_the_state_file_that_keeps_it_down():
    with RealNode(config=PINNING) as node:
        node.add_plugin(GPU, GPUS)
        node.config["cpuManagerPolicy"] = "none"
        node.write_config()
        assert tree(doctor(node)) == [("state-file-invalid", None)]
        node.stop_kubelet()
        with pytest.raises(RuntimeError):
            node.start_kubelet()
        assert tree(doctor(node)) == [
            ("state-file-invalid", None),
            ("kubelet-down", "state-file-invalid"),
            ("plugin-unregistered", "kubelet-down"),
            ("resource-lost", "kubelet-down"),
        ]


def test_a_frozen_kubelet_and_a_removed_socket(newest):
    newest.send_signal(newest.kubelet, signal.SIGSTOP)
    assert tree(doctor(newest, "--timeout", "2s")) == [("kubelet-unresponsive", None)]
    newest.send_signal(newest.kubelet, signal.SIGCONT)
    (newest.root / "device-plugins/kubelet.sock").unlink()
    assert tree(doctor(newest)) == [("registration-unreachable", None)]
    newest.stop_kubelet()
    newest.start_kubelet()
    (newest.root / "pod-resources/kubelet.sock").unlink()
    assert tree(doctor(newest)) == [("pod-resources-down", None)]


def test_a_kubelet_whose_directory_is_not_shared(newest):
    hidden = "mount -t tmpfs none /var/lib/kubelet && exec"
    apart = Dpctl(lambda *argv: newest.command("unshare", "-m", "sh", "-c", f'{hidden} "$@"', "sh", *argv))
    assert "inside its own container" in apart.doctor()["registration-unreachable"]["message"]


def test_a_stopped_plugin_and_then_a_dead_one(real):
    process = real.spawn_plugin(GPU, "gpu0")
    real.send_signal(process, signal.SIGSTOP)
    report = doctor(real, "--timeout", "2s")
    assert tree(report) == [("plugin-unresponsive", None)] and "is stopped" in report["findings"][0]["message"]
    real.send_signal(process, signal.SIGKILL)
    process.send_signal(signal.SIGCONT)
    process.wait()
    until(lambda: "istAndWatch ended" in real.log(), "the kubelet to notice")
    assert tree(doctor(real)) == [("resource-lost", None), ("socket-stale", "resource-lost")]


def test_a_plugin_that_does_not_return_and_one_that_does_not_register(real):
    plugin = real.add_plugin(GPU, GPUS)
    real.stop_kubelet()
    real.start_kubelet()
    report = doctor(real)
    assert (
        tree(report) == [("resource-lost", None)]
        and "since the kubelet restarted" in report["resource-lost"]["message"]
    )
    plugin.stop()
    plugin.serve()
    assert tree(doctor(real)) == [("plugin-unregistered", None), ("resource-lost", "plugin-unregistered")]
    plugin.register()
    until(lambda: not real.dpctl.doctor()["findings"], "a clean report")


def test_a_plugin_under_the_kubelets_own_root():
    with RealNode(flags=["--root-dir=/var/lib/elsewhere"]) as node:
        (folder := node.dir / "lib/elsewhere/device-plugins").mkdir()
        node.plugins.append(Plugin(folder, GPU, GPUS).serve())
        report = doctor(node)
        assert tree(report) == [("plugin-wrong-directory", None)]
        assert report["findings"][0]["subject"] == "/var/lib/elsewhere/device-plugins/example.com_gpu.sock"


@pytest.mark.parametrize("name", ["gpu-1766650000.sock", "next.sock"])
def test_two_plugins_for_one_resource_and_the_end_of_the_older(newest, name):
    old = newest.add_plugin(GPU, GPUS)
    newest.add_plugin(GPU, GPUS, socket=name)
    until(lambda: newest.dpctl.doctor()["findings"], "the second list")
    report = doctor(newest)
    assert tree(report) == [("plugin-duplicate", None)] and report["plugin-duplicate"]["subject"] == GPU
    old.stop()
    until(lambda: "plugin-unregistered" in newest.dpctl.doctor(), "the kubelet to drop the wrong one")
    assert tree(doctor(newest))[:2] == [("plugin-unregistered", None), ("resource-lost", "plugin-unregistered")]


def test_a_socket_that_is_not_grpc(newest):
    class Web(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            while self.request.recv(4096):
                pass

    with socketserver.UnixStreamServer(str(newest.root / "device-plugins/web.sock"), Web) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        found = tree(newest.dpctl.doctor())
        server.shutdown()
    assert found == [("plugin-broken", None)]


def test_hardware_that_the_kubelet_does_not_count(newest):
    driver, pci = newest.dir / "driver", newest.dir / "pci"
    for number in range(3):
        write_gpu(driver, pci, number, excluded="Yes" if number == 2 else "No")
    write_function(pci, "0000:3b:02.0")
    for folder, place in ((driver, "/proc/driver"), (pci, "/sys/bus/pci/devices")):
        newest.run("mount", "--bind", folder, place, check=True)
    plugin = newest.add_plugin("nvidia.com/gpu", {gpu_uuid(n): [0] for n in range(2)}, socket="nvidia-gpu.sock")
    assert tree(doctor(newest)) == [("device-left-out", None)] * 2
    plugin.set_health(gpu_uuid(1), "Unhealthy")
    healthy_count(newest, 1, "nvidia.com/gpu")
    newest.add_plugin(NIC, {})
    assert [(f["code"], f["subject"]) for f in doctor(newest)["findings"] if f["severity"] != "info"] == [
        ("resource-empty", NIC),
        ("device-not-advertised", "0000:3b:00.0"),
        ("device-not-advertised", gpu_uuid(1)),
    ]
    assert plugin.streams == 1


def test_one_device_under_two_pods(newest):
    """A kubelet gets there only through a race, so its checkpoint is edited and signed while it is stopped."""
    plugin = newest.add_plugin(GPU, GPUS)
    for name in "ab":
        newest.submit(pod(name, container("main", {GPU: 1})))
    newest.stop_kubelet()
    first, second = read_state_files(newest.checkpoint_path.read_bytes())[0].contents.entries
    # The spare device stays in use, or the restarted kubelet would find too few for both pods and reject one.
    entries = [first, replace(second, stored_ids=first.stored_ids), replace(second, container="init")]
    newest.checkpoint_path.write_bytes(encode_device_checkpoint(entries, {GPU: tuple(GPUS)}))
    newest.start_kubelet()
    plugin.stop()
    plugin.serve().register()
    until(lambda: len(newest.held_devices()) == 2, "both pods")
    healthy_count(newest, 4)
    report = doctor(newest)
    assert (
        report["grave"] == ["device-held-twice"]
        and "default/a-node1 and default/b-node1" in report["findings"][0]["message"]
    )


def test_allocations_that_no_longer_resolve(newest):
    pci, address = newest.dir / "pci", "0000:3b:02.0"
    write_function(pci, address, "vfio-pci", iommu_group="7")
    script = f"""mount --bind {pci} /sys/bus/pci/devices; mkdir /run/cdi /run/dev; mknod /run/gpu0 c 1 3
        # A /dev of the node's own, to which the group can be added.
        mount -t tmpfs none /run/dev; cp -a /dev/null /dev/zero /dev/urandom /run/dev; mount --bind /run/dev /dev
        mkdir /dev/vfio; mknod /dev/vfio/7 c 1 3"""
    newest.run("sh", "-ec", script, check=True)
    spec = {
        "cdiVersion": "0.5.0",
        "kind": "example.com/gpu",
        "devices": [{"name": "0", "containerEdits": {"env": ["A=b"]}}],
    }
    newest.run("sh", "-c", "cat > /run/cdi/gpu.json", input=json.dumps(spec), check=True)
    newest.add_plugin(
        GPU, {"gpu0": [0]}, respond=lambda _: device("/run/gpu0", "rw", "/dev/gpu0") + field(5, field(1, f"{GPU}=0"))
    )
    newest.add_plugin(NIC, {address: [0]}, respond=lambda _: device("/dev/vfio/7"))
    newest.submit(pod("train", container("main", {GPU: 1, NIC: 1})))
    assert tree(doctor(newest)) == []
    newest.run("rm", "/run/gpu0", "/run/cdi/gpu.json", check=True)
    write_function(pci, address, "vfio-pci", iommu_group="8")
    report = doctor(newest)
    assert tree(report) == [("cdi-spec-broken", None), ("allocation-broken", "cdi-spec-broken")]
    assert all(words in str(report["findings"][1]["evidence"]) for words in ("/run/gpu0", f"{GPU}=0", "IOMMU group 8"))


def test_a_pod_that_overrides_its_variable():
    with RealNode(config=PINNING) as node:
        node.add_plugin(GPU, GPUS, respond=lambda ids: env("NVIDIA_VISIBLE_DEVICES", ",".join(ids)))
        node.submit(pod("honest", container("main", {GPU: 1})))
        assert tree(doctor(node)) == []  # containers have no cgroups here, so nothing is at risk
        node.submit(
            pod("greedy", container("main", {GPU: 1}, env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]))
        )
        report = doctor(node)
        assert report["grave"] == ["allocation-bypassed"] and report["findings"][0]["subject"] == "default/greedy-node1"


def test_pods_that_came_back_before_their_plugin(newest):
    plugin = newest.add_plugin(GPU, GPUS)
    newest.submit(pod("train", container("main", {GPU: 1})))
    newest.stop_kubelet()
    newest.run("sh", "-c", "ctr -n k8s.io tasks ls -q | xargs -n1 ctr -n k8s.io tasks kill -s KILL", check=True)
    until(lambda: "RUNNING" not in newest.run("ctr", "-n", "k8s.io", "tasks", "ls").stdout, "as after a reboot")
    newest.start_kubelet()
    until(
        lambda: newest.pods().get("train", {}).get("status", {}).get("reason") == "UnexpectedAdmissionError",
        "its rejection",
    )
    plugin.stop()
    plugin.serve().register()
    healthy_count(newest, 4)

    def stays_free() -> bool:
        """The kubelet lists a rejected pod as active for about a second, while it tears it down."""
        end = time.monotonic() + 4
        while time.monotonic() < end:
            if newest.dpctl.json("list")["resources"][0]["allocated"]:
                return False
        return True

    until(stays_free, "the end of its teardown")
    assert tree(doctor(newest)) == [("plugin-late", None)]


@pytest.mark.parametrize(
    ("version", "policy", "numa", "rejected"),
    [
        ("1.25.3", "single-numa-node", [], True),
        ("1.34.3", "single-numa-node", [], False),
        ("1.34.3", "restricted", [-1], True),
        ("1.34.3", "single-numa-node", [5], True),
        ("1.34.3", "best-effort", [5], False),
    ],
)
def test_an_invalid_topology_has_the_effect_that_is_stated(version, policy, numa, rejected):
    with RealNode(version, config={"topologyManagerPolicy": policy}) as node:
        node.add_plugin(GPU, {"gpu0": numa, "gpu1": numa})
        report = doctor(node)
        assert report["grave"] == ["topology-invalid"]
        assert ("every pod that asks for it is rejected" in report["findings"][0]["message"]) == rejected
        assert (node.submit(pod("p", container("main", {GPU: 1})))["phase"] == "Failed") == rejected


def test_fragments():
    with RealNode(config={"topologyManagerPolicy": "restricted"}) as node:
        node.add_plugin(GPU, {f"gpu{n}": [n // 3] for n in range(6)})
        assert tree(doctor(node)) == []
        for name in "ab":
            node.submit(pod(name, container("main", {GPU: 2})))
        report = doctor(node)
        assert (
            not report["grave"]
            and "has 2 free, but under restricted a container that asks for 2" in report["numa-fragmented"]["message"]
        )
        assert node.submit(pod("c", container("main", {GPU: 2})))["reason"] == "TopologyAffinityError"


def test_a_list_that_is_too_large(newest):
    plugin = Plugin(
        newest.root / "device-plugins", GPU, {f"{gpu_uuid(0)}-memory-{n}".lower(): None for n in range(70_000)}
    )
    newest.plugins.append(plugin.serve().register())
    until(lambda: "larger than max" in newest.log(), "the kubelet to give up")
    assert "--direct" not in doctor(newest)["plugin-unregistered"]["fix"]
    assert tree(doctor(newest, "--direct")) == [("list-too-large", None), ("plugin-unregistered", "list-too-large")]


def test_faulty_lists(newest):
    plugin = newest.add_plugin(GPU, GPUS)
    plugin.repeated = ["gpu1"]
    plugin.set_health("gpu2", "Unhealthy")
    plugin.set_health("gpu0", "healthy")
    healthy_count(newest, 2)
    assert doctor(newest)["findings"] == []
    assert doctor(newest, "--direct")["grave"] == ["health-misspelled", "device-unhealthy", "device-id-duplicate"]


def test_a_fault_that_the_kubelet_missed(newest):
    plugin = newest.add_plugin(GPU, GPUS, shared_updates=True)
    newest.dpctl("list", "--direct")
    for device_id in ("gpu0", "gpu1"):
        plugin.set_health(device_id, "Unhealthy")
        healthy_count(newest, 3)
    assert doctor(newest, "--direct")["kubelet-view-stale"]["evidence"] == ["healthy only to the kubelet: gpu1"]
