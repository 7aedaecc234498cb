"""Runs `watch` or `allocate` in the pods of other nodes, and passes on what they print."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import NoReturn

import typer

from dpctl.cli.keys import quitting_on_q
from dpctl.cli.options import Invocation
from dpctl.cli.outcome import Exit
from dpctl.cli.reach import CONCURRENCY, fleet_of
from dpctl.cli.running import until_signalled
from dpctl.errors import DpctlError, InvalidRequest, as_failure
from dpctl.fleet.gather import Fleet, LiveCommand
from dpctl.model.advice import aimed
from dpctl.model.cluster import NodeObject
from dpctl.model.kubelet import Version
from dpctl.model.wording import some
from dpctl.render.event_stream import stdout_writer
from dpctl.render.output import Format, complain, continue_error, note, warn, write_text
from dpctl.render.text import escaped

_SHOW_CURSOR = "\x1b[0m\x1b[?25h\n"


def relay(
    invocation: Invocation, words: Sequence[str], resource: str | None, *, allocates: bool = False, given: bytes = b""
) -> NoReturn:
    """`words` are the command and its own options, and `given` is its standard input."""
    settings, output, remote = invocation.settings, invocation.output, invocation.remote
    assert remote is not None
    if invocation.scenario:
        raise InvalidRequest(
            f"the demo's other nodes are not live, so {words[0]} cannot run there", "Leave out --node and --all-nodes."
        )
    if remote.saved:
        raise InvalidRequest(f"{words[0]} needs a live node, not a snapshot", "Leave out --from.")
    if settings.kubelet_configs:
        raise InvalidRequest(
            f"{words[0]} runs in the node's pod, which lacks your files", "Leave out --kubelet-config."
        )
    fleet = fleet_of(invocation)
    if len(fleet.nodes) > (remote.concurrency or CONCURRENCY):
        cause = f"that is {len(fleet.nodes)} nodes, and each would keep a kubectl running"
        raise InvalidRequest(cause, "Choose fewer with -l, or raise --concurrency.")
    if fleet.left_out:
        note(f"left out, as {fleet.why_left_out}: {some(fleet.left_out)}.")
    calls_plugins = bool(allocates or settings.direct or settings.socket)
    command = LiveCommand([*words, *_shared_words(invocation)], calls_plugins, resource, given)
    if remote.is_one and output.width:
        env = {name: os.environ[name] for name in ("TERM", "NO_COLOR") if name in os.environ}
        command = command._replace(terminal=(os.get_terminal_size().lines or 24, output.width), env=env)
    try:
        status = until_signalled(_run_on_all(fleet, command, invocation))
    finally:
        if command.terminal and words[0] == "watch":
            write_text(sys.stdout, _SHOW_CURSOR)  # the live table may have had no time to tidy up
    raise typer.Exit(status)


def _shared_words(invocation: Invocation) -> list[str]:
    settings, output = invocation.settings, invocation.output
    values = {
        "output": output.format,
        "socket": settings.socket,
        "timeout": settings.timeout and f"{settings.timeout:f}",
    }
    switches = {"no-headers": not output.headers, "direct": settings.direct, "smi": settings.smi}
    words = [f"--{name}={value}" for name, value in values.items() if value]
    return words + [f"--{name}" for name, is_on in switches.items() if is_on]


async def _run_on_all(fleet: Fleet, command: LiveCommand, invocation: Invocation) -> int:
    """The worst exit status. If the reader of the output leaves or presses q, all is done."""
    if fleet.prepare:
        await fleet.prepare()
    backlog: asyncio.Queue[bytes | None] = asyncio.Queue()
    command = command._replace(passed_on=backlog.join)

    async def run_each() -> int:
        async with asyncio.TaskGroup() as group:
            runs = [
                group.create_task(_run_on(node, fleet, command, invocation, backlog.put_nowait)) for node in fleet.nodes
            ]
        return max(each.result() for each in runs)

    running = asyncio.create_task(run_each())
    running.add_done_callback(lambda _: backlog.put_nowait(None))
    has_reader = True

    def reader_left() -> None:
        nonlocal has_reader
        if has_reader:
            has_reader = False
            running.cancel()

    try:
        with quitting_on_q(reader_left) if command.words[0] == "watch" else contextlib.nullcontext():
            async with stdout_writer(reader_left) as write:
                await _drain(backlog, write)
    finally:
        if has_reader:
            running.cancel()
        await asyncio.wait([running])
    return Exit.DONE if running.cancelled() else running.result()


async def _drain(backlog: asyncio.Queue[bytes | None], write: Callable[[bytes], Awaitable[None]]) -> None:
    while (data := await backlog.get()) is not None:
        await write(data)
        backlog.task_done()


async def _run_on(
    node: NodeObject, fleet: Fleet, command: LiveCommand, invocation: Invocation, show: Callable[[bytes], None]
) -> int:
    assert fleet.run is not None
    words = list(command.words)
    if version := invocation.settings.kubelet_version or Version.find(node.kubelet_version):
        words.append(f"--kubelet-version={version}")
    if command.resource:
        words += ["--", command.resource]
    about = f"{node.name}: " if invocation.among_nodes else ""
    if not command.terminal:
        show = _by_lines(show, _prefix(node.name, fleet, invocation))
    try:
        return await fleet.run(node, command._replace(words=words), show, lambda line: _say(line, node.name, about))
    except Exception as error:
        failure = as_failure(error)
        complain(DpctlError(f"{node.name}: {failure.cause}", failure.next_step))
        return Exit.UNANSWERED


def _prefix(node: str, fleet: Fleet, invocation: Invocation) -> str:
    """A document has its node's name already."""
    if invocation.output.format is Format.NAME:
        return f"{node}/"
    if invocation.output.structured or not invocation.among_nodes:
        return ""
    return node.ljust(max(len(each.name) for each in fleet.nodes) + 2)


def _by_lines(show: Callable[[bytes], None], prefix: str) -> Callable[[bytes], None]:
    """Whole lines, so that several nodes' never mix."""
    unfinished = b""

    def take(data: bytes) -> None:
        nonlocal unfinished
        *lines, unfinished = (unfinished + data).split(b"\n")
        show("".join(f"{prefix}{escaped(line.decode(errors='replace'))}\n" for line in lines).encode())

    return take


def _say(line: str, node: str, about: str) -> None:
    line = aimed(line, node)
    label, _, text = line.partition(": ")
    if label == "error":
        complain(DpctlError(about + text))
    elif label in ("note", "warning"):
        (note if label == "note" else warn)(about + text)
    else:
        continue_error(line.strip())
