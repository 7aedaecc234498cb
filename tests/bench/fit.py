"""Measures `dpctl fit` on large machines, as whole-process wall time."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from dpctl.checkpoint.cpus import CpuEntry, encode_cpu_state
from dpctl.checkpoint.memory import encode_memory_state
from dpctl.checkpoint.memory_ledger import idle_machine
from dpctl.model.ordering import format_ranges
from dpctl.reading.host import Host
from dpctl.subjects.machine.sources import read_machine
from tests.harness.real_node import PINNING, container, pod
from tests.harness.scripted_node import ScriptedNode

RESOURCES = [f"example.com/{name}" for name in ("gpu", "nic", "fpga", "disk")]
CORES, RUNS = 16, 5


def fill(node: ScriptedNode, numa: int) -> None:
    """Four devices of each resource on every node, and there two pods that hold one of each and a core."""
    node.write("var/lib/kubelet/config.yaml", json.dumps({"kind": "KubeletConfiguration", **PINNING}))
    for resource in RESOURCES:
        node.add_plugin(resource, {f"dev{n}": [n // 4] for n in range(4 * numa)})
    entries = []
    for n in range(2 * numa):
        uid = node.add_pod(f"pod{n}", {"main": {resource: [f"dev{2 * n}"] for resource in RESOURCES}})
        core = n // 2 * CORES + 1 + n % 2
        entries.append(CpuEntry(uid, "main", f"{core},{core + numa * CORES}"))
    shared = set(range(2 * numa * CORES)).difference(*(entry.cpus for entry in entries))
    node.write("var/lib/kubelet/cpu_manager_state", encode_cpu_state(2, "static", format_ranges(shared), entries))
    memory = idle_machine(read_machine(Host(str(node.root))), ())
    node.write("var/lib/kubelet/memory_manager_state", encode_memory_state(1, "Static", memory, []))


def measure(node: ScriptedNode, policy: str, devices: int) -> tuple[str, float]:
    limits = {**dict.fromkeys(RESOURCES, devices), "cpu": 8, "memory": "8Gi", "hugepages-2Mi": "512Mi"}
    manifest, times = json.dumps(pod("p", container("main", limits))), []
    argv = node.dpctl.argv("fit", "-f", "-", "--policy", policy, "--kubelet-version", "1.34", "-o", "json")
    for _ in range(RUNS):
        start = time.perf_counter()
        result = subprocess.run(argv, input=manifest, capture_output=True, text=True)
        times.append(time.perf_counter() - start)
    assert result.stdout or "limit of" in result.stderr, result.stderr
    return json.loads(result.stdout)["pods"][0]["verdict"] if result.stdout else "refused", statistics.median(times)


if __name__ == "__main__":
    for numa in (8, 34):
        with (
            tempfile.TemporaryDirectory() as folder,
            ScriptedNode(Path(folder), numa=numa, cores=CORES, huge_pages=512) as node,
        ):
            fill(node, numa)
            for policy in ("single-numa-node", "restricted", "best-effort"):
                results = (measure(node, policy, devices) for devices in (2, 3, 9))
                print(
                    f"fit, {numa:>2} nodes, {policy:>16}, 2, 3 and 9 of each:",
                    ", ".join(f"{v} in {s:.2f} s" for v, s in results),
                )
