"""Reads a pod template, and applies the API server's defaults and checks to it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from fractions import Fraction

from dpctl.model.cluster import NodeChoice, Requirement, Toleration
from dpctl.model.podspec import ContainerSpec, PodSpec, Role, is_extended, is_memory
from dpctl.workload.amounts import REFUSED, check_against_limits, quantities
from dpctl.workload.claims import check_claims_used, pod_claims
from dpctl.workload.cursor import Cursor
from dpctl.workload.scheduling import REQUIRED, scheduling_of

_UNEVEN_SIZE = re.compile(r"[0-9]*\.[0-9]+[KMGT]i")
# Those that every kubelet allows.
_SAFE_SYSCTL = re.compile(
    r"kernel\.shm_rmid_forced"
    r"|net\.ipv4\.(?:ip_local_port_range|tcp_syncookies|ping_group_range|ip_unprivileged_port_start)"
)
# The taints that a DaemonSet's controller lets its pods tolerate.
_FOR_DAEMONS = ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
_CRITICAL_CLASSES = ("system-node-critical", "system-cluster-critical")


def with_template(pod: PodSpec, spec: Cursor, labels: Mapping[str, str]) -> PodSpec:
    """The pod, with the containers and constraints of that spec."""
    containers: dict[str, ContainerSpec] = {}
    for key in ("initContainers", "containers"):
        for each in spec[key]:
            role = Role.SIDECAR if each["restartPolicy"].text() == "Always" else Role.INIT
            container = _container(each, Role.APP if key == "containers" else role, f"container-{len(containers)}")
            if containers.setdefault(container.name, container) is not container:
                raise each["name"].error("is that of an earlier container", REFUSED)
    constraints = {
        "sysctls": any(not _SAFE_SYSCTL.fullmatch(each["name"].text()) for each in spec["securityContext"]["sysctls"]),
        "the operating system": spec["os"]["name"].text() not in ("", "linux"),
    }
    own_requests, own_limits = (quantities(spec["resources"][key]) for key in ("requests", "limits"))
    for name in (name for name in (*own_requests, *own_limits) if name != "cpu" and not is_memory(name)):
        raise spec["resources"].error(f"is the pod's own, and cannot hold {name}", "Indent it under its container.")
    check_claims_used(spec)
    # A pod-level request that is left out takes the containers' sum, and only without that the limit.
    summed = {name for container in containers.values() for name in container.requests}
    return replace(
        pod,
        containers=tuple(containers.values()),
        own_requests={name: Fraction() if name in summed else size for name, size in own_limits.items()} | own_requests,
        overhead=quantities(spec["overhead"]),
        critical=spec["priorityClassName"].text() in _CRITICAL_CLASSES,
        claims=tuple(pod_claims(spec)),
        choice=_for_a_daemon(node_choice(spec)) if pod.kind == "DaemonSet" else node_choice(spec),
        scheduling=scheduling_of(spec, labels),
        other_constraints=tuple(name for name, given in constraints.items() if given),
    )


def _container(at: Cursor, role: Role, fallback_name: str) -> ContainerSpec:
    resources = at["resources"]
    if astray := [key for key in at.names() if _belongs_under_resources(key)]:
        raise at[astray[0]].error("is no field of a container", "Limits and requests go under resources.")
    if astray := [key for key in resources.names() if key not in ("limits", "requests", "claims")]:
        raise resources[astray[0]].error("is no field of resources", "Amounts go under limits or requests.")
    requests, limits = quantities(resources["requests"]), quantities(resources["limits"])
    check_against_limits(resources["requests"], requests, limits)
    return ContainerSpec(
        at["name"].text() or fallback_name,
        role,
        {**limits, **requests},
        limits,
        {each["name"].text(): None if each["valueFrom"] else each["value"].text() for each in at["env"]},
        bool(at["envFrom"]),
        tuple(each["mountPath"].text() for each in at["volumeMounts"]),
        tuple(each["devicePath"].text() for each in at["volumeDevices"]),
        tuple(
            text for key in ("requests", "limits") if _UNEVEN_SIZE.fullmatch(text := resources[key]["memory"].text())
        ),
    )


def _belongs_under_resources(key: str) -> bool:
    if key == "resources":
        return False
    return is_extended(key) or bool(get_close_matches(key.lower()[:20], ("resources", "limits", "requests"), 1, 0.85))


def node_choice(spec: Cursor) -> NodeChoice:
    selector = spec["nodeSelector"]
    required = spec["affinity"]["nodeAffinity"][REQUIRED]
    return NodeChoice(
        tuple((key, selector[key].text()) for key in selector.names()),
        tuple(map(_term, required["nodeSelectorTerms"])) if required else None,
        tuple(Toleration(*(each[key].text() for key in Toleration._fields)) for each in spec["tolerations"]),
    )


def _for_a_daemon(choice: NodeChoice) -> NodeChoice:
    added = (Toleration(f"node.kubernetes.io/{name}", "Exists", "", "NoSchedule") for name in _FOR_DAEMONS)
    return choice._replace(tolerations=(*choice.tolerations, *added))


def _term(term: Cursor) -> tuple[Requirement, ...]:
    return tuple(
        Requirement(each["key"].text(), each["operator"].text(), tuple(v.text() for v in each["values"]), on_name)
        for key, on_name in (("matchExpressions", False), ("matchFields", True))
        for each in term[key]
    )
