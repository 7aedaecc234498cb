"""What a prediction assumes or leaves out, each named only when it applies."""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from dpctl.admission.cpus import MODELLED_OPTIONS
from dpctl.admission.decide import Alignment, Decision, decide
from dpctl.admission.demand import GUARANTEED, as_seen, qos_class
from dpctl.admission.devices import Unanswered
from dpctl.admission.general import general_requests
from dpctl.admission.masks import Effort
from dpctl.admission.rules import NEWEST, OLDEST, Rules
from dpctl.admission.stock import Stock
from dpctl.errors import LimitExceeded
from dpctl.model.allocation import Finding, Severity
from dpctl.model.fit import Verdict
from dpctl.model.kubelet import TOPOLOGY_POLICIES, TOPOLOGY_SCOPES
from dpctl.model.node import NodeState
from dpctl.model.podspec import PodSpec, Role, is_built_in, is_extended
from dpctl.model.wording import listed
from dpctl.node.answers import may_stream
from dpctl.node.caveats import FINISHED_PODS
from dpctl.node.settings import Settings
from dpctl.node.sources import Sources
from dpctl.node.stock import topology_is_guessed

_TOPOLOGY_OPTIONS = {"prefer-closest-numa-nodes", "max-allowable-numa-nodes"}
# Gates that change admission in ways that are not modelled, with the release from which each is on by default.
_GATES = {"PodLevelResourceManagers": None, "DRAExtendedResource": 36}
# The kubelet tries about a million combinations of hints a second.
_STALLING_COMBINATIONS = 30_000_000


def _info(code: str, subject: str, message: str, fix: str = "") -> Finding:
    return Finding(code, Severity.INFO, subject, message, fix)


def _warning(code: str, subject: str, message: str, fix: str = "") -> Finding:
    return Finding(code, Severity.WARNING, subject, message, fix)


@dataclass(frozen=True)
class FitNotes:
    sources: Sources
    state: NodeState
    settings: Settings
    stock: Stock
    rules: Rules
    policy_given: bool

    def about_node(self, pods: Sequence[PodSpec]) -> tuple[Finding, ...]:
        found = [*self._version(), *self._configuration(), *self._unread(pods)]
        if len(pods) > 1 or any(pod.replicas > 1 for pod in pods):
            found.append(_info("judged-alone", "pods", "each pod is judged alone, and once whatever its replicas"))
        return tuple(found)

    def about_pod(self, pod: PodSpec, decision: Decision, *, searched_all: bool) -> tuple[Finding, ...]:
        found = [
            *self._unknown_resources(pod),
            *self._manifest(pod),
            *self._hints(decision),
            *self._other_policies(pod, decision),
        ]
        found += self._rejection(decision) if decision.rejections else ()
        found += self._unchecked(pod) if decision.admitted else ()
        if not searched_all:
            found.append(_info("remedies-incomplete", pod.label, "there were too many cases to try every remedy"))
        return tuple(dict.fromkeys(found))

    def _version(self) -> Iterator[Finding]:
        version = self.rules.version
        if (error := self.state.error("kubelet-version")) and not self.settings.kubelet_version:
            yield _warning("version-assumed", "kubelet", f"{version} is assumed, as {error.cause}", error.next_step)
        if not OLDEST[:2] <= version[:2] <= NEWEST[:2]:
            message = f"fit has been checked against kubelets {OLDEST} to {NEWEST}, and {version} may differ"
            yield _warning("version-untested", "kubelet", message)

    def _configuration(self) -> Iterator[Finding]:
        config, rules, started = self.rules.config, self.rules, self.sources.view.started
        if error := self.state.error("kubelet-config"):
            skipped = "the policy's options are" if self.policy_given else "the topology policy is"
            yield _warning(
                "config-unknown", "kubelet", f"{skipped} taken to be none, as {error.cause}", error.next_step
            )
        elif started and config.modified and config.modified > started and not self.settings.kubelet_config:
            message = "the kubelet's configuration was written after it started, so it may run with other settings"
            yield _warning("config-changed", "kubelet", message)
        if objection := rules.objection(self.stock.machine.bit_count()):
            yield _warning("config-refused", "kubelet", f"a kubelet would not start so: {objection}")
        unknown = [
            *(option for option in config.cpu_options if option not in MODELLED_OPTIONS),
            *(option for option, _ in config.topology_options if option not in _TOPOLOGY_OPTIONS),
            *(
                gate
                for gate, first in _GATES.items()
                if rules.gate(gate) or (first and rules.since(first) and rules.gate(gate) is None)
            ),
            *(
                gate
                for gate, first in (("SidecarContainers", 29), ("PodLevelResources", 34))
                if rules.gate(gate) and not rules.since(first)
            ),
        ]
        if config.has_cpu_option("prefer-align-cpus-by-uncorecache") and not rules.since(34):
            unknown.append("prefer-align-cpus-by-uncorecache as it was before 1.34")
        yield from (_warning("not-modelled", name, f"{name} is on, and is not modelled") for name in unknown)

    def _unread(self, pods: Sequence[PodSpec]) -> Iterator[Finding]:
        config, state = self.rules.config, self.state
        names = {name for pod in pods for name in pod.resource_names}
        resources = [each for each in state.resources if each.label in names and each.label in self.stock.devices]
        if error := state.error("machine"):
            yield _warning(
                "not-checked", "machine", f"NUMA nodes are taken from the devices, as {error.cause}", error.next_step
            )
        for name, pool, on in (
            ("cpu", self.stock.cpus, config.cpu_policy == "static"),
            ("memory", self.stock.memory, config.memory_policy == "Static"),
        ):
            if on and pool is None:
                yield _warning(
                    "not-checked", name, f"the static {name} policy is skipped, as sysfs does not give the layout"
                )
            elif on and (error := state.error(f"{name}-state")):
                yield _warning(
                    "not-checked",
                    name,
                    f"the {name} of init containers may look free, as {error.cause}",
                    error.next_step,
                )
        if state.error("allocatable") and self.rules.policy != "none" and not all(each.direct for each in resources):
            yield _warning(
                "not-checked", "devices", "the devices' topology is skipped, as the kubelet does not tell it"
            )
        # A resource without a healthy device has its cause in the verdict.
        live = [each for each in resources if self.stock.devices[each.label].healthy or each.connected is None]
        for text in state.caveats_on(live):
            if FINISHED_PODS not in text:
                yield _info("caveat", "kubelet", text.removesuffix("."))

    def _unknown_resources(self, pod: PodSpec) -> Iterator[Finding]:
        for name in pod.resource_names:
            if is_built_in(name) or name in self.stock.devices or name in self.stock.allocatable:
                continue
            if "/" not in name:
                fate = "the API server would refuse the name"
            elif is_extended(name):
                fate = (
                    "unless the Node object has it, the scheduler would not come here, and the kubelet would ignore it"
                )
            else:
                fate = "the kubelet takes it as used up"
            known = [*self.stock.devices, *(("cpu", "memory", "ephemeral-storage") if "/" not in name else ())]
            if any(plugin.resource == name for plugin in self.state.plugins):
                fix = "Its plugin has not registered; see `dpctl plugins`."
            else:
                fix = f"The nearest known name is {_nearest(name, known)}." if known else "See `dpctl plugins`."
            yield _warning("resource-unknown", name, f"this node has no resource {name}: {fate}", fix)

    def _manifest(self, pod: PodSpec) -> Iterator[Finding]:
        seen, rules = as_seen(pod, self.rules), self.rules
        pins = [name for name, pool in (("CPUs", self.stock.cpus), ("memory", self.stock.memory)) if pool]
        whole_cpus = any((cpus := each.requests.get("cpu", 0)) and cpus == int(cpus) for each in pod.containers)
        if pins and seen.own_requests:
            yield _info(
                "not-pinned", pod.label, f"with pod-level resources, a pod gets no {' or '.join(pins)} of its own"
            )
        elif pins and whole_cpus and qos_class(seen) != GUARANTEED:
            fix = "Give every container equal requests and limits for CPU and memory."
            who = pod.label if pod.kind else "the pod"
            message = f"{who} is not Guaranteed, so it gets no {' or '.join(pins)} of its own"
            yield _info("not-pinned", pod.label, message, fix if pod.kind else "Request both cpu and memory.")
        if not rules.has_sidecars and any(each.role is Role.SIDECAR for each in pod.containers):
            yield _info(
                "field-ignored", pod.label, f"kubelet {rules.version} takes a sidecar as a plain init container"
            )
        if pod.own_requests and not seen.own_requests:
            yield _info("field-ignored", pod.label, f"kubelet {rules.version} ignores pod-level resources")
        if pod.uid and any(tenant.pod.pod_uid == pod.uid for tenant in self.stock.tenants):
            yield _info("already-here", pod.label, f"{pod.label} already runs here; the answer is for a second copy")

    def _hints(self, decision: Decision) -> Iterator[Finding]:
        if self.rules.policy not in ("restricted", "best-effort"):
            return
        path = decision.admitted or decision.rejections[0].path
        for alignment in path.alignments:
            if (combinations := _combinations(alignment)) > _STALLING_COMBINATIONS:
                message = (
                    f"the kubelet would try some {combinations:.0e} sets of hints, and admit no other pod meanwhile"
                )
                yield _warning("kubelet-stalls", "kubelet", message, "The single-numa-node policy tries far fewer.")
            for name, hints in alignment.hints.items() if decision.admitted else ():
                resource = self.state.resource(name)
                if resource and not resource.direct and hints.minimum_width > 1:
                    change = "be rejected" if self.rules.policy == "restricted" else "be placed otherwise"
                    message = f"the kubelet hides idle unhealthy devices; if {name} has any, the pod may {change}"
                    yield _info("hidden-devices", name, message, self._direct_advice(name))

    def _other_policies(self, pod: PodSpec, decision: Decision) -> Iterator[Finding]:
        if self.policy_given or not self.state.error("kubelet-config") or decision.verdict is not Verdict.ADMIT:
            return
        refusing = []
        for policy in TOPOLOGY_POLICIES:
            with contextlib.suppress(LimitExceeded, Unanswered):
                verdicts = {
                    decide(pod, self.stock, self.rules.under(policy, s), {}, Effort()).verdict for s in TOPOLOGY_SCOPES
                }
                refusing += [policy] * (verdicts != {Verdict.ADMIT})
        if refusing:
            message = f"under {' or '.join(refusing)}, {pod.label} could be rejected"
            yield _warning("policy-decides", pod.label, message, "Name the policy with --policy.")

    def _rejection(self, decision: Decision) -> Iterator[Finding]:
        _, *others = dict.fromkeys((each.refusal.reason, each.refusal.message) for each in decision.rejections)
        for reason, message in others[:3]:
            yield _info("other-refusal", reason, f"the kubelet may instead report {reason}: {message}")
        wanted = {name for demand in decision.demands for name in demand.amounts}
        for name in sorted(wanted & self.stock.devices.keys()):
            pool, resource = self.stock.devices[name], self.state.resource(name)
            if resource and pool.outage:
                if self.rules.policy in ("restricted", "single-numa-node") and topology_is_guessed(
                    self.sources, resource
                ):
                    message = f"if the kubelet knows no NUMA node for {name}, the reason is UnexpectedAdmissionError"
                    yield _info("reason-uncertain", name, message)
                if not resource.connected:
                    yield _info(
                        "reason-uncertain",
                        name,
                        f"five minutes after the plugin left, the reason can become OutOf{name}",
                    )
            elif decision.admitted and pool.has_preference and not pool.asked:
                message = f"the plugin for {name} has a preference, which may settle it, but was not asked"
                yield _info("preference-not-asked", name, message, self._direct_advice(name))
        starting = (
            each.holder for each in self.state.pinnings if each.holder.init and any(b.size for b in each.memory)
        )
        if "memory" in wanted and (names := sorted({holder.pod_label for holder in starting})):
            message = f"init containers of {listed(names)} hold memory, which is released as those pods start"
            yield _info("memory-transient", "memory", message, "Ask again once they run.")
        version = self.state.kubelet.version or self.rules.version
        holders = [
            tenant.pod.pod_label
            for tenant in self.stock.tenants
            if wanted & {*tenant.devices, *(name for name, size in tenant.requests.items() if size)}
            or (tenant.cpus and "cpu" in wanted)
            or decision.rejections[0].demand is None
        ]
        if holders and (version.before(1, 34) or self.state.error("kubelet-version")):
            message = f"before 1.34 a finished pod can look active; taken to be running: {', '.join(holders)}"
            yield _info("holders-assumed", "pods", message)

    def _unchecked(self, pod: PodSpec) -> Iterator[Finding]:
        if requested := list(filter(is_built_in, general_requests(as_seen(pod, self.rules)))):
            message = f"whether other pods' requests leave enough {listed(requested)} is known only to the API server"
            yield _info("general-fit", pod.label, message)
        if pod.has_claims:
            yield _info("not-modelled", pod.label, "claims made through DRA are not checked")
        if pod.other_constraints:
            yield _info("not-modelled", pod.label, f"not checked: {listed(pod.other_constraints)}")

    def _direct_advice(self, name: str) -> str:
        serving = [plugin for plugin in self.state.plugins if plugin.resource == name]
        askable = serving and all(may_stream(self.state, plugin) for plugin in serving)
        return (
            "--direct asks the plugin."
            if askable and not self.settings.direct and self.settings.snapshot is None
            else ""
        )


def _combinations(alignment: Alignment) -> int:
    """On a large machine, the sets of nodes alone are too many."""
    widest = max((hints.nodes.bit_count() for hints in alignment.hints.values()), default=0)
    if widest > 10:
        return math.prod(1 << hints.nodes.bit_count() - 1 for hints in alignment.hints.values())
    try:
        return math.prod(len(hints.all) or 1 for hints in alignment.hints.values())
    except LimitExceeded:
        return 0


def _nearest(name: str, known: Sequence[str]) -> str:
    def words(text: str) -> set[str]:
        return set(re.split(r"[^a-z0-9]+", text.lower())) - {"com", "io"}

    return max(
        known,
        key=lambda other: (len(words(name) & words(other)), SequenceMatcher(None, name[:300].lower(), other).ratio()),
    )
