"""Asks one question of many nodes. Each snapshot is answered as it arrives and then dropped."""

import asyncio
import contextvars
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import field, replace
from typing import Any, Generic, NamedTuple, TypeVar

from dpctl.errors import DpctlError, as_failure
from dpctl.model.api import ApiServer
from dpctl.model.cluster import NodeObject
from dpctl.model.frozen import frozen
from dpctl.model.ordering import natural
from dpctl.settings import Settings

_T = TypeVar("_T")


class NodeSnapshot(NamedTuple):
    # As a pod sent it, or the path of a file.
    snapshot: bytes | str
    warnings: Sequence[str] = ()


class LiveCommand(NamedTuple):
    """One that a snapshot cannot answer, and that therefore runs in the node's pod."""

    words: Sequence[str]
    calls_plugins: bool
    resource: str | None
    input: bytes = b""
    # The rows and columns for it to draw on, if its output goes straight to a terminal.
    terminal: tuple[int, int] | None = None
    env: Mapping[str, str] = {}
    # Returns once its output so far has been written, so that a reader who stalls holds it up.
    passed_on: Callable[[], Awaitable[None]] | None = None


@frozen
class Fleet:
    nodes: Sequence[NodeObject]
    # The last argument limits the plugins that `direct` asks.
    take: Callable[[NodeObject, Settings, Sequence[str]], Awaitable[NodeSnapshot]]
    # Nodes or files that are not meant, and the words for that which follow "as".
    left_out: Sequence[str] = ()
    why_left_out: str = ""
    api_server: ApiServer | None = None
    # As `Pods.run`. The demo's nodes have none.
    run: Callable[[NodeObject, LiveCommand, Callable[[bytes], None], Callable[[str], None]], Awaitable[int]] | None = (
        None
    )
    # What must succeed once, before any node is asked.
    prepare: Callable[[], Awaitable[None]] | None = None
    listed_at: float = field(default_factory=time.monotonic)


@frozen
class NodeOutcome(Generic[_T]):
    node: str
    answer: _T | None = None
    error: DpctlError | None = None
    warnings: Sequence[str] = ()


async def gather(
    fleet: Fleet,
    ask: Callable[[Settings], Coroutine[Any, Any, _T]],
    settings: Settings,
    *,
    resources: Sequence[str],
    concurrency: int,
    on_progress: Callable[[int, Sequence[str]], None],
) -> list[NodeOutcome[_T]]:
    """In the order of their names. `on_progress` gets the number done, and the nodes that are being asked."""
    outcomes: list[NodeOutcome[_T]] = []
    asking: list[str] = []
    # Those that are likely to use up their whole deadline go last.
    waiting = iter(sorted(fleet.nodes, key=lambda node: (not node.ready, natural(node.name))))
    # Off the event loop, so that a long prediction cannot run other nodes into their deadlines.
    thinker = ThreadPoolExecutor(1)

    def answer_of(own: Settings) -> _T:
        return asyncio.run(ask(own))

    async def outcome_of(node: NodeObject) -> NodeOutcome[_T]:
        try:
            taken = await fleet.take(node, settings, resources)
            own = replace(settings, snapshot=taken.snapshot, node_name=node.name, api_server=fleet.api_server)
            if isinstance(taken.snapshot, bytes):  # a file has the Node object of its own time
                own = replace(own, node_object=node, node_object_age=time.monotonic() - fleet.listed_at)
            context = contextvars.copy_context()
            answer = await asyncio.get_running_loop().run_in_executor(thinker, context.run, answer_of, own)
        except Exception as error:  # whatever one node does, the others keep their answers
            failure = as_failure(error)
            # A copy, as the traceback would keep the snapshot alive.
            return NodeOutcome(node.name, error=DpctlError(failure.cause, failure.next_step))
        return NodeOutcome(node.name, answer, warnings=taken.warnings)

    async def work() -> None:
        for node in waiting:
            asking.append(node.name)
            on_progress(len(outcomes), asking)
            outcomes.append(await outcome_of(node))
            asking.remove(node.name)
            on_progress(len(outcomes), asking)

    try:
        # Unlike asyncio.gather, it lets every worker remove its pod when it is cancelled.
        async with asyncio.TaskGroup() as workers:
            for _ in range(min(concurrency, len(fleet.nodes))):
                workers.create_task(work())
    finally:
        thinker.shutdown(wait=False, cancel_futures=True)
    return sorted(outcomes, key=lambda outcome: natural(outcome.node))
