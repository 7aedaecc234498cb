"""Shared devices: one is as sick as its worst replica, and sharing can be turned on or off under a running job."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dpctl.model.devices import Device, Health, Resource
from dpctl.vendors.vendor import IdShape


class Share(NamedTuple):
    """The IDs of one resource that name one unit, in their natural order."""

    resource: Resource
    unit: str
    is_replica: bool
    devices: list[Device]


def outdated_ids(shares: Sequence[Share]) -> list[Device]:
    """The held IDs of a device that is now offered, and healthy, in the other way: whole, or as replicas."""
    if len({share.is_replica for share in shares}) < 2:
        return []
    offered = {(s.unit, s.is_replica) for s in shares if any(d.health is Health.HEALTHY for d in s.devices)}
    return [
        device
        for share in shares
        if (share.unit, not share.is_replica) in offered and (share.unit, share.is_replica) not in offered
        for device in share.devices
        if device.holders
    ]


def failed_units(shares: Sequence[Share], shapes: Mapping[str, IdShape], outdated: Sequence[Device]) -> dict[str, str]:
    """By unit, the sign of its failure."""
    failed, excused = {}, {(device.resource, device.id) for device in outdated}
    comparable: dict[str, list[Share]] = {}
    for share in shares:
        if not share.is_replica or (share.resource.name, share.devices[0].id) in excused:
            continue
        if sick := [device.id for device in share.devices if device.health is Health.UNHEALTHY]:
            failed[share.unit] = f"its replica {sick[0].removeprefix(share.unit)} is unhealthy"
        if share.resource.connected and shapes[share.unit].marks_one_replica:
            comparable.setdefault(share.resource.label, []).append(share)
    gaps = {unit: sign for alike in comparable.values() for unit, sign in _with_replicas_missing(alike)}
    return gaps | failed


def _with_replicas_missing(shares: Sequence[Share]) -> Iterator[tuple[str, str]]:
    """The kubelet hides an idle replica that is unhealthy, which leaves a gap in the numbers."""
    # By unit, how many replicas its highest number implies.
    implied = {share.unit: _number(share.devices[-1].id) + 1 for share in shares}
    usual, agreeing = Counter(implied.values()).most_common(1)[0]
    # A missing last replica leaves no gap. It shows only if two or more other GPUs all have one more.
    all_others_agree = agreeing >= 2 and agreeing == len(implied) - 1
    for share in shares:
        expected = implied[share.unit]
        if all_others_agree and usual == expected + 1:
            expected = usual
        if len(share.devices) < expected:
            yield share.unit, f"the kubelet counts only {len(share.devices)} of its {expected} replicas"


def _number(replica_id: str) -> int:
    digits = replica_id[len(replica_id.rstrip("0123456789")) :]
    return int(digits) if len(digits) < 9 else 0
