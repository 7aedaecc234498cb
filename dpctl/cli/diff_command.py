import os
from typing import Annotated

import typer

from dpctl.cli.options import Invocation, snapshot_on_stdin
from dpctl.cli.report import end, not_checked
from dpctl.cli.running import run_once
from dpctl.errors import InvalidRequest
from dpctl.render.output import Format, note, warn


def diff(
    invocation: Invocation,
    before: Annotated[
        str, typer.Argument(metavar="A", help="The earlier snapshot or folder, or - for standard input.")
    ],
    after: Annotated[str, typer.Argument(metavar="B", help="The later one, or that of another node.")],
) -> None:
    """Show what changed between two snapshots, or two folders.

    Compares versions, the kubelet's settings, plugins, hardware, devices, health, holders and doctor's findings. Exits
    with 1 if they differ. For folders it tells which nodes came, went, rebooted or were cordoned, and holders are
    shown only with -o wide.

    \b
    Examples:
      dpctl diff yesterday.json today.json
      dpctl diff monday/ tuesday/
      dpctl snapshot - --node gpu7 | dpctl diff yesterday.json -
    """
    from dpctl.actions.compare import compare_snapshots
    from dpctl.render.comparison import change_name, comparison_document, comparison_sections

    if before == after == "-":
        raise InvalidRequest("standard input can be only one of the two snapshots")
    if invocation.scenario or invocation.settings.snapshot is not None:
        raise InvalidRequest("diff reads its two snapshots, and no other node", "Leave out --demo and --from.")
    if os.path.isdir(before) != os.path.isdir(after):
        raise InvalidRequest("one of the two is a folder, and the other is not", "Give two files, or two folders.")
    if os.path.isdir(before):
        from dpctl.cli.fleet_diff import diff_folders

        diff_folders(invocation, before, after)
        return
    sides = (snapshot_on_stdin() if path == "-" else path for path in (before, after))
    comparison, output = run_once(compare_snapshots(*sides, direct=invocation.settings.direct)), invocation.output
    if output.structured:
        output.show_document(comparison_document(comparison))
    elif output.format is Format.NAME:
        output.show_names(dict.fromkeys(map(change_name, comparison.changes)))
    else:
        output.show(*comparison_sections(comparison, output))
    for sentence in comparison.not_compared:
        warn(f"not compared: {sentence}.")
    if comparison.changes and (comparison.before.redacted or comparison.after.redacted):
        note("a redacted snapshot has made-up pod names, so a finding may differ only in its name.")
    if comparison.changes:
        for failure in not_checked(comparison.failures, ()):
            warn(f"{failure.cause}.")
    end((), comparison.failures, bad_news=bool(comparison.changes))
    note("no difference in what was compared." if comparison.not_compared else "no difference in meaning.")
