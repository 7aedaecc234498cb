"""Each of doctor's codes on values: a node that has the fault, and one that is nearly the same and has not."""

from dataclasses import replace

import pytest

import dpctl
from dpctl.capture import Reading
from dpctl.checkpoint.cpus import CpuEntry, encode_cpu_state
from dpctl.errors import Blocked, NotServed
from dpctl.judge.catalogue import all_checks, all_sources
from dpctl.model.counters import Counters, Damage
from dpctl.model.faults import EarlierLogs, Gravity, KernelLog, LoggedFault
from dpctl.model.hardware import HostDevice, Kind
from dpctl.model.host import CdiDevice, CdiSpecs, ContainerVariable, HostPaths, PathKind, SpecFile
from dpctl.model.kubelet import KubeletState, Registration
from dpctl.model.log_signs import LINK_WENT_DOWN
from dpctl.model.machine import PciFunction
from dpctl.model.pcie import LinkEnd, Seat
from dpctl.model.ports import Port
from dpctl.model.processes import DeviceRules, OpenDevices, Scope
from dpctl.model.runtime import HandlerFiles
from dpctl.subjects.api.requests import node_object
from dpctl.subjects.cdi.sources import CDI_SPECS, HOST_PATHS
from dpctl.subjects.containers.sources import CONTAINER_VARIABLES
from dpctl.subjects.health.sources import COUNTERS, DAMAGE, IDENTITIES, PORTS
from dpctl.subjects.kernel_log.sources import EARLIER_LOGS, KERNEL_LOG
from dpctl.subjects.kubelet.sources import ALLOCATABLE, KUBELET_STATUS, POD_RESOURCES, REGISTRATION
from dpctl.subjects.machine.sources import MACHINE
from dpctl.subjects.nvidia.sources import NVIDIA_DAEMONS
from dpctl.subjects.nvidia.values import Daemon
from dpctl.subjects.pci.sources import ACS, HOST_DEVICES, PCI_TREE
from dpctl.subjects.plugins.sources import STRAYS
from dpctl.subjects.runtime.sources import HANDLER_FILES
from dpctl.subjects.smi.sources import SMI
from dpctl.subjects.smi.values import SmiReport
from tests.harness import links
from tests.harness.captures import (
    BOOTED,
    NOW,
    PLUGIN_DIR,
    ROOT,
    STARTED,
    TWO_NUMA_NODES,
    WRITTEN,
    BuiltNode,
    host_gpu,
    resource_slice,
)
from tests.harness.machine import gpu_uuid
from tests.harness.wire import device, env, field

GPU = "example.com/gpu"
SOCKET = f"{PLUGIN_DIR}/example.com_gpu.sock"
FOUR = {"gpu0": [0], "gpu1": [0], "gpu2": [1], "gpu3": [1]}
DRIVER = "gpu.nvidia.com"
VARIABLE = "NVIDIA_VISIBLE_DEVICES"
# By code: a function that sets a node up with the fault or without it, and the finding's subject.
CASES = {}


def case(name, subject):
    def register(arrange):
        CASES[name] = arrange, subject
        return arrange

    return register


def all_healthy(**changes):
    return [(id_, changes.get(id_, "Healthy"), tuple(numa)) for id_, numa in FOUR.items()]


@pytest.fixture
def node():
    built = BuiltNode()
    built.add_plugin(GPU, FOUR)
    return built


@case("host-driver-unresponsive", "/proc/driver/nvidia/gpus/0000:18:00.0/information")
def _(node, faulty):
    path = "/proc/driver/nvidia/gpus/0000:18:00.0/information"
    node.readings[HOST_DEVICES] = Reading(error=Blocked.after(path, 5) if faulty else dpctl.PermissionDenied(path))


@case("device-fault", gpu_uuid(0))
def _(node, faulty):
    node.host_devices = [host_gpu(0)]
    node.add_plugin(GPU, {gpu_uuid(0): [0]})
    gravity = Gravity.HARDWARE if faulty else Gravity.APPLICATION
    fault = LoggedFault(NOW - 60, NOW - 60, "0000:18:00.0", "nvidia", gravity, "Xid")
    node.readings[KERNEL_LOG] = Reading(KernelLog(NOW, BOOTED, BOOTED, (fault,)))


@case("kubelet-config-invalid", "kubelet")
def _(node, faulty):
    node.config |= {"memoryManagerPolicy": "Static", "reservedMemory": [{"limits": {"memory": "100Mi"}}]}
    node.config["kubeReserved"] = {"memory": "1Gi" if faulty else "0"}
    node.config_written = STARTED + 1


@case("state-file-invalid", f"{ROOT}/cpu_manager_state")
def _(node, faulty):
    node.files["cpu"] = b'{"policyName":"none","defaultCpuSet":"","checksum":%d}' % (1 if faulty else 1353318690)


@case("kubelet-down", "kubelet")
def _(node, faulty):
    if faulty:
        node.stop_kubelet()
    else:
        node.stop_kubelet(dpctl.ConnectionLost("it hung up"), KubeletState.UNKNOWN)


@case("kubelet-unresponsive", "kubelet")
def _(node, faulty):
    if faulty:
        node.stop_kubelet(dpctl.Unresponsive("no answer"), KubeletState.UNRESPONSIVE)
    else:
        node.readings[ALLOCATABLE] = Reading(error=NotServed("too old"))


@case("registration-unreachable", "kubelet")
def _(node, faulty):
    node.readings[REGISTRATION] = Reading(
        Registration(dpctl.NotFound("gone") if faulty else dpctl.PermissionDenied(""))
    )


@case("pod-resources-down", "kubelet")
def _(node, faulty):
    node.readings[POD_RESOURCES] = node.readings[ALLOCATABLE] = Reading(error=dpctl.NotFound("there is no socket"))
    node.context["paths"] = replace(node.capture().paths, flags_seen=faulty)


@case("socket-stale", f"{PLUGIN_DIR}/old.sock")
def _(node, faulty):
    socket = node.stale_socket("old.sock")
    if not faulty:
        node.fail_socket(socket, dpctl.NotFound("it went between the listing and the dialling"))


@case("plugin-unresponsive", SOCKET)
def _(node, faulty):
    node.fail_socket(SOCKET, dpctl.Unresponsive("no answer") if faulty else dpctl.CallFailed("an old plugin"))


@case("plugin-broken", SOCKET)
def _(node, faulty):
    node.fail_socket(
        SOCKET, dpctl.ProtocolViolation("not gRPC", "See its log.") if faulty else dpctl.PermissionDenied("denied")
    )


@case("plugin-unregistered", f"{PLUGIN_DIR}/example.com_nic.sock")
def _(node, faulty):
    node.add_plugin("example.com/nic", {"nic0": [0]}, registered=not faulty)


@case("plugin-wrong-directory", "/var/lib/k0s/kubelet/device-plugins/a.sock")
def _(node, faulty):
    path = "/var/lib/k0s/kubelet/device-plugins/a.sock"
    state = dpctl.PluginState.READY if faulty else dpctl.PluginState.STALE
    node.readings[STRAYS] = Reading((dpctl.Plugin(path, path, state, answers=faulty),))


@case("plugin-duplicate", GPU)
def _(node, faulty):
    if faulty:
        node.add_plugin(GPU, FOUR, socket="gpu.sock")
    else:
        node.stale_socket("gpu.sock")


@case("plugin-late", GPU)
def _(node, faulty):
    node.delete_pod(node.add_pod("train", {"main": {GPU: ["gpu0"]}}, since=STARTED + (-100 if faulty else 100)))


@case("device-vanished", gpu_uuid(1))
def _(node, faulty):
    node.add_plugin("nvidia.com/gpu", {gpu_uuid(n): [0] for n in range(2)})
    node.host_devices = [host_gpu(0)] if faulty else [host_gpu(0), host_gpu(1)]


@case("count-unexpected", GPU)
def _(node, faulty):
    node.expect = {"gpu": 5 if faulty else 4}


@case("resource-lost", GPU)
def _(node, faulty):
    if faulty:
        node.kill_plugin(GPU, SOCKET)
    else:
        node.plugins[SOCKET] = replace(node.plugins[SOCKET], registered=None)


@case("resource-empty", GPU)
def _(node, faulty):
    for id_ in list(FOUR)[: 4 if faulty else 3]:
        node.fail_device(GPU, id_)


@case("device-not-advertised", gpu_uuid(1))
def _(node, faulty):
    node.host_devices = [host_gpu(0), host_gpu(1)]
    node.add_plugin(GPU, {gpu_uuid(n): [0] for n in range(1 if faulty else 2)})


@case("device-left-out", gpu_uuid(1))
def _(node, faulty):
    node.host_devices = [host_gpu(0), host_gpu(1, excluded_because="the driver is told to exclude it")]
    node.add_plugin(GPU, {gpu_uuid(n): [0] for n in range(1 if faulty else 2)})


@case("held-device-unhealthy", "default/train")
def _(node, faulty):
    node.add_pod("train", {"main": {GPU: ["gpu0"]}})
    node.fail_device(GPU, "gpu0" if faulty else "gpu1")


@case("device-held-twice", f"{GPU}/gpu0")
def _(node, faulty):
    first = node.add_pod("a", {"main": {GPU: ["gpu0"]}})
    node.add_pod("b", {"main": {GPU: ["gpu0"]}}, init={"setup": {GPU: ["gpu0"]}})
    if not faulty:
        node.delete_pod(first)


@case("allocation-broken", "default/train")
def _(node, faulty):
    node.add_pod("train", {"main": {GPU: ["gpu0"]}}, response=device("/dev/gpu0"))
    node.readings[HOST_PATHS] = Reading(HostPaths({"/dev/gpu0": PathKind.MISSING if faulty else PathKind.DEVICE}))


@case("allocation-bypassed", "default/train")
def _(node, faulty):
    uid = node.add_pod("train", {"main": {GPU: ["gpu0"]}}, response=env(VARIABLE, "0"))
    node.readings[CONTAINER_VARIABLES] = Reading(
        (ContainerVariable(uid, "main", VARIABLE, "all" if faulty else "void"),)
    )


def train_on_gpu_0(node) -> str:
    node.host_devices = [host_gpu(0), host_gpu(1)]
    node.add_plugin("nvidia.com/gpu", {gpu_uuid(n): [0] for n in range(2)})
    return node.add_pod("train", {"main": {"nvidia.com/gpu": [gpu_uuid(0)]}}, response=env(VARIABLE, gpu_uuid(0)))


@case("device-access-at-risk", "default/train")
def _(node, faulty):
    scope = Scope("a.scope", () if faulty else ("/dev/char/195:0 rw",))
    node.run_container(train_on_gpu_0(node), {"/dev/nvidia0": 0}, scope=scope)


@case("device-not-in-container", "default/train")
def _(node, faulty):
    node.run_container(train_on_gpu_0(node), {} if faulty else {"/dev/nvidia0": 0})


@case("device-wrong", "default/train")
def _(node, faulty):
    node.run_container(train_on_gpu_0(node), {"/dev/nvidia0": 1 if faulty else 0})


@case("device-access-lost", "default/train")
def _(node, faulty):
    rules = DeviceRules(lines=("c *:* m", "c 195:0 r" if faulty else "c 195:* rw"))
    node.run_container(train_on_gpu_0(node), {"/dev/nvidia0": 0}, rules=rules)


@case("device-used-without-grant", gpu_uuid(0))
def _(node, faulty):
    train_on_gpu_0(node)
    node.users = [OpenDevices(900, "python3" if faulty else "nv-hostengine", ("/dev/nvidia0",))]


@case("cpuset-drift", "default/train")
def _(node, faulty):
    uid = node.add_pod("train", {"main": {}})
    node.config |= {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
    node.files["cpu"] = encode_cpu_state(2, "static", "0,3-7", [CpuEntry(uid, "main", "1-2")])
    node.run_container(uid, {}, cpus=(4, 5) if faulty else (1, 2))


@case("topology-invalid", GPU)
def _(node, faulty):
    node.add_plugin(GPU, {"gpu0": [2] if faulty else [1], "gpu1": None})


@case("admission-stalls", "kubelet")
def _(node, faulty):
    empty_nodes = [replace(TWO_NUMA_NODES.nodes[0], id=number, cpus=()) for number in range(2, 34)]
    node.readings[MACHINE] = Reading(replace(TWO_NUMA_NODES, nodes=(*TWO_NUMA_NODES.nodes, *empty_nodes)))
    node.version = dpctl.Version(1, 29, 4)
    node.config["topologyManagerPolicy"] = "single-numa-node" if faulty else "none"


@case("numa-fragmented", GPU)
def _(node, faulty):
    node.config["topologyManagerPolicy"] = "single-numa-node"
    node.add_pod("train", {"a": {GPU: ["gpu0"]}, "b": {GPU: ["gpu2" if faulty else "gpu1"]}})


@case("kubelet-known-bug", "kubelet")
def _(node, faulty):
    node.version = dpctl.Version(1, 26, 5 if faulty else 6)
    node.add_pod("train", {"main": {GPU: ["gpu0"]}})


@case("list-too-large", SOCKET)
def _(node, faulty):
    node.list_from(SOCKET, *all_healthy(), reply=bytes((4 << 20) + faulty))


@case("health-misspelled", SOCKET)
def _(node, faulty):
    node.list_from(SOCKET, *all_healthy(gpu0="healthy" if faulty else "Healthy"))
    if faulty:
        node.fail_device(GPU, "gpu0")


@case("link-degraded", gpu_uuid(1))
def _(node, faulty):
    node.host_devices = [host_gpu(n) for n in range(2)]
    node.add_plugin(GPU, {gpu_uuid(n): [0] for n in range(2)})

    def seat(number, width, slot):
        port, gpu = f"0000:10:0{number}.0", host_gpu(number).pci.address
        return gpu, Seat("pci0000:10", (LinkEnd(port, width, slot),), LinkEnd(gpu, width, 16))

    node.readings[PCI_TREE] = Reading(dict([seat(0, 16, slot=16), seat(1, 8, slot=16 if faulty else 8)]))


@case("device-id-duplicate", SOCKET)
def _(node, faulty):
    node.list_from(SOCKET, *all_healthy(), *all_healthy()[: 1 if faulty else 0])


@case("device-unhealthy", GPU)
def _(node, faulty):
    node.list_from(SOCKET, *all_healthy(gpu0="Unhealthy" if faulty else "Healthy"))
    if faulty:
        node.fail_device(GPU, "gpu0")


@case("kubelet-view-stale", GPU)
def _(node, faulty):
    node.list_from(SOCKET, *all_healthy())
    if faulty:
        node.fail_device(GPU, "gpu0")


@case("driver-down", DRIVER)
def _(node, faulty):
    node.add_claim("gpus", node.add_pod("train", {"main": {}}), DRIVER, ["gpu-0"])
    if not faulty:
        node.add_driver(DRIVER)


@case("driver-unresponsive", DRIVER)
def _(node, faulty):
    node.fail_socket(node.add_driver(DRIVER), dpctl.Unresponsive("no answer") if faulty else dpctl.CallFailed("no"))


@case("driver-unregistered", DRIVER)
def _(node, faulty):
    node.add_driver(DRIVER, versions=("v1beta1.DRAPlugin",), registered=False)
    node.version = dpctl.Version(1, 34 if faulty else 33, 4)


@case("slice-missing", DRIVER)
def _(node, faulty):
    node.add_driver(DRIVER)
    node.set_api()
    node.context["taken"] = STARTED + (40 if faulty else 25)


@case("device-served-twice", gpu_uuid(1))
def _(node, faulty):
    node.host_devices = [host_gpu(0), host_gpu(1)]
    node.add_plugin("nvidia.com/gpu", {gpu_uuid(n): [0] for n in range(2 if faulty else 1)})
    node.add_driver(DRIVER)
    node.set_api(resource_slice(DRIVER, {"gpu-1": {}}))


@case("claim-unprepared", "default/gpus")
def _(node, faulty):
    node.add_driver(DRIVER)
    node.add_claim(
        "gpus", node.add_pod("train", {"main": {}}, logs=False, since=NOW - (60 if faulty else 5)), DRIVER, []
    )


@case("claim-not-released", "default/gpus")
def _(node, faulty):
    node.add_driver(DRIVER)
    node.add_claim("gpus", uid := node.add_pod("train", {"main": {}}), DRIVER, ["gpu-0"])
    if faulty:
        node.delete_pod(uid)


def set_node_object(node, offered=4, ready="True"):
    condition = {"type": "Ready", "status": ready, "message": "container runtime is down"}
    status = {"conditions": [condition], "allocatable": {GPU: str(offered)}}
    item = {"kind": "Node", "metadata": {"name": "node1"}, "status": status}
    node.set_api(item)
    node.context["node_object"] = node_object(item)


@case("node-not-ready", "kubelet")
def _(node, faulty):
    set_node_object(node, ready=str(not faulty))


@case("node-offers-fewer", GPU)
def _(node, faulty):
    set_node_object(node, offered=3)
    node.context["taken"] = WRITTEN + (31 if faulty else 29)


@case("device-tainted", gpu_uuid(1))
def _(node, faulty):
    node.host_devices = [host_gpu(1)]
    node.add_driver(DRIVER)
    node.add_claim("gpus", node.add_pod("train", {"main": {}}), DRIVER, ["gpu-1"])
    taint = {"key": f"{DRIVER}/{'xid' if faulty else 'reserved'}", "value": "79", "effect": "NoSchedule"}
    node.set_api(resource_slice(DRIVER, {"gpu-1": {"taints": [taint]}}))


@case("driver-not-loaded", "NVIDIA")
def _(node, faulty):
    node.remove_plugin(GPU, SOCKET)
    links.with_stack(node, served=not faulty)
    if faulty:
        links.unload_driver(node)


@case("driver-mismatch", "NVIDIA")
def _(node, faulty):
    links.set_driver(links.with_stack(node), version="570.1.1" if faulty else links.VERSION)


@case("driver-incomplete", "NVIDIA")
def _(node, faulty):
    links.set_driver(links.with_stack(node), loaded=links.DRIVER.loaded | {"nvidia_uvm": False})
    links.add_job(node, "train", 0, links.running() if faulty else links.ended(code=0))


@case("fabric-manager-down", "NVIDIA")
def _(node, faulty):
    links.set_nvidia(links.with_stack(node), switches=4)
    node.readings[NVIDIA_DAEMONS] = Reading(() if faulty else (Daemon("nv-fabricmanage"),))


@case("imex-broken", "nvidia-imex")
def _(node, faulty):
    links.add_job(links.with_stack(node), "train", 0, response=env("NVIDIA_IMEX_CHANNELS", "0"))
    node.readings[NVIDIA_DAEMONS] = Reading(() if faulty else (Daemon("nvidia-imex"),))


@case("gpudirect-missing", "gpudirect")
def _(node, faulty):
    links.set_driver(links.with_stack(node), loaded=links.DRIVER.loaded | {"nvidia_peermem": False})
    links.set_nvidia(node, is_open_module=not faulty)
    pci = PciFunction("15b3", "1021", "020700", "mlx5_core", "0000:3b:00.0")
    node.host_devices.append(HostDevice(pci.address, pci, (0,), Kind.NIC))
    node.add_plugin("rdma/ib", {pci.address: [0]})


@case("toolkit-misconfigured", links.TOOLKIT.path)
def _(node, faulty):
    links.set_nvidia(links.with_stack(node), replace(links.TOOLKIT, root="/opt", has_driver_in_root=not faulty))


@case("operator-stalled", "gpu-operator")
def _(node, faulty):
    node.remove_plugin(GPU, SOCKET)
    links.with_stack(node, served=not faulty)
    driver = links.ended("nvidia-driver-ctr") if faulty else links.running("nvidia-driver-ctr")
    links.add_helper(node, "nvidia-driver-daemonset-x", driver.name, driver, logs={driver.name: ["make: error 2"]})


@case("runtime-handler-missing", "nvidia")
def _(node, faulty):
    links.with_stack(node).readings[HANDLER_FILES] = Reading(HandlerFiles(frozenset({"nvidia" if faulty else "kata"})))


@case("runtime-not-selected", "default/train")
def _(node, faulty):
    links.add_job(links.with_stack(node), "train", 0, handler="" if faulty else "nvidia")
    node.runtime = replace(node.runtime, default_handler="runc")


@case("pod-cannot-start", "default/train")
def _(node, faulty):
    uid = node.add_pod("train", {"main": {GPU: ["gpu0"]} if faulty else {}})
    node.start_sandbox(uid, links.not_started("the hook has an error that nobody knows"))


@case("cdi-spec-broken", "a.com/b")
def _(node, faulty):
    node.add_pod("train", {"main": {GPU: ["gpu0"]}}, response=field(5, field(1, "a.com/b=c")))
    specs = CdiSpecs({"a.com/b=c": CdiDevice("/etc/cdi/a.json")}, files=(SpecFile("/etc/cdi/a.json", ("a.com/b=c",)),))
    node.readings[CDI_SPECS] = Reading(CdiSpecs() if faulty else specs)


@case("cdi-disabled", "containerd")
def _(node, faulty):
    CASES["cdi-spec-broken"][0](node, False)
    node.runtime = replace(node.runtime, has_cdi=not faulty)


@case("device-unusable", "default/train")
def _(node, faulty):
    uid = node.add_pod("train", {"main": {GPU: ["gpu0"]}}, response=device("/dev/nvidia0"))
    node.run_container(uid, {"/dev/nvidia0": 0}, has_libraries=not faulty)


@case("mig-offered-whole", gpu_uuid(0))
def _(node, faulty):
    links.with_stack(node).host_devices[0] = host_gpu(0, instances=3 if faulty else 0)


ADAPTERS = [f"0000:{0x40 + number:02x}:00.0" for number in range(3)]
UP = Port("mlx5_0", 1, "ACTIVE", "LinkUp", "400 Gb/sec (4X NDR)")


def with_ports(node, **first) -> None:
    """A pod holds a GPU, and the first of three adapters."""
    functions = (PciFunction("15b3", "1021", "020700", "mlx5_core", each) for each in ADAPTERS)
    node.host_devices = [host_gpu(0), *(HostDevice(each.address, each, (0,), Kind.NIC) for each in functions)]
    node.add_plugin("a.com/rdma", dict.fromkeys(ADAPTERS, (0,)))
    node.add_plugin("nvidia.com/gpu", {gpu_uuid(0): [0]})
    node.add_pod("train", {"main": {"a.com/rdma": ADAPTERS[:1], "nvidia.com/gpu": [gpu_uuid(0)]}})
    ports = [UP._replace(**first), UP._replace(device="mlx5_1"), UP._replace(device="mlx5_2")]
    node.readings[PORTS] = Reading({address: (port,) for address, port in zip(ADAPTERS, ports, strict=True)})


@case("port-down", "mlx5_0")
def _(node, is_faulty):
    with_ports(node, state="DOWN" if is_faulty else "ACTIVE")


@case("port-slow", "mlx5_0")
def _(node, is_faulty):
    with_ports(node, rate="200 Gb/sec (2X NDR)", board=None if is_faulty else "another card")


@case("port-flapping", ADAPTERS[0])
def _(node, is_faulty):
    with_ports(node)
    flaps = LoggedFault(NOW - 90, NOW - 60, ADAPTERS[0], "mlx5", Gravity.NOTICE, LINK_WENT_DOWN, 3 if is_faulty else 2)
    node.readings[KERNEL_LOG] = Reading(KernelLog(NOW, BOOTED, BOOTED, (flaps,)))


@case("link-errors-growing", ADAPTERS[0])
def _(node, is_faulty):
    with_ports(node)
    grown = {"symbol_error" if is_faulty else "pcie_corrected": 4}
    node.readings[COUNTERS] = Reading(Counters({ADAPTERS[0]: dict.fromkeys(grown, 500)}, {ADAPTERS[0]: grown}))


@case("device-damaged", ADAPTERS[0])
def _(node, is_faulty):
    with_ports(node)
    node.readings[DAMAGE] = Reading((Damage(ADAPTERS[0], "is worn", "/sys/wear", "Replace it."),) * is_faulty)


@case("device-differs", ADAPTERS[0])
def _(node, is_faulty):
    with_ports(node)
    versions = ("28.1", "28.2", "28.2" if is_faulty else "28.3")
    node.readings[IDENTITIES] = Reading({at: {"firmware": each} for at, each in zip(ADAPTERS, versions, strict=True)})


@case("acs-redirects", "acs")
def _(node, is_faulty):
    with_ports(node)
    above = LinkEnd("0000:10:01.0"), LinkEnd("0000:11:00.0")
    ends = {"0000:18:00.0": "0000:12:00.0", ADAPTERS[0]: "0000:12:01.0"}
    seats = {end: Seat("pci0000:10", (*above, LinkEnd(port)), LinkEnd(end)) for end, port in ends.items()}
    node.readings[PCI_TREE] = Reading(seats)
    node.readings[ACS] = Reading({"0000:12:00.0": False, "0000:12:01.0": is_faulty, "0000:12:02.0": True})


@case("earlier-fault", gpu_uuid(0))
def _(node, is_faulty):
    with_ports(node)
    fault = LoggedFault(5, 5, "0000:18:00.0", "nvidia", Gravity.HARDWARE, "Xid 79: off the bus")
    boot = KernelLog(9, 1, 1, (fault if is_faulty else replace(fault, cleared_by="a reload"),))
    node.readings[EARLIER_LOGS] = Reading(EarlierLogs((boot, boot)))


@case("gpu-reports-fault", gpu_uuid(0))
def _(node, is_faulty):
    with_ports(node)
    node.readings[SMI] = Reading(SmiReport({"0000:18:00.0": {"ecc" if is_faulty else "serial": "2"}}))


@case("smi-unresponsive", "nvidia-smi")
def _(node, is_faulty):
    with_ports(node)
    node.readings[SMI] = Reading(SmiReport(hang="it did not return" if is_faulty else None))


@pytest.mark.parametrize("name", all_checks())
def test_a_fault_gives_its_code_as_the_first_root_cause(node, name):
    arrange, subject = CASES[name]
    arrange(node, True)
    first = node.diagnose().findings[0]
    assert (first.code, first.subject, first.severity, first.caused_by) == (
        name,
        subject,
        all_checks()[name].severity,
        None,
    )
    assert first.message and first.evidence and first.fix


@pytest.mark.parametrize("name", all_checks())
def test_its_near_miss_gives_no_warning_and_not_that_code(node, name):
    CASES[name][0](node, False)
    findings = node.diagnose().findings
    assert [each for each in findings if each.code == name or each.severity != "info"] == []


@pytest.mark.parametrize("name", all_checks())
def test_a_source_that_fails_never_turns_a_finding_into_a_pass(node, name):
    CASES[name][0](node, True)
    arranged = node.readings
    for source in all_sources() - {KUBELET_STATUS}:
        # For a code that tells of a source's own failure, another failure is another fault.
        is_the_fault = source in arranged and arranged[source].error
        if not is_the_fault:
            node.readings = {**arranged, source: Reading(error=dpctl.Unreadable(f"{source.name} cannot be read"))}
            diagnosis = node.diagnose()
            assert name in {each.code for each in (*diagnosis.findings, *diagnosis.skipped)}, source.name


def test_every_case_is_of_a_code_in_the_catalogue():
    assert CASES.keys() == all_checks().keys()


def test_a_healthy_node_has_no_finding_and_only_expected_skips(node):
    node.add_pod("train", {"main": {GPU: ["gpu0"]}})
    diagnosis = node.diagnose()
    assert diagnosis.findings == () and set(diagnosis.skipped) == diagnosis.expected_skips != set()


@pytest.mark.parametrize("policy", ["single-numa-node", "restricted"])
@pytest.mark.parametrize("failed", [(), ("gpu1",), ("gpu1", "gpu3")])
def test_an_idle_node_is_not_fragmented(node, policy, failed):
    node.config["topologyManagerPolicy"] = policy
    for id_ in failed:
        node.fail_device(GPU, id_)
    assert node.diagnose().findings == ()


def test_a_spec_that_does_not_parse_is_evidence_for_a_name_that_none_defines(node):
    node.add_pod("train", {"main": {GPU: ["gpu0"]}}, response=field(5, field(1, "a.com/b=c")))
    node.readings[CDI_SPECS] = Reading(CdiSpecs(broken=tuple(f"spec {n} is empty" for n in range(20))))
    evidence = node.diagnose().findings[-1].evidence
    assert evidence[0] == "spec 0 is empty" and evidence[-1].endswith("defines a.com/b=c")


def test_a_fault_that_could_not_be_confirmed_is_shown_as_skipped(node):
    CASES["plugin-broken"][0](node, True)
    node.context["unconfirmed"] = frozenset({("plugin-broken", SOCKET)})
    diagnosis = node.diagnose()
    assert diagnosis.findings == ()
    assert [each.code for each in diagnosis.skipped if each not in diagnosis.expected_skips] == ["plugin-broken"]
