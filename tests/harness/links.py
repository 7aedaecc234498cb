"""A built node with NVIDIA's whole stack in order, in which a test breaks one link."""

from dataclasses import replace

from dpctl.capture import Reading
from dpctl.model.drivers import Driver, Drivers
from dpctl.model.plugin_pods import PluginContainer
from dpctl.model.runtime import ContainerEnd, Handler, RuntimeContainer
from dpctl.subjects.drivers.sources import DRIVERS
from dpctl.subjects.nvidia.sources import NVIDIA_HOST
from dpctl.subjects.nvidia.values import NvidiaHost, Toolkit
from tests.harness.captures import CONTAINERD, NOW, BuiltNode, host_gpu
from tests.harness.gpus import advertise
from tests.harness.machine import gpu_uuid
from tests.harness.wire import env

GPU, VERSION, VARIABLE = "nvidia.com/gpu", "570.86.15", "NVIDIA_VISIBLE_DEVICES"
PLUGIN, PLUGINS_CONTAINER = "nvidia-device-plugin-daemonset-x1", "nvidia-device-plugin-ctr"
TOOLKIT = Toolkit("/etc/nvidia-container-runtime/config.toml", has_driver_in_root=True)
HANDLERS = {"runc": Handler(is_plain=True), "nvidia": Handler("/usr/bin/nvidia-container-runtime")}
DRIVER = Driver(
    {"nvidia": True, "nvidia_uvm": True, "nvidia_peermem": True, "nv_peer_mem": False},
    VERSION,
    "/",
    {"/usr/lib64/libnvidia-ml.so.1": VERSION, "/usr/lib64/libcuda.so.1": VERSION},
)
WRAPPING = (
    "failed to create containerd task: failed to create shim task: OCI runtime create failed: runc create failed: "
    "unable to start container process: "
)


def running(name="main", since=NOW - 1000, attempt=0) -> RuntimeContainer:
    return RuntimeContainer(name, attempt, since, is_running=True)


def ended(name="main", code=1, at=NOW - 100, attempt=0, reason="Error") -> RuntimeContainer:
    return RuntimeContainer(name, attempt, at - 5, last_exit=ContainerEnd(code, reason, at))


def not_started(words: str, name="main", at=NOW - 100) -> RuntimeContainer:
    return RuntimeContainer(name, 0, at, last_exit=ContainerEnd(128, "StartError", at, f"{WRAPPING}{words}: unknown"))


def with_stack(node: BuiltNode, *, served=True, count=2) -> BuiltNode:
    node.host_devices = [host_gpu(number) for number in range(count)]
    node.runtime = replace(CONTAINERD, default_handler="nvidia", handlers=HANDLERS)
    set_driver(node)
    set_nvidia(node)
    if served:
        advertise(node, [gpu_uuid(number) for number in range(count)])
    return node


def set_driver(node: BuiltNode, *, uptime=NOW, kernel="6.8.0", **changes) -> None:
    node.readings[DRIVERS] = Reading(Drivers({"NVIDIA": replace(DRIVER, **changes)}, kernel, uptime))


def set_nvidia(node: BuiltNode, toolkit=TOOLKIT, **changes) -> None:
    node.readings[NVIDIA_HOST] = Reading(
        NvidiaHost({"nvidia": toolkit}, **{"switches": 0, "validations": ()} | changes)
    )


def unload_driver(node: BuiltNode, bound_to=None, **changes) -> None:
    gpus = [
        replace(each, id=each.pci.address, listed_by=None, number=None, device_nodes=()) for each in node.host_devices
    ]
    node.host_devices = [replace(each, pci=replace(each.pci, driver=bound_to)) for each in gpus]
    set_driver(node, **{"loaded": dict.fromkeys(DRIVER.loaded, False), "version": None} | changes)


def add_job(node: BuiltNode, name: str, gpu: int, *containers, response=None, **sandbox) -> str:
    """The plugin answers by the variable alone, unless told otherwise."""
    response = env(VARIABLE, gpu_uuid(gpu)) if response is None else response
    uid = node.add_pod(name, {"main": {GPU: [gpu_uuid(gpu)]}}, response=response)
    node.start_sandbox(uid, *(containers or [running()]), **sandbox)
    return uid


def add_helper(node: BuiltNode, name: str, main: str, *containers, logs=None, **sandbox) -> str:
    """The pod of a plugin or an operator. `logs` has lines by container."""
    uid = node.add_pod(name, {main: {}})
    node.start_sandbox(uid, *containers, **sandbox)
    for container, lines in (logs or {}).items():
        if container == PLUGINS_CONTAINER:
            node.plugin_containers.append(PluginContainer(uid, container, known_as="NVIDIA", lines=tuple(lines)))
        else:
            node.helpers.append(PluginContainer(uid, container, lines=tuple(lines)))
    return uid


def tree(node: BuiltNode) -> list[tuple[str, str | None]]:
    """Each warning or error with its cause."""
    grave = (each for each in node.diagnose().findings if each.severity != "info")
    return [(each.code, each.caused_by and each.caused_by[0]) for each in grave]


def first(node: BuiltNode) -> str:
    """All that the first finding says."""
    finding = node.diagnose().findings[0]
    return " ".join([f"{finding.code}:", finding.message, *finding.evidence, finding.fix])


def is_calm(node: BuiltNode) -> bool:
    return not tree(node) and not node.diagnose().coverage.failures
