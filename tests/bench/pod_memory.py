"""Measures what the DaemonSet's pod holds at its fullest: a snapshot that is taken while `metrics --every` reads."""

import os
import sys
import tempfile
from pathlib import Path

from dpctl.fleet.daemonset import MEMORY_LIMIT
from tests.bench.measure import run
from tests.harness.gpus import host_gpus
from tests.harness.machine import gpu_uuid
from tests.harness.scripted_node import ScriptedNode

GPU = "nvidia.com/gpu.shared"


def peaks(node: ScriptedNode) -> dict[str, float]:
    """In MiB. Each counts the pages of Python itself, which the pod holds only once."""
    metrics = node.dpctl.argv("metrics", "--textfile", node.root / "dpctl.prom", "--every", "1s")
    usages = {
        "metrics": run(["timeout", "--preserve-status", "30", *metrics]),
        "snapshot": run(node.dpctl.argv("snapshot", "-")),
        "the snapshot's supervisor": run([sys.executable, "-Ic", "import dpctl.fleet.supervisor"]),
    }
    assert all(usage.status == 0 for usage in usages.values()), usages
    return {name: usage.mib for name, usage in usages.items()}


if __name__ == "__main__":
    os.environ["GRPC_VERBOSITY"] = "NONE"
    for size in map(int, sys.argv[1:] or (8, 60_000)):
        with tempfile.TemporaryDirectory(prefix="dp", dir="/tmp") as folder, ScriptedNode(Path(folder)) as node:
            host_gpus(node, node.root / "sys/bus/pci/devices", 8)
            node.add_plugin(GPU, {f"{gpu_uuid(gpu)}::{n}": [gpu // 4] for gpu in range(8) for n in range(size // 8)})
            node.add_pod("train", {"main": {GPU: [f"{gpu_uuid(0)}::0"]}})
            found = peaks(node)
        each = ", ".join(f"{name} {mib:.0f}" for name, mib in found.items())
        print(f"{size:,} IDs: {each}; together {sum(found.values()):.0f} MiB, against a limit of {MEMORY_LIMIT}")
