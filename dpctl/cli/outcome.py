"""How a command ends."""

import asyncio
import gc
from collections.abc import Coroutine, Iterable, Sequence
from enum import IntEnum
from typing import Any, TypeVar

import typer

from dpctl.errors import DpctlError
from dpctl.model.allocation import Finding, Severity
from dpctl.model.devices import Resource
from dpctl.model.node import NodeState
from dpctl.render.output import complain, note, warn

_T = TypeVar("_T")


class Exit(IntEnum):
    DONE = 0
    BAD_NEWS = 1
    USAGE = 2
    UNANSWERED = 3
    INTERRUPTED = 130


def run_once(work: Coroutine[Any, Any, _T]) -> _T:
    """For a command that reads, prints and exits."""
    gc.disable()  # nothing lives long enough to need it, and it doubles the cost of a large list
    results = []

    async def keep() -> None:
        # Before Python 3.13, asyncio.run spends longer on a large return value than it took to read.
        results.append(await work)

    asyncio.run(keep())
    return results[0]


def say_limits(state: NodeState, resources: Sequence[Resource], *, by_numa: bool) -> None:
    """What the device counts cannot show, each said once."""
    from dpctl.node.answers import may_stream

    for caveat in state.caveats_on(resources):
        note(caveat)
    if by_numa and state.holders_confirmed and state.error("allocatable") and not all(r.direct for r in resources):
        note("before 1.23, the kubelet does not tell the NUMA node of a free device, nor before 1.20 of any.")
    if any(resource.connected and not resource.direct for resource in resources):
        names = {None, *(resource.name for resource in resources)}
        plugins = [plugin for plugin in state.plugins if plugin.serves_devices and plugin.resource in names]
        hint = " --direct asks the plugins." if plugins and all(may_stream(state, p) for p in plugins) else ""
        note(f"capacity is unknown: the kubelet hides idle unhealthy devices.{hint}")


def say_findings(findings: Iterable[Finding]) -> None:
    """Each sentence once, the warnings last, where the eye ends up."""
    said = {f"{each.message}. {each.fix}".rstrip(): each.severity is Severity.INFO for each in findings}
    for text in sorted(said, key=lambda text: not said[text]):
        (note if said[text] else warn)(text)


def end_if_unanswered(failures: Sequence[DpctlError]) -> None:
    """Advice that several failures share is given once, after the last of them."""
    for failure, following in zip(failures, [*failures[1:], None], strict=False):
        repeats = following is not None and following.next_step == failure.next_step
        complain(DpctlError(failure.cause) if repeats else failure)
    if failures:
        raise typer.Exit(Exit.UNANSWERED)
