"""Rewrites encoded messages for a redacted snapshot. Fields that dpctl does not know are dropped with them."""

from collections.abc import Callable

from dpctl.proto.v1 import ListPodResourcesResponse
from dpctl.proto.v1beta1 import ContainerAllocateResponse
from dpctl.rpc.codec import decode


def with_values_replaced(response: bytes, value: str) -> bytes:
    """Every env value, and every annotation's but those that name CDI devices. Raises ValueError."""
    message = decode(response, ContainerAllocateResponse)
    message.envs = dict.fromkeys(message.envs, value)
    message.annotations = {
        key: own if key.startswith("cdi.k8s.io/") else value for key, own in message.annotations.items()
    }
    return bytes(message)


def with_names_replaced(pod_list: bytes, replace: Callable[[str, str], str]) -> bytes:
    """`replace` is given "namespace", "pod" or "claim", and the name."""
    message = decode(pod_list, ListPodResourcesResponse)
    for pod in message.pod_resources:
        pod.namespace, pod.name = replace("namespace", pod.namespace), replace("pod", pod.name)
        for claim in (claim for container in pod.containers for claim in container.dynamic_resources):
            claim.claim_namespace = replace("namespace", claim.claim_namespace)
            claim.claim_name = replace("claim", claim.claim_name)
    return bytes(message)
