"""Reads kubectl's lists of Nodes and Pods."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from dpctl.errors import ProtocolViolation
from dpctl.model.api import ApiKind, ApiObject, name_of
from dpctl.text.api_objects import trimmed

_T = TypeVar("_T")
# Most of a list's size. Dropped while it is parsed, so that thousands of nodes take little memory.
_BULK = ("images", "managedFields", "annotations", "volumes", "volumeMounts", "containers", "tolerations")


class Agent(NamedTuple):
    """One of the DaemonSet's pods."""

    name: str
    namespace: str
    node: str
    node_selector: Mapping[str, str]
    # Why nothing can run in it.
    trouble: str | None
    leaving: bool


def read_nodes(data: bytes) -> list[ApiObject]:
    return _items(data, "Node", _node)


def read_agents(data: bytes) -> list[Agent]:
    return _items(data, "Pod", _agent)


def read_messages(data: bytes) -> list[str]:
    """Those of events."""
    return _items(data, "Event", lambda event: str(event["message"]))


def _items(data: bytes, kind: str, read: Callable[[Any], _T]) -> list[_T]:
    def slim(members: dict[str, Any]) -> dict[str, Any]:
        for key in _BULK:
            if not isinstance(members.get(key), str):  # a label may have such a name
                members.pop(key, None)
        return members

    try:
        document = json.loads(data or b'{"items": []}', object_hook=slim)
        items = [document] if document.get("kind") == kind else document["items"]
        return [read(item) for item in items]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        cause = f"what kubectl printed is not a list of {kind}s: it starts with {data[:40].decode(errors='replace')!r}"
        raise ProtocolViolation(cause, "If kubectl is a wrapper, it must add nothing to standard output.") from None


def _node(item: Any) -> ApiObject:
    if not name_of(node := trimmed(ApiKind.NODES, item)):
        raise KeyError("name")
    return node


def _agent(item: Any) -> Agent:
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
