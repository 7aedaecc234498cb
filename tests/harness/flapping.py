"""A plugin process that sends seeded health changes as fast as it may and ends, and what a watch must make of them."""

import os
import random
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from tests.harness.plugin import Plugin

RESOURCE, SOCKET = "example.com/gpu", "example.com_gpu.sock"
IDS = [f"gpu{n}" for n in range(8)]
# Killed, so that its socket stays; its server stopped; its stream finished first; its socket removed first.
ENDINGS = ("killed", "stopped", "finished", "unlinked")


def changes(seed: int, count: int) -> Iterator[tuple[str, str]]:
    rng, sick = random.Random(seed), set()
    for _ in range(count):
        sick ^= {id_ := rng.choice(IDS)}
        yield id_, "Unhealthy" if id_ in sick else "Healthy"


def expected(seed: int, count: int) -> list[tuple[str, str]]:
    """Each device and its health, from one instance's first list to its end."""
    return [*((id_, "Healthy") for id_ in IDS), *changes(seed, count), *((id_, "Unknown") for id_ in IDS)]


def start(directory: Path, seed: int, count: int, ending: str) -> subprocess.Popen:
    """Returns once it serves. It sends its changes after a line on stdin, and prints how many have gone out."""
    argv = [sys.executable, "-m", __name__, directory, str(seed), str(count), ending]
    process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2])
    process.stdout.readline()
    return process


class _Flapping(Plugin):
    def run(self, seed: int, count: int, ending: str) -> None:
        self._changes, self._ending, self._sent = changes(seed, count), ending, threading.Event()
        self.serve()
        print(0, flush=True)
        self._sent.wait()
        if ending == "unlinked":
            self.socket.unlink()
            time.sleep(0.3)
        if ending != "killed":
            self._server.stop(5 if ending == "finished" else 0).wait()
        os._exit(0)

    def _list_and_watch(self, _request, _context):
        yield self._listing
        sys.stdin.readline()
        for number, (id_, health) in enumerate(self._changes, 1):
            self.health[id_] = health
            yield self._encode_listing()  # grpcio resumes once that is written to the socket
            if number % 1000 == 0:
                print(number, flush=True)
        self._sent.set()
        if self._ending != "finished":
            threading.Event().wait()


if __name__ == "__main__":
    directory, seed, count, ending = sys.argv[1:]
    _Flapping(directory, RESOURCE, {id_: [0] for id_ in IDS}).run(int(seed), int(count), ending)
