"""What containers really have of their grants, and who really uses each device."""

from collections.abc import Mapping
from enum import StrEnum

from dpctl.model.devices import Device, Holder
from dpctl.model.frozen import frozen
from dpctl.model.processes import DeviceNumber, RunningContainer

FILES_UNSEEN = "a container's files cannot be seen without CAP_SYS_PTRACE"
PROCESSES_HIDDEN = "some processes cannot be looked into without CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
NO_LIBRARIES = "it lacks the driver's libraries, such as libcuda"
SWAPPED = "is not there; in its place it has"
SEEING_PROCESSES = "Run dpctl as root on the node, or make its DaemonSet with `dpctl manifest --deep`."


class Access(StrEnum):
    """The worst first."""

    MISSING = "missing"
    WRONG = "wrong"
    DENIED = "denied"
    # Its files open, and something else that it takes is lacking.
    UNUSABLE = "unusable"
    AT_RISK = "at-risk"
    UNKNOWN = "unknown"
    OK = "ok"


class Route(StrEnum):
    """Who was to put a device file into the container."""

    DEVICE_SPEC = "device-spec"  # any runtime
    CDI = "cdi"  # one that knows CDI
    VARIABLE = "variable"  # the vendor's hook


class Refuser(StrEnum):
    MODE = "mode"
    SYSTEMD = "systemd"
    # Any other rule of the cgroup.
    CGROUP = "cgroup"


@frozen
class GrantedFile:
    path: str
    host_path: str
    route: Route
    permissions: str = "rw"
    # The CDI name or the variable.
    named_by: str | None = None
    # Whether it goes with every device of its driver, although the response does not name it.
    is_common: bool = False


@frozen
class FileAccess:
    file: GrantedFile
    access: Access
    # Completes a sentence that starts with the file's path. Empty if it is OK.
    reason: str = ""
    # The names of the physical devices that it stands for. A control file stands for all of its grant.
    devices: tuple[str, ...] = ()
    number: DeviceNumber | None = None
    # For WRONG: the physical device that it leads to, if any.
    leads_to: str | None = None
    # For DENIED and AT_RISK: a command for the host that mends it in the running container, if there is one.
    remedy: str | None = None
    refused_by: Refuser | None = None
    # For UNKNOWN: whether dpctl was denied something, rather than that nothing could tell.
    was_unread: bool = False


@frozen
class DeviceAccess:
    device: Device
    access: Access
    reason: str = ""
    files: tuple[FileAccess, ...] = ()


@frozen
class ContainerState:
    """A container that runs, or that holds devices."""

    holder: Holder
    running: RunningContainer | None
    devices: tuple[DeviceAccess, ...] = ()
    # The names of the GPUs whose files it has without a grant. A privileged one has all, and none here.
    ungranted: tuple[str, ...] = ()

    @property
    def files(self) -> list[FileAccess]:
        return list(dict.fromkeys(file for device in self.devices for file in device.files))


@frozen
class User:
    """A process that has a device open."""

    pid: int
    process: str
    # None for a process of the host.
    holder: Holder | None
    files: tuple[str, ...]
    # Whether its pod holds the device.
    granted: bool
    # Whether it is a monitor, a persistence daemon or a plugin, which need no grant.
    is_service: bool = False
    pod_is_gone: bool = False

    @property
    def label(self) -> str:
        if self.holder is None:
            return f"host process {self.pid} ({self.process})"
        pod = "deleted pod" if self.pod_is_gone else "pod"
        return f"process {self.pid} ({self.process}) of {pod} {self.holder.pod_label}"


@frozen
class Use:
    # By `Hardware.name_of`.
    users: Mapping[str, tuple[User, ...]]
    # Those that have only a driver's control files open.
    on_driver: tuple[User, ...] = ()
    # How many processes could not be looked into.
    hidden: int = 0
