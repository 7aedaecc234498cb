"""Why no plugin serves a resource, or hardware: how far its DaemonSet and its pod have got."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from dpctl.capture import Capture
from dpctl.model.api import ApiKind, ApiObject, at, label_of, name_of
from dpctl.model.node import NodeState
from dpctl.model.plugin_pods import PluginPods
from dpctl.model.wording import length_of_time, plural
from dpctl.subjects.api.daemon_sets import why_it_skips
from dpctl.subjects.api.sources import api_objects
from dpctl.subjects.containers.keys import PLUGIN_PODS
from dpctl.subjects.kubelet.sources import POD_RESOURCES
from dpctl.subjects.plugins.pods import is_for_hardware
from dpctl.subjects.runtime.failures import start_failures
from dpctl.subjects.runtime.pods import init_container_at_work
from dpctl.subjects.runtime.sources import RUNTIME_PODS
from dpctl.vendors.known import PLUGINS_BY_NAME, known_error, known_plugin

MEND_WHAT_IT_LOGGED = "Mend what it logged."


class Absence(NamedTuple):
    # Ends the finding's message. Empty where it is no more than a hint.
    cause: str
    evidence: Sequence[str]
    fix: str


def why_no_plugin(
    capture: Capture, state: NodeState, resources: Sequence[str], devices: Sequence[str]
) -> Absence | None:
    """None if one runs, if its pods have no known name, or if nothing tells."""
    if capture.redacted or capture[POD_RESOURCES].value is None:
        return None
    hosts = [each.host for name in devices if (each := state.hardware.physicals.get(name)) and each.host]
    kinds = {
        name
        for name, plugin in PLUGINS_BY_NAME.items()
        if any(re.fullmatch(plugin.resource, each) for each in resources)
        or any(is_for_hardware(name, each) for each in hosts)
    }
    is_connected = any(each.connected for each in state.resources if each.label in resources)
    if not kinds or is_connected or any(each.answers and each.resource in resources for each in state.plugins):
        return None
    # By label. The kubelet lists a pod from its admission on.
    labels = [
        f"{pod.namespace}/{pod.name}"
        for pod in capture[POD_RESOURCES].value or ()
        if _is_among(kinds, pod.name, (each.name for each in pod.containers))
    ]
    if labels:
        return _held_up(capture, labels[0])
    is_unnamed = any(each.container.known_as in (None, "unknown") and not each.sockets for each in state.plugin_pods)
    # Without the driver, a plugin would not help.
    return None if is_unnamed or any(each.is_unbound for each in hosts) else _without_a_pod(capture, kinds)


def _is_a_plugins(daemon_set: ApiObject, kinds: Collection[str]) -> bool:
    containers = (each.get("name", "") for each in at(daemon_set, "spec.template.spec.containers", ()))
    return _is_among(kinds, f"{name_of(daemon_set)}-", containers)


def _is_among(kinds: Collection[str], pod: str, containers: Iterable[str]) -> bool:
    return any(plugin and plugin.name in kinds for plugin in (known_plugin(pod, each) for each in containers))


def _held_up(capture: Capture, label: str) -> Absence | None:
    namespace, _, name = label.partition("/")
    see_pod = f"`kubectl describe pod {name} -n {namespace}`"
    if failure := next((each for each in start_failures(capture) if each.pod == label), None):
        known = known_error(failure.words or "")
        cause = f"its pod {label} {'cannot start' if failure.container else 'has no sandbox'}"
        return Absence(
            cause,
            [f"the runtime says: {failure.quote}"] if failure.words else [],
            known.advice if known else f"See {see_pod}.",
        )
    if (pods := capture[RUNTIME_PODS].value) is None:
        return None
    pod = next((each for each in reversed(pods) if each.label == label and each.is_ready), None)
    if pod is None:
        fix = f"A missing handler, volume or pod network does that. --api, or {see_pod}, says which."
        return Absence(f"its pod {label} has no sandbox", [], fix)
    if init := init_container_at_work(capture, pod):
        lines = (capture[PLUGIN_PODS].value or PluginPods()).lines_of(pod.uid, init.name)
        how = (
            f"ends with status {init.failure.code}"
            if init.failure
            else f"has run for {length_of_time(capture.taken - (init.created or 0))}"
        )
        known = known_error("\n".join(lines))
        fix = (
            f"{known.advice if known else 'Provide what it waits for.'} Its whole log: `kubectl logs -n {namespace} "
            f"{name} -c {init.name}`."
        )
        return Absence(
            f"its pod {label} waits for the init container {init.name}, which {how}",
            [f"it logged: {line}" for line in lines],
            fix,
        )
    if failed := next((each for each in pod.containers if each.failure), None):
        assert failed.failure is not None
        how = f"{failed.failure.reason}, status {failed.failure.code}, after {plural(failed.attempt, 'restart')}"
        fix = "Raise its memory limit." if failed.failure.reason == "OOMKilled" else MEND_WHAT_IT_LOGGED
        return Absence(f"its pod {label} keeps ending ({how})", [], fix)
    if not any(each.has_run for each in pod.containers):
        return Absence(
            f"its pod {label} has no container yet", [], f"Its image may not have come. --api, or {see_pod}, says why."
        )
    return None


def _without_a_pod(capture: Capture, kinds: Collection[str]) -> Absence | None:
    node, listed = capture.node_object, api_objects(capture).of(ApiKind.DAEMONSETS)
    if node is None or listed is None:
        fix = (
            "Add --api, to learn whether its DaemonSet is missing or skips this node. A plugin that is a service of "
            "the host needs a restart."
        )
        return Absence("", ["no pod on this node is named like its plugin"], fix)
    own = [each for each in listed if _is_a_plugins(each, kinds)]
    if not own:
        return Absence("no DaemonSet in the cluster is named like its plugin", [], "Install the vendor's plugin.")
    # Several, as for different kinds of node: the nearest miss is the one that is meant.
    reasons, daemon_set = min(((why_it_skips(each, node), each) for each in own), key=lambda each: len(each[0]))
    label, namespace = label_of(daemon_set), at(daemon_set, "metadata.namespace")
    if not reasons:
        fix = f"See `kubectl describe daemonset {name_of(daemon_set)} -n {namespace}`."
        return Absence(f"the DaemonSet {label} is meant for this node, and has no pod here", [], fix)
    fix = (
        "Change the node's labels or taints, or the DaemonSet. If feature discovery should set the label, see "
        "that its pod"
    )
    fix += " tolerates this node's taints."
    return Absence(f"the DaemonSet {label} skips this node, as {reasons[0]}", reasons[1:], fix)
