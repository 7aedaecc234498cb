"""The partitions of AMD GPUs, from sysfs."""

import re
from collections.abc import Sequence
from dataclasses import replace

from dpctl.model.hardware import PARTITIONS_BY_MODE, HostDevice, Partition
from dpctl.sources.files import Files, names_if_readable
from dpctl.sources.pci import PCI_DEVICES, drm_files

_PLATFORM = "/sys/devices/platform"
# Kernels differ in the separator. The plugin's IDs have the underscore.
_PARTITION = re.compile(r"amdgpu_xcp[_.]([0-9]{1,6})")


def with_partitions(files: Files, gpus: Sequence[HostDevice]) -> tuple[list[HostDevice], set[str]]:
    """The GPUs with their modes and partitions, and the names of the partitions whose GPU nothing tells.

    The driver makes seven partitions right after each GPU, used or not, so their render nodes follow that GPU's.
    """
    modes = {gpu.id: files.text(f"{PCI_DEVICES}/{gpu.pci.address}/current_compute_partition") for gpu in gpus}
    by_render_number = {number: gpu.id for gpu in gpus if (number := _render_number(gpu.device_nodes))}
    own: dict[str, list[Partition]] = {gpu.id: [] for gpu in gpus}
    strays = set()
    for partition in _partitions(files):
        number = _render_number(partition.device_nodes) or 0
        if earlier := [other for other in by_render_number if other < number]:
            own[by_render_number[max(earlier)]].append(partition)
        else:
            strays.add(partition.name)
    divided = []
    for gpu in gpus:
        mode = (modes[gpu.id] or "").upper() or None
        # The GPU itself is its first partition.
        in_use = own[gpu.id][: PARTITIONS_BY_MODE[mode] - 1] if mode in PARTITIONS_BY_MODE else own[gpu.id]
        divided.append(replace(gpu, partition_mode=mode, partitions=tuple(in_use)))
    return divided, strays


def _partitions(files: Files) -> list[Partition]:
    matches = filter(None, map(_PARTITION.fullmatch, names_if_readable(files, _PLATFORM) or ()))
    return [
        Partition(f"amdgpu_xcp_{match[1]}", tuple(drm_files(files, f"{_PLATFORM}/{match[0]}")))
        for match in sorted(matches, key=lambda match: int(match[1]))
    ]


def _render_number(device_nodes: Sequence[str]) -> int | None:
    numbers = (path.removeprefix("/dev/dri/renderD") for path in device_nodes)
    return next((int(number) for number in numbers if number.isdecimal()), None)
