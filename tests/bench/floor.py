"""The least that asyncio and grpclib can do: fetch a stream of one list, and decode nothing."""

import asyncio
import sys

from grpclib.client import Channel
from grpclib.const import Cardinality
from grpclib.encoding.base import CodecBase


class Raw(CodecBase):
    __content_subtype__ = "proto"

    def encode(self, message, message_type):
        return message

    def decode(self, data, message_type):
        return data


async def main() -> None:
    channel = Channel(path=sys.argv[1], codec=Raw())
    async with channel.request("/v1beta1.DevicePlugin/ListAndWatch", Cardinality.UNARY_STREAM, bytes, bytes) as stream:
        await stream.send_message(b"", end=True)
        print(len(await stream.recv_message()))
    channel.close()


asyncio.run(main())
