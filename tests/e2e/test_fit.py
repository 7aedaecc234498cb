"""fit against real kubelets: a slice of the differential test, and each case that its conditions leave out."""

import json
import signal
import time
from pathlib import Path

import grpc
import pytest

from tests.differential.compare import run_machine
from tests.harness.real_node import PINNING, RealNode, container, pod
from tests.harness.running import DPCTL, until

GPU = "example.com/gpu"
GPUS = {f"gpu{n}": [n // 2] for n in range(4)}


def predict(node, manifest, *options):
    result = node.run(DPCTL, "fit", "-f", "-", "-o", "json", *options, input=json.dumps(manifest))
    (predicted,) = json.loads(result.stdout)["pods"]
    said = {finding["code"]: finding["message"] for finding in predicted["findings"]}
    is_unsure = predicted["verdict"] == "admit" and "resource-unknown" in said and not predicted["obstacles"]
    assert result.returncode == (3 if is_unsure else not predicted["wouldRun"]), result.stderr
    return predicted | {"said": said}


def agreed(node, limits, *options, name="p"):
    """The prediction, once the kubelet has done just that."""
    manifest = pod(name, container("main", limits))
    predicted, status = predict(node, manifest, *options), node.submit(manifest)
    message = status.get("message", "").removeprefix("Pod ").removeprefix("was rejected: ")
    assert (predicted["reason"], predicted["message"]) == (status.get("reason"), message or None)
    return predicted


def under(policy, version="1.34.3", **config):
    return RealNode(version, config={"topologyManagerPolicy": policy, **config})


@pytest.mark.parametrize(
    ("version", "seed"),
    [*(("1.34.3", seed) for seed in range(5)), ("1.29.4", 0), ("1.29.4", 1), ("1.23.6", 0), ("1.23.6", 1)],
)
def test_random_pods_on_a_random_machine(version, seed):
    tally, disagreements = run_machine(version, seed, pods=12)
    assert disagreements == [] and tally["pods"] == 12


def test_an_idle_unhealthy_device_is_said_to_matter_and_direct_sees_it():
    with under("restricted") as node:
        plugin = node.add_plugin(GPU, GPUS | {"gpu4": [0]})
        plugin.set_health("gpu4", "Unhealthy")
        until(lambda: len(node.checkpoint()["RegisteredDevices"][GPU]) == 4, "the fault")
        blind = predict(node, pod("p", container("main", {GPU: 3})))
        assert blind["verdict"] == "admit" and "may be rejected" in blind["said"]["hidden-devices"]
        assert agreed(node, {GPU: 3}, "--direct")["verdict"] == "reject"


@pytest.mark.parametrize("version", ["1.34.3", "1.23.6"])
@pytest.mark.parametrize("policy", ["none", "single-numa-node"])
def test_a_dead_plugin(version, policy):
    with under(policy, version) as node:
        node.add_plugin(GPU, GPUS).stop()
        until(lambda: "ListAndWatch ended" in node.log() or "listAndWatch ended" in node.log(), "the kubelet to notice")
        assert "its plugin is down" in agreed(node, {GPU: 1})["cause"]


def test_a_frozen_plugin_blocks_a_pod_until_it_thaws():
    with under("none") as node:
        plugin, manifest = node.spawn_plugin(GPU, "gpu0"), pod("p", container("main", {GPU: 1}))
        until(lambda: node.dpctl.json("list")["devices"], "its device")
        node.send_signal(plugin, signal.SIGSTOP)
        try:
            asked = ("fit", "-f", "-", "--timeout", "1s")
            (predicted,) = node.dpctl.json(*asked, input=json.dumps(manifest), exits=1)["pods"]
            assert (predicted["verdict"], predicted["wouldRun"]) == ("admit", False)
            with pytest.raises(TimeoutError):
                node.submit(manifest, seconds=15)
        finally:
            node.send_signal(plugin, signal.SIGCONT)
        until(lambda: node.pods().get("p", {}).get("status", {}).get("phase") == "Running", "the pod")


def test_a_plugin_that_did_not_return_after_a_restart():
    with under("single-numa-node") as node:
        node.add_plugin(GPU, GPUS)
        node.stop_kubelet()
        node.start_kubelet()
        predicted = agreed(node, {GPU: 1})
        assert predicted["reason"] == "UnexpectedAdmissionError" and "since the kubelet restarted" in predicted["cause"]


def test_a_finished_pod_is_named_before_1_34():
    with under("single-numa-node", "1.29.4") as node:
        node.add_plugin(GPU, {"gpu0": [0]})
        job = pod("job", container("main", {GPU: 1}, command=["/bin/true"]))
        job["spec"]["restartPolicy"] = "Never"
        node.submit(job)
        until(lambda: node.pods()["job"]["status"]["phase"] == "Succeeded", "the job")
        time.sleep(5)  # it stays active while its sandbox is stopped, which nothing announces
        manifest = pod("p", container("main", {GPU: 1}))
        predicted = predict(node, manifest)
        assert predicted["verdict"] == "reject" and "default/job-node1" in predicted["said"]["holders-assumed"]
        assert node.submit(manifest)["phase"] == "Running"


def test_the_general_fit_and_unknown_resources():
    margins = {"kubeReserved": {"memory": "824Mi"}, "evictionHard": {"memory.available": "200Mi"}}
    with RealNode(api=True, config=PINNING | margins, huge_pages=256) as node:
        assert agreed(node, {"cpu": "15500m"}, name="a")["reason"] == "OutOfcpu"
        assert agreed(node, {"memory": "31Gi"}, name="b")["reason"] == "OutOfmemory"
        assert agreed(node, {"memory": "1Gi", "hugepages-1Gi": "1Gi"}, name="c")["reason"] == "OutOfhugepages-1Gi"
        assert "resource-unknown" in agreed(node, {"example.com/typo": 1}, name="d")["said"]
        assert agreed(node, {"alpha.kubernetes.io/nvidia-gpu": 1}, name="e")["verdict"] == "reject"
        assert "whole bytes" in agreed(node, {"cpu": 1, "memory": "1.1Gi"}, name="f")["cause"]
        assert agreed(node, {"cpu": 1, "memory": "1.5Gi"}, name="g")["verdict"] == "admit"
        assert agreed(node, {"cpu": 10}, name="h")["verdict"] == "admit"
        manifest = pod("i", container("main", {"cpu": 10}))
        predicted = predict(node, manifest)
        assert predicted["verdict"] == "admit" and "cpu" in predicted["said"]["general-fit"]
        assert node.submit(manifest)["reason"] == "OutOfcpu"


def test_a_static_pod_fails_on_a_size_that_the_api_server_would_rewrite():
    with under("none", **PINNING) as node:
        manifest = pod("p", container("main", {"cpu": 1, "memory": "1.5Gi"}))
        assert "static-pod" in predict(node, manifest)["said"] and "as int64" in node.submit(manifest)["message"]


def test_a_failing_preference():
    with under("none") as node:
        plugin = node.add_plugin(GPU, GPUS, prefer_last=True)
        plugin.before["GetPreferredAllocation"] = lambda call: call.abort(grpc.StatusCode.FAILED_PRECONDITION, "no map")
        assert agreed(node, {GPU: 1}, "--direct")["verdict"] == "reject"


def test_depends_is_real():
    with under("restricted") as node:
        node.add_plugin(GPU, GPUS)
        node.add_plugin("example.com/nic", {"nic0": [1]})
        phases = set()
        for number in range(40):
            manifest = pod(f"p{number}", container("a", {GPU: 3}), container("b", {GPU: 1, "example.com/nic": 1}))
            assert predict(node, manifest)["verdict"] == "depends"
            phases.add(node.submit(manifest)["phase"])
            node.delete(f"p{number}")
            if len(phases) == 2:
                break
        assert phases == {"Running", "Failed"}


@pytest.mark.parametrize("version", ["1.30.3", "1.31.4", "1.32.3"])
def test_the_words_for_no_free_core(version):
    options = {"cpuManagerPolicyOptions": {"full-pcpus-only": "true"}}
    with under("none", version, **PINNING | options) as node:
        agreed(node, {"cpu": 14, "memory": "1Gi"}, name="all")
        assert agreed(node, {"cpu": 2, "memory": "1Gi"})["reason"] == "SMTAlignmentError"


def test_flags_beat_drop_ins_which_beat_the_file():
    flags = ["--config-dir=/var/lib/kubelet/conf.d", "--topology-manager-scope=pod"]
    flags.append("--enforce-node-allocatable=none")  # merging drop-ins loses the file's empty list
    node = RealNode(config={"topologyManagerPolicy": "best-effort"}, flags=flags)
    drop_in = {key: node.config[key] for key in ("apiVersion", "kind")} | {"topologyManagerPolicy": "single-numa-node"}
    node.files["lib/kubelet/conf.d/10-policy.conf"] = json.dumps(drop_in | {"topologyManagerScope": "container"})
    with node:
        node.add_plugin(GPU, GPUS)
        manifest = pod("p", container("a", {GPU: 2}), container("b", {GPU: 1}))
        assert predict(node, manifest, "--scope", "container")["verdict"] == "admit"
        assert predict(node, manifest)["reason"] == node.submit(manifest)["reason"] == "TopologyAffinityError"


def test_a_pod_is_blocked_where_the_kubelet_would_start_it_without_its_device():
    with RealNode() as node:
        predicted = agreed(node, {"nvidia.com/gpu": 1})
        assert predicted["obstacles"] == ["no plugin on this node serves nvidia.com/gpu"]
        assert node.pods()["p"]["status"]["phase"] == "Running" and not node.held_devices()


def assert_stalls(node, manifest):
    """Ends the kubelet after 10 s without a verdict, or sooner if its hints fill the memory."""
    (pid,) = Path(f"/proc/{node.kubelet.pid}/task/{node.kubelet.pid}/children").read_text().split()
    node.create(manifest)
    until(lambda: "p-node1" in node.log(), "the kubelet to see the pod")
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        resident_bytes = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096
        if resident_bytes > 600 << 20:
            break
        time.sleep(0.1)
    node.stop_kubelet()
    assert not node.checkpoint()["PodDeviceEntries"] and "admission denied" not in node.log()


@pytest.mark.parametrize(
    ("numa", "policy", "pinning", "remedy"),
    [(34, "single-numa-node", {}, "none"), (8, "best-effort", PINNING, "single-numa-node")],
)
def test_a_pod_that_stalls_the_kubelet_is_blocked_and_its_remedy_works(numa, policy, pinning, remedy):
    options = {"max-allowable-numa-nodes": "34"}
    manifest = pod("p", container("main", {GPU: 1, "example.com/nic": 1, "cpu": 1, "memory": "128Mi"}))

    def node_under(name):
        config = {"topologyManagerPolicy": name, "topologyManagerPolicyOptions": options, **pinning}
        return RealNode(config=config, numa=numa, cores=2, threads=1, gib=2)

    def add_plugins(node):
        for resource in (GPU, "example.com/nic"):
            node.add_plugin(resource, {f"{resource[-3:]}{n}": [n] for n in range(8)})

    with node_under(policy) as node:
        add_plugins(node)
        predicted = predict(node, manifest)
        assert f"{numa} NUMA nodes" in predicted["obstacles"][0]
        assert [each["policy"] for each in predicted["remedies"]] == [remedy]
        assert_stalls(node, manifest)
    with node_under(remedy) as node:
        add_plugins(node)
        assert predict(node, manifest)["wouldRun"] and node.submit(manifest)["phase"] == "Running"
