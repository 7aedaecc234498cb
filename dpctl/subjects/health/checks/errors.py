"""Faults that a device or the kernel has counted."""

from collections.abc import Iterator

from dpctl.judge.case import Case
from dpctl.judge.entry import ERROR, WARNING, Fault, code
from dpctl.judge.needs import where_there_is_hardware
from dpctl.model.counters import Damage
from dpctl.model.faults import Gravity
from dpctl.model.hardware import Physical
from dpctl.model.wording import some
from dpctl.subjects.health.sources import DAMAGE
from dpctl.subjects.health.users import used_by, users_of_device
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.pci.sources import PCI_TREE
from dpctl.vendors.generic_log import PCIE


@code(
    "device-damaged",
    ERROR,
    means="A device's own counters or status tell of a fault, whether or not the kernel's log still does: amdgpu's "
    "uncorrectable errors and bad pages, Neuron's ECC, Gaudi's status. It is a warning for one that may have passed, "
    "such as a fatal PCIe error on the way to the CPU.",
    remedy="Cordon the node, and reload the driver or reboot. If the count comes back, have the device replaced.",
    rank=117,
    needs=[where_there_is_hardware(DAMAGE, KERNEL_LOG, PCI_TREE)],
    marks_device=True,
    causes=["device-fault"],
)
def device_damaged(case: Case) -> Iterator[Fault]:
    log = case.capture[KERNEL_LOG].value
    logged = [each for each in log.faults if each.gravity is Gravity.HARDWARE] if log else []
    for damage in case.capture[DAMAGE].value or ():
        own = [each for each in logged if each.address == damage.device]
        # The log tells more of a PCIe error: whose it was, and whether the device has recovered.
        behind = {damage.device, *(each.address for each in devices_behind(case, damage.device))}
        is_told = any(
            each.reporter == PCIE.name and (each.address in behind or (log and log.is_whole)) for each in logged
        )
        if not (is_told and damage.is_of_pcie):
            has_ended = bool(own) and not any(each.is_open for each in own)
            yield _fault(case, damage, is_sure=damage.is_sure and not has_ended)


def _fault(case: Case, damage: Damage, *, is_sure: bool) -> Fault:
    own, behind = case.state.hardware.by_address.get(damage.device), devices_behind(case, damage.device)
    users = [users_of_device(case.capture, case.state, each) for each in behind]
    users = users or [users_of_device(case.capture, case.state, None, [f"/dev/{damage.device}"])]
    pods, names = sorted({pod for each in users for pod in each.pods}), [name for each in users for name in each.names]
    label = own.label if own else damage.device
    if behind and not own:
        label = f"the PCIe port {damage.device} above {some(each.label for each in behind)}"
    subject = own.name if own else damage.device
    fix = (
        f"Cordon the node. {damage.cure}"
        if is_sure
        else f"{damage.cure} To accept it, add --ignore device-damaged={subject}."
    )
    troubles = dict.fromkeys(names, f"{'it' if own or not behind else 'a PCIe port above it'} {damage.words}")
    message, evidence = f"{label} {damage.words}{used_by(pods)}", [f"read in {damage.path}"]
    return Fault(
        subject, message, evidence, fix, None if is_sure else WARNING, names, names, names, pods, troubles=troubles
    )


def devices_behind(case: Case, address: str) -> list[Physical]:
    """The one at that address, or those below the bridge there."""
    by_address, tree = case.state.hardware.by_address, case.capture[PCI_TREE].value or {}
    below = (each for each, seat in tree.items() if any(bridge.address == address for bridge in seat.bridges))
    return [by_address[each] for each in (address, *below) if each in by_address]
