"""Which physical device stands behind each ID, and what is said when one is missing, on values."""

import shutil

import pytest

from dpctl import Unreadable
from dpctl.capture import Reading
from dpctl.model.cluster import NodeObject
from dpctl.node.join import join
from dpctl.subjects.pci.sources import HOST_DEVICES, PAST_RESOURCES
from dpctl.subjects.plugins.targets import trouble_findings
from dpctl.vendors.device_ids import units_of
from tests.harness.captures import BuiltNode
from tests.harness.gpus import advertise, host_gpus
from tests.harness.machine import gpu_uuid, write_function, write_gpu, write_pci
from tests.harness.wire import device, env

GPU, MISSING, VANISHED = "nvidia.com/gpu", "device-not-advertised", "device-vanished"
EFA, MIG = "vpc.amazonaws.com/efa", "nvidia.com/mig-1g.10gb"
VARIABLE = "NVIDIA_VISIBLE_DEVICES"


@pytest.fixture
def node(folder):
    return BuiltNode(folder)


@pytest.fixture
def pci(node):
    return node.root / "sys/bus/pci/devices"


def by_id(node, **selected):
    return {each["id"]: each for each in node.listed(**selected)["devices"]}


def on_host(node):
    return {each["name"]: each["onHost"] for each in node.listed()["resources"]}


def summary(node):
    return [(each["code"], each["severity"], each["subject"]) for each in node.doctor()["findings"]]


def mig_uuid(number):
    return f"MIG-{number:08x}-e770-5ea8-8ac3-8a1d419763e0"


def write_instances(node, minor, *names):
    for name in names:
        node.write(f"proc/driver/nvidia/capabilities/gpu{minor}/mig/{name}/access", "")


def write_amd(node, pci, number, mode):
    first = 8 * number
    folders = [f"drm/card{first}", f"drm/renderD{128 + first}"]
    address = f"0000:{0x30 + number:02x}:00.0"
    write_pci(pci, address, "0x1002", "0x120000", "amdgpu", folders=folders, current_compute_partition=mode)
    for place in range(7):
        folder = node.root / f"sys/devices/platform/amdgpu_xcp_{7 * number + place}/drm"
        (folder / f"renderD{129 + first + place}").mkdir(parents=True, exist_ok=True)
    return address


def write_efa(pci, bus, driver="efa"):
    folders = [f"infiniband/rdmap{bus}s0", f"infiniband_verbs/uverbs{bus}"] if driver else []
    shutil.rmtree(pci / f"0000:{bus:02x}:00.0", ignore_errors=True)
    write_pci(pci, f"0000:{bus:02x}:00.0", "0x1d0f", "0x020000", driver, device="0xefa1", folders=folders)


@pytest.mark.parametrize(
    ("device_id", "unit"),
    [
        ("GPU-00000000-1111-2222-3333-444444444444", "GPU-00000000-1111-2222-3333-444444444444"),
        (f"{gpu_uuid(1)}::12", gpu_uuid(1)),
        (f"{gpu_uuid(1)}-3", gpu_uuid(1)),
        (f"{gpu_uuid(1)}-memory-4000", gpu_uuid(1)),
        (f"{gpu_uuid(1)}-_-3", gpu_uuid(1)),
        (f"{mig_uuid(1)}::0", mig_uuid(1)),
        ("nvidia0/gi3/vgpu1", "nvidia0/gi3"),
        ("0000:30:00.0#2", "0000:30:00.0"),
        ("tegra::1", "tegra"),
        ("kvm12", "kvm12"),
    ],
)
def test_a_replicas_ending(device_id, unit):
    assert units_of([device_id]) == {device_id: unit}


def test_gpus_are_numbered_in_pci_order_and_not_by_their_minor(node, pci):
    host_gpus(node, pci, 2)
    for number, minor in ((0, 1), (1, 0)):
        path = node.root / f"proc/driver/nvidia/gpus/0000:{0x18 + number:02x}:00.0/information"
        path.write_text(path.read_text().replace(f"Minor: \t {number}", f"Minor: \t {minor}"))
    write_pci(pci, "0000:02:00.0", "0x1a03", "0x030000", "ast")
    write_pci(pci, "0000:05:00.0", "0x10de", "0x030200", "vfio-pci", device="0x2222")
    advertise(node, [f"{gpu_uuid(n)}::{replica}" for n in range(2) for replica in range(2)])
    entry = by_id(node)[f"{gpu_uuid(1)}::0"]
    assert (entry["index"], entry["parent"], entry["deviceNodes"]) == (1, gpu_uuid(1), ["/dev/nvidia0"])
    assert (entry["pci"]["address"], entry["trouble"], on_host(node)) == ("0000:19:00.0", None, {GPU: 2})


def test_a_virtual_function_has_its_port_its_interfaces_and_a_name_from_pci_ids(node, pci):
    folders = ["net/ens1v0", "infiniband/mlx5_2", "infiniband_verbs/uverbs2"]
    write_pci(pci, "0000:3b:00.2", "0x15b3", "0x020000", "mlx5_core", links={"physfn": "0000:3b:00.0"}, folders=folders)
    table = (
        "# list\n15b2  Other\n\t1234  Not this\n15b3  Maker\n\t1233  Port\n\t\t1234 0001  Card\n\t1234  Port [VF]\r\n"
    )
    node.write("usr/share/hwdata/pci.ids", table + "15b4  Next\n\t1234  Nor this\n")
    node.add_plugin("example.com/sriov", {"0000:3b:00.2": [0]})
    entry = by_id(node)["0000:3b:00.2"]
    assert (entry["parent"], entry["interfaces"], entry["index"]) == ("0000:3b:00.0", ["ens1v0", "mlx5_2"], None)
    assert (entry["deviceNodes"], entry["pci"]["model"]) == (["/dev/infiniband/uverbs2"], "Port [VF]")
    saved = node.capture()[HOST_DEVICES].raw.contents["/usr/share/hwdata/pci.ids"]
    assert b"Port [VF]" in saved and b"this" not in saved


def test_mig_counts_compute_instances(node, pci):
    host_gpus(node, pci, 1)
    write_instances(node, 0, "gi1/ci0", "gi1/ci1", "gi2")
    advertise(node, [mig_uuid(0), mig_uuid(1)], MIG)
    assert summary(node) == [] and by_id(node)[mig_uuid(1)]["parent"] == gpu_uuid(0)
    node.fail_device(MIG, mig_uuid(1))
    assert node.doctor()[MISSING]["message"] == "the host has 2 MIG instances, and the kubelet counts 1"


def test_a_mig_instance_is_placed_by_its_numa_node_or_its_saved_response(node, pci):
    host_gpus(node, pci, 3)
    (pci / "0000:1a:00.0/numa_node").write_text("1")
    for minor in range(3):
        write_instances(node, minor, "gi1/ci0")
    node.add_plugin(MIG, {mig_uuid(0): [0], mig_uuid(1): [0], mig_uuid(2): [1]})
    node.add_pod("train", {"main": {MIG: [mig_uuid(1)]}}, response=device("/dev/nvidia1"))
    assert [each["index"] for each in by_id(node).values()] == [None, 1, 2]
    assert on_host(node) == {MIG: None} and node.doctor()["grave"] == ["allocation-broken"]


@pytest.mark.parametrize("gpus", [1, 2])
def test_one_fault_on_a_mig_gpu_is_one_finding(node, pci, gpus):
    host_gpus(node, pci, gpus)
    for minor in range(gpus):
        write_instances(node, minor, "gi1/ci0", "gi2/ci0", "gi3/ci0")
    advertise(node, map(mig_uuid, range(3 * gpus)), MIG)
    for number in range(2):
        node.add_pod(f"job{number}", {"main": {MIG: [mig_uuid(number)]}})
    for number in range(3):
        node.fail_device(MIG, mig_uuid(number))
    (root,) = [each for each in node.doctor()["findings"] if each["causedBy"] is None]
    assert root["code"] == "held-device-unhealthy" and "default/job0 and default/job1" in root["message"]


def test_amd_partitions(node, pci):
    first, second = write_amd(node, pci, 0, "DPX"), write_amd(node, pci, 1, "DPX")
    node.add_plugin("amd.com/gpu", {id_: [0] for id_ in (first, "amdgpu_xcp_0", second, "amdgpu_xcp_7")})
    entry = by_id(node)["amdgpu_xcp_7"]
    assert (entry["index"], entry["parent"], entry["deviceNodes"]) == (1, second, ["/dev/dri/renderD137"])
    assert summary(node) == [] and on_host(node) == {"amd.com/gpu": 2}
    node.fail_device("amd.com/gpu", "amdgpu_xcp_7")
    assert node.doctor()[MISSING]["message"] == f"GPU 1 ({second}) has 2 partitions, and the kubelet counts 1"
    write_amd(node, pci, 0, "SPX")
    assert node.doctor()[VANISHED]["subject"] == "amdgpu_xcp_0"


def test_a_cpx_gpu_is_compared_with_its_twins(node, pci):
    ids = [write_amd(node, pci, number, "CPX") for number in range(2)]
    ids += [f"amdgpu_xcp_{first + place}" for first in (0, 7) for place in range(3)]
    node.add_plugin("amd.com/cpx_nps1", dict.fromkeys(ids, (0,)))
    assert summary(node) == []
    node.fail_device("amd.com/cpx_nps1", "amdgpu_xcp_9")
    assert summary(node) == [(MISSING, "warning", ids[1])]


@pytest.mark.parametrize("device_class", ["0x030000", "0x038000"])
def test_virtio_gpu_is_a_console_unless_a_plugin_hands_it_out(node, pci, device_class):
    write_pci(pci, "0000:00:01.0", "0x1af4", device_class, "virtio-pci")
    assert [each.kind for each in node.state().hardware.host_devices] == ["device"]
    node.add_plugin("example.com/gpu", {"0000:00:01.0": [0]})
    assert [each.kind for each in node.state().hardware.host_devices] == ["GPU"]


@pytest.mark.parametrize("spelling", ["amdgpu_xcp_", "amdgpu_xcp.", "something_else."])
def test_cpx_gpus_of_which_only_the_first_partitions_are_offered(node, pci, spelling):
    ids = [write_amd(node, pci, number, "CPX") for number in range(2)]
    for path in list((node.root / "sys/devices/platform").iterdir()):
        path.rename(path.with_name(path.name.replace("amdgpu_xcp_", spelling)))
    node.add_plugin("amd.com/gpu", dict.fromkeys(ids, (0,)))
    assert "has several partitions, and the kubelet counts 1" in node.doctor()["device-not-advertised"]["message"]


def test_intel_gpus(node, pci):
    write_pci(pci, "0000:00:02.0", "0x8086", "0x030000", "i915", device="0x46a6", folders=["drm/card0"])
    assert summary(node) == []
    for number in (1, 2):
        folders = [f"drm/card{number}", f"drm/renderD{128 + number}", "drm/controlD64"]
        write_pci(pci, f"0000:2{number}:00.0", "0x8086", "0x038000", "i915", folders=folders)
    assert summary(node) == [(MISSING, "info", "gpus")]
    node.add_plugin("gpu.intel.com/i915", {"card1-0": [0], "card1-1": [0], "card3-0": [0]})
    assert by_id(node)["card1-1"]["deviceNodes"] == ["/dev/dri/card1", "/dev/dri/renderD129"]
    assert summary(node) == [(VANISHED, "error", "card3"), (MISSING, "warning", "0000:22:00.0")]


def test_efa_adapters(node, pci):
    write_pci(pci, "0000:00:05.0", "0x1d0f", "0x020000", "ena", folders=["net/ens5"])
    for bus in (79, 80):
        write_efa(pci, bus)
    assert summary(node) == [(MISSING, "info", "efa-adapters")] and node.listed()["devices"] == []
    node.add_plugin(EFA, {})
    assert node.doctor()[MISSING]["severity"] == "warning"
    node.add_plugin(EFA, {"rdmap79s0": [0]})
    assert summary(node) == [(MISSING, "warning", "0000:50:00.0")]
    node.add_plugin(EFA, {"rdmap79s0": [0], "rdmap80s0": [0]})
    assert summary(node) == [] and on_host(node) == {EFA: 2}
    write_efa(pci, 80, driver=None)
    assert summary(node) == [(VANISHED, "error", "0000:50:00.0")]


def test_efa_ids_that_name_no_adapter_are_counted(node, pci):
    for bus in (79, 80):
        write_efa(pci, bus)
    node.add_plugin(EFA, {"a": [0], "b": [0]})
    assert summary(node) == []
    node.fail_device(EFA, "b")
    assert node.doctor()[MISSING]["message"] == "the host has 2 EFA adapters, and the kubelet counts 1"


def test_an_empty_rdma_pool_names_its_adapter_and_the_likely_reason(node, pci):
    folders = ["infiniband/mlx5_0", "infiniband_verbs/uverbs0"]
    write_pci(pci, "0000:3b:00.0", "0x15b3", "0x020000", "mlx5_core", folders=folders)
    assert summary(node) == []
    node.add_plugin("rdma/hca_shared_a", {})
    finding = node.doctor()[MISSING]
    assert "mlx5_0 (0000:3b:00.0)" in finding["message"] and "no umad or issm" in finding["fix"]
    assert finding["causedBy"] == "resource-empty"


def test_a_shared_pools_holder_is_on_the_adapter_that_its_response_names(node, pci):
    folders = ["infiniband/mlx5_0", "infiniband_verbs/uverbs0"]
    write_pci(pci, "0000:3b:00.0", "0x15b3", "0x020700", "mlx5_core", folders=folders)
    node.add_plugin("rdma/shared", dict.fromkeys("012"))
    node.add_pod("train", {"main": {"rdma/shared": ["1"]}}, response=device("/dev/infiniband/uverbs0"))
    assert join(node.capture()).hardware.by_address["0000:3b:00.0"].pods == ["default/train"]
    assert on_host(node) == {"rdma/shared": None} and MISSING not in node.doctor()


@pytest.mark.parametrize("uplink", ["route", "bond"])
def test_an_uplink_beside_its_advertised_twins_is_not_missed(node, pci, uplink):
    for number in range(2):
        write_pci(pci, f"0000:4{number}:00.0", "0x8086", "0x020000", "ice", folders=[f"net/eth{number}"])
    node.add_plugin("example.com/nic", {"eth1": [0]})
    assert summary(node) == [(MISSING, "warning", "0000:40:00.0")]
    if uplink == "route":
        node.write("proc/1/net/route", "Iface\tDestination\tGateway\neth0\t00000000\t0100A8C0\neth1\t0000A8C0\t0\n")
        assert node.capture()[HOST_DEVICES].raw.contents["/proc/1/net/route"] == b"eth0"
    else:
        (pci / "0000:40:00.0/net/eth0/master").symlink_to("../bond0")
    assert summary(node) == []


def test_an_accelerator_that_nothing_serves_is_a_remark(node, pci):
    write_pci(pci, "0000:10:1c.0", "0x1d0f", "0x088000", "neuron-driver")
    assert summary(node) == [(MISSING, "info", "accelerators")]
    node.add_plugin("aws.amazon.com/neuron", {"neuron-0": None})
    assert summary(node) == []
    node.fail_device("aws.amazon.com/neuron", "neuron-0")
    assert node.doctor()["grave"] == ["resource-empty", MISSING]


@pytest.mark.parametrize("ids", [("40", "41"), ("0", "1")], ids=["groups", "iommufd"])
def test_vfio_devices(node, pci, ids):
    for number in range(3):
        links, folders = {"iommu_group": f"4{number}"}, [f"vfio-dev/vfio{number}"]
        write_pci(pci, f"0000:b{number}:00.0", "0x10de", "0x030200", "vfio-pci", links=links, folders=folders)
        write_pci(pci, f"0000:b{number}:00.1", "0x10de", "0x040300", "vfio-pci", links=links)
    node.add_plugin("nvidia.com/pgpu", dict.fromkeys(ids, (0,)))
    node.add_plugin("example.com/slots", dict.fromkeys(map(str, range(50))))
    entries = {(each["resource"], each["id"]): each for each in node.listed()["devices"]}
    assert entries["nvidia.com/pgpu", ids[1]]["deviceNodes"] == ["/dev/vfio/41", "/dev/vfio/devices/vfio1"]
    assert entries["example.com/slots", "41"]["pci"] is None
    assert summary(node) == [(MISSING, "warning", "0000:b2:00.0")]


def test_a_gpu_that_is_gone_or_unbound_is_in_trouble_and_stays_healthy_to_the_kubelet(node, pci):
    host_gpus(node, pci, 3)
    advertise(node, map(gpu_uuid, range(3)))
    node.add_pod("train", {"main": {GPU: [gpu_uuid(1)]}})
    shutil.rmtree(node.root / "proc/driver/nvidia/gpus/0000:19:00.0")
    (pci / "0000:19:00.0/driver").unlink()
    (finding,) = node.doctor()["findings"]
    assert "0000:19:00.0 is bound to no driver" in finding["message"] and "default/train" in finding["message"]
    assert finding["fix"].startswith("Cordon") and on_host(node) == {GPU: 3}
    shutil.rmtree(pci / "0000:19:00.0")
    (entry,) = by_id(node, unhealthy=True).values()
    assert (entry["id"], entry["health"], entry["trouble"]) == (gpu_uuid(1), "Healthy", "it is gone from the host")
    assert summary(node) == [(VANISHED, "error", gpu_uuid(1))] and on_host(node) == {GPU: 2}
    state = node.state()
    picks = [trouble_findings(state, [each for each in state.devices if each.id == gpu_uuid(n)], "") for n in (0, 1)]
    assert [[each.code for each in own] for own in picks] == [[], ["device-in-trouble"]]


def test_a_gpu_that_only_its_driver_still_lists_is_gone(node, pci):
    host_gpus(node, pci, 2)
    advertise(node, map(gpu_uuid, range(2)))
    shutil.rmtree(pci / "0000:19:00.0")
    assert node.doctor()[VANISHED]["message"].startswith("GPU 1 (0000:19:00.0) is gone from the host")


def test_an_unloaded_driver_takes_every_gpu(node, pci):
    for number in range(2):
        write_pci(pci, f"0000:1{number}:00.0", "0x10de", "0x030200", None)
    advertise(node, map(gpu_uuid, range(2)))
    assert summary(node)[1:] == [(VANISHED, "error", gpu_uuid(n)) for n in range(2)]
    assert [each.code for each in node.diagnose().findings if not each.caused_by] == ["driver-not-loaded"]


def test_ids_that_the_host_cannot_be_asked_about_have_not_vanished(node):
    advertise(node, [gpu_uuid(0)])
    node.add_plugin("example.com/nic", {"0000:3b:02.0": [0]})
    assert summary(node) == [] and on_host(node) == {"example.com/nic": None, GPU: None}


def test_a_virtual_function_that_is_gone_or_unbound(node, pci):
    write_function(pci, "0000:3b:02.0", None)
    node.add_plugin("example.com/nic", {"0000:3b:02.0": [0], "3b:02.1": [0]})
    assert [each["trouble"] for each in by_id(node).values()] == [
        "it is bound to no driver",
        "it is gone from the host",
    ]


def test_a_shared_gpu_is_judged_by_its_worst_replica(node, pci):
    host_gpus(node, pci, 2)
    advertise(node, [f"{gpu_uuid(n)}::{replica}" for n in range(2) for replica in range(3)])
    for name, device_id in (("near", f"{gpu_uuid(1)}::0"), ("far", f"{gpu_uuid(0)}::0")):
        node.add_pod(name, {"main": {GPU: [device_id]}})
    node.fail_device(GPU, f"{gpu_uuid(1)}::1")
    (finding,) = node.doctor()["findings"]
    assert finding["message"] == "pod default/near is on GPU 1 (0000:19:00.0), which has failed"
    assert finding["fix"].index("Cordon") < finding["fix"].index("delete")
    assert list(by_id(node, unhealthy=True)) == [f"{gpu_uuid(1)}::0", f"{gpu_uuid(1)}::2"]


@pytest.mark.parametrize("renamed", [GPU, f"{GPU}.shared"])
@pytest.mark.parametrize(("before", "after"), [("", "::0"), ("::0", "")], ids=["on", "off"])
def test_sharing_that_changes_under_a_job_is_no_failure(node, pci, before, after, renamed):
    host_gpus(node, pci, 1)
    advertise(node, [gpu_uuid(0) + before])
    node.add_pod("train", {"main": {GPU: [gpu_uuid(0) + before]}})
    node.fail_device(GPU, gpu_uuid(0) + before)
    advertise(node, [gpu_uuid(0) + after], renamed)
    assert node.doctor()["device-held-twice"]["severity"] == "warning"
    node.add_pod("late", {"main": {renamed: [gpu_uuid(0) + after]}})
    report = node.doctor()
    assert report["device-held-twice"]["severity"] == "error" and "held-device-unhealthy" not in report
    assert "default/late is on it too" in report["device-held-twice"]["message"]


@pytest.mark.parametrize(
    ("resource", "ending", "given", "chooser"),
    [
        (GPU, "-", f"{gpu_uuid(0)},{gpu_uuid(1)}", "HAMi"),
        ("volcano.sh/vgpu-number", "-", f"{gpu_uuid(0)},{gpu_uuid(1)}", "Volcano"),
        ("aliyun.com/gpu-mem", "-_-", "0,1", "gpushare"),
    ],
)
def test_the_holder_of_tokens_is_on_the_gpus_that_it_was_given(node, pci, resource, ending, given, chooser):
    host_gpus(node, pci, 3)
    node.add_plugin(resource, {f"{gpu_uuid(n)}{ending}{slot}": [0] for n in range(3) for slot in range(2)})
    tokens = [f"{gpu_uuid(2)}{ending}{slot}" for slot in range(2)]
    node.add_pod("train", {"main": {resource: tokens}}, response=env(VARIABLE, given))
    assert [each["index"] for each in by_id(node, pod="train").values()] == [0, 1]
    (caveat,) = join(node.capture()).caveats
    assert chooser in caveat.text and gpu_uuid(0) in caveat.text
    assert summary(node) == [] and on_host(node) == {resource: 3}

    for token in tokens:
        node.fail_device(resource, token)
    assert "held-device-unhealthy" not in node.doctor()


def test_tokens_without_a_response_are_doubted(node, pci):
    host_gpus(node, pci, 1)
    advertise(node, [f"{gpu_uuid(0)}-0"])
    node.add_pod("train", {"main": {GPU: [f"{gpu_uuid(0)}-0"]}})
    assert "may be on another GPU" in join(node.capture()).caveats[0].text


def test_an_expectation(node, pci):
    write_gpu(node.root / "proc/driver", pci, 0)
    advertise(node, [f"{gpu_uuid(0)}::{replica}" for replica in range(4)])
    node.expect = {"gpu": 4, "example.com/none": 0}
    assert summary(node) == []
    node.expect = {GPU: 5, "nvidia.com/gpus": 1}
    assert summary(node) == [("count-unexpected", "error", name) for name in (GPU, "nvidia.com/gpus")]
    node.expect = {GPU: 1}
    node.stop_kubelet()
    assert node.doctor()["count-unexpected"]["causedBy"] == "kubelet-down"


def test_a_resource_stays_lost_while_its_hardware_is_here(node, pci):
    host_gpus(node, pci, 2)
    node.stale_socket("nvidia-gpu.sock")
    report = node.doctor()
    assert report["resource-lost"]["subject"] == GPU and report[MISSING]["causedBy"] == "resource-lost"
    advertise(node, [f"{gpu_uuid(n)}::0" for n in range(2)], f"{GPU}.shared")
    assert node.doctor()["grave"] == []


def test_the_node_object_remembers_a_resource_for_passthrough(node, pci):
    capacity = {"mellanox.com/CX7": 0, "nvidia.com/GH100": 0}
    node.context["node_object"] = NodeObject("node1", "", True, False, {}, (), capacity, {})
    assert summary(node) == []
    write_pci(pci, "0000:28:00.0", "0x15b3", "0x020700", "vfio-pci", links={"iommu_group": "40"})
    assert summary(node) == [("resource-lost", "error", "mellanox.com/CX7")]


def test_the_kubelets_log_remembers_a_resource_for_passthrough(node, pci):
    node.readings[PAST_RESOURCES] = Reading(("mellanox.com/CX7",))
    assert summary(node) == []
    write_pci(pci, "0000:28:00.0", "0x15b3", "0x020700", "vfio-pci", links={"iommu_group": "40"})
    assert summary(node) == [("resource-lost", "error", "mellanox.com/CX7")]
    node.readings[PAST_RESOURCES] = Reading(error=Unreadable("no journal"))
    assert {"code": "resource-lost", "why": "no journal"} in node.doctor()["skipped"]
