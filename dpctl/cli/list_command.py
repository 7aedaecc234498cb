from typing import Annotated

import typer

from dpctl.cli.options import Invocation, ResourceArgument
from dpctl.cli.outcome import end_if_unanswered, run_once, say_limits
from dpctl.errors import InvalidRequest, Unreadable
from dpctl.model.devices import resource_matches
from dpctl.model.wording import counted
from dpctl.render.output import Format, note


def list_devices(
    invocation: Invocation,
    resource: ResourceArgument = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Only devices held in this namespace.")
    ] = None,
    pod: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only devices held by this pod: NAME, NAMESPACE/NAME or UID.")
    ] = None,
    numa: Annotated[
        list[int] | None, typer.Option(metavar="N", help="Only devices on this NUMA node; repeatable.")
    ] = None,
    free: Annotated[bool, typer.Option("--free", help="Only healthy devices that nobody holds.")] = False,
    unhealthy: Annotated[bool, typer.Option("--unhealthy", help="Only devices that are Unhealthy or Unknown.")] = False,
    summary: Annotated[bool, typer.Option("--summary", help="Only the counts per resource.")] = False,
) -> None:
    """Show each device's health, NUMA node and holder.

    \b
    Examples:
      dpctl list
      dpctl list nvidia.com/gpu --free --numa 0
      dpctl list -n ml -o json
    """
    from dpctl.node.answers import require_devices, stream_failures, unknown_resource
    from dpctl.node.read import read_node
    from dpctl.node.selection import Selection
    from dpctl.render.devices import claim_table, device_document, device_table, summary_table

    if free and (unhealthy or namespace or pod):
        raise InvalidRequest(
            "a free device is healthy and has no holder", "Use --free without --unhealthy, -n and --pod."
        )
    selection = Selection(
        resource=resource, namespace=namespace, pod=pod, numa=tuple(numa or ()), free=free, unhealthy=unhealthy
    )
    with invocation.node() as settings:
        state = run_once(read_node(settings, resource=resource))
    require_devices(state, settings, resource)
    whole, claims, output = selection.resources(state), selection.claims(state), invocation.output
    if (namespace or pod) and whole and not any(each.holders_known for each in whole):
        raise Unreadable("there is no kubelet to tell who holds these devices", "Leave out -n and --pod.")
    shown = [selection.narrow(each) for each in (whole if summary else selection.with_uncounted(state, whole))]
    if output.structured:
        output.show_document(device_document(state, shown if summary else whole, None if summary else shown, claims))
    elif output.format is Format.NAME:
        output.show_names(
            (r.label for r in shown) if summary else (f"{r.label}/{d.id}" for r in shown for d in r.devices)
        )
    elif summary:
        output.show(output.table(summary_table(shown)))
    else:
        output.show(
            output.table(device_table(shown, state.pci, wide=output.wide)),
            output.table(claim_table(claims if output.headers else [])),
            output.table(summary_table(whole if output.headers and not selection.narrows_devices else [])),
        )
    failures = stream_failures(state)
    if resource and not (whole or claims or failures):
        missing = unknown_resource(state, resource)
        note(f"{missing.cause}. {missing.next_step}")
    elif not (claims or failures or any(each.devices for each in shown)) and (selection.narrows_devices or not whole):
        note(
            "no device matches."
            if selection.narrows_devices
            else "no devices found; `dpctl plugins` shows the sockets."
        )
    if uncounted := [each for each in state.uncounted if not resource or resource_matches(each.resource, resource)]:
        note(f"the host has {counted(len(uncounted), 'device')} that the kubelet does not count; see `dpctl doctor`.")
    say_limits(state, whole, by_numa=bool(numa))
    end_if_unanswered(failures)
