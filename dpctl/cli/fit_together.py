"""`fit` over several nodes: once all have answered, the pods are placed together."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

from dpctl.cli.report import Conclusion
from dpctl.errors import InvalidRequest
from dpctl.fit.placement import Placement, place
from dpctl.fit.room import Room
from dpctl.model.api import WholeCluster
from dpctl.model.fit import Fit, Verdict
from dpctl.model.ordering import natural
from dpctl.model.podspec import PodSpec
from dpctl.model.wording import some
from dpctl.render.fit import admitted_on
from dpctl.render.placement import placement_document, placement_sentences
from dpctl.workload.job_kinds import JOB_KINDS

_RUN_AT_ONCE = {"Pod", "ReplicaSet", *(each.kind for each in JOB_KINDS)}


def with_replicas(pods: Sequence[PodSpec], count: int) -> list[PodSpec]:
    """Of a job with several kinds of pod, the count is that of its workers: the last of the most numerous."""
    if len(workloads := dict.fromkeys(each.workload for each in pods)) > 1:
        raise InvalidRequest(f"--replicas could mean {some(workloads)}", "Give a file with one workload.")
    workers = max(reversed(pods), key=lambda each: each.replicas)
    return [replace(each, replicas=count) if each is workers else each for each in pods]


class Together:
    def __init__(self, pods: Sequence[PodSpec], nodes: int) -> None:
        self._pods, self._nodes = pods, nodes
        self._rooms: list[Room] = []
        self._cluster = WholeCluster()
        # By a pod's label, on how many nodes it has each outlook.
        self._outlooks = Counter[tuple[str, Verdict]]()
        self._is_partly_unread = False
        self._rejecting: list[str] = []

    def add(self, fit: Fit, room: Room, cluster: WholeCluster) -> None:
        self._rooms.append(room)
        self._cluster = cluster
        if any(each.refused_by == "kubelet" for each in fit.pods):
            self._rejecting.append(room.name)
        self._outlooks.update({(each.pod.label, each.outlook) for each in fit.pods})
        self._is_partly_unread |= any(each.unread for each in fit.pods)

    def conclude(self, _: Counter[Hashable], answered: int) -> Conclusion:
        sentences = []
        for label in dict.fromkeys(each.label for each in self._pods):
            counts = (self._outlooks[label, verdict] for verdict in (Verdict.ADMIT, Verdict.DEPENDS))
            sentences.append(f"{label} {admitted_on(next(counts), next(counts), answered)}.")
        placements = self._placements()
        for placement in (each for each in placements if each.wanted > 1):
            sentences += placement_sentences(placement)
        if self._rejecting:
            sentences.append(
                f"The scheduler may also send pods to {some(self._rejecting)}, whose kubelet would reject them."
            )
        # A node that did not answer, or not in full, might have taken the rest.
        is_known = answered == self._nodes and not self._is_partly_unread
        falls_short = any(each.fitting < each.wanted and is_known for each in placements)
        is_doubtful = any(each.doubts for each in placements)
        return Conclusion(
            sentences, falls_short or is_doubtful, {"placements": list(map(placement_document, placements))}
        )

    def _placements(self) -> list[Placement]:
        """The steps of a workflow, and a DaemonSet's pod, are each placed alone."""
        rooms = sorted(self._rooms, key=lambda each: natural(each.name))
        together = [each for each in self._pods if each.kind in _RUN_AT_ONCE]
        groups = [together, *([each] for each in self._pods if each.kind not in _RUN_AT_ONCE)]
        # One that is scaled to nothing is asked about for the day that it is not.
        groups = [
            own if any(each.replicas for each in own) else [replace(each, replicas=1) for each in own] for own in groups
        ]
        return [place(group, rooms, self._cluster) for group in groups if group]
