"""The client for a device plugin's socket. It has no way to register or to deregister anything."""

import contextlib
import logging
import os
from collections.abc import AsyncGenerator, Sequence

from grpclib.const import Cardinality

from dpctl.errors import CallFailed, ConnectionLost, Refused
from dpctl.model.allocation import ContainerResponse
from dpctl.model.devices import Device, ListedDevice
from dpctl.model.plugins import PluginInfo, PluginOptions
from dpctl.proto import pluginregistration as registry
from dpctl.proto import v1beta1 as api
from dpctl.rpc.codec import DeviceList, decode
from dpctl.rpc.connection import Connection, wire_timeout
from dpctl.rpc.responses import container_response
from dpctl.safety.recognise import Evidence
from dpctl.safety.rules import Call, CallContext, judge, permit, require_unused

ALLOCATION_TIMEOUT = 30.0
_LIST_AND_WATCH = "/v1beta1.DevicePlugin/ListAndWatch"

_log = logging.getLogger("dpctl")

_NO_CONTEXT = CallContext()


class PluginClient(Connection):
    """Calls that are known to harm this plugin raise Refused; doubtful ones log a warning to "dpctl"."""

    _streamed = False

    async def options(self, *, timeout: float | None = None) -> PluginOptions:
        timeout = timeout or self.timeout
        call = api.DevicePluginStub(self._channel).get_device_plugin_options(timeout=wire_timeout(timeout))
        return _options(await self._call("GetDevicePluginOptions", call, timeout))

    async def info(self) -> PluginInfo:
        """Only sockets in plugins_registry serve this."""
        call = registry.RegistrationStub(self._channel).get_info(timeout=wire_timeout(self.timeout))
        return _info(await self._call("GetInfo", call, self.timeout))

    async def watch_devices(self, context: CallContext = _NO_CONTEXT) -> AsyncGenerator[tuple[ListedDevice, ...], None]:
        """Every list that the plugin sends, until it ends the stream. A client opens one stream at most."""
        if self._streamed:
            raise Refused(
                f"refused to open a second stream on {self.socket}",
                "Keep the first one open: many plugins lose an update to each stream that was ever opened.",
            )
        declared = None
        if context.resource is None and "/plugins_registry/" in self.socket:
            with contextlib.suppress(CallFailed):
                declared = (await self.info()).name
        self._permit(Call.STREAM, context, context.device_ids, declared)
        self._streamed = True
        async with contextlib.aclosing(self._device_lists()) as lists:
            async for devices in lists:
                yield devices

    async def list_devices(self, context: CallContext = _NO_CONTEXT) -> tuple[ListedDevice, ...]:
        """The first list of a stream, which is then closed."""
        async with contextlib.aclosing(self.watch_devices(context)) as lists:
            async for devices in lists:
                return devices
        raise ConnectionLost(f"{self.socket} ended ListAndWatch without sending a list", "Look at the plugin's log.")

    async def preferred_allocation(
        self, offer: Sequence[str], must_include: Sequence[str], size: int, *, timeout: float = ALLOCATION_TIMEOUT
    ) -> tuple[str, ...]:
        request = api.PreferredAllocationRequest(
            [api.ContainerPreferredAllocationRequest(list(offer), list(must_include), size)]
        )
        call = api.DevicePluginStub(self._channel).get_preferred_allocation(request, timeout=wire_timeout(timeout))
        responses = (await self._call("GetPreferredAllocation", call, timeout)).container_responses
        return tuple(responses[0].device_ids) if responses else ()

    async def allocate(
        self, devices: Sequence[Device], context: CallContext = _NO_CONTEXT, *, timeout: float = ALLOCATION_TIMEOUT
    ) -> ContainerResponse:
        """Takes freshly read devices rather than IDs, so that it can refuse held and unhealthy ones."""
        ids = self._permit_allocation(devices, context)
        request = api.AllocateRequest([api.ContainerAllocateRequest(ids)])
        call = api.DevicePluginStub(self._channel).allocate(request, timeout=wire_timeout(timeout))
        responses = (await self._call("Allocate", call, timeout)).container_responses
        if not responses:
            raise CallFailed(
                f"{self.socket} answered Allocate with no container response", "Look at the plugin's log.", status="OK"
            )
        return container_response(responses[0])

    async def pre_start(
        self, devices: Sequence[Device], context: CallContext = _NO_CONTEXT, *, timeout: float = ALLOCATION_TIMEOUT
    ) -> None:
        """Plugins reset or reprogram devices here. The rules for `allocate` apply."""
        request = api.PreStartContainerRequest(self._permit_allocation(devices, context, warn=False))
        call = api.DevicePluginStub(self._channel).pre_start_container(request, timeout=wire_timeout(timeout))
        await self._call("PreStartContainer", call, timeout)

    def _device_lists(self) -> AsyncGenerator[DeviceList, None]:
        """Not through the stub, whose message objects would cost more than all else that a large list needs."""

        async def replies() -> AsyncGenerator[DeviceList, None]:
            async with self._channel.request(
                _LIST_AND_WATCH, Cardinality.UNARY_STREAM, api.Empty, DeviceList
            ) as stream:
                await stream.send_message(api.Empty(), end=True)
                async for devices in stream:
                    yield devices

        return self._stream("ListAndWatch", replies())

    def _permit_allocation(self, devices: Sequence[Device], context: CallContext, *, warn: bool = True) -> list[str]:
        ids = [device.id for device in devices]
        if not ids:
            raise Refused("refused to allocate no devices, which crashes some plugins", "Give at least one.")
        if not context.force:
            require_unused(devices, beside_kubelet=self._beside_kubelet(context))
        self._permit(Call.ALLOCATE, context, [*ids, *context.device_ids], devices[0].resource, warn=warn)
        return ids

    def _permit(
        self, call: Call, context: CallContext, ids: Sequence[str], resource: str | None = None, *, warn: bool = True
    ) -> None:
        process = self.process.name if self.process else None
        # Both names count, so that a symlink hides nothing.
        names = (self.socket, os.path.realpath(self._path))
        candidates = (Evidence(name, context.resource or resource, ids, process, context.assumed) for name in names)
        evidence = max(candidates, key=lambda candidate: judge(call, candidate).risk)
        warning = permit(call, evidence, force=context.force, beside_kubelet=self._beside_kubelet(context))
        if warning and warn:
            _log.warning("%s", warning)

    def _beside_kubelet(self, context: CallContext) -> bool:
        if context.beside_kubelet is not None:
            return context.beside_kubelet
        folder = os.path.dirname(os.path.realpath(self._path))
        signs = ("kubelet.sock", "kubelet_internal_checkpoint", "../pod-resources/kubelet.sock")
        return any(os.path.exists(os.path.join(folder, sign)) for sign in signs)


def decode_options(data: bytes) -> PluginOptions:
    return _options(decode(data, api.DevicePluginOptions))


def decode_info(data: bytes) -> PluginInfo:
    return _info(decode(data, registry.PluginInfo))


def _options(reply: api.DevicePluginOptions) -> PluginOptions:
    return PluginOptions(reply.pre_start_required, reply.get_preferred_allocation_available)


def _info(reply: registry.PluginInfo) -> PluginInfo:
    return PluginInfo(reply.type, reply.name, reply.endpoint, tuple(reply.supported_versions))
