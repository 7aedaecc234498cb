"""What `describe pod` shows."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from dpctl.model.access import Access, ContainerState, DeviceAccess
from dpctl.model.description import PodDescription
from dpctl.model.node import NodeState, Pinning
from dpctl.model.ordering import format_ranges
from dpctl.model.pod_status import PodStatus, Stage
from dpctl.model.runtime import ContainerEnd, ContainerLog
from dpctl.model.topology import Placement
from dpctl.model.wording import MOST_ALIKE, clock_time, some
from dpctl.render import documents
from dpctl.render.claim_fit import claim_sections, request_document
from dpctl.render.diagnosis import diagnosis_keys, diagnosis_sections
from dpctl.render.documents import Json
from dpctl.render.fit import answer_sections
from dpctl.render.fit_documents import pod_fit_document
from dpctl.render.folding import fold_devices
from dpctl.render.output import Output
from dpctl.render.table import Column, Overflow, Table
from dpctl.render.text import BAD, DOUBTFUL, GOOD, NAME, UNKNOWN, Line, Span, field, health_cell, numa_text, span
from dpctl.render.timeline import past_event_document, reason_text, subject_text

_STYLES = {Access.OK: GOOD, Access.AT_RISK: DOUBTFUL, Access.UNKNOWN: DOUBTFUL}
# For a container that has not failed, unless the output is wide.
_FEW_LINES = 3


def pod_sections(described: PodDescription, output: Output) -> list[list[Line]]:
    width, state = output.width, described.state
    sections = [[*field("Pod", [described.label], width, style=NAME), *field("UID", [described.uid or UNKNOWN], width)]]
    if described.status:
        sections[0] += field("Status", [_status_text(described.status)], width)
    if described.status and not described.fit:
        sections += claim_sections(described.status.claims, width, in_full=output.wide)
    for container in described.containers:
        name = container.holder.container
        lines = list(_container_lines(container, _pinning(state, container), width))
        lines += _alignment_lines(_placement(described, container), width)
        lines += _history_lines(described.exits.get(name), (described.logs or {}).get(name), output)
        if container.devices:
            sections += [lines, output.table(_access_table(container, state, wide=output.wide))]
        else:
            sections.append([*lines, *field("Devices", [], width)])
    sections.append(list(_fault_lines(described, output)))
    *findings, summary = diagnosis_sections(described.label, described.diagnosis, output)
    return [*sections, *findings, *_fit_sections(described, output), summary]


def _status_text(status: PodStatus) -> str:
    """As `kubectl get pods` has it, more or less."""
    if status.stage is Stage.UNSCHEDULED:
        return "Pending, with no node"
    if status.stage is Stage.TERMINATING:
        return "Terminating"
    return ", ".join(filter(None, [status.phase, status.reason or some(each.reason for each in status.waiting)]))


def _fit_sections(described: PodDescription, output: Output) -> list[list[Line]]:
    if described.fit is None:
        return []
    head, *rest = answer_sections(described.fit.pods[0], output)
    return [[*field("Judged", [f"as a new pod on {described.state.name}, now"], output.width), *head], *rest]


def _container_lines(container: ContainerState, pinning: Pinning, width: int | None) -> Iterator[Line]:
    running, holder = container.running, container.holder
    facts = [f"{holder.container} (init)" if holder.init else holder.container]
    facts.append(f"process {running.pid}" if running else "no process seen")
    if running and running.is_privileged:
        facts.append("privileged")
    yield from field("Container", [", ".join(facts)], width)
    yield from field("CPUs", [_real_and_pinned(running.cpus if running else None, pinning.cpus)], width)
    nodes = _real_and_pinned(running.memory_nodes if running else None, _memory_nodes(pinning))
    yield from field("Memory nodes", [nodes], width)


def _placement(described: PodDescription, container: ContainerState) -> Placement | None:
    return next((each for each in described.placements if each.holder.is_same(container.holder)), None)


def _alignment_lines(placement: Placement | None, width: int | None) -> list[Line]:
    if placement is None or placement.aligned:
        return []
    parts = {"CPUs": placement.cpus, "memory": placement.memory, **dict(placement.devices)}
    places = ", ".join(f"{name} on {format_ranges(nodes)}" for name, nodes in parts.items() if nodes)
    return field("NUMA", [f"misaligned: {places}"], width, style=DOUBTFUL)


def _alignment(described: PodDescription, container: ContainerState) -> Json:
    placement = _placement(described, container)
    return {"aligned": placement and placement.aligned}


def _history_lines(end: ContainerEnd | None, log: ContainerLog | None, output: Output) -> Iterator[Line]:
    if end:
        text = f"status {end.code}{f' ({end.reason})' if end.reason else ''}, at {clock_time(end.finished)}"
        yield from field("Last ended", [text], output.width, style=BAD if end.code else "")
    if log:
        lines = log.lines if output.wide or (end and end.code) else log.lines[-_FEW_LINES:]
        yield from field("Earlier log" if log.is_older else "Log", lines, output.width)


def _fault_lines(described: PodDescription, output: Output) -> Iterator[Line]:
    if described.logs is None and any(each.code for each in described.exits.values()):
        command = f"`kubectl logs -n {described.namespace} {described.name} --all-containers`"
        yield from field("Log", [f"not read, as no snapshot holds one; {command} shows it"], output.width)
    events = described.events or ()
    shown = events if output.wide else events[-MOST_ALIKE:]
    texts = [f"{len(events) - len(shown)} earlier, which -o wide shows"] if len(shown) < len(events) else []
    for event in shown:
        assert event.fault is not None
        device = subject_text(event, described.state)
        device += ", which it may have held" if described.is_grant_forgotten else ""
        texts.append(f"{clock_time(event.fault.time)}  {device}: {reason_text(event.fault)}")
    if texts:
        yield from field("Faults", texts, output.width)


def _real_and_pinned(real: Iterable[int] | None, pinned: Iterable[int]) -> str:
    actual, recorded = format_ranges(real or ()) or UNKNOWN, format_ranges(pinned)
    if not recorded:
        return f"{actual}, not pinned"
    return f"{actual}, pinned" if actual == recorded else f"{actual}; the kubelet pinned it to {recorded}"


def _access_table(container: ContainerState, state: NodeState, *, wide: bool) -> Table:
    def look(each: DeviceAccess) -> tuple[object, ...]:
        return (
            each.device.resource,
            _gpu(state, each),
            each.device.health,
            state.hardware.trouble(each.device),
            each.device.numa,
            each.access,
            each.reason,
        )

    rows = []
    for _, group in groupby(container.devices, look):
        first, *others = alike = list(group)
        device = first.device
        folds = fold_devices([each.device for each in alike], [None] * len(alike))
        row = [span(device.resource), span(_gpu(state, first)), span(some(fold.label for fold in folds))]
        row += [
            health_cell(device.health, in_trouble=bool(state.hardware.trouble(device))),
            span(numa_text(device.numa)),
        ]
        row += [Span(first.access.value, _STYLES.get(first.access, BAD)), span(first.reason or "-")]
        files = dict.fromkeys(file.file.path for each in (first, *others) for file in each.files)
        rows.append([*row, span(",".join(files) or "-")] if wide else row)
    columns = [Column("RESOURCE", Overflow.GROUP), Column("GPU"), Column("ID", Overflow.ABBREVIATE)]
    columns += [Column("HEALTH"), Column("NUMA"), Column("ACCESS"), Column("WHY", Overflow.BELOW)]
    if not any(each.reason for each in container.devices):
        why = len(columns) - 1
        columns, rows = columns[:why], [[*row[:why], *row[why + 1 :]] for row in rows]
    return Table([*columns, Column("FILES", Overflow.BELOW)] if wide else columns, rows)


def _gpu(state: NodeState, access: DeviceAccess) -> str:
    physical = state.hardware.physical(access.device)
    return str(physical.host.index) if physical and physical.host and physical.host.index is not None else "-"


def _pinning(state: NodeState, container: ContainerState) -> Pinning:
    return next((each for each in state.pinnings if each.holder.is_same(container.holder)), Pinning(container.holder))


def _memory_nodes(pinning: Pinning) -> list[int]:
    return sorted({node for block in pinning.memory for node in block.numa})


def pod_description_document(described: PodDescription) -> Json:
    return documents.document(
        "PodDescription",
        described.state,
        namespace=described.namespace,
        pod=described.name,
        podUID=described.uid,
        containers=[
            _container(described.state, each) | _history(described, each) | _alignment(described, each)
            for each in described.containers
        ],
        events=[
            past_event_document(each, described.state) | {"mayHaveHeld": described.is_grant_forgotten}
            for each in described.events or ()
        ],
        status=_status(described.status) if described.status else None,
        fit=pod_fit_document(described.fit.pods[0]) if described.fit else None,
        **diagnosis_keys(described.diagnosis),
    )


def _status(status: PodStatus) -> Json:
    events = [
        {"reason": each.reason, "message": each.message, "count": each.times, "time": each.last_seen}
        for each in status.events or ()
    ]
    return {
        "stage": status.stage,
        "phase": status.phase,
        "reason": status.reason,
        "message": status.message,
        "waiting": [each._asdict() for each in status.waiting],
        "events": None if status.events is None else events,
        "claims": [request_document(each) for each in status.claims],
    }


def _container(state: NodeState, container: ContainerState) -> Json:
    running, pinning = container.running, _pinning(state, container)
    return {
        "name": container.holder.container,
        "init": container.holder.init,
        "pid": running.pid if running else None,
        "containerID": running.id if running else None,
        "cpus": running.cpus if running else None,
        "memoryNodes": running.memory_nodes if running else None,
        "pinnedCPUs": pinning.cpus,
        "pinnedMemoryNodes": _memory_nodes(pinning),
        "devices": [_device(state, each) for each in container.devices],
    }


def _history(described: PodDescription, container: ContainerState) -> Json:
    name = container.holder.container
    end, log = described.exits.get(name), (described.logs or {}).get(name)
    last_exit = end and {
        "code": end.code,
        "reason": end.reason,
        "finishedAt": clock_time(end.finished),
        "message": end.start_error,
    }
    return {"lastExit": last_exit, "log": None if described.logs is None else log.lines if log else ()}


def _device(state: NodeState, access: DeviceAccess) -> Json:
    device, physical = access.device, state.hardware.physical(access.device)
    return {
        "resource": device.resource,
        "id": device.id,
        "index": physical.host.index if physical and physical.host else None,
        "address": physical.address if physical else None,
        "health": device.health,
        "access": access.access,
        "reason": access.reason or None,
        "files": [{"path": each.file.path, "access": each.access, "remedy": each.remedy} for each in access.files],
    }
