from enum import StrEnum
from typing import Annotated

import typer

from dpctl.cli.options import Invocation
from dpctl.cli.outcome import Exit, run_once
from dpctl.render.output import Format


class FailOn(StrEnum):
    NEVER = "never"
    ERROR = "error"
    WARNING = "warning"
    INFO = "info"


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
      dpctl doctor --from node7.json --ignore socket-stale --fail-on error
      dpctl doctor --demo --scenario dead-plugin
    """
    from dpctl.doctor.diagnose import diagnose_node
    from dpctl.render.diagnosis import diagnosis_document, diagnosis_sections

    ignored = [part for each in ignore or () for part in ([each] if "=" in each else each.split(","))]
    with invocation.node() as settings:
        state, diagnosis = run_once(diagnose_node(settings, ignore=ignored))
    output = invocation.output
    if output.structured:
        output.show_document(diagnosis_document(state, diagnosis))
    elif output.format is Format.NAME:
        output.show_names(f"{each.code}={each.subject}" for each in diagnosis.findings)
    else:
        output.show(*diagnosis_sections(state, diagnosis, output))
    levels = list(FailOn)
    if any(levels.index(FailOn(each.severity)) <= levels.index(fail_on) for each in diagnosis.findings):
        raise typer.Exit(Exit.BAD_NEWS)
