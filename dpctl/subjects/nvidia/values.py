"""What the host shows of NVIDIA's own software. Snapshots save these by their fields. None means unknown."""

from collections.abc import Mapping
from dataclasses import field

from dpctl.model.frozen import frozen
from dpctl.model.host import CDI_FOLDERS

# As the kernel cuts them.
FABRIC_MANAGER, IMEX = "nv-fabricmanage", "nvidia-imex"


@frozen
class Toolkit:
    """The settings of one copy of the container toolkit, with their defaults."""

    path: str
    # Why the file does not parse.
    flaw: str | None = None
    mode: str = "auto"
    root: str = "/"
    # Whether the driver's libraries are there.
    has_driver_in_root: bool | None = None
    skips_cgroups: bool = False
    # By which routes it lets an unprivileged container name its GPUs.
    takes_variable: bool = True
    takes_mounts: bool = False
    # In the mode cdi, where it looks the named GPUs up.
    cdi_kind: str = "nvidia.com/gpu"
    cdi_folders: tuple[str, ...] = CDI_FOLDERS


@frozen
class NvidiaHost:
    # By the name of the runtime's handler that runs it.
    toolkits: Mapping[str, Toolkit] = field(default_factory=dict)
    switches: int | None = None
    # The lines on trouble at the end of the fabric manager's log. None if there is no log.
    fabric_log: tuple[str, ...] | None = None
    is_open_module: bool | None = None
    # The files by which the GPU Operator marks the stages that it has passed.
    validations: tuple[str, ...] | None = None


@frozen
class Daemon:
    name: str
    is_in_a_pod: bool = False
