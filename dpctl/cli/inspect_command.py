from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from dpctl.cli.answer import answer
from dpctl.cli.notes import Note
from dpctl.cli.options import FileArgument, Invocation, for_any_node
from dpctl.cli.report import Conclusion, Report, Result, named
from dpctl.errors import DpctlError, NotFound
from dpctl.model.node import NodeState, PodIdentity
from dpctl.render.output import Format
from dpctl.settings import Settings

if TYPE_CHECKING:
    from dpctl.checkpoint.files import StateFile

_LACKS_IT, _WRONG_CHECKSUM = "lacks the device", "wrong checksum"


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
    device: Annotated[
        str | None, typer.Option("--device", metavar="NAME", help="Only this device, named as for describe device.")
    ] = None,
) -> None:
    """Show what state files say.

    Reads the device checkpoint and the CPU, memory and DRA state files. A terminal gets a row for each grant;
    -o wide, --pod and --device add the plugins' responses. A wrong checksum exits with 1.

    \b
    Examples:
      dpctl checkpoint inspect --pod ml/train-0 --node gpu7
      dpctl checkpoint inspect saved_checkpoint -o json
    """
    from dpctl.actions.state_files import find_state_files, ids_of_device
    from dpctl.checkpoint.filtering import EntryFilter
    from dpctl.checkpoint.repair_plan import uids_of
    from dpctl.render.documents import document
    from dpctl.render.state_documents import file_document
    from dpctl.render.state_files import file_in_short, file_sections, owner_names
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
            try:
                ids = await ids_of_device(device, files, settings, are_the_nodes=state is not None) if device else None
            except NotFound:
                if not invocation.among_nodes:
                    raise
                return Report(Result(), marks=[_LACKS_IT])
            wanted = EntryFilter(uids_of(pod, files, pods) if pod else None, resource, ids)
            shown = [replace(each, contents=wanted.apply(each.contents)) for each in files]
            if not output.structured:
                shown = [each for each in shown if each.contents.entries or getattr(each.contents, "registered", None)]
        if output.structured:
            result = Result(document("CheckpointList", state, files=[file_document(each, pods) for each in shown]))
        elif output.format is Format.NAME:
            owners = dict.fromkeys(name for each in shown for name in owner_names(each.contents, pods))
            result = Result(names=[named(settings, name) for name in owners])
        elif output.width and output.headers and not (output.wide or pod or device):
            result = Result(sections=[file_in_short(each, pods, output) for each in shown])
        else:
            result = Result(sections=[section for each in shown for section in file_sections(each, pods, output)])
        notes = list(_doubts(state, pods, files))
        if not shown:
            hint = " Away from its node, a pod has only its UID." if pod and not state else ""
            notes.insert(0, Note(f"no entry matches.{hint}"))
        is_wrong = any(each.contents.checksum.valid is False for each in files)
        return Report(result, notes, failures, is_wrong, [_WRONG_CHECKSUM] if is_wrong else [])

    def conclude(marks: Counter[Hashable], nodes: int) -> Conclusion:
        if marks[_LACKS_IT] == nodes:
            raise NotFound(f"no node that answered has a device {device}", "`dpctl list --all-nodes` shows the IDs.")
        return Conclusion(bad_news=marks[_WRONG_CHECKSUM] > 0)

    answer(invocation, ask, streams=False, conclude=conclude)


def _doubts(state: NodeState | None, pods: Mapping[str, PodIdentity], files: Sequence["StateFile"]) -> Iterator[Note]:
    from dpctl.render.state_files import file_title

    if state and not state.holders_confirmed and any(each.active is None for each in pods.values()):
        yield Note("the kubelet cannot be asked which of these pods still run.")
    for each in (each for each in files if each.contents.checksum.valid is False):
        fate = "forgets every allocation" if each.contents.type == "device" else "exits"
        text = f"the checksum of {file_title(each.path, each.line)} is wrong: a kubelet that starts with it {fate}."
        yield Note(text, warning=True)
