"""One physical device's place, its faults, and what each resource makes of it."""

from collections.abc import Iterator

from dpctl.capture import Capture
from dpctl.model.description import Offer, Place
from dpctl.model.events import Event
from dpctl.model.hardware import Physical
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState
from dpctl.node.accounts import accounts
from dpctl.subjects.kernel_log.devices import faults_on
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.kernel_log.timeline import earlier_events, fault_events
from dpctl.subjects.pci.paths import is_flat, link_of, nearest, seat_of
from dpctl.subjects.pci.sources import PCI_TREE


def place_of(capture: Capture, state: NodeState, device: Physical) -> Place:
    tree, host = capture[PCI_TREE].value or {}, device.host
    if host is None:
        return Place(None, None, None, is_flat=False)
    return Place(seat_of(tree, host), link_of(tree, host), nearest(tree, state.hardware, host), is_flat(tree))


def offers_of(capture: Capture, state: NodeState, device: Physical) -> Iterator[Offer]:
    known = accounts(capture)
    for resource in state.resources:
        if not (entries := tuple(each for each in device.entries if each.resource == resource.name)):
            continue
        plugins = tuple(
            each
            for each in state.plugins
            if each.socket == resource.socket or (resource.name and resource.name in (each.resource, each.driver))
        )
        counted = None
        if state.kubelet.state is KubeletState.UP and resource.connected is not None:
            healthy = known[resource.name].healthy if resource.connected and resource.name in known else set()
            counted = frozenset(each.id for each in entries if each.id in healthy)
        yield Offer(resource.name, entries, plugins, counted, resource.direct, resource.dra)


def faults_of(capture: Capture, state: NodeState, device: Physical) -> tuple[Event, ...] | None:
    log = capture[KERNEL_LOG].value
    if log is None:
        return None
    return (*earlier_events(capture, state, device), *fault_events(capture, state, faults_on(log, device)))
