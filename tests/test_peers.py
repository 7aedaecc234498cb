"""`node-differs`, on values."""

from dataclasses import replace

import pytest

from dpctl.capture import Reading
from dpctl.judge.peers import differences, profile_of, with_difference
from dpctl.model.cluster import NodeObject
from dpctl.model.hardware import HostDevice, Kind
from dpctl.model.host import Inventory
from dpctl.model.machine import PciFunction
from dpctl.model.ports import Port
from dpctl.node.join import join
from dpctl.subjects.health.sources import IDENTITIES, PORTS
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


def with_port(node: BuiltNode, **changes) -> BuiltNode:
    function = PciFunction("15b3", "1021", "020700", "mlx5_core", "0000:40:00.0", "ConnectX-7")
    inventory = node.readings[HOST_DEVICES].value
    devices = (*inventory.devices, HostDevice(function.address, function, (0,), Kind.NIC))
    node.readings[HOST_DEVICES] = Reading(replace(inventory, devices=devices))
    node.readings[PORTS] = Reading(
        {function.address: (Port("mlx5_0", 1, "ACTIVE", rate="400 Gb/sec")._replace(**changes),)}
    )
    return node


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"rate": "200 Gb/sec"}, "a port at 200 Gb/s on a ConnectX-7, and 2 nodes of type p5 have 400"),
        ({"state": "DOWN"}, "0 RDMA ports active"),
    ],
)
def test_a_node_whose_ports_are_all_worse_shows_only_among_peers(changes, words):
    [finding] = differing(with_port(built()), with_port(built()), with_port(built(), **changes)).values()
    assert finding.severity == "warning" and words in finding.message


def test_another_kernel_firmware_or_policy_is_only_info():
    nodes = [with_port(built()) for _ in range(3)]
    for node, version in zip(nodes, "112", strict=True):
        node.readings[VERSIONS] = Reading({"kernel": f"6.{version}"})
        node.readings[IDENTITIES] = Reading({"0000:40:00.0": {"firmware": f"28.{version}"}})
    nodes[2].config["topologyManagerPolicy"] = "restricted"
    [finding] = differing(*nodes).values()
    said = " ".join([finding.message, *finding.evidence])
    assert finding.severity == "info" and all(
        each in said for each in ("firmware 28.2", "kernel 6.2", "policy restricted")
    )
