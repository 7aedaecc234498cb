"""Reads a node once."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import TypeVar

from dpctl.checkpoint.cpus import CpuState
from dpctl.checkpoint.files import FILE_NAMES, read_contents
from dpctl.checkpoint.memory import MemoryState
from dpctl.model.devices import ListedDevice
from dpctl.model.node import NodeState
from dpctl.model.plugins import Plugin
from dpctl.node.connections import kubelet_connections
from dpctl.node.hardware import read_cpus, read_machine, read_pci
from dpctl.node.join import join
from dpctl.node.settings import DEFAULTS, Settings
from dpctl.node.site import Site
from dpctl.node.sockets import Probe, probe
from dpctl.node.sources import Hardware, Reading, Sources, attempt, settle
from dpctl.node.streams import call_context, check_force, forced_resource, plugins_to_stream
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
        ids = (device.id for each in session.state.resources for device in each.devices if ":" in device.id)
        return replace(session.state, pci=read_pci(session.site.host, ids))


class Session:
    """One reading of a node, with its plugins' connections still open for further calls."""

    def __init__(self, site: Site, sources: Sources, probes: dict[str, Probe]) -> None:
        self.site, self.sources, self.probes = site, sources, probes
        self.state = join(sources)

    def update(self, sources: Sources) -> None:
        self.sources, self.state = sources, join(sources)

    async def stream(self, plugins: list[Plugin], resource: str | None) -> None:
        forced = forced_resource(self.state, self.site.settings, resource)

        async def first_list(plugin: Plugin) -> Reading[tuple[ListedDevice, ...]]:
            probed = self.probes[plugin.socket]
            if probed.client is None:
                return Reading(error=plugin.error)
            context = call_context(Call.STREAM, self.state, plugin, self.site.settings, forced)
            return await settle(probed.client.list_devices(context))

        if plugins:
            listings = await asyncio.gather(*map(first_list, plugins))
            self.update(replace(self.sources, listings={p.socket: r for p, r in zip(plugins, listings, strict=True)}))


@contextlib.asynccontextmanager
async def open_node(settings: Settings, *, for_admission: bool = False) -> AsyncIterator[Session]:
    """`for_admission` adds the CPUs' layout, and the true version where the settings only suppose one."""
    site = Site(settings)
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
        hardware = _hardware(site)
        if for_admission and hardware.machine.value:
            hardware = replace(hardware, cpus=read_cpus(site.host, hardware.machine.value))
        yield Session(site, Sources(site.layout, version.result(), view.result(), found, hardware, site.socket), probes)


def _hardware(site: Site) -> Hardware:
    def state_file(kind: type[_T]) -> Reading[_T]:
        path = site.layout.in_root(FILE_NAMES[kind.type])
        return attempt(lambda: read_contents(kind, site.host.read(path), path)) if path else Reading()

    return Hardware(attempt(lambda: read_machine(site.host)), state_file(CpuState), state_file(MemoryState))
