"""Containers that cannot start, plugins that are not there, and the operator's stages, on values."""

from dataclasses import replace

import pytest

from dpctl.capture import Reading
from dpctl.judge.concerning import concerning_pod
from dpctl.judge.run import diagnose
from dpctl.model.api import ApiKind
from dpctl.model.cluster import NodeObject, Taint
from dpctl.model.hardware import FOR_A_SCREEN, HostDevice, Kind
from dpctl.model.machine import PciFunction
from dpctl.model.plugin_pods import PluginContainer
from dpctl.model.processes import DeviceNumber
from dpctl.model.runtime import RuntimeContainer
from dpctl.reading.aliases import Aliases
from dpctl.settings import DEFAULTS
from dpctl.subjects.api.for_diagnosis import for_diagnosis
from dpctl.subjects.runtime.sources import RUNTIME_PODS
from tests.harness.captures import NOW, BuiltNode, host_gpu
from tests.harness.links import (
    GPU,
    HANDLERS,
    PLUGIN,
    PLUGINS_CONTAINER,
    VARIABLE,
    add_helper,
    add_job,
    ended,
    first,
    is_calm,
    not_started,
    running,
    set_nvidia,
    tree,
    unload_driver,
    with_stack,
)
from tests.harness.wire import device, env

HOOK = "error running prestart hook #0: exit status 1, stderr: nvidia-container-cli: "


@pytest.fixture
def node():
    return with_stack(BuiltNode(), count=4)


@pytest.fixture
def unserved():
    return with_stack(BuiltNode(), served=False)


def api_pod(name, reason, message="", container="main") -> dict:
    status = {"containerStatuses": [{"name": container, "state": {"waiting": {"reason": reason, "message": message}}}]}
    metadata = {"name": name, "namespace": "default", "uid": f"uid-{name}"}
    return {"kind": "Pod", "metadata": metadata, "spec": {"nodeName": "node1"}, "status": status}


def event(name, reason, message) -> dict:
    return {"kind": "Event", "involvedObject": {"uid": f"uid-{name}"}, "reason": reason, "message": message}


def set_node(node, labels=None, taints=()) -> None:
    node.context["node_object"] = NodeObject("node1", "v1.34.3", True, False, labels or {}, tuple(taints), {}, {})


def test_many_pods_with_one_unknown_error_are_one_finding_that_keeps_its_end(node):
    for number in range(4):
        words = f"{HOOK}{'wrapped: ' * 60}pid {number}71 of job-{number}: the moon is full"
        add_job(node, f"job-{number}", number, not_started(words))
    [finding] = node.diagnose().findings
    assert finding.message.startswith("4 pods cannot start: error running prestart hook")
    assert finding.message.endswith("the moon is full") and len(finding.message) < 350 and len(finding.pods) == 4


def test_two_errors_are_two_findings(node):
    add_job(node, "a", 0, not_started("no sun"))
    add_job(node, "b", 1, not_started("no moon"))
    assert tree(node) == [("pod-cannot-start", None)] * 2


@pytest.mark.parametrize(
    "container",
    [
        ended(code=1),
        ended(code=137, reason="OOMKilled"),
        not_started('exec: "trian": executable file not found in $PATH'),
        not_started('exec: "/run.sh": permission denied'),
        not_started('exec: "/run.sh": stat /run.sh: no such file or directory'),
        not_started('chdir to cwd ("/w") set in config.json failed: permission denied'),
        not_started(f"{HOOK}requirement error: unsatisfied condition: cuda>=13.0, please update your driver"),
        not_started('error mounting "/var/lib/kubelet/pods/0a-1b/volume-subpaths/c/main/0" to rootfs: not a directory'),
        replace(not_started("no moon"), is_running=True),
        RuntimeContainer("main", refusals=1),
    ],
)
def test_a_tenants_own_mistake_and_a_failure_that_has_passed_leave_the_node_well(node, container):
    add_job(node, "train", 0, container)
    assert is_calm(node)


@pytest.mark.parametrize("reason", ["ImagePullBackOff", "CreateContainerConfigError"])
def test_an_image_or_a_secret_counts_for_a_plugins_pod_alone(node, reason):
    node.start_sandbox(add_job(node, "train", 0))
    node.set_api(api_pod("train", reason, "no such thing"))
    assert is_calm(node)
    add_helper(node, "gpu-feature-discovery-x", "main")
    node.set_api(api_pod("gpu-feature-discovery-x", reason, "no such thing"))
    assert "cannot start: no such thing" in first(node)


@pytest.mark.parametrize(
    ("name", "has_a_gpu"), [("nvidia-llama-dp-0", True), ("nvidia-driver-test", False), ("amdgpu-test", False)]
)
def test_a_job_with_a_name_like_a_plugins_is_a_tenants(node, name, has_a_gpu):
    typo = not_started('exec: "trian": executable file not found in $PATH')
    add_job(node, name, 0, typo) if has_a_gpu else add_helper(node, name, "main", typo)
    assert node.diagnose().findings == ()


def test_a_refusal_without_words_is_no_all_clear_and_the_api_server_has_them(node):
    add_job(node, "train", 0, RuntimeContainer("main", refusals=3))
    assert tree(node) == [] and "--api" in node.diagnose().coverage.failures[0].next_step
    node.set_api(api_pod("train", "CreateContainerError", "container create failed: the hook broke"))
    assert "pod default/train cannot start: the hook broke" in first(node)
    node.set_api(api_pod("train", "CreateContainerError", "executable file `trian` not found in $PATH"))
    assert is_calm(node)


def test_a_sandbox_error_counts_until_there_is_a_sandbox(node):
    uid = add_job(node, "train", 0)
    node.set_api(api_pod("train", "ContainerCreating"), event("train", "FailedCreatePodSandBox", "no free VF"))
    assert is_calm(node)
    del node.runtimes_pods[uid]
    assert "cannot start: no free VF it has no sandbox" in first(node)


def test_a_pod_that_has_ended_counts_until_another_starts(node):
    add_job(node, "old", 1, running(since=NOW - 500))
    node.delete_pod(add_job(node, "job", 0, not_started("no moon"), is_ready=False))
    assert [(each.code, each.severity) for each in node.diagnose().findings] == [("pod-cannot-start", "warning")]
    add_job(node, "new", 2, running(since=NOW - 10))
    assert is_calm(node)


def test_even_when_the_kubelet_has_forgotten_its_grant_if_the_vendors_runtime_speaks(node):
    node.start_sandbox("uid-web", not_started("no moon"), is_ready=False)
    assert is_calm(node)
    node.start_sandbox("uid-job", not_started(f"{HOOK}no moon"), is_ready=False)
    assert "pod default/job could not start" in first(node)


def test_a_plugin_that_cannot_start_on_a_node_without_its_hardware_is_a_remark():
    node = BuiltNode()
    add_helper(node, PLUGIN, PLUGINS_CONTAINER, not_started("no moon", PLUGINS_CONTAINER))
    assert [(each.code, each.severity) for each in node.diagnose().findings] == [("pod-cannot-start", "info")]


@pytest.mark.parametrize(
    "words", [f"{HOOK}secret-path: driver not loaded", 'exec: "secret": executable file not found', "secret"]
)
def test_a_redacted_snapshot_has_the_same_findings_without_the_words(node, words):
    add_job(node, "train", 0, not_started(words))
    before = tree(node)
    kept = RUNTIME_PODS.redact(node.capture()[RUNTIME_PODS].value, Aliases("node1", []))
    node.readings[RUNTIME_PODS] = Reading(kept)
    assert tree(node) == before and "secret" not in repr(kept) and kept[0].name != "train"


def test_the_clusters_pods_are_listed_only_on_a_hint(node, unserved):
    add_job(node, "train", 0)
    assert for_diagnosis(node.capture()).kinds == {"nodes"}
    uid = add_job(node, "stuck", 1, RuntimeContainer("main"))
    assert for_diagnosis(node.capture()).kinds == {"nodes", "pods"}
    del node.runtimes_pods[uid]
    assert for_diagnosis(node.capture()).kinds == {"nodes", "pods", "events"}
    assert for_diagnosis(unserved.capture()).kinds == {"nodes", "daemonsets", "events"}


def daemon_set(name="nvidia-device-plugin", **spec) -> dict:
    template = {"spec": {"containers": [{"name": "main"}], **spec}}
    return {
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": "gpu", "uid": f"uid-{name}"},
        "spec": {"template": template},
    }


@pytest.mark.parametrize(
    ("item", "words"),
    [
        (daemon_set("amdgpu-device-plugin"), "no DaemonSet in the cluster is named like its plugin"),
        (
            daemon_set(nodeSelector={"gpu": "on"}),
            "gpu/nvidia-device-plugin skips this node, as it lacks the label gpu=on",
        ),
        (daemon_set(), "skips this node, as it has the taint team=ml:NoSchedule"),
        (
            daemon_set(tolerations=[{"key": "team", "operator": "Exists"}]),
            "is meant for this node, and has no pod here",
        ),
    ],
)
def test_why_a_plugin_has_no_pod(unserved, item, words):
    assert "no pod on this node is named like its plugin" in first(unserved)
    set_node(
        unserved,
        taints=[Taint("team", "ml", "NoSchedule"), Taint("node.kubernetes.io/disk-pressure", "", "NoSchedule")],
    )
    unserved.set_api(item)
    assert words in first(unserved) and "--ignore device-not-advertised" in first(unserved)


def test_a_pod_that_waits_for_a_resource_is_told_why_the_node_lacks_it(unserved):
    unload_driver(unserved)
    state, diagnosis = diagnose(unserved.capture(), DEFAULTS)
    assert concerning_pod(diagnosis, state, "default/waits").findings == ()
    assert concerning_pod(diagnosis, state, "default/waits", [GPU]).findings[0].code == "driver-not-loaded"
    assert concerning_pod(diagnosis, state, "default/waits", ["amd.com/gpu"]).findings == ()


@pytest.mark.parametrize(
    ("containers", "words"),
    [
        (None, "has no sandbox"),
        ([], "has no container yet"),
        ([running("wait")], "waits for the init container wait, which has run for 16 minutes it logged: waiting for X"),
        (
            [ended("wait", 0), ended(PLUGINS_CONTAINER, 2, attempt=5)],
            "keeps ending (Error, status 2, after 5 restarts)",
        ),
    ],
)
def test_how_far_a_plugins_pod_has_got(unserved, containers, words):
    uid = add_helper(unserved, PLUGIN, PLUGINS_CONTAINER, *(containers or ()), logs={"wait": ["waiting for X"]})
    if containers is None:
        del unserved.runtimes_pods[uid]
    assert words in first(unserved)


def test_a_plugin_under_plain_runc(unserved):
    logs = {PLUGINS_CONTAINER: ["I No devices found. Waiting indefinitely."]}
    add_helper(unserved, PLUGIN, PLUGINS_CONTAINER, running(PLUGINS_CONTAINER), logs=logs)
    assert tree(unserved) == [("device-not-advertised", None)]
    unserved.runtime = replace(unserved.runtime, default_handler="runc")
    assert tree(unserved) == [("runtime-not-selected", None), ("device-not-advertised", "runtime-not-selected")]


def test_a_container_from_before_the_runtimes_restart_began_under_other_settings(node):
    add_job(node, "train", 0, running(since=NOW - 1000))
    node.runtime = replace(node.runtime, default_handler="runc", started=NOW - 10)
    assert is_calm(node)


def test_a_finding_quotes_only_lines_about_its_own_device(node):
    lines = tuple(f"Xid {number} on {each.id}" for number, each in enumerate(node.host_devices))
    node.plugin_containers = [
        PluginContainer(node.add_pod(PLUGIN, {"main": {}}), "main", known_as="NVIDIA", lines=lines)
    ]
    node.fail_device(GPU, host_gpu(0).id)
    assert [line for line in node.diagnose().findings[0].evidence if "Xid" in line] == [f"it logged: {lines[0]}"]


DRIVER_POD, VALIDATOR = "nvidia-driver-daemonset-x", "nvidia-operator-validator-x"


def test_the_operators_driver_pod_is_the_root_of_all_that_follows(unserved):
    unload_driver(unserved)
    logs = {"nvidia-driver-ctr": ["Could not resolve Linux kernel version"]}
    add_helper(unserved, DRIVER_POD, "nvidia-driver-ctr", ended("nvidia-driver-ctr", attempt=4), logs=logs)
    unserved.add_pod(PLUGIN, {PLUGINS_CONTAINER: {}})
    refusal = event(PLUGIN, "FailedCreatePodSandBox", 'no runtime for "nvidia" is configured')
    unserved.set_api(api_pod(PLUGIN, "ContainerCreating"), refusal)
    unserved.runtime = replace(unserved.runtime, default_handler="runc", handlers={"runc": HANDLERS["runc"]})
    assert [code for code, cause in tree(unserved) if cause is None] == ["operator-stalled"] and len(
        tree(unserved)
    ) == 5
    assert "stuck at its driver stage" in first(unserved) and "finds no headers for this kernel" in first(unserved)


def test_a_driver_image_that_does_not_exist(unserved):
    unload_driver(unserved)
    add_helper(unserved, DRIVER_POD, "nvidia-driver-ctr")
    unserved.set_api(api_pod(DRIVER_POD, "ImagePullBackOff", "driver:570-ubuntu25.10: not found"))
    assert [code for code, cause in tree(unserved) if cause is None] == ["operator-stalled"]
    assert "driver:570-ubuntu25.10: not found" in first(unserved)


def test_an_operator_that_only_waits_for_the_hosts_driver_is_not_the_cause(unserved):
    unload_driver(unserved)
    add_helper(unserved, VALIDATOR, "nvidia-operator-validator", running("driver-validation"))
    assert [code for code, cause in tree(unserved) if cause is None] == ["driver-not-loaded"]


def test_the_first_stage_without_its_mark(unserved):
    set_nvidia(unserved, validations=("driver-ready",))
    containers = ended("driver-validation", 0), running("toolkit-validation")
    add_helper(unserved, VALIDATOR, "nvidia-operator-validator", *containers)
    assert "stuck at its toolkit stage" in first(unserved)


def test_a_check_that_cannot_start_is_its_stages_fault_and_the_hosts_driver_has_its_own_mark(unserved):
    set_nvidia(unserved, validations=("host-driver-ready",))
    add_helper(unserved, VALIDATOR, "nvidia-operator-validator", ended("driver-validation", 0))
    assert "stuck at its toolkit stage" in first(unserved)
    refused = not_started(f"{HOOK}/lib64/libc.so.6: version `GLIBC_2.27' not found", "toolkit-validation")
    unserved.start_sandbox(f"uid-{VALIDATOR}", ended("driver-validation", 0), refused)
    assert "stuck at its toolkit stage" in first(unserved) and "newer C library" in first(unserved)


def test_a_gpu_that_seems_to_be_for_a_screen_is_for_pods_beside_the_vendors_pods(unserved):
    unload_driver(unserved, "nouveau")
    unserved.host_devices = [replace(each, excluded_because=FOR_A_SCREEN) for each in unserved.host_devices]
    assert is_calm(unserved)
    add_helper(unserved, PLUGIN, PLUGINS_CONTAINER, running(PLUGINS_CONTAINER))
    assert tree(unserved) == [("driver-not-loaded", None)] and "Blacklist nouveau" in first(unserved)
    add_helper(unserved, DRIVER_POD, "nvidia-driver-ctr", ended("nvidia-driver-ctr", attempt=4))
    assert tree(unserved)[0] == ("operator-stalled", None) and "as nouveau has the GPUs" in first(unserved)


@pytest.mark.parametrize(("spec", "is_faulty"), [({}, True), ({"nodeSelector": {"gpu": "on"}}, False)])
def test_a_daemon_set_that_cannot_make_its_pod_even_for_an_integrated_gpu(spec, is_faulty):
    node, name = BuiltNode(), "intel-gpu-plugin"
    node.host_devices = [
        HostDevice(
            "0000:00:02.0",
            PciFunction("8086", "46a6", "030000", "i915", "0000:00:02.0"),
            None,
            Kind.GPU,
            is_ordinary=True,
        )
    ]
    assert ApiKind.DAEMONSETS in for_diagnosis(node.capture()).kinds
    set_node(node)
    item = daemon_set(name, **spec)
    item["metadata"]["namespace"] = "default"
    node.set_api(item, event(name, "FailedCreate", "Error creating: violates PodSecurity"))
    assert tree(node) == [("pod-cannot-start", None)] * is_faulty
    node.add_pod(f"{name}-x", {"main": {}})
    assert tree(node) == []


def test_a_driver_that_is_being_built_gets_time(unserved):
    unload_driver(unserved)
    add_helper(unserved, DRIVER_POD, "nvidia-driver-ctr", running("nvidia-driver-ctr", since=NOW - 60))
    assert tree(unserved) == [] and "began to install the driver" in unserved.diagnose().coverage.failures[0].cause


def test_a_healthy_operator_has_completed_validators_and_may_lack_its_marks(node):
    set_node(node, {"nvidia.com/gpu.deploy.driver": "pre-installed", "nvidia.com/mig.config.state": "pending"})
    add_helper(node, VALIDATOR, "nvidia-operator-validator", running("driver-validation"))
    node.start_sandbox("uid-nvidia-cuda-validator-x", ended("cuda-validation", 0), is_ready=False)
    assert is_calm(node)


def test_its_labels(node, unserved):
    set_node(node, {"nvidia.com/gpu-driver-upgrade-state": "upgrade-failed"})
    assert [(each.code, each.severity) for each in node.diagnose().findings] == [("operator-stalled", "warning")]
    set_node(unserved, {"nvidia.com/gpu.deploy.device-plugin": "paused-for-mig-change"})
    assert tree(unserved) == [("operator-stalled", None), ("device-not-advertised", "operator-stalled")]


def with_files(node, uid, *minors, **fields) -> None:
    node.run_container(uid, {f"/dev/nvidia{minor}": minor for minor in minors}, **fields)


def test_gpus_are_judged_by_the_files_that_a_container_has(node):
    uid = add_job(node, "train", 0)
    with_files(node, uid, 0, 2)
    assert "allocation-bypassed: container main of pod default/train has 1 GPU that it was not granted" in first(node)
    with_files(node, uid, 0, 1, 2, 3, is_privileged=True)
    assert is_calm(node)
    with_files(node, uid, 2)
    assert tree(node) == [("device-wrong", None)] and "in its place it has GPU 2" in first(node)


def test_a_mig_pod_with_no_device_file_at_all(node):
    instance = "MIG-" + host_gpu(9).id.removeprefix("GPU-")
    node.add_plugin("nvidia.com/mig-1g.10gb", {instance: [0]})
    uid = node.add_pod("train", {"main": {"nvidia.com/mig-1g.10gb": [instance]}}, response=env(VARIABLE, instance))
    node.run_container(uid, {"/dev/nvidiactl": 255, "/dev/nvidia1": 1})
    assert is_calm(node)
    node.run_container(uid, {})
    assert "lacks /dev/nvidiactl" in first(node)


@pytest.mark.parametrize(
    ("lockable", "is_faulty"), [(64 << 10, True), (8 << 20, True), (16 << 30, False), (None, False)]
)
def test_locked_memory_matters_only_for_rdma(node, lockable, is_faulty):
    with_files(node, add_job(node, "train", 0), 0, lockable=lockable)
    node.add_plugin("rdma/hca", {"0": None})
    uid = node.add_pod("mpi", {"main": {"rdma/hca": ["0"]}}, response=device("/dev/infiniband/uverbs0"))
    node.host_files["/dev/infiniband/uverbs0"] = DeviceNumber("c", 195, 9)
    node.run_container(uid, {"/dev/infiniband/uverbs0": 9}, lockable=lockable)
    assert [each.subject for each in node.diagnose().findings] == ["default/mpi"] * is_faulty
