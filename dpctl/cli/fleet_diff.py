"""`diff` of two folders: the morning's review of a fleet."""

from dataclasses import replace

from dpctl.actions.compare import compare_snapshots
from dpctl.cli.notes import Note
from dpctl.cli.options import Invocation
from dpctl.cli.report import Report, Result, deliver
from dpctl.cli.running import until_signalled
from dpctl.errors import DpctlError
from dpctl.fleet.saved import find_saved
from dpctl.model.advice import aimed, aiming_at
from dpctl.model.changes import Comparison, FleetComparison
from dpctl.model.ordering import natural
from dpctl.render.comparison import fleet_document, fleet_sections
from dpctl.render.fleet import several
from dpctl.render.output import Format, show_progress


def diff_folders(invocation: Invocation, before: str, after: str) -> None:
    output = invocation.output
    try:
        fleet = until_signalled(_compare(before, after, direct=invocation.settings.direct, with_holders=output.wide))
    finally:
        show_progress("")
    changed = [node for node, each in fleet.nodes.items() if not all(own.is_of_holders for own in each.changes)]
    differing = sorted([*fleet.came, *fleet.went, *changed], key=natural)
    if output.structured:
        result = Result(fleet_document(fleet))
    elif output.format is Format.NAME:
        result = Result(names=differing)
    else:
        result = Result(sections=list(fleet_sections(fleet, output)))
    lacks: dict[str, list[str]] = {}
    for node, comparison in fleet.nodes.items():
        for sentence in comparison.not_compared:
            lacks.setdefault(sentence, []).append(node)
    notes = [Note(f"{several(own)}: not compared: {text}.", True, "not-compared") for text, own in lacks.items()]
    failures = [
        DpctlError(f"{node}: {each.cause}", aimed(each.next_step, node)) for node, each in fleet.unanswered.items()
    ]
    unchecked = [error for each in fleet.nodes.values() for error in each.failures]
    deliver(invocation, Report(result, notes, failures, bool(differing), unchecked=unchecked))


async def _compare(before: str, after: str, *, direct: bool, with_holders: bool) -> FleetComparison:
    old, new = await find_saved([before]), await find_saved([after])
    nodes: dict[str, Comparison] = {}
    unanswered = {
        name: each for side in (old, new) for name, each in side.files.items() if isinstance(each, DpctlError)
    }
    both = sorted(old.nodes.keys() & new.nodes.keys() - unanswered.keys(), key=natural)
    for number, node in enumerate(both):
        show_progress(f"{number} of {len(both)} nodes")
        files = old.file_of(node), new.file_of(node)
        try:
            with aiming_at(node):
                found = await compare_snapshots(*files, direct=direct)
        except DpctlError as error:
            unanswered[node] = error
            continue
        # By their folders, so that nodes which lack the same share a line.
        lacks = (text.replace(files[0], before).replace(files[1], after) for text in found.not_compared)
        changes = (each for each in found.changes if with_holders or not each.is_of_holders)
        nodes[node] = replace(found, changes=tuple(changes), not_compared=tuple(lacks))
    came = tuple(name for name in new.nodes if name not in old.nodes and name not in unanswered)
    went = tuple(name for name in old.nodes if name not in new.nodes and name not in unanswered)
    return FleetComparison(came, went, nodes, unanswered)
