"""What the checks of the links between a device and a container share."""

from collections.abc import Iterator, Sequence
from typing import Any

from dpctl.errors import NotServed
from dpctl.judge.case import Case, shared
from dpctl.judge.entry import Fault, Skipped, need
from dpctl.model.coverage import Omission
from dpctl.model.drivers import Driver, Drivers
from dpctl.model.host import Inventory
from dpctl.reading.source import Source
from dpctl.subjects.drivers.sources import DRIVERS
from dpctl.subjects.drivers.vendor_devices import VendorDevices, vendor_devices
from dpctl.subjects.kubelet.sources import POD_RESOURCES
from dpctl.subjects.pci.sources import HOST_DEVICES


@shared
def vendors_devices(case: Case) -> list[VendorDevices]:
    return list(vendor_devices(case.state, [pod.name for pod in case.capture[POD_RESOURCES].value or ()]))


def driver_of(case: Case, devices: VendorDevices) -> Driver:
    return (case.capture[DRIVERS].value or Drivers()).by_vendor.get(devices.vendor.name, Driver())


def unread(case: Case, *sources: Source[Any]) -> Iterator[Skipped]:
    """The first of those that has no value."""
    for source in sources:
        if (reading := case.capture[source]).value is None:
            why = reading.error.cause if reading.error else f"{source.name} was not read"
            omission = Omission.RUNTIME if source.name.startswith("runtime") else None
            yield Skipped(why, expected=isinstance(reading.error, NotServed), omission=omission)
            return


@need(DRIVERS, HOST_DEVICES)
def drivers(case: Case) -> Iterator[Skipped]:
    """They matter only if a vendor whose software dpctl knows has devices for pods here."""
    yield from unread(case, HOST_DEVICES)
    yield from (Skipped(error.cause) for error in (case.capture[HOST_DEVICES].value or Inventory()).unseen)
    if vendors_devices(case):
        yield from unread(case, DRIVERS)


def broken_link(devices: VendorDevices, message: str, evidence: Sequence[str], fix: str) -> Fault:
    """A fault that every new pod on those devices meets."""
    name = devices.vendor.name
    return Fault(name, message, evidence, fix, explains=devices.topics, devices=devices.names, stops=devices.resources)


def how_to_oust(rival: str) -> str:
    return f"Blacklist {rival} in /etc/modprobe.d, rebuild the initramfs, and reboot."
