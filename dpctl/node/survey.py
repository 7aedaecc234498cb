"""Reads everything that any command could ask of a node: what `doctor` examines and a snapshot saves."""

import asyncio
import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from dpctl.checkpoint.devices import DeviceEntry
from dpctl.errors import DpctlError, NotFound, PermissionDenied
from dpctl.model.devices import Health
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState
from dpctl.model.plugins import Plugin
from dpctl.node.answers import require_sockets
from dpctl.node.files import FileTree
from dpctl.node.hardware import iommu_group, read_pci
from dpctl.node.inventory import read_inventory
from dpctl.node.join import join
from dpctl.node.locate import USUAL_ROOTS, listener
from dpctl.node.next_start import is_served, start_facts
from dpctl.node.processes import DEVICE_VARIABLE, container_variables, kubelet_with_own_socket
from dpctl.node.read import LiveSession, open_live, read_hardware
from dpctl.node.response_checks import check_cdi_names_in_env, check_response
from dpctl.node.settings import DEFAULT_PLUGIN_DIR, DEFAULTS, Settings
from dpctl.node.site import Site
from dpctl.node.sockets import probe, sockets_in, without_strangers
from dpctl.node.sources import Sources, Survey, attempt
from dpctl.node.state_files import own_paths, read_settled
from dpctl.node.streams import check_force, plugins_to_stream

# Long enough for the kubelet to hear of a fault, or of the end of a pod.
_SETTLING = 0.5


async def survey_node(settings: Settings = DEFAULTS, *, streams: bool = True, resources: Sequence[str] = ()) -> Survey:
    """With `settings.snapshot`, as it was saved; the settings then choose among what it holds.

    Without `streams`, no live plugin is asked for its list whatever the settings; `resources` limits which are.
    """
    check_force(settings, None)
    if settings.snapshot is not None:
        from dpctl.node.snapshot.saved import SavedSession

        saved = SavedSession(settings)
        await saved.stream(plugins_to_stream(saved.state, settings, None), None)
        return replace(saved.survey, sources=saved.sources)
    site = Site(settings)
    async with asyncio.TaskGroup() as group:
        # Side by side, so that hung sockets cost one timeout in all.
        strays = group.create_task(_strays(site))
        async with open_live(site, for_admission=True) as session:
            names: Sequence[str | None] = resources or (None,)
            asked = (plugins_to_stream(session.state, settings, name) for name in names if streams)
            await session.stream(list({plugin.socket: plugin for each in asked for plugin in each}.values()), None)
            survey = await _gather(session)
            if _may_be_passing(survey, session.state):
                await asyncio.sleep(_SETTLING)
                session.update(replace(session.sources, view=await site.kubelet.read()))
                survey = await _gather(session)
    return replace(survey, strays=strays.result())


def require_node(survey: Survey, settings: Settings) -> NodeState:
    """Raises where there is no node to speak of, or none of it may be read."""
    state = join(survey.sources)
    no_node = state.kubelet.state is KubeletState.ABSENT and not (
        survey.hidden_kubelet or survey.strays or state.socket
    )
    if no_node or (isinstance(state.error("sockets"), PermissionDenied) and not state.holders_confirmed):
        require_sockets(state, settings)
    if isinstance(denied := state.error("kubelet") or state.error("pod-resources"), PermissionDenied):
        raise denied
    for plugin in state.plugins:
        if plugin.socket == state.socket and plugin.info is None and isinstance(plugin.error, NotFound):
            raise plugin.error
    return state


def live_entries(sources: Sources, state: NodeState) -> Iterator[DeviceEntry]:
    entries = sources.view.checkpoint.value.entries if sources.view.checkpoint.value else ()
    return (entry for entry in entries if state.pods[entry.pod_uid].active is not False)


async def _gather(session: LiveSession) -> Survey:
    site, sources, state = session.site, session.sources, session.state
    files, checkpoint, paths = FileTree(site.host), sources.view.checkpoint, own_paths(site.layout)
    # The very bytes that were joined with the kubelet's answers.
    if (data := checkpoint.error if checkpoint.raw is None else checkpoint.raw) is not None:
        files.contents[paths["device"]] = data
    for path in (path for path in paths.values() if path not in files.contents):
        reading = attempt(partial(read_settled, site, path))
        files.contents[path] = reading.error or reading.value or b""
    sources = replace(sources, hardware=read_hardware(files, site.layout, with_cpus=True))
    # The tree remembers what these ask of the host, for the commands to ask again.
    read_inventory(files)
    read_pci(files, (device.id for device in state.devices))
    entries = list(live_entries(sources, state))
    for entry in entries:
        if entry.response:
            check_response(files, entry.response, None)
            check_cdi_names_in_env(files, entry.response)
        for device_id in entry.device_ids:
            iommu_group(files, device_id)
    registration = attempt(lambda: listener(site.host, site.layout.registration_socket)).error
    hidden = (
        isinstance(registration, NotFound) and site.layout.plugin_dir == DEFAULT_PLUGIN_DIR and site.host.root == "/"
    )
    watched = {
        e.pod_uid for e in entries if e.response and any(DEVICE_VARIABLE.fullmatch(k) for k, _ in e.response.envs)
    }
    return Survey(
        sources,
        replace(files, host=None),
        await start_facts(site),
        registration,
        kubelet_with_own_socket(site.layout.registration_socket) if hidden else None,
        container_variables(watched, site.layout.pid) if site.layout.pid else None,
    )


def _may_be_passing(survey: Survey, state: NodeState) -> bool:
    """A pod that ends takes its files along, and a plugin's list can be moments ahead of the kubelet."""
    checkpoint = survey.sources.view.checkpoint.value
    for resource in (resource for resource in state.resources if resource.direct and resource.connected and checkpoint):
        healthy = {device.id for device in resource.devices if device.health is Health.HEALTHY}
        if checkpoint and healthy != set(checkpoint.registered.get(resource.label, ())):
            return True
    responses = (entry.response for entry in live_entries(survey.sources, state))
    broken = (each for response in responses if response for each in check_response(survey.files, response, None))
    shared = (device for device in state.devices if len({(h.pod_uid, h.pod) for h in device.holders or ()}) > 1)
    return state.kubelet.state is KubeletState.UP and (
        any(each.code != "not-checked" for each in broken) or any(shared)
    )


async def _strays(site: Site) -> tuple[Plugin, ...]:
    """Plugins in the directories that are often mistaken for the kubelet's."""

    async def probed(path: str) -> Plugin:
        async with probe(site.host, path, site.timeout) as result:
            return result.plugin

    paths: list[str] = []
    for folder in _unused_folders(site):
        with contextlib.suppress(DpctlError):
            paths += sockets_in(site.host, folder)
    plugins = await asyncio.gather(*(probed(path) for path in paths if os.path.basename(path) != "kubelet.sock"))
    return tuple(without_strangers(plugins, keep=None))


def _unused_folders(site: Site) -> Iterator[str]:
    host, layout = site.host, site.layout
    # A plugin directory that the user named may be that of a second kubelet, which has no use for the usual places.
    roots = [*filter(None, [layout.root.value]), *(USUAL_ROOTS if layout.plugin_dir == DEFAULT_PLUGIN_DIR else ())]
    seen = [
        status
        for folder in (layout.plugin_dir, layout.in_root("plugins_registry"))
        if folder and (status := host.stat(folder))
    ]
    for root in roots:
        for name, sign in (("device-plugins", "device-plugins"), ("plugins_registry", "pod-resources")):
            status = host.stat(f"{root}/{name}")
            if status is None or any(os.path.samestat(status, other) for other in seen):
                continue
            seen.append(status)
            if not is_served(host, f"{root}/{sign}/kubelet.sock"):
                yield f"{root}/{name}"
