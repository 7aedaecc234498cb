"""The cluster of --demo: a few simulated nodes, each with another fault."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from dpctl.actions.snapshot import take_snapshot
from dpctl.errors import NotFound
from dpctl.fleet.gather import Fleet, NodeSnapshot
from dpctl.model.cluster import NodeObject
from dpctl.model.wording import some
from dpctl.settings import Settings
from dpctl.sim.demo import demo_node
from dpctl.sim.gpu_node import CAPACITY
from dpctl.sim.scenarios import Scenario

_NODES = {
    "gpu1": Scenario.HEALTHY,
    "gpu2": Scenario.HELD_FAULT,
    "gpu3": Scenario.IDLE_FAULT,
    "gpu4": Scenario.DEAD_PLUGIN,
}


def demo_fleet(names: Sequence[str], settings: Settings) -> Fleet:
    if missing := [name for name in names if name not in _NODES]:
        raise NotFound(f"the demo has no node {some(missing)}", f"It has {some(_NODES)}.")
    nodes, snapshots = [], {}
    for name in names or _NODES:
        with demo_node(settings, _NODES[name]) as own:
            taken = asyncio.run(take_snapshot(replace(own, node_name=name)))
        allocatable = {each.label: each.allocatable or 0 for each in taken.state.resources}
        nodes.append(NodeObject(name, str(own.kubelet_version), True, False, {}, (), CAPACITY, allocatable))
        snapshots[name] = taken.data

    async def take(node: NodeObject, *_: object) -> NodeSnapshot:
        return NodeSnapshot(snapshots[node.name])

    return Fleet(nodes, take)
