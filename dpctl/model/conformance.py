"""What `conform` found."""

from enum import StrEnum

from dpctl.model.frozen import frozen

# In the order of the report.
CHECKS = (
    "registers",
    "options",
    "authority",
    "first-list",
    "devices",
    "topology",
    "allocate",
    "allocate-unknown",
    "preferred",
    "pre-start",
    "second-stream",
    "health-update",
    "reregisters",
    "shutdown",
)


class Status(StrEnum):
    FAIL = "fail"
    WARN = "warn"
    PASS = "pass"
    SKIP = "skip"


@frozen
class CheckResult:
    code: str
    # None if the plugin never named one.
    resource: str | None
    status: Status
    # What was seen. A failure or a warning also has what a kubelet would do, the fix, and the end of the log.
    message: str
    effect: str | None = None
    fix: str | None = None
    log: tuple[str, ...] = ()
    seconds: float = 0
