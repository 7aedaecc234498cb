"""The demo's node: two sockets, eight GPUs, SR-IOV functions and a few pods."""

import asyncio
import json
import os
import random
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from dpctl.checkpoint.files import FILE_NAMES
from dpctl.model.allocation import ContainerResponse, DeviceNode, Mount
from dpctl.model.devices import Numa
from dpctl.model.ordering import format_ranges, natural
from dpctl.model.pods import Container, KubeletDevice, MemoryBlock, Pod
from dpctl.reading.host import Host
from dpctl.sim import board
from dpctl.sim.board import write_files
from dpctl.sim.kubelet import SimKubelet
from dpctl.sim.plugin import DevicePlugin
from dpctl.sim.scenarios import Scenario
from dpctl.sim.server import leave_stale
from dpctl.subjects.kubelet.read.config import read_config
from dpctl.subjects.kubelet.read.startup import Startup
from dpctl.subjects.machine.sources import read_machine

_GIB = 1 << 30
_CPUS = ([*range(24), *range(48, 72)], [*range(24, 48), *range(72, 96)])
_GPU, _SHARED, _NIC, _KVM = (
    "nvidia.com/gpu",
    "nvidia.com/gpu.shared",
    "intel.com/sriov_rdma",
    "devices.kubevirt.io/kvm",
)
_DRIVER_SOCKET = "/run/nvidia-persistenced"
_MINUTE, _HOUR = 60, 3600
_POD_AGES = {"train-0": 7 * _HOUR, "train-1": 5 * _HOUR, "notebook": 2 * _HOUR, "eval-42": 50 * _MINUTE}
CAPACITY = {_GPU: 7, _SHARED: 8, _NIC: 4, _KVM: 40}
SOCKETS = {
    _GPU: "device-plugins/nvidia-gpu.sock",
    _SHARED: "device-plugins/nvidia-gpu.shared.sock",
    _NIC: "plugins_registry/intel.com_sriov_rdma.sock",
    _KVM: "device-plugins/kubevirt-kvm.sock",
}


UPTIME = 9 * _HOUR
# The kernel's priorities.
WARNING, INFO = 4, 6


class History:
    """Times are in seconds before it was made. The log's lines must be added in the order of their times."""

    def __init__(self, root: Path) -> None:
        self._root, self._now, self._lines = root, int(time.time()), 0
        write_files(root, {"proc/stat": f"btime {self._now - UPTIME}", "proc/uptime": f"{UPTIME}.00 {UPTIME * 60}.00"})

    def log(self, ago: float, priority: int, text: str) -> None:
        """Adds a record to the file that stands for /dev/kmsg."""
        with (self._root / "dev/kmsg").open("a") as log:
            log.write(f"{priority},{self._lines},{round((UPTIME - ago) * 1e6)},-;{text}\n")
        self._lines += 1

    def date(self, path: Path, ago: float) -> None:
        os.utime(path, (self._now - ago, self._now - ago))


class GpuNode:
    def __init__(self, root: Path, ranks: Mapping[str, str]) -> None:
        """`ranks` gives its pods other names, as those of jobs across nodes. It then has RDMA ports."""
        self._root, self._random, self._ranks = root, random.Random(4), ranks
        self._gpus = [f"GPU-{name}" for name in sorted((self._uuid() for _ in range(8)), key=natural)]
        self._nics = board.VIRTUAL_FUNCTIONS
        self._devices: dict[str, dict[str, Numa]] = {
            _GPU: {gpu: (index // 4,) for index, gpu in enumerate(self._gpus[: CAPACITY[_GPU]])},
            _SHARED: {f"{self._gpus[7]}::{replica}": (1,) for replica in range(CAPACITY[_SHARED])},
            _NIC: {nic: (index // 2,) for index, nic in enumerate(self._nics)},
            _KVM: {f"kvm{index}": None for index in range(CAPACITY[_KVM])},
        }
        self._write_host()
        self._history = History(root)
        host = Host(str(root))
        self._kubelet = SimKubelet(
            root, read_machine(host), read_config(host, ["/var/lib/kubelet/config.yaml"], Startup())
        )
        sockets = {resource: self._kubelet.root / path for resource, path in SOCKETS.items()}
        self._plugins = {
            name: DevicePlugin(sockets[name], name, self._devices[name], respond, has_preference=name == _GPU)
            for name, respond in (
                (_GPU, self._gpu_response),
                (_SHARED, self._gpu_response),
                (_NIC, self._nic_response),
                (_KVM, lambda _: ContainerResponse(devices=_nodes("/dev/kvm"))),
            )
        }

    async def start(self, scenario: Scenario) -> None:
        await self._kubelet.start()
        if scenario.uses_dra:
            await self._start_with_a_driver(scenario)
            return
        for resource in self._plugins:
            await self._start_plugin(resource)
        gpus, nics = self._gpus, self._nics
        await self._run("ml", "train-0", "main", {_GPU: gpus[0:2], _NIC: nics[0:1]}, cpus=_cores(1, 12), node=0)
        await self._run("ml", "train-1", "main", {_GPU: gpus[4:6], _NIC: nics[1:2]}, cpus=_cores(24, 12), node=1)
        await self._run("lab", "notebook", "jupyter", {_SHARED: [f"{gpus[7]}::0"]})
        finished = await self._run("ml", "eval-42", "main", {_GPU: gpus[6:7]})
        self._write_history()
        if self._ranks and scenario is not Scenario.PORT_SLOW:
            board.write_ports(self._root)
        await self._break(scenario)
        self._kubelet.delete_pod(finished)
        if scenario is Scenario.HEALTHY:
            self._history.date(self._kubelet.plugin_dir / FILE_NAMES["device"], _POD_AGES["eval-42"])

    async def _start_with_a_driver(self, scenario: Scenario) -> None:
        """A DRA driver serves the GPUs, in place of their two plugins."""
        from dpctl.sim.dra import SimulatedDriver

        del self._plugins[_GPU], self._plugins[_SHARED]
        for resource in self._plugins:
            await self._start_plugin(resource)
        driver = self._driver = SimulatedDriver(self._root, board.MINORS)
        await driver.start()
        minors = {"train-0": board.MINORS[0:2], "train-1": board.MINORS[4:6]}
        if scenario is Scenario.STUCK_CLAIM:
            minors["eval-42"] = []
        for name, own in minors.items():
            uid = self._uuid()
            container = Container("main", claims=(driver.prepare("ml", f"{name}-gpus", uid, own),))
            await self._kubelet.start_pod(uid, Pod("ml", name, (container,)))
        self._write_history()
        for path in driver.sockets:
            self._history.date(path, UPTIME - _MINUTE)
        if scenario is Scenario.STUCK_CLAIM:
            self._kubelet.folders_of(uid)[1].rmdir()  # logs come with the sandbox
        elif scenario is Scenario.DEAD_DRIVER:
            driver.die()

    def _write_history(self) -> None:
        history, kubelet = self._history, self._kubelet
        history.log(UPTIME, INFO, "Linux version 6.8.0-demo")
        history.log(UPTIME - 2, INFO, "PCI host bridge to bus 0000:00")
        history.log(UPTIME - 14, WARNING, "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  570.86.15")
        history.date(kubelet.root / "config.yaml", UPTIME + _HOUR)
        history.date(kubelet.plugin_dir / "kubelet.sock", UPTIME - 40)
        for place, plugin in enumerate(self._plugins.values()):
            history.date(plugin.socket, UPTIME - _MINUTE - place)
        ages = {self._ranks.get(name, name): age for name, age in _POD_AGES.items()}
        for uid, pod in kubelet.pods.items():
            for folder in kubelet.folders_of(uid):
                history.date(folder, ages[pod.name])

    async def _break(self, scenario: Scenario) -> None:
        plugin, kubelet = self._plugins[_GPU], self._kubelet
        match scenario:
            case Scenario.HELD_FAULT | Scenario.IDLE_FAULT:
                plugin.set_healthy(gpu := self._gpus[5 if scenario is Scenario.HELD_FAULT else 3], False)
                await self._until_uncounted(gpu)
            case Scenario.DEAD_PLUGIN | Scenario.WRONG_DIRECTORY:
                plugin.stop()
                await self._until_uncounted(self._gpus[0])
                plugin.socket.unlink(missing_ok=True)
                if scenario is Scenario.DEAD_PLUGIN:
                    leave_stale(plugin.socket)
                else:
                    elsewhere = self._root / "var/lib/k0s/kubelet/device-plugins" / plugin.socket.name
                    await DevicePlugin(elsewhere, _GPU, self._devices[_GPU], self._gpu_response).start()
            case Scenario.FROZEN_PLUGIN:
                plugin.stop()
                await self._until_uncounted(self._gpus[0])
                self._plugins[_GPU] = _Frozen(plugin.socket, _GPU, self._devices[_GPU], self._gpu_response)
                await self._start_plugin(_GPU)
            case Scenario.BROKEN_ALLOCATION:
                (self._root / "etc/cdi/nvidia.json").unlink()
            case Scenario.XID:
                # The plugin has restarted since, and so calls the GPU healthy again.
                gpu = f"PCI:{board.GPUS[5].removesuffix('.0')}"
                self._history.log(25 * _MINUTE, WARNING, f"NVRM: GPU at {gpu}: {self._gpus[5]}")
                text = "48, pid=48213, name=python3, An uncorrectable double bit error (DBE) has been detected on GPU"
                self._history.log(25 * _MINUTE, WARNING, f"NVRM: Xid ({gpu}): {text}")
                for resource in (_GPU, _SHARED):
                    self._history.date(self._plugins[resource].socket, 18 * _MINUTE)
            case Scenario.VANISHED_DEVICE:
                port = board.unplug(self._root, board.GPUS[5])
                self._history.log(25 * _MINUTE, INFO, f"pcieport {port}: pciehp: Slot(6): Link Down")
                self._history.log(25 * _MINUTE, INFO, f"pcieport {port}: pciehp: Slot(6): Card not present")
            case Scenario.PORT_DOWN:
                board.write_ports(self._root, down=0)
            case Scenario.PORT_SLOW:
                board.write_ports(self._root, slow=0)
            case Scenario.DRIVER_MISMATCH:
                board.install_libraries(self._root, "570.124.06")
            case Scenario.KUBELET_DOWN:
                await kubelet.stop()
                config = kubelet.root / "config.yaml"
                config.write_text(config.read_text().replace('"static"', '"none"'))

    async def _until_uncounted(self, gpu: str) -> None:
        while gpu in self._kubelet.endpoints[_GPU].healthy:
            await asyncio.sleep(0.001)

    async def live(self) -> None:
        """Things for a watch to see, over and over."""
        while True:
            await asyncio.sleep(1)
            job = await self._run("ml", "tune-7", "main", {_GPU: self._gpus[2:3]})
            await asyncio.sleep(1)
            self._plugins[_GPU].set_healthy(self._gpus[3], False)
            await asyncio.sleep(1.5)
            self._plugins[_NIC].stop()
            await asyncio.sleep(1.5)
            await self._start_plugin(_NIC)
            await asyncio.sleep(1.5)
            self._kubelet.delete_pod(job)
            await asyncio.sleep(1.5)
            self._plugins[_GPU].set_healthy(self._gpus[3], True)
            await asyncio.sleep(3)

    async def _start_plugin(self, resource: str) -> None:
        await self._plugins[resource].start()
        await self._kubelet.connect(resource, self._plugins[resource].socket)

    async def _run(
        self,
        namespace: str,
        name: str,
        container: str,
        ids: dict[str, list[str]],
        cpus: Sequence[int] = (),
        node: int = 0,
    ) -> str:
        devices = tuple(KubeletDevice(r, i, self._devices[r][i]) for r, chosen in ids.items() for i in chosen)
        memory = (MemoryBlock("memory", 192 * _GIB, (node,)), MemoryBlock("hugepages-1Gi", 8 * _GIB, (node,)))
        uid = self._uuid()
        containers = (Container(container, devices, tuple(cpus), memory if cpus else ()),)
        await self._kubelet.start_pod(uid, Pod(namespace, self._ranks.get(name, name), containers))
        return uid

    def _uuid(self) -> str:
        return str(uuid.UUID(int=self._random.getrandbits(128), version=4))

    def _gpu_response(self, ids: Sequence[str]) -> ContainerResponse:
        gpus = list(dict.fromkeys(device_id.partition("::")[0] for device_id in ids))
        return ContainerResponse(
            envs=(("NVIDIA_VISIBLE_DEVICES", ",".join(gpus)),),
            mounts=(Mount(_DRIVER_SOCKET, _DRIVER_SOCKET, read_only=True),),
            devices=_nodes("/dev/nvidiactl", "/dev/nvidia-uvm", *map(self._device_file, gpus)),
            cdi_devices=tuple(f"nvidia.com/gpu={gpu}" for gpu in gpus),
        )

    def _device_file(self, gpu: str) -> str:
        return f"/dev/nvidia{board.MINORS[self._gpus.index(gpu)]}"

    def _nic_response(self, ids: Sequence[str]) -> ContainerResponse:
        verbs = (f"/dev/infiniband/uverbs{self._nics.index(nic)}" for nic in ids)
        return ContainerResponse(envs=(("PCIDEVICE_INTEL_COM_SRIOV_RDMA", ",".join(ids)),), devices=_nodes(*verbs))

    def _write_host(self) -> None:
        config = {
            "kind": "KubeletConfiguration",
            "topologyManagerPolicy": "best-effort",
            "cpuManagerPolicy": "static",
            "reservedSystemCPUs": "0,48",
            "memoryManagerPolicy": "Static",
            "reservedMemory": [{"numaNode": node, "limits": {"memory": "4Gi"}} for node in (0, 1)],
            "systemReserved": {"memory": "8092Mi"},  # with the default eviction threshold, the sum of reservedMemory
        }
        cdi_devices = [
            {"name": gpu, "containerEdits": {"deviceNodes": [{"path": self._device_file(gpu)}]}} for gpu in self._gpus
        ]
        files = {
            "var/lib/kubelet/config.yaml": json.dumps(config),
            "etc/cdi/nvidia.json": json.dumps({"cdiVersion": "0.5.0", "kind": _GPU, "devices": cdi_devices}),
            "usr/lib/os-release": "ID=demo",
            f"{_DRIVER_SOCKET[1:]}/nvidia-persistenced.pid": "1",
        }
        for node, cpus in enumerate(_CPUS):
            folder = f"sys/devices/system/node/node{node}"
            files |= {
                f"{folder}/cpulist": format_ranges(cpus),
                f"{folder}/distance": "21 10" if node else "10 21",
                f"{folder}/meminfo": f"Node {node} MemTotal: {512 << 20} kB\nNode {node} MemFree: {301 << 20} kB",
                f"{folder}/hugepages/hugepages-1048576kB/nr_hugepages": "32",
                f"{folder}/hugepages/hugepages-1048576kB/free_hugepages": "24",
            }
            for cpu in cpus:
                topology = f"sys/devices/system/cpu/cpu{cpu}/topology"
                files |= {f"{topology}/physical_package_id": str(node), f"{topology}/core_id": str(cpu % 24)}
        board.write_files(self._root, files)
        board.write_board(self._root, self._gpus)


class _Frozen(DevicePlugin):
    """The stand-in kubelet does not make this call, so it has connected all the same."""

    async def get_device_plugin_options(self, message: object) -> NoReturn:
        while True:
            await asyncio.sleep(3600)


def _nodes(*paths: str) -> tuple[DeviceNode, ...]:
    return tuple(DeviceNode(path, path) for path in paths)


def _cores(first: int, count: int) -> list[int]:
    return [core + thread for core in range(first, first + count) for thread in (0, 48)]
