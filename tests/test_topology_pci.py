"""`topology --pci` through the command line."""

import shutil

import pytest

from tests.harness.machine import write_pci
from tests.harness.pcie import AMD_GPU, EFA, NVIDIA_GPU, PLAIN_NIC, RDMA_NIC, Board, rdma
from tests.harness.running import PROJECT, Dpctl

GPU = "amd.com/gpu"
PCI = ("topology", "--pci")


@pytest.fixture
def board(node):
    return Board(node.root)


def paths(document):
    return {(each["from"][5:], each["to"][5:]): each["path"] for each in document["pciPaths"]}


def test_the_tree_and_the_matrix_are_the_same_from_a_redacted_snapshot(node, board, folder):
    gpus = [
        board.plug("10 10:01.0 11:00.0 12:00.0 13:00.0", AMD_GPU),
        board.plug("80 80:01.0 81:00.0", AMD_GPU, numa=1),
    ]
    port = board.plug("10 10:01.0 11:00.0 12:01.0 14:00.0", RDMA_NIC, **rdma("mlx5_0"))
    function = board.plug("10 10:01.0 11:00.0 12:01.0 14:00.1", RDMA_NIC, links={"physfn": port})
    board.narrow("80:01.0", gpus[1], 8)
    node.add_plugin(GPU, {gpus[0]: [0], gpus[1]: [1]})
    node.add_plugin("example.com/sriov", {function: [0]})
    node.add_pod("train", {"main": {GPU: gpus[:1], "example.com/sriov": [function]}})
    result = node.dpctl(*PCI)
    assert result.stderr == ""
    assert result.stdout.splitlines()[:-2] == [
        "DEVICE            ADDRESS       LINK       DETAIL",
        "NUMA node 0",
        "`- root port      0000:10:01.0",
        "   `- switch      0000:11:00.0  x16",
        "      |- GPU 0    0000:13:00.0  x16        held by default/train",
        "      `- NIC      0000:14:00.0  x16        mlx5_0",
        "         `- 1 VF                           held by default/train",
        "NUMA node 1",
        "`- root port      0000:80:01.0",
        "   `- GPU 1       0000:81:00.0  x8 of x16",
        "",
        "PATH    GPU0  GPU1  NUMA",
        "GPU0    X     SYS   0",
        "GPU1    SYS   X     1",
        "mlx5_0  PIX   SYS   0",
    ]
    assert node.dpctl(*PCI, "-o", "name").stdout.split() == [gpus[0], port, gpus[1]]
    live = node.dpctl.json(*PCI)
    assert paths(live) == {("13:00.0", "81:00.0"): "SYS", ("13:00.0", "14:00.0"): "PIX", ("81:00.0", "14:00.0"): "SYS"}
    nic = live["pciDevices"][1]
    assert (nic["virtualFunctions"], nic["holders"][0]["pod"], live["pciFlat"]) == ([function], "train", False)

    node.dpctl("snapshot", folder / "saved.json", "--redact")
    saved = Dpctl(options=["--from", folder / "saved.json"])
    assert saved.json(*PCI)["pciPaths"] == live["pciPaths"] and "train" not in saved(*PCI).stdout
    assert saved.doctor()["grave"] == ["link-degraded"]


@pytest.mark.parametrize("columns", [80, 50])
def test_a_large_node_fits_the_terminal(node, board, columns):
    gpus = []
    for number in range(8):
        bus = 0x10 * (number + 1)
        switch = f"{bus:02x} {bus:02x}:01.0 {bus + 1:02x}:00.0 {bus + 2:02x}"
        gpus.append(board.plug(f"{switch}:00.0 {bus + 3:02x}:00.0", AMD_GPU, numa=number // 4))
        for own in range(bus + 4, bus + 8):
            board.plug(f"{switch}:0{own - bus}.0 {own:02x}:00.0", EFA, numa=number // 4, **rdma(f"rdmap{own}s0"))
    node.add_plugin(GPU, dict.fromkeys(gpus, (0,)))
    node.add_pod("a-training-job-with-a-long-name-worker-0", {"main": {GPU: gpus}})
    with node.dpctl.terminal(*PCI, columns=columns) as screen:
        assert screen.finish() == 0
        lines = screen.text.splitlines()
    # What the terminal itself had to wrap would start at the margin.
    tree = lines[1 : lines.index("")]
    assert all(line.startswith(("NUMA node", "│", "├", "└", " ")) for line in tree)
    assert columns < 80 or "held by default/a-training-job-with-a-long-name-worker-0" in tree[4]
    cells = [cell for line in lines if line.startswith("rdmap20s0") for cell in line.split()[1:-1]]
    assert cells == ["PIX", "NODE", "NODE", "NODE", "SYS", "SYS", "SYS", "SYS"]


def test_a_flat_tree_is_called_flat(node, board):
    node.add_plugin(GPU, {board.plug("00 00:1e.0", AMD_GPU, numa=-1): None})
    board.plug("00 00:05.0", PLAIN_NIC, numa=-1, folders=["net/ens\x1b[5"])
    text = node.dpctl(*PCI).stdout
    assert "The PCIe tree is flat" in text and "No known NUMA node" in text and "\x1b" not in text
    assert node.dpctl.json(*PCI)["pciFlat"] is True


def test_a_device_that_is_gone_is_shown_and_one_that_cannot_be_placed_is_a_failure(node, board):
    gpu = board.plug("10 10:01.0 11:00.0", AMD_GPU)
    node.add_plugin(GPU, {gpu: [0], "0000:12:00.0": [0]})
    assert "0000:12:00.0  -     gone from the host" in node.dpctl(*PCI).stdout
    write_pci(node.root / "sys/bus/pci/devices", "0000:12:00.0", *AMD_GPU)
    assert "does not show the place of GPU 1 (0000:12:00.0)" in node.dpctl(*PCI, exits=3).stderr
    assert paths(node.dpctl.json(*PCI, exits=3)) == {("11:00.0", "12:00.0"): None}
    shutil.rmtree(node.root / "sys/bus")
    assert "/sys/bus/pci/devices" in node.dpctl.fails(*PCI)


def test_a_tree_is_not_drawn_without_its_gpus(node, board):
    board.plug("10 10:01.0 11:00.0", NVIDIA_GPU)
    shutil.rmtree(node.root / "proc/driver")
    assert "/proc/driver/nvidia/gpus is not mounted" in node.dpctl.fails(*PCI)


def test_what_cannot_be_answered():
    assert "too old for that" in Dpctl().fails(*PCI, "--from", PROJECT / "tests/snapshots/format-1.json")
    assert "Leave out gpu" in Dpctl().fails(*PCI, "gpu", "--demo", exits=2)


def test_the_demos_nodes():
    nodes = Dpctl().json(*PCI, "--demo", "--node", "gpu1,gpu2")["items"]
    assert [paths(each)["18:00.0", "3b:00.0"] for each in nodes] == ["PIX", "PIX"]
    healthy = Dpctl(options=["--demo", "--scenario", "healthy"])
    gpus = [each for each in healthy.json("list", "nvidia.com/gpu")["devices"] if each["index"] == 0]
    assert [each["deviceNodes"] for each in gpus] == [["/dev/nvidia2"]] and healthy("list").stderr == ""
