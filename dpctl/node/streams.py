"""Decides which plugins may be asked for their own list, and on whose authority."""

from dpctl.errors import InvalidRequest
from dpctl.model.devices import Resource, resource_matches
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState
from dpctl.model.plugins import Plugin, PluginState
from dpctl.node.settings import Settings
from dpctl.rpc.plugin import CallContext
from dpctl.safety.recognise import Evidence
from dpctl.safety.rules import Call, Verdict, judge


def check_force(settings: Settings, resource: str | None) -> None:
    if settings.force and not (resource or settings.socket):
        raise InvalidRequest("--force needs one named resource or socket", "Add the RESOURCE, or --socket.")


def plugins_to_stream(state: NodeState, settings: Settings, resource: str | None) -> list[Plugin]:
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
    if settings.force and len(names := sorted({plugin.resource or "" for plugin in own})) > 1:
        raise InvalidRequest(
            f"--force needs one resource, and {resource} means {' and '.join(names)}", "Name one in full."
        )
    # Failing that, only its list can show that a nameless socket is the one.
    return own if any(p.answers for p in own) else own + [p for p in plugins if p.resource is None and p.answers]


def call_context(state: NodeState, plugin: Plugin, settings: Settings, resource: str | None) -> CallContext:
    # --force covers what the user named, never a socket that merely might be it.
    named = bool(settings.socket) or bool(resource and resource_matches(plugin.resource, resource))
    evidence = _evidence(state, plugin)
    beside_kubelet = state.kubelet.state is not KubeletState.ABSENT
    return CallContext(evidence.resource, evidence.device_ids, beside_kubelet, settings.force and named)


def verdict(call: Call, state: NodeState, plugin: Plugin) -> Verdict:
    return judge(call, _evidence(state, plugin))


def _evidence(state: NodeState, plugin: Plugin) -> Evidence:
    process = plugin.process.name if plugin.process else None

    def as_serving(resource: Resource | None) -> Evidence:
        ids = [device.id for device in resource.devices] if resource else []
        return Evidence(plugin.endpoint, resource.name if resource else plugin.resource, ids, process)

    own = state.resource(plugin.resource) or next((r for r in state.resources if r.socket == plugin.socket), None)
    if own or plugin.resource:
        return as_serving(own)
    # A nameless socket counts as the most dangerous of the resources that it might serve.
    claimed = {other.resource for other in state.plugins if other.answers and other.registered == plugin.registered}
    possible = [
        resource
        for resource in state.resources
        if resource.name not in {*claimed, None} and {resource.connected, plugin.registered} != {True, False}
    ]
    return max(map(as_serving, [None, *possible]), key=lambda evidence: judge(Call.STREAM, evidence).risk)
