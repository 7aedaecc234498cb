"""The settings that could not be read and on which a pod's admission turns. With any, `admit` is no all-clear."""

import copy
from collections.abc import Iterator
from dataclasses import replace

from dpctl.admission.demand import qos_class
from dpctl.admission.devices import Unanswered
from dpctl.admission.rules import OLDEST, Rules
from dpctl.errors import DpctlError, LimitExceeded
from dpctl.fit.inputs import FitInputs
from dpctl.fit.node_notes import unread_parts
from dpctl.fit.predictor import Predictor
from dpctl.model.fit import PodFit, Verdict
from dpctl.model.podspec import PodSpec
from dpctl.subjects.kubelet.sources import KUBELET_CONFIG, KUBELET_VERSION
from dpctl.vendors.known import is_for_a_scheduler

_STRICT = ("single-numa-node", "restricted")


def unread_settings(predictor: Predictor, fit: PodFit) -> Iterator[DpctlError]:
    inputs, rules, pod = predictor.inputs, predictor.rules, fit.pod
    state, config = inputs.state, rules.config
    if not inputs.policy_given and (why := _why_policy_is_unknown(inputs)):
        supposed = (rules.under(policy, scope) for policy in _STRICT for scope in ("container", "pod"))
        if other := next((each for each in supposed if not _is_admitted(predictor, pod, each)), None):
            cause = f"the topology policy is unknown, and {other.policy} could reject {pod.label}: {why}"
            yield DpctlError(cause, "Give the kubelet's files with --kubelet-config, or its policy with --policy.")
    error = None if inputs.settings.kubelet_version else state.error(KUBELET_VERSION.name)
    if error and not _is_admitted(predictor, pod, replace(rules, version=OLDEST)):
        cause = f"the kubelet's version is unknown, and {OLDEST} could reject {pod.label}: {error.cause}"
        yield DpctlError(cause, "Give it with --kubelet-version.")
    for name in (each.subject for each in fit.findings if each.code == "resource-unknown"):
        if not is_for_a_scheduler(name):
            cause = f"no plugin here serves {name}, and only the Node object tells whether the node has it"
            yield DpctlError(cause, "Check its spelling, or add --api.")

    is_pinned = qos_class(pod) == "Guaranteed"
    is_aligned = rules.policy in _STRICT
    bearing = {
        "machine": is_aligned,
        "devices": is_aligned,
        "cpu": is_pinned and config.cpu_policy == "static",
        "memory": is_pinned and config.memory_policy == "Static",
    }
    for finding in unread_parts(inputs, [pod]):
        if finding.code == "not-checked" and bearing.get(finding.subject):
            yield DpctlError(finding.message, finding.fix or "Ask on the node itself, as root.")


def _why_policy_is_unknown(inputs: FitInputs) -> str | None:
    config = inputs.rules.config
    if error := inputs.state.error(KUBELET_CONFIG.name):
        return error.cause
    if config.gaps:
        return config.gaps[0]
    if not config.flags_known and "topologyManagerPolicy" not in config.stated:
        return "the kubelet's command line cannot be seen"
    return None


def _is_admitted(predictor: Predictor, pod: PodSpec, rules: Rules) -> bool:
    supposing = copy.copy(predictor)
    supposing.rules = rules
    try:
        return supposing.decide(pod).verdict is Verdict.ADMIT
    except (LimitExceeded, Unanswered):
        return False
