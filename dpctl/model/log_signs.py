"""What one line of the kernel log can mean, and the rules that say so."""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from dpctl.model.faults import Gravity
from dpctl.model.hardware import Kind

# Some drivers leave out the function, which for a GPU is 0.
ADDRESS = r"(?P<address>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?)"
RELOADED = "the driver was reloaded"
# In the place of an address, for the device that was last `Probed`.
LAST_PROBED = "last probed"

# The topic of the lines on why a driver did not load, or did not take a device.
LOADING = "loading"
LINK_WENT_DOWN = "the port's link went down"


class Reporter(NamedTuple):
    """A driver, or a part of the kernel, that logs faults."""

    # Snapshots and `events` have it.
    name: str
    cure: str
    # What its devices are called, if they matter even where the host no longer shows them. Any other may be a disk.
    noun: str | None = None
    logs_resets: bool = True
    # Whether a fault of its device falls on the pods of every GPU.
    serves_all_gpus: bool = False
    # Its lines that have no PCI address have one of these, within their first words.
    names: tuple[str, ...] = ()
    # What its devices are, for a log that is read without its node.
    kind: Kind = Kind.OTHER


class FaultLine(NamedTuple):
    """A line that tells of a fault."""

    # Or LAST_PROBED, or empty.
    address: str
    # The name of a Reporter.
    reporter: str
    # Lines with the same topic, on one device and close in time, are one incident.
    topic: str
    gravity: Gravity
    reason: str
    process: str | None = None
    driver: str | None = None
    # Whether it is only the sequel of any other fault that the device has just had.
    is_sequel: bool = False
    # Whether the driver logs it as it loads, before it announces itself. That load is then no cure.
    comes_before_load: bool = False
    # Whether the device keeps it through a reset and a reload.
    is_lasting: bool = False


class Cure(NamedTuple):
    """A line that ends a device's faults: those of one topic, or all."""

    address: str
    how: str
    topic: str | None = None


class Recovery(NamedTuple):
    """The outcome of a PCIe error. The kernel logs it under the port above the device."""

    port: str
    succeeded: bool


class Bystander(NamedTuple):
    """A device whose driver cannot take part in the recovery from a PCIe error."""

    address: str
    driver: str


class GpuNamed(NamedTuple):
    uuid: str
    address: str


class SerialNamed(NamedTuple):
    """Of the GPU that was last named."""

    serial: str


class LinkChanged(NamedTuple):
    """A driver also logs a link as down that has never been up, which is no news."""

    address: str
    reporter: str
    is_up: bool


class Probed(NamedTuple):
    """The first line of a complaint about a device, as its driver loads. A later line says what is wrong."""

    address: str


class DriverLoaded(NamedTuple):
    """It ends the faults of all the driver's devices."""

    driver: str
    reporters: tuple[str, ...]


Sign: TypeAlias = FaultLine | Cure | Recovery | Bystander | GpuNamed | SerialNamed | Probed | LinkChanged | DriverLoaded


class LogRule(NamedTuple):
    # Plain text that every such line has. Only the lines with a mark are parsed at all.
    mark: str
    # Matched at the start of the line.
    pattern: str
    sign: Callable[[re.Match[str]], Sign | None]
    # Whether it matters only after a fault, so that a log without one is not searched for it.
    is_outcome: bool = False


def about_a_device(text: str, driver: str = r"\S+") -> str:
    """The pattern for `text` after what most drivers put first: their name, the address and perhaps an interface."""
    return rf"(?P<driver>{driver}) {ADDRESS}(?: \S+)?: (?P<text>{text})"


def fault_rule(
    mark: str, pattern: str, reporter: Reporter, topic: str, gravity: Gravity, reason: str, **more: bool
) -> LogRule:
    """`reason` can name the pattern's groups in braces. `more` has the flags of a FaultLine."""

    def sign(match: re.Match[str]) -> FaultLine:
        groups = match.groupdict()
        address, words = address_in(match) if groups.get("address") else "", reason.format_map(groups)
        return FaultLine(address, reporter.name, topic, gravity, words, None, groups.get("driver"), **more)

    return LogRule(mark, pattern, sign)


def refused_module_rules(modules: str, reporter: Reporter) -> list[LogRule]:
    """For a module that was built for another kernel, or against other modules."""
    reason = "the kernel refused the module {module}, which does not fit it"
    return [
        fault_rule(mark, rf"(?P<module>{modules}): {mark}", reporter, LOADING, Gravity.SUSPECT, reason)
        for mark in ("disagrees about version", "Unknown symbol", "version magic")
    ]


def failed_probe_rules(driver: str, reporter: Reporter) -> list[LogRule]:
    """The kernel has changed its words."""
    error, reason = " failed with error (?P<error>-[0-9]{1,4})", "the driver did not take the device (error {error})"
    patterns = {
        "probe of ": rf"(?P<driver>{driver}): probe of {ADDRESS}{error}",
        "probe with driver ": about_a_device(rf"probe with driver \S+{error}", driver),
    }
    return [
        fault_rule(mark, pattern, reporter, LOADING, Gravity.SUSPECT, reason, comes_before_load=True)
        for mark, pattern in patterns.items()
    ]


def cure_rule(mark: str, pattern: str, how: str, topic: str | None = None) -> LogRule:
    return LogRule(mark, pattern, lambda match: Cure(address_in(match), how, topic), is_outcome=True)


def address_in(match: re.Match[str]) -> str:
    """As sysfs writes it."""
    domain, _, rest = match["address"].lower().partition(":")
    return f"{int(domain, 16):04x}:{rest}{'' if '.' in rest else '.0'}"
