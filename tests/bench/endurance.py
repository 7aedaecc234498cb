"""Runs `dpctl watch` on a direct stream through 100,000 changes and 100 restarts, then behind a stalled reader."""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from tests.harness import flapping
from tests.harness.running import until
from tests.harness.scripted_node import ScriptedNode

STALL = 30


class Reader:
    """Reads a watch's events while `reading` is set."""

    def __init__(self, process: subprocess.Popen):
        self.process, self.reading, self.devices, self.others = process, threading.Event(), [], []
        self.ends = 0
        self.reading.set()
        threading.Thread(target=self._read, daemon=True).start()
        until(lambda: "synced" in self.others, "the watch to start")

    def usage(self) -> str:
        folder = Path(f"/proc/{self.process.pid}")
        kib = int(re.search(r"VmRSS:\s*(\d+)", (folder / "status").read_text())[1])
        return f"{kib / 1024:.1f} MiB, {len(os.listdir(folder / 'fd'))} descriptors"

    def matches(self, wanted: list[tuple[str, str]], instances: int) -> bool:
        until(lambda: self.ends == instances, "the watch to catch up", 600)
        if self.devices == wanted:
            print(f"  all {len(wanted):,} device events came in order; then {self.usage()}")
            return True
        first = next((n for n, pair in enumerate(zip(self.devices, wanted, strict=False)) if pair[0] != pair[1]), None)
        print(f"  WRONG: {len(self.devices):,} device events for {len(wanted):,}, differing from number {first}")
        return False

    def _read(self) -> None:
        for event in map(json.loads, self.process.stdout):
            if event["type"] == "removed":  # as a nameless plugin's devices are, with its socket
                continue
            if "id" in event:
                self.devices.append((event["id"], event["health"]))
                self.ends += self.devices[-1] == (flapping.IDS[-1], "Unknown")
            else:
                self.others.append(event["type"])
            self.reading.wait()


@contextlib.contextmanager
def killed_after(process: subprocess.Popen) -> Iterator[subprocess.Popen]:
    with process:
        try:
            yield process
        finally:
            process.kill()


def watching(node: ScriptedNode, *options: str) -> contextlib.AbstractContextManager[subprocess.Popen]:
    argv = node.dpctl.argv("watch", "-o", "json", *options)
    return killed_after(subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))


def through_restarts(node: ScriptedNode, options: list[str], changes: int, restarts: int) -> bool:
    """Each instance ends as soon as it has sent its share, without waiting for the watch."""
    print(f"watch {' '.join(options)}: {changes:,} changes, {restarts} restarts")
    share, began, reader, wanted = changes // restarts, time.monotonic(), None, []
    with contextlib.ExitStack() as stack:
        for seed in range(restarts + 1):
            ending = flapping.ENDINGS[seed % len(flapping.ENDINGS)]
            with killed_after(flapping.start(node.plugin_dir, seed, share, ending)) as plugin:
                reader = reader or Reader(stack.enter_context(watching(node, *options)))
                if seed in (1, restarts // 10, restarts // 2, restarts):
                    until(lambda: len(reader.devices) > len(wanted), "its first list", 60)  # noqa: B023
                    print(f"  after {seed:>3} restarts: {reader.usage()}")
                plugin.communicate(b"\n", timeout=120)
            wanted += flapping.expected(seed, share)
        exact = reader.matches(wanted, restarts + 1)
        until(lambda: reader.others[-1] == "plugin-down", "the last plugin-down")
    alternate = reader.others == ["synced", *["plugin-down", "plugin-up"] * restarts, "plugin-down"]
    print(f"  plugin-down and plugin-up {'alternate' if alternate else 'are WRONG'}; {time.monotonic() - began:.0f} s")
    return exact and alternate


def behind_a_stalled_reader(node: ScriptedNode, changes: int) -> bool:
    print(f"a reader that stalls for {STALL} s while the plugin tries to send {changes:,} changes")
    with (
        killed_after(flapping.start(node.plugin_dir, 0, changes, "killed")) as plugin,
        watching(node, "--socket", flapping.SOCKET) as watch,
    ):
        reader, sent = Reader(watch), [0]
        reader.reading.clear()
        threading.Thread(target=lambda: [sent.append(int(line)) for line in plugin.stdout], daemon=True).start()
        plugin.stdin.close()
        for second in range(0, STALL + 1, 5):
            time.sleep(5 if second else 0)
            print(f"  at {second:>2} s: {reader.usage()}; {sent[-1]:,} sent")
        reader.reading.set()
        return reader.matches(flapping.expected(0, changes), 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=int, default=100_000)
    parser.add_argument("--restarts", type=int, default=100)
    given = parser.parse_args()
    os.environ["GRPC_VERBOSITY"] = "NONE"
    with tempfile.TemporaryDirectory() as scratch, ScriptedNode(Path(scratch), kubelet=False) as bare:
        results = [
            through_restarts(bare, ["--socket", flapping.SOCKET], given.changes, given.restarts),
            through_restarts(bare, ["--direct"], given.changes, given.restarts),
            behind_a_stalled_reader(bare, given.changes),
        ]
    sys.exit(not all(results))
