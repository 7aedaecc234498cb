"""Path classes, nearest devices and narrow links, on values."""

import pytest

from dpctl.node.join import join
from dpctl.subjects.pci.paths import is_flat, link_of, nearest, path_between
from dpctl.subjects.pci.sources import PCI_TREE
from tests.harness.captures import BuiltNode
from tests.harness.pcie import AMD_GPU, PLAIN_NIC, RDMA_NIC, Board, rdma

GPU, DEGRADED = "amd.com/gpu", "link-degraded"
UNDER_A_SWITCH = "10 10:01.0 11:00.0 12:00.0 13:00.0"


@pytest.fixture
def node(folder):
    return BuiltNode(folder)


@pytest.fixture
def board(node):
    return Board(node.root)


def read(node, *addresses):
    """The tree, the hardware, and the devices with those addresses."""
    capture = node.capture()
    hardware = join(capture).hardware
    return capture[PCI_TREE].value, hardware, *(hardware.by_address[address].host for address in addresses)


def nearest_to(node, address):
    found = nearest(*read(node, address))
    return found and (found.path, [each.pci.address for each in found.devices])


def grave(node):
    return [each for each in node.diagnose().findings if each.severity != "info"]


@pytest.mark.parametrize(
    ("path", "numa", "expected"),
    [
        ("10 10:01.0 11:00.0 12:00.0 13:00.1", 0, "PIX"),
        ("10 10:01.0 11:00.0 12:01.0 14:00.0", 0, "PIX"),
        ("10 10:01.0 11:00.0 12:01.0 14:00.0 15:00.0 16:00.0", 0, "PXB"),
        ("10 10:02.0 17:00.0", 0, "PHB"),
        ("10 10:02.0 17:00.0", -1, "PHB"),
        ("10 10:05.0", 0, "PHB"),
        ("20 20:01.0 21:00.0", 0, "NODE"),
        ("20 20:01.0 21:00.0", 1, "SYS"),
        ("20 20:01.0 21:00.0", -1, None),
        ("10 10:00.5 10000:e0 10000:e0:06.0 10000:e1:00.0", 0, None),
        ("20 20:00.5 10000:e0 10000:e0:06.0 10000:e1:00.0", 1, "SYS"),
    ],
)
def test_a_path_has_one_class_both_ways(node, board, path, numa, expected):
    tree, _, gpu, nic = read(node, board.plug(UNDER_A_SWITCH, AMD_GPU), board.plug(path, RDMA_NIC, numa=numa))
    assert path_between(tree, gpu, nic) == path_between(tree, nic, gpu) == expected
    assert path_between({}, gpu, nic) is None


def test_the_nearest_nic_is_one_for_pods_and_a_function_sits_where_its_port_does(node, board):
    gpu = board.plug(UNDER_A_SWITCH, AMD_GPU)
    uplink = board.plug("10 10:01.0 11:00.0 12:01.0 14:00.0", PLAIN_NIC, folders=["net/eno1"])
    assert nearest_to(node, gpu) == ("PIX", [uplink])
    far = [board.plug(f"20 20:01.0 21:00.{n}", RDMA_NIC, numa=1, **rdma(f"mlx5_{n}")) for n in range(2)]
    assert nearest_to(node, gpu) == ("SYS", far)
    port = board.plug("10 10:02.0 17:00.0", PLAIN_NIC)
    function = board.plug("10 10:02.0 17:00.2", PLAIN_NIC, links={"physfn": port})
    node.add_plugin("example.com/sriov", {function: [0]})
    assert nearest_to(node, gpu) == ("PHB", [port]) and nearest_to(node, function) == ("PHB", [gpu])


def test_no_nic_is_called_nearest_while_one_may_be_nearer(node, board):
    gpu = board.plug(UNDER_A_SWITCH, AMD_GPU)
    board.plug("20 20:01.0 21:00.0", RDMA_NIC, numa=1)
    board.plug("30 30:01.0 31:00.0", RDMA_NIC, numa=-1)
    assert nearest_to(node, gpu) is None
    beside = board.plug("10 10:01.0 11:00.0 12:01.0 14:00.0", RDMA_NIC)
    assert nearest_to(node, gpu) == ("PIX", [beside])


def test_a_flat_tree_names_a_nearest_nic_only_if_something_tells_them_apart(node, board):
    gpu, nic = board.plug("00 00:1e.0", AMD_GPU), board.plug("00 00:05.0", RDMA_NIC)
    assert is_flat(read(node)[0]) and nearest_to(node, gpu) is None
    board.plug("80 80:05.0", RDMA_NIC, numa=1)
    assert is_flat(read(node)[0]) and nearest_to(node, gpu) == ("PHB", [nic])
    assert not is_flat({})


@pytest.fixture
def twins(node, board):
    """Two advertised GPUs, each on a root port. A pod holds the second."""
    gpus = [board.plug(f"10 10:0{n}.0 1{n}:00.0", AMD_GPU) for n in (1, 2)]
    node.add_plugin(GPU, dict.fromkeys(gpus, (0,)))
    node.add_pod("train", {"main": {GPU: gpus[1:]}})
    return gpus


def test_a_narrow_link_names_the_gpu_and_its_pod(node, board, twins):
    assert grave(node) == []
    board.narrow("10:02.0", twins[1], 4)
    (finding,) = grave(node)
    assert finding.message.startswith("the PCIe link of GPU 1 (0000:12:00.0) runs at x4 instead of x16; pod default/")
    assert (finding.code, finding.devices, finding.pods) == (DEGRADED, (twins[1],), ("default/train",))
    tree, _, gpu = read(node, twins[1])
    assert (link_of(tree, gpu).width, link_of(tree, gpu).expected) == (4, 16)
    assert node.doctor(f"{DEGRADED}={finding.subject}")["grave"] == []


@pytest.mark.parametrize(
    ("address", "name", "value"),
    [
        ("10:02.0", "max_link_width", 8),
        ("11:00.0", "current_link_width", 8),
        ("11:00.0", "device", "0x9999"),
        ("12:00.0", "power/runtime_status", "suspended"),
        ("12:00.0", "current_link_width", 0),
        ("12:00.0", "current_link_width", "Unknown"),
    ],
    ids=["wired narrow", "all alike", "another model", "asleep", "no width", "no number"],
)
def test_a_narrow_link_that_is_normal(node, board, twins, address, name, value):
    board.narrow("10:02.0", twins[1], 8)
    board.set(address, name, value)
    assert grave(node) == []


@pytest.mark.parametrize("sign", ["ports", "cpu"])
def test_a_guests_root_ports_are_flat_and_their_links_normal(node, board, twins, sign):
    board.narrow("10:02.0", twins[1], 8)
    assert not is_flat(read(node)[0])
    if sign == "cpu":
        node.write("sys/devices/system/cpu/modalias", "cpu:type:x86,ven0000fam0006mod008F:feature:,0000,009F,00C0\n")
    else:
        for port in ("10:01.0", "10:02.0"):
            board.set(port, "vendor", "0x1b36")
    assert is_flat(read(node)[0]) and grave(node) == []


def test_a_link_whose_maximum_is_unknown_is_not_passed(node, board, twins):
    board.narrow("10:02.0", twins[1], 8)
    board.set("10:02.0", "max_link_width", 255)
    diagnosis = node.diagnose()
    assert [each.code for each in diagnosis.skipped if each not in diagnosis.expected_skips] == [DEGRADED]


def test_a_gpu_that_reads_all_ones_has_vanished_unless_it_sleeps(node, board, twins):
    board.set("10:02.0", "current_link_width", 0)
    for name in ("current_link_width", "max_link_width"):
        board.set(twins[1], name, 63)
    (finding,) = grave(node)
    assert finding.code == "device-vanished" and finding.pods == ("default/train",)
    assert finding.message.startswith("GPU 1 (0000:12:00.0) is not answering on the PCIe bus")
    board.set(twins[1], "power/runtime_status", "suspended")
    assert grave(node) == []


def test_a_narrow_link_above_a_switch_is_one_finding_for_all_behind_it(node, board, twins):
    gpus = [board.plug(f"20 20:01.0 21:00.0 22:0{n}.0 2{3 + n}:00.0", AMD_GPU) for n in range(2)]
    node.add_plugin(GPU, dict.fromkeys([*twins, *gpus], (0,)))
    assert grave(node) == []
    board.narrow("20:01.0", "21:00.0", 8)
    (finding,) = grave(node)
    assert (finding.subject, finding.devices, finding.pods) == ("0000:21:00.0", tuple(gpus), ())
    assert "link above GPU 2 (0000:23:00.0), GPU 3 (0000:24:00.0) runs at x8" in finding.message


def test_a_cards_ports_are_one_finding_with_the_pods_on_their_functions(node, board):
    ports = [board.plug(f"10 10:0{card}.0 1{card}:00.{port}", PLAIN_NIC) for card in (1, 2) for port in (0, 1)]
    function = board.plug("10 10:02.0 12:00.2", PLAIN_NIC, links={"physfn": ports[3]}, current_link_width=0)
    node.add_plugin("example.com/sriov", {function: [0]})
    node.add_pod("router", {"main": {"example.com/sriov": [function]}})
    assert grave(node) == []
    for port in ports[2:]:
        board.narrow("10:02.0", port, 8)
    (finding,) = grave(node)
    assert (finding.devices, finding.pods) == ((*ports[2:], function), ("default/router",))
