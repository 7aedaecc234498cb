"""Finds a job in the cluster, with its pods, its warnings and what a queue says of it."""

import contextlib
import re
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from dpctl.deadlines import all_of
from dpctl.errors import MAX_BYTES, DpctlError, InvalidRequest, NotFound
from dpctl.fleet.cluster import Cluster
from dpctl.fleet.daemonset import check_namespace
from dpctl.jobs.death import Death
from dpctl.jobs.job import Job
from dpctl.model.api import POD_GROUP, ApiKind, ApiObject, ApiObjects, at, label_of, name_of
from dpctl.model.podspec import PodSpec
from dpctl.model.runtime import ContainerLog
from dpctl.model.wording import listed, some
from dpctl.subjects.api.read.server import NO_SUCH_KIND
from dpctl.subjects.containers.pod_log import MOST_LINES, container_log
from dpctl.text.api_objects import trimmed, trimmed_job
from dpctl.workload.from_api import cursor_on
from dpctl.workload.job_kinds import JOB_KINDS, JobKind
from dpctl.workload.pods import pods_of_object

_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")
_KUEUE = "kueue.x-k8s.io/"


class _Match(NamedTuple):
    kind: JobKind
    item: ApiObject
    templates: Sequence[PodSpec] = ()

    @property
    def text(self) -> str:
        return f"{self.kind.prefix}/{name_of(self.item)} -n {at(self.item, 'metadata.namespace')}"


async def find_job(cluster: Cluster, given: str, namespace: str | None) -> tuple[Job, list[DpctlError]]:
    """`given` is NAME, KIND/NAME or NAMESPACE/NAME. The errors are those of what could not be listed about it."""
    prefix, _, name = given.strip().rpartition("/")
    kinds = [each for each in JOB_KINDS if prefix and each.is_called(prefix)]
    if prefix and not kinds:
        if namespace not in (None, prefix):
            raise InvalidRequest(
                f"dpctl knows no kind of job {prefix}", f"It knows {listed([each.prefix for each in JOB_KINDS])}."
            )
        namespace = prefix
    if not _NAME.fullmatch(name):
        raise InvalidRequest(f"{given!r} is not a job's name", "Give NAME, or KIND/NAME.")
    if namespace:
        check_namespace(namespace)
    match, gaps = await _only_match(cluster, kinds or JOB_KINDS, name, namespace)
    where = f"--namespace={at(match.item, 'metadata.namespace')}"
    selector = _selector(match)
    pods = (
        await cluster.get("pods", partial(trimmed, ApiKind.PODS), where, f"--selector={selector}") if selector else []
    )
    objects = {ApiKind.PODS.value: tuple(pods)}
    job = Job(match.kind, match.item, match.templates, ApiObjects(objects), (), time.time())
    if job.has_succeeded or not (job.lacks or job.is_suspended or len(job.running) < len(pods)):
        return job, gaps
    try:
        events = await cluster.get("events", partial(trimmed, ApiKind.EVENTS), where, "--field-selector=type=Warning")
        objects = {**objects, ApiKind.EVENTS.value: tuple(events)}
    except DpctlError as error:
        gaps.append(error)
    queued = await _queued(cluster, job, where, gaps)
    return Job(match.kind, match.item, match.templates, ApiObjects(objects), queued, job.now), gaps


async def _only_match(
    cluster: Cluster, kinds: Sequence[JobKind], name: str, namespace: str | None
) -> tuple[_Match, list[DpctlError]]:
    where = f"--namespace={namespace}" if namespace else "--all-namespaces"
    refused: dict[JobKind, DpctlError] = {}

    async def search(kind: JobKind) -> list[_Match]:
        try:
            return await cluster.get(
                kind.resource, partial(_match, kind), where, f"--field-selector=metadata.name={name}"
            )
        except DpctlError as error:
            if "forbidden" in error.cause:
                refused[kind] = error
            elif NO_SUCH_KIND not in error.cause:
                raise
        return []

    # The first alone, so that a login plugin asks only once.
    found = [await search(kinds[0]), *await all_of(*map(search, kinds[1:]))]
    matches = [each for own in found for each in own if name_of(each.item) == name]
    uids = {at(each.item, "metadata.uid") for each in matches}
    outer = [
        each
        for each in matches
        if uids.isdisjoint(owner.get("uid") for owner in at(each.item, "metadata.ownerReferences", ()))
    ]
    if len(outer) > 1:
        raise InvalidRequest(f"{name} could mean {some(each.text for each in outer)}", "Give one of those.")
    if outer:
        # A TrainJob's pods are those of the JobSet that it has made from its runtime.
        made = (each.templates for each in matches if each.kind.kind == "JobSet")
        return outer[0]._replace(templates=next(made, outer[0].templates)), []
    if not refused:
        place = f"the namespace {namespace}" if namespace else "the cluster"
        known = listed(list(dict.fromkeys(each.kind for each in kinds)))
        raise NotFound(
            f"{place} has no job {name}",
            f"dpctl has looked for {known}. For a pod, use `dpctl describe pod {name} --all-nodes`.",
        )
    return await _by_its_pods(cluster, name, where, refused)


def _match(kind: JobKind, item: Any) -> _Match:
    # Ray's submitter is no pod of its cluster.
    templates = [
        each
        for each in pods_of_object(cursor_on({**item, "kind": kind.kind}))
        if "submitter" not in each.name.partition("/")[2]
    ]
    return _Match(kind, trimmed_job(item), templates)


async def _by_its_pods(
    cluster: Cluster, name: str, where: str, refused: dict[JobKind, DpctlError]
) -> tuple[_Match, list[DpctlError]]:
    """For a user who may list pods and no more. The outer kinds go first, as their pods have a Job's labels too."""
    for kind in (each for each in reversed(JOB_KINDS) if each in refused and each.name_labels):
        with contextlib.suppress(DpctlError):
            pods = await cluster.get(
                "pods", partial(trimmed, ApiKind.PODS), where, f"--selector={kind.name_labels[0]}={name}"
            )
            if len(namespaces := {at(each, "metadata.namespace") for each in pods}) == 1:
                return _Match(kind, {"metadata": {"name": name, "namespace": namespaces.pop()}}), [refused[kind]]
    first, *others = (refused[each] for each in JOB_KINDS if each in refused)
    more = f", nor {len(others)} more kinds" if others else ""
    hint = " With -n, the right in that namespace is enough." if where == "--all-namespaces" else ""
    raise DpctlError(f"no job {name} was found, but dpctl {first.cause}{more}", first.next_step + hint)


def _selector(match: _Match) -> str:
    item = match.item
    labels = at(item, "spec.selector.matchLabels", {}) or at(item, "spec.clusterSelector", {})
    terms = [f"{key}={value}" for key, value in labels.items()]
    for each in at(item, "spec.selector.matchExpressions", ()):
        key, operator, values = each.get("key"), each.get("operator", ""), ",".join(each.get("values", ()))
        terms.append({"Exists": key, "DoesNotExist": f"!{key}"}.get(operator) or f"{key} {operator.lower()} ({values})")
    name = at(item, "status.rayClusterName") or name_of(item)
    return ",".join(terms or [f"{key}={name}" for key in match.kind.name_labels[:1]])


async def _queued(cluster: Cluster, job: Job, where: str, gaps: list[DpctlError]) -> list[tuple[str, ApiObject]]:
    uid, found = at(job.item, "metadata.uid"), []
    groups = {at(each.item, "metadata.annotations", {}).get(POD_GROUP) for each in job.members} - {None}
    uses_volcano = job.kind.prefix == "vcjob" or any(each.scheduling.scheduler == "volcano" for each in job.templates)
    try:
        if uid and (job.is_suspended or f"{_KUEUE}queue-name" in at(job.item, "metadata.labels", {})):
            workloads = await cluster.get(
                "workloads.kueue.x-k8s.io", trimmed_job, where, f"--selector={_KUEUE}job-uid={uid}"
            )
            found += [("Kueue", each) for each in workloads]
        if groups or uses_volcano:
            for each in await cluster.get("podgroups.scheduling.volcano.sh", trimmed_job, where):
                if name_of(each) in groups or {"uid": uid} in at(each, "metadata.ownerReferences", ()):
                    found.append(("Volcano", each))
    except DpctlError as error:
        if NO_SUCH_KIND not in error.cause:
            gaps.append(error)
    return found


async def log_by_the_api(cluster: Cluster, death: Death) -> ContainerLog | None:
    """For when its node did not give it."""
    if death.failure.container is None:
        return None
    namespace, _, name = label_of(death.first.item).partition("/")
    words = [
        "logs",
        f"--namespace={namespace}",
        name,
        f"--container={death.failure.container}",
        f"--tail={20 * MOST_LINES}",
    ]
    with contextlib.suppress(DpctlError):
        reply = await cluster.kubectl.run(*words, *(["--previous"] if death.failure.is_past else []), limit=MAX_BYTES)
        # As the runtime would have written it.
        return container_log(b"".join(b"- stdout F " + line + b"\n" for line in reply.data.splitlines()))
    return None
