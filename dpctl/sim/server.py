"""A gRPC server on a unix socket."""

import contextlib
import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from weakref import WeakSet

from grpclib.protocol import H2Protocol
from grpclib.server import Server

from dpctl.rpc.dial import short_address
from dpctl.rpc.transport import StrictCodec


class UnixServer:
    def __init__(self, path: Path, services: Sequence[Any]) -> None:
        self._path, self._services = path, services
        self._server: _Server | None = None

    async def start(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        with short_address(os.fspath(self._path), exists=False) as address:
            listener.bind(address)
        self._server = _Server(self._services, codec=StrictCodec())
        await self._server.start(sock=listener)

    def stop(self) -> None:
        """Drops every client, as the end of a process does."""
        if self._server:
            self._server.close()
            for protocol in self._server.protocols:
                with contextlib.suppress(AttributeError):
                    protocol.processor.close()
        self._server = None
        self._path.unlink(missing_ok=True)


def leave_stale(path: Path) -> None:
    """The file that a killed process leaves."""
    with socket.socket(socket.AF_UNIX) as dead, short_address(os.fspath(path), exists=False) as address:
        dead.bind(address)


class _Server(Server):
    def __init__(self, services: Sequence[Any], codec: StrictCodec) -> None:
        super().__init__(services, codec=codec)
        self.protocols: WeakSet[H2Protocol] = WeakSet()

    def _protocol_factory(self) -> H2Protocol:
        protocol = super()._protocol_factory()
        self.protocols.add(protocol)
        return protocol
