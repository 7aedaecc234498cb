"""Makes a resource of each DRA driver, from the kubelet's files and, if it was asked, the API server."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from dpctl.capture import Capture
from dpctl.model.api import ApiKind, ApiObjects, at, label_of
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
    # The kubelet keeps the health of a removed driver's devices for ever.
    for name in {*sockets, *known.held, *known.published}:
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
        self._reported = dict(_health_in_pod_statuses(self._api))

    def resource(self, driver: str, socket: str | None) -> Resource:
        held, published, health = self.held.get(driver, {}), self.published.get(driver, {}), self.health.get(driver, {})
        is_complete = self._api.of(ApiKind.SLICES) is not None
        knows_free = is_complete and self._api.of(ApiKind.CLAIMS) is not None
        in_use = {name for name, each in published.items() if self._is_in_use(each, held.get(name, ()))}
        unavailable = in_use | self._short_of_counters(published, in_use)
        devices, facts = [], {}
        for device_id in sorted({*held, *published, *health}, key=natural):
            pool, _, name = device_id.rpartition("/")
            entry, taken = published.get(device_id), self._taken.get((driver, pool, name), [])
            claims = [*(each.claim for each in held.get(device_id, ())), *(label_of(each.claim) for each in taken)]
            own = DraDevice(tuple(sorted(set(claims))), *_hardware(driver, name, entry))
            if is_complete:
                own = replace(own, is_offered=entry is not None and not entry.blocking_taints)
            if entry:
                own = replace(
                    own, attributes=entry.attributes, taints=tuple(map(str, entry.taints)), own_taints=entry.own_taints
                )
            if knows_free:
                own = replace(own, is_free=bool(own.is_offered) and device_id not in unavailable)
            holders = self._holders(held.get(device_id, ()), taken) if self._holders_known else None
            word = self._in_pod_status(driver, device_id, held.get(device_id, ())) or health.get(device_id)
            devices.append(Device(driver, device_id, word or Health.UNKNOWN, self._numa(own), holders))
            facts[device_id] = own
        return Resource(
            driver,
            tuple(devices),
            socket,
            capacity=len(published) if is_complete else None,
            holders_known=self._holders_known,
            dra=DraDriver(facts, is_complete, knows_free),
        )

    def _in_pod_status(self, driver: str, device_id: str, held: Sequence[ClaimedBy]) -> Health | None:
        """The kubelet's present word, which its file lacks once a report has expired."""
        names = (f"{driver}/{device_id}", *(name for each in held for name in each.device.cdi_devices))
        keys = ((each.holder.pod_uid, name) for each in held for name in names)
        return next((self._reported[key] for key in keys if key in self._reported), None)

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

    def _is_in_use(self, device: Published, held: Sequence[ClaimedBy]) -> bool:
        """Admin access leaves a device free, and so does a share of it until nothing is left."""
        taken = self._taken.get(device.key, ())
        # The list of claims can be older than the reading of the node.
        listed = {label_of(each.claim) for each in taken}
        if any(each.claim not in listed and not each.device.share_id for each in held):
            return True
        uses = [each for each in taken if not each.result.get("adminAccess")]
        return any(not each.result.get("shareID") for each in uses) or device.is_used_up(uses)

    def _short_of_counters(self, published: Mapping[str, Published], in_use: Collection[str]) -> set[str]:
        """The partitions for which the held ones leave too little."""
        left = counters_left(self._api, [published[name] for name in in_use])
        return {name for name, each in published.items() if any(left[key] < need for key, need in each.counters())}

    def _numa(self, device: DraDevice) -> Numa:
        for name, value in (device.attributes or {}).items():
            if name.rpartition("/")[2] in ("numaNode", "numa") and type(value) is int and value >= 0:
                return (value,)
        hosts = (self._host.by_name.get(name) for name in device.host_names)
        return next((host.numa for host in hosts if host), None)


def _health_in_pod_statuses(api: ApiObjects) -> Iterator[tuple[tuple[str | None, str], Health]]:
    """By the pod's UID and the device's name there."""
    for pod in api.of(ApiKind.PODS) or ():
        for container in at(pod, "status.containerStatuses", ()):
            for claim in container.get("allocatedResourcesStatus", ()):
                for each in claim.get("resources", ()):
                    if each.get("health") in list(Health):
                        yield (at(pod, "metadata.uid"), each.get("resourceID", "")), Health(each["health"])


def _hardware(driver: str, name: str, published: Published | None) -> tuple[tuple[str, ...], bool]:
    """Its names on the host, and whether it is only a part of that device."""
    values = {key.rpartition("/")[2]: value for key, value in (published.attributes if published else {}).items()}
    parents = [values[key] for key in DRA_PARENT if key in values]
    by_name, is_part = parse_dra_name(driver, name)
    names = [*(parents or [values.get(key) for key in DRA_IDENTITY]), by_name]
    return tuple(each for each in names if isinstance(each, str)), is_part or bool(parents)
