"""How many of a workload's pods have a place, and why each node takes no more."""

from collections import Counter
from collections.abc import Iterator

from dpctl.fit.placement import Placement
from dpctl.fit.room import Why
from dpctl.model.ordering import natural
from dpctl.model.wording import plural, some
from dpctl.render.documents import Json
from dpctl.render.table import Column, Overflow, Table
from dpctl.render.text import span


def grouped_reasons(placement: Placement, *, with_taken: bool = True) -> dict[Why, list[str]]:
    """By reason, the nodes. Without `with_taken`, only those that got none of the pods."""
    taken = {name for own in placement.placed for name in own}
    nodes: dict[Why, list[str]] = {why: [] for why in Why}
    for name, reason in placement.reasons.items():
        if with_taken or name not in taken:
            nodes[reason.why].append(name)
    return {why: sorted(own, key=natural) for why, own in nodes.items() if own}


def reason_table(placement: Placement) -> Table:
    rows = []
    for why, nodes in grouped_reasons(placement, with_taken=False).items():
        details = Counter(placement.reasons[name].detail for name in nodes)
        detail = "; ".join(text for text, _ in details.most_common(2) if text) + ("; ..." if len(details) > 2 else "")
        rows.append([span(why), span(len(nodes)), span(some(nodes)), span(detail or "-")])
    return Table([Column("CANNOT"), Column("COUNT"), Column("NODES"), Column("DETAIL", Overflow.BELOW)], rows)


def counts_by_workload(placement: Placement) -> dict[str, tuple[int, int]]:
    """How many have a place, and how many are wanted."""
    placed, wanted = Counter[str](), Counter[str]()
    for pod, own in zip(placement.pods, placement.placed, strict=True):
        placed[pod.workload] += own.total()
        wanted[pod.workload] += pod.replicas
    return {name: (placed[name], count) for name, count in wanted.items()}


def placement_sentences(placement: Placement) -> Iterator[str]:
    counts = counts_by_workload(placement)
    for name, (placed, wanted) in counts.items():
        beside = " beside the others" if len(counts) > 1 else ""
        share = f"{placed} of {plural(wanted, 'pod')}"
        yield f"{name}: {f'at most {share} may' if placement.doubts else f'{share} would'} fit{beside}."
    if placement.short and (reasons := grouped_reasons(placement)):
        groups = ", ".join(f"{len(nodes)} {why}" for why, nodes in reasons.items())
        yield f"The nodes take no more of {placement.short[0].label}: {groups}."
    if placement.doubts:
        yield f"That is not certain: {'; '.join(placement.doubts[:3])}."


def placement_document(placement: Placement) -> Json:
    return {
        "wanted": placement.wanted,
        "fit": placement.fitting,
        "doubts": placement.doubts,
        "pods": [
            {
                "name": pod.name,
                "namespace": pod.namespace,
                "kind": pod.kind,
                "wanted": pod.replicas,
                "fit": own.total(),
                "nodes": own,
            }
            for pod, own in zip(placement.pods, placement.placed, strict=True)
        ],
        "noRoom": [
            {"node": name, "why": each.why, "detail": each.detail or None} for name, each in placement.reasons.items()
        ],
    }
