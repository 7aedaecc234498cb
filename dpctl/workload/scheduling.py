"""Reads the fields of a pod that only the scheduler weighs."""

from collections.abc import Iterator, Mapping

from dpctl.model.cluster import Requirement
from dpctl.model.scheduling import DEFAULT_SCHEDULER, HostPort, PodTerm, Scheduling, Selector, Spread
from dpctl.workload.cursor import Cursor

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def labels_at(at: Cursor) -> dict[str, str]:
    return {key: at[key].text() for key in at.names()}


def scheduling_of(spec: Cursor, labels: Mapping[str, str]) -> Scheduling:
    affinity, volumes = spec["affinity"], list(spec["volumes"])
    strict = (
        each for each in spec["topologySpreadConstraints"] if each["whenUnsatisfiable"].text() != "ScheduleAnyway"
    )
    return Scheduling(
        tuple(labels.items()),
        tuple(_host_ports(spec)),
        tuple(_term(each, labels) for each in affinity["podAffinity"][REQUIRED]),
        tuple(_term(each, labels) for each in affinity["podAntiAffinity"][REQUIRED]),
        tuple(_spread(each, labels) for each in strict),
        tuple(each["persistentVolumeClaim"]["claimName"].text() for each in volumes if each["persistentVolumeClaim"]),
        any(each["ephemeral"] for each in volumes),
        spec["runtimeClassName"].text(),
        spec["priorityClassName"].text(),
        _whole(spec["priority"]) if spec["priority"] else None,
        spec["preemptionPolicy"].text() != "Never",
        tuple(each["name"].text() for each in spec["schedulingGates"]),
        spec["schedulerName"].text() or DEFAULT_SCHEDULER,
    )


def selector_at(at: Cursor) -> Selector:
    if at.value is None:
        return None
    equal = (Requirement(key, "In", (value,)) for key, value in labels_at(at["matchLabels"]).items())
    others = (
        Requirement(each["key"].text(), each["operator"].text(), tuple(value.text() for value in each["values"]))
        for each in at["matchExpressions"]
    )
    return (*equal, *others)


def _whole(at: Cursor, default: int = 0) -> int:
    try:
        return int(at.number_text() or default)
    except ValueError:
        raise at.error(f"should be a whole number, not {at.text()[:40]!r}") from None


def _host_ports(spec: Cursor) -> Iterator[HostPort]:
    sidecars = (each for each in spec["initContainers"] if each["restartPolicy"].text() == "Always")
    is_on_host = spec["hostNetwork"].text() == "true"
    for port in (port for each in (*sidecars, *spec["containers"]) for port in each["ports"]):
        if number := _whole(port["hostPort"]) or (_whole(port["containerPort"]) if is_on_host else 0):
            address = port["hostIP"].text()
            yield HostPort(number, port["protocol"].text() or "TCP", "" if address == "0.0.0.0" else address)


def _with_own_labels(at: Cursor, labels: Mapping[str, str]) -> Selector:
    """Its selector, with the keys that take their values from the pod."""
    if (selector := selector_at(at["labelSelector"])) is None:
        return None
    keys = (
        (key.text(), op) for name, op in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")) for key in at[name]
    )
    return (*selector, *(Requirement(key, op, (labels[key],)) for key, op in keys if key in labels))


def _term(at: Cursor, labels: Mapping[str, str]) -> PodTerm:
    namespaces = tuple(each.text() for each in at["namespaces"])
    return PodTerm(
        _with_own_labels(at, labels), at["topologyKey"].text(), namespaces, selector_at(at["namespaceSelector"])
    )


def _spread(at: Cursor, labels: Mapping[str, str]) -> Spread:
    return Spread(
        _with_own_labels(at, labels),
        at["topologyKey"].text(),
        _whole(at["maxSkew"], 1),
        _whole(at["minDomains"], 1),
        at["nodeAffinityPolicy"].text() != "Ignore",
        at["nodeTaintsPolicy"].text() == "Honor",
    )
