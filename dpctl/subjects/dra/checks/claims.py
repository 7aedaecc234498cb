"""DRA claims that the kubelet could not have prepared, could not release, or has forgotten."""

from collections.abc import Iterator, Sequence

from dpctl.checkpoint.claims import ClaimEntry
from dpctl.judge import needs
from dpctl.judge.case import Case, shared
from dpctl.judge.entry import ERROR, WARNING, Fault, Skipped, code, need
from dpctl.model.api import (
    FAILED_PREPARE,
    ApiKind,
    at,
    claims_of,
    has_ended,
    label_of,
    results_of,
    seconds_between,
)
from dpctl.model.wording import length_of_time, listed, shortened
from dpctl.node.holders import PodIndex
from dpctl.subjects.api.sources import api_objects
from dpctl.subjects.containers.sources import RUNNING_CONTAINERS
from dpctl.subjects.dra.claims import claim_label, distinct_devices
from dpctl.subjects.kubelet.sources import KUBELET_STATUS, POD_FOLDERS, POD_LOGS, POD_RESOURCES, claim_entries

_DRIVER_FAULTS = ("driver-down", "driver-unresponsive", "driver-unregistered")
# In seconds. A prepare can partition a GPU, and a deleted pod's containers take a moment to be gone.
_TIME_TO_PREPARE, _TIME_TO_RELEASE = 15, 15
_MOST_QUOTED = 300


@need(KUBELET_STATUS, POD_RESOURCES, POD_FOLDERS, RUNNING_CONTAINERS)
def _pods_behind_claims(case: Case) -> Iterator[Skipped]:
    """Their containers only help to tell a pod that is still ending."""
    if claim_entries(case.capture):
        yield from needs.kubelets_answers.gaps(case)


@need()
def _warning_events(case: Case) -> Iterator[Skipped]:
    yield from needs.without_api(case, ApiKind.PODS, ApiKind.EVENTS, ApiKind.CLAIMS)


@code(
    "claim-unprepared",
    ERROR,
    means="A pod is stuck in ContainerCreating, as the DRA driver has failed to prepare its devices or has taken "
    "over 15 s.",
    remedy="Read the driver's log. With `--api` or `--node`, the finding quotes the error.",
    rank=125,
    needs=[needs.claims],
    uses=[needs.pod_logs, _warning_events],
    causes=_DRIVER_FAULTS,
    must_last=1,
    quotes_the_plugin=True,
)
def claim_unprepared(case: Case) -> Iterator[Fault]:
    capture, pods = case.capture, _pods(case)
    errors, explained = _prepare_errors(case), set()
    for entry in (each for each in claim_entries(capture) if each.silent_drivers):
        # A driver may rightly return no devices. The pod then gets its sandbox, and with that its logs.
        uids = [uid for uid in entry.pod_uids if uid not in (capture[POD_LOGS].value or {})]
        uids = [uid for uid in uids if pods.identify(uid).active is not False]
        since = [(capture[POD_FOLDERS].value or {}).get(uid) for uid in uids]
        age = capture.taken - min(filter(None, since), default=capture.taken)
        quotes = [errors[uid] for uid in uids if uid in errors]
        explained.update(uids)
        if quotes or age >= _TIME_TO_PREPARE:
            waiting = [pods.identify(uid).label(uid) for uid in uids]
            yield _unprepared(claim_label(entry.claim), waiting, entry.silent_drivers, age, quotes)
    # Where its driver is away, a claim does not even enter the kubelet's file.
    for pod in api_objects(capture).of(ApiKind.PODS) or ():
        uid = at(pod, "metadata.uid")
        if uid in errors and uid not in explained:
            claims = claims_of(pod, api_objects(case.capture))
            drivers = {each.get("driver", "") for claim in claims for each in results_of(claim)}
            age = seconds_between(at(pod, "metadata.creationTimestamp"), case.capture.taken) or 0
            subject = label_of(claims[0] if claims else pod)
            yield _unprepared(subject, [label_of(pod)], sorted(drivers), age, [errors[uid]])


@code(
    "claim-not-released",
    WARNING,
    means="A claim's pods have gone, but the DRA driver has not released its devices. The scheduler may give them "
    "to another pod.",
    remedy="Get the driver running; the kubelet keeps trying.",
    rank=126,
    needs=[needs.claims, _pods_behind_claims],
    causes=_DRIVER_FAULTS,
    must_last=4,
)
def claim_not_released(case: Case) -> Iterator[Fault]:
    pods = _pods(case)
    api_pods = {at(pod, "metadata.uid"): pod for pod in api_objects(case.capture).of(ApiKind.PODS) or ()}

    running = case.capture[RUNNING_CONTAINERS].value
    still_ending = {each.pod_uid for each in running.containers} if running else set()

    def is_over(uid: str) -> bool:
        if uid in still_ending:
            return False
        deadline = at(api_pods.get(uid, {}), "metadata.deletionTimestamp")
        overdue = seconds_between(deadline, case.capture.taken) or 0
        return pods.identify(uid).active is False or overdue > _TIME_TO_RELEASE

    for entry in claim_entries(case.capture):
        if not (entry.pod_uids and all(map(is_over, entry.pod_uids))):
            continue
        label, names = claim_label(entry.claim), [pods.identify(uid).label(uid) for uid in entry.pod_uids]
        message = f"claim {label} is still prepared, although pod {listed(names)} has ended or was deleted"
        evidence = [f"it has {each.pool}/{each.device} of {each.driver}" for each in distinct_devices(entry.claim)]
        if any(pods.identify(uid).active is False for uid in entry.pod_uids):
            evidence.append("once the pod's object is gone, the scheduler takes these devices for free")
        fix = "The kubelet keeps trying; the driver's log says why it fails. Do not delete the pod by force."
        yield Fault(label, message, evidence, fix, about=_drivers_of(entry), pods=names)


def forgotten_claims(case: Case) -> Iterator[Fault]:
    """Those of running pods that the kubelet's file lacks, as after it was removed. Only the API server tells."""
    capture = case.capture
    known = {claim_label(entry.claim) for entry in claim_entries(capture)}
    if needs.claims.gaps(case):
        return
    for pod in api_objects(capture).of(ApiKind.PODS) or ():
        logged = (capture[POD_LOGS].value or {}).get(at(pod, "metadata.uid"))
        # One that started after the node was read, or that is ending, rightly has no entry.
        if logged is None or at(pod, "metadata.deletionTimestamp") or at(pod, "status.phase") != "Running":
            continue
        lacking = [
            label_of(each)
            for each in claims_of(pod, api_objects(case.capture))
            if results_of(each) and label_of(each) not in known
        ]
        if lacking and capture.taken - logged.modified > _TIME_TO_PREPARE:
            label = label_of(pod)
            message = (
                f"the kubelet has forgotten claim {listed(lacking)} of pod {label}, so no container of it can restart"
            )
            evidence = ["it is not in dra_manager_state, and will never be released on this node"]
            yield Fault(label, message, evidence, "Delete the pod, and then restart the driver.", pods=[label])


def _unprepared(claim: str, pods: Sequence[str], drivers: Sequence[str], age: float, quotes: Sequence[str]) -> Fault:
    message = f"pod {listed(pods)} has waited {length_of_time(age)} for claim {claim} to be prepared"
    evidence = [f"the kubelet says: {shortened(quote, _MOST_QUOTED)}" for quote in dict.fromkeys(quotes)]
    if drivers:
        evidence.append(f"{listed(drivers)} has returned no devices for it")
    fix = "See the driver's log. The kubelet keeps trying, and the pod stays ContainerCreating."
    if not quotes:
        fix += " --api adds the driver's error."
    return Fault(claim, message, evidence, fix, about=drivers, pods=pods)


def _prepare_errors(case: Case) -> dict[str, str]:
    """By UID, the latest for each pod of this node that has yet to get its sandbox."""
    capture = case.capture
    pending = {at(pod, "metadata.uid") for pod in api_objects(capture).of(ApiKind.PODS) or () if not has_ended(pod)}
    pending &= (capture[POD_FOLDERS].value or {}).keys() - (capture[POD_LOGS].value or {}).keys()
    events = [each for each in api_objects(capture).of(ApiKind.EVENTS) or () if each.get("reason") == FAILED_PREPARE]
    events.sort(key=lambda each: each.get("lastTimestamp", ""))
    errors = {at(each, "involvedObject.uid"): each.get("message", "") for each in events}
    return {
        uid: text.removeprefix("Failed to prepare dynamic resources: ")
        for uid, text in errors.items()
        if uid in pending
    }


def _drivers_of(entry: ClaimEntry) -> list[str]:
    return [*entry.silent_drivers, *(device.driver or "" for device in entry.claim.devices)]


@shared
def _pods(case: Case) -> PodIndex:
    return PodIndex(case.capture)
