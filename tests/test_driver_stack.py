"""The drivers, the toolkit and the fabric, read from a tree of files: each broken link, and each normal oddity."""

import json
import os
import stat
from dataclasses import replace

import pytest

from dpctl.capture import Reading
from dpctl.model.runtime import Handler
from dpctl.subjects.nvidia.sources import NVIDIA_DAEMONS
from dpctl.subjects.nvidia.values import Daemon
from tests.harness.captures import CONTAINERD, BuiltNode
from tests.harness.gpus import advertise
from tests.harness.links import HANDLERS, VARIABLE, VERSION, add_helper, add_job, first, is_calm, running, tree
from tests.harness.machine import gpu_uuid, write_gpu, write_pci
from tests.harness.wire import device, env, field, mount

LIBS, TOOLKIT = "usr/lib/x86_64-linux-gnu", "etc/nvidia-container-runtime/config.toml"
UUIDS = [gpu_uuid(0), gpu_uuid(1)]


def link(node, name: str, target: str) -> None:
    (node.root / name).parent.mkdir(parents=True, exist_ok=True)
    (node.root / name).unlink(missing_ok=True)
    (node.root / name).symlink_to(target)


def install(node, version=VERSION, folder=LIBS) -> None:
    for name in ("libcuda", "libnvidia-ml"):
        node.write(f"{folder}/{name}.so.{version}", "")
        link(node, f"{folder}/{name}.so.1", f"{name}.so.{version}")


@pytest.fixture
def host(folder):
    """It has no device yet."""
    built = BuiltNode(folder)
    built.pci = folder / "sys/bus/pci/devices"
    built.pci.mkdir(parents=True)
    for name, text in {"proc/uptime": "9000.0 1.0", "proc/sys/kernel/osrelease": "6.8.0-2", "run/utmp": ""}.items():
        built.write(name, text)
    built.write("sys/module/kernel/uevent", "")
    return built


@pytest.fixture
def node(host):
    """NVIDIA's stack, in order."""
    for number in range(2):
        write_gpu(host.root / "proc/driver", host.pci, number)
    for name in ("nvidia", "nvidia_uvm"):
        host.write(f"sys/module/{name}/version", VERSION)
    install(host)
    host.write("usr/bin/nvidia-container-runtime", "")
    host.runtime = replace(CONTAINERD, default_handler="nvidia", handlers=HANDLERS)
    advertise(host, UUIDS)
    assert is_calm(host)
    return host


@pytest.fixture
def unloaded(host):
    write_pci(host.pci, "0000:18:00.0", "0x10de", "0x030200", None)
    return host


def modules_of(node, release: str, *names: str) -> None:
    node.write(f"usr/lib/modules/{release}/modules.dep", "".join(f"updates/dkms/{name}: a.ko\n" for name in names))


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "the module nvidia is not loaded"),
        ({"etc/modprobe.d/a.conf": "# x\r\nblacklist nvidia\r\n"}, "blacklisted in /etc/modprobe.d/a.conf"),
        ({"etc/modprobe.d/a.conf": "blacklist nvidiafb\n#blacklist nvidia"}, "the module nvidia is not loaded"),
        ({"proc/cmdline": "ro modprobe.blacklist=nouveau,nvidia quiet"}, "blacklisted in the kernel's command line"),
        ({"sys/kernel/security/lockdown": "none [integrity] confidentiality"}, "only signed ones (it is locked down"),
        ({"sys/module/module/parameters/sig_enforce": "Y"}, "only signed ones (sig_enforce is on)"),
        ({"sys/module/nvidia/version": VERSION}, "is loaded, but has not taken them"),
    ],
)
def test_why_the_module_is_not_loaded(unloaded, files, words):
    modules_of(unloaded, "6.8.0-2", "nvidia.ko.zst")
    for name, text in files.items():
        unloaded.write(name, text)
    assert tree(unloaded) == [("driver-not-loaded", None), ("device-not-advertised", "driver-not-loaded")]
    assert words in first(unloaded)


def test_a_module_that_was_not_built_for_this_kernel(unloaded):
    modules_of(unloaded, "6.8.0-2", "nvidiafb.ko", "i2c-nvidia-gpu.ko")
    assert "no kernel here has the module nvidia" in first(unloaded)
    modules_of(unloaded, "6.8.0-1", "nvidia-current.ko.xz")
    assert "built for 6.8.0-1, and the kernel is 6.8.0-2" in first(unloaded)


def test_nouveau_has_taken_the_gpu(host):
    write_pci(host.pci, "0000:18:00.0", "0x10de", "0x030200", "nouveau")
    assert "nouveau has taken them" in first(host)


def test_a_gpu_for_passthrough_needs_no_driver(host):
    write_pci(host.pci, "0000:18:00.0", "0x10de", "0x030200", "vfio-pci")
    assert is_calm(host)


def test_oddities_beside_a_loaded_module_are_normal(node):
    node.write("sys/module/nouveau/uevent", "")
    node.write("sys/kernel/security/lockdown", "none [integrity] confidentiality")
    node.write("proc/sys/kernel/tainted", "12289")
    node.write("proc/devices", "Character devices:\n234 nvidia-caps-imex-channels\n")
    modules_of(node, "6.8.0-2")
    assert node.diagnose().findings == ()


def test_a_node_that_has_just_booted_gets_time_and_no_all_clear(unloaded):
    unloaded.write("proc/uptime", "45.0 1.0")
    assert tree(unloaded) == [] and "booted 45 seconds ago" in unloaded.diagnose().coverage.failures[0].cause
    unloaded.write("proc/uptime", "200.0 1.0")
    assert tree(unloaded)
    add_helper(unloaded, "nvidia-driver-daemonset-x", "nvidia-driver-ctr", running("nvidia-driver-ctr"))
    assert tree(unloaded) == []


@pytest.mark.parametrize(
    "folder_name", [LIBS, "usr/lib64", "home/kubernetes/bin/nvidia/lib64", f"run/nvidia/driver/{LIBS}"]
)
def test_libraries_of_another_version_beneath_a_plugin_that_still_serves(node, folder_name):
    for path in list((node.root / LIBS).iterdir()):
        path.unlink()
    install(node, "575.1.2", folder_name)
    assert tree(node)[0] == ("driver-mismatch", None) and f"is {VERSION} and its libraries are 575.1.2" in first(node)


def test_debians_links_by_way_of_its_alternatives(node):
    install(node, "575.1.2", f"{LIBS}/nvidia/current")
    link(node, "etc/alternatives/nvidia--libcuda", f"/{LIBS}/nvidia/current/libcuda.so.1")
    link(node, f"{LIBS}/libcuda.so.1", "/etc/alternatives/nvidia--libcuda")
    assert "libraries are 575.1.2" in first(node)


def test_libraries_that_no_program_gets_are_normal(node):
    node.write(f"{LIBS}/libcuda.so.535.1.1", "")
    install(node, "580.1.1", "usr/local/cuda/compat")
    install(node, "1.0.0", f"{LIBS}/stubs")
    assert is_calm(node)


def test_the_operators_word_settles_the_drivers_root(node):
    install(node, "535.1.1", f"run/nvidia/driver/{LIBS}")
    node.write("run/nvidia/validations/driver-ready", "IS_HOST_DRIVER=true\nNVIDIA_DRIVER_ROOT=/\n")
    assert is_calm(node)


def test_libraries_that_are_nowhere_to_be_seen_are_unknown(node):
    for path in list((node.root / LIBS).iterdir()):
        path.unlink()
    assert is_calm(node)


@pytest.mark.parametrize(
    ("banner", "has_started", "is_faulty"),
    [("Open Kernel", False, True), ("Open Kernel", True, False), ("Kernel", False, False)],
)
def test_firmware_matters_to_an_open_module_whose_gpus_have_never_started(host, banner, has_started, is_faulty):
    write_gpu(host.root / "proc/driver", host.pci, 0, uuid=None if has_started else "GPU-????????")
    host.write(
        "proc/driver/nvidia/version", f"NVRM version: NVIDIA UNIX {banner} Module for x86_64  {VERSION}  Release"
    )
    host.write("usr/lib/firmware/nvidia/575.1.2/gsp_ga10x.bin", "")
    install(host)
    assert (("driver-incomplete", None) in tree(host)) == is_faulty
    host.write(f"usr/lib/firmware/nvidia/{VERSION}/gsp_ga10x.bin.zst", "")
    assert ("driver-incomplete", None) not in tree(host)


def test_uvm_and_device_files_may_be_absent_before_the_first_container(node):
    (node.root / "sys/module/nvidia_uvm/version").unlink()
    (node.root / "sys/module/nvidia_uvm").rmdir()
    assert is_calm(node)
    add_job(node, "train", 0)
    assert "nvidia_uvm is not, so nothing can compute in default/train" in first(node)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root makes device files")
def test_a_uvm_file_from_before_a_reload(node):
    os.mknod(node.root / "dev/nvidia-uvm", stat.S_IFCHR | 0o600, os.makedev(509, 0))
    node.write("proc/devices", "Character devices:\n509 nvidia-uvm\n")
    assert is_calm(node)
    node.write("proc/devices", "Character devices:\n509 nvidia-caps\n510 nvidia-uvm\n")
    assert "has the major number 509, and the kernel now uses 510" in first(node)


def test_the_fabric_manager_is_needed_only_with_switches_and_its_log_is_quoted(node):
    node.write("var/log/fabricmanager.log", "[Jan 1] [ERROR] [tid 7] version 1 don't match with driver version 2\n")
    assert is_calm(node)
    node.write("proc/driver/nvidia-nvswitch/devices/0000:05:00.0/information", "")
    assert "it logged: version 1 don't match with driver version 2" in first(node)
    node.readings[NVIDIA_DAEMONS] = Reading((Daemon("nv-fabricmanage"),))
    assert is_calm(node)


@pytest.mark.parametrize(
    ("model", "has_log", "is_faulty"), [("B200", True, True), ("B200", False, False), ("GB200", True, False)]
)
def test_boards_that_show_no_switch(host, model, has_log, is_faulty):
    for number in range(8):
        write_gpu(host.root / "proc/driver", host.pci, number, model=f"NVIDIA {model}")
    advertise(host, map(gpu_uuid, range(8)))
    if has_log:
        host.write("var/log/fabricmanager.log", "")
    assert tree(host) == [("fabric-manager-down", None)] * is_faulty


def test_a_compute_domain_has_no_daemon_until_it_has_pods_and_none_on_the_host(node):
    node.add_driver("compute-domain.nvidia.com")
    assert is_calm(node)
    add_helper(node, "domain-x", "compute-domain-daemon", running("compute-domain-daemon"))
    node.readings[NVIDIA_DAEMONS] = Reading((Daemon("nvidia-imex", is_in_a_pod=True),))
    assert is_calm(node)
    node.readings[NVIDIA_DAEMONS] = Reading((Daemon("nvidia-imex"),))
    assert "systemctl mask" in first(node)


BY_VARIABLE = env(VARIABLE, UUIDS[0])
BY_MOUNTS = env(VARIABLE, "/var/run/nvidia-container-devices") + mount(
    f"/var/run/nvidia-container-devices/{UUIDS[0]}", "/dev/null"
)
NO_VARIABLE = "accept-nvidia-visible-devices-envvar-when-unprivileged = false\n"
NO_CGROUPS = "[nvidia-container-cli]\nno-cgroups = true\n"
LEGACY = '[nvidia-container-runtime]\nmode = "legacy"\n'


@pytest.mark.parametrize(
    ("settings", "response", "words"),
    [
        ("", BY_VARIABLE, None),
        ("\ufeff# saved on Windows\r\n" + LEGACY, BY_VARIABLE, None),
        ('[nvidia-container-cli]\nroot = "/run/nvidia/driver/"', BY_VARIABLE, "in /run/nvidia/driver, and it is in /"),
        ("mode = cdi", BY_VARIABLE, "is not valid TOML"),
        (NO_VARIABLE, BY_VARIABLE, "ignores the variable"),
        ("", BY_MOUNTS, "does not take GPUs that are named by mounts"),
        (NO_VARIABLE + "accept-nvidia-visible-devices-as-volume-mounts = true", BY_MOUNTS, None),
        (NO_CGROUPS + LEGACY, BY_VARIABLE, "no-cgroups"),
        (NO_CGROUPS + LEGACY, BY_VARIABLE + device("/dev/fifo"), None),
        (NO_CGROUPS, BY_VARIABLE, None),
        ('[nvidia-container-runtime]\nmode = "cdi"', BY_VARIABLE, "no CDI spec in /etc/cdi or /var/run/cdi"),
    ],
)
def test_the_toolkits_settings(node, settings, response, words):
    os.mkfifo(node.root / "dev/fifo")
    node.write(TOOLKIT, settings)
    add_job(node, "train", 0, response=response)
    assert words in first(node) if words else is_calm(node)


def test_the_operators_toolkit_has_its_own_file(node):
    program = "usr/local/nvidia/toolkit/nvidia-container-runtime"
    node.write(program, "")
    node.runtime = replace(node.runtime, handlers=HANDLERS | {"nvidia": Handler(f"/{program}")})
    node.write(TOOLKIT, NO_VARIABLE)
    add_job(node, "train", 0)
    assert is_calm(node)
    node.write("usr/local/nvidia/toolkit/.config/nvidia-container-runtime/config.toml", NO_VARIABLE)
    assert "ClusterPolicy" in first(node)


def write_spec(node, path, kind="nvidia.com/gpu", minors=(0, 1), library=VERSION, uuids=UUIDS) -> None:
    devices = [
        {"name": uuid, "containerEdits": {"deviceNodes": [{"path": f"/dev/nvidia{minor}"}]}}
        for uuid, minor in zip(uuids, minors, strict=False)
    ]
    mounts = [{"hostPath": f"/{LIBS}/libcuda.so.{library}", "containerPath": "/lib/libcuda.so"}]
    node.write(
        path,
        json.dumps({"cdiVersion": "0.5.0", "kind": kind, "devices": devices, "containerEdits": {"mounts": mounts}}),
    )
    for minor in minors:
        node.write(f"dev/nvidia{minor}", "")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, None),
        ({"library": "560.1.1"}, "libcuda.so.560.1.1, which does not exist"),
        ({"library": "535.1.1"}, f"mounts the libraries of 535.1.1, and the loaded module is {VERSION}"),
        ({"minors": (1, 0)}, "gives GPU 0 (0000:18:00.0) the device file of GPU 1"),
        ({"uuids": [UUIDS[0], gpu_uuid(7)]}, f"lacks 1 device that the plugin offers, such as {UUIDS[1]}"),
    ],
)
def test_a_stale_spec_is_found_before_any_pod_has_it_if_new_pods_will(node, changes, words):
    node.write(f"{LIBS}/libcuda.so.535.1.1", "")
    write_spec(node, "etc/cdi/nvidia.json", **changes)
    write_spec(node, "var/run/cdi/management.json", "management.nvidia.com/gpu", **changes)
    assert is_calm(node)
    node.write(TOOLKIT, '[nvidia-container-runtime]\nmode = "cdi"')
    assert words in first(node) if words else is_calm(node)
    write_spec(node, "var/run/cdi/nvidia.json")
    assert ("cdi-spec-broken", None) not in tree(node) or "uuids" in changes


def test_the_plugins_own_spec_counts_only_if_this_plugin_wrote_it(node):
    path = "var/run/cdi/k8s.device-plugin.nvidia.com-gpu.json"
    write_spec(node, path, "k8s.device-plugin.nvidia.com/gpu", library="560.1.1")
    assert "Restart the plugin" in first(node)
    os.utime(node.root / path, (1, 1))
    assert is_calm(node)


@pytest.mark.parametrize(
    "runtime",
    [
        {"default_handler": "runc"},
        {"default_handler": "runc", "handlers": {"runc": HANDLERS["runc"]}},
    ],
)
def test_with_cdi_no_handler_of_the_vendors_is_needed(node, runtime):
    node.runtime = replace(node.runtime, **runtime)
    write_spec(node, "etc/cdi/nvidia.json")
    add_job(node, "train", 0, response=BY_VARIABLE + field(5, field(1, f"nvidia.com/gpu={UUIDS[0]}")))
    assert is_calm(node)


def test_nor_on_gke_whose_plugin_mounts_the_driver(node):
    node.runtime = CONTAINERD
    os.mkfifo(node.root / "dev/nvidia0")
    add_job(node, "train", 0, response=device("/dev/nvidia0") + mount("/usr/local/nvidia", f"/{LIBS}"))
    assert is_calm(node)


CRI = 'plugins."io.containerd.grpc.v1.cri"'
DEFINES = f"version = 2\n[{CRI}.containerd.runtimes.nvidia]\n"
MAIN, DROP_IN, K3S = (
    "etc/containerd/config.toml",
    "etc/containerd/conf.d/99-nvidia.toml",
    "/run/k3s/containerd/containerd.sock",
)


@pytest.mark.parametrize(
    ("files", "runtime", "words"),
    [
        ({}, {}, "Install the vendor's toolkit"),
        ({MAIN: "version = 2", DROP_IN: DEFINES}, {}, "the imports of /etc/containerd/config.toml do not cover"),
        ({MAIN: DEFINES}, {"started": 1}, "has not been restarted since"),
        (
            {MAIN: 'imports = ["conf.d/*"]\n' + DEFINES, "etc/containerd/conf.d/r.toml": f"[{CRI}.registry]"},
            {"version": "v1.7.20"},
            "/etc/containerd/conf.d/r.toml is imported later",
        ),
        (
            {MAIN: DEFINES, "var/lib/rancher/rke2/agent/etc/containerd/config.toml": ""},
            {"socket": K3S},
            "this containerd reads /var/lib/rancher/rke2/agent/etc/containerd/config.toml",
        ),
        (
            {"etc/crio/crio.conf.d/99-nvidia.toml": "[crio.runtime.runtimes.nvidia]"},
            {"name": "cri-o"},
            "CRI-O has not read",
        ),
    ],
)
def test_a_handler_that_is_not_in_force_beneath_a_plugin_that_needs_it(node, files, runtime, words):
    for name, text in files.items():
        node.write(name, text)
    node.runtime = replace(CONTAINERD, **{"started": None} | runtime)
    add_job(node, "train", 0)
    assert tree(node)[0] == ("runtime-handler-missing", None) and words in first(node)


def test_under_cri_o_a_hook_does_the_handlers_work(node):
    node.runtime = replace(CONTAINERD, name="cri-o")
    node.write("usr/share/containers/oci/hooks.d/oci-nvidia-hook.json", "{}")
    add_job(node, "train", 0)
    assert is_calm(node)


def test_amd(host):
    write_pci(host.pci, "0000:18:00.0", "0x1002", "0x120000", None)
    host.write("etc/modprobe.d/amdgpu.conf", "blacklist amdgpu")
    assert is_calm(host)
    host.add_plugin("amd.com/gpu", {})
    assert "AMD's driver has none of the host's 1 GPU: the module amdgpu is blacklisted" in first(host)

    write_pci(host.pci, "0000:18:00.0", "0x1002", "0x120000", "amdgpu")
    host.add_plugin("amd.com/gpu", {"0000:18:00.0": [0]})
    host.write("sys/module/amdgpu/uevent", "")
    host.write("sys/devices/virtual/kfd/kfd/topology/nodes/0/gpu_id", "0")
    assert "the host has no /dev/kfd" in first(host) and "compute on only 0 of its 1 GPU" in first(host)
    host.write("dev/kfd", "")
    host.write("sys/devices/virtual/kfd/kfd/topology/nodes/1/gpu_id", "4711")
    assert is_calm(host)


def test_intel(host):
    write_pci(host.pci, "0000:00:02.0", "0x8086", "0x030000", None)
    host.write("sys/module/xe/uevent", "")
    host.add_plugin("gpu.intel.com/xe", {})
    assert ("driver-not-loaded", None) not in tree(host)
    write_pci(host.pci, "0000:18:00.0", "0x8086", "0x038000", None)
    assert "force_probe" in first(host)


def test_neuron(host):
    write_pci(host.pci, "0000:10:1c.0", "0x1d0f", "0x088000", None)
    write_pci(host.pci, "0000:7f:00.0", "0x8086", "0x088000", None)
    modules_of(host, "6.8.0-1", "neuron.ko")
    host.add_plugin("aws.amazon.com/neuron", {})
    assert "none of the host's 1 accelerator: the module neuron is built for 6.8.0-1" in first(host)


@pytest.mark.parametrize(
    ("driver", "is_faulty"), [("snd_hda_intel", True), ("vfio-pci", False), ("pcieport", False), (None, False)]
)
def test_the_rest_of_a_vfio_group(host, driver, is_faulty):
    write_pci(host.pci, "0000:18:00.0", "0x10de", "0x030200", "vfio-pci", links={"iommu_group": "7"})
    write_pci(host.pci, "0000:18:00.1", "0x10de", "0x040300", driver, links={"iommu_group": "7"})
    host.add_plugin("nvidia.com/GH100", {"0000:18:00.0": [0]})
    assert tree(host) == [("device-unusable", None)] * is_faulty
