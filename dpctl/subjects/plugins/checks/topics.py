"""What checks of other subjects refer to, to name a plugin's fault as their cause."""

from dpctl.judge.case import Case, shared
from dpctl.model.devices import Resource
from dpctl.model.plugins import Plugin, PluginState
from dpctl.subjects.plugins.infer_resource import Clues, name_plugins
from dpctl.subjects.plugins.sources import STRAYS

# The links below a plugin, the nearest to it first.
BROKEN_LINKS = (
    "pod-cannot-start",
    "runtime-not-selected",
    "runtime-handler-missing",
    "toolkit-misconfigured",
    "driver-incomplete",
    "driver-mismatch",
    "driver-not-loaded",
    "operator-stalled",
)
# Faults of a socket that keep its resource from the kubelet, the deepest first.
SOCKET_FAULTS = (
    "list-too-large",
    "plugin-wrong-directory",
    "plugin-unresponsive",
    "plugin-broken",
    "plugin-unregistered",
)


@shared
def strays(case: Case) -> list[Plugin]:
    """The device plugins that serve in a directory which the kubelet does not use."""
    serving = [
        plugin
        for plugin in case.capture[STRAYS].value or ()
        if plugin.serves_devices and (plugin.answers or plugin.info or plugin.state is PluginState.UNRESPONSIVE)
    ]
    if not serving:
        return []
    known = {resource.label: [device.id for device in resource.devices] for resource in case.kubelets_resources()}
    # Each alone, and as unconnected, so that none is named by elimination.
    clues = Clues(known, (), (), {}, {})
    return [name_plugins([plugin], clues)[0] for plugin in serving]


def idle_devices_of(resource: Resource) -> str:
    """What `device-unhealthy` explains: those devices, and not all that may be wrong with the resource."""
    return f"the idle unhealthy devices of {resource.label}"
