from collections.abc import Iterator, Sequence
from dataclasses import replace

from dpctl.cli.answer import answer
from dpctl.cli.notes import Note, caveats_of
from dpctl.cli.options import Invocation, for_any_node
from dpctl.cli.report import Report, Result, named
from dpctl.errors import NotFound, PermissionDenied
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState
from dpctl.model.plugins import Plugin, PluginState
from dpctl.render.output import Format
from dpctl.settings import Settings


@for_any_node
def plugins(invocation: Invocation) -> None:
    """Show each plugin and DRA driver, its state and its pod.

    REGISTERED says whether the kubelet holds a connection to the socket. No stream is opened, whatever
    the options.
    """
    from dpctl.actions.read import read_node_and_plugin_pods
    from dpctl.node.require import asked_for_failures, require_sockets
    from dpctl.render.plugins import plugin_document, plugin_table
    from dpctl.subjects.plugins.sources import SOCKETS

    output, socket = invocation.output, invocation.settings.socket

    async def ask(settings: Settings) -> Report:
        state = await read_node_and_plugin_pods(replace(settings, socket=socket))
        require_sockets(state, settings)
        shown = [plugin for plugin in state.plugins if state.socket in (None, plugin.socket)]
        if state.socket and isinstance(shown[0].error, NotFound) and shown[0].info is None:
            raise shown[0].error
        denied = [plugin.error for plugin in shown if isinstance(plugin.error, PermissionDenied)]
        if denied and len(denied) == len(shown):
            raise denied[0]
        notes = [*map(Note, _notes(state, shown)), *(each for each in caveats_of(state, []) if each.warning)]
        if output.structured:
            result = Result(plugin_document(state, shown))
        elif output.format is Format.NAME:
            result = Result(names=[named(settings, plugin.socket) for plugin in shown])
        else:
            result = Result(tables=[plugin_table(state, shown, wide=output.wide)])
            errors = [plugin.error for plugin in shown if plugin.error and plugin.state is not PluginState.STALE]
            notes[:0] = (
                Note(f"{error.cause}. {error.next_step}", kind=type(error).__name__)
                for error in errors
                if not isinstance(error, PermissionDenied)
            )
        unlisted = state.error(SOCKETS.name)
        failures = [*denied, unlisted] if unlisted and not state.socket else denied
        return Report(result, notes, [*failures, *asked_for_failures(state)])

    # With either of these, another node's snapshot would open streams.
    answer(invocation, ask, streams=False)


def _notes(state: NodeState, shown: Sequence[Plugin]) -> Iterator[str]:
    from dpctl.subjects.kubelet.sources import KUBELET_STATUS
    from dpctl.subjects.plugins.pods import pod_of_socket, without_sockets

    if not shown:
        yield f"no plugin sockets in {state.plugin_dir}."
    if state.kubelet.state is not KubeletState.ABSENT and (trouble := state.error(KUBELET_STATUS.name)):
        yield f"{trouble.cause}."
    elif state.kubelet.state is KubeletState.UP and state.kubelet.pid is None and shown:
        yield "PID and REGISTERED need the host's PID namespace (hostPID)."
    served = {plugin.resource for plugin in state.plugins}
    if not state.socket and (
        lost := [r.label for r in state.resources if r.connected is False and r.name not in served]
    ):
        yield f"{', '.join(lost)} was registered earlier, and no plugin serves it now."
    shown_pods = {pod_of_socket(state, plugin) for plugin in state.plugins}
    if not state.socket:
        for pod in without_sockets(state):
            if pod not in shown_pods:
                said = f" It logged: {pod.container.lines[-1]}" if pod.container.lines else ""
                yield f"the plugin's pod {pod.holder.pod_label} {pod.status}, and no socket is known to be its.{said}"
