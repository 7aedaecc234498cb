import os
from typing import Annotated

import typer

from dpctl.cli.options import Invocation
from dpctl.cli.outcome import Exit, end_if_unanswered, run_once
from dpctl.errors import Damaged
from dpctl.render.output import Format, note, warn


def verify(
    invocation: Invocation,
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE]...", help="State files, or - for standard input. Default: all of this node's."),
    ] = None,
) -> None:
    """Say whether the kubelet will accept state files.

    Checks each file's checksum and format and, on a node, its policy, CPUs and memory against what the kubelet
    will find at its next start. Exits with 1 if the kubelet would exit or forget allocations.

    \b
    Examples:
      dpctl checkpoint verify
      dpctl checkpoint verify --kubelet-version 1.35
    """
    from dpctl.checkpoint.files import FILE_NAMES
    from dpctl.checkpoint.verify import Verdict, verify, verify_damaged
    from dpctl.node.next_start import next_start
    from dpctl.node.site import Site
    from dpctl.node.state_files import node_behind, read_files
    from dpctl.render.text import UNKNOWN, field
    from dpctl.render.verdicts import all_skipped, verdict_document, verdict_lines

    output = invocation.output
    with invocation.node() as settings:
        site = Site(settings)
        raws, failures = read_files(site, files or ())
        target = run_once(next_start(site))
        verdicts: list[Verdict] = []
        for raw in raws:
            try:
                verdicts += [verify(file, target, in_place=bool(raw.own_type)) for file in raw.parse()]
            except Damaged as damage:
                by_name = next((kind for kind, name in FILE_NAMES.items() if name == os.path.basename(raw.path)), None)
                verdicts.append(
                    verify_damaged(raw.path, damage, damage.file_type or by_name, target, in_place=bool(raw.own_type))
                )
        read = [verdict.file for verdict in verdicts if verdict.file]
        state = run_once(node_behind(site, raws, read)) if output.structured else None
    if output.structured:
        output.show_document(verdict_document(verdicts, target, state))
    elif output.format is Format.NAME:
        output.show_names(dict.fromkeys(verdict.path for verdict in verdicts if not verdict.accepted))
    else:
        kubelet = field("Kubelet", [str(target.version or UNKNOWN)], output.width) if output.headers else []
        output.show(kubelet, *(verdict_lines(verdict, output.width, wide=output.wide) for verdict in verdicts))
    for skipped in all_skipped(verdicts):
        note(f"{skipped.code} not checked: {skipped.why}.")
    if target.config and target.flags_unseen and any(verdict.type in ("cpu", "memory") for verdict in verdicts):
        note("the kubelet's command line cannot be seen, so flags that only its service gives are not known.")
    if (
        not (files or failures)
        and all(raw.own_type != "device" for raw in raws)
        and site.host.stat(site.layout.plugin_dir)
    ):
        warn("there is no device checkpoint, so the kubelet will start with no record of any device in use.")
    if any(verdict.accepted and verdict.file and not verdict.file.plain for verdict in verdicts):
        note("the kubelet takes plain JSON alone; before this goes onto a node, save it with `repair --to`.")
    if not all(verdict.accepted for verdict in verdicts) and not failures:
        raise typer.Exit(Exit.BAD_NEWS)
    end_if_unanswered(failures)
