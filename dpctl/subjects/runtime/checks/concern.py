"""Which of the containers that fail to start speak against the node."""

from collections import defaultdict
from collections.abc import Mapping

from dpctl.judge.case import Case, shared
from dpctl.judge.links import vendors_devices
from dpctl.node.live_grants import live_grants
from dpctl.subjects.kubelet.sources import checkpoint_entries
from dpctl.subjects.runtime.failures import StartFailure, start_failures
from dpctl.subjects.runtime.sources import RUNTIME_PODS


@shared
def resources_by_pod(case: Case) -> Mapping[str, set[str]]:
    """By UID, the resources and DRA drivers of which a pod has devices, or had as far as the kubelet remembers."""
    found = defaultdict(set)
    for entry in checkpoint_entries(case.capture):
        found[entry.pod_uid].add(entry.resource)
    for grant in live_grants(case.capture):
        found[grant.pod_uid].add(grant.resource)
    return dict(found)


def concerns_devices(case: Case) -> bool:
    """Whether any container that has or serves a device could be failing."""
    return bool(vendors_devices(case) or live_grants(case.capture) or case.state.plugin_pods)


@shared
def failures_that_count(case: Case) -> list[StartFailure]:
    return [each for each in start_failures(case.capture) if _counts(case, each)]


def _counts(case: Case, failure: StartFailure) -> bool:
    if failure.serves:
        # A DaemonSet's pod that has ended has a successor, which tells more.
        return failure.ended is None
    resources = resources_by_pod(case).get(failure.pod_uid)
    if resources is None and failure.ended:
        # The kubelet forgets an ended pod's devices at its next grant.
        words = (failure.words or "").lower()
        named = [each for each in vendors_devices(case) if each.stack.runtime and each.stack.runtime in words]
        resources = {name for each in named for name in each.resources}
    if failure.is_pods_own or not resources:
        return False
    return failure.ended is None or not _has_one_started_since(case, failure.ended, resources)


def _has_one_started_since(case: Case, time: float, resources: set[str]) -> bool:
    return any(
        container.has_run and (container.created or 0) > time
        for pod in case.capture[RUNTIME_PODS].value or ()
        if resources & resources_by_pod(case).get(pod.uid, set())
        for container in pod.containers
    )
