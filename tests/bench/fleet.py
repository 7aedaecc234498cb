"""Measures `dpctl doctor --all-nodes` on 1,000 simulated nodes, each of which takes a second to send its snapshot."""

import tempfile
from pathlib import Path

from tests.bench.measure import run
from tests.harness.fake_cluster import FakeCluster
from tests.harness.running import Dpctl

NODES = 1000
# What makes real Node objects large: the kubelet reports up to 50 images.
IMAGES = [{"names": [f"example.com/image{n}@sha256:{n:064}", f"example.com/image{n}:1"]} for n in range(50)]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        snapshot, cluster = Path(scratch, "demo.json"), FakeCluster(Path(scratch, "cluster"))
        Dpctl()("--demo", "snapshot", snapshot)
        for number in range(NODES):
            cluster.add_node(f"gpu{number}", f"sleep 1; cat {snapshot}", status={"images": IMAGES})
        for output in ("table", "json"):
            usage = run(cluster.dpctl.argv("doctor", "--all-nodes", "--fail-on", "never", "-o", output))
            assert usage.status == 0, usage.stderr
            print(
                f"doctor --all-nodes -o {output:5}, {NODES:,} snapshots of {snapshot.stat().st_size >> 10} KiB: "
                f"{usage.wall:.0f} s, CPU {usage.cpu:.0f} s, {usage.mib:.0f} MiB"
            )
