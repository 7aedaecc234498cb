"""Whether a reading answers the question that was asked, and if not, why."""

import posixpath
import shlex
from collections.abc import Sequence
from difflib import get_close_matches

from dpctl.capture import Capture
from dpctl.errors import DpctlError, InvalidRequest, NotFound, PermissionDenied
from dpctl.model.devices import resource_matches
from dpctl.model.kubelet import KubeletState, Registration
from dpctl.model.node import NodeState
from dpctl.settings import Settings
from dpctl.subjects.api.sources import API_OBJECTS
from dpctl.subjects.kubelet.sources import ALLOCATABLE, CHECKPOINT, KUBELET_STATUS, POD_RESOURCES, REGISTRATION
from dpctl.subjects.plugins.sources import SOCKETS, STRAYS
from dpctl.subjects.plugins.stream_policy import may_stream


def stream_failures(state: NodeState) -> list[DpctlError]:
    """For plugins whose own list was needed."""
    return [source.error for source in state.sources if source.error and source.name.startswith("plugin:")]


def asked_for_failures(state: NodeState) -> list[DpctlError]:
    """For what the user asked to be read as well: the plugins' own lists, and the API server's."""
    return [*stream_failures(state), *api_errors(state)]


def api_errors(state: NodeState) -> list[DpctlError]:
    return [source.error for source in state.sources if source.error and source.name == API_OBJECTS.name]


def require_sockets(state: NodeState, settings: Settings) -> None:
    """Raises if no socket could be looked for. Where only some could not, the rest are an answer."""
    error = None if state.plugins else state.error(SOCKETS.name)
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
    if state.socket:
        answered = any(each.direct or each.socket == state.socket for each in state.resources)
    else:
        answered = any(each.direct or each.devices for each in state.resources)
    if answered:
        return
    if state.socket and failures:
        raise failures[0]
    if state.kubelet.state is not KubeletState.ABSENT and (state.holders_confirmed or not state.error(CHECKPOINT.name)):
        if isinstance(denied := state.error(CHECKPOINT.name), PermissionDenied) and state.error(ALLOCATABLE.name):
            raise denied
        return
    require_sockets(state, settings)
    if state.kubelet.state is KubeletState.ABSENT:
        if not (settings.plugin_dir or settings.direct or settings.socket):
            askable = any(may_stream(state, plugin) for plugin in state.plugins)
            next_step = "Add --direct to ask the plugins there." if askable else "Start it, or give --plugin-dir."
            raise NotFound(f"no kubelet has used {state.plugin_dir}", next_step)
    elif not failures:
        checkpoint = state.error(CHECKPOINT.name)
        errors = [
            None if isinstance(checkpoint, NotFound) else checkpoint,
            state.error(KUBELET_STATUS.name),
            state.error(POD_RESOURCES.name),
        ]
        raise next(error for error in errors if error)


def require_node(capture: Capture, state: NodeState, settings: Settings) -> None:
    """Raises where there is no node to speak of, or none of it may be read."""
    hidden_kubelet = (capture[REGISTRATION].value or Registration()).hidden_kubelet
    has_signs = hidden_kubelet or capture[STRAYS].value or state.socket
    no_node = state.kubelet.state is KubeletState.ABSENT and not has_signs
    if no_node or (isinstance(state.error(SOCKETS.name), PermissionDenied) and not state.holders_confirmed):
        require_sockets(state, settings)
    if isinstance(denied := state.error(KUBELET_STATUS.name) or state.error(POD_RESOURCES.name), PermissionDenied):
        raise denied
    for plugin in state.plugins:
        if plugin.socket == state.socket and plugin.info is None and isinstance(plugin.error, NotFound):
            raise plugin.error


def require_kubelet(state: NodeState, settings: Settings) -> None:
    if state.kubelet.state is KubeletState.ABSENT:
        require_sockets(state, settings)
        raise NotFound(f"no kubelet uses {state.plugin_dir}", "Run dpctl on a node, or try --demo.")
    if error := state.error(KUBELET_STATUS.name) or state.error(POD_RESOURCES.name):
        raise type(error)(error.cause, error.next_step)


def unknown_resource(state: NodeState, wanted: str) -> NotFound:
    names = [resource.name for resource in state.resources if resource.name]
    advice = []
    if nearest := nearest_resource(wanted, names):
        advice.append(f"Did you mean {nearest}?")
    if nameless := next((r for r in state.resources if r.name is None and r.socket), None):
        socket = shlex.quote(posixpath.basename(nameless.socket or ""))
        advice.append(f"A plugin cannot be asked its resource's name; try --socket {socket}.")
    if not advice:
        advice.append(f"It has {', '.join(names)}." if names else "It has none; see `dpctl plugins`.")
    return NotFound(f"this node has no resource {wanted}", " ".join(advice))


def _require_device_plugin(state: NodeState, resource: str | None) -> None:
    for plugin in state.plugins:
        if plugin.socket == state.socket and plugin.info and not (plugin.serves_devices or plugin.driver):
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


def nearest_resource(wanted: str, names: Sequence[str]) -> str | None:
    """None if no name is near. `wanted` is a full name or the part after the slash.

    That part counts for most, since one vendor's names are all alike before it.
    """
    short = _after_slash(wanted)
    # With sharing turned on, NVIDIA's plugin can rename gpu to gpu.shared.
    longer = [name for name in names if short and _after_slash(name).startswith(short)]
    misspelt = [name for name in names if get_close_matches(short, [_after_slash(name)], cutoff=0.65)]
    if candidates := longer or misspelt:
        return get_close_matches(wanted, candidates, n=1, cutoff=0)[0]
    return next(iter(get_close_matches(wanted, names, n=1, cutoff=0.8)), None)


def _after_slash(name: str) -> str:
    return name.rpartition("/")[2].lower()
