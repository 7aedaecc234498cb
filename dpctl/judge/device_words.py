"""How findings speak of physical devices."""

from collections.abc import Iterable

from dpctl.model.devices import Device
from dpctl.model.hardware import Hardware, HostDevice, Physical
from dpctl.model.wording import some


def describe(device: HostDevice) -> str:
    """A line of evidence."""
    pci = device.pci
    parts = [pci.address if device.index is None else device.label]
    if pci.model or pci.device:
        parts.append(pci.model or f"{pci.vendor}:{pci.device}")
    if pci.driver:
        parts.append(f"driver {pci.driver}")
    elif device.is_unbound:
        parts.append("no driver")
    if device.uuid:
        parts.append(device.uuid)
    elif device.listed_by:
        parts.append("the driver cannot tell its UUID")
    return ", ".join([*parts, *device.interfaces])


def pods_on(physical: Physical) -> str:
    """The end of a sentence, or nothing if no pod holds it."""
    pods = physical.pods
    if not pods:
        return ""
    return f"; pod {pods[0]} holds it" if len(pods) == 1 else f"; pods {some(pods)} hold it"


def name_each(hardware: Hardware, devices: Iterable[Device]) -> str:
    """By number and address where the host tells them, and otherwise by ID."""

    def name(device: Device) -> str:
        physical = hardware.physical(device)
        return physical.label if physical and physical.address else device.id

    return some(map(name, devices))


def physical_names(hardware: Hardware, devices: Iterable[Device]) -> list[str]:
    """For a fault's `devices`."""
    return [hardware.name_of(device) for device in devices]


def absences(physicals: Iterable[Physical | None]) -> dict[str, str]:
    """As troubles, for those of the devices that the host has lost."""
    return {each.name: f"it is {each.absence}" for each in physicals if each and each.absence}


def probable_failures(hardware: Hardware, units: Iterable[str]) -> dict[str, str]:
    """As troubles, for those of the shared units of which a replica has failed."""
    signs = hardware.failed_units
    return {unit: f"it has probably failed: {signs[unit]}" for unit in units if unit in signs}
