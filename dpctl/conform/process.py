"""Runs a command under a keeper process, which stops it and all its children however dpctl itself ends."""

import asyncio
import contextlib
import gc
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import NoReturn

from dpctl.conform.isolation import Namespace, adopt_orphans
from dpctl.errors import DpctlError, NotFound

_GRACE = 2.0
_LOG_BYTES, _LOG_LINES = 16 << 10, 10


class PluginCommand:
    def __init__(self, argv: Sequence[str], namespace: Namespace | None, environment: Mapping[str, str]) -> None:
        self._argv, self._namespace, self._environment = argv, namespace, environment
        # How the command itself ended, and whether its children have too.
        self.ending: str | None = None
        self.all_ended = asyncio.Event()
        self._output = b""

    @property
    def log(self) -> tuple[str, ...]:
        """The last lines, after the one that begins a Go stack trace if they are its end."""
        lines = [
            line.expandtabs(4)[:300] for line in self._output.decode(errors="replace").splitlines() if line.strip()
        ]
        causes = [line for line in lines[:-_LOG_LINES] if line.startswith(("panic:", "fatal error:"))]
        return (*causes[-1:], *lines[-_LOG_LINES:])

    @property
    def ended_quietly(self) -> bool:
        return self.ending in [_describe(status) for status in (0, -signal.SIGTERM, 128 + signal.SIGTERM)]

    @property
    def succeeded(self) -> bool:
        return self.ending == _describe(0)

    async def start(self) -> None:
        ours, theirs = socket.socketpair()
        self._log, log_end = os.pipe()
        if (keeper := os.fork()) == 0:
            self._keep(theirs.detach(), log_end)
        theirs.close()
        os.close(log_end)
        self._keeper = keeper
        asyncio.get_running_loop().add_reader(self._log, self._read_log)
        reader, self._control = await asyncio.open_unix_connection(sock=ours)
        word, _, why = (await reader.readline()).decode().strip().partition(" ")
        self._listening = asyncio.create_task(self._listen(reader))
        if word != "started":
            await self.stop()
            if word == "unisolated":
                raise DpctlError(
                    f"cannot run {self._argv[0]} in its private namespace: {why}",
                    "Run as root, or start the plugin yourself and give only --plugin-dir.",
                )
            raise NotFound(f"cannot run {self._argv[0]}: {why or 'its keeper died'}", "Check the command after --.")

    def terminate(self) -> None:
        self._control.write(b"T")

    async def stop(self) -> None:
        """SIGTERM, and after a moment SIGKILL."""
        with contextlib.suppress(OSError):
            self._control.write_eof()
        await self._listening
        self._control.close()
        os.waitpid(self._keeper, 0)
        asyncio.get_running_loop().remove_reader(self._log)
        os.close(self._log)

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(ConnectionError):
            async for line in reader:
                word, _, status = line.decode().strip().partition(" ")
                if word == "exited":
                    self.ending = _describe(int(status))
                else:
                    self.all_ended.set()
        self.all_ended.set()

    def _read_log(self) -> None:
        if data := os.read(self._log, 1 << 16):
            self._output = (self._output + data)[-_LOG_BYTES:]
        else:
            asyncio.get_running_loop().remove_reader(self._log)

    def _keep(self, control: int, log: int) -> NoReturn:
        """The keeper's whole life. It shares nothing with dpctl but these two descriptors."""
        try:
            gc.disable()  # a collected socket object would close a number that has been reused
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, lambda *_: None)
            os.setsid()
            nowhere = os.open(os.devnull, os.O_RDWR)
            adopt_orphans()
            stage = "unisolated"
            try:
                if self._namespace:
                    self._namespace.enter()
                stage = "unstarted"
                for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {control, log, nowhere}:
                    os.dup2(nowhere, descriptor, inheritable=False)
                child = subprocess.Popen(
                    self._argv, stdin=nowhere, stdout=log, stderr=log, env=self._environment, start_new_session=True
                )
            except OSError as error:
                os.write(control, f"{stage} {(error.strerror or str(error)).lower()}\n".encode())
            else:
                _watch(child.pid, control)
        finally:
            os._exit(0)


def _watch(pid: int, control: int) -> None:
    def tell(line: str) -> None:
        with contextlib.suppress(OSError):
            os.write(control, f"{line}\n".encode())

    def reap() -> bool:
        """Whether any child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == pid:
                    tell(f"exited {os.waitstatus_to_exitcode(ended[1])}")
        except ChildProcessError:
            return False
        return True

    def send(number: int, *, to_all: bool) -> None:
        for child in _children():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                # The whole group, so that the signal gets past a wrapper script.
                if child == pid:
                    os.killpg(child, number)
                elif to_all:
                    os.kill(child, number)

    tell("started")
    with contextlib.suppress(OSError):
        while reap():
            if select.select([control], [], [], 0.02)[0]:
                if not os.read(control, 1):
                    break
                send(signal.SIGTERM, to_all=False)
    send(signal.SIGTERM, to_all=True)
    deadline = time.monotonic() + _GRACE
    while reap() and time.monotonic() < deadline + _GRACE:
        if time.monotonic() > deadline:
            send(signal.SIGKILL, to_all=True)
        time.sleep(0.02)
    tell("ended")


def _children() -> list[int]:
    """Only a child's ID is safe to signal: it cannot be reused before it is reaped."""
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as status:
            if int(status.read().rpartition(b") ")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _describe(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
