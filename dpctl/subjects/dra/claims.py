"""Who holds each DRA device. The state file has them all; from 1.34 the kubelet's list adds the containers."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from dpctl.capture import Capture
from dpctl.model.api import ApiKind, at, claim_names, label_of
from dpctl.model.devices import Holder
from dpctl.model.pods import Claim, ClaimedDevice
from dpctl.node.holders import PodIndex
from dpctl.subjects.api.sources import api_objects
from dpctl.subjects.kubelet.sources import claim_entries


class ClaimedBy(NamedTuple):
    device: ClaimedDevice
    # NAMESPACE/NAME
    claim: str
    # Its container is empty where nothing tells which of the pod's use the claim.
    holder: Holder
    # Whether that container is sure to get this very device. It may have named another request of the claim.
    is_sure: bool

    @property
    def id(self) -> str:
        return f"{self.device.pool}/{self.device.device}"


def claim_label(claim: Claim) -> str:
    return f"{claim.namespace}/{claim.name}"


def distinct_devices(claim: Claim) -> list[ClaimedDevice]:
    """Each new prepare appends them again."""
    first: dict[object, ClaimedDevice] = {}
    for device in claim.devices:
        first.setdefault(
            (device.driver, device.pool, device.device, device.share_id) if device.device else device, device
        )
    return list(first.values())


def claimed_devices(capture: Capture, pods: PodIndex) -> Iterator[ClaimedBy]:
    """Those of the pods that may be live."""
    listed: dict[str, list[tuple[Holder, Claim]]] = defaultdict(list)
    for pod in pods.listed:
        for container in pod.containers:
            for claim in container.claims:
                listed[claim_label(claim)].append((pods.listed_holder(pod, container.name), claim))
    requested = _requested(capture)
    for entry in claim_entries(capture):
        label, devices = claim_label(entry.claim), _named(entry.claim)
        has_one_request = len({device.requests for device in devices}) == 1
        containers = [holder for holder, _ in listed.pop(label, ())]
        for uid in (uid for uid in entry.pod_uids if pods.identify(uid).active is not False):
            whole_pod = pods.whole_pod(uid)
            in_spec = requested.get((whole_pod.pod_label, label))
            for device in devices:
                if in_spec is not None:
                    names = [name for name, request in in_spec if _serves(device, request)]
                    holders = [pods.holder(uid, name) for name in dict.fromkeys(names)]
                else:
                    holders = [each for each in containers if each.pod_label == whole_pod.pod_label]
                is_sure = bool(holders) and (in_spec is not None or has_one_request)
                yield from (ClaimedBy(device, label, holder, is_sure) for holder in holders or [whole_pod])
    # Where the file cannot be read. The list's CDI names run on from one device to the next.
    for label, own in listed.items():
        yield from (ClaimedBy(each, label, holder, False) for holder, claim in own for each in _named(claim))


def _named(claim: Claim) -> list[ClaimedDevice]:
    """Up to 1.30 there are only CDI names."""
    return [device for device in distinct_devices(claim) if device.driver and device.device]


def _requested(capture: Capture) -> dict[tuple[str, str], list[tuple[str, str | None]]]:
    """By pod and claim, the containers that use it, each with the one request that it names, if any."""
    found: dict[tuple[str, str], list[tuple[str, str | None]]] = {}
    for pod in api_objects(capture).of(ApiKind.PODS) or ():
        containers = [*at(pod, "spec.initContainers", ()), *at(pod, "spec.containers", ())]
        own_names = {each.get("name") for each in at(pod, "spec.resourceClaims", ())}
        for name, claim in claim_names(pod).items():
            uses = [(each.get("name", ""), use) for each in containers for use in at(each, "resources.claims", ())]
            if name in own_names:
                key = label_of(pod), f"{at(pod, 'metadata.namespace')}/{claim}"
                found[key] = [(container, use.get("request")) for container, use in uses if use.get("name") == name]
    return found


def _serves(device: ClaimedDevice, request: str | None) -> bool:
    return not (request and device.requests) or request in (each.partition("/")[0] for each in device.requests)
