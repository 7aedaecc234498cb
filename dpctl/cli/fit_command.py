from dataclasses import replace
from typing import Annotated

import typer

from dpctl.cli.answer import answer
from dpctl.cli.notes import notes_on
from dpctl.cli.options import IgnoreTroubleOption, Invocation, for_any_node, ignoring
from dpctl.cli.pod_file_option import ManifestOption, load_pods
from dpctl.cli.report import Report, Result
from dpctl.errors import InvalidRequest
from dpctl.model.podspec import is_built_in
from dpctl.model.wording import some
from dpctl.render.output import Format
from dpctl.settings import Settings


@for_any_node
def fit(
    invocation: Invocation,
    files: ManifestOption = None,
    requests: Annotated[
        list[str] | None,
        typer.Option("--request", metavar="NAME=QTY", help="In place of a file, one container's limit; repeatable."),
    ] = None,
    replicas: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=100_000, help="How many must fit, in place of the manifest's.")
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Suppose this topology policy: none, best-effort, restricted or single-numa-node."
        ),
    ] = None,
    scope: Annotated[str | None, typer.Option(metavar="NAME", help="Suppose this scope: container or pod.")] = None,
    ignore: IgnoreTroubleOption = None,
) -> None:
    """Predict whether the kubelet would admit a pod, and why not.

    A rejection comes with the kubelet's own reason, the cause, and what would make the pod fit. -o wide adds
    the NUMA nodes that each resource could use, and those chosen. No plugin is called unless you add --direct
    or --socket.

    With --api or --node it answers for the scheduler too. Over several nodes it places all the pods together, and
    exits with 1 unless all that run at once fit.

    \b
    Examples:
      dpctl fit -f pod.yaml
      dpctl fit -f pod.yaml -f claim.yaml --api
      dpctl fit -f job.yaml --all-nodes
      kubectl get job train -o yaml | dpctl fit -f - --policy restricted
      dpctl fit --request nvidia.com/gpu=4 --request cpu=8 --request memory=16Gi
    """
    from dpctl.actions.fit import predict_with_room
    from dpctl.cli.fit_together import Together, with_replicas
    from dpctl.fit.inputs import check_suppositions, with_full_names
    from dpctl.fit.manifest_notes import NOT_JUDGED
    from dpctl.node.require import asked_for_failures
    from dpctl.render.fit import fit_sections, notes_of, verdict_table
    from dpctl.render.fit_documents import fit_document
    from dpctl.workload.pods import pod_from_requests

    if bool(files) == bool(requests):
        cause = "-f and --request both describe the pod" if files else "no pod is given"
        raise InvalidRequest(cause, "Give either -f FILE, or --request NAME=QUANTITY.")
    pods = load_pods(files, lone_claims=True) if files else [pod_from_requests(requests or ())]
    check_suppositions(policy, scope)
    pods, together = with_replicas(pods, replicas) if replicas else pods, None
    output, invocation = invocation.output, ignoring(invocation, ignore)
    if invocation.remote:
        from dpctl.cli.reach import fleet_of

        # Among all the nodes, so that a short name means the same on one that lacks the resource.
        known = sorted({name for node in fleet_of(invocation).nodes for name in node.capacity})
        pods = [with_full_names(pod, known, "the selection of nodes") for pod in pods]
        together = Together(pods, len(fleet_of(invocation).nodes)) if invocation.among_nodes else None

    async def ask(settings: Settings) -> Report:
        state, fit, room, cluster = await predict_with_room(pods, settings, policy=policy, scope=scope)
        if together:
            together.add(fit, room, cluster)
        running = [each.pod for each in fit.pods if each.would_run]
        if output.structured:
            result = Result(fit_document(state, fit))
        elif output.format is Format.NAME:
            names = [pod.name for pod in running]
            if invocation.among_nodes:
                names = [state.name] if len(running) == len(pods) and not fit.unanswered else []
            result = Result(names=names)
        elif invocation.at_a_glance and len(running) == len(pods):
            result = Result(gist=(f"would admit {some([pod.label for pod in pods])}",))
        else:
            sections = fit_sections(fit, output) if invocation.in_full and output.headers else []
            summarised = invocation.among_nodes or len(fit.pods) > 1 or not output.headers
            result = Result(sections=sections, tables=[verdict_table(fit)] if summarised else [])
        in_sections = bool(result.sections)
        findings = [*fit.findings, *(each for pod in fit.pods for each in notes_of(pod, in_sections=in_sections))]
        # The first are said as errors, and several nodes end with the pods together.
        unsaid = (NOT_JUDGED, *(["judged-alone"] if together else []))
        are_too_few = bool(replicas) and any(each.has_too_little_room for each in fit.pods if not each.unread)
        return Report(
            result,
            notes_on(each for each in findings if each.code not in unsaid),
            [*asked_for_failures(state), *fit.unanswered],
            bad_news=are_too_few or any(not (each.would_run or each.unread) for each in fit.pods),
            unchecked=list(dict.fromkeys(error for each in fit.pods for error in each.unread)),
        )

    requested = {name for pod in pods for name in pod.resource_names if not is_built_in(name)}
    if invocation.remote and not requested:  # no names would mean every plugin
        invocation = replace(invocation, settings=replace(invocation.settings, direct=False))
    answer(invocation, ask, resources=sorted(requested), conclude=together.conclude if together else None)
