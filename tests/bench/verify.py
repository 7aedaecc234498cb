"""Measures `dpctl checkpoint verify` on large device checkpoints: whole-process CPU time and peak memory."""

import random
import statistics
import tempfile
import uuid
from pathlib import Path

from dpctl.checkpoint.devices import DeviceEntry, encode_device_checkpoint
from tests.bench.measure import run
from tests.harness.running import DPCTL
from tests.harness.wire import field

RUNS = 3


def checkpoint(megabytes: int, devices_per_entry: int) -> bytes:
    """Every entry has a response of its own, with a variable, a mount and up to four device nodes."""
    rng, entries, registered, size = random.Random(1), [], [], 0
    while size < megabytes * 1e6:
        gpu = f"GPU-{uuid.UUID(int=rng.getrandbits(128))}"
        ids = tuple(f"{gpu}::{n}" for n in range(devices_per_entry))
        response = field(1, field(1, "NVIDIA_VISIBLE_DEVICES") + field(2, gpu))
        response += field(2, field(1, "/usr/local/nvidia") + field(2, "/home/kubernetes/bin/nvidia") + field(3, 1))
        for node in ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", f"nvidia{len(entries)}"):
            response += field(3, field(1, f"/dev/{node}") + field(2, f"/dev/{node}") + field(3, "rw"))
        entries.append(
            DeviceEntry(str(uuid.UUID(int=rng.getrandbits(128))), "main", "nvidia.com/gpu", {0: ids}, response)
        )
        registered += ids
        size += 140 + len(response) * 4 // 3 + 2 * sum(len(id_) + 3 for id_ in ids)
    return encode_device_checkpoint(entries, {"nvidia.com/gpu": tuple(registered)})


def measure(folder: str, data: bytes, *options: str) -> tuple[float, float]:
    path = Path(folder, "checkpoint")
    path.write_bytes(data)
    runs = [run([DPCTL, "--host-root", folder, "checkpoint", "verify", path, *options]) for _ in range(RUNS)]
    assert all(usage.status == 0 for usage in runs)
    return statistics.median(usage.cpu for usage in runs), max(usage.mib for usage in runs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for per_entry in (1, 1000):
            files = [checkpoint(megabytes, per_entry) for megabytes in (5, 50)]
            for options in ((), ("-o", "json")):
                (cpu, memory), (more_cpu, more_memory) = (measure(scratch, data, *options) for data in files)
                print(
                    f"verify {' '.join(options):7} {per_entry:>4} devices an entry: "
                    f"{len(files[0]) / 1e6:.1f} MB in {cpu:.2f} s and {memory:.0f} MiB; "
                    f"{len(files[1]) / 1e6:.1f} MB in {more_cpu / cpu:.1f}x the time "
                    f"and {more_memory / memory:.1f}x the memory"
                )
