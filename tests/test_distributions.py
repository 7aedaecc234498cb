"""The kubelet's configuration on each distribution, and what rests on it."""

import json
import os
import shutil
import signal
import sys

import pytest
import yaml

import dpctl
from dpctl.model.distributions import BY_NAME
from dpctl.reading.host import Host
from dpctl.subjects.kubelet.read.config import read_config
from dpctl.subjects.kubelet.read.startup import from_command_line
from tests.harness.blocking import blocked
from tests.harness.distributions import BARE, FULL, HEAD, LAYOUTS, SETTINGS, UNIT, service
from tests.harness.running import RECORDINGS, Dpctl
from tests.harness.state_edits import as_lists, off_by_one, signed

GPU = "example.com/gpu"
EKS_FILE = "/etc/kubernetes/kubelet/config.json"
STATIC = (RECORDINGS / "1.34.3/fresh/cpu_manager_state").read_bytes()
THREE_GPUS = ("fit", "--request", "gpu=3", "--kubelet-version", "1.34")


def lay_out(node, files: dict) -> None:
    for name, text in files.items():
        node.write(name, text)


@pytest.fixture
def gpus(node):
    """Its config.yaml, which sets no policy, stays as a leftover."""
    node.add_plugin(GPU, {f"gpu{number}": [number // 2] for number in range(4)})
    os.utime(node.kubelet_root / "config.yaml", (1, 1))
    return node


@pytest.fixture
def stopped_eks(gpus):
    lay_out(gpus, LAYOUTS["eks"] | {"var/lib/kubelet/cpu_manager_state": STATIC})
    gpus.stop_kubelet()
    return gpus


async def config_of(node, **settings):
    return (await dpctl.read_node(dpctl.Settings(host_root=str(node.root), **settings))).kubelet.config


def findings(document) -> dict:
    return {finding["code"]: finding["message"] for finding in document["findings"]}


def test_every_distribution_has_a_layout():
    assert {name.split()[0] for name in LAYOUTS} == set(BY_NAME)


@pytest.mark.parametrize("name", LAYOUTS)
def test_fit_and_verify_get_the_true_policy(gpus, name):
    lay_out(gpus, LAYOUTS[name] | {"var/lib/kubelet/cpu_manager_state": STATIC})
    fit = gpus.dpctl.json(*THREE_GPUS, exits=1)
    assert (fit["policy"], fit["pods"][0]["reason"]) == ("single-numa-node", "TopologyAffinityError")
    assert not {"config-unknown", "config-incomplete"} & set(findings(fit))
    gpus.stop_kubelet()
    verified = gpus.dpctl.json("checkpoint", "verify", "--kubelet-version", "1.34")
    assert [file["problems"] for file in verified["files"]] == [[], []] and verified["skipped"] == []


async def test_the_enabled_service_decides_between_two_installations(gpus):
    lay_out(
        gpus,
        LAYOUTS["k3s with arguments"]
        | {UNIT: service("ExecStart=/usr/bin/kubelet --topology-manager-policy=restricted")},
    )
    for unit, policy in (("kubelet.service", "restricted"), ("k3s.service", "single-numa-node")):
        shutil.rmtree(gpus.root / "etc/systemd/system/multi-user.target.wants", ignore_errors=True)
        gpus.write(f"etc/systemd/system/multi-user.target.wants/{unit}", "")
        config = await config_of(gpus)
        assert (config.topology_policy, config.gaps, config.flags_known) == (policy, (), True)


@pytest.mark.parametrize("rival", [{"var/lib/kubelet/config.yaml": BARE}, LAYOUTS["talos"]])
def test_where_nothing_decides_it_is_said(gpus, rival):
    lay_out(gpus, LAYOUTS["k3s"] | rival)
    for name in LAYOUTS["k3s"]:
        os.utime(gpus.root / name, (100, 100))
    assert "nothing shows which is in use" in findings(gpus.dpctl.json(*THREE_GPUS, exits=1))["config-incomplete"]


@pytest.mark.parametrize("named", [[], [EKS_FILE], [EKS_FILE, f"{EKS_FILE}.d"], [f"{EKS_FILE}.d"]])
def test_repair_leaves_a_good_file_on_eks_alone(stopped_eks, named):
    options = [word for path in named for word in ("--kubelet-config", path)]
    assert "version is unknown" in stopped_eks.dpctl("checkpoint", "verify", *options, exits=3).stderr
    stopped_eks.dpctl("checkpoint", "verify", "--kubelet-version", "1.34", *options)
    stopped_eks.dpctl("checkpoint", "repair", "--write", *options)
    assert (stopped_eks.kubelet_root / "cpu_manager_state").read_bytes() == STATIC


def test_repair_refuses_to_follow_half_a_configuration_but_still_does_what_does_not_rest_on_it(stopped_eks):
    drop_in = stopped_eks.root / f"{EKS_FILE[1:]}.d/40-nodeadm.conf"
    drop_in.unlink()
    drop_in.symlink_to("/gone")
    stopped_eks.write(EKS_FILE[1:], json.dumps(HEAD | {"cpuManagerPolicy": "none"}))
    assert "read only in part" in stopped_eks.dpctl.fails("checkpoint", "repair", "--write")
    assert "40-nodeadm.conf" in stopped_eks.dpctl.fails("checkpoint", "repair", "--write", "--kubelet-config", EKS_FILE)
    assert (stopped_eks.kubelet_root / "cpu_manager_state").read_bytes() == STATIC
    assert "read only in part" in stopped_eks.dpctl("checkpoint", "verify", exits=1).stderr
    stopped_eks.checkpoint_path.write_bytes(off_by_one(stopped_eks.checkpoint_path.read_bytes()))
    stopped_eks.dpctl("checkpoint", "repair", stopped_eks.checkpoint_path, "--write")
    stopped_eks.dpctl("checkpoint", "verify", stopped_eks.checkpoint_path)


def test_repair_converts_nothing_without_the_version(bare):
    old = signed(as_lists)((RECORDINGS / "1.34.3/busy/kubelet_internal_checkpoint").read_bytes())
    bare.checkpoint_path.write_bytes(old)
    assert "--kubelet-version" in bare.dpctl.fails("checkpoint", "repair", "--write")
    assert bare.checkpoint_path.read_bytes() == old


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_cannot_part_the_files_of_one_repair(stopped_eks, number):
    paths = [stopped_eks.checkpoint_path, stopped_eks.kubelet_root / "cpu_manager_state"]
    for path in paths:
        path.write_bytes(off_by_one(path.read_bytes()))
    leftover = stopped_eks.write("var/lib/kubelet/.cpu_manager_state.abc.dpctl", "from a run that was killed")
    start = (
        "import os, sys; from dpctl.cli.entry import main; "
        f"sys.addaudithook(lambda event, _: event == 'os.rename' and os.kill(os.getpid(), {int(number)})); main()"
    )
    Dpctl(lambda _, *argv: [sys.executable, "-c", start, *argv], ["--host-root", stopped_eks.root])(
        "checkpoint", "repair", "--write"
    )
    assert all(dpctl.read_state_files(path.read_bytes())[0].contents.checksum.valid for path in paths)
    assert not leftover.exists() and not list(stopped_eks.kubelet_root.rglob("*.dpctl"))


@pytest.mark.parametrize(
    "document",
    [
        {"kind": "KubeletConfig", "spec": {"kubeletConfig": SETTINGS}},
        {"kind": "List", "items": [{"kind": "KubeletConfig", "spec": {"kubeletConfig": SETTINGS}}]},
        {"kind": "NodeConfig", "spec": {"kubelet": {"config": SETTINGS}}},
        {"kind": "NodeConfig", "spec": {"kubelet": {"flags": ["--topology-manager-policy=single-numa-node"]}}},
        {"version": "v1alpha1", "machine": {"kubelet": {"extraConfig": SETTINGS}}},
        {"machine": {"kubelet": {"extraArgs": {"topology-manager-policy": "single-numa-node"}}}},
        {"kubeletconfig": SETTINGS},
        {"kind": "ConfigMap", "data": {"kubelet": FULL}},
    ],
)
async def test_the_configuration_inside_a_wrapper(gpus, document):
    path = gpus.write("tmp/given.yaml", yaml.dump_all([{"kind": "Namespace"}, document]))
    config = await config_of(gpus, kubelet_config=str(path))
    assert (config.topology_policy, config.gaps) == ("single-numa-node", ())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "does not exist"),
        ("a: [", "not valid YAML at line"),
        ("kind: PerformanceProfile\nspec: {numa: {topologyPolicy: restricted}}", "is a PerformanceProfile"),
        ("kind: KubeletConfig\nspec: {}", "is a KubeletConfig, and not"),
        (f"{FULL}---\n{FULL}", "holds 2 configurations"),
        ("topologyManagerPolicy: strict", "'strict', not one of"),
    ],
)
def test_a_named_file_that_cannot_be_used_is_no_answer(gpus, tmp_path, text, words):
    path = gpus.write("tmp/given.yaml", text or "")
    gpus.dpctl("snapshot", tmp_path / "node.json")
    if text is None:
        path.unlink()
    for command in ("fit --request gpu=1", "topology", "allocate gpu --no-call", "doctor"):
        assert words in gpus.dpctl.fails(*command.split(), "--kubelet-config", path)
    assert words in Dpctl().fails(
        "fit", "--request", "gpu=1", "--from", tmp_path / "node.json", "--kubelet-config", path
    )


def test_fit_says_which_parts_of_a_named_file_it_does_not_apply(gpus):
    lay_out(gpus, LAYOUTS["eks"] | {"var/lib/kubelet/cpu_manager_state": STATIC})
    path = gpus.write(
        "tmp/given.yaml", yaml.dump(HEAD | {"topologyManagerPolicy": "none", "memoryManagerPolicy": "Static"})
    )
    said = gpus.dpctl(*THREE_GPUS, "--kubelet-config", path, exits=1).stderr
    assert f"topologyManagerPolicy of /tmp/given.yaml is overridden by {EKS_FILE}.d/40-nodeadm.conf" in said
    assert "memoryManagerPolicy Static is not applied" in said


async def test_settings_take_one_path_or_several_and_so_does_the_variable(gpus):
    first, second = gpus.write("a.yaml", FULL), gpus.write("b.yaml", "topologyManagerScope: pod")
    assert (await config_of(gpus, kubelet_config=str(first))).topology_policy == "single-numa-node"
    both = await config_of(gpus, kubelet_config=[str(first), str(second)])
    assert (both.topology_policy, both.topology_scope) == ("single-numa-node", "pod")
    assert gpus.dpctl.json("topology", env={"DPCTL_KUBELET_CONFIG": f"{first}:{second}"})["scope"] == "pod"


@pytest.mark.parametrize(
    ("main", "drop_in", "flags", "threshold"),
    [
        ({}, {}, "", "100Mi"),
        ({"evictionHard": {"nodefs.available": "5%"}}, {}, "", "0"),
        ({"evictionHard": {"nodefs.available": "5%"}, "mergeDefaultEvictionSettings": True}, {}, "", "100Mi"),
        ({}, {"evictionHard": {"nodefs.available": "5%"}}, "", "100Mi"),
        ({}, {}, "--eviction-hard=memory.available<1Gi --eviction-hard=nodefs.available<5%", "1Gi"),
    ],
)
def test_the_eviction_threshold(bare, main, drop_in, flags, threshold):
    lay_out(bare, {"k.json": json.dumps(HEAD | main), "k.d/a.conf": json.dumps(HEAD | drop_in)})
    startup = from_command_line(None, ["--config=/k.json", "--config-dir=/k.d", *flags.split()])
    assert read_config(Host(str(bare.root)), [], startup).eviction_memory == threshold


async def test_a_blocked_file_of_flags_costs_only_the_configuration(gpus):
    with blocked(gpus.write("var/lib/kubelet/kubeadm-flags.env", "")):
        state, diagnosis = await dpctl.diagnose_node(dpctl.Settings(host_root=str(gpus.root), timeout=1))
    assert len(state.devices) == 4 and [each.code for each in diagnosis.findings] == ["host-driver-unresponsive"]


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_daemonset_mounts_every_file_and_makes_nothing_in_etc(name):
    distribution = BY_NAME[name.split()[0]]
    options = ["--distribution", distribution.name] if distribution.mounts else []
    pod = Dpctl().json("manifest", "--image", "example.com/dpctl:1", *options)["spec"]["template"]["spec"]
    mounts = {volume["hostPath"]["path"]: volume["hostPath"]["type"] for volume in pod["volumes"]}
    for path in [*(f"/{each}" for each in LAYOUTS[name]), *distribution.programs[:1]]:
        assert path.startswith(tuple(f"{mount}/" for mount in mounts)), path
    assert all(path.startswith(("/run/", "/var/run/")) for path, kind in mounts.items() if kind != "Directory")
    socket = distribution.runtime_socket or "/run/containerd/containerd.sock"
    assert socket.startswith(tuple(f"{mount}/" for mount in mounts))


def test_cgroup_v1_is_named_for_an_upgrade_and_for_a_kubelet_that_is_down(gpus):
    gpus.write("sys/fs/cgroup/memory/tasks", "")
    assert "cgroup v1" in gpus.dpctl("checkpoint", "verify", "--kubelet-version", "1.35", exits=1).stderr
    assert "cgroup" not in gpus.dpctl("checkpoint", "verify", "--kubelet-version", "1.34").stderr
    gpus.stop_kubelet()
    report = gpus.dpctl.doctor("--kubelet-version", "1.35")
    assert (
        "cgroup v1" in report["findings"][0]["evidence"][0]
        and report["kubelet-down"]["causedBy"] == "kubelet-config-invalid"
    )
    gpus.write("var/lib/kubelet/config.yaml", "failCgroupV1: false")
    assert "kubelet-config-invalid" not in gpus.dpctl.doctor("--kubelet-version", "1.35")
