"""NUMA nodes, CPUs and the version of cgroups, from sysfs."""

import re

from dpctl.capture import Capture
from dpctl.errors import NotFound, Unreadable
from dpctl.files import Files, names_if_any, text_if_readable
from dpctl.model.machine import Cpu, HugePages, Machine, NumaNode
from dpctl.model.ordering import parse_ranges
from dpctl.reading.source import from_files, public

CGROUPS = "/sys/fs/cgroup"
_NODES = "/sys/devices/system/node"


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
    sizes = [int(m[1]) for name in names_if_any(host, folder) if (m := re.fullmatch(r"hugepages-([0-9]+)kB", name))]
    pools = []
    for kib in sorted(sizes):
        total, free = (int(host.text(f"{folder}/hugepages-{kib}kB/{name}_hugepages") or 0) for name in ("nr", "free"))
        shift, unit = next((s, u) for s, u in ((20, "Gi"), (10, "Mi"), (0, "Ki")) if kib % (1 << s) == 0)
        pools.append(HugePages(f"hugepages-{kib >> shift}{unit}", total * kib << 10, free * kib << 10))
    return tuple(pools)


def read_cpus(host: Files, capture: Capture) -> tuple[Cpu, ...]:
    machine = capture[MACHINE].required()
    cpus = []
    cores: dict[tuple[int, int, int], int] = {}
    caches: dict[int, int | None] = {}
    sizes = {node.id: len(node.cpus) for node in machine.nodes}
    for cpu, node in sorted((cpu, each.id) for each in machine.nodes for cpu in each.cpus):
        folder = f"/sys/devices/system/cpu/cpu{cpu}/topology"
        try:
            socket, core = (int(host.text(f"{folder}/{name}") or "") for name in ("physical_package_id", "core_id"))
        except ValueError:
            raise Unreadable(f"{folder} does not give the CPU's core and socket", "Check --host-root.") from None
        first = cores.setdefault((node, socket, core), cpu)
        if first == cpu:
            caches[cpu] = _own_cache(host, cpu, sizes[node])
        cpus.append(Cpu(cpu, first, socket, node, socket if (cache := caches[first]) is None else cache))
    return tuple(cpus)


def _own_cache(host: Files, cpu: int, node_size: int) -> int | None:
    folder = f"/sys/devices/system/cpu/cpu{cpu}/cache/index3"
    try:
        sharers = int((text_if_readable(host, f"{folder}/shared_cpu_map") or "").replace(",", ""), 16).bit_count()
        return None if sharers == node_size else int(text_if_readable(host, f"{folder}/id") or "")
    except ValueError:
        return None


def read_cgroup_version(files: Files) -> int:
    """As the kubelet counts: a host with both has version 1."""
    if files.text(f"{CGROUPS}/cgroup.controllers") is not None:
        return 2
    if "memory" in files.names_in(CGROUPS):
        return 1
    raise Unreadable(f"{CGROUPS} shows no cgroups", "Mount the host's there.")


MACHINE = from_files("machine", lambda files, _: read_machine(files), steady=True, redact=public)
CPUS = from_files("cpus", read_cpus, after=[MACHINE], steady=True, redact=public)
CGROUP_VERSION = from_files("cgroup-version", lambda files, _: read_cgroup_version(files), steady=True, redact=public)
