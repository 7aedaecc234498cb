"""What is free on each NUMA node, and which containers are spread over several."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from dpctl.model.devices import Holder, Resource
from dpctl.model.machine import NumaNode
from dpctl.model.node import NodeState
from dpctl.model.ordering import natural
from dpctl.model.topology import MemoryUse, NodeUse, Placement, Topology

_Nodes = tuple[int, ...]


def topology_of(state: NodeState, resources: Sequence[Resource]) -> Topology:
    hardware = {node.id: node for node in state.machine.nodes} if state.machine else {}
    named = {node for resource in resources for device in resource.devices for node in device.numa or () if node >= 0}
    nodes = [_node_use(state, resources, node, hardware.get(node)) for node in sorted({*hardware, *named})]
    if placeless := _on_node(resources, None):
        nodes.append(NodeUse(None, None, placeless))
    return Topology(tuple(nodes), tuple(_placements(state, resources)))


def _on_node(resources: Iterable[Resource], node: int | None) -> tuple[Resource, ...]:
    def belongs(numa: _Nodes | None) -> bool:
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


def _placements(state: NodeState, resources: Sequence[Resource]) -> Iterable[Placement]:
    node_of_cpu = {cpu: node.id for node in state.machine.nodes for cpu in node.cpus} if state.machine else {}
    # Each device, as the nodes that it is local to.
    devices: dict[Holder, dict[str, list[_Nodes]]] = defaultdict(lambda: defaultdict(list))
    for resource in resources:
        for device in resource.devices:
            if nodes := tuple(node for node in device.numa or () if node >= 0):
                for holder in device.holders or ():
                    devices[holder][resource.label].append(nodes)
    pinnings = {pinning.holder: pinning for pinning in state.pinnings if pinning.holder.pod_uid != ""}
    for holder in sorted({*devices, *pinnings}, key=lambda h: (h.namespace or "", natural(h.pod or ""), h.container)):
        pinning = pinnings.get(holder)
        cpus = _union([node_of_cpu[cpu]] for cpu in pinning.cpus if cpu in node_of_cpu) if pinning else ()
        memory = _union(block.numa for block in pinning.memory if block.size) if pinning else ()
        by_resource = {name: _union(nodes) for name, nodes in devices[holder].items()}
        aligned = _is_aligned([*filter(None, (cpus, memory))], list(devices[holder].values()))
        yield Placement(holder, tuple(by_resource.items()), cpus or None, memory or None, aligned)


def _is_aligned(pinned: list[_Nodes], resources: list[list[_Nodes]]) -> bool:
    """Whether CPUs, memory and each resource are on the same nodes. A device on two counts as being on either."""
    if pinned:
        home = set(pinned[0])
        if any(set(nodes) != home for nodes in pinned):
            return False
    else:
        everywhere = [set(nodes) for devices in resources for nodes in devices]
        if not everywhere or set.intersection(*everywhere):
            return True
        home = set.union(*everywhere)
    local = all(not home.isdisjoint(nodes) for devices in resources for nodes in devices)
    return local and all(home <= set(_union(devices)) for devices in resources)


def _union(groups: Iterable[Collection[int]]) -> _Nodes:
    return tuple(sorted({node for group in groups for node in group}))
