"""The kinds of object that make several pods: how many of each, and how their pods are labelled."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from dpctl.text.tree import Map

_BATCH, _JOBSET, _KUBEFLOW = "batch.kubernetes.io/", "jobset.sigs.k8s.io/", "training.kubeflow.org/"
_LWS = "leaderworkerset.sigs.k8s.io/"
# Stands for a value that a controller has yet to make up, and that no pod of the cluster has.
_NEW = "<new>"


class JobKind(NamedTuple):
    kind: str
    # As kubectl names it, with its group.
    resource: str
    # The labels that have its name on each of its pods. Without any, it has a selector.
    name_labels: tuple[str, ...]
    # The labels whose values its controller makes up.
    made_up_labels: tuple[str, ...] = ()
    short_name: str = ""
    # Whether its pods work together, so that the slowest sets the pace.
    is_gang: bool = True
    # Whether it makes its pods through other objects, whose names start with its own.
    has_children: bool = False

    @property
    def prefix(self) -> str:
        """What KIND/NAME takes for it."""
        return "vcjob" if self.short_name == "vcjob" else self.kind.lower()

    def is_called(self, word: str) -> bool:
        plural, _, group = self.resource.partition(".")
        return word.lower() in (self.prefix, self.short_name, self.resource, f"{self.kind.lower()}.{group}") or (
            word.lower() == plural and self.prefix == self.kind.lower()
        )

    def labels_for(self, name: str) -> dict[str, str]:
        return dict.fromkeys(self.name_labels, name) | dict.fromkeys(self.made_up_labels, f"{_NEW}{name}")


JOB_KINDS = (
    JobKind("Job", "jobs.batch", (f"{_BATCH}job-name", "job-name"), (f"{_BATCH}controller-uid", "controller-uid")),
    JobKind("JobSet", "jobsets.jobset.x-k8s.io", (f"{_JOBSET}jobset-name",), has_children=True),
    JobKind("PyTorchJob", "pytorchjobs.kubeflow.org", (f"{_KUBEFLOW}job-name",)),
    JobKind("TrainJob", "trainjobs.trainer.kubeflow.org", (f"{_JOBSET}jobset-name",), has_children=True),
    JobKind("MPIJob", "mpijobs.kubeflow.org", (f"{_KUBEFLOW}job-name",)),
    JobKind("RayJob", "rayjobs.ray.io", ("ray.io/cluster",), has_children=True),
    JobKind("RayCluster", "rayclusters.ray.io", ("ray.io/cluster",)),
    JobKind(
        "LeaderWorkerSet", "leaderworkersets.leaderworkerset.x-k8s.io", (f"{_LWS}name",), (), "lws", has_children=True
    ),
    JobKind("Job", "jobs.batch.volcano.sh", ("volcano.sh/job-name",), (), "vcjob"),
    JobKind("Deployment", "deployments.apps", (), ("pod-template-hash",), "deploy", is_gang=False, has_children=True),
    JobKind("StatefulSet", "statefulsets.apps", (), ("controller-revision-hash",), "sts", is_gang=False),
)
# The labels that tell the pods of one job apart in what they do.
_ROLE_LABELS = (f"{_JOBSET}replicatedjob-name", f"{_KUBEFLOW}replica-type", "ray.io/group", "volcano.sh/task-spec")


def job_kind(kind: str, api_version: str) -> JobKind | None:
    """Volcano's is called Job too. A manifest that lacks its apiVersion goes by its kind alone."""
    group = api_version.rpartition("/")[0]
    return next(
        (each for each in JOB_KINDS if each.kind == kind and group in ("", each.resource.partition(".")[2])), None
    )


def role_of(labels: Mapping[str, str]) -> str | None:
    if index := labels.get(f"{_LWS}worker-index"):
        return "leader" if index == "0" else "worker"
    return next((labels[key] for key in _ROLE_LABELS if key in labels), None)


def copies_below(holder: Map, key: str) -> int:
    """By how much the counts in a mapping multiply the pods that run at once from what it has under `key`."""

    def count(name: str) -> int | None:
        text = holder.get(name)
        return int(text) if isinstance(text, str) and re.fullmatch("[0-9]{1,6}", text) else None

    if key == "leaderTemplate":
        return 1
    if key == "workerTemplate":  # without a template of its own, the leader is one of these
        return (count("size") or 1) - bool(holder.get("leaderTemplate"))
    own = next((each for each in map(count, ("replicas", "parallelism", "numNodes")) if each is not None), 1)
    return min(own, count("completions") or own) * (count("numOfHosts") or 1)
