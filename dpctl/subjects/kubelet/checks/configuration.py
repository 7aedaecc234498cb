"""What would keep the kubelet from starting again: its configuration and its state files."""

from collections.abc import Iterator

from dpctl.capture import STATE_FILE_INVALID
from dpctl.checkpoint.problems import Effect, Target
from dpctl.checkpoint.verify import FileVerdict
from dpctl.errors import InvalidConfiguration
from dpctl.judge.case import KUBELET, Case
from dpctl.judge.entry import ERROR, WARNING, Fault, Skipped, SourceNeed, code, need
from dpctl.model.kubelet import KubeletState
from dpctl.subjects.kubelet.sources import KUBELET_CONFIG, NEXT_START, STATE_FILES
from dpctl.subjects.kubelet.start_refusals import minds_cgroup_v1, objections
from dpctl.subjects.kubelet.state_files import FOR_NEXT_START, has_started_with_it, next_start, own_files, verify_file
from dpctl.subjects.machine.sources import CGROUP_VERSION, MACHINE

_FATES = {
    Effect.EXIT: "the kubelet will exit at its next start",
    Effect.FORGET: "the kubelet will forget every allocation at its next start, and hand out devices in use again",
    Effect.FORGET_ENTRY: "the kubelet will forget an allocation at its next start",
    Effect.NONE: "the kubelet accepts it, but it is not as a kubelet writes it",
}


def _gaps(case: Case) -> Iterator[Skipped]:
    reading = case.capture[KUBELET_CONFIG]
    if case.state.kubelet.state is KubeletState.ABSENT or isinstance(reading.error, InvalidConfiguration):
        return
    if reading.value is None:
        yield Skipped(reading.error.cause if reading.error else "the configuration was not read")
        return
    yield from map(Skipped, reading.value.gaps)
    if error := case.capture[NEXT_START].error:
        yield Skipped(error.cause)


def _gaps_in_the_host(case: Case) -> Iterator[Skipped]:
    if has_started_with_it(case.capture, case.settings):
        return
    if error := case.capture[MACHINE].error:
        yield Skipped(error.cause)
    if (error := case.capture[CGROUP_VERSION].error) and minds_cgroup_v1(next_start(case.capture, case.settings)):
        yield Skipped(error.cause)


@need(*STATE_FILES.values(), *FOR_NEXT_START)
def _state_files(case: Case) -> Iterator[Skipped]:
    """Each verdict says for itself what it could not tell without the machine."""
    yield from (Skipped(failure.cause) for failure in own_files(case.capture)[1])
    if (error := case.capture.paths.root.error) and case.state.kubelet.state is not KubeletState.ABSENT:
        yield Skipped(error.cause)


@code(
    "kubelet-config-invalid",
    ERROR,
    means="The kubelet will refuse to start with its device, CPU, memory or topology settings, or on cgroup v1. It "
    "may still be running on its old ones.",
    remedy="Change the setting that the finding names before the kubelet restarts.",
    rank=8,
    needs=[SourceNeed((KUBELET_CONFIG, NEXT_START), _gaps)],
    uses=[SourceNeed(tuple(FOR_NEXT_START), _gaps_in_the_host)],
    must_last=1,
)
def kubelet_config_invalid(case: Case) -> Iterator[Fault]:
    if case.state.kubelet.state is KubeletState.ABSENT:
        return
    message = "the kubelet will not start with its configuration"
    if case.kubelet_is_up:
        message = "the kubelet runs, but will not start again with its configuration"
    if error := case.capture[KUBELET_CONFIG].error:
        yield Fault(KUBELET, message, [error.cause], error.next_step)
        return
    target = next_start(case.capture, case.settings)
    found = objections(target, case.capture[CGROUP_VERSION].value)
    if found and not has_started_with_it(case.capture, case.settings):
        evidence = [objection.reason for objection in found]
        if target.flags_unseen:
            evidence.append("its flags cannot all be seen from here, and one may say otherwise")
        yield Fault(KUBELET, message, evidence, " ".join(dict.fromkeys(objection.fix for objection in found)))


@code(
    STATE_FILE_INVALID,
    ERROR,
    means="A file in which the kubelet records who has which device, CPU or memory is damaged or does not fit the "
    "node. At its next start the kubelet exits, or forgets those assignments. It is only a warning if the "
    "kubelet would accept the file.",
    remedy="Stop the kubelet and run `dpctl checkpoint repair --write`, which keeps the assignments. Deleting the "
    "file loses them.",
    rank=10,
    uses=[_state_files, NEXT_START],
    must_last=1,
)
def _state_file_invalid(case: Case) -> Iterator[Fault | Skipped]:
    target = next_start(case.capture, case.settings)
    for file in own_files(case.capture)[0]:
        for verdict in verify_file(case.capture, file, target):
            yield from _judge(verdict, target)


def _judge(verdict: FileVerdict, target: Target) -> Iterator[Fault | Skipped]:
    # A device under two pods is a finding of its own, once both are known to be live.
    problems = [each for each in verdict.problems if not each.moot and each.code != "device-held-twice"]
    for doubtful in filter(target.may_be_mistaken, problems):
        yield Skipped(f"{doubtful.message}, unless a flag that cannot be seen says otherwise")
    for skipped in verdict.skipped:
        # The running kubelet wrote the file, so it is no failure that dpctl lacks the rule for its format.
        yield Skipped(skipped.why, expected=skipped.code in ("checksum", "format"))
    if certain := [each for each in problems if not target.may_be_mistaken(each)]:
        worst = min(certain, key=lambda each: list(Effect).index(each.effect))
        yield Fault(
            verdict.path,
            f"{verdict.path}: {_FATES[worst.effect]}",
            [each.message for each in certain],
            worst.fix,
            severity=WARNING if worst.effect is Effect.NONE else ERROR,
            explains=[KUBELET] if worst.effect is Effect.EXIT else [],
        )
