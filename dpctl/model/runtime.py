"""What the container runtime tells. Snapshots save these by their fields. Times are seconds since 1970."""

from collections.abc import Mapping
from dataclasses import field

from dpctl.model.frozen import frozen

CRI_O = "cri-o"
# The reasons of containerd and of Docker for a container that never ran.
START_ERRORS = ("StartError", "ContainerCannotRun")


@frozen
class Handler:
    # The program that starts its containers. Empty for the usual one.
    program: str = ""
    # Whether that is known to be runc or its like, with nothing that could add to a container.
    is_plain: bool = False


@frozen
class Runtime:
    """With the settings in force. Those that it does not tell are None."""

    name: str
    version: str
    socket: str
    pid: int | None = None
    # When it made its socket.
    started: float | None = None
    default_handler: str | None = None
    handlers: Mapping[str, Handler] | None = None
    has_cdi: bool | None = None
    cdi_folders: tuple[str, ...] | None = None
    # CRI-O's alone.
    hook_folders: tuple[str, ...] | None = None

    @property
    def label(self) -> str:
        return f"{self.name} {self.version.removeprefix('v')}"

    def handler(self, name: str) -> Handler | None:
        """An empty name stands for the default."""
        return (self.handlers or {}).get(name or self.default_handler or "")


@frozen
class HandlerFiles:
    """What the host's files add to the runtime's own account of its handlers."""

    # The handlers whose program does not exist.
    without_program: frozenset[str] = frozenset()
    # By name, why a handler that a file defines is not in force.
    lost: Mapping[str, str] = field(default_factory=dict)
    # The names of the files from which CRI-O takes hooks. None if they cannot be seen.
    hooks: tuple[str, ...] | None = ()


@frozen
class ContainerEnd:
    code: int
    reason: str
    finished: float
    # The runtime's words for a container that never ran. What a program wrote is not kept.
    start_error: str | None = None


@frozen
class RuntimeContainer:
    """The latest of those that a pod has had under one name."""

    name: str
    attempt: int = 0
    # None for one that the runtime has never created.
    created: float | None = None
    is_running: bool = False
    # Its own end, or while it runs that of the one before.
    last_exit: ContainerEnd | None = None
    # How often since then the kubelet has asked for a new one and got none.
    refusals: int = 0

    @property
    def failure(self) -> ContainerEnd | None:
        """Its end, if that is a bad one and no container has run since."""
        return self.last_exit if self.last_exit and self.last_exit.code and not self.is_running else None

    @property
    def has_run(self) -> bool:
        return self.is_running or (self.last_exit is not None and self.last_exit.start_error is None)


@frozen
class RuntimePod:
    """One that has, or had, a sandbox."""

    uid: str
    namespace: str
    name: str
    # That of its oldest sandbox that is left.
    created: float
    is_ready: bool = True
    # Empty for the default.
    handler: str = ""
    containers: tuple[RuntimeContainer, ...] = ()
    # For the pod of a plugin, a driver or an operator, the name of its vendor. It outlasts a redaction.
    serves: str | None = None

    @property
    def label(self) -> str:
        return f"{self.namespace}/{self.name}"

    def container(self, name: str) -> RuntimeContainer | None:
        return next((each for each in self.containers if each.name == name), None)


@frozen
class ContainerLog:
    lines: tuple[str, ...]
    # Whether they are from the run before its latest, which has logged nothing yet.
    is_older: bool = False
    # The last line of the log's end whose cause is known.
    known_error: str | None = None
