from typing import Annotated

import typer

from dpctl.cli.answer import answer
from dpctl.cli.notes import Note, limits_of
from dpctl.cli.options import Invocation, ResourceArgument, for_any_node
from dpctl.cli.report import Report, Result, named
from dpctl.errors import InvalidRequest
from dpctl.render.output import Format
from dpctl.settings import Settings


@for_any_node
def topology(
    invocation: Invocation,
    resource: ResourceArgument = None,
    pci: Annotated[bool, typer.Option("--pci", help="Show the PCIe tree, and how near GPUs and NICs are.")] = False,
) -> None:
    """Show what is free on each NUMA node, or the PCIe tree.

    Also shows the distances, the kubelet's policies, and the containers whose devices, CPUs and memory
    are not on the same nodes. With -o wide, every container's nodes are shown.
    """
    from dpctl.actions.read import read_with
    from dpctl.subjects.containers.sources import RUNNING_CONTAINERS
    from dpctl.subjects.kubelet.sources import KUBELET_CONFIG
    from dpctl.subjects.machine.sources import MACHINE

    if pci:
        from dpctl.cli.pci_report import pci_report

        if resource:
            raise InvalidRequest("--pci shows the devices of all resources", f"Leave out {resource}.")
        answer(invocation, lambda settings: pci_report(settings, invocation.output))
        return

    from dpctl.node.require import asked_for_failures, require_devices, unknown_resource
    from dpctl.node.selection import Selection
    from dpctl.render.topology import topology_document, topology_sections, topology_tables
    from dpctl.subjects.machine.topology import topology_of

    output = invocation.output

    async def ask(settings: Settings) -> Report:
        # With the CPUs and memory nodes that the containers really have, where those can be read.
        state, _ = await read_with(settings, RUNNING_CONTAINERS, resource=resource)
        require_devices(state, settings, resource)
        resources = Selection(resource=resource).resources(state)
        found = topology_of(state, resources)
        if output.structured:
            result = Result(topology_document(state, found))
        elif output.format is Format.NAME:
            result = Result(names=[named(settings, f"node{node.id}") for node in found.nodes if node.id is not None])
        elif invocation.remote:
            result = Result(tables=topology_tables(state, found, output))
        else:
            result = Result(sections=topology_sections(state, found, output))
        unknown = unknown_resource(state, resource) if resource and not resources else None
        errors = filter(None, [state.error(MACHINE.name), state.error(KUBELET_CONFIG.name), unknown])
        notes = [Note(f"{error.cause}. {error.next_step}") for error in errors]
        if state.kubelet.config and state.kubelet.config.gaps:
            notes.append(Note(f"the policies may differ: {state.kubelet.config.gaps[0]}.", warning=True))
        return Report(result, [*notes, *limits_of(state, resources, by_numa=True)], asked_for_failures(state))

    answer(invocation, ask, resources=[resource] if resource else [])
