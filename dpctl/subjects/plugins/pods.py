"""Which pod is, or should be, behind a socket, a resource or a device."""

import re

from dpctl.model.hardware import HostDevice, Kind
from dpctl.model.node import NodeState
from dpctl.model.plugin_pods import PluginPod
from dpctl.model.plugins import Plugin
from dpctl.vendors.known import PLUGINS_BY_NAME, known_plugin


def pod_of_socket(state: NodeState, plugin: Plugin) -> PluginPod | None:
    """By its process; for a socket that has none in a pod, by its resource."""
    if found := next((each for each in state.plugin_pods if plugin.socket in each.sockets), None):
        return found
    name = plugin.resource or plugin.driver
    named = _named_for(state, name) if name else []
    return named[0] if len(named) == 1 else None


def pods_of_resource(state: NodeState, resource: str) -> list[PluginPod]:
    sockets = {plugin.socket for plugin in state.plugins if resource in (plugin.resource, plugin.driver)}
    serving = [each for each in state.plugin_pods if sockets.intersection(each.sockets)]
    if found := serving or _named_for(state, resource):
        return found
    # One idle pod of no known kind, and one resource that no pod serves, belong together.
    idle = [each for each in without_sockets(state) if each.container.known_as in (None, "unknown")]
    is_lost = [each.name for each in state.resources if each.connected is False] == [resource]
    return idle if len(idle) == 1 and is_lost else []


def pods_for_hardware(state: NodeState, device: HostDevice) -> list[PluginPod]:
    """Those that are named for its kind."""
    return [each for each in state.plugin_pods if is_for_hardware(each.container.known_as or "", device)]


def is_for_hardware(plugin: str, device: HostDevice) -> bool:
    """`plugin` is a key of PLUGINS_BY_NAME."""
    if device.adapter:
        return plugin == device.adapter.name
    if device.kind is Kind.NIC:
        return plugin == ("SR-IOV" if device.parent else "RDMA")
    vendor = PLUGINS_BY_NAME[plugin].vendor if plugin in PLUGINS_BY_NAME else None
    return vendor is not None and vendor == device.pci.vendor


def without_sockets(state: NodeState) -> list[PluginPod]:
    """Those of pods in which no container is known to serve one."""
    serving = {each.holder.pod_uid for each in state.plugin_pods if each.sockets}
    return [each for each in state.plugin_pods if each.holder.pod_uid not in serving]


def _named_for(state: NodeState, resource: str) -> list[PluginPod]:
    def fits(pod: PluginPod) -> bool:
        # By its name again, as an earlier release may have known it less well.
        known = known_plugin(pod.holder.pod or "", pod.container.name) or PLUGINS_BY_NAME.get(
            pod.container.known_as or ""
        )
        return known is not None and re.fullmatch(known.resource, resource) is not None

    return list(filter(fits, state.plugin_pods))
