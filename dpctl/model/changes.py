"""How two readings of a node differ."""

from enum import StrEnum

from dpctl.errors import DpctlError
from dpctl.model.devices import Holder
from dpctl.model.findings import Finding, Severity
from dpctl.model.frozen import frozen

# The subject of the change that is a reboot.
BOOT = "boot"


class ChangeType(StrEnum):
    """In the order in which they are shown."""

    NODE = "node"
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

    @property
    def is_of_holders(self) -> bool:
        """Whether it is only that pods have come and gone, as they do every day."""
        is_remark = self.finding is not None and self.finding.severity is Severity.INFO and bool(self.finding.pods)
        return self.holder is not None or is_remark


@frozen
class Side:
    node: str
    # In seconds since 1970.
    taken: float
    versions: dict[str, str]
    redacted: bool


@frozen
class Comparison:
    before: Side
    after: Side
    changes: tuple[NodeChange, ...]
    # What one of the two lacks, each in a sentence.
    not_compared: tuple[str, ...]
    # Those lacks that no older release and no --redact explains. With any, "no difference" is no all-clear.
    failures: tuple[DpctlError, ...] = ()


@frozen
class FleetComparison:
    came: tuple[str, ...]
    went: tuple[str, ...]
    # By node, for those in both.
    nodes: dict[str, Comparison]
    # By node, why one of its two snapshots is lacking.
    unanswered: dict[str, DpctlError]
