"""What `verify` says. tests/e2e/test_verify.py shows that kubelets agree."""

import json

import pytest

from tests.harness.real_node import PINNING
from tests.harness.running import RECORDINGS
from tests.harness.state_edits import cut, off_by_one, signed


def recorded(version, name, state="busy"):
    return (RECORDINGS / version / state / name).read_bytes()


DEVICES, CPUS, MEMORY = "kubelet_internal_checkpoint", "cpu_manager_state", "memory_manager_state"


def problems(dpctl, *args, exits=1, **options):
    files = dpctl.json("checkpoint", "verify", *args, exits=exits, **options)["files"]
    return [(problem["code"], problem["effect"]) for file in files for problem in file["problems"]]


@pytest.mark.parametrize("version", sorted(path.name for path in RECORDINGS.iterdir() if path.is_dir()))
def test_each_kubelet_accepts_its_own_files(node, version):
    node.replay(version)
    has_memory = (RECORDINGS / version / "busy" / MEMORY).exists()
    config = {key: value for key, value in PINNING.items() if has_memory or "emory" not in key}
    node.write("var/lib/kubelet/config.yaml", json.dumps(config))
    found = node.dpctl.json("checkpoint", "verify", "--kubelet-version", version)
    assert found["skipped"] == [] and all(file["accepted"] and not file["problems"] for file in found["files"])


@pytest.mark.parametrize(
    ("written_by", "name", "read_by", "effect"),
    [
        ("1.18.8", DEVICES, "1.20.3", "forget"),
        ("1.18.8", DEVICES, "1.25", "none"),
        ("1.34.3", DEVICES, "1.19", "forget"),
        ("1.34.3", CPUS, "1.17", "exit"),
        ("1.17.5", CPUS, "1.37", "exit"),
        ("1.34.3", "dra_manager_state", "1.30", "exit"),
        ("1.34.3", "dra_manager_state", "1.25", "none"),
    ],
)
def test_a_format_against_another_version(bare, written_by, name, read_by, effect):
    path = bare.write("saved", recorded(written_by, name))
    ((_, found),) = problems(bare.dpctl, path, "--kubelet-version", read_by, exits=int(effect != "none"))
    assert found == effect


def test_what_is_unknown_is_skipped_and_said(bare):
    bare.plugin_dir.rmdir()
    found = bare.dpctl.json("checkpoint", "verify", bare.write("saved", recorded("1.34.3", CPUS)))
    assert [each["code"] for each in found["skipped"]] == ["format", "policy", "machine"]
    assert found["kubeletVersion"] is None and found["files"][0]["accepted"]
    assert "as far as could be checked" in bare.dpctl("checkpoint", "verify", bare.root / "saved").stdout


def test_a_folder_from_another_node_is_not_held_against_this_machine(bare):
    bare.plugin_dir.rmdir()
    bare.write(f"copy/{CPUS}", signed(lambda d: d.update(defaultCpuSet="0,3-8,11-95"))(recorded("1.34.3", CPUS)))
    assert problems(bare.dpctl, "--kubelet-root", "/copy", exits=0) == []


@pytest.mark.parametrize(
    ("name", "data", "effect"),
    [
        ("saved", cut(recorded("1.34.3", DEVICES)), "forget"),
        ("saved", cut(recorded("1.34.3", MEMORY)), "exit"),
        (DEVICES, b"", "forget"),
        (CPUS, bytes(100), "exit"),
    ],
    ids=range(4),
)
def test_a_broken_file_is_the_answer_for_verify_and_no_answer_for_inspect(bare, name, data, effect):
    path = bare.write(name, data)
    assert problems(bare.dpctl, path) == [("unreadable", effect)]
    bare.dpctl.fails("checkpoint", "inspect", path)


def test_a_file_that_cannot_be_opened_is_no_answer(bare):
    for path in ("absent", "/dev/zero"):
        bare.dpctl.fails("checkpoint", "verify", path)
    assert "absent" in bare.dpctl.fails(
        "checkpoint", "verify", bare.write("f", recorded("1.34.3", CPUS)), "--kubelet-config", "/absent"
    )


def test_a_copy_may_carry_a_bom_but_the_nodes_own_file_may_not(bare):
    data = b"\xef\xbb\xbf" + recorded("1.34.3", DEVICES)
    bare.checkpoint_path.write_bytes(data)
    assert problems(bare.dpctl, bare.write("copy", data), exits=0) == []
    assert problems(bare.dpctl) == problems(bare.dpctl, bare.checkpoint_path) == [("not-plain-json", "forget")]


def test_the_least_destructive_fix(node):
    def fix():
        return node.dpctl.json("checkpoint", "verify", exits=1)["files"][0]["problems"][0]["fix"]

    node.checkpoint_path.write_bytes(off_by_one(recorded("1.34.3", DEVICES)))
    assert fix().startswith("Restart any device plugin")
    node.stop_kubelet()
    assert "repair /var/lib/kubelet/device-plugins/kubelet_internal_checkpoint --write" in fix()
    node.checkpoint_path.write_bytes(b"")
    assert "restore it" in fix() and "drain the node first" in fix()


def test_a_device_held_twice_is_accepted_with_a_warning(bare):
    twice = signed(lambda d: d["Data"]["PodDeviceEntries"][2].update(DeviceIDs={"0": ["gpu0"]}))
    assert problems(bare.dpctl, bare.write("f", twice(recorded("1.34.3", DEVICES))), exits=0) == [
        ("device-held-twice", "none")
    ]


def test_a_missing_checkpoint_and_an_invalid_configuration_are_said(node):
    node.replay("1.34.3")
    node.checkpoint_path.unlink()
    node.write("var/lib/kubelet/config.yaml", "cpuManagerPolicy: Static")
    said = node.dpctl("checkpoint", "verify", exits=3).stderr
    assert "there is no device checkpoint" in said and "cpuManagerPolicy is 'Static'" in said


def test_a_fragment_in_a_capture_is_not_passed_over(bare):
    capture = recorded("1.34.3", CPUS)[5:] + b"\n$ cat m\n" + recorded("1.34.3", MEMORY)
    assert problems(bare.dpctl, bare.write("capture", capture)) == [("unreadable", "exit")]
