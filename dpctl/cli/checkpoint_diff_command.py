from typing import Annotated

import typer

from dpctl.cli.options import Invocation
from dpctl.cli.report import end
from dpctl.cli.running import run_once
from dpctl.errors import InvalidRequest
from dpctl.render.output import Format, note, warn


def diff(
    invocation: Invocation,
    before: Annotated[str, typer.Argument(metavar="A", help="The earlier state file, or - for standard input.")],
    after: Annotated[str, typer.Argument(metavar="B", help="The later one.")],
) -> None:
    """Show what changed between two state files.

    Compares their meaning: the kubelet's random ordering, the layout and the checksum make no difference. Exits
    with 1 if they differ.
    """
    from dpctl.actions.state_files import find_state_files
    from dpctl.checkpoint.compare import compare, paired
    from dpctl.render.documents import document
    from dpctl.render.state_file_changes import change_document, change_lines, subject_text
    from dpctl.render.state_files import file_title
    from dpctl.subjects.kubelet.sources import KUBELET_VIEW
    from dpctl.subjects.kubelet.state_files import pods_behind

    if before == after == "-":
        raise InvalidRequest("standard input can be only one of the two files")
    with invocation.node() as settings:
        seen, raws, failures = run_once(find_state_files(settings, [before, after], KUBELET_VIEW))
    pairs = paired(raws[0].parse(), raws[1].parse())
    files = [file for pair in pairs for file in pair]
    state, pods = pods_behind(seen, raws, files)
    output = invocation.output
    changes = [(old.contents.type, change) for old, new in pairs for change in compare(old.contents, new.contents)]
    if output.structured:
        listed = [change_document(change, kind, pods) for kind, change in changes]
        output.show_document(document("CheckpointDiff", state, a=before, b=after, changes=listed))
    elif output.format is Format.NAME:
        output.show_names(dict.fromkeys(subject_text(change.subject, pods) for _, change in changes))
    else:
        output.show(change_lines([change for _, change in changes], pods, output.width))
    for file in files:
        if file.contents.checksum.valid is False:
            warn(f"the checksum of {file_title(file.path, file.line)} is wrong.")
    end(failures, (), bad_news=bool(changes))
    note("no difference in meaning.")
