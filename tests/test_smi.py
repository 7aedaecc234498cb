"""--smi, with a script in the place of nvidia-smi; and the places of MIG instances."""

import fcntl
import json

import pytest

from dpctl.subjects.smi.readings import facts_in_xml
from tests.harness.kernel_log import add_to_log, write_log, xid
from tests.harness.machine import gpu_uuid, write_gpu
from tests.harness.running import Dpctl, by_id

GPUS = ["0000:18:00.0", "0000:19:00.0"]


def xml(*paths_and_values: tuple[str, str]) -> str:
    """The first GPU has those."""

    def nested(path: str, value: str) -> str:
        tags = path.split("/")
        return "".join(f"<{each}>" for each in tags) + value + "".join(f"</{each}>" for each in tags[::-1])

    own = ["".join(nested(*each) for each in paths_and_values), ""]
    gpus = "".join(f'<gpu id="0000{at.upper()}">{inside}</gpu>' for at, inside in zip(GPUS, own, strict=True))
    head = '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">'
    return f"{head}\n<nvidia_smi_log>{gpus}</nvidia_smi_log>"


@pytest.mark.parametrize(
    ("path", "good", "bad", "name"),
    [
        ("ecc_errors/volatile/dram_uncorrectable", "0", "2", "ecc"),
        ("ecc_errors/volatile/sram_uncorrectable", "N/A", "1", "ecc"),
        ("ecc_errors/volatile/sram_uncorrectable_secded", "0", "10", "ecc"),
        ("ecc_errors/volatile/double_bit/total", "0", "1", "ecc"),
        ("ecc_errors/aggregate/dram_uncorrectable", "7", "[GPU requires reset]", "unreadable"),
        ("ecc_errors/aggregate/sram_threshold_exceeded", "No", "Yes", "sram-threshold"),
        ("ecc_errors/channel_repair_pending", "No", "Yes", "repair-pending"),
        ("remapped_rows/remapped_row_pending", "No", "Yes", "repair-pending"),
        ("remapped_rows/remapped_row_failure", "No", "Yes", "row-failure"),
        ("retired_pages/pending_blacklist", "N/A", "Yes", "repair-pending"),
        ("gpu_reset_status/reset_required", "Requested functionality has been deprecated", "Yes", "reset"),
        ("gpu_recovery_action", "None", "Drain and Reset", "recovery"),
        ("temperature/gpu_temp", "41 C", "Unknown Error", "unknown-error"),
        ("fabric/state", "Completed", "In Progress", "fabric-state"),
        ("fabric/status", "Success", "Insufficient Resources", "fabric-status"),
        ("clocks_throttle_reasons/clocks_throttle_reason_hw_slowdown", "Not Active", "Active", "slowdown"),
        ("clocks_event_reasons/clocks_event_reason_hw_thermal_slowdown", "Not Active", "Active", "heat"),
    ],
)
def test_each_reading_under_each_of_its_names(path, good, bad, name):
    normal = ("clocks_event_reasons/clocks_event_reason_sw_power_cap", "Active")
    assert facts_in_xml(xml((path, good), normal)) == {GPUS[0]: {}, GPUS[1]: {}}
    assert facts_in_xml(xml((path, bad)))[GPUS[0]] == {name: bad}


def test_entities_are_not_expanded():
    with pytest.raises(ValueError, match="entities"):
        facts_in_xml('<?xml version="1.0"?><!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>')


@pytest.fixture
def gpus(node):
    for number in range(2):
        write_gpu(node.root / "proc/driver", node.root / "sys/bus/pci/devices", number)
    write_log(node.root)
    return node


def install(node, script: str, root="") -> None:
    """It notes its arguments."""
    node.add_plugin("nvidia.com/gpu", {gpu_uuid(number): [0] for number in range(2)})
    node.write(f"{root}usr/bin/nvidia-smi", f'#!/bin/sh\necho "$*" >> {node.root}/calls\n{script}\n').chmod(0o755)


def calls(node) -> list[str]:
    return (node.root / "calls").read_text().splitlines() if (node.root / "calls").exists() else []


@pytest.mark.parametrize("root", ["", "run/nvidia/driver/"])
def test_it_runs_only_when_asked_and_once_wherever_the_driver_is(gpus, root, tmp_path):
    install(
        gpus, f"cat <<'END'\n{xml(('remapped_rows/remapped_row_failure', 'Yes'), ('serial', '1650001'))}\nEND", root
    )
    assert "(--smi)" in gpus.dpctl("doctor").stdout and calls(gpus) == []
    assert gpus.dpctl.doctor("--smi")["gpu-reports-fault"]["subject"] == gpu_uuid(0) and calls(gpus) == ["-q -x"]
    gpus.dpctl("list", "--smi", "--unhealthy", "--exit-code", exits=1)
    assert "1650001" in gpus.dpctl("describe", "device", "0", "--smi", "-o", "wide", exits=1).stdout
    gpus.dpctl("snapshot", tmp_path / "public.json", "--smi", "--redact")
    assert "1650001" not in (tmp_path / "public.json").read_text()
    assert Dpctl().doctor("--from", tmp_path / "public.json")["grave"] == ["gpu-reports-fault"]


def test_a_gpu_with_a_logged_fault_is_left_alone(gpus):
    install(gpus, f"cat <<'END'\n{xml()}\nEND")
    add_to_log(gpus.root, (5, xid(119)))
    assert gpus.dpctl.doctor("--smi")["grave"] == ["device-fault"] and calls(gpus) == [f"-q -x -i {GPUS[1]}"]
    (gpus.root / "dev/kmsg").unlink()
    assert "not run without the kernel log" in gpus.dpctl("doctor", "--smi", exits=3).stderr and len(calls(gpus)) == 1


def test_a_hung_one_is_a_finding_and_no_second_starts_beside_it(gpus):
    install(gpus, "exec sleep 600")
    assert gpus.dpctl.doctor("--smi", "--timeout", "1s")["grave"] == ["smi-unresponsive"]
    with open(gpus.root / "usr/bin/nvidia-smi") as program:
        fcntl.flock(program, fcntl.LOCK_EX)  # as one that cannot be killed keeps it
        assert "earlier dpctl" in str(gpus.dpctl.doctor("--smi", "--timeout", "1s")["smi-unresponsive"]["evidence"])
    assert len(calls(gpus)) == 1


def test_its_warnings_around_the_xml(gpus):
    printed = xml(("remapped_rows/remapped_row_failure", "Yes")) + f"\nWARNING: infoROM is corrupted at gpu {GPUS[1]}"
    install(gpus, f"cat <<'END'\n{printed}\nEND\nexit 14")
    assert [each["severity"] for each in gpus.dpctl.doctor("--smi")["findings"]] == ["error", "warning"]


def test_one_that_fails_is_no_all_clear(gpus):
    install(gpus, "echo 'Failed to initialize NVML: Unknown Error'; exit 255")
    assert "nvidia-smi failed: Failed to initialize NVML" in gpus.dpctl("doctor", "--smi", exits=3).stderr


INSTANCES = [f"MIG-{gpu_uuid(number + 10)[4:]}" for number in range(2)]


@pytest.mark.parametrize("told_by", ["a spec", "nvidia-smi", None])
def test_a_fault_falls_on_the_instances_of_its_gpu(gpus, told_by):
    for minor in range(2):
        gpus.write(f"proc/driver/nvidia/capabilities/gpu{minor}/mig/gi1/ci0/access", "")
    gpus.add_plugin("nvidia.com/mig-1g.10gb", dict.fromkeys(INSTANCES, (0,)))
    devices = [
        {"name": name, "containerEdits": {"deviceNodes": [{"path": f"/dev/nvidia{1 - place}"}]}}
        for place, name in enumerate(INSTANCES)
    ]
    listing = "".join(
        f"GPU 0: H100 (UUID: {gpu_uuid(1 - place)})\n  MIG 1g Device 0: (UUID: {name})\n"
        for place, name in enumerate(INSTANCES)
    )
    if told_by == "a spec":
        gpus.write(
            "var/run/cdi/nvidia.json", json.dumps({"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices})
        )
        add_to_log(gpus.root, (5, xid(95)))
    gpus.write(
        "usr/bin/nvidia-smi",
        f"#!/bin/sh\n[ $1 = -L ] && echo '{listing}' || echo '{xml(('gpu_recovery_action', 'Reset'))}'",
    ).chmod(0o755)
    listed = by_id(gpus.dpctl.json("list", *["--smi"] * (told_by == "nvidia-smi")))
    assert [(listed[each]["index"], bool(listed[each]["trouble"])) for each in INSTANCES] == (
        [(1, False), (0, True)] if told_by else [(None, False)] * 2
    )
