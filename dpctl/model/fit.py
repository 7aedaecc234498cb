"""Whether the kubelet would admit a pod, and why."""

from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import NamedTuple, TypeAlias, TypeVar

from dpctl.errors import DpctlError
from dpctl.model.claim_fit import RequestFit
from dpctl.model.devices import Holder
from dpctl.model.findings import Finding
from dpctl.model.frozen import frozen
from dpctl.model.kubelet import KubeletConfig, Version
from dpctl.model.podspec import PodSpec, Role, is_memory
from dpctl.model.quantity import format_bytes

_T = TypeVar("_T")
Nodes: TypeAlias = tuple[int, ...]
# The reason where only the scheduler refuses, and the finding that says why claims got no verdict.
UNSCHEDULABLE, CLAIMS_UNDECIDED = "Unschedulable", "claims-undecided"
# The findings for what else the scheduler weighs and dpctl cannot, and for a pod that would push others out.
SCHEDULING_UNDECIDED, WOULD_PREEMPT = "scheduling-undecided", "would-preempt"
# A node's room is counted up to this many copies of a pod.
MOST_COPIES = 64


class Verdict(StrEnum):
    ADMIT = "admit"
    REJECT = "reject"
    DEPENDS = "depends"


@frozen
class DeviceGrant:
    resource: str
    # One pick that the kubelet could make.
    ids: tuple[str, ...]
    # What settles the IDs: only-choice, plugin-preference or arbitrary.
    chosen_by: str
    # The nodes that the devices can be on. With `forced`, every pick is on exactly these.
    numa: Nodes
    forced: bool
    # The IDs in trouble that this pick, or another just as likely, has.
    troubled: tuple[str, ...] = ()


@frozen
class Grant:
    """What one container is given."""

    # The nodes that the topology manager aligns it to; None if it aligns nothing.
    numa: Nodes | None
    # False if best-effort settles for more nodes, or others, than the resources ask for.
    preferred: bool
    cpus: tuple[int, ...]
    cpu_numa: Nodes
    memory_numa: Nodes
    devices: tuple[DeviceGrant, ...]


@frozen
class ContainerFit:
    name: str
    role: Role
    # One for each way in which the pod can be admitted. The first of every container belong together.
    grants: tuple[Grant, ...] = ()
    # False if there were too many ways to follow, so that `grants` has just an example.
    exhaustive: bool = True

    def certain(self, part: Callable[[Grant], _T]) -> _T | None:
        """That part of its grant, unless an arbitrary pick can change it."""
        values = {part(grant) for grant in self.grants}
        return values.pop() if len(values) == 1 and self.exhaustive else None


@frozen
class Need:
    """A demand beside what was left for it. A device on two nodes is free on each."""

    resource: str
    amount: int
    free: int
    free_by_node: Mapping[int, int]


@frozen
class HintList:
    """The sets of nodes that could serve one resource. Both are None if it has no preference."""

    resource: str
    preferred: tuple[Nodes, ...] | None
    # Also None if the machine has too many to list.
    others: tuple[Nodes, ...] | None


@frozen
class Merge:
    # None in pod scope.
    container: str | None
    hints: tuple[HintList, ...]
    # None if the policy rejects.
    numa: Nodes | None
    preferred: bool


@frozen
class FinishPods:
    # Each names a pod; its `container` is empty.
    pods: tuple[Holder, ...]
    # False if there were too many combinations to rule out a smaller set.
    fewest: bool


@frozen
class RequestLess:
    # The most that any one container may ask for.
    limits: Mapping[str, int]


@frozen
class ChangePolicy:
    policy: str
    scope: str


Remedy: TypeAlias = FinishPods | RequestLess | ChangePolicy


class SchedulerRefusal(NamedTuple):
    # The scheduler's words, and dpctl's.
    message: str
    cause: str

    @property
    def is_of_an_amount(self) -> bool:
        return self.message.startswith(("Insufficient", "Too many pods"))


@frozen
class PodFit:
    pod: PodSpec
    qos: str
    verdict: Verdict
    containers: tuple[ContainerFit, ...]
    # The kubelet's words, and dpctl's. With DEPENDS, those of the pick that fails.
    # Where only the scheduler refuses, they are its words. A verdict that depends on DRA has only a cause.
    reason: str | None = None
    message: str | None = None
    cause: str | None = None
    needs: tuple[Need, ...] = ()
    merges: tuple[Merge, ...] = ()
    # Each gave ADMIT, and no stall, when it was tried alone.
    remedies: tuple[Remedy, ...] = ()
    # What the answer assumes or leaves out.
    findings: tuple[Finding, ...] = ()
    # What keeps it from running whatever the verdict. Without the Node object, None stands for none.
    obstacles: tuple[str, ...] | None = None
    # "scheduler" if the pod would stay Pending, "kubelet" if it would be sent here and fail. None if neither
    # refuses, or if the API server was not there to tell which comes first.
    refused_by: str | None = None
    # Why the scheduler would not send it here. None without the API server's pods.
    scheduler: tuple[SchedulerRefusal, ...] | None = None
    claims: tuple[RequestFit, ...] = ()
    # One for each link that is broken below its devices, and for each device in trouble that it could be given.
    troubles: tuple[Finding, ...] = ()
    # For a pod that would be admitted: what could not be read, and could change that.
    unread: tuple[DpctlError, ...] = ()
    # The pods that the scheduler would delete for it. Each `container` is empty.
    preempts: tuple[Holder, ...] = ()
    # How many such pods the node would take, up to MOST_COPIES or its replicas. None if that cannot be told.
    copies: int | None = None

    @property
    def outlook(self) -> Verdict:
        """The verdict with the obstacles and devices' troubles counted, and what could not be read."""
        if self.obstacles:
            return Verdict.REJECT
        return Verdict.DEPENDS if (self.troubles or self.unread) and self.verdict is Verdict.ADMIT else self.verdict

    @property
    def has_too_little_room(self) -> bool:
        """Whether the node is not known to take all its replicas."""
        return self.pod.replicas > 1 and (self.copies or 0) < self.pod.replicas

    @property
    def would_run(self) -> bool:
        return self.outlook is Verdict.ADMIT


@frozen
class Fit:
    """Each pod is judged alone, under this version and configuration."""

    version: Version
    config: KubeletConfig
    pods: tuple[PodFit, ...]
    findings: tuple[Finding, ...] = ()
    # For each pod that is over a limit.
    unanswered: tuple[DpctlError, ...] = ()


def format_amount(resource: str, amount: int) -> str:
    return format_bytes(amount) if is_memory(resource) else str(amount)
