"""Places many pods on many nodes, subtracting as it goes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

from dpctl.admission.claims.undecided import Undecided
from dpctl.admission.general import general_requests
from dpctl.fit.cluster_rules import as_created, lasting_obstacles
from dpctl.fit.neighbours import Neighbours, as_resident, neighbours_of
from dpctl.fit.room import NoRoom, Room, Why
from dpctl.fit.volumes import is_for_one_node
from dpctl.model.api import ApiKind, WholeCluster
from dpctl.model.claim_spec import CLAIM
from dpctl.model.fit import MOST_COPIES
from dpctl.model.podspec import PodSpec, is_extended

# Where the order of the nodes matters: the most orders to try, and about how many looks at a node all may take.
_MOST_ORDERS, _MOST_LOOKS = 24, 300_000


class Placement(NamedTuple):
    # As the API server would make them. Their `replicas` are wanted.
    pods: Sequence[PodSpec]
    # For each of those, how many go to each node.
    placed: Sequence[Counter[str]]
    # By node: what is left, and why it takes no more of the first pod that is short.
    rooms: Mapping[str, Room]
    reasons: Mapping[str, NoRoom]
    # Why the scheduler may place another number.
    doubts: Sequence[str] = ()

    @property
    def wanted(self) -> int:
        return sum(each.replicas for each in self.pods)

    @property
    def fitting(self) -> int:
        return sum(each.total() for each in self.placed)

    @property
    def is_sure(self) -> bool:
        return self.fitting == self.wanted and not self.doubts

    @property
    def short(self) -> tuple[PodSpec, int] | None:
        """The pod that `reasons` are about, and how many of it have no place."""
        missing = ((pod, pod.replicas - own.total()) for pod, own in zip(self.pods, self.placed, strict=True))
        return next(((pod, count) for pod, count in missing if count), None)


def place(pods: Sequence[PodSpec], rooms: Sequence[Room], cluster: WholeCluster) -> Placement:
    """The best that was found. The pods that ask for most go first, as they are the hardest to fit."""
    pods = sorted((as_created(each, cluster) for each in pods), key=_size, reverse=True)
    placer = _Placer(pods, rooms, cluster)
    tries = [placer.run(order, spreads=number % 2 == 1) for number, order in enumerate(_orders(pods, rooms))]
    best = max(tries, key=lambda each: each.fitting)
    doubts = list(_doubts(best, cluster))
    if (worst := min(each.fitting for each in tries)) < best.fitting:
        doubts.append(f"it depends on where the scheduler puts the first ones, and may be only {worst}")
    return best._replace(doubts=tuple(dict.fromkeys(doubts)))


def copies_on(room: Room, pod: PodSpec, cluster: WholeCluster) -> int | None:
    """Up to MOST_COPIES, or as many as are wanted. None if that is not sure."""
    if pod.scheduling.minds_other_pods and room.node is None:
        return None
    placement = place([replace(pod, replicas=max(MOST_COPIES, pod.replicas))], [room], cluster)
    is_unknown = any(each.why is Why.UNKNOWN for each in placement.reasons.values())
    return None if placement.doubts or is_unknown else placement.fitting


def _size(pod: PodSpec) -> tuple[int, int]:
    requests = general_requests(pod)
    return len(pod.claims) + sum(count for name, count in requests.items() if is_extended(name)), requests.get("cpu", 0)


def _orders(pods: Sequence[PodSpec], rooms: Sequence[Room]) -> Iterator[Sequence[Room]]:
    """One is enough, unless the pods mind each other in ways that can lead to a dead end."""
    yield rooms
    rules = [rule for each in pods for rule in (*each.scheduling.anti_affinity, *each.scheduling.spread)]
    if len(rooms) > 1 and (len(rules) > 1 or any(each.scheduling.affinity for each in pods)):
        random, looks = Random(0), len(rooms) * max(sum(each.replicas for each in pods), 1)
        for _ in range(min(_MOST_ORDERS, max(_MOST_LOOKS // looks, 2))):
            yield random.sample(rooms, len(rooms))


def _doubts(placement: Placement, cluster: WholeCluster) -> Iterator[str]:
    for pod, nodes in zip(placement.pods, placement.placed, strict=True):
        for room in (placement.rooms[name] for name in nodes):
            found = lasting_obstacles(pod, room.node, cluster) if room.node else ()
            yield from (each.cause for each in found if isinstance(each, Undecided))
            if room.doubt and pod.replicas > 1:
                yield room.doubt
        if pod.replicas > 1 and nodes and any(each.kind == CLAIM for each in pod.claims):
            yield "its copies share one claim, and must all go where that is allocated"
        if nodes.total() > 1 and is_for_one_node(pod, cluster):
            yield "its copies share a volume that only one node or pod can have"


class _Placer:
    """What a room is after one more pod is worked out once, however many orders are tried."""

    def __init__(self, pods: Sequence[PodSpec], rooms: Sequence[Room], cluster: WholeCluster) -> None:
        self._pods, self._cluster = pods, cluster
        self._kept = [{room.name: room.kept_from(pod, cluster) for room in rooms} for pod in pods]
        self._after: dict[tuple[int, int], Room | NoRoom] = {}

    def run(self, order: Sequence[Room], *, spreads: bool) -> Placement:
        """It fills one node after another, or if it `spreads` takes them in turn."""
        rooms, placed = {each.name: each for each in order}, [Counter[str]() for _ in self._pods]
        neighbours = [self._neighbours_of(pod) for pod in self._pods]
        open_to = [[name for name in rooms if kept[name] is None] for kept in self._kept]
        is_stuck = False
        while not is_stuck:  # one pod may wait for another that it must be near
            is_stuck = True
            for index, pod in enumerate(self._pods):
                while placed[index].total() < pod.replicas and (
                    name := self._choose(index, open_to[index], rooms, neighbours)
                ):
                    placed[index][name] += 1
                    is_stuck = False
                    if spreads:
                        open_to[index].sort(key=lambda each: each == name)
        placement = Placement(self._pods, placed, rooms, {})
        if placement.short is None:
            return placement
        index = self._pods.index(placement.short[0])
        reasons = {
            name: self._kept[index][name] or self._next(index, room, neighbours[index]) for name, room in rooms.items()
        }
        return placement._replace(reasons={name: each for name, each in reasons.items() if isinstance(each, NoRoom)})

    def _neighbours_of(self, pod: PodSpec) -> Neighbours | None:
        is_known = self._cluster.api.why_not(ApiKind.NODES, ApiKind.PODS) is None
        return neighbours_of(pod, self._cluster).copy() if is_known else None

    def _choose(
        self, index: int, names: list[str], rooms: dict[str, Room], neighbours: Sequence[Neighbours | None]
    ) -> str | None:
        """Puts one pod on the first node that takes it. Those that are full leave `names` for good."""
        for name in names.copy():
            after = self._next(index, rooms[name], neighbours[index])
            if isinstance(after, Room):
                rooms[name] = after
                for each in neighbours:
                    if each and after.node:
                        each.count(as_resident(self._pods[index]), after.node)
                return name
            if after.why is not Why.OTHER_PODS:
                names.remove(name)
        return None

    def _next(self, index: int, room: Room, neighbours: Neighbours | None) -> Room | NoRoom:
        if (index, id(room)) not in self._after:
            self._after[index, id(room)] = room.after(self._pods[index])
        after = self._after[index, id(room)]
        if (
            isinstance(after, Room)
            and neighbours
            and room.node
            and (refusal := next(neighbours.refusals(room.node), None))
        ):
            return NoRoom(Why.OTHER_PODS, refusal.message.replace("node(s)", "it"))
        return after
