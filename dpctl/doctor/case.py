"""What every check is given."""

from dpctl.model.devices import Resource
from dpctl.model.frozen import frozen
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState
from dpctl.model.plugins import Plugin
from dpctl.node.answers import may_stream
from dpctl.node.settings import Settings
from dpctl.node.sources import Survey

KUBELET = "kubelet"


@frozen
class Case:
    survey: Survey
    state: NodeState
    settings: Settings

    @property
    def kubelet_is_up(self) -> bool:
        return self.state.kubelet.state is KubeletState.UP

    @property
    def why_no_view(self) -> str | None:
        """Why the kubelet's account of devices and holders is missing, if it is."""
        error = self.state.error("kubelet") or self.state.error("pod-resources")
        return error.cause if error else None

    def resources(self) -> list[Resource]:
        """Those that the kubelet has heard of, rather than only a plugin."""
        checkpoint = self.survey.sources.view.checkpoint.value
        recorded = checkpoint.registered if checkpoint else {}
        return [
            r
            for r in self.state.resources
            if r.name and (r.name in recorded or not r.direct or r.connected or r.allocated)
        ]

    def plugins_of(self, resource: str | None) -> list[Plugin]:
        return [plugin for plugin in self.state.plugins if resource and plugin.resource == resource]

    def direct_advice(self, *plugins: Plugin) -> str:
        """Never a command that would be refused."""
        askable = plugins and all(may_stream(self.state, plugin) for plugin in plugins)
        return (
            " On the node, `dpctl doctor --direct` examines its list." if askable and not self.settings.direct else ""
        )


def about_process(plugin: Plugin) -> list[str]:
    process = plugin.process
    return [f"process {process.pid}{f' ({process.name})' if process.name else ''} listens on it"] if process else []
