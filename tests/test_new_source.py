"""A new source with two findings is one file and one line, and every command then shows it."""

import json
import shutil
import sys

import pytest

from tests.harness.machine import gpu_uuid, write_gpu
from tests.harness.running import PROJECT, Dpctl

GPU = "example.com/gpu"
FANS = '''
"""The GPUs' fans."""

from dataclasses import replace

from dpctl.judge.entry import ERROR, WARNING, Fault, code
from dpctl.reading.source import from_files
from dpctl.subjects.pci.sources import HOST_DEVICES


def read_fans(files, capture):
    folders = {each.id: f"/sys/bus/pci/devices/{each.pci.address}" for each in capture[HOST_DEVICES].required().devices}
    return {name: (files.text(f"{at}/fan_rpm"), files.text(f"{at}/fan_set_by")) for name, at in folders.items()}


def redact(record, aliases):
    pods = {path: aliases.of("pod", text) for path, text in record.texts.items() if text and path.endswith("_by")}
    return replace(record, texts=record.texts | pods)


FANS = from_files("fans", read_fans, after=[HOST_DEVICES], redact=redact)


@code("fan-stopped", ERROR, means="A fan stands.", remedy="Replace it.", rank=117, needs=[FANS], marks_device=True)
def fan_stopped(case):
    for name, (rpm, _) in case.capture[FANS].value.items():
        if rpm == "0":
            yield Fault(name, "its fan stands still", [], "Replace it.", devices=[name])


@code("fan-slow", WARNING, means="A fan is slow.", remedy="Reset it.", rank=117, needs=[FANS], marks_device=True)
def fan_slow(case):
    for name, (rpm, pod) in case.capture[FANS].value.items():
        if rpm and int(rpm) < 1000:
            yield Fault(name, f"{pod} has slowed its fan", [], "Reset it.", devices=[name])
'''


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """A copy of the package with that file and that line."""
    package = shutil.copytree(PROJECT / "dpctl", tmp_path_factory.mktemp("extended") / "dpctl")
    (package / "subjects/fans.py").write_text(FANS)
    index = package / "subjects/__init__.py"
    index.write_text(
        index.read_text().replace("MARKING_DEVICES = (\n", 'MARKING_DEVICES = (\n    "dpctl.subjects.fans",\n')
    )
    return lambda _, *argv: ["env", "-C", package.parent, sys.executable, "-m", "dpctl", *argv]


@pytest.fixture
def fans(node):
    """The first GPU's stands still, the second's is slow, the third's is well, and the fourth has none."""
    for number in range(4):
        write_gpu(node.root / "proc/driver", node.root / "sys/bus/pci/devices", number)
    node.add_plugin(GPU, {gpu_uuid(number): [0] for number in range(4)})
    folders = sorted(node.root.glob("sys/bus/pci/devices/*"))
    for folder, rpm in zip(folders, ("0", "500", "3000"), strict=False):
        (folder / "fan_rpm").write_text(rpm)
        (folder / "fan_set_by").write_text("payroll")
    return folders


@pytest.fixture
def command(extended, node, fans):
    return Dpctl(extended, ["--host-root", node.root])


def troubles(command, *options):
    return [device["trouble"] for device in command.json("list", *options)["devices"]]


def findings(command, *options):
    return [(each["code"], each["subject"]) for each in command.json("doctor", *options, exits=1)["findings"]]


FOUND = [("fan-stopped", gpu_uuid(0)), ("fan-slow", gpu_uuid(0)), ("fan-slow", gpu_uuid(1))]
TROUBLES = ["its fan stands still", "payroll has slowed its fan", None, None]


def test_doctor_finds_explains_and_ignores_it(command):
    assert findings(command) == FOUND
    assert "A fan is slow." in command("doctor", "--explain", "fan-slow").stdout
    assert findings(command, "--ignore", "fan-slow") == FOUND[:1]


def test_the_gravest_finding_is_the_trouble_in_every_command(command):
    assert troubles(command) == TROUBLES
    command("list", "--unhealthy", "--exit-code", exits=1)
    assert "its fan stands still" in command("describe", "device", gpu_uuid(0), exits=1).stdout
    assert "its fan stands still" in command("allocate", GPU, "--no-call", "--id", gpu_uuid(0)).stdout
    assert "its fan stands still" in command("fit", "--request", f"{GPU}=1", exits=1).stdout


def test_metrics(command):
    lines = command("metrics").stdout.splitlines()
    assert sum(line.startswith("dpctl_findings{") and "fan-" in line and not line.endswith(" 0") for line in lines) == 2
    unhealthy = [line for line in lines if line.startswith("dpctl_device_health{") and 'health="unhealthy"' in line]
    assert len(unhealthy) == 2


def test_a_watch_shows_a_trouble_begin_and_end(command, fans):
    with command.watch() as watch:
        assert [event["trouble"] for event in watch.opening if event["type"] == "added"] == TROUBLES
        (fans[0] / "fan_rpm").write_text("3000")
        (fans[2] / "fan_rpm").write_text("0")
        changes = [watch.expect("trouble"), watch.expect("trouble")]
    assert [(each["id"], each["trouble"]) for each in changes] == [(gpu_uuid(0), None), (gpu_uuid(2), TROUBLES[0])]


def test_a_snapshot_has_it_and_redacts_it(command, extended, tmp_path):
    whole, public, anywhere = tmp_path / "whole.json", tmp_path / "public.json", Dpctl(extended)
    command("snapshot", whole)
    command("snapshot", public, "--redact")
    assert findings(anywhere, "--from", whole) == findings(anywhere, "--from", public) == FOUND
    assert troubles(anywhere, "--from", whole) == TROUBLES
    assert troubles(anywhere, "--from", public)[1] == "pod-1 has slowed its fan"
    assert "payroll" not in public.read_text()


def test_a_snapshot_from_before_it_skips_its_checks(node, fans, extended, tmp_path):
    node.dpctl("snapshot", tmp_path / "old.json")
    skipped = json.loads(Dpctl(extended).run("doctor", "--from", tmp_path / "old.json", "-o", "json").stdout)["skipped"]
    assert {"code": "fan-stopped", "why": "this snapshot is too old for that"} in skipped
