"""Adds the scheduler's answer, which comes first in a cluster, to the kubelet's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dpctl.admission.claims.undecided import Undecided
from dpctl.admission.stock import Tenant
from dpctl.fit.claims import ClaimsAnswer, judge_claims
from dpctl.fit.cluster_rules import absent_classes, lasting_obstacles, passing_refusals, victims_of
from dpctl.fit.find_claims import NewClaim
from dpctl.fit.inputs import FitInputs, info, warning
from dpctl.model.findings import Finding
from dpctl.model.fit import (
    CLAIMS_UNDECIDED,
    SCHEDULING_UNDECIDED,
    UNSCHEDULABLE,
    WOULD_PREEMPT,
    PodFit,
    SchedulerRefusal,
    Verdict,
)
from dpctl.model.podspec import PodSpec
from dpctl.model.published import drivers_without_a_part
from dpctl.model.wording import some
from dpctl.subjects.api.sources import api_objects


def with_scheduler(fit: PodFit, inputs: FitInputs, extended: Sequence[NewClaim], *, is_kept_away: bool) -> PodFit:
    """`extended` stands for the resources that classes serve. `is_kept_away` is the Node object's word."""
    pod, answer = fit.pod, ClaimsAnswer()
    if pod.claims or extended:
        answer = judge_claims(pod, extended, inputs)
    node, cluster, stock = inputs.capture.node_object, inputs.cluster, inputs.stock
    found = list(lasting_obstacles(pod, node, cluster)) if node else []
    lasting = [each for each in found if isinstance(each, SchedulerRefusal)]
    passing = passing_refusals(pod, node, stock, cluster) if node and stock.requests_known else []
    refusals = [*lasting, *passing, *filter(None, [answer.refusal])]
    if (
        node
        and passing == refusals
        and passing
        and not is_kept_away
        and (victims := victims_of(pod, node, stock, cluster))
    ):
        return _by_preempting(replace(fit, claims=answer.requests), victims)
    fit = replace(
        fit,
        scheduler=tuple(refusals) if refusals or inputs.stock.requests_known else None,
        claims=answer.requests,
        findings=(*fit.findings, *_claim_notes(pod, answer)),
    )
    if absent := [*absent_classes(pod, cluster), *_absent_drivers(inputs, answer)]:
        fit = replace(fit, obstacles=(*(fit.obstacles or ()), *absent))
    if answer.refusal:
        # A remedy for the kubelet would not help the claims, nor theirs the kubelet.
        is_only_cause = fit.verdict is Verdict.ADMIT and len(refusals) == 1
        fit = replace(fit, remedies=(answer.remedy,) if answer.remedy and is_only_cause else ())
    elif any(not each.is_of_an_amount for each in refusals):
        fit = replace(fit, remedies=())  # they were tried against the amounts alone
    if refusals and fit.verdict is not Verdict.REJECT:
        message, cause = refusals[0]
        fit = replace(fit, verdict=Verdict.REJECT, reason=UNSCHEDULABLE, message=message, cause=cause, needs=())
    if answer.doubt:
        fit = _in_doubt(fit, warning(CLAIMS_UNDECIDED, pod.label, answer.doubt.cause, answer.doubt.next_step))
    for doubt in (each for each in found if isinstance(each, Undecided)):
        fit = _in_doubt(fit, warning(SCHEDULING_UNDECIDED, pod.label, doubt.cause, doubt.next_step))
    if refusals or is_kept_away:
        return replace(fit, refused_by="scheduler")
    if fit.verdict is Verdict.REJECT and inputs.stock.requests_known and not answer.doubt:
        return replace(fit, refused_by="kubelet")
    return fit


def _by_preempting(fit: PodFit, victims: Sequence[Tenant]) -> PodFit:
    pods = tuple(each.pod for each in victims)
    cause = f"it would run only by preempting {some(each.pod_label for each in pods)}, which the scheduler would delete"
    finding = warning(
        WOULD_PREEMPT, fit.pod.label, cause, "Lower its priority, or set preemptionPolicy: Never, unless that is meant."
    )
    fit = replace(fit, verdict=Verdict.DEPENDS, reason=None, message=None, cause=cause, needs=(), remedies=())
    return replace(fit, scheduler=(), preempts=pods, findings=(*fit.findings, finding))


def _in_doubt(fit: PodFit, doubt: Finding) -> PodFit:
    fit = replace(fit, findings=(*fit.findings, doubt))
    return replace(fit, verdict=Verdict.DEPENDS, cause=doubt.message) if fit.verdict is Verdict.ADMIT else fit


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
    serving |= drivers_without_a_part(api_objects(inputs.capture))
    for driver in sorted({device.partition("/")[0] for each in answer.requests for device in each.devices} - serving):
        yield f"the driver {driver} does not answer on this node, so the pod would stay ContainerCreating"
