"""What a vendor asks for in a ticket, from whichever source tells it."""

from dpctl.capture import Capture
from dpctl.model.drivers import Driver, Drivers
from dpctl.model.hardware import DRIVER, FIRMWARE, KERNEL_RELEASE, SERIAL, VBIOS, HostDevice, Kind
from dpctl.subjects.drivers.sources import DRIVERS
from dpctl.subjects.health.sources import IDENTITIES
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.smi.sources import SMI
from dpctl.subjects.smi.values import SmiReport
from dpctl.subjects.versions import VERSIONS
from dpctl.vendors.known import vendor_of


def identity_of(capture: Capture, device: HostDevice) -> dict[str, str]:
    """By names such as SERIAL. A virtual function has its port's."""
    address, versions = device.parent or device.pci.address, capture[VERSIONS].value or {}
    log, drivers = capture[KERNEL_LOG].value, capture[DRIVERS].value or Drivers()
    read = (capture[IDENTITIES].value or {}).get(address, {})
    smi = (capture[SMI].value or SmiReport()).gpus.get(address, {})
    driver = drivers.by_vendor.get(vendor_of(device.vendor).name, Driver()) if device.kind is not Kind.NIC else Driver()
    facts = {
        SERIAL: read.get(SERIAL) or smi.get(SERIAL) or (log.serials.get(address) if log else None),
        **firmware_of(capture, device),
        DRIVER: read.get(DRIVER) or driver.version or versions.get(f"driver {device.pci.driver}"),
        KERNEL_RELEASE: drivers.kernel or versions.get("kernel"),
    }
    return {name: text for name, text in facts.items() if text}


def firmware_of(capture: Capture, device: HostDevice) -> dict[str, str]:
    read = (capture[IDENTITIES].value or {}).get(device.parent or device.pci.address, {})
    versions = {VBIOS: device.vbios or read.get(VBIOS), FIRMWARE: read.get(FIRMWARE)}
    return {name: text for name, text in versions.items() if text}
