"""The kubelet itself: whether it runs, its version and its policies."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from dpctl.model.pods import MemoryBlock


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


@dataclass(frozen=True)
class KubeletConfig:
    """The settings that dpctl uses, with the kubelet's defaults."""

    topology_policy: str = "none"
    topology_scope: str = "container"
    cpu_policy: str = "none"
    memory_policy: str = "None"
    pod_logs_dir: str = "/var/log/pods"
    # Those that are on.
    cpu_options: tuple[str, ...] = ()
    reserved_cpus: tuple[int, ...] = ()
    # How many the kubelet picks itself, if `reserved_cpus` names none.
    reserved_cpu_count: int = 0
    reserved_memory: tuple[MemoryBlock, ...] = ()
    feature_gates: tuple[tuple[str, bool], ...] = ()
    # The keys that a file or a flag gave; the rest are defaults.
    stated: frozenset[str] = field(default=frozenset(), compare=False)

    def has_cpu_option(self, name: str) -> bool:
        return name in self.cpu_options


@dataclass(frozen=True)
class Kubelet:
    state: KubeletState
    root: str | None = None
    pid: int | None = None
    version: Version | None = None
    config: KubeletConfig | None = None
