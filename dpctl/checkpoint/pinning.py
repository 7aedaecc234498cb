"""What cpu_manager_state and memory_manager_state set aside for containers."""

from collections.abc import Mapping
from dataclasses import dataclass

from dpctl.checkpoint.fields import Field
from dpctl.model.pods import MemoryBlock

CPU_FILE_NAME = "cpu_manager_state"
MEMORY_FILE_NAME = "memory_manager_state"


@dataclass(frozen=True)
class CpuState:
    policy: str
    shared: tuple[int, ...]
    # By pod UID and container. Kubelet 1.17 stores a container ID alone, which leaves the UID empty.
    assignments: Mapping[tuple[str, str], tuple[int, ...]]


@dataclass(frozen=True)
class MemoryState:
    policy: str
    allocatable: tuple[MemoryBlock, ...]
    assignments: Mapping[tuple[str, str], tuple[MemoryBlock, ...]]


def parse_cpu_state(document: Field) -> CpuState:
    assignments = {}
    for key, entry in (document["entries"].by_name() or {}).items():
        if isinstance(entry.value, str):
            assignments["", key] = entry.cpu_set()
        else:
            assignments.update({(key, name): cpus.cpu_set() for name, cpus in (entry.by_name() or {}).items()})
    return CpuState(document["policyName"].string(), document["defaultCpuSet"].cpu_set(), assignments)


def parse_memory_state(document: Field) -> MemoryState:
    allocatable = tuple(
        MemoryBlock(kind, table["allocatable"].integer(), (node,))
        for node, record in sorted((document["machineState"].by_number() or {}).items())
        for kind, table in (record["memoryMap"].by_name() or {}).items()
    )
    assignments = {
        (uid, name): tuple(map(_block, blocks.items() or ()))
        for uid, containers in (document["entries"].by_name() or {}).items()
        for name, blocks in (containers.by_name() or {}).items()
    }
    return MemoryState(document["policyName"].string(), allocatable, assignments)


def _block(block: Field) -> MemoryBlock:
    nodes = sorted(node.integer(signed=True) for node in block["numaAffinity"].items() or ())
    return MemoryBlock(block["type"].string(), block["size"].integer(), tuple(nodes))
