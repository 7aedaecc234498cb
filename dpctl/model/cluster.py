"""What only the API server knows: a Node object, and the rules by which a pod chooses among them."""

from collections.abc import Mapping
from typing import NamedTuple


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}{f'={self.value}' if self.value else ''}:{self.effect}"


class Toleration(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str


class Requirement(NamedTuple):
    """On a label, or with `on_name` on the node's name."""

    key: str
    operator: str
    values: tuple[str, ...]
    on_name: bool = False


class NodeChoice(NamedTuple):
    selector: tuple[tuple[str, str], ...] = ()
    # The required affinity: one of these must hold in full. None if there is none.
    terms: tuple[tuple[Requirement, ...], ...] | None = None
    tolerations: tuple[Toleration, ...] = ()


class NodeObject(NamedTuple):
    name: str
    kubelet_version: str
    # None if the node has not reported, or has stopped reporting.
    ready: bool | None
    cordoned: bool
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    # Of extended resources alone.
    capacity: Mapping[str, int]
    # In millicores, bytes and devices.
    allocatable: Mapping[str, int]

    @property
    def why_closed(self) -> str | None:
        """To new pods."""
        reasons = {"NotReady": not self.ready, "cordoned": self.cordoned}
        return " and ".join(reason for reason, holds in reasons.items() if holds) or None
