"""Reads the versions and serial numbers that drivers keep. None of these files asks the device."""

from dpctl.capture import Capture
from dpctl.files import text_if_readable
from dpctl.model.hardware import DRIVER, FIRMWARE, PCI_DEVICES
from dpctl.model.host import Inventory
from dpctl.reading.host import Host
from dpctl.subjects.pci.sources import HOST_DEVICES
from dpctl.vendors.known import vendor_of


def read_firmware(host: Host, capture: Capture) -> dict[str, dict[str, str]]:
    found = {}
    for device in (capture[HOST_DEVICES].value or Inventory()).devices:
        if device.parent or not device.pci.driver or not (device.is_rdma or device.is_for_pods):
            continue
        folder = f"{PCI_DEVICES}/{device.pci.address}"
        paths = {label: f"{folder}/{name}" for label, name in vendor_of(device.vendor).identity_files.items()}
        if device.is_rdma and device.interfaces:
            paths[FIRMWARE] = f"{folder}/infiniband/{device.interfaces[-1]}/fw_ver"
        paths[DRIVER] = f"/sys/module/{device.pci.driver.replace('-', '_')}/version"
        texts = {label: text_if_readable(host, path) for label, path in paths.items()}
        found[device.pci.address] = {label: text[:100] for label, text in texts.items() if text}
    return found
