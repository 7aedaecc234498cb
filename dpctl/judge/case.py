"""What every check is given."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any, TypeVar

from dpctl.capture import Capture
from dpctl.model.devices import Resource
from dpctl.model.frozen import frozen
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState
from dpctl.model.plugins import Plugin
from dpctl.node.accounts import is_known_to_kubelet
from dpctl.settings import Settings
from dpctl.subjects.kubelet.sources import KUBELET_STATUS, POD_RESOURCES
from dpctl.subjects.plugins.stream_policy import may_suggest_direct

_T = TypeVar("_T")

# The subject of findings about the kubelet itself.
KUBELET = "kubelet"


@frozen
class Case:
    # Beyond what `state` was joined from, a check can reach only the parts that its catalogue entry names.
    capture: Capture
    state: NodeState
    settings: Settings
    # By resource, how many healthy devices the user expects at least.
    expected: Mapping[str, int] = field(default_factory=dict)
    # The results of the `shared` functions.
    worked_out: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def kubelet_is_up(self) -> bool:
        return self.state.kubelet.state is KubeletState.UP

    @property
    def why_no_view(self) -> str | None:
        """Why the kubelet's account of devices and holders is missing, if it is."""
        error = self.capture[KUBELET_STATUS].error or self.capture[POD_RESOURCES].error
        return error.cause if error else None

    def kubelets_resources(self) -> list[Resource]:
        """Those that the kubelet has heard of, rather than only a plugin."""
        return [resource for resource in self.state.resources if is_known_to_kubelet(self.capture, resource)]

    def plugins_of(self, resource: str | None) -> list[Plugin]:
        return [plugin for plugin in self.state.plugins if resource and plugin.resource == resource]

    def direct_advice(self, *plugins: Plugin) -> str:
        """A sentence to append to a fix, or nothing if --direct is given already or would be refused."""
        if may_suggest_direct(self.state, plugins) and not self.settings.direct:
            return " On the node, `dpctl doctor --direct` examines its list."
        return ""


def shared(work_out: Callable[[Case], _T]) -> Callable[[Case], _T]:
    """For a function of the case that several checks call: it runs once in a diagnosis."""

    @functools.wraps(work_out)
    def once(case: Case) -> _T:
        if work_out not in case.worked_out:
            case.worked_out[work_out] = work_out(case)
        result: _T = case.worked_out[work_out]
        return result

    return once


def about_process(plugin: Plugin) -> list[str]:
    """Evidence that names the process behind a socket, if that is known."""
    if plugin.process is None:
        return []
    name = f" ({plugin.process.name})" if plugin.process.name else ""
    return [f"process {plugin.process.pid}{name} listens on it"]
