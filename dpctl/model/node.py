"""One reading of a node."""

from collections.abc import Iterable, Mapping
from dataclasses import field, replace

from dpctl.errors import DpctlError
from dpctl.model.access import ContainerState, Use
from dpctl.model.coverage import Coverage
from dpctl.model.devices import Device, Health, Holder, Resource
from dpctl.model.findings import Finding
from dpctl.model.frozen import frozen
from dpctl.model.hardware import Hardware
from dpctl.model.kubelet import Kubelet
from dpctl.model.machine import Machine, PciFunction
from dpctl.model.ordering import natural
from dpctl.model.plugin_pods import PluginPod
from dpctl.model.plugins import Plugin
from dpctl.model.pods import Claim, MemoryBlock


@frozen
class SourceStatus:
    """Something that dpctl tried to read, and why it could not."""

    name: str
    error: DpctlError | None = None

    @property
    def ok(self) -> bool:
        return self.error is None


@frozen
class PodIdentity:
    """The pod behind a UID in a state file. `active` is None when nothing can tell."""

    namespace: str | None
    name: str | None
    active: bool | None

    def label(self, uid: str) -> str:
        return f"{self.namespace}/{self.name}" if self.name else f"uid:{uid}"


@frozen
class HeldClaim:
    claim: Claim
    holder: Holder


@frozen
class Pinning:
    """The CPUs and memory that are one container's alone."""

    holder: Holder
    cpus: tuple[int, ...] = ()
    memory: tuple[MemoryBlock, ...] = ()


@frozen
class Caveat:
    """A sentence on what limits the trust in a reading."""

    text: str
    # The labels of the resources that it concerns; empty for all.
    resources: tuple[str, ...] = ()
    # Shared by the caveats that say the same of other subjects.
    code: str = ""
    # Whether it tells of a fault, rather than of a limit.
    grave: bool = False
    # Whether it is true of every healthy node of this kind, and so is shown only with -o wide.
    usual: bool = False


@frozen
class NodeState:
    name: str
    plugin_dir: str
    # The one socket that was asked about, as `plugins` names it.
    socket: str | None
    kubelet: Kubelet
    sources: tuple[SourceStatus, ...]
    plugins: tuple[Plugin, ...]
    resources: tuple[Resource, ...]
    claims: tuple[HeldClaim, ...]
    pods: Mapping[str, PodIdentity]  # by UID
    # Whether the kubelet vouches for the holders; otherwise they rest on files alone.
    holders_confirmed: bool
    machine: Machine | None
    pci: Mapping[str, PciFunction]  # by device ID
    pinnings: tuple[Pinning, ...]
    # What the static CPU and memory policies can hand out; None under other policies, or if unknown.
    pinnable_cpus: tuple[int, ...] | None
    pinnable_memory: tuple[MemoryBlock, ...] | None
    caveats: tuple[Caveat, ...]
    # The host's devices that are in no resource, though they seem meant for one.
    uncounted: tuple[Device, ...] = ()
    hardware: Hardware = Hardware()
    # These two come from the node's processes, and are None unless those were asked for.
    containers: tuple[ContainerState, ...] | None = None
    use: Use | None = None
    plugin_pods: tuple[PluginPod, ...] = ()
    # By resource or DRA driver, the first link that is broken for every new pod. Only the judge fills it in.
    stopped: Mapping[str, Finding] = field(default_factory=dict)
    # That of the checks which give devices their troubles.
    coverage: Coverage = field(default=Coverage(), compare=False)

    @property
    def devices(self) -> tuple[Device, ...]:
        return tuple(device for resource in self.resources for device in resource.devices)

    def resource(self, name: str | None) -> Resource | None:
        return next((r for r in self.resources if name is not None and r.name == name), None)

    def hidden_unhealthy(self, resource: Resource) -> int:
        """How many devices the Node object counts as unhealthy beyond those that can be named."""
        if resource.direct or not resource.unhealthy:
            return 0
        held = sum(device.health is Health.UNHEALTHY for device in resource.devices)
        return max(resource.unhealthy - held - sum(device.resource == resource.name for device in self.uncounted), 0)

    def with_uncounted(self, resources: Iterable[Resource]) -> list[Resource]:
        """The resources with the hardware that they lack. What belongs to none comes last, under no name."""
        lacking: dict[str | None, list[Device]] = {}
        for device in self.uncounted:
            lacking.setdefault(device.resource, []).append(device)
        merged = []
        for resource in resources:
            if resource.name and resource.name in lacking:
                devices = sorted([*resource.devices, *lacking[resource.name]], key=lambda device: natural(device.id))
                resource = replace(resource, devices=tuple(devices))
            merged.append(resource)
        if None in lacking:
            merged.append(Resource(None, tuple(lacking[None])))
        return merged

    def caveats_about(self, resources: Iterable[Resource]) -> list[Caveat]:
        labels = {resource.label for resource in resources}
        return [caveat for caveat in self.caveats if not caveat.resources or labels.intersection(caveat.resources)]

    def unanswering(self, resources: Iterable[Resource]) -> list[Caveat]:
        """About those whose plugin or driver is silent, so that nothing tells their health now."""
        return [each for each in self.caveats_about(resources) if each.code in ("unresponsive", "driver")]

    def caveats_on(self, resources: Iterable[Resource]) -> list[str]:
        return [caveat.text for caveat in self.caveats_about(resources)]

    def error(self, source: str) -> DpctlError | None:
        return next((s.error for s in self.sources if s.name == source), None)
