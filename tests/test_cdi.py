"""CDI names resolve as in a container runtime, and so do VFIO's numbers."""

import json
from dataclasses import replace

import pytest

from dpctl.reading.aliases import Aliases
from dpctl.subjects.cdi.sources import CDI_SPECS
from tests.harness.captures import BuiltNode
from tests.harness.machine import write_pci
from tests.harness.wire import device, field

GPU = "example.com/gpu"
EDITS = {
    "env": ["TOKEN=hunter2"],
    "mounts": [{"hostPath": "/usr/lib/libgpu.so.1", "containerPath": "/lib/libgpu.so"}],
    "hooks": [{"hookName": "createContainer", "path": "/usr/bin/gpu-hook", "args": ["hunter2"]}],
}


@pytest.fixture
def node(folder):
    built = BuiltNode(folder)
    built.add_plugin(GPU, {"0": [0]})
    built.add_pod("train", {"main": {GPU: ["0"]}}, response=field(5, field(1, f"{GPU}=0")))
    for path in ("dev/gpu0", "usr/lib/libgpu.so.1", "usr/bin/gpu-hook"):
        built.write(path, "")
    return built


def write_spec(node, path="etc/cdi/a.json", own=None, **changes):
    devices = [{"name": "0", "containerEdits": {"deviceNodes": [{"path": "/dev/gpu0", **(own or {})}]}}]
    spec = {"cdiVersion": "0.6.0", "kind": GPU, "devices": devices, "containerEdits": EDITS} | changes
    node.write(path, json.dumps({key: value for key, value in spec.items() if value}))


def evidence(node) -> str:
    """A redacted snapshot must resolve in the same way."""
    capture = node.capture()
    record = CDI_SPECS.redact(capture[CDI_SPECS].raw, Aliases("node1", []))
    assert b"hunter2" not in b"".join(record.contents.values())
    assert (
        CDI_SPECS.form.replay(record, replace(capture, redacted=True)).value.devices.keys()
        == capture[CDI_SPECS].value.devices.keys()
    )
    return " ".join(line for finding in node.diagnose().findings for line in (finding.message, *finding.evidence))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, None),
        ({"containerEdits": {"env": ["hunter2"]}}, "an env entry that is not NAME=VALUE"),
        ({"cdiVersion": "0.5.0", "annotations": {"a": "b"}}, "an annotation needs 0.6.0"),
        ({"cdiVersion": "v1.1.0", "Annotations": {"any": "key"}}, None),
        ({"cdiVersion": None}, "has no cdiVersion"),
        ({"cdiVersion": "9.0.0"}, "cdiVersion '9.0.0'"),
        ({"comment": "hunter2"}, "unknown field 'comment'"),
        ({"own": {"hostpth": "/dev/gpu0"}}, "unknown field 'hostpth'"),
        ({"devices": [{"name": "0"}, {"name": "0"}]}, "without a name of its own"),
        ({"own": {"hostPath": "/dev/gone"}}, "the device file /dev/gone"),
        ({"own": {"hostPath": "/dev/gone", "type": "c", "major": 195}}, None),
    ],
)
def test_one_spec(node, changes, words):
    write_spec(node, **changes)
    assert words in evidence(node) if words else evidence(node) == ""


@pytest.mark.parametrize(("path", "what"), [("usr/lib/libgpu.so.1", "mount"), ("usr/bin/gpu-hook", "hook")])
def test_a_file_that_went_with_a_driver_upgrade(node, path, what):
    write_spec(node)
    (node.root / path).unlink()
    assert f"/etc/cdi/a.json names the {what} /{path}" in evidence(node)


def test_two_specs_of_one_folder_drop_the_name_and_the_later_folder_wins(node):
    write_spec(node, own={"hostPath": "/dev/gone"})
    write_spec(node, "etc/cdi/b.yaml")
    assert "both /etc/cdi/a.json and /etc/cdi/b.yaml define it" in evidence(node)
    write_spec(node, "var/run/cdi/a.json")
    assert evidence(node) == ""


def test_a_renumbered_iommufd_device(node):
    write_spec(node)
    address, pci = "0000:3b:02.0", node.root / "sys/bus/pci/devices"
    write_pci(pci, address, "0x8086", "0x020000", "vfio-pci", links={"iommu_group": "7"}, folders=["vfio-dev/vfio3"])
    node.add_plugin("example.com/vf", {address: [0]})
    node.add_pod("vm", {"main": {"example.com/vf": [address]}}, response=device("/dev/vfio/devices/vfio2"))
    assert f"{address} is now /dev/vfio/devices/vfio3, and the pod was given /dev/vfio/devices/vfio2" in evidence(node)
