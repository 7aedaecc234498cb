"""Measures `doctor` with the real kubectl on three real kubelets: what each node costs, and a debug pod."""

import os
import statistics
import tempfile
from functools import partial
from pathlib import Path

from tests.bench.listing import replicas
from tests.bench.measure import in_turn, run
from tests.harness.cluster import roll_out, three_nodes
from tests.harness.images import DPCTL_IMAGE, build_dpctl_image
from tests.harness.running import DPCTL

if __name__ == "__main__":
    os.environ["GRPC_VERBOSITY"] = "NONE"
    with tempfile.TemporaryDirectory() as scratch, three_nodes(build_dpctl_image(Path(scratch))) as nodes:
        for node in nodes:
            node.add_plugin("example.com/gpu", replicas(8))
        roll_out(nodes[0])
        # One at a time, so that the nodes do not compete for this machine's cores.
        doctor = [DPCTL, "doctor", "--fail-on", "never", "--concurrency", "1", "--node"]
        choices = {"two": [*doctor, "node1,node2"], "three": [*doctor, "node1,node2,node3"]}
        choices["kubectl"] = ["kubectl", "exec", "-n", "kube-system", "daemonset/dpctl", "--", "true"]
        choices["debug"] = [*doctor, "node2", "--debug-pod", "--image", DPCTL_IMAGE]
        runs = in_turn({name: partial(run, argv, inside=nodes[0].command) for name, argv in choices.items()}, 15)
    wall, cpu = (
        {name: statistics.median(getattr(each, measure) for each in own) for name, own in runs.items()}
        for measure in ("wall", "cpu")
    )
    print(f"three nodes: {wall['three']:.2f} s, and {cpu['three']:.2f} s of the workstation's CPU with kubectl's")
    print(f"each further node: {wall['three'] - wall['two']:.2f} s, and {cpu['three'] - cpu['two']:.3f} s of CPU")
    print(
        f"one node through a debug pod: {wall['debug']:.1f} s, at most {max(each.wall for each in runs['debug']):.1f} s"
    )
    print(f"one kubectl exec: {max(each.mib for each in runs['kubectl']):.0f} MiB")
