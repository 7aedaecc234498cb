"""The parts of a pod's manifest that its admission depends on, after the API server's defaulting."""

from collections.abc import Mapping
from dataclasses import field, replace
from enum import StrEnum
from fractions import Fraction
from typing import TypeAlias

from dpctl.errors import DpctlError
from dpctl.model.claim_spec import DeviceClass, PodClaim
from dpctl.model.cluster import NodeChoice
from dpctl.model.frozen import frozen
from dpctl.model.scheduling import Scheduling

Quantities: TypeAlias = Mapping[str, Fraction]


class Role(StrEnum):
    INIT = "init"
    SIDECAR = "sidecar"
    APP = "app"


@frozen
class ContainerSpec:
    name: str
    role: Role = Role.APP
    requests: Quantities = field(default_factory=dict)
    limits: Quantities = field(default_factory=dict)
    # None for a value that comes from elsewhere.
    env: Mapping[str, str | None] = field(default_factory=dict)
    has_env_from: bool = False
    mount_paths: tuple[str, ...] = ()
    device_paths: tuple[str, ...] = ()
    # Memory as it is spelled, where that is like 1.5Gi, which the API server rewrites as 1536Mi.
    uneven_sizes: tuple[str, ...] = ()


@frozen
class ManifestNote:
    """Something that was assumed in reading a manifest, or that its author may not have meant."""

    code: str
    where: str
    message: str
    fix: str = ""
    is_warning: bool = True


@frozen
class PodSpec:
    name: str
    # In the order of admission: init containers and sidecars first.
    containers: tuple[ContainerSpec, ...]
    namespace: str | None = None
    # Of the object that holds the template; None for a pod made from --request.
    kind: str | None = "Pod"
    uid: str | None = None
    # How many run at once.
    replicas: int = 1
    # From spec.resources, with each limit standing in for a missing request.
    own_requests: Quantities = field(default_factory=dict)
    overhead: Quantities = field(default_factory=dict)
    # Whether the kubelet would evict other pods to make room.
    critical: bool = False
    # Only a Node object can answer these.
    choice: NodeChoice = field(default_factory=NodeChoice)
    scheduling: Scheduling = field(default_factory=Scheduling)
    # Fields such as sysctls, which the kubelet checks and dpctl does not.
    other_constraints: tuple[str, ...] = ()
    # On a file's first pod: where that file has a pod or a device request that could not be read, and why not.
    unjudged: tuple[str, ...] = ()
    unjudged_errors: tuple[DpctlError, ...] = ()
    # The first pod also has those that concern its file as a whole.
    notes: tuple[ManifestNote, ...] = ()
    claims: tuple[PodClaim, ...] = ()
    # Those that its manifest defines.
    device_classes: tuple[DeviceClass, ...] = ()

    @property
    def label(self) -> str:
        name = f"{self.namespace}/{self.name}" if self.namespace else self.name
        return name if self.kind in (None, "Pod") else f"{self.kind} {name}"

    @property
    def workload(self) -> str:
        """The label of the object that it is one of the pods of."""
        return replace(self, name=self.name.partition("/")[0]).label

    @property
    def resource_names(self) -> list[str]:
        return list(dict.fromkeys(name for container in self.containers for name in container.requests))


def is_memory(resource: str) -> bool:
    return resource == "memory" or resource.startswith("hugepages-")


def is_extended(resource: str) -> bool:
    """Only such a name can be a plugin's."""
    return "/" in resource and "kubernetes.io/" not in resource


def is_built_in(resource: str) -> bool:
    return resource in ("cpu", "ephemeral-storage") or is_memory(resource)
