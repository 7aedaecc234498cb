"""What NVIDIA's drivers write to the kernel log."""

import re

from dpctl.model.faults import Gravity
from dpctl.model.log_signs import (
    ADDRESS,
    Cure,
    DriverLoaded,
    FaultLine,
    GpuNamed,
    LogRule,
    Probed,
    Reporter,
    address_in,
)

_RESET = "Reset the GPU or reboot; if the fault returns, have the GPU checked."
_GPU = Reporter("nvidia", _RESET, "GPU", logs_resets=False)
_SWITCH = Reporter(
    "nvswitch",
    "Reset all GPUs and NVSwitches together, or reboot.",
    "NVSwitch",
    logs_resets=False,
    serves_all_gpus=True,
)
REPORTERS = (_GPU, _SWITCH)

_OFF_THE_BUS, _RECOVERY_ACTION = 79, 154
_TOPICS = {_OFF_THE_BUS: "off the bus", _RECOVERY_ACTION: "recovery action"}
# What each number means for the GPU. docs/faults.md has the same table.
XIDS = {
    8: (Gravity.APPLICATION, "a program's work stopped making progress"),
    11: (Gravity.APPLICATION, "a program sent invalid commands"),
    13: (Gravity.APPLICATION, "a program raised an exception on the GPU"),
    25: (Gravity.APPLICATION, "a program sent invalid commands"),
    31: (Gravity.APPLICATION, "a program used an invalid memory address"),
    32: (Gravity.APPLICATION, "a program sent invalid commands"),
    43: (Gravity.APPLICATION, "a program was stopped after its own error"),
    45: (Gravity.APPLICATION, "a program's work was cancelled"),
    48: (Gravity.HARDWARE, "uncorrectable memory error"),
    62: (Gravity.HARDWARE, "a microcontroller of the GPU halted"),
    63: (Gravity.NOTICE, "bad memory will be replaced at the next reset"),
    64: (Gravity.HARDWARE, "bad memory could not be replaced"),
    68: (Gravity.APPLICATION, "a program raised an exception in the video decoder"),
    69: (Gravity.APPLICATION, "a program sent invalid commands"),
    74: (Gravity.HARDWARE, "NVLink error"),
    _OFF_THE_BUS: (Gravity.HARDWARE, "the GPU has fallen off the bus"),
    92: (Gravity.NOTICE, "many corrected memory errors"),
    94: (Gravity.NOTICE, "a memory error was contained to one program"),
    95: (Gravity.HARDWARE, "a memory error could not be contained"),
    109: (Gravity.APPLICATION, "a switch between programs timed out"),
    119: (Gravity.HARDWARE, "the GPU's firmware did not answer"),
    120: (Gravity.HARDWARE, "the GPU's firmware failed"),
    121: (Gravity.NOTICE, "corrected errors on the link to the CPU"),
    140: (Gravity.HARDWARE, "unrecovered memory error"),
    143: (Gravity.HARDWARE, "the GPU failed to initialise"),
    # It also comes to the healthy neighbours of a GPU that has failed.
    _RECOVERY_ACTION: (Gravity.SUSPECT, "the driver asks for a reset or a reboot"),
}
_UNKNOWN_XID = (Gravity.SUSPECT, "an error that dpctl does not know")


def _xid(match: re.Match[str]) -> FaultLine | Cure:
    address, code, line = address_in(match), int(match["code"]), match.string
    if code == _RECOVERY_ACTION and " to 0x0 " in line:
        return Cure(address, "the driver withdrew the request", _TOPICS[code])
    gravity, meaning = XIDS.get(code, _UNKNOWN_XID)
    # The NVLink errors of newer GPUs, Xid 144 to 150, say for themselves how grave they are.
    if code not in XIDS and re.search(r"\bNonfatal\b", line):
        gravity, meaning = Gravity.NOTICE, "non-fatal error"
    elif code not in XIDS and re.search(r"\bFatal\b", line):
        gravity, meaning = Gravity.HARDWARE, "fatal error"
    reason = f"Xid {code}: {meaning}"
    if match["instance"]:
        reason += f", in GPU instance {int(match['instance'])}"
    return FaultLine(address, _GPU.name, _TOPICS.get(code, reason), gravity, reason, match["process"])


def _switch_xid(match: re.Match[str]) -> FaultLine:
    gravity = Gravity.HARDWARE if match["word"] == "Fatal" else Gravity.NOTICE
    reason = f"SXid {match['code']}: {match['word'].lower()} NVSwitch error"
    return FaultLine(address_in(match), _SWITCH.name, reason, gravity, reason)


def _dead_at_load(address: str) -> FaultLine:
    reason = "the GPU was off the bus when the driver loaded"
    return FaultLine(address, _GPU.name, "dead at load", Gravity.HARDWARE, reason, comes_before_load=True)


def _probed(match: re.Match[str]) -> FaultLine | Probed:
    """/dev/kmsg gives the lines of this complaint as one record, and klogctl one by one."""
    return _dead_at_load(address_in(match)) if "fallen off the bus" in match.string else Probed(address_in(match))


LOG_RULES = (
    LogRule(
        "Xid (PCI:",
        rf"NVRM: Xid \(PCI:{ADDRESS}(?: GPU-I:(?P<instance>[0-9]{{1,3}}))?[^)]*\): (?P<code>[0-9]{{1,5}})\b"
        r"(?:, pid=[0-9]+, name=(?P<process>[^,<][^,]{0,31}),)?",
        _xid,
    ),
    LogRule(
        "Xid (PCI:",
        rf"nvidia-nvswitch[0-9]*: SXid \(PCI:{ADDRESS}\): (?P<code>[0-9]{{1,6}}), (?P<word>Fatal|Non-fatal)",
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
        lambda match: FaultLine(address_in(match), _GPU.name, _TOPICS[_OFF_THE_BUS], *XIDS[_OFF_THE_BUS]),
    ),
    LogRule("NVRM: The NVIDIA GPU ", rf"NVRM: The NVIDIA GPU {ADDRESS}", _probed),
    LogRule("fallen off the bus", "NVRM: .*fallen off the bus and is not responding", lambda _: _dead_at_load("")),
    LogRule(
        "NVRM: loading NVIDIA",
        "NVRM: loading NVIDIA",
        lambda _: DriverLoaded("nvidia", (_GPU.name, _SWITCH.name)),
        is_outcome=True,
    ),
)
