"""Reads a node once."""

from dataclasses import replace
from typing import Any

from dpctl.actions.capture import capture, open_node
from dpctl.capture import Capture
from dpctl.judge.catalogue import sources_for_devices
from dpctl.model.node import NodeState
from dpctl.node.join import NODE, join
from dpctl.node.require import require_devices
from dpctl.reading.source import Source
from dpctl.settings import DEFAULTS, Settings
from dpctl.subjects.api.requests import for_listing
from dpctl.subjects.pci.sources import HOST_DEVICES
from dpctl.subjects.plugins.stream_policy import check_force


async def read_node(settings: Settings = DEFAULTS, *, resource: str | None = None, streams: bool = True) -> NodeState:
    """The node as it is now. A source that fails is recorded in `sources`, not raised.

    `resource` limits which plugins `settings.direct` asks, and is what `settings.force` applies to.
    Without `streams`, no plugin is asked for its list whatever the settings.
    """
    return (await read_with(settings, resource=resource, streams=streams))[0]


async def read_with(
    settings: Settings, *more: Source[Any], resource: str | None = None, streams: bool = True
) -> tuple[NodeState, Capture]:
    """`read_node` with more sources or variants of its own, and the capture that it rests on."""
    if streams:
        check_force(settings, resource)
    async with open_node(settings, {*more, *sources_for_devices()}, api=for_listing) as node:
        await node.read_wanted_lists([resource] if streams else [])
        return node.state, node.capture


async def read_with_users(settings: Settings, resource: str | None) -> tuple[NodeState, Capture]:
    """Raises if the processes cannot be seen, since no user must never be mistaken for unknown."""
    from dpctl.subjects.containers.sources import DEVICE_USE
    from dpctl.subjects.containers.users import with_open_devices

    state, found = await read_with(settings, DEVICE_USE, resource=resource)
    require_devices(state, settings, resource)
    if error := found[DEVICE_USE].error or found[HOST_DEVICES].error:
        raise type(error)(f"nothing tells who has the devices open: {error.cause}", error.next_step)
    assert state.use is not None
    hardware, unlisted = with_open_devices(state.hardware, state.use)
    return replace(state, hardware=hardware, uncounted=(*state.uncounted, *unlisted)), found


async def read_node_and_plugin_pods(settings: Settings) -> NodeState:
    """Without the devices' troubles."""
    from dpctl.subjects.containers.sources import PLUGIN_PODS

    return join(await capture(settings, NODE | {PLUGIN_PODS}))
