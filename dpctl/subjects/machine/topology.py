"""What is free on each NUMA node, and how pods lie across them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from dpctl.admission.devices import minimum_width
from dpctl.model.devices import Holder, Numa, Resource
from dpctl.model.machine import NumaNode
from dpctl.model.node import NodeState, Pinning
from dpctl.model.ordering import natural
from dpctl.model.topology import MemoryUse, NodeUse, Placement, Topology

_Nodes = tuple[int, ...]
# By resource: each held device, as the nodes that it is local to.
_Held = Mapping[str, list[_Nodes]]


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


def placements(state: NodeState) -> Iterator[Placement]:
    node_of_cpu = {cpu: node.id for node in state.machine.nodes for cpu in node.cpus} if state.machine else {}
    held: dict[Holder, dict[str, list[_Nodes]]] = defaultdict(lambda: defaultdict(list))
    for resource in state.resources:
        for device in resource.devices:
            if nodes := tuple(node for node in device.numa or () if node >= 0):
                for holder in device.holders or ():
                    held[holder][resource.label].append(nodes)
    # Kubelet 1.17 pins by container ID, which names no pod.
    pinnings = {pinning.holder: pinning for pinning in state.pinnings if pinning.holder.pod_uid != ""}
    running = {each.holder: each.running for each in state.containers or () if each.running}
    for holder in sorted({*held, *pinnings}, key=lambda h: (h.namespace or "", natural(h.pod or ""), h.container)):
        pinning = pinnings.get(holder, Pinning(holder))
        cpus = _union([node_of_cpu[cpu]] for cpu in pinning.cpus if cpu in node_of_cpu)
        memory = _union(block.numa for block in pinning.memory if block.size)
        if real := running.get(holder):
            cpus = _real_nodes(_union([node_of_cpu[c]] for c in real.cpus or () if c in node_of_cpu), cpus, state)
            memory = _real_nodes(real.memory_nodes or (), memory, state)
        devices = tuple((name, _union(nodes)) for name, nodes in held[holder].items())
        width = _shared_width([nodes for nodes in (cpus, memory) if nodes], held[holder])
        aligned = width is not None and (width <= 1 or width <= _width_needed(state, pinning, held[holder]))
        yield Placement(holder, devices, cpus or None, memory or None, aligned)


def _real_nodes(real: _Nodes, recorded: _Nodes, state: NodeState) -> _Nodes:
    """What its cpuset says, if that can be read. One that the kubelet did not pin counts only if it is confined."""
    is_confined = state.machine is not None and len(real) < sum(bool(node.cpus) for node in state.machine.nodes)
    return real if real and (recorded or is_confined) else recorded


def _shared_width(pinned: list[_Nodes], held: _Held) -> int | None:
    """How many nodes all parts are on, or None if they differ. A device on two nodes counts as on either."""
    each_device = [set(nodes) for devices in held.values() for nodes in devices]
    if not pinned and (not each_device or set.intersection(*each_device)):
        return 1
    home = set(pinned[0]) if pinned else set.union(*each_device)
    same = all(set(nodes) == home for nodes in pinned) and all(home & nodes for nodes in each_device)
    return len(home) if same and all(home <= set(_union(devices)) for devices in held.values()) else None


def _width_needed(state: NodeState, pinning: Pinning, held: _Held) -> int:
    """A container that is too large for one node is not misaligned for spanning several."""
    nodes = state.machine.nodes if state.machine else ()
    memory = sum(block.size for block in pinning.memory)
    return max(
        _fewest([len(node.cpus) for node in nodes], len(pinning.cpus)),
        _fewest([node.memory_bytes or 0 for node in nodes], memory),
        *(minimum_width(r.devices, len(held[r.label])) for r in state.resources if r.label in held),
    )


def _fewest(sizes: list[int], wanted: int) -> int:
    return 1 + sum(total < wanted for total in accumulate(sorted(sizes, reverse=True)))


def _union(groups: Iterable[Collection[int]]) -> _Nodes:
    return tuple(sorted({node for group in groups for node in group}))
