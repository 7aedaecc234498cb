"""What the answer for one pod assumes or leaves out, each thing named only when it applies."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from dpctl.admission.decide import Decision, decide
from dpctl.admission.demand import GUARANTEED, as_seen, qos_class
from dpctl.admission.devices import Unanswered
from dpctl.admission.general import general_requests
from dpctl.admission.masks import Effort
from dpctl.admission.node_choice import presumed_tolerations, surely_adds_tolerations
from dpctl.admission.remedies import applied
from dpctl.admission.rules import Rules
from dpctl.admission.stall import stall_cause
from dpctl.admission.stock import Tenant
from dpctl.errors import LimitExceeded
from dpctl.fit.inputs import FitInputs, info, warning
from dpctl.fit.missing import left_to_dra
from dpctl.fit.stock import topology_is_guessed
from dpctl.model.api import ApiKind
from dpctl.model.findings import Finding
from dpctl.model.fit import Remedy, Verdict
from dpctl.model.kubelet import TOPOLOGY_POLICIES, TOPOLOGY_SCOPES
from dpctl.model.podspec import PodSpec, Role, is_built_in, is_extended
from dpctl.model.wording import listed
from dpctl.subjects.api.sources import api_objects
from dpctl.subjects.kubelet.sources import KUBELET_CONFIG
from dpctl.subjects.plugins.stream_policy import may_suggest_direct


def pod_notes(inputs: FitInputs, pod: PodSpec, decision: Decision) -> tuple[Finding, ...]:
    found = [*_unknown_resources(inputs, pod), *_manifest(inputs, pod), *_search(inputs, pod, decision)]
    if decision.rejections:
        found += [*_wording(inputs, decision), *_holders(inputs, decision)]
    if decision.admitted:
        change = "be rejected" if inputs.rules.policy == "restricted" else "be placed otherwise"
        found += [*_hidden_devices(inputs, inputs.rules, decision, f"the pod may {change}"), *_unchecked(inputs, pod)]
    if decision.verdict is Verdict.ADMIT:
        found += _other_policies(inputs, pod)
    return tuple(dict.fromkeys(found))


def remedy_notes(inputs: FitInputs, pod: PodSpec, remedies: Sequence[Remedy], searched_all: bool) -> Iterator[Finding]:
    for remedy in remedies:
        changed_pod, stock, rules = applied(remedy, pod, inputs.stock, inputs.rules)
        with contextlib.suppress(LimitExceeded, Unanswered):
            if rules.policy == "restricted":
                decision = decide(changed_pod, stock, rules, {}, Effort())
                yield from _hidden_devices(inputs, rules, decision, "a remedy may fail")
        yield from _unchecked(inputs, pod)
    if not searched_all:
        yield info("remedies-incomplete", pod.label, "there were too many cases to try every remedy")


def _unknown_resources(inputs: FitInputs, pod: PodSpec) -> Iterator[Finding]:
    maybe_served = left_to_dra(inputs, pod)
    if maybe_served:
        message = f"DRAExtendedResource lets a DRA driver serve {listed(maybe_served)}, if a device class says so"
        why = api_objects(inputs.capture).missing.get(ApiKind.CLASSES)
        fix = f"The classes are unknown: {why}." if why else "Add --api or --node to read the classes."
        yield warning("not-modelled", "DRAExtendedResource", message, fix)
    drivers = [each.label for each in inputs.state.resources if each.dra]
    for name in pod.resource_names:
        if is_built_in(name) or name in inputs.stock.devices or name in inputs.stock.allocatable:
            continue
        if name in maybe_served:
            continue
        if inputs.capture.node_object and is_extended(name):
            continue  # the Node object settles it
        if "/" not in name:
            fate = "the API server would refuse the name"
        elif is_extended(name):
            fate = "unless the Node object has it, the scheduler would not come here, and the kubelet would ignore it"
        else:
            fate = "the kubelet takes it as used up"
        known = [*inputs.stock.devices, *(("cpu", "memory", "ephemeral-storage") if "/" not in name else ())]
        if any(plugin.resource == name for plugin in inputs.state.plugins):
            fix = "Its plugin has not registered; see `dpctl doctor`."
        elif driver := next((each for each in drivers if name.rpartition("/")[2] in each.split(".")), None):
            fix = f"It has the DRA driver {driver}, whose devices a pod gets through a claim."
        else:
            fix = f"The nearest known name is {_nearest(name, known)}." if known else "See `dpctl doctor`."
        yield warning("resource-unknown", name, f"this node has no resource {name}: {fate}", fix)


def _nearest(name: str, known: Sequence[str]) -> str:
    def words(text: str) -> set[str]:
        return set(re.split(r"[^a-z0-9]+", text.lower())) - {"com", "io"}

    def likeness(other: str) -> tuple[int, float]:
        return len(words(name) & words(other)), SequenceMatcher(None, name[:300].lower(), other).ratio()

    return max(known, key=likeness)


def _manifest(inputs: FitInputs, pod: PodSpec) -> Iterator[Finding]:
    seen, rules, stock = as_seen(pod, inputs.rules), inputs.rules, inputs.stock
    pins = " or ".join(name for name, pool in (("CPUs", stock.cpus), ("memory", stock.memory)) if pool)
    whole_cpus = any((cpus := each.requests.get("cpu", 0)) and cpus == int(cpus) for each in pod.containers)
    uneven = next((size for each in pod.containers for size in each.uneven_sizes), None)
    if pins and seen.own_requests:
        yield info("not-pinned", pod.label, f"with pod-level resources, a pod gets no {pins} of its own")
    elif pins and whole_cpus and qos_class(seen) != GUARANTEED:
        fix = "Give every container equal requests and limits for CPU and memory."
        message = f"{pod.label if pod.kind else 'the pod'} is not Guaranteed, so it gets no {pins} of its own"
        yield info("not-pinned", pod.label, message, fix if pod.kind else "Request both cpu and memory.")
    elif uneven and stock.memory and pod.kind == "Pod" and qos_class(seen) == GUARANTEED:
        message = f"as a static pod it would be rejected: only the API server makes {uneven} fit for the memory manager"
        yield info("static-pod", pod.label, message, "Write it in Mi.")
    if not rules.has_sidecars and any(each.role is Role.SIDECAR for each in pod.containers):
        yield info("field-ignored", pod.label, f"kubelet {rules.version} takes a sidecar as a plain init container")
    if pod.own_requests and not seen.own_requests:
        yield info("field-ignored", pod.label, f"kubelet {rules.version} ignores pod-level resources")
    if pod.uid and any(tenant.pod.pod_uid == pod.uid for tenant in stock.tenants):
        yield info("already-here", pod.label, f"{pod.label} already runs here; the answer is for a second copy")


def _search(inputs: FitInputs, pod: PodSpec, decision: Decision) -> Iterator[Finding]:
    if not decision.exhaustive:
        at_stake = "the placement"
        if any(demand.memory for demand in decision.demands):
            at_stake += ", and through its memory even the verdict,"
        message = f"one of too many picks of devices was followed, so {at_stake} may differ after the first container"
        yield warning("one-pick", pod.label, message)
    if stall_cause(decision, inputs.stock, inputs.rules, Effort()):
        message = "the kubelet would take from many seconds to days over these hints, and admit no other pod meanwhile"
        yield warning("kubelet-stalls", "kubelet", message)


def _hidden_devices(inputs: FitInputs, rules: Rules, decision: Decision, outcome: str) -> Iterator[Finding]:
    """They can only lower a resource's minimum width, so they matter only where that is above one."""
    if decision.admitted is None or rules.policy == "single-numa-node":
        return
    for name, hints in (each for alignment in decision.admitted.alignments for each in alignment.hints.items()):
        if (resource := inputs.state.resource(name)) and not resource.direct and hints.minimum_width > 1:
            message = f"the kubelet hides idle unhealthy devices; if {name} has any, {outcome}"
            yield info("hidden-devices", name, message, _direct_advice(inputs, name))


def _other_policies(inputs: FitInputs, pod: PodSpec) -> Iterator[Finding]:
    def may_reject(policy: str) -> bool:
        rules = (inputs.rules.under(policy, scope) for scope in TOPOLOGY_SCOPES)
        try:
            return any(decide(pod, inputs.stock, each, {}, Effort()).rejections for each in rules)
        except (LimitExceeded, Unanswered):
            return policy in ("restricted", "single-numa-node")  # nothing rules it out

    unknown = inputs.state.error(KUBELET_CONFIG.name) and not inputs.policy_given
    if unknown and (refusing := list(filter(may_reject, TOPOLOGY_POLICIES))):
        message = f"under {' or '.join(refusing)}, {pod.label} could be rejected"
        yield warning("policy-decides", pod.label, message, "Name the policy with --policy.")


def _wording(inputs: FitInputs, decision: Decision) -> Iterator[Finding]:
    first, *others = dict.fromkeys((each.refusal.reason, each.refusal.message) for each in decision.rejections)
    for reason, message in others[:3]:
        yield info("other-refusal", reason, f"the kubelet may instead report {reason}: {message}")
    if is_built_in(name := first[0].removeprefix("OutOf")) and not inputs.stock.requests_known:
        yield info("general-fit", name, "in that message, `used` counts only what is pinned; the kubelet's may be more")
    for name in sorted({name for demand in decision.demands for name in demand.devices}):
        pool, resource = inputs.stock.devices[name], inputs.state.resource(name)
        if resource and pool.outage:
            if inputs.rules.policy in TOPOLOGY_POLICIES[2:] and topology_is_guessed(inputs.capture, resource):
                message = f"if the kubelet knows no NUMA node for {name}, the reason is UnexpectedAdmissionError"
                yield info("reason-uncertain", name, message)
            if not resource.connected:
                message = f"five minutes after the plugin left, the reason can become OutOf{name}"
                yield info("reason-uncertain", name, message)
        elif decision.admitted and pool.has_preference and not pool.asked:
            message = f"the plugin for {name} has a preference, which may settle it, but was not asked"
            yield info("preference-not-asked", name, message, _direct_advice(inputs, name))


def _holders(inputs: FitInputs, decision: Decision) -> Iterator[Finding]:
    state, wanted = inputs.state, {name for demand in decision.demands for name in demand.amounts}
    starting = (each.holder for each in state.pinnings if each.holder.init and any(b.size for b in each.memory))
    if "memory" in wanted and (names := sorted({holder.pod_label for holder in starting})):
        message = f"init containers of {listed(names)} hold memory, which is released as those pods start"
        yield info("memory-transient", "memory", message, "Ask again once they run.")

    def is_in_the_way(tenant: Tenant) -> bool:
        pinned = {block.type for entry in tenant.memory for block in entry.blocks} | ({"cpu"} if tenant.cpus else set())
        return bool(wanted & {*tenant.devices, *pinned} or (pinned and decision.rejections[0].demand is None))

    if inputs.stock.requests_known:
        return  # the API server tells which pods have finished
    may_have_finished = state.kubelet.version is None or state.kubelet.version.before(1, 34)
    if may_have_finished and (names := [each.pod.pod_label for each in inputs.stock.tenants if is_in_the_way(each)]):
        message = f"before 1.34 a finished pod can look active; taken to be running: {', '.join(names)}"
        yield info("holders-assumed", "pods", message)


def _unchecked(inputs: FitInputs, pod: PodSpec) -> Iterator[Finding]:
    requested = list(filter(is_built_in, general_requests(as_seen(pod, inputs.rules))))
    if requested and not inputs.stock.requests_known:
        message = f"whether other pods' requests leave enough {listed(requested)} is known only to the API server"
        if why := api_objects(inputs.capture).missing.get(ApiKind.PODS):
            message = f"{message}: {why}"
        yield info("general-fit", pod.label, message)
    if requested and (unread := inputs.stock.requests_unread):
        yield warning("general-fit", pod.label, f"the requests of {listed(unread)} could not be read, and do not count")
    node, own = inputs.capture.node_object, pod.scheduling
    fields = {
        "nodeSelector": pod.choice.selector,
        "node affinity": pod.choice.terms,
        "host ports": own.host_ports,
        "its rules about other pods": own.minds_other_pods,
        "volumes": own.volume_claims or own.makes_volumes,
        "its runtime class": own.runtime_class,
        "scheduling gates": own.gates,
    }
    if node is None:
        if unchecked := [*(name for name, given in fields.items() if given), *pod.other_constraints]:
            yield info(
                "not-modelled", pod.label, f"not checked: {listed(unchecked)}", "--api adds the scheduler's rules."
            )
        return
    if own.labels and (
        why := inputs.cluster.api.missing.get(ApiKind.PODS) or inputs.cluster.api.missing.get(ApiKind.NODES)
    ):
        yield info("not-modelled", pod.label, f"other pods' anti-affinity against it is not checked: {why}")
    for taint in presumed_tolerations(pod, node) if surely_adds_tolerations(node) else ():
        message = f"{pod.label} does not tolerate {taint}, and the API server is taken to add that for its request"
        yield info("toleration-assumed", pod.label, message, "This provider's API server does.")


def _direct_advice(inputs: FitInputs, name: str) -> str:
    serving = [plugin for plugin in inputs.state.plugins if plugin.resource == name]
    if may_suggest_direct(inputs.state, serving) and not inputs.settings.direct:
        return "--direct asks the plugin."
    return ""
