"""A file whose read never returns costs one deadline, is reported, and keeps nothing from exiting."""

import asyncio
import json
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

import dpctl
from dpctl.deadlines import Watched, in_thread
from dpctl.errors import Blocked
from tests.harness.blocking import blocked
from tests.harness.machine import gpu_uuid, write_gpu
from tests.harness.running import Dpctl, until
from tests.harness.wire import field

GPU, CODE = "example.com/gpu", "host-driver-unresponsive"
INFORMATION = "/proc/driver/nvidia/gpus/0000:19:00.0/information"
QUICK = ("--timeout", "1s")


@pytest.fixture
def plugin(node):
    for number in range(2):
        write_gpu(node.root / "proc/driver", node.root / "sys/bus/pci/devices", number)
    return node.add_plugin(GPU, {gpu_uuid(number): [0] for number in range(2)})


@pytest.fixture
def wedged(node, plugin):
    with blocked(node.root / INFORMATION[1:]):
        yield


def test_doctor_names_the_file_and_skips_what_needed_it(node, wedged):
    report = node.dpctl.doctor(*QUICK)
    assert report["grave"] == [CODE] and report[CODE]["subject"] == INFORMATION
    assert {"code": "device-not-advertised", "why": f"a read of {INFORMATION} did not return within 1s"} in report[
        "skipped"
    ]


def test_list_shows_the_kubelets_devices_with_a_warning(node, wedged):
    result = node.dpctl("list", *QUICK)
    assert (
        gpu_uuid(1) in result.stdout and f"warning: a read of {INFORMATION}" in result.stderr and CODE in result.stderr
    )


def test_a_snapshot_keeps_the_fault(node, wedged, tmp_path):
    assert INFORMATION in node.dpctl("snapshot", tmp_path / "node.json", "--redact", *QUICK).stderr
    assert Dpctl().doctor("--from", tmp_path / "node.json")["grave"] == [CODE]


def test_a_watch_goes_on(node, plugin, wedged):
    with node.dpctl.watch(*QUICK) as watch:
        node.fail_device(plugin, gpu_uuid(0))
        watch.expect("health", id=gpu_uuid(0), health="Unhealthy")
        assert watch.stop().count(CODE) == 1


@pytest.mark.parametrize(
    "name",
    [
        "sys/devices/system/node/node0/meminfo",
        "sys/devices/system/cpu/cpu0/topology/core_id",
        "sys/bus/pci/devices/0000:18:00.0/vendor",
        "var/lib/kubelet/config.yaml",
        "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint",
        "var/lib/kubelet/cpu_manager_state",
        "etc/cdi/a.json",
    ],
)
async def test_any_file_has_the_deadline(node, plugin, name):
    node.add_pod("train", {"main": {GPU: [gpu_uuid(0)]}}, response=field(5, field(1, "a.com/b=c")))
    devices = [{"name": "c", "containerEdits": {"env": ["A=b"]}}]
    node.write("etc/cdi/a.json", json.dumps({"cdiVersion": "0.5.0", "kind": "a.com/b", "devices": devices}))
    node.write("var/lib/kubelet/cpu_manager_state", '{"policyName":"none","defaultCpuSet":"","checksum":1353318690}')
    with blocked(node.root / name):
        _, diagnosis = await dpctl.diagnose_node(dpctl.Settings(host_root=str(node.root), timeout=1))
    assert [(finding.code, finding.subject) for finding in diagnosis.findings] == [(CODE, f"/{name}")]


@pytest.mark.parametrize("name", [INFORMATION[1:], "sys/bus/pci/devices/0000:18:00.0/vendor"])
def test_a_metrics_loop_piles_up_nothing_and_recovers(node, plugin, tmp_path, name):
    textfile, series = tmp_path / "a.prom", f'dpctl_findings{{code="{CODE}",severity="error"}}'
    argv = node.dpctl.argv("metrics", "--textfile", textfile, "--every", "1s", "--timeout", "500ms")

    def next_round() -> str:
        textfile.unlink(missing_ok=True)
        return until(lambda: textfile.exists() and textfile.read_text(), "the next round")

    def threads_and_children() -> int:
        tasks = list(Path(f"/proc/{loop.pid}/task").iterdir())
        return len(tasks) + len((tasks[0] / "children").read_text().split())

    with blocked(node.root / name):
        loop = subprocess.Popen(argv)
        try:
            for _ in range(4):
                assert f"{series} 1" in next_round()
            until(lambda: threads_and_children() <= 2, "one blocked thread at most", 10)
        except BaseException:
            loop.kill()
            raise
    with loop:
        try:
            until(lambda: f"{series} 0" in next_round(), "the recovery")
        finally:
            loop.terminate()


async def test_slow_parsing_is_not_a_blocked_read_and_a_thread_left_behind_reads_no_more():
    def parse_slowly():
        with Watched("/a"):
            pass
        time.sleep(0.3)
        return "parsed"

    assert await in_thread(parse_slowly, 0.1) == "parsed"
    release, reached = threading.Event(), []

    def read_two():
        for path in ("/first", "/second"):
            with Watched(path):
                reached.append((path, threading.current_thread()))
                release.wait()

    for _ in range(3):
        with pytest.raises(Blocked, match="/first"):
            await in_thread(read_two, 0.1)
    release.set()
    await asyncio.to_thread(reached[0][1].join)
    assert [path for path, _ in reached] == ["/first"]
    await in_thread(read_two, 5)
    assert [path for path, _ in reached] == ["/first", "/first", "/second"]


def test_a_peer_is_not_blamed_for_time_in_which_dpctl_could_not_run(node, plugin):
    answer = node.replies["v1.List"]

    def answer_while_dpctl_is_stopped(_call):
        os.kill(doctor.pid, signal.SIGSTOP)
        threading.Timer(3, os.kill, (doctor.pid, signal.SIGCONT)).start()
        return answer

    node.replies["v1.List"] = answer_while_dpctl_is_stopped
    argv = node.dpctl.argv("doctor", "-o", "name", "--timeout", "2s")
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as doctor:
        assert (doctor.communicate()[0], doctor.returncode) == ("", 0)
    assert node.calls.count("v1.List") == 1


async def test_a_blocked_checkpoint_hides_no_socket_beside_it(node, plugin):
    settings = dpctl.Settings(host_root=str(node.root), timeout=1)
    with blocked(node.checkpoint_path):
        for _ in range(2):
            state = await dpctl.read_node(settings)
            assert isinstance(state.error("checkpoint"), Blocked) and [each.state for each in state.plugins] == [
                "ready"
            ]


@pytest.mark.parametrize("command", ["fit --request gpu=1", "checkpoint verify", "checkpoint repair"])
def test_an_answer_that_rests_on_a_blocked_file_is_none(node, plugin, command):
    with blocked(node.kubelet_root / "config.yaml"):
        assert "config.yaml did not return" in node.dpctl.fails(*command.split(), *QUICK)


def test_fit_answers_without_the_driver_but_gives_no_all_clear(node, wedged):
    result = node.dpctl("fit", "--request", "gpu=1", *QUICK, exits=3)
    assert "admit by what could be read" in result.stdout and CODE in result.stderr
