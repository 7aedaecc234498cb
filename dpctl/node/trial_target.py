"""Which plugin and which devices a trial allocation is about."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from dpctl.errors import InvalidRequest, NotFound, Refused
from dpctl.model.devices import Device, Health, Resource, resource_matches
from dpctl.model.kubelet import KubeletState
from dpctl.model.plugins import Plugin
from dpctl.node.answers import may_stream, require_devices, stream_failures, unknown_resource
from dpctl.node.naming import may_be_connected
from dpctl.node.read import LiveSession
from dpctl.node.selection import Selection
from dpctl.node.streams import plugins_to_stream, possible_resources

# The length of "GPU-" and a UUID's first group: shorter prefixes could be whole IDs that do not exist.
_MIN_PREFIX = 12


async def find_target(session: LiveSession, wanted: str | None, *, needs_list: bool) -> Resource:
    """Opens a stream only with --direct, or where there is no kubelet to ask."""
    settings = session.settings
    if session.state.socket:
        _name_socket(session, wanted)
    no_kubelet = session.state.kubelet.state in (KubeletState.ABSENT, KubeletState.DOWN)
    if settings.direct or (no_kubelet and (needs_list or not settings.socket)):
        await session.stream(plugins_to_stream(session.state, settings, wanted), wanted)
    state = session.state
    resources = Selection(resource=wanted).resources(state)
    if (failures := stream_failures(state)) and not any(resource.direct for resource in resources):
        raise failures[0]
    if state.socket and not resources:
        _name_socket(session, wanted)  # its list may have shown that it serves another resource
        return _unlisted(session, needs_list)
    require_devices(state, settings)
    if not resources:
        raise unknown_resource(state, wanted or "")
    if len(resources) > 1:
        raise InvalidRequest(f"{wanted} could mean {' or '.join(r.label for r in resources)}", "Name it in full.")
    return resources[0]


def plugin_for(session: LiveSession, resource: Resource, *, by_name: bool = False) -> Plugin:
    """The one socket that certainly serves the resource. With `by_name`, --socket may be about another."""
    state = session.state
    if state.socket and (resource.socket == state.socket or not by_name):
        candidates = [plugin for plugin in state.plugins if plugin.socket == state.socket]
    else:
        serving = [plugin for plugin in state.plugins if plugin.resource == resource.name]
        candidates = [plugin for plugin in serving if may_be_connected(plugin)]
        # If the kubelet has a plugin for it, a socket that merely has its name is not that plugin.
        if not (candidates or resource.connected):
            candidates = [plugin for plugin in serving if plugin.answers] or serving[:1]
    if len(candidates) == 1:
        if not candidates[0].answers and candidates[0].error:
            raise candidates[0].error
        return candidates[0]
    possible = candidates or [
        p for p in state.plugins if p.resource in (None, resource.name) and p.answers and p.serves_devices
    ]
    if not possible:
        raise state.error("sockets") or NotFound(f"no socket serves {resource.label}", "See `dpctl plugins`.")
    sockets = ", ".join(os.path.basename(plugin.socket) for plugin in possible)
    raise Refused(
        f"refused to guess which socket serves {resource.label}: {sockets}", "Name the right one with --socket."
    )


def named_devices(resource: Resource, given: Sequence[str], *, force: bool) -> list[Device]:
    by_id = {device.id: device for device in resource.devices}
    ids = []
    for text in given:
        for part in [text] if text in by_id else text.split(","):
            ids.append(_full_id(part if part in by_id else part.removeprefix(f"{resource.label}/"), by_id, force))
    if len(set(ids)) < len(ids):
        raise InvalidRequest("a device is named twice", "Give each --id once.")
    if not force and (unknown := [device_id for device_id in ids if device_id not in by_id]):
        hidden = "" if resource.direct else "healthy or held "
        raise Refused(
            f"refused to allocate {unknown[0]}: {resource.label} has no such {hidden}device",
            "Choose a device from `dpctl list --free`, or add --force to send this ID anyway.",
        )
    return [by_id.get(device_id) or Device(resource.name, device_id, Health.UNKNOWN, None, None) for device_id in ids]


def free_devices(session: LiveSession, resource: Resource, count: int, numa: Sequence[int]) -> list[Device]:
    """At least `count` of them, on `numa` if that is given."""
    free = [device for device in resource.devices if device.available]
    state = session.state
    askable = not resource.direct and any(p.socket == resource.socket and may_stream(state, p) for p in state.plugins)
    next_step = "Add --direct to ask the plugin." if askable else "See `dpctl plugins`."
    if not free and not resource.connected and not resource.direct:
        trouble = state.error("kubelet")
        why = trouble.cause if trouble else "the kubelet is not known to be connected to its plugin"
        raise Refused(f"no device of {resource.label} is known to be healthy: {why}", next_step)
    if (
        astray := sorted(set(numa) - {node.id for node in state.machine.nodes})
        if state.machine and resource.connected
        else []
    ):
        raise InvalidRequest(f"this machine has no NUMA node {astray[0]}", "`dpctl topology` shows its nodes.")
    if numa and free and not any(device.numa for device in free):
        raise NotFound(f"no free device of {resource.label} has a known NUMA node", "Leave out --numa.")
    if numa:
        free = [device for device in free if any(node in numa for node in device.numa or ())]
    if len(free) < count:
        where = f" on NUMA node {','.join(map(str, numa))}" if numa else ""
        raise Refused(
            f"{resource.label} has {len(free)} free healthy device{'' if len(free) == 1 else 's'}{where}, not {count}",
            " ".join(["See `dpctl list`.", *(text[0].upper() + text[1:] for text in state.caveats_on([resource]))]),
        )
    return free


def _name_socket(session: LiveSession, wanted: str | None) -> None:
    """With both RESOURCE and --socket, the user's word ties them together unless the node contradicts it."""
    state = session.state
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
        session.update(replace(session.sources, name_hints={plugin.socket: names[0] if names else wanted}))
    elif wanted and not resource_matches(plugin.resource, wanted):
        raise InvalidRequest(f"{plugin.socket} serves {plugin.resource}, not {wanted}", "Leave out one of the two.")


def _unlisted(session: LiveSession, needs_list: bool) -> Resource:
    """For a named socket whose devices no source has told."""
    state = session.state
    resource = Resource(None, (), state.socket, holders_known=False)
    plugin = plugin_for(session, resource)
    if not needs_list:
        return replace(resource, name=plugin.resource)
    askable = may_stream(state, plugin) and not session.settings.direct
    direct = "add --direct to ask the plugin" if askable else "name a device with --id and --force"
    if plugin.resource is None and plugin.registered is not False:
        names = ", ".join(shlex.quote(r.label) for r in state.resources if r.socket is None)
        raise Refused(f"refused to guess which resource {plugin.socket} serves", f"Name the RESOURCE too ({names}).")
    raise NotFound(f"the kubelet has no devices from {plugin.socket}", f"Check the socket, or {direct}.")


def _full_id(text: str, by_id: dict[str, Device], force: bool) -> str:
    """Takes an ID as a narrow terminal shows it, with an ellipsis, or a long enough start of it."""
    if text in by_id or not (
        "…" in text or (len(text) >= _MIN_PREFIX and text.startswith(("GPU-", "MIG-")) and not force)
    ):
        return text
    pattern = re.compile(".*".join(map(re.escape, text.split("…", 1))) + ("" if "…" in text else "-.*"))
    matches = [device_id for device_id in by_id if pattern.fullmatch(device_id)]
    if len(matches) > 1:
        raise InvalidRequest(f"{text} could mean {matches[0]} or {matches[1]}", "Give the whole ID.")
    return matches[0] if matches else text
