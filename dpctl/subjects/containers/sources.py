"""The sources that read the node's processes. Each reader is imported when it runs."""

from collections.abc import Mapping
from dataclasses import replace

from dpctl.capture import Capture, Reading
from dpctl.model.host import ContainerVariable
from dpctl.model.plugin_pods import PluginPods
from dpctl.model.processes import DeviceUse, RunningContainers
from dpctl.model.runtime import ContainerLog
from dpctl.node.live_grants import FOR_GRANTS
from dpctl.reading.aliases import Aliases
from dpctl.reading.host import Host
from dpctl.reading.source import Look, Source, as_value, from_host, private, public
from dpctl.subjects.cdi.sources import CDI_SPECS
from dpctl.subjects.containers import keys
from dpctl.subjects.drivers.sources import DRIVERS
from dpctl.subjects.kubelet.sources import KUBELET_VIEW
from dpctl.subjects.pci.sources import PCI_FUNCTIONS
from dpctl.subjects.plugins.sources import SOCKETS, STRAYS
from dpctl.subjects.runtime.sources import RUNTIME_PODS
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
    keys.RUNNING_CONTAINERS.name,
    _read_running,
    RunningContainers,
    after=[*FOR_GRANTS, PCI_FUNCTIONS, CDI_SPECS, DRIVERS],
    redact=public,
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
    keys.DEVICE_USE.name, _read_device_use, DeviceUse, after=[*FOR_GRANTS, PCI_FUNCTIONS], redact=_without_names
)
PLUGIN_PODS = from_host(
    keys.PLUGIN_PODS.name,
    _read_plugin_pods,
    PluginPods,
    after=[RUNNING_CONTAINERS, SOCKETS, STRAYS, RUNTIME_PODS],
    redact=_without_log_lines,
)


async def _read_own_logs(look: Look) -> Reading[Mapping[str, ContainerLog]]:
    from dpctl.subjects.containers.read.logs import read_own_logs

    wanted, _, namespace = (look.settings.log_of or "").partition(" ")
    return Reading(await look.in_thread(lambda: read_own_logs(look.host, look.capture, wanted, namespace or None)))


# By container, those of the pod in `Settings.log_of`. No check names it, so it is in no snapshot but one that a node's
# pod sends to `describe pod`.
OWN_LOGS: Source[Mapping[str, ContainerLog]] = Source(
    "own-logs",
    _read_own_logs,
    form=as_value(Mapping[str, ContainerLog]),
    after=[*KUBELET_VIEW, RUNTIME_PODS],
    steady=True,
    redact=private,
)
