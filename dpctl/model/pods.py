"""What the kubelet's pod-resources API reports."""

from dataclasses import dataclass
from typing import NamedTuple

from dpctl.model.devices import Numa


class KubeletDevice(NamedTuple):
    resource: str
    id: str
    numa: Numa


@dataclass(frozen=True)
class MemoryBlock:
    type: str  # "memory" or "hugepages-<size>"
    size: int
    numa: tuple[int, ...]


@dataclass(frozen=True)
class ClaimedDevice:
    """Kubelets before 1.31 report only the CDI names."""

    driver: str | None
    pool: str | None
    device: str | None
    share_id: str | None
    cdi_devices: tuple[str, ...]


@dataclass(frozen=True)
class Claim:
    """A claim made through dynamic resource allocation (DRA)."""

    namespace: str
    name: str
    class_name: str | None
    devices: tuple[ClaimedDevice, ...]


@dataclass(frozen=True)
class Container:
    name: str
    devices: tuple[KubeletDevice, ...] = ()
    cpus: tuple[int, ...] = ()
    memory: tuple[MemoryBlock, ...] = ()
    claims: tuple[Claim, ...] = ()


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    containers: tuple[Container, ...]


@dataclass(frozen=True)
class Allocatable:
    """Everything that the kubelet can hand out, in use or not."""

    devices: tuple[KubeletDevice, ...]
    cpus: tuple[int, ...]
    memory: tuple[MemoryBlock, ...]
