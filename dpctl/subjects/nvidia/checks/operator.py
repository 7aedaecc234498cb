"""Where NVIDIA's GPU Operator has stopped."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dpctl.judge.case import Case
from dpctl.judge.entry import ERROR, WARNING, Fault, Skipped, code, need
from dpctl.judge.links import drivers, how_to_oust, unread
from dpctl.model.plugin_pods import PluginPods
from dpctl.model.runtime import RuntimeContainer, RuntimePod
from dpctl.model.wording import plural
from dpctl.subjects.containers.sources import PLUGIN_PODS
from dpctl.subjects.drivers.vendor_devices import VendorDevices
from dpctl.subjects.nvidia.checks.gpus import nvidia_gpus, nvidia_host
from dpctl.subjects.nvidia.operator import DRIVER_CONTAINERS, DRIVER_POD, TOOLKIT_CONTAINER, TOOLKIT_POD, operator_pods
from dpctl.subjects.nvidia.sources import NVIDIA_HOST
from dpctl.subjects.runtime.checks.handlers import HANDLER_SOURCES, missing_handlers
from dpctl.subjects.runtime.failures import start_failures
from dpctl.subjects.runtime.sources import RUNTIME_PODS
from dpctl.vendors.known import known_error
from dpctl.vendors.nvidia_stack import VALIDATIONS

_SUBJECT = "gpu-operator"
_FEWEST_CRASHES = 2


class _Stage(NamedTuple):
    name: str
    # Matches the name of the pod that does its work.
    pod: str
    # Those that do its work, and then the one that checks it.
    containers: tuple[str, ...]


_STAGES = (
    _Stage("driver", DRIVER_POD, (*DRIVER_CONTAINERS, "driver-validation")),
    _Stage("toolkit", TOOLKIT_POD, (TOOLKIT_CONTAINER, "toolkit-validation")),
    _Stage("cuda", "nvidia-cuda-validator-", ("cuda-validation",)),
    _Stage("plugin", "nvidia-device-plugin-validator-", ("plugin-validation",)),
)


@need(NVIDIA_HOST, RUNTIME_PODS)
def _operators_pods(case: Case) -> Iterator[Skipped]:
    if nvidia_gpus(case):
        yield from unread(case, NVIDIA_HOST, RUNTIME_PODS)


@code(
    "operator-stalled",
    ERROR,
    means="NVIDIA's GPU Operator has not finished one of its stages on this node: driver, toolkit, cuda or plugin. Its "
    "later pods wait in Init. It is a warning while the plugin still serves.",
    remedy="Mend what the finding quotes from that stage's pod, or from the Node's labels. Install nothing by hand.",
    rank=19,
    needs=[_operators_pods],
    uses=[drivers],
    consults=[PLUGIN_PODS, *HANDLER_SOURCES],
    causes=["driver-mismatch", "driver-incomplete", "toolkit-misconfigured", "fabric-manager-down"],
    must_last=1,
    gets_time=True,
)
def operator_stalled(case: Case) -> Iterator[Fault]:
    if (gpus := nvidia_gpus(case)) is None:
        return
    node = case.capture.node_object
    labels = list(_telling_labels(node.labels if node else {}, is_served=gpus.is_served))
    found = _failing_stage(case, gpus) or _unfinished_stage(case, gpus)
    if found is None and labels:
        fix = "See the log of the operator's own pod, and that of the pod which the label names."
        found = Fault(_SUBJECT, f"the GPU Operator has stopped on this node: {labels.pop(0)}", [], fix, explains=[])
    if found:
        found = found._replace(evidence=[*found.evidence, *labels], about=[gpus.vendor.name, _SUBJECT])
        if gpus.is_served:
            yield found._replace(severity=WARNING)
        else:
            waiting = [each.label for each in case.capture[RUNTIME_PODS].value or () if each.serves == gpus.vendor.name]
            yield found._replace(explains=[*gpus.topics, *(found.explains or ())], devices=gpus.names, pods=waiting)


def _failing_stage(case: Case, gpus: VendorDevices) -> Fault | None:
    """The first with a container that cannot start, or that keeps ending."""
    failures = [each for each in start_failures(case.capture) if each.serves == gpus.vendor.name and each.words]
    for stage in _STAGES:
        for failure in failures:
            is_own = failure.container in stage.containers or re.match(stage.pod, failure.pod.partition("/")[2])
            if is_own and not failure.ended:
                evidence = [f"the runtime says: {failure.quote}"]
                fix = _advice([failure.quote], "Mend that. If it is the image, see that one exists for this system.")
                return _stalled(stage, f"{failure.pod} cannot start", evidence, fix, failure.pod)
        for pod, container in _containers_of(case, stage):
            end = container.failure
            if end and end.start_error is None and (container.attempt >= _FEWEST_CRASHES or not gpus.is_served):
                how = f"ends with status {end.code}, after {plural(container.attempt, 'restart')}"
                fault = _with_log(case, stage, pod, container, how)
                if gpus.rival and container.name == DRIVER_CONTAINERS[-1]:
                    message = f"{fault.message}, as {gpus.rival} has the GPUs"
                    return fault._replace(message=message, fix=how_to_oust(gpus.rival))
                return fault
    return None


def _unfinished_stage(case: Case, gpus: VendorDevices) -> Fault | None:
    """The first without its mark. Marks are gone while the validator restarts, so they count only without a plugin."""
    marks = nvidia_host(case).validations
    if gpus.is_served or marks is None or not operator_pods(case.capture):
        return None
    # Older operators have a mark of its own for the host's driver. The plugin waits for no later stage.
    marks = tuple(each.removeprefix("host-") for each in marks)
    stage = next((each for each in _STAGES[:2] if f"{each.name}-ready" not in marks), None)
    if stage is None:
        return None
    running = [(pod, each) for pod, each in _containers_of(case, stage) if each.is_running]
    # In these two, the operator only waits for something that another finding names.
    if stage is _STAGES[0] and not gpus.bound and not any(each.name in DRIVER_CONTAINERS for _, each in running):
        return None
    if stage is _STAGES[1] and missing_handlers(case):
        return None
    mark = f"{VALIDATIONS} has no {stage.name}-ready"
    if not running:
        fix = "See why that stage's DaemonSet has no pod here, with `kubectl get daemonsets -A`."
        return _stalled(stage, "no container of that stage runs", [mark], fix)
    # The toolkit's own container runs for ever, so it is the check that tells.
    fault = _with_log(case, stage, *running[0 if stage is _STAGES[0] else -1], "has not finished")
    return fault._replace(evidence=[*fault.evidence, mark])


def _containers_of(case: Case, stage: _Stage) -> list[tuple[RuntimePod, RuntimeContainer]]:
    pods = operator_pods(case.capture)
    return [(pod, found) for name in stage.containers for pod in pods if (found := pod.container(name))]


def _with_log(case: Case, stage: _Stage, pod: RuntimePod, container: RuntimeContainer, how: str) -> Fault:
    lines = (case.capture[PLUGIN_PODS].value or PluginPods()).lines_of(pod.uid, container.name)
    whole = f"Its whole log: `kubectl logs -n {pod.namespace} {pod.name} -c {container.name}`."
    fix = f"{_advice(lines, 'Mend what it logged.')} {whole}" if lines else whole
    evidence = [f"it logged: {line}" for line in lines]
    return _stalled(stage, f"container {container.name} of {pod.label} {how}", evidence, fix, pod.label)


def _stalled(stage: _Stage, why: str, evidence: list[str], fix: str, *pods: str) -> Fault:
    message = f"the GPU Operator is stuck at its {stage.name} stage: {why}"
    return Fault(_SUBJECT, message, evidence, fix, explains=pods)


def _advice(lines: Sequence[str], otherwise: str) -> str:
    known = known_error("\n".join(lines))
    return known.advice if known else otherwise


def _telling_labels(labels: Mapping[str, str], *, is_served: bool) -> Iterator[str]:
    """Nothing tells how long a label has stood, so those that a node passes through count only without a plugin."""
    for key, value in sorted(labels.items()):
        name = key.removeprefix("nvidia.com/")
        has_failed = (name, value) in (("gpu-driver-upgrade-state", "upgrade-failed"), ("mig.config.state", "failed"))
        is_paused = name.startswith("gpu.deploy.") and value.startswith("paused-for-")
        is_off = name in ("gpu.deploy.operands", "gpu.deploy.device-plugin") and value == "false"
        if has_failed or (not is_served and (is_paused or is_off or (name, value) == ("mig.config.state", "pending"))):
            yield f"its label {key} is {value}"
