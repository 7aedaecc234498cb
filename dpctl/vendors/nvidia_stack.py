"""NVIDIA's software between a GPU and a container, and what it says when a link is broken."""

import re

from dpctl.files import Files, text_if_readable
from dpctl.vendors.vendor import KnownError, Stack

NVIDIA_VARIABLE = "NVIDIA_VISIBLE_DEVICES"
OPERATOR_FOLDER = "/run/nvidia"
VALIDATIONS = f"{OPERATOR_FOLDER}/validations"
CONTAINERS_ROOT = f"{OPERATOR_FOLDER}/driver"
PEER_MEMORY_MODULES = ("nvidia_peermem", "nv_peer_mem")
_GKE_ROOT = "/home/kubernetes/bin/nvidia"
_BANNER = "/proc/driver/nvidia/version"


def is_open_module(files: Files) -> bool | None:
    banner = text_if_readable(files, _BANNER)
    return "Open Kernel Module" in banner if banner else None


def _roots(files: Files) -> list[str]:
    """The GPU Operator's word settles it, even where a driver's container has left files behind."""
    stated = re.search(
        r"^NVIDIA_DRIVER_ROOT=(/\S*)", text_if_readable(files, f"{VALIDATIONS}/driver-ready") or "", re.M
    )
    return [stated[1]] if stated else [CONTAINERS_ROOT, _GKE_ROOT]


def _version(files: Files) -> str | None:
    found = re.search(r"Kernel Module.*?\s([0-9]{3}\.[0-9.]+)\s", text_if_readable(files, _BANNER) or "")
    return found[1] if found else None


STACK = Stack(
    ("nvidia",),
    more_modules=("nvidia_uvm", *PEER_MEMORY_MODULES),
    compute_module="nvidia_uvm",
    rivals=("nouveau", "nova_core", "NovaCore"),
    if_not_taken="See the NVRM lines in `dmesg`. The open modules take no GPU from before Turing.",
    libraries=("libnvidia-ml.so.1", "libcuda.so.1"),
    roots=_roots,
    version=_version,
    # The closed module does without.
    firmware=lambda files, version: f"nvidia/{version}" if is_open_module(files) else None,
    changing_majors={"/dev/nvidia-uvm": "nvidia-uvm"},
    runtime="nvidia",
    variable=NVIDIA_VARIABLE,
    plugins_spec="k8s.device-plugin.nvidia.com-gpu.json",
    pods=r"^nvidia-(?:driver-(?:daemonset|installer)|gpu-driver-|container-toolkit-daemonset|mig-manager"
    r"|(?:operator|cuda|device-plugin)-validator)|gpu-feature-discovery",
)

NOT_UNDER_ITS_RUNTIME = KnownError(
    r"Incompatible strategy detected|No devices found\. Waiting indefinitely|could not load NVML library"
    r"|Detected non-NVML platform|ERROR_LIBRARY_NOT_FOUND"
    r'|"?nvidia-smi[`"]?:? (?:command |executable file )?not found|libcuda\.so\.1: cannot open shared object'
    r"|Found no NVIDIA driver",
    "It lacks the driver's libraries and programs, which NVIDIA's runtime or a CDI spec brings. Give the pod that"
    " runtime's runtimeClassName, or make that runtime the default.",
)

KNOWN_ERRORS = (
    KnownError(
        r"(?i:driver/library version mismatch)",
        "The driver's libraries and its loaded module differ in version. Drain the node and reboot it.",
    ),
    KnownError(
        r"(?i:driver not loaded)|couldn't communicate with the NVIDIA driver",
        "The driver's module is not loaded. `dmesg` says why.",
    ),
    KnownError(
        r"load library failed: libnvidia-ml\.so\.1|error locating .libnvidia-ml\.so\.1",
        "The driver's libraries are not where they are looked for. Set the driver's root, which is"
        f" {CONTAINERS_ROOT} for a driver's container and otherwise /.",
    ),
    KnownError(
        r"unsatisfied condition: cuda>=[0-9.]+|CUDA driver version is insufficient"
        r"|unsupported display driver / cuda driver combination|The NVIDIA driver on your system is too old"
        r"|forward compatibility was attempted on non supported HW",
        "The image's CUDA is newer than the node's driver supports. Use an older image, or a node with a newer driver.",
        is_pods_own=True,
    ),
    KnownError(
        r"system not yet initialized",
        "CUDA starts only once the fabric manager has set the NVSwitches up. See that it runs, and its log.",
    ),
    KnownError(
        r"don't match with driver version",
        "The fabric manager must be of the driver's very version. Install that one.",
    ),
    KnownError(
        r"Failed to initialize NVML: Unknown Error",
        "The container has lost access to its GPU, as after `systemctl daemon-reload` where /dev/char lacks NVIDIA's"
        " links. Restart it, and have the plugin pass device specs or use CDI.",
    ),
    KnownError(
        r"CUDA unknown error",
        "CUDA could not use /dev/nvidia-uvm. See that nvidia_uvm is loaded, and that no CDI spec is older than that.",
    ),
    KnownError(
        r"(?<=: )unknown device",
        "The toolkit does not know a GPU that the pod was given. See `dpctl events`, and restart the plugin.",
    ),
    KnownError(
        r"ldcache error",
        "The toolkit cannot run ldconfig. Correct nvidia-container-cli.ldconfig in its config.toml.",
    ),
    KnownError(
        r"Could not resolve Linux kernel version",
        "The driver's container finds no headers for this kernel. Use a kernel that the system's own"
        " repositories still have, or use a precompiled driver.",
    ),
    KnownError(
        r"GPL-incompatible module|error: implicit declaration of function|error building the kernel modules"
        r"|error occurred while performing the step: .Building kernel modules",
        "This driver does not compile for this kernel. Use a newer driver, or an older kernel.",
    ),
    KnownError(
        r"failed to determine major: invalid device node",
        "The toolkit does not know this driver's entries in /proc/devices. Upgrade the toolkit and the GPU Operator.",
    ),
    KnownError(
        r"Insufficient Permissions",
        "It may not look at MIG instances. Run the plugin with SYS_ADMIN and NVIDIA_MIG_MONITOR_DEVICES=all.",
    ),
    KnownError(
        r"(?:Cannot|Failed to) load lib(?:nvcuvid|nvidia-encode)\.so"
        r"|lib(?:nvcuvid|nvidia-encode|nvoptix|EGL_nvidia)\.so[.0-9]*: cannot",
        "A container gets the libraries for video and graphics only if it asks. Set NVIDIA_DRIVER_CAPABILITIES=all in"
        " the pod, and see that the host has them.",
        is_pods_own=True,
    ),
    NOT_UNDER_ITS_RUNTIME,
)
