"""What the host has of the things that plugins hand out."""

import re
from collections.abc import Mapping
from dataclasses import field
from enum import StrEnum

from dpctl.errors import DpctlError
from dpctl.model.allocation import DeviceNode
from dpctl.model.frozen import frozen
from dpctl.model.hardware import HostDevice
from dpctl.model.processes import DeviceNumber

# A spec in the second overrides one in the first.
CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")
# No other variables are read out of a container.
DEVICE_VARIABLE = re.compile(r"[A-Z0-9_]+_VISIBLE_DEVICES")
REQUIREMENT_VARIABLE = re.compile(r"[A-Z]+_(?:REQUIRE_CUDA|DISABLE_REQUIRE)")


class PathKind(StrEnum):
    MISSING = "missing"
    UNSEEN = "unseen"  # not mounted here, or not permitted; it may well exist on the host
    DEVICE = "device"  # or a directory with devices below it, which runtimes take too
    DIRECTORY = "directory"
    FILE = "file"


@frozen
class FileStatus:
    """Of a path itself, and not of what a link leads to."""

    modified: float
    is_link: bool = False
    is_folder: bool = False
    number: DeviceNumber | None = None


@frozen
class HostPaths:
    """What stands at the paths that some responses name."""

    kinds: Mapping[str, PathKind] = field(default_factory=dict)
    # By device ID, for the IDs that are PCI addresses.
    iommu_groups: Mapping[str, str] = field(default_factory=dict)
    # The same, for their files in /dev/vfio/devices.
    iommufd_names: Mapping[str, str] = field(default_factory=dict)
    # For the device files of CDI specs.
    statuses: Mapping[str, FileStatus] = field(default_factory=dict)

    def kind(self, path: str) -> PathKind:
        if not path.startswith("/"):
            return PathKind.MISSING
        return self.kinds.get(path, PathKind.UNSEEN)


@frozen
class CdiDevice:
    # The path of the spec that the runtime takes it from.
    spec: str
    # Its own, without those that the spec gives with every device.
    nodes: tuple[DeviceNode, ...] = ()
    # By host path, what the runtime needs there: a "device file", a "mount" or a "hook".
    needs: Mapping[str, str] = field(default_factory=dict)
    # Those that the spec gives with every device.
    common_nodes: tuple[DeviceNode, ...] = ()
    # By host path, the major and minor numbers that the spec states. They win over the host's.
    numbers: Mapping[str, tuple[int, int]] = field(default_factory=dict)


@frozen
class Resolver:
    """What looks CDI names up: the container runtime, and a vendor's toolkit."""

    folders: tuple[str, ...] = CDI_FOLDERS
    # The runtime's name and version, with the newest version of specs that it accepts.
    limit: tuple[str, str] | None = None
    # The kinds that the toolkit looks up itself, for every container with its variable.
    toolkits_kinds: frozenset[str] = frozenset()
    # By a spec's file name, the earliest time at which the plugin that now runs can have written it.
    plugins_specs: Mapping[str, float] = field(default_factory=dict)
    # Whether the specs have lost their variables and the like to a redaction.
    are_redacted: bool = False


@frozen
class SpecFile:
    path: str
    names: tuple[str, ...]
    # Why a runtime ignores it, as the end of a sentence about it.
    flaw: str | None = None
    # Whether new pods will get its devices, whatever pods hold now.
    is_for_new_pods: bool = False


@frozen
class CdiSpecs:
    # By name, those that a runtime would find.
    devices: Mapping[str, CdiDevice] = field(default_factory=dict)
    # By name, why a runtime ignores one that a spec has.
    dropped: Mapping[str, str] = field(default_factory=dict)
    # What stands at the paths that are needed by the devices which were asked for.
    paths: HostPaths = HostPaths()
    # Why some specs do not parse. A runtime skips those too.
    broken: tuple[str, ...] = ()
    # Why other names may be defined all the same.
    unseen: tuple[str, ...] = ()
    # Those that parse.
    files: tuple[SpecFile, ...] = ()
    resolver: Resolver = Resolver()


@frozen
class Inventory:
    """The host's GPUs, accelerators, NICs and virtual functions, whatever any plugin says."""

    devices: tuple[HostDevice, ...] = ()
    # Why there may be more.
    unseen: tuple[DpctlError, ...] = ()
    # The addresses of all PCI functions; None if the bus cannot be seen.
    bus: frozenset[str] | None = None
    # Whether each function's class could be read. An older snapshot has only those of some GPUs and virtual functions.
    is_complete: bool = False
    # The PCI vendors whose driver's own list of devices was read.
    listed_vendors: frozenset[str] = frozenset()
    # The partitions for which nothing tells the GPU.
    stray_partitions: frozenset[str] = frozenset()


@frozen
class ContainerVariable:
    pod_uid: str
    container: str
    name: str
    value: str
