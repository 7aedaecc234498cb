"""Whether a reading answers the question that was asked, and if not, why."""

import difflib
import os
import shlex

from dpctl.errors import DpctlError, InvalidRequest, NotFound, PermissionDenied
from dpctl.model.devices import resource_matches
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState
from dpctl.model.plugins import Plugin
from dpctl.node.settings import Settings
from dpctl.node.streams import verdict
from dpctl.safety.families import Risk
from dpctl.safety.rules import Call


def stream_failures(state: NodeState) -> list[DpctlError]:
    """For plugins whose own list was needed."""
    return [source.error for source in state.sources if source.error and source.name.startswith("plugin:")]


def require_sockets(state: NodeState, settings: Settings) -> None:
    error = state.error("sockets")
    if isinstance(error, NotFound):
        elsewhere = "Run dpctl on a node, give --plugin-dir or --host-root, or try --demo."
        raise NotFound(error.cause, "Check --plugin-dir." if settings.plugin_dir else elsewhere)
    if error:
        raise error


def require_devices(state: NodeState, settings: Settings, resource: str | None = None) -> None:
    """Raises if no source could say which devices there are, so that none is never mistaken for unknown."""
    if state.socket:
        _require_device_plugin(state, resource)
    failures = stream_failures(state)
    if any(
        r.direct or (r.devices and not state.socket) or r.socket == state.socket is not None for r in state.resources
    ):
        return
    if state.socket and failures:
        raise failures[0]
    if state.kubelet.state is not KubeletState.ABSENT and (state.holders_confirmed or not state.error("checkpoint")):
        if isinstance(denied := state.error("checkpoint"), PermissionDenied) and state.error("allocatable"):
            raise denied
        return
    require_sockets(state, settings)
    if state.kubelet.state is KubeletState.ABSENT:
        if not (settings.plugin_dir or settings.direct or settings.socket):
            askable = any(may_stream(state, plugin) for plugin in state.plugins)
            next_step = "Add --direct to ask the plugins there." if askable else "Start it, or give --plugin-dir."
            raise NotFound(f"no kubelet has used {state.plugin_dir}", next_step)
    elif not failures:
        checkpoint = state.error("checkpoint")
        errors = [
            None if isinstance(checkpoint, NotFound) else checkpoint,
            state.error("kubelet"),
            state.error("pod-resources"),
        ]
        raise next(error for error in errors if error)


def may_stream(state: NodeState, plugin: Plugin) -> bool:
    """Advice must never lead to a refusal."""
    return plugin.answers and plugin.serves_devices and verdict(Call.STREAM, state, plugin).risk is not Risk.HARMFUL


def unknown_resource(state: NodeState, wanted: str) -> NotFound:
    names = [resource.name for resource in state.resources if resource.name]
    if nameless := next((r for r in state.resources if r.name is None and r.socket), None):
        socket = shlex.quote(os.path.basename(nameless.socket or ""))
        next_step = f"A plugin cannot be asked its resource's name; try --socket {socket}."
    elif close := difflib.get_close_matches(wanted, names, n=1, cutoff=0.8):
        next_step = f"Did you mean {close[0]}?"
    else:
        next_step = f"It has {', '.join(names)}." if names else "It has none; see `dpctl plugins`."
    return NotFound(f"this node has no resource {wanted}", next_step)


def _require_device_plugin(state: NodeState, resource: str | None) -> None:
    for plugin in state.plugins:
        if plugin.socket == state.socket and plugin.info and not plugin.serves_devices:
            raise NotFound(f"{plugin.socket} is a {plugin.info.type}, not a device plugin", "See `dpctl plugins`.")
        if (
            plugin.socket == state.socket
            and resource
            and plugin.resource
            and not resource_matches(plugin.resource, resource)
        ):
            raise InvalidRequest(
                f"{plugin.socket} serves {plugin.resource}, not {resource}", "Leave out one of the two."
            )
