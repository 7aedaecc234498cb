"""Runs the checks, and puts each consequence under its cause."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from dpctl.doctor.case import KUBELET, Case
from dpctl.doctor.codes import CODES
from dpctl.doctor.hardware import check_hardware
from dpctl.doctor.holders import check_allocations, check_holders
from dpctl.doctor.kubelet import check_kubelet, check_start_order, check_state_files, stops_kubelet
from dpctl.doctor.lists import check_lists
from dpctl.doctor.plugins import check_resources, check_sockets, strays
from dpctl.doctor.topology import check_topology
from dpctl.errors import InvalidRequest
from dpctl.model.allocation import Finding, Severity
from dpctl.model.diagnosis import Diagnosis, SkippedCheck
from dpctl.model.node import NodeState
from dpctl.model.ordering import natural
from dpctl.node.read import with_host_devices
from dpctl.node.settings import DEFAULTS, Settings
from dpctl.node.survey import require_node, survey_node

_Key = tuple[str, str]
_CHECKS = (
    check_kubelet,
    check_state_files,
    check_start_order,
    check_sockets,
    check_resources,
    check_lists,
    check_hardware,
    check_topology,
    check_holders,
    check_allocations,
)
# Faults of a socket that keep its resource from the kubelet, the deepest first.
_SOCKET_FAULTS = (
    "list-too-large",
    "plugin-wrong-directory",
    "plugin-unresponsive",
    "plugin-broken",
    "plugin-unregistered",
)


async def diagnose_node(
    settings: Settings = DEFAULTS, *, ignore: Collection[str] = (), streams: bool = True
) -> tuple[NodeState, Diagnosis]:
    """`ignore` holds codes, or CODE=SUBJECT for one finding. `streams` is as for `read_node`."""
    check_codes(ignore)
    survey = await survey_node(settings, streams=streams)
    state = with_host_devices(require_node(survey, settings), survey.files)
    return state, diagnose(Case(survey, state, settings), ignore)


def check_codes(ignore: Collection[str]) -> None:
    for code in (each.partition("=")[0] for each in ignore):
        if code not in CODES:
            from difflib import get_close_matches

            raise InvalidRequest(
                f"doctor has no code {code!r}", f"Did you mean {get_close_matches(code, CODES, 1, 0)[0]}?"
            )


def diagnose(case: Case, ignore: Collection[str] = ()) -> Diagnosis:
    outcomes = [outcome for check in _CHECKS for outcome in check(case)]
    findings: dict[_Key, Finding] = {}
    for each in outcomes:
        if isinstance(each, Finding) and not {each.code, f"{each.code}={each.subject}"} & set(ignore):
            first = findings.setdefault((each.code, each.subject), each)
            if first is not each:  # as for a pod with faulty devices of two resources
                evidence = tuple(dict.fromkeys([*first.evidence, each.message, *each.evidence]))
                findings[each.code, each.subject] = replace(first, evidence=evidence)
    linked = [replace(each, caused_by=_cause_of(each, case, findings)) for each in findings.values()]
    skipped = dict.fromkeys(each for each in outcomes if isinstance(each, SkippedCheck) and each.code not in ignore)
    return Diagnosis(
        tuple(_in_order(linked, None)), tuple(sorted(skipped, key=lambda each: list(CODES).index(each.code)))
    )


def _cause_of(finding: Finding, case: Case, findings: Mapping[_Key, Finding]) -> _Key | None:
    """A warning never hides under a mere remark."""
    causes = (findings[key] for key in _possible_causes(finding, case, findings) if key in findings)
    return next(((each.code, each.subject) for each in causes if each.severity is not Severity.INFO), None)


def _possible_causes(finding: Finding, case: Case, findings: Mapping[_Key, Finding]) -> Iterator[_Key]:
    """The likeliest first. Causes only ever lead towards the kubelet, so they form no circle."""
    code, subject = finding.code, finding.subject
    plugins = [*case.state.plugins, *strays(case)]
    resource = next((plugin.resource for plugin in plugins if plugin.socket == subject), None)
    own = [plugin.socket for plugin in plugins if plugin.resource == subject]
    if finding.caused_by:
        yield finding.caused_by
    if code == "kubelet-down":
        yield from (
            key for key, each in findings.items() if key[0] == "state-file-invalid" and stops_kubelet(each.message)
        )
    if code in ("plugin-unregistered", "resource-lost"):
        yield from (("kubelet-down", KUBELET), ("registration-unreachable", KUBELET))
    if code == "plugin-unregistered":
        yield from (("list-too-large", subject), ("plugin-broken", subject), ("plugin-duplicate", resource or ""))
    if code == "resource-lost":
        lost = [key for key in findings if key[0] == code]
        nameless = [
            p.socket for p in plugins if p.resource is None and any((f, p.socket) in findings for f in _SOCKET_FAULTS)
        ]
        # One lost resource and one faulty socket that nothing names belong together.
        sockets = own + (nameless if len(lost) == len(nameless) == 1 and not own else [])
        yield from ((fault, socket) for fault in _SOCKET_FAULTS for socket in sockets)
    if code in ("resource-empty", "held-device-unhealthy"):
        held = (
            r.socket for r in case.state.resources for d in r.devices for h in d.holders or () if h.pod_label == subject
        )
        yield from (("health-misspelled", socket) for socket in dict.fromkeys([*own, *filter(None, held)]))
    if code == "socket-stale":
        yield "resource-lost", resource or ""
    if code == "device-not-advertised":
        if finding.caused_by:
            yield "resource-lost", finding.caused_by[1]
        elif subject == "gpus":
            nvidia = [plugin.socket for plugin in plugins if (plugin.resource or "").startswith("nvidia.com/")]
            yield from ((fault, socket) for fault in _SOCKET_FAULTS for socket in nvidia)
            yield "registration-unreachable", KUBELET


def _in_order(findings: Sequence[Finding], cause: _Key | None) -> list[Finding]:
    """A cause ranks as high as its gravest consequence."""
    families = [[each, *_in_order(findings, (each.code, each.subject))] for each in findings if each.caused_by == cause]

    def rank(family: list[Finding]) -> tuple[int, int, str]:
        gravest = min(list(Severity).index(each.severity) for each in family)
        return gravest, list(CODES).index(family[0].code), natural(family[0].subject)

    return [each for family in sorted(families, key=rank) for each in family]
