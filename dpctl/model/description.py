"""All that is known of one physical device, or of one pod."""

from collections.abc import Mapping
from dataclasses import field

from dpctl.errors import DpctlError
from dpctl.model.access import ContainerState
from dpctl.model.devices import Device
from dpctl.model.dra import DraDriver
from dpctl.model.events import Event
from dpctl.model.findings import Diagnosis
from dpctl.model.fit import Fit
from dpctl.model.frozen import frozen
from dpctl.model.hardware import Physical
from dpctl.model.node import NodeState
from dpctl.model.pcie import Link, Nearest, Seat
from dpctl.model.plugins import Plugin
from dpctl.model.pod_status import PodStatus
from dpctl.model.runtime import ContainerEnd, ContainerLog
from dpctl.model.topology import Placement


@frozen
class Offer:
    """What one resource makes of the device."""

    resource: str | None
    # As `list` shows them.
    entries: tuple[Device, ...]
    plugins: tuple[Plugin, ...]
    # The IDs among them that the kubelet counts as healthy; None if it cannot tell.
    counted: frozenset[str] | None
    # Whether the entries' health is the plugin's own word.
    direct: bool
    dra: DraDriver | None = None


@frozen
class Place:
    seat: Seat | None
    link: Link | None
    nearest: Nearest | None
    # Whether the tree hides the real layout, as a cloud guest's does.
    is_flat: bool


@frozen
class DeviceDescription:
    state: NodeState
    device: Physical
    place: Place
    offers: tuple[Offer, ...]
    # Its faults, the oldest first; None if the kernel log could not be read.
    events: tuple[Event, ...] | None
    # Only what concerns this device.
    diagnosis: Diagnosis
    # By names such as "serial", what a vendor asks for.
    identity: Mapping[str, str] = field(default_factory=dict)
    # By name, its counts of errors that were read.
    counters: Mapping[str, int] = field(default_factory=dict)
    # Whether all that is known comes from a saved kernel log.
    is_from_a_log: bool = False


@frozen
class PodDescription:
    state: NodeState
    namespace: str
    name: str
    uid: str | None
    containers: tuple[ContainerState, ...]
    # Only what concerns this pod.
    diagnosis: Diagnosis
    # None without the API server.
    status: PodStatus | None = None
    # For a pod that has no node or was rejected: how it would fare on this node now, or why that is unknown.
    fit: Fit | None = None
    fit_error: DpctlError | None = None
    # What the API server was asked for and did not give.
    api_gaps: tuple[str, ...] = ()
    # By container, how it last ended.
    exits: Mapping[str, ContainerEnd] = field(default_factory=dict)
    # By container. None if they were not read, as from a snapshot.
    logs: Mapping[str, ContainerLog] | None = None
    # The faults of its devices in its life, the oldest first. None if the kernel log could not be read.
    events: tuple[Event, ...] | None = ()
    # Whether the kubelet has forgotten its devices, so that those are the faults of any that it may have held.
    is_grant_forgotten: bool = False
    # Its containers' NUMA nodes, as `topology` has them.
    placements: tuple[Placement, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.namespace}/{self.name}"
