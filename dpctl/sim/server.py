"""A gRPC server on a unix socket."""

import contextlib
import logging
import os
import socket
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakSet

from grpclib import GRPCError, Status
from grpclib.protocol import H2Protocol, Stream
from grpclib.server import Server

from dpctl.errors import KUBELET_MESSAGE_LIMIT
from dpctl.rpc.codec import DecodeError
from dpctl.rpc.dial import short_address
from dpctl.rpc.transport import StrictCodec, limit_messages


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
        self._server = _Server(self._services, codec=_Codec())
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


class _Codec(StrictCodec):
    def decode(self, data: bytes, message_type: Any) -> Any:
        try:
            return super().decode(data, message_type)
        except DecodeError as error:
            raise _refusal(Status.INTERNAL, f"is malformed: {error}") from None


class _Server(Server):
    def __init__(self, services: Sequence[Any], codec: StrictCodec) -> None:
        super().__init__(services, codec=codec)
        self.protocols: WeakSet[H2Protocol] = WeakSet()

    def _protocol_factory(self) -> H2Protocol:
        protocol = super()._protocol_factory()
        self.protocols.add(protocol)
        accept = protocol.handler.accept

        def accept_within_limit(stream: Stream, headers: Any, release_stream: Callable[[], None]) -> None:
            limit_messages(stream, KUBELET_MESSAGE_LIMIT, _oversized)
            accept(stream, headers, release_stream)

        protocol.handler.accept = accept_within_limit  # type: ignore[method-assign]
        return protocol


def _oversized(size: int) -> GRPCError:
    problem = f"has {size} bytes, over the kubelet's limit of {KUBELET_MESSAGE_LIMIT >> 20} MiB"
    return _refusal(Status.RESOURCE_EXHAUSTED, problem)


def _refusal(status: Status, problem: str) -> GRPCError:
    logging.getLogger("dpctl").warning("refused a request that %s.", problem)
    return GRPCError(status, f"the request {problem}")
