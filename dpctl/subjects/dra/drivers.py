"""Makes a resource of each DRA driver, from the kubelet's files and, if it was asked, the API server."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from dpctl.capture import Capture
from dpctl.model.api import ApiKind, at, label_of
from dpctl.model.devices import Device, Health, Holder, Numa, Resource
from dpctl.model.dra import DraDevice, DraDriver
from dpctl.model.ordering import natural
from dpctl.model.plugins import Plugin
from dpctl.model.published import ClaimResult, Published, counters_left, published_devices, taken_devices
from dpctl.node.holders import PodIndex
from dpctl.node.host_index import HostIndex
from dpctl.subjects.api.sources import api_objects
from dpctl.subjects.dra.claims import ClaimedBy, claimed_devices
from dpctl.subjects.dra.sources import DRA_HEALTH
from dpctl.subjects.kubelet.sources import DRA_STATE, KUBELET_VERSION, POD_RESOURCES
from dpctl.vendors.device_ids import DRA_IDENTITY, DRA_PARENT, parse_dra_name


def with_connections_judged(plugins: Sequence[Plugin], capture: Capture) -> tuple[Plugin, ...]:
    """Before 1.34 the kubelet connects to a driver only at its first claim, so no connection proves nothing."""
    version = capture[KUBELET_VERSION].value
    if version and not version.before(1, 34):
        return tuple(plugins)
    return tuple(
        replace(each, registered=None) if each.driver and each.answers and not each.registered else each
        for each in plugins
    )


def driver_resources(capture: Capture, plugins: Sequence[Plugin], pods: PodIndex) -> Iterator[Resource]:
    known = _Known(capture, pods)
    sockets = {each.driver: each.socket for each in sorted(plugins, key=lambda each: each.answers) if each.driver}
    for name in {*sockets, *known.held, *known.published, *known.health}:
        yield known.resource(name, sockets.get(name))


class _Known:
    """`held`, `published` and `health` are by driver, and then by POOL/DEVICE."""

    def __init__(self, capture: Capture, pods: PodIndex) -> None:
        self._api, self._host = api_objects(capture), HostIndex(capture)
        self._holders_known = capture[DRA_STATE].value is not None or capture[POD_RESOURCES].value is not None
        self.health = {name: own for name, own in (capture[DRA_HEALTH].value or {}).items() if own}
        self.held: dict[str, dict[str, list[ClaimedBy]]] = defaultdict(lambda: defaultdict(list))
        for each in claimed_devices(capture, pods):
            self.held[each.device.driver or ""][each.id].append(each)
        self.published: dict[str, dict[str, Published]] = defaultdict(dict)
        for device in published_devices(api_objects(capture)):
            if capture.paths.node_name in (device.slice_spec.get("nodeName"), device.entry.get("nodeName")):
                self.published[device.key[0]]["/".join(device.key[1:])] = device
        self._taken = taken_devices(api_objects(capture))

    def resource(self, driver: str, socket: str | None) -> Resource:
        held, published, health = self.held.get(driver, {}), self.published.get(driver, {}), self.health.get(driver, {})
        is_complete = self._api.of(ApiKind.SLICES) is not None
        knows_free = is_complete and self._api.of(ApiKind.CLAIMS) is not None
        short = self._short_of_counters(published)
        devices, facts = [], {}
        for device_id in sorted({*held, *published, *health}, key=natural):
            pool, _, name = device_id.rpartition("/")
            entry, taken = published.get(device_id), self._taken.get((driver, pool, name), [])
            claims = [*(each.claim for each in held.get(device_id, ())), *(label_of(each.claim) for each in taken)]
            own = DraDevice(tuple(sorted(set(claims))), *_hardware(driver, name, entry))
            if is_complete:
                own = replace(own, is_offered=entry is not None and not entry.blocking_taints)
            if entry:
                own = replace(own, attributes=entry.attributes, taints=tuple(map(str, entry.taints)))
            if knows_free:
                own = replace(own, is_free=bool(own.is_offered) and not _excludes(taken) and device_id not in short)
            holders = self._holders(held.get(device_id, ()), taken) if self._holders_known else None
            devices.append(Device(driver, device_id, health.get(device_id, Health.UNKNOWN), self._numa(own), holders))
            facts[device_id] = own
        return Resource(
            driver,
            tuple(devices),
            socket,
            capacity=len(published) if is_complete else None,
            holders_known=self._holders_known,
            dra=DraDriver(facts, is_complete, knows_free),
        )

    def _holders(self, held: Sequence[ClaimedBy], taken: Sequence[ClaimResult]) -> tuple[Holder, ...]:
        """A pod holds a claim's devices from when it is scheduled, before the node hears of them."""
        holders = [each.holder for each in held]
        seen = {holder.pod_label for holder in holders} | {holder.pod_uid for holder in holders}
        for claim, _ in taken:
            for pod in at(claim, "status.reservedFor", ()):
                holder = Holder(at(claim, "metadata.namespace"), pod.get("name"), pod.get("uid"), "", None)
                if pod.get("resource") == "pods" and seen.isdisjoint((holder.pod_label, holder.pod_uid)):
                    holders.append(holder)
        return tuple(sorted(set(holders), key=lambda each: (natural(each.pod_label), each.container)))

    def _short_of_counters(self, published: Mapping[str, Published]) -> set[str]:
        """The partitions for which the held ones leave too little."""
        in_use = [each for each in published.values() if _excludes(self._taken.get(each.key, ()))]
        left = counters_left(self._api, in_use)
        return {name for name, each in published.items() if any(left[key] < need for key, need in each.counters())}

    def _numa(self, device: DraDevice) -> Numa:
        for name, value in (device.attributes or {}).items():
            if name.rpartition("/")[2] in ("numaNode", "numa") and type(value) is int and value >= 0:
                return (value,)
        hosts = (self._host.by_name.get(name) for name in device.host_names)
        return next((host.numa for host in hosts if host), None)


def _excludes(taken: Sequence[ClaimResult]) -> bool:
    """Admin access leaves a device free. So does a share of its capacity, although `fit` may find too little left."""
    return any(not (each.result.get("adminAccess") or each.result.get("shareID")) for each in taken)


def _hardware(driver: str, name: str, published: Published | None) -> tuple[tuple[str, ...], bool]:
    """Its names on the host, and whether it is only a part of that device."""
    values = {key.rpartition("/")[2]: value for key, value in (published.attributes if published else {}).items()}
    parents = [values[key] for key in DRA_PARENT if key in values]
    by_name, is_part = parse_dra_name(driver, name)
    names = [*(parents or [values.get(key) for key in DRA_IDENTITY]), by_name]
    return tuple(each for each in names if isinstance(each, str)), is_part or bool(parents)
