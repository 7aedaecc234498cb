"""The sources for which a failure is not simply a gap: an absent file may be an answer, and some may not matter."""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from dpctl.errors import (
    CallFailed,
    ConnectionLost,
    DpctlError,
    LeftOut,
    LimitExceeded,
    NotFound,
    NotServed,
    PermissionDenied,
    ProtocolViolation,
    Unresponsive,
)
from dpctl.judge.case import Case, shared
from dpctl.judge.entry import Gap, Need
from dpctl.model.access import FILES_UNSEEN, PROCESSES_HIDDEN, Access
from dpctl.model.allocation import ContainerResponse, cdi_names
from dpctl.model.api import ApiKind
from dpctl.model.hardware import Kind
from dpctl.model.kubelet import KubeletState
from dpctl.model.processes import RunningContainer
from dpctl.model.wording import some
from dpctl.node.forgotten import idle_hardware
from dpctl.node.live_grants import live_grants
from dpctl.reading.source import Source
from dpctl.subjects.api.requests import has_dra
from dpctl.subjects.api.sources import api_objects
from dpctl.subjects.cdi.responses import device_variables
from dpctl.subjects.cdi.sources import CDI_SPECS
from dpctl.subjects.containers.sources import CONTAINER_VARIABLES, DEVICE_USE, PLUGIN_PODS, RUNNING_CONTAINERS
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.kubelet.sources import (
    ALLOCATABLE,
    CHECKPOINT,
    CPU_STATE,
    DRA_STATE,
    KUBELET_CONFIG,
    KUBELET_STATUS,
    KUBELET_VERSION,
    MEMORY_STATE,
    POD_FOLDERS,
    POD_LOGS,
    POD_RESOURCES,
    STATE_FILES,
    checkpoint_entries,
    claim_entries,
)
from dpctl.subjects.kubelet.state_files import FOR_NEXT_START, own_files
from dpctl.subjects.pci.sources import HOST_DEVICES, PAST_RESOURCES
from dpctl.subjects.plugins.sources import SOCKETS, plugin_lists
from dpctl.subjects.plugins.stream_policy import may_stream

# These failures of a stream are the plugin's own, and so are findings rather than gaps.
LIST_FAULTS = (LimitExceeded, Unresponsive, CallFailed, ConnectionLost, ProtocolViolation)


def _need(*sources: Source[Any]) -> Callable[[Callable[[Case], Iterable[Gap]]], Need]:
    return lambda gaps: Need(sources, shared(lambda case: list(gaps(case))))


@_need(KUBELET_STATUS)
def kubelet_state(case: Case) -> Iterator[Gap]:
    if case.state.kubelet.state is KubeletState.UNKNOWN:
        yield Gap(case.why_no_view or "the kubelet was not asked")


@_need(KUBELET_STATUS, POD_RESOURCES)
def kubelets_answers(case: Case) -> Iterator[Gap]:
    if case.why_no_view:
        yield Gap(case.why_no_view)


@_need(KUBELET_VERSION)
def version_where_devices_are_held(case: Case) -> Iterator[Gap]:
    error = case.capture[KUBELET_VERSION].error
    if error and any(resource.allocated for resource in case.kubelets_resources()):
        yield Gap(error.cause, expected=True)  # only a remark on three old patch releases rests on it


@_need(KUBELET_CONFIG)
def configuration(case: Case) -> Iterator[Gap]:
    reading = case.capture[KUBELET_CONFIG]
    if reading.error and case.state.resources:
        yield Gap(reading.error.cause)
    elif reading.value and case.state.resources:
        yield from map(Gap, reading.value.gaps)


@_need(CHECKPOINT)
def checkpoint(case: Case) -> Iterator[Gap]:
    """There is none until the first plugin registers."""
    if (error := case.capture[CHECKPOINT].error) and not isinstance(error, NotFound):
        yield Gap(error.cause)


@_need(DRA_STATE)
def claims(case: Case) -> Iterator[Gap]:
    if (error := case.capture[DRA_STATE].error) and not isinstance(error, NotFound):
        yield Gap(error.cause, expected=not has_dra(case.capture))


@_need(KUBELET_STATUS, POD_RESOURCES, POD_FOLDERS, RUNNING_CONTAINERS)
def pods_behind_claims(case: Case) -> Iterator[Gap]:
    """Their containers only help to tell a pod that is still ending."""
    if claim_entries(case.capture):
        yield from kubelets_answers.gaps(case)


@_need()
def slices(case: Case) -> Iterator[Gap]:
    yield from _without_api(case, ApiKind.SLICES)


@_need()
def warning_events(case: Case) -> Iterator[Gap]:
    yield from _without_api(case, ApiKind.PODS, ApiKind.EVENTS, ApiKind.CLAIMS)


@_need(SOCKETS)
def drivers_connections(case: Case) -> Iterator[Gap]:
    version = case.state.kubelet.version
    if any(each.driver and each.answers and each.registered is None for each in case.state.plugins):
        if version and version.before(1, 34):
            yield Gap("before 1.34, the kubelet connects to a DRA driver only at its first claim", expected=True)
        else:
            yield Gap("nothing shows whether the kubelet is connected to a DRA driver")


def _without_api(case: Case, *kinds: ApiKind) -> Iterator[Gap]:
    api = api_objects(case.capture)
    if has_dra(case.capture) and (why := api.why_not(*kinds)):
        yield Gap(why, expected=case.capture.redacted or api.missing.keys().isdisjoint(kinds))


@_need(POD_LOGS)
def pod_logs(case: Case) -> Iterator[Gap]:
    if (
        (error := case.capture[POD_LOGS].error)
        and not isinstance(error, NotFound)
        and (checkpoint_entries(case.capture) or claim_entries(case.capture))
    ):
        yield Gap(error.cause)


@_need(*STATE_FILES.values(), *FOR_NEXT_START)
def state_files(case: Case) -> Iterator[Gap]:
    """Each verdict says for itself what it could not tell without the machine."""
    yield from (Gap(failure.cause) for failure in own_files(case.capture)[1])
    if (error := case.capture.paths.root.error) and case.state.kubelet.state is not KubeletState.ABSENT:
        yield Gap(error.cause)


@_need(ALLOCATABLE)
def device_topologies(case: Case) -> Iterator[Gap]:
    error = case.capture[ALLOCATABLE].error
    if error and not all(resource.direct or resource.dra for resource in case.state.resources):
        yield Gap(case.why_no_view or error.cause, expected=isinstance(error, NotServed))


@_need(SOCKETS)
def sockets(case: Case) -> Iterator[Gap]:
    if error := case.capture[SOCKETS].error:
        yield Gap(error.cause)
    yield from (Gap(each.error.cause) for each in case.state.plugins if isinstance(each.error, PermissionDenied))


@_need(SOCKETS)
def kubelets_connections(case: Case) -> Iterator[Gap]:
    connected = {resource.name for resource in case.state.resources if resource.name and resource.connected}
    for plugin in case.state.plugins:
        if plugin.answers and plugin.serves_devices and plugin.registered is None and plugin.resource not in connected:
            yield Gap("the kubelet's connections cannot be seen without the host's PID namespace")


@_need(SOCKETS)
def lists_that_were_asked_for(case: Case) -> Iterator[Gap]:
    yield from sockets.gaps(case)
    for plugin in case.state.plugins:
        listing = plugin_lists(case.capture).get(plugin.socket)
        if plugin.answers and listing and listing.error and not isinstance(listing.error, LIST_FAULTS):
            yield Gap(listing.error.cause)


@_need(SOCKETS)
def device_lists(case: Case) -> Iterator[Gap]:
    yield from _unasked_lists(case)
    yield from lists_that_were_asked_for.gaps(case)


@_need(SOCKETS)
def device_lists_or_capacity(case: Case) -> Iterator[Gap]:
    """The Node object's capacity tells how many devices are unhealthy, though not which."""
    resources = [resource for resource in case.state.resources if not resource.dra]
    if not resources or any(resource.unhealthy is None for resource in resources):
        yield from _unasked_lists(case)
    yield from lists_that_were_asked_for.gaps(case)


@_need(HOST_DEVICES)
def host_devices(case: Case) -> Iterator[Gap]:
    """The host's devices, and the kubelet's answers to compare them with."""
    reading = case.capture[HOST_DEVICES]
    if reading.value is None:
        yield Gap(reading.error.cause if reading.error else "the host's devices were not read")
        return
    yield from (Gap(error.cause) for error in reading.value.unseen)
    if case.why_no_view and has_devices_to_count(case):
        yield Gap(case.why_no_view)


def has_devices_to_count(case: Case) -> bool:
    """Whether the host has any but its plain NICs and its console."""
    devices = case.state.hardware.host_devices
    return any(each.parent or each.is_rdma or each.kind in (Kind.GPU, Kind.ACCELERATOR) for each in devices)


@_need(PAST_RESOURCES)
def past_resources(case: Case) -> Iterator[Gap]:
    """They matter only if nothing hands out a device that is bound for passthrough."""
    error = case.capture[PAST_RESOURCES].error
    if error and any(device.pci.passed_through for device in idle_hardware(case.state.hardware)):
        yield Gap(error.cause, expected=True)  # as it is in a pod, where the Node object tells instead


@_need(KERNEL_LOG)
def kernel_log(case: Case) -> Iterator[Gap]:
    reading = case.capture[KERNEL_LOG]
    if reading.value is None:
        why = reading.error.cause if reading.error else "the kernel log was not read"
        yield Gap(why, expected=isinstance(reading.error, LeftOut))


@_need(CONTAINER_VARIABLES)
def containers(case: Case) -> Iterator[Gap]:
    """Their variables matter only if a live pod was given one, or if the host has GPUs that one could open up."""
    reading = case.capture[CONTAINER_VARIABLES]
    has_gpus = any(each.listed_by for each in case.state.hardware.host_devices)
    if reading.value is None and (has_gpus or any(map(device_variables, _live_responses(case)))):
        yield _unread(case, reading.error)


@_need(RUNNING_CONTAINERS)
def granted_containers(case: Case) -> Iterator[Gap]:
    """They matter only if a live pod was given something that can mean a device file."""
    reading = case.capture[RUNNING_CONTAINERS]
    if reading.value is None and any(
        each.devices or cdi_names(each) or device_variables(each) for each in _live_responses(case)
    ):
        yield _unread(case, reading.error)


@_need(HOST_DEVICES, CDI_SPECS)
def meaning_of_grants(case: Case) -> Iterator[Gap]:
    """What tells which files a saved response means, and whose they are."""
    responses, inventory, specs = list(_live_responses(case)), case.capture[HOST_DEVICES], case.capture[CDI_SPECS]
    if any(each.devices or cdi_names(each) or device_variables(each) for each in responses):
        errors = inventory.value.unseen if inventory.value else filter(None, [inventory.error])
        yield from (Gap(error.cause) for error in errors)
    if any(map(cdi_names, responses)):
        if specs.error:
            yield Gap(specs.error.cause)
        elif specs.value:
            yield from map(Gap, specs.value.unseen)


@_need(RUNNING_CONTAINERS)
def pinned_containers(case: Case) -> Iterator[Gap]:
    if case.capture[RUNNING_CONTAINERS].value is None and case.state.pinnings:
        yield _unread(case, case.capture[RUNNING_CONTAINERS].error)


@_need(CPU_STATE, MEMORY_STATE)
def pinnings(case: Case) -> Iterator[Gap]:
    for reading in (case.capture[CPU_STATE], case.capture[MEMORY_STATE]):
        if reading.error and not isinstance(reading.error, NotFound) and case.state.containers:
            yield Gap(reading.error.cause)


@_need(RUNNING_CONTAINERS)
def container_files(case: Case) -> Iterator[Gap]:
    if any(each.files is None for each in _with_granted_files(case)):
        yield Gap(FILES_UNSEEN)


@_need(RUNNING_CONTAINERS)
def device_rules(case: Case) -> Iterator[Gap]:
    yield from (Gap(each.rules.unread_because) for each in _with_granted_files(case) if each.rules.unread_because)
    files = (file for container in case.state.containers or () for file in container.files)
    if any(each.access is Access.UNKNOWN and not each.was_unread for each in files):
        yield Gap("a container has device rules that dpctl cannot follow")


@_need(RUNNING_CONTAINERS)
def systemd_units(case: Case) -> Iterator[Gap]:
    scopes = (each.scope for each in _with_granted_files(case) if each.scope)
    yield from (Gap(each.unread_because) for each in scopes if each.unread_because)


@_need(DEVICE_USE)
def device_users(case: Case) -> Iterator[Gap]:
    """They matter only if a device that pods can have has a file."""
    reading, physicals = case.capture[DEVICE_USE], case.state.hardware.physicals.values()
    has_files = any(each.entries and each.host and each.host.device_nodes for each in physicals)
    if reading.value is None and (has_files or any(each.devices for each in _live_responses(case))):
        yield _unread(case, reading.error)


@_need(DEVICE_USE)
def every_process(case: Case) -> Iterator[Gap]:
    if case.state.use and case.state.use.hidden:
        yield Gap(PROCESSES_HIDDEN)


@_need(PLUGIN_PODS, RUNNING_CONTAINERS)
def listeners(case: Case) -> Iterator[Gap]:
    error = case.capture[PLUGIN_PODS].error or case.capture[RUNNING_CONTAINERS].error
    if case.state.plugins and (error or case.capture[PLUGIN_PODS].value is None):
        yield _unread(case, error)


def _unread(case: Case, error: DpctlError | None) -> Gap:
    is_by_choice = isinstance(error, LeftOut) or (case.capture.redacted and not isinstance(error, PermissionDenied))
    return Gap(error.cause if error else "the node's processes were not read", expected=is_by_choice)


@shared
def _live_responses(case: Case) -> list[ContainerResponse]:
    return [grant.response for grant in live_grants(case.capture)]


def _with_granted_files(case: Case) -> Iterator[RunningContainer]:
    return (each.running for each in case.state.containers or () if each.running and each.files)


@shared
def _unasked_lists(case: Case) -> list[Gap]:
    listings, gaps = plugin_lists(case.capture), []
    unasked = [
        each for each in case.state.plugins if each.serves_devices and each.answers and each.socket not in listings
    ]
    harmed = [posixpath.basename(plugin.socket) for plugin in unasked if not may_stream(case.state, plugin)]
    if harmed:
        gaps.append(Gap(f"a stream would harm {some(harmed)}", expected=True))
    if len(harmed) < len(unasked):
        plugins = "other plugins" if harmed else "plugins"
        gaps.append(Gap(f"only --direct asks the {plugins} for their lists", expected=True))
    return gaps
