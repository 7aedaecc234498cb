"""What the kernel's PCI core, its IOMMU, its loaders and vfio-pci write to the log."""

import re

from dpctl.model.faults import Gravity
from dpctl.model.log_signs import (
    ADDRESS,
    RELOADED,
    Bystander,
    FaultLine,
    LogRule,
    Recovery,
    Reporter,
    about_a_device,
    address_in,
    cure_rule,
    fault_rule,
)

PCIE = Reporter("pcie", "Reboot; if the fault returns, have the device and its slot checked.")
KERNEL = Reporter("kernel", "See `dmesg`.")
PCIE_ERROR = "PCIe error"
_NO_ANSWER = "no answer"
_NO_FIRMWARE = "the firmware {name} could not be loaded"


def _line(text: str) -> str:
    return about_a_device(f".*?(?:{text}).*")


def _error(match: re.Match[str], reason: str, address: str | None = None) -> FaultLine:
    at = address or address_in(match)
    return FaultLine(at, PCIE.name, PCIE_ERROR, Gravity.HARDWARE, reason, driver=match["driver"])


def _contained(match: re.Match[str]) -> FaultLine:
    sender = re.search(f"received from {ADDRESS}", match["text"])
    return _error(match, "a PCIe error took the link down", address_in(sender) if sender else None)


def _unplugged(match: re.Match[str]) -> FaultLine:
    """It names only the port. If the device was one for pods, `device-vanished` tells of it."""
    reason = f"the card in slot {match['slot']}, below this port, was removed or lost its link"
    return FaultLine(address_in(match), PCIE.name, "hot-plug", Gravity.NOTICE, reason)


def _refused_access(match: re.Match[str]) -> FaultLine:
    address = match["address"] if match["address"].count(":") == 2 else f"0000:{match['address']}"
    return FaultLine(address, KERNEL.name, "IOMMU", Gravity.UNGRADED, "the IOMMU refused the device an access")


LOG_RULES = (
    LogRule(
        "PCIe Bus Error: severity=Uncorrect",
        _line(r"PCIe Bus Error: severity=Uncorrect\w+ \((?P<kind>Fatal|Non-Fatal)\)"),
        lambda match: _error(match, f"uncorrectable PCIe error ({match['kind'].lower()})"),
    ),
    # Where the firmware handles errors first, the kernel logs this register for the uncorrectable ones alone.
    LogRule("aer_uncor_severity", _line("aer_uncor_severity"), lambda match: _error(match, "uncorrectable PCIe error")),
    LogRule("DPC: containment event", _line("DPC: containment event"), _contained),
    LogRule(
        "pciehp: Slot(",
        about_a_device(r"pciehp: Slot\((?P<slot>[\w-]{1,16})\): (?:Link Down|Card not present)"),
        _unplugged,
    ),
    fault_rule(
        "inaccessible",
        _line(r"change power state from \w+ to \w+,? \(?(?:device|config space) inaccessible"),
        PCIE,
        _NO_ANSWER,
        Gravity.HARDWARE,
        "the device does not answer on the bus",
    ),
    fault_rule(
        "; giving up",
        _line(r"not ready [0-9]+ms after (?P<what>[\w> -]{1,30}); giving up"),
        PCIE,
        _NO_ANSWER,
        Gravity.HARDWARE,
        "the device did not come back after {what}",
    ),
    fault_rule(
        "can't reserve [",
        about_a_device(r"BAR [0-9]: can't reserve \[", "vfio-pci"),
        KERNEL,
        "passthrough",
        Gravity.UNGRADED,
        "the device's memory cannot be passed through, as the host's console or another driver has it",
    ),
    fault_rule(
        "reset recovery - restoring",
        about_a_device(".*reset recovery - restoring", "vfio-pci"),
        PCIE,
        "passthrough",
        Gravity.NOTICE,
        "the device lost its settings while it was passed through",
    ),
    # Drivers try many files that they can do without. If this one was needed, the device then fails to start.
    *(
        fault_rule(
            mark, _line(rf"{mark} (?P<name>[\w./+-]{{1,100}})"), KERNEL, "firmware", Gravity.UNGRADED, _NO_FIRMWARE
        )
        for mark in ("Direct firmware load for", "firmware: failed to load")
    ),
    fault_rule(
        "is rejected",
        "Loading of (?:unsigned module|module with [a-z ]+) is rejected",
        KERNEL,
        "signature",
        Gravity.NOTICE,
        "the kernel refused a module that no key of its own has signed",
    ),
    LogRule("Request device [", r"DMAR: .*Request device \[(?P<address>[0-9a-f:]{5,10}\.[0-7])\]", _refused_access),
    LogRule(
        "evice recovery ",
        _line("AER: [Dd]evice recovery (?P<outcome>successful|failed)"),
        lambda match: Recovery(address_in(match), succeeded=match["outcome"] == "successful"),
        is_outcome=True,
    ),
    LogRule(
        "can't recover (no error_detected",
        _line(r"can't recover \(no error_detected"),
        lambda match: Bystander(address_in(match), match["driver"]),
        is_outcome=True,
    ),
    cure_rule(": reset done", about_a_device(r"\s*reset done\s*$"), "the device was reset"),
    cure_rule("] type 00 class 0x", _line(r"\] type 00 class 0x"), "the device was added again"),
    # NVIDIA's module for screens can be loaded without its driver being reloaded.
    cure_rule("[drm] Initialized ", rf"\[drm\] Initialized (?!nvidia-drm)\S+ .*for {ADDRESS} on minor", RELOADED),
)
