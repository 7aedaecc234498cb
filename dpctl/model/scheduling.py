"""What the scheduler weighs of a pod, beyond its requests and its choice of nodes."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from dpctl.model.cluster import Requirement

# None selects nothing, and an empty one everything.
Selector: TypeAlias = tuple[Requirement, ...] | None
DEFAULT_SCHEDULER = "default-scheduler"


class PodTerm(NamedTuple):
    """Of a required affinity or anti-affinity. With neither kind of namespaces, it is about its own pod's."""

    selector: Selector
    topology_key: str
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector = None


class Spread(NamedTuple):
    selector: Selector
    topology_key: str
    max_skew: int
    min_domains: int
    # Whether only those nodes count that the pod's node affinity selects, and whose taints it tolerates.
    honours_affinity: bool
    honours_taints: bool


class HostPort(NamedTuple):
    port: int
    protocol: str
    # Empty for all.
    address: str

    def clashes_with(self, other: "HostPort") -> bool:
        return self[:2] == other[:2] and (self.address == other.address or "" in (self.address, other.address))


class Scheduling(NamedTuple):
    labels: tuple[tuple[str, str], ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    volume_claims: tuple[str, ...] = ()
    # Whether a volume is made for each pod, from a template.
    makes_volumes: bool = False
    runtime_class: str = ""
    priority_class: str = ""
    # Set by the API server.
    priority: int | None = None
    may_preempt: bool = True
    gates: tuple[str, ...] = ()
    scheduler: str = DEFAULT_SCHEDULER
    # The kinds and names of the objects that are applied with it, and so may not exist yet.
    defined: frozenset[tuple[str, str]] = frozenset()

    @property
    def minds_other_pods(self) -> bool:
        return bool(self.affinity or self.anti_affinity or self.spread)


class Resident(NamedTuple):
    """A pod that has a node, as it bears on those that come later."""

    namespace: str
    labels: Mapping[str, str]
    anti_affinity: tuple[PodTerm, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    priority: int = 0
    is_leaving: bool = False
