"""grpclib, adapted. Every use of its private attributes is here, and tests/test_rpc_failures.py covers them."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

from grpclib.client import Channel, Handler
from grpclib.config import Configuration
from grpclib.encoding.base import CodecBase
from grpclib.exceptions import StreamTerminatedError
from grpclib.protocol import EventsProcessor, H2Protocol, Stream
from h2.connection import ConnectionState
from h2.events import Event, StreamEnded

from dpctl.errors import MAX_BYTES
from dpctl.rpc.codec import DeviceList, decode, decode_devices

_SETTINGS_FRAME = 4


class Oversized(Exception):
    def __init__(self, size: int) -> None:
        self.size = size


def limit_messages(stream: Stream, limit: int, refusal: Callable[[int], Exception]) -> None:
    receive = stream.recv_data

    async def receive_within_limit(size: int) -> bytes:
        # `size` is the declared length, so nothing has been buffered yet.
        if size > limit:
            raise refusal(size)
        return await receive(size)

    stream.recv_data = receive_within_limit  # type: ignore[method-assign]


class StrictCodec(CodecBase):
    __content_subtype__ = "proto"
    last_received = b""

    def encode(self, message: Any, message_type: Any) -> bytes:
        return bytes(message)

    def decode(self, data: bytes, message_type: Any) -> Any:
        self.last_received = data
        if message_type is bytes:
            return data
        return decode_devices(data) if message_type is DeviceList else decode(data, message_type)


class SocketChannel(Channel):
    """A channel over one connected socket. It never redials: that could reach another plugin instance."""

    def __init__(self, sock: socket.socket, authority: str = "localhost") -> None:
        # With room beyond one stream's window, a stream that is not being read cannot starve a heartbeat.
        config = Configuration(http2_connection_window_size=8 << 20, http2_stream_window_size=4 << 20)
        self.codec = StrictCodec()
        super().__init__(path="connected", codec=self.codec, config=config)
        # grpclib's default is an address, and it has no public way to change that.
        self._authority = authority
        # Some plugins put raw UTF-8 into their error texts.
        self._h2_config.header_encoding = "utf-8"
        self._socket: socket.socket | None = sock
        self.closed = asyncio.Event()
        # Set if the connection was dropped because the peer broke HTTP/2.
        self.violation: str | None = None

    async def _create_connection(self) -> H2Protocol:
        sock, self._socket = self._socket, None
        if sock is None:
            raise StreamTerminatedError("Connection lost")
        _, protocol = await self._loop.create_unix_connection(lambda: _Protocol(self), sock=sock)
        return protocol

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None
        if self._protocol is not None:
            self._protocol.abort()  # type: ignore[attr-defined]
        super().close()
        self.closed.set()


class _Protocol(H2Protocol):
    def __init__(self, channel: SocketChannel) -> None:
        super().__init__(Handler(), channel._config, channel._h2_config)
        self._channel = channel
        self._opening = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._transport = transport
        self.processor = _Processor(self.handler, self.connection)
        # h2 raises at any frame that follows a GOAWAY, and loses the messages that came in the same read.
        h2 = self.connection._connection
        receive = h2._receive_frame
        h2._receive_frame = lambda frame: [] if h2.state_machine.state is ConnectionState.CLOSED else receive(frame)  # type: ignore[method-assign]

    def data_received(self, data: bytes) -> None:
        # Without this check, an HTTP/1 reply reads as the start of a huge frame and we wait for the rest.
        self._opening += data[: 4 - len(self._opening)]
        if len(self._opening) == 4 and self._opening[3] != _SETTINGS_FRAME:
            self._drop("it speaks HTTP/1" if self._opening == b"HTTP" else "its reply is not HTTP/2")
            return
        try:
            events = self.connection.feed(data)
            self.connection.flush()
            for event in events:
                self.processor.process(event)
            if not self.connection.is_closing():
                self.connection.flush()
        except Exception as error:  # h2 raises many kinds, which asyncio would log as tracebacks
            self._drop(f"it broke HTTP/2 ({error})")

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._channel.closed.set()

    def abort(self) -> None:
        """A plain close would wait for a frozen peer to read what is still buffered."""
        self._transport.abort()  # type: ignore[attr-defined]

    def _drop(self, violation: str) -> None:
        self._channel.violation = violation
        self.processor.close()


class _Processor(EventsProcessor):
    def register(self, stream: Stream) -> Callable[[], None]:
        limit_messages(stream, MAX_BYTES, Oversized)
        return super().register(stream)

    def process(self, event: Event) -> None:
        # HTTP/2 requires frames of unknown types to be ignored; grpclib would raise.
        if type(event) in getattr(self, "processors", ()):
            super().process(event)

    def process_stream_ended(self, event: StreamEnded) -> None:
        super().process_stream_ended(event)
        stream = self.streams.get(event.stream_id)
        if stream and stream.trailers is None and "grpc-status" not in dict(stream.headers or ()):
            # No trailers can follow, so fail now rather than at the deadline.
            stream.trailers = []
            stream.trailers_received.set()

    def close(self, reason: str = "Connection closed") -> None:
        # grpclib would discard what a dying plugin sent last. Let those streams be read to their end.
        for stream in self.streams.values():
            unread = stream.buffer._acked_size or not stream.buffer._unacked.empty()
            if stream.data_received and unread and dict(stream.trailers or ()).get("grpc-status", "0") == "0":
                stream.wrapper = None
                stream.buffer._ack_callback = lambda size: None
                stream.buffer.eof()
        super().close(reason)
