import asyncio
import contextlib
import os
import signal
from dataclasses import replace
from typing import Annotated

import typer

from dpctl.cli.notes import caveats_of, folded, say, troubles_of
from dpctl.cli.options import Invocation, ResourceArgument, for_any_node, seconds
from dpctl.cli.outcome import Exit
from dpctl.cli.running import run_long
from dpctl.errors import DpctlError, require_linux
from dpctl.render.output import Format, Output, note
from dpctl.settings import Settings

# In seconds. Every such pod has a deadline.
_LONGEST_IN_A_DEBUG_POD = 24 * 3600


@for_any_node
def watch(
    invocation: Invocation,
    resource: ResourceArgument = None,
    duration: Annotated[
        float | None, typer.Option("--for", metavar="TIME", parser=seconds, help="End after this long, such as 30s.")
    ] = None,
    watch_only: Annotated[
        bool, typer.Option("--watch-only", help="Only the changes, without the opening state.")
    ] = False,
) -> None:
    """Follow health, faults, holders, plugins and the kubelet.

    A terminal gets a live table, which q quits; a pipe gets one line per event. It carries on through restarts
    of plugins and of the kubelet. --api adds the Node's capacity, and DRA's slices and claims.

    \b
    Examples:
      dpctl watch nvidia.com/gpu
      dpctl watch --node gpu7
      dpctl watch -o json --for 10m > events.jsonl
    """
    if invocation.remote:
        from dpctl.cli.relay import relay

        invocation = replace(
            invocation, remote=invocation.remote._replace(runs_for=duration or _LONGEST_IN_A_DEBUG_POD)
        )
        relay(
            invocation,
            ["watch", *([f"--for={duration:f}"] if duration else []), *(["--watch-only"] if watch_only else [])],
            resource,
        )
    require_linux("watching this machine")
    run_long()
    with invocation.node(lively=True) as settings:
        raise typer.Exit(asyncio.run(_follow(settings, resource, duration, invocation.output, watch_only=watch_only)))


async def _follow(
    settings: Settings, resource: str | None, duration: float | None, output: Output, *, watch_only: bool
) -> Exit:
    from dpctl.actions.watch.watch import watch_node
    from dpctl.cli.keys import quitting_on_q

    loop, last, interrupted = asyncio.get_running_loop(), None, asyncio.Event()
    deadline = None if duration is None else loop.time() + duration
    with contextlib.suppress(TimeoutError), contextlib.ExitStack() as keyboard:
        async with (
            asyncio.timeout(None) as limit,
            contextlib.aclosing(watch_node(settings, resource=resource)) as updates,
        ):

            def end() -> None:
                if not limit.expired():
                    limit.reschedule(loop.time())

            def interrupt() -> None:
                interrupted.set()
                end()

            # So that a terminal gets its cursor back.
            loop.add_signal_handler(signal.SIGTERM, end)
            loop.add_signal_handler(signal.SIGINT, interrupt)
            # However short --for is, the opening state is shown; every call in it has its own deadline.
            last = await anext(updates)
            say(folded(caveats_of(last.state, last.state.resources, with_usual=False)))
            say(folded(list(troubles_of(last.state, last.state.resources))))
            if resource and not last.state.resources:
                waiting = f"this node has no resource {resource} yet; waiting for it."
                nearest = await _nearest_resource(settings, resource)
                note(f"{waiting} Did you mean {nearest}?" if nearest else waiting)
            has_keys = keyboard.enter_context(quitting_on_q(end))
            is_a_table = output.format in (Format.TABLE, Format.WIDE) and not watch_only
            if output.width and is_a_table and os.environ.get("TERM") != "dumb":
                from dpctl.render.live import live_table

                display = live_table(output, has_keys=has_keys)
            else:
                from dpctl.render.event_stream import event_stream

                display = event_stream(output.format, end)
            async with display as show:
                if not watch_only:
                    await show(last)
                if limit.when() is None:
                    limit.reschedule(deadline)
                async for last in updates:
                    await show(last)
    if interrupted.is_set():
        return Exit.INTERRUPTED
    return Exit.UNANSWERED if last and last.incomplete else Exit.DONE


async def _nearest_resource(settings: Settings, wanted: str) -> str | None:
    """A watch shows only the wanted resource, so the others' names take a read of their own, without any stream."""
    from dpctl.actions.read import read_node
    from dpctl.node.require import nearest_resource

    try:
        state = await read_node(replace(settings, direct=False, socket=None, force=False))
    except DpctlError:
        return None
    return nearest_resource(wanted, [each.name for each in state.resources if each.name])
