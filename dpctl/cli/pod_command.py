from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Annotated, NamedTuple

import typer

from dpctl.cli.answer import answer
from dpctl.cli.notes import caveats_of, notes_on
from dpctl.cli.options import Invocation, for_any_node
from dpctl.cli.report import Conclusion, Report, Result, named
from dpctl.errors import NotFound
from dpctl.model.fit import Verdict
from dpctl.model.wording import plural
from dpctl.render.output import Format
from dpctl.settings import Settings


@for_any_node
def pod(
    invocation: Invocation,
    name: Annotated[str, typer.Argument(metavar="NAME", help="NAME, NAMESPACE/NAME or a UID.", show_default=False)],
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Default: any that has such a pod.")
    ] = None,
) -> None:
    """Show what a pod was granted, and whether it really has it.

    For each container: its devices and whether it can use them, how it last ended, its last log lines, and its real
    CPUs and memory nodes. Then its devices' faults and the findings about the pod. Exits 1 for a warning or an error.

    With --api or --node it also explains a pod that is Pending, was rejected or is stuck.

    \b
    Examples:
      sudo dpctl describe pod train-0 -n ml
      dpctl describe pod train-2 -n ml --all-nodes
      dpctl describe pod train-1 --demo --scenario lost-access
    """
    from dpctl.actions.describe import describe_pod, with_log_of
    from dpctl.model.pod_status import Stage
    from dpctl.node.describe_pod import NoSuchPod
    from dpctl.node.require import api_errors
    from dpctl.render.describe_pod import pod_description_document, pod_sections
    from dpctl.render.fit import notes_of, verdict_table

    # A node's pod must know whose lines to send.
    invocation = replace(invocation, settings=with_log_of(invocation.settings, name, namespace))
    if invocation.remote and invocation.among_nodes:
        invocation = replace(invocation, remote=invocation.remote._replace(with_pod=(name, namespace)))
    output = invocation.output

    async def ask(settings: Settings) -> Report:
        try:
            described = await describe_pod(name, settings, namespace=namespace)
        except NoSuchPod as absent:
            if not invocation.among_nodes:
                raise
            return Report(Result(), marks=[_Elsewhere(absent.node)])
        state, status, fit = described.state, described.status, described.fit
        devices = [each.device for container in described.containers for each in container.devices]
        mark: Hashable = _Found(described.diagnosis.is_grave)
        if status and status.stage is Stage.UNSCHEDULED:
            mark = _Unscheduled(described.label, status.message, fit.pods[0].outlook if fit else None)
        if output.structured:
            result = Result(pod_description_document(described))
        elif output.format is Format.NAME:
            result = Result(names=[named(settings, f"{each.resource}/{each.id}") for each in devices])
        elif isinstance(mark, _Unscheduled) and not invocation.in_full:
            result = Result(tables=[verdict_table(fit)] if fit else [])
        else:
            result = Result(sections=pod_sections(described, output))
        resources = [each for each in state.resources if any(each.name == device.resource for device in devices)]
        notes = caveats_of(state, resources, with_usual=output.wide)
        if fit:
            notes += notes_on([*fit.findings, *notes_of(fit.pods[0], in_sections=bool(result.sections))])
        unchecked = described.diagnosis.coverage.failures
        failures = [*filter(None, [described.fit_error]), *api_errors(state)]
        return Report(result, notes, failures, described.diagnosis.is_grave, [mark], unchecked)

    answer(invocation, ask, conclude=partial(_conclude, name) if invocation.among_nodes else None)


class _Found(NamedTuple):
    is_grave: bool


class _Elsewhere(NamedTuple):
    node: str | None


class _Unscheduled(NamedTuple):
    label: str
    # The scheduler's.
    message: str | None
    outlook: Verdict | None


def _conclude(name: str, marks: Counter[Hashable], nodes: int) -> Conclusion:
    from dpctl.render.fit import admitted_on

    answered = f"the {plural(nodes, 'node')} that answered"
    if waiting := [each for each in marks if isinstance(each, _Unscheduled)]:
        first = waiting[0]
        sure = sum(marks[each] for each in waiting if each.outlook is Verdict.ADMIT)
        doubtful = sum(marks[each] for each in waiting if each.outlook is Verdict.DEPENDS)
        said = [f"The scheduler says: {first.message}"] if first.message else []
        return Conclusion([f"{first.label} has no node. It {admitted_on(sure, doubtful, nodes)}.", *said], True)
    if found := [each for each in marks if isinstance(each, _Found)]:
        return Conclusion([], any(each.is_grave for each in found))
    if node := next((each.node for each in marks if isinstance(each, _Elsewhere) and each.node), None):
        raise NotFound(f"{name} is on the node {node}, which is not among {answered}", f"Ask with --node {node}.")
    raise NotFound(f"none of {answered} has a pod {name}", "Check its name and namespace with `kubectl get pods -A`.")
