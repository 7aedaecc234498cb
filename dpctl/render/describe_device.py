"""What `describe device` shows."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dpctl.model.access import PROCESSES_HIDDEN
from dpctl.model.description import DeviceDescription, Offer, Place
from dpctl.model.devices import Device, Health, Resource
from dpctl.model.dra import DraDriver
from dpctl.model.hardware import DRIVER, FIRMWARE, KERNEL_RELEASE, SERIAL, VBIOS, Backing, HostDevice, Kind
from dpctl.model.plugins import Plugin, PluginState
from dpctl.model.wording import some
from dpctl.render import documents
from dpctl.render.device_documents import device_entries, users_of, with_dra_facts
from dpctl.render.devices import device_table
from dpctl.render.diagnosis import diagnosis_keys, diagnosis_sections
from dpctl.render.documents import Json
from dpctl.render.folding import fold_devices
from dpctl.render.output import Output
from dpctl.render.ports import port_entry
from dpctl.render.text import BAD, NAME, UNKNOWN, Line, field, holder_text, numa_text
from dpctl.render.timeline import held_by_text, past_event_document, reason_text

_MOST_FAULTS, _MOST_USERS = 3, 6
_CONNECTIONS = {True: ", and the kubelet is connected to it", False: ", and the kubelet is not connected to it"}


def device_sections(described: DeviceDescription, output: Output) -> list[list[Line]]:
    width, device = output.width, described.device
    sections = [[*_identity(described, width), *_place(described, width)], list(_accounts(described, width))]
    if described.is_from_a_log:
        sections = [list(_identity(described, width))]
    sections[-1] += _faults(described, output)
    if output.wide:
        sections.append(list(_for_a_ticket(described, width)))
    if output.wide and described.offers:
        resources = [Resource(offer.resource, offer.entries) for offer in described.offers]
        sections.append(output.table(device_table(resources, described.state.hardware, output)))
    return [*sections, *diagnosis_sections(device.label, described.diagnosis, output)]


def _identity(described: DeviceDescription, width: int | None) -> Iterator[Line]:
    device, host = described.device, described.device.host
    yield from field("Device", [device.label], width, style=NAME)
    if host is None:
        return
    pci = host.pci
    numbers = f"{pci.vendor}:{pci.device}" if pci.vendor and pci.device else UNKNOWN
    facts = {
        "Model": f"{pci.model} ({numbers})" if pci.model and pci.device else pci.model or numbers,
        "UUID": host.uuid,
        "Divided": _division(host),
        "Port": host.parent,
        "Files": ", ".join(host.device_nodes),
        "Interfaces": ", ".join(host.interfaces),
    }
    for label, text in facts.items():
        if text:
            yield from field(label, [text], width)
    if device.ports:
        ports = (", ".join(filter(None, [f"{each.name} is {each.summary}", each.link_layer])) for each in device.ports)
        yield from field("RDMA", list(ports), width)


def _for_a_ticket(described: DeviceDescription, width: int | None) -> Iterator[Line]:
    for name, text in described.identity.items():
        yield from field(name[0].upper() + name[1:], [text], width)
    if counted := [f"{name}={count}" for name, count in described.counters.items() if count]:
        yield from field("Errors", [", ".join(counted)], width)
    faults = (event.fault for event in described.events or () if event.fault)
    if lines := [f"{fault.time_text(fault.time)} {line}" for fault in faults for line in fault.lines]:
        yield from field("Logged", lines, width)


def _division(host: HostDevice) -> str | None:
    if host.instances:
        return f"into {host.instances} MIG instances" if host.instances > 1 else "into 1 MIG instance"
    return f"in compute mode {host.partition_mode}" if host.partition_mode else None


def _place(described: DeviceDescription, width: int | None) -> Iterator[Line]:
    device, place = described.device, described.place
    numa = device.host.numa if device.host else next((each.numa for each in device.entries if each.numa), None)
    parts = [f"NUMA node {numa_text(numa)}" if numa else "no known NUMA node"]
    if place.seat and place.seat.bridges:
        parts.append(f"root port {place.seat.bridges[0].address}")
    if link := place.link:
        parts.append(f"link x{link.width} of x{link.expected}" if link.is_narrow else f"link x{link.width}")
    yield from field("Place", [", ".join(parts)], width)
    if device.host and (text := _nearest_text(place)):
        yield from field("Nearest GPU" if device.host.kind is Kind.NIC else "Nearest NIC", [text], width)


def _nearest_text(place: Place) -> str | None:
    if place.nearest:
        names = some(each.label.removeprefix("NIC ") for each in place.nearest.devices)
        return f"{names}; path {place.nearest.path}"
    return "unknown: this machine shows a flat PCIe tree, as cloud guests do" if place.is_flat else None


def _accounts(described: DeviceDescription, width: int | None) -> Iterator[Line]:
    device, offers = described.device, described.offers
    troubles = described.state.hardware.troubles_of(device)
    if device.absence and not troubles:
        troubles = [f"it is {device.absence}"]
    yield from field("Hardware", troubles or [_presence(described)], width, style=BAD if troubles else "")
    classic = [offer for offer in offers if not offer.dra]
    if classic or not offers:
        yield from field("Plugin", [line for offer in classic for line in _plugins_word(offer)], width)
        yield from field("Kubelet", list(map(_kubelets_word, classic)) or [_why_uncounted(described)], width)
    for offer in offers:
        if offer.dra:
            yield from _drivers_word(offer, offer.dra, width)
    are_known = all(entry.holders is not None for entry in device.entries)
    yield from field("Holders", list(map(holder_text, device.holders)) if are_known else [UNKNOWN], width)
    yield from field("Open in", _users(described), width)


def _users(described: DeviceDescription) -> list[str]:
    use, device = described.state.use, described.device
    if use is None:
        return ["unknown: the node's processes were not read"]
    users = use.users.get(device.name, ())
    texts = [each.label if each.granted or each.is_service else f"{each.label}, without a grant" for each in users]
    if len(texts) > _MOST_USERS:
        texts[_MOST_USERS:] = [f"{len(texts) - _MOST_USERS} more, which -o json shows"]
    if use.hidden:
        texts.append(f"perhaps others: {PROCESSES_HIDDEN}")
    if not texts and not (device.host and device.host.device_nodes):
        return ["unknown: no device file is known to be its own"]
    return texts


def _faults(described: DeviceDescription, output: Output) -> Iterator[Line]:
    events = described.events
    if events is None or described.device.address is None:
        why = "the kernel log was not read" if events is None else "its PCI address is unknown"
        yield from field("Faults", [f"unknown: {why}"], output.width)
        return
    shown = events if output.wide else events[-_MOST_FAULTS:]
    texts = [f"{len(events) - len(shown)} earlier, which -o wide shows"] if len(shown) < len(events) else []
    for event in shown:
        assert event.fault is not None
        held = f"; held by {held_by_text(event)}" if event.holders else ""
        texts.append(f"{event.fault.time_text(event.fault.time)} {reason_text(event.fault)}{held}")
    yield from field("Faults", texts, output.width)


def _presence(described: DeviceDescription) -> str:
    host = described.device.host
    if host is None:
        return "unknown: its ID names no device of the host"
    if host.is_unbound:
        return "present, bound to no driver"
    return f"present, bound to {host.pci.driver}" if host.pci.driver else "present"


def _plugins_word(offer: Offer) -> Iterator[str]:
    yield from map(_plugin_text, offer.plugins)
    if not offer.plugins:
        yield f"no socket is known to serve {offer.resource}"
    if offer.direct:
        healthy = {entry.id for entry in offer.entries if entry.health is Health.HEALTHY}
        yield f"it lists {_healthy_share(offer.entries, healthy)}"


def _drivers_word(offer: Offer, driver: DraDriver, width: int | None) -> Iterator[Line]:
    healths = [
        f"it calls {each.id} {each.health.lower()}" for each in offer.entries if each.health is not Health.UNKNOWN
    ]
    yield from field("DRA driver", [*_plugins_word(offer), *healths], width)
    yield from field("Scheduler", [f"{each.id} {_schedulers_word(driver, each)}" for each in offer.entries], width)
    facts = [driver.about(each.id) for each in offer.entries]
    yield from field("Claims", [claim for each in facts for claim in each.claims], width)
    if len(facts) == 1 and facts[0].attributes:
        yield from field("Attributes", [", ".join(f"{k}={v}" for k, v in facts[0].attributes.items())], width)


def _schedulers_word(driver: DraDriver, device: Device) -> str:
    own = driver.about(device.id)
    if not driver.is_complete:
        return "may be on offer; --api tells"
    if own.taints is None:
        return "is in no slice, so no new claim gets it"
    taints = f", with the taint {some(own.taints)}" if own.taints else ""
    if not own.is_offered:
        return f"is kept from new claims{taints}"
    return {True: "is free", False: "is not free", None: "is on offer"}[own.is_free] + taints


def _plugin_text(plugin: Plugin) -> str:
    name = posixpath.basename(plugin.socket)
    if plugin.state is not PluginState.READY:
        return f"{name} is {'broken' if plugin.state is PluginState.ERROR else plugin.state}"
    return f"{name} answers{'' if plugin.registered is None else _CONNECTIONS[plugin.registered]}"


def _kubelets_word(offer: Offer) -> str:
    if offer.counted is None:
        return f"{offer.resource or UNKNOWN}: nothing tells whether it counts {_ids(offer.entries)}"
    return f"{offer.resource or UNKNOWN}: it counts {_healthy_share(offer.entries, offer.counted)}"


def _healthy_share(entries: Sequence[Device], healthy: frozenset[str] | set[str]) -> str:
    failed = [entry for entry in entries if entry.id not in healthy]
    if len(entries) == 1:
        return f"{entries[0].id} as {'unhealthy' if failed else 'healthy'}"
    if not failed:
        return f"all {len(entries)} IDs as healthy: {_ids(entries)}"
    return f"{len(entries) - len(failed)} of {len(entries)} IDs as healthy, and not {_ids(failed)}"


def _ids(entries: Sequence[Device]) -> str:
    return some(fold.label for fold in fold_devices(entries, [None] * len(entries)))


def _why_uncounted(described: DeviceDescription) -> str:
    for each in described.state.hardware.uncounted:
        if each.device.id != described.device.name:
            continue
        if each.doubt:
            return f"unknown: {each.doubt}"
        if each.excluded_because:
            return f"it does not count it: {each.excluded_because}"
        if each.resource:
            return f"it does not count it in {each.resource}"
    error = described.state.error("kubelet")
    return f"unknown: {error.cause}" if error else "it has no ID for this device"


def device_description_document(described: DeviceDescription) -> Json:
    device, place = described.device, described.place
    nearest = place.nearest and {
        "path": place.nearest.path,
        "addresses": [each.pci.address for each in place.nearest.devices],
    }
    own = {
        "uuid": device.host.uuid if device.host else None,
        "link": place.link and {"width": place.link.width, "expectedWidth": place.link.expected},
        "nearest": nearest,
        "users": users_of(described.state.use, device.name),
    }
    return documents.document(
        "DeviceDescription",
        described.state,
        name=device.name,
        address=device.address,
        holders=None if described.is_from_a_log else documents.holders(device.holders),
        **{name.lower(): described.identity.get(name) for name in (SERIAL, VBIOS, FIRMWARE, KERNEL_RELEASE)},
        driverVersion=described.identity.get(DRIVER),
        ports=[port_entry(each) for each in device.ports],
        counters=described.counters,
        devices=[entry | own for entry in _entries(described)],
        events=[past_event_document(event, described.state) for event in described.events or ()],
        **diagnosis_keys(described.diagnosis),
    )


def _entries(described: DeviceDescription) -> Iterator[Json]:
    """A device that no ID stands for gets one entry, as it would in `list`."""
    device, hardware = described.device, described.state.hardware
    if device.entries or device.host is None:
        return with_dra_facts(device_entries(device.entries, hardware), described.state.resources)
    if missing := [each for each in described.state.uncounted if each.id == device.name]:
        return device_entries(missing, hardware)
    backing = Backing(device.name, device.name, device.host, device_nodes=device.host.device_nodes)
    entry = Device(None, device.name, Health.UNKNOWN, device.host.numa, device.holders)
    return device_entries([entry], replace(hardware, backings={None: {device.name: backing}}))
