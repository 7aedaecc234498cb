"""The kubelet's end of a connection to a plugin. No safety rule applies, so it is only for plugins under test."""

from collections.abc import AsyncGenerator, Sequence
from pathlib import Path

from dpctl.model.allocation import ContainerResponse
from dpctl.model.devices import ListedDevice
from dpctl.proto import pluginregistration as registry
from dpctl.proto import v1beta1 as api
from dpctl.rpc.plugin import PluginClient
from dpctl.rpc.responses import container_response


class KubeletEnd(PluginClient):
    def __init__(self, socket: Path, *, timeout: float, shown_as: str, authority: str = "localhost") -> None:
        super().__init__(socket, timeout=timeout, shown_as=shown_as)
        self._authority = authority

    async def lists(self) -> AsyncGenerator[tuple[tuple[ListedDevice, ...], int], None]:
        """Each list of one stream, with its size in bytes."""
        async for devices in self._device_lists():
            yield devices, len(self.last_reply)

    async def allocate_for(self, containers: Sequence[Sequence[str]], timeout: float) -> list[ContainerResponse]:
        request = api.AllocateRequest([api.ContainerAllocateRequest(list(ids)) for ids in containers])
        call = api.DevicePluginStub(self._channel).allocate(request, timeout=timeout)
        return list(map(container_response, (await self._call("Allocate", call, timeout)).container_responses))

    async def pre_start_with(self, ids: Sequence[str], timeout: float) -> None:
        call = api.DevicePluginStub(self._channel).pre_start_container(
            api.PreStartContainerRequest(list(ids)), timeout=timeout
        )
        await self._call("PreStartContainer", call, timeout)

    async def notify(self, error: str | None) -> None:
        status = registry.RegistrationStatus(error is None, error or "")
        call = registry.RegistrationStub(self._channel).notify_registration_status(status, timeout=self.timeout)
        await self._call("NotifyRegistrationStatus", call, self.timeout)
