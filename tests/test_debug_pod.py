"""What a real cluster does not do on demand: a stream that breaks, and statuses that only a sick node gives."""

import io
import json
import zipfile

import pytest

from dpctl.fleet.debug_pod import DebugPod, is_abandoned
from dpctl.fleet.program import packed_program
from dpctl.subjects.api.read.lists import _Items
from tests.harness.fake_cluster import FAILED, FakeCluster
from tests.harness.workstation import on_a_mac

POD = DebugPod(image="python:3", namespace="ops", lifetime=200)
# Runs the pod's command here, with a folder in the place of its volume. The first BREAKS deliveries are cut short.
IN_THE_POD = """
mkdir -p program; echo >> execs
for word in "$@"; do
    shift; case "$word" in /dpctl) word=program ;; '{{'*) word='{{}}' ;; esac; set -- "$@" "$word"
done
if [ $(wc -l < execs) -le {breaks} ]; then head -c 99999 | "$@"; else DPCTL_HOST_ROOT={root} "$@"; fi || {{ {failed}; }}
"""


@pytest.fixture
def cluster(tmp_path):
    own = FakeCluster(tmp_path / "bin")
    own.add_node("n1", None)
    status = {"containerStatuses": [{"state": {"running": {}}}]}
    (own.folder / "debug-pod.json").write_text(json.dumps({"metadata": {"name": "it"}, "status": status}))
    return own


def verbs(cluster) -> list[str]:
    return [call.split()[0] for call in cluster.calls if not call.startswith("get")]


@pytest.mark.parametrize("breaks", [1, 2])
def test_what_arrives_damaged_is_sent_once_more(cluster, node, breaks):
    node.add_plugin("example.com/gpu", {"gpu0": [0]})
    (cluster.folder / "dpctl").write_text(IN_THE_POD.format(breaks=breaks, root=node.root, failed=FAILED))
    cluster.write()
    result = on_a_mac(PATH=cluster.path)("list", "--node", "n1", "--debug-pod", exits=0 if breaks == 1 else 3)
    assert "gpu0" in result.stdout if breaks == 1 else "sent to the pod twice" in result.stderr
    assert verbs(cluster) == ["create", "create", *["exec"] * (4 - breaks), "delete"]
    spec = json.loads((cluster.folder / "created.json").read_text())["spec"]
    assert spec["containers"][0]["image"] == "python:3.13-slim" and "priorityClassName" not in spec


def test_no_pod_is_made_for_a_node_that_cannot_run_one(cluster):
    cluster.add_node("silent", None, ready="Unknown")
    cluster.add_node("windows", None, labels={"kubernetes.io/os": "windows"})
    said = cluster.dpctl("doctor", "--node", "silent,windows", "--debug-pod", exits=3).stderr
    assert "silent: its kubelet has stopped reporting" in said and "no Linux machines: windows" in said
    assert not (cluster.folder / "created.json").exists()


def test_the_program_is_pure_source():
    names = zipfile.ZipFile(io.BytesIO(packed_program())).namelist()
    assert {"__main__.py", "grpclib/client.py", "asyncinotify/__init__.py"} <= set(names)
    assert all(name.endswith((".py", "METADATA")) for name in names)


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (
            {"phase": "Failed", "reason": "Evicted", "message": "The node had condition: [DiskPressure]."},
            "DiskPressure",
        ),
        ({"phase": "Failed", "reason": "OutOfpods"}, "refused the pod (OutOfpods)"),
        ({"containerStatuses": [{"state": {"waiting": {"reason": "RunContainerError", "message": "hook"}}}]}, "hook"),
        ({"containerStatuses": [{"state": {"terminated": {"message": "exec format error"}}}]}, "exec format error"),
    ],
)
def test_a_pod_that_will_never_run_has_its_cause(status, cause):
    assert cause in POD.failure({"status": status}).cause
    assert (
        POD.failure({"status": {"containerStatuses": [{"state": {"waiting": {"reason": "ContainerCreating"}}}]}})
        is None
    )


@pytest.mark.parametrize(
    ("name", "phase", "now", "abandoned"),
    [
        ("dpctl-debug-1", "Running", "00:03:00", False),
        ("dpctl-debug-1", "Failed", "00:00:05", False),
        ("dpctl-debug-1", "Succeeded", "00:00:40", True),
        ("dpctl-debug-1", "Pending", "00:10:00", True),
        ("someones", "Succeeded", "00:10:00", False),
    ],
)
def test_only_a_pod_that_no_run_can_be_using_is_swept(name, phase, now, abandoned):
    metadata = {"name": name, "creationTimestamp": "2026-01-01T00:00:00Z"}
    pod = {"metadata": metadata, "spec": {"activeDeadlineSeconds": 200}, "status": {"phase": phase}}
    assert is_abandoned(pod, f"2026-01-01T{now}Z") is abandoned


@pytest.mark.parametrize("size", [1, 7, 9999])
def test_a_list_reads_the_same_however_it_arrives(size):
    items = [{"metadata": {"name": f"é{n}"}, "items": ["]"]} for n in range(3)]
    data = json.dumps({"apiVersion": "v1", "items": items, "kind": "List"}, indent=4, ensure_ascii=False).encode()
    for given, is_whole in ((data, True), (data[:-30], False), (b"Hello\n" + data, False)):
        reader = _Items((taken := []).append)
        for start in range(0, len(given), size):
            reader.feed(given[start : start + size])
        assert reader.finish() is is_whole and (taken == items or not is_whole)
