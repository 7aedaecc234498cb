"""From the names that `describe device` takes to a resource's IDs."""

import contextlib
from collections.abc import Sequence

from dpctl.errors import InvalidRequest, NotFound, Refused
from dpctl.model.devices import Resource
from dpctl.model.node import NodeState
from dpctl.node.find_device import find_device


def resource_of(state: NodeState, name: str) -> str:
    exact = dict.fromkeys(each.resource for each in state.devices if each.id == name and each.resource)
    resources = list(exact) or find_device(state, name.partition(",")[0]).resources
    if len(resources) > 1:
        raise InvalidRequest(f"{name} is offered as {' and '.join(resources)}", "Give one of those as the RESOURCE.")
    if not resources:
        raise NotFound(f"no plugin offers the device {name}", f"`dpctl describe device {name}` says why.")
    return resources[0]


def ids_for(state: NodeState, resource: Resource, given: Sequence[str], *, force: bool) -> list[str]:
    """A shared or divided device stands for its first ID that is free. With `force`, an unknown name is an ID."""
    known, ids = dict.fromkeys(device.id for device in resource.devices), list[str]()
    for name in (part for text in given for part in ([text] if text in known else text.split(","))):
        own = name if name in known else name.removeprefix(f"{resource.label}/")
        if own not in known and "…" in own:  # as a narrow terminal shows it, maybe with a replica's number
            start, _, end = own.partition("…")
            fitting = [each for each in known if each.startswith(start) and each.endswith(end)]
            if fitting[1:] and (end or force):
                raise InvalidRequest(f"{own} could mean {fitting[0]} or {fitting[1]}", "Give the whole ID.")
            own = fitting[0] if len(fitting) == 1 else own
        # With `force`, a name might be that of a hidden ID, unless it can only be the host's name for the device.
        is_the_hosts = own.startswith("/dev/") or (own.isdecimal() and not any(map(str.isdecimal, known)))
        if own not in known and not force:
            own = _id_of(state, resource, name, ids) or own
        elif own not in known and is_the_hosts:
            with contextlib.suppress(Refused):
                own = _id_of(state, resource, name, ids) or own
        ids.append(own)
    return ids


def _id_of(state: NodeState, resource: Resource, name: str, taken: Sequence[str]) -> str | None:
    try:
        device = find_device(state, name)
    except NotFound:
        return None
    own = [each for each in device.entries if each.resource == resource.name]
    if not own and device.resources:
        raise Refused(
            f"{device.label} is offered as {device.resources[0]}, not {resource.label}", "Give that resource."
        )
    if not own:
        cause = f"refused to allocate {device.label}, which {resource.label} does not offer now"
        raise Refused(cause, f"`dpctl describe device {device.address or name}` says why.")
    return min(own, key=lambda each: (each.id in taken, not each.available)).id
