from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from dpctl.cli.answer import answer
from dpctl.cli.notes import Note
from dpctl.cli.options import Invocation, for_any_node
from dpctl.cli.report import Report, Result, named
from dpctl.errors import DpctlError, InvalidRequest
from dpctl.model.wording import plural
from dpctl.render.output import Format
from dpctl.render.text import paragraph
from dpctl.settings import Settings

if TYPE_CHECKING:
    from dpctl.actions.state_files import Verified
    from dpctl.subjects.kubelet.start_refusals import StartRefusal

_WILL_FAIL, _UNSURE = "will fail", "unsure"


@for_any_node
def verify(
    invocation: Invocation,
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE]...", help="State files, or - for standard input. Default: all of this node's."),
    ] = None,
) -> None:
    """Say whether the kubelet will accept state files.

    Checks each file's checksum and format and, on a node, its policy, CPUs and memory against what the kubelet
    will find at its next start. Exits with 1 if the kubelet would not start, or forget allocations.

    \b
    Examples:
      dpctl checkpoint verify
      dpctl checkpoint verify --kubelet-version 1.35 --all-nodes
    """
    from dpctl.actions.state_files import start_refusals, verify_state_files
    from dpctl.render.text import UNKNOWN, field
    from dpctl.render.verdicts import verdict_document, verdict_lines
    from dpctl.subjects.kubelet.sources import KUBELET_VIEW
    from dpctl.subjects.kubelet.state_files import pods_behind
    from dpctl.subjects.plugins.sources import SOCKET_FILES

    output = invocation.output
    if invocation.among_nodes and "-" in (files or ()):
        raise InvalidRequest("standard input can be read only once", "Give one --node, or a file.")
    # Only the JSON names the node's sources, so a table never waits for a kubelet that hangs.
    more = {SOCKET_FILES, *KUBELET_VIEW} if output.structured else {SOCKET_FILES}

    async def ask(settings: Settings) -> Report:
        verified = await verify_state_files(settings, files or (), more)
        (seen, raws, failures), target, verdicts = verified
        refused = dict.fromkeys(verdict.path for verdict in verdicts if not verdict.accepted)
        if output.structured:
            state, pods = pods_behind(seen, raws, [verdict.file for verdict in verdicts if verdict.file])
            result = Result(verdict_document(verdicts, target, state, pods))
        elif output.format is Format.NAME:
            result = Result(names=[named(settings, path) for path in refused])
        elif invocation.at_a_glance:
            result = _at_a_glance(verified, output.width)
        else:
            kubelet = field("Kubelet", [str(target.version or UNKNOWN)], output.width) if output.headers else []
            result = Result(
                sections=[kubelet, *(verdict_lines(each, output.width, wide=output.wide) for each in verdicts)]
            )
        refusals = await start_refusals(verified, settings)
        notes = [*_notes(verified, are_given=bool(files)), *map(_will_not_start, refusals)]
        is_bad, unchecked = bool(refused or refusals), _unchecked(verified)
        marks = [_WILL_FAIL] if is_bad else [_UNSURE] if failures or unchecked else []
        return Report(result, notes, failures, is_bad, marks, unchecked)

    answer(invocation, ask, streams=False, total=partial(_total, output.width))


def _at_a_glance(verified: "Verified", width: int | None) -> Result:
    """Only the files with a problem are shown, and without their checksums, in which like nodes differ."""
    from dpctl.render.verdicts import verdict_lines

    version, verdicts = verified.target.version, verified.verdicts
    accepted = sum(each.accepted for each in verdicts)
    share = (
        plural(accepted, "state file")
        if accepted == len(verdicts)
        else f"only {accepted} of {len(verdicts)} state files"
    )
    sections = [verdict_lines(replace(each, file=None), width, wide=False) for each in verdicts if each.problems]
    return Result(
        gist=(f"{f'kubelet {version}' if version else 'the kubelet'} will accept {share}",), sections=sections
    )


def _total(width: int | None, marks: Counter[Hashable], nodes: int) -> Result:
    text = f"{nodes - marks.total()} of {plural(nodes, 'kubelet')} will start with all their state."
    text += f" {marks[_WILL_FAIL]} will not." if marks[_WILL_FAIL] else ""
    text += f" {marks[_UNSURE]} could not be checked in full." if marks[_UNSURE] else ""
    return Result(closing=paragraph(text, width))


def _notes(verified: "Verified", *, are_given: bool) -> Iterator[Note]:
    from dpctl.render.verdicts import all_skipped
    from dpctl.subjects.kubelet.state_files import has_plugin_dir

    (seen, raws, failures), target, verdicts = verified
    yield from (Note(f"{skipped.code} not checked: {skipped.why}.") for skipped in all_skipped(verdicts))
    if target.config and target.config.gaps:
        yield Note(f"the kubelet's configuration was read only in part: {target.config.gaps[0]}.", warning=True)
    if target.config and not target.config.flags_known and any(each.type in ("cpu", "memory") for each in verdicts):
        yield Note("the kubelet's command line cannot be seen, so flags that only its service gives are not known.")
    if not (are_given or failures) and all(raw.own_type != "device" for raw in raws) and has_plugin_dir(seen):
        text = "there is no device checkpoint, so the kubelet will start with no record of any device in use."
        yield Note(text, warning=True)
    if any(verdict.accepted and verdict.file and not verdict.file.plain for verdict in verdicts):
        yield Note("the kubelet takes plain JSON alone; before this goes onto a node, save it with `repair --to`.")


def _will_not_start(refusal: "StartRefusal") -> Note:
    return Note(f"whatever its state files, the kubelet will not start: {refusal.reason}. {refusal.fix}", warning=True)


def _unchecked(verified: "Verified") -> list[DpctlError]:
    """A file from elsewhere has no node to fit, and some formats have rules that dpctl does not know."""
    from dpctl.checkpoint.problems import NO_VERSION
    from dpctl.render.verdicts import all_skipped
    from dpctl.subjects.kubelet.sources import NEXT_START

    (seen, raws, _), target, verdicts = verified
    if (facts := seen[NEXT_START].value) and not facts.on_node:
        return []
    own_paths = {raw.path for raw in raws if raw.own_type}
    skips = all_skipped([verdict for verdict in verdicts if verdict.path in own_paths])
    # A kubelet that runs has written its files itself, whatever its version.
    failed = (
        each for each in skips if each.code not in ("checksum", "format") or (each == NO_VERSION and not target.running)
    )
    return [DpctlError(why) for why in dict.fromkeys(each.why for each in failed)]
