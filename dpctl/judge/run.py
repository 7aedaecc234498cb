"""The one judge: runs checks, puts each consequence under its cause, and gives devices their troubles."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from dpctl.capture import STATE_FILE_INVALID, Capture
from dpctl.judge.case import Case
from dpctl.judge.catalogue import all_checks, device_checks, new_pod_checks
from dpctl.judge.coverage import counts_of, driver_errors_in, weigh_skips
from dpctl.judge.entry import Entry, Fault, Skipped
from dpctl.model.findings import Diagnosis, Finding, Severity, SkippedCheck
from dpctl.model.hardware import HostDevice
from dpctl.model.node import NodeState
from dpctl.model.ordering import natural
from dpctl.node.join import NODE, join
from dpctl.settings import Settings
from dpctl.subjects.api.sources import API_OBJECTS
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.pci.sources import HOST_DEVICES, PCI_FUNCTIONS
from dpctl.subjects.smi.sources import SMI

# A code, and a subject or something that a fault explains.
_Key = tuple[str, str]
# Adds to a fault what no single check knows.
_Complete = Callable[[Entry, Fault, Case], Fault | Skipped]
# What `state` shows whole. A check that reads any other source must name it in its entry.
_OPEN_TO_ALL = (NODE | {API_OBJECTS}) - {HOST_DEVICES, PCI_FUNCTIONS, KERNEL_LOG}


def diagnose(
    capture: Capture, settings: Settings, expect: Mapping[str, int] | None = None
) -> tuple[NodeState, Diagnosis]:
    """All checks, and the node with the troubles that they find."""
    from dpctl.judge.circumstances import in_its_circumstances

    checks = _for_a_log(capture) if capture.is_a_log else all_checks()
    state, diagnosis = _judge(checks, Case(capture, join(capture), settings, expect or {}), in_its_circumstances)
    counts = () if capture.is_a_log else counts_of(state)
    coverage = replace(diagnosis.coverage, counts=counts, driver_errors=driver_errors_in(capture, state))
    return state, replace(diagnosis, coverage=coverage)


def _for_a_log(capture: Capture) -> dict[str, Entry]:
    """Those that need what a log gives, and nothing else. The all-clear names the rest in a few words."""
    needed = {code: [each for need in entry.needs for each in need.sources] for code, entry in all_checks().items()}
    return {
        code: all_checks()[code]
        for code, sources in needed.items()
        if {KERNEL_LOG, SMI} & {*sources} and all(capture[each].value is not None for each in sources)
    }


def judged_state(
    capture: Capture, settings: Settings, joined: NodeState | None = None, *, for_new_pods: bool = False
) -> NodeState:
    """The node with the same troubles that `diagnose` gives it, by only the checks that can find one.

    `for_new_pods` adds the links that are broken for all of them, which takes `sources_for_new_pods`.
    """
    checks = _for_a_log(capture) if capture.is_a_log else new_pod_checks() if for_new_pods else device_checks()
    case = Case(capture, joined or join(capture), settings)
    return _judge(checks, case, lambda _, fault, __: fault, weighs_all=True)[0]


def _judge(
    checks: Mapping[str, Entry], case: Case, complete: _Complete, *, weighs_all: bool = False
) -> tuple[NodeState, Diagnosis]:
    """The state's coverage is that of the checks which mark devices, or with `weighs_all` that of all."""
    ignored = set(case.settings.ignore)
    faults: dict[_Key, list[Fault]] = defaultdict(list)
    skips: dict[tuple[str, Skipped], None] = {}
    for code, entry in checks.items():
        if code in ignored:
            continue
        for outcome in run_check(entry, case):
            if isinstance(outcome, Skipped):
                skips[code, outcome] = None
            elif ignored & {f"{code}={outcome.subject}", f"{code}={outcome.occurrence}"}:
                continue
            # A state file's verdict has already lost just those problems that are in doubt.
            elif (code, outcome.subject) in case.capture.unconfirmed and code != STATE_FILE_INVALID:
                why = f"it showed for {outcome.subject}, but the node was changing too fast to confirm it"
                skips[code, Skipped(why)] = None
            elif isinstance(completed := complete(entry, outcome, case), Skipped):
                skips[code, completed] = None
            else:
                faults[code, outcome.subject].append(completed)
    node = None if case.capture.is_a_log else case.state.name
    findings = [replace(each, node=node) for each in _in_order(checks, _linked(checks, faults))]
    coverage, excused = weigh_skips(case, dict.fromkeys(skip for _, skip in skips))
    skipped = tuple(dict.fromkeys(SkippedCheck(code, skip.why) for code, skip in skips))
    expected = frozenset(SkippedCheck(code, skip.why) for code, skip in skips if skip in excused)
    of_devices, _ = weigh_skips(
        case, dict.fromkeys(skip for code, skip in skips if weighs_all or checks[code].marks_device)
    )
    state = _with_troubles(case.state, _troubles(checks, faults))
    state = replace(state, coverage=of_devices, stopped=_stopped(checks, findings, faults))
    return state, Diagnosis(tuple(findings), skipped, expected, coverage)


def _troubles(checks: Mapping[str, Entry], faults: Mapping[_Key, Sequence[Fault]]) -> list[tuple[str, str]]:
    """Each with the name of its device or unit. The gravest come first, and among those the likelier cause."""
    marks = [
        (fault.severity or entry.severity, entry.rank, fault)
        for (code, _), same in faults.items()
        if (entry := checks[code]).marks_device
        for fault in same
    ]
    marks.sort(key=lambda mark: (list(Severity).index(mark[0]), mark[1]))
    return [
        pair
        for severity, _, fault in marks
        if severity is not Severity.INFO
        for pair in (dict.fromkeys(fault.devices, fault.message) if fault.troubles is None else fault.troubles).items()
    ]


def _stopped(
    checks: Mapping[str, Entry], findings: Sequence[Finding], faults: Mapping[_Key, Sequence[Fault]]
) -> dict[str, Finding]:
    """A cause comes before its consequences, and so is the one that stays."""
    return {
        resource: finding
        for finding in reversed(findings)
        if checks[finding.code].stops_pods and finding.severity is not Severity.INFO
        for fault in faults[finding.code, finding.subject]
        for resource in fault.stops
    }


def _with_troubles(state: NodeState, found: Sequence[tuple[str, str]]) -> NodeState:
    if not found:
        return state
    hardware, places = state.hardware, {name: place for place, (name, _) in reversed(list(enumerate(found)))}

    def gravest(*names: str | None) -> str | None:
        own = [places[name] for name in names if name in places]
        return found[min(own)][1] if own else None

    def port_of(device: HostDevice | None) -> str | None:
        """A virtual function fails with its port."""
        port = hardware.by_address.get(device.parent or "") if device else None
        return port.name if port else None

    by_id = {}
    for device in (*state.devices, *state.uncounted):
        backing = hardware.backing(device)
        names = (backing.physical, backing.unit, port_of(backing.host)) if backing else (hardware.name_of(device),)
        if trouble := gravest(*names):
            by_id[device.resource, device.id] = trouble
    physicals = {
        name: replace(each, trouble=trouble) if (trouble := gravest(name, port_of(each.host))) else each
        for name, each in hardware.physicals.items()
    }
    return replace(state, hardware=replace(hardware, physicals=physicals, troubles=by_id))


def run_check(entry: Entry, case: Case) -> Iterator[Fault | Skipped]:
    """The gaps in its sources and, unless one that it needs has any, what the check yields."""
    declared = frozenset(source.name for source in (*_OPEN_TO_ALL, *entry.sources, *entry.consults))
    own = replace(case, capture=replace(case.capture, declared=declared))
    unmet = [gap for need in entry.needs for gap in need.gaps(own)]
    yield from unmet
    yield from (gap for need in entry.uses for gap in need.gaps(own))
    if all(gap.is_partial for gap in unmet):
        yield from entry.check(own)


def _linked(checks: Mapping[str, Entry], faults: Mapping[_Key, Sequence[Fault]]) -> list[Finding]:
    findings = {key: _finding(checks[key[0]], same) for key, same in faults.items()}
    explained_by: dict[_Key, _Key] = {}
    for key, same in faults.items():
        if findings[key].severity is not Severity.INFO:  # a warning never hides under a mere remark
            for topic in (topic for fault in same for topic in _or_subject(fault.explains, fault)):
                explained_by.setdefault((key[0], topic), key)
    linked = []
    for key, same in faults.items():
        topics = [topic for fault in same for topic in _or_subject(fault.about, fault)]
        candidates = ((cause, topic) for cause in checks[key[0]].causes for topic in topics)
        cause = next((explained_by[each] for each in candidates if each in explained_by), None)
        linked.append(replace(findings[key], caused_by=cause) if cause else findings[key])
    return linked


def _or_subject(topics: Sequence[str] | None, fault: Fault) -> Sequence[str]:
    return [fault.subject] if topics is None else topics


def _finding(entry: Entry, same: Sequence[Fault]) -> Finding:
    """The gravest fault of one subject. The others, as of a pod with two faulty containers, become evidence."""
    code, usual = entry.code, entry.severity
    first, *others = sorted(same, key=lambda each: list(Severity).index(each.severity or usual))
    evidence = list(first.evidence)
    if others:
        evidence = list(
            dict.fromkeys([*evidence, *(line for each in others for line in (each.message, *each.evidence))])
        )
    devices = tuple(dict.fromkeys(name for each in same for name in each.devices))
    pods = tuple(dict.fromkeys(pod for each in same for pod in each.pods))
    commands = tuple(dict.fromkeys(line for each in same for line in each.commands)) if first.commands else ()
    finding = Finding(code, first.severity or usual, first.subject, first.message, first.fix, tuple(evidence))
    return replace(finding, devices=devices, pods=pods, commands=commands, occurrence=first.occurrence)


def _in_order(checks: Mapping[str, Entry], findings: Sequence[Finding]) -> list[Finding]:
    """Each cause is followed by its consequences, and ranks as high as the gravest of them."""
    consequences: dict[_Key | None, list[Finding]] = defaultdict(list)
    for finding in findings:
        consequences[finding.caused_by].append(finding)
    gravity = {severity: index for index, severity in enumerate(Severity)}

    def rank(family: list[Finding]) -> tuple[int, int, str]:
        gravest = min(gravity[each.severity] for each in family)
        return gravest, checks[family[0].code].rank, natural(family[0].subject)

    def below(cause: _Key | None) -> list[Finding]:
        families = [[each, *below((each.code, each.subject))] for each in consequences.get(cause, ())]
        return [each for family in sorted(families, key=rank) for each in family]

    return below(None)
