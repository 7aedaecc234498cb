"""What was read from a node, before any reasoning."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import field
from typing import Generic, TypeVar

from dpctl.checkpoint.cpus import CpuState
from dpctl.checkpoint.devices import DeviceCheckpoint
from dpctl.checkpoint.memory import MemoryState
from dpctl.errors import DpctlError
from dpctl.model.devices import ListedDevice
from dpctl.model.frozen import frozen
from dpctl.model.kubelet import KubeletConfig, KubeletState, Version
from dpctl.model.machine import Cpu, Machine
from dpctl.model.plugins import Plugin
from dpctl.model.pods import Allocatable, Pod
from dpctl.node.files import FileTree

_T = TypeVar("_T")


@frozen
class Reading(Generic[_T]):
    """A value, or the reason for its absence. With neither, it was not asked for."""

    value: _T | None = None
    error: DpctlError | None = None
    # The bytes of the reply or file that it was parsed from, for a snapshot.
    raw: bytes | None = field(default=None, compare=False, repr=False)


def attempt(read: Callable[[], _T]) -> Reading[_T]:
    try:
        return Reading(read())
    except DpctlError as error:
        return Reading(error=error)


async def settle(read: Awaitable[_T]) -> Reading[_T]:
    try:
        return Reading(await read)
    except DpctlError as error:
        return Reading(error=error)


@frozen
class Layout:
    """Where the kubelet and its files are. It holds until the kubelet restarts."""

    node_name: str
    plugin_dir: str
    root: Reading[str]
    pid: int | None
    config: Reading[KubeletConfig]
    flags_seen: bool = False

    @property
    def registration_socket(self) -> str:
        return f"{self.plugin_dir}/kubelet.sock"

    @property
    def pod_logs_dir(self) -> str:
        return (self.config.value or KubeletConfig()).pod_logs_dir

    def in_root(self, name: str) -> str | None:
        return f"{self.root.value.rstrip('/')}/{name}" if self.root.value else None


@frozen
class LoggedPod:
    """From the name of a pod's log folder, the only place on a node that pairs a UID with a name."""

    namespace: str
    name: str
    modified: float


@frozen
class KubeletView:
    state: KubeletState
    # Why the state is not UP.
    trouble: DpctlError | None = None
    checkpoint: Reading[DeviceCheckpoint] = Reading()
    pods: Reading[tuple[Pod, ...]] = Reading()
    allocatable: Reading[Allocatable] = Reading()
    checkpoint_written: float | None = None
    pod_logs: Reading[Mapping[str, LoggedPod]] = Reading()
    # By UID, when each was last changed.
    pod_folders: Reading[Mapping[str, float]] = Reading()
    # When it made its socket.
    started: float | None = None

    def predates_kubelet(self, uid: str) -> bool:
        modified = (self.pod_folders.value or {}).get(uid)
        return modified is not None and modified < (self.started or 0)


@frozen
class Hardware:
    machine: Reading[Machine] = Reading()
    cpu_state: Reading[CpuState] = Reading()
    memory_state: Reading[MemoryState] = Reading()
    # Read only to predict admission.
    cpus: tuple[Cpu, ...] | None = None


@frozen
class Sources:
    layout: Layout
    version: Reading[Version]
    view: KubeletView
    plugins: Reading[tuple[Plugin, ...]]
    hardware: Hardware = Hardware()
    # The one socket that the user asked about.
    socket: str | None = None
    # The plugins' own lists, by socket, where a stream was wanted.
    listings: Mapping[str, Reading[tuple[ListedDevice, ...]]] = field(default_factory=dict)
    # Resource names to fall back on, by socket: the user's word, or what a watch inferred earlier.
    name_hints: Mapping[str, str] = field(default_factory=dict)
    # By resource, from the Node object.
    capacity: Mapping[str, int] = field(default_factory=dict)


@frozen
class StartFacts:
    """What bears on the kubelet's next start."""

    # False for a folder that was copied from another machine.
    on_node: bool
    running: bool
    # Of the installed binary, which after an upgrade is not the running one's.
    version: Version | None


@frozen
class ContainerVariable:
    pod_uid: str
    container: str
    name: str
    value: str


@frozen
class Survey:
    """Everything that any command could ask of a node."""

    sources: Sources
    files: FileTree
    start: StartFacts
    # Why nobody can register, and a kubelet process that has that socket only in its own mount namespace.
    registration: DpctlError | None
    hidden_kubelet: int | None
    # The device variables of running containers; None if their processes cannot be seen.
    variables: tuple[ContainerVariable, ...] | None
    # Sockets in directories that the kubelet does not use.
    strays: tuple[Plugin, ...] = ()
    redacted: bool = False
