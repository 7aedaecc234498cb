"""How a kubelet takes registrations: its socket, and what it refuses, in its own words."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from pathlib import Path

from grpclib import GRPCError, Status

from dpctl.errors import CallFailed, DpctlError
from dpctl.model.frozen import frozen
from dpctl.model.plugins import DEVICE_PLUGIN, PluginInfo, PluginOptions
from dpctl.proto import v1beta1 as api
from dpctl.sim.server import UnixServer

API_VERSION = "v1beta1"
_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_NAME = re.compile(rf"(?=[^/]{{1,244}}/)(?:{_LABEL}\.)*{_LABEL}/[A-Za-z0-9](?:[-A-Za-z0-9_.]{{0,61}}[A-Za-z0-9])?")
WATCHER_ERROR = "RegisterPlugin error -- "


@frozen
class Request:
    version: str
    endpoint: str
    resource: str
    options: PluginOptions


# Returns the error to answer with, if any. It is told when the plugin has stopped waiting for that answer.
Handler = Callable[[Request, asyncio.Event], Awaitable[str | None]]


def request_error(request: Request) -> str | None:
    if request.version != API_VERSION:
        quoted = json.dumps(request.version, ensure_ascii=False)
        return f'requested API version {quoted} is not supported by kubelet. Supported version is ["{API_VERSION}"]'
    return _name_error(request.resource)


def info_error(info: PluginInfo, socket: str) -> str | None:
    """For a socket in the plugin watcher's directory."""
    invalid = f"{WATCHER_ERROR}plugin validation failed with err: "
    if info.type != DEVICE_PLUGIN:
        return f"{WATCHER_ERROR}no handler registered for plugin type: {info.type} at socket {socket}"
    if API_VERSION not in info.versions:
        versions = " ".join(info.versions)
        return f"{invalid}manager version, {API_VERSION}, is not among plugin supported versions [{versions}]"
    return (error := _name_error(info.name)) and f"{invalid}invalid name of device plugin socket: {error}"


def options_error(error: DpctlError) -> str:
    return f"failed to get device plugin options: {error.as_in_go if isinstance(error, CallFailed) else error.cause}"


def _name_error(name: str) -> str | None:
    valid = _NAME.fullmatch(name[:400]) and "kubernetes.io/" not in name and not name.startswith("requests.")
    return None if valid else f"the ResourceName {json.dumps(name, ensure_ascii=False)} is invalid"


class RegistrationServer(api.RegistrationBase):
    def __init__(self, socket: Path, handler: Handler) -> None:
        self._server, self._handler = UnixServer(socket, [self]), handler
        self._handling: set[asyncio.Future[str | None]] = set()

    async def start(self) -> None:
        await self._server.start()

    async def stop(self) -> None:
        self._server.stop()
        for task in self._handling:
            task.cancel()
        await asyncio.gather(*self._handling, return_exceptions=True)

    async def register(self, message: api.RegisterRequest) -> api.Empty:
        given = message.options or api.DevicePluginOptions()
        options = PluginOptions(given.pre_start_required, given.get_preferred_allocation_available)
        abandoned = asyncio.Event()
        # As in the kubelet, the dial goes on even if the plugin hangs up.
        task = asyncio.ensure_future(
            self._handler(Request(message.version, message.endpoint, message.resource_name, options), abandoned)
        )
        self._handling.add(task)
        task.add_done_callback(self._handling.discard)
        try:
            error = await asyncio.shield(task)
        except asyncio.CancelledError:
            abandoned.set()
            raise
        if error:
            raise GRPCError(Status.UNKNOWN, error)
        return api.Empty()
