"""Reads a node once, live or from a snapshot."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import TypeVar

from dpctl.checkpoint.cpus import CpuState
from dpctl.checkpoint.files import FILE_NAMES, read_contents
from dpctl.checkpoint.memory import MemoryState
from dpctl.model.devices import ListedDevice
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState
from dpctl.model.plugins import Plugin
from dpctl.node.connections import kubelet_connections
from dpctl.node.files import Files
from dpctl.node.hardware import read_cpus, read_machine, read_pci
from dpctl.node.inventory import read_inventory
from dpctl.node.join import join
from dpctl.node.settings import DEFAULTS, Settings
from dpctl.node.site import Site
from dpctl.node.sockets import Probe, probe
from dpctl.node.sources import Hardware, Layout, Reading, Sources, attempt, settle
from dpctl.node.streams import call_context, check_force, forced_resource, plugins_to_stream
from dpctl.node.uncounted import hardware_behind, uncounted
from dpctl.safety.rules import Call

_T = TypeVar("_T", CpuState, MemoryState)


async def read_node(settings: Settings = DEFAULTS, *, resource: str | None = None, streams: bool = True) -> NodeState:
    """The node as it is now. A source that fails is recorded in `sources`, not raised.

    `resource` limits which plugins `settings.direct` asks, and is what `settings.force` applies to.
    Without `streams`, no plugin is asked for its list whatever the settings.
    """
    if streams:
        check_force(settings, resource)
    async with open_node(settings) as session:
        if streams:
            await session.stream(plugins_to_stream(session.state, settings, resource), resource)
        return with_host_devices(session.state, session.files)


class Session(ABC):
    """One reading of a node, to which the plugins' own lists can be added."""

    def __init__(self, settings: Settings, files: Files, sources: Sources) -> None:
        self.settings, self.files = settings, files
        self.update(sources)

    def update(self, sources: Sources) -> None:
        self.sources, self.state = sources, join(sources)

    @abstractmethod
    async def stream(self, plugins: list[Plugin], resource: str | None) -> None: ...


class LiveSession(Session):
    """Its plugins' connections are still open for further calls."""

    def __init__(self, site: Site, sources: Sources, probes: dict[str, Probe]) -> None:
        super().__init__(site.settings, site.host, sources)
        self.site, self.probes = site, probes

    async def stream(self, plugins: list[Plugin], resource: str | None) -> None:
        forced = forced_resource(self.state, self.settings, resource)

        async def first_list(plugin: Plugin) -> Reading[tuple[ListedDevice, ...]]:
            client = self.probes[plugin.socket].client
            if client is None:
                return Reading(error=plugin.error)
            context = call_context(Call.STREAM, self.state, plugin, self.settings, forced)
            reading = await settle(client.list_devices(context))
            return reading if reading.error else replace(reading, raw=client.last_reply)

        if plugins:
            listings = await asyncio.gather(*map(first_list, plugins))
            self.update(replace(self.sources, listings={p.socket: r for p, r in zip(plugins, listings, strict=True)}))


@contextlib.asynccontextmanager
async def open_node(settings: Settings, *, for_admission: bool = False) -> AsyncIterator[Session]:
    if settings.snapshot is None:
        async with open_live(Site(settings), for_admission=for_admission) as session:
            yield session
    else:
        from dpctl.node.snapshot.saved import SavedSession

        yield SavedSession(settings, for_admission=for_admission)


@contextlib.asynccontextmanager
async def open_live(site: Site, *, for_admission: bool = False) -> AsyncIterator[LiveSession]:
    """`for_admission` adds the CPUs' layout, and the true version where the settings only suppose one."""
    sockets = site.sockets()
    connections = kubelet_connections(site.layout.pid)
    async with contextlib.AsyncExitStack() as opened:
        async with asyncio.TaskGroup() as group:
            view = group.create_task(site.kubelet.read())
            version = group.create_task(site.version(running_first=for_admission))
            probing = {
                path: group.create_task(opened.enter_async_context(probe(site.host, path, site.timeout)))
                for path in sockets.value or ()
            }
        probes = {path: task.result() for path, task in probing.items()}
        plugins = site.describe((probed.plugin for probed in probes.values()), view.result(), connections)
        found = Reading(None if sockets.error else plugins, sockets.error)
        hardware = read_hardware(site.host, site.layout, with_cpus=for_admission)
        sources = Sources(site.layout, version.result(), view.result(), found, hardware, site.socket)
        yield LiveSession(site, sources, probes)


def read_hardware(files: Files, layout: Layout, *, with_cpus: bool) -> Hardware:
    def state_file(kind: type[_T]) -> Reading[_T]:
        path = layout.in_root(FILE_NAMES[kind.type])
        return attempt(lambda: read_contents(kind, files.read(path), path)) if path else Reading()

    machine = attempt(lambda: read_machine(files))
    cpus = read_cpus(files, machine.value) if with_cpus and machine.value else None
    return Hardware(machine, state_file(CpuState), state_file(MemoryState), cpus)


def with_host_devices(state: NodeState, files: Files) -> NodeState:
    pci = read_pci(files, (device.id for each in state.resources for device in each.devices))
    hardware = read_inventory(files).devices
    pci |= {device_id: each.pci for (_, device_id), each in hardware_behind(hardware, state.resources).items()}
    # Without the kubelet's account, or with one plugin's alone, everything else would look uncounted.
    comparable = not state.socket and state.kubelet.state is not KubeletState.ABSENT
    missing = [each for each in uncounted(hardware, state) if each.missing] if comparable and hardware else []
    pci |= {each.device.id: each.device.pci for each in missing}
    return replace(state, pci=pci, uncounted=tuple(each.as_device() for each in missing))
