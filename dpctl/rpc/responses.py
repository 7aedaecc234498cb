"""The replies that are also read apart from a call: a container's Allocate response, and their redaction."""

from collections.abc import Callable

from dpctl.model.allocation import ContainerResponse, DeviceNode, Mount
from dpctl.proto.v1beta1 import ContainerAllocateResponse
from dpctl.rpc.codec import decode


def container_response(message: ContainerAllocateResponse) -> ContainerResponse:
    return ContainerResponse(
        envs=tuple(sorted(message.envs.items())),
        mounts=tuple(Mount(m.container_path, m.host_path, m.read_only) for m in message.mounts),
        devices=tuple(DeviceNode(d.container_path, d.host_path, d.permissions) for d in message.devices),
        annotations=tuple(sorted(message.annotations.items())),
        cdi_devices=tuple(device.name for device in message.cdi_devices),
    )


def decode_container_response(data: bytes) -> ContainerResponse:
    """Raises ValueError."""
    return container_response(decode(data, ContainerAllocateResponse))


def with_values_replaced(response: bytes, replace: Callable[[str, str], str]) -> bytes:
    """Those of variables, and of annotations that name no CDI devices. Raises ValueError."""
    message = decode(response, ContainerAllocateResponse)
    message.envs = {key: replace(key, own) for key, own in message.envs.items()}
    message.annotations = {
        key: own if key.startswith("cdi.k8s.io/") else replace(key, own) for key, own in message.annotations.items()
    }
    return bytes(message)


def with_names_replaced(pod_list: bytes, replace: Callable[[str, str], str]) -> bytes:
    """`replace` is given "namespace", "pod" or "claim", and the name."""
    from dpctl.proto.v1 import ListPodResourcesResponse

    message = decode(pod_list, ListPodResourcesResponse)
    for pod in message.pod_resources:
        pod.namespace, pod.name = replace("namespace", pod.namespace), replace("pod", pod.name)
        for claim in (claim for container in pod.containers for claim in container.dynamic_resources):
            claim.claim_namespace = replace("namespace", claim.claim_namespace)
            claim.claim_name = replace("claim", claim.claim_name)
    return bytes(message)
