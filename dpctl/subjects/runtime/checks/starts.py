"""The net under the other checks: a container that has or serves a device, and that cannot start."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from dpctl.judge import needs
from dpctl.judge.case import Case
from dpctl.judge.entry import ERROR, INFO, WARNING, Fault, Skipped, code, need
from dpctl.judge.links import unread, vendors_devices
from dpctl.model.hardware import Kind
from dpctl.model.wording import MOST_ALIKE, clock_time, listed, some
from dpctl.subjects.cdi.checks.grants import pods_with_broken_grants
from dpctl.subjects.cdi.sources import CDI_SPECS, HOST_PATHS
from dpctl.subjects.pci.sources import HOST_DEVICES
from dpctl.subjects.runtime.checks.concern import concerns_devices, failures_that_count, resources_by_pod
from dpctl.subjects.runtime.failures import StartFailure
from dpctl.subjects.runtime.sources import RUNTIME, RUNTIME_PODS
from dpctl.vendors.generic import GENERIC
from dpctl.vendors.known import known_error, known_plugin, vendor_of

_ASK_THE_API = "Add --api, or see `kubectl describe pod`, for the runtime's words."


@need(RUNTIME, RUNTIME_PODS)
def _runtimes_pods(case: Case) -> Iterator[Skipped]:
    if concerns_devices(case):
        yield from unread(case, RUNTIME_PODS)


@code(
    "pod-cannot-start",
    ERROR,
    means="A container that was granted a device, or one of a plugin, a driver or an operator, cannot be created or "
    "started. The finding quotes the runtime. It is a warning if the pod has ended and none has started "
    "since, and only info for a plugin whose hardware the node lacks.",
    remedy="Mend the cause at the end of the quote. A pod's own mistakes show only in `dpctl describe pod`.",
    rank=105,
    uses=[_runtimes_pods, needs.checkpoint, needs.claims],
    consults=[HOST_PATHS, CDI_SPECS, HOST_DEVICES],
    causes=[
        "operator-stalled",
        "driver-not-loaded",
        "driver-mismatch",
        "driver-incomplete",
        "toolkit-misconfigured",
        "runtime-handler-missing",
        "runtime-not-selected",
        "cdi-spec-broken",
        "allocation-broken",
        "device-vanished",
        "device-fault",
    ],
    must_last=1,
    gets_time=True,
)
def pod_cannot_start(case: Case) -> Iterator[Fault | Skipped]:
    alike: dict[tuple[str, bool], list[StartFailure]] = defaultdict(list)
    refused = []
    for failure in failures_that_count(case):
        if failure.words is None and not failure.serves:
            refused.append(failure.pod)
        else:
            alike[failure.kind, _lacks_its_hardware(case, failure)].append(failure)
    # Without the words, the pod's own image could be the cause as well as the node.
    if refused := [pod for pod in refused if pod not in pods_with_broken_grants(case)]:
        why = f"the runtime refuses to create a container of {some(refused)}, and only the API server knows why"
        yield Skipped(why, next_step=_ASK_THE_API)
    for (_, is_idle), failures in alike.items():
        fault = _fault(case, sorted(failures, key=lambda each: each.pod))
        if is_idle:
            fix = "This node has no hardware for it, so keep it off the node with a nodeSelector."
            fault = fault._replace(severity=INFO, fix=fix)
        yield fault


def _lacks_its_hardware(case: Case, failure: StartFailure) -> bool:
    if failure.serves in (None, GENERIC.name):
        return False
    own = (each for each in case.state.hardware.host_devices if vendor_of(each.vendor).name == failure.serves)
    return failure.pod_uid not in resources_by_pod(case) and all(
        each.is_ordinary and each.kind is not Kind.GPU for each in own
    )


def _fault(case: Case, failures: Sequence[StartFailure]) -> Fault:
    first, pods = failures[0], list(dict.fromkeys(each.pod for each in failures))
    ended = [each.ended for each in failures if each.ended]
    is_over = len(ended) == len(failures)
    who = (
        f"pod {pods[0]}"
        if len(pods) == 1
        else f"pods {listed(pods)}"
        if len(pods) <= MOST_ALIKE
        else f"{len(pods)} pods"
    )
    message = (
        f"{who} {'could not' if is_over else 'cannot'} start: "
        f"{first.quote or 'the runtime refuses to create a container'}"
    )
    evidence = [f"they are {some(pods)}"] if len(pods) > MOST_ALIKE else []
    if first.container:
        evidence.append(f"the runtime fails on the container {first.container}")
    else:
        evidence.append(
            "it has no sandbox" if first.pod_uid else "its DaemonSet is meant for this node, and cannot make it"
        )
    if is_over:
        evidence.append(f"that was at {clock_time(max(ended))}, and no container with such a device has started since")
    if known := known_error(first.words or ""):
        fix = known.advice
    else:
        fix = (
            "Mend the cause at the end of those words. The runtime's log may have more."
            if first.words
            else _ASK_THE_API
        )
    if is_over:
        fix += " This ends when a new pod starts, or the failed ones are deleted."
    resources = {name for each in failures for name in resources_by_pod(case).get(each.pod_uid, ())}
    held = [each.name for each in case.state.hardware.physicals.values() if set(pods).intersection(each.pods)]
    about, explains = [*pods, *held, *sorted(resources)], list(pods)
    for devices in vendors_devices(case):
        if any(each.serves == devices.vendor.name for each in failures):
            about.append(devices.vendor.name)
            explains += [] if devices.is_served else devices.topics
    explains += [name for each in failures if each.serves for name in _resources_of_plugin(case, each)]
    return Fault(pods[0], message, evidence, fix, WARNING if is_over else None, about, explains, pods=pods)


def _resources_of_plugin(case: Case, failure: StartFailure) -> list[str]:
    plugin = known_plugin(failure.pod.partition("/")[2], failure.container or "")
    return [each.label for each in case.state.resources if plugin and re.fullmatch(plugin.resource, each.label)]
