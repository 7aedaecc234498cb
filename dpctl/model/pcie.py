"""Where devices sit in the PCIe tree."""

from collections.abc import Mapping
from enum import StrEnum
from typing import TypeAlias

from dpctl.model.frozen import frozen
from dpctl.model.hardware import HostDevice

# How the trouble of a narrow link begins: for the device's own, and for one further up.
OWN_LINK, LINK_ABOVE = "its PCIe link", "a PCIe link above it"


class PathClass(StrEnum):
    """As nvidia-smi names them, the nearest first."""

    PIX = "PIX"
    PXB = "PXB"
    PHB = "PHB"
    NODE = "NODE"
    SYS = "SYS"


@frozen
class LinkEnd:
    """A device or a bridge. A width is None where sysfs gives none that a link can have."""

    address: str
    width: int | None = None
    max_width: int | None = None
    # Its registers read as all ones although it is awake, as those of a device that has fallen off the bus do.
    is_silent: bool = False
    unread_because: str | None = None
    # In GT/s. Read only on the way to a NIC, since a GPU slows its link down while it idles.
    speed: float | None = None
    max_speed: float | None = None


@frozen
class Seat:
    """One physical device's place."""

    # Its host bridge, such as pci0000:20.
    root: str
    # From the root port down. Each switch adds two: its upstream port and one of its downstream ports.
    bridges: tuple[LinkEnd, ...]
    end: LinkEnd
    # Whether its host bridge is itself behind a PCI device, as with Intel's VMD.
    is_nested: bool = False
    # Whether a hypervisor made up the bridges.
    in_guest: bool = False
    # Those of `bridges` that only join two parts of one switch.
    inner_bridges: frozenset[str] = frozenset()


# By address. A virtual function has no seat of its own.
PciTree: TypeAlias = Mapping[str, Seat]


@frozen
class Link:
    # The addresses of its two ends.
    upper: str
    lower: str
    width: int | None
    # The lesser maximum of the two ends.
    expected: int | None
    speed: float | None = None
    expected_speed: float | None = None

    @property
    def is_narrow(self) -> bool:
        return self.width is not None and self.expected is not None and self.width < self.expected


@frozen
class Nearest:
    """Devices that are all equally near."""

    path: PathClass
    devices: tuple[HostDevice, ...]


@frozen
class PciPath:
    one: HostDevice
    other: HostDevice
    path: PathClass | None
