"""Sorts the checks that were skipped into those left out by choice and those that failed, and counts what was seen."""

from collections import Counter
from collections.abc import Collection

from dpctl.capture import Capture
from dpctl.errors import DpctlError, LeftOut, NotFound, TooOld, Unreadable
from dpctl.files import FileRecord
from dpctl.judge.case import Case
from dpctl.judge.entry import Skipped
from dpctl.model.access import SEEING_PROCESSES
from dpctl.model.coverage import REDACTED_AWAY, Coverage, Omission
from dpctl.model.hardware import Kind
from dpctl.model.node import NodeState
from dpctl.subjects.api.sources import api_failures
from dpctl.subjects.kernel_log.devices import is_covered, physicals_hit
from dpctl.subjects.kernel_log.sources import KERNEL_LOG

_USUAL_NEXT_STEP = "Mend that and ask again, or leave those checks out with --ignore."


def weigh_skips(case: Case, skips: Collection[Skipped]) -> tuple[Coverage, set[Skipped]]:
    """With those of the skips that are no failure."""
    capture = case.capture
    errors = _errors_of(case) if skips else {}
    omissions, excused, failures = set(), set(), {}
    for skip in skips:
        # A check passes on the words of what it could not read.
        error = errors.get(skip.why) or next((errors[cause] for cause in errors if cause in skip.why), None)
        if omission := _omission(skip, error, capture):
            omissions.add(omission)
        if omission or skip.expected or isinstance(error, LeftOut):
            excused.add(skip)
        elif skip.omission is not Omission.API:
            usual = SEEING_PROCESSES if skip.omission is Omission.CONTAINERS else _USUAL_NEXT_STEP
            failures[skip.why] = DpctlError(skip.why, skip.next_step or (error and error.next_step) or usual)
    if capture.is_a_log:
        return Coverage(
            omissions=tuple(each for each in Omission if each in capture.left_out), failures=tuple(failures.values())
        ), excused
    log = capture[KERNEL_LOG].value
    coverage = Coverage(
        omissions=tuple(each for each in Omission if each in omissions),
        failures=tuple(dict.fromkeys([*api_failures(capture), *failures.values()])),
        log_reach=log.read_at - log.begins if log and not log.is_whole else None,
        saved_at=capture.taken if case.settings.snapshot is not None and not case.settings.node_object else None,
    )
    return coverage, excused


def _omission(skip: Skipped, error: DpctlError | None, capture: Capture) -> Omission | None:
    if isinstance(error, TooOld):
        return Omission.TOO_OLD
    if isinstance(error, LeftOut) and error.cause == REDACTED_AWAY:
        return Omission.REDACTED
    if skip.expected or isinstance(error, LeftOut) or skip.omission in capture.left_out:
        return skip.omission
    # What a minimal pod has no mount for looks absent or unseen. A denial or a hung peer is a failure there too.
    is_out_of_sight = error is None or type(error) in (NotFound, Unreadable)
    return Omission.KUBELET_FILES if Omission.KUBELET_FILES in capture.left_out and is_out_of_sight else None


def _errors_of(case: Case) -> dict[str, DpctlError]:
    """By cause."""
    capture = case.capture
    errors = [capture.paths.root.error, *(each.error for each in case.state.plugins)]
    errors += [each.error for each in case.state.sources]
    for reading in capture.readings.values():
        errors += [reading.error, *(reading.raw.errors() if isinstance(reading.raw, FileRecord) else ())]
    return {error.cause: error for error in errors if error}


def counts_of(state: NodeState) -> tuple[tuple[str, int], ...]:
    """Physical devices, and the IDs that name none."""
    nouns = Counter(
        each.host.kind.value if each.host and each.host.kind is not Kind.OTHER else "device"
        for each in state.hardware.physicals.values()
        if each.entries or (each.host and not each.host.is_ordinary)
    )
    devices = state.devices
    others = nouns.pop("device", 0) + sum(state.hardware.backing(each) is None for each in devices)
    counts = sorted(nouns.items(), key=lambda each: list(Kind).index(Kind(each[0])))
    counts += [("port", len(state.hardware.ports))] if state.hardware.ports else []
    if others or not counts:
        counts.append(("other device" if counts else "device", others))
    pods = {holder.pod_label for each in devices for holder in each.holders or ()}
    return (*counts, ("pod", len(pods))) if pods else tuple(counts)


def driver_errors_in(capture: Capture, state: NodeState) -> int:
    log = capture[KERNEL_LOG].value
    ungraded = [each for each in log.faults if not each.is_graded] if log else []
    hit = physicals_hit(state.hardware.physicals) if ungraded else {}
    return sum(each.count for each in ungraded if is_covered(each, hit))
