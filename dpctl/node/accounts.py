"""What the kubelet says of each resource, in its answers and in its checkpoint."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from dpctl.capture import Capture
from dpctl.model.devices import Numa, Resource
from dpctl.node.holders import Holding
from dpctl.subjects.kubelet.sources import ALLOCATABLE, KUBELET_VERSION, kubelet_status, registered_ids


@dataclass
class Account:
    # From GetAllocatableResources: healthy now, but without devices whose topology is empty.
    counted: dict[str, Numa] = field(default_factory=dict)
    # From the checkpoint: healthy at its last write, which a plugin's death does not trigger.
    recorded: frozenset[str] = frozenset()
    held: dict[str, list[Holding]] = field(default_factory=dict)
    # What GetAllocatableResources gives on 1.21 and 1.22: all devices, whatever their health or their plugin's.
    placed: dict[str, Numa] = field(default_factory=dict)
    # Whether `counted` could be had at all.
    served: bool = False

    @property
    def healthy(self) -> set[str]:
        """The IDs that are healthy to the kubelet."""
        return {*self.counted, *self.recorded}

    @property
    def lapsed(self) -> bool:
        """Whether the checkpoint has healthy devices and the kubelet counts none: most likely the plugin has died."""
        return self.served and bool(self.recorded) and not self.counted

    @property
    def ids(self) -> set[str]:
        return {*self.counted, *self.recorded, *self.held, *self.placed}


def accounts(capture: Capture, holdings: Sequence[Holding] = ()) -> dict[str, Account]:
    """By resource."""
    allocatable, version = capture[ALLOCATABLE].value, capture[KUBELET_VERSION].value
    served = allocatable is not None and not (version and version.before(1, 23))
    found: dict[str, Account] = defaultdict(lambda: Account(served=served))
    if allocatable:
        for device in allocatable.devices:
            account = found[device.resource]
            (account.counted if served else account.placed)[device.id] = device.numa
    for name, ids in registered_ids(capture).items():
        found[name].recorded = frozenset(ids)
    for holding in holdings:
        found[holding.resource].held.setdefault(holding.device_id, []).append(holding)
    return dict(found)


def is_known_to_kubelet(capture: Capture, resource: Resource) -> bool:
    """False for a resource that only a plugin's own list tells of, and for a DRA driver."""
    if resource.name is None or resource.dra:
        return False
    return (
        resource.name in registered_ids(capture)
        or not resource.direct
        or bool(resource.connected or resource.allocated)
    )


def no_plugin_since_restart(capture: Capture) -> bool:
    """Whether no plugin has sent the kubelet a list since it started: it writes its checkpoint when one does."""
    written, started = kubelet_status(capture).checkpoint_written, kubelet_status(capture).started
    return written is not None and started is not None and written < started
