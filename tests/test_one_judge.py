"""Every command shows the trouble that doctor finds, and every code is in the one catalogue."""

import ast
import re
from importlib import import_module

import pytest

from dpctl.judge.catalogue import all_checks, codes_by_command, explanations
from dpctl.judge.entry import Entry
from dpctl.model.conformance import CHECKS
from dpctl.subjects import OTHERS
from tests.harness.machine import gpu_uuid, write_gpu
from tests.harness.running import PROJECT, Dpctl
from tests.tools.check_source import modules

GPU = "example.com/gpu"
# The functions and classes whose first argument is a code.
MAKERS = {
    "Finding", "ManifestNote", "FileFinding", "ResponseFault", "SkippedCheck", "_finding", "_inconsistent", "_note",
    "finding", "info", "merged", "rejection", "warning",
}  # fmt: skip


@pytest.fixture
def gpus(node):
    """Two on each NUMA node."""
    for number in range(4):
        write_gpu(node.root / "proc/driver", node.root / "sys/bus/pci/devices", number)
    node.add_plugin(GPU, {gpu_uuid(number): [number // 2] for number in range(4)})
    return node


def silence(node, number):
    """Its link's widths read as all ones."""
    devices = node.root / "sys/bus/pci/devices"
    link = sorted(devices.iterdir())[number]
    seat = node.root / "sys/devices/pci0000:00/0000:00:01.0" / link.name
    seat.parent.mkdir(parents=True, exist_ok=True)
    link.rename(seat)
    link.symlink_to(f"../../../devices/pci0000:00/0000:00:01.0/{link.name}")
    for name in ("current_link_width", "max_link_width"):
        (seat / name).write_text("63")


def test_a_gpu_that_does_not_answer_is_in_trouble_for_every_command(gpus):
    silence(gpus, 0)
    words = "it is not answering on the PCIe bus"
    assert gpus.dpctl.doctor()["grave"] == ["device-vanished"]
    assert words in gpus.dpctl("list", "--unhealthy", "--exit-code", exits=1).stdout
    assert words in gpus.dpctl("allocate", GPU, "--no-call").stdout
    (pod,) = gpus.dpctl.json("fit", "--request", f"{GPU}=1", exits=1)["pods"]
    assert (pod["verdict"], pod["wouldRun"], pod["findings"][0]["code"]) == ("admit", False, "device-in-trouble")
    with gpus.dpctl.watch() as watch:
        assert [event["trouble"] for event in watch.opening if event["type"] == "added"] == [words, None, None, None]


def test_an_ignored_finding_is_no_trouble(gpus):
    silence(gpus, 0)
    gpus.dpctl("list", "--unhealthy", "--exit-code", "--ignore", f"device-vanished={gpu_uuid(0)}")
    gpus.dpctl("fit", "--request", f"{GPU}=1", "--ignore", "device-vanished")
    assert "not one of doctor's codes" in gpus.dpctl.fails("list", "--ignore", "device-in-trouble", exits=2)


@pytest.mark.parametrize(
    ("policy", "troubled", "held", "count", "status"),
    [
        ("none", 3, [], 1, 1),
        ("none", 3, [3], 1, 0),
        # The kubelet takes the lowest NUMA node that has room, and any device there.
        ("single-numa-node", 3, [], 1, 0),
        ("single-numa-node", 1, [], 1, 1),
        ("single-numa-node", 3, [0], 2, 1),
    ],
)
def test_fit_counts_just_the_devices_that_the_pod_could_get(gpus, policy, troubled, held, count, status):
    for number in held:
        gpus.add_pod(f"holder-{number}", {"main": {GPU: [gpu_uuid(number)]}})
    silence(gpus, troubled)
    gpus.dpctl("fit", "--request", f"{GPU}={count}", "--policy", policy, exits=status)


def test_only_the_listed_modules_mark_devices():
    entries = [each for name in OTHERS for each in vars(import_module(name)).values() if isinstance(each, Entry)]
    assert entries
    assert [entry.code for entry in entries if entry.marks_device] == []


def codes_in_the_source() -> set[str]:
    found = set()
    for name, tree in modules(PROJECT / "dpctl").items():
        constants = {
            target.id: value.value
            for node in tree.body
            if isinstance(node, ast.Assign)
            for target, value in zip(
                getattr(node.targets[0], "elts", node.targets), getattr(node.value, "elts", [node.value]), strict=False
            )
            if isinstance(value, ast.Constant) and isinstance(target, ast.Name)
        }
        for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call) and node.args):
            first = call.args[0]
            if MAKERS.isdisjoint(re.findall(r"\w+", ast.unparse(call.func))) or "logg" in ast.unparse(call.func):
                continue
            if isinstance(first, ast.Name) and first.id.isupper():
                found.add(constants.get(first.id) or getattr(import_module(name), first.id))
            elif isinstance(first, ast.Constant) and re.fullmatch(r"[a-z-]+", str(first.value)):
                found.add(first.value)
    return {code for code in found if isinstance(code, str)}


def test_the_catalogue_has_every_code_of_every_command_once_and_no_other():
    listed = [each.code for codes in codes_by_command().values() for each in codes]
    assert len(listed) == len(set(listed))
    assert set(listed) == {*codes_in_the_source(), *CHECKS, *all_checks(), "node-differs"}


@pytest.mark.parametrize("code", ["pod-stuck", "cpu-overlap", "reregisters"])
def test_another_commands_code_is_explained(code):
    assert Dpctl().json("doctor", "--explain", code)["meaning"] == explanations()[code].means
