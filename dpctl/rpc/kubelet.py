"""The client for the kubelet's pod-resources socket."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TypeVar

from grpclib.client import UnaryUnaryMethod

from dpctl.errors import CallFailed
from dpctl.model.devices import Numa
from dpctl.model.pods import Allocatable, Claim, ClaimedDevice, Container, KubeletDevice, MemoryBlock, Pod
from dpctl.proto import v1 as api
from dpctl.rpc.codec import decode, decode_in_parts
from dpctl.rpc.connection import Connection, wire_timeout

_T = TypeVar("_T")

# The kubelet's rate limit is shared with the node's other clients, and rejects rather than queues.
_RETRY_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8)


class KubeletClient(Connection):
    """Reads <kubelet root>/pod-resources/kubelet.sock. Nothing here changes the node."""

    # Set once the kubelet has turned out to be older than 1.20.
    only_v1alpha1 = False

    async def list_pods(self) -> tuple[Pod, ...]:
        """Every pod that the kubelet knows; before 1.34, finished ones too."""
        if not self.only_v1alpha1:
            try:
                stub = api.PodResourcesListerStub(self._channel, timeout=wire_timeout(self.timeout))
                return _pods(await self._call_politely("List", stub.list))
            except CallFailed as error:
                if error.status != "UNIMPLEMENTED":
                    raise
        from dpctl.proto.v1alpha1 import PodResourcesListerStub

        reply = await self._call_politely(
            "List", PodResourcesListerStub(self._channel, timeout=wire_timeout(self.timeout)).list
        )
        self.only_v1alpha1 = True
        return _pods(reply)

    async def allocatable(self) -> Allocatable | None:
        """None if this kubelet does not serve the call, as by default before 1.23."""
        route = "/v1.PodResourcesLister/GetAllocatableResources"
        method = UnaryUnaryMethod(self._channel, route, api.AllocatableResourcesRequest, bytes)

        async def call() -> Allocatable:
            request = api.AllocatableResourcesRequest()
            return decode_allocatable(await method(request, timeout=wire_timeout(self.timeout)))

        try:
            return await self._call_politely("GetAllocatableResources", call)
        except CallFailed as error:
            if error.status == "UNIMPLEMENTED" or error.details.endswith("disabled"):
                return None
            raise

    async def _call_politely(self, method: str, call: Callable[[], Awaitable[_T]]) -> _T:
        pauses = iter(_RETRY_PAUSES)
        while True:
            try:
                return await self._call(method, call(), self.timeout)
            except CallFailed as error:
                if not is_rate_limit(error):
                    raise
                if (pause := next(pauses, None)) is None:
                    error.next_step = "Another client is using up the kubelet's rate limit; try again."
                    raise
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))


def is_rate_limit(error: Exception | None) -> bool:
    """A message that is too large has the same status, so the text counts too."""
    return isinstance(error, CallFailed) and error.status == "RESOURCE_EXHAUSTED" and "rate limit" in error.details


def decode_pods(data: bytes) -> tuple[Pod, ...]:
    return _pods(decode(data, api.ListPodResourcesResponse))


def decode_allocatable(data: bytes) -> Allocatable:
    cpus: list[int] = []
    memory: list[api.ContainerMemory] = []

    def groups() -> Iterator[api.ContainerDevices]:
        for part in decode_in_parts(data, api.AllocatableResourcesResponse):
            cpus.extend(part.cpu_ids)
            memory.extend(part.memory)
            yield from part.devices

    devices = _devices(groups())
    return Allocatable(devices, tuple(sorted(cpus)), _memory(memory))


def _pods(reply: api.ListPodResourcesResponse) -> tuple[Pod, ...]:
    return tuple(sorted(map(_pod, reply.pod_resources), key=lambda pod: (pod.namespace, pod.name)))


def _pod(pod: api.PodResources) -> Pod:
    containers = tuple(map(_container, pod.containers))
    return Pod(pod.namespace, pod.name, containers, tuple(sorted(pod.cpu_ids)), _memory(pod.memory))


def _container(container: api.ContainerResources) -> Container:
    return Container(
        container.name,
        _devices(container.devices),
        tuple(sorted(container.cpu_ids)),
        _memory(container.memory),
        tuple(map(_claim, container.dynamic_resources)),
    )


def _devices(groups: Iterable[api.ContainerDevices]) -> tuple[KubeletDevice, ...]:
    """The kubelet repeats a device for each of its NUMA nodes; this gives each once."""
    by_resource: dict[str, dict[str, Numa]] = defaultdict(dict)
    for group in groups:
        nodes = by_resource[group.resource_name]
        for device_id in group.device_ids:
            known = nodes.setdefault(device_id, None)
            if group.topology is not None:
                nodes[device_id] = tuple(sorted({*(known or ()), *(node.id for node in group.topology.nodes)}))
    return tuple(
        KubeletDevice(resource, device_id, nodes[device_id])
        for resource, nodes in sorted(by_resource.items())
        for device_id in sorted(nodes)
    )


def _memory(blocks: Iterable[api.ContainerMemory]) -> tuple[MemoryBlock, ...]:
    found = (
        MemoryBlock(b.memory_type, b.size, tuple(sorted(n.id for n in b.topology.nodes)) if b.topology else ())
        for b in blocks
    )
    return tuple(sorted(found, key=lambda block: (block.numa, block.type)))


def _claim(claim: api.DynamicResource) -> Claim:
    devices = tuple(
        ClaimedDevice(
            device.driver_name or None,
            device.pool_name or None,
            device.device_name or None,
            device.share_id,
            tuple(cdi.name for cdi in device.cdi_devices),
        )
        for device in claim.claim_resources
    )
    return Claim(claim.claim_namespace, claim.claim_name, claim.class_name or None, devices)
