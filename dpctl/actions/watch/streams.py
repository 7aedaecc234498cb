"""When a watch may open a stream. It lives long, so what was true at its start must be held on to."""

from dpctl.actions.watch.follower import PluginReport
from dpctl.model.devices import resource_matches
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState
from dpctl.model.plugins import Plugin
from dpctl.reading.host import Host, file_identity
from dpctl.safety.rules import Call, CallContext
from dpctl.settings import Settings
from dpctl.subjects.plugins.stream_policy import call_context, forced_resource, plugins_to_stream


class StreamRequests:
    def __init__(self, opening: NodeState, settings: Settings, resource: str | None) -> None:
        self._settings, self._resource = settings, resource
        # Settled now, so that --force cannot pass to a namesake that appears later.
        self._forced = forced_resource(opening, settings, resource)
        self._ever_tied = False
        # By endpoint: the instance that was asked, and through which socket. Two sockets can lead to one.
        self._asked: dict[str, tuple[tuple[int, ...] | None, str, float | None]] = {}

    def due(self, host: Host, state: NodeState, reports: dict[str, PluginReport]) -> list[tuple[Plugin, CallContext]]:
        """The plugins whose first list is wanted and has yet to come."""
        wanted = self._resource
        self._ever_tied |= bool(wanted and any(resource_matches(p.resource, wanted) for p in state.plugins))
        alive = {(r.socket, r.plugin.created) for r in reports.values() if r.plugin and r.plugin.answers}
        self._asked = {
            endpoint: asked
            for endpoint, asked in self._asked.items()
            if asked[1:] in alive or file_identity(host.stat(endpoint)) == asked[0]
        }
        requests = []
        for plugin in plugins_to_stream(state, self._settings, wanted, search=not self._ever_tied):
            report = reports[plugin.socket]
            if not plugin.answers or report.listing or (report.starting and _kubelet_is_due(state, plugin)):
                continue
            asker = (file_identity(host.stat(plugin.endpoint)), plugin.socket, plugin.created)
            if self._asked.setdefault(plugin.endpoint, asker)[1:] == asker[1:]:
                requests.append((plugin, call_context(Call.STREAM, state, plugin, self._settings, self._forced)))
        return requests


def _kubelet_is_due(state: NodeState, plugin: Plugin) -> bool:
    """The kubelet goes first with a new plugin, and its account is what shows the plugin's family."""
    resource = state.resource(plugin.resource)
    return state.kubelet.state is not KubeletState.ABSENT and not (plugin.heard and resource and resource.connected)
