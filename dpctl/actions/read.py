"""Reads a node once."""

from dataclasses import replace

from dpctl.actions.capture import capture
from dpctl.capture import Reading
from dpctl.model.node import NodeState
from dpctl.model.pcie import PciTree
from dpctl.settings import DEFAULTS, Settings
from dpctl.state.api_requests import for_listing
from dpctl.state.join import NODE, join
from dpctl.state.require import require_devices
from dpctl.state.stream_policy import check_force
from dpctl.subjects.containers.sources import DEVICE_USE, PLUGIN_PODS, RUNNING_CONTAINERS
from dpctl.subjects.pci.sources import HOST_DEVICES, PCI_TREE


async def read_node(settings: Settings = DEFAULTS, *, resource: str | None = None, streams: bool = True) -> NodeState:
    """The node as it is now. A source that fails is recorded in `sources`, not raised.

    `resource` limits which plugins `settings.direct` asks, and is what `settings.force` applies to.
    Without `streams`, no plugin is asked for its list whatever the settings.
    """
    if streams:
        check_force(settings, resource)
    return join(await capture(settings, NODE, lists_of=[resource] if streams else [], api=for_listing))


async def read_node_and_pci_tree(settings: Settings) -> tuple[NodeState, Reading[PciTree]]:
    check_force(settings, None)
    found = await capture(settings, NODE | {PCI_TREE}, lists_of=[None], api=for_listing)
    return join(found), found[PCI_TREE]


async def read_node_and_containers(settings: Settings, resource: str | None) -> NodeState:
    """With the CPUs and memory nodes that they really have, where those can be read."""
    check_force(settings, resource)
    return join(await capture(settings, NODE | {RUNNING_CONTAINERS}, lists_of=[resource], api=for_listing))


async def read_node_and_users(settings: Settings, resource: str | None) -> NodeState:
    """Raises if the processes cannot be seen, since no user must never be mistaken for unknown."""
    from dpctl.state.users import with_open_devices

    check_force(settings, resource)
    found = await capture(settings, NODE | {DEVICE_USE}, lists_of=[resource], api=for_listing)
    state = join(found)
    require_devices(state, settings, resource)
    if error := found[DEVICE_USE].error or found[HOST_DEVICES].error:
        raise type(error)(f"nothing tells who has the devices open: {error.cause}", error.next_step)
    assert state.use is not None
    hardware, unlisted = with_open_devices(state.hardware, state.use)
    return replace(state, hardware=hardware, uncounted=(*state.uncounted, *unlisted))


async def read_node_and_plugin_pods(settings: Settings) -> NodeState:
    return join(await capture(settings, NODE | {RUNNING_CONTAINERS, PLUGIN_PODS}))
