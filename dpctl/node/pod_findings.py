"""What is wrong with one pod that says nothing against the node, and so is for `describe pod` alone."""

from collections.abc import Iterator, Sequence

from dpctl.capture import Capture
from dpctl.model.description import PodDescription
from dpctl.model.drivers import Drivers
from dpctl.model.events import Event, EventType
from dpctl.model.faults import Gravity
from dpctl.model.findings import Finding, Severity
from dpctl.model.hardware import Kind
from dpctl.model.runtime import ContainerEnd, RuntimePod
from dpctl.model.wording import clock_time, length_of_time
from dpctl.subjects.containers.sources import CONTAINER_VARIABLES
from dpctl.subjects.drivers.sources import DRIVERS
from dpctl.subjects.runtime.failures import StartFailure
from dpctl.vendors.known import known_error, vendor_served_by
from dpctl.vendors.nvidia import NVIDIA
from dpctl.vendors.nvidia_cuda import unmet_requirement

# In bytes: what a runtime gives unless it is told otherwise.
_USUAL_SHARED_MEMORY = 64 << 20
_SIGNALS = {132: "SIGILL", 134: "SIGABRT", 135: "SIGBUS", 137: "SIGKILL", 139: "SIGSEGV", 143: "SIGTERM"}


def own_findings(capture: Capture, described: PodDescription, pod: RuntimePod | None) -> Iterator[Finding]:
    label = described.label
    is_explained = any(each.code == "pod-cannot-start" for each in described.diagnosis.findings)
    for container in described.containers:
        name, own = container.holder.container, pod.container(container.holder.container) if pod else None
        end = described.exits.get(name)
        is_running = own.is_running if own else container.running is not None
        log = (described.logs or {}).get(name)
        if own and own.refusals > 1 and not is_explained:
            message = f"the runtime has refused {own.refusals} times to create container {name}"
            yield _finding("container-failed", Severity.WARNING, label, message, "--api adds the runtime's words.")
        elif end and end.code and not is_running and not (is_explained and end.start_error is not None):
            yield _failed(described, name, end, log.known_error if log else None)
        elif log and log.known_error and (known := known_error(log.known_error)):
            message, evidence = (
                f"container {name} has logged an error whose cause is known",
                [f"it logged: {log.known_error}"],
            )
            yield _finding("known-error-logged", Severity.INFO, label, message, known.advice, evidence)
    yield from _small_shared_memory(described)
    yield from _newer_images(capture, described)


def _finding(
    code: str, severity: Severity, label: str, message: str, fix: str, evidence: Sequence[str] = ()
) -> Finding:
    return Finding(code, severity, label, message, fix, tuple(evidence), pods=(label,))


def _failed(described: PodDescription, name: str, end: ContainerEnd, logged: str | None) -> Finding:
    label = described.label
    if end.start_error is not None:
        known, words = known_error(end.start_error), StartFailure("", label, name, end.start_error, None).quote
        fix = known.advice if known else "Mend the cause at the end of those words."
        return _finding("container-failed", Severity.WARNING, label, f"container {name} could not start: {words}", fix)
    signal = f" ({_SIGNALS[end.code]})" if end.code in _SIGNALS else ""
    message = f"container {name} ended with status {end.code}{signal} at {clock_time(end.finished)}"
    evidence = [f"it logged: {logged}"] if logged else []
    faults = (each for each in described.events or () if each.type is EventType.FAULT)
    before = [each for each in faults if each.fault and each.fault.time <= end.finished + 1]
    if end.reason == "OOMKilled":
        message, fix = f"{message}, as it ran out of memory", "Raise its memory limit."
    elif before and (fault := before[-1].fault):
        holds = "may have held" if described.is_grant_forgotten else "held"
        gap = length_of_time(end.finished - min(fault.last_time, end.finished))
        message += f", {gap} after a fault on {_device(described, before[-1])}, which it {holds} ({fault.reason})"
        if fault.gravity is Gravity.APPLICATION:
            fix = "That kind of fault is the program's own, and the device needs nothing."
        else:
            fix = f"`dpctl describe device {fault.address}` says whether the device still has it."
    elif known := known_error(logged or ""):
        fix = known.advice
    elif vendor_served_by(described.name):
        fix = "It serves the node's devices, so look for the cause in its rights, its settings and the driver."
    elif described.events is None:
        fix = "The kernel log, which would show a fault of its devices, was not read."
    else:
        fix = "The kernel logged no fault of its devices meanwhile, so the cause is likely in the program or its input."
    return _finding("container-failed", Severity.WARNING, label, message, fix, evidence)


def _device(described: PodDescription, event: Event) -> str:
    physical = described.state.hardware.physicals.get(event.physical or "")
    return physical.label if physical else event.fault.address if event.fault else ""


def _small_shared_memory(described: PodDescription) -> Iterator[Finding]:
    for container in described.containers:
        physicals = (described.state.hardware.physical(each.device) for each in container.devices)
        gpus = {each.name for each in physicals if each and each.host and each.host.kind is Kind.GPU}
        size = container.running.shared_memory if container.running else None
        if len(gpus) > 1 and size is not None and size <= _USUAL_SHARED_MEMORY:
            message = (
                f"container {container.holder.container} has {len(gpus)} GPUs, and only {size >> 20} MiB in /dev/shm"
            )
            evidence = ["NCCL and data loaders that run out of it end with a bus error"]
            fix = "If they do, mount an emptyDir with the medium Memory there."
            yield _finding("shared-memory-small", Severity.INFO, described.label, message, fix, evidence)


def _newer_images(capture: Capture, described: PodDescription) -> Iterator[Finding]:
    """Under CDI nothing checks that as the container starts."""
    driver = (capture[DRIVERS].value or Drivers()).by_vendor.get(NVIDIA.name)
    for container in described.containers if driver and driver.version else ():
        key = described.uid, container.holder.container
        variables = {
            each.name: each.value
            for each in capture[CONTAINER_VARIABLES].value or ()
            if (each.pod_uid, each.container) == key
        }
        if container.devices and driver and (unmet := unmet_requirement(variables, driver.version or "")):
            message = (
                f"the image of container {key[1]} needs CUDA {unmet.needed}, and driver {driver.version} has "
                f"{unmet.given}"
            )
            fix = "Use an older image, or a node with a newer driver."
            evidence = (
                ["its own compatibility libraries can bridge that, on GPUs for data centres"]
                if unmet.may_bridge
                else []
            )
            severity = Severity.INFO if unmet.may_bridge else Severity.WARNING
            yield _finding("image-needs-newer-driver", severity, described.label, message, fix, evidence)
