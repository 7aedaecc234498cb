"""A node's resources, by NUMA node."""

from dpctl.model.devices import Holder, Resource
from dpctl.model.frozen import frozen
from dpctl.model.machine import NumaNode


@frozen
class MemoryUse:
    """In bytes. The first two are the kernel's; the others the kubelet's, under its Static memory policy."""

    type: str
    total: int | None
    unused: int | None
    allocatable: int | None = None
    available: int | None = None


@frozen
class NodeUse:
    # None gathers the devices that are on no node.
    id: int | None
    hardware: NumaNode | None
    # Each with only the devices that are here.
    resources: tuple[Resource, ...]
    pinnable_cpus: tuple[int, ...] | None = None
    pinned_cpus: tuple[int, ...] = ()
    memory: tuple[MemoryUse, ...] = ()

    @property
    def free_cpus(self) -> tuple[int, ...] | None:
        return None if self.pinnable_cpus is None else tuple(c for c in self.pinnable_cpus if c not in self.pinned_cpus)


@frozen
class Placement:
    """The NUMA nodes of one container's parts. None: not pinned."""

    holder: Holder
    devices: tuple[tuple[str, tuple[int, ...]], ...]
    cpus: tuple[int, ...] | None
    memory: tuple[int, ...] | None
    aligned: bool


@frozen
class Topology:
    nodes: tuple[NodeUse, ...]
    placements: tuple[Placement, ...]
