"""Runs a command on the nodes of --node or --all-nodes, and makes one report of their answers."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from dpctl.cli.notes import Note
from dpctl.cli.options import Invocation
from dpctl.cli.reach import ask_each, fleet_of
from dpctl.cli.report import Ask, Compare, Conclude, Conclusion, Report, Result, Total, deliver, not_checked
from dpctl.errors import DpctlError
from dpctl.fleet.gather import Fleet, NodeOutcome
from dpctl.model.advice import aimed
from dpctl.model.wording import plural, some
from dpctl.render.documents import document, unanswered
from dpctl.render.fleet import gist_lines, several
from dpctl.render.output import Output
from dpctl.render.table import merged
from dpctl.render.text import NAME, field, paragraph

_MOST_REMARKS = 12


def answer_for_fleet(
    invocation: Invocation,
    ask: Ask,
    resources: Sequence[str] | None,
    conclude: Conclude | None,
    compare: Compare | None,
    total: Total | None,
) -> None:
    """With None for `resources`, no plugin is asked for its list."""
    fleet, remote, output = fleet_of(invocation), invocation.remote, invocation.output
    assert remote is not None

    outcomes = ask_each(invocation, fleet, ask, resources)
    reports = {each.node: each.answer for each in outcomes if each.answer}
    if compare:
        reports = dict(compare(reports))
        outcomes = [replace(each, answer=reports.get(each.node)) for each in outcomes]
    marks = Counter(mark for report in reports.values() for mark in report.marks)
    conclusion = Conclusion(bad_news=any(report.bad_news for report in reports.values()))
    sentences, bad_news, keys = conclude(marks, len(reports)) if conclude and reports else conclusion
    if not output.structured:
        result = _text(reports, output, folds=invocation.at_a_glance)
        closing = [line for text in sentences for line in paragraph(text, output.width)]
        result = result._replace(closing=closing if output.headers and not remote.is_one else [])
        if total and reports and invocation.at_a_glance:
            totals = total(marks, len(reports))
            result = result._replace(tables=[*result.tables, *totals.tables], closing=[*totals.closing, *closing])
    elif remote.is_one:
        result = next((report.result for report in reports.values()), Result())
    else:
        result = _document(outcomes, fleet, keys)
    notes = [*_notes(outcomes, output), *_about_the_cluster(fleet, reports)]
    deliver(invocation, Report(result, notes, _failures(outcomes, bad_news=bad_news), bad_news))


def _text(reports: Mapping[str, Report], output: Output, *, folds: bool) -> Result:
    """With `folds`, nodes that say the very same say it once."""
    results = {node: report.result for node, report in reports.items()}
    sections = [gist_lines({node: each.gist for node, each in results.items() if each.gist}, output.width)]
    alike: dict[str, list[str]] = {}
    for node, result in results.items():
        if result.sections:
            alike.setdefault(repr(result.sections) if folds else node, []).append(node)
    for nodes in alike.values():
        heading = field("Nodes" if nodes[1:] else "Node", [several(nodes)], output.width, style=NAME)
        sections += [heading, *map(list, results[nodes[0]].sections)]
    kinds = zip_longest(*(result.tables for result in results.values()))
    tables = [merged("NODE", {node: t for node, t in zip(results, kind, strict=True) if t}) for kind in kinds]
    return Result(
        names=[name for result in results.values() for name in result.names], sections=sections, tables=tables
    )


def _document(outcomes: Sequence[NodeOutcome[Report]], fleet: Fleet, keys: Mapping[str, Any]) -> Result:
    return Result(
        document(
            "NodeAnswerList",
            None,
            items=[each.answer.result.document for each in outcomes if each.answer and each.answer.result.document],
            unanswered=[unanswered(each.node, each.error) for each in outcomes if each.error],
            leftOut=fleet.left_out,
            **keys,
        )
    )


def _notes(outcomes: Sequence[NodeOutcome[Report]], output: Output) -> Iterator[Note]:
    """Each once, with the nodes that it is about."""
    nodes: dict[Note, list[str]] = {}
    answered = [(each, each.answer) for each in outcomes if each.answer]
    for outcome, report in answered:
        for said in dict.fromkeys([*report.notes, *(Note(text, warning=True) for text in outcome.warnings)]):
            nodes.setdefault(said, []).append(outcome.node)
    notes = [said for said in nodes if not (said.warning or said.kind)]
    spare = set() if output.wide else set(sorted(notes, key=lambda each: -len(nodes[each]))[_MOST_REMARKS:])
    for said in sorted((each for each in nodes if each not in spare), key=lambda each: each.warning):
        own = nodes[said]
        about = "each node" if len(own) == len(answered) and len(own) > 1 else several(own)
        text = aimed(said.text, own[0])
        yield said._replace(text=f"{about}: {text}" if len(outcomes) > 1 else text)
    if spare:
        yield Note(f"-o wide shows {plural(len(spare), 'more note')}.")


def _about_the_cluster(fleet: Fleet, answered: Collection[str]) -> Iterator[Note]:
    if unready := [node.name for node in fleet.nodes if node.name in answered and not node.ready]:
        yield Note(f"{some(unready)}: NotReady; `kubectl describe node` says why.", warning=True)
    if fleet.left_out:
        yield Note(f"left out, as {fleet.why_left_out}: {some(fleet.left_out)}.")


def _failures(outcomes: Sequence[NodeOutcome[Report]], *, bad_news: bool) -> list[DpctlError]:
    """Every node is named, and those that failed alike together."""
    nodes: dict[tuple[str, str], list[str]] = {}
    for outcome in outcomes:
        errors: list[DpctlError | None] = [outcome.error]
        if report := outcome.answer:
            errors = [*report.failures, *(() if bad_news else not_checked(report.unchecked, report.failures))]
        for error in filter(None, errors):
            nodes.setdefault((error.next_step, error.cause), []).append(outcome.node)
    return [
        DpctlError(f"{', '.join(names)}: {cause}", aimed(step, names[0]))
        for (step, cause), names in sorted(nodes.items())
    ]
