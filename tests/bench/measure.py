"""What a whole process costs."""

import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

# A child's peak memory starts at its parent's, so a small process stands between.
_MEASURE = """
import os, subprocess, sys, time
began = time.monotonic()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(os.waitstatus_to_exitcode(status), time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


@dataclass(frozen=True)
class Usage:
    status: int  # the exit code, or minus the signal
    wall: float
    cpu: float
    mib: float
    stderr: str


def run(argv: Sequence[str | Path], *, stdin: bytes | None = None, inside: Callable = lambda *argv: argv) -> Usage:
    """`stdin` is piped in, and stdout is discarded. What `inside` adds to the command is not measured."""
    measured = inside(sys.executable, "-c", _MEASURE, *argv)
    result = subprocess.run(measured, input=stdin or b"", capture_output=True, check=True)
    status, wall, cpu, kib = result.stdout.split()
    return Usage(int(status), float(wall), float(cpu), int(kib) / 1024, result.stderr.decode(errors="replace"))


def in_turn(commands: Mapping[str, Callable[[], Usage]], rounds: int) -> dict[str, list[Usage]]:
    """Round by round, so that a slow spell of the machine falls on all alike. A first round warms the caches."""
    runs = {name: [] for name in commands}
    for _ in range(rounds + 1):
        for name, command in commands.items():
            runs[name].append(usage := command())
            assert usage.status == 0, f"{name}: {usage.stderr}"
    return {name: usages[1:] for name, usages in runs.items()}


def cost(runs: Sequence[Usage]) -> str:
    return f"{statistics.median(u.cpu for u in runs) * 1000:5.0f} ms, {max(u.mib for u in runs):4.0f} MiB"


def ratio(runs: Sequence[Usage], others: Sequence[Usage]) -> str:
    """Of CPU time: the median over the rounds."""
    return f"{statistics.median(own.cpu / other.cpu for own, other in zip(runs, others, strict=True)):.2f}x"
