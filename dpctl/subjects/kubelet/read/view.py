"""Reads what the kubelet knows, without touching a plugin."""

from typing import NamedTuple

from dpctl.capture import Reading, try_read, try_read_async
from dpctl.checkpoint.devices import DeviceCheckpoint
from dpctl.deadlines import in_thread
from dpctl.errors import (
    DpctlError,
    Exhausted,
    NotFound,
    NotListening,
    NotServed,
    PermissionDenied,
    Unreadable,
    Unresponsive,
)
from dpctl.model.kubelet import KubeletState, KubeletStatus
from dpctl.model.pods import Allocatable, Pod
from dpctl.reading.host import file_identity
from dpctl.reading.source import Node
from dpctl.subjects.kubelet.read.locate import POD_RESOURCES_SOCKET, kubelet_has_been_in, listener
from dpctl.subjects.kubelet.read.state_files import read_state_file

_ATTEMPTS = 3
_NOT_SERVED = "this kubelet does not serve GetAllocatableResources, which is on from 1.23"


class View(NamedTuple):
    """These must agree with one another, and so are read together."""

    # Its error says why the state is not UP.
    status: Reading[KubeletStatus]
    checkpoint: Reading[DeviceCheckpoint]
    pods: Reading[tuple[Pod, ...]]
    allocatable: Reading[Allocatable]


class KubeletReader:
    """Remembers what cannot change between reads, so that a watch stays cheap."""

    def __init__(self, node: Node) -> None:
        self._host, self._paths, self._timeout = node.host, node.paths, node.timeout
        self._checkpoint_path = node.paths.state_files["device"]
        self._latest_checkpoint: Reading[DeviceCheckpoint] = Reading()
        self._good_checkpoint: Reading[DeviceCheckpoint] | None = None
        self._only_v1alpha1 = False
        self._serves_allocatable = True

    async def read(self, earlier_checkpoint: Reading[DeviceCheckpoint]) -> View:
        """The checkpoint is not parsed again if it is still the file of the earlier reading."""
        if not self._latest_checkpoint.was_asked:
            self._latest_checkpoint = earlier_checkpoint
        # Checkpoint first: a pod admitted in between then shows as a holder rather than as departed.
        for _ in range(_ATTEMPTS):
            checkpoint = await self._read_checkpoint()
            pods, allocatable = await self._ask()
            status, unchanged = await self._read_status(pods, checkpoint)
            if pods.error or unchanged:
                break
        return View(status, checkpoint, pods, allocatable)

    async def _read_checkpoint(self) -> Reading[DeviceCheckpoint]:
        def read() -> Reading[DeviceCheckpoint]:
            return read_state_file(self._host, "device", self._checkpoint_path, self._latest_checkpoint)

        attempt = await try_read_async(in_thread(read, self._timeout))
        self._latest_checkpoint = attempt.value or Reading(error=attempt.error)
        if self._latest_checkpoint.value:
            self._good_checkpoint = self._latest_checkpoint
        # A running kubelet keeps what it last wrote, whatever becomes of the file.
        return self._good_checkpoint or self._latest_checkpoint

    async def _ask(self) -> tuple[Reading[tuple[Pod, ...]], Reading[Allocatable]]:
        allocatable: Reading[Allocatable | None] = Reading()
        try:
            socket = f"{self._paths.root.required().rstrip('/')}/{POD_RESOURCES_SOCKET}"
            local = self._host.socket(socket)
            from dpctl.rpc.kubelet import KubeletClient

            async with KubeletClient(local, timeout=self._timeout, shown_as=socket) as client:
                client.only_v1alpha1 = self._only_v1alpha1
                pods = Reading(await client.list_pods(), raw=client.last_reply)
                self._only_v1alpha1 = client.only_v1alpha1
                if self._serves_allocatable:
                    allocatable = await try_read_async(client.allocatable())
                reply = client.last_reply
        except Exhausted:
            raise
        except DpctlError as error:
            if isinstance(error, NotFound) and self._paths.root.value:
                error.next_step = "If the kubelet's root is elsewhere, give it with --kubelet-root."
            return Reading(error=error), Reading(error=error)
        if allocatable.value is not None:
            return pods, Reading(allocatable.value, raw=reply)
        self._serves_allocatable = allocatable.error is not None
        return pods, Reading(error=allocatable.error or NotServed(_NOT_SERVED))

    async def _read_status(
        self, pods: Reading[tuple[Pod, ...]], checkpoint: Reading[DeviceCheckpoint]
    ) -> tuple[Reading[KubeletStatus], bool]:
        """The kubelet's state, and whether the checkpoint is still the file that was last read."""

        def read() -> tuple[Reading[KubeletStatus], bool]:
            state, trouble = self._state(pods)
            socket = self._host.stat(self._paths.registration_socket)
            written = checkpoint.raw.modified if checkpoint.raw else None
            status = KubeletStatus(state, socket.st_mtime if socket else None, written)
            latest = self._latest_checkpoint
            if latest.raw is None and not isinstance(latest.error, NotFound):
                return Reading(status, trouble), True  # it cannot be read, and trying again would not help
            identity = latest.raw.identity if latest.raw else None
            return Reading(status, trouble), identity == file_identity(self._host.stat(self._checkpoint_path))

        attempt = await try_read_async(in_thread(read, self._timeout))
        return attempt.value or (Reading(KubeletStatus(KubeletState.UNKNOWN), attempt.error), True)

    def _state(self, pods: Reading[tuple[Pod, ...]]) -> tuple[KubeletState, DpctlError | None]:
        if pods.error is None:
            return KubeletState.UP, None
        if isinstance(pods.error, Unresponsive):
            return KubeletState.UNRESPONSIVE, pods.error
        error = try_read(lambda: listener(self._host, self._paths.registration_socket)).error
        if error is None:
            return KubeletState.UP, None
        if isinstance(error, PermissionDenied):
            return KubeletState.UNKNOWN, error
        if isinstance(error, Unresponsive):
            return KubeletState.UNRESPONSIVE, error
        if not isinstance(pods.error, NotFound | NotListening | Unreadable):
            return KubeletState.UNKNOWN, pods.error
        if kubelet_has_been_in(self._host, self._paths.plugin_dir) or isinstance(pods.error, NotListening):
            cause = f"the kubelet is down: nobody listens on {self._paths.registration_socket}"
            return KubeletState.DOWN, NotListening(cause, "See why with `journalctl -u kubelet`.")
        return KubeletState.ABSENT, NotFound(f"no kubelet uses {self._paths.plugin_dir}")
