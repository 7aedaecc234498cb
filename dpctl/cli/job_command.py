from typing import Annotated

import typer

from dpctl.cli.notes import Note
from dpctl.cli.options import IgnoreOption, Invocation, finds_its_nodes, ignoring
from dpctl.cli.report import Report, Result, deliver
from dpctl.errors import DpctlError
from dpctl.render.output import Format


@finds_its_nodes
def job(
    invocation: Invocation,
    name: Annotated[str, typer.Argument(metavar="NAME", help="NAME, or KIND/NAME.", show_default=False)],
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Default: any that has such a job.")
    ] = None,
    ignore: IgnoreOption = None,
) -> None:
    """Say why a job is Pending, dead or slow.

    For a Job, JobSet, PyTorchJob, TrainJob, MPIJob, RayJob, RayCluster, LeaderWorkerSet, Volcano Job, Deployment or
    StatefulSet. It asks the API server, and then the job's nodes through the DaemonSet or --debug-pod. Exits 1 for a
    warning or an error, and otherwise 3 if a node could not be read.

    \b
    Examples:
      dpctl describe job llama -n ml --debug-pod
      dpctl describe job pytorchjob/bert --smi --debug-pod
      dpctl describe job llama --demo      # or bert, or finetune
    """
    from dpctl.cli.job_inquiry import Inquiry
    from dpctl.render.describe_job import job_document, job_sections, pod_table
    from dpctl.render.fleet import several

    inquiry, output = Inquiry(ignoring(invocation, ignore)), invocation.output
    described = inquiry.describe(name, namespace)
    unread = {each.node: each.error for each in inquiry.unread if each.error}
    unchecked = list(dict.fromkeys(error for each in described.accounts.values() for error in each.coverage.failures))
    is_complete = not (unread or unchecked or inquiry.gaps)
    if output.structured:
        result = Result(job_document(described, unread, is_complete=is_complete))
    elif output.format is Format.NAME:
        result = Result(names=[f"{described.job.namespace}/{each.name}" for each in described.job.members])
    elif output.headers:
        result = Result(sections=job_sections(described, output, is_complete=is_complete))
    else:
        result = Result(tables=[pod_table(described, folds=False)])
    alike: dict[tuple[str, str], list[str]] = {}
    for node, error in unread.items():
        alike.setdefault((error.cause, error.next_step), []).append(node)
    names = several if output.width and not output.wide else ", ".join
    failures = [
        DpctlError(f"{names(nodes)} could not be read: {cause}", step) for (cause, step), nodes in alike.items()
    ]
    notes = [Note(f"not all was checked: {each.cause}.", True, "unchecked") for each in unchecked if described.is_grave]
    deliver(invocation, Report(result, notes, [*inquiry.gaps, *failures], described.is_grave, unchecked=unchecked))
