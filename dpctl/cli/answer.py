"""Puts a command's question to this node, or to others."""

from collections.abc import Sequence

from dpctl.cli.options import Invocation
from dpctl.cli.report import Ask, Compare, Conclude, Total, deliver
from dpctl.cli.running import run_once


def answer(
    invocation: Invocation,
    ask: Ask,
    *,
    resources: Sequence[str] = (),
    streams: bool = True,
    conclude: Conclude | None = None,
    compare: Compare | None = None,
    total: Total | None = None,
) -> None:
    """Asks this node, or those of --node and --all-nodes.

    `resources` limits the plugins that --direct asks there, and without `streams` it asks none.
    """
    if invocation.remote:
        from dpctl.cli.fleet_report import answer_for_fleet

        answer_for_fleet(invocation, ask, resources if streams else None, conclude, compare, total)
        return
    with invocation.node() as settings:
        report = run_once(ask(settings))
    deliver(invocation, report)
