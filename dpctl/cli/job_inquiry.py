"""Gathers what `describe job` goes by: the API server's objects, and then the accounts of the nodes that matter."""

from collections.abc import Awaitable, Sequence
from dataclasses import replace
from typing import NamedTuple

from dpctl.actions.diagnose import settled_diagnosis
from dpctl.actions.fit import predict_with_room
from dpctl.capture import Capture
from dpctl.cli.options import Invocation, Remote
from dpctl.cli.reach import ask_each, cluster_of, reach
from dpctl.cli.running import until_signalled
from dpctl.errors import DpctlError
from dpctl.fit.cluster_rules import as_created, kinds_for
from dpctl.fit.placement import place
from dpctl.fit.room import Room
from dpctl.fleet.find_job import find_job, log_by_the_api
from dpctl.fleet.gather import Fleet, NodeOutcome, NodeSnapshot
from dpctl.fleet.objects import read_node
from dpctl.jobs.account import Account, account_of
from dpctl.jobs.death import death_of
from dpctl.jobs.description import JobDescription, describe
from dpctl.jobs.job import Job, Member
from dpctl.jobs.waiting import waiting_pods
from dpctl.model.api import ApiKind, ApiObject, ApiRequest, WholeCluster, name_of
from dpctl.model.cluster import NodeObject
from dpctl.model.ordering import natural
from dpctl.model.podspec import PodSpec, is_extended
from dpctl.settings import Settings
from dpctl.subjects.api.read.server import KubectlServer
from dpctl.subjects.api.refusals import advice_on
from dpctl.subjects.api.requests import DRA_DEVICES, has_dra, node_object
from dpctl.subjects.containers.sources import OWN_LOGS

# kubectl asks for each named node by itself, so for more it is quicker to list all.
_MOST_NAMED = 16


class _NodeAnswer(NamedTuple):
    accounts: dict[str, Account]
    room: Room | None


class Inquiry:
    """`gaps` are what could not be listed, and `unread` the nodes that gave no account. Neither ends the inquiry."""

    def __init__(self, invocation: Invocation) -> None:
        self._invocation, self._cluster = invocation, cluster_of(invocation)
        self.gaps: list[DpctlError] = []
        self.unread: list[NodeOutcome[_NodeAnswer]] = []
        self._server = KubectlServer(self._cluster.kubectl)
        self._whole = WholeCluster()

    def describe(self, name: str, namespace: str | None) -> JobDescription:
        job, self.gaps = until_signalled(find_job(self._cluster, name, namespace))
        waiting, death = waiting_pods(job), death_of(job)
        members: dict[str, list[Member]] = {}
        # The pod that failed first comes first on its node, as only that one's log is read there.
        for member in sorted(job.members, key=lambda each: not (death and each is death.first)):
            if member.node and not job.has_succeeded:
                members.setdefault(member.node, []).append(member)
        listed = until_signalled(self._nodes(list(members), every_one=bool(waiting)))
        rooms = until_signalled(self._rooms(waiting, listed)) if waiting else {}
        candidates = {node for node, room in rooms.items() if any(self._takes(room, pod) for pod in waiting)}
        asked = [each for each in listed if name_of(each) in members or name_of(each) in candidates]
        answers = self._ask(job, asked, members, dict.fromkeys(candidates, waiting))
        for node in members.keys() - map(name_of, listed):
            cause = "its Node could not be listed" if self.gaps else "the cluster no longer has that node"
            self.unread.append(NodeOutcome(node, error=DpctlError(cause)))
        accounts = {pod: account for each in answers.values() for pod, account in each.accounts.items()}
        rooms |= {node: each.room for node, each in answers.items() if each.room}
        log = None
        if death:
            log = (
                accounts[death.first.name].logs.get(death.failure.container or "")
                if death.first.name in accounts
                else None
            )
            log = log or until_signalled(log_by_the_api(self._cluster, death))
        placement = place(waiting, list(rooms.values()), self._whole) if rooms else None
        nodes = {name_of(each): node_object(each) for each in asked}
        return describe(
            job,
            accounts,
            nodes,
            log,
            placement,
            self._whole,
            is_waiting=bool(waiting) or (job.is_suspended and not job.why_failed),
        )

    async def _nodes(self, names: Sequence[str], *, every_one: bool) -> list[ApiObject]:
        if not (names or every_one):
            return []
        which = [] if every_one or len(names) > _MOST_NAMED else ["--ignore-not-found", "--", *names]
        try:
            listed = await self._cluster.get("nodes", read_node, *which)
        except DpctlError as error:
            self.gaps.append(error)
            return []
        self._server = KubectlServer(self._cluster.kubectl, known_nodes=listed)
        return sorted(listed, key=lambda each: natural(name_of(each)))

    async def _rooms(self, pods: Sequence[PodSpec], listed: Sequence[ApiObject]) -> dict[str, Room]:
        """By the API server alone. Empty without the other pods."""
        nodes, kinds = list(map(node_object, listed)), {ApiKind.PODS}
        names = {name for pod in pods for name in pod.resource_names if is_extended(name)}
        if any(pod.claims for pod in pods) or any(all(name not in node.capacity for node in nodes) for name in names):
            kinds |= {*DRA_DEVICES, ApiKind.CLASSES, ApiKind.TEMPLATES}
        rooms = {}
        for node in nodes:
            api = await self._server.objects_for(node.name, ApiRequest(frozenset(kinds)))
            if why := api.why_not(ApiKind.PODS):
                self.gaps.append(DpctlError(why, advice_on(why) or "Get `kubectl get pods -A` to work."))
                return {}
            rooms[node.name] = Room.by_the_api(node, api)
        self._whole = await self._server.whole(kinds_for(pods)) if nodes else self._whole
        return rooms

    def _takes(self, room: Room, pod: PodSpec) -> bool:
        pod = as_created(pod, self._whole)
        return room.kept_from(pod, self._whole) is None and isinstance(room.after(pod), Room)

    def _ask(
        self, job: Job, nodes: Sequence[ApiObject], members: dict[str, list[Member]], waiting: dict[str, list[PodSpec]]
    ) -> dict[str, _NodeAnswer]:
        async def ask(settings: Settings) -> _NodeAnswer:
            node, accounts, room = settings.node_name or "", {}, None
            if own := members.get(node):
                seen, (state, diagnosis) = await settled_diagnosis(settings, api=_for_members, more=[OWN_LOGS])
                accounts = {
                    each.name: account_of(each, seen, state, diagnosis, spans_nodes=len(members) > 1) for each in own
                }
                accounts[own[0].name] = accounts[own[0].name]._replace(logs=seen[OWN_LOGS].value or {})
            if node in waiting:
                _, _, room, _ = await predict_with_room(waiting[node], settings)
            return _NodeAnswer(accounts, room)

        if not nodes:
            return {}
        try:
            fleet = _with_logs(replace(self._reach(nodes), api_server=self._server), job, members)
            outcomes = ask_each(self._invocation, fleet, ask, None)
            outcomes += [NodeOutcome(each, error=DpctlError("it is no Linux machine")) for each in fleet.left_out]
        except DpctlError as error:
            outcomes = [NodeOutcome(name_of(each), error=error) for each in nodes]
        self.unread += [each for each in outcomes if each.error]
        return {each.node: each.answer for each in outcomes if each.answer}

    def _reach(self, nodes: Sequence[ApiObject]) -> Fleet:
        if self._invocation.scenario:
            from dpctl.fleet.demo_jobs import demo_jobs

            return demo_jobs().fleet_of(nodes)
        return until_signalled(reach(self._cluster, self._invocation.remote or Remote(), nodes, are_named=True))


def _for_members(capture: Capture) -> ApiRequest:
    """The job's pods are known already, and the cluster's are too many to list for a job that runs."""
    return ApiRequest(frozenset({ApiKind.NODES, *(DRA_DEVICES if has_dra(capture) else ())}))


def _with_logs(fleet: Fleet, job: Job, members: dict[str, list[Member]]) -> Fleet:
    """Each node sends the last lines of its first pod, if that has failed."""

    def take(node: NodeObject, settings: Settings, resources: Sequence[str]) -> Awaitable[NodeSnapshot]:
        failed = [each.name for each in members.get(node.name, ())[:1] if each.failure]
        return fleet.take(node, replace(settings, log_of=f"{failed[0]} {job.namespace}" if failed else None), resources)

    return replace(fleet, take=take)
