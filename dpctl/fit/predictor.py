"""Decides and explains the admission of one pod at a time."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from dpctl.admission.decide import Decision, decide
from dpctl.admission.demand import as_seen, qos_class
from dpctl.admission.devices import Question
from dpctl.admission.explain import cause_of, describe_merge
from dpctl.admission.general import general_requests
from dpctl.admission.masks import MAX_STEPS, Effort
from dpctl.admission.node_choice import obstacles
from dpctl.admission.pick import ids_of
from dpctl.admission.remedies import remedies
from dpctl.admission.rules import NEWEST, Rules
from dpctl.admission.stall import stall_cause
from dpctl.capture import Capture
from dpctl.errors import LimitExceeded
from dpctl.fit.cluster_rules import as_created
from dpctl.fit.find_claims import extended_claims
from dpctl.fit.inputs import FitInputs
from dpctl.fit.missing import dra_drivers, left_to_dra, missing_devices, served_by_dra, without_resources
from dpctl.fit.pod_notes import pod_notes, remedy_notes
from dpctl.fit.room import Room, bars_in
from dpctl.fit.scheduler import with_scheduler
from dpctl.fit.stock import running_config, take_stock, with_requests
from dpctl.model.api import ApiKind
from dpctl.model.findings import Finding
from dpctl.model.fit import ContainerFit, PodFit, Verdict
from dpctl.model.node import NodeState
from dpctl.model.podspec import PodSpec
from dpctl.model.wording import listed
from dpctl.node.join import NODE
from dpctl.settings import Settings
from dpctl.subjects.api.sources import api_objects
from dpctl.subjects.machine.sources import CPUS
from dpctl.subjects.pci.sources import HOST_DEVICES, PCI_FUNCTIONS
from dpctl.subjects.plugins.targets import stopped_findings, trouble_findings

# What a prediction goes by.
ADMISSION = NODE | {CPUS}


class Predictor:
    """`ask` names the resources whose plugins may be asked for their preference.

    It asks none itself: `decide` raises Unanswered, and succeeds once the plugin's reply is in `answers`.
    """

    def __init__(
        self,
        capture: Capture,
        state: NodeState,
        settings: Settings,
        *,
        policy: str | None = None,
        scope: str | None = None,
        ask: Collection[str] = (),
    ) -> None:
        # The kubelet admits pods by its own books, whatever the hardware is doing.
        capture.require_unblocked(ADMISSION - {HOST_DEVICES, PCI_FUNCTIONS})
        version = settings.kubelet_version or state.kubelet.version or NEWEST
        self.rules = Rules(version, running_config(capture)).under(policy, scope)
        stock = take_stock(capture, state, self.rules.config)
        stock = with_requests(stock, capture.node_object, api_objects(capture).of(ApiKind.PODS), self.rules)
        served = {plugin.resource for plugin in state.plugins if plugin.answers}
        pools = {
            name: replace(pool, asked=True) if name in ask and name in served and pool.has_preference else pool
            for name, pool in stock.devices.items()
        }
        for name in {name for name, _ in state.hardware.troubles if name in pools and name}:
            troubled = frozenset(device_id for own, device_id in state.hardware.troubles if own == name)
            pools[name] = replace(pools[name], troubled=troubled)
        self.stock = replace(stock, devices=pools)
        self.inputs = FitInputs(capture, state, settings, self.stock, self.rules, policy is not None)
        # The IDs that a plugin prefers, or its error.
        self.answers: dict[Question, tuple[str, ...] | str] = {}

    def decide(self, pod: PodSpec) -> Decision:
        pod = without_resources(as_created(pod, self.inputs.cluster), served_by_dra(self.inputs, pod))
        if self.rules.policy != "best-effort":
            return self._decide(pod, MAX_STEPS, exhaustive=True)
        try:
            return self._decide(pod, MAX_STEPS // 2, exhaustive=True)
        except LimitExceeded:
            # This policy takes any merge, so picks change the placement, and the verdict only through memory.
            return self._decide(pod, MAX_STEPS, exhaustive=len(pod.containers) == 1)

    def explain(self, pod: PodSpec, decision: Decision) -> PodFit:
        served, node = served_by_dra(self.inputs, pod), self.inputs.capture.node_object
        rest = without_resources(as_created(pod, self.inputs.cluster), served)
        fit = self._kubelets_answer(rest, decision)
        seen = as_seen(rest, self.rules)
        is_kept_away = bool(node and obstacles(seen, node, left_to_dra(self.inputs, seen)))
        extended = extended_claims(pod, served, self.rules)
        fit = with_scheduler(replace(fit, pod=seen), self.inputs, extended, is_kept_away=is_kept_away)
        troubles = () if fit.verdict is Verdict.REJECT else self._troubles(fit, decision)
        return replace(fit, pod=pod, troubles=troubles, findings=(*troubles, *fit.findings))

    def room(self, fits: Sequence[PodFit]) -> Room:
        """No plugin is asked about the later pods."""
        inputs = self.inputs
        stock = replace(
            self.stock, devices={name: replace(pool, asked=False) for name, pool in self.stock.devices.items()}
        )
        api = api_objects(inputs.capture)
        for_claims = replace(api, objects={kind: own for kind, own in api.objects.items() if kind != ApiKind.PODS})
        return Room(inputs.state.name, inputs.capture.node_object, stock, self.rules, for_claims, bars_in(fits))

    def _troubles(self, fit: PodFit, decision: Decision) -> tuple[Finding, ...]:
        state = self.inputs.state
        picks = [pick for container in fit.containers for grant in container.grants for pick in grant.devices]
        drivers = (name.partition("/")[0] for request in fit.claims for name in request.devices)
        stopped = stopped_findings(state, [*(pick.resource for pick in picks), *drivers], fit.pod.label)
        if not state.hardware.troubles:
            return tuple(stopped)
        possible = {(pick.resource, device_id) for pick in picks for device_id in pick.troubled}
        if not decision.exhaustive:  # any pick that was not followed could have any free device
            possible |= {
                (pick.resource, each) for pick in picks for each in ids_of(self.stock.devices[pick.resource].free)
            }
        for request in (each for each in fit.claims if each.devices):
            names = (name.partition("/") for name in (*request.devices, *request.candidates))
            possible |= {(driver, device_id) for driver, _, device_id in names}
        devices = [device for device in state.devices if (device.resource, device.id) in possible]
        return (*stopped, *trouble_findings(state, devices, f"{fit.pod.label} could be given"))

    def _kubelets_answer(self, pod: PodSpec, decision: Decision) -> PodFit:
        seen = as_seen(pod, self.rules)
        path = decision.rejections[0].path if decision.rejections else decision.admitted
        assert path is not None
        grants = decision.admitted.grants if decision.admitted else [{}] * len(seen.containers)
        containers = (
            ContainerFit(spec.name, spec.role, tuple(own), decision.exhaustive or index == 0)
            for index, (spec, own) in enumerate(zip(seen.containers, grants, strict=True))
        )
        merges = (describe_merge(alignment, self.stock.machine) for alignment in path.alignments)
        findings = pod_notes(self.inputs, pod, decision)
        fit = PodFit(pod, qos_class(seen), decision.verdict, tuple(containers), merges=tuple(merges), findings=findings)
        stall = stall_cause(decision, self.stock, self.rules, Effort())
        fit = replace(fit, obstacles=self._obstacles(seen, stall))
        if decision.rejections:
            rejection = decision.rejections[0]
            fit = replace(
                fit,
                reason=rejection.refusal.reason,
                message=rejection.refusal.message,
                cause=cause_of(rejection, self.rules, several_containers=len(pod.containers) > 1),
                needs=path.stock.needs(rejection.demand) if rejection.demand else (),
            )
        elif names := left_to_dra(self.inputs, seen):
            drivers = " or ".join(dra_drivers(self.inputs))
            cause = f"no device plugin serves {listed(names)} here, but the DRA driver {drivers} might"
            fit = replace(fit, verdict=Verdict.DEPENDS, cause=cause)
        if decision.rejections or stall:
            found, searched_all = remedies(pod, self.stock, self.rules, self.answers, decision)
            notes = remedy_notes(self.inputs, pod, found, searched_all)
            fit = replace(fit, remedies=tuple(found), findings=tuple(dict.fromkeys([*findings, *notes])))
        return fit

    def _obstacles(self, pod: PodSpec, stall: str | None) -> tuple[str, ...] | None:
        """None if none is found and there is no Node object, which alone could show the rest."""
        node = self.inputs.capture.node_object
        if node:
            found = list(obstacles(pod, node, left_to_dra(self.inputs, pod)))
        else:
            found = [f"no plugin on this node serves {name}" for name in missing_devices(self.inputs, pod)]
        found += self._hung_plugins(pod)
        if stall:
            found.append(f"admission would stall the kubelet: {stall}")
        return tuple(found) if found or node else None

    def _hung_plugins(self, pod: PodSpec) -> list[str]:
        names = {plugin.resource for plugin in self.inputs.state.plugins if plugin.stalls_admission}
        asked = (name for name in general_requests(pod) if name in names)
        return [f"the plugin for {name} does not answer, so admission would hang" for name in asked]

    def _decide(self, pod: PodSpec, steps: int, *, exhaustive: bool) -> Decision:
        return decide(pod, self.stock, self.rules, self.answers, Effort(steps), exhaustive=exhaustive)
