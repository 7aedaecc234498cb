"""What live pods were given, by a plugin or through a claim."""

from typing import NamedTuple

from dpctl.capture import Capture
from dpctl.model.allocation import ContainerResponse
from dpctl.node.holders import PodIndex
from dpctl.subjects.dra.claims import claimed_devices
from dpctl.subjects.kubelet.sources import DRA_STATE, KUBELET_VERSION, KUBELET_VIEW, checkpoint_entries, claim_entries
from dpctl.subjects.plugins.sources import SOCKETS

# What `live_grants` goes by.
FOR_GRANTS = (*KUBELET_VIEW, DRA_STATE, KUBELET_VERSION, SOCKETS)


class LiveGrant(NamedTuple):
    pod_uid: str
    # As a finding names it.
    pod: str
    # Empty for a claim's device, where nothing tells which container gets it.
    container: str
    resource: str
    device_ids: tuple[str, ...]
    # A claim's has only CDI names.
    response: ContainerResponse
    # NAMESPACE/NAME
    claim: str | None = None


def live_grants(capture: Capture) -> list[LiveGrant]:
    """Less those of pods that are known to have ended."""
    pods, grants = PodIndex(capture), []
    for entry in checkpoint_entries(capture):
        uid, identity = entry.pod_uid, pods.identify(entry.pod_uid)
        if identity.active is not False:
            ids, response = tuple(entry.device_ids), entry.response or ContainerResponse()
            grants.append(LiveGrant(uid, identity.label(uid), entry.container, entry.resource, ids, response))
    if not claim_entries(capture):
        return grants
    for each in claimed_devices(capture, pods):
        holder, response = each.holder, ContainerResponse(cdi_devices=each.device.cdi_devices)
        container, driver = holder.container if each.is_sure else "", each.device.driver or ""
        grants.append(
            LiveGrant(holder.pod_uid or "", holder.pod_label, container, driver, (each.id,), response, each.claim)
        )
    return grants


def pods_with_grants(capture: Capture) -> set[str]:
    """The UIDs that the kubelet's files name, whether or not those pods have ended."""
    claiming = (uid for entry in claim_entries(capture) for uid in entry.pod_uids)
    return {*(entry.pod_uid for entry in checkpoint_entries(capture)), *claiming}
