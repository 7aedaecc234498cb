"""Dead: which pod failed first, and what hit its devices or another pod's before that."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dpctl.jobs.account import Account, Hit
from dpctl.jobs.job import Failure, Job, Member, quoted
from dpctl.model.advice import aimed
from dpctl.model.api import at
from dpctl.model.faults import Gravity
from dpctl.model.findings import Finding, Severity
from dpctl.model.pod_status import Stage
from dpctl.model.runtime import START_ERRORS, ContainerLog
from dpctl.model.wording import clock_time, length_of_time, plural, shortened, some
from dpctl.vendors.known import known_error

JOB_FAILED, EVIDENCE_GONE = "job-failed", "evidence-gone"
# In seconds: for how long a fault that has left the device working may still be the cause, as peers time out slowly.
_STILL_THE_CAUSE = 3600
_DAY = 86400
_SEE_EVENTS = "`dpctl events --all-nodes` shows the faults that the nodes remember."


class Death(NamedTuple):
    first: Member
    failure: Failure
    # The others that have failed, in their order.
    followers: Sequence[Member]


def death_of(job: Job) -> Death | None:
    """One that runs again counts only if none is down. Within one second, a pod that was only cleaned up comes last."""

    def order(pair: tuple[Member, Failure]) -> tuple[bool, float, bool]:
        failure = pair[1]
        return failure.is_past, failure.time or float("inf"), failure.may_be_cleaning_up

    failed = sorted(((each, each.failure) for each in job.members if each.failure), key=order)
    return Death(*failed[0], [member for member, _ in failed[1:]]) if failed else None


def is_down(job: Job) -> bool:
    """Whether its failures still bear on it, rather than having been made up for."""
    lasting = [each for each in job.members if each.failure and not each.failure.is_past]
    is_looping = any(
        each.status.stage is not Stage.ENDED and each.status.stage is not Stage.REJECTED for each in lasting
    )
    return not job.has_succeeded and bool(job.why_failed or is_looping or (lasting and job.lacks))


def death_findings(job: Job, accounts: Mapping[str, Account], log: ContainerLog | None) -> Iterator[Finding]:
    """`log` is that of the container that failed first."""
    death, severity = death_of(job), Severity.ERROR if is_down(job) else Severity.INFO
    said = [f"its controller says: {shortened(job.why_failed, 300)}"] if job.why_failed else []
    if death is None:
        if job.why_failed:
            yield job.finding(
                JOB_FAILED, severity, f"its controller says: {shortened(job.why_failed, 300)}", _SEE_EVENTS
            )
            yield from _gone(job, None, accounts)
        return
    cause, fix = _cause(job, death, accounts, log)
    evidence = [*said, *_followers(death), *_other_hits(job, accounts)]
    if log and log.known_error:
        evidence.insert(0, f"it logged: {log.known_error}")
    lead = "" if severity is Severity.ERROR else "earlier, "
    yield job.finding(
        JOB_FAILED,
        severity,
        f"{lead}{death.first.where} {_how(death, job.now)}{cause}",
        aimed(fix, death.first.node),
        evidence,
    )
    if severity is Severity.ERROR:
        yield from _gone(job, death, accounts)


def _time_text(seconds: float, now: float) -> str:
    text = clock_time(seconds)
    return text[11:-1] if now - seconds < _DAY else text


def _how(death: Death, now: float) -> str:
    failure = death.failure
    when = f" at {_time_text(failure.time, now)}" if failure.time else ""
    words = shortened(quoted({"reason": failure.reason, "message": failure.message}), 240)
    if death.first.status.stage is Stage.REJECTED:
        return f"was rejected by the kubelet{when} ({words})"
    if failure.reason in START_ERRORS:
        return f"could not start{when} ({words})"
    if failure.code is None:
        return f"was ended{when} ({words})"
    if failure.reason == "OOMKilled":
        return f"exited {failure.code}{when}, as it ran out of memory"
    return f"exited {failure.code}{when}" + ("" if failure.reason in ("Error", "") else f" ({words})")


def _likeliest(account: Account | None, time: float) -> Hit | None:
    """The gravest of those before that time, and of those the latest."""
    hits = [
        each
        for each in (account.hits if account else ())
        if each.fault.time <= time + 1
        and each.fault.gravity is not Gravity.NOTICE
        and (each.fault.is_open or time - each.fault.last_time < _STILL_THE_CAUSE)
    ]
    return min(hits, key=lambda each: (list(Gravity).index(each.fault.gravity), -each.fault.time), default=None)


def _after(hit: Hit, time: float) -> str:
    """Such as "one second after Xid 95"."""
    latest = hit.fault.last_time if hit.fault.last_time <= time else hit.fault.time
    gap = length_of_time(round(time - min(latest, time)))
    lead = {"0 seconds": "in the same second as", "1 second": "one second after"}.get(gap, f"{gap} after")
    return f"{lead} {hit.fault.reason.partition(': ')[0] if hit.fault.reason.startswith('Xid') else 'a fault'}"


def _meaning(hit: Hit) -> str:
    reason = hit.fault.reason
    return reason.partition(": ")[2] or reason if reason.startswith("Xid") else reason


def _about_the_device(hit: Hit, node: str | None) -> str:
    if hit.fault.gravity is Gravity.APPLICATION:
        return "That kind of fault is the program's own, and the device needs nothing."
    return (
        f"Keep the job off that node with `kubectl cordon {node}`. "
        f"`dpctl describe device {hit.fault.address} --node {node}` says if it is mended."
    )


def _cause(job: Job, death: Death, accounts: Mapping[str, Account], log: ContainerLog | None) -> tuple[str, str]:
    """The end of the sentence on the first failure, and what to do."""
    first, failure = death.first, death.failure
    if failure.reason == "OOMKilled":
        return "", "Raise its memory limit."
    if first.status.stage is Stage.REJECTED:
        return "", f"`dpctl describe pod {job.namespace}/{first.name}` says why, and what would make it fit."
    time = failure.time or job.now
    own = _likeliest(accounts.get(first.name), time)
    others = [
        (hit, each) for each in job.members if each is not first and (hit := _likeliest(accounts.get(each.name), time))
    ]
    grave = [pair for pair in others if pair[0].fault.gravity is not Gravity.APPLICATION]
    if own and (own.fault.gravity is not Gravity.APPLICATION or not grave):
        whose = f"its {own.device}" if own.is_sure else f"{own.device}, which it may have held"
        return f", {_after(own, time)} on {whose} ({_meaning(own)})", _about_the_device(own, first.node)
    if others:  # in a hang, the pod that was hit may never exit
        hit, member = min(grave or others, key=lambda pair: pair[0].fault.time)
        fate = ", which has not exited" if member.is_running else ""
        return f", {_after(hit, time)} on {hit.device} of {member.where}{fate} ({_meaning(hit)})", _about_the_device(
            hit, member.node
        )
    if known := known_error((log and log.known_error) or failure.message):
        return "", known.advice
    if failure.code is None or failure.reason not in ("Error", ""):
        return "", f"`dpctl describe pod {job.namespace}/{first.name}` has its node's account."
    if all(_has_the_time(accounts.get(each.name), time) for each in job.members if each.node):
        return "", "No fault was logged on any of its devices before that, so look at the program and its input."
    return "", "A fault of a device is not ruled out, as not every node's kernel log was read for that time."


def _has_the_time(account: Account | None, time: float) -> bool:
    return account is not None and account.log_begins is not None and account.log_begins <= time


def _followers(death: Death) -> Iterator[str]:
    failures = [each.failure for each in death.followers if each.failure]
    if not failures:
        return
    ends = Counter(f"exit {each.code}" if each.code else each.reason for each in failures)
    text = f"{plural(len(failures), 'other pod')} failed after it"
    if gaps := [each.time - death.failure.time for each in failures if each.time and death.failure.time]:
        if min(gaps) < 1:
            yield f"{sum(gap < 1 for gap in gaps)} more failed no later, so which one was first is not sure"
        text += f", {' to '.join(dict.fromkeys(map(length_of_time, (min(gaps), max(gaps)))))} later"
    yield f"{text}: {some(f'{count} with {end}' for end, count in ends.most_common())}"


def _other_hits(job: Job, accounts: Mapping[str, Account]) -> Iterator[str]:
    hits = {(each.node, hit) for each in job.members if each.name in accounts for hit in accounts[each.name].hits}
    for node, hit in sorted(hits, key=lambda pair: pair[1].fault.time)[:3] if len(hits) > 1 else ():
        yield f"at {_time_text(hit.fault.time, job.now)} on {node}, {hit.device}: {hit.fault.reason}"


def _gone(job: Job, death: Death | None, accounts: Mapping[str, Account]) -> Iterator[Finding]:
    left = sum(each.status.phase == "Failed" for each in job.members)
    reasons = []
    if death is None:
        reasons.append("no pod that failed is left, and their exits and logs went with them")
    elif (deleted := at(job.item, "status.failed", 0) - left) > 0:
        reasons.append(
            f"{plural(deleted, 'failed pod')} of it {'was' if deleted == 1 else 'were'} deleted, and may have been "
            "first"
        )
    elif job.wanted and len(job.members) < job.wanted:
        reasons.append(f"only {len(job.members)} of its {job.wanted} pods are left")
    if death and death.failure.restarts > 1:
        reasons.append(
            f"{death.first.name} was started again {death.failure.restarts} times, and only its latest end is kept"
        )
    if death and (time := death.failure.time):
        read = (each for each in job.members if each.node and each.name in accounts and accounts[each.name].log_begins)
        if late := [each.node for each in read if each.node and not _has_the_time(accounts[each.name], time)]:
            reasons.append(f"the kernel log of {some(late)} does not reach back to that time")
    if reasons:
        yield job.finding(EVIDENCE_GONE, Severity.INFO, reasons[0], _SEE_EVENTS, reasons[1:])
