"""What `checkpoint verify` shows."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby

from dpctl.checkpoint.checksum import Checksum
from dpctl.checkpoint.problems import Effect, Target
from dpctl.checkpoint.verify import FileVerdict
from dpctl.model.findings import SkippedCheck
from dpctl.model.node import NodeState, PodIdentity
from dpctl.render import documents, state_documents
from dpctl.render.documents import Json
from dpctl.render.state_files import checksum_text, file_title
from dpctl.render.text import BAD, DOUBTFUL, GOOD, NAME, Line, field

_OUTCOMES = {
    Effect.EXIT: ("REJECTED: the kubelet will exit at its next start", BAD),
    Effect.FORGET: (
        "REJECTED: the kubelet will start, but forget every allocation and can give out devices in use",
        BAD,
    ),
    Effect.FORGET_ENTRY: ("REJECTED in part: the kubelet will start, but forget some allocations", BAD),
    Effect.NONE: ("accepted", GOOD),
}
_MOST_PROBLEMS = 12


def verdict_lines(verdict: FileVerdict, width: int | None, *, wide: bool) -> list[Line]:
    outcome, style = _OUTCOMES[verdict.effect]
    if verdict.type is None:
        outcome = "REJECTED: no kubelet can read it"
    elif verdict.accepted and verdict.skipped:
        outcome = "accepted, as far as could be checked"
    lines = field("File", [file_title(verdict.path, verdict.file.line if verdict.file else 1)], width, style=NAME)
    if verdict.file:
        text, checksum_style = checksum_text(verdict.file.contents.checksum)
        lines += field("Checksum", [text], width, style=checksum_style)
    lines += field("Verdict", [outcome], width, style=style)
    shown = verdict.problems if wide else verdict.problems[:_MOST_PROBLEMS]
    for fix, problems in groupby(shown, lambda problem: problem.fix):
        for problem in problems:
            harmless = problem.effect is Effect.NONE
            message = re.sub(f"^{re.escape(verdict.path)} ", "it ", problem.message)
            lines += field("Warning" if harmless else "Problem", [message], width, style=DOUBTFUL if harmless else "")
        lines += field("Fix", [fix], width)
    hidden = len(verdict.problems) - len(shown)
    return lines + (field("More", [f"{hidden}; -o wide shows them"], width) if hidden else [])


def all_skipped(verdicts: Sequence[FileVerdict]) -> list[SkippedCheck]:
    return list(dict.fromkeys(each for verdict in verdicts for each in verdict.skipped))


def verdict_document(
    verdicts: Sequence[FileVerdict], target: Target, state: NodeState | None, pods: Mapping[str, PodIdentity]
) -> Json:
    def file(verdict: FileVerdict) -> Json:
        if verdict.file:
            contents = state_documents.file_document(verdict.file, pods)
        else:
            unknown = state_documents.checksum(Checksum(None, None))
            contents = {"path": verdict.path, "line": None, "type": verdict.type, "checksum": unknown, "entries": None}
        problems = [{"code": p.code, "effect": p.effect, "message": p.message, "fix": p.fix} for p in verdict.problems]
        return contents | {"accepted": verdict.accepted, "effect": verdict.effect, "problems": problems}

    return documents.document(
        "CheckpointVerdictList",
        state,
        kubeletVersion=target.version and str(target.version),
        files=[file(verdict) for verdict in verdicts],
        skipped=[{"code": each.code, "why": each.why} for each in all_skipped(verdicts)],
    )
