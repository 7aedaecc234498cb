"""How the kubelet chooses devices for a container, once it has an affinity.

Devices on the same nodes are interchangeable, so they are kept in lots, and an arbitrary pick has as many outcomes
as there are ways to split it among the lots.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from dpctl.admission.masks import mask_of
from dpctl.model.devices import Device, Numa
from dpctl.model.frozen import frozen

Lots: TypeAlias = Mapping[Numa, tuple[str, ...]]


def lots_of(devices: Iterable[Device]) -> Lots:
    lots: dict[Numa, list[str]] = {}
    for device in devices:
        lots.setdefault(device.numa, []).append(device.id)
    return {numa: tuple(ids) for numa, ids in lots.items()}


def size_of(lots: Lots) -> int:
    return sum(map(len, lots.values()))


def ids_of(*groups: Lots) -> tuple[str, ...]:
    return tuple(device_id for lots in groups for ids in lots.values() for device_id in ids)


def joined(first: Lots, second: Lots) -> Lots:
    return {numa: first.get(numa, ()) + second.get(numa, ()) for numa in {**first, **second}}


def without(lots: Lots, gone: Lots) -> Lots:
    dropped = set(ids_of(gone))
    kept = {numa: tuple(i for i in ids if i not in dropped) if numa in gone else ids for numa, ids in lots.items()}
    return {numa: ids for numa, ids in kept.items() if ids}


@frozen
class Choice:
    """The kubelet's position just before it would ask the plugin."""

    size: int
    taken: Lots
    # Where the rest comes from, in order. Within a group the kubelet's pick is arbitrary.
    groups: tuple[Lots, ...] = ()
    # Whether a plugin that has a preference is asked for it.
    asks: bool = False

    @property
    def offer(self) -> tuple[str, ...]:
        return ids_of(self.taken, *self.groups)

    @property
    def forced(self) -> bool:
        """Whether no preference could change the pick."""
        return sum(map(size_of, (self.taken, *self.groups))) == self.size

    def preferring(self, preferred: Sequence[str]) -> "Choice":
        """A wrong preference is no error: unknown IDs are ignored, a short one is topped up, a long one cut down."""
        wanted, first = set(preferred), dict[Numa, tuple[str, ...]]()
        for group in self.groups:
            first |= {numa: own for numa, ids in group.items() if (own := tuple(i for i in ids if i in wanted))}
        return Choice(self.size, self.taken, (first, *(without(group, first) for group in self.groups)))

    def narrowed(self) -> tuple[Lots, Lots]:
        """The devices that are certain, and those among which the rest is arbitrary."""
        certain = self.taken
        for group in self.groups:
            if size_of(certain) + size_of(group) > self.size:
                return certain, group if size_of(certain) < self.size else {}
            certain = joined(certain, group)
        return certain, {}

    def picks(self) -> Iterator[Lots]:
        """One for each split among the lots. The first takes the earliest devices."""
        certain, open_lots = self.narrowed()
        return (joined(certain, part) for part in _splits(list(open_lots.items()), self.size - size_of(certain)))


def choose(free: Lots, size: int, affinity: int | None = None, reusable: Lots | None = None) -> Choice:
    """`free` and `reusable` together must hold at least `size` devices."""
    reusable = reusable or {}
    if size_of(reusable) >= size:
        return Choice(size, {}, (reusable,))
    if affinity is None:
        return Choice(size, reusable, (free,), asks=True)
    aligned = {numa: ids for numa, ids in free.items() if mask_of(numa or ()) & affinity}
    unaligned = {numa: ids for numa, ids in free.items() if numa not in aligned and max(numa or (-1,)) >= 0}
    unplaced = {numa: ids for numa, ids in free.items() if numa not in aligned and numa not in unaligned}
    spare = size_of(reusable) + size_of(aligned) - size
    if spare >= 0:
        return Choice(size, reusable, (aligned,), asks=spare > 0)
    return Choice(size, joined(reusable, aligned), (unaligned, unplaced), asks=True)


def _splits(lots: Sequence[tuple[Numa, tuple[str, ...]]], count: int) -> Iterator[Lots]:
    if count == 0:
        yield {}
        return
    for index, (numa, ids) in enumerate(lots):
        later = lots[index + 1 :]
        fewest = max(count - sum(len(others) for _, others in later), 1)
        for own in range(min(count, len(ids)), fewest - 1, -1):
            for rest in _splits(later, count - own):
                yield {numa: ids[:own], **rest}
        if count > sum(len(others) for _, others in later):
            return
