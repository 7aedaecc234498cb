"""The printed alert rules, run by Prometheus's own promtool on the demo's metrics."""

import json
import re
import shutil
import subprocess

import pytest

from dpctl.sim.board import GPUS
from dpctl.sim.scenarios import Scenario
from tests.harness.running import Dpctl

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="it needs promtool")

GPU4, GPU5 = "GPU 4 (0000:90:00.0)", "GPU 5 (0000:ae:00.0)"
ALL_GPUS = ", ".join(f"GPU {number} ({address})" for number, address in enumerate(GPUS))
# By scenario, each alert's severity, and its summary after the node's name.
ALERTS = {
    "healthy": [],
    "dra": [],
    "held-fault": [("critical", f"held-device-unhealthy on {GPU5}, affecting ml/train-1")],
    "idle-fault": [("warning", "device-not-advertised on GPU 3 (0000:72:00.0)")],
    "xid": [("critical", f"device-fault on {GPU5}, affecting ml/train-1")],
    "port-slow": [("warning", "port-slow on NIC ens1f0 (0000:3b:00.0), affecting ml/train-0, ml/train-1")],
    "port-down": [("critical", "port-down on NIC ens1f0 (0000:3b:00.0), affecting ml/train-0, ml/train-1")],
    "dead-plugin": [("critical", "resource-lost on nvidia.com/gpu")],
    "frozen-plugin": [("critical", "plugin-unresponsive on /var/lib/kubelet/device-plugins/nvidia-gpu.sock")],
    "wrong-directory": [("critical", "plugin-wrong-directory on /var/lib/k0s/kubelet/device-plugins/nvidia-gpu.sock")],
    "broken-allocation": [
        (
            "critical",
            f"cdi-spec-broken on GPU 0 (0000:18:00.0), GPU 1 (0000:36:00.0), {GPU4}, {GPU5}, GPU 7 (0000:ea:00.0), "
            "affecting lab/notebook, ml/train-0, ml/train-1",
        )
    ],
    "driver-mismatch": [("critical", f"driver-mismatch on {ALL_GPUS}, affecting ml/train-1")],
    "no-fabric-manager": [
        ("critical", f"fabric-manager-down on {ALL_GPUS}, affecting lab/notebook, ml/train-0, ml/train-1")
    ],
    "kubelet-down": [("critical", "state-file-invalid on /var/lib/kubelet/cpu_manager_state")],
    "vanished-device": [("critical", f"device-vanished on {GPU5}, affecting ml/train-1")],
    "lost-access": [("critical", f"device-access-lost on {GPU4}, {GPU5}, affecting ml/train-1")],
    "uninvited-user": [("warning", f"device-used-without-grant on {GPU4}, affecting ml/train-1")],
    "dead-driver": [("critical", "driver-down on gpu.nvidia.com")],
    "stuck-claim": [("critical", "claim-unprepared on ml/eval-42-gpus, affecting ml/eval-42")],
}


def alerts_at(folder, metrics: str, minute: int) -> list[tuple[str, str]]:
    """The severity and summary of each alert that fires, once those metrics have stood still for so long."""
    samples = [line.rpartition(" ") for line in metrics.splitlines() if not line.startswith("#")]
    # promtool's clock starts at 0.
    series = [{"series": name, "values": f"{0 if 'timestamp' in name else value}+0x30"} for name, _, value in samples]
    return alerts_on(folder, series, minute)


def alerts_on(folder, series: list[dict], minute: int) -> list[tuple[str, str]]:
    (folder / "rules.yaml").write_text(Dpctl()("metrics", "--rules").stdout)
    names = [each["alert"] for each in Dpctl().json("metrics", "--rules")["groups"][0]["rules"]]
    expecting_none = [{"eval_time": f"{minute}m", "alertname": name, "exp_alerts": []} for name in names]
    test = {"interval": "1m", "input_series": series, "alert_rule_test": expecting_none}
    (folder / "test.yaml").write_text(json.dumps({"rule_files": ["rules.yaml"], "tests": [test]}))
    result = subprocess.run(["promtool", "test", "rules", "test.yaml"], cwd=folder, capture_output=True, text=True)
    said = result.stdout + result.stderr
    fired = re.findall(r'Labels:\{(?:.*, )?severity="(\w+)".*\n.*summary="(.*)"\}', said)
    assert bool(result.returncode) == bool(fired), said
    return fired


@pytest.mark.parametrize("scenario", Scenario)
def test_silent_on_a_healthy_node_and_firing_on_each_fault(tmp_path, scenario):
    timeout = ["--timeout", "3s"] if scenario is Scenario.FROZEN_PLUGIN else []
    metrics = Dpctl()("metrics", "--scenario", scenario, *timeout).stdout
    checked = subprocess.run(["promtool", "check", "metrics"], input=metrics, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr
    assert sorted(alerts_at(tmp_path, metrics, 8)) == [(level, f"demo: {text}") for level, text in ALERTS[scenario]]


def test_a_file_that_stands_still_or_a_node_that_cannot_be_read(tmp_path):
    [(_, summary)] = alerts_at(tmp_path, Dpctl()("metrics", "--scenario", "healthy").stdout, 15)
    assert summary.startswith("demo: dpctl's metrics are 15m 0s old")
    [(_, summary)] = alerts_at(tmp_path, 'dpctl_up{instance="gpu7"} 0', 8)
    assert summary.startswith("gpu7: dpctl cannot read the node")


def test_a_holder_that_changes_every_minute_does_not_restart_the_timer(tmp_path):
    labels = 'node="n",code="device-fault",severity="error",subject="g",cause="",gravest="error",devices="GPU 5"'
    series = [
        {"series": f'dpctl_finding_info{{{labels},pods="ml/try-{minute}"}}', "values": "_ " * minute + "1 stale"}
        for minute in range(9)
    ]
    assert alerts_on(tmp_path, series, 8) == [("critical", "n: device-fault on GPU 5, affecting ml/try-8")]


def test_checks_that_fail_raise_an_alert(tmp_path, node):
    node.replies["v1.List"] = b"\xff\xff"
    metrics = [line for line in node.dpctl("metrics").stdout.splitlines() if "timestamp" not in line]
    [(severity, summary)] = alerts_at(tmp_path, "\n".join(metrics), 12)
    assert severity == "warning" and "checks are denied or fail" in summary
