"""NUMA nodes and PCI functions, from sysfs."""

import contextlib
import re
from collections.abc import Iterable

from dpctl.errors import DpctlError, NotFound, Unreadable
from dpctl.model.machine import Cpu, HugePages, Machine, NumaNode, PciFunction
from dpctl.model.ordering import parse_ranges
from dpctl.node.files import Files

_NODES = "/sys/devices/system/node"
PCI_DEVICES = "/sys/bus/pci/devices"
_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


def read_machine(host: Files) -> Machine:
    try:
        try:
            ids = sorted(int(name[4:]) for name in host.names_in(_NODES) if re.fullmatch(r"node[0-9]+", name))
        except NotFound:
            if host.text("/sys/devices/system/cpu/online") is None:
                raise
            ids = []
        return Machine(tuple(_node(host, node) for node in ids) or (_whole_machine(host),))
    except ValueError as error:
        raise Unreadable(f"{_NODES} holds an unexpected value: {error}", "Check --host-root.") from None


def _node(host: Files, node: int) -> NumaNode:
    folder = f"{_NODES}/node{node}"
    meminfo = host.text(f"{folder}/meminfo")
    return NumaNode(
        node,
        parse_ranges(host.text(f"{folder}/cpulist") or ""),
        _meminfo_bytes(meminfo, "MemTotal"),
        _meminfo_bytes(meminfo, "MemFree"),
        _huge_pages(host, f"{folder}/hugepages"),
        tuple(map(int, (host.text(f"{folder}/distance") or "").split())),
    )


def _whole_machine(host: Files) -> NumaNode:
    """A kernel built without NUMA has no nodes, and the kubelet takes it as one."""
    meminfo = host.text("/proc/meminfo")
    cpus = parse_ranges(host.text("/sys/devices/system/cpu/online") or "")
    total, free = _meminfo_bytes(meminfo, "MemTotal"), _meminfo_bytes(meminfo, "MemFree")
    return NumaNode(0, cpus, total, free, _huge_pages(host, "/sys/kernel/mm/hugepages"), ())


def _meminfo_bytes(meminfo: str | None, name: str) -> int | None:
    match = re.search(rf"\b{name}:\s+([0-9]+) kB", meminfo or "")
    return int(match[1]) << 10 if match else None


def _huge_pages(host: Files, folder: str) -> tuple[HugePages, ...]:
    sizes = []
    with contextlib.suppress(DpctlError):
        sizes = [int(m[1]) for name in host.names_in(folder) if (m := re.fullmatch(r"hugepages-([0-9]+)kB", name))]
    pools = []
    for kib in sorted(sizes):
        total, free = (int(host.text(f"{folder}/hugepages-{kib}kB/{name}_hugepages") or 0) for name in ("nr", "free"))
        shift, unit = next((s, u) for s, u in ((20, "Gi"), (10, "Mi"), (0, "Ki")) if kib % (1 << s) == 0)
        pools.append(HugePages(f"hugepages-{kib >> shift}{unit}", total * kib << 10, free * kib << 10))
    return tuple(pools)


def read_cpus(host: Files, machine: Machine) -> tuple[Cpu, ...] | None:
    """None if sysfs does not give every CPU's core and socket."""
    cpus = []
    cores: dict[tuple[int, int, int], int] = {}
    caches: dict[int, int | None] = {}
    sizes = {node.id: len(node.cpus) for node in machine.nodes}
    for cpu, node in sorted((cpu, each.id) for each in machine.nodes for cpu in each.cpus):
        folder = f"/sys/devices/system/cpu/cpu{cpu}/topology"
        try:
            socket, core = (int(host.text(f"{folder}/{name}") or "") for name in ("physical_package_id", "core_id"))
        except ValueError:
            return None
        first = cores.setdefault((node, socket, core), cpu)
        if first == cpu:
            caches[cpu] = _own_cache(host, cpu, sizes[node])
        cpus.append(Cpu(cpu, first, socket, node, socket if (cache := caches[first]) is None else cache))
    return tuple(cpus)


def _own_cache(host: Files, cpu: int, node_size: int) -> int | None:
    folder = f"/sys/devices/system/cpu/cpu{cpu}/cache/index3"
    try:
        sharers = int((host.text(f"{folder}/shared_cpu_map") or "").replace(",", ""), 16).bit_count()
        return None if sharers == node_size else int(host.text(f"{folder}/id") or "")
    except ValueError:
        return None


def read_pci(host: Files, device_ids: Iterable[str]) -> dict[str, PciFunction]:
    """For those IDs that are the address of a function on this machine."""
    try:
        present = set(host.names_in(PCI_DEVICES))
    except DpctlError:
        return {}
    addresses = ((device_id, pci_address(device_id)) for device_id in device_ids if device_id[-2:-1] == ".")
    return {device_id: pci_function(host, address) for device_id, address in addresses if address in present}


def pci_address(device_id: str) -> str:
    """The ID as sysfs would name it, were it an address: lspci leaves out the domain, and some plugins follow it."""
    return f"0000:{device_id.lower()}" if len(device_id) == len("3b:02.0") else device_id.lower()


def pci_function(host: Files, address: str, model: str | None = None) -> PciFunction:
    folder = f"{PCI_DEVICES}/{address}"
    vendor, device, kind = (
        (host.text(f"{folder}/{name}") or "").removeprefix("0x") or None for name in ("vendor", "device", "class")
    )
    return PciFunction(vendor, device, kind, host.link_name(f"{folder}/driver"), address, model)


def iommu_group(host: Files, device_id: str) -> str | None:
    address = pci_address(device_id)
    return host.link_name(f"{PCI_DEVICES}/{address}/iommu_group") if _ADDRESS.fullmatch(address) else None
