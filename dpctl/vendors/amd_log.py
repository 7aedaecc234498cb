"""What amdgpu writes to the kernel log."""

import re

from dpctl.model.faults import Gravity
from dpctl.model.hardware import Kind
from dpctl.model.log_signs import (
    RELOADED,
    FaultLine,
    LogRule,
    Reporter,
    about_a_device,
    address_in,
    cure_rule,
    failed_probe_rules,
    fault_rule,
    refused_module_rules,
)

DRIVER = Reporter(
    "amdgpu",
    "Reset the GPU or reboot; if the fault returns, have the GPU checked.",
    "GPU",
    names=("amdgpu",),
    kind=Kind.GPU,
)
_HANG, _MEMORY, _RESET, _PAGES = "hang", "memory", "reset", "bad pages"
_FAILED_RESET = "a reset of the GPU failed"
_TOO_MANY_PAGES = "the GPU has more bad memory pages than its limit, and must be replaced"
_TOO_HOT = "the GPU reached its critical temperature"


def _line(text: str) -> str:
    return about_a_device(f".*?(?:{text}).*", "amdgpu")


def _rule(mark: str, topic: str, gravity: Gravity, reason: str, text: str = "", **more: bool) -> LogRule:
    return fault_rule(mark, _line(text or re.escape(mark)), DRIVER, topic, gravity, f"amdgpu: {reason}", **more)


def _counted(match: re.Match[str]) -> FaultLine | None:
    """The driver also logs counts of zero, and repeats its total since the boot."""
    kind = match["kind"]
    if "in total" in match["text"] or re.search(rf"\b(?:0|no)(?: new)? {kind}", match["text"]):
        return None
    topic, gravity = (_MEMORY, Gravity.HARDWARE) if kind == "uncorrectable" else (kind, Gravity.NOTICE)
    return FaultLine(address_in(match), DRIVER.name, topic, gravity, f"amdgpu: {kind} hardware error")


LOG_RULES = (
    _rule(
        " timeout, signaled seq=",
        _HANG,
        Gravity.HARDWARE,
        "the ring {ring} timed out",
        r"\bring (?P<ring>[\w.]{1,32}) timeout, signaled",
    ),
    _rule("timeout, but soft recovered", "timeout", Gravity.APPLICATION, "a program's work timed out"),
    _rule(" page fault (src_id", "page fault", Gravity.APPLICATION, "a program used an invalid memory address"),
    LogRule(" hardware error", _line("(?P<kind>uncorrectable|deferred) hardware error"), _counted),
    _rule("poison is consumed", _MEMORY, Gravity.SUSPECT, "a program read damaged memory"),
    _rule("poison consumption is issued", _MEMORY, Gravity.SUSPECT, "a program read damaged memory"),
    _rule("reaches threshold value", _PAGES, Gravity.HARDWARE, _TOO_MANY_PAGES, is_lasting=True),
    _rule(" exceed threshold", _PAGES, Gravity.HARDWARE, _TOO_MANY_PAGES, is_lasting=True),
    _rule("exceeds 90% of threshold", _PAGES, Gravity.NOTICE, "the GPU's bad memory pages are near their limit"),
    _rule("device lost from bus", "off the bus", Gravity.HARDWARE, "the GPU has fallen off the bus"),
    _rule("Fatal error during GPU init", "start", Gravity.HARDWARE, "the driver could not start the GPU"),
    _rule("(SW CTF) detected", "heat", Gravity.HARDWARE, _TOO_HOT),
    _rule("Critical Temperature Fault", "heat", Gravity.HARDWARE, _TOO_HOT),
    _rule("GPU reset begin", _HANG, Gravity.HARDWARE, "the GPU needed a reset", is_sequel=True),
    _rule("GPU reset(", _RESET, Gravity.HARDWARE, _FAILED_RESET, r"GPU reset\([0-9]+\) failed"),
    _rule("GPU reset end with ret = -", _RESET, Gravity.HARDWARE, _FAILED_RESET),
    _rule("GPU Recovery Failed", _RESET, Gravity.HARDWARE, _FAILED_RESET),
    *failed_probe_rules("amdgpu", DRIVER),
    *refused_module_rules("amdgpu", DRIVER),
    # "GPU reset succeeded, trying to resume" comes earlier, and the reset can still fail.
    cure_rule("GPU reset(", _line(r"GPU reset\([0-9]+\) succeeded"), "the GPU was reset"),
    cure_rule(" reset succeeded", _line(r"Ring \S+ reset succeeded"), "the ring was reset", _HANG),
    cure_rule("recovered through reset", _line("recovered through reset"), "the ring was reset", _HANG),
    cure_rule("[drm] Initialized ", _line(r"\[drm\] Initialized amdgpu "), RELOADED),
)
