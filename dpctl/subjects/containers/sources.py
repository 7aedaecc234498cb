"""The sources that read the node's processes. A plain `list` needs none, so each reader is imported when it runs."""

from dataclasses import replace

from dpctl.capture import Capture
from dpctl.model.host import ContainerVariable
from dpctl.model.plugin_pods import PluginPods
from dpctl.model.processes import DeviceUse, RunningContainers
from dpctl.node.live_grants import FOR_GRANTS
from dpctl.reading.aliases import Aliases
from dpctl.reading.host import Host
from dpctl.reading.source import from_host, public
from dpctl.subjects.cdi.sources import CDI_SPECS
from dpctl.subjects.pci.sources import PCI_FUNCTIONS
from dpctl.subjects.plugins.sources import SOCKETS, STRAYS
from dpctl.vendors.known import public_name


def _read_running(host: Host, capture: Capture) -> RunningContainers:
    from dpctl.subjects.containers.read.running import read_running

    return read_running(host, capture)


def _read_variables(host: Host, capture: Capture) -> tuple[ContainerVariable, ...]:
    from dpctl.subjects.containers.read.running import read_container_variables

    return read_container_variables(capture[RUNNING_CONTAINERS].required())


def _read_device_use(host: Host, capture: Capture) -> DeviceUse:
    from dpctl.subjects.containers.read.users import read_device_use

    return read_device_use(host, capture)


def _read_plugin_pods(host: Host, capture: Capture) -> PluginPods:
    from dpctl.subjects.containers.read.plugin_pods import read_plugin_pods

    return read_plugin_pods(host, capture, capture[RUNNING_CONTAINERS].value)


def _without_log_lines(pods: PluginPods, _: Aliases) -> PluginPods:
    rivals = tuple(replace(each, process=public_name(each.process)) for each in pods.rivals)
    return PluginPods(tuple(replace(each, lines=()) for each in pods.containers), rivals)


def _without_names(use: DeviceUse, _: Aliases) -> DeviceUse:
    return replace(use, processes=tuple(replace(each, process=public_name(each.process)) for each in use.processes))


def _with_only_device_ids(variables: tuple[ContainerVariable, ...], aliases: Aliases) -> tuple[ContainerVariable, ...]:
    return tuple(replace(each, value=aliases.of_variable(each.name, each.value)) for each in variables)


RUNNING_CONTAINERS = from_host(
    "running-containers", _read_running, RunningContainers, after=[*FOR_GRANTS, PCI_FUNCTIONS, CDI_SPECS], redact=public
)
# The device variables of those that run.
CONTAINER_VARIABLES = from_host(
    "container-variables",
    _read_variables,
    tuple[ContainerVariable, ...],
    after=[RUNNING_CONTAINERS],
    redact=_with_only_device_ids,
)
DEVICE_USE = from_host(
    "device-use", _read_device_use, DeviceUse, after=[*FOR_GRANTS, PCI_FUNCTIONS], redact=_without_names
)
PLUGIN_PODS = from_host(
    "plugin-pods", _read_plugin_pods, PluginPods, after=[RUNNING_CONTAINERS, SOCKETS, STRAYS], redact=_without_log_lines
)
