"""Finds the pods and pod templates in manifests, and applies the API server's defaults and checks to them."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from dpctl.errors import InvalidRequest, Unreadable
from dpctl.model.podspec import ContainerSpec, PodSpec, Role, is_extended, is_memory
from dpctl.model.quantity import parse_quantity
from dpctl.workload.cursor import Cursor
from dpctl.workload.paste import RENDER_IT, load_documents, template_in
from dpctl.workload.tree import Map

_REFUSED = "The API server would refuse it; correct it there."
_CRITICAL_CLASSES = ("system-node-critical", "system-cluster-critical")
# These hold copies or schemas of pods, which nobody would run.
_NOT_TEMPLATES = ("metadata", "status", "openAPIV3Schema", "data")
# Path steps that every template has, and so do not tell one from another.
_COMMON_STEPS = re.compile(r"spec|(?:pod|job)?template(?:spec)?|podspec|.*replicaspecs", re.IGNORECASE)


def read_pods(data: bytes, name: str = "the manifest") -> list[PodSpec]:
    """At least one, or a DpctlError. `name` is for messages."""
    objects = [each for document in load_documents(data, name) for each in _objects(Cursor(document, name))]
    if pods := [pod for each in objects for pod in _pods_in(each)]:
        return pods
    kinds = list(dict.fromkeys(filter(None, (each["kind"].text()[:40] for each in objects))))
    only = f", only {', '.join(kinds[:5])}" if kinds else ""
    next_step = (
        "Check the indentation of its containers."
        if "Pod" in kinds
        else "Give a Pod, or an object with a pod template."
    )
    raise Unreadable(f"{name} holds no pod with containers{only}", next_step)


def pod_from_requests(requests: Sequence[str]) -> PodSpec:
    """One container with each NAME=QUANTITY as both its request and its limit."""
    amounts: dict[str, Fraction] = {}
    for request in (part.strip() for each in requests for part in each.split(",")):
        name, equals, text = (part.strip() for part in request.partition("="))
        try:
            if not (name and equals):
                raise ValueError("it should be NAME=QUANTITY")
            if name in amounts:
                raise ValueError(f"{name} is given twice")
            amounts[name] = Fraction(math.ceil(parse_quantity(text) * 1000), 1000)
            if problem := _amount_problem(name, amounts[name]):
                raise ValueError(f"{name} {problem}")
        except ValueError as error:
            example = "For example: --request nvidia.com/gpu=2 --request cpu=8 --request memory=16Gi."
            raise InvalidRequest(f"--request {request[:80]}: {error}", example) from None
    return PodSpec("request", (ContainerSpec("main", Role.APP, amounts, amounts),), kind=None)


def _objects(document: Cursor) -> Iterator[Cursor]:
    if isinstance(document.value, list):
        yield from (each for item in document for each in _objects(item))
    elif isinstance(document.value, Map):
        kind = document["kind"].text()
        if kind.endswith("List") and isinstance(document.value.get("items"), list):
            yield from _objects(document["items"])
        else:
            yield document


def _pods_in(owner: Cursor) -> list[PodSpec]:
    found = list(_specs(owner, owner, (), 1))
    if not found:
        return []
    metadata, kind = owner["metadata"], owner["kind"].text() or "Pod"
    name = metadata["name"].text() or f"{metadata['generateName'].text() or 'pod-'}*"
    pods = []
    for spec, steps, replicas in found:
        own_name = "/".join([name, *steps]) if len(found) > 1 else name
        uid = metadata["uid"].text() if kind == "Pod" else None
        identity = PodSpec(own_name, (), metadata["namespace"].text() or None, kind, uid or None, replicas)
        pods.append(_with_spec(identity, spec))
    return pods


def _specs(
    at: Cursor, owner: Cursor, steps: tuple[str, ...], replicas: int
) -> Iterator[tuple[Cursor, tuple[str, ...], int]]:
    """Any mapping with a list of containers, wherever a custom resource keeps it, and the steps that name it."""
    if isinstance(at.value, list):
        for index, item in enumerate(at):
            names = (item.value.get(key) for key in ("name", "groupName")) if isinstance(item.value, Map) else ()
            yield from _specs(
                item, owner, (*steps[:-1], next((n for n in names if isinstance(n, str)), str(index))), replicas
            )
    elif isinstance(at.value, Map):
        if _is_pod_spec(at, owner):
            yield at, steps, replicas
            return
        counts = (at.value.get(key) for key in ("replicas", "parallelism"))
        replicas *= next((int(n) for n in counts if isinstance(n, str) and re.fullmatch("[0-9]{1,6}", n)), 1)
        for key, value in at.value.items():
            if key not in _NOT_TEMPLATES and isinstance(value, Map | list):
                yield from _specs(at[key], owner, steps if _COMMON_STEPS.fullmatch(key) else (*steps, key), replicas)


def _is_pod_spec(at: Cursor, owner: Cursor) -> bool:
    containers = at["containers"].value
    if owner["kind"].text() == "Pod" and at.path == f"{owner.path}.spec".lstrip("."):
        return bool(containers)
    return isinstance(containers, list) and any(
        isinstance(each, Map) and each.keys() & {"image", "resources"} for each in containers
    )


def _with_spec(pod: PodSpec, spec: Cursor) -> PodSpec:
    containers: dict[str, ContainerSpec] = {}
    for key in ("initContainers", "containers"):
        for each in spec[key]:
            role = Role.SIDECAR if each["restartPolicy"].text() == "Always" else Role.INIT
            container = _container(each, Role.APP if key == "containers" else role, f"container-{len(containers)}")
            if containers.setdefault(container.name, container) is not container:
                raise each["name"].error("is that of an earlier container", _REFUSED)
    ports = (port for key in ("initContainers", "containers") for each in spec[key] for port in each["ports"])
    constraints = {
        "nodeSelector": spec["nodeSelector"],
        "node affinity": spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"],
        "host ports": any(port["hostPort"] or spec["hostNetwork"].text() == "true" for port in ports),
        "sysctls": spec["securityContext"]["sysctls"],
    }
    own_requests, own_limits = (_quantities(spec["resources"][key]) for key in ("requests", "limits"))
    # A pod-level request that is left out takes the containers' sum, and only without that the limit.
    summed = {name for container in containers.values() for name in container.requests}
    return replace(
        pod,
        containers=tuple(containers.values()),
        own_requests={name: Fraction() if name in summed else size for name, size in own_limits.items()} | own_requests,
        overhead=_quantities(spec["overhead"]),
        critical=spec["priorityClassName"].text() in _CRITICAL_CLASSES,
        has_claims=bool(spec["resourceClaims"]),
        other_constraints=tuple(name for name, given in constraints.items() if given),
    )


def _container(at: Cursor, role: Role, fallback_name: str) -> ContainerSpec:
    resources = at["resources"]
    if astray := [key for key in at.names() if key.lower() in ("limits", "requests", "resource", "ressources")]:
        raise at[astray[0]].error("is no field of a container", "Limits and requests go under resources.")
    if astray := [key for key in resources.names() if key not in ("limits", "requests", "claims")]:
        raise resources[astray[0]].error("is no field of resources", "Amounts go under limits or requests.")
    requests, limits = _quantities(resources["requests"]), _quantities(resources["limits"])
    for name, amount in requests.items():
        exact = is_extended(name) or name.startswith("hugepages-")
        if exact and name not in limits:
            raise resources["requests"][name].error("has no limit, which this resource must have", _REFUSED)
        if amount > limits.get(name, amount) or (exact and amount != limits[name]):
            raise resources["requests"][name].error(f"{'differs from' if exact else 'is over'} its limit", _REFUSED)
    return ContainerSpec(
        at["name"].text() or fallback_name,
        role,
        {**limits, **requests},
        limits,
        {each["name"].text(): None if each["valueFrom"] else each["value"].text() for each in at["env"]},
        bool(at["envFrom"]),
        tuple(each["mountPath"].text() for each in at["volumeMounts"]),
        tuple(each["devicePath"].text() for each in at["volumeDevices"]),
    )


def _quantities(at: Cursor) -> dict[str, Fraction]:
    amounts = {}
    for name in at.names():
        if found := template_in(name):
            raise at[name].error(f"is an unrendered template: {found}", RENDER_IT)
        amounts[name] = at[name].quantity()
        if problem := _amount_problem(name, amounts[name]):
            raise at[name].error(problem, _REFUSED)
    return amounts


def _amount_problem(name: str, amount: Fraction) -> str | None:
    if amount >= 1 << 63:
        return "is larger than any node"
    if is_extended(name) and amount.denominator > 1:
        return "should be a whole number"
    if is_memory(name) and name != "memory":
        try:
            return "should be a whole number of pages" if amount % parse_quantity(name.partition("-")[2]) else None
        except (ValueError, ZeroDivisionError):
            return "names no page size such as 2Mi or 1Gi"
    return None
