"""Devices that their own DRA driver has tainted, which is how it tells of a fault."""

import re
from collections.abc import Iterator

from dpctl.judge import needs
from dpctl.judge.case import Case
from dpctl.judge.entry import ERROR, WARNING, Fault, code
from dpctl.model.wording import listed

# In a taint's key. A driver may also taint a device only to reserve it.
_FAULT = re.compile(r"xid|lost|unhealthy|fault|fail|error|ecc|degraded", re.IGNORECASE)


@code(
    "device-tainted",
    ERROR,
    means="A DRA driver has tainted one of its devices for a fault, such as an Xid. It is only a warning while no pod "
    "holds the device. Only `--api` or `--node` shows this.",
    remedy="Delete any pod that holds it. Reset the device or reboot, and then restart the driver, which removes the "
    "taint.",
    rank=118,
    needs=[needs.slices],
    marks_device=True,
    causes=["device-fault", "device-vanished"],
)
def device_tainted(case: Case) -> Iterator[Fault]:
    hardware = case.state.hardware
    for resource in case.state.resources:
        if resource.dra is None:
            continue
        for device in resource.devices:
            if not (taints := [each for each in resource.dra.about(device.id).own_taints if _FAULT.search(each.key)]):
                continue
            physical, name = hardware.physical(device), hardware.name_of(device)
            pods = sorted({holder.pod_label for holder in device.holders or ()})
            trouble = f"its driver has tainted it with {listed([str(each) for each in taints])}"
            message = f"{physical.label if physical else device.id} has a fault: {trouble}"
            if pods:
                message += f"; pod {pods[0]} holds it" if len(pods) == 1 else f"; pods {listed(pods)} hold it"
            evidence = [f"{resource.label} calls it {device.id}"]
            fix = f"{'Delete the pod. ' if pods else ''}Reset the device or reboot, and then restart the driver's pod."
            severity = None if pods else WARNING
            yield Fault(name, message, evidence, fix, severity, devices=[name], pods=pods, troubles={name: trouble})
