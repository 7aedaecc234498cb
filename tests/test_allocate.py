import json
import os
import shutil

import grpc
import pytest

from tests.harness.plugin import hang
from tests.harness.wire import device, field

GPU = "example.com/gpu"
GPUS = {"gpu0": [0], "gpu1": [0], "gpu2": [1], "gpu3": [1], "gpu4": [1]}
UUID = "GPU-0650a168-e770-4ea8-8ac3-8a1d419763e0"


@pytest.fixture
def plugin(node):
    """gpu0 is held by an init container, and gpu4 is unhealthy."""
    added = node.add_plugin(GPU, GPUS, pre_start=True)
    node.add_pod("prep", {"main": {}}, init={"setup": {GPU: ["gpu0"]}})
    node.fail_device(added, "gpu4")
    return added


def picked(node, *args, **options):
    return node.dpctl.json("allocate", *args, **options)["allocations"][0]


def findings(node, response):
    node.add_plugin(GPU, GPUS, respond=lambda _: response)
    return [(f["code"], f["subject"]) for f in node.dpctl.json("allocate", GPU, "--dry-run")["findings"]]


def test_a_dry_run(node, plugin):
    allocation = picked(node, "gpu", "--dry-run")
    assert (allocation["resource"], allocation["container"], allocation["called"]) == (GPU, None, True)
    assert allocation["response"] == {
        "envs": {"GPU_VISIBLE_DEVICES": "gpu1"},
        "mounts": [{"containerPath": "/opt/gpu/lib", "hostPath": "/usr/share/doc", "readOnly": True}],
        "devices": [{"containerPath": "/dev/gpu1", "hostPath": "/dev/null", "permissions": "rw"}],
        "annotations": {"example.com/gpu-count": "1"},
        "cdiDevices": [],
    }
    assert plugin.calls == [("Allocate", ["gpu1"])]


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ("--count 3", "gpu1 gpu2 gpu3"),
        ("--numa 1", "gpu2"),
        ("--id gpu3 --id gpu1", "gpu3 gpu1"),
        (f"--id {GPU}/gpu2,gpu3", "gpu2 gpu3"),
    ],
)
def test_no_call_shows_the_pick_and_sends_nothing(node, plugin, options, ids):
    plugin.prefer_last = True
    allocation = picked(node, GPU, "--no-call", *options.split())
    assert (allocation["deviceIDs"], allocation["called"], allocation["response"]) == (ids.split(), False, None)
    assert plugin.calls == []


@pytest.mark.parametrize(
    ("options", "exits", "words"),
    [
        (GPU, 2, "only the kubelet can reserve"),
        ("--dry-run", 2, "no plugin is named"),
        (f"{GPU} --dry-run --count 1 --id gpu1", 2, "--count and --id"),
        (f"{GPU} --dry-run --pre-start", 2, "takes the place"),
        (f"{GPU} --pre-start", 2, "Add --yes"),
        (f"{GPU} --dry-run --id gpu1 --id gpu1", 2, "named twice"),
        (f"{GPU} --dry-run --id gpu1 --numa 1", 2, "not known to be on that NUMA node"),
        ("example.com/nic --dry-run --socket example.com_gpu.sock", 2, f"serves {GPU}"),
        (f"{GPU} --dry-run --id gpu0", 3, "held by pod default/prep"),
        (f"{GPU} --dry-run --id gpu4", 3, "no such healthy or held device"),
        (f"{GPU} --dry-run --count 4 --force", 3, "3 free healthy devices, not 4"),
        (f"{GPU} --dry-run --count 2 --numa 0", 3, "1 free healthy device on NUMA node 0"),
        ("example.com/gpo --dry-run", 3, f"Did you mean {GPU}"),
    ],
)
def test_what_is_turned_down_before_any_call(node, plugin, options, exits, words):
    assert words in node.dpctl.fails("allocate", *options.split(), exits=exits)
    assert plugin.calls == []


def test_force_sends_a_held_or_unknown_id_and_a_refusal_is_bad_news(node, plugin):
    assert picked(node, GPU, "--dry-run", "--force", "--id", "gpu0")["called"]
    refused = picked(node, GPU, "--dry-run", "--force", "--id", "nope", exits=1)
    assert refused["response"] is None and "unknown device: nope" in refused["error"]


def test_a_device_taken_while_the_plugin_was_thinking_is_not_allocated(node, plugin):
    plugin.prefer_last = True
    plugin.before["GetPreferredAllocation"] = lambda _: node.add_pod("quick", {"main": {GPU: ["gpu3"]}})
    assert "held by pod default/quick" in node.dpctl.fails("allocate", GPU, "--dry-run")
    assert plugin.received("Allocate") == []


def test_nothing_is_allocated_while_init_containers_cannot_be_seen(node, plugin):
    node.checkpoint_path.write_text("{")
    assert "a held device could look free" in node.dpctl.fails("allocate", GPU, "--dry-run")


def test_a_failed_preference_or_an_empty_reply_would_reject_the_pod(node, plugin):
    plugin.respond = lambda _: None
    assert "no container response" in picked(node, GPU, "--dry-run", exits=1)["error"]
    plugin.prefer_last = True
    plugin.before["GetPreferredAllocation"] = lambda call: call.abort(grpc.StatusCode.INTERNAL, "NVML is gone")
    assert picked(node, GPU, "--dry-run", exits=1)["called"] is False


def test_a_hung_allocate_is_unanswered(node, plugin):
    plugin.before["Allocate"] = hang
    assert (
        "did not answer Allocate within 3s"
        in node.dpctl("allocate", GPU, "--dry-run", "--timeout", "3", exits=3).stderr
    )


@pytest.mark.parametrize(("answer", "status", "calls"), [("y", 0, ["Allocate", "PreStartContainer"]), ("", 3, [])])
def test_pre_start_asks_first(node, plugin, answer, status, calls):
    with node.dpctl.terminal("allocate", GPU, "--pre-start") as terminal:
        terminal.wait_for("[y/N]")
        assert plugin.calls == []
        terminal.type(f"{answer}\n")
        assert terminal.finish() == status
    assert [name for name, _ in plugin.calls] == calls


def test_pre_start_is_called_only_if_the_plugin_asks_for_it(node, plugin):
    assert picked(node, GPU, "--pre-start", "--yes")["preStartCalled"]
    plugin.pre_start = False
    assert not picked(node, GPU, "--pre-start", "--yes")["preStartCalled"]
    assert plugin.received("PreStartContainer") == [["gpu1"]]


def test_an_ambiguous_socket_must_be_named_and_needs_no_stream(node):
    plugin = node.add_plugin(GPU, GPUS, socket="one.sock")
    other = node.add_plugin("example.com/nic", {"nic0": None}, socket="two.sock")
    assert "one.sock, two.sock" in node.dpctl.fails("allocate", GPU, "--dry-run")
    assert "Name the RESOURCE" in node.dpctl.fails("allocate", "--socket", "one.sock", "--dry-run")
    picked(node, GPU, "--socket", "one.sock", "--dry-run")
    assert (plugin.calls, other.calls) == ([("Allocate", ["gpu0"])], [])


def test_without_a_kubelet_a_stream_gives_the_ids(bare):
    plugin = bare.add_plugin(GPU, GPUS)
    plugin.set_health("gpu0", "Unhealthy")
    result = bare.dpctl("allocate", "--socket", plugin.socket, "--dry-run")
    assert plugin.calls == [("ListAndWatch", []), ("Allocate", ["gpu1"])] and result.stderr == ""


def test_with_the_kubelet_down_the_checkpoint_still_protects_held_devices(node, plugin):
    node.stop_kubelet()
    assert "the kubelet is down" in node.dpctl.fails("allocate", GPU, "--dry-run")
    assert picked(node, GPU, "--dry-run", "--direct")["deviceIDs"] == ["gpu1"]


@pytest.mark.parametrize("short", ["GPU-0650a168…", "GPU-0650a168"])
def test_an_id_as_a_narrow_terminal_shows_it(node, short):
    node.add_plugin("nvidia.com/gpu", {UUID: [0]}, socket="nvidia-gpu.sock")
    assert picked(node, "gpu", "--dry-run", "--id", short)["deviceIDs"] == [UUID]


def test_findings_about_paths_and_permissions(node):
    (node.root / "dev/dri").mkdir()
    os.mkfifo(node.root / "dev/dri/card0")
    (node.root / "dev/link").symlink_to("/dev/dri/card0")
    response = (
        field(2, field(1, "/lib") + field(2, "/usr/lib/absent")) + device("/dev/absent") + device("/etc/hostname")
    )
    response += device("/dev/null", "rx") + device("/dev/dri") + device("/dev/link", container_path="/dev/null")
    assert findings(node, response) == [
        ("host-path-missing", "/dev/absent"),
        ("not-a-device", "/etc/hostname"),
        ("bad-permissions", "/dev/null"),
        ("host-path-missing", "/usr/lib/absent"),
        ("container-path-clash", "/dev/null"),
    ]


def test_findings_about_cdi_names(node):
    spec = "\ufeff---\ncdiVersion: 0.5.0\nkind: example.com/gpu\ndevices:\n- name: 0\n  containerEdits: {env: [A=b]}\n"
    node.write("etc/cdi/a.yaml", spec.replace("\n", "\r\n"))
    devices = [{"name": "all", "containerEdits": {"env": ["A=b"]}}]
    node.write("run/cdi/b.json", json.dumps({"cdiVersion": "0.5.0", "kind": GPU, "devices": devices}))
    node.write("run/cdi/c.yaml", "kind: [")
    (node.root / "var/run").symlink_to("/run")
    response = b"".join(field(5, field(1, name)) for name in ("example.com/gpu=0", "example.com/gpu=1", "gpu"))
    response += field(4, field(1, "cdi.k8s.io/x") + field(2, "example.com/gpu=all,example.com/nic=all"))
    assert findings(node, response) == [
        ("cdi-unresolved", n) for n in ("example.com/gpu=1", "gpu", "example.com/nic=all")
    ]


def test_a_path_that_is_not_mounted_is_never_missing(node):
    for name in ("dev", "usr", "etc"):
        shutil.rmtree(node.root / name)
    response = device("/dev/gpu0") + device("/var/lib/driver/x") + field(5, field(1, "example.com/gpu=0"))
    assert {code for code, _ in findings(node, response)} == {"not-checked"}


def test_a_device_that_fails_after_the_plugins_own_list_is_not_allocated(node, plugin):
    plugin.prefer_last = True
    plugin.before["GetPreferredAllocation"] = lambda _: node.fail_device(plugin, "gpu3")
    assert "its health is Unhealthy" in node.dpctl("allocate", GPU, "--dry-run", "--direct", exits=3).stderr
    assert plugin.received("Allocate") == []


def test_a_broken_checkpoint_also_stops_a_plugin_that_the_kubelet_has_lost(node, plugin):
    node.kill_plugin(plugin)
    plugin.serve()
    node.checkpoint_path.write_text("{")
    result = node.dpctl("allocate", "--socket", plugin.socket, "--direct", "--dry-run", exits=3)
    assert "checkpoint verify" in result.stderr and plugin.received("Allocate") == []


def test_what_the_pick_rests_on_is_said(node, plugin):
    assert "can still look like a holder" in node.dpctl.fails(
        "allocate", GPU, "--no-call", "--count", 4, "--kubelet-version", "1.25"
    )
    assert "no NUMA node 5" in node.dpctl.fails("allocate", GPU, "--no-call", "--numa", 5, exits=2)
    assert "/absent" in node.dpctl.fails("allocate", GPU, "--no-call", "--kubelet-config", "/absent")
    (node.kubelet_root / "config.yaml").write_text("topologyManagerPolicy: [")
    assert "ignores the topology policy" in node.dpctl("allocate", GPU, "--no-call").stdout
