"""Puts the API server's account of a node, its allocatable and its pods' requests, in place of dpctl's estimate."""

from dataclasses import replace

from dpctl.admission.demand import as_seen
from dpctl.admission.general import POD_SLOTS, general_requests
from dpctl.admission.rules import Rules
from dpctl.admission.stock import Stock, Tenant
from dpctl.capture import Capture
from dpctl.errors import Unreadable
from dpctl.model.api import ApiKind, at, has_ended, label_of, name_of
from dpctl.model.devices import Holder
from dpctl.model.podspec import is_extended
from dpctl.subjects.api.sources import api_objects
from dpctl.workload.from_api import real_pod


def with_requests(stock: Stock, capture: Capture, rules: Rules) -> Stock:
    """The stock as it was, unless the Node and all of its pods are known."""
    node, items = capture.node_object, api_objects(capture).of(ApiKind.PODS)
    if node is None or items is None:
        return stock
    tenants, unread = list(stock.tenants), []
    # A static pod's copy in the API server has its name, but another UID.
    places = {key: index for index, each in enumerate(tenants) for key in (each.pod.pod_uid, each.pod.pod_label)}
    for item in items:
        if at(item, "spec.nodeName") != node.name or has_ended(item):
            continue
        try:
            requests = general_requests(as_seen(real_pod(item), rules))
        except Unreadable:
            requests = {}
            unread.append(label_of(item))
        requests = {**requests, POD_SLOTS: 1}
        pod = Holder(at(item, "metadata.namespace"), name_of(item), at(item, "metadata.uid"), "")
        place = places.get(pod.pod_uid or pod.pod_label, places.get(pod.pod_label))
        if place is None:
            tenants.append(Tenant(pod, requests=requests))
        else:
            tenants[place] = replace(tenants[place], requests=requests)
    # A resource of which the Node has none is an obstacle, or is left to a DRA driver.
    offered = {name: amount for name, amount in node.allocatable.items() if amount or not is_extended(name)}
    stock = replace(stock, allocatable={**stock.allocatable, **offered}, tenants=tuple(tenants))
    return replace(stock, requests_known=True, requests_unread=tuple(unread))
