"""Adds the scheduler's answer, which comes first in a cluster, to the kubelet's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dpctl.admission.claims.undecided import Undecided
from dpctl.admission.general import POD_SLOTS, shortages
from dpctl.fit.claims import ClaimsAnswer, judge_claims
from dpctl.fit.find_claims import NewClaim
from dpctl.fit.inputs import FitInputs, info, warning
from dpctl.model.findings import Finding
from dpctl.model.fit import CLAIMS_UNDECIDED, UNSCHEDULABLE, PodFit, SchedulerRefusal, Verdict
from dpctl.model.podspec import PodSpec


def with_scheduler(fit: PodFit, inputs: FitInputs, extended: Sequence[NewClaim], *, is_kept_away: bool) -> PodFit:
    """`extended` stands for the resources that classes serve. `is_kept_away` is the Node object's word."""
    pod, answer = fit.pod, ClaimsAnswer()
    if pod.claims or extended:
        answer = judge_claims(pod, extended, inputs)
    refusals = [*_too_little(pod, inputs), *filter(None, [answer.refusal])]
    fit = replace(
        fit,
        scheduler=tuple(refusals) if refusals or inputs.stock.requests_known else None,
        claims=answer.requests,
        findings=(*fit.findings, *_claim_notes(pod, answer)),
    )
    if absent := list(_absent_drivers(inputs, answer)):
        fit = replace(fit, obstacles=(*(fit.obstacles or ()), *absent))
    if answer.refusal:
        # A remedy for the kubelet would not help the claims, nor theirs the kubelet.
        is_only_cause = fit.verdict is Verdict.ADMIT and len(refusals) == 1
        fit = replace(fit, remedies=(answer.remedy,) if answer.remedy and is_only_cause else ())
    if refusals and fit.verdict is not Verdict.REJECT:
        message, cause = refusals[0]
        fit = replace(fit, verdict=Verdict.REJECT, reason=UNSCHEDULABLE, message=message, cause=cause, needs=())
    if answer.doubt:
        fit = _in_doubt(fit, answer.doubt)
    if refusals or is_kept_away:
        return replace(fit, refused_by="scheduler")
    if fit.verdict is Verdict.REJECT and inputs.stock.requests_known and not answer.doubt:
        return replace(fit, refused_by="kubelet")
    return fit


def _too_little(pod: PodSpec, inputs: FitInputs) -> Iterator[SchedulerRefusal]:
    if inputs.stock.requests_known:
        for each in shortages(pod, inputs.stock):
            message = "Too many pods" if each.resource == POD_SLOTS else f"Insufficient {each.resource}"
            yield SchedulerRefusal(message, each.cause or "")


def _in_doubt(fit: PodFit, doubt: Undecided) -> PodFit:
    finding = warning(CLAIMS_UNDECIDED, fit.pod.label, doubt.cause, doubt.next_step)
    fit = replace(fit, findings=(*fit.findings, finding))
    return replace(fit, verdict=Verdict.DEPENDS, cause=doubt.cause) if fit.verdict is Verdict.ADMIT else fit


def _claim_notes(pod: PodSpec, answer: ClaimsAnswer) -> Iterator[Finding]:
    for hazard in answer.hazards:
        yield warning("claim-hazard", pod.label, hazard)
    if answer.fault:
        message = f"the answer for {pod.label} follows a fault in the scheduler of 1.34: {answer.fault}"
        yield warning("scheduler-fault", pod.label, message, "A newer scheduler may decide otherwise.")
    specs = [claim.spec for claim in pod.claims if claim.spec]
    if answer.requests and any(each.admin_access for spec in specs for own in spec.requests for each in own):
        message = "adminAccess needs the label resource.kubernetes.io/admin-access on the namespace"
        yield info("not-checked", pod.label, f"{message}, which is not checked")


def _absent_drivers(inputs: FitInputs, answer: ClaimsAnswer) -> Iterator[str]:
    """The scheduler goes by the slices, which outlast their driver."""
    serving = {plugin.driver for plugin in inputs.state.plugins if plugin.answers}
    for driver in sorted({device.partition("/")[0] for each in answer.requests for device in each.devices} - serving):
        yield f"the driver {driver} does not answer on this node, so the pod would stay ContainerCreating"
