"""A container's Allocate response, from the wire or from the checkpoint."""

from functools import lru_cache

from dpctl.model.allocation import ContainerResponse, DeviceNode, Mount
from dpctl.proto.v1beta1 import ContainerAllocateResponse
from dpctl.rpc.codec import decode

# Fields 1 to 5, each with a length.
_TAGS = frozenset(number << 3 | 2 for number in range(1, 6))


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
    parts = [_part(piece) for piece in pieces_of(data)]
    if len(parts) == 1:
        return parts[0]
    return ContainerResponse(
        tuple(sorted({key: value for part in parts for key, value in part.envs}.items())),
        tuple([mount for part in parts for mount in part.mounts]),
        tuple([device for part in parts for device in part.devices]),
        tuple(sorted({key: value for part in parts for key, value in part.annotations}.items())),
        tuple([name for part in parts for name in part.cdi_devices]),
    )


def pieces_of(data: bytes) -> list[bytes]:
    """Its short fields one by one, and then whatever is left.

    The responses in a checkpoint mostly repeat the same mounts and device nodes, so work on a piece is worth keeping.
    """
    pieces, at, end = [], 0, len(data)
    while at + 1 < end and data[at] in _TAGS and data[at + 1] < 0x80:
        pieces.append(data[at : (at := at + 2 + data[at + 1])])
    return [*pieces, data[at:]] if at < end else pieces


@lru_cache(1024)
def _part(piece: bytes) -> ContainerResponse:
    return container_response(decode(piece, ContainerAllocateResponse))
