"""What is kept of a Node, and of one of the DaemonSet's pods."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dpctl.model.api import ApiKind, ApiObject, name_of
from dpctl.text.api_objects import trimmed


class Agent(NamedTuple):
    """One of the DaemonSet's pods."""

    name: str
    namespace: str
    node: str
    node_selector: Mapping[str, str]
    # Why nothing can run in it.
    trouble: str | None
    leaving: bool


def read_node(item: Any) -> ApiObject:
    if not name_of(node := trimmed(ApiKind.NODES, item)):
        raise KeyError("name")
    return node


def read_agent(item: Any) -> Agent:
    metadata, spec, status = item["metadata"], item["spec"], item.get("status") or {}
    states = (each.get("state") or {} for each in status.get("containerStatuses") or ())
    reasons = (state[key].get("reason", key) for state in states for key in ("waiting", "terminated") if key in state)
    phase = status.get("phase", "Pending")
    return Agent(
        str(metadata["name"]),
        str(metadata.get("namespace", "")),
        str(spec.get("nodeName") or _intended_node(spec)),
        dict(spec.get("nodeSelector") or {}),
        status.get("reason") or next(reasons, None if phase == "Running" else phase),
        "deletionTimestamp" in metadata,
    )


def _intended_node(spec: Any) -> Any:
    """Until it is scheduled, a DaemonSet's pod names its node in an affinity."""
    try:
        required = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        return required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]
    except LookupError:
        return ""
