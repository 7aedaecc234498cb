from dpctl.cli.options import Invocation
from dpctl.cli.outcome import end_if_unanswered, run_once
from dpctl.errors import NotFound, PermissionDenied
from dpctl.model.kubelet import KubeletState
from dpctl.model.plugins import PluginState
from dpctl.render.output import Format, note


def plugins(invocation: Invocation) -> None:
    """Show each plugin socket, its process and its state.

    REGISTERED says whether the kubelet holds a connection to the socket. No stream is opened, whatever
    the options.
    """
    from dpctl.node.answers import require_sockets
    from dpctl.node.read import read_node
    from dpctl.render.plugins import plugin_document, plugin_table

    with invocation.node() as settings:
        state = run_once(read_node(settings, streams=False))
    require_sockets(state, settings)
    shown, output = ([plugin for plugin in state.plugins if state.socket in (None, plugin.socket)], invocation.output)
    if state.socket and isinstance(shown[0].error, NotFound) and shown[0].info is None:
        raise shown[0].error
    denied = [plugin.error for plugin in shown if isinstance(plugin.error, PermissionDenied)]
    if denied and len(denied) == len(shown):
        raise denied[0]
    if output.structured:
        output.show_document(plugin_document(state, shown))
    elif output.format is Format.NAME:
        output.show_names(plugin.socket for plugin in shown)
    else:
        output.show(output.table(plugin_table(state, shown, wide=output.wide)))
        for plugin in shown:
            if plugin.error and plugin.state is not PluginState.STALE and plugin.error not in denied:
                note(f"{plugin.error.cause}. {plugin.error.next_step}")
    if not shown:
        note(f"no plugin sockets in {state.plugin_dir}.")
    if state.kubelet.state is not KubeletState.ABSENT and (trouble := state.error("kubelet")):
        note(f"{trouble.cause}.")
    elif state.kubelet.state is KubeletState.UP and state.kubelet.pid is None and shown:
        note("PID and REGISTERED need the host's PID namespace (hostPID).")
    served = {plugin.resource for plugin in state.plugins}
    if not state.socket and (
        lost := [r.label for r in state.resources if r.connected is False and r.name not in served]
    ):
        note(f"no socket is known to serve {', '.join(lost)}, which the kubelet has had.")
    end_if_unanswered(denied)
