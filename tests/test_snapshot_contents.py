"""What may be in a snapshot, and what must not come through --redact."""

import asyncio
import base64
import copy
import json
import random
import re

import pytest

import dpctl
from dpctl.actions.capture import capture
from dpctl.capture import Reading
from dpctl.checkpoint.claims import encode_dra_state
from dpctl.errors import Blocked, TooOld
from dpctl.judge.catalogue import all_sources
from dpctl.model.host import ContainerVariable
from dpctl.reading.aliases import Aliases
from dpctl.render.diagnosis import diagnosis_keys, diagnosis_sections
from dpctl.render.output import Output
from dpctl.snapshot.envelope import seal
from dpctl.snapshot.writing import encode_snapshot
from dpctl.subjects.containers.sources import CONTAINER_VARIABLES, PLUGIN_PODS
from dpctl.subjects.kubelet.redact import redact_state_file
from dpctl.subjects.kubelet.sources import ALLOCATABLE, POD_LOGS, POD_RESOURCES, state_file
from dpctl.subjects.pci.sources import HOST_DEVICES
from dpctl.subjects.plugins.sources import ALL_SAVED_LISTS, plugin_lists
from tests.harness.captures import BuiltNode
from tests.harness.machine import write_gpu
from tests.harness.running import PROJECT, RECORDINGS, Dpctl

SAVED = [PROJECT / "tests/snapshots/format-1.json", PROJECT / "tests/release/0.1.0/inputs/scripted.json"]
RELEASED = [
    path for path in sorted(PROJECT.glob("tests/release/*/inputs/*.json")) if '"Snapshot"' in path.read_text()[:200]
]
NOT_IN_FORMAT_1 = {"drivers", "handler-files", "nvidia", "nvidia-daemons", "runtime", "runtime-pods"}
NOT_IN_FORMAT_1 |= {"acs", "counters", "damage", "earlier-logs", "identities", "mig-places", "ports", "smi"}
NOT_IN_THE_FIRST_RELEASE = {
    "cgroup-version", "device-use", "dra-health", "kernel-log", "kubelet-log", "pci-tree", "plugin-pods",
    "running-containers", "versions",
}  # fmt: skip


CLAIM = {"ClaimUID": "u1", "ClaimName": "payroll", "Namespace": "finance", "PodUIDs": {"p1": {}}, "DriverState": {}}
DRA_FILE = encode_dra_state(json.dumps({"kind": "DRACheckpoint", "ClaimInfoStateList": [CLAIM]}))


def captured(path=SAVED[0]) -> dict:
    """In today's format."""
    copy = asyncio.run(dpctl.take_snapshot(dpctl.Settings(snapshot=str(path))))
    return json.loads(copy.data)["captured"]


def as_format_1(contents: dict) -> bytes:
    return seal(contents).replace(b'"format": 2', b'"format": 1', 1)


def diagnosed(data: bytes, **settings):
    return asyncio.run(dpctl.diagnose_node(dpctl.Settings(snapshot=data, **settings)))


def places(value, path=()):
    """The path to every value, with only the first few of a long map or list."""
    yield path
    if isinstance(value, dict | list):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        for key in keys if len(keys) < 20 or path == ("sources",) else keys[:3]:
            yield from places(value[key], (*path, key))


def with_value(whole, path, value):
    changed = parent = copy.deepcopy(whole)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return changed


@pytest.mark.parametrize("saved", SAVED, ids=lambda path: path.name)
@pytest.mark.parametrize("is_format_1", [True, False])
def test_any_wrong_value_gives_an_answer_or_a_named_error(saved, is_format_1):
    rng, refused = random.Random(1), 0
    wrong = [None, 7, 1.5, True, "", "nan", "\ud800", [], [7], {}, {"a": 7}]
    whole, sealed = (json.loads(saved.read_text())["captured"], as_format_1) if is_format_1 else (captured(saved), seal)
    for path in list(places(whole))[1:]:
        try:
            state, diagnosis = diagnosed(sealed(with_value(whole, path, rng.choice(wrong))), direct=True)
        except dpctl.DpctlError:
            refused += 1
            continue
        assert json.dumps(diagnosis_keys(diagnosis))
        assert diagnosis_sections(state.name, diagnosis, Output())
    assert refused > 50


def test_a_wrong_type_is_named(tmp_path):
    (tmp_path / "bad.json").write_bytes(seal(with_value(captured(), ("sources", "sockets", "kept", 0, "socket"), 7)))
    assert "sockets.kept[0].socket should be a string" in Dpctl().fails("list", "--from", tmp_path / "bad.json")


def test_a_source_that_a_snapshot_lacks_is_skipped_not_passed():
    whole = captured()
    del whole["sources"]["host-devices"]
    _, diagnosis = diagnosed(seal(whole))
    lacking = ("device-not-advertised", "this snapshot is too old for that")
    assert lacking in diagnosis.skipped
    assert (diagnosis.coverage.omissions, diagnosis.coverage.failures) == (("too-old",), ())


@pytest.mark.parametrize("saved", RELEASED, ids=lambda path: "-".join(path.parts[-3::2]))
def test_format_1_is_migrated_whole(saved):
    """Every reply and state file comes through byte for byte, and a copy in today's format answers alike."""
    then = json.loads(saved.read_text())["captured"]
    seen = asyncio.run(capture(dpctl.Settings(snapshot=str(saved)), [*all_sources(), ALL_SAVED_LISTS]))
    replies = {"list": seen[POD_RESOURCES].raw, "allocatable": seen[ALLOCATABLE].raw}
    for key, reply in replies.items():
        assert base64.b64encode(reply or b"").decode() == (then["kubelet"][key]["value"] or "")
    assert plugin_lists(seen).keys() == then["deviceLists"].keys()
    for kind, path in seen.paths.state_files.items():
        file = state_file(seen, kind)
        assert (file and file.data.decode()) == then["host"]["files"][path].get("text")
    unread = {name for name, each in seen.readings.items() if isinstance(each.error, TooOld)}
    assert unread - NOT_IN_FORMAT_1 == (set() if "parts" in then else NOT_IN_THE_FIRST_RELEASE)
    assert diagnosed(seal(captured(saved))) == diagnosed(saved.read_bytes())


def test_a_file_that_was_not_recorded_is_not_an_absent_one():
    whole = captured(RELEASED[-1])
    texts = whole["sources"]["host-devices"]["kept"]["texts"]
    path = next(path for path in texts if path.endswith("/class"))
    del texts[path]
    _, diagnosis = diagnosed(seal(whole))
    assert ("device-vanished", f"{path} is not in the snapshot") in diagnosis.skipped


def test_a_file_that_cannot_be_read_is_not_an_absent_one(folder):
    node = BuiltNode(folder)
    write_gpu(folder / "proc/driver", folder / "sys/bus/pci/devices", 0)
    (path,) = folder.glob("sys/bus/pci/devices/*/numa_node")
    path.unlink()
    assert node.capture()[HOST_DEVICES].value.devices[0].numa is None
    path.mkdir()
    assert "numa_node is not a regular file" in node.capture()[HOST_DEVICES].error.cause


def redacted_copy(node: BuiltNode) -> dict:
    return json.loads(encode_snapshot(node.capture(), all_sources(), redact=True))["captured"]


def test_a_containers_variable_that_names_no_device_is_replaced():
    node = BuiltNode()
    node.readings[CONTAINER_VARIABLES] = Reading((ContainerVariable("uid", "main", "A_VISIBLE_DEVICES", "hunter2"),))
    entry = redacted_copy(node)["sources"]["container-variables"]
    assert [each["value"] for each in entry["kept"]] == ["<redacted>"]


async def test_what_no_source_reads_does_not_come_through():
    whole = json.loads(SAVED[0].read_text())["captured"] | {"future": "hunter2"}
    whole["host"]["files"]["/proc/1/environ"] = {"text": "hunter2"}
    whole["host"]["texts"]["/dev/kmsg"] = "hunter2"
    whole["config"]["value"]["values"]["token"] = "hunter2"
    assert b"hunter2" not in (await dpctl.take_snapshot(dpctl.Settings(snapshot=as_format_1(whole)), redact=True)).data


def test_a_pod_that_is_named_as_unconfirmed_is_renamed_too():
    node = BuiltNode()
    node.add_pod("payroll", {"main": {}})
    node.context["unconfirmed"] = frozenset({("allocation-broken", "default/payroll")})
    assert redacted_copy(node)["unconfirmed"] == [["allocation-broken", "default/pod-1"]]


def redacted(data: bytes) -> bytes:
    return redact_state_file(data, "f", Aliases("node1", []))


def test_no_damage_to_one_byte_lets_a_claims_name_through():
    for at in range(len(DRA_FILE)):
        for data in (DRA_FILE[:at], *(DRA_FILE[:at] + byte + DRA_FILE[at + 1 :] for byte in (b"`", b'"', b""))):
            assert not re.search(b"payro|yroll|finan|nance", redacted(data)), data


def test_text_around_a_file_and_values_under_unknown_keys_do_not_come_through():
    plain = (RECORDINGS / "1.34.3/busy/cpu_manager_state").read_bytes()
    for data in (b"payroll$ cat file\n" + plain, b'{"note":{"payroll":["finance"]},' + plain[1:]):
        (before,), (after,) = dpctl.read_state_files(data), dpctl.read_state_files(redacted(data))
        assert not re.search(b"payroll|finance", redacted(data))
        assert (after.contents, after.plain, len(after.unknown_keys)) == (
            before.contents,
            before.plain,
            len(before.unknown_keys),
        )


def test_real_files_keep_their_meaning():
    paths = [path for path in RECORDINGS.rglob("*") if path.name.endswith(("_state", "_checkpoint"))]
    assert len(paths) > 30
    for path in paths:
        (before,), (after,) = (
            dpctl.read_state_files(path.read_bytes()),
            dpctl.read_state_files(redacted(path.read_bytes())),
        )
        assert after.contents.checksum.valid == before.contents.checksum.valid, path
        assert (after.unknown_keys, len(after.contents.entries)) == (
            before.unknown_keys,
            len(before.contents.entries),
        ), path
        if before.contents.type in ("cpu", "memory"):
            assert redacted(path.read_bytes()) == path.read_bytes(), path


@pytest.mark.parametrize(
    ("source", "path"),
    [
        (CONTAINER_VARIABLES, "/proc/8/environ"),
        (POD_LOGS, "/var/log/pods/a_payroll_u"),
        (PLUGIN_PODS, "/var/log/pods/a_payroll_u/main/0.log"),
    ],
)
def test_a_blocked_read_stays_a_fault(source, path):
    node = BuiltNode()
    node.readings[source] = Reading(error=Blocked.after(path, 5))
    error = redacted_copy(node)["sources"][source.name]["error"]
    assert error["error"] == "Blocked"
    assert "payroll" not in str(error)
