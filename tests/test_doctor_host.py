"""doctor's reasoning about the host's files and about what is normal, on values."""

import pytest

from dpctl import PermissionDenied, Version
from dpctl.capture import Reading
from dpctl.subjects.containers.sources import RUNNING_CONTAINERS
from tests.harness.captures import BuiltNode
from tests.harness.gpus import advertise, host_gpus
from tests.harness.machine import gpu_uuid, write_function, write_pci
from tests.harness.wire import device, env, field

GPU, NIC = "nvidia.com/gpu", "intel.com/sriov"
MISSING = "device-not-advertised"


@pytest.fixture
def node(folder):
    return BuiltNode(folder)


@pytest.fixture
def pci(node):
    return node.root / "sys/bus/pci/devices"


@pytest.mark.parametrize(
    "ids",
    [
        [f"{gpu_uuid(n)}::{replica}" for n in range(2) for replica in range(3)],
        [f"{gpu_uuid(n)}-{share}" for n in range(2) for share in range(3)],
        ["nvidia0/vgpu0", "nvidia1"],
        ["0000:18:00.0", "19:00.0"],
    ],
    ids=["replicas", "hami", "gke", "addresses"],
)
def test_ids_that_name_their_gpu(node, pci, ids):
    host_gpus(node, pci, 2)
    advertise(node, ids)
    assert node.doctor()["findings"] == []
    host_gpus(node, pci, 3)
    assert node.doctor()[MISSING]["subject"] == gpu_uuid(2)


@pytest.mark.parametrize(
    ("replicas", "blamed"),
    [(["0123", "013"], [1]), (["012", "012", "01"], [2]), (["012", "01"], []), (["0123", "0123", "01"], [])],
)
def test_a_missing_replica_blames_its_gpu(node, replicas, blamed):
    advertise(node, [f"{gpu_uuid(n)}::{replica}" for n, own in enumerate(replicas) for replica in own])
    assert [finding["subject"] for finding in node.doctor()["findings"]] == list(map(gpu_uuid, blamed))


def test_a_lone_compute_gpu_and_a_passed_through_twin_are_not_excused(node, pci):
    host_gpus(node, pci, 2, model="NVIDIA L40S")
    advertise(node, [gpu_uuid(0)])
    for address in ("0000:b0:00.0", "0000:b1:00.0"):
        write_pci(pci, address, "0x10de", "0x030200", "vfio-pci")
    node.add_plugin("nvidia.com/GH100", {"0000:b0:00.0": [0]}, socket="kubevirt-GH100.sock")
    node.add_plugin("squat.ai/video", {})
    write_function(pci, "0000:3b:02.0")
    findings = node.doctor()["findings"]
    assert [finding["subject"] for finding in findings if finding["severity"] != "info"] == [
        "0000:b1:00.0",
        gpu_uuid(1),
    ]


def test_mig(node, pci):
    host_gpus(node, pci, 2)
    advertise(node, ["MIG-0650a168-e770-4ea8-8ac3-8a1d419763e0"], "nvidia.com/mig-1g.5gb")
    report = node.doctor()
    assert report["findings"] == [] and any("MIG" in each["why"] for each in report["skipped"])
    for name in ("gpu0/mig/gi1/ci0/access", "gpu1/mig/config"):
        node.write(f"proc/driver/nvidia/capabilities/{name}", "")
    assert [finding["subject"] for finding in node.doctor()["findings"]] == ["gpus"]
    assert gpu_uuid(1) in node.doctor()[MISSING]["evidence"][0]
    node.write("proc/driver/nvidia/capabilities/gpu1/mig/gi2/ci0/access", "")
    assert node.doctor()[MISSING]["message"] == "the host has 2 MIG instances, and the kubelet counts 1"


@pytest.mark.parametrize("last", [{"excluded": "Yes"}, {"model": "NVIDIA T400", "kind": "0x030000"}])
def test_gpus_left_out_on_purpose(node, pci, last):
    host_gpus(node, pci, 3, **last)
    write_pci(pci, "0000:b0:00.0", "0x10de", "0x030200", "vfio-pci")
    write_pci(pci, "0000:b0:00.1", "0x10de", "0x040300", None)
    advertise(node, map(gpu_uuid, range(2)))
    assert [finding["code"] for finding in node.doctor()["findings"]] == ["device-left-out"] * 2
    assert len(node.listed()["devices"]) == 2


def test_gpus_with_no_plugin_or_no_driver(node, pci):
    write_pci(pci, "0000:b0:00.0", "0x10de", "0x030200", None)
    assert "driver is not bound" in node.doctor()[MISSING]["fix"]
    write_pci(pci, "0000:b0:00.0", "0x10de", "0x030200", "vfio-pci")
    host_gpus(node, pci, 2)
    assert "2 GPUs" in node.doctor()[MISSING]["message"]
    assert [(d["resource"], d["health"]) for d in node.listed()["devices"]] == [(None, "Unknown")] * 2


def test_a_gpu_whose_uuid_the_driver_has_lost(node, pci):
    host_gpus(node, pci, 2, uuid="GPU-????????-????-????-????-????????????")
    advertise(node, map(gpu_uuid, range(2)))
    assert node.doctor()["findings"] == []
    node.fail_device(GPU, gpu_uuid(1))
    assert node.doctor()[MISSING]["subject"] == "0000:19:00.0"


def test_virtual_functions(node, pci):
    for number in range(3):
        write_function(pci, f"0000:3b:02.{number}", "vfio-pci" if number == 2 else "iavf")
    write_function(pci, "0000:af:02.0")
    assert node.doctor()["grave"] == []
    node.add_plugin(NIC, {"0000:3b:02.0": [0], "0000:3b:02.1": [0]})
    assert node.doctor()["grave"] == []
    node.fail_device(NIC, "0000:3b:02.1")
    assert node.doctor()[MISSING]["evidence"] == ["0000:3b:02.1, 8086:1234, driver iavf"]
    node.fail_device(NIC, "0000:3b:02.0")
    report = node.doctor()
    assert report["grave"] == ["resource-empty", MISSING, MISSING] and report[MISSING]["causedBy"] == "resource-empty"


def test_what_is_normal_gets_no_warning(node):
    resource = "example.com/gpu"
    node.add_plugin(resource, {"gpu0": [0], "gpu1": [1], "gpu2": None, "gpu3": None})
    node.add_plugin("devices.kubevirt.io/sev", {}, socket="kubevirt-sev.sock")
    node.delete_pod(node.add_pod("gone", {"main": {resource: ["gpu0", "gpu3"]}}, response=device("/dev/gone")))
    node.add_pod("next", {"main": {resource: ["gpu0"]}}, init={"setup": {resource: ["gpu0"]}})
    node.add_pod("starting", {"a": {resource: ["gpu1"]}}, init={"b": {resource: ["gpu1"]}}, logs=False)
    node.stale_socket("old.sock")
    report = node.doctor()
    assert [finding["code"] for finding in report["findings"]] == ["resource-empty", "socket-stale"]
    assert not report["grave"]


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (field(5, field(1, "nvidia.com/gpu=0")), "defines nvidia.com/gpu=0"),
        (env("NVIDIA_VISIBLE_DEVICES", "nvidia.com/gpu=0"), "defines nvidia.com/gpu=0"),
        (env("NVIDIA_VISIBLE_DEVICES", gpu_uuid(9)), f"names {gpu_uuid(9)}, which is not in"),
        (device("/etc/hostname"), "not a device node"),
    ],
)
def test_broken_allocations(node, pci, response, words):
    host_gpus(node, pci, 1)
    node.write("var/run/other", "")
    advertise(node, [gpu_uuid(0)])
    node.add_pod("train", {"main": {GPU: [gpu_uuid(0)]}}, response=response)
    finding = node.doctor()["allocation-broken"]
    assert finding["subject"] == "default/train" and words in finding["evidence"][0]


def test_a_path_that_is_not_mounted_is_skipped_not_broken(node):
    advertise(node, [gpu_uuid(0)])
    node.add_pod("train", {"main": {GPU: [gpu_uuid(0)]}}, response=device("/run/nvidia/dev0"))
    report = node.doctor()
    assert report["findings"] == []
    assert {"code": "allocation-broken", "why": "/run/nvidia/dev0 cannot be seen from here"} in report["skipped"]


def test_hazards_are_remarks(node):
    node.readings[RUNNING_CONTAINERS] = Reading(error=PermissionDenied("the processes are hidden"))
    node.config["cpuManagerPolicy"], node.version = "static", Version(1, 26, 5)
    advertise(node, [gpu_uuid(0)])
    node.add_pod("train", {"main": {GPU: [gpu_uuid(0)]}}, response=env("NVIDIA_VISIBLE_DEVICES", gpu_uuid(0)))
    findings = node.doctor()["findings"]
    assert [(f["code"], f["severity"]) for f in findings] == [
        ("device-access-at-risk", "info"),
        ("kubelet-known-bug", "info"),
    ]
