"""The kubelet itself: whether it runs, its version and its policies."""

import re
from collections.abc import Mapping
from dataclasses import field
from enum import StrEnum
from fractions import Fraction
from typing import NamedTuple

from dpctl.errors import DpctlError
from dpctl.model.frozen import frozen
from dpctl.model.pods import MemoryBlock

# The first of each is the default.
TOPOLOGY_POLICIES = ("none", "best-effort", "restricted", "single-numa-node")
TOPOLOGY_SCOPES = ("container", "pod")


class Version(NamedTuple):
    major: int
    minor: int
    patch: int | None = None

    @classmethod
    def find(cls, text: str) -> "Version | None":
        """The first version in text such as "Kubernetes v1.34.3-eks-1"."""
        match = re.search(r"(?<![0-9.])(1)\.([0-9]{1,3})(?:\.([0-9]{1,3}))?", text)
        return cls(int(match[1]), int(match[2]), int(match[3]) if match[3] else None) if match else None

    def before(self, major: int, minor: int) -> bool:
        return (self.major, self.minor) < (major, minor)

    def __str__(self) -> str:
        return ".".join(str(part) for part in self if part is not None)


class KubeletState(StrEnum):
    UP = "up"
    UNRESPONSIVE = "unresponsive"
    DOWN = "down"  # it has left a socket or a checkpoint
    ABSENT = "absent"
    UNKNOWN = "unknown"  # its sockets may not be opened


@frozen
class KubeletConfig:
    """The settings that dpctl uses, with the kubelet's defaults."""

    topology_policy: str = "none"
    topology_scope: str = "container"
    cpu_policy: str = "none"
    memory_policy: str = "None"
    pod_logs_dir: str = "/var/log/pods"
    topology_options: tuple[tuple[str, str], ...] = ()
    prefers_closest_nodes: bool = False
    # Those that are on.
    cpu_options: tuple[str, ...] = ()
    reserved_cpus: tuple[int, ...] = ()
    # The sums of kubeReserved and systemReserved. The CPUs count only if `reserved_cpus` names none.
    reserved_cpu_quantity: Fraction = Fraction()
    reserved_memory_bytes: int = 0
    # The hard eviction threshold: a quantity or a percentage.
    eviction_memory: str = "100Mi"
    reserved_memory: tuple[MemoryBlock, ...] = ()
    feature_gates: tuple[tuple[str, bool], ...] = ()
    # By key, what a file or a flag gave; the rest are defaults.
    stated: Mapping[str, object] = field(default_factory=dict, compare=False, repr=False)
    # When the newest of its files was written.
    modified: float | None = field(default=None, compare=False)
    # Whether they are on or off.
    cpu_option_names: tuple[str, ...] = ()
    # None if it is left to the default, which depends on the release.
    refuses_cgroup_v1: bool | None = None
    # Whether all of the kubelet's flags were seen, or the user has vouched for the configuration by naming it.
    flags_known: bool = field(default=False, compare=False)
    # Why this may be only a part of the configuration.
    gaps: tuple[str, ...] = field(default=(), compare=False)
    # The settings of a file that the user named which the node's own drop-ins or flags replace.
    overridden: tuple[str, ...] = field(default=(), compare=False)
    # Empty if it is left to the default.
    runtime_endpoint: str = field(default="", compare=False)

    def has_cpu_option(self, name: str) -> bool:
        return name in self.cpu_options


@frozen
class Kubelet:
    state: KubeletState
    root: str | None = None
    pid: int | None = None
    version: Version | None = None
    config: KubeletConfig | None = None


@frozen
class KubeletStatus:
    state: KubeletState
    # When it made its registration socket, and when it last wrote its checkpoint.
    started: float | None = None
    checkpoint_written: float | None = None


@frozen
class LoggedPod:
    """From the name of a pod's log folder, the only place on a node that pairs a UID with a name."""

    namespace: str
    name: str
    modified: float


@frozen
class StartFacts:
    """What bears on the kubelet's next start."""

    # False for a folder that was copied from another machine.
    on_node: bool
    running: bool
    # Of the installed binary, which after an upgrade is not the running one's.
    version: Version | None


@frozen
class Registration:
    """Whether plugins can reach the kubelet's registration socket."""

    refusal: DpctlError | None = None
    # A kubelet process that has that socket only in its own mount namespace.
    hidden_kubelet: int | None = None
