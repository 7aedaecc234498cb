"""What only nvidia-smi tells of a GPU."""

import re
from collections.abc import Iterator

from dpctl.errors import LeftOut, TooOld
from dpctl.judge.case import Case
from dpctl.judge.device_words import pods_on
from dpctl.judge.entry import ERROR, WARNING, Fault, Skipped, code, need
from dpctl.model.coverage import Omission
from dpctl.model.wording import some
from dpctl.subjects.smi.sources import SMI
from dpctl.subjects.smi.values import SmiReport
from dpctl.vendors.known import known_error
from dpctl.vendors.nvidia import NVIDIA

# Any other failure may be for want of dpctl's own rights.
_IS_THE_NODES = re.compile("version mismatch|No devices were found|couldn't communicate with the NVIDIA driver")


@need(SMI)
def _smi(case: Case) -> Iterator[Skipped]:
    gpus = [
        each
        for each in case.state.hardware.host_devices
        if each.listed_by == NVIDIA.pci_id and not each.excluded_because
    ]
    report, error = case.capture[SMI].value, case.capture[SMI].error
    if not gpus and report is None and not (error and case.settings.smi):
        return
    if report is None:
        why, is_by_choice = error.cause if error else "only --smi asks nvidia-smi", not case.settings.smi
        if isinstance(error, LeftOut | TooOld) and case.settings.smi:
            yield Skipped(
                "this snapshot was taken without --smi", next_step="Take one with `dpctl snapshot FILE --smi`."
            )
        else:
            yield Skipped(
                why, expected=is_by_choice and isinstance(error, LeftOut | TooOld | None), omission=Omission.SMI
            )
    elif report.failure and not _IS_THE_NODES.search(report.failure):
        yield Skipped(f"nvidia-smi failed: {report.failure}", next_step="See `nvidia-smi`, or leave out --smi.")
    elif not (report.hang or report.failure):
        told = {*report.gpus, *report.passed_over}
        if absent := [each.label for each in gpus if each.pci.address not in told]:
            yield Skipped(f"nvidia-smi tells nothing of {some(absent)}", is_partial=True, next_step="See `nvidia-smi`.")


@code(
    "gpu-reports-fault",
    ERROR,
    means="With --smi: a GPU has uncorrectable memory errors, memory that cannot be repaired, a recovery action or a "
    "failed fabric. It is a warning for a repair that waits for a reset, and for a slowdown by heat or power.",
    remedy="Drain the node. The finding says whether the GPU needs a reset, a replacement or better cooling.",
    rank=117,
    needs=[_smi],
    marks_device=True,
    causes=["device-fault", "driver-mismatch", "driver-incomplete", "fabric-manager-down"],
    gets_time=True,
)
def gpu_reports_fault(case: Case) -> Iterator[Fault]:
    report = case.capture[SMI].value or SmiReport()
    if report.failure:
        known, gpus = (
            known_error(report.failure),
            [each.id for each in case.state.hardware.host_devices if each.vendor == NVIDIA.pci_id],
        )
        fix = known.advice if known else "See the NVRM lines in `dmesg`. It usually takes a reboot."
        about, troubles = [NVIDIA.name, *gpus], dict.fromkeys(gpus, "nvidia-smi cannot reach it")
        yield Fault(
            "nvidia-smi",
            "nvidia-smi reaches no GPU",
            [f"it printed: {report.failure}"],
            fix,
            about=about,
            devices=gpus,
            troubles=troubles,
        )
    for address, facts in report.gpus.items():
        from dpctl.subjects.smi.readings import READINGS

        physical = case.state.hardware.by_address.get(address)
        name, pods = physical.name if physical else address, physical.pods if physical else []
        for reading, value in ((READINGS[each], facts[each]) for each in READINGS if each in facts):
            words, severity = reading.words.replace("{}", value), None if reading.is_sure else WARNING
            message = (
                f"{physical.label if physical else f'GPU {address}'} {words}{pods_on(physical) if physical else ''}"
            )
            about = [name, NVIDIA.name] if "fabric" in words else [name]
            yield Fault(
                name,
                message,
                ["from nvidia-smi"],
                reading.fix,
                severity,
                about,
                None,
                [name],
                pods,
                troubles={name: f"it {words}"},
            )


@code(
    "smi-unresponsive",
    ERROR,
    means="With --smi: nvidia-smi did not return, as happens when the driver is stuck. Jobs and monitors hang too.",
    remedy="Cordon the node, and look for an Xid or a hung task in `dmesg`. Start no other nvidia-smi.",
    rank=6,
    needs=[_smi],
    marks_device=True,
    causes=["device-fault"],
)
def smi_unresponsive(case: Case) -> Iterator[Fault]:
    if hang := (case.capture[SMI].value or SmiReport()).hang:
        gpus = [each.id for each in case.state.hardware.host_devices if each.listed_by == NVIDIA.pci_id]
        fix = "Cordon the node, and look for an Xid or a hung task in `dmesg`. It usually takes a reboot. If the GPUs"
        fix += " only start slowly, without persistence mode, raise --timeout."
        troubles = dict.fromkeys(gpus, "nvidia-smi hangs")
        yield Fault(
            "nvidia-smi",
            "nvidia-smi hangs, so NVIDIA's driver is likely stuck",
            [hang],
            fix,
            about=gpus,
            devices=gpus,
            troubles=troubles,
        )
