"""Faults that the kernel's own log no longer has."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dpctl.judge import needs
from dpctl.judge.case import Case
from dpctl.judge.entry import INFO, WARNING, Fault, Skipped, code, need
from dpctl.judge.needs import has_hardware
from dpctl.model.coverage import Omission
from dpctl.model.faults import Gravity, KernelLog, LoggedFault
from dpctl.model.hardware import Physical
from dpctl.model.wording import MOST_ALIKE
from dpctl.subjects.kernel_log.devices import is_for_pods, same_device
from dpctl.subjects.kernel_log.sources import EARLIER_LOGS, KERNEL_LOG
from dpctl.subjects.pci.sources import HOST_DEVICES
from dpctl.vendors.known import reporter_named


@need(EARLIER_LOGS, KERNEL_LOG)
def _earlier_logs(case: Case) -> Iterator[Skipped]:
    if case.capture[KERNEL_LOG].value and (error := case.capture[EARLIER_LOGS].error) and has_hardware(case.state):
        yield Skipped(error.cause, omission=Omission.EARLIER_BOOTS)


@code(
    "earlier-fault",
    WARNING,
    means="A device has had the same hardware fault in two boots, or has one in this boot that only the journal or "
    "syslog still holds. It is only info for a fault in one earlier boot.",
    remedy="Have a device checked or replaced if its fault returns after a reboot. `dpctl events` shows each time.",
    rank=117,
    needs=[_earlier_logs, needs.kernel_log],
    uses=[HOST_DEVICES],
    causes=["device-fault"],
)
def earlier_fault(case: Case) -> Iterator[Fault]:
    log, earlier = case.capture[KERNEL_LOG].value, case.capture[EARLIER_LOGS].value
    if log is None or earlier is None:
        return
    this_boot = replace(log, faults=(*earlier.overwritten, *log.faults))
    # By device and kind of fault, its last time in each boot.
    times: dict[tuple[str, str], list[LoggedFault]] = defaultdict(list)
    for boot in (*earlier.boots, this_boot):
        for key, fault in dict(_lasting(case, boot)).items():
            times[key].append(fault)
    for (name, _), faults in times.items():
        device, last = case.state.hardware.physicals[name], faults[-1]
        if len(faults) > 1:
            message = f"{device.label} has had the same fault in {len(faults)} boots ({last.reason})"
            yield _fault(
                device, faults, message, "A reboot does not mend it. Drain the node, and have it checked or replaced."
            )
        elif last in earlier.overwritten:
            message = f"{device.label} had a fault in this boot, which the kernel's log has lost since ({last.reason})"
            fix = f"{reporter_named(last.reporter).cure} If that was done, add --ignore earlier-fault={name}."
            yield _fault(device, faults, message, fix)
        elif last not in log.faults:
            message = f"{device.label} had a fault in an earlier boot ({last.reason})"
            yield _fault(device, faults, message, "Nothing, unless it returns.")._replace(severity=INFO)


def _lasting(case: Case, boot: KernelLog) -> Iterator[tuple[tuple[str, str], LoggedFault]]:
    """Those that were still open as the boot ended. A hang that a reset ends is mostly a program's doing."""
    for fault in boot.faults:
        if fault.is_open and fault.gravity is Gravity.HARDWARE:
            device = same_device(boot, fault, case.state.hardware)
            if device and (is_for_pods(device) or reporter_named(fault.reporter).noun):
                # With or without its number, and whatever followed.
                yield (device.name, re.sub(r"^Xid [0-9]+: |,.*", "", fault.reason)), fault


def _fault(device: Physical, faults: Sequence[LoggedFault], message: str, fix: str) -> Fault:
    evidence = [f"logged at {each.time_text(each.time)}" for each in faults[-MOST_ALIKE:]]
    return Fault(device.name, message, evidence, fix, devices=[device.name])
