"""What a node has left to give, and which pods hold the rest."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import field, replace

from dpctl.admission.cpus import CpuPool
from dpctl.admission.demand import Demand
from dpctl.admission.devices import DevicePool
from dpctl.admission.masks import nodes_of
from dpctl.admission.memory import MemoryPool
from dpctl.admission.pick import Lots, joined
from dpctl.checkpoint.memory import MemoryEntry
from dpctl.checkpoint.memory_ledger import released
from dpctl.model.devices import Holder
from dpctl.model.fit import Need
from dpctl.model.frozen import frozen
from dpctl.model.scheduling import Resident


@frozen
class Tenant:
    """A pod, with what its end would free."""

    # Its `container` is empty.
    pod: Holder
    devices: Mapping[str, Lots] = field(default_factory=dict)
    cpus: frozenset[int] = frozenset()
    memory: tuple[MemoryEntry, ...] = ()
    # In millicores, bytes and devices. Without the API server, the least that what is pinned allows.
    requests: Mapping[str, int] = field(default_factory=dict)
    # As the API server has it.
    resident: Resident | None = None


@frozen
class Stock:
    # The NUMA nodes, as a mask.
    machine: int
    distances: Mapping[int, Mapping[int, int]] = field(default_factory=dict)
    devices: Mapping[str, DevicePool] = field(default_factory=dict)
    # None unless the static policy is on.
    cpus: CpuPool | None = None
    memory: MemoryPool | None = None
    # The node's allocatable millicores and bytes, where known.
    allocatable: Mapping[str, int] = field(default_factory=dict)
    tenants: tuple[Tenant, ...] = ()
    # Whether those two are the API server's, with every pod of the node among the tenants.
    requests_known: bool = False
    # The pods whose requests could not be read, and so are not counted.
    requests_unread: tuple[str, ...] = ()

    @property
    def requested(self) -> Counter[str]:
        total = Counter[str]()
        for tenant in self.tenants:
            total.update(tenant.requests)
        return total

    def without(self, leaving: Iterable[Tenant]) -> "Stock":
        devices, cpus, memory, gone = dict(self.devices), self.cpus, self.memory, set()
        for tenant in leaving:
            gone.add(id(tenant))
            for name, lots in tenant.devices.items():
                devices[name] = replace(devices[name], free=joined(devices[name].free, lots))
            cpus = cpus and replace(cpus, free=cpus.free | tenant.cpus)
            memory = memory and MemoryPool(released(memory.nodes, tenant.memory))
        staying = tuple(tenant for tenant in self.tenants if id(tenant) not in gone)
        return replace(self, devices=devices, cpus=cpus, memory=memory, tenants=staying)

    def needs(self, demand: Demand) -> tuple[Need, ...]:
        nodes = nodes_of(self.machine)
        needs = [self.devices[name].need(count, nodes) for name, count in demand.devices.items()]
        if self.cpus and demand.cpus:
            needs.append(self.cpus.need(demand.cpus, nodes))
        if self.memory:
            needs += [self.memory.need(kind, size, nodes) for kind, size in demand.memory.items()]
        return tuple(needs)
