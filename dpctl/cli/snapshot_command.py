import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from dpctl.cli.answer import answer
from dpctl.cli.notes import Note
from dpctl.cli.options import Invocation, for_any_node
from dpctl.cli.report import Report, Result
from dpctl.errors import DpctlError, InvalidRequest, NotFound
from dpctl.model.wording import some
from dpctl.render.output import Output, warn, write_bytes
from dpctl.settings import Settings

if TYPE_CHECKING:
    from dpctl.actions.snapshot import Snapshot


@for_any_node
def snapshot(
    invocation: Invocation,
    file: Annotated[
        str,
        typer.Argument(metavar="FILE", help="Where to save it, or - for standard output. For several nodes, a folder."),
    ],
    redact: Annotated[
        bool, typer.Option("--redact", help="Replace names, labels and env values, for a public report.")
    ] = False,
    resources: Annotated[
        list[str] | None,
        typer.Option("--resource", metavar="NAME", help="With --direct, ask only this one's plugin; repeatable."),
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Say nothing of what the file holds.")] = False,
) -> None:
    """Save a node in one file, for later or for a ticket.

    The commands that only read take the file with --from, and `dpctl diff` compares two. It holds the kubelet's and
    the plugins' answers, the state files, the hardware, and the versions of the kernel, the runtime and the drivers.

    \b
    Examples:
      sudo dpctl snapshot node7.json
      dpctl snapshot before-upgrade/ --all-nodes
      dpctl snapshot public.json --from node7.json --redact
    """
    from dpctl.actions.snapshot import take_snapshot
    from dpctl.actions.snapshot_files import check_all_redacted, make_folder, mark_unanswered, write_snapshot
    from dpctl.node.require import api_errors

    if invocation.among_nodes:
        if file == "-":
            raise InvalidRequest("several nodes make several files", "Give a folder in place of -.")
        make_folder(file)
        if redact:
            check_all_redacted(file)
    saved = set()

    async def ask(settings: Settings) -> Report:
        if file != "-":
            settings = replace(settings, log_of=None)  # no file holds a tenant's log
        taken = await take_snapshot(settings, redact=redact, resources=resources or ())
        if file == "-":
            write_bytes(taken.data)
            notes = []
        elif invocation.among_nodes:
            write_snapshot(os.path.join(file, f"{taken.state.name}.json"), taken.data)
            saved.add(taken.state.name)
            notes = [Note(f"saved as NODE.json in {os.path.abspath(file)}.")]
        else:
            write_snapshot(file, taken.data)
            notes = [Note(f"saved {taken.state.name} in {os.path.abspath(file)}.")]
        # With --node, what the API server refused is only recorded: not every user may list all that it has.
        failures = api_errors(taken.state) if settings.api else []
        return Report(Result(), [] if quiet else [*notes, *_about_contents(taken, failures)], failures)

    # The file is the result, whatever -o says.
    invocation = replace(invocation, output=Output())
    if not invocation.among_nodes:
        answer(invocation, ask, resources=resources or ())
        return
    from dpctl.cli.reach import fleet_of

    names = [node.name for node in fleet_of(invocation).nodes]
    try:
        answer(invocation, ask, resources=resources or ())
    finally:
        for name in names:
            mark_unanswered(file, name, has_answered=name in saved)
        _set_aside_old_files(file, [name for name in names if name not in saved])


def _set_aside_old_files(folder: str, nodes: Sequence[str]) -> None:
    from dpctl.actions.snapshot_files import set_aside

    if moved := [os.path.basename(new) for node in nodes if (new := set_aside(os.path.join(folder, f"{node}.json")))]:
        warn(f"where a node gave no snapshot, its earlier one in {folder} is renamed: {some(moved)}.")


def _about_contents(taken: "Snapshot", said: Sequence[DpctlError]) -> Iterator[Note]:
    # A file that does not exist is an answer, not a gap.
    failures = (each.error for each in taken.state.sources if each.error and not isinstance(each.error, NotFound))
    for cause in dict.fromkeys(error.cause for error in failures if error not in said):
        yield Note(f"recorded as failed: {cause}.")
    if taken.redacted:
        yield Note(
            "what stays: the node's name, hardware, versions and kubelet settings; device IDs and host paths; pods' "
            "UIDs and containers' names; the names of variables, and their values if those are only device IDs."
        )
    else:
        text = "it holds the names of pods and processes, and env values that can be sensitive; --redact replaces them."
        yield Note(text, warning=True)
