"""Whether a call may be made. The clients ask here, so the library and the commands obey the same rules."""

import posixpath
from collections.abc import Iterable, Sequence
from enum import StrEnum

from dpctl.errors import Refused
from dpctl.model.devices import Device, Health, Holder
from dpctl.model.frozen import frozen
from dpctl.safety.recognise import Evidence, recognise
from dpctl.vendors.vendor import Risk


@frozen
class CallContext:
    """What the caller knows of a plugin, for the safety rules. Left out, they go by the socket alone."""

    resource: str | None = None
    device_ids: Sequence[str] = ()
    beside_kubelet: bool | None = None
    force: bool = False
    # `resource` and `device_ids` are only the worst that the socket might serve.
    assumed: bool = False


class Call(StrEnum):
    STREAM = "ListAndWatch"
    ALLOCATE = "Allocate"


@frozen
class CallVerdict:
    risk: Risk
    family: str | None = None
    harm: str = ""
    assumed: bool = False


def judge(call: Call, evidence: Evidence) -> CallVerdict:
    """What the call would do. In doubt between families, the worst of them counts."""
    matches = recognise(evidence)
    effects = [(m, m.family.stream if call is Call.STREAM else m.family.allocate) for m in matches]
    if not effects:
        return CallVerdict(Risk.UNKNOWN)
    match, effect = max(effects, key=lambda pair: pair[1].risk)
    if effect.risk is Risk.HARMLESS and not match.convincing:
        return CallVerdict(Risk.UNKNOWN)
    return CallVerdict(effect.risk, match.family.name, effect.harm, evidence.assumed)


def permit(call: Call, evidence: Evidence, *, force: bool, beside_kubelet: bool) -> str | None:
    """Raises Refused, or returns the warning that goes with the call, if any."""
    verdict = judge(call, evidence)
    socket = posixpath.basename(evidence.socket)
    action = "a stream" if call is Call.STREAM else "a trial Allocate"
    if verdict.risk is Risk.HARMFUL:
        who = f"might serve {evidence.resource} and so be" if evidence.assumed else "looks like"
        danger = f"{socket} {who} the {verdict.family} plugin: {action} would {verdict.harm}"
        if force:
            return f"forced, although {danger}"
        raise Refused(f"refused, as {danger}", _instead(call, beside_kubelet))
    if verdict.risk is Risk.UNKNOWN and beside_kubelet:
        if call is Call.STREAM:
            worry = "can hide later faults from the kubelet; to undo it, restart the plugin's pod afterwards"
        else:
            worry = "may change its state"
        return f"{socket} is not a plugin known to be safe: {action} {worry}"
    return None


def require_unused(devices: Iterable[Device], *, beside_kubelet: bool) -> None:
    """Raises Refused unless every device is healthy and nobody holds it."""
    for device in devices:
        if device.holders:
            objection = f"it is held by {_describe(device.holders[0])}"
        elif device.health is not Health.HEALTHY:
            objection = f"its health is {device.health}"
        elif device.holders is None and beside_kubelet:
            objection = "nothing tells whether a pod holds it"
        else:
            continue
        raise Refused(
            f"refused to allocate {device.id}: {objection}",
            "See `dpctl list --free`. Only `allocate RESOURCE --id ID --force` sends such a device.",
        )


def _describe(holder: Holder) -> str:
    return f"pod {holder.namespace}/{holder.pod}" if holder.pod else f"the pod with UID {holder.pod_uid}"


def _instead(call: Call, beside_kubelet: bool) -> str:
    if call is Call.ALLOCATE:
        return "Use --no-call to see the pick, or `dpctl checkpoint inspect -o wide` for what real pods got."
    if beside_kubelet:
        return "Without --direct and --socket, `dpctl list` shows the kubelet's view, which is safe."
    return "If no kubelet relies on this plugin, name it with --socket and add --force."
