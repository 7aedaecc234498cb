"""A trial must show what the kubelet then really does."""

import json

import pytest

from tests.harness.real_node import RealNode, container, pod
from tests.harness.running import until
from tests.harness.wire import field

GPU = "example.com/gpu"
GPUS = {f"gpu{n}": [n // 3] for n in range(6)}
REPORT = ["/bin/sh", "-c", "env; ls -l /dev; cat /proc/self/mountinfo; echo END; sleep 999"]


def test_the_trial_is_what_a_pod_really_gets(real):
    real.add_plugin(GPU, GPUS, prefer_last=True)
    trial = real.dpctl.json("allocate", GPU, "--dry-run")
    (allocation,) = trial["allocations"]
    response = allocation["response"]
    assert allocation["deviceIDs"] == ["gpu5"] and trial["findings"] == []
    real.submit(pod("train", container("main", {GPU: 1}, command=REPORT)))
    inside = until(lambda: "END" in (text := real.output("train")) and text.splitlines(), "the pod's report")
    assert [line for line in inside if "VISIBLE" in line] == [f"{k}={v}" for k, v in response["envs"].items()]
    nodes = [f"/dev/{line.split()[-1]}" for line in inside if line.startswith("c") and " gpu" in line]
    assert nodes == [device["containerPath"] for device in response["devices"]] == ["/dev/gpu5"]
    (mount,) = response["mounts"]
    (mounted,) = [line.split() for line in inside if f" {mount['containerPath']} " in line]
    assert mounted[3].endswith(mount["hostPath"]) and mounted[5].startswith("ro") and mount["readOnly"]
    (entry,) = real.dpctl.json("checkpoint", "inspect")["files"][0]["entries"]
    assert (entry["pod"], entry["response"]) == ("train-node1", response)


@pytest.mark.parametrize("policy", ["none", "best-effort", "restricted", "single-numa-node"])
def test_the_pick_is_the_kubelets_under_each_policy(policy):
    with RealNode(config={"topologyManagerPolicy": policy}) as node:
        plugin = node.add_plugin(GPU, GPUS, prefer_last=True)
        for name, count in (("a", 2), ("b", 2), ("c", 2)):
            asked = len(plugin.received("GetPreferredAllocation"))
            trial = node.dpctl.json("allocate", GPU, "--count", count, "--dry-run")
            by_us = len(plugin.received("GetPreferredAllocation")) - asked
            status = node.submit(pod(name, container("main", {GPU: count})))
            rejected = "topology-rejected" in [finding["code"] for finding in trial["findings"]]
            assert rejected == (status.get("reason") == "TopologyAffinityError")
            assert rejected == (name == "c" and policy in ("restricted", "single-numa-node"))
            if not rejected:
                given = sorted(device for owner, _, _, device in node.held_devices() if owner == f"{name}-node1")
                assert trial["allocations"][0]["deviceIDs"] == given
                assert len(plugin.received("GetPreferredAllocation")) - asked == 2 * by_us


def test_a_device_path_that_is_no_device_does_stop_the_container(newest):
    newest.add_plugin(
        GPU, GPUS, respond=lambda _: field(3, field(1, "/dev/x") + field(2, "/etc/passwd") + field(3, "rw"))
    )
    assert [finding["code"] for finding in newest.dpctl.json("allocate", GPU, "--dry-run")["findings"]] == [
        "not-a-device"
    ]
    with pytest.raises(TimeoutError):
        newest.submit(pod("train", container("main", {GPU: 1})), seconds=4)
    assert "not a device node" in newest.log()


def test_a_pods_trial_is_what_it_gets_and_its_own_env_and_mounts_win(newest):
    newest.add_plugin(GPU, GPUS, prefer_last=True)
    newest.add_plugin("example.com/nic", {"nic0": [0], "nic1": [1]}, prefer_last=True)
    own = {
        "env": [{"name": "NIC_VISIBLE_DEVICES", "value": "all"}],
        "volumeMounts": [{"name": "own", "mountPath": "/opt/nic/lib"}],
    }
    main = container("main", {GPU: 2, "example.com/nic": 1}, command=REPORT, **own)
    manifest = pod("train", main, init=[container("setup", {GPU: 1})])
    manifest["spec"]["volumes"] = [{"name": "own", "hostPath": {"path": "/usr/share/man"}}]
    trial = newest.dpctl.json("allocate", "-f", "-", "--dry-run", input=json.dumps(manifest))
    assert [finding["code"] for finding in trial["findings"] if finding["severity"] != "info"] == [
        "env-overridden",
        "mount-overridden",
    ]
    newest.submit(manifest)
    inside = until(lambda: "END" in (text := newest.output("train")) and text.splitlines(), "the pod's report")
    merged, variables = (
        trial["containers"][1]["response"],
        dict(line.split("=") for line in inside if "VISIBLE" in line),
    )
    assert sorted(variables["GPU_VISIBLE_DEVICES"].split(",")) == merged["envs"]["GPU_VISIBLE_DEVICES"].split(",")
    assert variables["NIC_VISIBLE_DEVICES"] == "all"
    nodes = {
        f"/dev/{line.split()[-1]}" for line in inside if line.startswith("c") and (" gpu" in line or " nic" in line)
    }
    assert nodes == {device["containerPath"] for device in merged["devices"]} == {"/dev/gpu4", "/dev/gpu5", "/dev/nic1"}
    assert [line.split()[3] for line in inside if " /opt/nic/lib " in line][-1].endswith("/usr/share/man")
