"""Which containers have their devices, CPUs and memory on different NUMA nodes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import accumulate

from dpctl.admission.devices import minimum_width
from dpctl.model.devices import Holder
from dpctl.model.node import NodeState, Pinning
from dpctl.model.ordering import natural
from dpctl.model.topology import Placement

_Nodes = tuple[int, ...]
# By resource: each held device, as the nodes that it is local to.
_Held = Mapping[str, list[_Nodes]]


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
