"""Resources that have lost their plugin, or have too few healthy devices."""

import posixpath
from collections.abc import Iterator

from dpctl.judge import needs
from dpctl.judge.case import KUBELET, Case, shared
from dpctl.judge.device_words import describe
from dpctl.judge.entry import ERROR, INFO, WARNING, Fault, Skipped, code, need
from dpctl.model.devices import Health, Resource, resource_matches
from dpctl.model.wording import MOST_ALIKE, plural, some
from dpctl.node.accounts import accounts, no_plugin_since_restart
from dpctl.node.require import unknown_resource
from dpctl.node.uncounted import idle_hardware, with_their_hardware
from dpctl.subjects.kubelet.sources import checkpoint_entries, registered_ids
from dpctl.subjects.pci.sources import PAST_RESOURCES
from dpctl.subjects.plugins.checks.sockets import keeps_its_resource_from_the_kubelet
from dpctl.subjects.plugins.checks.topics import BROKEN_LINKS, SOCKET_FAULTS, strays
from dpctl.subjects.plugins.sources import STRAYS

# These plugins advertise a resource on every node, with or without its hardware.
OFTEN_EMPTY = ("devices.kubevirt.io/", "squat.ai/", "devic.es/", "smarter-devices/")

_RESTART = "Find the plugin's pod in `kubectl get pods -A -o wide`, read its log, and restart it."


@need(PAST_RESOURCES)
def _past_resources(case: Case) -> Iterator[Skipped]:
    """They matter only if nothing hands out a device that is bound for passthrough."""
    error = case.capture[PAST_RESOURCES].error
    if error and any(device.pci.passed_through for device in idle_hardware(case.state.hardware)):
        yield Skipped(error.cause, expected=True)  # as it is in a pod, where the Node object tells instead


@code(
    "resource-lost",
    ERROR,
    means="A resource was registered earlier, and no plugin serves it now. Running pods keep their devices, and new"
    " ones get none.",
    remedy="See why the plugin's pod ended, and restart it.",
    rank=110,
    uses=[needs.checkpoint, STRAYS, _past_resources],
    causes=["kubelet-down", "registration-unreachable", *SOCKET_FAULTS, *BROKEN_LINKS],
    must_last=1,
    gets_time=True,
    lacks_a_plugin=True,
    quotes_the_plugin=True,
)
def resource_lost(case: Case) -> Iterator[Fault | Skipped]:
    yield from _connections_unknown(case)
    lost = [each for each in case.kubelets_resources() if each.connected is False or each.label in _lapsed(case)]
    for resource in lost:
        sockets = [each.socket for each in (*case.state.plugins, *strays(case)) if each.resource == resource.name]
        # One lost resource and one faulty socket that nothing names belong together.
        if not sockets and len(lost) == 1 and len(nameless := _faulty_nameless_sockets(case)) == 1:
            sockets = nameless
        fault = _disconnected(case, resource) if resource.connected is False else _probably_disconnected(resource)
        yield fault._replace(about=[KUBELET, *sockets, resource.label])
    yield from _forgotten(case)


@code(
    "resource-empty",
    WARNING,
    means="A plugin is connected, and has no healthy device. It is only info for plugins such as KubeVirt's that "
    "run on every node.",
    remedy="Read the plugin's log. Many look for devices only as they start, so restart it if the driver came later.",
    rank=180,
    uses=[needs.checkpoint],
    causes=["health-misspelled", "held-device-unhealthy", *BROKEN_LINKS],
    must_last=1,
    quotes_the_plugin=True,
)
def resource_empty(case: Case) -> Iterator[Fault | Skipped]:
    yield from _connections_unknown(case)
    for resource in case.kubelets_resources():
        if not resource.connected or resource.allocatable != 0:
            continue
        plugins = case.plugins_of(resource.name)
        evidence = ["the kubelet is connected to its plugin"]
        if resource.capacity is not None:
            evidence.append(f"the plugin lists {plural(resource.capacity, 'device')}")
        fix = "See the plugin's log. Many look for devices only at start, so restart it if they came later."
        is_usual = resource.label.startswith(OFTEN_EMPTY) and not resource.allocated
        yield Fault(
            resource.label,
            f"{resource.label} has no healthy device",
            evidence,
            fix + case.direct_advice(*plugins),
            severity=INFO if is_usual else None,
            about=[resource.label, *(plugin.socket for plugin in plugins)],
        )


def _forgotten(case: Case) -> Iterator[Fault]:
    if case.why_no_view or not (idle := idle_hardware(case.state.hardware)):
        return
    # By resource, what still tells of it.
    traces = dict.fromkeys(case.capture[PAST_RESOURCES].value or (), "its log shows that a plugin registered it")
    traces |= {
        entry.resource: "the checkpoint has a departed pod's entry for it" for entry in checkpoint_entries(case.capture)
    }
    for plugin in case.state.plugins:
        if plugin.resource and plugin.serves_devices:
            traces[plugin.resource] = f"its socket {posixpath.basename(plugin.socket)} is still there"
    if node := case.capture.node_object:
        traces |= dict.fromkeys(node.capacity, "the Node object still names it")
    known = {resource.name for resource in case.kubelets_resources()}
    for name, devices in with_their_hardware(traces.keys() - known, idle).items():
        message = f"no plugin serves {name} any more, and the host still has its hardware"
        evidence = [f"the kubelet has forgotten it, but {traces[name]}", *map(describe, devices[:MOST_ALIKE])]
        fix = f"{_RESTART} If it left on purpose, add --ignore resource-lost={name}."
        about = [KUBELET, name, *(plugin.socket for plugin in case.plugins_of(name))]
        names = [device.id for device in devices]
        yield Fault(name, message, evidence, fix, about=about, explains=[name, *names], devices=names)


@shared
def _lapsed(case: Case) -> set[str]:
    """The resources whose connection cannot be seen, and of which only the checkpoint has healthy devices."""
    unseen = [resource.label for resource in case.kubelets_resources() if resource.connected is None]
    if not (unseen and case.kubelet_is_up):
        return set()
    known = accounts(case.capture)
    return {name for name in unseen if name in known and known[name].lapsed}


def _connections_unknown(case: Case) -> Iterator[Skipped]:
    for resource in case.kubelets_resources():
        if resource.connected is None and resource.label not in _lapsed(case):
            why = f"nothing shows whether the kubelet is connected to a plugin for {resource.label}"
            yield Skipped(case.why_no_view or why)


def _faulty_nameless_sockets(case: Case) -> list[str]:
    faulty = [plugin for plugin in case.state.plugins if keeps_its_resource_from_the_kubelet(case, plugin)]
    return [plugin.socket for plugin in (*faulty, *strays(case)) if plugin.resource is None]


def _disconnected(case: Case, resource: Resource) -> Fault:
    name, evidence = resource.label, []
    if name in registered_ids(case.capture):
        evidence.append(
            f"the checkpoint names it, with {plural(len(registered_ids(case.capture)[name]), 'healthy device')}"
        )
    if pods := some(holder.pod_label for device in resource.devices for holder in device.holders or ()):
        evidence.append(f"these keep their devices: {pods}")
    if not case.kubelet_is_up:
        when = "while the kubelet is down"
    elif no_plugin_since_restart(case.capture):
        when = "since the kubelet restarted, which removes the plugins' sockets"
    else:
        when = "any more"
    fix = f"{_RESTART} If it left on purpose, the kubelet forgets it in five minutes."
    return Fault(name, f"no plugin for {name} is connected {when}", evidence, fix)


def _probably_disconnected(resource: Resource) -> Fault:
    message = f"the kubelet counts no device of {resource.label}, although its checkpoint has some"
    evidence = ["its plugin is disconnected, or sends an empty topology; the host's PID namespace would tell"]
    return Fault(resource.label, message, evidence, "Restart its plugin, and see its log.", severity=WARNING)


@code(
    "count-unexpected",
    ERROR,
    means="The kubelet counts fewer healthy devices than `--expect RESOURCE=N` asks for, or cannot be asked.",
    remedy="`dpctl list --unhealthy` shows which are missing, and `dpctl events` why.",
    rank=205,
    causes=["kubelet-down", "kubelet-unresponsive", "resource-lost", "resource-empty"],
    must_last=1,
)
def _count_unexpected(case: Case) -> Iterator[Fault]:
    """It needs no source: a count that cannot be had does not meet the expectation either."""
    drivers = [each for each in case.state.resources if each.dra]
    for wanted, expected in case.expected.items():
        resources = [each for each in (*case.kubelets_resources(), *drivers) if resource_matches(each.name, wanted)]
        if not resources and expected:
            message = (
                f"{wanted} should have {plural(expected, 'healthy device')}, and the kubelet knows no such resource"
            )
            advice = unknown_resource(case.state, wanted).next_step
            yield Fault(wanted, message, [], f"See `dpctl plugins`. {advice}", about=[wanted, KUBELET])
        for resource in resources:
            count = _healthy_to_kubelet(case, resource)
            if (count or 0) < expected:
                yield _too_few(case, resource, count, expected)


def _healthy_to_kubelet(case: Case, resource: Resource) -> int | None:
    if resource.dra and resource.dra.is_complete:
        usable = (each for each in resource.devices if each.health is not Health.UNHEALTHY)
        return sum(bool(resource.dra.about(each.id).is_offered) for each in usable)
    if not resource.direct:
        return resource.allocatable
    return len(accounts(case.capture)[resource.label].healthy) if resource.connected else 0


def _too_few(case: Case, resource: Resource, count: int | None, expected: int) -> Fault:
    name = resource.label
    evidence = ["its plugin is connected" if resource.connected else "no plugin for it is known to be connected"]
    counted = "the kubelet's count cannot be had" if count is None else f"the kubelet counts {count}"
    if resource.dra:
        evidence = ["a DRA driver's count is that of its untainted devices in slices, which --api reads"]
        counted = "its count cannot be had" if count is None else f"it has {count}"
    if (on_host := case.state.hardware.on_host.get(name)) is not None:
        evidence.append(f"the host has {plural(on_host, 'physical device')} of it")
    message = f"{name} should have {plural(expected, 'healthy device')}, and {counted}"
    fix = "`dpctl list --unhealthy` shows those that can be named, and `dpctl events` what the kernel logged."
    return Fault(name, message, evidence, fix, about=[name, KUBELET])
