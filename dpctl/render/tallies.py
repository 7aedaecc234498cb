"""The summary of `list` in a terminal, for a node and for a fleet."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dpctl.model.wording import listed, plural
from dpctl.node.tally import Tally
from dpctl.render.table import Column, Table
from dpctl.render.text import BAD, span


class NodeTally(NamedTuple):
    tallies: tuple[Tally, ...]
    # Why it takes no new pod, such as "cordoned".
    closed: str | None

    @property
    def is_whole(self) -> bool:
        return (
            not self.closed and any(each.total for each in self.tallies) and not any(each.bad for each in self.tallies)
        )

    @property
    def gist(self) -> tuple[str, ...]:
        """Without what is held, in which like nodes differ from minute to minute."""
        totals = [f"{each.total} {each.resource}" for each in self.tallies] or ["no devices"]
        bad = (f"{each.bad} bad {each.resource}" for each in self.tallies if each.bad)
        return (*totals, *bad, *filter(None, [self.closed]))


def tally_table(tallies: Sequence[Tally]) -> Table:
    counts = ["total", "held", "free", "bad", *(["unsure"] if any(each.unsure for each in tallies) else [])]
    rows = [
        [
            span(each.resource),
            *(span(getattr(each, name), BAD if name == "bad" and each.bad else "") for name in counts),
        ]
        for each in tallies
    ]
    return Table([Column(title.upper()) for title in ("resource", *counts)], rows)


def overlaps(tallies: Sequence[Tally]) -> Iterator[str]:
    for each in tallies:
        if count := each.bad_and_held:
            yield f"{count} bad {each.resource} {'is' if count == 1 else 'are'} held too, and counted only as bad."
    if any(each.unsure for each in tallies):
        yield "UNSURE are those of which nothing tells whether they are free."


def summed(nodes: Iterable[NodeTally]) -> list[Tally]:
    by_resource: dict[str, list[Tally]] = {}
    for tally in (tally for node in nodes for tally in node.tallies):
        by_resource.setdefault(tally.resource, []).append(tally)
    return [Tally(name, *map(sum, zip(*(each[1:] for each in own), strict=True))) for name, own in by_resource.items()]


def usable_nodes(nodes: Sequence[NodeTally]) -> Iterator[str]:
    having = [each for each in nodes if any(tally.total for tally in each.tallies)]
    whole = [each for each in having if each.is_whole]
    idle = sum(all(tally.free == tally.total for tally in each.tallies) for each in whole)
    yield (
        f"{len(whole)} of {plural(len(having), 'node')} with devices {'is' if len(whole) == 1 else 'are'} usable "
        "whole: "
        f"open to pods, with no bad device. {idle} of those {'has' if idle == 1 else 'have'} every device free."
    )
    yield "Their drivers and runtimes are for doctor to check."
    if closed := [
        f"{each.free} {each.resource}" for each in summed(each for each in nodes if each.closed) if each.free
    ]:
        yield f"Free, but on nodes that take no new pod: {listed(closed)}."
