"""What the kernel has logged about devices. Times are seconds since 1970."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from enum import StrEnum

from dpctl.model.frozen import frozen


class Gravity(StrEnum):
    """The gravest first."""

    HARDWARE = "hardware"  # the device has failed
    SUSPECT = "suspect"  # it may have
    NOTICE = "notice"  # the hardware had an error, and dealt with it
    APPLICATION = "application"  # a program misused a healthy device

    def is_worse_than(self, other: "Gravity") -> bool:
        order = list(Gravity)
        return order.index(self) < order.index(other)


@frozen
class LoggedFault:
    """One incident, with its repeats."""

    time: float
    last_time: float
    address: str
    # The name of a Reporter, or of one that a later release has saved.
    reporter: str
    gravity: Gravity
    # In dpctl's words, never the log's.
    reason: str
    count: int = 1
    # The name of the process that the driver blamed.
    process: str | None = None
    # What the log shows to have ended it, such as "the driver was reloaded".
    cleared_by: str | None = None

    @property
    def is_open(self) -> bool:
        """Whether it still speaks against the device."""
        return self.cleared_by is None and self.gravity in (Gravity.HARDWARE, Gravity.SUSPECT)


@frozen
class KernelLog:
    # When it was read. Ages count from here, so those in a snapshot stay as they were.
    read_at: float
    booted: float
    # The time of its oldest line.
    begins: float
    # The oldest first.
    faults: tuple[LoggedFault, ...] = ()
    # By UUID, the PCI address of each GPU that its driver has named.
    gpu_addresses: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        """Whether no line since the boot has been overwritten."""
        return self.begins - self.booted < 1


def worst_of(faults: Sequence[LoggedFault]) -> LoggedFault:
    """The latest of the gravest."""
    gravest = [each for each in faults if each.gravity is Gravity.HARDWARE] or faults
    return max(gravest, key=lambda each: each.last_time)
