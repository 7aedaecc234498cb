from dpctl.cli.options import Invocation, ResourceArgument
from dpctl.cli.outcome import end_if_unanswered, run_once, say_limits
from dpctl.render.output import Format, note


def topology(invocation: Invocation, resource: ResourceArgument = None) -> None:
    """Show what is free on each NUMA node.

    Also shows the distances, the kubelet's policies, and the containers whose devices, CPUs and memory
    are not on the same nodes. With -o wide, every container's nodes are shown.
    """
    from dpctl.node.answers import require_devices, stream_failures, unknown_resource
    from dpctl.node.numa import topology_of
    from dpctl.node.read import read_node
    from dpctl.node.selection import Selection
    from dpctl.render.topology import topology_document, topology_sections

    with invocation.node() as settings:
        state = run_once(read_node(settings, resource=resource))
    require_devices(state, settings, resource)
    resources, output = Selection(resource=resource).resources(state), invocation.output
    found = topology_of(state, resources)
    if output.structured:
        output.show_document(topology_document(state, found))
    elif output.format is Format.NAME:
        output.show_names(f"node{node.id}" for node in found.nodes if node.id is not None)
    else:
        output.show(*topology_sections(state, found, output))
    errors = [state.error("machine"), state.error("kubelet-config")]
    for error in filter(None, [*errors, unknown_resource(state, resource) if resource and not resources else None]):
        note(f"{error.cause}. {error.next_step}")
    say_limits(state, resources, by_numa=True)
    end_if_unanswered(stream_failures(state))
