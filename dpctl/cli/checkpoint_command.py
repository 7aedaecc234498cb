from typing import Annotated

import typer

from dpctl.cli.options import Invocation
from dpctl.cli.outcome import Exit, run_once
from dpctl.render.output import Format, note, warn


def checkpoint() -> None:
    """Read the kubelet's state files."""


def inspect(
    invocation: Invocation,
    file: Annotated[
        str | None,
        typer.Argument(
            metavar="[FILE]", help="A checkpoint, or - for standard input. Default: this node's.", show_default=False
        ),
    ] = None,
) -> None:
    """Verify and decode the device checkpoint.

    Shows each container's devices and the Allocate response that the kubelet saved for it. A wrong
    checksum still shows the contents, and exits with 1.

    \b
    Examples:
      dpctl checkpoint inspect
      dpctl checkpoint inspect saved_checkpoint -o json
    """
    from dpctl.node.state_files import inspect_files, inspect_node, load_file
    from dpctl.render.checkpoint import checkpoint_document, checkpoint_sections, entry_name, sorted_entries

    with invocation.node() as settings:
        files, state = run_once(inspect_node(settings) if file is None else inspect_files(load_file(file), settings))
    output, pods = invocation.output, state.pods if state else {}
    if output.structured:
        output.show_document(checkpoint_document(files, state, pods))
    elif output.format is Format.NAME:
        output.show_names(dict.fromkeys(entry_name(e, pods) for each in files for e in sorted_entries(each, pods)))
    else:
        output.show(*(section for each in files for section in checkpoint_sections(each, pods, output)))
    if state and not state.holders_confirmed and any(pod.active is None for pod in pods.values()):
        note("the kubelet cannot be asked which of these pods still run.")
    if any(each.contents.checksum.valid is False for each in files):
        warn("the checksum is wrong: a kubelet that starts with this file forgets every allocation.")
        raise typer.Exit(Exit.BAD_NEWS)
