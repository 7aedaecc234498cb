import os
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from dpctl.node.join import join
from dpctl.render.metrics import metrics_text
from tests.harness.captures import BuiltNode
from tests.harness.machine import gpu_uuid
from tests.harness.running import Dpctl, until

GPU = "example.com/gpu"


def samples(text: str, name: str, *labels: str) -> dict:
    """Those that are not 0, by the values of these labels."""
    found = (s for family in text_string_to_metric_families(text) for s in family.samples if s.name == f"dpctl_{name}")
    return {tuple(sample.labels[label] for label in labels): sample.value for sample in found if sample.value}


def test_devices_plugins_and_findings(node):
    plugin = node.add_plugin(GPU, {"gpu0": [0], "gpu1": [0], "gpu2": [0, 1], "gpu3": None, "gpu4": [1]})
    node.add_pod("train", {"main": {GPU: ["gpu0", "gpu4"]}})
    node.fail_device(plugin, "gpu4")
    node.stale_socket(node.plugin_dir / 'a "b"\\\n\udcff.sock')
    text = node.dpctl("metrics").stdout
    assert samples(text, "devices", "numa", "state") == {
        ("0", "allocated"): 1,
        ("0", "available"): 1,
        ("0,1", "available"): 1,
        ("", "available"): 1,
        ("1", "unhealthy"): 1,
    }
    assert {
        (os.path.basename(socket), state) for socket, state in samples(text, "plugin_state", "socket", "state")
    } == {
        (plugin.socket.name, "ready"),
        ('a "b"\\\\n\\udcff.sock', "stale"),
    }
    assert samples(text, "findings", "code") == {("held-device-unhealthy",): 1, ("socket-stale",): 1}
    assert 'dpctl_findings{code="kubelet-down",severity="error"} 0' in text and plugin.calls == []


def test_hardware_that_is_not_counted_is_unknown():
    text = Dpctl()("metrics", "--scenario", "idle-fault").stdout
    assert samples(text, "devices", "resource", "numa", "state")["nvidia.com/gpu", "0", "unknown"] == 1


def test_a_textfile_follows_the_node_and_never_opens_a_stream(bare, tmp_path):
    plugin, path = bare.add_plugin(GPU, {"gpu0": [0]}), tmp_path / "dpctl.prom"
    argv = bare.dpctl.argv("metrics", "--plugin-dir", bare.plugin_dir, "--textfile", path, "--every", "1s")
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as process:
        try:
            until(lambda: path.exists() and samples(path.read_text(), "up"), "the first file")
            bare.plugin_dir.rename(bare.root / "elsewhere")
            assert "does not exist" in process.stderr.readline() and not samples(path.read_text(), "up")
            assert samples(path.read_text(), "last_success_timestamp_seconds")
        finally:
            process.terminate()
        assert process.wait() == 0
    assert os.listdir(tmp_path) == ["dpctl.prom"] and path.stat().st_mode & 0o777 == 0o644 and plugin.streams == 0


@pytest.mark.parametrize("options", ["--every 30s", "--textfile a.txt", "--textfile a.prom --every 30s --direct"])
def test_wrong_usage(options):
    assert "error" in Dpctl().fails("--demo", "metrics", *options.split(), exits=2)


def test_each_physical_device_holder_and_finding_has_a_series():
    text = Dpctl()("metrics", "--scenario", "xid", "--expect", "nvidia.com/gpu=8").stdout
    health = samples(text, "device_health", "index", "address", "health")
    assert [key for key in health if key[2] != "healthy"] == [("5", "0000:ae:00.0", "unhealthy")]
    assert {index for index, *_ in health} == {"", *"01234567"}
    assert ("7", "lab", "notebook") in samples(text, "device_holder", "index", "namespace", "pod")
    found = samples(text, "finding_info", "code", "devices", "pods")
    assert found.keys() == {("device-fault", "GPU 5 (0000:ae:00.0)", "ml/train-1"), ("count-unexpected", "", "")}
    assert not samples(Dpctl()("metrics", "--scenario", "xid", "--ignore", "device-fault").stdout, "finding_info")


def test_thousands_of_devices_and_findings_make_few_series():
    node = BuiltNode()
    node.add_plugin(GPU, {f"unit{n}": [0] for n in range(3000)})
    node.add_plugin("nvidia.com/gpu", {f"{gpu_uuid(gpu)}::{n}": [0] for gpu in range(2) for n in range(1000)})
    node.add_pod("train", {"main": {GPU: [f"unit{n}" for n in range(2000)]}})
    for number in range(200):
        node.stale_socket(f"old{number}.sock")
    text = metrics_text((join(node.capture()), node.diagnose()), {}, None)
    names = ("device_health", "device_holder", "finding_info")
    assert [text.count(f"\ndpctl_{name}{{") for name in names] == [3, 1, 32]
