"""The plugins' own lists, where they were asked for."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence

from dpctl.doctor.case import Case
from dpctl.doctor.codes import NEED_LISTS, Outcome, found, skipped
from dpctl.doctor.plugins import OFTEN_EMPTY
from dpctl.errors import (
    KUBELET_MESSAGE_LIMIT,
    CallFailed,
    ConnectionLost,
    LimitExceeded,
    ProtocolViolation,
    Unresponsive,
)
from dpctl.model.allocation import Severity
from dpctl.model.devices import Health, ListedDevice, Resource
from dpctl.model.ordering import natural
from dpctl.model.plugins import Plugin, PluginState
from dpctl.model.wording import counted, some
from dpctl.node.answers import may_stream
from dpctl.node.resources import accounts

_FIX_PLUGIN = "This is a fault in the plugin; report it to its authors."


def check_lists(case: Case) -> Iterator[Outcome]:
    listings = case.survey.sources.listings
    unasked = [p for p in case.state.plugins if p.serves_devices and p.answers and p.socket not in listings]
    yield from _check_capacity(case)
    counted_all = bool(case.state.resources) and all(each.unhealthy is not None for each in case.state.resources)
    codes = [code for code in NEED_LISTS if not (counted_all and code == "device-unhealthy")]
    if harmed := [posixpath.basename(plugin.socket) for plugin in unasked if not may_stream(case.state, plugin)]:
        yield from skipped(f"a stream would harm {some(harmed)}", *codes)
    if len(harmed) < len(unasked):
        yield from skipped(f"only --direct asks the {'other ' * bool(harmed)}plugins for their lists", *codes)
    for plugin in (plugin for plugin in case.state.plugins if plugin.socket in listings and plugin.answers):
        listing, name = listings[plugin.socket], posixpath.basename(plugin.socket)
        if listing.value is not None:
            yield from _check_list(case, plugin, listing.value, len(listing.raw or b""))
        elif isinstance(listing.error, LimitExceeded):
            yield _too_large(plugin, listing.error.cause)
        elif isinstance(listing.error, Unresponsive):
            message = f"{name} answers other calls, but sends no device list"
            yield found(
                "plugin-unresponsive", plugin.socket, message, [listing.error.cause], "See its log, and restart it."
            )
        elif isinstance(listing.error, CallFailed | ConnectionLost | ProtocolViolation):
            yield found(
                "plugin-broken",
                plugin.socket,
                f"{name} fails to list its devices",
                [listing.error.cause],
                "See its log.",
            )
        elif listing.error and plugin.state is not PluginState.STALE:
            yield from skipped(listing.error.cause, *NEED_LISTS)


def _check_list(case: Case, plugin: Plugin, devices: Sequence[ListedDevice], size: int) -> Iterator[Outcome]:
    name = posixpath.basename(plugin.socket)
    if size > KUBELET_MESSAGE_LIMIT:
        yield _too_large(plugin, f"{counted(len(devices), 'device')} take {size:,} bytes")
        return
    if odd := Counter(device.health for device in devices if device.health not in (Health.HEALTHY, Health.UNHEALTHY)):
        message = (
            f"{name} gives a health that is not exactly Healthy or Unhealthy, which the kubelet takes as unhealthy"
        )
        evidence = [f"{health[:40]!r} for {counted(count, 'device')}" for health, count in odd.most_common(5)]
        harmless = not any(health.strip().lower() == "healthy" or not health for health in odd)
        yield found(
            "health-misspelled",
            plugin.socket,
            message,
            evidence,
            _FIX_PLUGIN,
            severity=Severity.WARNING if harmless else None,
        )
    if twice := [device_id for device_id, count in Counter(device.id for device in devices).items() if count > 1]:
        message = f"{name} lists {counted(len(twice), 'ID')} more than once, and the kubelet hands each out once"
        yield found("device-id-duplicate", plugin.socket, message, [some(sorted(twice, key=natural))], _FIX_PLUGIN)
    resource = next((each for each in case.state.resources if each.direct and each.socket == plugin.socket), None)
    if resource is None:
        return
    held = {device.id for device in resource.devices if device.holders}
    if idle := sorted({d.id for d in devices if d.health == Health.UNHEALTHY} - held, key=natural):
        yield _idle_unhealthy(resource, len(idle), some(idle))
    if resource.name and resource.connected and plugin.registered is not False:
        yield from _check_view(case, resource)


def _check_capacity(case: Case) -> Iterator[Outcome]:
    """Without a list, the Node object tells how many are unhealthy, though not which."""
    for resource in case.state.resources:
        if idle := case.state.hidden_unhealthy(resource):
            evidence = f"the Node's capacity is {resource.capacity}, and the kubelet counts {resource.allocatable}"
            yield _idle_unhealthy(resource, idle, evidence)


def _idle_unhealthy(resource: Resource, count: int, evidence: str) -> Outcome:
    message = f"{resource.label} has {counted(count, 'idle unhealthy device')}"
    fix = "See the plugin's log and the kernel's. Some plugins keep the mark until they are restarted."
    severity = Severity.INFO if resource.label.startswith(OFTEN_EMPTY) else None
    return found("device-unhealthy", resource.label, message, [evidence], fix, severity=severity)


def _too_large(plugin: Plugin, evidence: str) -> Outcome:
    message = f"the device list of {posixpath.basename(plugin.socket)} is over the 4 MiB that the kubelet takes"
    return found("list-too-large", plugin.socket, message, [evidence], "Configure it to advertise fewer, larger units.")


def _check_view(case: Case, resource: Resource) -> Iterator[Outcome]:
    sources = case.survey.sources
    account = accounts(sources.view, (), sources.version.value).get(resource.label)
    kubelets = {*account.counted, *account.recorded} if account else set()
    plugins = {device.id: device.numa for device in resource.devices if device.health is Health.HEALTHY}
    moved = {id_ for id_, numa in (account.counted if account else {}).items() if plugins.get(id_, numa) != numa}
    differences = {
        "healthy only to the kubelet": kubelets - plugins.keys(),
        "healthy only to the plugin": plugins.keys() - kubelets,
        "on other NUMA nodes": moved,
    }
    if evidence := [f"{what}: {some(sorted(ids, key=natural))}" for what, ids in differences.items() if ids]:
        message = f"the kubelet has missed an update of {resource.label}, so it and the plugin disagree"
        fix = "Note which devices are faulty, since a restart may clear their marks; then restart the plugin."
        yield found("kubelet-view-stale", resource.label, message, evidence, fix)
