"""Snapshots of a real kernel, which `make vm ARGS=--record` makes. tests/vm runs these same classes on the live VM.

tests/vm/board.py draws the hardware. The pod train holds gpu3 and nic2, and infer holds gpu2 and nic1.
"""

import itertools
import json

import pytest

from tests.harness.running import PROJECT, Dpctl, by_id, holders
from tests.vm.board import ADDRESS, VIRTUAL_FUNCTIONS

SNAPSHOTS = PROJECT / "tests/snapshots/vm"
GPUS = ("gpu0", "gpu1", "gpu2", "gpu3")
NICS = ("nic0", "nic1", "nic2")
PODS = ("train-node1", "infer-node1")


@pytest.fixture
def dpctl(request):
    return Dpctl(options=["--from", SNAPSHOTS / f"{request.cls.snapshot}.json"])


def faults(document: dict) -> list[dict]:
    return [event for event in document["events"] if event["type"] == "fault"]


def pods_of(subject: dict) -> list[str]:
    return [holder["pod"] for holder in subject["holders"]]


def troubled(dpctl: Dpctl) -> list[str]:
    return [device["id"] for device in dpctl.json("list")["devices"] if device["trouble"]]


def path_on_the_board(one: str, other: str) -> str:
    """By the smallest part of the board that has both."""
    parts = {
        "PIX": {"gpu0", "gpu1", "nic0"},
        "PXB": {"gpu0", "gpu1", "nic0", "gpu2"},
        "PHB": {"gpu3", "nic2"},
        "NODE": {"gpu0", "gpu1", "nic0", "gpu2", "nic1"},
        "SYS": {*GPUS, *NICS},
    }
    return next(path for path, names in parts.items() if {one, other} <= names)


class TestHealthy:
    snapshot = "healthy"

    def test_doctor_prints_one_line(self, dpctl):
        result = dpctl("doctor")
        [line] = (result.stdout + result.stderr).splitlines()
        assert line.startswith("node1: no error or warning in ")

    def test_list_has_no_notes(self, dpctl):
        assert dpctl("list").stderr == ""
        assert troubled(dpctl) == []

    def test_the_log_of_a_boot_has_no_faults(self, dpctl):
        assert faults(dpctl.json("events")) == []

    def test_each_pod_holds_its_devices(self, dpctl):
        assert holders(dpctl.json("list")) == {
            ADDRESS["gpu3"]: ["train-node1/main"],
            ADDRESS["nic2"]: ["train-node1/main"],
            ADDRESS["gpu2"]: ["infer-node1/main"],
            ADDRESS["nic1"]: ["infer-node1/main"],
        }

    def test_gpus_are_numbered_in_pci_order(self, dpctl):
        devices = by_id(dpctl.json("list"))
        assert [devices[ADDRESS[gpu]]["index"] for gpu in GPUS] == [0, 1, 2, 3]

    def test_paths_match_the_board(self, dpctl):
        paths = dpctl.json("topology", "--pci")["pciPaths"]
        found = {frozenset((each["from"], each["to"])): each["path"] for each in paths}
        pairs = [*itertools.combinations(GPUS, 2), *itertools.product(GPUS, NICS)]
        shown = {(one, other): found.get(frozenset((ADDRESS[one], ADDRESS[other]))) for one, other in pairs}
        assert shown == {pair: path_on_the_board(*pair) for pair in pairs}
        assert set(shown.values()) == {"PIX", "PXB", "PHB", "NODE", "SYS"}

    def test_iommu_groups_match_their_devices(self, dpctl):
        devices = [each for each in dpctl.json("list")["devices"] if each["resource"] == "example.com/passthrough"]
        assert all(each["id"].isdigit() for each in devices)
        assert [each["pci"]["address"] for each in devices] == VIRTUAL_FUNCTIONS[2:]
        assert {each["pci"]["driver"] for each in devices} == {"vfio-pci"}

    def test_virtual_functions_have_their_parent(self, dpctl):
        parents = {each["pci"]["address"]: each["parent"] for each in dpctl.json("list")["devices"] if each["parent"]}
        assert parents == dict.fromkeys(VIRTUAL_FUNCTIONS, ADDRESS["pf0"])

    def test_a_nic_is_described_by_its_interface(self, dpctl):
        described = dpctl.json("describe", "device", "ens10")
        assert holders(described) == {ADDRESS["nic2"]: ["train-node1/main"]}
        assert described["findings"] == []


class OneBrokenDevice:
    """`device` is broken under `pod`, and `doctor` calls that `code`."""

    device: str
    pod: str
    code: str

    def test_doctor_names_the_device_and_the_pod_that_was_hit(self, dpctl):
        diagnosis = dpctl.doctor()
        assert [each["code"] for each in diagnosis["findings"] if not each["causedBy"]] == [self.code]
        finding = json.dumps(diagnosis[self.code])
        assert ADDRESS[self.device] in finding
        assert [pod for pod in PODS if pod in finding] == [self.pod]

    def test_list_shows_trouble_though_the_kubelet_says_healthy(self, dpctl):
        assert troubled(dpctl) == [ADDRESS[self.device]]
        device = by_id(dpctl.json("list"))[ADDRESS[self.device]]
        assert (device["health"], pods_of(device)) == ("Healthy", [self.pod])

    def test_describe_shows_it_by_its_address(self, dpctl):
        self.assert_described(dpctl, ADDRESS[self.device])

    def assert_described(self, dpctl, name: str) -> dict:
        described = dpctl.json("describe", "device", name, exits=1)
        assert holders(described) == {ADDRESS[self.device]: [f"{self.pod}/main"]}
        assert self.code in [finding["code"] for finding in described["findings"]]
        return described


class TestUnbound(OneBrokenDevice):
    snapshot, device, pod, code = "unbound", "gpu2", "infer-node1", "device-vanished"


class TestUnplugged(OneBrokenDevice):
    snapshot, device, pod, code = "unplugged", "nic2", "train-node1", "device-vanished"


class TestPcieError(OneBrokenDevice):
    snapshot, device, pod, code = "pcie-error", "gpu3", "train-node1", "device-fault"

    def test_events_has_one_fault_with_its_holder(self, dpctl):
        [fault] = [each for each in faults(dpctl.json("events")) if each["address"] == ADDRESS["gpu3"]]
        assert (fault["resource"], fault["id"], pods_of(fault)) == ("example.com/gpu", ADDRESS["gpu3"], [self.pod])

    def test_describe_shows_it_by_its_device_file(self, dpctl):
        files = by_id(dpctl.json("list"))[ADDRESS["gpu3"]]["deviceNodes"]
        [render_node] = [path for path in files if path.startswith("/dev/dri/renderD")]
        described = self.assert_described(dpctl, render_node)
        assert [fault["address"] for fault in faults(described)] == [ADDRESS["gpu3"]]
