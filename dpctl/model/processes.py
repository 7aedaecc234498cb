"""What /proc and the cgroups show of running containers, and of the processes that have devices open.

Snapshots save these by their fields.
"""

from collections.abc import Mapping
from dataclasses import field

from dpctl.model.frozen import frozen

# The major number of /dev/null and its like.
MEMORY_DEVICES = 1


@frozen
class DeviceNumber:
    # "c" for a character device, or "b".
    kind: str
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}:{self.minor}"

    @property
    def systemd_path(self) -> str:
        return f"/dev/{'char' if self.kind == 'c' else 'block'}/{self}"


@frozen
class ContainerFile:
    # None if it is no device file.
    number: DeviceNumber | None
    mode: int = 0o666
    uid: int = 0
    gid: int = 0
    # Whether it is the host's very file, mounted in, rather than a copy or a link.
    is_hosts: bool = False


@frozen
class DeviceProgram:
    name: str
    # The instructions as the kernel translated them, in hexadecimal.
    code: str


@frozen
class DeviceRules:
    """A cgroup's: `lines` on version 1 and `programs` on version 2. With neither, `unread_because` says why."""

    folder: str | None = None
    lines: tuple[str, ...] | None = None
    programs: tuple[DeviceProgram, ...] | None = None
    is_big_endian: bool = False
    unread_because: str | None = None


@frozen
class Scope:
    """A container's unit in systemd."""

    name: str
    # Each DeviceAllow entry, with classes by their major number. None if systemd restricts nothing.
    allowed: tuple[str, ...] | None = None
    unread_because: str | None = None


@frozen
class Credentials:
    uid: int = 0
    gids: tuple[int, ...] = (0,)
    # Whether it has CAP_DAC_OVERRIDE.
    ignores_modes: bool = True


@frozen
class RunningContainer:
    pod_uid: str
    name: str
    # Its oldest process, which started with what the runtime gave it.
    pid: int
    id: str | None = None
    mounts_plugin_dir: bool = False
    # Why the host cannot see what it has. If this is set, none of the fields below are.
    opaque_because: str | None = None
    is_privileged: bool = False
    credentials: Credentials = Credentials()
    cpus: tuple[int, ...] | None = None
    memory_nodes: tuple[int, ...] | None = None
    # By path, those that it has of the files that were looked for. None if that may not be done.
    files: Mapping[str, ContainerFile] | None = None
    # These two are read only for a container that was granted device files.
    rules: DeviceRules = DeviceRules()
    scope: Scope | None = None
    # Whether it has any of the driver's libraries. None unless it needs them, and the host has them to give.
    has_libraries: bool | None = None
    # In bytes, how much memory it may lock. None if that is unlimited or unknown.
    lockable: int | None = None
    # In bytes, the size of its /dev/shm.
    shared_memory: int | None = None


@frozen
class RunningContainers:
    containers: tuple[RunningContainer, ...] = ()
    # By path, the host's own device files. None for one that cannot be seen; an absent one is left out.
    host_files: Mapping[str, DeviceNumber | None] = field(default_factory=dict)
    # Whether the files that go with every device of a driver were looked for, as they were not in older snapshots.
    has_common_files: bool = False


@frozen
class OpenDevices:
    """One process that has some open, or mapped."""

    pid: int
    process: str
    # The host's paths, whatever its container calls them.
    files: tuple[str, ...]
    pod_uid: str | None = None
    container: str | None = None
    # Whether the kubelet has removed the folder of that pod.
    pod_is_removed: bool = False
    # In seconds since the boot.
    started: float | None = None


@frozen
class DeviceUse:
    processes: tuple[OpenDevices, ...] = ()
    # How many processes could not be looked into.
    hidden: int = 0
