"""The plugins' own lists, where they were asked for."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dpctl.errors import KUBELET_MESSAGE_LIMIT, LimitExceeded
from dpctl.judge import needs
from dpctl.judge.case import Case, shared
from dpctl.judge.device_words import name_each, physical_names
from dpctl.judge.entry import ERROR, INFO, WARNING, Fault, Skipped, code, need
from dpctl.model.devices import Health, ListedDevice, Resource
from dpctl.model.dra import DraDriver
from dpctl.model.ordering import natural
from dpctl.model.plugins import Plugin
from dpctl.model.wording import plural, some
from dpctl.node.accounts import Account, accounts
from dpctl.subjects.plugins.checks.resources import OFTEN_EMPTY
from dpctl.subjects.plugins.checks.topics import idle_devices_of
from dpctl.subjects.plugins.sources import SOCKETS, plugin_lists
from dpctl.subjects.plugins.stream_policy import may_stream

_FIX_PLUGIN = "This is a fault in the plugin; report it to its authors."


class _List(NamedTuple):
    plugin: Plugin
    devices: Sequence[ListedDevice]
    # None if another socket's list stands for its resource.
    resource: Resource | None

    @property
    def name(self) -> str:
        return posixpath.basename(self.plugin.socket)


@need(SOCKETS)
def _device_lists(case: Case) -> Iterator[Skipped]:
    yield from _unasked_lists(case)
    yield from needs.lists_that_were_asked_for.gaps(case)


@need(SOCKETS)
def _device_lists_or_capacity(case: Case) -> Iterator[Skipped]:
    """The Node object's capacity tells how many devices are unhealthy, though not which."""
    resources = [resource for resource in case.state.resources if not resource.dra]
    if not resources or any(resource.unhealthy is None for resource in resources):
        yield from _unasked_lists(case)
    yield from needs.lists_that_were_asked_for.gaps(case)


@shared
def _unasked_lists(case: Case) -> list[Skipped]:
    listings, gaps = plugin_lists(case.capture), []
    unasked = [
        each for each in case.state.plugins if each.serves_devices and each.answers and each.socket not in listings
    ]
    harmed = [posixpath.basename(plugin.socket) for plugin in unasked if not may_stream(case.state, plugin)]
    if harmed:
        gaps.append(Skipped(f"a stream would harm {some(harmed)}", expected=True))
    if len(harmed) < len(unasked):
        plugins = "other plugins" if harmed else "plugins"
        gaps.append(Skipped(f"only --direct asks the {plugins} for their lists", expected=True))
    return gaps


@code(
    "list-too-large",
    ERROR,
    means="A plugin's list of devices is over the 4 MiB that the kubelet takes, so the kubelet has none of them. "
    "Only `--direct` shows this.",
    remedy="Configure the plugin to advertise fewer, larger units.",
    rank=80,
    uses=[_device_lists],
)
def list_too_large(case: Case) -> Iterator[Fault]:
    for plugin in case.state.plugins:
        listing = plugin_lists(case.capture).get(plugin.socket)
        if listing is None or not plugin.answers:
            continue
        if isinstance(listing.error, LimitExceeded):
            evidence = listing.error.cause
        elif (size := len(listing.raw or b"")) > KUBELET_MESSAGE_LIMIT:
            evidence = f"{plural(len(listing.value or ()), 'device')} take {size:,} bytes"
        else:
            continue
        message = f"the device list of {posixpath.basename(plugin.socket)} is over the 4 MiB that the kubelet takes"
        yield Fault(plugin.socket, message, [evidence], "Configure it to advertise fewer, larger units.")


@code(
    "health-misspelled",
    ERROR,
    means="A plugin reports a health such as `healthy`, and the kubelet takes anything but `Healthy` as unhealthy. "
    "Only `--direct` shows this.",
    remedy="Report it to the plugin's authors.",
    rank=90,
    uses=[_device_lists],
)
def health_misspelled(case: Case) -> Iterator[Fault]:
    for each in _lists(case):
        odd = Counter(
            device.health for device in each.devices if device.health not in (Health.HEALTHY, Health.UNHEALTHY)
        )
        if not odd:
            continue
        message = (
            f"{each.name} gives a health that is not exactly Healthy or Unhealthy, which the kubelet takes as unhealthy"
        )
        evidence = [f"{health[:40]!r} for {plural(count, 'device')}" for health, count in odd.most_common(5)]
        means_healthy = any(health.strip().lower() == "healthy" or not health for health in odd)
        yield Fault(each.plugin.socket, message, evidence, _FIX_PLUGIN, severity=None if means_healthy else WARNING)


@code(
    "device-id-duplicate",
    WARNING,
    means="A plugin lists one ID twice, and the kubelet counts it once. Only `--direct` shows this.",
    remedy="Report it to the plugin's authors.",
    rank=210,
    uses=[_device_lists],
)
def device_id_duplicate(case: Case) -> Iterator[Fault]:
    for each in _lists(case):
        if twice := [
            device_id for device_id, count in Counter(device.id for device in each.devices).items() if count > 1
        ]:
            message = (
                f"{each.name} lists {plural(len(twice), 'ID')} more than once, and the kubelet hands each out once"
            )
            yield Fault(each.plugin.socket, message, [some(sorted(twice, key=natural))], _FIX_PLUGIN)


@code(
    "device-unhealthy",
    WARNING,
    means="A device that no pod holds is unhealthy. The kubelet hides such devices: `--node` shows their number, "
    "and `--direct` their names.",
    remedy="Read `dpctl events` and the plugin's log. Some plugins keep the mark until they are restarted.",
    rank=190,
    uses=[_device_lists_or_capacity],
    quotes_the_plugin=True,
    loses_a_device=True,
)
def device_unhealthy(case: Case) -> Iterator[Fault]:
    for resource in case.state.resources:
        if count := case.state.hidden_unhealthy(resource):
            evidence = f"the Node's capacity is {resource.capacity}, and the kubelet counts {resource.allocatable}"
            yield _idle_unhealthy(resource, count, evidence)
        elif resource.dra:
            yield from _unwell_in_a_driver(case, resource, resource.dra)
    for each in _lists(case):
        if each.resource is None:
            continue
        held = {device.id for device in each.resource.devices if device.holders}
        if idle := {device.id for device in each.devices if device.health == Health.UNHEALTHY} - held:
            yield _idle_unhealthy(each.resource, len(idle), some(sorted(idle, key=natural)))


@code(
    "kubelet-view-stale",
    ERROR,
    means="The kubelet has missed an update, so it and the plugin disagree on health or NUMA nodes. Only `--direct`"
    " shows this.",
    remedy="Note which devices are faulty, since a restart may clear their marks. Then restart the plugin's pod.",
    rank=150,
    uses=[_device_lists],
    must_last=1,
)
def kubelet_view_stale(case: Case) -> Iterator[Fault]:
    resources = [each.resource for each in _lists(case) if each.resource and each.plugin.registered is not False]
    known = accounts(case.capture) if resources else {}
    for resource in resources:
        if (
            resource.name
            and resource.connected
            and (evidence := _differences(resource, known.get(resource.name, Account())))
        ):
            message = f"the kubelet has missed an update of {resource.label}, so it and the plugin disagree"
            fix = "Note which devices are faulty, since a restart may clear their marks; then restart the plugin."
            yield Fault(resource.label, message, evidence, fix)


@shared
def _lists(case: Case) -> list[_List]:
    """Those that came, and that the kubelet would take."""
    resources = {resource.socket: resource for resource in case.state.resources if resource.direct}
    lists = []
    for plugin in case.state.plugins:
        listing = plugin_lists(case.capture).get(plugin.socket)
        if (
            plugin.answers
            and listing
            and listing.value is not None
            and len(listing.raw or b"") <= KUBELET_MESSAGE_LIMIT
        ):
            lists.append(_List(plugin, listing.value, resources.get(plugin.socket)))
    return lists


def _idle_unhealthy(resource: Resource, count: int, evidence: str) -> Fault:
    return Fault(
        resource.label,
        f"{resource.label} has {plural(count, 'idle unhealthy device')}",
        [evidence],
        "See the plugin's log and the kernel's. Some plugins keep the mark until they are restarted.",
        severity=INFO if resource.label.startswith(OFTEN_EMPTY) else None,
        explains=[idle_devices_of(resource)],
    )


def _differences(resource: Resource, account: Account) -> list[str]:
    to_plugin = {device.id: device.numa for device in resource.devices if device.health is Health.HEALTHY}
    differences = {
        "healthy only to the kubelet": account.healthy - to_plugin.keys(),
        "healthy only to the plugin": to_plugin.keys() - account.healthy,
        "on other NUMA nodes": {id_ for id_, numa in account.counted.items() if to_plugin.get(id_, numa) != numa},
    }
    return [f"{what}: {some(sorted(ids, key=natural))}" for what, ids in differences.items() if ids]


def _unwell_in_a_driver(case: Case, resource: Resource, driver: DraDriver) -> Iterator[Fault]:
    idle = [each for each in resource.devices if each.health is Health.UNHEALTHY and not each.holders]
    if idle:
        hardware = case.state.hardware
        message = f"the DRA driver {resource.label} calls {plural(len(idle), 'idle device')} unhealthy"
        fix = "See the driver's log."
        if any(driver.about(each.id).is_offered is not False for each in idle):
            fix = "Cordon the node, or taint the device: the scheduler ignores its health. Then see the driver's log."
        yield Fault(resource.label, message, [name_each(hardware, idle)], fix, devices=physical_names(hardware, idle))
