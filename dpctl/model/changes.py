"""How two readings of a node differ."""

from enum import StrEnum

from dpctl.errors import DpctlError
from dpctl.model.devices import Holder
from dpctl.model.findings import Finding
from dpctl.model.frozen import frozen


class ChangeType(StrEnum):
    """In the order in which they are shown."""

    VERSION = "version"
    SETTING = "setting"
    KUBELET = "kubelet"
    PLUGIN = "plugin"
    HARDWARE = "hardware"
    REMOVED = "removed"
    ADDED = "added"
    HEALTH = "health"
    TROUBLE = "trouble"
    NUMA = "numa"
    RELEASED = "released"
    ALLOCATED = "allocated"
    FINDING = "finding"


@frozen
class NodeChange:
    type: ChangeType
    # What has changed, as a message names it.
    subject: str
    # None where there was, or is, no such thing.
    before: str | None = None
    after: str | None = None
    resource: str | None = None
    id: str | None = None
    holder: Holder | None = None
    finding: Finding | None = None


@frozen
class Side:
    node: str
    # In seconds since 1970.
    taken: float
    versions: dict[str, str]


@frozen
class Comparison:
    before: Side
    after: Side
    changes: tuple[NodeChange, ...]
    # What one of the two lacks, each in a sentence.
    not_compared: tuple[str, ...]
    # Those lacks that no older release and no --redact explains. With any, "no difference" is no all-clear.
    failures: tuple[DpctlError, ...] = ()
