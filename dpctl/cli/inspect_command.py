from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from dpctl.cli.answer import answer
from dpctl.cli.notes import Note
from dpctl.cli.options import FileArgument, Invocation, for_any_node
from dpctl.cli.report import Report, Result, named
from dpctl.errors import DpctlError
from dpctl.model.node import NodeState, PodIdentity
from dpctl.render.output import Format
from dpctl.settings import Settings

if TYPE_CHECKING:
    from dpctl.checkpoint.files import StateFile


@for_any_node
def inspect(
    invocation: Invocation,
    file: FileArgument = None,
    pod: Annotated[
        str | None, typer.Option("--pod", metavar="POD", help="Only this pod: a UID or, on the node, its name.")
    ] = None,
    resource: Annotated[
        str | None,
        typer.Option("--resource", metavar="NAME", help="Only this resource, cpu, memory type or DRA driver."),
    ] = None,
    device: Annotated[str | None, typer.Option("--device", metavar="ID", help="Only entries with this device.")] = None,
) -> None:
    """Show what state files say.

    Reads the device checkpoint and the CPU, memory and DRA state files, whatever their names. A wrong checksum
    still shows the contents, and exits with 1.

    \b
    Examples:
      dpctl checkpoint inspect --pod ml/train-0 --node gpu7
      dpctl checkpoint inspect saved_checkpoint -o json
    """
    from dpctl.actions.state_files import find_state_files
    from dpctl.checkpoint.filtering import EntryFilter
    from dpctl.checkpoint.repair_plan import uids_of
    from dpctl.render.documents import document
    from dpctl.render.state_documents import file_document
    from dpctl.render.state_files import file_sections, owner_names
    from dpctl.subjects.kubelet.sources import KUBELET_VIEW
    from dpctl.subjects.kubelet.state_files import pods_behind

    output = invocation.output

    async def ask(settings: Settings) -> Report:
        seen, raws, failures = await find_state_files(settings, [] if file is None else [file], KUBELET_VIEW)
        files: list[StateFile] = []
        for raw in raws:
            try:
                files += raw.parse()
            except DpctlError as error:
                failures.append(error)
        if failures and not files:
            return Report(Result(), failures=failures)
        state, pods = pods_behind(seen, raws, files)
        shown = files
        if pod or resource or device:
            wanted = EntryFilter(uids_of(pod, files, pods) if pod else None, resource, device)
            shown = [replace(each, contents=wanted.apply(each.contents)) for each in files]
            if not output.structured:
                shown = [each for each in shown if each.contents.entries or getattr(each.contents, "registered", None)]
        if output.structured:
            result = Result(document("CheckpointList", state, files=[file_document(each, pods) for each in shown]))
        elif output.format is Format.NAME:
            owners = dict.fromkeys(name for each in shown for name in owner_names(each.contents, pods))
            result = Result(names=[named(settings, name) for name in owners])
        else:
            result = Result(sections=[section for each in shown for section in file_sections(each, pods, output)])
        notes = list(_doubts(state, pods, files))
        if not shown:
            hint = " Away from its node, a pod has only its UID." if pod and not state else ""
            notes.insert(0, Note(f"no entry matches.{hint}"))
        return Report(result, notes, failures, bad_news=any(each.contents.checksum.valid is False for each in files))

    answer(invocation, ask, streams=False)


def _doubts(state: NodeState | None, pods: Mapping[str, PodIdentity], files: Sequence["StateFile"]) -> Iterator[Note]:
    from dpctl.render.state_files import file_title

    if state and not state.holders_confirmed and any(each.active is None for each in pods.values()):
        yield Note("the kubelet cannot be asked which of these pods still run.")
    for each in (each for each in files if each.contents.checksum.valid is False):
        fate = "forgets every allocation" if each.contents.type == "device" else "exits"
        text = f"the checksum of {file_title(each.path, each.line)} is wrong: a kubelet that starts with it {fate}."
        yield Note(text, warning=True)
