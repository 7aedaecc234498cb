from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from dpctl.cli.answer import answer
from dpctl.cli.notes import Note, limits_of, troubles_of
from dpctl.cli.options import IgnoreTroubleOption, Invocation, ResourceArgument, for_any_node, ignoring
from dpctl.cli.report import Conclusion, Report, Result, named
from dpctl.errors import DpctlError, InvalidRequest, NotFound, PermissionDenied, Unreadable
from dpctl.model.access import PROCESSES_HIDDEN, SEEING_PROCESSES, Use
from dpctl.model.devices import Resource, resource_matches
from dpctl.model.node import NodeState
from dpctl.model.wording import plural, some
from dpctl.render.output import Format, Output
from dpctl.render.text import paragraph
from dpctl.settings import Settings

if TYPE_CHECKING:
    from dpctl.node.selection import Selection
    from dpctl.node.tally import Tally

_MATCHES = "matches"


@for_any_node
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
    unhealthy: Annotated[
        bool,
        typer.Option("--unhealthy", help="Only devices that are not Healthy."),
    ] = False,
    busy: Annotated[
        bool,
        typer.Option("--busy", help="Only those held, or open in any process. `gpu` then means every GPU."),
    ] = False,
    exit_code: Annotated[bool, typer.Option("--exit-code", help="Exit with 1 if any device is listed.")] = False,
    summary: Annotated[bool, typer.Option("--summary", help="Only the counts per resource.")] = False,
    ignore: IgnoreTroubleOption = None,
) -> None:
    """Show each device's health, NUMA node and holder.

    \b
    Examples:
      dpctl list nvidia.com/gpu --free --numa 0
      dpctl list -n ml -o json
      dpctl list --all-nodes --summary
      sudo dpctl list gpu --busy --exit-code   # before a driver upgrade
    """
    from dpctl.actions.read import read_with, read_with_users
    from dpctl.node.lazy_version import VERSION_IF_IT_MATTERS
    from dpctl.node.require import asked_for_failures, require_devices, unknown_resource
    from dpctl.node.selection import Selection
    from dpctl.node.tally import why_unusable
    from dpctl.render.device_documents import device_document
    from dpctl.render.devices import claim_table, device_table, summary_table
    from dpctl.render.ports import port_table
    from dpctl.render.tallies import NodeTally, overlaps, tally_table

    if free and (unhealthy or busy or namespace or pod):
        raise InvalidRequest(
            "a free device is healthy and has no holder", "Use --free without --unhealthy, --busy, -n and --pod."
        )
    # Before a driver upgrade, a GPU that is shared, divided or claimed must not be missed for its other name.
    only_gpus = busy and resource == "gpu"
    selection = Selection(
        resource=None if only_gpus else resource,
        only_gpus=only_gpus,
        namespace=namespace,
        pod=pod,
        numa=tuple(numa or ()),
        free=free,
        unhealthy=unhealthy,
        busy=busy,
    )
    output, invocation = invocation.output, ignoring(invocation, ignore)
    if exit_code:
        from dpctl.node.list_gate import has_unlisted_match, unchecked_for, unknown_holder

    async def ask(settings: Settings) -> Report:
        # -o wide has a note on what the version means for the holders.
        more = () if output.wide else (VERSION_IF_IT_MATTERS,)
        state, seen = await (
            read_with_users(settings, resource) if busy else read_with(settings, *more, resource=resource)
        )
        require_devices(state, settings, resource)
        whole, claims = selection.resources(state), selection.claims(state)
        if (namespace or pod or busy) and whole and not any(each.holders_known for each in whole):
            raise Unreadable("there is no kubelet to tell who holds these devices", "Leave out -n, --pod and --busy.")
        if free and whole and all(each.dra and not each.dra.knows_free for each in whole):
            raise Unreadable(f"only the API server's claims tell what {whole[0].label} has free", "Add --api.")
        candidates = whole if summary else selection.with_uncounted(state, whole)
        shown = [selection.narrow(each, state.hardware, state.use) for each in candidates]
        marks: list[Hashable] = []
        tallies: tuple[Tally, ...] = ()
        if summary and invocation.at_a_glance:
            closed = why_unusable(state, seen.node_object, whole)
            marks.append(counted := NodeTally(_tallies(state, shown, selection), closed))
            result = Result(gist=counted.gist)
        elif output.structured:
            result = Result(device_document(state, shown if summary else whole, None if summary else shown, claims))
        elif output.format is Format.NAME:
            names = (r.label for r in shown) if summary else (f"{r.label}/{d.id}" for r in shown for d in r.devices)
            result = Result(names=[named(settings, name) for name in names])
        else:
            totals = shown if summary else whole
            if not summary and (selection.narrows_devices or not output.headers):
                totals = []
            devices = [] if summary else [device_table(shown, state.hardware, output, state.use)]
            # On a terminal, only those whose devices have no rows. A pipe has them all, as scripts may expect.
            rest = [each for each in claims if not (output.width and any(own.device for own in each.claim.devices))]
            tables = [*devices, claim_table(rest if output.headers and not summary else [])]
            if output.width:
                tallies = _tallies(state, totals, selection)
                tables.append(tally_table(tallies))
            else:
                tables.append(summary_table(totals, state.hardware, with_unhealthy=invocation.remote is not None))
            # A shared plugin's IDs name no port, so one in trouble would have no row.
            ports = [each for each in state.hardware.ports if output.wide or (output.width and each[0].trouble)]
            result = Result(tables=[*tables, port_table(ports if totals and not summary else [])])
        failures, sentences = asked_for_failures(state), []
        bounds = _bounds_of_health(state, whole) if unhealthy and exit_code else []
        if resource and not (only_gpus or whole or claims or failures):
            missing = unknown_resource(state, resource)
            if exit_code:
                raise missing  # a script would take a misspelt name for an idle resource
            sentences.append(f"{missing.cause}. {missing.next_step}")
        elif not (
            whole
            or claims
            or failures
            or selection.narrows_devices
            or result.gist
            or any(each.devices for each in shown)
        ):
            sentences.append("no devices found; `dpctl plugins` shows the sockets.")
        elif selection.narrows_devices and not (summary or claims or failures or any(each.devices for each in shown)):
            sentences.append(" ".join(["no device matches.", *bounds]))
        if count := sum(not resource or resource_matches(each.resource, resource) for each in state.uncounted):
            sentences.append(
                f"the host has {plural(count, 'device')} that the kubelet does not count; see `dpctl doctor`."
            )
        limits = limits_of(state, whole, by_numa=bool(numa), wide=output.wide)
        if free:
            sentences += [each.text for each in state.caveats_about(whole) if each.code == "dra-free" and each.usual]
        notes = [*map(Note, sentences), *troubles_of(state, whole), *limits, *_about_use(state.use)]
        if result.gist or tallies:  # which count those as bad
            unsaid = ("trouble", "hidden-unhealthy") if result.gist else ("trouble",)
            notes = [each for each in notes if each.kind not in unsaid]
        if sums := [
            *overlaps(tallies),
            *(["`dpctl doctor` says what to do."] if any(each.bad for each in tallies) else []),
        ]:
            notes.append(Note(" ".join(sums)))
        if state.use and state.use.hidden:
            failures.append(PermissionDenied(f"more devices may be open: {PROCESSES_HIDDEN}", SEEING_PROCESSES))
        if not exit_code:
            return Report(result, notes, failures, marks=marks)
        is_any_listed = (
            bool(claims) or any(each.devices for each in shown) or has_unlisted_match(selection, state, whole)
        )
        marks += [_MATCHES] if is_any_listed else []
        if error := unknown_holder(selection, seen):
            if not invocation.among_nodes:
                raise error
            marks.append(error)
        return Report(result, notes, failures, is_any_listed, marks, unchecked_for(selection, state, whole))

    conclude = _conclude if exit_code else None
    answer(
        invocation,
        ask,
        resources=[resource] if resource else [],
        conclude=conclude,
        total=partial(_total, output) if summary else None,
    )


def _conclude(marks: Counter[Hashable], nodes: int) -> Conclusion:
    """A pod is on one node, so its name is misspelt only if no node knows it."""
    errors = [mark for mark in marks if isinstance(mark, DpctlError)]
    if errors and sum(marks[each] for each in errors) == nodes:
        cause = errors[0].cause.replace("this node has no", f"the {plural(nodes, 'node')} that answered have no")
        raise NotFound(cause, errors[0].next_step)
    return Conclusion([], marks[_MATCHES] > 0)


def _tallies(state: NodeState, resources: Sequence[Resource], selection: "Selection") -> tuple["Tally", ...]:
    from dpctl.node.tally import tally_of
    from dpctl.render.devices import accelerators_first

    ordered = accelerators_first(resources, state.hardware)
    return tuple(tally_of(state, each, with_hidden=not selection.narrows_devices) for each in ordered)


def _total(output: Output, marks: Counter[Hashable], _: int) -> Result:
    from dpctl.render.tallies import NodeTally, overlaps, summed, tally_table, usable_nodes

    nodes = [each for each in marks.elements() if isinstance(each, NodeTally)]
    sums = summed(nodes)
    sentences = " ".join([*usable_nodes(nodes), *overlaps(sums)])
    return Result(tables=[tally_table(sums)], closing=paragraph(sentences, output.width))


def _about_use(use: Use | None) -> Iterator[Note]:
    if use and use.on_driver:
        users = some(user.label for user in use.on_driver)
        yield Note(f"these have no device open, but keep a driver from unloading: {users}.", warning=True)


def _bounds_of_health(state: NodeState, resources: Sequence[Resource]) -> list[str]:
    from dpctl.render.coverage import limits

    sentences = limits(state.coverage)
    if any(each.connected and each.capacity is None for each in resources):
        sentences.append("Only --api counts the idle devices that a plugin calls unhealthy.")
    return sentences
