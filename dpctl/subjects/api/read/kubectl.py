"""Runs the user's kubectl, so that their kubeconfig, context and login plugins apply."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import KW_ONLY

from dpctl.errors import DpctlError, LimitExceeded, NotFound, Unresponsive, shortage_behind
from dpctl.model.frozen import frozen
from dpctl.subjects.api.refusals import cause_in

# What kubectl has said by then is shown, since a login plugin may be waiting for the user.
_PATIENCE = 2.0
# After kubectl's exit, for a wrapper's filter to pass on the rest. A login helper may never close the pipes.
_LAST_WORDS = 0.25
_MOST_SAID = 64 << 10
_LARGEST_PIPE = 1 << 20
_LOG_LINE = re.compile(r"[IWEF][0-9]{4} [0-9:.]+ ")


class _Processes:
    """Every kubectl that runs, for a signal's handler, which cannot wait for the event loop."""

    def __init__(self) -> None:
        # By process ID, how to kill it.
        self.running: dict[int, Callable[[int, int], None]] = {}
        self._starts = 0
        self._leave: Callable[[], None] | None = None

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """Until its ID is known, a process cannot be killed, so leaving waits for that."""
        self._starts += 1
        try:
            yield
        finally:
            self._starts -= 1
            if self._leave:
                self.kill_all_and(self._leave)

    def kill_all_and(self, leave: Callable[[], None]) -> None:
        self._leave = leave
        if not self._starts:
            for pid, kill in list(self.running.items()):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    kill(pid, signal.SIGKILL)
            leave()


PROCESSES = _Processes()


class KubectlFailed(DpctlError):
    """`lines` is what it wrote to standard error, without its log."""

    def __init__(self, status: int, lines: Sequence[str]) -> None:
        super().__init__(cause_in(lines) if lines else f"kubectl ended with status {status}")
        self.lines = lines


@frozen
class Reply:
    data: bytes
    lines: Sequence[str]


@frozen
class Kubectl:
    _: KW_ONLY
    timeout: float
    context: str | None = None
    kubeconfig: str | None = None

    async def run(
        self,
        *words: str,
        limit: int,
        prompt: Callable[[str], None] | None = None,
        standard_input: bytes | None = None,
        ends_input: bool = False,
        take: Callable[[bytes], None] | None = None,
        on_output: Callable[[int, bytes], None] | None = None,
        passed_on: Callable[[], Awaitable[None]] | None = None,
    ) -> Reply:
        """With `prompt` it keeps the terminal, and once it has asked something there it has all the time it needs.

        After `standard_input`, that stays open, unless it `ends_input`. `take` gets the bytes of `Reply.data` as they
        come. `on_output` gets those of each descriptor, and the timeout is then for each silence. No more is read
        until `passed_on` has returned.
        """
        given = {"context": self.context, "kubeconfig": self.kubeconfig}
        interactive = prompt is not None and sys.stdin is not None and sys.stdin.isatty()
        stdin = None
        if not interactive:
            stdin = subprocess.DEVNULL if standard_input is None else subprocess.PIPE
        starting = asyncio.ensure_future(
            asyncio.get_running_loop().subprocess_exec(
                lambda: _Child(limit, take, on_output),
                "kubectl",
                *(f"--{name}={value}" for name, value in given.items() if value),
                *words,
                stdin=stdin,
                start_new_session=not interactive,  # so that a wrapper's children can be ended with it
            )
        )
        try:
            # A start that is cancelled half-way can wait for ever, and leaves a wrapper's children running.
            with PROCESSES.starting():
                transport, child = await asyncio.shield(starting)
                PROCESSES.running[transport.get_pid()] = os.kill if interactive else os.killpg
        except asyncio.CancelledError:
            with contextlib.suppress(OSError):
                await _end(*await starting, interactive=interactive)
            raise
        except OSError as error:
            cause = f"cannot run kubectl: {(error.strerror or '').lower()}"
            raise shortage_behind(error) or NotFound(
                cause, "Put it on PATH; other nodes are reached through it."
            ) from None
        if standard_input and isinstance(pipe := transport.get_pipe_transport(0), asyncio.WriteTransport):
            pipe.write(standard_input)
            if ends_input:
                pipe.write_eof()
        try:
            async with asyncio.timeout(self.timeout) as deadline:
                while on_output and not child.ended.done():
                    await child.heard.wait()
                    child.heard.clear()
                    if passed_on:
                        deadline.reschedule(None)
                        await child.paused_until(passed_on())
                    deadline.reschedule(asyncio.get_running_loop().time() + self.timeout)
                if prompt:
                    await asyncio.wait([child.ended], timeout=_PATIENCE)
                    child.relay(lambda text: _ask(text, prompt, deadline if interactive else None))
                await asyncio.shield(child.ended)
        except TimeoutError:
            last = f" (kubectl said: {child.lines[-1][:200]})" if child.lines else ""
            raise Unresponsive(f"no answer within {self.timeout:g}s{last}") from None
        finally:
            PROCESSES.running.pop(transport.get_pid())
            await _end(transport, child, interactive=interactive)
        if child.size > limit:
            raise LimitExceeded(f"kubectl's answer is over the limit of {limit >> 20} MiB")
        if status := transport.get_returncode():
            raise KubectlFailed(status, child.lines)
        return Reply(b"".join(child.chunks), child.lines)


async def _end(transport: asyncio.SubprocessTransport, child: "_Child", *, interactive: bool) -> None:
    with contextlib.closing(transport), contextlib.suppress(ProcessLookupError, PermissionError):
        if child.exited.done():
            child.leave_pipes()  # what outlives kubectl is the user's, such as a login helper's agent
        else:
            (os.kill if interactive else os.killpg)(transport.get_pid(), signal.SIGKILL)
            # asyncio complains if it is not the one to reap a child, or has no loop left to tell.
            await asyncio.wait([child.exited], timeout=_PATIENCE)


def _ask(text: str, prompt: Callable[[str], None], deadline: asyncio.Timeout | None) -> None:
    prompt(text)
    if deadline and not deadline.expired():
        deadline.reschedule(None)


class _Child(asyncio.SubprocessProtocol):
    """`ended` is set once all that kubectl wrote has been taken, or it has written too much."""

    def __init__(
        self, limit: int, take: Callable[[bytes], None] | None, on_output: Callable[[int, bytes], None] | None
    ) -> None:
        self.heard, self._on_output = asyncio.Event(), on_output
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.exited: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.chunks: list[bytes] = []
        self._take, self.size = take or self.chunks.append, 0
        self._limit, self._said = limit, b""
        self._listener: Callable[[str], None] | None = None

    @property
    def lines(self) -> list[str]:
        return [line.strip() for line in _without_log(self._said).splitlines() if line.strip()]

    def relay(self, listener: Callable[[str], None]) -> None:
        if not self.ended.done():
            self._listener = listener
            self._tell(self._said)

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        self.heard.set()
        if self._on_output:
            self._on_output(fd, data)
        if fd == 2:
            self._said = (self._said + data)[-_MOST_SAID:]
            self._tell(data)
        elif not self._on_output:
            self.size += len(data)
            self._take(data)
        if self.size > self._limit:
            self.chunks.clear()
            self._end()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.SubprocessTransport)
        self._transport = transport

    def process_exited(self) -> None:
        self.exited.set_result(None)
        asyncio.get_running_loop().call_later(_LAST_WORDS, self._stop_reading)

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()

    async def paused_until(self, done: Awaitable[None]) -> None:
        for pipe in self._open_pipes().values():
            pipe.pause_reading()
        await done
        if not self.exited.done():  # from then on, the rest is taken in one go
            for pipe in self._open_pipes().values():
                pipe.resume_reading()

    def leave_pipes(self) -> None:
        for pipe in self._open_pipes().values():
            pipe.pause_reading()
            _discard_the_rest(pipe.get_extra_info("pipe").fileno())

    def _open_pipes(self) -> dict[int, asyncio.ReadTransport]:
        pipes = {fd: self._transport.get_pipe_transport(fd) for fd in (1, 2)}
        return {fd: p for fd, p in pipes.items() if isinstance(p, asyncio.ReadTransport) and not p.is_closing()}

    def _stop_reading(self) -> None:
        for pipe in self._open_pipes().values():
            pipe.pause_reading()
        # What asyncio has read already is queued for delivery, and must come first.
        asyncio.get_running_loop().call_soon(self._take_the_rest)

    def _take_the_rest(self) -> None:
        for fd, pipe in self._open_pipes().items():
            self.pipe_data_received(fd, _read_waiting(pipe.get_extra_info("pipe").fileno()))
        self._end()

    def _tell(self, data: bytes) -> None:
        if self._listener and not self.ended.done() and (text := _without_log(data)):
            self._listener(text)

    def _end(self) -> None:
        self.heard.set()
        if not self.ended.done():
            self.ended.set_result(None)


def is_log(line: str) -> bool:
    return bool(_LOG_LINE.match(line))


def _without_log(said: bytes) -> str:
    return "".join(line for line in said.decode(errors="replace").splitlines(True) if not is_log(line))


def _read_waiting(pipe: int) -> bytes:
    """All that is in a non-blocking pipe now."""
    try:
        return os.read(pipe, _LARGEST_PIPE)
    except BlockingIOError:
        return b""


def _discard_the_rest(pipe: int) -> None:
    """Leaves a `cat` to read the pipe until its writers are gone. With no reader, SIGPIPE would kill them."""
    os.set_blocking(pipe, True)
    # The shell would give a background command /dev/null as its input, so the pipe goes by another number.
    script = "exec 3<&0; cat <&3 &"
    nowhere = subprocess.DEVNULL
    with contextlib.suppress(OSError):
        subprocess.run(["/bin/sh", "-c", script], stdin=pipe, stdout=nowhere, stderr=nowhere, start_new_session=True)
