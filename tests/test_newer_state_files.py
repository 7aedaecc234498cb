"""The CPU and memory files of kubelets 1.35 to 1.37. The expected answers come from reading their source."""

import json

import pytest

from dpctl import read_state_files
from dpctl.checkpoint.memory_ledger import released
from dpctl.reading.aliases import Aliases
from dpctl.subjects.kubelet.redact import redact_state_file
from tests.harness.newer_state import (
    GIB,
    as_1_35,
    as_1_36_with_gate,
    as_1_37,
    compact,
    cpu_state,
    memory_state,
    signed_data,
)
from tests.harness.real_node import PINNING

GATE_ON = {"featureGates": {"PodLevelResourceManagers": True}}
UNSUPPORTED = [("format-unsupported", "exit")]
BASELINES = {"baselines": {"solo": {"main": {"baseline": "1"}}}}


class StoppedNode:
    """A node with one state file, and its kubelet down. A `version` of None is unknown."""

    def __init__(self, node, kind):
        self.node, self.kind = node, kind
        self.state = cpu_state if kind == "cpu" else memory_state
        self.no_policy = "none" if kind == "cpu" else "None"
        self.path = node.kubelet_root / f"{kind}_manager_state"
        node.stop_kubelet()

    def prepare(self, document, config=None):
        self.path.write_text(compact(document))
        self.node.write("var/lib/kubelet/config.yaml", json.dumps({"featureGates": {}} | PINNING | (config or {})))

    def command(self, name, version):
        return ["checkpoint", name, self.path, *(["--kubelet-version", version] if version else [])]

    def verify(self, version, if_accepted=0):
        result = self.node.dpctl.run(*self.command("verify", version), "-o", "json")
        found = json.loads(result.stdout)
        assert result.returncode == (if_accepted if found["files"][0]["accepted"] else 1)
        return found

    def problems(self, version):
        return [(each["code"], each["effect"]) for each in self.verify(version)["files"][0]["problems"]]

    def repaired(self, version, *options):
        self.node.dpctl(*self.command("repair", version), *options, "--write")
        return json.loads(self.path.read_text())

    def redact(self):
        redacted = redact_state_file(self.path.read_bytes(), "f", Aliases("node1", []))
        assert b"payroll" not in redacted and b"finan" not in redacted
        self.path.write_bytes(redacted)

    def refusal(self, version, *options):
        before = self.path.read_bytes()
        said = self.node.dpctl.fails(*self.command("repair", version), *options, "--write")
        assert self.path.read_bytes() == before
        return " ".join(said.split())


@pytest.fixture(params=["cpu", "memory"])
def stopped(node, request):
    return StoppedNode(node, request.param)


def cut_data(document):
    return document | {"data": document["data"][:-30]}


@pytest.mark.parametrize(
    ("written", "pod_level", "version", "config", "expected"),
    [
        (as_1_35, False, "1.35", None, []),
        (as_1_35, False, "1.36", GATE_ON, []),
        (as_1_35, False, "1.37", None, []),
        (as_1_36_with_gate, False, "1.35", GATE_ON, UNSUPPORTED),
        (as_1_36_with_gate, False, "1.36", None, UNSUPPORTED),
        (as_1_36_with_gate, False, "1.37", None, []),
        (as_1_36_with_gate, True, "1.36", GATE_ON, []),
        (as_1_36_with_gate, True, "1.36", {"featureGates": {"AllAlpha": True}}, []),
        (as_1_36_with_gate, True, "1.36", None, UNSUPPORTED),
        (as_1_36_with_gate, True, "1.37", GATE_ON, []),
        (as_1_36_with_gate, True, "1.37", None, UNSUPPORTED),
        (as_1_37, False, "1.34", None, []),
        (as_1_37, False, "1.37", None, []),
        (as_1_37, True, "1.36", GATE_ON, UNSUPPORTED),
        (as_1_37, True, "1.37", GATE_ON, []),
        (as_1_37, True, "1.37", None, UNSUPPORTED),
    ],
)
def test_which_kubelet_reads_which_format(stopped, written, pod_level, version, config, expected):
    stopped.prepare(written(stopped.state(pod_level=pod_level)), config)
    found = stopped.verify(version)
    assert [(each["code"], each["effect"]) for each in found["files"][0]["problems"]] == expected
    assert found["files"][0]["checksum"]["valid"] and found["skipped"] == []


@pytest.mark.parametrize("version", ["1.37", None])
def test_files_on_which_1_37_exits(stopped, version):
    good = as_1_37(stopped.state())
    for document, code in [
        (good | {"dataChecksum": 1}, "checksum-wrong"),
        (good | {"dataChecksum": 0}, "checksum-wrong"),
        (cut_data(good), "unreadable"),
        (good | signed_data(good["data"][:-30]), "unreadable"),
        (good | {"data": ""}, "unreadable"),
    ]:
        stopped.prepare(document)
        assert stopped.problems(version) == [(code, "exit")]
    stopped.prepare(good | {"policyName": stopped.no_policy}, {f"{stopped.kind}ManagerPolicy": stopped.no_policy})
    assert stopped.problems(version) == [("copies-differ", "none"), ("policy-mismatch", "exit")]


def test_each_kubelet_minds_only_the_copy_that_it_reads(stopped):
    good = as_1_37(stopped.state())
    stopped.prepare(good | {"checksum": 1})
    assert stopped.problems("1.37") == [("other-checksum-wrong", "none")]
    assert stopped.problems("1.36") == [("checksum-wrong", "exit")]
    assert stopped.repaired("1.37") == good
    stopped.prepare(good | {"dataChecksum": 1})
    assert stopped.problems("1.36") == [("other-checksum-wrong", "none")]
    assert stopped.repaired("1.37") == good
    stopped.prepare(good | as_1_35(stopped.state() | {"policyName": stopped.no_policy}))
    assert stopped.problems("1.37") == [("copies-differ", "none")]
    assert stopped.problems("1.36") == [("copies-differ", "none"), ("policy-mismatch", "exit")]


def test_a_cut_data_string_is_not_made_up_and_the_advice_works(stopped):
    stopped.prepare(cut_data(as_1_37(stopped.state())))
    assert stopped.problems("1.36") == [("copies-differ", "none")]
    assert "the top-level keys are shown" in stopped.node.dpctl("checkpoint", "inspect", stopped.path, exits=1).stdout
    assert "delete the keys data and dataChecksum" in stopped.refusal("1.37")
    stopped.prepare(as_1_35(stopped.state()) | {"data": "", "dataChecksum": 0})
    assert stopped.problems("1.37") == []


def test_a_data_string_alone_is_enough_for_1_37(stopped):
    stopped.prepare(signed_data(compact(stopped.state())))
    assert stopped.verify("1.37")["files"][0]["accepted"]
    assert not stopped.verify("1.36")["files"][0]["accepted"]


def test_an_unknown_version_is_taken_as_the_writers_but_converts_nothing(stopped):
    stopped.prepare(as_1_36_with_gate(stopped.state()))
    assert stopped.problems(None) == UNSUPPORTED
    assert "--kubelet-version" in stopped.refusal(None)


def test_an_unknown_gate_and_a_kubelet_beyond_1_37_are_said(stopped):
    stopped.prepare(as_1_36_with_gate(stopped.state()))
    assert "rules of 1.37" in stopped.verify("1.38")["skipped"][0]["why"]
    (stopped.node.kubelet_root / "config.yaml").unlink()
    assert "PodLevelResourceManagers" in stopped.verify("1.36", if_accepted=3)["skipped"][0]["why"]


@pytest.mark.parametrize(("written", "version"), [(as_1_36_with_gate, "1.36"), (as_1_37, "1.37")])
def test_dropping_a_pod_returns_its_share_once(stopped, written, version):
    stopped.prepare(written(stopped.state(pod_level=True)), GATE_ON)
    assert stopped.repaired(version, "--drop-pod", "whole") == written(stopped.state())
    stopped.prepare(written(stopped.state(pod_level=True)), GATE_ON)
    stopped.repaired(version, "--drop-pod", "solo")
    (file,) = stopped.verify(version)["files"]
    assert [(each["podUID"], each["container"]) for each in file["entries"]] == [("whole", "main"), ("whole", None)]
    assert file["problems"] == []


def test_a_departed_pods_memory_is_released_once():
    busy, after = (
        read_state_files(compact(as_1_37(memory_state(pod_level=pod_level))).encode())[0].contents
        for pod_level in (True, False)
    )
    assert released(busy.nodes, (entry for entry in busy.entries if entry.pod_uid == "whole")) == after.nodes


@pytest.mark.parametrize("version", ["1.35", "1.36"])
def test_the_gated_format_is_converted_back_once_no_pod_needs_it(stopped, version):
    stopped.prepare(as_1_36_with_gate(stopped.state(pod_level=True)))
    assert "--drop-pod whole" in stopped.refusal(version)
    assert stopped.repaired(version, "--drop-pod", "whole") == as_1_35(stopped.state())


def test_a_downgrade_keeps_pod_level_entries_where_the_gate_is_on(stopped):
    state = stopped.state(pod_level=True)
    stopped.prepare(as_1_37(state), GATE_ON)
    assert "--drop-pod whole" in stopped.refusal("1.35")
    assert stopped.repaired("1.36") == as_1_36_with_gate(state)


@pytest.mark.parametrize(("written", "version"), [(as_1_36_with_gate, "1.36"), (as_1_37, "1.37")])
def test_a_change_of_memory_totals_is_followed(node, written, version):
    stopped = StoppedNode(node, "memory")
    stopped.prepare(written(memory_state(pod_level=True, total=16 * GIB + 4096)), GATE_ON)
    assert set(stopped.problems(version)) == {("memory-changed", "exit")}
    assert stopped.repaired(version) == written(memory_state(pod_level=True))


def test_pod_level_memory_without_a_container_stops_the_kubelet(node):
    stopped, state = StoppedNode(node, "memory"), memory_state(pod_level=True)
    del state["entries"]["whole"]
    stopped.prepare(as_1_37(state), GATE_ON)
    assert stopped.problems("1.37") == [("memory-inconsistent", "exit")]
    assert stopped.repaired("1.37", "--drop-pod", "whole") == as_1_37(memory_state())


def test_ignored_pod_level_cpus_do_no_harm_if_containers_have_them_all(node):
    stopped, state = StoppedNode(node, "cpu"), cpu_state(pod_level=True)
    state["entries"]["whole"]["side"] = "3,11"
    stopped.prepare(as_1_37(state))
    assert stopped.problems("1.37") == stopped.problems("1.34") == []


def test_an_unknown_key_in_data_is_named_and_kept(stopped):
    stopped.prepare(as_1_37(stopped.state(pod_level=True) | BASELINES), GATE_ON)
    found = stopped.verify("1.37")
    assert found["files"][0]["problems"] == [] and "data.baselines" in found["skipped"][0]["why"]
    assert "data.baselines, which names pod solo" in stopped.refusal("1.37", "--drop-pod", "solo")
    assert "would lose it" in stopped.refusal("1.36")
    assert stopped.repaired("1.37", "--drop-pod", "whole") == as_1_37(stopped.state() | BASELINES)


def test_an_unknown_key_that_is_nested_or_unsigned_stops_a_repair(stopped):
    state = stopped.state(pod_level=True)
    stopped.prepare(as_1_37(state | BASELINES) | {"dataChecksum": 1}, GATE_ON)
    assert "does not know the key data.baselines" in stopped.refusal("1.37")
    state["podEntries"]["whole"]["weight"] = 2
    stopped.prepare(as_1_37(state), GATE_ON)
    assert "weight, and a repair would lose it" in stopped.refusal("1.37", "--drop-pod", "solo")


def test_inspect_shows_the_data_string(stopped):
    stopped.prepare(as_1_37(stopped.state(pod_level=True)) | {"policyName": "edited"})
    (file,) = stopped.node.dpctl.json("checkpoint", "inspect", stopped.path)["files"]
    assert file["policy"].lower() == "static" and file["checksum"]["valid"]
    shown = stopped.node.dpctl("checkpoint", "inspect", stopped.path).stdout
    assert "whole/*" in shown and "differ from it" in shown


def test_diff_sees_both_copies_and_unknown_keys(stopped):
    def changed(document):
        other = stopped.node.write("other", compact(document))
        changes = stopped.node.dpctl.json("checkpoint", "diff", stopped.path, other, exits=1)["changes"]
        return [(each["subject"], each["field"]) for each in changes]

    good = as_1_37(stopped.state())
    stopped.prepare(good)
    assert changed(good | {"policyName": "edited"}) == [("file", "top-level policy")]
    assert changed(good | signed_data(compact(stopped.state() | {"policyName": "edited"}))) == [("file", "policy")]
    assert changed(as_1_37(stopped.state() | BASELINES)) == [("data.baselines", "value")]


def test_redaction_hides_unknown_values_and_keeps_the_verdict(stopped):
    secret = as_1_37(stopped.state(pod_level=True) | {"note": {"payroll": "finance"}})
    for document in (
        secret,
        secret | {"dataChecksum": 1},
        secret | {"checksum": 1},
        secret | {"data": secret["data"][:-3]},
        secret | as_1_35(stopped.state() | {"policyName": "payroll"}),
        secret | signed_data(compact(stopped.state())),
        as_1_36_with_gate(stopped.state(pod_level=True)),
    ):
        stopped.prepare(document, GATE_ON)
        before = stopped.problems("1.37"), stopped.problems("1.36")
        stopped.redact()
        assert stopped.problems("1.37") == before[0]
        assert stopped.problems("1.36") == before[1]
    stopped.prepare(secret | signed_data(secret["data"][:-3]), GATE_ON)
    stopped.redact()
    assert stopped.problems("1.37") == [("unreadable", "exit")]
