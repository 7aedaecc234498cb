"""What `diff` shows."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from dpctl.model.changes import BOOT, ChangeType, Comparison, FleetComparison, NodeChange, Side
from dpctl.model.wording import clock_time, plural, some
from dpctl.render import documents
from dpctl.render.documents import Json
from dpctl.render.fleet import several
from dpctl.render.folding import fold_ids
from dpctl.render.output import Output
from dpctl.render.state_file_changes import SIGNS
from dpctl.render.text import HEADING, Line, Span, abbreviated, field, holder_text, paragraph

_TITLES = {
    ChangeType.NODE: "Nodes",
    ChangeType.VERSION: "Versions",
    ChangeType.SETTING: "The kubelet",
    ChangeType.KUBELET: "The kubelet",
    ChangeType.PLUGIN: "Plugins",
    ChangeType.HARDWARE: "Hardware",
    ChangeType.RELEASED: "Holders",
    ChangeType.ALLOCATED: "Holders",
    ChangeType.FINDING: "Findings",
}
_SIGNS = {
    ChangeType.ADDED: "added",
    ChangeType.ALLOCATED: "added",
    ChangeType.REMOVED: "removed",
    ChangeType.RELEASED: "removed",
}


def comparison_sections(comparison: Comparison, output: Output) -> Iterator[list[Line]]:
    width = output.width
    if output.headers:
        sides = {"A": comparison.before, "B": comparison.after}
        yield [line for name, side in sides.items() for line in field(name, _about(side, output), width)]
    for title, changes in groupby(comparison.changes, lambda each: _TITLES.get(each.type, "Devices")):
        lines = [[Span(title, HEADING)]] if output.headers else []
        for alike in _alike(list(changes), fold=not output.wide):
            text = _sentence(alike)
            lines += paragraph(
                abbreviated(text) if width and not output.wide else text, width, lead=SIGNS[_sign(alike[0])]
            )
        yield lines


def fleet_sections(fleet: FleetComparison, output: Output) -> Iterator[list[Line]]:
    """Each change once, with the nodes that have had it."""
    alike: dict[tuple[ChangeType, str, str], list[str]] = {}
    for sign, text, own in (("added", "came", fleet.came), ("removed", "went", fleet.went)):
        if own:
            alike[ChangeType.NODE, sign, text] = list(own)
    for node, comparison in fleet.nodes.items():
        for changes in _alike(comparison.changes, fold=not output.wide):
            first = changes[0]
            is_reboot = (first.type, first.subject) == (ChangeType.NODE, BOOT) and not output.wide
            text = "rebooted" if is_reboot else _sentence(changes)
            alike.setdefault((first.type, _sign(first), text), []).append(node)
    order = list(ChangeType)
    # New faults come last, where the eye ends up.
    entries = sorted(alike.items(), key=lambda each: (order.index(each[0][0]), each[0][1] == "added"))
    for title, own_entries in groupby(entries, lambda each: _TITLES.get(each[0][0], "Devices")):
        lines = [[Span(title, HEADING)]] if output.headers else []
        for (_, sign, text), nodes in own_entries:
            names = several(nodes) if output.width and not output.wide else ", ".join(nodes)
            shown = abbreviated(text) if output.width and not output.wide else text
            lines += paragraph(f"{names}: {shown}", output.width, lead=SIGNS[sign])
        yield lines
    if output.headers:
        changed = sum(bool(each.changes) for each in fleet.nodes.values())
        both = f"{changed} of the {plural(len(fleet.nodes), 'node')} in both changed"
        yield paragraph(f"{both}; {len(fleet.came)} came, and {len(fleet.went)} went.", output.width)


def _about(side: Side, output: Output) -> list[str]:
    versions = [f"{name} {text}" for name, text in side.versions.items()] if output.wide else []
    return [f"{side.node} at {clock_time(side.taken)}", *versions]


def _alike(changes: Sequence[NodeChange], *, fold: bool) -> list[list[NodeChange]]:
    """The devices of one resource to which the same has happened go together."""
    groups: dict[object, list[NodeChange]] = {}
    for place, each in enumerate(changes):
        key = (each.type, each.resource, each.before, each.after, each.holder) if fold and each.id else place
        groups.setdefault(key, []).append(each)
    return list(groups.values())


def _sign(change: NodeChange) -> str:
    if change.type in _SIGNS:
        return _SIGNS[change.type]
    if change.type is ChangeType.TROUBLE or (change.before and change.after):
        return "changed"
    return "added" if change.after else "removed"


def _sentence(alike: Sequence[NodeChange]) -> str:
    change = alike[0]
    values = " -> ".join(filter(None, (change.before, change.after)))
    if change.finding:
        values = f"another {change.after}" if change.before == change.after else values
        return f"{values} {change.finding.code}: {change.finding.message}"
    if change.id is None:
        return f"{change.subject}: {values}"
    devices = some(fold_ids([each.subject for each in alike]))
    if change.holder:
        verb = "holds" if change.type is ChangeType.ALLOCATED else "held"
        return f"{holder_text(change.holder)} {verb} {change.resource} {devices}"
    if change.type is ChangeType.TROUBLE:
        values = change.after or "no longer in trouble"
    elif change.type is ChangeType.NUMA:
        values = f"NUMA node {values}"
    return f"{change.resource} {devices}" + (f": {values}" if values else "")


def change_name(change: NodeChange) -> str:
    if change.finding:
        return f"{change.finding.code}={change.subject}"
    return change.subject if change.id is None else f"{change.resource}/{change.id}"


def comparison_document(comparison: Comparison) -> Json:
    def side(own: Side) -> Json:
        return {"node": own.node, "time": clock_time(own.taken), "versions": own.versions}

    changes = [
        {
            "type": each.type,
            "subject": each.subject,
            "resource": each.resource,
            "id": each.id,
            "before": each.before,
            "after": each.after,
            "holder": each.holder and documents.holder(each.holder),
            "finding": each.finding and documents.finding(each.finding),
        }
        for each in comparison.changes
    ]
    sides = {"a": side(comparison.before), "b": side(comparison.after)}
    return documents.document("SnapshotDiff", None, **sides, changes=changes, notCompared=comparison.not_compared)


def fleet_document(fleet: FleetComparison) -> Json:
    return documents.document(
        "FleetDiff",
        None,
        came=fleet.came,
        went=fleet.went,
        items=[comparison_document(each) for each in fleet.nodes.values() if each.changes or each.not_compared],
        unanswered=[documents.unanswered(node, error) for node, error in fleet.unanswered.items()],
    )
