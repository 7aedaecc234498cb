"""DRA on values, and on what real kubelets and API servers said in tests/recordings-dra."""

import json
import os
import shutil
import stat

import pytest

from dpctl.model.api import ApiKind
from dpctl.model.processes import DeviceNumber
from tests.harness.captures import BuiltNode, host_gpu, is_of_kind, resource_slice
from tests.harness.dra import Driver
from tests.harness.fake_cluster import FakeCluster
from tests.harness.machine import gpu_uuid
from tests.harness.running import PROJECT, Dpctl, by_id, counts, holders

DRIVER = "gpu.example.com"
RECORDINGS = PROJECT / "tests/recordings-dra"


def replay(node, tmp_path, situation: str, version="1.34.3") -> Dpctl:
    """Returns the command for a node with those files and replies, a live driver, and a kubectl with those objects."""
    folder = RECORDINGS / version / situation
    for state in folder.glob("dra_*"):
        shutil.copy(state, node.kubelet_root)
    if (folder / "cdi").exists():
        shutil.copytree(folder / "cdi", node.root / "var/run/cdi")
    node.replies["v1.List"] = (folder / "list.pb").read_bytes()
    items = json.loads((folder / "api.json").read_text())["items"]
    for each in (item for item in items if item["kind"] == "Pod"):
        (node.kubelet_root / "pods" / each["metadata"]["uid"]).mkdir()
        if each["status"]["phase"] == "Running":
            (node.root / "var/log/pods/{namespace}_{name}_{uid}".format(**each["metadata"])).mkdir()
    driver = Driver(node.kubelet_root, tmp_path, None, DRIVER, {}).serve()
    node.plugins.append(driver)
    node.connect_to(driver.socket)
    cluster = FakeCluster(tmp_path / "cluster")
    cluster.add_node("node1", None, status={"nodeInfo": {"kubeletVersion": version}})
    for kind in set(ApiKind) - {ApiKind.NODES}:
        cluster.objects[kind] = [each for each in items if is_of_kind(each, kind)]
    cluster.write()
    node.cluster = cluster
    env = {"PATH": cluster.path, "DPCTL_NODE_NAME": "node1"}
    return Dpctl(options=["--host-root", node.root, "--kubelet-version", version], env=env)


def allocated(situation: str, version="1.34.3") -> set[str]:
    items = json.loads((RECORDINGS / version / situation / "api.json").read_text())["items"]
    allocations = [each["status"].get("allocation") for each in items if each["kind"] == "ResourceClaim"]
    return {f"{each['pool']}/{each['device']}" for own in allocations if own for each in own["devices"]["results"]}


@pytest.mark.parametrize(
    ("version", "situation"),
    [
        ("1.32.3", "healthy"),
        ("1.33.4", "runtime-without-cdi"),
        *(("1.34.3", name) for name in ("healthy", "shared-claim", "prepared-twice", "extended-resource", "idle")),
    ],
)
def test_the_node_alone_shows_each_allocated_device_once(node, tmp_path, version, situation):
    dpctl = replay(node, tmp_path, situation, version)
    alone, with_api = dpctl.json("list"), dpctl.json("list", "--api")
    assert holders(alone).keys() == holders(with_api).keys() == allocated(situation, version)
    assert len(by_id(alone)) == len(alone["devices"])
    assert all(len(set(each)) == len(each) for each in holders(alone).values())
    capacity, _, held, free = counts(with_api)[DRIVER]
    assert counts(alone)[DRIVER][3] is None and free == capacity - held
    assert dpctl.doctor()["grave"] == dpctl.doctor("--api")["grave"] == []


def test_a_failed_prepare_is_quoted(node, tmp_path):
    findings = replay(node, tmp_path, "failed-prepare").doctor("--api")["findings"]
    stuck = {each["subject"]: each["evidence"][0] for each in findings if each["code"] == "claim-unprepared"}
    assert stuck.keys() == {"default/hung", "default/refused"} and "DeadlineExceeded" in stuck["default/hung"]


def test_a_command_fetches_only_what_it_needs_and_each_kind_once(node, tmp_path):
    dpctl = replay(node, tmp_path, "healthy")
    dpctl("list", "--api")
    kinds = [call.split()[1].partition(".")[0] for call in node.cluster.calls]
    assert kinds == ["nodes", "resourceslices", "resourceclaims", "devicetaintrules"]


def test_a_snapshot_keeps_the_objects_without_env_or_annotations(node, tmp_path):
    dpctl = replay(node, tmp_path, "healthy")
    [pod, *_] = node.cluster.objects[ApiKind.PODS]
    pod["metadata"]["annotations"] = {"note": "hunter2"}
    pod["spec"]["containers"][0] |= {"env": [{"name": "KEY", "value": "hunter2"}], "args": ["hunter2"]}
    node.cluster.write()
    saved = dpctl("snapshot", "-", "--api").stdout
    assert "hunter2" not in saved
    assert Dpctl().json("list", "--from", "-", input=saved)["devices"] == dpctl.json("list", "--api")["devices"]
    assert f'"{pod["metadata"]["name"]}"' not in dpctl("snapshot", "-", "--api", "--redact").stdout


def test_a_cluster_without_the_api_group_skips_by_name(node, tmp_path):
    dpctl = replay(node, tmp_path, "healthy")
    refusal = "error: the server doesn't have a resource type"
    node.cluster.before_each_call(f'case $2 in *.k8s.io) echo "{refusal}" >&2; exit 1;; esac')
    assert "the API server does not serve resourceslices" in dpctl("doctor", "--api", "-o", "wide").stdout
    assert counts(dpctl.json("list", "--api"))[DRIVER][3] is None


def test_a_dead_socket_is_a_drivers_only_if_its_files_say_so(node):
    for name in ("gpu.csi.example.com", "disk.example.com"):
        node.stale_socket(node.registry / f"{name}-reg.sock")
    for name, socket in (("gpu.csi.example.com", "dra.sock"), ("disk.example.com", "csi.sock")):
        (node.kubelet_root / "plugins" / name).mkdir(parents=True)
        node.stale_socket(node.kubelet_root / "plugins" / name / socket)
    [found] = node.dpctl.json("plugins")["plugins"]
    assert (found["socket"].rpartition("/")[2], found["kind"]) == ("gpu.csi.example.com-reg.sock", "dra")


@pytest.mark.parametrize(
    "registered_as",
    [
        "gpu.my-accelerator-reg.sock",  # its own name ends as a hashed UID does
        "gpu.my-accelerator-ad4af911-5bcd-47c5-a554-f35cea869472-reg.sock",
        "gpu.my-accelerator-Jk8-oymVURI-reg.sock",
        "dra-fw3rPc_ZxuWXsP7TYx-y9A-reg.sock",
    ],
)
def test_a_dead_driver_is_known_by_each_name_of_a_rolling_update(node, registered_as):
    for driver in ("a.example.com", "gpu.my-accelerator"):
        (folder := node.kubelet_root / "plugins" / driver).mkdir(parents=True)
        os.mknod(folder / "dra-ad4af911-5bcd-47c5-a554-f35cea869472.sock", stat.S_IFSOCK | 0o600)
    os.mknod(node.registry / registered_as, stat.S_IFSOCK | 0o600)  # too long a path to bind
    [found] = node.dpctl.json("plugins")["plugins"]
    assert (found["kind"], found["resource"], found["state"]) == ("dra", "gpu.my-accelerator", "stale")


def test_allocate_says_that_it_does_not_apply(node):
    node.plugins.append(driver := Driver(node.kubelet_root, node.root, None, DRIVER, {}).serve())
    assert "DRA driver" in node.dpctl.fails("allocate", "--socket", driver.registrar.name, "--dry-run")
    assert {name for name, _ in driver.calls} == {"GetInfo"}


@pytest.mark.parametrize(
    ("driver", "name", "attributes"),
    [
        ("gpu.nvidia.com", "gpu-3", {}),
        ("gpu.intel.com", "0000-19-00-0-0x56a0", {}),
        ("dra.net", "pci-0000-19-00-0", {}),
        (DRIVER, "any", {"uuid": {"string": gpu_uuid(1)}}),
        (DRIVER, "any", {"resource.kubernetes.io/pciBusID": {"string": "0000:19:00.0"}}),
    ],
)
def test_a_device_is_tied_to_its_hardware(driver, name, attributes):
    node = BuiltNode()
    node.host_devices = [host_gpu(0), host_gpu(1, number=DeviceNumber("c", 195, 3), device_nodes=("/dev/nvidia3",))]
    node.add_driver(driver)
    node.set_api(resource_slice(driver, {name: {"attributes": attributes}}))
    device = by_id(node.listed())[f"node1/{name}"]
    assert (device["index"], device["pci"]["address"], device["numa"]) == (1, "0000:19:00.0", [0])


def test_what_is_free_minds_generations_taints_counters_and_admin_access():
    def part(amount):
        return {"consumesCounters": [{"counterSet": "gpu", "counters": {"memory": {"value": amount}}}]}

    def holding(device, **more):
        results = [{"driver": DRIVER, "pool": "node1", "device": device, **more}]
        status = {"allocation": {"devices": {"results": results}}}
        return {"kind": "ResourceClaim", "metadata": {"namespace": "ml", "name": device}, "status": status}

    tainted = {"taints": [{"key": "xid", "effect": "NoSchedule"}]}
    devices = {"whole": part("80Gi"), "a": part("40Gi"), "b": part("40Gi"), "sick": tainted, "watched": {}}
    newest = resource_slice(DRIVER, devices, generation=2)
    newest["spec"]["sharedCounters"] = [{"name": "gpu", "counters": {"memory": {"value": "80Gi"}}}]
    node = BuiltNode()
    node.add_driver(DRIVER)
    node.set_api(resource_slice(DRIVER, {"old": {}}), newest, holding("a"), holding("watched", adminAccess=True))
    free = {name.removeprefix("node1/"): each["free"] for name, each in by_id(node.listed()).items()}
    assert free == {"whole": False, "a": False, "b": True, "sick": False, "watched": True}


def test_a_deleted_pod_keeps_its_claim_while_its_container_runs():
    node = BuiltNode()
    node.add_driver(DRIVER)
    node.add_claim("gpus", uid := node.add_pod("train", {"main": {}}), DRIVER, ["gpu-0"])
    node.delete_pod(uid)
    assert node.doctor()["grave"] == ["claim-not-released"]
    node.run_container(uid, {})
    assert node.doctor()["grave"] == []


@pytest.mark.parametrize(
    ("scenario", "codes"), [("dra", []), ("dead-driver", ["driver-down"]), ("stuck-claim", ["claim-unprepared"])]
)
def test_the_demo(scenario, codes):
    assert Dpctl().doctor("--scenario", scenario)["grave"] == codes


def test_the_api_server_is_asked_in_the_chosen_context_and_a_device_goes_by_its_own_name(node, tmp_path):
    dpctl = replay(node, tmp_path, "healthy")
    [device] = dpctl.json("describe", "device", "gpu-1", "--api", "--context", "lab")["devices"]
    assert device["id"] == "node1/gpu-1"
    assert node.cluster.calls and all(call.startswith("--context=lab get") for call in node.cluster.calls)
