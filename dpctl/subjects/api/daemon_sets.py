"""The DaemonSets of plugins, and whether they are meant for a node."""

from dpctl.model.api import ApiObject, at, name_of
from dpctl.model.cluster import NodeObject
from dpctl.vendors.known import known_plugin, vendor_served_by


def may_be_a_plugins(daemon_set: ApiObject) -> bool:
    containers, pod = at(daemon_set, "spec.template.spec.containers", ()), f"{name_of(daemon_set)}-"
    return vendor_served_by(pod) is not None or any(known_plugin(pod, each.get("name", "")) for each in containers)


def why_it_skips(daemon_set: ApiObject, node: NodeObject) -> list[str]:
    from dpctl.admission.node_choice import why_a_daemon_skips
    from dpctl.workload.from_api import cursor_on
    from dpctl.workload.pod_template import node_choice

    return why_a_daemon_skips(node_choice(cursor_on(daemon_set)["spec"]["template"]["spec"]), node)
