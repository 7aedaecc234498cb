"""Measures `list` and `doctor` beside a real kubelet with 3,000 devices and 30 pods, and beside an empty one."""

import os
from functools import partial

from tests.bench.listing import ROUNDS, replicas
from tests.bench.measure import cost, in_turn, ratio, run
from tests.harness.real_node import RealNode, container, pod
from tests.harness.running import DPCTL, counts

GPU, DEVICES, PODS, EACH = "example.com/gpu", 3000, 30, 10
COMMANDS = ("list", "list -o json", "doctor")

if __name__ == "__main__":
    os.environ["GRPC_VERBOSITY"] = "NONE"
    with RealNode() as empty, RealNode() as busy:
        busy.add_plugin(GPU, replicas(DEVICES))
        for number in range(PODS):
            busy.submit(pod(f"job{number}", container("main", {GPU: EACH})))
        assert counts(busy.dpctl.json("list"))[GPU][1:3] == (DEVICES, PODS * EACH)
        for command in COMMANDS:
            nodes = {"empty": empty, "busy": busy}
            argv = [DPCTL, *command.split()]
            runs = in_turn({name: partial(run, argv, inside=node.command) for name, node in nodes.items()}, ROUNDS)
            print(
                f"{command:>12}, empty node: {cost(runs['empty'])}; {DEVICES:,} devices and {PODS} pods: "
                f"{cost(runs['busy'])}, {ratio(runs['busy'], runs['empty'])}"
            )
