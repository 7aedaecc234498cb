"""Runs the dpctl command as a user would."""

import contextlib
import fcntl
import json
import os
import pty
import queue
import struct
import subprocess
import sys
import termios
import threading
import time
from pathlib import Path

import pyte

from tests.harness import forking

PROJECT = Path(__file__).parents[2]
RECORDINGS = PROJECT / "tests/recordings"
DPCTL = str(Path(sys.executable).with_name("dpctl"))


def until(check, what: str, seconds: float = 40):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if result := check():
            return result
        time.sleep(0.05)
    raise TimeoutError(f"waited {seconds} s for {what}")


def make(*words: str, env=None) -> None:
    """With the environment that the tests run in, as it is."""
    argv = ["make", "-s", f"VENV={sys.prefix}", "-o", f"{sys.prefix}/.ready", *words]
    subprocess.run(argv, cwd=PROJECT, env={**os.environ, **(env or {})}, check=True, stdout=subprocess.DEVNULL)


def assert_no_crash(stderr: str) -> None:
    assert "Traceback" not in stderr and "a fault in dpctl" not in stderr, stderr


def by_id(document: dict) -> dict[str, dict]:
    return {device["id"]: device for device in document["devices"]}


def counts(document: dict) -> dict[str, tuple]:
    keys = ("capacity", "allocatable", "allocated", "available")
    return {resource["name"]: tuple(resource[key] for key in keys) for resource in document["resources"]}


def holders(document: dict) -> dict[str, list[str]]:
    """Held devices, each with its pod/container names."""
    held = (device for device in document["devices"] if device["holders"])
    return {device["id"]: [f"{h['pod']}/{h['container']}" for h in device["holders"]] for device in held}


class Dpctl:
    """`wrap` puts the command line inside a node; `options` go before every command, and `env` is set for each.

    A command that is run to its end is forked, unless it has a `wrap`, is `installed` or sets what Python
    reads as it starts. `argv`, `watch` and `terminal` always give the installed command.
    """

    def __init__(self, wrap=None, options=(), *, env=None, installed=False):
        self._wrap, self._options, self._env, self._installed = wrap, options, env or {}, installed

    def argv(self, *args) -> list[str]:
        words = [DPCTL, *self._options, *args]
        if self._env:
            words = ["env", *(f"{name}={value}" for name, value in self._env.items()), *words]
        return [str(word) for word in (self._wrap(*words) if self._wrap else words)]

    def run(self, *args, env=None, input="") -> subprocess.CompletedProcess:
        """With any exit status."""
        env = env or {}
        options = {"input": input, "env": {**os.environ, **self._env, **env}, "timeout": 200}
        read_at_start = any(name.startswith(("PYTHON", "LANG", "LC_", "TZ")) for name in self._env | env)
        if self._wrap or self._installed or read_at_start:
            result = subprocess.run(self.argv(*args), capture_output=True, text=True, **options)
        else:
            result = forking.run([str(word) for word in (DPCTL, *self._options, *args)], **options)
        assert_no_crash(result.stderr)
        return result

    def __call__(self, *args, exits=0, **options) -> subprocess.CompletedProcess:
        result = self.run(*args, **options)
        assert result.returncode == exits, f"exit {result.returncode}\n{result.stdout[-2000:]}\n{result.stderr}"
        return result

    def json(self, *args, **options) -> dict:
        return json.loads(self(*args, "-o", "json", **options).stdout)

    def doctor(self, *args) -> dict:
        """Its JSON, with each finding also under its code, and the exit status checked."""
        result = self.run("doctor", "-o", "json", *args)
        document = json.loads(result.stdout or "null")
        assert document, result.stderr
        grave = [finding["code"] for finding in document["findings"] if finding["severity"] != "info"]
        assert result.returncode == (1 if grave else 0 if document.get("complete", True) else 3), result.stderr
        return document | {"grave": grave} | {finding["code"]: finding for finding in document["findings"][::-1]}

    def fails(self, *args, exits=3, **options) -> str:
        """The message of a command that must print no result."""
        result = self(*args, exits=exits, **options)
        assert result.stdout == ""
        assert 1 <= len(result.stderr.splitlines()) <= 2, result.stderr
        return result.stderr

    @contextlib.contextmanager
    def watch(self, *args):
        with subprocess.Popen(
            self.argv("watch", "-o", "json", "--for", "10m", *args), stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as process:
            watch = Watch(process)
            try:
                yield watch
            finally:
                watch.stop()

    @contextlib.contextmanager
    def terminal(self, *args, columns=80, rows=200, env=None):
        screen = Terminal(self.argv(*args), columns, rows, env or {})
        try:
            yield screen
        finally:
            screen.close()


class Watch:
    def __init__(self, process: subprocess.Popen):
        self.process, self.events, self.stderr = process, [], None
        self._arrivals = queue.Queue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self.expect("synced")
        self.opening, self.events = self.events, []

    def expect(self, kind: str, **fields) -> dict:
        """Waits for such an event, keeping all that arrive in `events`."""
        deadline = time.monotonic() + 30
        while True:
            try:
                event = self._arrivals.get(timeout=max(deadline - time.monotonic(), 0))
            except queue.Empty:
                event = None
            assert event, f"no {kind} event with {fields} after {self.events}; stderr: {self.stop()}"
            self.events.append(event)
            if event["type"] == kind and fields.items() <= event.items():
                return event

    def seen(self, *kinds: str) -> list[tuple]:
        return [(e["type"], e.get("id"), e.get("health")) for e in self.events if not kinds or e["type"] in kinds]

    def stop(self) -> str:
        if self.stderr is None:
            if self.process.poll() is None:
                # nsenter forks, and passes no signal on.
                children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
                os.kill(int(children[0]) if self.process.args[0] == "nsenter" else self.process.pid, 15)
            self.stderr = self.process.stderr.read().decode()
            self.process.wait()
            self._reader.join()
            assert_no_crash(self.stderr)
        return self.stderr

    def _read(self):
        for line in self.process.stdout:
            self._arrivals.put(json.loads(line) | {"arrived": time.monotonic()})
        self._arrivals.put(None)


class Terminal:
    """A command on a pseudo-terminal, and the screen that a person would see."""

    def __init__(self, argv, columns, rows, env):
        self.screen, self.raw = pyte.Screen(columns, rows), b""
        self._stream = pyte.ByteStream(self.screen)
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
        inherited = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "COLUMNS", "LINES")}
        environment = {**inherited, "TERM": "xterm", "LC_ALL": "C.UTF-8", **env}
        # As in a shell, it is the foreground job of that terminal.
        leading = ["setsid", "--ctty", *argv]
        self.process = subprocess.Popen(leading, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
        os.close(theirs)

    @property
    def text(self) -> str:
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    @property
    def echoes(self) -> bool:
        return bool(termios.tcgetattr(self._ours)[3] & termios.ECHO)

    def wait_for(self, text: str) -> None:
        while text not in self.text:
            assert self._read(), f"it ended without showing {text!r}:\n{self.text}"

    def type(self, text: str) -> None:
        os.write(self._ours, text.encode())

    def finish(self) -> int:
        while self._read():
            pass
        return self.process.wait()

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self._ours)

    def _read(self) -> bool:
        try:
            data = os.read(self._ours, 65536)
        except OSError:
            return False
        self.raw += data
        self._stream.feed(data)
        return True


def is_gone(pid_file: Path) -> bool:
    stat = Path(f"/proc/{pid_file.read_text().strip()}/stat")
    return not stat.exists() or ") Z" in stat.read_text()
