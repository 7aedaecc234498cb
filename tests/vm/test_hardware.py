"""Hardware faults on a real kernel, all in one boot. The log keeps each fault, so the healthy node comes first."""

import contextlib
import functools
import json

import pytest

from tests import test_vm_snapshots as saved
from tests.harness.running import Dpctl, by_id
from tests.test_vm_snapshots import faults, pods_of
from tests.vm import hardware
from tests.vm.board import ADDRESS
from tests.vm.machine import GuestDpctl, eventually


@pytest.fixture(scope="class")
def dpctl(request, vm):
    """While the VM is in the class's `state`. A command takes some ten seconds, so none is run twice."""
    with request.cls.state(vm):
        if request.config.getoption("--record") and hasattr(request.cls, "snapshot"):
            saved.SNAPSHOTS.mkdir(exist_ok=True)
            (saved.SNAPSHOTS / f"{request.cls.snapshot}.json").write_text(vm.dpctl("snapshot", "-").stdout)
        remembering = GuestDpctl(vm)
        remembering.run = functools.cache(remembering.run)
        yield remembering


@contextlib.contextmanager
def watching(vm):
    """Gives a function that returns the events so far, once the watch has shown the present."""
    output = vm.dir / "watch.jsonl"
    output.write_text("")

    def events() -> list[dict]:
        return [json.loads(line) for line in output.read_text().split("\n")[:-1]]

    vm.spawn("watch", "sh", "-c", 'exec "$@" > /lab/watch.jsonl', "sh", *vm.dpctl.argv("watch", "-o", "json"))
    try:
        eventually(lambda: any(event["type"] == "synced" for event in events()), "the watch to start", 120)
        yield events
    finally:
        vm.run("systemctl", "stop", "watch")


class TestHealthy(saved.TestHealthy):
    state = contextlib.nullcontext

    def test_device_files_and_interfaces_are_the_kernels(self, vm, dpctl):
        devices = by_id(dpctl.json("list"))
        for gpu in saved.GPUS:
            assert vm.render_node(gpu) in devices[ADDRESS[gpu]]["deviceNodes"]
        assert [devices[ADDRESS[nic]]["interfaces"] for nic in saved.NICS] == [["ens4"], ["ens8"], ["ens10"]]


class TestUnbound(saved.TestUnbound):
    state = functools.partial(hardware.unbound, name="gpu2")


class TestUnplugged(saved.TestUnplugged):
    state = functools.partial(hardware.unplugged, nic="nic2")


class TestRemoved(saved.OneBrokenDevice):
    device, pod, code = "gpu2", "infer-node1", "device-vanished"
    state = functools.partial(hardware.removed, name="gpu2")


def test_an_error_that_the_driver_recovers_from_is_only_history(vm):
    hardware.inject_nic_error(vm, "nic1")
    described = vm.dpctl.json("describe", "device", "ens8")
    assert [(fault["address"], pods_of(fault)) for fault in faults(described)] == [(ADDRESS["nic1"], ["infer-node1"])]
    assert vm.dpctl.doctor()["grave"] == []


class TestPcieError(saved.TestPcieError):
    @staticmethod
    @contextlib.contextmanager
    def state(vm):
        hardware.inject_gpu_error(vm, "gpu3")
        yield

    def test_reading_the_log_does_not_consume_it(self, vm, dpctl):
        text, unread = hardware.kernel_log(vm), hardware.unread_log_size(vm)
        assert faults(vm.dpctl.json("events")) != []
        # The kernel may have added a line.
        assert hardware.unread_log_size(vm) >= unread > 0
        assert hardware.kernel_log(vm).startswith(text)

    def test_cap_syslog_is_enough_to_read_the_log(self, vm, dpctl):
        limited = GuestDpctl(vm, prefix=["setpriv", "--bounding-set=-all,+syslog"])
        assert ADDRESS["gpu3"] in [fault["address"] for fault in faults(limited.json("events"))]

    def test_without_cap_syslog_events_says_that_it_cannot_tell(self, vm, dpctl):
        limited = GuestDpctl(vm, prefix=["setpriv", "--bounding-set=-all"])
        assert "kernel log" in limited("events", exits=3).stderr


def test_a_running_watch_shows_a_fatal_error(vm):
    def new_faults():
        return [event for event in events()[shown:] if event["type"] == "fault"]

    with watching(vm) as events:
        shown = len(events())
        hardware.inject_gpu_error(vm, "gpu2", fatal=True)
        [fault] = eventually(new_faults, "a fault event", 120)
    assert (fault["address"], pods_of(fault)) == (ADDRESS["gpu2"], ["infer-node1"])


def faulted(document: dict) -> set[str]:
    return {each["address"] for each in document["events"] if each["type"] == "fault" and not each["clearedBy"]}


def test_what_the_real_programs_print_reads_as_the_kernels_own_log(vm, tmp_path):
    live = faulted(vm.dpctl.json("events"))
    assert {ADDRESS["gpu2"], ADDRESS["gpu3"]} <= live
    for command in ("dmesg", "dmesg -T", "dmesg -xH", "dmesg -r", "journalctl -k", "journalctl -k -r -o short-iso"):
        (tmp_path / "log").write_text(vm.sh(command))
        assert faulted(Dpctl().json("events", "--from", tmp_path / "log")) == live, command


def test_the_kernels_counters_and_the_journal_outlast_its_log(vm):
    vm.sh("dmesg --clear")
    report = vm.dpctl.doctor()
    assert "device-fault" not in report["grave"]
    assert ADDRESS["gpu2"] in report["device-damaged"]["message"]
    lost = {each["subject"] for each in report["findings"] if each["code"] == "earlier-fault"}
    assert lost == {ADDRESS["gpu2"], ADDRESS["gpu3"]}
    assert vm.dpctl.json("describe", "device", ADDRESS["gpu3"], exits=1)["counters"]["pcie_nonfatal"] == 1
