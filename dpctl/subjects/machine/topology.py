"""What is free on each NUMA node."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from dpctl.model.devices import Numa, Resource
from dpctl.model.machine import NumaNode
from dpctl.model.node import NodeState
from dpctl.model.topology import MemoryUse, NodeUse, Topology
from dpctl.subjects.machine.alignment import placements


def topology_of(state: NodeState, resources: Sequence[Resource]) -> Topology:
    hardware = {node.id: node for node in state.machine.nodes} if state.machine else {}
    named = {node for resource in resources for device in resource.devices for node in device.numa or () if node >= 0}
    nodes = [_node_use(state, resources, node, hardware.get(node)) for node in sorted({*hardware, *named})]
    if placeless := _on_node(resources, None):
        nodes.append(NodeUse(None, None, placeless))
    return Topology(tuple(nodes), tuple(placements(state)))


def _on_node(resources: Iterable[Resource], node: int | None) -> tuple[Resource, ...]:
    def belongs(numa: Numa) -> bool:
        return max(numa or (-1,)) < 0 if node is None else node in (numa or ())

    parts = (replace(r, devices=tuple(d for d in r.devices if belongs(d.numa)), capacity=None) for r in resources)
    return tuple(part for part in parts if part.devices)


def _node_use(state: NodeState, resources: Sequence[Resource], node: int, hardware: NumaNode | None) -> NodeUse:
    use = NodeUse(node, hardware, _on_node(resources, node))
    if hardware is None:
        return use
    pinned = {cpu for pinning in state.pinnings for cpu in pinning.cpus}
    pinnable = (
        None if state.pinnable_cpus is None else tuple(cpu for cpu in hardware.cpus if cpu in state.pinnable_cpus)
    )
    return replace(
        use,
        pinnable_cpus=pinnable,
        pinned_cpus=tuple(cpu for cpu in hardware.cpus if cpu in pinned),
        memory=tuple(_memory(state, hardware)),
    )


def _memory(state: NodeState, node: NumaNode) -> Iterable[MemoryUse]:
    pools = [("memory", node.memory_bytes, node.free_memory_bytes)]
    pools += [(pages.type, pages.total_bytes, pages.free_bytes) for pages in node.huge_pages]
    left = _unpinned_memory(state)
    for kind, total, unused in pools:
        if state.pinnable_memory is None:
            yield MemoryUse(kind, total, unused)
        else:
            allocatable = sum(b.size for b in state.pinnable_memory if (b.type, b.numa) == (kind, (node.id,)))
            yield MemoryUse(kind, total, unused, allocatable, left[kind, node.id])


def _unpinned_memory(state: NodeState) -> dict[tuple[str, int], int]:
    left: dict[tuple[str, int], int] = defaultdict(int)
    for block in state.pinnable_memory or ():
        for node in block.numa:
            left[block.type, node] += block.size
    # As the kubelet does, a block on several nodes drains them in order.
    for block in (block for pinning in state.pinnings for block in pinning.memory):
        needed = block.size
        for node in block.numa:
            taken = min(needed, left[block.type, node])
            left[block.type, node] -= taken
            needed -= taken
    return left
