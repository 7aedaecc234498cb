"""Turns a Capture into a NodeState. It compares the accounts, and leaves it to the judge to say what is wrong."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dpctl.capture import Capture
from dpctl.model.kubelet import Kubelet, KubeletState
from dpctl.model.node import HeldClaim, NodeState, Pinning, SourceStatus
from dpctl.model.ordering import natural
from dpctl.model.plugin_pods import PluginPod, PluginPods
from dpctl.model.pods import MemoryBlock
from dpctl.node.accounts import accounts
from dpctl.node.caveats import caveats
from dpctl.node.hardware import join_hardware
from dpctl.node.holders import PodIndex
from dpctl.node.resources import join_resources, with_capacity
from dpctl.reading.source import Source
from dpctl.subjects.api.requests import has_dra
from dpctl.subjects.api.sources import API_OBJECTS, api_failures
from dpctl.subjects.containers.keys import DEVICE_USE, PLUGIN_PODS, RUNNING_CONTAINERS
from dpctl.subjects.dra.claims import distinct_devices
from dpctl.subjects.dra.sources import DRA_HEALTH
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.kubelet.sources import (
    ALLOCATABLE,
    CHECKPOINT,
    CPU_STATE,
    DRA_STATE,
    KUBELET_CONFIG,
    KUBELET_STATUS,
    KUBELET_VERSION,
    KUBELET_VIEW,
    MEMORY_STATE,
    POD_FOLDERS,
    POD_LOGS,
    POD_RESOURCES,
    kubelet_status,
)
from dpctl.subjects.machine.sources import MACHINE
from dpctl.subjects.pci.sources import HOST_DEVICES, PCI_FUNCTIONS
from dpctl.subjects.plugins.infer_resource import Clues, name_plugins
from dpctl.subjects.plugins.sources import DEVICE_LISTS, SOCKET_FILES, SOCKETS, plugin_lists

# What a complete NodeState is joined from.
NODE: frozenset[Source[Any]] = KUBELET_VIEW | {
    KUBELET_CONFIG,
    KUBELET_VERSION,
    SOCKETS,
    SOCKET_FILES,
    DEVICE_LISTS,
    MACHINE,
    CPU_STATE,
    MEMORY_STATE,
    DRA_STATE,
    DRA_HEALTH,
    HOST_DEVICES,
    PCI_FUNCTIONS,
    KERNEL_LOG,
}
# Those that `sources` names whenever they were asked for. The others are there only if a read was blocked.
_NAMED: tuple[Source[Any], ...] = (KUBELET_STATUS, SOCKETS, MACHINE)
_NAMED_BESIDE_A_KUBELET: tuple[Source[Any], ...] = (
    POD_RESOURCES,
    ALLOCATABLE,
    CHECKPOINT,
    POD_LOGS,
    POD_FOLDERS,
    KUBELET_CONFIG,
    KUBELET_VERSION,
    CPU_STATE,
    MEMORY_STATE,
)


def join(capture: Capture) -> NodeState:
    paths, kubelet = capture.paths, kubelet_status(capture).state
    pods = PodIndex(capture)
    known = accounts(capture, pods.holdings())
    listings = {socket: listing.value for socket, listing in plugin_lists(capture).items() if listing.value is not None}
    clues = Clues(
        known={name: account.ids for name, account in known.items()},
        live={name for name, account in known.items() if account.counted},
        lapsed={name for name, account in known.items() if account.lapsed},
        listings=listings,
        hints=capture.name_hints,
    )
    plugins = name_plugins(capture[SOCKETS].value or (), clues)
    resources = join_resources(capture, known, plugins, listings, plugins_visible=capture[SOCKETS].error is None)
    capacity = capture.node_object.capacity if capture.node_object else {}
    resources = tuple(with_capacity(each, capacity.get(each.label)) for each in resources)
    if has_dra(capture):
        from dpctl.subjects.dra.drivers import driver_resources, with_connections_judged

        plugins = with_connections_judged(plugins, capture)
        resources += tuple(sorted(driver_resources(capture, plugins, pods), key=lambda each: natural(each.label)))
    claims = (
        HeldClaim(replace(claim, devices=tuple(distinct_devices(claim))), pods.listed_holder(pod, container.name))
        for pod in pods.listed
        for container in pod.containers
        for claim in container.claims
    )

    hardware = join_hardware(capture, resources, plugins)
    plugin_containers = (capture[PLUGIN_PODS].value or PluginPods()).containers
    containers = use = None
    if capture[RUNNING_CONTAINERS].was_asked:
        from dpctl.subjects.containers.access import container_states

        containers = tuple(container_states(capture, resources, hardware, pods))
    if capture[DEVICE_USE].value:
        from dpctl.subjects.containers.users import join_use

        use = join_use(capture, resources, hardware, plugins, pods)
    return NodeState(
        name=paths.node_name,
        plugin_dir=paths.plugin_dir,
        socket=capture.socket,
        kubelet=Kubelet(
            kubelet, paths.root.value, paths.pid, capture[KUBELET_VERSION].value, capture[KUBELET_CONFIG].value
        ),
        sources=tuple(_sources(capture)),
        plugins=plugins,
        resources=resources,
        claims=tuple(claims),
        pods={uid: pods.identify(uid) for uid in pods.checkpoint_uids},
        holders_confirmed=capture[POD_RESOURCES].value is not None,
        machine=capture[MACHINE].value,
        pci=hardware.pci_by_id(),
        pinnings=tuple(_pinnings(capture, pods)),
        pinnable_cpus=_pinnable_cpus(capture),
        pinnable_memory=_pinnable_memory(capture),
        caveats=tuple(caveats(capture, resources, plugins, known, pods, hardware)),
        uncounted=hardware.missing_devices(),
        hardware=hardware,
        containers=containers,
        use=use,
        plugin_pods=tuple(PluginPod(pods.holder(each.pod_uid, each.name), each) for each in plugin_containers),
    )


def _sources(capture: Capture) -> Iterator[SourceStatus]:
    named = _NAMED if kubelet_status(capture).state is KubeletState.ABSENT else _NAMED + _NAMED_BESIDE_A_KUBELET
    errors = {source.name: capture[source].error for source in named if capture[source].was_asked}
    for name, error in (errors | dict(capture.blocked_reads())).items():
        yield SourceStatus(name, error)
    yield from (SourceStatus(API_OBJECTS.name, error) for error in api_failures(capture))
    for socket in sorted(plugin_lists(capture), key=natural):
        yield SourceStatus(f"plugin:{socket}", plugin_lists(capture)[socket].error)


def _pinnings(capture: Capture, pods: PodIndex) -> Iterator[Pinning]:
    """From the state files, which include init containers; from the kubelet's list where a file is out of sight."""
    cpu_state, memory_state = capture[CPU_STATE].value, capture[MEMORY_STATE].value
    cpus, memory = {}, {}
    if cpu_state:
        cpus = {(e.pod_uid, e.container): tuple(sorted(e.cpus)) for e in cpu_state.entries if e.container}
    if memory_state:
        memory = {(e.pod_uid, e.container): e.blocks for e in memory_state.entries if e.container}
    found = {
        pods.holder(*key): (cpus.get(key, ()), memory.get(key, ()))
        for key in sorted({*cpus, *memory})
        if not key[0] or pods.identify(key[0]).active is not False
    }
    # Before 1.23 the list gives the shared pool as a container's own CPUs.
    list_has_exclusive_cpus = cpu_state is None and capture[ALLOCATABLE].value is not None
    for pod in pods.listed:
        for container in pod.containers:
            holder = pods.listed_holder(pod, container.name)
            own_cpus, own_memory = found.get(holder, ((), ()))
            found[holder] = (
                container.cpus if list_has_exclusive_cpus else own_cpus,
                own_memory if memory_state else container.memory,
            )
    yield from (Pinning(holder, *pinned) for holder, pinned in found.items() if any(pinned))


def _pinnable_cpus(capture: Capture) -> tuple[int, ...] | None:
    allocatable = capture[ALLOCATABLE].value
    return (allocatable.cpus or None) if allocatable else None


def _pinnable_memory(capture: Capture) -> tuple[MemoryBlock, ...] | None:
    state, allocatable = capture[MEMORY_STATE].value, capture[ALLOCATABLE].value
    if allocatable:
        return allocatable.memory or None
    if state is None:
        return None
    blocks = (
        MemoryBlock(kind, table.allocatable, (number,))
        for number, node in state.nodes.items()
        for kind, table in node.tables.items()
    )
    return tuple(blocks) or None
