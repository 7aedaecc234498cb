"""What `fit` shows."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from dpctl.model.claim_spec import CLAIM, TEMPLATE
from dpctl.model.findings import DEVICE_IN_TROUBLE, Finding
from dpctl.model.fit import (
    CLAIMS_UNDECIDED,
    MOST_COPIES,
    SCHEDULING_UNDECIDED,
    UNSCHEDULABLE,
    WOULD_PREEMPT,
    ChangePolicy,
    ContainerFit,
    DeviceGrant,
    FinishPods,
    Fit,
    Grant,
    HintList,
    Nodes,
    PodFit,
    Remedy,
    Verdict,
    format_amount,
)
from dpctl.model.ordering import format_ranges
from dpctl.model.podspec import Role
from dpctl.model.wording import listed, plural
from dpctl.render.claim_fit import claim_sections
from dpctl.render.folding import fold_ids
from dpctl.render.output import Output
from dpctl.render.table import Column, Overflow, Table
from dpctl.render.text import BAD, DOUBTFUL, GOOD, NAME, NONE, Line, Span, field, span

_STYLES = {Verdict.ADMIT: GOOD, Verdict.REJECT: BAD, Verdict.DEPENDS: DOUBTFUL}
_MOST_SHOWN = 6
# By the code of the finding that says why, what a verdict depends on.
_DOUBTS = {
    CLAIMS_UNDECIDED: "depends on its claims",
    SCHEDULING_UNDECIDED: "depends on what cannot be judged",
    WOULD_PREEMPT: "depends: it would run only by preempting other pods",
}


def fit_sections(fit: Fit, output: Output) -> list[list[Line]]:
    config = fit.config
    cpu_options = f" ({', '.join(config.cpu_options)})" if config.cpu_options else ""
    rules = [
        f"{fit.version}, topology {config.topology_policy}, {config.topology_scope} scope",
        f"CPU {config.cpu_policy}{cpu_options}, memory {config.memory_policy}",
    ]
    return [
        field("Kubelet", rules, output.width),
        *(section for pod in fit.pods for section in _pod_sections(pod, output)),
    ]


def verdict_table(fit: Fit) -> Table:
    """Among several nodes the cause is shown too, and a pod that an obstacle keeps from running as blocked."""
    with_causes = any(each.obstacles is not None or each.troubles for each in fit.pods)
    with_refuser = any(each.scheduler is not None for each in fit.pods)

    def row(each: PodFit) -> list[Span]:
        if each.obstacles and each.verdict is not Verdict.REJECT:
            cells = [span(each.pod.label), span("blocked", BAD), span(NONE), span("; ".join(each.obstacles))]
        elif (each.troubles or each.unread) and each.verdict is Verdict.ADMIT:
            cells = [span(each.pod.label), span(Verdict.DEPENDS, DOUBTFUL), span(NONE)]
            cells += [span(each.troubles[0].message if each.troubles else each.unread[0].cause)] if with_causes else []
        else:
            cells = [span(each.pod.label), span(each.verdict, _STYLES[each.verdict]), span(each.reason or NONE)]
            cells += [span(each.cause or NONE)] if with_causes else []
        return [*cells, span(each.refused_by or NONE)] if with_refuser else cells

    columns = [Column("POD"), Column("VERDICT"), Column("REASON")]
    if with_causes:
        columns.append(Column("CAUSE", Overflow.BELOW))
    if with_refuser:
        columns.append(Column("BY"))
    return Table(columns, list(map(row, fit.pods)))


def admitted_on(sure: int, doubtful: int, nodes: int) -> str:
    """The end of a sentence about a pod."""
    answered = f"of the {plural(nodes, 'node')} that answered"
    if doubtful and not sure:
        return f"may be admitted on {doubtful} {answered}, but that is not certain"
    more = f", and may be on {doubtful} more" if doubtful else ""
    return f"would be admitted on {sure or 'none'} {answered}{more}"


def notes_of(fit: PodFit, *, in_sections: bool) -> list[Finding]:
    """Its findings, less those that its sections show."""
    return [each for each in fit.findings if not (in_sections and (each is _doubt(fit) or each in fit.troubles))]


def _doubt(fit: PodFit) -> Finding | None:
    return next((each for each in fit.findings if each.code in _DOUBTS and each.message == fit.cause), None)


def _pod_sections(fit: PodFit, output: Output) -> Iterator[list[Line]]:
    is_claim = fit.pod.kind in (CLAIM, TEMPLATE)
    title = f"one with only {fit.pod.label}" if is_claim else f"{fit.pod.label} ({fit.qos})"
    head, *rest = answer_sections(fit, output)
    yield [*field("Pod", [title], output.width, style=NAME), *head]
    yield from rest


def answer_sections(fit: PodFit, output: Output) -> Iterator[list[Line]]:
    width = output.width
    yield list(_verdict_lines(fit, width))
    yield from claim_sections(fit.claims, width, in_full=output.wide)
    yield output.table(_need_table(fit))
    if fit.verdict is not Verdict.REJECT and not (fit.preempts or _has_only_claims(fit)):
        yield output.table(_container_table(fit, output.wide))
    if output.wide:
        yield output.table(_hint_table(fit))
    if fit.remedies or fit.reason not in (None, UNSCHEDULABLE):
        found = (remedy_text(remedy, several=len(fit.containers) > 1) for remedy in fit.remedies)
        either = [f"or {text}" if index else text for index, text in enumerate(found)]
        yield field(
            "Would fit", either or ["no way was found by ending pods, asking for less or another policy"], width
        )


def _has_only_claims(fit: PodFit) -> bool:
    """The kubelet then gives it nothing, and a row of dashes would read as if it got no device."""
    grants = (grant for container in fit.containers for grant in container.grants)
    return bool(fit.pod.claims or fit.claims) and not any(g.cpus or g.memory_numa or g.devices for g in grants)


def _verdict_lines(fit: PodFit, width: int | None) -> Iterator[Line]:
    yield from field("Verdict", [_verdict_text(fit)], width, style=_STYLES[fit.outlook])
    if fit.copies:
        count = (
            f"{fit.copies} or more such pods"
            if fit.copies == max(MOST_COPIES, fit.pod.replicas)
            else plural(fit.copies, "such pod")
        )
        wanted = f", of the {fit.pod.replicas} that are wanted" if fit.copies < fit.pod.replicas else ""
        yield from field("Room for", [count + wanted], width, style=DOUBTFUL if wanted else "")
    if fit.scheduler:
        yield from field("Scheduler", [", ".join(each.message for each in fit.scheduler)], width)
        # A request's funnel follows in a section of its own.
        funnels = tuple(each.summary for each in fit.claims)
        if causes := [each.cause for each in fit.scheduler if not each.cause.endswith(funnels)]:
            yield from field("Cause", causes, width)
        if fit.reason != UNSCHEDULABLE:
            yield from field("If bound", [f"with nodeName set, the kubelet would say {fit.reason}"], width)
    elif fit.reason:
        yield from field("At worst" if fit.verdict is Verdict.DEPENDS else "Reason", [fit.reason], width)
        yield from field("Message", [fit.message or ""], width)
    if fit.cause and not fit.scheduler:
        yield from field("Cause", [fit.cause], width)
    if (doubt := _doubt(fit)) and doubt.fix:
        yield from field("Next step", [doubt.fix], width)
    if fit.obstacles:
        yield from field("Blocked", fit.obstacles, width, style=BAD)
    if fit.troubles:
        texts = [each.message.removeprefix(f"{fit.pod.label} ") for each in fit.troubles]
        yield from field("At risk", [f"it {text}" for text in texts], width, style=BAD)
        yield from field("Next step", [fit.troubles[0].fix], width)


def _verdict_text(fit: PodFit) -> str:
    if fit.verdict is Verdict.DEPENDS:
        if fit.reason:
            return "depends on which devices are picked"
        return _DOUBTS[doubt.code] if (doubt := _doubt(fit)) else "depends on a DRA driver"
    if fit.verdict is Verdict.REJECT and fit.refused_by:
        fate = "stay Pending" if fit.refused_by == "scheduler" else "be sent here, and fail"
        return f"reject, by the {fit.refused_by}: the pod would {fate}"
    if fit.verdict is Verdict.REJECT:
        return fit.verdict.value
    unknown = [finding.subject for finding in fit.findings if finding.code == "resource-unknown"]
    admit = f"admit, without {listed(unknown)}" if unknown else "admit"
    if fit.troubles and not fit.obstacles:
        if fit.troubles[0].code != DEVICE_IN_TROUBLE:
            return f"{admit}, but it could not use its devices"
        return f"{admit}, but a device in trouble is among those that it could get"
    if fit.unread:
        return f"{admit} by what could be read, which is not enough to be sure"
    return f"blocked, although the kubelet alone would {admit}" if fit.obstacles else admit


def remedy_text(remedy: Remedy, *, several: bool) -> str:
    if isinstance(remedy, ChangePolicy):
        return f"under the policy {remedy.policy}" + (f", in {remedy.scope} scope" if remedy.policy != "none" else "")
    if isinstance(remedy, FinishPods):
        pods, count = ", ".join(pod.pod_label for pod in remedy.pods), len(remedy.pods)
        if count == 1:
            return f"if {pods} finished"
        return f"if {count} pods finished{'' if remedy.fewest else ' (fewer might do)'}: {pods}"
    limits = " ".join(f"{name}={format_amount(name, amount)}" for name, amount in remedy.limits.items())
    return f"with at most {limits}{' in each container' if several else ''}"


def _need_table(fit: PodFit) -> Table:
    nodes = sorted({node for need in fit.needs for node in need.free_by_node})
    # Large machines have many nodes with nothing on them.
    nodes = [node for node in nodes if len(nodes) <= 8 or any(need.free_by_node.get(node) for need in fit.needs)]
    rows = [
        [
            span(need.resource),
            span(format_amount(need.resource, need.amount)),
            span(format_amount(need.resource, need.free), BAD if need.free < need.amount else ""),
            *(
                span(format_amount(need.resource, free), DOUBTFUL if free < need.amount else GOOD)
                if (free := need.free_by_node.get(node)) is not None
                else span("-")
                for node in nodes
            ),
        ]
        for need in fit.needs
    ]
    return Table(
        [
            *map(Column, ("RESOURCE", "NEEDS", "FREE")),
            *(Column(f"{'NODE' if len(nodes) <= 4 else 'N'}{node}") for node in nodes),
        ],
        rows,
    )


def _container_table(fit: PodFit, wide: bool) -> Table:
    def row(container: ContainerFit) -> list[Span]:
        def either(text: Callable[[Grant], str]) -> str:
            return _some(dict.fromkeys(text(grant) or "-" for grant in container.grants), " or ")

        loose = any(grant.numa and not grant.preferred for grant in container.grants)
        numa = either(lambda grant: format_ranges(grant.numa or ()) or "any")
        if not container.exhaustive:
            numa = f"e.g. {numa}"
        return [
            span(container.name + ("" if container.role is Role.APP else f"({container.role})")),
            span(f"{numa} (misaligned)", DOUBTFUL) if loose else span(numa),
            span(either(lambda grant: _cpus(grant, wide))),
            span(either(lambda grant: f"on {format_ranges(grant.memory_numa)}" if grant.memory_numa else "")),
            span(
                ", ".join(_devices(picks, wide) for picks in zip(*(g.devices for g in container.grants), strict=True))
                or "-"
            ),
        ]

    columns = [Column("CONTAINER"), Column("NUMA"), Column("CPUS"), Column("MEMORY"), Column("DEVICES", Overflow.BELOW)]
    return Table(columns, list(map(row, fit.containers)))


def _cpus(grant: Grant, wide: bool) -> str:
    text = f"{len(grant.cpus)} on {format_ranges(grant.cpu_numa)}" if grant.cpus else ""
    return f"{text} ({format_ranges(grant.cpus)})" if wide and text else text


def _devices(picks: Sequence[DeviceGrant], wide: bool) -> str:
    """One resource, over every way in which the container can be served."""
    first, nodes = picks[0], {node for pick in picks for node in pick.numa}
    forced = all(pick.forced and pick.numa == first.numa for pick in picks)
    where = f" {'on' if forced else 'among'} {format_ranges(nodes)}" if nodes else ""
    known = wide and first.chosen_by != "arbitrary" and {*picks} == {first}
    return f"{len(first.ids)} {first.resource}{where}" + (f" ({','.join(fold_ids(first.ids))})" if known else "")


def _hint_table(fit: PodFit) -> Table:
    def sets(masks: tuple[Nodes, ...] | None) -> str:
        return "<too many>" if masks is None else _some((f"{{{format_ranges(m)}}}" for m in masks), " ") or NONE

    def cells(hints: HintList) -> list[str]:
        return ["any", "-"] if hints.preferred is None else [sets(hints.preferred), sets(hints.others)]

    rows = []
    for merge in fit.merges:
        who = merge.container or "<pod>"
        rows += [[who, hints.resource, *cells(hints)] for hints in merge.hints]
        won = sets(() if merge.numa is None else (merge.numa,))
        rows.append([who, "<merged>", *([won, "-"] if merge.preferred or not merge.numa else [NONE, won])])
    columns = [Column("HINTS", Overflow.GROUP), *map(Column, ("RESOURCE", "PREFERRED", "OTHER"))]
    return Table(columns, [list(map(span, row)) for row in rows])


def _some(texts: Iterable[str], between: str) -> str:
    """The JSON has them all."""
    all_texts = list(texts)
    if len(all_texts) <= _MOST_SHOWN + 1:
        return between.join(all_texts)
    return between.join([*all_texts[:_MOST_SHOWN], f"+{len(all_texts) - _MOST_SHOWN} more"])
