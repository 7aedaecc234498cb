"""A job and its pods, as the API server has them."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from dpctl.fit.pod_status import pod_status
from dpctl.model.api import ApiKind, ApiObject, ApiObjects, at, label_of, name_of
from dpctl.model.findings import Finding, Severity
from dpctl.model.frozen import frozen
from dpctl.model.ordering import natural
from dpctl.model.pod_status import PodStatus, Stage
from dpctl.model.podspec import PodSpec, is_extended
from dpctl.model.quantity import parse_quantity
from dpctl.workload.job_kinds import JobKind

_RDMA = re.compile(r"rdma|efa|sriov|mlnx|mlx|roce|infiniband|hostdev|/ib\b", re.IGNORECASE)
# A controller that cleans up ends its pods with SIGKILL or SIGTERM.
_CLEANED_UP = (137, 143)
_FAILED_PHASES = ("Failed", "FAILED", "Aborted", "Terminated")


class Failure(NamedTuple):
    # In seconds since 1970.
    time: float | None
    reason: str
    # These two are None for a pod that was rejected or evicted.
    container: str | None = None
    code: int | None = None
    message: str = ""
    # How often the container has been started again.
    restarts: int = 0
    # Whether it runs again.
    is_past: bool = False

    @property
    def may_be_cleaning_up(self) -> bool:
        return self.code in _CLEANED_UP and self.reason != "OOMKilled"


@frozen
class Member:
    item: ApiObject
    status: PodStatus

    @property
    def name(self) -> str:
        return name_of(self.item)

    @property
    def node(self) -> str | None:
        node: str | None = at(self.item, "spec.nodeName")
        return node

    @property
    def where(self) -> str:
        return f"{self.name} on {self.node}" if self.node else self.name

    @property
    def is_running(self) -> bool:
        return self.status.stage is Stage.RUNNING and (self.failure is None or self.failure.is_past)

    @cached_property
    def failure(self) -> Failure | None:
        """The earliest that is remembered."""
        failures = list(self._failures())
        return min(failures, key=lambda each: (each.is_past, each.time or float("inf")), default=None)

    @cached_property
    def devices(self) -> dict[str, int]:
        """By resource, how many it asks for."""
        counts: dict[str, int] = {}
        for container in at(self.item, "spec.containers", ()):
            for name, text in at(container, "resources.limits", {}).items():
                if is_extended(name) and (count := int(parse_quantity(text))):
                    counts[name] = counts.get(name, 0) + count
        return counts

    @property
    def rdma_devices(self) -> int:
        return sum(count for name, count in self.devices.items() if is_rdma(name))

    @property
    def computes(self) -> bool:
        """A launcher, or Ray's head, has no device."""
        return bool(at(self.item, "spec.resourceClaims")) or not all(map(is_rdma, self.devices))

    def _failures(self) -> Iterator[Failure]:
        status = self.status
        disruption: ApiObject = next(
            (each for each in at(self.item, "status.conditions", ()) if _is_disruption(each)), {}
        )
        cause, words = status.reason or disruption.get("reason"), status.message or disruption.get("message", "")
        containers = (
            *at(self.item, "status.initContainerStatuses", ()),
            *at(self.item, "status.containerStatuses", ()),
        )
        has_ended_badly = False
        for each in containers:
            now, before = at(each, "state.terminated"), at(each, "lastState.terminated", {})
            end, is_past = now or before, not now and at(each, "state.running") is not None
            # A sidecar is killed as its pod succeeds, and so is a pod that is being replaced.
            is_expected = status.phase == "Succeeded" or (
                status.stage is Stage.TERMINATING and not cause and end.get("exitCode") in _CLEANED_UP
            )
            if end.get("exitCode") and not is_expected and status.stage is not Stage.REJECTED:
                has_ended_badly = True
                reason = (cause if status.stage is Stage.ENDED else None) or end.get("reason", "")
                message = words if reason == cause else end.get("message", "")
                yield Failure(
                    _time(end.get("finishedAt")),
                    reason,
                    each.get("name"),
                    end["exitCode"],
                    message,
                    each.get("restartCount", 0),
                    is_past,
                )
        if status.phase == "Failed" and not has_ended_badly:
            began = at(self.item, "metadata.creationTimestamp") if status.stage is Stage.REJECTED else None
            yield Failure(_time(disruption.get("lastTransitionTime") or began), cause or "Failed", message=words)


def is_rdma(resource: str) -> bool:
    return bool(_RDMA.search(resource))


def _is_disruption(condition: ApiObject) -> bool:
    return (condition.get("type"), condition.get("status")) == ("DisruptionTarget", "True")


def _time(timestamp: str | None) -> float | None:
    try:
        return datetime.fromisoformat(timestamp or "").timestamp()
    except ValueError:
        return None


@frozen
class Job:
    kind: JobKind
    # As `trimmed_job` leaves it. Only a name and a namespace, if the user may list just its pods.
    item: ApiObject
    # The pods that it would make. Empty if that is unknown.
    templates: Sequence[PodSpec]
    # Its pods, and the warnings of its namespace.
    api: ApiObjects
    # Kueue's Workload and Volcano's PodGroup, each with the name of its maker.
    queued: Sequence[tuple[str, ApiObject]]
    # When all that was listed, in seconds since 1970.
    now: float

    @property
    def name(self) -> str:
        return name_of(self.item)

    @property
    def namespace(self) -> str:
        return str(at(self.item, "metadata.namespace", ""))

    @property
    def label(self) -> str:
        return f"{self.kind.kind} {label_of(self.item)}"

    @cached_property
    def members(self) -> list[Member]:
        pods = sorted(self.api.of(ApiKind.PODS) or (), key=lambda each: natural(name_of(each)))
        return [Member(each, pod_status(each, self.api)) for each in pods]

    @property
    def wanted(self) -> int | None:
        return sum(each.replicas for each in self.templates) if self.templates else None

    @property
    def running(self) -> list[Member]:
        return [each for each in self.members if each.is_running]

    def at_stage(self, *stages: Stage) -> list[Member]:
        return [each for each in self.members if each.status.stage in stages]

    @property
    def lacks(self) -> int:
        """How many of the pods that it wants neither run nor have succeeded."""
        done = sum(each.status.phase == "Succeeded" for each in self.members)
        return max((len(self.members) if self.wanted is None else self.wanted) - len(self.running) - done, 0)

    @property
    def is_suspended(self) -> bool:
        return bool(at(self.item, "spec.suspend") or at(self.item, "spec.runPolicy.suspend"))

    @property
    def has_succeeded(self) -> bool:
        return bool(self._condition("Complete", "Completed", "Succeeded")) or self._phase in ("Completed", "SUCCEEDED")

    @property
    def why_failed(self) -> str | None:
        """In its controller's words, if that has given up."""
        if condition := self._condition("Failed", "FailureTarget"):
            return quoted(condition) or "Failed"
        if self._phase in _FAILED_PHASES or at(self.item, "status.jobDeploymentStatus") == "Failed":
            return quoted(at(self.item, "status.state") or self.item["status"]) or self._phase
        return None

    @property
    def _phase(self) -> str:
        return str(at(self.item, "status.state.phase") or at(self.item, "status.jobStatus", ""))

    def _condition(self, *types: str) -> ApiObject | None:
        conditions = at(self.item, "status.conditions", ())
        return next((each for each in conditions if each.get("type") in types and each.get("status") == "True"), None)

    def finding(self, code: str, severity: Severity, message: str, fix: str, evidence: Sequence[str] = ()) -> Finding:
        return Finding(code, severity, label_of(self.item), message, fix, tuple(evidence))


def quoted(condition: ApiObject) -> str:
    return ": ".join(filter(None, (condition.get("reason"), " ".join(condition.get("message", "").split())))).rstrip(
        "."
    )
