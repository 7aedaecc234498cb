"""One node's answer to a command, and how it reaches the user."""

from collections import Counter
from collections.abc import Callable, Coroutine, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import typer

from dpctl.cli.notes import Note, folded, say
from dpctl.cli.options import Invocation
from dpctl.cli.outcome import Exit, complain_of, end_if_unanswered
from dpctl.errors import DpctlError
from dpctl.model.wording import MOST_ALIKE
from dpctl.render.output import Format
from dpctl.render.table import Table
from dpctl.render.text import Line
from dpctl.settings import Settings


class Result(NamedTuple):
    """A command fills in only what the output format needs."""

    document: dict[str, Any] | None = None
    names: Sequence[str] = ()
    sections: Sequence[Sequence[Line]] = ()
    # Shown after the sections. Those of several nodes are merged, under a NODE column.
    tables: Sequence[Table] = ()
    closing: Sequence[Line] = ()
    # For a fleet at a glance, the parts of the node's one line. Nodes that have the same share it.
    gist: tuple[str, ...] = ()


class Report(NamedTuple):
    result: Result
    notes: Sequence[Note] = ()
    failures: Sequence[DpctlError] = ()
    bad_news: bool = False
    # Counted over all nodes, for the conclusion.
    marks: Sequence[Hashable] = ()
    # For a gate: why checks did not run. They stand in the way of an all-clear. Beside bad news, the result names them.
    unchecked: Sequence[DpctlError] = ()


class Conclusion(NamedTuple):
    """Of several nodes."""

    sentences: Sequence[str] = ()
    bad_news: bool = False
    # For the list of their documents.
    keys: Mapping[str, Any] = {}


Ask: TypeAlias = Callable[[Settings], Coroutine[Any, Any, Report]]
# From the marks and the number of nodes that answered.
Conclude: TypeAlias = Callable[[Counter[Hashable], int], Conclusion]
# From the same, the tables and closing lines that sum up a fleet at a glance.
Total: TypeAlias = Callable[[Counter[Hashable], int], Result]
# From each node's own report, the reports with what shows only among the nodes.
Compare: TypeAlias = Callable[[Mapping[str, Report]], Mapping[str, Report]]


def deliver(invocation: Invocation, report: Report) -> None:
    result, output = report.result, invocation.output
    if result.document is not None:
        output.show_document(result.document)
    elif result.names:
        output.show_names(result.names)
    elif output.format is not Format.NAME:
        output.show(*result.sections, *map(output.table, result.tables), result.closing)
    say(folded(report.notes) if output.format is Format.TABLE else report.notes)
    end(report.failures, report.unchecked, bad_news=report.bad_news)


def end(failures: Sequence[DpctlError], unchecked: Sequence[DpctlError], *, bad_news: bool) -> None:
    """The one rule for an exit status: 1 for bad news, else 3 if anything that bears on the answer failed, else 0."""
    if bad_news:
        complain_of(failures)
        raise typer.Exit(Exit.BAD_NEWS)
    end_if_unanswered([*failures, *not_checked(unchecked, failures)])


def not_checked(unchecked: Sequence[DpctlError], failures: Sequence[DpctlError]) -> list[DpctlError]:
    """The first few that `failures` has not said."""
    rest = [each for each in unchecked if each not in failures][:MOST_ALIKE]
    return [DpctlError(f"not all was checked: {each.cause}", each.next_step) for each in rest]


def named(settings: Settings, name: str) -> str:
    """For -o name: on another node, that node's name goes first."""
    return f"{settings.node_name}/{name.removeprefix('/')}" if settings.snapshot and settings.node_name else name
