"""Resources that the kubelet has dropped, five minutes after their plugin left, while their hardware is still here."""

import re
from collections.abc import Collection, Iterable

from dpctl.model.hardware import Hardware, HostDevice
from dpctl.vendors.known import vendor_of


def idle_hardware(hardware: Hardware) -> list[HostDevice]:
    """The devices that a plugin could hand out, and that none does."""
    devices = [each.device for each in hardware.uncounted if each.missing or each.is_unserved]
    used = {each.host.iommu_group or each.name for each in hardware.physicals.values() if each.host and each.entries}
    for device in hardware.host_devices:
        if device.pci.passed_through and not device.parent and (device.iommu_group or device.id) not in used:
            devices.append(device)
    return list(dict.fromkeys(devices))


def with_their_hardware(resources: Iterable[str], idle: Collection[HostDevice]) -> dict[str, list[HostDevice]]:
    """Those of the resources whose name fits some of the idle devices."""
    fitting = {name: [device for device in idle if _fits(name, device)] for name in resources}
    return {name: devices for name, devices in fitting.items() if devices}


def _fits(resource: str, device: HostDevice) -> bool:
    if device.adapter:
        return re.fullmatch(device.adapter.resource, resource) is not None
    vendor = vendor_of(device.vendor)
    is_usual = vendor.resources is not None and re.fullmatch(vendor.resources, resource) is not None
    if device.pci.passed_through:
        return not is_usual and resource.partition("/")[0] == vendor.domain
    return is_usual and not device.parent
