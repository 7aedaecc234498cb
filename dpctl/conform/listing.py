"""The checks of a plugin's device list."""

import time
from collections import Counter

from dpctl.conform.connection import PluginConnection, soon
from dpctl.conform.outcome import GONE, LOST, NO_LIST, Outcome, failed, passed, warned
from dpctl.conform.rig import SETTLING, Rig
from dpctl.errors import KUBELET_MESSAGE_LIMIT, LimitExceeded, Unresponsive
from dpctl.model.devices import Health
from dpctl.model.wording import plural, some

# A handler that returns after its first list has done so by then.
_HOLD = 1.0


async def hold(link: PluginConnection) -> None:
    """Waits for the first list, and then to see whether the stream stays open."""
    if (stream := link.stream) and await stream.first_list() is not None:
        await soon(lambda: not stream.is_open, stream.opened + stream.delay + _HOLD - time.monotonic())
        link.keeps_stream = stream.is_open


async def check_first_list(rig: Rig, link: PluginConnection) -> Outcome:
    stream = link.stream
    assert stream is not None
    if not link.keeps_stream and rig.command and await soon(lambda: rig.ending, SETTLING):
        sibling_to_blame = link.devices is not None and any(each.devices is None for each in rig.links.values())
        if rig.first[link.resource].refusal or sibling_to_blame:
            return GONE
        if stream.devices is None:
            return failed(
                f"when asked for its list, the plugin {rig.ending}", "The resource stays at 0.", "See its log."
            )
        return failed(f"after its first list, the plugin {rig.ending}", LOST, "See its log.")
    if stream.largest > KUBELET_MESSAGE_LIMIT or isinstance(stream.error, LimitExceeded):
        seen = (
            stream.error.cause
            if stream.error
            else f"its list of {len(stream.devices or ()):,} devices takes {stream.largest:,} bytes"
        )
        effect = "It takes 4 MiB: it logs 'received message larger than max', and the resource stays at 0."
        return failed(seen, effect, "Advertise fewer, larger units.")
    if stream.devices is None:
        seen = stream.error.cause if stream.error else "it ended ListAndWatch without a list"
        fix = "Send the whole list at the start of every stream."
        if isinstance(stream.error, Unresponsive):
            fix += " If it is only slow, raise --timeout."
        return failed(seen, "The resource stays at 0 until a list comes.", fix)
    if not link.keeps_stream:
        seen = f"its stream ended after the first list{f': {stream.error.cause}' if stream.error else ''}"
        return failed(seen, f"It never reopens a stream. {LOST}", "Stay in ListAndWatch until the client leaves.")
    return passed(f"{plural(len(stream.devices), 'device')} after {stream.delay:.2f}s, and the stream stays open")


async def check_devices(link: PluginConnection) -> Outcome:
    if (devices := link.devices) is None:
        return NO_LIST
    faults = []
    if twice := [repr(id_) for id_, count in Counter(device.id for device in devices).items() if count > 1 and id_]:
        faults.append(
            (
                f"it lists {some(twice)} more than once",
                "It counts a repeated ID as one device.",
                "Make every ID unique.",
            )
        )
    if any(not device.id for device in devices):
        effect = "It takes the empty ID like any other, and passes it to Allocate."
        faults.append(("a device has an empty ID", effect, "Give each device a stable ID."))
    if odd := [repr(d.health[:40]) for d in devices if d.health not in (Health.HEALTHY, Health.UNHEALTHY)]:
        effect = "It takes anything but 'Healthy' as unhealthy, without a word."
        faults.append((f"it gives the health {some(odd)}", effect, "Send exactly 'Healthy' or 'Unhealthy'."))
    if faults:
        seen, effects, fixes = zip(*faults, strict=True)
        return failed("; ".join(seen), " ".join(effects), " ".join(fixes))
    if not (healthy := sum(device.health == Health.HEALTHY for device in devices)):
        return warned("it lists no healthy device", "No pod can use the resource.", "Test it where its hardware is.")
    return passed(f"{plural(len(devices), 'unique ID')}, {healthy} healthy")


async def check_topology(link: PluginConnection) -> Outcome:
    if (devices := link.devices) is None:
        return NO_LIST
    fix = "Leave the topology out where the node is unknown."
    rejects = "restricted and single-numa-node reject their pods with TopologyAffinityError"
    if negative := [device.id for device in devices if min(device.numa or (0,)) < 0]:
        return warned(f"a negative NUMA node for {some(negative)}", f"They match no node, so {rejects}.", fix)
    if empty := [device.id for device in devices if device.numa == ()]:
        effect = f"It leaves them out of GetAllocatableResources, and up to 1.25 {rejects}."
        return warned(f"a topology with no nodes for {some(empty)}", effect, fix)
    placed = sum(bool(device.numa) for device in devices)
    return passed(f"NUMA nodes for {placed} of {plural(len(devices), 'device')}" if placed else "none is sent")
