"""The JSON of `list`."""

from collections.abc import Iterator, Sequence
from functools import cache

from dpctl.model.access import Use
from dpctl.model.devices import Device, Resource
from dpctl.model.hardware import Backing, Hardware
from dpctl.model.machine import PciFunction
from dpctl.model.node import HeldClaim, NodeState
from dpctl.render import documents
from dpctl.render.documents import Json
from dpctl.render.ports import port_entries


def device_document(
    state: NodeState, totals: Sequence[Resource], shown: Sequence[Resource] | None, claims: Sequence[HeldClaim]
) -> Json:
    """Without `shown`, the counts alone."""
    body: Json = {"resources": [_counts(resource, state.hardware) for resource in totals]}
    if shown is not None:
        devices = [device for resource in shown for device in resource.devices]
        body["devices"] = list(with_dra_facts(device_entries(devices, state.hardware), shown))
        if state.use:
            for entry, device in zip(body["devices"], devices, strict=True):
                entry["users"] = users_of(state.use, state.hardware.name_of(device))
        body["claims"] = [documents.claim(held.claim) | {"holder": documents.holder(held.holder)} for held in claims]
    return documents.document("DeviceList", state, **body, ports=port_entries(state.hardware))


def device_entries(devices: Sequence[Device], hardware: Hardware) -> Iterator[Json]:
    holders = cache(documents.holders)
    # Replicas follow one another and share their backing, and a pool can have 60,000.
    backing, facts = None, _hardware_facts(None)
    for device in devices:
        if (own := hardware.backing(device)) is not backing:
            backing, facts = own, _hardware_facts(own)
        name, device_id, health, numa, held = device
        yield {
            "resource": name,
            "id": device_id,
            "health": health,
            "numa": numa,
            "holders": holders(held),
            **facts,
            "trouble": hardware.trouble(device) if hardware.troubles else None,
        }


def with_dra_facts(entries: Iterator[Json], resources: Sequence[Resource]) -> Iterator[Json]:
    drivers = {resource.name: resource.dra for resource in resources if resource.dra}

    def widened(entry: Json) -> Json:
        if (driver := drivers.get(entry["resource"])) is None:
            return entry
        own = driver.about(entry["id"])
        return entry | {"claims": own.claims, "free": own.is_free, "taints": own.taints, "attributes": own.attributes}

    return map(widened, entries) if drivers else entries


def _hardware_facts(backing: Backing | None) -> Json:
    host = backing.host if backing else None
    return {
        "pci": _pci(host.pci) if host else None,
        "index": host.index if host else None,
        "parent": backing.parent if backing else None,
        "deviceNodes": backing.device_nodes if backing and host else None,
        "interfaces": host.interfaces if host else None,
    }


def _counts(resource: Resource, hardware: Hardware) -> Json:
    return {
        "name": resource.name,
        "kind": "dra" if resource.dra else "device-plugin",
        "capacity": resource.capacity,
        "allocatable": resource.allocatable,
        "allocated": resource.allocated,
        "available": resource.available,
        "unhealthy": resource.unhealthy,
        "socket": resource.socket,
        "onHost": hardware.on_host.get(resource.name),
    }


def _pci(function: PciFunction) -> Json:
    return {
        "vendor": function.vendor,
        "device": function.device,
        "class": function.device_class,
        "driver": function.driver,
        "address": function.address,
        "model": function.model,
    }


def users_of(use: Use | None, name: str) -> list[Json] | None:
    """`name` is the device's `Hardware.name_of`."""
    if use is None:
        return None
    return [
        {
            "pid": user.pid,
            "process": user.process,
            "holder": documents.holder(user.holder) if user.holder else None,
            "granted": user.granted,
            "files": user.files,
        }
        for user in use.users.get(name, ())
    ]
