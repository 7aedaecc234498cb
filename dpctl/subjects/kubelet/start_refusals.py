"""The device, CPU, memory and topology settings with which a kubelet will not start."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from dpctl.admission.rules import NEWEST, Rules
from dpctl.checkpoint.problems import Target
from dpctl.model.kubelet import KubeletConfig
from dpctl.model.machine import Machine
from dpctl.model.ordering import format_ranges
from dpctl.model.quantity import parse_quantity


class StartRefusal(NamedTuple):
    reason: str
    fix: str


# Each with the minor release in which it came, and the one from which it needs no feature gate.
_CPU_OPTIONS = {
    "full-pcpus-only": (22, 23),
    "distribute-cpus-across-numa": (23, 33),
    "align-by-socket": (25, None),
    "distribute-cpus-across-cores": (31, None),
    "strict-cpu-reservation": (32, 33),
    "prefer-align-cpus-by-uncorecache": (32, 34),
}
_ALPHA_CPU_OPTIONS = "CPUManagerPolicyAlphaOptions"
_TOPOLOGY_OPTIONS = ("prefer-closest-numa-nodes", "max-allowable-numa-nodes")
# Each with the minor release from which it cannot be turned off, and the one from which it may not be named.
_RETIRED_GATES = {
    "DevicePlugins": (26, 28),
    "CPUManager": (26, 33),
    "TopologyManager": (27, 29),
    "KubeletPodResources": (28, 30),
    "KubeletPodResourcesGetAllocatable": (28, 30),
    "MemoryManager": (32, None),
}


def objections(target: Target, cgroup_version: int | None) -> list[StartRefusal]:
    """What rests on a version or a machine that is not known is left out."""
    config = target.config
    if config is None:
        return []
    found = [*_cpus(config, target.machine), *_cpu_options(config, target), *_topology(config, target)]
    found += [*_reserved_memory(config, target.machine), *_gates(config, target)]
    if cgroup_version == 1 and minds_cgroup_v1(target):
        reason = f"the host has cgroup v1, which kubelet {target.version} refuses under failCgroupV1"
        found.append(StartRefusal(reason, "Boot the node with cgroup v2, or set failCgroupV1: false."))
    return found


def minds_cgroup_v1(target: Target) -> bool:
    stated = target.config.refuses_cgroup_v1 if target.config else None
    return target.since(35) if stated is None else stated and target.since(31)


def _cpus(config: KubeletConfig, machine: Machine | None) -> Iterator[StartRefusal]:
    if config.cpu_policy == "static" and not (config.reserved_cpus or config.reserved_cpu_quantity):
        fix = "Set reservedSystemCPUs, or cpu in kubeReserved or systemReserved."
        yield StartRefusal("the static CPU policy needs reserved CPUs, and none are", fix)
    if machine and (absent := set(config.reserved_cpus) - machine.cpus):
        reason = f"reservedSystemCPUs names CPUs {format_ranges(absent)}, which are not online"
        yield StartRefusal(reason, f"Choose among {format_ranges(machine.cpus)}.")


def _cpu_options(config: KubeletConfig, target: Target) -> Iterator[StartRefusal]:
    # The table is no guide to later releases.
    is_covered = target.version is not None and target.version[:2] <= NEWEST[:2]
    for name in config.cpu_option_names:
        came, ungated = _CPU_OPTIONS.get(name, (None, None))
        if config.cpu_policy != "static":
            yield StartRefusal(f"the CPU option {name} needs the static CPU policy", "Remove it, or set that policy.")
        elif not is_covered:
            continue
        elif came is None or target.before(came):
            yield StartRefusal(f"kubelet {target.version} has no CPU option {name}", "Correct it or remove it.")
        elif (ungated is None or target.before(ungated)) and not dict(config.feature_gates).get(_ALPHA_CPU_OPTIONS):
            reason = f"the CPU option {name} is alpha in kubelet {target.version}"
            yield StartRefusal(reason, f"Turn on the feature gate {_ALPHA_CPU_OPTIONS}, or remove the option.")


def _topology(config: KubeletConfig, target: Target) -> Iterator[StartRefusal]:
    nodes = len(target.machine.nodes) if target.machine else 1
    if reason := Rules(target.version or NEWEST, config).objection(nodes):
        yield StartRefusal(reason, "Change the topology policy, or the option.")
    if config.topology_policy == "none" or not target.since(28):
        return
    for name, value in config.topology_options:
        if name not in _TOPOLOGY_OPTIONS and target.before(NEWEST.minor + 1):
            yield StartRefusal(f"kubelet {target.version} has no topology option {name}", "Correct it or remove it.")
        elif name == "max-allowable-numa-nodes" and not (value.isdecimal() and len(value) < 9 and int(value) >= 8):
            yield StartRefusal(f"max-allowable-numa-nodes is {value[:20]}, and must be at least 8", "Raise it.")


def _reserved_memory(config: KubeletConfig, machine: Machine | None) -> Iterator[StartRefusal]:
    if config.memory_policy != "Static":
        return
    totals: Counter[str] = Counter()
    for block in config.reserved_memory:
        totals[block.type] += block.size
        if machine and block.numa[0] not in {node.id for node in machine.nodes}:
            reason = f"reservedMemory names NUMA node {block.numa[0]}, which this machine lacks"
            yield StartRefusal(reason, "Move it to a node that `dpctl topology` shows.")
    needed = _memory_kept_back(config)
    sum_of = "the memory in kubeReserved and systemReserved and the hard eviction threshold"
    fix = (
        f"Make reservedMemory add up to {_exactly(needed)}."
        if needed
        else "Reserve memory in kubeReserved, and in reservedMemory."
    )
    if not totals["memory"]:
        yield StartRefusal("the Static memory policy needs reservedMemory, and there is none", fix)
    elif needed is not None and totals["memory"] != needed:
        reason = f"reservedMemory adds up to {_exactly(totals['memory'])}, and {sum_of} to {_exactly(needed)}"
        yield StartRefusal(reason, fix)


def _memory_kept_back(config: KubeletConfig) -> int | None:
    """None for a threshold in percent, unless it is 0: the kubelet's rounding of that is not modelled."""
    with contextlib.suppress(ValueError):
        threshold = parse_quantity(config.eviction_memory.removesuffix("%"))
        if not config.eviction_memory.endswith("%"):
            return config.reserved_memory_bytes + int(threshold)
        if threshold in (0, 100):  # either turns the threshold off
            return config.reserved_memory_bytes
    return None


def _exactly(size: int) -> str:
    return f"{size >> 20}Mi" if size % (1 << 20) == 0 else f"{size} bytes"


def _gates(config: KubeletConfig, target: Target) -> Iterator[StartRefusal]:
    for name, is_on in config.feature_gates:
        if name not in _RETIRED_GATES:
            continue
        locked, removed = _RETIRED_GATES[name]
        if removed and target.since(removed):
            yield StartRefusal(f"kubelet {target.version} no longer has the feature gate {name}", "Remove it.")
        elif not is_on and target.since(locked):
            yield StartRefusal(f"kubelet {target.version} cannot turn {name} off", "Remove that feature gate.")
