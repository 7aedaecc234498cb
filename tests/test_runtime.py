"""The runtime's socket, and what `describe pod` makes of it, over real sockets."""

import json
import os
import time

import grpc
import pytest

from dpctl.model.runtime import Handler, Runtime
from dpctl.subjects.runtime.in_force import with_told_settings
from dpctl.vendors.nvidia_cuda import unmet_requirement
from tests.harness.gpus import advertise, host_gpus
from tests.harness.kernel_log import UPTIME, write_log, xid
from tests.harness.machine import gpu_uuid
from tests.harness.plugin import hang
from tests.harness.running import Dpctl
from tests.harness.runtime import ScriptedRuntime

GPU, SOCKET = "nvidia.com/gpu", "run/containerd/containerd.sock"


@pytest.fixture
def serve(node):
    """Beside two GPUs, of which the pod train holds the first."""
    host_gpus(node, node.root / "sys/bus/pci/devices", 2)
    advertise(node, [gpu_uuid(0), gpu_uuid(1)])
    node.add_pod("train", {"main": {GPU: [gpu_uuid(0)]}})
    log(node)
    started = []

    def start(path=SOCKET, **options):
        started.append(ScriptedRuntime(node.root / path, **options))
        return started[-1]

    yield start
    for each in started:
        each.stop()


@pytest.fixture
def runtime(serve):
    served = serve()
    served.add_pod("train")
    return served


def log(node, *faults) -> None:
    """Each is how many seconds ago, and the line."""
    write_log(node.root, *((UPTIME - ago, text) for ago, text in faults), booted=int(time.time()) - UPTIME)


def write_output(node, pod: str, *lines: str, attempt=0) -> None:
    text = "".join(f"2026-01-01T00:00:00Z stdout F {line}\n" for line in lines)
    node.write(f"var/log/pods/default_{pod}_uid-{pod}/main/{attempt}.log", text)


@pytest.mark.parametrize(
    ("path", "endpoint"),
    [
        (SOCKET, None),
        ("run/crio/crio.sock", "unix:///var/run/crio/crio.sock"),
        ("run/k3s/containerd/containerd.sock", None),
        ("var/snap/microk8s/common/run/containerd.sock", None),
        ("opt/own.sock", "/opt/own.sock"),
    ],
)
def test_it_is_found_and_only_read(node, serve, path, endpoint):
    if endpoint:
        node.write("var/lib/kubelet/config.yaml", f"kind: KubeletConfiguration\ncontainerRuntimeEndpoint: {endpoint}")
    runtime = serve(path)
    runtime.add_pod("train")
    runtime.add_container("train", code=128, reason="StartError", message="the hook broke")
    assert node.dpctl.doctor()["pod-cannot-start"]["message"].endswith("cannot start: the hook broke")
    assert set(runtime.calls) == {"Version", "Status", "ListPodSandbox", "ListContainers", "ContainerStatus"}


def test_the_main_commands_do_not_ask_it(node, runtime):
    node.dpctl("list")
    node.dpctl("checkpoint", "inspect")
    assert runtime.calls == []


@pytest.mark.parametrize("method", ["Version", "ListContainers"])
@pytest.mark.parametrize(("reply", "words"), [(hang, "did not answer"), (b"\x0f\xff", "is malformed")])
def test_a_hung_or_garbled_one_is_a_named_skip_and_no_all_clear(node, runtime, method, reply, words):
    runtime.replies[method] = reply
    found = node.dpctl.doctor("--timeout", "1")
    assert found["grave"] == [] and not found["complete"] and runtime.calls.count(method) == 1
    assert any(each["code"] == "pod-cannot-start" and words in each["why"] for each in found["skipped"])


def test_a_hung_one_is_not_waited_for_again_at_a_second_look(node, runtime):
    runtime.replies["ListContainers"] = hang
    node.fail_device(node.plugins[0], gpu_uuid(1))
    assert node.dpctl.doctor("--timeout", "1")["grave"] and runtime.calls.count("ListContainers") == 1


def test_one_without_this_api_is_left_out(node, runtime):
    runtime.replies["Version"] = lambda context: context.abort(grpc.StatusCode.UNIMPLEMENTED, "unknown service")
    found = node.dpctl.doctor()
    assert found["complete"] and "runtime" in found["notChecked"]


def test_a_container_that_is_removed_meanwhile_is_no_failure(node, runtime):
    runtime.add_container("train", code=1)
    runtime.replies["ContainerStatus"] = lambda context: context.abort(grpc.StatusCode.NOT_FOUND, "gone")
    assert node.dpctl.doctor()["complete"]


BLANK = Runtime("x", "1", "/x")


def test_the_settings_of_cri_o():
    runtimes = {"crun": {"RuntimePath": "/usr/bin/crun", "RuntimeType": "oci"}, "kata": {"RuntimeType": "vm"}}
    told = with_told_settings(BLANK, json.dumps({"crio": {"DefaultRuntime": "crun", "Runtimes": runtimes}}))
    assert (told.handler(""), told.handler("kata"), told.has_cdi) == (Handler("/usr/bin/crun", True), Handler(), True)


@pytest.mark.parametrize(
    "text", ["", "[]", "null", "[" * 9999, '{"containerd": 3}', '{"containerd": {"runtimes": {"a": 1}}}']
)
def test_settings_that_are_not_understood_are_unknown(text):
    assert with_told_settings(BLANK, text).handlers is None


def test_an_older_cri_o_is_read_from_its_files(node, serve):
    path = node.write("etc/crio/crio.conf.d/99.conf", '[crio.runtime.runtimes.nvidia]\nruntime_path = "/usr/bin/gone"')
    node.write("etc/crio/crio.conf", '[crio.runtime]\ndefault_runtime = "nvidia"')
    for each in (path, node.root / "etc/crio/crio.conf"):
        os.utime(each, (1, 1))
    serve("run/crio/crio.sock", name="cri-o", version="1.28.1", settings={})
    assert "runs /usr/bin/gone, which does not exist" in node.dpctl.doctor()["runtime-handler-missing"]["message"]


def test_no_password_and_no_word_of_a_tenants_is_kept(node, runtime, folder):
    runtime.add_container("train", code=1, message="private last words")
    write_output(node, "train", "private output")
    node.dpctl("snapshot", folder / "s.json", env={"DPCTL_LOG_OF": "train"})
    for text in (
        (folder / "s.json").read_text(),
        node.dpctl("doctor", "-o", "json").stdout,
        node.dpctl("metrics").stdout,
    ):
        assert "hunter2" not in text and "private" not in text
    saved = Dpctl().json("describe", "pod", "train", "--from", folder / "s.json", exits=1)["containers"][0]
    assert saved["lastExit"]["code"] == 1 and saved["log"] is None


def test_a_nodes_pod_sends_only_the_lines_of_the_pod_that_was_asked_about(node, runtime):
    node.add_pod("other", {"main": {}})
    write_output(node, "train", "my line")
    write_output(node, "other", "their line")
    sent = node.dpctl("snapshot", "-", env={"DPCTL_LOG_OF": "train default"}).stdout
    assert "my line" in sent and "their line" not in sent
    assert "my line" not in node.dpctl("snapshot", "-", "--redact", env={"DPCTL_LOG_OF": "train"}).stdout


def test_a_death_is_tied_to_the_fault_of_its_own_device(node, runtime):
    runtime.add_container("train", code=134, ended=100)
    log(node, (2000, xid(13)), (103, xid(95)), (102, xid(48, gpu=1)))
    write_output(node, "train", "step 7", "\x1b]0;abort")
    write_output(node, "train", attempt=1)
    found = node.dpctl.json("describe", "pod", "train", exits=1)
    assert found["containers"][0]["lastExit"].keys() >= {"code", "reason", "finishedAt"}
    assert [(each["reason"][:6], each["mayHaveHeld"]) for each in found["events"]] == [("Xid 95", False)]
    text = node.dpctl("describe", "pod", "train", exits=1).stdout
    assert "status 134 (SIGABRT)" in text and "after a fault on GPU 0 (0000:18:00.0), which it held" in text
    assert "step 7" in text and "\x1b" not in text


def test_a_pod_that_the_kubelet_has_forgotten_may_have_held_a_device(node, runtime):
    runtime.add_pod("gone", is_ready=False)
    runtime.add_container("gone", code=1, ended=100)
    log(node, (103, xid(79, gpu=1)), (50, xid(48, gpu=1)))
    assert (
        "GPU 1 (0000:19:00.0), which it may have held (Xid 79" in node.dpctl("describe", "pod", "gone", exits=1).stdout
    )
    assert len(node.dpctl.json("describe", "pod", "gone", exits=1)["events"]) == 1


def test_a_known_error_is_found_above_a_long_traceback_and_the_node_stays_well(node, runtime):
    runtime.add_container("train", code=1)
    write_output(node, "train", "CUDA driver version is insufficient", *(f"frame {n}" for n in range(50)))
    [finding] = node.dpctl.json("describe", "pod", "train", exits=1)["findings"]
    assert finding["code"] == "container-failed" and "newer than the node's driver" in finding["fix"]
    assert node.dpctl.doctor()["findings"] == []


def test_a_container_that_runs_again_shows_its_last_end_and_is_well(node, runtime):
    runtime.add_container("train", code=137, reason="OOMKilled", ended=500)
    runtime.add_container("train")
    assert node.dpctl.json("describe", "pod", "train")["containers"][0]["lastExit"]["reason"] == "OOMKilled"


@pytest.mark.parametrize(
    ("variables", "may_bridge"),
    [
        ({"NVIDIA_REQUIRE_CUDA": "cuda>=13.0"}, False),
        ({"NVIDIA_REQUIRE_CUDA": "cuda>=13.0 brand=tesla,driver>=535,driver<536"}, True),
        ({"NVIDIA_REQUIRE_CUDA": "cuda>=12.8"}, None),
        ({"NVIDIA_REQUIRE_CUDA": "cuda>=13.0", "NVIDIA_DISABLE_REQUIRE": "true"}, None),
    ],
)
def test_an_images_cuda(variables, may_bridge):
    unmet = unmet_requirement(variables, "535.104.05")
    assert (unmet and unmet.may_bridge) == may_bridge


@pytest.mark.parametrize(("scenario", "code"), [("driver-mismatch",) * 2, ("no-fabric-manager", "fabric-manager-down")])
def test_fit_and_allocate_tell_of_a_link_that_is_broken_for_every_new_pod(scenario, code):
    demo = Dpctl(options=["--demo", "--scenario", scenario])
    [pod] = demo.json("fit", "--request", f"{GPU}=1", exits=1)["pods"]
    assert not pod["wouldRun"] and pod["findings"][0]["code"] == code
    assert demo.json("allocate", GPU, "--dry-run")["findings"][0]["code"] == code
    demo("fit", "--request", "intel.com/sriov_rdma=1")
