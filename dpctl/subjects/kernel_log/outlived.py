"""Ends the faults of a device whose driver logs no reset, once a later process has shown that it works."""

from dataclasses import replace

from dpctl.capture import Capture
from dpctl.model.faults import KernelLog, LoggedFault
from dpctl.model.host import Inventory
from dpctl.model.processes import DeviceUse
from dpctl.subjects.containers.keys import DEVICE_USE
from dpctl.subjects.pci.sources import HOST_DEVICES
from dpctl.vendors.known import is_plugin, is_service, reporter_named

# In seconds.
PROVING_TIME = 3600
_OUTLIVED = "a later process has had it open for an hour"


def may_be_outlived(fault: LoggedFault, log: KernelLog) -> bool:
    is_old = log.read_at - fault.last_time >= PROVING_TIME
    return fault.is_open and is_old and not reporter_named(fault.reporter).logs_resets


def with_outlived_faults(log: KernelLog, capture: Capture) -> KernelLog:
    """`capture` has the host's devices and their users. A monitor opens a dead GPU too, and so proves nothing."""
    devices = (capture[HOST_DEVICES].value or Inventory()).devices
    addresses = {path: device.pci.address for device in devices for path in device.device_nodes}
    # By address, the latest start of a process that has run for long enough.
    proofs: dict[str, float] = {}
    for process in (capture[DEVICE_USE].value or DeviceUse()).processes:
        if process.started is None or is_service(process.process) or is_plugin(process.process):
            continue
        if log.read_at - (started := log.booted + process.started) >= PROVING_TIME:
            for address in (addresses[path] for path in process.files if path in addresses):
                proofs[address] = max(proofs.get(address, 0), started)
    for fault in log.faults:
        if fault.is_open and fault.last_time >= proofs.get(fault.address, 0):
            proofs.pop(fault.address, None)
    faults = (
        replace(each, cleared_by=_OUTLIVED) if each.address in proofs and may_be_outlived(each, log) else each
        for each in log.faults
    )
    return replace(log, faults=tuple(faults))
