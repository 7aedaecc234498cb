"""A trial allocation for a whole pod: every container and resource, on the devices that the kubelet would pick."""

from collections.abc import Sequence
from dataclasses import replace

from dpctl.actions.allocate.target import find_target
from dpctl.actions.allocate.trial import Trial, TrialRun
from dpctl.actions.capture import OpenNode, open_node, require_live
from dpctl.actions.fit import decide_with_plugins, read_lists_for
from dpctl.admission.explain import cause_of
from dpctl.admission.responses import merge_responses
from dpctl.errors import InvalidRequest, Refused
from dpctl.fit.manifest_notes import manifest_notes
from dpctl.fit.node_notes import node_notes
from dpctl.fit.pod_notes import pod_notes
from dpctl.fit.predictor import ADMISSION, Predictor
from dpctl.judge.catalogue import sources_for_devices
from dpctl.model.allocation import Allocation, ContainerTrial, PodTrial
from dpctl.model.devices import resource_matches
from dpctl.model.findings import Finding, Severity
from dpctl.model.node import NodeState
from dpctl.model.podspec import PodSpec, is_built_in
from dpctl.node.require import require_kubelet
from dpctl.settings import DEFAULTS, Settings
from dpctl.subjects.cdi.responses import NOT_CHECKED
from dpctl.subjects.plugins.stream_policy import check_force

_FIT_FOR_CLAIMS = "`dpctl fit --api -f POD` says what a claim would get."


async def try_pods(
    pods: Sequence[PodSpec], trial: Trial, settings: Settings = DEFAULTS
) -> tuple[NodeState, list[PodTrial]]:
    """Each pod alone. `trial.resource` keeps the calls to one resource. Raises Refused before any harmful call."""
    check_force(settings, trial.resource)
    names = {name for pod in pods for name in pod.resource_names if not is_built_in(name)}
    if trial.resource and not (names := {name for name in names if resource_matches(name, trial.resource)}):
        raise InvalidRequest(f"no container asks for {trial.resource}", "Leave out the RESOURCE.")
    if not names and any(pod.claims for pod in pods):
        cause = "the pod gets its devices through DRA claims, which have no trial: preparing one changes the hardware"
        raise Refused(cause, _FIT_FOR_CLAIMS)
    if len(names) > 1 and (settings.socket or settings.force):
        raise InvalidRequest(
            f"--socket and --force need one resource, and the pod has {' and '.join(sorted(names))}",
            "Name one in full.",
        )
    require_live(settings)
    async with open_node(settings, ADMISSION | sources_for_devices(), true_version=True) as node:
        await node.read_links()
        require_kubelet(node.state, settings)
        if len(names) == 1 and (settings.socket or settings.force):
            await find_target(node, *names, needs_list=True)
        elif settings.direct:
            await read_lists_for(node, names)
        # For all of the plugins, before any of them is so much as asked its preference.
        for resource in (each for each in node.state.resources if each.name in names and trial.call):
            if resource.connected is not False and resource.devices:
                TrialRun(node, trial, resource).permit(())
        predictor = Predictor(node.capture, node.state, settings, ask=names if trial.call else ())
        return node.state, [await _try_pod(node, predictor, pod, trial, names) for pod in pods]


async def _try_pod(node: OpenNode, predictor: Predictor, pod: PodSpec, trial: Trial, names: set[str]) -> PodTrial:
    decision = await decide_with_plugins(node, predictor, pod)
    findings = [
        *node_notes(predictor.inputs, [pod]),
        *manifest_notes([pod]),
        *pod_notes(predictor.inputs, pod, decision),
    ]
    if pod.claims:
        findings.append(Finding(NOT_CHECKED, Severity.WARNING, pod.label, "its claims have no trial", _FIT_FOR_CLAIMS))
    if rejection := next(iter(decision.rejections), None):
        cause = cause_of(rejection, predictor.rules, several_containers=len(pod.containers) > 1)
        message = (
            f"the kubelet {'may' if decision.admitted else 'would'} reject it with {rejection.refusal.reason}: {cause}"
        )
        severity = Severity.WARNING if decision.admitted else Severity.ERROR
        findings.insert(0, Finding("pod-rejected", severity, pod.label, message, "`dpctl fit` says what would fit."))
    containers = []
    granted = decision.admitted.grants if decision.admitted else ()
    for spec, grants in zip(pod.containers, granted, strict=False):
        allocations: list[Allocation] = []
        for devices in (devices for devices in next(iter(grants)).devices if devices.resource in names):
            resource = node.state.resource(devices.resource)
            assert resource is not None  # the kubelet would allocate from it
            allocation = await TrialRun(node, trial, resource).run_picked(devices.ids, devices.chosen_by)
            allocations.append(replace(allocation, container=spec.name))
            findings += allocation.findings
            if allocation.error:
                break
        responses = {each.resource or "": each.response for each in allocations if each.response}
        merged, clashes = merge_responses(responses, spec)
        containers.append(ContainerTrial(spec.name, tuple(allocations), merged if responses else None))
        findings += clashes
        if allocations and allocations[-1].error:  # the kubelet would stop here too
            break
    ranked = sorted(dict.fromkeys(findings), key=lambda finding: list(Severity).index(finding.severity))
    return PodTrial(pod, decision.admitted is not None, tuple(containers), tuple(ranked))
