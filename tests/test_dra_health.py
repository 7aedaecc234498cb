"""Which of a DRA driver's devices are free or healthy, on values."""

import json

import pytest

from dpctl.capture import Reading
from dpctl.files import FileRecord, SavedFiles
from dpctl.model.devices import Health
from dpctl.model.wording import clock_time
from dpctl.subjects.dra.sources import DRA_HEALTH, read_dra_health
from dpctl.subjects.kubelet.read.connections import KubeletConnection
from tests.harness.captures import NOW, ROOT, BuiltNode, host_gpu, resource_slice

DRIVER = "gpu.nvidia.com"


@pytest.fixture
def node():
    node = BuiltNode()
    node.add_driver(DRIVER)
    return node


def free(node) -> list[str]:
    return [each["id"] for each in node.listed(free=True)["devices"]]


def test_a_held_device_is_not_free_although_the_list_of_claims_is_older(node):
    node.add_claim("gpus", node.add_pod("train", {"main": {}}), DRIVER, ["gpu-0"])
    node.set_api(resource_slice(DRIVER, {"gpu-0": {}, "gpu-1": {}}))
    assert free(node) == ["node1/gpu-1"]


@pytest.mark.parametrize(("consumed", "is_free"), [("4Gi", True), ("7Gi", False), ("8Gi", False)])
def test_a_shared_device_is_free_until_no_claim_can_fit(node, consumed, is_free):
    capacity = {"memory": {"value": "8Gi", "requestPolicy": {"validRange": {"min": "2Gi"}}}}
    result = {"driver": DRIVER, "pool": "node1", "device": "gpu-0", "shareID": "s"}
    allocation = {"devices": {"results": [result | {"consumedCapacity": {"memory": consumed}}]}}
    node.set_api(
        resource_slice(DRIVER, {"gpu-0": {"allowMultipleAllocations": True, "capacity": capacity}}),
        {"kind": "ResourceClaim", "metadata": {"name": "c"}, "status": {"allocation": allocation}},
    )
    assert bool(free(node)) == is_free


@pytest.mark.parametrize(
    ("word", "age", "timeout", "health"),
    [
        ("Healthy", 29, 0, "Healthy"),
        ("Healthy", 31, 0, "Unknown"),
        ("Healthy", 31, 60_000_000_000, "Healthy"),
        ("Unhealthy", 3600, 0, "Unhealthy"),
    ],
)
def test_a_report_of_health_expires_and_a_fault_does_not(node, word, age, timeout, health):
    report = {"Health": word, "LastUpdated": clock_time(NOW - age), "HealthCheckTimeout": timeout}
    contents = {f"{ROOT}/dra_health_state": json.dumps({DRIVER: {"Devices": {"node1/gpu-0": report}}}).encode()}
    assert read_dra_health(SavedFiles(FileRecord(contents=contents)), node.capture()) == {
        DRIVER: {"node1/gpu-0": health}
    }


def test_the_pods_status_outranks_the_file(node):
    node.add_claim("gpus", uid := node.add_pod("train", {"main": {}}), DRIVER, ["gpu-0"])
    node.readings[DRA_HEALTH] = Reading({DRIVER: {"node1/gpu-0": Health.UNKNOWN}})
    statuses = [
        {"allocatedResourcesStatus": [{"resources": [{"resourceID": f"{DRIVER}/node1/gpu-0", "health": "Healthy"}]}]}
    ]
    node.set_api({"kind": "Pod", "metadata": {"uid": uid}, "status": {"containerStatuses": statuses}})
    assert [each["health"] for each in node.listed()["devices"]] == ["Healthy"]


def test_a_driver_that_only_the_file_of_health_remembers_is_forgotten(node):
    node.readings[DRA_HEALTH] = Reading({"gone.example.com": {"node1/d0": Health.HEALTHY}})
    assert [each.name for each in node.state().resources] == [DRIVER] and node.diagnose().findings == ()


@pytest.mark.parametrize(("gpus", "severity"), [(1, "warning"), (0, "info")])
def test_an_empty_slice_is_a_fault_where_the_host_has_devices(node, gpus, severity):
    node.host_devices = [host_gpu(number) for number in range(gpus)]
    node.set_api(resource_slice(DRIVER, {}))
    assert node.doctor()["slice-missing"]["severity"] == severity


def test_a_tainted_device_is_in_trouble_for_every_command(node):
    taint = {"key": f"{DRIVER}/xid", "value": "79", "effect": "None"}
    node.set_api(resource_slice(DRIVER, {"gpu-0": {"taints": [taint]}, "gpu-1": {}}))
    assert node.doctor()["device-tainted"]["severity"] == "warning"
    assert [(each["id"], "xid=79" in each["trouble"]) for each in node.listed(unhealthy=True)["devices"]] == [
        ("node1/gpu-0", True)
    ]


def test_a_connection_to_one_drivers_socket_says_nothing_of_anothers(tmp_path):
    connection, status = KubeletConnection("gpu.example.com/dra.sock"), tmp_path.stat()
    assert connection.leads_to(f"{ROOT}/plugins/gpu.example.com/dra.sock", status)
    assert not connection.leads_to(f"{ROOT}/plugins/nic.example.com/dra.sock", status)
