"""Pending: what holds a job back, how much room there is for it, and whose end would make more."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from dpctl.admission.general import general_requests
from dpctl.admission.remedies import pods_in_the_way
from dpctl.admission.stock import Tenant
from dpctl.fit.placement import Placement, place
from dpctl.fit.room import NEW_POD, Room, Why
from dpctl.jobs.job import Job, Member, is_rdma, quoted
from dpctl.model.api import ApiKind, WholeCluster, at, label_of, seconds_between
from dpctl.model.findings import Finding, Severity
from dpctl.model.pod_status import Stage
from dpctl.model.podspec import PodSpec, is_extended
from dpctl.model.scheduling import DEFAULT_SCHEDULER
from dpctl.model.wording import listed, plural, shortened, some
from dpctl.workload.from_api import real_pod
from dpctl.workload.job_kinds import role_of

JOB_PENDING, JOB_HELD, HALF_STARTED = "job-pending", "job-held", "job-half-started"
# More would be no advice.
_MOST_TO_END = 16
# In seconds, how long a controller and the scheduler may take over a new job.
_TO_BEGIN = 5


def waiting_pods(job: Job) -> list[PodSpec]:
    """One for each kind of pod that has no node, with their number. Raises Unreadable."""
    if job.has_succeeded or job.why_failed:
        return []
    alike: dict[object, list[Member]] = {}
    for each in job.at_stage(Stage.UNSCHEDULED):
        requests = repr([at(own, "resources") for own in at(each.item, "spec.containers", ())])
        alike.setdefault((role_of(at(each.item, "metadata.labels", {})), requests), []).append(each)
    pods = [replace(_as_a_template(own[0]), replicas=len(own)) for own in alike.values()]
    placed = job.at_stage(Stage.STARTING, Stage.RUNNING)
    is_untried = all(each.status.stage is Stage.REJECTED for each in job.members if each.failure)
    unmade = job.lacks - sum(each.replicas for each in pods) - sum(not each.is_running for each in placed)
    if unmade > 0 and is_untried and job.templates:
        if not (pods or placed):
            pods = list(job.templates)
        elif pods:
            pods[-1] = replace(pods[-1], replicas=pods[-1].replicas + unmade)
        else:
            pods = [replace(max(reversed(job.templates), key=lambda each: each.replicas), replicas=unmade)]
    # Gates and other schedulers speak for themselves, and the question here is room.
    return [
        replace(each, scheduling=each.scheduling._replace(gates=(), scheduler=DEFAULT_SCHEDULER))
        for each in pods
        if each.replicas
    ]


def _as_a_template(member: Member) -> PodSpec:
    """Each of the others has claims of its own, made from the same templates."""
    return real_pod({**member.item, "status": {}})


def holds_of(job: Job) -> Iterator[Finding]:
    """The verdicts of a quota or a queue, in their own words."""

    def held(message: str, fix: str) -> Finding:
        return job.finding(JOB_HELD, Severity.WARNING, shortened(message, 600), fix)

    verdicts = list(_queues_verdicts(job))
    for maker, words in verdicts:
        yield held(
            f'{maker} holds it back: "{words}"', f"Wait for its turn, ask for less, or ask who runs {maker}'s queue."
        )
    if job.is_suspended and not verdicts:
        yield held("it is suspended", "Set its `suspend` to false, unless a queue is to do that.")
    if job.wanted is None or len(job.at_stage(Stage.UNSCHEDULED, Stage.STARTING, Stage.RUNNING)) < job.wanted:
        for words in _refusals(job)[-1:]:
            yield held(f'its pods cannot be made: "{words}"', "Mend what that names; the controller keeps trying.")
    unscheduled = job.at_stage(Stage.UNSCHEDULED)
    gates = [gate.get("name", "") for each in unscheduled for gate in at(each.item, "spec.schedulingGates", ())]
    unheard = [each for each in unscheduled if not (each.status.reason or each.status.message)]
    if gates and not verdicts:
        yield held(f"the scheduling gate {some(gates)} holds its pods back", "Ask the controller that set it.")
    elif unheard and not (gates or verdicts or is_new(job)):
        name = at(unheard[0].item, "spec.schedulerName", DEFAULT_SCHEDULER)
        yield held(f"the scheduler {name} has said nothing of its pods", "See whether that scheduler runs.")


def is_new(job: Job) -> bool:
    waiting = [each.item for each in job.at_stage(Stage.UNSCHEDULED)] or [job.item]
    ages = (seconds_between(at(each, "metadata.creationTimestamp"), job.now) for each in waiting)
    return all(age is not None and age < _TO_BEGIN for age in ages)


def _queues_verdicts(job: Job) -> Iterator[tuple[str, str]]:
    for maker, item in job.queued:
        conditions = {each.get("type"): each for each in at(item, "status.conditions", ())}
        against = [
            each
            for kind in ("QuotaReserved", "Admitted")
            if (each := conditions.get(kind, {})).get("status") == "False"
        ][:1]
        against += [
            each for kind in ("Evicted", "Unschedulable") if (each := conditions.get(kind, {})).get("status") == "True"
        ]
        checks = (each for each in at(item, "status.admissionChecks", ()) if each.get("state") != "Ready")
        words = [
            *map(quoted, against),
            *(f"check {each.get('name')} is {each.get('state')}: {each.get('message', '')}" for each in checks),
        ]
        if words and at(item, "status.phase") != "Running":
            yield maker, "; ".join(dict.fromkeys(words))


def _refusals(job: Job) -> list[str]:
    def is_its_own(name: str) -> bool:
        return name == job.name or (job.kind.has_children and name.startswith(f"{job.name}-"))

    events = sorted(job.api.of(ApiKind.EVENTS) or (), key=lambda each: each.get("lastTimestamp") or "")
    own = (each for each in events if is_its_own(at(each, "involvedObject.name", "")))
    refusals = [each.get("message", "") for each in own if each.get("reason", "").startswith("FailedCreate")]
    conditions = at(job.item, "status.conditions", ())
    return refusals + [each.get("message", "") for each in conditions if each.get("type") == "ReplicaFailure"]


def devices_text(devices: Mapping[str, int]) -> str:
    """Such as "8 GPUs". Adapters go without saying beside those."""
    main = {name: count for name, count in devices.items() if not is_rdma(name)} or devices
    words = [plural(count, "GPU") if name.endswith("/gpu") else f"{count} {name}" for name, count in main.items()]
    return listed(words) if words else ""


def need_text(placement: Placement, *, has_started: bool) -> str:
    """Such as "needs 16 nodes with 8 GPUs; 10 can take a pod"."""
    pod = placement.short[0] if placement.short else placement.pods[0]
    own, requests = placement.placed[placement.pods.index(pod)], general_requests(pod)
    devices = {name: count for name, count in requests.items() if is_extended(name)}
    asked = devices_text(devices) or ("its claims" if pod.claims else "")
    more = "more " if has_started else ""
    offers = [each.node.capacity for each in placement.rooms.values() if each.node]
    fills_a_node = any(all(each.get(name, 0) < 2 * count for each in offers) for name, count in devices.items())
    if fills_a_node:
        return f"needs {plural(pod.replicas, more + 'node')} with {asked}; {own.total() or 'none'} can take a pod"
    each = f" with {asked}{' each' if pod.replicas > 1 else ''}" if asked else ""
    room = f"room for {own.total()}, on {plural(len(own), 'node')}" if own else "room for none"
    return f"needs {plural(pod.replicas, more + 'pod')}{each}; there is {room}"


def pods_to_end(job: Job, placement: Placement, cluster: WholeCluster) -> tuple[list[str], int]:
    """Few pods of others whose end would make room, and for how many more of the job's."""
    if placement.short is None:
        return [], 0
    (pod, missing), spared = placement.short, {label_of(each.item) for each in job.members}
    rooms = {
        name: placement.rooms[name]
        for name, each in placement.reasons.items()
        if each.why in (Why.FRAGMENTED, Why.FULL, Why.TOPOLOGY)
    }
    costs = {name: _in_the_way(pod, room, spared) for name, room in rooms.items()}
    ending: list[str] = []
    gained = 0
    while gained < missing and (
        name := min((each for each in costs if costs[each]), key=lambda each: len(costs[each]), default=None)
    ):
        if len(ending) + len(costs[name]) > _MOST_TO_END:
            break
        freed = replace(rooms[name], stock=rooms[name].stock.without(costs[name]))
        after = place([replace(pod, replicas=missing - gained)], [freed], cluster)
        if after.fitting:
            ending += [each.pod.pod_label for each in costs[name]]
            gained, rooms[name] = gained + after.fitting, after.rooms[name]
        costs[name] = (
            _in_the_way(pod, rooms[name], spared) if after.fitting and not pod.scheduling.minds_other_pods else []
        )
    return ending, gained


def _in_the_way(pod: PodSpec, room: Room, spared: Collection[str]) -> list[Tenant]:
    """The job's own pods, and the system's, are taken as part of the node."""
    stock = room.stock
    staying = [
        each
        for each in stock.tenants
        if each.pod.pod == NEW_POD or each.pod.pod_label in spared or each.pod.namespace == "kube-system"
    ]
    taken = sum((Counter(each.requests) for each in staying), Counter[str]())
    others = tuple(each for each in stock.tenants if not any(each is own for own in staying))
    left = {name: amount - taken[name] for name, amount in stock.allocatable.items()}
    remedy = pods_in_the_way(pod, replace(stock, tenants=others, allocatable=left), room.rules)
    return [each for each in others if remedy and each.pod in remedy.pods]


def waiting_findings(job: Job, placement: Placement | None, cluster: WholeCluster) -> Iterator[Finding]:
    yield from holds_of(job)
    started = [each for each in job.running if each.computes]
    if placement:
        yield _pending(job, placement, cluster, has_started=bool(started))
    held = sum((Counter(each.devices) for each in started), Counter[str]())
    if started and job.kind.is_gang and not is_new(job):
        holds = f"{'holds' if len(started) == 1 else 'hold'} {devices_text(held) or 'their claims'}"
        message = f"{plural(len(started), 'pod')} of it started without the rest, and {holds}"
        fix = "Unless its pods work alone, suspend it, and start it through a gang scheduler such as Kueue or Volcano."
        yield job.finding(HALF_STARTED, Severity.WARNING, f"{message} idle", fix)


def _pending(job: Job, placement: Placement, cluster: WholeCluster, *, has_started: bool) -> Finding:
    words = Counter(each.status.message for each in job.at_stage(Stage.UNSCHEDULED) if each.status.message)
    evidence = [f"the scheduler says: {shortened(text, 400)}" for text, _ in words.most_common(1)]
    evidence += [f"that is not certain: {each}" for each in placement.doubts[:2]]
    ending, gained = pods_to_end(job, placement, cluster)
    if placement.short is None:
        fix = "There is room now. If it goes on waiting, go by the words of its scheduler or its queue."
    elif ending:
        share = (
            "all that wait" if gained == placement.short[1] else f"{gained} of the {placement.short[1]} that lack it"
        )
        fix = f"If {listed(ending)} ended, there would be room for {share}."
    else:
        fix = "The end of a few other pods would not make room. Mend or add nodes, or ask for less."
    severity = Severity.INFO if is_new(job) and placement.short is None else Severity.WARNING
    return job.finding(JOB_PENDING, severity, f"it {need_text(placement, has_started=has_started)}", fix, evidence)
