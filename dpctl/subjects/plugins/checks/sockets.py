"""Plugin sockets."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator

from dpctl.errors import (
    CallFailed,
    ConnectionLost,
    DpctlError,
    NotFound,
    PermissionDenied,
    ProtocolViolation,
    Unresponsive,
)
from dpctl.judge import needs
from dpctl.judge.case import KUBELET, Case, about_process
from dpctl.judge.entry import ERROR, INFO, WARNING, Fault, Skipped, code, need
from dpctl.judge.plugin_evidence import pod_evidence
from dpctl.model.ordering import natural
from dpctl.model.plugin_pods import PluginPod, PluginPods
from dpctl.model.plugins import Plugin, PluginState
from dpctl.subjects.containers.checks.needs import unread_processes
from dpctl.subjects.containers.sources import PLUGIN_PODS, RUNNING_CONTAINERS
from dpctl.subjects.kubelet.sources import kubelet_status
from dpctl.subjects.plugins.checks.topics import strays
from dpctl.subjects.plugins.infer_resource import has_registered_something
from dpctl.subjects.plugins.pods import pods_for_hardware, pods_of_resource, without_sockets
from dpctl.subjects.plugins.sources import SOCKETS, STRAYS, plugin_lists
from dpctl.vendors.known import known_error


@need(SOCKETS)
def _kubelets_connections(case: Case) -> Iterator[Skipped]:
    connected = {resource.name for resource in case.state.resources if resource.name and resource.connected}
    for plugin in case.state.plugins:
        if plugin.answers and plugin.serves_devices and plugin.registered is None and plugin.resource not in connected:
            yield Skipped("the kubelet's connections cannot be seen without the host's PID namespace")


@need(PLUGIN_PODS, RUNNING_CONTAINERS)
def _listeners(case: Case) -> Iterator[Skipped]:
    error = case.capture[PLUGIN_PODS].error or case.capture[RUNNING_CONTAINERS].error
    if case.state.plugins and (error or case.capture[PLUGIN_PODS].value is None):
        yield unread_processes(error)


@code(
    "socket-stale",
    INFO,
    means="A plugin has ended and left its socket behind. The file does no harm.",
    remedy="If that plugin should be running, read its log.",
    rank=240,
    uses=[needs.sockets],
    causes=["resource-lost"],
)
def socket_stale(case: Case) -> Iterator[Fault]:
    fix = "If its plugin should be running, see its log; the file itself does no harm."
    for plugin in case.state.plugins:
        # A DRA driver with no other socket is `driver-down`.
        is_down = plugin.driver and not any(
            each.driver == plugin.driver and each.answers for each in case.state.plugins
        )
        if plugin.state is PluginState.STALE and not is_down:
            evidence = [f"{plugin.socket} refuses connections"]
            yield Fault(
                plugin.socket, f"nobody listens on {_name(plugin)}", evidence, fix, about=[plugin.resource or ""]
            )


@code(
    "plugin-unresponsive",
    ERROR,
    means="A device plugin accepts connections and does not answer, or with `--direct` sends no list. The kubelet "
    "waits for it without a deadline, so one pod that asks for its devices blocks every other.",
    remedy="Restart the plugin's pod.",
    rank=50,
    uses=[needs.sockets],
    quotes_the_plugin=True,
)
def plugin_unresponsive(case: Case) -> Iterator[Fault]:
    for plugin in (each for each in case.state.plugins if not each.driver):
        if plugin.state is PluginState.UNRESPONSIVE:
            yield _silent(plugin)
        elif isinstance(error := _list_error(case, plugin), Unresponsive):
            message = f"{posixpath.basename(plugin.socket)} answers other calls, but sends no device list"
            yield Fault(plugin.socket, message, [error.cause], "See its log, and restart it.")


@code(
    "plugin-wrong-directory",
    ERROR,
    means="A plugin serves in a directory that the kubelet does not use, or names a socket that the host lacks.",
    remedy="Mount the kubelet's plugin directory into the plugin's container, at the path that the plugin uses.",
    rank=60,
    uses=[needs.sockets, STRAYS],
    quotes_the_plugin=True,
)
def plugin_wrong_directory(case: Case) -> Iterator[Fault]:
    plugin_dir = case.state.plugin_dir
    for plugin in case.state.plugins:
        if _names_a_missing_endpoint(plugin):
            message = f"{_name(plugin)} sends the kubelet to {plugin.endpoint}, which the host does not have"
            fix = (
                "Mount the kubelet's directory at the host's own path in the plugin's container, "
                "or link that path to it."
            )
            yield Fault(plugin.socket, message, _evidence(plugin), fix)
        elif _serves_unconnected(plugin) and not _is_in_kubelets_directories(case, plugin):
            message = f"{_name(plugin)} is served outside the kubelet's directories"
            yield Fault(plugin.socket, message, _evidence_of_no_connection(case, plugin), f"Serve it in {plugin_dir}.")
    for plugin in strays(case):
        folder, name = posixpath.split(plugin.socket)
        right = case.capture.paths.registry if "plugins_registry" in folder else plugin_dir
        message = f"{name} is served in {folder}, which the kubelet does not use"
        evidence = [f"the kubelet uses {right}", *about_process(plugin)]
        yield Fault(plugin.socket, message, evidence, f"Mount {right} into the plugin's container in its place.")


@code(
    "plugin-broken",
    ERROR,
    means="What answers on a plugin's socket is not a working device plugin. It is a warning for a plugin's pod "
    "that keeps crashing.",
    remedy="Read the plugin's log; the finding quotes its last telling lines.",
    rank=70,
    uses=[needs.lists_that_were_asked_for],
    causes=["runtime-not-selected", "pod-cannot-start"],
    must_last=1,
    quotes_the_plugin=True,
)
def plugin_broken(case: Case) -> Iterator[Fault]:
    for plugin in case.state.plugins:
        if plugin.error and _speaks_another_protocol(plugin):
            message = f"{_name(plugin)} does not speak the device plugin API"
            yield Fault(plugin.socket, message, _evidence(plugin), plugin.error.next_step)
        elif isinstance(error := _list_error(case, plugin), CallFailed | ConnectionLost | ProtocolViolation):
            message = f"{posixpath.basename(plugin.socket)} fails to list its devices"
            yield Fault(plugin.socket, message, [error.cause], "See its log.")
    yield from map(_crashing, _crashing_unnoticed(case))


@code(
    "plugin-unregistered",
    ERROR,
    means="A plugin is running, but the kubelet is not connected to it, so no pod can get its devices.",
    remedy="Restart the plugin's pod, so that it registers again.",
    rank=100,
    uses=[needs.sockets, _kubelets_connections],
    causes=["kubelet-down", "registration-unreachable", "list-too-large", "plugin-broken", "plugin-duplicate"],
    must_last=1,
    quotes_the_plugin=True,
)
def plugin_unregistered(case: Case) -> Iterator[Fault]:
    for plugin in case.state.plugins:
        if _serves_unconnected(plugin) and _is_in_kubelets_directories(case, plugin):
            fix = "Restart the plugin, so that it registers again; if that fails, both logs say why."
            yield Fault(
                plugin.socket,
                f"{_name(plugin)} is serving, but the kubelet is not connected to it",
                _evidence_of_no_connection(case, plugin),
                fix + case.direct_advice(plugin),
                about=[KUBELET, plugin.socket, plugin.resource or ""],
            )


@code(
    "plugin-duplicate",
    WARNING,
    means="Two plugins serve one resource or one socket. From 1.25 the kubelet drops the resource when either of "
    "them ends.",
    remedy="Stop the older one, then restart the other.",
    rank=170,
    uses=[needs.sockets, _kubelets_connections, _listeners],
    must_last=1,
)
def plugin_duplicate(case: Case) -> Iterator[Fault]:
    yield from _rivals_on_one_path(case)
    live = [plugin for plugin in case.state.plugins if plugin.serves_devices and plugin.state is not PluginState.STALE]
    live.sort(key=lambda plugin: plugin.created or 0)
    version = case.state.kubelet.version
    fix = "Stop the older one."
    if version is None or not version.before(1, 25):
        fix = "Stop the older one, then restart the other: the kubelet drops the resource when either stream ends."

    by_resource: dict[str | None, list[Plugin]] = defaultdict(list)
    for plugin in live:
        by_resource[plugin.resource].append(plugin)
    for name, same in by_resource.items():
        if name and len(same) > 1:
            yield Fault(name, f"{len(same)} live sockets serve {name}", list(map(_describe, same)), fix)

    resources = case.kubelets_resources()
    nameless = sorted(filter(has_registered_something, by_resource[None]), key=lambda each: natural(each.socket))
    unclaimed = {resource.name for resource in resources} - {plugin.resource for plugin in live if plugin.registered}
    connected = [resource.label for resource in resources if resource.connected]
    if connected and len(nameless) > len(unclaimed):
        yield Fault(
            connected[0] if len(connected) == 1 else nameless[0].socket,
            f"the kubelet is connected to more sockets than it has resources, so two serve {' or '.join(connected)}",
            [_describe(plugin) for plugin in live if plugin.registered],
            fix + case.direct_advice(*nameless),
        )


def _rivals_on_one_path(case: Case) -> Iterator[Fault]:
    rivals = (case.capture[PLUGIN_PODS].value or PluginPods()).rivals
    labels = {pod.holder.pod_uid: pod.holder.pod_label for pod in case.state.plugin_pods}
    for plugin in case.state.plugins:
        own = [each for each in rivals if plugin.socket == f"{case.state.plugin_dir}/{each.socket_name}"]
        evidence = []
        for each in own:
            place = f" of pod {labels.get(each.pod_uid, each.pod_uid)}" if each.pod_uid else ""
            is_reached = plugin.process is not None and plugin.process.pid == each.pid
            fate = "has the socket now" if is_reached else "listens on a file that was replaced"
            evidence.append(f"process {each.pid} ({each.process}){place} {fate}")
        if own:
            message = f"{len(own)} processes listen on {_name(plugin)}, and the kubelet gets whichever started last"
            fix = "Remove the plugin that is not wanted from this node, and then restart the other."
            yield Fault(plugin.resource or plugin.socket, message, evidence, fix)


def _crashing_unnoticed(case: Case) -> list[PluginPod]:
    """Those that no finding about a resource or a device will name."""
    state = case.state
    crashing = [pod for pod in without_sockets(state) if pod.is_crashing and pod.container.restarts > 1]
    if not crashing:
        return []
    named = [pod for each in state.resources if not each.allocatable for pod in pods_of_resource(state, each.label)]
    named += [pod for each in state.hardware.uncounted for pod in pods_for_hardware(state, each.device)]
    return [pod for pod in crashing if pod not in named]


def _crashing(pod: PluginPod) -> Fault:
    label, known = pod.holder.pod_label, known_error("\n".join(pod.container.lines))
    fix = f"See `{pod.log_command}`. If this node has no such hardware, keep the plugin off it with a nodeSelector."
    if known:
        fix = f"{known.advice} The plugin's whole log: `{pod.log_command}`."
    return Fault(label, f"the plugin's pod {label} keeps ending", pod_evidence(pod), fix, WARNING, pods=[label])


def keeps_its_resource_from_the_kubelet(case: Case, plugin: Plugin) -> bool:
    """Whether it has one of the SOCKET_FAULTS."""
    return (
        (plugin.state is PluginState.UNRESPONSIVE and not plugin.driver)
        or _names_a_missing_endpoint(plugin)
        or _speaks_another_protocol(plugin)
        or _serves_unconnected(plugin)
        or isinstance(_list_error(case, plugin), needs.LIST_FAULTS)
    )


def _names_a_missing_endpoint(plugin: Plugin) -> bool:
    return plugin.serves_devices and isinstance(plugin.error, NotFound) and plugin.endpoint != plugin.socket


def _speaks_another_protocol(plugin: Plugin) -> bool:
    is_out_of_reach = isinstance(plugin.error, NotFound | PermissionDenied)
    return plugin.state is PluginState.ERROR and not (plugin.answers or plugin.driver or is_out_of_reach)


def _serves_unconnected(plugin: Plugin) -> bool:
    return plugin.answers and plugin.serves_devices and plugin.registered is False


def _is_in_kubelets_directories(case: Case, plugin: Plugin) -> bool:
    return plugin.socket.startswith((f"{case.state.plugin_dir}/", f"{case.capture.paths.registry}/"))


def _list_error(case: Case, plugin: Plugin) -> DpctlError | None:
    listing = plugin_lists(case.capture).get(plugin.socket)
    return listing.error if listing and plugin.answers else None


def _silent(plugin: Plugin) -> Fault:
    message, fix = f"{_name(plugin)} accepts connections and does not answer", "Restart the plugin."
    if plugin.process and plugin.process.stopped:
        message += ": its process is stopped"
        fix = f"Resume it with `kill -CONT {plugin.process.pid}`, or restart it."
    evidence = _evidence(plugin)
    if plugin.stalls_admission:
        evidence.append("the kubelet waits for Allocate without a deadline, so one pod for it would block all others")
    return Fault(plugin.socket, message, evidence, fix)


def _evidence(plugin: Plugin) -> list[str]:
    return [plugin.error.cause, *about_process(plugin)] if plugin.error else about_process(plugin)


def _evidence_of_no_connection(case: Case, plugin: Plugin) -> list[str]:
    version, started = case.state.kubelet.version, kubelet_status(case.capture).started
    evidence = ["the kubelet holds no connection to its socket", *_evidence(plugin)]
    if case.kubelet_is_up and plugin.created and started and plugin.created < started:
        evidence.append("its socket is older than the running kubelet")
    if case.kubelet_is_up and version and version.before(1, 26):
        evidence.append(f"kubelet {version} sends the socket's path as :authority, which some servers refuse")
    return evidence


def _describe(plugin: Plugin) -> str:
    parts = [plugin.socket]
    if plugin.registered is not None:
        parts.append("the kubelet is connected" if plugin.registered else "the kubelet is not connected")
    return "; ".join([*parts, *about_process(plugin)])


def _name(plugin: Plugin) -> str:
    name = posixpath.basename(plugin.socket)
    return f"{name} ({plugin.resource})" if plugin.resource else name
