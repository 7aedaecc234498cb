"""What the kubelet would find at its next admission, once it has cleared up after departed pods."""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from dpctl.admission.cpu_pick import CpuLayout
from dpctl.admission.cpus import CpuPool, reserved_cpus
from dpctl.admission.demand import as_seen
from dpctl.admission.devices import DevicePool
from dpctl.admission.general import POD_SLOTS, general_requests
from dpctl.admission.masks import mask_of
from dpctl.admission.memory import MemoryPool
from dpctl.admission.pick import lots_of
from dpctl.admission.rules import Rules
from dpctl.admission.stock import Stock, Tenant
from dpctl.capture import Capture
from dpctl.checkpoint.memory import MemoryEntry
from dpctl.checkpoint.memory_ledger import charged, idle_machine, released
from dpctl.errors import Unreadable
from dpctl.model.api import ApiObject, at, has_ended, label_of, name_of
from dpctl.model.cluster import NodeObject
from dpctl.model.devices import Device, Health, Holder, Numa, Resource
from dpctl.model.kubelet import KubeletConfig
from dpctl.model.machine import Machine
from dpctl.model.node import NodeState, Pinning
from dpctl.model.ordering import natural
from dpctl.model.plugins import PluginState
from dpctl.model.podspec import is_extended
from dpctl.model.quantity import parse_quantity
from dpctl.node.accounts import is_known_to_kubelet, no_plugin_since_restart
from dpctl.node.holders import PodIndex
from dpctl.subjects.kubelet.sources import (
    ALLOCATABLE,
    CPU_STATE,
    KUBELET_CONFIG,
    KUBELET_VERSION,
    MEMORY_STATE,
    POD_FOLDERS,
    POD_LOGS,
    checkpoint_entries,
    registered_ids,
)
from dpctl.subjects.machine.sources import CPUS
from dpctl.subjects.plugins.infer_resource import may_be_connected
from dpctl.workload.from_api import real_pod, resident_of

# By UID, which not every holder has.
_IsActive = Callable[[str | None], bool]


def running_config(capture: Capture) -> KubeletConfig:
    """The state files name the policies in force, even if the configuration is unknown or has been edited."""
    config = capture[KUBELET_CONFIG].value or KubeletConfig()
    allocatable, cpu_state, memory_state = (
        capture[ALLOCATABLE].value,
        capture[CPU_STATE].value,
        capture[MEMORY_STATE].value,
    )
    if cpu_state:
        config = replace(config, cpu_policy="static" if cpu_state.policy == "static" else "none")
    elif allocatable:
        config = replace(config, cpu_policy="static" if allocatable.cpus else "none")
    if memory_state:
        config = replace(config, memory_policy="Static" if memory_state.policy == "Static" else "None")
    elif allocatable:
        config = replace(config, memory_policy="Static" if allocatable.memory else "None")
    return config


def take_stock(capture: Capture, state: NodeState, config: KubeletConfig) -> Stock:
    pods = PodIndex(capture)

    def is_active(uid: str | None) -> bool:
        return not uid or not (pods.identify(uid).active is False or was_rejected(capture, uid))

    resources = {
        resource.name: replace(resource, devices=tuple(_held_by_active(resource, is_active)))
        for resource in state.resources
        if resource.name and is_known_to_kubelet(capture, resource)
    }
    pinnings = [pinning for pinning in state.pinnings if is_active(pinning.holder.pod_uid)]
    nodes = state.machine.nodes if state.machine else ()
    ids = [node.id for node in nodes] or [node for device in state.devices for node in device.numa or ()]
    cpus = _cpus(capture, state, config, pinnings) if config.cpu_policy == "static" else None
    stale = (plugin.resource for plugin in state.plugins if plugin.state is PluginState.STALE)
    return Stock(
        mask_of(ids) or 1,
        state.machine.distances if state.machine else {},
        {
            name: replace(_pool(capture, resource), has_preference=_may_prefer(state, resource))
            for name, resource in resources.items()
        },
        cpus,
        _memory(capture, state, config, pinnings, is_active) if config.memory_policy == "Static" else None,
        # The Node keeps a resource at 0 after the kubelet has forgotten its plugin.
        {name: 0 for name in stale if name and name not in resources} | _allocatable(state.machine, config),
        _tenants(resources, pinnings, cpus),
    )


def topology_is_guessed(capture: Capture, resource: Resource) -> bool:
    """Whether nothing shows if the kubelet still knows NUMA nodes for a resource without a healthy device."""
    if resource.connected:
        return not (resource.direct or _past_topology(capture, resource))
    died_since_start = resource.socket or registered_ids(capture).get(resource.label)
    return not _awaited(capture, resource) and not (died_since_start and _past_topology(capture, resource))


def was_rejected(capture: Capture, uid: str) -> bool:
    """Before 1.34 the list names rejected pods too, and they alone never get a folder."""
    version = capture[KUBELET_VERSION].value
    logs, folders = capture[POD_LOGS].value, capture[POD_FOLDERS].value
    never_started = logs is not None and folders is not None and uid not in logs and uid not in folders
    return never_started and (version is None or version.before(1, 34))


def _held_by_active(resource: Resource, is_active: _IsActive) -> Iterator[Device]:
    for device in resource.devices:
        if device.holders:
            device = device._replace(holders=tuple(holder for holder in device.holders if is_active(holder.pod_uid)))
        # However healthy the plugin says they are, the kubelet does not hear it.
        yield device._replace(health=Health.UNKNOWN) if resource.connected is False else device


def _pool(capture: Capture, resource: Resource) -> DevicePool:
    pool = DevicePool.of(resource.label, resource.devices)
    if pool.healthy:
        return pool
    if resource.connected:
        outage = "its plugin reports no healthy device; see the plugin's log"
    elif _awaited(capture, resource):
        outage = "its plugin has not registered since the kubelet restarted; restart the plugin"
        return replace(pool, listed={}, outage=outage)
    elif resource.connected is None:
        outage = "the kubelet counts no healthy device from its plugin; see `dpctl plugins`"
    else:
        outage = "its plugin is down; restart the plugin"
    # Most plugins on a node with a topology policy do name nodes.
    listed = pool.listed if resource.direct else Counter(_past_topology(capture, resource) or [(0,)])
    return replace(pool, listed=listed, outage=outage)


def _may_prefer(state: NodeState, resource: Resource) -> bool:
    """A socket whose resource is unknown may be this one's."""
    own = [plugin for plugin in state.plugins if plugin.resource == resource.name and may_be_connected(plugin)]
    candidates = own or [plugin for plugin in state.plugins if plugin.resource is None and may_be_connected(plugin)]
    return any(plugin.options and plugin.options.preferred_allocation_available for plugin in candidates)


def _awaited(capture: Capture, resource: Resource) -> bool:
    return not resource.connected and no_plugin_since_restart(capture)


def _past_topology(capture: Capture, resource: Resource) -> list[Numa]:
    return [
        numa
        for entry in checkpoint_entries(capture)
        if entry.resource == resource.name
        for numa in entry.devices.values()
    ]


def _cpus(capture: Capture, state: NodeState, config: KubeletConfig, pinnings: list[Pinning]) -> CpuPool | None:
    if not (cpus := capture[CPUS].value):
        return None
    layout, stored = CpuLayout(cpus), capture[CPU_STATE].value
    everything = frozenset(cpu.id for cpu in layout.cpus)
    reserved = reserved_cpus(layout, config) or everything.difference(state.pinnable_cpus or everything)
    in_play = stored.shared | stored.assigned if stored else everything
    return CpuPool(layout, reserved, in_play.difference(reserved, *(pinning.cpus for pinning in pinnings)))


def _memory(
    capture: Capture,
    state: NodeState,
    config: KubeletConfig,
    pinnings: list[Pinning],
    is_active: _IsActive,
) -> MemoryPool | None:
    if stored := capture[MEMORY_STATE].value:
        return MemoryPool(released(stored.nodes, (entry for entry in stored.entries if not is_active(entry.pod_uid))))
    if state.machine is None:
        return None
    return MemoryPool(charged(idle_machine(state.machine, config.reserved_memory), map(_entry, pinnings))[0])


def _entry(pinning: Pinning) -> MemoryEntry:
    return MemoryEntry(pinning.holder.pod_uid or "", pinning.holder.container, pinning.memory)


def _allocatable(machine: Machine | None, config: KubeletConfig) -> dict[str, int]:
    if machine is None:
        return {}
    spared = len(config.reserved_cpus) or config.reserved_cpu_quantity
    found = Counter({"cpu": math.floor((len(machine.cpus) - spared) * 1000)})
    if total := sum(node.memory_bytes or 0 for node in machine.nodes):
        margin = config.eviction_memory
        with contextlib.suppress(ValueError):
            found["memory"] -= int(
                parse_quantity(margin.rstrip("%")) * total / 100 if "%" in margin else parse_quantity(margin)
            )
        found["memory"] += total - config.reserved_memory_bytes
        for pages in (pages for node in machine.nodes for pages in node.huge_pages):
            found.update({pages.type: pages.total_bytes, "memory": -pages.total_bytes})
    return dict(found)


def _tenants(resources: Mapping[str, Resource], pinnings: list[Pinning], cpus: CpuPool | None) -> tuple[Tenant, ...]:
    def pod_of(holder: Holder) -> Holder:
        return Holder(holder.namespace, holder.pod, holder.pod_uid, "")

    held: dict[Holder, dict[str, list[Device]]] = defaultdict(lambda: defaultdict(list))
    for name, resource in resources.items():
        for device in resource.devices:
            owners = {pod_of(holder) for holder in device.holders} if device.holders else set()
            if len(owners) == 1 and device.health is Health.HEALTHY:
                held[owners.pop()][name].append(device)
    pinned: dict[Holder, list[Pinning]] = defaultdict(list)
    for pinning in pinnings:
        pinned[pod_of(pinning.holder)].append(pinning)
    tenants = []
    for pod in sorted({*held, *pinned}, key=lambda pod: (pod.namespace or "", natural(pod.pod or pod.pod_uid or ""))):
        requests = Counter[str]()
        # An init container's share may not have been reused, and is then more than the pod requested.
        for pinning in (pinning for pinning in pinned[pod] if pinning.holder.init is False):
            requests.update({"cpu": len(pinning.cpus) * 1000, **{block.type: block.size for block in pinning.memory}})
        own_cpus = frozenset(
            cpu for pinning in pinned[pod] for cpu in pinning.cpus if cpus and cpu not in cpus.reserved
        )
        devices = {name: lots_of(own) for name, own in held[pod].items()}
        tenants.append(Tenant(pod, devices, own_cpus, tuple(map(_entry, pinned[pod])), requests))
    return tuple(tenants)


def with_requests(stock: Stock, node: NodeObject | None, items: Sequence[ApiObject] | None, rules: Rules) -> Stock:
    """The stock as it was, unless the Node and all of its pods are known."""
    if node is None or items is None:
        return stock
    tenants, unread = list(stock.tenants), []
    # A static pod's copy in the API server has its name, but another UID.
    places = {key: index for index, each in enumerate(tenants) for key in (each.pod.pod_uid, each.pod.pod_label)}
    for item in items:
        if at(item, "spec.nodeName") != node.name or has_ended(item):
            continue
        try:
            requests = general_requests(as_seen(real_pod(item), rules))
        except Unreadable:
            requests = {}
            unread.append(label_of(item))
        requests = {**requests, POD_SLOTS: 1}
        pod = Holder(at(item, "metadata.namespace"), name_of(item), at(item, "metadata.uid"), "")
        place = places.get(pod.pod_uid or pod.pod_label, places.get(pod.pod_label))
        if place is None:
            tenants.append(Tenant(pod, requests=requests, resident=resident_of(item)))
        else:
            tenants[place] = replace(tenants[place], requests=requests, resident=resident_of(item))
    # A resource of which the Node has none is an obstacle, or is left to a DRA driver.
    offered = {name: amount for name, amount in node.allocatable.items() if amount or not is_extended(name)}
    stock = replace(stock, allocatable={**stock.allocatable, **offered}, tenants=tuple(tenants))
    return replace(stock, requests_known=True, requests_unread=tuple(unread))
