"""Adds to a fault what its plugin's own pod says, and what else to try with that plugin."""

import re
from collections.abc import Collection

from dpctl.judge.case import Case
from dpctl.judge.entry import Entry, Fault
from dpctl.model.node import NodeState
from dpctl.model.plugin_pods import PluginPod
from dpctl.model.wording import MOST_ALIKE
from dpctl.safety.rules import Call
from dpctl.subjects.plugins.absence import MEND_WHAT_IT_LOGGED, why_no_plugin
from dpctl.subjects.plugins.pods import pod_of_socket, pods_for_hardware, pods_of_resource
from dpctl.subjects.plugins.stream_policy import verdict
from dpctl.vendors.known import known_error
from dpctl.vendors.vendor import Risk

_MOST_PODS = 2
_SHORTEST_NAME = len("0000:18:00.0")


def with_plugin(entry: Entry, fault: Fault, case: Case) -> Fault:
    state = case.state
    if entry.lacks_a_plugin and (
        absence := why_no_plugin(case.capture, state, _resources(state, fault), fault.devices)
    ):
        # It takes the place of the check's guess, and not of what that says on an absence that is meant.
        fix = " ".join([absence.fix, *re.findall(r"If it .*", fault.fix)])
        message = f"{fault.message}: {absence.cause}" if absence.cause else fault.message
        fault = fault._replace(message=message, evidence=[*absence.evidence, *fault.evidence], fix=fix)
    if entry.loses_a_device and (resource := _with_preference_call(state, fault)):
        advice = f"Some plugins now fail every new pod: `dpctl allocate {resource} --dry-run` shows if this one does."
        fault = fault._replace(fix=f"{fault.fix} {advice}")
    pods = _pods(state, fault)[:_MOST_PODS] if entry.quotes_the_plugin and state.plugin_pods else []
    if not pods:
        return fault
    others = _names_of_other_devices(state, fault)
    evidence = [*fault.evidence, *(line for pod in pods for line in pod_evidence(pod, others))]
    fix = fault.fix
    if known := known_error("\n".join(evidence[len(fault.evidence) :])):
        fix = f"{known.advice} {fix.removeprefix(MEND_WHAT_IT_LOGGED).lstrip()}".rstrip()
    if pods[0].holder.pod:
        fix += f" The plugin's whole log: `{pods[0].log_command}`."
    return fault._replace(evidence=evidence, fix=fix)


def pod_evidence(pod: PluginPod, others: Collection[str] = ()) -> list[str]:
    """Without the lines that name one of `others`."""
    lines = [line for line in pod.container.lines if not any(name in line for name in others)][-MOST_ALIKE:]
    run = " before its last restart" if pod.container.lines_are_older else ""
    quotes = [f"it logged{run}: {line}" for line in lines]
    return [f"the plugin's pod {pod.holder.pod_label} {pod.status}", *quotes]


def _names_of_other_devices(state: NodeState, fault: Fault) -> list[str]:
    others = (each for each in state.hardware.physicals.values() if fault.devices and each.name not in fault.devices)
    # A short name could be part of any word, or of another name.
    return [name for each in others for name in (each.name, each.address) if name and len(name) >= _SHORTEST_NAME]


def _pods(state: NodeState, fault: Fault) -> list[PluginPod]:
    found = [pod for pod in state.plugin_pods if fault.subject in pod.sockets]
    for plugin in state.plugins:
        if plugin.socket == fault.subject and (pod := pod_of_socket(state, plugin)):
            found.append(pod)
    found += [pod for resource in _resources(state, fault) for pod in pods_of_resource(state, resource)]
    if not found:
        for name in fault.devices:
            if (physical := state.hardware.physicals.get(name)) and physical.host:
                found += pods_for_hardware(state, physical.host)
    return list(dict.fromkeys(found))


def _resources(state: NodeState, fault: Fault) -> list[str]:
    topics = (fault.subject, *(fault.about or ()))
    names = [each.name for each in state.resources if each.name and (each.name in topics or each.socket in topics)]
    physicals = (state.hardware.physicals.get(name) for name in fault.devices)
    return list(dict.fromkeys([*names, *(name for each in physicals if each for name in each.resources)]))


def _with_preference_call(state: NodeState, fault: Fault) -> str | None:
    """The fault's resource, if its plugin has that call and takes no harm from a trial."""
    resources = _resources(state, fault)
    for plugin in state.plugins:
        has_call = plugin.options is not None and plugin.options.preferred_allocation_available
        if has_call and plugin.resource in resources and verdict(Call.ALLOCATE, state, plugin).risk is not Risk.HARMFUL:
            return plugin.resource
    return None
