"""A well-behaved device plugin, for the demo and for people's own."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path

from grpclib import GRPCError, Status

from dpctl.errors import CallFailed, DpctlError
from dpctl.model.allocation import ContainerResponse
from dpctl.model.devices import Health, Numa
from dpctl.proto import pluginregistration as registry
from dpctl.proto import v1beta1 as api
from dpctl.rpc.connection import Connection
from dpctl.sim.server import UnixServer

_POLL = 0.2
_log = logging.getLogger("dpctl")


class DevicePlugin(api.DevicePluginBase):
    """Serves `devices`, which gives each ID's NUMA nodes. `respond` is called only with IDs among them.

    With `has_preference`, it prefers devices that are on the same nodes.
    """

    def __init__(
        self,
        socket: Path,
        resource: str,
        devices: Mapping[str, Numa],
        respond: Callable[[Sequence[str]], ContainerResponse],
        *,
        has_preference: bool = False,
    ) -> None:
        self.socket, self.resource = socket, resource
        self._devices, self._respond, self._has_preference = devices, respond, has_preference
        self._unhealthy: set[str] = set()
        self._streams: set[asyncio.Event] = set()
        self._server = UnixServer(socket, [self, _Registration(resource)])

    async def run(self) -> None:
        """Serves and registers, again after each kubelet restart, until cancelled. A bad name raises CallFailed."""
        kubelet, registered = self.socket.with_name("kubelet.sock"), None
        try:
            while True:
                # A starting kubelet makes its own socket anew, and removes the plugins'.
                if (current := _identity(kubelet)) and (current != registered or not self.socket.exists()):
                    self.stop()
                    await self.start()
                    registered = current if await self._register(kubelet) else None
                await asyncio.sleep(_POLL)
        finally:
            self.stop()

    async def _register(self, kubelet: Path) -> bool:
        request = api.RegisterRequest("v1beta1", self.socket.name, self.resource, self._options())
        try:
            async with _RegistrationClient(kubelet, timeout=30) as client:
                await client.register(request)
        except DpctlError as error:
            if isinstance(error, CallFailed) and "ResourceName" in error.details:
                raise
            _log.warning("%s did not register, and will try again: %s", self.resource, error.cause)
            await asyncio.sleep(1)
            return False
        return True

    def _options(self) -> api.DevicePluginOptions:
        return api.DevicePluginOptions(get_preferred_allocation_available=self._has_preference)

    async def start(self) -> None:
        await self._server.start()

    def stop(self) -> None:
        self._server.stop()

    def set_healthy(self, device_id: str, healthy: bool) -> None:
        if healthy == (device_id not in self._unhealthy):
            return
        (self._unhealthy.discard if healthy else self._unhealthy.add)(device_id)
        for changed in self._streams:
            changed.set()

    async def get_device_plugin_options(self, message: api.Empty) -> api.DevicePluginOptions:
        return self._options()

    async def list_and_watch(self, message: api.Empty) -> AsyncIterator[api.ListAndWatchResponse]:
        changed = asyncio.Event()
        self._streams.add(changed)
        try:
            while True:
                changed.clear()
                yield api.ListAndWatchResponse([self._device(*device) for device in self._devices.items()])
                await changed.wait()
        finally:
            self._streams.discard(changed)

    async def get_preferred_allocation(
        self, message: api.PreferredAllocationRequest
    ) -> api.PreferredAllocationResponse:
        def neighbours(request: api.ContainerPreferredAllocationRequest) -> api.ContainerPreferredAllocationResponse:
            by_node = sorted(request.available_device_ids, key=lambda device_id: self._devices.get(device_id) or ())
            chosen = list(dict.fromkeys([*request.must_include_device_ids, *by_node]))
            return api.ContainerPreferredAllocationResponse(chosen[: request.allocation_size])

        return api.PreferredAllocationResponse([neighbours(request) for request in message.container_requests])

    async def allocate(self, message: api.AllocateRequest) -> api.AllocateResponse:
        for request in message.container_requests:
            if unknown := set(request.device_ids) - set(self._devices):
                raise GRPCError(Status.INVALID_ARGUMENT, f"unknown device {min(unknown)}")
        return api.AllocateResponse([_on_wire(self._respond(r.device_ids)) for r in message.container_requests])

    def _device(self, device_id: str, numa: Numa) -> api.Device:
        health = Health.UNHEALTHY if device_id in self._unhealthy else Health.HEALTHY
        topology = None if numa is None else api.TopologyInfo([api.NumaNode(node) for node in numa])
        return api.Device(device_id, health.value, topology)


class _RegistrationClient(Connection):
    async def register(self, request: api.RegisterRequest) -> None:
        call = api.RegistrationStub(self._channel).register(request, timeout=self.timeout)
        await self._call("Register", call, self.timeout)


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns


class _Registration(registry.RegistrationBase):
    def __init__(self, resource: str) -> None:
        self._resource = resource

    async def get_info(self, message: registry.InfoRequest) -> registry.PluginInfo:
        return registry.PluginInfo("DevicePlugin", self._resource, "", ["v1beta1"])


def _on_wire(response: ContainerResponse) -> api.ContainerAllocateResponse:
    return api.ContainerAllocateResponse(
        dict(response.envs),
        [api.Mount(m.container_path, m.host_path, m.read_only) for m in response.mounts],
        [api.DeviceSpec(d.container_path, d.host_path, d.permissions) for d in response.devices],
        dict(response.annotations),
        [api.CdiDevice(name) for name in response.cdi_devices],
    )
