"""AMD: its GPUs and their partitions, and the FPGAs of Xilinx."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from dpctl.files import Files, names_if_any, names_if_readable, text_if_readable
from dpctl.model.hardware import PCI_DEVICES, SERIAL, VBIOS, HostDevice, Kind, Partition
from dpctl.model.machine import PCI_ADDRESS
from dpctl.vendors import amd_log, damage
from dpctl.vendors.vendor import (
    HARMLESS,
    PLUGIN_POD,
    STOPS_SERVER,
    TAKES_AN_ASSIGNMENT,
    Divided,
    Family,
    IdShape,
    KnownError,
    PluginName,
    Stack,
    Vendor,
    drm_files,
    harmful,
)

_PCI_ID = "1002"
_PLATFORM = "/sys/devices/platform"
_COMPUTE_NODES = "/sys/devices/virtual/kfd/kfd/topology/nodes"
# Kernels differ in the separator. The plugin's IDs have the underscore.
_PARTITION = re.compile(r"amdgpu[_-]xcp[_.-]?([0-9]{1,6})(?:\.auto)?")
# By compute mode. The one other mode, CPX, has as many as the model has chiplets.
_PARTITIONS_BY_MODE = {"SPX": 1, "DPX": 2, "TPX": 3, "QPX": 4}


def _with_partitions(files: Files, gpus: Sequence[HostDevice]) -> Divided:
    """The driver makes seven partitions right after each GPU, used or not, so their render nodes follow that GPU's."""
    modes = {gpu.id: files.text(f"{PCI_DEVICES}/{gpu.pci.address}/current_compute_partition") for gpu in gpus}
    by_render_number = {number: gpu.id for gpu in gpus if (number := _render_number(gpu.device_nodes))}
    own: dict[str, list[Partition]] = {gpu.id: [] for gpu in gpus}
    strays = set()
    is_divided = any(mode and mode.upper() != "SPX" for mode in modes.values())
    names = names_if_any(files, _PLATFORM) if is_divided else names_if_readable(files, _PLATFORM)
    for partition in _partitions(files, names or ()):
        number = _render_number(partition.device_nodes) or 0
        if earlier := [other for other in by_render_number if other < number]:
            own[by_render_number[max(earlier)]].append(partition)
        else:
            strays.add(partition.name)
    divided = []
    for gpu in gpus:
        mode = (modes[gpu.id] or "").upper()
        count = _PARTITIONS_BY_MODE.get(mode)
        # The GPU itself is its first partition.
        in_use = tuple(own[gpu.id][: count - 1] if count else own[gpu.id])
        divided.append(
            replace(gpu, partition_mode=None if count == 1 else mode or None, partition_count=count, partitions=in_use)
        )
    return Divided(divided, frozenset(strays))


def _partitions(files: Files, names: Iterable[str]) -> list[Partition]:
    matches = filter(None, map(_PARTITION.fullmatch, names))
    return [
        Partition(f"amdgpu_xcp_{match[1]}", tuple(drm_files(files, f"{_PLATFORM}/{match[0]}")))
        for match in sorted(matches, key=lambda match: int(match[1]))
    ]


def _render_number(device_nodes: Sequence[str]) -> int | None:
    numbers = (path.removeprefix("/dev/dri/renderD") for path in device_nodes)
    return next((int(number) for number in numbers if number.isdecimal()), None)


def _count_computing(files: Files) -> int | None:
    """A CPU's node has the ID 0. A GPU's is refused to a container that was not given that GPU."""
    nodes = names_if_readable(files, _COMPUTE_NODES)
    return sum(text_if_readable(files, f"{_COMPUTE_NODES}/{each}/gpu_id") != "0" for each in nodes) if nodes else None


def _is_integrated(files: Files, folder: str, gpu: HostDevice) -> bool:
    """The driver names a maker of video memory only for a card that has its own."""
    drives_screen = gpu.pci.is_vga and files.text(f"{folder}/boot_vga") == "1"
    return drives_screen and files.text(f"{folder}/mem_info_vram_vendor") is None


AMD = Vendor(
    "AMD",
    _PCI_ID,
    families=(
        Family(
            "AMD",
            stream=harmful("make its process exit when the stream closes"),
            allocate=HARMLESS,
            socket=r"amd\.com_(.+?)(?:\.sock)?",
            resource_from_socket=r"amd.com/\1",
            resource=r"amd\.com/(?:gpu|[a-z]px_nps\d+)",
            ids=rf"{PCI_ADDRESS}|amdgpu_xcp_\d+",
        ),
        Family(
            "HAMi for AMD",
            stream=harmful("make its process exit when the stream closes"),
            allocate=TAKES_AN_ASSIGNMENT,
            socket=r"amd\.com_gpu(?:\.sock)?",
            resource_from_socket="amd.com/gpu",
            resource=r"amd\.com/gpu",
            ids=rf"(?:{PCI_ADDRESS}|amdgpu_xcp_\d+)#\d+",
            ids_are_distinctive=True,
            needs_its_ids=True,
        ),
    ),
    id_shapes=(
        IdShape(r"(?P<device>amdgpu_xcp_\d+)", vendor=_PCI_ID, is_partition=True),
        IdShape(r"(?P<device>amdgpu_xcp_\d+)(?P<replica>#\d+)", vendor=_PCI_ID, chosen_by="HAMi", is_partition=True),
    ),
    plugin_names=(PluginName("AMD", rf"amd.*{PLUGIN_POD}", r"amd\.com/.+", _PCI_ID),),
    resources=r"amd\.com/(?:gpu|[a-z]px_nps\d+)",
    domain="amd.com",
    dra_names={"gpu.amd.com": (r"gpu-\d+-(\d+)$", r"renderD\1")},
    compute_driver="amdgpu",
    is_plugin_optional=True,
    # Its data centre GPUs call themselves processing accelerators.
    kind_of=lambda function: Kind.GPU if (function.device_class or "").startswith("12") else None,
    is_integrated=_is_integrated,
    divide=_with_partitions,
    stack=Stack(
        ("amdgpu",),
        rivals=("radeon",),
        if_not_taken="See in `dmesg` why: the kernel's amdgpu may be too old for this GPU, or lack its firmware.",
        device_files=("/dev/kfd",),
        count_computing=_count_computing,
        pods=r"^amdgpu-labeller|^kmm-worker-.*amd",
    ),
    known_errors=(
        KnownError(
            "Unable to open /dev/kfd read-write: Permission denied",
            "The container's user is not in the group of /dev/kfd. Add that group to supplementalGroups.",
            is_pods_own=True,
        ),
        KnownError(
            "Unable to open /dev/kfd read-write: No such file",
            "The container has no /dev/kfd. Have the pod request amd.com/gpu.",
            is_pods_own=True,
        ),
    ),
    services=r"(?:amd|rocm)-smi|amd-metrics-exp|gpuagent|rdcd|radeontop",
    driver_files=("/dev/kfd",),
    read_damage=damage.of_amd,
    identity_files={VBIOS: "vbios_version", SERIAL: "serial_number"},
    reporters=(amd_log.DRIVER,),
    log_rules=amd_log.LOG_RULES,
)

XILINX = Vendor(
    "Xilinx",
    "10ee",
    families=(
        Family(
            "Xilinx FPGA",
            stream=STOPS_SERVER,
            allocate=HARMLESS,
            socket=r"(?:((?:xilinx|ama)_.+)|.+)-fpga\.sock",
            resource_from_socket=r"amd.com/\1",
            resource=r"amd\.com/(?:xilinx|ama)_.+|xilinx\.com/.+",
            ids=PCI_ADDRESS,
        ),
    ),
    resources=r"xilinx\.com/.+|amd\.com/(?:xilinx|ama)_.+",
)
