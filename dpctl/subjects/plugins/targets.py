"""Which socket serves a resource for certain, and which of its devices a call may name."""

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import replace

from dpctl.errors import InvalidRequest, NotFound, Refused
from dpctl.model.devices import Device, Health, Resource
from dpctl.model.findings import DEVICE_IN_TROUBLE, Finding, Severity
from dpctl.model.node import NodeState
from dpctl.model.plugins import Plugin
from dpctl.subjects.kubelet.sources import KUBELET_STATUS
from dpctl.subjects.plugins.infer_resource import may_be_connected
from dpctl.subjects.plugins.sources import SOCKETS
from dpctl.subjects.plugins.stream_policy import may_suggest_direct

# The length of "GPU-" and a UUID's first group: shorter prefixes could be whole IDs that do not exist.


def plugin_for(state: NodeState, resource: Resource, *, by_name: bool = False) -> Plugin:
    """The one socket that certainly serves the resource. With `by_name`, --socket may be about another."""
    if state.socket and (resource.socket == state.socket or not by_name):
        candidates = [plugin for plugin in state.plugins if plugin.socket == state.socket]
    else:
        serving = [plugin for plugin in state.plugins if plugin.resource == resource.name]
        candidates = [plugin for plugin in serving if may_be_connected(plugin)]
        # If the kubelet has a plugin for it, a socket that merely has its name is not that plugin.
        if not (candidates or resource.connected):
            candidates = [plugin for plugin in serving if plugin.answers] or serving[:1]
    if len(candidates) == 1:
        if not candidates[0].answers and candidates[0].error:
            raise candidates[0].error
        return candidates[0]
    possible = candidates or [
        p for p in state.plugins if p.resource in (None, resource.name) and p.answers and p.serves_devices
    ]
    if not possible:
        raise state.error(SOCKETS.name) or NotFound(f"no socket serves {resource.label}", "See `dpctl plugins`.")
    sockets = ", ".join(posixpath.basename(plugin.socket) for plugin in possible)
    raise Refused(
        f"refused to guess which socket serves {resource.label}: {sockets}", "Name the right one with --socket."
    )


def named_devices(resource: Resource, ids: Sequence[str], *, force: bool) -> list[Device]:
    by_id = {device.id: device for device in resource.devices}
    if len(set(ids)) < len(ids):
        raise InvalidRequest("a device is named twice", "Give each --id once.")
    if not force and (unknown := [device_id for device_id in ids if device_id not in by_id]):
        hidden = "" if resource.direct else "healthy or held "
        raise Refused(
            f"refused to allocate {unknown[0]}: {resource.label} has no such {hidden}device",
            "Choose from the ID column of `dpctl list --free`, or add --force to send this ID anyway.",
        )
    return [by_id.get(device_id) or Device(resource.name, device_id, Health.UNKNOWN, None, None) for device_id in ids]


def free_devices(state: NodeState, resource: Resource, count: int, numa: Sequence[int]) -> list[Device]:
    """At least `count` of them, on `numa` if that is given."""
    free = [device for device in resource.devices if device.available]
    serving = [plugin for plugin in state.plugins if plugin.socket == resource.socket]
    askable = not resource.direct and may_suggest_direct(state, serving)
    next_step = "Add --direct to ask the plugin." if askable else "See `dpctl plugins`."
    if not free and not resource.connected and not resource.direct:
        trouble = state.error(KUBELET_STATUS.name)
        why = trouble.cause if trouble else "the kubelet is not known to be connected to its plugin"
        raise Refused(f"no device of {resource.label} is known to be healthy: {why}", next_step)
    if state.machine and resource.connected:
        astray = sorted(set(numa) - {node.id for node in state.machine.nodes})
        if astray:
            raise InvalidRequest(f"this machine has no NUMA node {astray[0]}", "`dpctl topology` shows its nodes.")
    if numa and free and not any(device.numa for device in free):
        raise NotFound(f"no free device of {resource.label} has a known NUMA node", "Leave out --numa.")
    if numa:
        free = [device for device in free if any(node in numa for node in device.numa or ())]
    if len(free) < count:
        where = f" on NUMA node {','.join(map(str, numa))}" if numa else ""
        raise Refused(
            f"{resource.label} has {len(free)} free healthy device{'' if len(free) == 1 else 's'}{where}, not {count}",
            " ".join(["See `dpctl list`.", *(text[0].upper() + text[1:] for text in state.caveats_on([resource]))]),
        )
    return free


def trouble_findings(state: NodeState, devices: Iterable[Device], lead: str) -> list[Finding]:
    """One for each physical device behind these that is in trouble. `lead` begins each sentence."""
    findings = {}
    for device in devices if state.hardware.troubles else ():
        if trouble := state.hardware.trouble(device):
            name, physical = state.hardware.name_of(device), state.hardware.physical(device)
            message = f"{lead} {physical.label if physical else name}, which is in trouble: {trouble}"
            fix = "Cordon the node, as any new pod could get it; `dpctl doctor` says more."
            findings[name] = Finding(DEVICE_IN_TROUBLE, Severity.WARNING, device.id, message, fix, devices=(name,))
    return list(findings.values())


def stopped_findings(state: NodeState, resources: Iterable[str], who: str) -> list[Finding]:
    """The judge's findings on the links that are broken for every new pod with one of those resources."""
    found = dict.fromkeys(state.stopped[name] for name in resources if name in state.stopped)
    return [replace(each, message=f"{who} could not use its devices: {each.message}", caused_by=None) for each in found]
