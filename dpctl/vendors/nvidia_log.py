"""What NVIDIA's drivers write to the kernel log."""

import re

from dpctl.model.faults import Gravity
from dpctl.model.hardware import Kind
from dpctl.model.log_signs import (
    ADDRESS,
    LAST_PROBED,
    LOADING,
    Cure,
    DriverLoaded,
    FaultLine,
    GpuNamed,
    LogRule,
    Probed,
    Reporter,
    SerialNamed,
    address_in,
    failed_probe_rules,
    fault_rule,
    refused_module_rules,
)
from dpctl.vendors.nvidia_xids import OFF_THE_BUS, RECOVERY_ACTION, SXIDS, XIDS

_RESET = "Reset the GPU or reboot; if the fault returns, have the GPU checked."
_GPU = Reporter("nvidia", _RESET, "GPU", logs_resets=False, names=("NVRM", "nvidia"), kind=Kind.GPU)
_SWITCH = Reporter(
    "nvswitch",
    "Reset all GPUs and NVSwitches together, or reboot.",
    "NVSwitch",
    logs_resets=False,
    serves_all_gpus=True,
)
REPORTERS = (_GPU, _SWITCH)

_TOPICS = {OFF_THE_BUS: "off the bus", RECOVERY_ACTION: "recovery action"}
_START = "start"
_UNKNOWN_XID = (Gravity.SUSPECT, "an error that dpctl does not know")


def _xid(match: re.Match[str]) -> FaultLine | Cure:
    address, code, line = address_in(match), int(match["code"]), match.string
    if code == RECOVERY_ACTION and " to 0x0 " in line:
        return Cure(address, "the driver withdrew the request", _TOPICS[code])
    gravity, meaning = XIDS.get(code, _UNKNOWN_XID)
    # The NVLink errors of newer GPUs, Xid 144 to 150, say for themselves how grave they are.
    if gravity is Gravity.SUSPECT and re.search(r"\bNonfatal\b", line):
        gravity, meaning = Gravity.NOTICE, f"non-fatal {'NVLink ' if code in XIDS else ''}error"
    elif gravity is Gravity.SUSPECT and re.search(r"\bFatal\b", line):
        gravity, meaning = Gravity.HARDWARE, f"fatal {'NVLink ' if code in XIDS else ''}error"
    elif code == RECOVERY_ACTION and "Reboot" in line.partition(" to ")[2]:
        gravity, meaning = Gravity.HARDWARE, "the driver asks for a reboot of the node"
    # A storm of these can push their cause out of the log.
    cause = re.search(r"caused by previous Xid ([0-9]{1,5})\b", line)
    is_sequel = bool(cause and XIDS.get(int(cause[1]), _UNKNOWN_XID)[0].is_worse_than(Gravity.NOTICE))
    if cause and is_sequel:
        gravity, meaning = Gravity.SUSPECT, f"{meaning} after Xid {cause[1]}"
    reason = f"Xid {code}: {meaning}"
    if match["instance"]:
        reason += f", in GPU instance {int(match['instance'])}"
    return FaultLine(
        address, _GPU.name, _TOPICS.get(code, reason), gravity, reason, match["process"], is_sequel=is_sequel
    )


def _switch_xid(match: re.Match[str]) -> FaultLine | None:
    """The lines that begin with Severity and with Data follow the one that names the error."""
    code, words = int(match["code"]), match["words"].lower()
    if words.startswith(("severity 0", "data {")):
        return None
    if words.startswith(("fatal", "severity")):
        gravity, meaning = Gravity.HARDWARE, "fatal NVSwitch error"
    elif words.startswith(("non-fatal", "correctable")):
        gravity, meaning = Gravity.NOTICE, "non-fatal NVSwitch error"
    else:
        gravity, meaning = _UNKNOWN_XID
    gravity, meaning = SXIDS.get(code, (gravity, meaning))
    reason = f"SXid {code}: {meaning}"
    return FaultLine(address_in(match), _SWITCH.name, reason, gravity, reason, is_sequel=words.startswith("severity"))


def _not_taken(address: str, line: str) -> FaultLine | None:
    if "is not supported by" in line:
        reason = "this driver does not support the GPU"
    elif "requires use of" in line:
        reason = "the GPU needs NVIDIA's open modules"
    else:
        return None
    return FaultLine(address, _GPU.name, LOADING, Gravity.SUSPECT, reason, comes_before_load=True)


def _dead_at_load(address: str) -> FaultLine:
    reason = "the GPU was off the bus when the driver loaded"
    return FaultLine(address, _GPU.name, "dead at load", Gravity.HARDWARE, reason, comes_before_load=True)


def _probed(match: re.Match[str]) -> FaultLine | Probed:
    """/dev/kmsg gives the lines of this complaint as one record, and klogctl one by one."""
    if "fallen off the bus" in match.string:
        return _dead_at_load(address_in(match))
    return _not_taken(address_in(match), match.string) or Probed(address_in(match))


LOG_RULES = (
    LogRule(
        "Xid (PCI:",
        rf"NVRM: Xid \(PCI:{ADDRESS}(?: GPU-I:(?P<instance>[0-9]{{1,3}}))?[^)]*\): (?P<code>[0-9]{{1,5}})\b"
        r"(?:, pid=[0-9]+, name=(?P<process>[^,<][^,]{0,31}),)?",
        _xid,
    ),
    LogRule(
        "Xid (PCI:",
        rf"nvidia-nvswitch[0-9]*: SXid \(PCI:{ADDRESS}\): (?P<code>[0-9]{{1,6}}),\s*(?P<words>.*)",
        _switch_xid,
    ),
    LogRule(
        "NVRM: GPU at PCI:",
        rf"NVRM: GPU at PCI:{ADDRESS}: (?P<uuid>GPU-[0-9a-f-]{{36}})",
        lambda match: GpuNamed(match["uuid"], address_in(match)),
    ),
    LogRule(
        "fallen off the bus",
        rf"NVRM: GPU (?:at )?(?:PCI:)?{ADDRESS}.* has fallen off the bus",
        lambda match: FaultLine(address_in(match), _GPU.name, _TOPICS[OFF_THE_BUS], *XIDS[OFF_THE_BUS]),
    ),
    LogRule(
        "Board Serial Number",
        r"NVRM: GPU Board Serial Number: (?!0+\b)(?P<serial>[0-9A-Za-z]{4,32})",
        lambda match: SerialNamed(match["serial"]),
    ),
    # It is tried again at each open, and a shortage of memory can fail one try.
    fault_rule(
        "RmInitAdapter failed",
        rf"NVRM: (?:GPU (?:at )?{ADDRESS}: )?RmInitAdapter failed",
        _GPU,
        _START,
        Gravity.SUSPECT,
        "the driver could not start the GPU",
    ),
    fault_rule(
        "power cables",
        rf"NVRM: GPU (?:at )?{ADDRESS}: GPU does not have the necessary power cables",
        _GPU,
        _START,
        *XIDS[54],
    ),
    fault_rule(
        " is 0M @ 0x0",
        rf"NVRM: (?:.*NVRM: )?BAR[0-9] is 0M @ 0x0 \(PCI:{ADDRESS}",
        _GPU,
        _START,
        Gravity.SUSPECT,
        "the machine's firmware gave the GPU no room for its memory, as without 64-bit PCI addresses",
        comes_before_load=True,
    ),
    LogRule("NVRM: The NVIDIA GPU ", rf"NVRM: The NVIDIA GPU {ADDRESS}", _probed),
    LogRule(
        "installed in this system ",
        "NVRM: .*in this system (?:is|requires) ",
        lambda match: _not_taken(LAST_PROBED, match.string),
    ),
    # A container that brings its own libraries causes this too.
    fault_rule(
        "API mismatch",
        r"NVRM: API mismatch: the client (?:.{0,60} )?has the version (?P<version>[0-9.]{3,20}[0-9])",
        _GPU,
        LOADING,
        Gravity.SUSPECT,
        "a program's NVIDIA libraries are {version}, and the loaded module is another version",
    ),
    fault_rule(
        "routine was not called",
        "NVRM: The NVIDIA probe routine was not called",
        _GPU,
        LOADING,
        Gravity.SUSPECT,
        "another driver, such as nouveau or vfio-pci, has some of the GPUs",
    ),
    fault_rule(
        "No firmware image found",
        "NVRM: .*No firmware image found",
        _GPU,
        LOADING,
        Gravity.SUSPECT,
        "the driver finds no firmware of its version",
    ),
    *failed_probe_rules("nvidia", _GPU),
    *refused_module_rules("nvidia(?:[_-](?:uvm|modeset))?", _GPU),
    LogRule(
        "fallen off the bus", "NVRM: .*fallen off the bus and is not responding", lambda _: _dead_at_load(LAST_PROBED)
    ),
    LogRule(
        "NVRM: loading NVIDIA",
        "NVRM: loading NVIDIA",
        lambda _: DriverLoaded("nvidia", (_GPU.name, _SWITCH.name)),
        is_outcome=True,
    ),
)
