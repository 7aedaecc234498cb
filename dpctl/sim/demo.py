"""Runs the demo's node for as long as a command needs it."""

import asyncio
import contextlib
import os
import shutil
import signal
import socket
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from dpctl.errors import DpctlError
from dpctl.model.kubelet import Version
from dpctl.reading.source import Source
from dpctl.settings import Settings
from dpctl.sim.gpu_node import GpuNode
from dpctl.sim.scenarios import Scenario

_READY = b"ready"
_OF_PROCESSES = (
    "running-containers",
    "container-variables",
    "device-use",
    "plugin-pods",
    "kubelet-log",
    "versions",
    "runtime",
    "runtime-pods",
    "nvidia-daemons",
    "own-logs",
)


@contextlib.contextmanager
def demo_node(
    settings: Settings, scenario: Scenario, *, lively: bool = False, ranks: Mapping[str, str] | None = None
) -> Iterator[Settings]:
    """Enter it outside any event loop. `lively` makes pods, faults and a plugin restart happen.

    `ranks` is that of GpuNode.
    """
    try:
        root = Path(tempfile.mkdtemp(prefix="dpctl-demo-"))
    except OSError as error:
        raise DpctlError(
            f"the demo has no temporary folder: {error.strerror}", "Set TMPDIR to a writable one."
        ) from error
    ours, theirs = socket.socketpair()
    # A process of its own, so that the kernel can tell the stand-in kubelet's connections from ours.
    if (child := os.fork()) == 0:
        ours.close()
        _serve(root, theirs, scenario, lively and scenario in (Scenario.HELD_FAULT, Scenario.HEALTHY), ranks or {})
    theirs.close()
    try:
        if (word := ours.recv(4096)) != _READY:
            raise DpctlError(
                f"the demo did not start: {word.decode(errors='replace')}", "Check that TMPDIR allows sockets."
            )
        version = settings.kubelet_version or Version(1, 34, 3)
        simulate = partial(_stand_in, scenario)
        yield replace(settings, host_root=str(root), node_name="demo", kubelet_version=version, simulate=simulate)
    finally:
        ours.close()
        os.waitpid(child, 0)


def _stand_in(scenario: Scenario, source: Source[Any]) -> Source[Any]:
    """In the place of a source that reads the node's processes. Any other stays as it is."""
    if source.name not in _OF_PROCESSES:
        return source
    from dpctl.sim.processes import stand_in

    return stand_in(scenario, source)


def _serve(root: Path, parent: socket.socket, scenario: Scenario, lively: bool, ranks: Mapping[str, str]) -> None:
    """Ends when the parent's socket closes, so it cleans up however the parent went."""

    async def run() -> None:
        node = GpuNode(root, ranks)
        await node.start(scenario)
        parent.send(_READY)
        parent.setblocking(False)
        story = asyncio.create_task(node.live()) if lively else None
        await asyncio.get_running_loop().sock_recv(parent, 1)
        if story:
            story.cancel()

    try:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(nowhere, descriptor)
        asyncio.new_event_loop().run_until_complete(run())
    except Exception as error:
        parent.send(str(error).encode(errors="replace")[:1000])
    finally:
        shutil.rmtree(root, ignore_errors=True)
        os._exit(0)
