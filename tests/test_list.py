import os
import shutil

import grpc
import pytest
import yaml

from dpctl.node.require import nearest_resource
from tests.harness.plugin import hang
from tests.harness.running import RECORDINGS, by_id, counts, holders
from tests.harness.wire import field

GPU, NIC, FUSE = "example.com/gpu", "example.com/nic", "example.com/fuse"
GPUS = {"gpu0": [0], "gpu1": [0], "gpu2": [1], "gpu10": [1]}
VERSIONS = sorted(path.name for path in RECORDINGS.iterdir() if path.is_dir())


@pytest.fixture
def busy(node):
    shutil.rmtree(node.root / "sys/bus")  # the hardware has tests of its own
    gpus = node.add_plugin(GPU, GPUS)
    node.add_plugin(NIC, {"0000:3b:02.0": [0, 1]})
    node.add_pod("train", {"main": {GPU: ["gpu0", "gpu1"]}}, namespace="ml")
    node.add_pod("net", {"main": {NIC: ["0000:3b:02.0"]}})
    node.fail_device(gpus, "gpu1")
    return node


@pytest.mark.parametrize("version", VERSIONS)
def test_every_recorded_release(node, version):
    node.replay(version)
    listed, minor = node.dpctl.json("list"), int(version.split(".")[1])
    assert counts(listed) == {FUSE: (None, 3, 1, 2), GPU: (None, 4, 3, 1), NIC: (None, 3, 3, 0)}
    shared = ["prep-node1/main", "prep-node1/setup"] if minor >= 21 else ["prep-node1/main"]
    gpus = sorted(names for device, names in holders(listed).items() if device.startswith("gpu"))
    assert gpus == [shared, ["train-node1/main"], ["train-node1/main"]]
    assert all(holder["podUID"] for device in listed["devices"] for holder in device["holders"])
    assert by_id(listed)["0000:3b:02.0"]["numa"] == ([0, 1] if minor >= 20 else None)


def test_the_table_in_a_pipe(busy):
    assert busy.dpctl("list").stdout == (
        "RESOURCE         ID            HEALTH     NUMA  HOLDER            GPU  COUNT  CLAIM  FREE  TAINTS  TROUBLE\n"
        "example.com/gpu  gpu0          Healthy    0     ml/train/main     -    1      -      -     -       -\n"
        "example.com/gpu  gpu1          Unhealthy  0     ml/train/main     -    1      -      -     -       -\n"
        "example.com/gpu  gpu2          Healthy    1     <none>            -    1      -      -     -       -\n"
        "example.com/gpu  gpu10         Healthy    1     <none>            -    1      -      -     -       -\n"
        "example.com/nic  0000:3b:02.0  Healthy    0-1   default/net/main  -    1      -      -     -       -\n"
        "\n"
        "RESOURCE         CAPACITY   ALLOCATABLE  ALLOCATED  AVAILABLE  ON-HOST\n"
        "example.com/gpu  <unknown>  3            2          2          -\n"
        "example.com/nic  <unknown>  1            1          0          -\n"
    )
    assert len(busy.dpctl("list", "--no-headers").stdout.splitlines()) == 5
    summary = busy.dpctl("list", "gpu", "--summary", "--no-headers").stdout
    assert summary.split() == [GPU, "<unknown>", "3", "2", "2", "-"]


def test_the_document(busy):
    listed = busy.dpctl.json("list")
    assert (listed["apiVersion"], listed["kind"]) == ("dpctl/v1", "DeviceList")
    assert {"name": "pod-resources", "ok": True, "error": None} in listed["sources"]
    holder = {"namespace": "ml", "pod": "train", "podUID": "uid-train", "container": "main"}
    first = {"resource": GPU, "id": "gpu0", "health": "Healthy", "numa": [0], "holders": [holder], "pci": None}
    assert listed["devices"][0] == first | dict.fromkeys(("index", "parent", "deviceNodes", "interfaces", "trouble"))
    assert yaml.safe_load(busy.dpctl("-o", "yaml", "list").stdout) == listed


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ("nic", "0000:3b:02.0"),
        ("-n ml", "gpu0 gpu1"),
        ("--pod net", "0000:3b:02.0"),
        ("--pod ml/train --unhealthy", "gpu1"),
        ("--pod uid-train -n default", ""),
        ("--numa 1", "gpu2 gpu10 0000:3b:02.0"),
        ("--free", "gpu2 gpu10"),
        ("--free --numa 0", ""),
    ],
)
def test_filters(busy, filters, ids):
    names = busy.dpctl("list", *filters.split(), "-o", "name").stdout.split()
    assert [name.split("/")[2] for name in names] == ids.split()


def test_a_summary_counts_what_the_filters_leave(busy):
    assert counts(busy.dpctl.json("list", "--summary", "--numa", "0"))[GPU] == (None, 1, 2, 0)
    assert counts(busy.dpctl.json("list", "--numa", "0"))[GPU] == (None, 3, 2, 2)


def test_a_misspelt_resource_gets_the_nearest_name(busy):
    result = busy.dpctl("list", "example.com/gpus")
    assert result.stdout == "" and f"Did you mean {GPU}?" in result.stderr


@pytest.mark.parametrize("command", [["list"], ["watch", "--for", "1ms"]])
def test_a_renamed_resource_is_suggested_and_the_exit_status_is_0(node, command):
    node.add_plugin("nvidia.com/gpu.shared", GPUS)
    assert "Did you mean nvidia.com/gpu.shared?" in node.dpctl(*command, "gpu", exits=0).stderr


@pytest.mark.parametrize(
    ("wanted", "nearest"),
    [
        ("nvidia.com/gpu", "nvidia.com/gpu.shared"),
        ("GPU", "nvidia.com/gpu.shared"),
        ("nvidia.com/mig-1g.5g", "nvidia.com/mig-1g.5gb"),
        ("nics", NIC),
        ("exmaple.com/nic", NIC),
        ("fpga", None),
    ],
)
def test_the_nearest_name(wanted, nearest):
    names = [NIC, "nvidia.com/gpu.shared", "nvidia.com/mig-1g.5gb", "nvidia.com/mig-2g.10gb"]
    assert nearest_resource(wanted, names) == nearest


def test_wide_adds_what_sysfs_says(busy):
    for name, value in {"vendor": "0x15b3", "device": "0x101e", "class": "0x020000"}.items():
        path = busy.write(f"sys/devices/pci0000:3a/0000:3b:02.0/{name}", f"{value}\n")
    (path.parent / "driver").symlink_to("../../../bus/pci/drivers/mlx5_core")
    (busy.root / "sys/bus/pci/devices").mkdir(parents=True)
    (busy.root / "sys/bus/pci/devices/0000:3b:02.0").symlink_to("/sys/devices/pci0000:3a/0000:3b:02.0")
    assert busy.dpctl("list", "nic", "-o", "wide", "--no-headers").stdout.split()[5:9] == [
        "15b3",
        "101e",
        "020000",
        "mlx5_core",
    ]


def test_replicas_and_pools_fold_in_the_table_alone(node):
    node.add_plugin(GPU, {f"GPU-{gpu}::{n}": [0] for gpu in "ab" for n in range(4)})
    node.add_plugin(FUSE, {f"fuse{n}": None for n in range(3000)})
    node.add_plugin(NIC, {f"{n * 7919:x}z": None for n in range(500)})
    node.add_pod("p", {"c": {GPU: ["GPU-a::1"], FUSE: ["fuse7"]}})
    rows = map(str.split, node.dpctl("list", "--no-headers").stdout.splitlines())
    assert [[row[1], row[6], row[4]] for row in rows] == [
        ["GPU-a::[0,2-3]", "3", "<none>"],
        ["GPU-a::1", "1", "default/p/c"],
        ["GPU-b::[0-3]", "4", "<none>"],
        ["fuse[0-6,8-2999]", "2999", "<none>"],
        ["fuse7", "1", "default/p/c"],
        ["0z,...", "500", "<none>"],
    ]
    assert len(node.dpctl("list", "-o", "wide", "--no-headers").stdout.splitlines()) == 3508
    assert len(node.dpctl.json("list")["devices"]) == 3508


def test_a_pod_recreated_under_its_name_does_not_inherit_devices(node):
    node.add_plugin(GPU, GPUS)
    node.delete_pod(node.add_pod("web-0", {"main": {}}, init={"setup": {GPU: ["gpu0"]}}, uid="old"))
    os.utime(node.root / "var/log/pods/default_web-0_old", (1, 1))
    node.add_pod("web-0", {"main": {}}, init={"setup": {GPU: ["gpu1"]}}, uid="new")
    assert holders(node.dpctl.json("list")) == {"gpu1": ["web-0/setup"]}


def test_a_pod_that_has_not_started_holds_and_a_rejected_one_does_not(node):
    node.add_plugin(GPU, GPUS)
    node.add_pod("waiting", {"main": {}}, init={"setup": {GPU: ["gpu0"]}}, logs=False)
    node.delete_pod(node.add_pod("rejected", {"main": {GPU: ["gpu1"]}}, logs=False))
    (node.kubelet_root / "pods/uid-rejected").rmdir()
    listed = by_id(node.dpctl.json("list"))
    assert listed["gpu0"]["holders"] == [
        {"namespace": None, "pod": None, "podUID": "uid-waiting", "container": "setup"}
    ]
    assert listed["gpu1"]["holders"] == []


def test_a_finished_pod_that_an_old_kubelet_still_lists_is_free(node):
    node.add_plugin(GPU, GPUS)
    node.add_pod("job", {"main": {GPU: ["gpu0"]}}, init={"setup": {GPU: ["gpu0", "gpu1"]}})
    node.replies["v1.List"] = field(1, field(1, "job") + field(2, "default") + field(3, field(1, "main")))
    assert holders(node.dpctl.json("list")) == {}


def test_dra_claims_are_shown_as_reported(node):
    device = (
        field(1, field(1, "gpu.example.com/gpu=0"))
        + field(2, "gpu.example.com")
        + field(3, "node1")
        + field(4, "gpu-0")
    )
    node.add_pod("dra", {"main": {}}, more=field(5, field(2, "one-gpu") + field(3, "default") + field(4, device)))
    assert ["default/one-gpu", "gpu.example.com", "node1/gpu-0", "default/dra/main"] in [
        line.split() for line in node.dpctl("list").stdout.splitlines()
    ]
    (claim,) = node.dpctl.json("list")["claims"]
    assert claim["devices"][0]["cdiDevices"] == ["gpu.example.com/gpu=0"] and claim["holder"]["podUID"] == "uid-dra"
    assert node.dpctl.json("list", "--pod", "other")["claims"] == []


def test_direct_adds_the_idle_unhealthy_devices_and_the_capacity(node):
    plugin = node.add_plugin(GPU, GPUS)
    node.fail_device(plugin, "gpu2")
    plugin.set_health("gpu10", "healthy")
    node.add_pod("train", {"main": {GPU: ["gpu0"]}})
    listed = node.dpctl.json("list", "--direct")
    assert counts(listed) == {GPU: (4, 2, 1, 1)} and holders(listed) == {"gpu0": ["train/main"]}
    assert [device["health"] for device in listed["devices"]] == ["Healthy", "Healthy", "Unhealthy", "Unhealthy"]
    assert "disagree on which devices" in node.dpctl("list", "--direct").stderr


def test_a_dead_plugin_is_a_result_unless_its_own_list_was_needed(node):
    node.kill_plugin(node.add_plugin(GPU, GPUS))
    node.add_plugin(NIC, {"nic0": None})
    assert counts(node.dpctl.json("list")) == {GPU: (None, 0, 0, 0), NIC: (None, 1, 0, 1)}
    result = node.dpctl("list", "--direct", exits=3)
    assert (
        "nic0" in result.stdout
        and "nobody listens on /var/lib/kubelet/device-plugins/example.com_gpu.sock" in result.stderr
    )


@pytest.mark.parametrize("spelling", ["{path}", "unix://{path}", "example.com_gpu.sock"])
def test_one_socket_with_no_kubelet_at_all(bare, spelling):
    plugin = bare.add_plugin(GPU, {"a": None, "b": [], "c": [-1], "d": [0]})
    bare.add_plugin(NIC, {"nic0": None})
    listed = bare.dpctl.json("list", "--socket", spelling.format(path=plugin.socket))
    assert counts(listed) == {None: (4, 4, None, None)}
    assert [(device["numa"], device["holders"]) for device in listed["devices"]] == [
        (None, None),
        ([], None),
        ([-1], None),
        ([0], None),
    ]


def test_a_list_over_the_kubelets_4_mib(bare):
    plugin = bare.add_plugin(GPU, {f"{n:0200}": None for n in range(22000)})
    assert counts(bare.dpctl.json("list", "--summary", "--socket", plugin.socket))[None][0] == 22000


def test_the_rate_limit_is_waited_out(busy):
    reply, refusals = busy.replies["v1.List"], [1, 2]

    def limited(call):
        if refusals and refusals.pop():
            call.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
        return reply

    busy.replies["v1.List"] = limited
    assert all(source["ok"] for source in busy.dpctl.json("list")["sources"] if source["name"] == "pod-resources")
    assert busy.calls.count("v1.List") == 3


def test_a_hung_kubelet_leaves_the_checkpoint(busy):
    (busy.kubelet_root / "pod-resources/kubelet.sock").unlink()
    busy.silent_socket(busy.kubelet_root / "pod-resources/kubelet.sock")
    result = busy.dpctl("list", "--timeout", "2500ms")
    assert "did not answer List within 2.5s" in result.stderr
    assert "gpu0          Unknown  0     ml/train/main" in result.stdout


def test_a_broken_checkpoint_leaves_the_kubelets_word(busy):
    busy.checkpoint_path.write_bytes(busy.checkpoint_path.read_bytes()[:50])
    assert counts(busy.dpctl.json("list"))[GPU] == (None, 3, 2, 2)
    assert "only an init container holds may look free" in busy.dpctl("list").stderr


def test_nothing_to_read_is_no_empty_list(bare):
    shutil.rmtree(bare.kubelet_root)
    for command in ("list", "plugins", "topology", "watch", "checkpoint inspect", "allocate gpu --dry-run"):
        assert "/var/lib/kubelet/device-plugins" in bare.dpctl.fails(*command.split())
    assert "there is no socket at" in bare.dpctl.fails("list", "--socket", "/etc/absent.sock")


def test_a_resource_at_zero_and_a_frozen_plugin_are_explained_to_whoever_asks_about_them(node):
    node.fail_device(node.add_plugin(GPU, {"gpu0": [0]}), "gpu0")
    frozen = node.add_plugin(NIC, {"nic0": [0]})
    frozen.before["GetDevicePluginOptions"] = hang
    about_gpus, about_nics = (node.dpctl("list", name, "--timeout", "2s").stderr for name in (GPU, NIC))
    assert "has reported no healthy device" in about_gpus and NIC not in about_gpus
    assert "does not answer: its health may be out of date" in about_nics and GPU not in about_nics


def test_the_numa_filter_says_what_an_old_kubelet_hides(node):
    node.replay("1.22.4")
    assert "does not tell the NUMA node" in node.dpctl("list", "--numa", 1).stderr
