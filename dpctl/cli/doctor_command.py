from collections import Counter
from collections.abc import Hashable
from enum import StrEnum
from typing import Annotated

import typer

from dpctl.cli.options import Invocation, for_any_node
from dpctl.cli.outcome import Remark
from dpctl.cli.report import Report, Result, answer
from dpctl.model.allocation import Severity
from dpctl.model.wording import counted
from dpctl.node.settings import Settings
from dpctl.render.output import Format

_SICK, _FAILS = "sick", "fails"


class FailOn(StrEnum):
    NEVER = "never"
    ERROR = "error"
    WARNING = "warning"
    INFO = "info"


@for_any_node
def doctor(
    invocation: Invocation,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="CODE", help="Leave out this code, or with CODE=SUBJECT one finding; repeatable."),
    ] = None,
    fail_on: Annotated[
        FailOn, typer.Option(metavar="SEVERITY", help="Exit with 1 from this one up: info, warning, error or never.")
    ] = FailOn.WARNING,
) -> None:
    """Say what is wrong with this node, and what to do.

    Compares what the sockets, the kubelet, the state files and the host each say. Root causes come first, with
    their consequences under them; -o wide gives those in full too. No stream is opened unless you add --direct.

    \b
    Examples:
      sudo dpctl doctor
      dpctl doctor --all-nodes
      dpctl doctor --from node7.json --ignore socket-stale --fail-on error
      dpctl doctor --demo --scenario dead-plugin
    """
    from dpctl.doctor.diagnose import check_codes, diagnose_node
    from dpctl.render.diagnosis import cause_table, diagnosis_document, diagnosis_sections, finding_table

    ignored = [part for each in ignore or () for part in ([each] if "=" in each else each.split(","))]
    check_codes(ignored)
    output, levels = invocation.output, list(FailOn)

    async def ask(settings: Settings) -> Report:
        state, diagnosis = await diagnose_node(settings, ignore=ignored)
        findings, remarks = diagnosis.findings, []
        fails = any(levels.index(FailOn(each.severity)) <= levels.index(fail_on) for each in findings)
        sick = any(each.severity is not Severity.INFO for each in findings)
        if output.structured:
            result = Result(diagnosis_document(state, diagnosis))
        elif output.format is Format.NAME:
            own = [f"{each.code}={each.subject}" for each in findings]
            named = sick if fail_on is FailOn.NEVER else fails
            result = Result(names=[state.name] * named if invocation.among_nodes else own)
        elif invocation.in_full and output.headers:
            result = Result(sections=diagnosis_sections(state, diagnosis, output))
        else:
            result = Result(tables=[cause_table(findings) if output.headers else finding_table(findings)])
            if invocation.remote and (codes := dict.fromkeys(each.code for each in diagnosis.skipped)):
                remarks.append(Remark(f"not checked in full: {', '.join(codes)}."))
        return Report(result, remarks, bad_news=fails, marks=[_FAILS] * fails + [_SICK] * sick)

    def conclude(marks: Counter[Hashable], nodes: int) -> tuple[list[str], bool]:
        text = f"Errors or warnings on {marks[_SICK] or 'none'} of the {counted(nodes, 'node')} that answered."
        hint = " --node NAME shows the evidence and the next steps." if marks[_SICK] and not output.wide else ""
        return [text + hint], marks[_FAILS] > 0

    answer(invocation, ask, conclude=conclude)
