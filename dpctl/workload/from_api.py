"""Reads the API server's pods, claims and classes with the readers of manifests."""

from dataclasses import replace

from dpctl.model.api import ApiObject, at, claim_names, label_of, name_of
from dpctl.model.claim_spec import CLAIM, PodClaim
from dpctl.model.podspec import ContainerSpec, PodSpec
from dpctl.model.scheduling import Resident, Scheduling
from dpctl.text.tree import Map, Value
from dpctl.workload.amounts import quantities
from dpctl.workload.cursor import Cursor
from dpctl.workload.pod_template import with_template
from dpctl.workload.scheduling import scheduling_of

_INFEASIBLE = "Infeasible"


def cursor_on(item: ApiObject) -> Cursor:
    return Cursor(_as_tree(item), f"the API server's {label_of(item).removeprefix('/')}")


def real_pod(item: ApiObject) -> PodSpec:
    """With the claims that were made for it in place of their templates. Raises Unreadable."""
    owner = cursor_on(item)
    pod = with_template(
        PodSpec(name_of(item), (), at(item, "metadata.namespace")), owner["spec"], at(item, "metadata.labels", {})
    )
    made = claim_names(item)
    claims = []
    for entry, claim in zip(owner["spec"]["resourceClaims"], pod.claims, strict=True):
        name = made.get(entry["name"].text())
        claims.append(PodClaim(CLAIM, name) if name else claim)
    statuses = (*owner["status"]["initContainerStatuses"], *owner["status"]["containerStatuses"])
    by_name = {each["name"].text(): each for each in statuses}
    is_infeasible = at(item, "status.resize") == _INFEASIBLE or any(
        (each.get("type"), each.get("reason")) == ("PodResizePending", _INFEASIBLE)
        for each in at(item, "status.conditions", ())
    )
    containers = tuple(_while_resizing(each, by_name.get(each.name), is_infeasible) for each in pod.containers)
    return replace(pod, containers=containers, claims=tuple(claims))


def resident_of(item: ApiObject) -> Resident:
    """Quick for the many pods that have neither an anti-affinity nor a host port."""
    labels, own = at(item, "metadata.labels", {}), Scheduling()
    containers = (*at(item, "spec.containers", ()), *at(item, "spec.initContainers", ()))
    if at(item, "spec.affinity.podAntiAffinity") or any(
        "hostPort" in port for each in containers for port in each.get("ports", ())
    ):
        own = scheduling_of(cursor_on(item)["spec"], labels)
    return Resident(
        at(item, "metadata.namespace", ""),
        labels,
        own.anti_affinity,
        own.host_ports,
        at(item, "spec.priority", 0),
        bool(at(item, "metadata.deletionTimestamp")),
    )


def _while_resizing(container: ContainerSpec, status: Cursor | None, is_infeasible: bool) -> ContainerSpec:
    """It counts at the largest of what it asks for, was granted and has. A wish that can never be met does not."""
    if status is None:
        return container
    granted = [quantities(status["allocatedResources"]), quantities(status["resources"]["requests"])]
    requests = {} if is_infeasible and any(granted) else dict(container.requests)
    for name, amount in (each for amounts in granted for each in amounts.items()):
        requests[name] = max(amount, requests.get(name, amount))
    return replace(container, requests=requests)


def _as_tree(value: object) -> Value:
    if isinstance(value, dict):
        members = Map()
        members.update((key, _as_tree(each)) for key, each in value.items())
        return members
    if isinstance(value, list):
        return [_as_tree(each) for each in value]
    if value is None:
        return None
    return str(value).lower() if isinstance(value, bool) else str(value)
