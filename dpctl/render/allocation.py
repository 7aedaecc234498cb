"""What `allocate` shows."""

from collections.abc import Iterator, Sequence

from dpctl.model.allocation import Allocation, ContainerResponse, PodTrial
from dpctl.model.findings import Finding
from dpctl.model.node import NodeState
from dpctl.render import documents
from dpctl.render.documents import Json
from dpctl.render.folding import fold_ids
from dpctl.render.steps import step_lines
from dpctl.render.text import GOOD, HEADING, NAME, NONE, SEVERITY_STYLES, Line, Span, field, numa_text, paragraph

_MOST_LINES = 32
_HOW = {
    "request": "by --id",
    "only-choice": "the only ones that fit",
    "plugin-preference": "by the plugin's preference",
    "arbitrary": "the first that fit; the kubelet takes any of those",
}


def allocation_lines(state: NodeState, allocation: Allocation, width: int | None) -> list[Line]:
    numa = {device.id: device.numa for device in state.devices if device.resource == allocation.resource}
    backings = state.hardware.backings.get(allocation.resource, {})

    def text(device_id: str) -> str:
        host = backings[device_id].host if device_id in backings else None
        facts = [f"GPU {host.index}"] if host and host.index is not None else []
        facts += [f"NUMA {numa_text(numa[device_id])}"] if numa.get(device_id) else []
        return f"{device_id} ({', '.join(facts)})" if facts else device_id

    picked = list(map(text, allocation.device_ids))
    picked = fold_ids(allocation.device_ids) if len(picked) > _MOST_LINES else picked
    sent = "no Allocate"
    if allocation.called:
        calls = "Allocate and PreStartContainer" if allocation.pre_start_called else "Allocate"
        sent = f"{calls}; the kubelet recorded nothing"
    if allocation.error:
        sent += ", and the plugin refused"
    return [
        *field("Resource", [allocation.resource or allocation.socket or NONE], width),
        *field("Devices", picked, width),
        *field("Picked", [_HOW[allocation.chosen_by]], width),
        *field("Sent", [sent], width),
    ]


def response_lines(
    response: ContainerResponse, width: int | None, *, indent: int = 0, brief: bool = False
) -> list[Line]:
    """`brief` leaves out the empty parts."""

    def mapped(container_path: str, host_path: str, mode: str) -> str:
        return f"{container_path}{'' if host_path == container_path else f' from {host_path}'} ({mode})"

    parts = {
        "Env": [f"{name}={value}" for name, value in response.envs],
        "Mounts": [mapped(m.container_path, m.host_path, "ro" if m.read_only else "rw") for m in response.mounts],
        "Device nodes": [mapped(d.container_path, d.host_path, d.permissions) for d in response.devices],
        "Annotations": [f"{name}={value}" for name, value in response.annotations],
        "CDI devices": list(response.cdi_devices),
    }
    return [
        line
        for label, values in parts.items()
        if values or not brief
        for line in field(label, values, width, indent=indent)
    ]


def finding_lines(findings: Sequence[Finding], width: int | None, *, checked: bool) -> list[Line]:
    if not findings:
        return field("Findings", ["none"], width, style=GOOD) if checked else []
    lines: list[Line] = [[Span("Findings:", HEADING)]]
    for finding in findings:
        lead = Span(f"{finding.severity.value:<9}", SEVERITY_STYLES[finding.severity])
        lines += paragraph(f"{finding.code}: {finding.message}.", width, lead=lead, indent=2)
        lines += step_lines(finding, width, indent=2 + len(lead.text))
    return lines


def pod_sections(state: NodeState, trial: PodTrial, width: int | None) -> Iterator[list[Line]]:
    yield field("Pod", [trial.pod.label], width, style=NAME)
    served = [container for container in trial.containers if container.allocations]
    for container in served:
        first, *others = (allocation_lines(state, allocation, width) for allocation in container.allocations)
        yield [*field("Container", [container.name], width, style=NAME), *first]
        yield from others
        yield response_lines(container.response, width) if container.response else []
    if trial.admissible and not served:
        yield field("Devices", [], width)
    yield finding_lines(trial.findings, width, checked=any(container.response for container in served))


def allocation_document(state: NodeState, allocation: Allocation) -> Json:
    findings = [documents.finding(finding) for finding in allocation.findings]
    return documents.document("AllocationList", state, allocations=[_entry(allocation, None)], findings=findings)


def pods_document(state: NodeState, trials: Sequence[PodTrial]) -> Json:
    containers = [(trial.pod.name, container) for trial in trials for container in trial.containers]
    return documents.document(
        "AllocationList",
        state,
        allocations=[_entry(allocation, pod) for pod, each in containers for allocation in each.allocations],
        containers=[{"pod": pod, "name": c.name, "response": documents.response(c.response)} for pod, c in containers],
        findings=[documents.finding(finding) for trial in trials for finding in trial.findings],
    )


def _entry(allocation: Allocation, pod: str | None) -> Json:
    return {
        "resource": allocation.resource,
        "pod": pod,
        "container": allocation.container,
        "deviceIDs": allocation.device_ids,
        "called": allocation.called,
        "response": documents.response(allocation.response),
        "error": allocation.error,
        "socket": allocation.socket,
        "chosenBy": allocation.chosen_by,
        "preStartCalled": allocation.pre_start_called,
    }
