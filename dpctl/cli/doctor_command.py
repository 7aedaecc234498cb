from enum import StrEnum
from typing import Annotated

import typer

from dpctl.cli.answer import answer
from dpctl.cli.options import ExpectOption, IgnoreOption, Invocation, expectations, for_any_node, ignored_codes
from dpctl.errors import DpctlError, InvalidRequest
from dpctl.render.output import Format, Output


class FailOn(StrEnum):
    NEVER = "never"
    ERROR = "error"
    WARNING = "warning"
    INFO = "info"


@for_any_node
def doctor(
    invocation: Invocation,
    ignore: IgnoreOption = None,
    expect: ExpectOption = None,
    like: Annotated[
        str | None,
        typer.Option(metavar="SNAPSHOT", help="Also compare hardware, drivers and policies with this known good node."),
    ] = None,
    fail_on: Annotated[
        FailOn, typer.Option(metavar="SEVERITY", help="Exit with 1 from this one up: info, warning, error or never.")
    ] = FailOn.WARNING,
    brief: Annotated[
        bool, typer.Option("--brief", help="Print one line of at most 80 characters, for a probe.")
    ] = False,
    explain: Annotated[
        str | None,
        typer.Option(metavar="CODE", help="Say what any command's code means and what to do; reads no node."),
    ] = None,
) -> None:
    """Say what is wrong with a node, and what to do.

    Compares what the hardware, the plugins, the kubelet and the containers each say. Root causes come first, with
    their consequences under them. It is safe beside running jobs.

    \b
    Examples:
      sudo dpctl doctor
      dpctl doctor --node gpu7 --debug-pod --like good.json
      dpctl doctor --all-nodes --expect nvidia.com/gpu=8
      dpctl doctor --explain device-fault
      dpctl doctor --demo --scenario xid
    """
    from dpctl.cli.doctor_report import Doctor
    from dpctl.render.diagnosis import one_line

    if explain is not None:
        _explain(explain, invocation.output)
        return
    if brief and invocation.output.format is not Format.TABLE:
        raise InvalidRequest("--brief is a format of its own", "Leave out -o.")
    levels = list(FailOn)
    failing = {each.value for each in levels[1 : levels.index(fail_on) + 1]}
    asker = Doctor(invocation, ignored_codes(ignore or ()), expectations(expect or ()), failing, brief=brief, like=like)
    try:
        answer(invocation, asker.ask, conclude=asker.conclude, compare=asker.compare)
    except DpctlError as error:
        if brief:  # a probe reads only standard output
            invocation.output.show_names([one_line(f"unanswered: {error.cause}")])
        raise


def _explain(code: str, output: Output) -> None:
    from dpctl.judge.catalogue import explanation_of
    from dpctl.render.diagnosis import explanation_sections
    from dpctl.render.documents import document

    explained = explanation_of(code.partition("=")[0])
    if output.structured:
        keys = {"code": explained.code, "severity": explained.severity}
        output.show_document(document("Explanation", None, **keys, meaning=explained.means, fix=explained.remedy))
    else:
        output.show(*explanation_sections(explained, output.width))
