"""Runs a command on the nodes of --node or --all-nodes, and makes one report of their answers."""

import functools
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

from dpctl.cli.notes import Note
from dpctl.cli.options import Invocation
from dpctl.cli.report import Ask, Compare, Conclude, Report, Result, deliver, not_checked
from dpctl.cli.running import until_signalled
from dpctl.errors import DpctlError, InvalidRequest
from dpctl.fleet.cluster import find_fleet
from dpctl.fleet.daemonset import DEFAULT_NAMESPACE
from dpctl.fleet.gather import Fleet, NodeOutcome, gather
from dpctl.model.advice import aimed, aiming_at
from dpctl.model.wording import plural, some
from dpctl.render.documents import document
from dpctl.render.output import Output, show_progress, write_text
from dpctl.render.table import merged
from dpctl.render.text import NAME, escaped, field, paragraph
from dpctl.rpc.connection import DEFAULT_TIMEOUT
from dpctl.settings import Settings
from dpctl.subjects.api.read.kubectl import Kubectl

CONCURRENCY = 32
_MOST_REMARKS = 12


@functools.cache
def fleet_of(invocation: Invocation) -> Fleet:
    remote, settings = invocation.remote, invocation.settings
    assert remote is not None
    if invocation.scenario:
        from dpctl.fleet.demo import demo_fleet

        if remote.selector:
            raise InvalidRequest("the demo's nodes have no labels", "Leave out -l.")
        return demo_fleet(remote.nodes, settings)
    # On a node where everything hangs, a snapshot waits out a few calls in a row.
    timeout = remote.node_timeout or 10 + 4 * (settings.timeout or DEFAULT_TIMEOUT)
    kubectl = Kubectl(timeout=timeout, context=remote.context, kubeconfig=remote.kubeconfig)
    namespace = remote.daemonset_namespace or DEFAULT_NAMESPACE
    return until_signalled(find_fleet(kubectl, remote.nodes, remote.selector, namespace, _pass_on))


def _pass_on(text: str) -> None:
    write_text(sys.stderr, "\n".join(map(escaped, text.split("\n"))))


def answer_for_fleet(
    invocation: Invocation,
    ask: Ask,
    resources: Sequence[str] | None,
    conclude: Conclude | None,
    compare: Compare | None,
) -> None:
    """With None for `resources`, no plugin is asked for its list."""
    fleet, remote, output = fleet_of(invocation), invocation.remote, invocation.output
    assert remote is not None

    def on_progress(done: int, asking: Sequence[str]) -> None:
        show_progress(f"{done} of {plural(len(fleet.nodes), 'node')}; waiting for {some(asking)}" if asking else "")

    settings = invocation.settings if resources is not None else replace(invocation.settings, direct=False, socket=None)
    concurrency = remote.concurrency or CONCURRENCY

    async def ask_aimed(own: Settings) -> Report:
        with aiming_at(own.node_object and own.node_object.name):
            return await ask(own)

    try:
        outcomes = until_signalled(
            gather(
                fleet, ask_aimed, settings, resources=resources or (), concurrency=concurrency, on_progress=on_progress
            )
        )
    finally:
        show_progress("")
    reports = {each.node: each.answer for each in outcomes if each.answer}
    if compare:
        reports = dict(compare(reports))
        outcomes = [replace(each, answer=reports.get(each.node)) for each in outcomes]
    marks = Counter(mark for report in reports.values() for mark in report.marks)
    sentences: Sequence[str] = ()
    bad_news = any(report.bad_news for report in reports.values())
    if conclude and reports:
        sentences, bad_news = conclude(marks, len(reports))
    if not output.structured:
        result = _text(reports, output)
        closing = [line for text in sentences for line in paragraph(text, output.width)]
        result = result._replace(closing=closing if output.headers and not remote.is_one else [])
    elif remote.is_one:
        result = next((report.result for report in reports.values()), Result())
    else:
        result = _document(outcomes, fleet)
    notes = [*_notes(outcomes, output), *_about_the_cluster(fleet, reports)]
    deliver(invocation, Report(result, notes, _failures(outcomes, bad_news=bad_news), bad_news))


def _text(reports: Mapping[str, Report], output: Output) -> Result:
    results = {node: report.result for node, report in reports.items()}
    sections = [
        section
        for node, result in results.items()
        if result.sections
        for section in (field("Node", [node], output.width, style=NAME), *result.sections)
    ]
    kinds = zip_longest(*(result.tables for result in results.values()))
    tables = [merged("NODE", {node: t for node, t in zip(results, kind, strict=True) if t}) for kind in kinds]
    return Result(
        names=[name for result in results.values() for name in result.names], sections=sections, tables=tables
    )


def _document(outcomes: Sequence[NodeOutcome[Report]], fleet: Fleet) -> Result:
    return Result(
        document(
            "NodeAnswerList",
            None,
            items=[each.answer.result.document for each in outcomes if each.answer and each.answer.result.document],
            unanswered=[
                {"node": each.node, "error": each.error.cause, "fix": each.error.next_step or None}
                for each in outcomes
                if each.error
            ],
            leftOut=fleet.left_out,
        )
    )


def _notes(outcomes: Sequence[NodeOutcome[Report]], output: Output) -> Iterator[Note]:
    """Each once, with the nodes that it is about."""
    nodes: dict[Note, list[str]] = {}
    answered = [(each, each.answer) for each in outcomes if each.answer]
    for outcome, report in answered:
        for said in dict.fromkeys([*report.notes, *(Note(text, warning=True) for text in outcome.warnings)]):
            nodes.setdefault(said, []).append(outcome.node)
    notes = [said for said in nodes if not said.warning]
    spare = set() if output.wide else set(sorted(notes, key=lambda each: -len(nodes[each]))[_MOST_REMARKS:])
    for said in sorted((each for each in nodes if each not in spare), key=lambda each: each.warning):
        own = nodes[said]
        about = "each node" if len(own) == len(outcomes) and len(own) > 1 else some(own)
        text = aimed(said.text, own[0])
        yield said._replace(text=f"{about}: {text}" if len(outcomes) > 1 else text)
    if spare:
        yield Note(f"-o wide shows {plural(len(spare), 'more note')}.")


def _about_the_cluster(fleet: Fleet, answered: Collection[str]) -> Iterator[Note]:
    if unready := [node.name for node in fleet.nodes if node.name in answered and not node.ready]:
        yield Note(f"{some(unready)}: NotReady; `kubectl describe node` says why.", warning=True)
    if fleet.left_out:
        yield Note(f"left out, as the DaemonSet does not select them: {some(fleet.left_out)}.")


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
