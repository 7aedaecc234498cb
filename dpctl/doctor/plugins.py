"""Plugin sockets, and the resources that have lost theirs."""

import posixpath
from collections.abc import Iterator

from dpctl.doctor.case import Case, about_process
from dpctl.doctor.codes import Outcome, found, skipped
from dpctl.errors import NotFound, PermissionDenied
from dpctl.model.allocation import Severity
from dpctl.model.devices import Resource
from dpctl.model.plugins import Plugin, PluginState
from dpctl.model.wording import counted, some
from dpctl.node.naming import Clues, has_registered_something, name_plugins
from dpctl.node.resources import Account, accounts

SOCKET_CODES = ("socket-stale", "plugin-unresponsive", "plugin-broken", "plugin-unregistered", "plugin-duplicate")
# These plugins advertise a resource on every node, with or without its hardware.
OFTEN_EMPTY = ("devices.kubevirt.io/", "squat.ai/", "devic.es/", "smarter-devices/")


def check_sockets(case: Case) -> Iterator[Outcome]:
    if error := case.state.error("sockets"):
        yield from skipped(error.cause, *SOCKET_CODES)
    for plugin in case.state.plugins:
        yield from _check_socket(case, plugin)
    yield from _check_duplicates(case)
    for plugin in strays(case):
        folder, name = posixpath.split(plugin.socket)
        right = (
            case.state.plugin_dir
            if "plugins_registry" not in folder
            else case.survey.sources.layout.in_root("plugins_registry")
        )
        evidence = [f"the kubelet uses {right}", *about_process(plugin)]
        fix = f"Mount {right} into the plugin's container in its place."
        yield found(
            "plugin-wrong-directory",
            plugin.socket,
            f"{name} is served in {folder}, which the kubelet does not use",
            evidence,
            fix,
        )


def strays(case: Case) -> tuple[Plugin, ...]:
    known = {resource.label: [device.id for device in resource.devices] for resource in case.resources()}
    serving = [
        p
        for p in case.survey.strays
        if p.serves_devices and (p.answers or p.info or p.state is PluginState.UNRESPONSIVE)
    ]
    # Each alone, and as unconnected, so that none is named by elimination.
    clues = Clues(known, (), (), {}, {})
    return tuple(name_plugins([plugin], clues)[0] for plugin in serving)


def _check_socket(case: Case, plugin: Plugin) -> Iterator[Outcome]:
    name, error = _name(plugin), plugin.error
    evidence = [*([error.cause] if error else []), *about_process(plugin)]
    if plugin.state is PluginState.STALE:
        fix = "If its plugin should be running, see its log; the file itself does no harm."
        yield found(
            "socket-stale", plugin.socket, f"nobody listens on {name}", [f"{plugin.socket} refuses connections"], fix
        )
    elif plugin.state is PluginState.UNRESPONSIVE:
        stopped = plugin.process and plugin.process.stopped
        message = f"{name} accepts connections and does not answer{': its process is stopped' if stopped else ''}"
        if plugin.registered is not False and plugin.serves_devices:
            evidence.append(
                "the kubelet waits for Allocate without a deadline, so one pod for it would block all others"
            )
        fix = (
            f"Resume it with `kill -CONT {plugin.process.pid}`, or restart it."
            if plugin.process and stopped
            else "Restart the plugin."
        )
        yield found("plugin-unresponsive", plugin.socket, message, evidence, fix)
    elif error and isinstance(error, PermissionDenied):
        yield from skipped(error.cause, *SOCKET_CODES)
    elif isinstance(error, NotFound) and plugin.endpoint != plugin.socket:
        message = f"{name} sends the kubelet to {plugin.endpoint}, which the host does not have"
        fix = "Mount the kubelet's directory at the host's own path in the plugin's container, or link that path to it."
        yield found("plugin-wrong-directory", plugin.socket, message, evidence, fix)
    elif error and not plugin.answers and not isinstance(error, NotFound):
        yield found(
            "plugin-broken", plugin.socket, f"{name} does not speak the device plugin API", evidence, error.next_step
        )
    elif plugin.answers and plugin.serves_devices and plugin.registered is None:
        resource = case.state.resource(plugin.resource)
        if not (resource and resource.connected):
            yield from skipped(
                "the kubelet's connections cannot be seen without the host's PID namespace",
                "plugin-unregistered",
                "plugin-duplicate",
            )
    elif plugin.answers and plugin.serves_devices and not plugin.registered:
        yield _unregistered(case, plugin, evidence)


def _unregistered(case: Case, plugin: Plugin, evidence: list[str]) -> Outcome:
    version, started = case.state.kubelet.version, case.survey.sources.view.started
    evidence = ["the kubelet holds no connection to its socket", *evidence]
    if case.kubelet_is_up and plugin.created and started and plugin.created < started:
        evidence.append("its socket is older than the running kubelet")
    if case.kubelet_is_up and version and version.before(1, 26):
        evidence.append(f"kubelet {version} sends the socket's path as :authority, which some servers refuse")
    fix = "Restart the plugin, so that it registers again; if that fails, both logs say why." + case.direct_advice(
        plugin
    )
    registry = case.survey.sources.layout.in_root("plugins_registry")
    if not plugin.socket.startswith((f"{case.state.plugin_dir}/", f"{registry}/")):
        message = f"{_name(plugin)} is served outside the kubelet's directories"
        return found(
            "plugin-wrong-directory", plugin.socket, message, evidence, f"Serve it in {case.state.plugin_dir}."
        )
    message = f"{_name(plugin)} is serving, but the kubelet is not connected to it"
    return found("plugin-unregistered", plugin.socket, message, evidence, fix)


def _check_duplicates(case: Case) -> Iterator[Outcome]:
    live = [plugin for plugin in case.state.plugins if plugin.serves_devices and plugin.state is not PluginState.STALE]
    version = case.state.kubelet.version
    fix = "Stop the older one."
    if version is None or not version.before(1, 25):
        fix = "Stop the older one, then restart the other: the kubelet drops the resource when either stream ends."

    def describe(plugin: Plugin) -> str:
        connection = {True: "the kubelet is connected", False: "the kubelet is not connected", None: ""}[
            plugin.registered
        ]
        return "; ".join(filter(None, [plugin.socket, connection, *about_process(plugin)]))

    for name in dict.fromkeys(plugin.resource for plugin in live if plugin.resource):
        if len(same := sorted((p for p in live if p.resource == name), key=lambda p: p.created or 0)) > 1:
            yield found("plugin-duplicate", name, f"{len(same)} live sockets serve {name}", map(describe, same), fix)
    nameless = [plugin for plugin in live if plugin.resource is None and has_registered_something(plugin)]
    unclaimed = {resource.name for resource in case.resources()} - {p.resource for p in live if p.registered}
    if len(nameless) > len(unclaimed) and (connected := [r.label for r in case.resources() if r.connected]):
        message = (
            f"the kubelet is connected to more sockets than it has resources, so two serve {' or '.join(connected)}"
        )
        evidence = map(describe, sorted((p for p in live if p.registered), key=lambda p: p.created or 0))
        yield found(
            "plugin-duplicate",
            connected[0] if len(connected) == 1 else nameless[0].socket,
            message,
            evidence,
            fix + case.direct_advice(*nameless),
        )


def check_resources(case: Case) -> Iterator[Outcome]:
    state = case.state
    if (error := state.error("checkpoint")) and not isinstance(error, NotFound):
        yield from skipped(error.cause, "resource-lost", "resource-empty")
    known = accounts(case.survey.sources.view, (), state.kubelet.version)
    for resource in case.resources():
        if resource.connected is False:
            yield _lost(case, resource)
        elif resource.connected is None and case.kubelet_is_up and known.get(resource.label, Account()).lapsed:
            message = f"the kubelet counts no device of {resource.label}, although its checkpoint has some"
            evidence = ["its plugin is disconnected, or sends an empty topology; the host's PID namespace would tell"]
            fix = "Restart its plugin, and see its log."
            yield found("resource-lost", resource.label, message, evidence, fix, severity=Severity.WARNING)
        elif resource.connected is None:
            why = case.why_no_view or f"nothing shows whether the kubelet is connected to a plugin for {resource.label}"
            yield from skipped(why, "resource-lost", "resource-empty")
        elif resource.allocatable == 0:
            advice = case.direct_advice(*case.plugins_of(resource.name))
            evidence = ["the kubelet is connected to its plugin"]
            evidence += (
                [f"the plugin lists {counted(resource.capacity, 'device')}"] if resource.capacity is not None else []
            )
            fix = (
                f"See the plugin's log. Many look for devices only at start, so restart it if they came later.{advice}"
            )
            severity = Severity.INFO if resource.label.startswith(OFTEN_EMPTY) and not resource.allocated else None
            yield found(
                "resource-empty",
                resource.label,
                f"{resource.label} has no healthy device",
                evidence,
                fix,
                severity=severity,
            )


def _lost(case: Case, resource: Resource) -> Outcome:
    view, name = case.survey.sources.view, resource.label
    recorded = view.checkpoint.value.registered.get(name) if view.checkpoint.value else None
    evidence = (
        [f"the checkpoint names it, with {counted(len(recorded), 'healthy device')}"] if recorded is not None else []
    )
    if not case.kubelet_is_up:
        how = "while the kubelet is down"
    elif view.started and view.checkpoint_written and view.checkpoint_written < view.started:
        how = "since the kubelet restarted, which removes the plugins' sockets"
    else:
        how = "any more"
    if pods := some(holder.pod_label for device in resource.devices for holder in device.holders or ()):
        evidence.append(f"these keep their devices: {pods}")
    fix = "See why its plugin left, and restart it. If it was removed on purpose, this passes within five minutes."
    return found("resource-lost", name, f"no plugin for {name} is connected {how}", evidence, fix)


def _name(plugin: Plugin) -> str:
    return posixpath.basename(plugin.socket) + (f" ({plugin.resource})" if plugin.resource else "")
