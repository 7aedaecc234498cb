"""What a snapshot must not hold, and which files it may replace. Each secret is planted, and sought in base64 too."""

import json

import pytest

from dpctl.reading.aliases import Aliases
from tests.harness.captures import resource_slice
from tests.harness.fake_cluster import FakeCluster
from tests.harness.machine import gpu_uuid
from tests.harness.running import Dpctl
from tests.harness.snapshots import everything_in


@pytest.fixture
def cluster(tmp_path):
    cluster = FakeCluster(tmp_path / "bin")
    Dpctl()("snapshot", cluster.folder / "saved.json", "--scenario", "uninvited-user")
    return cluster


def ended(name: str, reason: str, message: str) -> dict:
    return {"name": name, "state": {"terminated": {"reason": reason, "message": message}}}


def test_no_file_has_a_tenants_output_or_claims_of_other_nodes(cluster):
    cluster.add_node("n1", "cat saved.json")
    statuses = [ended("a", "Error", "CANARY in a log"), ended("b", "StartError", "nvidia-container-cli: mount error")]
    spec = {"nodeName": "n1", "resourceClaims": [{"name": "gpu", "resourceClaimName": "own-claim"}]}
    web = {"name": "web", "namespace": "shop", "uid": "u"}
    cluster.objects["pods"] = [{"metadata": web, "spec": spec, "status": {"containerStatuses": statuses}}]
    cluster.objects["events"] = [{"involvedObject": web, "reason": "Unhealthy", "message": "probe failed: CANARY"}]
    for kind in ("resourceclaims", "resourceclaimtemplates"):
        cluster.objects[kind] = [{"metadata": {"name": name, "namespace": "shop"}} for name in ("CANARY", "own-claim")]
    found = everything_in(cluster.dpctl("snapshot", "-", "--node", "n1").stdout.encode())
    assert b"CANARY" not in found and b"mount error" in found and b"Unhealthy" in found
    assert [each["metadata"]["name"] for each in api_objects_in(cluster)["resourceclaims"]] == ["own-claim"]


def api_objects_in(cluster, *options) -> dict:
    saved = json.loads(cluster.dpctl("snapshot", "-", "--node", "n1", *options).stdout)
    return saved["captured"]["sources"]["api"]["kept"]["objects"]


def test_redacting_removes_labels_taints_processes_and_serial_numbers(cluster):
    taint = {"key": "CANARY", "value": "CANARY", "effect": "NoSchedule"}
    cluster.add_node("n1", "cat saved.json", labels={"customer": "CANARY", "CANARY": ""}, spec={"taints": [taint]})
    attributes = {name: {"string": "CANARY"} for name in ("serialNumber", "dra.net/mac", "dra.net/ipv4")}
    offered = resource_slice(
        "dra.net", {"eth1": {"attributes": attributes | {"pciAddress": {"string": "0000:05:00.0"}}}}
    )
    offered["spec"]["nodeName"] = "n1"
    cluster.objects["resourceslices"] = [offered]
    cluster.objects["deviceclasses"] = [{"metadata": {"name": "CANARY"}}]
    cluster.objects["devicetaintrules"] = [
        {"metadata": {"name": "CANARY"}, "spec": {"deviceSelector": {}, "taint": taint}}
    ]
    whole, public = (cluster.dpctl("snapshot", "-", "--node", "n1", *more).stdout for more in ([], ["--redact"]))
    for secret in (b"CANARY", b"gpu_burn"):
        assert secret in everything_in(whole.encode()) and secret not in everything_in(public.encode())
    assert "0000:05:00.0" in public
    assert "does not tolerate" in Dpctl()("fit", "--request", "gpu=1", "--from", "-", input=public, exits=1).stdout


@pytest.mark.parametrize(
    ("name", "value", "stays"),
    [
        ("NVIDIA_VISIBLE_DEVICES", f"{gpu_uuid(0)},{gpu_uuid(1)}", True),
        ("NVIDIA_VISIBLE_DEVICES", "0,1", True),
        ("NVIDIA_VISIBLE_DEVICES", "void", True),
        ("PCIDEVICE_INTEL_COM_RDMA", "0000:3b:00.2", True),
        ("FPGA", "card-a", True),
        ("NVIDIA_VISIBLE_DEVICES", "0,hunter2", False),
        ("PIN", "123", False),
        ("TOKEN", gpu_uuid(0).removeprefix("GPU-"), False),
        ("LICENCE", "aHVudGVyMg==", False),
    ],
)
def test_a_variable_stays_only_if_it_holds_nothing_but_devices(name, value, stays):
    assert Aliases("node1", [], ["card-a"]).of_variable(name, value) == (value if stays else "<redacted>")


@pytest.mark.parametrize("scenario", ["broken-allocation", "lost-access", "uninvited-user", "xid", "stuck-claim"])
def test_the_redacted_copy_gives_the_same_findings(scenario):
    whole = Dpctl()("snapshot", "-", "--scenario", scenario).stdout
    public = Dpctl()("snapshot", "-", "--redact", "--from", "-", input=whole).stdout
    answers = (Dpctl().json("doctor", "--from", "-", input=each, exits=1)["findings"] for each in (whole, public))
    before, after = (sorted((each["code"], each["severity"]) for each in answer) for answer in answers)
    assert before == after


def test_only_an_earlier_snapshot_or_an_empty_file_is_replaced(cluster, tmp_path):
    copy = Dpctl(options=["--from", cluster.folder / "saved.json"])
    (job := tmp_path / "job.json").write_text('{"apiVersion": "batch/v1", "kind": "Job"}')
    (link := tmp_path / "link.json").symlink_to(job)
    for path in (job, link):
        assert "is not a snapshot" in copy.fails("snapshot", path)
    assert "Job" in job.read_text()
    job.write_text("")
    for _ in range(2):
        copy("snapshot", job)
    assert json.loads(job.read_text())["kind"] == "Snapshot"


def test_a_failed_nodes_old_file_passes_neither_for_a_new_nor_for_a_redacted_one(cluster, tmp_path):
    for name in ("n1", "n2"):
        cluster.add_node(name, "cat saved.json")
    cluster.dpctl("snapshot", out := tmp_path / "out", "--all-nodes")
    old = (out / "n2.json").read_text()
    (cluster.folder / "dpctl-n2").write_text("exit 1")
    assert "not redacted: n1.json, n2.json" in cluster.dpctl.fails("snapshot", out, "--all-nodes", "--redact")
    assert "n2.json.stale" in cluster.dpctl("snapshot", out, "--all-nodes", exits=3).stderr
    assert sorted(each.name for each in out.iterdir()) == ["n1.json", "n2.json.stale", "n2.unanswered"]
    assert (out / "n2.json.stale").read_text() == old
