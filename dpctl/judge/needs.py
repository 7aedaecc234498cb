"""What the checks of several subjects need. A need that one module has stands in that module."""

from collections.abc import Iterator
from typing import Any

from dpctl.errors import (
    CallFailed,
    ConnectionLost,
    LimitExceeded,
    NotFound,
    PermissionDenied,
    ProtocolViolation,
    Unresponsive,
)
from dpctl.judge.case import Case
from dpctl.judge.entry import Skipped, SourceNeed, need
from dpctl.model.api import ApiKind
from dpctl.model.coverage import REDACTED_AWAY, Omission
from dpctl.model.hardware import Kind
from dpctl.model.node import NodeState
from dpctl.reading.source import Source
from dpctl.subjects.api.requests import has_dra
from dpctl.subjects.api.sources import api_objects
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.kubelet.sources import (
    CHECKPOINT,
    DRA_STATE,
    KUBELET_STATUS,
    POD_LOGS,
    POD_RESOURCES,
    checkpoint_entries,
    claim_entries,
)
from dpctl.subjects.pci.sources import HOST_DEVICES
from dpctl.subjects.plugins.sources import SOCKETS, plugin_lists

# These failures of a stream are the plugin's own, and so are findings rather than gaps.
LIST_FAULTS = (LimitExceeded, Unresponsive, CallFailed, ConnectionLost, ProtocolViolation)


@need(KUBELET_STATUS, POD_RESOURCES)
def kubelets_answers(case: Case) -> Iterator[Skipped]:
    if case.why_no_view:
        yield Skipped(case.why_no_view)


@need(CHECKPOINT)
def checkpoint(case: Case) -> Iterator[Skipped]:
    """There is none until the first plugin registers."""
    if (error := case.capture[CHECKPOINT].error) and not isinstance(error, NotFound):
        yield Skipped(error.cause)


@need(DRA_STATE)
def claims(case: Case) -> Iterator[Skipped]:
    if (error := case.capture[DRA_STATE].error) and not isinstance(error, NotFound):
        yield Skipped(error.cause, expected=not has_dra(case.capture))


def without_api(case: Case, *kinds: ApiKind) -> Iterator[Skipped]:
    api = api_objects(case.capture)
    if has_dra(case.capture) and (why := api.why_not(*kinds)):
        omission = Omission.REDACTED if why.startswith(REDACTED_AWAY) else Omission.API
        yield Skipped(why, expected=why not in api.failures, omission=omission)


@need(POD_LOGS)
def pod_logs(case: Case) -> Iterator[Skipped]:
    if (
        (error := case.capture[POD_LOGS].error)
        and not isinstance(error, NotFound)
        and (checkpoint_entries(case.capture) or claim_entries(case.capture))
    ):
        yield Skipped(error.cause)


@need(SOCKETS)
def sockets(case: Case) -> Iterator[Skipped]:
    if error := case.capture[SOCKETS].error:
        yield Skipped(error.cause)
    yield from (Skipped(each.error.cause) for each in case.state.plugins if isinstance(each.error, PermissionDenied))


@need(SOCKETS)
def lists_that_were_asked_for(case: Case) -> Iterator[Skipped]:
    yield from sockets.gaps(case)
    for plugin in case.state.plugins:
        listing = plugin_lists(case.capture).get(plugin.socket)
        if plugin.answers and listing and listing.error and not isinstance(listing.error, LIST_FAULTS):
            yield Skipped(listing.error.cause)


@need(HOST_DEVICES)
def host_devices(case: Case) -> Iterator[Skipped]:
    """The host's devices, and the kubelet's answers to compare them with."""
    reading = case.capture[HOST_DEVICES]
    if reading.value is None:
        yield Skipped(reading.error.cause if reading.error else "the host's devices were not read")
        return
    yield from (Skipped(error.cause) for error in reading.value.unseen)
    if case.why_no_view and has_devices_to_count(case):
        yield Skipped(case.why_no_view)


def has_devices_to_count(case: Case) -> bool:
    """Whether the host has any but its plain NICs and its console."""
    devices = case.state.hardware.host_devices
    return any(each.parent or each.is_rdma or each.kind in (Kind.GPU, Kind.ACCELERATOR) for each in devices)


def has_hardware(state: NodeState) -> bool:
    """Whether there is, or may be, a device of which the kernel could log a fault."""
    return any(each.entries or (each.host and not each.host.is_ordinary) for each in state.hardware.physicals.values())


def where_there_is_hardware(source: Source[Any], *others: Source[Any]) -> SourceNeed:
    """A failure of `source` is a gap only on a node with devices. The others are read with it, and may fail."""

    @need(source, *others)
    def gaps(case: Case) -> Iterator[Skipped]:
        if (error := case.capture[source].error) and has_hardware(case.state):
            yield Skipped(error.cause)

    return gaps


@need()
def slices(case: Case) -> Iterator[Skipped]:
    yield from without_api(case, ApiKind.SLICES)


@need(KERNEL_LOG)
def kernel_log(case: Case) -> Iterator[Skipped]:
    reading = case.capture[KERNEL_LOG]
    if reading.value is None:
        why = reading.error.cause if reading.error else "the kernel log was not read"
        yield Skipped(why, expected=not has_hardware(case.state), omission=Omission.KERNEL_LOG)
    elif reading.error and case.capture.is_a_log:
        yield Skipped(reading.error.cause, is_partial=True)
