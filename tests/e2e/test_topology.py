import json

import pytest

from tests.harness.real_node import PINNING, RealNode, container, pod

GPU = "example.com/gpu"


@pytest.mark.parametrize("version", ["1.34.3", "1.25.3"])
def test_free_cpus_and_memory_are_the_kubelets_and_misalignment_shows(version):
    with RealNode(version, config=PINNING) as node:
        node.add_plugin(GPU, {"gpu0": [1], "gpu1": [1]})
        node.submit(pod("far", container("main", {GPU: 1, "cpu": 2, "memory": "1Gi"})))
        node.submit(pod("plain", container("main", {GPU: 1})))
        found = node.dpctl.json("topology")
        memory = json.loads((node.root / "memory_manager_state").read_text())["machineState"]
        (pinned,) = json.loads((node.root / "cpu_manager_state").read_text())["entries"].values()
        assert (found["policy"], found["cpuPolicy"], found["memoryPolicy"]) == ("none", "static", "Static")
        for each in found["numaNodes"]:
            available = {use["type"]: use["available"] for use in each["memory"]}
            assert available == {kind: table["free"] for kind, table in memory[str(each["id"])]["memoryMap"].items()}
        first, second = found["numaNodes"]
        assert pinned == {"main": "1,9"} and first["availableCPUs"] == [2, 3, 8, 10, 11]
        assert (first["distances"], second["resources"][0]["available"]) == ([10, 12], 0)
        (misaligned,) = found["misaligned"]
        assert (misaligned["pod"], misaligned["cpus"], misaligned["devices"]) == ("far-node1", [0], {GPU: [1]})
