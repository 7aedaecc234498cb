"""Finding the kubelet's files on the layouts that distributions use."""

import os

import pytest

import dpctl
from dpctl.model.kubelet import KubeletConfig, Version
from dpctl.model.quantity import parse_quantity
from dpctl.reading.host import Host
from dpctl.subjects.kubelet.read.config import read_config
from dpctl.subjects.kubelet.read.startup import from_command_line
from tests.harness.running import holders

GPU = "example.com/gpu"


@pytest.fixture
def busy(node):
    node.add_plugin(GPU, {"gpu0": [0]})
    node.add_pod("train", {"main": {GPU: ["gpu0"]}})
    return node


def is_whole(document):
    sources = {source["name"]: source["ok"] for source in document["sources"]}
    return sources["pod-resources"] and holders(document) == {"gpu0": ["train/main"]}


def test_microk8s_links_the_root_with_an_absolute_symlink(busy):
    real = "/var/snap/microk8s/common/var/lib/kubelet"
    os.renames(busy.kubelet_root, f"{busy.root}{real}")
    busy.kubelet_root.parent.mkdir(exist_ok=True)
    busy.kubelet_root.symlink_to(real)
    assert is_whole(busy.dpctl.json("list"))


def test_k0s_keeps_the_plugin_directory_outside_its_root(busy):
    for name in ("pod-resources", "pods", "plugins_registry"):
        os.renames(busy.kubelet_root / name, busy.root / "var/lib/k0s/kubelet" / name)
    assert is_whole(busy.dpctl.json("list"))


def test_a_named_directory_or_socket_leads_to_its_own_kubelet(busy):
    busy.kubelet_root.rename(busy.root / "k")
    assert is_whole(busy.dpctl.json("list", "--plugin-dir", "/k/device-plugins"))
    assert is_whole(busy.dpctl.json("list", "--socket", "/k/device-plugins/example.com_gpu.sock"))


def test_a_root_that_is_not_found_is_said(busy):
    for name in ("pod-resources", "pods", "plugins_registry"):
        os.renames(busy.kubelet_root / name, busy.root / "k" / name)
    assert "--kubelet-root" in busy.dpctl("list").stderr
    assert is_whole(busy.dpctl.json("list", "--kubelet-root", "/k"))


def test_symlinks_cannot_lead_out_of_the_host_root(folder):
    for name, target in (("up", "../../.."), ("top", "/"), ("loop", "loop")):
        (folder / name).symlink_to(target)
    host = Host(str(folder))
    assert host.local("/up/etc") == host.local("/top/../etc") == f"{host.root}/etc"
    with pytest.raises(dpctl.Unreadable, match="too many levels"):
        host.read("/loop")


async def test_kubeadms_flags_stand_in_for_a_kubelet_that_cannot_be_seen(node):
    node.stop_kubelet()
    node.write("var/lib/kubelet/kubeadm-flags.env", 'KUBELET_KUBEADM_ARGS="--cpu-manager-policy=static --v=2"\n')
    node.write(
        "etc/default/kubelet", "KUBELET_EXTRA_ARGS=--reserved-memory 0:memory=1Gi --reserved-memory=1:memory=2Gi\n"
    )
    config = (await dpctl.read_node(dpctl.Settings(host_root=str(node.root)))).kubelet.config
    assert config.cpu_policy == "static"
    assert [(block.numa, block.size >> 30) for block in config.reserved_memory] == [((0,), 1), ((1,), 2)]


@pytest.mark.parametrize(
    ("text", "value"), [("2", 2), ("1500m", 1.5), ("1.5Gi", 3 << 29), ("1e3", 1000), ("1E", 10**18)]
)
def test_quantities(text, value):
    assert parse_quantity(text) == value


def test_flags_beat_drop_ins_which_beat_the_file(bare):
    bare.write("etc/k.yaml", "topologyManagerPolicy: restricted\ntopologyManagerScope: pod\ncpuManagerPolicy: static\n")
    bare.write("etc/k.d/10-a.conf", "topologyManagerPolicy: best-effort\n")
    bare.write("etc/k.d/20-b.conf", "topologyManagerPolicy: single-numa-node\ncpuManagerPolicy: static\n")
    bare.write("etc/k.d/30-c.conf.bak", "topologyManagerScope: container\n")
    startup = from_command_line(None, ["--config=/etc/k.yaml", "--config-dir", "/etc/k.d", "--cpu-manager-policy=none"])
    assert read_config(Host(str(bare.root)), [], startup) == KubeletConfig("single-numa-node", "pod", "none")


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ("Kubernetes v1.34.3", (1, 34, 3)),
        ("k3s version v1.28.3+k3s1 (go1.20)", (1, 28, 3)),
        ("1.25", (1, 25, None)),
        ("11.2", None),
    ],
)
def test_versions(text, version):
    assert Version.find(text) == version
