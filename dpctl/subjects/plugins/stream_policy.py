"""Decides which plugins may be asked for their own list, and on whose authority."""

from collections.abc import Sequence

from dpctl.errors import InvalidRequest
from dpctl.model.devices import Resource, resource_matches
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState
from dpctl.model.plugins import Plugin, PluginState
from dpctl.safety.recognise import Evidence
from dpctl.safety.rules import Call, CallContext, CallVerdict, judge
from dpctl.settings import Settings
from dpctl.subjects.plugins.infer_resource import BY_HINT
from dpctl.vendors.vendor import Risk


def check_force(settings: Settings, resource: str | None) -> None:
    if settings.force and not (resource or settings.socket):
        raise InvalidRequest(
            "--force needs one named resource or socket", "Add --socket, or a RESOURCE where one is taken."
        )


def forced_resource(state: NodeState, settings: Settings, resource: str | None) -> str | None:
    """The one resource that --force covers, by its full name."""
    if not (settings.force and resource):
        return None
    names = sorted({p.resource for p in state.plugins if p.resource and resource_matches(p.resource, resource)})
    if len(names) > 1 and not state.socket:
        raise InvalidRequest(
            f"--force needs one resource, and {resource} means {' and '.join(names)}", "Name one in full."
        )
    return names[0] if names else resource


def may_want_lists(settings: Settings) -> bool:
    """False if `plugins_to_stream` gives none, whatever the node."""
    return bool(settings.direct or settings.socket or settings.plugin_dir)


def plugins_to_stream(
    state: NodeState, settings: Settings, resource: str | None, *, search: bool = True
) -> list[Plugin]:
    """With `search`, nameless sockets are asked for a resource that none is known to serve."""
    plugins = [plugin for plugin in state.plugins if plugin.serves_devices]
    if state.socket:
        return [plugin for plugin in plugins if plugin.socket == state.socket]
    if not (settings.direct or (settings.plugin_dir and state.kubelet.state is KubeletState.ABSENT)):
        return []
    # A leftover socket matters only if nothing else serves its resource.
    alive = {plugin.resource for plugin in plugins if plugin.state is not PluginState.STALE} - {None}
    plugins = [plugin for plugin in plugins if plugin.state is not PluginState.STALE or plugin.resource not in alive]
    if resource is None:
        return plugins
    own = [plugin for plugin in plugins if resource_matches(plugin.resource, resource)]
    wanted = [each for each in state.resources if resource_matches(each.name, resource)]
    if state.kubelet.state is KubeletState.UP:
        search = search and any(each.connected is not False for each in wanted)
    elif state.kubelet.state is not KubeletState.ABSENT:
        search = search and bool(wanted)
    if not search or any(plugin.answers for plugin in own):
        return own
    return own + [plugin for plugin in plugins if plugin.resource is None and plugin.answers]


def call_context(call: Call, state: NodeState, plugin: Plugin, settings: Settings, forced: str | None) -> CallContext:
    # --force covers what the user named, never a socket that merely might be it.
    is_named_socket = plugin.socket == state.socket
    is_named_resource = forced is not None and plugin.resource == forced
    force = settings.force and (is_named_socket or is_named_resource)
    evidence, beside_kubelet = _evidence(call, state, plugin), state.kubelet.state is not KubeletState.ABSENT
    return CallContext(evidence.resource, evidence.device_ids, beside_kubelet, force, evidence.assumed)


def verdict(call: Call, state: NodeState, plugin: Plugin) -> CallVerdict:
    return judge(call, _evidence(call, state, plugin))


def may_suggest_direct(state: NodeState, plugins: Sequence[Plugin]) -> bool:
    """Whether --direct would get each of these plugins' lists, and is safe to advise.

    Most plugins are harmed by a stream, so beside a kubelet only those known to be harmless qualify.
    """
    if not plugins or not all(may_stream(state, plugin) for plugin in plugins):
        return False
    if state.kubelet.state is KubeletState.ABSENT:
        return True
    return all(verdict(Call.STREAM, state, plugin).risk is Risk.HARMLESS for plugin in plugins)


def may_stream(state: NodeState, plugin: Plugin) -> bool:
    """Whether a stream that the user asks for would be opened, and not refused."""
    return plugin.answers and plugin.serves_devices and verdict(Call.STREAM, state, plugin).risk is not Risk.HARMFUL


def possible_resources(state: NodeState, plugin: Plugin) -> list[Resource]:
    """For a socket that the node does not tie to a resource: those that it might serve."""
    others = (other for other in state.plugins if other.socket != plugin.socket)
    claimed = {other.resource for other in others if other.answers and other.registered == plugin.registered}
    named = [r for r in state.resources if r.name and not r.dra and {r.connected, plugin.registered} != {True, False}]
    # If every one has a socket already, this is a second socket for any of them.
    return [resource for resource in named if resource.name not in claimed] or (named if plugin.registered else [])


def _evidence(call: Call, state: NodeState, plugin: Plugin) -> Evidence:
    """In doubt, a socket counts as the most dangerous of the resources that it might serve."""
    process = plugin.process.name if plugin.process else None

    def as_serving(resource: Resource | None, *, assumed: bool = False) -> Evidence:
        ids = [device.id for device in resource.devices] if resource else []
        return Evidence(plugin.endpoint, resource.name if resource else plugin.resource, ids, process, assumed)

    own = state.resource(plugin.resource) or next((r for r in state.resources if r.socket == plugin.socket), None)
    certain = (own and own.direct) or (plugin.resource and plugin.inferred_from != BY_HINT)
    others = [] if certain else [as_serving(each, assumed=True) for each in possible_resources(state, plugin)]
    harmful = (evidence for evidence in [as_serving(own), *others] if judge(call, evidence).risk is Risk.HARMFUL)
    return next(harmful, as_serving(own))
