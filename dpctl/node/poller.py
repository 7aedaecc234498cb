"""Rereads the kubelet's view when its directories change, and now and then in case they did not."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable

from dpctl.model.frozen import frozen
from dpctl.model.kubelet import Version
from dpctl.node.connections import KubeletConnection, kubelet_connections
from dpctl.node.kubelet_view import file_identity
from dpctl.node.locate import POD_RESOURCES_SOCKET
from dpctl.node.notify import Notifier
from dpctl.node.settings import Settings
from dpctl.node.site import Site
from dpctl.node.sources import KubeletView, Reading

# A pod's end and the kubelet's death change no file, so only a poll finds them. On a node with
# thousands of devices the poll slows down, to stay within its share of a core.
_POLL, _SLOWEST_POLL, _CPU_SHARE = 2.0, 20.0, 0.005
# Keeps a storm of changes far below the kubelet's rate limit of 100 calls a second.
_MIN_GAP = 0.12
# The kubelet may learn of a change just after we do.
_SECOND_LOOK = 0.3
# A kubelet serves an empty list of pods for a moment after it starts.
_KUBELET_STARTING = 2.0


@frozen
class Poll:
    site: Site
    version: Reading[Version]
    view: KubeletView
    sockets: Reading[list[str]]
    connections: list[KubeletConnection] | None
    kubelet_starting: bool
    # Differs after a restart, however quick.
    kubelet_instance: tuple[int, ...] | None


class Poller:
    def __init__(self, settings: Settings, notifier: Notifier, our_sockets: Callable[[], Iterable[str]]) -> None:
        self._settings, self._notifier, self._our_sockets = settings, notifier, our_sockets
        # CPU seconds that the watch took to digest the last poll.
        self.digest_cost = 0.0

    async def run(self, post: Callable[[Poll], Awaitable[None]]) -> None:
        site = Site(self._settings)
        kubelet, version = _kubelet_sockets(site), await site.version()
        costs: deque[float] = deque(maxlen=3)
        started, changed = float("-inf"), False
        while True:
            began, cpu = time.monotonic(), time.process_time()
            self._notifier.changed.clear()
            if (sockets := _kubelet_sockets(site)) != kubelet:
                earlier, site, kubelet, started = site, Site(self._settings), sockets, began
                site.socket = earlier.socket  # a bare name might now resolve elsewhere
                if site.layout.pid not in (None, earlier.layout.pid):
                    version = await site.version()
            self._notifier.follow(_folders(site))
            connections = kubelet_connections(site.layout.pid, self._our_sockets())
            view = await site.kubelet.read()
            starting = began - started < _KUBELET_STARTING
            await post(Poll(site, version, view, site.sockets(), connections, starting, kubelet[-1]))
            costs.append(time.process_time() - cpu + self.digest_cost)
            idle = min(max(_POLL, min(costs) / _CPU_SHARE), _SLOWEST_POLL) if len(costs) > 1 else _POLL
            changed = await self._notifier.wait(_SECOND_LOOK if changed or starting else idle)
            await asyncio.sleep(began + _MIN_GAP - time.monotonic())


def _kubelet_sockets(site: Site) -> list[tuple[int, ...] | None]:
    paths = (site.layout.registration_socket, site.layout.in_root(POD_RESOURCES_SOCKET))
    return [file_identity(site.host.stat(path)) if path else None for path in paths]


def _folders(site: Site) -> list[str]:
    layout = site.layout
    in_root = (layout.in_root(name) for name in ("plugins_registry", "pod-resources", "pods"))
    named = site.socket.rpartition("/")[0] if site.socket else None
    folders = []
    for folder in filter(None, (layout.plugin_dir, named, *in_root, layout.root.value and layout.pod_logs_dir)):
        with contextlib.suppress(OSError):
            folders.append(site.host.local(folder))
    return folders
