"""Reads what the kubelet knows, without touching a plugin."""

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import replace

from dpctl.checkpoint.devices import DeviceCheckpoint
from dpctl.checkpoint.files import FILE_NAMES, read_contents
from dpctl.errors import Damaged, DpctlError, NotFound, NotListening, PermissionDenied, Unreadable, Unresponsive
from dpctl.model.kubelet import KubeletState
from dpctl.model.pods import Allocatable, Pod
from dpctl.node.host import Host
from dpctl.node.locate import POD_RESOURCES_SOCKET, kubelet_has_been_in, listener
from dpctl.node.sources import KubeletView, Layout, LoggedPod, Reading, attempt, settle

_LOG_FOLDER = re.compile(r"([^_]+)_([^_]+)_([^_]+)")
_ATTEMPTS = 3
SEE_VERIFY = "`dpctl checkpoint verify` says what the kubelet will do, and what to do."
_NOT_SERVED = "this kubelet does not serve GetAllocatableResources, which is on from 1.23"


def file_identity(status: os.stat_result | None) -> tuple[int, ...] | None:
    """Changes when a file is replaced, even by one that reuses its inode number."""
    return status and (status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size)


def checkpoint_reading(data: Reading[bytes], path: str) -> Reading[DeviceCheckpoint]:
    if (raw := data.value) is None:
        return Reading(error=data.error)
    reading = attempt(lambda: read_contents(DeviceCheckpoint, raw, path))
    if isinstance(reading.error, Damaged):
        reading.error.next_step = SEE_VERIFY
    return replace(reading, raw=raw)


def logged_pods(folders: Mapping[str, float]) -> Mapping[str, LoggedPod]:
    matches = ((_LOG_FOLDER.fullmatch(name), modified) for name, modified in folders.items())
    return {match[3]: LoggedPod(match[1], match[2], modified) for match, modified in matches if match}


class KubeletReader:
    """Remembers what cannot change between reads, so that a watch stays cheap."""

    def __init__(self, host: Host, layout: Layout, timeout: float) -> None:
        self._host, self._layout, self._timeout = host, layout, timeout
        self._checkpoint_path = f"{layout.plugin_dir}/{FILE_NAMES['device']}"
        self._checkpoint: Reading[DeviceCheckpoint] = Reading()
        self._checkpoint_identity: tuple[int, ...] | None = None
        self._checkpoint_written: float | None = None
        self._only_v1alpha1 = False
        self._serves_allocatable = True

    async def read(self) -> KubeletView:
        # Checkpoint first: a pod admitted in between then shows as a holder rather than as departed.
        for _ in range(_ATTEMPTS):
            checkpoint = await self._read_checkpoint()
            pods, allocatable = await self._ask()
            if pods.error or self._checkpoint_identity == file_identity(self._host.stat(self._checkpoint_path)):
                break
        view = KubeletView(*self._state(pods), checkpoint, pods, allocatable, self._checkpoint_written)
        if view.state is KubeletState.ABSENT:
            return view
        socket = self._host.stat(self._layout.registration_socket)
        started = socket.st_mtime if socket else None
        logs = attempt(lambda: logged_pods(self._modified_in(self._layout.pod_logs_dir)))
        folders = attempt(lambda: self._modified_in(self._in_root("pods")))
        return replace(view, pod_logs=logs, pod_folders=folders, started=started)

    async def _read_checkpoint(self) -> Reading[DeviceCheckpoint]:
        status = self._host.stat(self._checkpoint_path)
        if self._checkpoint.value is None or file_identity(status) != self._checkpoint_identity:
            data = await settle(self._host.read_in_thread(self._checkpoint_path))
            reading, self._checkpoint_identity = checkpoint_reading(data, self._checkpoint_path), file_identity(status)
            # A running kubelet keeps what it last wrote, whatever becomes of the file.
            if reading.value or self._checkpoint.value is None:
                self._checkpoint, self._checkpoint_written = reading, status.st_mtime if status else None
        return self._checkpoint

    async def _ask(self) -> tuple[Reading[tuple[Pod, ...]], Reading[Allocatable]]:
        try:
            socket = self._in_root(POD_RESOURCES_SOCKET)
            local = self._host.socket(socket)
            from dpctl.rpc.kubelet import KubeletClient

            async with KubeletClient(local, timeout=self._timeout, shown_as=socket) as client:
                client.only_v1alpha1 = self._only_v1alpha1
                pods = Reading(await client.list_pods(), raw=client.last_reply)
                self._only_v1alpha1 = client.only_v1alpha1
                allocatable = await settle(client.allocatable()) if self._serves_allocatable else Reading(None)
                raw = client.last_reply
        except DpctlError as error:
            if isinstance(error, NotFound) and self._layout.root.value:
                error.next_step = "If the kubelet's root is elsewhere, give it with --kubelet-root."
            return Reading(error=error), Reading(error=error)
        if allocatable.value is not None:
            return pods, Reading(allocatable.value, raw=raw)
        self._serves_allocatable = allocatable.error is not None
        return pods, Reading(error=allocatable.error or Unreadable(_NOT_SERVED))

    def _state(self, pods: Reading[tuple[Pod, ...]]) -> tuple[KubeletState, DpctlError | None]:
        if pods.error is None:
            return KubeletState.UP, None
        if isinstance(pods.error, Unresponsive):
            return KubeletState.UNRESPONSIVE, pods.error
        error = attempt(lambda: listener(self._host, self._layout.registration_socket)).error
        if error is None:
            return KubeletState.UP, None
        if isinstance(error, PermissionDenied):
            return KubeletState.UNKNOWN, error
        if isinstance(error, Unresponsive):
            return KubeletState.UNRESPONSIVE, error
        if not isinstance(pods.error, NotFound | NotListening | Unreadable):
            return KubeletState.UNKNOWN, pods.error
        if kubelet_has_been_in(self._host, self._layout.plugin_dir) or isinstance(pods.error, NotListening):
            cause = f"the kubelet is down: nobody listens on {self._layout.registration_socket}"
            return KubeletState.DOWN, NotListening(cause, "See why with `journalctl -u kubelet`.")
        return KubeletState.ABSENT, NotFound(f"no kubelet uses {self._layout.plugin_dir}")

    def _modified_in(self, folder: str) -> Mapping[str, float]:
        names, local, modified = self._host.names_in(folder), self._host.local(folder), {}
        for name in names:
            with contextlib.suppress(OSError):
                modified[name] = os.lstat(f"{local}/{name}").st_mtime
        return modified

    def _in_root(self, name: str) -> str:
        if (path := self._layout.in_root(name)) is None:
            raise self._layout.root.error or NotFound("the kubelet's root directory is unknown")
        return path
