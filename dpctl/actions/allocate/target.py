"""Which resource a trial allocation is about."""

import shlex
from dataclasses import replace

from dpctl.actions.capture import OpenNode
from dpctl.errors import InvalidRequest, NotFound, Refused
from dpctl.model.devices import Resource, resource_matches
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState
from dpctl.node.require import require_devices, stream_failures, unknown_resource
from dpctl.node.selection import Selection
from dpctl.subjects.plugins.stream_policy import may_suggest_direct, plugins_to_stream, possible_resources
from dpctl.subjects.plugins.targets import plugin_for


async def find_target(node: OpenNode, wanted: str | None, *, needs_list: bool) -> Resource:
    """Opens a stream only with --direct, or where there is no kubelet to ask."""
    settings = node.settings
    _refuse_a_driver(node.state, wanted)
    if node.state.socket:
        _name_socket(node, wanted)
    no_kubelet = node.state.kubelet.state in (KubeletState.ABSENT, KubeletState.DOWN)
    if settings.direct or (no_kubelet and (needs_list or not settings.socket)):
        await node.read_lists(plugins_to_stream(node.state, settings, wanted), wanted)
    state = node.state
    resources = Selection(resource=wanted).resources(state)
    if (failures := stream_failures(state)) and not any(resource.direct for resource in resources):
        raise failures[0]
    if state.socket and not resources:
        _name_socket(node, wanted)  # its list may have shown that it serves another resource
        return _unlisted(node, needs_list)
    require_devices(state, settings)
    if not resources:
        raise unknown_resource(state, wanted or "")
    if len(resources) > 1:
        raise InvalidRequest(f"{wanted} could mean {' or '.join(r.label for r in resources)}", "Name it in full.")
    return resources[0]


def _refuse_a_driver(state: NodeState, wanted: str | None) -> None:
    drivers = [each.driver for each in state.plugins if each.driver and each.socket == state.socket]
    drivers += [each.label for each in state.resources if each.dra and each.name == wanted]
    if drivers:
        cause = f"{drivers[0]} is a DRA driver, which has no trial: preparing a claim changes the hardware"
        raise Refused(cause, "`dpctl fit --api -f POD` says what a claim would get.")


def _name_socket(node: OpenNode, wanted: str | None) -> None:
    """With both RESOURCE and --socket, the user's word ties them together unless the node contradicts it."""
    state = node.state
    plugin = next(plugin for plugin in state.plugins if plugin.socket == state.socket)
    if wanted and plugin.resource is None:
        names = [r.name for r in state.resources if r.name and resource_matches(r.name, wanted)]
        possible = [resource.label for resource in possible_resources(state, plugin)]
        if len(names) > 1:
            raise InvalidRequest(f"{wanted} could mean {' or '.join(names)}", "Name it in full.")
        if not names and possible:
            raise unknown_resource(state, wanted)
        if names and plugin.registered and names[0] not in possible:
            raise InvalidRequest(f"another socket than {plugin.socket} serves {names[0]}", "Leave out --socket.")
        node.update(replace(node.capture, name_hints={plugin.socket: names[0] if names else wanted}))
    elif wanted and not resource_matches(plugin.resource, wanted):
        raise InvalidRequest(f"{plugin.socket} serves {plugin.resource}, not {wanted}", "Leave out one of the two.")


def _unlisted(node: OpenNode, needs_list: bool) -> Resource:
    """For a named socket whose devices no source has told."""
    state = node.state
    resource = Resource(None, (), state.socket, holders_known=False)
    plugin = plugin_for(state, resource)
    if not needs_list:
        return replace(resource, name=plugin.resource)
    askable = may_suggest_direct(state, [plugin]) and not node.settings.direct
    direct = "add --direct to ask the plugin" if askable else "name a device with --id and --force"
    if plugin.resource is None and plugin.registered is not False:
        names = ", ".join(shlex.quote(r.label) for r in state.resources if r.socket is None)
        raise Refused(f"refused to guess which resource {plugin.socket} serves", f"Name the RESOURCE too ({names}).")
    raise NotFound(f"the kubelet has no devices from {plugin.socket}", f"Check the socket, or {direct}.")
