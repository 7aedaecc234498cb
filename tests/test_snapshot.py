import json
import os
import re
import shutil
import textwrap

import pytest

from dpctl.checkpoint.claims import encode_dra_state
from dpctl.snapshot.envelope import seal
from tests.harness.machine import gpu_uuid, write_gpu
from tests.harness.running import PROJECT, RECORDINGS, Dpctl
from tests.harness.snapshots import answers, everything_in
from tests.harness.wire import device, env, field

GPU = "example.com/gpu"
SECRET = "hunter2-is-the-password"
FORMAT_1 = PROJECT / "tests/snapshots/format-1.json"
anywhere = Dpctl()


@pytest.fixture
def busy(node):
    for number in range(4):
        write_gpu(node.root / "proc/driver", node.root / "sys/bus/pci/devices", number)
    plugin = node.add_plugin(GPU, {gpu_uuid(n): [n // 2] for n in range(3)}, socket="gpu.sock")
    response = env("TOKEN", SECRET) + device("/dev/gone") + field(4, field(1, "note") + field(2, SECRET))
    node.add_pod(
        "payroll",
        {"main": {GPU: [gpu_uuid(0)]}},
        namespace="finance",
        uid="uid-1",
        response=response + field(5, field(1, "a.com/b=c")),
    )
    devices = [{"name": "c", "containerEdits": {"env": [SECRET]}}]
    node.write("etc/cdi/a.json", json.dumps({"cdiVersion": "0.5.0", "kind": "a.com/b", "devices": devices}))
    node.write("var/lib/kubelet/config.yaml", "topologyManagerPolicy: restricted\ntlsPrivateKeyFile: /private/key\n")
    node.stale_socket(node.plugin_dir / "old.sock")
    return plugin


def take(node, tmp_path, *options):
    node.dpctl("snapshot", tmp_path / "node.json", *options)
    return tmp_path / "node.json"


@pytest.mark.parametrize("trouble", ["none", "kubelet down", "damaged checkpoint", "no sysfs"])
def test_every_answer_is_the_nodes_own(node, busy, tmp_path, trouble):
    if trouble == "kubelet down":
        node.stop_kubelet()
    elif trouble == "damaged checkpoint":
        node.checkpoint_path.write_bytes(node.checkpoint_path.read_bytes()[:200] + b"\xff\0")
    elif trouble == "no sysfs":
        shutil.rmtree(node.root / "sys")
    live, saved = answers(node.dpctl), take(node, tmp_path)
    shutil.rmtree(node.root / "var")
    assert answers(anywhere, "--from", saved) == live
    assert live["doctor"][1]["findings"] and saved.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("version", ["1.17.5", "1.22.4", "1.34.3"])
def test_replies_of_other_releases(node, tmp_path, version):
    node.replay(version)
    questions = ("list", "topology", "checkpoint inspect")
    assert answers(anywhere, "--from", take(node, tmp_path), questions=questions) == answers(
        node.dpctl, questions=questions
    )


def test_lists_are_saved_only_with_direct_and_used_only_with_it(node, tmp_path):
    plugin = node.add_plugin(GPU, {"gpu0": [0], "gpu1": []})
    questions = ("list", "doctor", "list --direct", "doctor --direct", f"list --socket {plugin.socket.name}")
    assert "with --direct" in anywhere("list", "--direct", "--from", take(node, tmp_path), exits=3).stderr
    assert plugin.streams == 0
    assert answers(anywhere, "--from", take(node, tmp_path, "--direct"), questions=questions) == answers(
        node.dpctl, questions=questions
    )


def test_it_keeps_replies_whole_and_leaves_the_rest_of_the_configuration_out(node, busy, tmp_path):
    node.replies["v1.List"] += field(99, "a field of the future")
    held = everything_in(take(node, tmp_path).read_bytes())
    assert b"a field of the future" in held and SECRET.encode() in held and b"/private/key" not in held
    assert "can be sensitive" in node.dpctl("snapshot", "-").stderr


@pytest.mark.parametrize(
    "edit",
    [
        lambda data: data,
        lambda data: data.replace(b'"Checksum":', b'"Checksum":1'),
        lambda data: data[: data.index(b"RegisteredDevices") - 9],
        lambda data: data.replace(b"AllocResp", b"AllocRasp"),
        lambda data: json.dumps(json.loads(data), indent=2).encode("utf-16"),
        lambda data: "\n".join(textwrap.wrap(data.decode(), 40)).encode(),
    ],
    ids=["valid", "wrong checksum", "cut", "misspelt key", "utf-16", "wrapped"],
)
def test_redacting_removes_secrets_and_names_and_keeps_verdicts(node, busy, tmp_path, edit):
    def verdicts(saved):
        verify, doctor = answers(anywhere, "--from", saved, questions=("checkpoint verify", "doctor")).values()
        files = [(each["accepted"], (each["checksum"] or {}).get("valid")) for each in verify[1]["files"]]
        return files, [finding["code"] for finding in doctor[1]["findings"]]

    node.checkpoint_path.write_bytes(edit(node.checkpoint_path.read_bytes()))
    whole, redacted = take(node, tmp_path), tmp_path / "public.json"
    anywhere("snapshot", redacted, "--redact", "--from", whole)
    for data in (redacted.read_bytes(), node.dpctl("snapshot", "-", "--redact").stdout.encode()):
        assert not re.search(b"hunter2|password|payroll|finance", everything_in(data.replace(b"\\n", b"")))
    assert verdicts(redacted) == verdicts(whole)
    assert anywhere.json("list", "--from", redacted)["devices"][0]["holders"][0]["pod"] == "pod-1"


def test_redacting_renames_claims_and_signs_the_file_again(node, tmp_path):
    claim = {"ClaimUID": "u", "ClaimName": "payroll-gpu", "Namespace": "finance", "PodUIDs": {}, "DriverState": {}}
    node.write(
        "var/lib/kubelet/dra_manager_state",
        encode_dra_state(json.dumps({"kind": "DRACheckpoint", "ClaimInfoStateList": [claim]})),
    )
    (file,) = anywhere.json("checkpoint", "inspect", "--from", take(node, tmp_path, "--redact"))["files"]
    assert file["checksum"]["valid"] and (file["entries"][0]["name"], file["entries"][0]["namespace"]) == (
        "claim-1",
        "namespace-1",
    )


def test_format_1_opens_for_good():
    """The answers that it gave when it was taken, on kubelet 1.34.3. Later releases may add keys."""

    def has_all_of(now, then):
        if isinstance(then, dict):
            return all(key in now and has_all_of(now[key], value) for key, value in then.items())
        return len(now) == len(then) and all(map(has_all_of, now, then)) if isinstance(then, list) else now == then

    expected = json.loads(FORMAT_1.with_name("format-1.answers.json").read_text())
    for question, answer in answers(anywhere, "--from", FORMAT_1, questions=expected).items():
        assert has_all_of(answer, expected[question]), question


@pytest.mark.parametrize(
    "form",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: json.dumps(json.loads(text), sort_keys=True).encode(),
        lambda text: (
            f"$ kubectl exec x -- dpctl snapshot -\nwarning: it holds pod names\n```json\n{text}```\n$ ".encode()
        ),
    ],
)
def test_forms(tmp_path, form):
    (tmp_path / "copy").write_bytes(form(FORMAT_1.read_text()))
    assert anywhere.json("list", "--from", tmp_path / "copy") == anywhere.json(
        "list", "--from", "-", input=FORMAT_1.read_text()
    )


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text[: len(text) // 2], "is damaged: it is cut short"),
        (lambda text: text.replace("node1", "node2"), "do not match its digest"),
        (lambda text: text.replace('"format": 1', '"format": 3'), "format 3, newer than format 2"),
        (lambda text: text + text, "more than one snapshot"),
        (lambda text: (RECORDINGS / "1.34.3/busy/cpu_manager_state").read_text(), "not a dpctl snapshot"),
        (lambda text: '{"apiVersion": "dpctl/v1", "kind": "DeviceList"}', "not a dpctl snapshot"),
        (lambda text: seal({"kubelet": 1}).decode(), "a part is missing"),
        (lambda text: '{"kind":' + "[" * 100_000, "nests deeper"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, damage, words):
    (tmp_path / "bad.json").write_text(damage(FORMAT_1.read_text()))
    message = anywhere.fails("doctor", "--from", tmp_path / "bad.json")
    assert words in message and "bad.json" in message


@pytest.mark.parametrize(
    "command", ["watch", "allocate gpu --dry-run", "checkpoint repair --write", "list --host-root /tmp", "list --demo"]
)
def test_what_needs_a_live_node(command):
    anywhere.fails(*command.split(), "--from", FORMAT_1, exits=2)


def test_a_failed_write_leaves_the_old_file(node, busy, tmp_path):
    old = take(node, tmp_path).rename(tmp_path / "node.json").read_text()
    limited = Dpctl(lambda *argv: ["prlimit", "--fsize=1000", *argv], ["--host-root", node.root])
    assert "cannot write" in limited.fails("snapshot", tmp_path / "node.json")
    assert os.listdir(tmp_path) == ["node.json"] and (tmp_path / "node.json").read_text() == old
    assert "state files" in node.dpctl.fails("snapshot", node.checkpoint_path, exits=2)
