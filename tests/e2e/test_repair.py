"""After `repair --write`, a real kubelet starts and its running pods keep what they had."""

import json

import pytest

from tests.harness.real_node import PINNING, RealNode, container, pod
from tests.harness.running import until
from tests.harness.state_edits import as_lists, off_by_one, signed

GPU = "example.com/gpu"


@pytest.mark.parametrize("version", ["1.34.3", "1.25.3"])
def test_running_pods_keep_their_devices_and_cpus(version):
    with RealNode(version, config=PINNING) as node:

        def pinned(name):
            return json.loads((node.root / f"{name}_manager_state").read_text())["entries"]

        def containers():
            tasks = node.run("ctr", "-n", "k8s.io", "tasks", "ls").stdout
            return {line.split()[0] for line in tasks.splitlines() if "RUNNING" in line}

        plugin = node.add_plugin(GPU, {f"gpu{n}": [n // 2] for n in range(4)})
        for name in ("keep", "gone"):
            node.submit(pod(name, container("main", {GPU: 2, "cpu": 6, "memory": "10Gi"})))
        keep, gone = (node.pods()[name] for name in ("keep", "gone"))
        uid, running = keep["metadata"]["uid"], keep["status"]["containerStatuses"][0]["containerID"].split("//")[1]
        held = {each for each in node.held_devices() if each[0] == "keep-node1"}
        cpus, memory = pinned("cpu")[uid], pinned("memory")[uid]
        assert "while its kubelet runs" in node.dpctl.fails("checkpoint", "repair", "--drop-pod", uid, "--write")

        node.stop_kubelet()
        (node.dir / "pods/gone.json").unlink()
        node.checkpoint_path.write_bytes(off_by_one(signed(as_lists)(node.checkpoint_path.read_bytes())))
        for name in ("cpu", "memory"):
            path = node.root / f"{name}_manager_state"
            path.write_bytes(off_by_one(path.read_bytes()))
        damaged = node.checkpoint_path.read_bytes()
        repaired = node.dpctl.json("checkpoint", "repair", "--drop-pod", gone["metadata"]["uid"], "--write")
        assert (pinned("cpu"), pinned("memory")) == ({uid: cpus}, {uid: memory})

        node.start_kubelet()
        plugin.stop()
        plugin.serve().register()
        assert "corrupt" not in node.log() and "failing to read checkpoint" not in node.log()
        assert node.held_devices() == held and (pinned("cpu"), pinned("memory")) == ({uid: cpus}, {uid: memory})
        # What the dropped pod had is free again, and nothing else is.
        assert node.submit(pod("next", container("main", {GPU: 2, "cpu": 9, "memory": "15Gi"})))["phase"] == "Running"
        assert node.submit(pod("more", container("main", {GPU: 1})))["phase"] == "Failed"
        assert running in until(containers, "the runtime")
        assert node.run("cat", repaired["files"][0]["backup"], text=False).stdout == damaged
