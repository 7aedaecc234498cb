from collections.abc import Iterator, Sequence
from dataclasses import replace

from dpctl.cli.options import Invocation, for_any_node
from dpctl.cli.outcome import Remark
from dpctl.cli.report import Report, Result, answer, named
from dpctl.errors import NotFound, PermissionDenied
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState
from dpctl.model.plugins import Plugin, PluginState
from dpctl.node.settings import Settings
from dpctl.render.output import Format


@for_any_node
def plugins(invocation: Invocation) -> None:
    """Show each plugin socket, its process and its state.

    REGISTERED says whether the kubelet holds a connection to the socket. No stream is opened, whatever
    the options.
    """
    from dpctl.node.answers import require_sockets
    from dpctl.node.read import read_node
    from dpctl.render.plugins import plugin_document, plugin_table

    output, socket = invocation.output, invocation.settings.socket

    async def ask(settings: Settings) -> Report:
        state = await read_node(replace(settings, socket=socket), streams=False)
        require_sockets(state, settings)
        shown = [plugin for plugin in state.plugins if state.socket in (None, plugin.socket)]
        if state.socket and isinstance(shown[0].error, NotFound) and shown[0].info is None:
            raise shown[0].error
        denied = [plugin.error for plugin in shown if isinstance(plugin.error, PermissionDenied)]
        if denied and len(denied) == len(shown):
            raise denied[0]
        notes = list(_notes(state, shown))
        if output.structured:
            result = Result(plugin_document(state, shown))
        elif output.format is Format.NAME:
            result = Result(names=[named(settings, plugin.socket) for plugin in shown])
        else:
            result = Result(tables=[plugin_table(state, shown, wide=output.wide)])
            errors = (plugin.error for plugin in shown if plugin.state is not PluginState.STALE)
            notes[:0] = (f"{error.cause}. {error.next_step}" for error in errors if error and error not in denied)
        return Report(result, list(map(Remark, notes)), denied)

    # With either of these, another node's snapshot would open streams.
    answer(replace(invocation, settings=replace(invocation.settings, direct=False, socket=None)), ask)


def _notes(state: NodeState, shown: Sequence[Plugin]) -> Iterator[str]:
    if not shown:
        yield f"no plugin sockets in {state.plugin_dir}."
    if state.kubelet.state is not KubeletState.ABSENT and (trouble := state.error("kubelet")):
        yield f"{trouble.cause}."
    elif state.kubelet.state is KubeletState.UP and state.kubelet.pid is None and shown:
        yield "PID and REGISTERED need the host's PID namespace (hostPID)."
    served = {plugin.resource for plugin in state.plugins}
    if not state.socket and (
        lost := [r.label for r in state.resources if r.connected is False and r.name not in served]
    ):
        yield f"no socket is known to serve {', '.join(lost)}, which the kubelet has had."
