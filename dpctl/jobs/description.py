"""All that is known of a job, with the conclusion."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum

from dpctl.fit.placement import Placement
from dpctl.fit.pod_status import status_findings
from dpctl.jobs.account import Account
from dpctl.jobs.death import Death, death_findings, death_of, is_down
from dpctl.jobs.job import Job
from dpctl.jobs.pace import compare_pods
from dpctl.jobs.waiting import waiting_findings
from dpctl.model.api import WholeCluster
from dpctl.model.cluster import NodeObject
from dpctl.model.findings import Finding, Severity, families_of
from dpctl.model.frozen import frozen
from dpctl.model.pod_status import Stage
from dpctl.model.runtime import ContainerLog


class JobState(StrEnum):
    PENDING = "Pending"
    STARTING = "Starting"
    RUNNING = "Running"
    FAILED = "Failed"
    SUCCEEDED = "Succeeded"


@frozen
class JobDescription:
    job: Job
    state: JobState
    # The gravest first, each followed by its consequences.
    findings: Sequence[Finding]
    # By pod.
    accounts: Mapping[str, Account]
    death: Death | None
    # That of the container which failed first.
    log: ContainerLog | None
    # Of the pods that have no node.
    placement: Placement | None
    # The names of what its running pods were compared on.
    compared: Sequence[str]

    @property
    def is_grave(self) -> bool:
        return any(each.severity is not Severity.INFO for each in self.findings)


def describe(
    job: Job,
    accounts: Mapping[str, Account],
    nodes: Mapping[str, NodeObject],
    log: ContainerLog | None,
    placement: Placement | None,
    cluster: WholeCluster,
    *,
    is_waiting: bool,
) -> JobDescription:
    odd, compared = compare_pods(job, accounts, nodes)
    own = [*death_findings(job, accounts, log), *(waiting_findings(job, placement, cluster) if is_waiting else ())]
    of_nodes = dict.fromkeys(each for account in accounts.values() for each in account.findings)
    # The job's own account comes first, as its nodes' may only repeat it.
    first = [each for each in own if each.severity is not Severity.INFO]
    rest = families_of(
        [*(each for each in own if each not in first), *_stuck(job), *_silent_nodes(job, nodes), *odd, *of_nodes]
    )
    rest.sort(key=lambda family: list(Severity).index(family[0].severity))
    findings = [*first, *(each for family in rest for each in family)]
    return JobDescription(job, _state(job, is_waiting), findings, accounts, death_of(job), log, placement, compared)


def _state(job: Job, is_waiting: bool) -> JobState:
    if job.has_succeeded:
        return JobState.SUCCEEDED
    if is_waiting:
        return JobState.PENDING
    if is_down(job):
        return JobState.FAILED
    return JobState.STARTING if job.at_stage(Stage.STARTING) else JobState.RUNNING


def _stuck(job: Job) -> Iterator[Finding]:
    for member in job.at_stage(Stage.STARTING, Stage.TERMINATING, Stage.RUNNING):
        if member.failure is None:
            found = status_findings(member.item, member.status, job.api, job.now)
            yield from (replace(each, message=each.message.replace(each.subject, member.where, 1)) for each in found)


def _silent_nodes(job: Job, nodes: Mapping[str, NodeObject]) -> Iterator[Finding]:
    """Their pods go on counting as Running, while the rest of the job waits for them."""
    for member in job.running:
        if (node := nodes.get(member.node or "")) and node.ready is None:
            message = f"{member.where} counts as running, but that node's kubelet has stopped reporting"
            yield job.finding(
                "node-not-ready", Severity.ERROR, message, "Run `dpctl doctor` on the node itself, if it is up."
            )
