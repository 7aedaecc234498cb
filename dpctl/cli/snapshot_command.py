import os
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from dpctl.cli.answer import answer
from dpctl.cli.notes import Note
from dpctl.cli.options import Invocation, for_any_node
from dpctl.cli.report import Report, Result
from dpctl.errors import InvalidRequest, NotFound
from dpctl.render.output import Output, write_bytes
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
        bool, typer.Option("--redact", help="Replace env values and pod names, for a public report.")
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
    from dpctl.actions.snapshot import make_folder, take_snapshot, write_snapshot

    if invocation.among_nodes:
        if file == "-":
            raise InvalidRequest("several nodes make several files", "Give a folder in place of -.")
        make_folder(file)

    async def ask(settings: Settings) -> Report:
        taken = await take_snapshot(settings, redact=redact, resources=resources or ())
        if file == "-":
            write_bytes(taken.data)
            notes = []
        elif invocation.among_nodes:
            write_snapshot(os.path.join(file, f"{taken.state.name}.json"), taken.data)
            notes = [Note(f"saved as NODE.json in {os.path.abspath(file)}.")]
        else:
            write_snapshot(file, taken.data)
            notes = [Note(f"saved {taken.state.name} in {os.path.abspath(file)}.")]
        return Report(Result(), [] if quiet else [*notes, *_about_contents(taken)])

    # The file is the result, whatever -o says.
    answer(replace(invocation, output=Output()), ask, resources=resources or ())


def _about_contents(taken: "Snapshot") -> Iterator[Note]:
    # A file that does not exist is an answer, not a gap.
    failures = (each.error for each in taken.state.sources if each.error and not isinstance(each.error, NotFound))
    for cause in dict.fromkeys(error.cause for error in failures):
        yield Note(f"recorded as failed: {cause}.")
    if taken.redacted:
        yield Note("env values and pod names are replaced; the node's name, device IDs and host paths are not.")
    else:
        text = "it holds pod names, and saved responses whose env values can be sensitive; --redact replaces both."
        yield Note(text, warning=True)
