"""What a diagnosis needs of the API server. A cluster's pods are many, so they are listed only on a hint."""

import re

from dpctl.capture import Capture
from dpctl.model.api import ApiKind, ApiRequest
from dpctl.model.hardware import Kind
from dpctl.model.host import Inventory
from dpctl.node.live_grants import live_grants
from dpctl.subjects.api.requests import DRA_DEVICES, for_listing, has_dra
from dpctl.subjects.kubelet.sources import ALLOCATABLE, POD_RESOURCES, registered_ids
from dpctl.subjects.pci.sources import HOST_DEVICES
from dpctl.subjects.plugins.sources import SOCKETS
from dpctl.subjects.runtime.pods import is_held_up
from dpctl.subjects.runtime.sources import RUNTIME_PODS
from dpctl.vendors.known import vendor_of, vendor_served_by


def for_diagnosis(capture: Capture) -> ApiRequest:
    stuck = {ApiKind.PODS, ApiKind.EVENTS} if has_dra(capture) else _for_pods_that_wait(capture)
    return ApiRequest(for_listing(capture).kinds | stuck | _for_absent_plugins(capture))


def everything(capture: Capture) -> ApiRequest:
    kinds = {ApiKind.NODES, ApiKind.PODS, ApiKind.EVENTS, ApiKind.TEMPLATES, ApiKind.CLASSES, *DRA_DEVICES}
    return ApiRequest(frozenset(kinds) | _for_absent_plugins(capture))


def _for_pods_that_wait(capture: Capture) -> set[ApiKind]:
    """Among those that have or serve a device. Only an event tells why one has no sandbox."""
    if (pods := capture[RUNTIME_PODS].value) is None:
        return set()
    labels = {each.pod for each in live_grants(capture)}
    labels |= {
        f"{each.namespace}/{each.name}" for each in capture[POD_RESOURCES].value or () if vendor_served_by(each.name)
    }
    ready = [each for each in pods if each.is_ready and each.label in labels]
    if labels - {each.label for each in ready}:
        return {ApiKind.PODS, ApiKind.EVENTS}
    return {ApiKind.PODS} if any(is_held_up(capture, each) for each in ready) else set()


def _for_absent_plugins(capture: Capture) -> set[ApiKind]:
    """Only where one has gone, or where a vendor's GPUs or accelerators have none."""
    if (allocatable := capture[ALLOCATABLE].value) is None:
        return set()
    counted = {each.resource for each in allocatable.devices}
    is_lost = any(ids and name not in counted for name, ids in registered_ids(capture).items())
    is_lost |= any(each.driver and not each.answers for each in capture[SOCKETS].value or ())
    devices = (capture[HOST_DEVICES].value or Inventory()).devices
    own = (each for each in devices if each.kind in (Kind.GPU, Kind.ACCELERATOR) and not each.pci.passed_through)
    patterns = {vendor_of(each.vendor).resources for each in own}
    lacks_one = any(not any(re.fullmatch(each, name) for name in counted) for each in patterns if each)
    has_one = has_dra(capture) or any("gpu" in name or "mig-" in name for name in counted)
    return {ApiKind.DAEMONSETS, ApiKind.EVENTS} if is_lost or (lacks_one and not has_one) else set()
