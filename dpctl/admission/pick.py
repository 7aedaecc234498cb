"""How the kubelet chooses devices for a container, once it has an affinity."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dpctl.model.devices import Device


@dataclass(frozen=True)
class Choice:
    """The kubelet's position just before it would ask the plugin."""

    size: int
    taken: tuple[str, ...]
    # Where the rest comes from, in order. Within a group the kubelet's pick is arbitrary.
    groups: tuple[tuple[str, ...], ...]

    @property
    def offer(self) -> tuple[str, ...]:
        """What GetPreferredAllocation is offered; empty if the plugin is not asked."""
        return (*self.taken, *(i for group in self.groups for i in group)) if self.groups else ()

    @property
    def forced(self) -> bool:
        return len(self.offer) in (0, self.size)

    def complete(self, preferred: Sequence[str] = ()) -> tuple[str, ...]:
        """The pick. A wrong preference is no error: unknown IDs are ignored and a short one is topped up."""
        offered = set(self.offer)
        order = dict.fromkeys([*self.taken, *(i for i in preferred if i in offered), *self.offer])
        return tuple(order)[: self.size]


def choose(free: Sequence[Device], size: int, affinity: Collection[int] | None = None) -> Choice:
    """`free` must hold at least `size` devices; ties go to the earlier ones."""
    if affinity is None:
        return Choice(size, (), (tuple(d.id for d in free),))
    aligned, unaligned, unplaced = [], [], []
    for device in free:
        nodes = [node for node in device.numa or () if node >= 0]
        if any(node in affinity for node in nodes):
            aligned.append(device.id)
        elif nodes:
            unaligned.append(device.id)
        else:
            unplaced.append(device.id)
    if len(aligned) > size:
        return Choice(size, (), (tuple(aligned),))
    if len(aligned) == size:
        return Choice(size, tuple(aligned), ())
    return Choice(size, tuple(aligned), (tuple(unaligned), tuple(unplaced)))
