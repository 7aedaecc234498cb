"""The terms in which a vendor is described."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, field
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from dpctl.files import Files, names_if_any
from dpctl.model.allocation import ContainerResponse
from dpctl.model.counters import Damage
from dpctl.model.frozen import frozen
from dpctl.model.hardware import Adapter, HostDevice, Kind
from dpctl.model.log_signs import LogRule, Reporter
from dpctl.model.machine import PciFunction

UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
# As most vendors end the name of their plugin's pod.
PLUGIN_POD = r"(?:device-?plugin|[-_]dp(?:[-/]|$)|gpu-plugin)"


class Risk(IntEnum):
    HARMLESS = 0
    UNKNOWN = 1
    HARMFUL = 2


@frozen
class CallEffect:
    risk: Risk
    # Completes "... would" for a harmful call.
    harm: str = ""


@frozen
class Family:
    """How to recognise one kind of plugin, and what a second client does to it.

    Each pattern is a regular expression for the whole of its subject.
    """

    name: str
    stream: CallEffect
    allocate: CallEffect
    # The socket's file name, with or without its folder's name in front.
    socket: str | None = None
    resource: str | None = None
    process: str | None = None
    ids: str | None = None
    # The resource name, as a template over the groups of `socket`.
    resource_from_socket: str | None = None
    # No other vendor's IDs look like these, so they suffice to recognise the family.
    ids_are_distinctive: bool = False
    # Its names are too common, or another family's: other IDs rule it out.
    needs_its_ids: bool = False


def harmful(harm: str) -> CallEffect:
    return CallEffect(Risk.HARMFUL, harm)


HARMLESS = CallEffect(Risk.HARMLESS)
NOT_KNOWN = CallEffect(Risk.UNKNOWN)
HIDES_FAULTS = harmful("make the kubelet miss a later device fault")
STOPS_SERVER = harmful("stop its server at the next device change, cutting the kubelet off")
TAKES_AN_ASSIGNMENT = harmful("use up or fail the device assignment of a real pending pod")


class Key(Enum):
    """What the host knows a device by."""

    # Its UUID, or the name of a device file, an interface or a partition.
    NAME = auto()
    ADDRESS = auto()
    # Its IOMMU group, or the N of /dev/vfio/devices/vfioN.
    VFIO_NUMBER = auto()


class IdShape(NamedTuple):
    # For the whole ID. Its groups: `device` names the hardware, `part` an instance of it, and `replica` is the ending
    # that tells one share from another.
    pattern: str
    key: Key = Key.NAME
    # The PCI vendor.
    vendor: str | None = None
    # Where the IDs alone are too common.
    resource: str = ".*"
    # Who chooses the real device, where the kubelet's ID is only a token.
    chosen_by: str | None = None
    # Whether its plugin marks only one replica of a faulty device, and goes on offering the others.
    marks_one_replica: bool = False
    # Whether `device` names a partition, which has no PCI function of its own.
    is_partition: bool = False


class PluginName(NamedTuple):
    """What a plugin's pod is called, for one that has no process to tell by."""

    name: str
    # Searched for in "POD/CONTAINER".
    pod: str
    # For the whole name of its resources.
    resource: str
    # The PCI vendor of the GPUs or accelerators that it serves.
    vendor: str | None = None


class DriverList(NamedTuple):
    """A folder apart from sysfs, in which the driver has an entry for each of its devices, by address."""

    folder: str
    # Adds what the entry at that path tells.
    read: Callable[[Files, str, HostDevice], HostDevice]
    # The file of an entry for which the driver takes its lock, on which a reader can block uninterruptibly.
    locked_file: str


class Divided(NamedTuple):
    devices: Sequence[HostDevice]
    # The names of the partitions whose device nothing tells.
    strays: frozenset[str] = frozenset()


class KnownError(NamedTuple):
    """Words of a runtime, a plugin or a job whose cause is known."""

    # Searched for. What it matches is public, and stays in a redacted snapshot.
    pattern: str
    # A sentence on the cause, and then the next step.
    advice: str
    # Whether the pod's own image or spec is at fault, so that it says nothing against the node.
    is_pods_own: bool = False


@frozen
class Stack:
    """The software between a vendor's GPUs or accelerators and a container."""

    # One of these kernel modules serves a device.
    modules: Sequence[str]
    _: KW_ONLY
    # The names of their drivers in sysfs, if those differ.
    drivers: Sequence[str] = ()
    # Other modules whose presence matters.
    more_modules: Sequence[str] = ()
    # Of those, one without which a program finds a device and cannot compute on it.
    compute_module: str | None = None
    # Drivers that take a device first, unless they are blacklisted.
    rivals: Sequence[str] = ()
    # The next step where a loaded module has taken no device.
    if_not_taken: str = "See in `dmesg` why the driver left it alone."
    # Those that must be of the module's very version, and that a container gets from the host.
    libraries: Sequence[str] = ()
    # The folders other than / in which the driver may be installed, the likeliest first.
    roots: Callable[[Files], Sequence[str]] = lambda _: ()
    # Where sysfs does not tell the module's version.
    version: Callable[[Files], str | None] = lambda _: None
    # Below the kernel's firmware folder, the one that this version of the module cannot do without.
    firmware: Callable[[Files, str], str | None] = lambda *_: None
    # Device files that the kernel makes once the driver has a device.
    device_files: Sequence[str] = ()
    # By path, the name in /proc/devices of a device file that a program makes, and whose major number can change.
    changing_majors: Mapping[str, str] = field(default_factory=dict)
    count_computing: Callable[[Files], int | None] = lambda _: None
    # Searched for in the name of a handler or its program, for a vendor that has a container runtime of its own.
    runtime: str | None = None
    # The variable that tells that runtime which devices to give.
    variable: str | None = None
    # The name of the CDI spec that its plugin writes as it starts, if it is to use CDI.
    plugins_spec: str | None = None
    # Searched for in the name of a pod that installs, checks or serves the driver.
    pods: str | None = None


@frozen
class Vendor:
    name: str
    pci_id: str | None = None
    _: KW_ONLY

    # Its plugins and drivers, with other makers' plugins for its hardware.
    families: Sequence[Family] = ()
    id_shapes: Sequence[IdShape] = ()
    plugin_names: Sequence[PluginName] = ()
    # For the whole name of the resources that its GPUs and accelerators are advertised as.
    resources: str | None = None
    # Names that look like those, but that only a scheduler reads.
    scheduler_resources: str | None = None
    # Of its labels, and of its resources for passthrough, which are named freely after the slash.
    domain: str | None = None
    # By DRA driver: a pattern for the start of its devices' names, and what the host calls that device.
    dra_names: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    # The UUIDs or numbers of the GPUs that a response gives by way of the vendor's own runtime.
    gpus_in_response: Callable[[ContainerResponse], Iterable[str]] = lambda _: ()

    # Its hardware. A GPU of a vendor with a `compute_driver` is taken to be meant for pods.
    compute_driver: str | None = None
    # Whether its GPUs are often there for a screen, so that having no plugin at all is no fault.
    is_plugin_optional: bool = False
    # For a function whose PCI class misleads.
    kind_of: Callable[[PciFunction], Kind | None] = lambda _: None
    adapters: Sequence[Adapter] = ()
    # Given its folder in sysfs.
    is_integrated: Callable[[Files, str, HostDevice], bool] = lambda *_: False
    # The starts of the PCI classes of its devices for pods, where other vendors use those for other things.
    other_classes: tuple[str, ...] = ()
    stack: Stack | None = None
    known_errors: Sequence[KnownError] = ()
    driver_list: DriverList | None = None
    # Adds the partitions to the devices that are bound to its `compute_driver`.
    divide: Callable[[Files, Sequence[HostDevice]], Divided] | None = None

    # For the whole name, cut to 15 characters, of the programs that rightly have a device open without a grant.
    services: str | None = None
    # Open in any process that uses its devices. One that has only these still keeps the driver from unloading.
    driver_files: Sequence[str] = ()

    # Reads the counts of errors of those of its devices that are offered.
    read_damage: Callable[[Files, Sequence[HostDevice]], Iterable[Damage]] | None = None
    # By a name such as VBIOS, the file in a device's folder that tells it.
    identity_files: Mapping[str, str] = field(default_factory=dict)
    # Its lines in the kernel log.
    reporters: Sequence[Reporter] = ()
    log_rules: Sequence[LogRule] = ()


def drm_files(files: Files, folder: str) -> list[str]:
    """The device files of the GPU or the partition with that folder in sysfs."""
    names = names_if_any(files, f"{folder}/drm")
    return [f"/dev/dri/{name}" for name in names if re.fullmatch("(?:card|renderD)[0-9]+", name)]
