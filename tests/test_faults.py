"""What list, doctor, events and watch make of the faults in the kernel log."""

import os
import shutil
import time

import pytest

import dpctl
from dpctl.actions.watch.kernel_log import new_faults
from dpctl.capture import Reading
from dpctl.errors import LeftOut
from dpctl.model.faults import Gravity, KernelLog, LoggedFault
from dpctl.model.processes import OpenDevices
from dpctl.node.join import join
from dpctl.subjects.kernel_log.outlived import with_outlived_faults
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.kernel_log.timeline import past_events
from tests.harness.captures import BOOTED, BuiltNode, host_gpu
from tests.harness.gpus import advertise, host_gpus
from tests.harness.kernel_log import UPTIME, add_to_log, pcie_error, recovery, write_log, xid
from tests.harness.machine import gpu_uuid, write_function, write_gpu, write_pci
from tests.harness.running import PROJECT, Dpctl

GPU, FAULT = "nvidia.com/gpu", "device-fault"
FIRST, SECOND = gpu_uuid(0), gpu_uuid(1)
# Seconds after the boot. A built node's pods start at 120.
LATER = 3000


@pytest.fixture
def built(folder):
    """Two GPUs, and the pod train on the first."""
    node = BuiltNode(folder)
    host_gpus(node, pci_of(node), 2)
    advertise(node, [FIRST, SECOND])
    node.add_pod("train", {"main": {GPU: [FIRST]}})
    return node


def pci_of(node):
    return node.root / "sys/bus/pci/devices"


def tree(node):
    return [(each["code"], each["severity"], each["causedBy"]) for each in node.doctor()["findings"]]


def troubled(node):
    return [each["id"] for each in node.listed(unhealthy=True)["devices"] if each["trouble"]]


def held_then(node):
    capture = node.capture()
    [event] = [each for each in past_events(capture, join(capture)) if each.fault]
    return None if event.holders is None else [(each.pod, each in event.ended) for each in event.holders]


def test_a_fault_stands_although_the_kubelet_counts_the_gpu_as_healthy(built):
    write_log(built.root, (LATER, xid(48)), (LATER + 1, xid(45)), (LATER + 2, xid(95)))
    [finding] = built.diagnose().findings
    assert (finding.code, finding.severity, finding.subject) == (FAULT, "error", FIRST)
    assert (finding.devices, finding.pods) == ((FIRST,), ("default/train",))
    assert finding.message.startswith("GPU 0 (0000:18:00.0) had a fault 18 minutes ago (Xid 95")
    assert "default/train" in finding.message and finding.fix.index("Cordon") < finding.fix.index("delete")
    assert troubled(built) == [FIRST]


@pytest.mark.parametrize(
    "lines", [[xid(31)], [xid(94)], [xid(48), "NVRM: loading NVIDIA UNIX"], [pcie_error("0000:05:00.0", driver="nvme")]]
)
def test_what_does_not_speak_against_a_device_is_only_history(built, lines):
    write_log(built.root, *((LATER, each) for each in lines))
    assert (tree(built), troubled(built)) == ([], [])
    assert held_then(built) == (None if "nvme" in lines[0] else [("train", False)])


def test_time_alone_ends_no_fault(built):
    write_log(built.root, (LATER, xid(48)), uptime=LATER + 30 * 86400)
    assert (tree(built), troubled(built)) == ([(FAULT, "error", None)], [FIRST])


def test_ignore_acknowledges_one_fault_and_not_the_next(built):
    write_log(built.root, (LATER, xid(48)))
    [finding] = built.diagnose().findings
    acknowledged = f"{FAULT}=0000:18:00.0@{LATER}"
    assert f"--ignore {acknowledged}" in finding.fix and built.diagnose(acknowledged).findings == ()
    add_to_log(built.root, (LATER + 600, xid(48)))
    assert [each.code for each in built.diagnose(acknowledged).findings] == [FAULT]


@pytest.mark.parametrize(
    ("process", "file", "started", "later_fault", "stays"),
    [
        ("python", "/dev/nvidia0", LATER + 100, None, False),
        ("python", "/dev/nvidia0", LATER - 100, None, True),
        ("python", "/dev/nvidia0", LATER + 7000, None, True),
        ("python", "/dev/nvidia1", LATER + 100, None, True),
        ("python", "/dev/nvidia0", LATER + 100, LATER + 200, True),
        ("nv-hostengine", "/dev/nvidia0", LATER + 100, None, True),
    ],
    ids=["proof", "started before", "under an hour", "another GPU", "a new fault", "a monitor"],
)
def test_a_later_process_that_has_run_for_an_hour_ends_it(process, file, started, later_fault, stays):
    node = BuiltNode()
    node.host_devices, node.users = [host_gpu(0), host_gpu(1)], [OpenDevices(7, process, (file,), started=started)]
    times = [BOOTED + each for each in (LATER, later_fault) if each]
    faults = tuple(LoggedFault(each, each, "0000:18:00.0", "nvidia", Gravity.HARDWARE, "Xid 48") for each in times)
    log = with_outlived_faults(KernelLog(BOOTED + LATER + 7200, BOOTED, BOOTED, faults), node.capture())
    assert [each.is_open for each in log.faults] == [stays] * len(times)


def test_the_gpu_that_failed_comes_before_the_neighbour_that_must_be_reset_with_it(built):
    write_log(built.root, (LATER, xid(79, gpu=1)), *((LATER, xid(154, gpu)) for gpu in (0, 1)))
    assert [(each.subject, each.severity) for each in built.diagnose().findings] == [
        (SECOND, "error"),
        (FIRST, "warning"),
    ]


@pytest.mark.parametrize(("gpu", "code"), [(0, "held-device-unhealthy"), (1, "device-not-advertised")])
def test_it_is_the_cause_of_the_plugin_withdrawing_the_gpu(built, gpu, code):
    built.fail_device(GPU, gpu_uuid(gpu))
    write_log(built.root, (LATER, xid(79, gpu)))
    assert [(name, cause) for name, _, cause in tree(built)] == [(FAULT, None), (code, FAULT)]


def test_the_log_gives_a_vanished_gpu_its_address(built):
    shutil.rmtree(built.root / "proc/driver/nvidia/gpus/0000:18:00.0")
    shutil.rmtree(pci_of(built) / "0000:18:00.0")
    write_log(built.root, (LATER, f"NVRM: GPU at PCI:0000:18:00: {FIRST}"), (LATER, xid(79)))
    assert tree(built) == [(FAULT, "error", None), ("device-vanished", "error", FAULT)]
    assert all("0000:18:00.0" in each.message and "train" in each.message for each in built.diagnose().findings)
    assert held_then(built) == [("train", False)]


def test_every_replica_and_every_pod_of_a_shared_gpu_is_hit(folder):
    node = BuiltNode(folder)
    host_gpus(node, pci_of(node), 2)
    advertise(node, [f"{gpu}::{replica}" for gpu in (FIRST, SECOND) for replica in range(12)])
    for number in range(10):
        node.add_pod(f"p{number}", {"main": {GPU: [f"{FIRST}::{number}"]}})
    write_log(folder, (LATER, xid(79)))
    [finding] = node.diagnose().findings
    assert all(f"default/p{number}" in finding.message for number in range(10))
    assert troubled(node) == [f"{FIRST}::{replica}" for replica in range(12)]


@pytest.mark.parametrize("divided", [1, 2])
def test_one_fault_on_a_mig_gpu_is_one_finding(folder, divided):
    node, resource = BuiltNode(folder), "nvidia.com/mig-1g.10gb"
    host_gpus(node, pci_of(node), divided)
    ids = [f"MIG-{number:08x}-e770-5ea8-8ac3-8a1d419763e0" for number in range(2 * divided)]
    for number in range(2 * divided):
        node.write(f"proc/driver/nvidia/capabilities/gpu{number // 2}/mig/gi{number}/ci0/access", "")
    advertise(node, ids, resource)
    node.add_pod("small", {"main": {resource: ids[:1]}})
    write_log(folder, *((LATER, xid(95, mig=f" GPU-I:0{number} GPU-CI:00")) for number in (1, 2)))
    [finding] = node.diagnose().findings
    assert "default/small" in (finding.message if divided == 1 else finding.evidence[-1])
    for each in ids[:2]:
        node.fail_device(resource, each)
    assert [name for name, _, cause in tree(node) if cause is None] == [FAULT]


def test_a_ports_fault_covers_its_virtual_functions(folder):
    node, port, functions = BuiltNode(folder), "0000:3b:00.0", ["0000:3b:00.2", "0000:3b:00.3"]
    write_pci(pci_of(node), port, "0x15b3", "0x020000", "mlx5_core")
    for address in functions:
        write_function(pci_of(node), address, "mlx5_core")
    node.add_plugin("example.com/vf", {address: [0] for address in functions})
    node.add_pod("net", {"main": {"example.com/vf": functions[1:]}})
    fatal = "mlx5_core {}: poll_health:8:(pid 0): Fatal error 1 detected".format
    write_log(folder, (LATER, fatal(port)), (LATER, fatal(functions[0])))
    assert [(each.subject, each.pods) for each in node.diagnose().findings] == [(port, ("default/net",))]
    assert troubled(node) == functions
    write_log(folder, (LATER, fatal(functions[0])))
    assert [(each.subject, each.pods) for each in node.diagnose().findings] == [(functions[0], ())]


def test_a_fatal_error_of_an_nvswitch_is_found_though_no_id_names_it(built):
    write_log(built.root, (LATER, "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 12"))
    assert built.doctor()[FAULT]["message"].startswith("NVSwitch 0000:05:00.0 had a fault")
    assert held_then(built) is None


def test_a_pod_that_came_after_the_fault_did_not_hold_the_device_then(built):
    built.add_pod("late", {"main": {GPU: [SECOND]}}, since=BOOTED + LATER + 30)
    write_log(built.root, (LATER, xid(79, gpu=1)))
    assert held_then(built) == []
    assert built.diagnose().findings[0].pods == ("default/late",)


def test_a_pod_that_has_ended_is_remembered(built):
    built.delete_pod("uid-train")
    write_log(built.root, (LATER, xid(79)))
    assert held_then(built) == [("train", True)]
    assert built.diagnose().findings[0].pods == ()


@pytest.mark.parametrize(("error", "is_shown"), [(dpctl.PermissionDenied("no"), True), (LeftOut("no"), False)])
def test_a_log_that_was_denied_is_a_skip_that_shows(built, error, is_shown):
    built.readings[KERNEL_LOG] = Reading(error=error)
    diagnosis = built.diagnose()
    assert (FAULT, "no") in diagnosis.skipped and ((FAULT, "no") not in diagnosis.expected_skips) == is_shown
    assert join(built.capture()).caveats == ()


def test_a_change_of_the_clock_makes_no_fault_new():
    def log(booted, *times):
        faults = (LoggedFault(booted + at, booted + at, "0000:18:00.0", "nvidia", Gravity.HARDWARE, "") for at in times)
        return KernelLog(booted + 500, booted, booted, tuple(faults))

    before, now = log(1.7e9, 100.000001), log(1.7e9 + 33.37, 100.000001, 100.001)
    assert new_faults(before, now) == now.faults[1:]


@pytest.fixture
def live(node):
    """As `built`, on sockets. The node booted, and its pod started, long before the faults that a test adds."""
    host_gpus(node, pci_of(node), 2)
    node.add_plugin(GPU, {FIRST: [0], SECOND: [0]})
    uid = node.add_pod("train", {"main": {GPU: [FIRST]}})
    node.booted = int(time.time()) - UPTIME
    os.utime(node.kubelet_root / "pods" / uid, (node.booted + 120, node.booted + 120))
    write_log(node.root, booted=node.booted)
    return node


def faults(document):
    return [each for each in document["events"] if each["type"] == "fault"]


def test_events_gives_faults_and_starts_in_their_order(live):
    add_to_log(live.root, (60, xid(31, gpu=1)), (LATER, xid(79)))
    document = live.dpctl.json("events")
    assert [each["type"] for each in document["events"]] == [
        "boot",
        "fault",
        "fault",
        "kubelet-started",
        "plugin-started",
    ]
    fault = faults(document)[1]
    assert (fault["resource"], fault["id"], fault["address"], fault["index"]) == (GPU, FIRST, "0000:18:00.0", 0)
    assert [each["pod"] for each in fault["holders"]] == ["train"] and document["kernelLog"]["whole"]
    assert faults(live.dpctl.json("events", "--since", "30m")) == [fault]
    result = live.dpctl("events")
    assert "GPU 0 (0000:18:00.0)  default/train/main  Xid 79" in result.stdout and "node booted" in result.stderr
    assert live.dpctl("events", "-o", "name").stdout.split() == ["0000:19:00.0", "0000:18:00.0"]


def test_events_warns_when_the_log_is_shorter_than_what_was_asked(live):
    write_log(live.root, booted=live.booted, first=UPTIME - 600)
    assert "warning: the kernel log reaches back only 10 minutes" in live.dpctl("events", "--since", "1h").stderr
    assert "no device fault was logged in the last 5 minutes" in live.dpctl("events", "--since", "5m").stderr


def test_without_a_log_only_events_complains(live):
    (live.root / "dev/kmsg").unlink()
    assert "kernel log" in live.dpctl.fails("events")
    assert live.dpctl("list").stderr == "" and FAULT not in live.dpctl("doctor").stdout
    saved = live.dpctl("snapshot", "-").stdout
    assert FAULT not in Dpctl()("doctor", "--from", "-", input=saved).stdout
    assert FAULT in Dpctl()("doctor", "-o", "wide", "--from", "-", input=saved).stdout


def test_allocate_warns_of_a_faulted_pick(live):
    add_to_log(live.root, (LATER, xid(79, gpu=1)))
    assert "device-in-trouble" in [each["code"] for each in live.dpctl.json("allocate", GPU, "--no-call")["findings"]]


def test_a_process_name_stays_text(live):
    add_to_log(live.root, (LATER, xid(31, rest="pid=7, name=\x1b[2J[red]x, Ch 08")))
    assert "(\\x1b[2J[red]x)" in live.dpctl("events").stdout


def test_a_snapshot_has_the_faults_and_their_ages_and_lines_but_no_other_line(live):
    lines = [(LATER, xid(79, rest="pid=7, name=secret-job, raw-text")), (LATER, "other-line")]
    write_log(live.root, *lines, booted=1_600_000_000)
    saved = live.dpctl("snapshot", "-").stdout
    assert "secret-job" in saved and "raw-text" in saved and "other-line" not in saved
    assert Dpctl().json("events", "--from", "-", input=saved) == live.dpctl.json("events")
    redacted = live.dpctl("snapshot", "-", "--redact").stdout
    assert "secret-job" not in redacted and "raw-text" not in redacted
    assert "had a fault 18 minutes ago" in Dpctl()("doctor", "--from", "-", input=redacted, exits=1).stdout


def test_an_older_snapshot_skips_the_check_and_has_no_events():
    old = Dpctl(options=["--from", PROJECT / "tests/snapshots/format-1.json"])
    assert "too old for that" in old.fails("events")
    assert FAULT in [each["code"] for each in old.doctor()["skipped"]]


def test_a_watch_shows_each_new_fault_once(live):
    add_to_log(live.root, (60, xid(48, gpu=1)))
    with live.dpctl.watch() as watch:
        add_to_log(live.root, (LATER, pcie_error("0000:18:00.0")))
        fault = watch.expect("fault")
        assert (fault["address"], [each["pod"] for each in fault["holders"]]) == ("0000:18:00.0", ["train"])
        add_to_log(live.root, (LATER + 1, recovery("0000:17:00.0", "failed")), (LATER + 2, xid(31, gpu=1)))
        watch.expect("fault")
        assert [each["reason"][:6] for each in watch.events if each["type"] == "fault"] == ["uncorr", "Xid 31"]
        trouble = next(each for each in watch.events if each["type"] == "trouble")
        assert (trouble["id"], trouble["trouble"][:33]) == (FIRST, "the kernel logged a fault: uncorr")
        assert "hardware is in trouble" in watch.stop()


def test_a_watch_of_one_resource_leaves_out_the_faults_of_others(live):
    with live.dpctl.watch("gpu") as watch:
        add_to_log(live.root, (LATER, pcie_error("0000:05:00.0")), (LATER + 1, xid(79)))
        assert watch.expect("fault")["id"] == FIRST


def test_a_fault_fits_a_terminal_and_shows_in_the_live_table(live):
    with live.dpctl.terminal("watch") as screen:
        screen.wait_for("synced")
        add_to_log(live.root, (LATER, xid(79)))
        screen.wait_for("GPU 0 (0000:18:00.0)  Xid 79")
        assert "fallen off the bus" in screen.text


def test_events_of_several_nodes():
    document = Dpctl().json("events", "--demo", "--all-nodes")
    assert {each["kind"] for each in document["items"]} == {"EventList"} and document["unanswered"] == []


async def test_the_library_gives_the_history(live):
    add_to_log(live.root, (LATER, xid(79)))
    history = await dpctl.read_history(dpctl.Settings(host_root=str(live.root)), since=3600)
    assert [each.physical for each in history.events if each.type is dpctl.EventType.FAULT] == [FIRST]


def test_a_line_that_no_rule_knows_is_an_event_evidence_and_a_count_but_no_alarm(node, tmp_path):
    write_gpu(node.root / "proc/driver", node.root / "sys/bus/pci/devices", 0)
    node.add_plugin("nvidia.com/gpu", {gpu_uuid(0): [0]})
    write_log(node.root, (5, "nvidia 0000:18:00.0: payroll ate the moon", 3), (6, "nvme 0000:77:00.0: a disk's", 3))
    assert "shows 1 driver error" in node.dpctl("doctor").stdout
    [event] = [each for each in node.dpctl.json("events")["events"] if each["type"] == "driver-error"]
    assert event["address"] == "0000:18:00.0" and event["reason"].endswith("ate the moon")
    add_to_log(node.root, (9, xid(48, rest="pid=1, name=payroll, DBE")))
    assert "ate the moon" in node.dpctl.doctor()["device-fault"]["evidence"][-1]
    node.dpctl("snapshot", tmp_path / "public.json", "--redact")
    assert "payroll" not in (tmp_path / "public.json").read_text()


def test_a_gpu_that_has_gone_is_the_consequence_of_its_ports_fault(node):
    pci = node.root / "sys/bus/pci/devices"
    write_gpu(node.root / "proc/driver", pci, 0)
    node.add_plugin("nvidia.com/gpu", {gpu_uuid(0): [0]})
    shutil.rmtree(pci / "0000:18:00.0")
    write_pci(pci, "0000:17:01.0", "0x8086", "0x060400", "pcieport", secondary_bus_number=24, subordinate_bus_number=24)
    write_log(node.root, (5, pcie_error("0000:17:01.0", "Uncorrected (Fatal)", "pcieport")))
    report = node.dpctl.doctor()
    assert (
        report["device-vanished"]["causedBy"] == "device-fault" and "above GPU 0" in report["device-fault"]["message"]
    )
