"""The matrix that `topology --pci` shows, and its JSON."""

import math
from collections import Counter
from collections.abc import Sequence

from dpctl.model.hardware import Hardware, HostDevice
from dpctl.model.pcie import PathClass, PciTree
from dpctl.render import documents
from dpctl.render.documents import Json
from dpctl.render.output import Output
from dpctl.render.ports import port_entry
from dpctl.render.table import Column, Table
from dpctl.render.text import GOOD, QUIET, Line, Span, numa_text, paragraph, span, width_of
from dpctl.subjects.pci.layout import Placed
from dpctl.subjects.pci.paths import accelerators, all_paths, is_flat, links_of, nics, path_between

_LEGEND = "Shared: PIX switch, PXB root port, PHB host bridge, NODE NUMA node, SYS nothing"
_FLAT = (
    "The PCIe tree is flat, as a cloud guest's often is. It shows no switches, so the real paths may be"
    " shorter or longer than these."
)
_STYLES = {PathClass.PIX: GOOD, PathClass.PXB: GOOD, PathClass.SYS: QUIET}
_UNKNOWN_PATH = "?"
_GAP = 2


def matrix_sections(tree: PciTree, hardware: Hardware, output: Output) -> list[list[Line]]:
    """A column for each accelerator, in several blocks if the terminal is too narrow. NICs are only rows."""
    computing = accelerators(hardware)
    devices = [*computing, *nics(hardware)]
    closing = paragraph(_FLAT, output.width) if is_flat(tree) else []
    if not computing or len(devices) < 2:
        return [closing]
    names = _names(devices)

    def cell(one: HostDevice, other: HostDevice) -> Span:
        if one is other:
            return Span("X", QUIET)
        path = path_between(tree, one, other)
        return Span(path.value, _STYLES.get(path, "")) if path else Span(_UNKNOWN_PATH)

    tables = []
    for block in _blocks(computing, names, output.width):
        titles = ["PATH", *(names[each.id].text for each in block), "NUMA"]
        rows = [[names[one.id], *(cell(one, other) for other in block), span(numa_text(one.numa))] for one in devices]
        tables.append(Table([*map(Column, titles)], rows))
    has_unknown = any(each.path is None for each in all_paths(tree, hardware))
    legend = paragraph(_LEGEND + (f"; {_UNKNOWN_PATH} is unknown" if has_unknown else ""), output.width, QUIET)
    return [*map(output.table, tables), legend, closing]


def _names(devices: Sequence[HostDevice]) -> dict[str, Span]:
    """By ID: the GPU's number or the NIC's RDMA device or interface, and the address where that is not unique."""

    def usual(device: HostDevice) -> str | None:
        if device.index is not None:
            return f"GPU{device.index}"
        return device.interfaces[-1] if device.interfaces else None

    uses = Counter(map(usual, devices))
    names = {}
    for device in devices:
        name = usual(device)
        names[device.id] = span(name if name and uses[name] == 1 else device.pci.address.removeprefix("0000:"))
    return names


def _blocks(computing: Sequence[HostDevice], names: dict[str, Span], width: int | None) -> list[Sequence[HostDevice]]:
    """As few as fit the width, of about equal size."""
    if width is None:
        return [computing]
    column = max(len("NODE"), *(width_of(names[each.id].text) for each in computing)) + _GAP
    labels = max(len("PATH"), *(width_of(name.text) for name in names.values())) + _GAP
    most = max((width - labels - len("NUMA")) // column, 1)
    count = math.ceil(len(computing) / most)
    size = math.ceil(len(computing) / count)
    return [computing[start : start + size] for start in range(0, len(computing), size)]


def pci_keys(tree: PciTree, hardware: Hardware, devices: Sequence[Placed]) -> Json:
    """What --pci adds to the Topology document."""
    return {
        "pciFlat": is_flat(tree) if tree else None,
        "pciDevices": [_device(device) for device in devices if device.physical.address],
        "pciPaths": [
            {"from": each.one.pci.address, "to": each.other.pci.address, "path": each.path}
            for each in all_paths(tree, hardware)
        ],
    }


def _device(device: Placed) -> Json:
    physical, host, seat = device.physical, device.physical.host, device.seat
    holders = dict.fromkeys(holder for each in (physical, *device.functions) for holder in each.holders)
    is_known = all(entry.holders is not None for each in (physical, *device.functions) for entry in each.entries)
    links = None
    if seat:
        links = [
            {"upper": link.upper, "lower": link.lower, "width": link.width, "expectedWidth": link.expected}
            for link in links_of(seat)
        ]
    return {
        "address": physical.address,
        "kind": host.kind.value if host else None,
        "index": host.index if host else None,
        "interfaces": host.interfaces if host else [],
        "numaNode": device.numa,
        "hostBridge": seat.root if seat else None,
        "bridges": [bridge.address for bridge in seat.bridges] if seat else None,
        "links": links,
        "ports": [port_entry(each) for each in physical.ports],
        "virtualFunctions": [function.address for function in device.functions],
        "holders": documents.holders(tuple(holders) if is_known else None),
    }
