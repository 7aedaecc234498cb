"""`node-differs`, on values."""

import pytest

from dpctl.capture import Reading
from dpctl.judge.peers import differences, profile_of, with_difference
from dpctl.model.cluster import NodeObject
from dpctl.model.host import Inventory
from dpctl.node.join import join
from dpctl.subjects.pci.sources import HOST_DEVICES
from dpctl.subjects.versions import VERSIONS
from tests.harness.captures import BuiltNode, host_gpu
from tests.harness.machine import gpu_uuid

TYPE = "node.kubernetes.io/instance-type"


def built(gpus=8, *, counted=None, labels=None, replicas=0, driver="570.1") -> BuiltNode:
    node = BuiltNode()
    node.readings[HOST_DEVICES] = Reading(
        Inventory(tuple(map(host_gpu, range(gpus))), is_complete=True, listed_vendors=frozenset({"10de"}))
    )
    ids = [gpu_uuid(n) for n in range(gpus if counted is None else counted)]
    ids = [f"{each}::{replica}" for each in ids for replica in range(replicas)] or ids
    node.add_plugin("nvidia.com/gpu.shared" if replicas else "nvidia.com/gpu", dict.fromkeys(ids, (0,)))
    node.context["node_object"] = NodeObject(
        "n", "", True, False, {TYPE: "p5"} if labels is None else labels, (), {}, {}
    )
    node.readings[VERSIONS] = Reading({"driver nvidia": driver})
    return node


def differing(*nodes: BuiltNode) -> dict:
    captures = {f"n{number}": node.capture() for number, node in enumerate(nodes)}
    return differences({name: profile_of(each, join(each)) for name, each in captures.items()})


@pytest.mark.parametrize(
    ("counts", "named"),
    [
        ((8, 8, 7), ["n2"]),
        ((8, 7), ["n1"]),
        ((8, 8, 7, 7), ["n2", "n3"]),
        ((8, 8, 8), []),
        ((4, 4, 8), []),
        ((7,), []),
        ((8, 7, 6), ["n2"]),
        ((8, 8, 7, 7, 1), ["n4"]),
    ],
)
def test_a_node_with_fewer_gpus_than_most_of_its_peers(counts, named):
    assert list(differing(*map(built, counts))) == named


def test_a_gpu_that_is_gone_without_trace_shows_only_among_peers():
    short = built(7)
    assert short.diagnose().findings == ()
    finding = differing(built(), built(), short)["n2"]
    assert finding.message == "n2 has 7 GPUs on the host, and 2 nodes of type p5 have 8"
    assert with_difference(short.diagnose(), finding).is_grave


def test_it_follows_the_nodes_own_finding():
    short = built(counted=7)
    findings = with_difference(short.diagnose(), differing(built(), built(), short)["n2"]).findings
    assert [each.caused_by and each.caused_by[0] for each in findings] == [None, "device-not-advertised"]


def test_sharing_other_types_and_what_was_not_read_make_no_difference():
    down = built()
    down.stop_kubelet()
    assert differing(built(replicas=4), built(replicas=2), built(), built(4, labels={TYPE: "p4"}), down) == {}


def test_without_a_type_labels_count_but_not_those_that_follow_from_the_devices():
    def labelled(name, pool, gpus):
        return built(gpus, labels={"kubernetes.io/hostname": name, "pool": pool, "nvidia.com/gpu.count": str(gpus)})

    assert list(differing(labelled("a", "x", 8), labelled("b", "x", 7), labelled("c", "y", 4))) == ["n1"]


def test_another_driver_is_only_info():
    [finding] = differing(built(), built(), built(driver="550.2")).values()
    assert (finding.severity, finding.subject) == ("info", "n2") and "driver nvidia 550.2" in finding.message
