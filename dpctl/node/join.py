"""Turns what was read into a NodeState. Pure: the same sources always give the same state."""

from collections.abc import Iterator
from typing import Any

from dpctl.model.kubelet import Kubelet, KubeletState
from dpctl.model.node import HeldClaim, NodeState, Pinning, Source
from dpctl.model.ordering import natural
from dpctl.model.pods import MemoryBlock
from dpctl.node.caveats import caveats
from dpctl.node.holders import PodIndex
from dpctl.node.naming import Clues, name_plugins
from dpctl.node.resources import accounts, join_resources, with_capacity
from dpctl.node.sources import Reading, Sources


def join(sources: Sources) -> NodeState:
    layout, view = sources.layout, sources.view
    pods = PodIndex(view, layout.node_name)
    known = accounts(view, pods.holdings(), sources.version.value)
    listings = {socket: listing.value for socket, listing in sources.listings.items() if listing.value is not None}
    clues = Clues(
        known={name: account.ids for name, account in known.items()},
        live={name for name, account in known.items() if account.counted},
        lapsed={name for name, account in known.items() if account.lapsed},
        listings=listings,
        hints=sources.name_hints,
    )
    plugins = name_plugins(sources.plugins.value or (), clues)
    resources = join_resources(view, known, plugins, listings, plugins_visible=sources.plugins.error is None)
    resources = tuple(with_capacity(each, sources.capacity.get(each.label)) for each in resources)
    claims = (
        HeldClaim(claim, pods.listed_holder(pod, container.name))
        for pod in view.pods.value or ()
        for container in pod.containers
        for claim in container.claims
    )
    return NodeState(
        name=layout.node_name,
        plugin_dir=layout.plugin_dir,
        socket=sources.socket,
        kubelet=Kubelet(view.state, layout.root.value, layout.pid, sources.version.value, layout.config.value),
        sources=tuple(_source_list(sources)),
        plugins=plugins,
        resources=resources,
        claims=tuple(claims),
        pods={uid: pods.identify(uid) for uid in pods.checkpoint_uids},
        holders_confirmed=view.pods.value is not None,
        machine=sources.hardware.machine.value,
        pci={},
        pinnings=tuple(_pinnings(sources, pods)),
        pinnable_cpus=_pinnable_cpus(sources),
        pinnable_memory=_pinnable_memory(sources),
        caveats=tuple(caveats(sources, resources, plugins, known, pods)),
    )


def _source_list(sources: Sources) -> Iterator[Source]:
    view, hardware = sources.view, sources.hardware
    yield Source("kubelet", view.trouble)
    readings: dict[str, Reading[Any]] = {"sockets": sources.plugins, "machine": hardware.machine}
    if view.state is not KubeletState.ABSENT:
        readings |= {
            "pod-resources": view.pods,
            "allocatable": view.allocatable,
            "checkpoint": view.checkpoint,
            "pod-logs": view.pod_logs,
            "pod-folders": view.pod_folders,
            "kubelet-config": sources.layout.config,
            "kubelet-version": sources.version,
            "cpu-state": hardware.cpu_state,
            "memory-state": hardware.memory_state,
        }
    readings |= {f"plugin:{socket}": sources.listings[socket] for socket in sorted(sources.listings, key=natural)}
    yield from (Source(name, r.error) for name, r in readings.items() if r.value is not None or r.error)


def _pinnings(sources: Sources, pods: PodIndex) -> Iterator[Pinning]:
    """From the state files, which include init containers; from the kubelet's list where a file is out of sight."""
    cpu_state, memory_state = sources.hardware.cpu_state.value, sources.hardware.memory_state.value
    cpus = (
        {(e.pod_uid, e.container): tuple(sorted(e.cpus)) for e in cpu_state.entries if e.container} if cpu_state else {}
    )
    memory = {(e.pod_uid, e.container): e.blocks for e in memory_state.entries if e.container} if memory_state else {}
    found = {
        pods.holder(*key): (cpus.get(key, ()), memory.get(key, ()))
        for key in sorted({*cpus, *memory})
        if not key[0] or pods.identify(key[0]).active is not False
    }
    # Before 1.23 the list gives the shared pool as a container's own CPUs.
    list_has_exclusive_cpus = cpu_state is None and sources.view.allocatable.value is not None
    for pod in sources.view.pods.value or ():
        for container in pod.containers:
            holder = pods.listed_holder(pod, container.name)
            own_cpus, own_memory = found.get(holder, ((), ()))
            found[holder] = (
                container.cpus if list_has_exclusive_cpus else own_cpus,
                own_memory if memory_state else container.memory,
            )
    yield from (Pinning(holder, *pinned) for holder, pinned in found.items() if any(pinned))


def _pinnable_cpus(sources: Sources) -> tuple[int, ...] | None:
    return (sources.view.allocatable.value.cpus or None) if sources.view.allocatable.value else None


def _pinnable_memory(sources: Sources) -> tuple[MemoryBlock, ...] | None:
    state, allocatable = sources.hardware.memory_state.value, sources.view.allocatable.value
    if allocatable:
        return allocatable.memory or None
    nodes = state.nodes.items() if state else ()
    return tuple(MemoryBlock(k, t.allocatable, (n,)) for n, node in nodes for k, t in node.tables.items()) or None
