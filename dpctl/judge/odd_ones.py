"""Finds the odd ones among like things: the devices of a node, the nodes of a fleet or the pods of a job."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple


class Trait(NamedTuple):
    """One thing that was read of one member. What was not read has no trait, and is never compared."""

    member: str
    # Equal among the members that should be alike.
    kind: Hashable
    name: str
    # Of a number, more is better. A text should be what most have.
    value: float | str
    # Without that, one peer that has more, or a text that is as common, is enough.
    needs_a_majority: bool = True
    # Whether this member is known to be right. The others are then compared with it alone, and more is odd too.
    is_model: bool = False


class Oddity(NamedTuple):
    trait: Trait
    # Those that it differs from, the best first, and what they have, the least first.
    peers: Sequence[str]
    theirs: Sequence[float | str]

    @property
    def own_text(self) -> str:
        return _text(self.trait.value)

    @property
    def their_text(self) -> str:
        return " to ".join(dict.fromkeys(map(_text, (self.theirs[0], self.theirs[-1]))))


def odd_ones(traits: Iterable[Trait]) -> Iterator[Oddity]:
    groups: dict[Hashable, dict[float | str, list[Trait]]] = defaultdict(lambda: defaultdict(list))
    for trait in traits:
        groups[trait.kind, trait.name][trait.value].append(trait)
    for by_value in groups.values():
        if models := [each for own in by_value.values() for each in own if each.is_model]:
            model = models[0]
            unlike = (each for value, own in by_value.items() if value != model.value for each in own)
            yield from (Oddity(each, [model.member], [model.value]) for each in unlike)
            continue
        count = sum(map(len, by_value.values()))
        usual = max(by_value, key=lambda value: len(by_value[value]))
        for value, own in by_value.items():
            if isinstance(value, str):
                is_usual = 2 * len(by_value[usual]) > count or not own[0].needs_a_majority
                theirs = [usual] if value != usual and is_usual else []
            else:
                theirs = sorted(each for each in by_value if not isinstance(each, str) and each > value)
            peers = [each.member for other in reversed(theirs) for each in by_value[other]]
            is_majority = 2 * len(peers) > count - 1
            yield from (
                Oddity(each, peers, theirs) for each in own if is_majority or (peers and not each.needs_a_majority)
            )


def _text(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:g}"
