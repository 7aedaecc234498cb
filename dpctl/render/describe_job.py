"""What `describe job` shows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from dpctl.errors import DpctlError
from dpctl.jobs.description import JobDescription, JobState
from dpctl.jobs.job import Member
from dpctl.model.findings import Severity
from dpctl.model.pod_status import Stage
from dpctl.model.wording import MOST_ALIKE, clock_time, plural
from dpctl.render import documents
from dpctl.render.coverage import limits, together
from dpctl.render.diagnosis import finding_sections
from dpctl.render.documents import Json
from dpctl.render.folding import label_for
from dpctl.render.output import Output
from dpctl.render.placement import placement_document, reason_table
from dpctl.render.table import Column, Overflow, Table
from dpctl.render.text import BAD, DOUBTFUL, GOOD, HEADING, NONE, Line, paragraph, span


def conclusion(described: JobDescription, *, is_complete: bool) -> str:
    job, state = described.job, described.state
    count = f"{len(job.running)} of {plural(len(job.members) if job.wanted is None else job.wanted, 'pod')}"
    lead = {
        JobState.PENDING: f"is Pending, with {count} running" if job.running else "is Pending",
        JobState.STARTING: f"is starting, with {count} running",
        JobState.RUNNING: f"runs {count}",
        JobState.FAILED: "has failed" if job.why_failed else f"is down to {count}",
        JobState.SUCCEEDED: "has succeeded",
    }[state]
    if described.is_grave:
        return f"{job.label} {lead}{', but' if state is JobState.RUNNING else ':'} {described.findings[0].message}."
    if state is not JobState.RUNNING:
        return f"{job.label} {lead}."
    return f"{job.label} {lead}, and nothing is wrong in what {'was' if is_complete else 'could be'} checked."


def job_sections(described: JobDescription, output: Output, *, is_complete: bool) -> list[list[Line]]:
    """The conclusion and its grounds come first, as the rows may be many."""
    width, placement = output.width, described.placement
    style = HEADING if described.is_grave else GOOD if is_complete else DOUBTFUL
    sections = finding_sections(described.findings, output, opening=described.is_grave)
    opening = paragraph(conclusion(described, is_complete=is_complete), width, style)
    if described.is_grave:
        opening += sections.pop(0)
    log, pods = [], pod_table(described, folds=not output.wide)
    if described.death and described.log and (described.state is not JobState.RUNNING or output.wide):
        log = [*paragraph(f"The last lines of {described.death.first.name}:", width, HEADING)]
        log += [line for text in described.log.lines for line in paragraph(text, width, indent=2)]
    return [
        opening,
        log,
        output.table(reason_table(placement)) if placement else [],
        output.table(pods.without_idle_columns() if width else pods),
        *sections,
        paragraph(" ".join(_bounds(described)), width) if described.state is JobState.RUNNING else [],
    ]


def _bounds(described: JobDescription) -> Iterator[str]:
    if described.compared:
        yield f"Its pods were compared on: {', '.join(described.compared)}."
    else:
        yield "It has no two running pods with like devices to compare."
    by_node = {
        each.node: described.accounts[each.name] for each in described.job.members if each.name in described.accounts
    }
    if by_node:
        yield f"The devices and the kernel log were checked on {plural(len(by_node), 'node')}."
        yield from limits(replace(together([each.coverage for each in by_node.values()]), driver_errors=0))


def _status(member: Member) -> str:
    """As `kubectl get pods` has it, more or less."""
    status = member.status
    if status.stage is Stage.TERMINATING:
        return "Terminating"
    if status.stage is Stage.UNSCHEDULED:
        return "Pending"
    return status.reason or next((each.reason for each in status.waiting), None) or status.phase


def _remark(described: JobDescription, member: Member) -> str:
    if described.death and member is described.death.first:
        return "failed first"
    label = f"{described.job.namespace}/{member.name}"
    own = described.accounts[member.name].findings if member.name in described.accounts else ()
    about = (each for each in described.findings if label in each.pods or each in own)
    return ",".join(
        dict.fromkeys(each.code for each in about if each.severity is not Severity.INFO and not each.caused_by)
    )


def pod_table(described: JobDescription, *, folds: bool) -> Table:
    alike: dict[tuple[str, str, str], list[Member]] = {}
    for each in described.job.members:
        code = str(each.failure.code) if each.failure and each.failure.code else "-"
        alike.setdefault((_status(each), code, _remark(described, each)), []).append(each)
    rows = []
    for (status, code, remark), members in sorted(
        alike.items(), key=lambda pair: (pair[0][2] != "failed first", not pair[0][2])
    ):
        for own in [members] if folds and len(members) > MOST_ALIKE else ([each] for each in members):
            times = [each.failure.time for each in own if each.failure and each.failure.time]
            cells = [_few([each.name for each in own]), _few([each.node for each in own if each.node]) or NONE]
            rows.append(
                [
                    *map(span, cells),
                    span(len(own)),
                    span(status, GOOD if status in ("Running", "Succeeded") else ""),
                    span(code, BAD if remark == "failed first" else ""),
                    span(clock_time(min(times)) if times else "-"),
                    span(remark or "-", BAD if remark else ""),
                ]
            )
    columns = [Column("POD"), Column("NODE"), Column("COUNT", default="1"), Column("STATUS"), Column("EXIT")]
    return Table([*columns, Column("FAILED-AT", Overflow.BELOW), Column("NOTE", Overflow.BELOW)], rows)


def _few(names: list[str]) -> str:
    """In one word."""
    return label_for(list(dict.fromkeys(names))) if names else ""


def job_document(described: JobDescription, unread: Mapping[str, DpctlError], *, is_complete: bool) -> Json:
    job, death = described.job, described.death
    about = {"kind": job.kind.kind, "namespace": job.namespace, "name": job.name, "wanted": job.wanted}
    first = death and {
        "pod": death.first.name,
        "node": death.first.node,
        "exitCode": death.failure.code,
        "container": death.failure.container,
        "reason": death.failure.reason or None,
        "finishedAt": death.failure.time and clock_time(death.failure.time),
        "log": described.log and described.log.lines,
    }
    return documents.document(
        "JobDescription",
        None,
        job=about | {"running": len(job.running), "state": described.state},
        conclusion=conclusion(described, is_complete=is_complete),
        pods=[_pod(described, each) for each in job.members],
        firstFailure=first,
        placement=described.placement and placement_document(described.placement),
        compared=described.compared,
        findings=[documents.finding(each) for each in described.findings],
        unanswered=[documents.unanswered(node, error) for node, error in unread.items()],
        complete=is_complete,
    )


def _pod(described: JobDescription, member: Member) -> Json:
    account, failure = described.accounts.get(member.name), member.failure
    faults = account and [
        {
            "time": clock_time(each.fault.time),
            "address": each.fault.address or None,
            "reason": each.fault.reason,
            "mayHaveHeld": not each.is_sure,
        }
        for each in account.hits
    ]
    return {
        "name": member.name,
        "node": member.node,
        "phase": member.status.phase,
        "status": _status(member),
        "exitCode": failure and failure.code,
        "finishedAt": clock_time(failure.time) if failure and failure.time else None,
        "faults": faults,
    }
