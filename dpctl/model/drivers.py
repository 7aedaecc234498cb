"""The kernel's and the libraries' halves of the devices' drivers. Snapshots save these by their fields.

None means that something could not be seen, and is never a sign of a fault.
"""

from collections.abc import Mapping
from dataclasses import field

from dpctl.model.frozen import frozen


@frozen
class Driver:
    # By name, whether each of its modules is loaded.
    loaded: Mapping[str, bool | None] = field(default_factory=dict)
    # That of the loaded module.
    version: str | None = None
    # Where its libraries were found. That is not / for a driver that a container installs.
    root: str | None = None
    # By the path of each library that programs ask for, the version of the file that it leads to.
    libraries: Mapping[str, str] = field(default_factory=dict)
    # The two below are read only while no module of it is loaded. The releases of the kernel that have one:
    built_for: tuple[str, ...] | None = None
    blacklisted_in: str | None = None
    # Device files that the kernel should have made for it.
    absent_files: tuple[str, ...] = ()
    # By path, the major number of a device file and the other one that the kernel now has for it.
    stale_files: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    # The folder of the firmware that this version needs, if it is known to be absent.
    absent_firmware: str | None = None
    # How many of the devices that are bound to it programs can compute on, at most.
    computing: int | None = None


@frozen
class Drivers:
    # By the vendor's name, for those whose devices the host has.
    by_vendor: Mapping[str, Driver] = field(default_factory=dict)
    kernel: str | None = None
    # In seconds.
    uptime: float | None = None
    # What makes the kernel refuse unsigned modules, such as "Secure Boot is on".
    only_signed: str | None = None
    # By the address of a device that is bound for passthrough, the functions of its IOMMU group that have another kind
    # of driver, with that driver.
    group_sharers: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
