"""What a whole process costs."""

import subprocess
import sys
from collections.abc import Sequence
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


def run(argv: Sequence[str | Path], *, stdin: bytes | None = None) -> Usage:
    """`stdin` is piped in, and stdout is discarded."""
    result = subprocess.run(
        [sys.executable, "-c", _MEASURE, *argv], input=stdin or b"", capture_output=True, check=True
    )
    status, wall, cpu, kib = result.stdout.split()
    return Usage(int(status), float(wall), float(cpu), int(kib) / 1024, result.stderr.decode(errors="replace"))
