"""The pod behind a plugin, and what its log says."""

import json

import pytest

from dpctl.model.hardware import HostDevice, Kind
from dpctl.model.machine import PciFunction
from dpctl.model.plugin_pods import PluginContainer
from dpctl.model.plugins import PluginOptions
from dpctl.subjects.containers.pod_log import last_lines, troubled_lines
from dpctl.vendors.known import known_plugin
from tests.harness.captures import BuiltNode, host_gpu
from tests.harness.machine import gpu_uuid

GPU = "nvidia.com/gpu"


def log(*lines: str) -> bytes:
    return "".join(f"2026-01-01T00:00:00.1Z stderr F {line}\n" for line in lines).encode()


@pytest.mark.parametrize(
    ("pod", "container", "name"),
    [
        ("nvidia-device-plugin-daemonset-x1", "nvidia-device-plugin-ctr", "NVIDIA"),
        ("nvidia-device-plugin-daemonset-x1", "toolkit-validation", None),
        ("amdgpu-device-plugin-daemonset-x1", "amdgpu-dp-cntr", "AMD"),
        ("rdma-shared-dp-ds-x1", "k8s-rdma-shared-dp-ds", "RDMA"),
        ("kube-sriov-device-plugin-amd64-x1", "kube-sriovdp", "SR-IOV"),
        ("inteldeviceplugins-controller-manager-x1", "manager", None),
        ("csi-nfsplugin-x1", "nfs", None),
    ],
)
def test_known_names(pod, container, name):
    assert getattr(known_plugin(pod, container), "name", None) == name


def test_the_telling_lines_are_few_short_and_the_latest():
    noise = ['  "failOnInitError": true,', "I0101 00:00:00.1 1 main.go:1] Starting"]
    errors = [f"E0101 00:00:0{n}.1       1 factory.go:87] \x1b[31mno library {min(n, 3)}\x1b[0m" for n in range(6)]
    assert troubled_lines(log(*errors, *noise)) == [f"E no library {n}" for n in range(4)]
    assert troubled_lines(log(*(f"error {n}" for n in range(99)))) == [f"error {n}" for n in range(87, 99)]
    assert troubled_lines(log(*noise)) == [] and last_lines(log(*noise))[-1] == "I Starting"
    [line] = troubled_lines(log("error " + "x" * 9000 + " the cause"))
    assert len(line) == 240 and line.endswith(" the cause")


def test_neither_makes_last_words_nor_paragraphs_of_advice_crowd_out_the_cause():
    assert troubled_lines(log("ERROR: no symbol", "make[2]: *** [a] Error 1", "make: *** Error 2")) == [
        "ERROR: no symbol"
    ]
    quoted = 'time="2026-01-01T00:00:00Z" level=info msg="Error: the cause\\n\\n' + "advice " * 90 + '"'
    assert troubled_lines(log(quoted)) == ['level=info msg="Error: the cause']


def test_a_cut_first_line_a_line_in_parts_and_dockers_format():
    data = b"rror: cut\nT stdout P failed to \nT stdout F load\r\n" + json.dumps({"log": "panic: \xff\n"}).encode()
    assert troubled_lines(data) == ["failed to load", "panic: \xff"]


def with_plugin_pod(node, known_as="NVIDIA", **fields):
    uid = node.add_pod("plugin-x1", {"plugin": {}})
    own = {"known_as": known_as, "is_running": False, "restarts": 7, "lines": ("E no library",)} | fields
    node.plugin_containers.append(PluginContainer(uid, "plugin", **own))


def test_a_lost_resource_names_the_pod_its_restarts_and_its_log():
    node = BuiltNode()
    node.kill_plugin(GPU, node.add_plugin(GPU, {"0": [0]}, socket="nvidia-gpu.sock"))
    with_plugin_pod(node)
    diagnosis = node.doctor()
    finding = diagnosis["resource-lost"]
    assert finding["evidence"][-2:] == [
        "the plugin's pod default/plugin-x1 is not running, after 7 restarts",
        "it logged: E no library",
    ]
    assert "kubectl logs -n default plugin-x1 -c plugin" in finding["fix"] and diagnosis["grave"] == ["resource-lost"]


def test_hardware_that_seems_to_have_no_plugin_is_a_warning_beside_its_plugins_pod():
    node = BuiltNode()
    pci = PciFunction("1002", "74a1", "120000", "amdgpu", "0000:30:00.0")
    node.host_devices = [HostDevice(pci.address, pci, (0,), Kind.GPU, 0)]
    assert node.doctor()["grave"] == []
    with_plugin_pod(node, "AMD")
    diagnosis = node.doctor()
    assert diagnosis["grave"] == ["device-not-advertised"] and "no library" in str(diagnosis["findings"])


@pytest.mark.parametrize(("is_running", "grave"), [(False, ["plugin-broken"]), (True, []), (None, [])])
def test_a_crash_loop_that_nothing_else_shows(is_running, grave):
    node = BuiltNode()
    with_plugin_pod(node, "unknown", is_running=is_running)
    assert node.doctor()["grave"] == grave


@pytest.mark.parametrize("has_call", [True, False])
def test_a_lost_device_and_a_preference_call(has_call):
    node = BuiltNode()
    node.host_devices = [host_gpu(0), host_gpu(1)]
    options = PluginOptions(preferred_allocation_available=has_call)
    node.add_plugin(GPU, {gpu_uuid(0): [0]}, socket="nvidia-gpu.sock", options=options)
    assert (f"allocate {GPU} --dry-run" in node.doctor()["device-not-advertised"]["fix"]) is has_call


def test_log_lines_are_in_a_snapshot_unless_it_is_redacted_and_stay_text(node):
    node.kill_plugin(node.add_plugin(GPU, {"0": [0]}, socket="nvidia-gpu.sock"))
    uid = node.add_pod("nvidia-device-plugin-x1", {"plugin": {}}, namespace="kube-system")
    folder = f"var/log/pods/kube-system_nvidia-device-plugin-x1_{uid}/plugin"
    node.write(f"{folder}/9.log", log("failed with hunter2 \x1b]0;title\x07 [bold]"))
    node.write(f"{folder}/10.log", b"")
    text = node.dpctl("doctor", exits=1).stdout
    assert "has had 10 restarts" in text and "hunter2 \\x1b]0;title\\x07 [bold]" in text and "--previous" in text
    assert node.dpctl.json("plugins")["plugins"][0]["pod"]["pod"] == "nvidia-device-plugin-x1"
    assert "hunter2" in node.dpctl("snapshot", "-").stdout
    assert "hunter2" not in node.dpctl("snapshot", "-", "--redact").stdout
