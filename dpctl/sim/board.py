"""The demo's PCIe devices, as sysfs and NVIDIA's driver show them.

Each NUMA node has two switches with two GPUs each, and a NIC beside its first two GPUs.
"""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

GPUS = [f"0000:{bus}:00.0" for bus in ("18", "36", "54", "72", "90", "ae", "cc", "ea")]
# The N of /dev/nvidiaN. As on real boards, it does not follow the PCI order.
MINORS = [2, 3, 0, 1, 6, 7, 4, 5]
_PORTS = ["0000:3b:00.0", "0000:af:00.0"]
VIRTUAL_FUNCTIONS = [f"{port[:-1]}{function}" for port in _PORTS for function in (2, 3)]
_UPLINK = "0000:02:00.0"
_NVSWITCHES = 4
DRIVER = "570.86.15"
_BUS = "sys/bus/pci/devices"
_PCI_IDS = "8086  Intel\n\t1533  I210 Ethernet\n\t1592  E810-C Ethernet\n\t1889  E810 virtual function\n"


class _Model(NamedTuple):
    vendor: str
    device: str
    device_class: str
    driver: str
    width: int


_ROOT_PORT = _Model("0x8086", "0x352a", "0x060400", "pcieport", 16)
_SWITCH_PORT = _Model("0x1000", "0xc030", "0x060400", "pcieport", 16)
_GPU = _Model("0x10de", "0x2330", "0x030200", "nvidia", 16)
_NIC = _Model("0x8086", "0x1592", "0x020000", "ice", 16)
_FUNCTION = _Model("0x8086", "0x1889", "0x020000", "iavf", 0)
_ONBOARD_NIC = _Model("0x8086", "0x1533", "0x020000", "igb", 1)


class _Switch(NamedTuple):
    numa: int
    root_port: str
    bus: int
    devices: Sequence[str]


_SWITCHES = [
    _Switch(0, "0000:14:01.0", 0x15, [*GPUS[0:2], _PORTS[0]]),
    _Switch(0, "0000:14:03.0", 0x51, GPUS[2:4]),
    _Switch(1, "0000:8c:01.0", 0x8D, [*GPUS[4:6], _PORTS[1]]),
    _Switch(1, "0000:8c:03.0", 0xC9, GPUS[6:8]),
]


def write_files(root: Path, files: Mapping[str, object]) -> None:
    for folder in {(root / name).parent for name in files}:
        folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (root / name).write_text(f"{text}\n")


def write_board(root: Path, uuids: Sequence[str]) -> None:
    """`uuids` are those of the GPUs, in PCI order."""
    (root / _BUS).mkdir(parents=True)
    port = _add(root, _host_bridge(root, "0000:00:1c.0"), "0000:00:1c.0", _ROOT_PORT._replace(width=1), 0)
    (_add(root, port, _UPLINK, _ONBOARD_NIC, 0) / "net/eno1").mkdir(parents=True)
    for switch in _SWITCHES:
        port = _add(root, _host_bridge(root, switch.root_port), switch.root_port, _ROOT_PORT, switch.numa)
        upstream = _add(root, port, f"0000:{switch.bus:02x}:00.0", _SWITCH_PORT, switch.numa)
        for slot, address in enumerate(switch.devices):
            downstream = _add(root, upstream, f"0000:{switch.bus + 1:02x}:{slot:02x}.0", _SWITCH_PORT, switch.numa)
            if address in GPUS:
                _add(root, downstream, address, _GPU, switch.numa)
            else:
                _add_nic(root, downstream, address, switch.numa)

    files = {"usr/share/misc/pci.ids": _PCI_IDS}
    for address, uuid, minor in zip(GPUS, uuids, MINORS, strict=True):
        information = f"Model: NVIDIA H100 80GB HBM3\nGPU UUID: {uuid}\nDevice Minor: {minor}\nGPU Excluded: No"
        information += "\nVideo BIOS: 96.00.74.00.01"
        files[f"proc/driver/nvidia/gpus/{address}/information"] = information
    for number in range(_NVSWITCHES):
        files[f"proc/driver/nvidia-nvswitch/devices/0000:{0x05 + number:02x}:00.0/information"] = ""
    files |= {f"sys/module/{name}/version": DRIVER for name in ("nvidia", "nvidia_uvm", "nvidia_peermem")}
    write_files(root, files | {"usr/bin/nvidia-container-runtime": "", "proc/sys/kernel/osrelease": "6.8.0-demo"})
    install_libraries(root, DRIVER)
    (root / "dev/infiniband").mkdir(parents=True)
    verbs = [f"infiniband/uverbs{number}" for number in range(len(VIRTUAL_FUNCTIONS))]
    for name in ("kvm", "nvidiactl", "nvidia-uvm", *(f"nvidia{minor}" for minor in MINORS), *verbs):
        os.mkfifo(root / "dev" / name)  # the one kind of device node that needs no root


def install_libraries(root: Path, version: str) -> None:
    for name in ("libcuda", "libnvidia-ml"):
        write_files(root, {f"usr/lib64/{name}.so.{version}": ""})
        link = root / f"usr/lib64/{name}.so.1"
        link.unlink(missing_ok=True)
        link.symlink_to(f"{name}.so.{version}")


def write_ports(root: Path, *, down: int | None = None, slow: int | None = None) -> None:
    """Gives each NIC an RDMA port of its own."""
    for number, address in enumerate(_PORTS):
        state, physical = ("1: DOWN", "3: Disabled") if number == down else ("4: ACTIVE", "5: LinkUp")
        rate = "25 Gb/sec (1X EDR)" if number == slow else "100 Gb/sec (4X EDR)"
        files = {"state": state, "phys_state": physical, "rate": rate, "link_layer": "Ethernet"}
        write_files(root / _BUS / address / f"infiniband/roce{number}/ports/1", files)
        (root / _BUS / address / f"infiniband_verbs/uverbs{len(VIRTUAL_FUNCTIONS) + number}").mkdir(parents=True)


def unplug(root: Path, address: str) -> str:
    """Returns the port that it was behind. NVIDIA's driver keeps listing a GPU that a job has open."""
    link = root / _BUS / address
    folder = link.resolve()
    bus = int(address.split(":")[1], 16)
    write_files(folder.parent, {"secondary_bus_number": bus, "subordinate_bus_number": bus})
    shutil.rmtree(folder)
    link.unlink()
    return folder.parent.name


def _host_bridge(root: Path, root_port: str) -> Path:
    return root / f"sys/devices/pci{root_port.rpartition(':')[0]}"


def _add_nic(root: Path, above: Path, port: str, numa: int) -> None:
    interface = f"ens{_PORTS.index(port) + 1}f0"
    (_add(root, above, port, _NIC, numa) / "net" / interface).mkdir(parents=True)
    for place, address in enumerate(each for each in VIRTUAL_FUNCTIONS if each[:-1] == port[:-1]):
        folder, number = _add(root, above, address, _FUNCTION, numa), VIRTUAL_FUNCTIONS.index(address)
        (folder / "physfn").symlink_to(f"../{port}")
        for name in (f"net/{interface}v{place}", f"infiniband/irdma{number}", f"infiniband_verbs/uverbs{number}"):
            (folder / name).mkdir(parents=True)


def _add(root: Path, above: Path, address: str, model: _Model, numa: int) -> Path:
    folder = above / address
    files = {"vendor": model.vendor, "device": model.device, "class": model.device_class, "numa_node": numa}
    write_files(folder, files | {"current_link_width": model.width, "max_link_width": model.width})
    (folder / "driver").symlink_to(f"/sys/bus/pci/drivers/{model.driver}")
    (root / _BUS / address).symlink_to(f"../../../{folder.relative_to(root / 'sys')}")
    return folder
