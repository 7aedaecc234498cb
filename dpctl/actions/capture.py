"""The one way to read a node, and the only place that knows whether the node is live or saved.

A simulated node is a live one under another root, and a remote node is a saved one.
"""

import contextlib
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from typing import Any

from dpctl.capture import Capture, Reading
from dpctl.errors import InvalidRequest
from dpctl.model.advice import aim_at_saved
from dpctl.model.api import ApiKind
from dpctl.model.host import Inventory
from dpctl.model.node import NodeState
from dpctl.model.plugins import Plugin
from dpctl.reading.source import Node, Source, with_forerunners
from dpctl.safety.rules import Call
from dpctl.settings import Settings
from dpctl.subjects.api.requests import node_object, with_node_object
from dpctl.subjects.api.sources import API_OBJECTS, Asking, api_objects, api_objects_for
from dpctl.subjects.kubelet.read.installation import find_node
from dpctl.subjects.kubelet.sources import KUBELET_VERSION
from dpctl.subjects.plugins.sources import DEVICE_LISTS, lists_from
from dpctl.subjects.plugins.stream_policy import call_context, forced_resource, may_want_lists, plugins_to_stream


async def capture(
    settings: Settings,
    sources: Collection[Source[Any]],
    *,
    lists_of: Sequence[str | None] = (),
    true_version: bool = False,
    earlier: Capture | None = None,
    api: Asking | None = None,
    takes_a_log: bool = False,
) -> Capture:
    """Those sources of the node. One that fails is recorded, not raised.

    `lists_of` is for `OpenNode.read_wanted_lists`, and the other arguments are those of `open_node`.
    """
    async with open_node(
        settings, sources, true_version=true_version, earlier=earlier, api=api, takes_a_log=takes_a_log
    ) as node:
        await node.read_wanted_lists(lists_of)
        return node.capture


@contextlib.asynccontextmanager
async def open_node(
    settings: Settings,
    sources: Collection[Source[Any]],
    *,
    true_version: bool = False,
    earlier: Capture | None = None,
    api: Asking | None = None,
    takes_a_log: bool = False,
) -> AsyncIterator["OpenNode"]:
    """`capture`, for an action that goes on to call the plugins that were examined.

    A kubelet version in the settings takes the place of the real one; with `true_version`, only if that is unknown.
    `earlier` gives the sources that are not read again. `api` says what is needed of the API server beyond the Node
    object, if the settings ask it at all. `takes_a_log` lets a saved kernel log stand for a snapshot.
    """
    if settings.ignore:
        from dpctl.judge.catalogue import check_ignored

        check_ignored(settings.ignore)
    if settings.snapshot is None:
        node = await find_node(settings)
    else:
        from dpctl.snapshot.saved import open_saved

        node = open_saved(settings, takes_a_log=takes_a_log)
        aim_at_saved(node.paths.node_name)
    wanted = list(sources) if earlier else [*sources, api_objects_for(api, sources) if api else API_OBJECTS]
    async with contextlib.aclosing(node):
        yield OpenNode(node, sources, await read_sources(node, wanted, earlier, true_version=true_version))


async def read_sources(
    node: Node, sources: Collection[Source[Any]], earlier: Capture | None, *, true_version: bool = False
) -> Capture:
    """Reads from a node that is open already, minding what the settings and the Node object say of it."""
    stated = node.settings.kubelet_version if KUBELET_VERSION in sources else None
    if stated and not true_version:
        sources = [each for each in sources if each != KUBELET_VERSION]
        earlier = (earlier or node.blank).with_readings({KUBELET_VERSION: Reading(stated)})
    found = await node.read(sources, earlier)
    if stated and not found[KUBELET_VERSION].value:
        found = found.with_readings({KUBELET_VERSION: Reading(stated)})
    if nodes := api_objects(found).of(ApiKind.NODES):
        is_saved = not (found.live or node.settings.node_object)
        return with_node_object(found, node_object(nodes[0], is_saved=is_saved))
    return with_node_object(found, node.settings.node_object) if node.settings.node_object else found


def require_live(settings: Settings) -> None:
    if settings.snapshot is not None:
        raise InvalidRequest("this needs a live node, not a snapshot", "Leave out --from.")


class OpenNode:
    """A capture that can be added to. `state` is always that of the latest."""

    def __init__(self, node: Node, sources: Collection[Source[Any]], first: Capture) -> None:
        self.node, self.settings = node, node.settings
        self._sources, self._capture = sources, first
        self._state: NodeState | None = None
        self._for_new_pods = False

    @property
    def capture(self) -> Capture:
        return self._capture

    @property
    def state(self) -> NodeState:
        from dpctl.judge.run import judged_state

        self._state = self._state or judged_state(self._capture, self.settings, for_new_pods=self._for_new_pods)
        return self._state

    def update(self, newer: Capture) -> None:
        self._capture, self._state = newer, None

    async def read_again(self, sources: Collection[Source[Any]]) -> None:
        self.update(await read_sources(self.node, sources, self._capture))

    async def read_links(self) -> None:
        """Adds to `state` the links that are broken for every new pod, on a host whose vendor's software is known."""
        from dpctl.judge.catalogue import sources_for_new_pods
        from dpctl.subjects.pci.sources import HOST_DEVICES
        from dpctl.vendors.known import stacks_of

        if stacks_of((self._capture[HOST_DEVICES].value or Inventory()).devices, ordinary_too=False):
            self._for_new_pods = True
            await self.read_again([each for each in sources_for_new_pods() if not self._capture[each].was_asked])

    async def read_wanted_lists(self, resources: Sequence[str | None]) -> None:
        """Those of these resources' plugins, if the settings ask for lists. None stands for all."""
        if resources and may_want_lists(self.settings):
            plugins = [each for name in resources for each in plugins_to_stream(self.state, self.settings, name)]
            await self.read_lists(plugins, forced=resources[0] if len(resources) == 1 else None)

    async def read_lists(self, plugins: Iterable[Plugin], forced: str | None = None) -> None:
        """`forced` is the resource, as the user named it, that --force applies to."""
        state, settings = self.state, self.settings
        resource = forced_resource(state, settings, forced)
        contexts = {each.socket: call_context(Call.STREAM, state, each, settings, resource) for each in plugins}
        if contexts:
            # The lists may have IDs that the kubelet does not, and those name more hardware.
            more = [each for each in self._sources if DEVICE_LISTS in with_forerunners(each.after)]
            await self.read_again([lists_from(contexts), *more])
