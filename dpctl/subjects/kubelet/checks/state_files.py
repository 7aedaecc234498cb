"""The kubelet's state files."""

from collections.abc import Iterator

from dpctl.checkpoint.problems import NO_VERSION, Effect, Target
from dpctl.checkpoint.verify import FileVerdict
from dpctl.judge import needs
from dpctl.judge.case import KUBELET, Case
from dpctl.judge.entry import ERROR, WARNING, Fault, Gap, code
from dpctl.subjects.kubelet.sources import NEXT_START
from dpctl.subjects.kubelet.state_files import STATE_FILE_INVALID, next_start, own_files, verify_file

_FATES = {
    Effect.EXIT: "the kubelet will exit at its next start",
    Effect.FORGET: "the kubelet will forget every allocation at its next start, and hand out devices in use again",
    Effect.FORGET_ENTRY: "the kubelet will forget an allocation at its next start",
    Effect.NONE: "the kubelet accepts it, but it is not as a kubelet writes it",
}


@code(
    STATE_FILE_INVALID,
    ERROR,
    means="A file in which the kubelet records who has which device, CPU or memory is damaged or does not fit the "
    "node. At its next start the kubelet exits, or forgets those assignments. It is only a warning if the "
    "kubelet would accept the file.",
    remedy="Stop the kubelet and run `dpctl checkpoint repair --write`, which keeps the assignments. Deleting the "
    "file loses them.",
    rank=10,
    uses=[needs.state_files, NEXT_START],
    must_last=1,
)
def state_file_invalid(case: Case) -> Iterator[Fault | Gap]:
    target = next_start(case.capture, case.settings)
    for file in own_files(case.capture)[0]:
        for verdict in verify_file(case.capture, file, target):
            yield from _judge(verdict, target)


def _judge(verdict: FileVerdict, target: Target) -> Iterator[Fault | Gap]:
    # A device under two pods is a finding of its own, once both are known to be live.
    problems = [each for each in verdict.problems if not each.moot and each.code != "device-held-twice"]
    for doubtful in filter(target.may_be_mistaken, problems):
        yield Gap(f"{doubtful.message}, unless a flag that cannot be seen says otherwise")
    for skipped in verdict.skipped:
        is_not_modelled = skipped.code in ("checksum", "format") and skipped != NO_VERSION
        yield Gap(skipped.why, expected=is_not_modelled)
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
