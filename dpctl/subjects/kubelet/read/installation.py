"""Opens a live node, and remembers how its kubelet is installed."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from dpctl.capture import Capture, Reading, try_read_async
from dpctl.deadlines import in_thread
from dpctl.errors import InvalidRequest, require_linux
from dpctl.model.kubelet import KubeletConfig, Version
from dpctl.reading.host import Host
from dpctl.reading.source import USUAL_TIMEOUT, Node
from dpctl.settings import Settings
from dpctl.subjects.kubelet.read.config import read_config
from dpctl.subjects.kubelet.read.locate import Located, locate, named_socket, read_startup
from dpctl.subjects.kubelet.read.startup import Startup
from dpctl.subjects.kubelet.read.version import running_version
from dpctl.subjects.plugins.read import as_discovered


class Installation:
    """How the node's kubelet was started, and what follows from that. None of it changes until it restarts."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self.startup: Reading[Startup] = Reading()
        self._config: Reading[KubeletConfig] | None = None
        self._version: Reading[Version] | None = None
        self._asking_version = asyncio.Lock()

    @property
    def programs(self) -> Sequence[str]:
        return (self.startup.value or Startup()).programs

    async def config(self) -> Reading[KubeletConfig]:
        node, named = self._node, self._node.settings.kubelet_configs
        if self.startup.error and not named:
            return Reading(error=self.startup.error)
        if self._config is None:
            read = partial(read_config, node.host, named, self.startup.value or Startup(), node.paths.pid)
            self._config = Reading(await in_thread(read, node.timeout)) if named else await node.try_in_thread(read)
        return self._config

    async def running_version(self) -> Reading[Version]:
        """The binary is run once, however many sources want to know."""
        node = self._node
        async with self._asking_version:
            if self._version is None:
                self._version = await try_read_async(
                    running_version(node.host, node.paths, self.programs, node.timeout)
                )
        return self._version


async def find_node(settings: Settings) -> Node:
    def find() -> tuple[Host, Located, str | None]:
        host = Host(settings.host_root)
        located = locate(host, settings)
        if not settings.socket:
            return host, located, None
        return host, located, as_discovered(host, located.paths, named_socket(host, located.paths, settings.socket))

    require_linux("reading this machine as a node")
    timeout = settings.timeout or USUAL_TIMEOUT
    host, located, socket = await in_thread(find, timeout)
    if socket and os.path.basename(socket) == "kubelet.sock":
        raise InvalidRequest(f"{socket} is the kubelet's socket, not a plugin's", "Leave out --socket.")
    # Apart from finding it, so that a file that blocks costs only the configuration.
    startup = await try_read_async(in_thread(partial(read_startup, host, located), timeout))
    paths = located.paths
    if startup.value and (name := startup.value.flags.get("hostname-override")) and not settings.node_name:
        paths = replace(paths, node_name=name.strip().lower())
    node = Node(settings, host, Capture(paths, socket=socket, live=True, left_out=frozenset(settings.left_out)))
    node.own(Installation).startup = startup
    return node
