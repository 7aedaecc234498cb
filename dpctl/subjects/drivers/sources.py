"""The drivers of the vendors whose devices the host has."""

from dpctl.capture import Capture
from dpctl.model.drivers import Drivers
from dpctl.model.host import Inventory
from dpctl.reading.host import Host
from dpctl.reading.source import from_host, public
from dpctl.subjects.pci.sources import HOST_DEVICES


def _read(host: Host, capture: Capture) -> Drivers:
    from dpctl.subjects.drivers.read import read_drivers

    return read_drivers(host, capture[HOST_DEVICES].value or Inventory())


DRIVERS = from_host("drivers", _read, Drivers, after=[HOST_DEVICES], redact=public)
