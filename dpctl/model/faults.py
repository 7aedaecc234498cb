"""What the kernel has logged about devices. Times are seconds since 1970."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from enum import StrEnum

from dpctl.model.frozen import frozen
from dpctl.model.wording import clock_time


class Gravity(StrEnum):
    """The gravest first."""

    HARDWARE = "hardware"  # the device has failed
    SUSPECT = "suspect"  # it may have
    NOTICE = "notice"  # the hardware had an error, and dealt with it
    APPLICATION = "application"  # a program misused a healthy device
    UNGRADED = "ungraded"  # a driver's error that says nothing sure of the device

    def is_worse_than(self, other: "Gravity") -> bool:
        order = list(Gravity)
        return order.index(self) < order.index(other)


@frozen
class LoggedFault:
    """One incident, with its repeats."""

    time: float
    last_time: float
    # Empty for one of a driver as a whole, or of a device that the line does not place.
    address: str
    # The name of a Reporter, or of one that a later release has saved.
    reporter: str
    gravity: Gravity
    # In dpctl's words, but for an ungraded line that no rule knows.
    reason: str
    count: int = 1
    # The name of the process that the driver blamed.
    process: str | None = None
    # What the log shows to have ended it, such as "the driver was reloaded".
    cleared_by: str | None = None
    # The first few of the kernel's own.
    lines: tuple[str, ...] = ()
    # Whether it tells why a driver did not load, or did not take a device. A node shows how that stands now.
    is_of_loading: bool = False
    # False in a log without dates. Its times then count from the boot, and are 0 if it has none at all.
    is_dated: bool = True

    @property
    def is_graded(self) -> bool:
        return self.gravity is not Gravity.UNGRADED

    def time_text(self, seconds: float) -> str:
        if self.is_dated:
            return clock_time(seconds)
        return f"boot+{seconds:.0f}s" if seconds else "an unknown time"

    @property
    def is_open(self) -> bool:
        """Whether it still speaks against the device."""
        return self.cleared_by is None and self.gravity in (Gravity.HARDWARE, Gravity.SUSPECT)


@frozen
class KernelLog:
    """The lines of one boot."""

    # When it was read, or for a saved log when it ends. Ages count from here, so a snapshot's stay as they were.
    read_at: float
    booted: float
    # The time of its oldest line.
    begins: float
    # The oldest first.
    faults: tuple[LoggedFault, ...] = ()
    # By UUID, the PCI address of each GPU that its driver has named.
    gpu_addresses: Mapping[str, str] = field(default_factory=dict)
    # By address, where its driver has logged one.
    serials: Mapping[str, str] = field(default_factory=dict)
    # By the address of a PCIe port with a fault, the first and the last bus below it.
    buses_below: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    # False for a saved log that does not tell `booted`, or not as a date.
    is_boot_dated: bool = True
    # The kernel's words, if this boot ended in a panic.
    panic: str | None = None

    @property
    def is_whole(self) -> bool:
        """Whether no line since the boot has been overwritten."""
        return self.begins - self.booted < 1


@frozen
class EarlierLogs:
    """What the node keeps of the lines that the kernel no longer has."""

    # The oldest first.
    boots: tuple[KernelLog, ...] = ()
    # The faults of this boot that have been overwritten in the kernel's own log.
    overwritten: tuple[LoggedFault, ...] = ()
    # Such as "the journal". Empty if the node keeps none, or if the kernel's log reaches back far enough.
    origins: tuple[str, ...] = ()
    # The time from which on they have every line.
    begins: float | None = None


def worst_of(faults: Sequence[LoggedFault]) -> LoggedFault:
    """The latest of the gravest."""
    gravest = [each for each in faults if each.gravity is Gravity.HARDWARE] or faults
    return max(gravest, key=lambda each: each.last_time)


def has_dates(log: KernelLog) -> bool:
    """For one that was read from text. No machine has been up for 30 years."""
    return log.begins > 1e9
