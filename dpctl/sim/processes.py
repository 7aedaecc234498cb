"""What the demo's processes and cgroups would show. It can start no containers, as it runs without root."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from dpctl.capture import Capture, Reading
from dpctl.model.access import GrantedFile
from dpctl.model.plugin_pods import PluginPods
from dpctl.model.processes import (
    ContainerFile,
    DeviceNumber,
    DeviceRules,
    DeviceUse,
    OpenDevices,
    RunningContainer,
    RunningContainers,
    Scope,
)
from dpctl.model.runtime import ContainerEnd, ContainerLog, Handler, Runtime, RuntimeContainer, RuntimePod
from dpctl.node.holders import PodIndex
from dpctl.node.join import NODE, join
from dpctl.node.live_grants import FOR_GRANTS
from dpctl.reading.source import Look, Source
from dpctl.sim.scenarios import Scenario
from dpctl.subjects.cdi.sources import CDI_SPECS
from dpctl.subjects.containers.grants import grants_with_files
from dpctl.subjects.containers.sources import CONTAINER_VARIABLES, DEVICE_USE, OWN_LOGS, PLUGIN_PODS, RUNNING_CONTAINERS
from dpctl.subjects.kubelet.sources import POD_LOGS
from dpctl.subjects.nvidia.sources import NVIDIA_DAEMONS
from dpctl.subjects.nvidia.values import FABRIC_MANAGER, Daemon
from dpctl.subjects.pci.sources import PAST_RESOURCES
from dpctl.subjects.runtime.sources import RUNTIME, RUNTIME_PODS
from dpctl.subjects.versions import VERSIONS

_GPUS = {f"/dev/nvidia{minor}": DeviceNumber("c", 195, minor) for minor in range(8)}
_NUMBERS = {
    **_GPUS,
    "/dev/nvidiactl": DeviceNumber("c", 195, 255),
    "/dev/nvidia-uvm": DeviceNumber("c", 509, 0),
    **{f"/dev/infiniband/uverbs{number}": DeviceNumber("c", 231, 192 + number) for number in range(4)},
}
_PIDS = {
    "train-0": 31877,
    "train-1": 48213,
    "notebook": 60154,
    "tune-7": 70412,
    **{f"bert-{n}": 31877 for n in range(4)},
}
_VICTIM = "train-1"
_HANDLERS = {"runc": Handler(is_plain=True), "nvidia": Handler("/usr/bin/nvidia-container-runtime")}
_RUNTIME = Runtime("containerd", "2.1.4", "/run/containerd/containerd.sock", None, 0, "nvidia", _HANDLERS, has_cdi=True)
_MISMATCH = (
    "failed to create containerd task: failed to create shim task: OCI runtime create failed: runc create "
    "failed: unable to start container process: error during container init: error running prestart hook #0: exit "
    "status 1, stderr: nvidia-container-cli: initialization error: nvml error: driver/library version mismatch: unknown"
)
_NO_FABRIC = ("loading the model", "RuntimeError: CUDA could not start. Error 802: system not yet initialized")
# In seconds, how long ago the victim's container last ended.
_ENDED = 40


def stand_in(scenario: Scenario, source: Source[Any]) -> Source[Any]:
    made_up: dict[Source[Any], Callable[[Capture], object]] = {
        RUNNING_CONTAINERS: lambda capture: RunningContainers(tuple(_containers(scenario, capture)), _NUMBERS, True),
        DEVICE_USE: lambda capture: DeviceUse(tuple(_users(scenario, capture))),
        VERSIONS: lambda _: {"kernel": "6.8.0-demo", "runtime": "containerd 2.1.4", "driver nvidia": "570.86.15"},
        PLUGIN_PODS: lambda _: PluginPods(),
        CONTAINER_VARIABLES: lambda _: (),
        PAST_RESOURCES: lambda _: (),
        RUNTIME: lambda _: _RUNTIME,
        RUNTIME_PODS: lambda capture: tuple(_runtimes_pods(scenario, capture)),
        NVIDIA_DAEMONS: lambda _: () if scenario is Scenario.NO_FABRIC_MANAGER else (Daemon(FABRIC_MANAGER),),
    }

    async def read(look: Look) -> Reading[object]:
        if source == OWN_LOGS:
            return Reading(_logs(scenario, look.settings.log_of or ""))
        return Reading(made_up[source](look.capture))

    # The specs are read after those two.
    needs = FOR_GRANTS if source in (RUNTIME, RUNTIME_PODS) else (*NODE, CDI_SPECS)
    return replace(source, read=read, after=[*source.after, *needs])


def _last_exit(scenario: Scenario, pod: str, capture: Capture) -> ContainerEnd | None:
    if pod == _VICTIM and scenario is Scenario.DRIVER_MISMATCH:
        return ContainerEnd(128, "StartError", capture.taken - _ENDED, _MISMATCH)
    if pod == _VICTIM and scenario is Scenario.NO_FABRIC_MANAGER:
        return ContainerEnd(1, "Error", capture.taken - _ENDED)
    return None


def _runtimes_pods(scenario: Scenario, capture: Capture) -> Iterator[RuntimePod]:
    index, logs = PodIndex(capture), capture[POD_LOGS].value or {}
    for pod in index.listed:
        if (uid := index.listed_holder(pod, "").pod_uid) in logs and uid:
            created, end = logs[uid].modified, _last_exit(scenario, pod.name, capture)
            containers = (RuntimeContainer(each.name, 0, created, end is None, end) for each in pod.containers)
            yield RuntimePod(uid, pod.namespace, pod.name, created, containers=tuple(containers))


def _logs(scenario: Scenario, wanted: str) -> dict[str, ContainerLog]:
    if scenario is Scenario.NO_FABRIC_MANAGER and _VICTIM in wanted:
        return {"main": ContainerLog(_NO_FABRIC, known_error=_NO_FABRIC[-1])}
    return {}


def _containers(scenario: Scenario, capture: Capture) -> Iterator[RunningContainer]:
    granted: dict[tuple[str, str], list[GrantedFile]] = defaultdict(list)
    for grant, files in grants_with_files(capture):
        granted[grant.pod_uid, grant.container] += files
    state = join(capture)
    pinnings = {each.holder.pod_uid: each for each in state.pinnings}
    shared = sorted(
        (state.machine.cpus if state.machine else frozenset()).difference(*(p.cpus for p in state.pinnings))
    )
    for (uid, name), files in granted.items():
        pod, pinning = PodIndex(capture).identify(uid).name or "", pinnings.get(uid)
        if pod not in _PIDS or not name or _last_exit(scenario, pod, capture):
            continue
        container_id = hashlib.sha256(uid.encode()).hexdigest()
        numbers = {each.path: _NUMBERS[each.host_path] for each in files}
        has_lost_gpus = scenario is Scenario.LOST_ACCESS and pod == _VICTIM
        allowed = [number for path, number in numbers.items() if not (has_lost_gpus and path in _GPUS)]
        container = RunningContainer(
            uid,
            name,
            _PIDS[pod],
            container_id,
            cpus=tuple(shared),
            memory_nodes=(0, 1),
            has_libraries=True,
            files={path: ContainerFile(number) for path, number in numbers.items()},
            rules=DeviceRules(lines=tuple(f"c {number} rw" for number in allowed)),
            scope=Scope(f"cri-containerd-{container_id}.scope", tuple(f"{each.systemd_path} rw" for each in allowed)),
        )
        yield replace(container, cpus=pinning.cpus, memory_nodes=pinning.memory[0].numa) if pinning else container


def _users(scenario: Scenario, capture: Capture) -> Iterator[OpenDevices]:
    for container in _containers(scenario, capture):
        files = tuple(container.files or ())
        yield OpenDevices(container.pid, "python3", files, container.pod_uid, container.name)
        if scenario is Scenario.UNINVITED_USER and container.pid == _PIDS[_VICTIM]:
            yield OpenDevices(73310, "gpu_burn", (next(path for path in files if path in _GPUS),))
