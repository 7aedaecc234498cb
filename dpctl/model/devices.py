"""Devices, their holders and the resources they belong to."""

import posixpath
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple, TypeAlias

from dpctl.model.dra import DraDriver
from dpctl.model.frozen import frozen

# None: no topology, or not known. Empty: a topology with no nodes, which the kubelet treats differently.
Numa: TypeAlias = tuple[int, ...] | None


class Health(StrEnum):
    HEALTHY = "Healthy"
    UNHEALTHY = "Unhealthy"
    UNKNOWN = "Unknown"


@frozen
class Holder:
    """A container that has been given a device. What no source tells is None, or for `container` empty."""

    namespace: str | None
    pod: str | None
    pod_uid: str | None
    container: str
    init: bool | None = False

    @property
    def pod_label(self) -> str:
        return f"{self.namespace}/{self.pod}" if self.pod else f"uid:{self.pod_uid}"

    def is_same(self, other: "Holder") -> bool:
        """Sources reveal a pod's name and its UID at different times, so compare what both have."""
        if self.container != other.container:
            return False
        if self.pod_uid and other.pod_uid:
            return self.pod_uid == other.pod_uid
        return (self.namespace, self.pod) == (other.namespace, other.pod)


# The two device types are tuples because a node can have tens of thousands of each.
class ListedDevice(NamedTuple):
    """A device exactly as its plugin listed it."""

    id: str
    health: str
    numa: Numa


class Device(NamedTuple):
    """A device as all sources together describe it. `holders` is None when nothing can tell."""

    resource: str | None
    id: str
    health: Health
    numa: Numa
    holders: tuple[Holder, ...] | None

    @property
    def available(self) -> bool:
        return self.health is Health.HEALTHY and not self.holders


@frozen
class Resource:
    """The devices of one extended resource, or of one DRA driver. A count that no source can give is None."""

    name: str | None
    devices: tuple[Device, ...]
    socket: str | None = None
    # Whether the kubelet is connected to this resource's plugin.
    connected: bool | None = None
    # Whether `devices` is the plugin's own list rather than the kubelet's view.
    direct: bool = False
    capacity: int | None = None
    health_known: bool = True
    holders_known: bool = True
    dra: DraDriver | None = None

    @property
    def is_dra(self) -> bool:
        return self.dra is not None

    def is_free(self, device: Device) -> bool:
        return bool(self.dra.about(device.id).is_free) if self.dra else device.available

    def is_held(self, device: Device) -> bool:
        """A claim holds its devices even while no pod uses it."""
        return bool(device.holders or (self.dra and self.dra.about(device.id).claims))

    @property
    def label(self) -> str:
        return resource_label(self.name, self.socket)

    @cached_property
    def allocatable(self) -> int | None:
        if self.dra:
            offered = (self.dra.about(device.id).is_offered for device in self.devices)
            return sum(map(bool, offered)) if self.dra.is_complete else None
        return [d.health for d in self.devices].count(Health.HEALTHY) if self.health_known else None

    @property
    def unhealthy(self) -> int | None:
        """Idle ones too. Devices whose plugin is away are not known to be unhealthy."""
        if self.capacity is None or not (self.direct or self.connected) or (allocatable := self.allocatable) is None:
            return None
        return self.capacity - allocatable

    @property
    def allocated(self) -> int | None:
        return len(self._held) if self.holders_known else None

    @property
    def available(self) -> int | None:
        if self.dra:
            return sum(map(self.is_free, self.devices)) if self.dra.knows_free else None
        if self.allocatable is None or not self.holders_known:
            return None
        return self.allocatable - sum(d.health is Health.HEALTHY for d in self._held)

    @cached_property
    def _held(self) -> list[Device]:
        return list(filter(self.is_held, self.devices)) if self.dra else [d for d in self.devices if d.holders]


def resource_label(name: str | None, socket: str | None) -> str:
    """The name, or the socket's for a plugin whose resource could not be inferred."""
    return name or f"<{posixpath.basename(socket or 'unknown')}>"


def resource_matches(name: str | None, wanted: str) -> bool:
    """`wanted` is a full resource name, or the part after the slash."""
    return name is not None and wanted in (name, name.partition("/")[2])
