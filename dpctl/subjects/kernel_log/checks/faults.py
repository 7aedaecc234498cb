"""Faults that the kernel has logged."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from dpctl.judge import needs
from dpctl.judge.case import Case
from dpctl.judge.device_words import describe
from dpctl.judge.entry import ERROR, WARNING, Fault, SourceNeed, code
from dpctl.model.devices import Health
from dpctl.model.faults import Gravity, KernelLog, LoggedFault, worst_of
from dpctl.model.hardware import Physical
from dpctl.model.wording import MOST_ALIKE, length_of_time, listed, plural, some
from dpctl.subjects.kernel_log.devices import physicals_hit
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.kubelet.checks.holders import MIG
from dpctl.subjects.mig.sources import MIG_PLACES
from dpctl.vendors.known import reporter_named, vendor_reporting_as
from dpctl.vendors.nvidia import MIG_RESOURCES

_ON_THE_NODE = "Run `dpctl doctor` on the node, which says how its driver stands now, and why."


@code(
    "device-fault",
    ERROR,
    means="The kernel logged a hardware fault, such as an Xid, and no recovery since. The device may look healthy "
    "again only because its plugin restarted. It is a warning if the device is only suspect.",
    remedy="Cordon the node before you delete any pod, or the new pod may get the same device. Then reset the device"
    " or reboot.",
    rank=115,
    needs=[needs.kernel_log],
    # Without their places, the finding says which pods may be on the GPU.
    uses=[SourceNeed((MIG_PLACES,), lambda _: ())],
    marks_device=True,
    loses_a_device=True,
)
def device_fault(case: Case) -> Iterator[Fault]:
    log = case.capture[KERNEL_LOG].value
    assert log is not None
    by_address: dict[str, list[LoggedFault]] = defaultdict(list)
    # On a node, the checks of the driver say whether it has loaded by now, and quote those lines.
    for fault in (each for each in log.faults if each.is_open and (case.capture.is_a_log or not each.is_of_loading)):
        if fault.address:
            by_address[fault.address].append(fault)
        else:
            yield _without_an_address(case, log, fault)
    hit = physicals_hit(case.state.hardware.physicals) if by_address else {}
    for address, faults in by_address.items():
        devices = hit.get(address, [])
        if not devices and not any(reporter_named(each.reporter).noun for each in faults):
            continue
        port = devices[0].host.parent if devices and devices[0].host else None
        if port != address and port in by_address:
            continue  # the port's finding covers its virtual functions
        yield _finding(case, log, faults, devices)


def _finding(case: Case, log: KernelLog, faults: Sequence[LoggedFault], devices: Sequence[Physical]) -> Fault:
    worst = worst_of(faults)
    own = [each for each in devices if each.address == worst.address]
    subject = own[0].name if own else worst.address
    names = [each.name for each in devices] or [subject]
    pods = sorted({pod for each in devices for pod in each.pods})

    label = _label(worst, own) if own or not devices else f"the PCIe port {worst.address} above {devices[0].label}"
    message = f"{label} had a fault{_age(case, log, worst)} ({worst.reason})"
    if pods:
        message += f"; pod {pods[0]} holds it" if len(pods) == 1 else f"; pods {listed(pods)} hold it"
    evidence = [*_logged(faults, worst), *(describe(each.host) for each in own if each.host)]

    offered = [entry.id for each in devices for entry in each.entries if entry.health is Health.HEALTHY]
    if offered:
        evidence.append(f"the kubelet still counts it as healthy, as {some(offered)}")
    explains = list(names)
    if any(each.host and each.host.instances for each in own):
        explains += [MIG, *(each.label for each in case.state.resources if each.label.startswith(MIG_RESOURCES))]
        if unplaced := _pods_on_unplaced_instances(case):
            evidence.append(f"nothing tells which GPU these pods' MIG instances are on: {', '.join(unplaced)}")
    severity = None if worst.gravity is Gravity.HARDWARE else WARNING
    # With the second since the boot of its latest line, which no change of the clock moves.
    occurrence = f"{worst.address}@{int(round(max(each.last_time for each in faults) - log.booted, 3))}"
    fix = _fix(worst, pods, None if case.capture.is_a_log else occurrence, is_offered=bool(offered))
    troubles = dict.fromkeys(names, f"the kernel logged a fault: {worst.reason}")
    return Fault(
        subject, message, evidence, fix, severity, None, explains, names, pods, troubles=troubles, occurrence=occurrence
    )


def _without_an_address(case: Case, log: KernelLog, fault: LoggedFault) -> Fault:
    vendor = vendor_reporting_as(fault.reporter)
    message = f"{vendor.name}'s driver logged a fault{_age(case, log, fault)} ({fault.reason})"
    fix = f"Cordon the node. {reporter_named(fault.reporter).cure}"
    fix = _ON_THE_NODE if fault.is_of_loading else fix
    severity = None if fault.gravity is Gravity.HARDWARE else WARNING
    occurrence = f"{fault.reporter}@{int(round(fault.last_time - log.booted, 3))}"
    return Fault(fault.reporter, message, list(_logged([fault], fault)), fix, severity, occurrence=occurrence)


def _age(case: Case, log: KernelLog, fault: LoggedFault) -> str:
    """A log that was saved does not tell when."""
    return "" if case.capture.is_a_log else f" {length_of_time(log.read_at - fault.last_time)} ago"


def _label(fault: LoggedFault, own: Sequence[Physical]) -> str:
    """A GPU whose driver has lost its UUID is there twice, and the host's entry has the number."""
    if not own:
        return f"{reporter_named(fault.reporter).noun or 'device'} {fault.address}"
    return next((each for each in own if each.host), own[0]).label


def _logged(faults: Sequence[LoggedFault], worst: LoggedFault) -> Iterator[str]:
    shown = faults if len(faults) <= MOST_ALIKE else [worst]
    for fault in shown:
        repeats = f", {fault.count} times" if fault.count > 1 else ""
        yield f"logged at {fault.time_text(fault.time)}{repeats}: {fault.reason}"
    if len(shown) < len(faults):
        yield f"`dpctl events` shows {plural(len(faults) - len(shown), 'more fault')} of it"


def _pods_on_unplaced_instances(case: Case) -> list[str]:
    pods = set()
    for device in case.state.devices:
        backing = case.state.hardware.backing(device) if device.holders else None
        if backing and backing.is_part and backing.parent is None:
            pods |= {holder.pod_label for holder in device.holders or ()}
    return sorted(pods)


def _fix(fault: LoggedFault, pods: Sequence[str], occurrence: str | None, *, is_offered: bool) -> str:
    """A fault in a saved log has no `occurrence`."""
    if fault.is_of_loading:
        return _ON_THE_NODE
    steps = []
    if fault.gravity is Gravity.SUSPECT:
        steps.append("See in `dmesg` and in the pods' logs whether it still works. If it does not, cordon the node.")
    elif occurrence is None:
        steps.append("Cordon the node first.")
    elif is_offered:
        steps.append("Cordon the node first, as a new pod could be given this device.")
    else:
        steps.append("Cordon the node first. A restart of the plugin could make this device look healthy again.")
    if pods:
        steps.append(f"Then delete {'the pod' if len(pods) == 1 else 'these pods'}.")
    reporter = reporter_named(fault.reporter)
    steps.append(reporter.cure)
    if not reporter.logs_resets and occurrence:
        steps.append(f"A reset is not logged: an hour's use ends this, or --ignore device-fault={occurrence}.")
    elif not reporter.logs_resets:
        steps.append("A reset is not logged, so one may have ended this already.")
    return " ".join(steps)
