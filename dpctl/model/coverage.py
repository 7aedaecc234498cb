"""How far an all-clear goes: what was looked at, what was left out, and what should have been read and was not."""

from enum import StrEnum

from dpctl.errors import DpctlError
from dpctl.model.frozen import frozen

# In the place of a value, and the reason for a source that is left out.
REDACTED, REDACTED_AWAY = "<redacted>", "the snapshot is redacted"


class Omission(StrEnum):
    """The main things that can be left out by choice. The DaemonSet names the first four in DPCTL_LEFT_OUT."""

    KERNEL_LOG = "kernel-log"
    CONTAINERS = "containers"
    KUBELET_FILES = "kubelet-files"
    HOST_PATHS = "host-paths"
    API = "api"
    RUNTIME = "runtime"
    SMI = "smi"
    EARLIER_BOOTS = "earlier-boots"
    # These three are for a saved log.
    ALL_BUT_THE_LOG = "all-but-the-log"
    EARLIER_LINES = "earlier-lines"
    UNKNOWN_LINES = "unknown-lines"
    REDACTED = "redacted"
    TOO_OLD = "too-old"


@frozen
class Coverage:
    # By noun, how many there are of the devices, and last of the pods that hold any.
    counts: tuple[tuple[str, int], ...] = ()
    omissions: tuple[Omission, ...] = ()
    # Why checks were denied, failed or went over a limit. With any of these, no answer is an all-clear.
    failures: tuple[DpctlError, ...] = ()
    # In seconds, for a kernel log that has lost its older lines.
    log_reach: float | None = None
    # How many lines about devices the kernel has logged as errors, and dpctl cannot grade.
    driver_errors: int = 0
    # In seconds since 1970, for a snapshot that was kept in a file.
    saved_at: float | None = None
