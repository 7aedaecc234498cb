"""Who has a device whose plugin's IDs do not name it. Only the device files in saved responses tell."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from dpctl.capture import Capture
from dpctl.model.hardware import Physical
from dpctl.model.node import NodeState
from dpctl.model.wording import some
from dpctl.node.live_grants import live_grants
from dpctl.subjects.health.wanted import given_files
from dpctl.subjects.kubelet.sources import checkpoint_entries


class Users(NamedTuple):
    pods: Sequence[str]
    # For `Fault.troubles`: the names of all that a pod could be given and would then have it.
    names: Sequence[str]
    is_offered: bool
    # The names of the device and of its virtual functions.
    devices: Sequence[str]


def users_of_device(
    capture: Capture, state: NodeState, physical: Physical | None, more_files: Collection[str] = ()
) -> Users:
    """With those of its virtual functions. Every ID of a shared resource gives the same adapters."""
    hardware, address = state.hardware, physical.address if physical else None
    family = [
        each
        for each in hardware.physicals.values()
        if each is physical or (address and each.host and each.host.parent == address)
    ]
    files = {*more_files, *(path for each in family if each.host for path in each.host.device_nodes)}
    pods, names = {pod for each in family for pod in each.pods}, [each.name for each in family]
    pods |= {each.pod for each in live_grants(capture) if files & given_files([each])}
    giving = [each for each in checkpoint_entries(capture) if files & given_files([each])]
    for resource in (each for each in state.resources if any(entry.resource == each.name for entry in giving)):
        own = {name for each in giving if each.resource == resource.name for name in each.device_ids}
        unnamed = (each for each in resource.devices if hardware.backing(each) is None)
        is_shared = bool(physical and physical.ports)
        names += [hardware.name_of(each) for each in unnamed if is_shared or each.id in own]
    return Users(
        sorted(pods),
        names,
        bool(pods or giving) or any(each.entries for each in family),
        [each.name for each in family],
    )


def used_by(pods: Sequence[str]) -> str:
    """The end of a sentence, or nothing."""
    return "" if not pods else f"; pod {pods[0]} uses it" if len(pods) == 1 else f"; pods {some(pods)} use it"
