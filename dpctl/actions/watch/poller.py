"""Rereads the kubelet's view when its directories change, and now and then in case they did not."""

import asyncio
import contextlib
import logging
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace

from dpctl.actions.capture import read_sources
from dpctl.actions.watch.hardware import HARDWARE
from dpctl.actions.watch.health import Counted, counted_so_far, with_health
from dpctl.actions.watch.notify import Notifier
from dpctl.actions.watch.pace import Pace, Turns
from dpctl.capture import Capture, Reading, try_read_async
from dpctl.checkpoint.devices import DeviceCheckpoint
from dpctl.deadlines import in_thread
from dpctl.model.frozen import frozen
from dpctl.node.join import NODE
from dpctl.reading.host import file_identity
from dpctl.reading.source import Node
from dpctl.rpc.kubelet import is_rate_limit
from dpctl.settings import Settings
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.kubelet.read.connections import KubeletConnection
from dpctl.subjects.kubelet.read.installation import find_node
from dpctl.subjects.kubelet.read.state_files import read_state_file
from dpctl.subjects.kubelet.sources import (
    ALLOCATABLE,
    CHECKPOINT,
    KUBELET_CONFIG,
    KUBELET_VERSION,
    POD_RESOURCES,
    pod_logs_dir,
)
from dpctl.subjects.plugins.sources import SOCKET_FILES, SOCKETS, read_connections

# Followers keep connections to the sockets, and the hardware and its log are read apart, to hold up no event.
_POLLED = NODE - HARDWARE - {SOCKETS, SOCKET_FILES, KERNEL_LOG}
# A pod's end and the kubelet's death change no file, so only a poll finds them. On a node with
# thousands of devices the poll slows down, to stay within its share of a core.
_POLL, _SLOWEST_POLL, _CPU_SHARE = 2.0, 20.0, 0.005
# A read is two calls, so with this rest after each, all watches together use under half of the kubelet's limit.
_REST = 0.04
# The longest wait before trying for the turn again.
_TURN_RETRY = 0.1
# These bound the CPU that a storm costs: between two changes of health, and between any two looks.
_HEALTH_GAP, _BREATH = 0.1, 0.02
# A kubelet serves an empty list of pods for a moment after it starts.
_KUBELET_STARTING = 2.0
_LIMITED = (
    "the kubelet is rejecting calls over its rate limit, so changes may show late. "
    "Look for a client that polls its pod-resources socket too often."
)


@frozen
class Poll:
    live: Node
    capture: Capture
    connections: list[KubeletConnection] | None
    kubelet_starting: bool
    # Differs after a restart, however quick.
    kubelet_instance: tuple[int, ...] | None


class Poller:
    """Reads the node when `Pace` says that it is time and `Turns` that no other watch is reading.

    - Until then it posts only the changes of health that the checkpoint shows, which costs the kubelet nothing.
    - A read that the kubelet's rate limit has rejected says nothing of the node, so the earlier view stands.
    - `_latest` is the last poll that was posted, and `_seen` the last capture as it was read.
    """

    def __init__(self, settings: Settings, notifier: Notifier, our_sockets: Callable[[], Iterable[str]]) -> None:
        self._settings, self._notifier, self._our_sockets = settings, notifier, our_sockets
        # CPU seconds that the watch took to digest the last poll.
        self.digest_cost = 0.0
        self._costs: deque[float] = deque(maxlen=3)
        self._pace, self._turns = Pace(), Turns()
        self._latest: Poll | None = None
        self._seen: Capture | None = None
        self._checkpoint: Reading[DeviceCheckpoint] = Reading()
        self._counted: Counted = {}
        self._kubelet_started = float("-inf")

    async def run(self, post: Callable[[Poll], Awaitable[None]]) -> None:
        self._live = await find_node(self._settings)
        self._kubelet = _kubelet_sockets(self._live)
        with contextlib.closing(self._turns):
            while True:
                began = time.monotonic()
                if changed := self._notifier.changed.is_set():
                    self._notifier.changed.clear()
                    self._pace = self._pace.after_change(began)
                if began >= self._next_read() and self._turns.take(_socket_folder(self._live)):
                    await self._read_in_turn(post)
                elif changed and (poll := await self._read_health()):
                    self._latest = poll
                    await post(poll)
                    await asyncio.sleep(began + _HEALTH_GAP - time.monotonic())
                await asyncio.sleep(_BREATH)
                await self._notifier.wait(max(self._next_read() - time.monotonic(), random.uniform(0, _TURN_RETRY)))

    def _next_read(self) -> float:
        idle = _POLL
        if len(self._costs) > 1:
            idle = min(max(_POLL, min(self._costs) / _CPU_SHARE), _SLOWEST_POLL)
        return self._pace.next_read(idle)

    async def _read_in_turn(self, post: Callable[[Poll], Awaitable[None]]) -> None:
        cpu = time.process_time()
        poll = await self._read()
        # The kubelet is asked up to three times over if its checkpoint changes meanwhile.
        rest = 3 * _REST if self._notifier.changed.is_set() else _REST
        # Side by side, so that a slow consumer holds up no other watch.
        async with asyncio.TaskGroup() as group:
            group.create_task(self._turns.pass_on(rest))
            if poll:
                self._latest = poll
                await post(poll)
        self._costs.append(time.process_time() - cpu + self.digest_cost)

    async def _read(self) -> Poll | None:
        """None if the kubelet has yet to answer this watch, because of its rate limit."""
        began = time.monotonic()
        if (sockets := _kubelet_sockets(self._live)) != self._kubelet:
            # If a file cannot be read just now, what was found before serves until the next poll.
            found = (await try_read_async(find_node(self._settings))).value
            if found:
                # A bare name might now resolve elsewhere.
                found.blank = replace(found.blank, socket=self._live.blank.socket)
                self._live, self._kubelet, self._kubelet_started = found, sockets, began
        live = self._live
        self._notifier.follow(_folders(live, pod_logs_dir(await live.read([KUBELET_CONFIG]))))
        connections = await read_connections(live, self._our_sockets())
        # A kubelet that is down is taken to come back as the version that it was.
        sources = _POLLED - {KUBELET_VERSION} if self._seen and live.paths.pid is None else _POLLED
        capture = await read_sources(live, sources, self._seen)
        # Afterwards, so that the watch knows the socket of every plugin whose devices the kubelet has named.
        capture = self._seen = await live.read([SOCKET_FILES], capture)
        starting = began - self._kubelet_started < _KUBELET_STARTING
        if _was_rejected(capture):
            if not self._pace.backoff:
                logging.getLogger("dpctl").warning(_LIMITED)
            self._pace = self._pace.after_rejection(time.monotonic(), chance=random.random())
            return await self._read_health() or self._latest
        self._pace = self._pace.after_read(began, kubelet_starting=starting, chance=random.random())
        self._checkpoint = capture[CHECKPOINT]
        self._counted = counted_so_far(self._counted, capture[ALLOCATABLE].value)
        return Poll(live, capture, connections, starting, self._kubelet[-1])

    async def _read_health(self) -> Poll | None:
        """The latest poll with the health that the checkpoint now shows, if that differs."""
        live, latest = self._live, self._latest
        if latest is None or latest.kubelet_instance != _kubelet_sockets(live)[-1]:
            return None

        def read() -> Reading[DeviceCheckpoint]:
            return read_state_file(live.host, "device", live.paths.state_files["device"], self._checkpoint)

        self._checkpoint = (await try_read_async(in_thread(read, live.timeout))).value or Reading()
        if self._checkpoint.value is None:
            return None
        capture = with_health(latest.capture, self._checkpoint.value.registered, self._counted)
        return replace(latest, capture=capture) if capture else None


def _was_rejected(capture: Capture) -> bool:
    return is_rate_limit(capture[POD_RESOURCES].error) or is_rate_limit(capture[ALLOCATABLE].error)


def _socket_folder(live: Node) -> str | None:
    folder = live.paths.in_root("pod-resources")
    try:
        return live.host.local(folder) if folder else None
    except OSError:
        return None


def _kubelet_sockets(live: Node) -> list[tuple[int, ...] | None]:
    paths = (live.paths.registration_socket, live.paths.pod_resources_socket)
    return [file_identity(live.host.stat(path)) if path else None for path in paths]


def _folders(live: Node, pod_logs: str) -> list[str]:
    paths = live.paths
    folders = [paths.plugin_dir, paths.registry, paths.in_root("pod-resources"), paths.in_root("pods")]
    if paths.root.value:
        folders += [pod_logs, paths.root.value]  # the root has DRA's two files
    if socket := live.blank.socket:
        folders.append(socket.rpartition("/")[0])
    local = []
    for folder in filter(None, folders):
        with contextlib.suppress(OSError):
            local.append(live.host.local(folder))
    return local
