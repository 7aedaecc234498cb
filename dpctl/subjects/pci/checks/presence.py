"""Hardware that does not answer, or that is not there although the kubelet counts it."""

import posixpath
from collections.abc import Iterator

from dpctl.errors import Blocked
from dpctl.judge import needs
from dpctl.judge.case import Case
from dpctl.judge.device_words import absences, describe, pods_on
from dpctl.judge.entry import ERROR, WARNING, Fault, code
from dpctl.model.devices import Health
from dpctl.model.hardware import GONE, SILENT, UNBOUND, Physical
from dpctl.model.wording import listed, plural, some
from dpctl.subjects.pci.sources import PCI_TREE
from dpctl.vendors.known import VENDORS


@code(
    "host-driver-unresponsive",
    ERROR,
    means="Reading one of the host's files did not return. That happens when a GPU driver is stuck, and jobs that "
    "use it hang too.",
    remedy="Cordon the node, and look for an Xid or a hung task in `dmesg`. It usually takes a reboot.",
    rank=5,
)
def host_driver_unresponsive(case: Case) -> Iterator[Fault]:
    errors = {source.error.path: source.error for source in case.state.sources if isinstance(source.error, Blocked)}
    for path, error in errors.items():
        owners = [
            each for each in VENDORS if each.driver_list and path.startswith(posixpath.dirname(each.driver_list.folder))
        ]
        if owners:
            message = (
                f"{owners[0].name}'s driver does not answer, so jobs and tools that use its GPUs are likely to hang too"
            )
            fix = "Cordon the node, and look for an Xid or a hung task in `dmesg`. It usually takes a reboot to clear."
        else:
            message = f"the driver or file system behind {path} does not answer"
            fix = "Look for a hung task in `dmesg`. If it is only slow, raise --timeout."
        yield Fault(path, message, [error.cause], fix)


@code(
    "device-vanished",
    ERROR,
    means="The kubelet offers a device as healthy, but it is gone from the host, bound to no driver, or not "
    "answering on the bus.",
    remedy="Cordon the node. `dpctl events` shows what the kernel logged. It usually takes a reboot or a repair.",
    rank=116,
    uses=[needs.host_devices, PCI_TREE],
    marks_device=True,
    causes=["device-fault", "driver-not-loaded"],
    must_last=1,
    loses_a_device=True,
)
def device_vanished(case: Case) -> Iterator[Fault]:
    drivers = {resource.name for resource in case.state.resources if resource.dra}
    for physical in case.state.hardware.physicals.values():
        entries = physical.entries if physical.absence else ()
        offered = [entry.id for entry in entries if entry.health is Health.HEALTHY or entry.resource in drivers]
        if not offered:
            continue
        message = f"{physical.label} is {physical.absence}, and {listed(physical.resources or ['its plugin'])} still"
        message += " offers it as healthy" + pods_on(physical)
        evidence = [describe(physical.host)] if physical.host else []
        evidence.append(f"the kubelet counts it as {some(offered)}")
        name, troubles = physical.name, absences([physical])
        yield Fault(name, message, evidence, _fix(physical), devices=[name], pods=physical.pods, troubles=troubles)


def _fix(physical: Physical) -> str:
    if physical.absence in (GONE, SILENT):
        cure = "`dpctl events` shows what the kernel logged. It usually takes a reboot or a repair to bring it back."
    elif physical.absence == UNBOUND:
        cure = "See in `dmesg` why its driver left, and bind it again."
    else:
        cure = "See in `dmesg` why its driver left, and reload the driver."
    pods = " Then delete the pods that hold it." if physical.holders else ""
    return f"Cordon the node, as a new pod could be given this device.{pods} {cure}"


@code(
    "mig-offered-whole",
    WARNING,
    means="A GPU is in MIG mode, and the plugin offers it whole. A pod that gets it finds no device to compute on.",
    remedy="Set the plugin's migStrategy to single or mixed, or turn MIG off on that GPU.",
    rank=202,
    uses=[needs.host_devices],
    marks_device=True,
    must_last=1,
)
def mig_offered_whole(case: Case) -> Iterator[Fault]:
    hardware = case.state.hardware
    for physical in (each for each in hardware.physicals.values() if each.host and each.host.instances):
        # A DRA driver, and HAMi, divide a GPU themselves.
        plugins = {each.name for each in case.state.resources if each.connected and not each.dra}
        backings = (
            hardware.backing(each)
            for each in physical.entries
            if each.resource in plugins and each.health is Health.HEALTHY
        )
        if any(each and not (each.is_part or each.chosen_by) for each in backings):
            message = (
                f"{physical.label} is in MIG mode and is offered whole, so its pod can compute on "
                f"nothing{pods_on(physical)}"
            )
            fix = "Set the plugin's migStrategy to single or mixed, or turn MIG off on that GPU."
            evidence = (
                [f"the driver lists {plural(physical.host.instances or 0, 'instance')} of it"] if physical.host else []
            )
            troubles = {physical.name: "it is in MIG mode, and is offered whole"}
            yield Fault(physical.name, message, evidence, fix, devices=[physical.name], troubles=troubles)
