"""doctor over real sockets: the way from a node to its output, and the options. Real kubelets provoke each code."""

import pytest

from dpctl.judge.catalogue import explanations
from dpctl.sim.scenarios import Scenario
from tests.harness.gpus import advertise, host_gpus
from tests.harness.machine import gpu_uuid
from tests.harness.running import Dpctl, by_id, counts

GPU, NIC = "nvidia.com/gpu", "intel.com/sriov"
MISSING = "device-not-advertised"


@pytest.fixture
def pci(node):
    node.write("proc/driver/rtc", "")
    return node.root / "sys/bus/pci/devices"


def test_a_dead_idle_gpu_is_found_and_listed(node, pci):
    host_gpus(node, pci, 3)
    plugin = advertise(node, map(gpu_uuid, range(3)))
    assert node.dpctl.doctor()["findings"] == []
    node.fail_device(plugin, gpu_uuid(1))
    report = node.dpctl.doctor()
    assert report["grave"] == [MISSING] and report[MISSING]["subject"] == gpu_uuid(1)
    assert "GPU 1 (0000:19:00.0), NVIDIA H100" in report[MISSING]["evidence"][0] and plugin.calls == []
    listed = node.dpctl.json("list")
    assert [(d["resource"], d["health"], d["pci"]["address"], d["pci"]["model"]) for d in listed["devices"]] == [
        (GPU, health, f"0000:{0x18 + n:02x}:00.0", "NVIDIA H100")
        for n, health in enumerate(("Healthy", "Unknown", "Healthy"))
    ]
    assert counts(listed) == {GPU: (None, 2, 0, 2)}
    assert list(by_id(node.dpctl.json("list", "--unhealthy"))) == [gpu_uuid(1)]
    assert node.dpctl.doctor("--ignore", f"{MISSING}={gpu_uuid(1)}")["findings"] == []


def test_a_dead_pod_resources_socket_and_a_named_socket_that_is_missing(node):
    assert "nope.sock" in node.dpctl.fails("doctor", "--socket", "nope.sock")
    node.stale_socket(node.kubelet_root / "pod-resources/kubelet.sock")
    assert node.dpctl.doctor()["grave"] == ["pod-resources-down"]


def test_a_refused_stream_is_skipped_with_the_reason(node):
    plugin = advertise(node, [gpu_uuid(0)])
    assert "--direct" not in str(node.dpctl.doctor()["skipped"])
    skipped = node.dpctl.doctor("--direct")["skipped"]
    assert any(each["code"] == "list-too-large" and "NVIDIA" in each["why"] for each in skipped) and plugin.calls == []


def test_ten_hung_sockets_and_one_that_is_no_plugin(node):
    for number in range(10):
        node.silent_socket(node.plugin_dir / f"hung{number}.sock")
    plugin = node.add_plugin(
        NIC, {}, directory=node.registry, info=("DevicePlugin", NIC, "/elsewhere/x.sock"), registered=False
    )
    report = node.dpctl.doctor("--timeout", "1s")
    assert report["grave"] == ["plugin-unresponsive"] * 10 + ["plugin-wrong-directory"] and plugin.calls == []


def test_options(node):
    node.kill_plugin(node.add_plugin("example.com/gpu", {"gpu0": [0]}))
    report = node.dpctl.doctor()
    assert [(f["code"], f["causedBy"]) for f in report["findings"]] == [
        ("resource-lost", None),
        ("socket-stale", "resource-lost"),
    ]
    assert [(f["code"], f["causedBy"]) for f in node.dpctl.doctor("--ignore", "resource-lost")["findings"]] == [
        ("socket-stale", None)
    ]
    for output in ("table", "wide", "yaml", "name"):
        assert "resource-lost" in node.dpctl("doctor", "-o", output, exits=1).stdout
    node.dpctl("doctor", "--fail-on", "never")
    assert "Did you mean socket-stale?" in node.dpctl.fails("doctor", "--ignore", "stale-socket", exits=2)


def test_a_machine_that_is_no_node(folder):
    (folder / "etc").mkdir()
    (folder / "etc/hostname").write_text("x")
    assert "device-plugins" in Dpctl(options=["--host-root", folder]).fails("doctor")


ROOTS = {
    "healthy": None,
    "held-fault": "held-device-unhealthy",
    "idle-fault": MISSING,
    "dead-plugin": "resource-lost",
    "frozen-plugin": "plugin-unresponsive",
    "wrong-directory": "plugin-wrong-directory",
    "broken-allocation": "cdi-spec-broken",
    "driver-mismatch": "driver-mismatch",
    "no-fabric-manager": "fabric-manager-down",
    "kubelet-down": "state-file-invalid",
    "port-down": "port-down",
    "port-slow": "port-slow",
    "xid": "device-fault",
    "vanished-device": "device-vanished",
    "lost-access": "device-access-lost",
    "uninvited-user": "device-used-without-grant",
    "dra": None,
    "dead-driver": "driver-down",
    "stuck-claim": "claim-unprepared",
}


@pytest.mark.parametrize("scenario", Scenario)
def test_each_demo_scenario_has_one_kind_of_root_cause(scenario):
    findings = Dpctl().doctor("--demo", "--scenario", scenario, "--timeout", "2s")["findings"]
    assert {finding["code"] for finding in findings if not finding["causedBy"]} == {ROOTS[scenario]} - {None}


def test_the_demos_xid_hit_a_pod_before_the_plugin_restarted():
    events = Dpctl().json("events", "--demo", "--scenario", "xid")["events"]
    assert [event["type"] for event in events[-3:]] == ["fault", "plugin-started", "plugin-started"]
    assert (events[-3]["address"], events[-3]["holders"][0]["pod"]) == ("0000:ae:00.0", "train-1")


def test_a_remark_fails_only_when_asked_to(node):
    node.add_plugin("devices.kubevirt.io/sev", {}, socket="kubevirt-sev.sock")
    assert node.dpctl.doctor()["grave"] == []
    assert node.dpctl("doctor", "--fail-on", "info", "-o", "name", exits=1).stdout.startswith("resource-empty=")


def test_a_stated_version_counts(node):
    advertise(node, [gpu_uuid(0)])
    node.add_pod("train", {"main": {GPU: [gpu_uuid(0)]}})
    assert "1.26.5" in node.dpctl.doctor("--kubelet-version", "1.26.5")["kubelet-known-bug"]["message"]


def test_a_healthy_node_gets_one_line_and_the_rest_is_in_wide():
    healthy = Dpctl(options=["--demo", "--scenario", "healthy"])
    result = healthy("doctor")
    assert (result.stdout, result.stderr) == (
        "demo: no error or warning in 8 GPUs, 5 NICs, 40 other devices and 3 pods. Not checked: ECC and slowdowns "
        "(--smi).\n",
        "",
    )
    assert "only --direct asks" in healthy("doctor", "-o", "wide").stdout and healthy.doctor()["skipped"]


def test_a_check_that_was_denied_is_still_shown(node):
    advertise(node, [gpu_uuid(0)])
    assert "a stream would harm" not in node.dpctl("doctor").stdout
    assert "refused" in node.dpctl("doctor", "--direct", exits=3).stdout


def test_a_table_folds_repeated_findings_and_other_formats_keep_each(node):
    for number in range(1000):
        node.stale_socket(node.plugin_dir / f"old{number}.sock")
    table = node.dpctl("doctor").stdout
    assert table.count("socket-stale") == 1 and "999 more like it, which -o wide shows: old1.sock, old2.sock" in table
    assert node.dpctl("doctor", "-o", "wide").stdout.count("socket-stale:") == 1000
    names = node.dpctl("doctor", "-o", "name").stdout.split()
    assert len(set(names)) == len(node.dpctl.doctor()["findings"]) == 1000
    assert len(node.dpctl.doctor("--ignore", names[7])["findings"]) == 999


def test_a_table_folds_repeated_notes(node):
    for number in range(6):
        node.kill_plugin(node.add_plugin(f"example.com/thing{number}", {"a": [0]}))
    notes = node.dpctl("list").stderr
    assert notes.count("connected to no plugin") == 1 and "5 more like it" in notes
    assert node.dpctl("list", "-o", "wide").stderr.count("connected to no plugin") == 6


def test_brief_is_one_short_line_with_the_same_exit_status(folder):
    assert Dpctl()("doctor", "--brief", "--scenario", "healthy").stdout == "no error or warning; not checked: smi\n"
    [line] = Dpctl()("doctor", "--brief", "--scenario", "broken-allocation", exits=1).stdout.splitlines()
    assert line.startswith("cdi-spec-broken: ") and len(line.encode()) <= 80
    [line] = Dpctl()(
        "doctor", "--brief", "--scenario", "broken-allocation", "--ignore=cdi-spec-broken", exits=1
    ).stdout.splitlines()
    assert line.startswith("allocation-broken: ") and line.endswith("(+2 more)") and len(line.encode()) <= 80
    [line] = Dpctl()("doctor", "--brief", "--from", folder / ("é" * 90), exits=3).stdout.splitlines()
    assert line.startswith("unanswered") and len(line.encode()) <= 80
    lines = Dpctl()("doctor", "--brief", "--demo", "--all-nodes", exits=1).stdout.splitlines()
    assert [each[:5] for each in lines] == ["gpu1:", "gpu2:", "gpu3:", "gpu4:"] and max(map(len, lines)) <= 80


def test_explain_prints_the_catalogues_text_and_reads_no_node():
    explained, dpctl = explanations()["device-fault"], Dpctl(env={"DPCTL_HOST_ROOT": "/nowhere"})
    said = dpctl("doctor", "--explain", "device-fault").stdout
    assert explained.means in said and explained.remedy in said
    assert dpctl.json("doctor", "--explain", "node-differs=gpu7")["fix"] == explanations()["node-differs"].remedy
    assert "Did you mean device-fault?" in dpctl.fails("doctor", "--explain", "device-falt", exits=2)
