"""`describe device`, and the two snapshots that were taken beside NVIDIA's own plugin, on made-up GPUs."""

import pytest

from dpctl import InvalidRequest, NotFound
from dpctl.judge.concerning import concerning_device
from dpctl.node.find_device import find_device
from dpctl.node.join import join
from tests.harness.captures import BuiltNode
from tests.harness.gpus import advertise, host_gpus
from tests.harness.machine import gpu_uuid, write_pci
from tests.harness.running import PROJECT, Dpctl, holders

GPU = "nvidia.com/gpu"
AFTER_XID = Dpctl(options=["--from", PROJECT / "tests/snapshots/xid-on-shared-gpu.json"])
SHARING_ON = Dpctl(options=["--from", PROJECT / "tests/snapshots/sharing-turned-on.json"])


@pytest.fixture
def node(folder):
    node, pci = BuiltNode(folder), folder / "sys/bus/pci/devices"
    host_gpus(node, pci, 3)
    advertise(node, [f"{gpu_uuid(n)}::{replica}" for n in range(3) for replica in range(2)])
    write_pci(pci, "0000:3b:00.0", "0x15b3", "0x020000", "mlx5_core", folders=["net/ens1", "infiniband/mlx5_0"])
    node.add_plugin("example.com/slots", dict.fromkeys(map(str, range(5))))
    return node


def found(node, name):
    return find_device(join(node.capture()), name).name


@pytest.mark.parametrize(
    "name",
    [
        *("1", "gpu1", "GPU 1", " 1\n", "/dev/nvidia1", "nvidia1"),
        *("0000:19:00.0", "19:00", "19:00.0", "00000000:19:00.0", "PCI:0000:19:00"),
        *(gpu_uuid(1), f"{gpu_uuid(1)}::0", f"{GPU}/{gpu_uuid(1)}::1", "GPU-00000001", "GPU-00000001…::[0-1]"),
    ],
)
def test_every_name_of_a_gpu(node, name):
    assert found(node, name) == gpu_uuid(1)


def test_a_nic_by_its_interfaces_and_a_plain_id_by_itself(node):
    assert {found(node, name) for name in ("ens1", "mlx5_0", "3B:00")} == {"0000:3b:00.0"}
    assert (found(node, "4"), found(node, "example.com/slots/1")) == ("example.com/slots/4", "example.com/slots/1")


def test_a_name_that_fits_several_or_none(node):
    with pytest.raises(InvalidRequest, match=r"fits 3 devices: GPU 0 \(0000:18:00.0\), GPU 1"):
        found(node, "GPU-0000000")
    for name in ("9", "/dev/nvidia9", "ff:00"):
        with pytest.raises(NotFound):
            found(node, name)


def test_a_fault_of_its_plugin_concerns_a_device_and_one_of_another_device_does_not(node):
    def codes(name):
        state = join(node.capture())
        return [each.code for each in concerning_device(node.diagnose(), state, find_device(state, name)).findings]

    node.add_pod("train", {"main": {GPU: [f"{gpu_uuid(1)}::0"]}})
    node.fail_device(GPU, f"{gpu_uuid(1)}::0")
    assert (codes("1"), codes("2")) == (["held-device-unhealthy"], [])
    node.kill_plugin(GPU, "nvidia-gpu.sock")
    assert "resource-lost" in codes("2") and codes("example.com/slots/1") == []


def test_an_xid_on_a_shared_gpu_names_every_pod_on_it():
    diagnosis = AFTER_XID.doctor()
    finding = diagnosis["held-device-unhealthy"]
    assert diagnosis["grave"] == ["held-device-unhealthy"]
    assert "default/ts1 and default/ts5 are on GPU 1 (0000:2a:00.0)" in finding["message"]
    assert finding["fix"].startswith("Cordon the node first, as a new pod could land on this GPU")
    assert len(AFTER_XID.json("list", "--unhealthy")["devices"]) == 4


def test_sharing_that_was_turned_on_under_a_job_is_no_failed_gpu():
    diagnosis = SHARING_ON.doctor()
    assert diagnosis["grave"] == ["device-held-twice"] * 2
    assert "default/ts2 and default/ts5 are on it too" in diagnosis["device-held-twice"]["message"]


def test_the_document_has_every_replica():
    described = AFTER_XID.json("describe", "device", "2a:00", exits=1)
    assert [(each["index"], each["health"]) for each in described["devices"]] == [(1, "Healthy")] * 3 + [
        (1, "Unhealthy")
    ]
    assert list(holders(described).values()) == [["ts1/main"], ["ts5/main"]]
    assert [each["code"] for each in described["findings"]] == ["held-device-unhealthy"]
    assert AFTER_XID.json("describe", "device", "/dev/nvidia2")["findings"] == []


def test_the_facts_the_cause_and_the_first_step_fit_one_screen():
    with AFTER_XID.terminal("describe", "device", "1") as screen:
        assert screen.finish() == 1
    assert "it counts 3 of 4 IDs as healthy" in screen.text and "default/ts1/main" in screen.text
    assert "kubectl cordon node1" in map(str.strip, screen.text.splitlines()[:24])


def test_a_device_that_no_id_stands_for():
    described = SHARING_ON.json("describe", "device", "0000:3b:01.0")
    assert [(each["resource"], each["parent"]) for each in described["devices"]] == [(None, "0000:3b:00.0")]
    assert "it does not count it: no resource has" in SHARING_ON("describe", "device", "3b:01.0").stdout


def test_exit_statuses_without_a_subject():
    assert "no device 12" in AFTER_XID.fails("describe", "device", "12")
    assert "fits 2 devices" in AFTER_XID.fails("describe", "device", "GPU-6", exits=2)


def test_a_gpu_after_an_xid_with_its_place_and_its_fault():
    demo = Dpctl(options=["--demo", "--scenario", "xid"])
    [fault] = [each for each in demo.json("events")["events"] if each.get("gravity") == "hardware"]
    described = demo.json("describe", "device", fault["address"], exits=1)
    assert [each["reason"] for each in described["events"]] == [fault["reason"]]
    assert described["findings"][0]["code"] == "device-fault" and described["devices"][0]["nearest"]["path"] == "PIX"
    text = demo("describe", "device", fault["address"], exits=1).stdout
    assert "Nearest NIC:" in text and f"{fault['reason']}; held by " in text


def test_an_unread_kernel_log_is_not_an_empty_one():
    assert "Faults:       unknown: the kernel log was not read" in AFTER_XID("describe", "device", "0").stdout


def test_another_nodes_bad_news_is_the_exit_status():
    Dpctl()("describe", "device", "5", "--demo", "--node", "gpu2", exits=1)
    Dpctl()("describe", "device", "5", "--demo", "--node", "gpu1")


@pytest.mark.parametrize(
    ("scenario", "name", "codes"),
    [
        ("dead-driver", "3", ["driver-down"]),
        ("dead-driver", "0000:3b:00.2", []),
        ("broken-allocation", "0", ["cdi-spec-broken", "allocation-broken"]),
        ("broken-allocation", "3", ["cdi-spec-broken"]),
        ("broken-allocation", "0000:af:00.2", []),
    ],
)
def test_a_fault_of_its_driver_or_of_its_grant_concerns_a_device(scenario, name, codes):
    described = Dpctl().json("describe", "device", name, "--scenario", scenario, exits=int(bool(codes)))
    assert [each["code"] for each in described["findings"]] == codes
