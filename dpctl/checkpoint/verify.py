"""Will the kubelet accept a state file at its next start, and if not, what is the least destructive fix?"""

import shlex
from dataclasses import replace

from dpctl.checkpoint.checks import check, check_keys, rejection
from dpctl.checkpoint.files import StateFile
from dpctl.checkpoint.problems import Effect, FileFinding, Target
from dpctl.checkpoint.repair import repair
from dpctl.errors import Damaged, Refused
from dpctl.model.findings import SkippedCheck
from dpctl.model.frozen import frozen

_REWRITE = "Restart any device plugin: the running kubelet then writes the file anew, from memory."


@frozen
class FileVerdict:
    path: str
    type: str | None
    # None if it could not be read.
    file: StateFile | None
    problems: tuple[FileFinding, ...]
    skipped: tuple[SkippedCheck, ...] = ()

    @property
    def effect(self) -> Effect:
        """The worst of them."""
        return min((problem.effect for problem in self.problems), key=list(Effect).index, default=Effect.NONE)

    @property
    def accepted(self) -> bool:
        return self.effect is Effect.NONE


def verify(file: StateFile, target: Target, *, in_place: bool) -> FileVerdict:
    """`in_place`: these very bytes are what the kubelet will read. A copy may carry prompts and the like."""
    kind, outcomes = file.contents.type, [*check(file.contents, target), *check_keys(file)]
    if in_place and not file.plain:
        message = "it is not plain JSON: it has a byte order mark, another encoding, or other text in or around it"
        outcomes.insert(0, rejection("not-plain-json", kind, message, "Save it as plain UTF-8 JSON.", target))
    problems = [outcome for outcome in outcomes if isinstance(outcome, FileFinding)]
    if not all(problem.moot for problem in problems) and (fix := _better_fix(file, target, in_place, problems)):
        problems = [replace(problem, fix=fix) for problem in problems]
    problems = [_with_doubt(problem) if target.may_be_mistaken(problem) else problem for problem in problems]
    skipped = dict.fromkeys(outcome for outcome in outcomes if isinstance(outcome, SkippedCheck))
    return FileVerdict(file.path, kind, file, tuple(problems), tuple(skipped))


def verify_damaged(path: str, damage: Damaged, file_type: str | None, target: Target, *, in_place: bool) -> FileVerdict:
    first_try = "Correct it or restore it from a copy." if in_place else damage.next_step
    problem = rejection("unreadable", file_type, damage.cause, first_try, target)
    if not (in_place or problem.moot):
        problem = replace(problem, fix=first_try)
    elif target.running and file_type == "device":
        problem = replace(problem, fix=_REWRITE)
    return FileVerdict(path, file_type, None, (problem,))


def _with_doubt(problem: FileFinding) -> FileFinding:
    fix = (
        f"None, if the kubelet's service gives {problem.setting} by a flag, which cannot be seen from here. "
        "Otherwise name its configuration with --kubelet-config, and verify again."
    )
    return replace(problem, fix=fix)


def _better_fix(file: StateFile, target: Target, in_place: bool, problems: list[FileFinding]) -> str | None:
    """Suggests a repair only after trying it."""
    if in_place and target.running and file.contents.type == "device" and file.contents.checksum.valid is False:
        return _REWRITE
    try:
        if repair(file, target) is None:
            return None
    except Refused:
        return None
    command = f"`dpctl checkpoint repair {shlex.quote(file.path)} {'--write' if in_place else '--to PATH'}`"
    steps = f"run {command}, which keeps every assignment."
    if in_place and target.running:
        steps = f"stop the kubelet and {steps}"
    edited = any(problem.code == "checksum-wrong" for problem in problems)
    return f"If the contents are right, {steps}" if edited else steps[0].upper() + steps[1:]
