"""Measures `list` and `doctor` beside the last release, on a node with 8 GPUs, 8 ports and 128 virtual functions."""

import os
from pathlib import Path

from dpctl.sim.board import write_files
from tests.bench.release import compare, installed, released_dpctl
from tests.harness.machine import gpu_uuid, write_gpu, write_pci
from tests.harness.real_node import RealNode, container, pod
from tests.harness.running import PROJECT

GPU, NIC = "nvidia.com/gpu", "example.com/sriov"
LINK = {
    "current_link_width": 16,
    "max_link_width": 16,
    "current_link_speed": "32.0 GT/s",
    "max_link_speed": "32.0 GT/s",
}
LINK |= {"aer_dev_fatal": "TOTAL_ERR_FATAL 0", "aer_dev_nonfatal": "TOTAL_ERR_NONFATAL 0"}
LINK |= {"aer_dev_correctable": "TOTAL_ERR_COR 0", "config": "\0" * 4095}
PORT = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "400 Gb/sec (4X NDR)", "link_layer": "InfiniBand"}
PORT |= {f"counters/{name}": 1 for name in ("link_downed", "symbol_error", "port_rcv_errors", "link_error_recovery")}
PORT = {"fw_ver": "28.41.1000", "board_id": "MT_1"} | {f"ports/1/{name}": text for name, text in PORT.items()}


def seat(node: RealNode, address: str, switch: int) -> None:
    """Makes the device's entry on the bus a link into a tree, as in sysfs."""
    bridges = [f"0000:10:0{switch}.0", f"0000:11:0{switch}.0", f"0000:12:0{switch}.0"]
    folder = node.dir / "tree/pci0000:10"
    for name in (*bridges, address):
        folder /= name
        if not folder.exists():
            write_files(folder, LINK | {"class": "0x060400"})
            (node.dir / "pci" / name).symlink_to(folder)


def add_hardware(node: RealNode) -> None:
    driver, pci, functions = node.dir / "driver", node.dir / "pci", []
    pci.mkdir()
    for number in range(8):
        seat(node, f"0000:{0x18 + number:02x}:00.0", number // 2)
        write_gpu(driver, pci, number)
    for port in range(8):
        addresses = [f"0000:{0x40 + port:02x}:{place // 8:02x}.{place % 8}" for place in range(17)]
        for place, address in enumerate(addresses):
            seat(node, address, port // 2)
            number = 17 * port + place
            names = [f"net/ens{port}v{place}", f"infiniband/mlx5_{number}", f"infiniband_verbs/uverbs{number}"]
            links = {"physfn": addresses[0]} if place else {}
            write_pci(pci, address, "0x15b3", "0x020000", "mlx5_core", links=links, folders=names)
        write_files(pci / addresses[0] / f"infiniband/mlx5_{17 * port}", PORT)
        functions += addresses[1:]
    for folder, place in ((driver, "/proc/driver"), (pci, "/sys/bus/pci/devices")):
        node.run("mount", "--bind", folder, place, check=True)
    node.add_plugin(GPU, {gpu_uuid(number): [0] for number in range(8)}, socket="nvidia-gpu.sock")
    node.add_plugin(NIC, dict.fromkeys(functions, (0,)))


def write_log(path: Path, size: int) -> None:
    """What fills a busy node's log: pods' interfaces, and an application's Xid in every thousand lines."""
    with open(path, "w") as log:
        for number in range(size):
            text = f"cni0: port {number % 200}(veth{number:08x}) entered forwarding state"
            if number % 1000 == 999:
                text = "NVRM: Xid (PCI:0000:18:00): 31, pid=812, name=python3, Ch 00000008, MMU Fault"
            log.write(f"6,{number},{number * 1000},-;{text}\n")
            if log.tell() >= size - 200:
                return


if __name__ == "__main__":
    os.environ["GRPC_VERBOSITY"] = "NONE"
    programs = {"release": released_dpctl(), "now": installed("current", PROJECT)}
    with RealNode() as node:
        add_hardware(node)
        for number in range(4):
            node.submit(pod(f"job{number}", container("main", {GPU: 1, NIC: 2})))
        log = node.dir / "kmsg"
        log.touch()
        node.run("mount", "--bind", log, "/dev/kmsg", check=True)
        for size, name in ((256 << 10, "256 KiB"), (16 << 20, "16 MiB")):
            write_log(log, size)
            compare(f"A kernel log of {name}", programs, ["list", "doctor"], inside=node.command)
