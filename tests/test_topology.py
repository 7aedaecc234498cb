import json

import pytest

from tests.harness.wire import field

GPU, NIC = "example.com/gpu", "example.com/nic"
GPUS = {"gpu0": [0], "gpu1": [0], "gpu2": [1], "gpu3": [1]}


def available(document):
    return {
        node["id"]: {r["name"]: (r["allocatable"], r["available"]) for r in node["resources"]}
        for node in document["numaNodes"]
    }


def test_a_device_on_two_nodes_counts_on_each_and_one_on_none_under_null(node):
    node.add_plugin(GPU, GPUS)
    node.add_plugin(NIC, {"both": [0, 1], "none": None, "empty": [], "negative": [-1]})
    node.add_pod("train", {"main": {GPU: ["gpu0"]}})
    found = node.dpctl.json("topology")
    assert available(found) == {0: {GPU: (2, 1), NIC: (1, 1)}, 1: {GPU: (2, 2), NIC: (1, 1)}, None: {NIC: (3, 3)}}
    assert found["numaNodes"][1]["cpus"] == [4, 5, 6, 7, 12, 13, 14, 15]
    assert "0     example.com/gpu  1     2      ########........" in node.dpctl("topology").stdout


@pytest.mark.parametrize(
    ("gpus", "nics", "cpus", "misaligned"),
    [
        (["gpu0"], [], [1, 9], False),
        (["gpu0"], [], [4, 12], True),
        (["gpu0"], [], [1, 4], True),
        (["gpu2"], ["both"], [4], False),
        (["gpu2"], ["left"], [], True),
        (["gpu0", "gpu2"], [], [], True),
        (["gpu0", "gpu1", "gpu2"], [], [1, 4], False),
        (["gpu0", "gpu1", "gpu2"], [], [1], True),
    ],
)
def test_misalignment(node, gpus, nics, cpus, misaligned):
    node.add_plugin(GPU, GPUS)
    node.add_plugin(NIC, {"both": [0, 1], "left": [0]})
    node.add_pod("train", {"main": {GPU: gpus, NIC: nics}}, more=b"".join(field(3, cpu) for cpu in cpus))
    assert [each["pod"] for each in node.dpctl.json("topology")["misaligned"]] == ["train"] * misaligned


@pytest.mark.parametrize("version", ["1.20.3", "1.22.4", "1.34.3"])
def test_the_shared_pool_of_old_kubelets_is_not_taken_as_pinned(node, version):
    node.replay(version)
    assert "prep-node1" not in [each["pod"] for each in node.dpctl.json("topology")["misaligned"] if each["cpus"]]


def test_huge_pages_and_a_node_without_cpus(node):
    node.write("sys/devices/system/node/node8/cpulist", "\n")
    for name, pages in (("nr", 4), ("free", 3)):
        node.write(f"sys/devices/system/node/node8/hugepages/hugepages-1048576kB/{name}_hugepages", f"{pages}\n")
    last = node.dpctl.json("topology")["numaNodes"][-1]
    assert (last["id"], last["cpus"]) == (8, [])
    assert last["memory"][1] == {
        "type": "hugepages-1Gi",
        "total": 4 << 30,
        "unused": 3 << 30,
        "allocatable": None,
        "available": None,
    }


CONFIG = "kind: KubeletConfiguration\ntopologyManagerPolicy: restricted  # why\nmemoryManagerPolicy: None\n"


@pytest.mark.parametrize(
    "text",
    [
        CONFIG,
        f"\ufeff---\n{CONFIG}".replace("\n", "\r\n"),
        CONFIG.encode("utf-16"),
        f"```yaml\n{CONFIG}```\n".replace(": ", ":\xa0"),
        json.dumps({"kubeletconfig": {"topologyManagerPolicy": "restricted"}}, indent="\t"),
        json.dumps({"kind": "ConfigMap", "data": {"kubelet": CONFIG}}),
        f"apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n---\n{CONFIG}",
    ],
)
def test_the_configuration_in_the_forms_people_have(node, text):
    found = node.dpctl.json("topology", "--kubelet-config", node.write("etc/kubelet.yaml", text))
    assert (found["policy"], found["scope"], found["memoryPolicy"]) == ("restricted", "container", "None")


def test_an_unknown_policy_is_said_and_not_assumed(node):
    node.write("var/lib/kubelet/config.yaml", "kind: KubeletConfiguration\n  policy: [")
    result = node.dpctl("topology")
    assert "Policies:     <unknown>" in result.stdout and "not valid YAML at line 2" in result.stderr
    node.write("var/lib/kubelet/config.yaml", "topologyManagerPolicy: Restricted")
    assert "'Restricted', not one of none, best-effort" in node.dpctl("topology").stderr
