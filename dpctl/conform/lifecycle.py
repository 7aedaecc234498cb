"""The checks of what a plugin does as clients, kubelets and signals come and go."""

import asyncio
import contextlib
import time
from collections.abc import Mapping

from dpctl.conform.connection import PluginConnection, Stream, soon
from dpctl.conform.greeting import registered_twice
from dpctl.conform.outcome import LOST, NO_LIST, Outcome, failed, passed, skipped, warned
from dpctl.conform.rig import SETTLING, Rig
from dpctl.model.wording import some

Links = Mapping[str | None, PluginConnection]
Outcomes = dict[str | None, Outcome]
_WATCH = "Watch for kubelet.sock being made anew; then serve a new socket and register again."
_PER_STREAM = "Give each stream its own copy of the updates, and end just that handler when its client leaves."


async def check_second_stream(rig: Rig, link: PluginConnection) -> Outcome:
    if link.devices is None:
        return NO_LIST
    had_stream = bool(link.stream and link.stream.is_open)
    async with link.second_stream() as second:
        listed, error = second.devices is not None, second.error
    await asyncio.sleep(SETTLING)
    if trouble := await rig.trouble(link, had_stream=had_stream):
        rig.dies_with_streams = True
        return failed(
            f"after a second stream closed, {trouble}",
            f"Any tool that lists its devices takes it down. {LOST}",
            _PER_STREAM,
        )
    if not listed:
        seen = f"a second stream got no list{f': {error.cause}' if error else ''}"
        return warned(seen, "It is not affected, but no other client can list the devices.", _PER_STREAM)
    return passed("it serves one, and survives its closing")


async def check_health_update(rig: Rig, links: Links, trigger: str | None) -> Outcomes:
    if trigger is None:
        return dict.fromkeys(links, skipped("it needs --trigger, a command that breaks a device"))
    async with contextlib.AsyncExitStack() as stack:
        streams: dict[str | None, list[Stream]] = {}
        for resource, link in links.items():
            if link.stream and link.stream.is_open and link.devices is not None:
                streams[resource] = [link.stream, *([] if rig.dies_with_streams else await _another(link, stack, rig))]
        outcomes: Outcomes = dict.fromkeys(links, skipped("it keeps no stream open"))
        if not streams:
            return outcomes
        before = {stream: stream.health for own in streams.values() for stream in own}

        def told(resource: str | None) -> int:
            return sum(stream.health != before[stream] for stream in streams[resource])

        command = rig.new_command(["/bin/sh", "-c", trigger])
        await command.start()
        stack.push_async_callback(command.stop)
        await soon(lambda: command.ending, rig.wait)
        if command.ending and not command.succeeded:
            seen = ": ".join([f"the trigger {command.ending}", *command.log[-1:]])
            return outcomes | dict.fromkeys(
                streams, failed(seen, "Nothing; no device was broken.", "Correct --trigger.")
            )
        await soon(lambda: any(map(told, streams)) or rig.ending, rig.wait)
        await soon(lambda: all(told(each) in (0, len(own)) for each, own in streams.items()) or rig.ending, rig.timeout)
        await asyncio.sleep(SETTLING)
        if command.ending is None and not any(map(told, streams)):
            seen = f"the trigger still ran after {2 * rig.wait:g}s, and no device had changed"
            return outcomes | dict.fromkeys(
                streams, failed(seen, "Nothing; no device was broken.", "Correct --trigger.")
            )
        for resource, own in streams.items():
            heard = [stream.health != before[stream] for stream in own]
            outcomes[resource] = _judge_update(rig, heard, any(map(told, streams)))
        return outcomes


async def _another(link: PluginConnection, stack: contextlib.AsyncExitStack, rig: Rig) -> list[Stream]:
    """A second stream, once it has caught up with the first, if the plugin serves one."""
    second = await stack.enter_async_context(link.second_stream())
    if second.devices is None or not second.is_open:
        return []
    await soon(lambda: link.stream and link.stream.health == second.health, rig.timeout)
    return [second]


def _judge_update(rig: Rig, heard: list[bool], anyone_told: bool) -> Outcome:
    """`heard` says of each stream whether the change reached it. The kubelet's is the first."""
    if rig.ending:
        return failed(
            f"after the trigger, the plugin {rig.ending}", LOST, "Report the device as Unhealthy, and carry on."
        )
    if all(heard):
        return passed(f"the change reached {'both streams' if len(heard) > 1 else 'the one stream that it serves'}")
    if heard[0]:
        effect = "It learned of this fault. If streams take turns, another client can make it miss a later one."
        return warned("the change reached the kubelet's stream, but not a second one", effect, _PER_STREAM)
    if any(heard):
        effect = "Once any other client has listed the devices, it misses faults, and gives pods broken devices."
        return failed("the change reached a second stream, but not the kubelet's", effect, _PER_STREAM)
    if anyone_told:
        return skipped("the trigger changed another resource")
    seen = f"no stream was told of a change within {rig.wait:g}s of the trigger"
    fix = "Send the whole list again on every change. If it checks health seldom, raise --wait."
    return failed(seen, "It goes on giving pods the broken device.", fix)


async def check_reregisters(rig: Rig, links: Links) -> Outcomes:
    outcomes: Outcomes = {None: skipped("it never registered")} if None in links else {}
    expected = {resource: _ids(link) for resource, link in links.items() if resource is not None}
    if not expected:
        return outcomes
    restarted = None
    for ordinal in ("first", "second"):
        awaited = [resource for resource in expected if resource not in outcomes]
        await rig.restart_kubelet()
        await rig.registered(awaited)
        if rig.links.keys() >= set(awaited):
            await asyncio.sleep(SETTLING)  # a second registration comes just after the first
        await soon(lambda: not rig.registering, float("inf"))
        if rig.ending:  # as the container runtime would
            restarted = rig.ending
            await rig.restart_plugin()
            await rig.registered(awaited)
        for resource in awaited:
            problem = await _return_problem(rig, resource, expected[resource], ordinal)
            if problem := problem or registered_twice(rig, resource):
                outcomes[resource] = problem
        if expected.keys() <= outcomes.keys():
            break
    fine = passed("after both restarts, with the same IDs")
    if restarted and not rig.dies_with_streams:
        effect = "The resource is away until the plugin's container is restarted, after a back-off that grows."
        fine = warned(
            f"it {restarted} when the kubelet restarted, and came back only by being started again", effect, _WATCH
        )
    return dict.fromkeys(expected, fine) | outcomes


async def _return_problem(rig: Rig, resource: str, expected: frozenset[str] | None, ordinal: str) -> Outcome | None:
    if (link := rig.links.get(resource)) is None or link.stream is None:
        if unserved := rig.unserved.get(resource):
            seen = f"after the {ordinal} kubelet restart it registered, but nothing served {unserved.socket.name}"
            effect = "It removes the plugins' sockets when it starts, fails to dial, and the resource stays at 0."
            return failed(seen, effect, "Serve a new socket before registering again.")
        seen = f"it did not register within {rig.wait:g}s of the {ordinal} kubelet restart"
        fix = f"{_WATCH} If it is only slow, raise --wait."
        return failed(seen, "It never dials a plugin by itself, so the resource stays at 0.", fix)
    await link.stream.first_list()
    # The list may come in parts.
    if expected is None or await soon(lambda: _ids(link) == expected, rig.timeout):
        return None
    if (now := _ids(link)) is None:
        seen = f"after the {ordinal} kubelet restart it registered, but sent no list"
        return failed(seen, "The resource stays at 0.", "Send the whole list at the start of every stream.")
    changes = [
        f"{word} {some(sorted(ids))}" for word, ids in (("lost", expected - now), ("gained", now - expected)) if ids
    ]
    effect = "It takes the new IDs as free while running pods hold the old ones, and hands the devices out twice."
    return failed(
        f"after the {ordinal} kubelet restart its list {' and '.join(changes)}", effect, "Derive IDs from the hardware."
    )


def _ids(link: PluginConnection) -> frozenset[str] | None:
    return None if link.devices is None else frozenset(device.id for device in link.devices)


async def check_shutdown(rig: Rig, links: Links) -> Outcomes:
    if (command := rig.command) is None:
        return dict.fromkeys(links, skipped("dpctl did not start it"))
    began = time.monotonic()
    command.terminate()
    if not await soon(command.all_ended.is_set, rig.timeout):
        seen = f"{'a child of it' if command.ending else 'it'} still ran {rig.timeout:g}s after SIGTERM"
        effect = "It kills the plugin when the grace period ends, which slows every update."
        return dict.fromkeys(
            links, warned(seen, effect, "Handle SIGTERM, and do not wait for the kubelet's stream to end.")
        )
    if not command.ended_quietly:
        effect = "It only notes the status; but what the plugin had yet to clean up stays."
        return dict.fromkeys(links, warned(f"on SIGTERM it {command.ending}", effect, "See its log, and exit with 0."))
    outcomes = {}
    for resource, link in links.items():
        outcomes[resource] = passed(f"it exited after {time.monotonic() - began:.1f}s, and removed its socket")
        if left := [socket.name for socket in {link.socket, link.watched or link.socket} if socket.exists()]:
            effect = (
                "It keeps dialling the dead socket."
                if link.watched
                else "It leaves the dead socket there until it restarts."
            )
            outcomes[resource] = warned(
                f"it {command.ending}, and left {some(sorted(left))}", effect, "Remove it on SIGTERM."
            )
    return outcomes
