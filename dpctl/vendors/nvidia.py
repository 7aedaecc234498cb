"""NVIDIA: its GPUs, its plugins and its DRA driver, and the plugins of others that share its GPUs."""

import re
from collections.abc import Iterator
from dataclasses import replace

from dpctl.files import Files, names_if_readable
from dpctl.model.allocation import ContainerResponse, cdi_names
from dpctl.model.hardware import EXCLUDED_IN_DRIVER, HostDevice
from dpctl.model.machine import PCI_ADDRESS
from dpctl.model.processes import DeviceNumber
from dpctl.vendors.nvidia_log import LOG_RULES, REPORTERS
from dpctl.vendors.nvidia_stack import KNOWN_ERRORS, NVIDIA_VARIABLE, STACK
from dpctl.vendors.vendor import (
    HARMLESS,
    HIDES_FAULTS,
    NOT_KNOWN,
    PLUGIN_POD,
    STOPS_SERVER,
    UUID,
    DriverList,
    Family,
    IdShape,
    PluginName,
    Vendor,
    harmful,
)

NVIDIA_GPUS = "/proc/driver/nvidia/gpus"
MIG_RESOURCES = "nvidia.com/mig-"
UUID_PREFIXES = ("GPU-", "MIG-")

_PCI_ID = "10de"
_MAJOR = 195
_CAPABILITIES = "/proc/driver/nvidia/capabilities"


def _read_gpu(files: Files, folder: str, gpu: HostDevice) -> HostDevice:
    gpu = with_information(gpu, files.text(f"{folder}/information") or "")
    return replace(gpu, instances=_compute_instances(files, gpu.number.minor)) if gpu.number else gpu


def with_information(gpu: HostDevice, text: str) -> HostDevice:
    """`text` is that of the GPU's file in the driver's list."""
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in text.splitlines())}
    uuid, minor_text = facts.get("GPU UUID", ""), facts.get("Device Minor", "")
    gpu = replace(gpu, pci=replace(gpu.pci, model=facts.get("Model") or None))
    # The driver prints question marks for a GPU that it has not initialised, or has lost.
    if re.fullmatch(f"GPU-{UUID}", uuid):
        gpu = replace(gpu, id=uuid)
    if re.fullmatch(r"[0-9a-fA-F.]{5,30}", vbios := facts.get("Video BIOS", "")):
        gpu = replace(gpu, vbios=vbios.lower())
    if "Yes" in (facts.get("GPU Excluded"), facts.get("Blacklisted")):
        gpu = replace(gpu, excluded_because=EXCLUDED_IN_DRIVER)
    if minor_text.isdecimal() and len(minor_text) < 10:
        minor = int(minor_text)
        nodes, number = (f"/dev/nvidia{minor}", *gpu.device_nodes), DeviceNumber("c", _MAJOR, minor)
        gpu = replace(gpu, device_nodes=nodes, number=number)
    return gpu


def _compute_instances(files: Files, minor: int) -> int | None:
    """The plugin advertises these, and not the GPU instances that hold them. None if they cannot be seen."""
    folder = f"{_CAPABILITIES}/gpu{minor}/mig"
    names = names_if_readable(files, folder) if names_if_readable(files, _CAPABILITIES) else None
    if names is None:
        return None
    count = 0
    for gpu_instance in (name for name in names if name.startswith("gi")):
        if (inside := names_if_readable(files, f"{folder}/{gpu_instance}")) is None:
            return None
        count += sum(name.startswith("ci") for name in inside)
    return count


def _gpus_in(response: ContainerResponse) -> Iterator[str]:
    """Its plugin lists them in a variable, as CDI names or as mounts."""
    gpus = dict(response.envs).get(NVIDIA_VARIABLE, "").split(",")
    gpus += [name for name in cdi_names(response) if "nvidia.com/" in name]
    gpus += [mount.container_path for mount in response.mounts if "/nvidia-container-devices/" in mount.container_path]
    for name in (re.split("[=/]", each)[-1] for each in gpus):
        if name.isdecimal() or re.fullmatch(f"GPU-{UUID}", name):
            yield name


_FAMILIES = (
    Family(
        "NVIDIA",
        stream=harmful("make the kubelet miss a later GPU fault"),
        allocate=HARMLESS,
        socket=r"nvidia-(?!vgpu-(?:number|memory|cores)\.)(.+)\.sock",
        resource_from_socket=r"nvidia.com/\1",
        resource=r"nvidia\.com/(?:gpu|mig-).*",
        process=r"nvidia-device-plugin",
        ids=rf"(?:GPU-{UUID}|MIG-.+?|tegra)(?:::\d+)?",
        ids_are_distinctive=True,
    ),
    Family(
        "HAMi",
        stream=harmful("make the kubelet miss a later GPU fault"),
        allocate=harmful("use up the GPU assignment of a real pod that is being bound"),
        socket=r"nvidia-gpu\.sock",
        resource_from_socket="nvidia.com/gpu",
        resource=r"nvidia\.com/v?gpu",
        process=r"nvidia-device-plugin",
        # A stock UUID can end in digits too.
        ids=rf"GPU-(?!{UUID}$)(?!.*-(?:core|memory|_)-\d+$).+-\d+",
        ids_are_distinctive=True,
        needs_its_ids=True,
    ),
    Family(
        "Volcano vGPU",
        stream=HIDES_FAULTS,
        allocate=harmful("release the node lock and use up the assignment of a real pod"),
        socket=r"nvidia-vgpu-number\.sock",
        resource_from_socket="volcano.sh/vgpu-number",
        resource=r"volcano\.sh/vgpu-number",
        ids=r".+-\d+",
    ),
    Family(
        "Volcano vGPU",
        stream=HIDES_FAULTS,
        allocate=HARMLESS,
        socket=r"nvidia-vgpu-(memory|cores)\.sock",
        resource_from_socket=r"volcano.sh/vgpu-\1",
        resource=r"volcano\.sh/vgpu-(?:memory|cores)",
        ids=r".+-(?:memory|core)-\d+",
    ),
    Family(
        "Aliyun gpushare",
        stream=HIDES_FAULTS,
        allocate=harmful("mark a real waiting pod as assigned"),
        socket=r"aliyungpushare\.sock",
        resource_from_socket="aliyun.com/gpu-mem",
        resource=r"aliyun\.com/gpu-mem",
        process=r"gpushare-device-plugin.*",
        ids=r".+-_-\d+",
        ids_are_distinctive=True,
    ),
    Family(
        "GKE GPU",
        stream=STOPS_SERVER,
        allocate=HARMLESS,
        socket=r"nvidiaGPU-\d+\.sock",
        resource_from_socket="nvidia.com/gpu",
        resource=r"nvidia\.com/gpu",
        process=r"nvidia-gpu-device-plugin",
        ids=r"nvidia\d+(?:/gi\d+)?(?:/vgpu\d+)?",
    ),
    Family(
        "NVIDIA KubeVirt GPU",
        stream=HIDES_FAULTS,
        allocate=HARMLESS,
        socket=r"kubevirt-([A-Z][A-Z0-9_-]+)\.sock",
        resource_from_socket=r"nvidia.com/\1",
        resource=r"nvidia\.com/[A-Z][A-Z0-9_-]+",
        process=r"nvidia-kubevirt-gpu-device-plugin",
        ids=rf"{PCI_ADDRESS}|{UUID}",
    ),
    Family(
        "NVIDIA sandbox",
        stream=HIDES_FAULTS,
        allocate=NOT_KNOWN,
        socket=r"sandbox-(.+)\.sock",
        resource_from_socket=r"nvidia.com/\1",
        resource=r"nvidia\.com/pgpu",
        ids=r"\d+",
    ),
)
_ID_SHAPES = (
    IdShape(rf"(?P<device>GPU-{UUID})(?P<replica>::\d+)?", vendor=_PCI_ID, marks_one_replica=True),
    IdShape(
        rf"MIG-(?P<device>GPU-{UUID})(?P<part>/\d+/\d+)(?P<replica>::\d+)?", vendor=_PCI_ID, marks_one_replica=True
    ),
    # Since driver 470, a MIG instance's UUID says nothing of its GPU.
    IdShape(r"(?P<part>MIG-[^:]+)(?P<replica>::\d+)?", vendor=_PCI_ID, marks_one_replica=True),
    IdShape(
        rf"(?P<device>GPU-{UUID})(?P<replica>-(?:core-|memory-)?\d+)",
        vendor=_PCI_ID,
        resource=r"volcano\.sh/.+",
        chosen_by="Volcano",
    ),
    IdShape(rf"(?P<device>GPU-{UUID})(?P<replica>-_-\d+)", vendor=_PCI_ID, chosen_by="gpushare"),
    IdShape(rf"(?P<device>GPU-{UUID})(?P<replica>-(?:[a-z]+-)?\d+)", vendor=_PCI_ID, chosen_by="HAMi"),
    # GKE
    IdShape(r"(?P<device>nvidia\d+)(?P<part>/gi\d+)?(?P<replica>/vgpu\d+)?", vendor=_PCI_ID),
)

NVIDIA = Vendor(
    "NVIDIA",
    _PCI_ID,
    families=_FAMILIES,
    id_shapes=_ID_SHAPES,
    plugin_names=(
        PluginName("NVIDIA DRA", r"(?:nvidia.*dra|dra.*nvidia).*kubelet-plugin.*/gpus$", r"gpu\.nvidia\.com"),
        PluginName(
            "NVIDIA", rf"(?:nvidia|nvdp|hami|volcano).*{PLUGIN_POD}", r"(?:nvidia\.com|volcano\.sh)/.+", _PCI_ID
        ),
    ),
    resources=r"nvidia\.com/gpu",
    scheduler_resources=r"nvidia\.com/gpu(?:mem|cores).*",
    domain="nvidia.com",
    dra_names={"gpu.nvidia.com": (r"gpu-(\d+)(?P<part>-mig-|$)", r"nvidia\1")},
    gpus_in_response=_gpus_in,
    compute_driver="nvidia",
    driver_list=DriverList(NVIDIA_GPUS, _read_gpu, locked_file="information"),
    services=r"nvidia-.*|nv-(?:hostengine|fabricmanage)|nvsm.*|dcgm.*|gpu-(?:feature-dis|kubelet-plu)|nvi?top|vGPUmonitor",
    driver_files=("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-modeset"),
    stack=STACK,
    known_errors=KNOWN_ERRORS,
    reporters=REPORTERS,
    log_rules=LOG_RULES,
)
