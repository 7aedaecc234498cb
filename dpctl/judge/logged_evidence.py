"""Adds to a fault what the kernel has logged of its devices, and that is no finding by itself."""

from dpctl.judge.case import Case
from dpctl.judge.entry import Fault
from dpctl.model.faults import Gravity
from dpctl.subjects.kernel_log.devices import faults_on
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.vendors.generic import GENERIC
from dpctl.vendors.known import VENDORS, vendor_reporting_as

_MOST_QUOTED = 2


def with_logged_lines(fault: Fault, case: Case) -> Fault:
    if (log := case.capture[KERNEL_LOG].value) is None or not log.faults:
        return fault
    devices = (case.state.hardware.physicals.get(name) for name in fault.devices)
    logged = {each for device in devices if device for each in faults_on(log, device)}
    if any(vendor.name == fault.subject for vendor in VENDORS):
        # What one GPU has noticed says nothing of a link that is broken for all.
        of_the_driver = (
            each for each in log.faults if vendor_reporting_as(each.reporter).name in (fault.subject, GENERIC.name)
        )
        telling = {each for each in of_the_driver if not (each.address or each.cleared_by)}
        telling |= {each for each in logged if not each.is_graded}
    else:
        telling = {each for each in logged if each.gravity in (Gravity.UNGRADED, Gravity.NOTICE)}
    telling |= {each for each in logged if each.is_of_loading and each.is_open}
    latest = sorted(telling, key=lambda each: (each.last_time, each.reason))[-_MOST_QUOTED:]
    quotes = (f"the kernel logged at {each.time_text(each.last_time)}: {each.reason}" for each in latest)
    return fault._replace(evidence=[*fault.evidence, *quotes])
