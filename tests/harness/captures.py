"""Builds a Capture from values, so that a test of reasoning needs no socket and no process."""

import asyncio
import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from dpctl import DeviceEntry, ListedDevice, NotFound, NotListening, Plugin, PluginState, Settings, Version
from dpctl.capture import Capture, KubeletPaths, Reading
from dpctl.checkpoint.claims import encode_dra_state
from dpctl.checkpoint.devices import encode_device_checkpoint
from dpctl.checkpoint.raw_file import RawFile
from dpctl.errors import LeftOut
from dpctl.judge.run import diagnose, judged_state
from dpctl.model.api import ApiKind, ApiObjects
from dpctl.model.counters import Counters
from dpctl.model.drivers import Drivers
from dpctl.model.faults import EarlierLogs, KernelLog
from dpctl.model.hardware import HostDevice, Kind
from dpctl.model.host import CdiSpecs, HostPaths, Inventory
from dpctl.model.kubelet import KubeletState, KubeletStatus, LoggedPod, Registration, StartFacts
from dpctl.model.machine import Cpu, Machine, NumaNode, PciFunction
from dpctl.model.plugin_pods import PluginPods
from dpctl.model.plugins import PluginInfo, PluginOptions
from dpctl.model.pods import Allocatable, Container, KubeletDevice, Pod
from dpctl.model.processes import (
    ContainerFile,
    DeviceNumber,
    DeviceRules,
    DeviceUse,
    RunningContainer,
    RunningContainers,
)
from dpctl.model.runtime import Handler, HandlerFiles, Runtime, RuntimeContainer, RuntimePod
from dpctl.node.selection import Selection
from dpctl.reading.host import Host
from dpctl.reading.source import Node
from dpctl.render.device_documents import device_document
from dpctl.render.diagnosis import diagnosis_keys
from dpctl.subjects.api.sources import API_OBJECTS
from dpctl.subjects.cdi.sources import CDI_SPECS, HOST_PATHS
from dpctl.subjects.containers.sources import CONTAINER_VARIABLES, DEVICE_USE, PLUGIN_PODS, RUNNING_CONTAINERS
from dpctl.subjects.dra.sources import DRA_HEALTH
from dpctl.subjects.drivers.sources import DRIVERS
from dpctl.subjects.health.sources import COUNTERS, DAMAGE, IDENTITIES, PORTS
from dpctl.subjects.kernel_log.sources import EARLIER_LOGS, KERNEL_LOG
from dpctl.subjects.kubelet.read.config_values import config_from
from dpctl.subjects.kubelet.read.state_files import state_file_reading
from dpctl.subjects.kubelet.sources import (
    ALLOCATABLE,
    KUBELET_CONFIG,
    KUBELET_STATUS,
    KUBELET_VERSION,
    NEXT_START,
    POD_FOLDERS,
    POD_LOGS,
    POD_RESOURCES,
    REGISTRATION,
    STATE_FILES,
)
from dpctl.subjects.machine.sources import CGROUP_VERSION, CPUS, MACHINE
from dpctl.subjects.mig.sources import MIG_PLACES
from dpctl.subjects.nvidia.sources import NVIDIA_DAEMONS, NVIDIA_HOST
from dpctl.subjects.nvidia.values import NvidiaHost
from dpctl.subjects.pci.sources import ACS, HOST_DEVICES, PAST_RESOURCES, PCI_FUNCTIONS, PCI_TREE
from dpctl.subjects.plugins.read import failed
from dpctl.subjects.plugins.sources import DEVICE_LISTS, SOCKET_FILES, SOCKETS, STRAYS
from dpctl.subjects.runtime.sources import HANDLER_FILES, RUNTIME, RUNTIME_PODS
from dpctl.subjects.smi.sources import SMI
from dpctl.subjects.versions import VERSIONS
from dpctl.text.api_objects import trimmed
from dpctl.vendors.known import vendor_served_by
from tests.harness.machine import gpu_uuid

ROOT = "/var/lib/kubelet"
PLUGIN_DIR = f"{ROOT}/device-plugins"
PATHS = KubeletPaths("node1", PLUGIN_DIR, Reading(ROOT), pid=100, flags_seen=True)
TWO_NUMA_NODES = Machine(
    tuple(NumaNode(n, tuple(range(4 * n, 4 * n + 4)), 16 << 30, 8 << 30, (), (10, 20)) for n in (0, 1))
)
# The kubelet starts, its plugins come, and then it writes its checkpoint.
STARTED, PLUGINS_CAME, WRITTEN = 1000.0, 1010.0, 1020.0
BOOTED, NOW = 900, 5000
_DRA_HEAD = {"kind": "DRACheckpoint", "apiVersion": "checkpoint.dra.kubelet.k8s.io/v1"}
CONTAINERD = Runtime(
    "containerd",
    "v2.3.0",
    "/run/containerd/containerd.sock",
    None,
    BOOTED,
    "runc",
    {"runc": Handler(is_plain=True)},
    True,
)
HOST_FILES = {f"/dev/nvidia{minor}": DeviceNumber("c", 195, minor) for minor in range(4)}


def host_gpu(number: int, /, **changes) -> HostDevice:
    pci = PciFunction("10de", "2330", "030200", "nvidia", f"0000:{0x18 + number:02x}:00.0", "NVIDIA H100")
    gpu = HostDevice(gpu_uuid(number), pci, (0,), Kind.GPU, number, None, (f"/dev/nvidia{number}",))
    return replace(gpu, **{"listed_by": "10de", "number": DeviceNumber("c", 195, number)} | changes)


def is_of_kind(item: dict, kind: ApiKind) -> bool:
    return kind in (f"{item['kind'].lower()}s", f"{item['kind'].lower()}es")


def resource_slice(driver: str, devices: dict, generation=1) -> dict:
    """`devices` maps a name to the rest of its entry."""
    entries = [{"name": name, **rest} for name, rest in devices.items()]
    pool = {"name": "node1", "generation": generation, "resourceSliceCount": 1}
    return {"kind": "ResourceSlice", "spec": {"driver": driver, "nodeName": "node1", "pool": pool, "devices": entries}}


class BuiltNode:
    """A healthy node until it is told otherwise. `readings` and `context` replace those of the capture.

    With `root`, the host's devices, drivers, paths and CDI specs are read from that folder.
    """

    def __init__(self, root: Path | None = None):
        self.root, self.version = root, Version(1, 34, 3)
        self.config, self.listings, self.files, self.expect = {}, {}, {}, {}
        self.readings, self.context = {}, {}
        self.plugins, self.host_devices, self.config_written = {}, [], STARTED - 1
        self._healthy, self._connected, self._entries, self._pods, self._logs, self._folders = {}, set(), [], {}, {}, {}
        self.running, self.users, self.plugin_containers = {}, [], []
        self._claims, self.host_files = [], dict(HOST_FILES)
        self.runtime, self.runtimes_pods, self.helpers = CONTAINERD, {}, []
        if root:
            for name in ("etc/hostname", "usr/share/doc/README", "proc/driver/rtc", "sys/kernel/notes", "dev/null"):
                self.write(name, "node1")

    def write(self, name: str, text: str) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def add_plugin(self, resource: str, devices: dict, *, socket=None, registered=True, **fields) -> str:
        """`devices` maps each ID to its NUMA nodes. Returns the socket's path."""
        name = socket or f"{resource.replace('/', '_')}.sock"
        path = name if name.startswith("/") else f"{PLUGIN_DIR}/{name}"
        ready = Plugin(path, path, PluginState.READY, answers=True, options=PluginOptions(), created=PLUGINS_CAME)
        self.plugins[path] = replace(ready, registered=registered, **fields)
        if registered:
            self._healthy[resource] = {id_: None if numa is None else tuple(numa) for id_, numa in devices.items()}
            self._connected.add(resource)
        return path

    def add_driver(self, name: str, *, versions=("v1.DRAPlugin",), registered=True) -> str:
        """Returns the path of its registration socket."""
        info = PluginInfo("DRAPlugin", name, f"{ROOT}/plugins/{name}/dra.sock", versions)
        path = self.add_plugin(name, {}, socket=f"{ROOT}/plugins_registry/{name}-reg.sock", registered=False)
        self.plugins[path] = replace(self.plugins[path], info=info, endpoint=info.endpoint, registered=registered)
        return path

    def add_claim(self, name: str, uid: str, driver: str, devices: list[str]) -> None:
        """In dra_manager_state, for the pod of that UID. Without `devices`, its prepare has not returned."""
        listed = [{"PoolName": "node1", "DeviceName": each, "RequestNames": ["gpu"]} for each in devices]
        claim = {"ClaimUID": f"claim-{name}", "ClaimName": name, "Namespace": "default", "PodUIDs": {uid: {}}}
        self._claims.append(claim | {"DriverState": {driver: {"Devices": listed or None}}})
        self.files["dra"] = encode_dra_state(json.dumps(_DRA_HEAD | {"ClaimInfoStateList": self._claims}))

    def set_api(self, *items: dict) -> None:
        """As `kubectl get` lists them. Every kind counts as asked for."""
        kinds = {kind: [each for each in items if is_of_kind(each, kind)] for kind in ApiKind}
        objects = {kind: tuple(trimmed(kind, each) for each in kinds[kind]) for kind in kinds}
        self.readings[API_OBJECTS] = Reading(ApiObjects(objects))

    def list_from(self, socket: str, *devices: tuple, reply=b"") -> None:
        """The plugin's own list: each device's ID, health and NUMA nodes."""
        self.listings[socket] = Reading(tuple(ListedDevice(*device) for device in devices), raw=reply)

    def fail_socket(self, socket: str, error) -> None:
        self.plugins[socket] = failed(self.plugins[socket], error)

    def stale_socket(self, name: str) -> str:
        socket = self.add_plugin("none/none", {}, socket=name, registered=False)
        self.fail_socket(socket, NotListening(f"nobody listens on {socket}"))
        return socket

    def kill_plugin(self, resource: str, socket: str) -> None:
        self._connected.remove(resource)
        self.stale_socket(socket)

    def remove_plugin(self, resource: str, socket: str) -> None:
        """As if it had never been."""
        self._connected.remove(resource)
        del self._healthy[resource], self.plugins[socket]

    def fail_device(self, resource: str, device: str) -> None:
        del self._healthy[resource][device]

    def add_pod(self, name: str, containers: dict, *, init=None, response=b"", logs=True, since=WRITTEN) -> str:
        """`containers` and `init` map a container's name to {resource: IDs}. Returns the UID."""
        uid, listed = f"uid-{name}", []
        for container, resources in {**(init or {}), **containers}.items():
            devices = []
            for resource, ids in resources.items():
                numa = {id_: self._healthy[resource][id_] for id_ in ids}
                nodes = {node for each in numa.values() for node in each or [-1]}
                stored = {node: tuple(id_ for id_ in ids if node in (numa[id_] or [-1])) for node in nodes}
                self._entries.append(DeviceEntry(uid, container, resource, stored, response))
                devices += [KubeletDevice(resource, id_, numa[id_]) for id_ in ids]
            if container in containers:
                listed.append(Container(container, tuple(devices)))
        self._pods[uid], self._folders[uid] = Pod("default", name, tuple(listed)), since
        if logs:
            self._logs[uid] = LoggedPod("default", name, since)
        return uid

    def run_container(self, uid: str, files: dict | None, *, name="main", **fields) -> None:
        """`files` maps each device file that it has to a minor number. Its cgroup allows all, unless told otherwise."""
        inside = files and {path: ContainerFile(DeviceNumber("c", 195, minor)) for path, minor in files.items()}
        container = RunningContainer(uid, name, 812, "c0ffee", files=inside, rules=DeviceRules(lines=("a *:* rwm",)))
        self.running[uid, name] = replace(container, **fields)

    def start_sandbox(self, uid: str, *containers: RuntimeContainer, **fields) -> None:
        """What the runtime tells of a pod from `add_pod`."""
        name = uid.removeprefix("uid-")
        pod = RuntimePod(uid, "default", name, WRITTEN, containers=containers, serves=vendor_served_by(name))
        self.runtimes_pods[uid] = replace(pod, **fields)

    def delete_pod(self, uid: str) -> None:
        """Its entries and its log folder linger, as they do for a while on a real node."""
        del self._pods[uid], self._folders[uid]

    def stop_kubelet(self, error=None, state=KubeletState.DOWN) -> None:
        error = error or NotListening(f"the kubelet is down: nobody listens on {PATHS.registration_socket}")
        self.readings |= {
            KUBELET_STATUS: Reading(KubeletStatus(state, STARTED, WRITTEN), error),
            POD_RESOURCES: Reading(error=error),
            ALLOCATABLE: Reading(error=error),
            REGISTRATION: Reading(Registration(error)),
        }

    def capture(self) -> Capture:
        counted = [
            KubeletDevice(resource, id_, numa)
            for resource in self._connected
            for id_, numa in self._healthy[resource].items()
            if numa != ()
        ]
        readings = {
            KUBELET_STATUS: Reading(KubeletStatus(KubeletState.UP, STARTED, WRITTEN)),
            KUBELET_CONFIG: Reading(replace(config_from(self.config), flags_known=True, modified=self.config_written)),
            KUBELET_VERSION: Reading(self.version),
            DRA_HEALTH: Reading({}),
            PAST_RESOURCES: Reading(()),
            POD_RESOURCES: Reading(tuple(self._pods.values())),
            ALLOCATABLE: Reading(Allocatable(tuple(counted), (), ())),
            POD_LOGS: Reading(dict(self._logs)),
            POD_FOLDERS: Reading(dict(self._folders)),
            SOCKET_FILES: Reading(tuple(self.plugins)),
            SOCKETS: Reading(tuple(self.plugins.values())),
            STRAYS: Reading(()),
            REGISTRATION: Reading(Registration()),
            NEXT_START: Reading(StartFacts(on_node=True, running=True, version=self.version)),
            MACHINE: Reading(TWO_NUMA_NODES),
            CPUS: Reading(tuple(Cpu(cpu, cpu, cpu // 4, cpu // 4, cpu // 4) for cpu in range(8))),
            CGROUP_VERSION: Reading(2),
            HOST_DEVICES: Reading(
                Inventory(
                    tuple(self.host_devices), listed_vendors=frozenset(each.listed_by for each in self.host_devices)
                )
            ),
            PCI_FUNCTIONS: Reading(()),
            PCI_TREE: Reading({}),
            KERNEL_LOG: Reading(KernelLog(NOW, BOOTED, BOOTED)),
            HOST_PATHS: Reading(HostPaths()),
            CDI_SPECS: Reading(CdiSpecs()),
            RUNNING_CONTAINERS: Reading(RunningContainers(tuple(self.running.values()), dict(self.host_files), True)),
            CONTAINER_VARIABLES: Reading(()),
            PLUGIN_PODS: Reading(PluginPods(tuple(self.plugin_containers), helpers=tuple(self.helpers))),
            DEVICE_USE: Reading(DeviceUse(tuple(self.users))),
            DEVICE_LISTS: Reading(dict(self.listings)),
            API_OBJECTS: Reading(ApiObjects()),
            VERSIONS: Reading({}),
            RUNTIME: Reading(self.runtime),
            RUNTIME_PODS: Reading(tuple(self.runtimes_pods.values())),
            HANDLER_FILES: Reading(HandlerFiles()),
            DRIVERS: Reading(Drivers()),
            NVIDIA_HOST: Reading(NvidiaHost()),
            NVIDIA_DAEMONS: Reading(()),
            EARLIER_LOGS: Reading(EarlierLogs()),
            PORTS: Reading({}),
            DAMAGE: Reading(()),
            COUNTERS: Reading(Counters()),
            IDENTITIES: Reading({}),
            ACS: Reading({}),
            MIG_PLACES: Reading({}),
            SMI: Reading(error=LeftOut("only --smi asks nvidia-smi")),
        }
        capture = Capture(PATHS, taken=NOW).with_readings(readings | self._state_files())
        if self.root:
            sources = [
                HOST_DEVICES,
                PCI_FUNCTIONS,
                PCI_TREE,
                HOST_PATHS,
                CDI_SPECS,
                DRIVERS,
                NVIDIA_HOST,
                HANDLER_FILES,
                PORTS,
                DAMAGE,
                COUNTERS,
                IDENTITIES,
                ACS,
                MIG_PLACES,
            ]
            sources += [KERNEL_LOG, EARLIER_LOGS] if (self.root / "dev/kmsg").exists() else []
            reading = Node(Settings(), Host(str(self.root)), capture).read(sources, capture)
            with ThreadPoolExecutor(1) as thread:  # the test may have an event loop running
                capture = thread.submit(asyncio.run, reading).result()
        return replace(capture.with_readings(self.readings), **self.context)

    def diagnose(self, *ignore: str, **settings):
        return diagnose(self.capture(), Settings(ignore=ignore, **settings), self.expect)[1]

    def state(self):
        return judged_state(self.capture(), Settings())

    def doctor(self, *ignore: str) -> dict:
        """As `Dpctl.doctor`: the JSON, with each finding also under its code."""
        document = json.loads(json.dumps(diagnosis_keys(self.diagnose(*ignore))))
        grave = [finding["code"] for finding in document["findings"] if finding["severity"] != "info"]
        return document | {"grave": grave} | {finding["code"]: finding for finding in document["findings"][::-1]}

    def listed(self, **selected) -> dict:
        """What `list -o json` prints."""
        state, selection = self.state(), Selection(**selected)
        shown = [selection.narrow(each, state.hardware) for each in selection.with_uncounted(state, state.resources)]
        return json.loads(json.dumps(device_document(state, state.resources, shown, [])))

    def _state_files(self) -> dict:
        """`files` has the bytes of any that are to differ, by type."""
        registered = {resource: tuple(devices) for resource, devices in self._healthy.items()}
        contents = {"device": encode_device_checkpoint(self._entries, registered)} | self.files
        return {
            STATE_FILES[kind]: state_file_reading(
                RawFile(path, None, contents[kind], kind, (zlib.crc32(contents[kind]),))
            )
            if kind in contents
            else Reading(error=NotFound(f"{path} does not exist"))
            for kind, path in PATHS.state_files.items()
        }
