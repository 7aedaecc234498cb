from typing import Annotated

import typer

from dpctl.cli.manifests import ManifestOption, load_pods
from dpctl.cli.options import Invocation
from dpctl.cli.outcome import Exit, end_if_unanswered, run_once, say_findings
from dpctl.errors import InvalidRequest
from dpctl.render.output import Format


def fit(
    invocation: Invocation,
    files: ManifestOption = None,
    requests: Annotated[
        list[str] | None,
        typer.Option("--request", metavar="NAME=QTY", help="In place of a file, one container's limit; repeatable."),
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Suppose this topology policy: none, best-effort, restricted or single-numa-node."
        ),
    ] = None,
    scope: Annotated[str | None, typer.Option(metavar="NAME", help="Suppose this scope: container or pod.")] = None,
) -> None:
    """Predict whether the kubelet would admit a pod, and why not.

    A rejection comes with the kubelet's own reason, the cause, and what would make the pod fit. With -o wide,
    the hints and their merge are shown. No plugin is called unless you add --direct or --socket.

    \b
    Examples:
      dpctl fit -f pod.yaml
      kubectl get job train -o yaml | dpctl fit -f - --policy restricted
      dpctl fit --request nvidia.com/gpu=4 --request cpu=8 --request memory=16Gi
    """
    from dpctl.model.fit import Verdict
    from dpctl.node.answers import stream_failures
    from dpctl.node.fit import predict_fit
    from dpctl.render.fit import fit_sections
    from dpctl.render.fit_documents import fit_document
    from dpctl.workload.pods import pod_from_requests

    if bool(files) == bool(requests):
        cause = "-f and --request both describe the pod" if files else "no pod is given"
        raise InvalidRequest(cause, "Give either -f FILE, or --request NAME=QUANTITY.")
    pods = load_pods(files) if files else [pod_from_requests(requests or ())]
    with invocation.node() as settings:
        state, result = run_once(predict_fit(pods, settings, policy=policy, scope=scope))
    output = invocation.output
    if output.structured:
        output.show_document(fit_document(state, result))
    elif output.format is Format.NAME:
        output.show_names(each.pod.name for each in result.pods if each.verdict is Verdict.ADMIT)
    else:
        output.show(*fit_sections(result, output))
    say_findings([*result.findings, *(finding for pod in result.pods for finding in pod.findings)])
    end_if_unanswered([*stream_failures(state), *result.unanswered])
    if any(pod.verdict is not Verdict.ADMIT for pod in result.pods):
        raise typer.Exit(Exit.BAD_NEWS)
