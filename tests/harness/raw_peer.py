"""A peer that writes HTTP/2 by hand, to misbehave in ways that no gRPC library would."""

import asyncio
import contextlib
import struct

import h2.config
import h2.connection
import h2.events

HEADERS = [(":status", "200"), ("content-type", "application/grpc")]
OK = [("grpc-status", "0")]


def framed(message: bytes, *, compressed=False, declared=None) -> bytes:
    return struct.pack(">?I", compressed, len(message) if declared is None else declared) + message


class Call:
    def __init__(self, connection, writer, event):
        self.connection, self.writer, self.id, self.request = connection, writer, event.stream_id, dict(event.headers)

    def reply(self, *bodies: bytes, headers=HEADERS, trailers=OK, end=False):
        self.connection.send_headers(self.id, headers, end_stream=end and not bodies)
        for body in bodies:
            self.connection.send_data(self.id, body, end_stream=end)
        if trailers and not end:
            self.connection.send_headers(self.id, trailers, end_stream=True)
        self.flush()

    def flush(self):
        self.writer.write(self.connection.data_to_send())

    def hang_up(self):
        self.flush()
        self.writer.close()


@contextlib.asynccontextmanager
async def serving(path, handle):
    """`handle(reader, writer)` serves each connection."""
    handlers = []

    async def serve(reader, writer):
        handlers.append(asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            await handle(reader, writer)

    server = await asyncio.start_unix_server(serve, path)
    try:
        yield
    finally:
        server.close()
        # Every handler reads to the end, so this fails if the client left its connection open.
        await asyncio.wait_for(asyncio.gather(*handlers), 10)
        await asyncio.sleep(0)


def raw(greeting: bytes, *, hang_up=False):
    async def handle(reader, writer):
        writer.write(greeting)
        if not hang_up:
            await reader.read()

    return handle


def http2(on_call):
    async def handle(reader, writer):
        config = h2.config.H2Configuration(client_side=False, header_encoding="utf-8", validate_outbound_headers=False)
        connection = h2.connection.H2Connection(config)
        connection.initiate_connection()
        while not writer.is_closing() and (data := await reader.read(65536)):
            for event in connection.receive_data(data):
                if isinstance(event, h2.events.RequestReceived):
                    on_call(Call(connection, writer, event))
            if not writer.is_closing():
                writer.write(connection.data_to_send())

    return handle
