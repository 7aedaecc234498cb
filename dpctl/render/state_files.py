"""What `checkpoint inspect` shows a person."""

import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeAlias

from dpctl.checkpoint.checksum import Checksum
from dpctl.checkpoint.claims import DraState
from dpctl.checkpoint.cpus import CpuState
from dpctl.checkpoint.devices import DeviceCheckpoint, DeviceEntry, Generation
from dpctl.checkpoint.files import TITLES, Contents, StateFile
from dpctl.checkpoint.memory import MemoryState
from dpctl.model.node import PodIdentity
from dpctl.model.ordering import format_ranges, natural
from dpctl.render.allocation import response_lines
from dpctl.render.folding import fold_ids
from dpctl.render.output import Output
from dpctl.render.table import Column, Overflow, Table
from dpctl.render.text import (
    BAD,
    DOUBTFUL,
    GOOD,
    HEADING,
    NAME,
    NONE,
    QUIET,
    Line,
    Span,
    claimed_text,
    field,
    numa_text,
    paragraph,
    size_text,
    span,
)

Pods: TypeAlias = Mapping[str, PodIdentity]

STRANGER = PodIdentity(None, None, None)
_GENERATIONS = {
    Generation.UNWRAPPED: "unwrapped (kubelet 1.10)",
    Generation.LIST: "IDs as a list (kubelets up to 1.19)",
    Generation.PER_NUMA: "IDs per NUMA node (kubelets from 1.20)",
}


def file_sections(file: StateFile, pods: Pods, output: Output) -> list[list[Line]]:
    contents, width = file.contents, output.width
    verdict, style = checksum_text(contents.checksum)
    heading = [
        *field("File", [file_title(file.path, file.line)], width, style=NAME),
        *field("Format", [", ".join(filter(None, (TITLES[contents.type], _format(contents))))], width),
        *field("Checksum", [verdict], width, style=style),
    ]
    if isinstance(contents, CpuState | MemoryState):
        heading += field("Policy", [contents.policy], width)
        heading += _data_lines(contents, width)
    summary: list[Line] = []
    match contents:
        case DeviceCheckpoint():
            entries = [line for entry in sorted_entries(contents, pods) for line in _entry_lines(entry, pods, output)]
            summary = output.table(_registered_table(contents, output))
        case CpuState():
            heading += field("Shared CPUs", [contents.shared_list], width) if contents.shared_list else []
            entries = output.table(_cpu_table(contents, pods, output))
        case MemoryState():
            entries = output.table(_block_table(contents, pods, output))
            summary = output.table(_node_table(contents, output))
        case DraState():
            entries = output.table(_claim_table(contents, pods))
    return [heading, entries, summary] if output.headers else [entries]


def file_in_short(file: StateFile, pods: Pods, output: Output) -> list[Line]:
    """For a terminal: a line on the file, and a row for each grant."""
    contents, width = file.contents, output.width
    verdict, style = checksum_text(contents.checksum)
    facts = ["checksum valid" if contents.checksum.valid and not contents.checksum.waived else f"checksum {verdict}"]
    if isinstance(contents, CpuState | MemoryState):
        facts.insert(0, f"policy {contents.policy}")
    title = span(f"{file_title(posixpath.basename(file.path), file.line)}: ", NAME)
    lines = paragraph(", ".join([*facts, *([] if contents.entries else ["no grant"])]), width, style, lead=title)
    match contents:
        case DeviceCheckpoint():
            counts = (f"{len(set(ids))} {name}" for name, ids in sorted(contents.registered.items()))
            lines += output.table(_grant_table(contents, pods, output))
            return lines + paragraph(", ".join(counts) or NONE, width, lead=Span("Healthy: ", HEADING))
        case CpuState():
            return lines + _data_lines(contents, width) + output.table(_cpu_table(contents, pods, output))
        case MemoryState():
            return lines + _data_lines(contents, width) + output.table(_block_table(contents, pods, output))
        case DraState():
            return lines + output.table(_claim_table(contents, pods))


def _grant_table(checkpoint: DeviceCheckpoint, pods: Pods, output: Output) -> Table:
    rows = []
    for entry in sorted_entries(checkpoint, pods):
        owner = owner_text(entry.pod_uid, entry.container, pods)
        has_departed = pods.get(entry.pod_uid, STRANGER).active is False
        nodes = {node for numa in entry.devices.values() for node in numa or ()}
        problem = "-" if entry.response else f"{entry.response_error}; a restarted kubelet drops this entry"
        cells = [
            f"{owner} (gone)" if has_departed else owner,
            entry.resource,
            format_ranges(nodes) or "-",
            _ids(entry.device_ids, output),
        ]
        rows.append([*(span(each, QUIET if has_departed else "") for each in cells), span(problem, BAD)])
    columns = [
        Column("CONTAINER", Overflow.ABBREVIATE),
        Column("RESOURCE"),
        Column("NUMA", default=""),
        Column("DEVICES", Overflow.ABBREVIATE),
    ]
    return Table([*columns, Column("RESPONSE", Overflow.BELOW)], rows).without_idle_columns()


def file_title(path: str, line: int = 1) -> str:
    return ("standard input" if path == "-" else path) + (f", from line {line}" if line > 1 else "")


def checksum_text(checksum: Checksum) -> tuple[str, str]:
    if checksum.waived:
        return "not verified: the kubelet takes 0 as no checksum", DOUBTFUL
    if checksum.valid is None:
        return (
            f"not verified: {'this format has none' if checksum.stored is None else 'its rule is not known'}",
            DOUBTFUL,
        )
    if checksum.valid:
        return f"valid ({checksum.stored})", GOOD
    return f"WRONG: stored {checksum.stored}, computed {checksum.computed}", BAD


def owner_text(uid: str | None, container: str | None, pods: Pods) -> str:
    pod = pods.get(uid or "", STRANGER)
    return "/".join(filter(None, (f"{pod.namespace}/{pod.name}" if pod.name else uid, container)))


def owner_names(contents: Contents, pods: Pods) -> Iterator[str]:
    if isinstance(contents, DraState):
        yield from (owner_text(uid, None, pods) for entry in contents.entries for uid in entry.pod_uids)
    else:
        yield from sorted((owner_text(e.pod_uid, e.container, pods) for e in contents.entries), key=natural)


def sorted_entries(checkpoint: DeviceCheckpoint, pods: Pods) -> list[DeviceEntry]:
    """The kubelet writes them in random order."""
    return sorted(
        checkpoint.entries, key=lambda e: (natural(owner_text(e.pod_uid, e.container, pods)), e.resource, e.pod_uid)
    )


def _format(contents: Contents) -> str | None:
    if isinstance(contents, DeviceCheckpoint):
        return _GENERATIONS[contents.generation] if contents.generation else None
    if isinstance(contents, DraState):
        return "alpha (kubelets 1.27 to 1.30)" if contents.data is None else None
    return f"v{contents.version}" if contents.version else None


def _data_lines(state: CpuState | MemoryState, width: int | None) -> list[Line]:
    """What is odd about a file that holds its state twice."""
    if state.data is None:
        return []
    if state.data.error:
        return field("Problem", [f"its {state.data.error}; the top-level keys are shown"], width, style=BAD)
    notes = []
    if not state.inner_agrees:
        notes.append("its data string is shown; the top-level keys, which kubelets before 1.37 read, differ from it")
    elif state.outer_checksum.valid is False:
        notes.append("its top-level checksum, which kubelets before 1.37 check, is wrong")
    if state.data.unknown_keys:
        notes.append(f"dpctl does not know the key {state.data.unknown_keys[0].path[:200]}")
    return field("Note", notes, width, style=DOUBTFUL) if notes else []


def _entry_lines(entry: DeviceEntry, pods: Pods, output: Output) -> list[Line]:
    width, departed = output.width, pods.get(entry.pod_uid, STRANGER).active is False
    title = f"{owner_text(entry.pod_uid, entry.container, pods)}  {entry.resource}"
    lines = paragraph(title, width, QUIET if departed else "cyan")
    if departed:
        lines += field("Status", ["the pod has departed; harmless, it holds nothing"], width, indent=2, style=QUIET)
    if output.wide:
        lines += field("Pod UID", [entry.pod_uid], width, indent=2)
    by_numa: dict[str, list[str]] = {}
    for device_id, numa in entry.devices.items():
        by_numa.setdefault(f" (NUMA {numa_text(numa)})" if numa else "", []).append(device_id)
    lines += field("Devices", [_ids(ids, output) + where for where, ids in sorted(by_numa.items())], width, indent=2)
    if entry.response is None:
        problem = f"{entry.response_error}; a restarted kubelet drops this entry"
        return lines + field("Response", [problem], width, indent=2, style=BAD)
    return lines + response_lines(entry.response, width, indent=2, brief=True)


def _ids(ids: Collection[str], output: Output) -> str:
    ordered = sorted(set(ids), key=natural)
    return ",".join(ordered if output.wide else fold_ids(ordered)) or NONE


def _registered_table(checkpoint: DeviceCheckpoint, output: Output) -> Table:
    registered = sorted(checkpoint.registered.items(), key=lambda item: natural(item[0]))
    return Table(
        [Column("REGISTERED"), Column("HEALTHY"), Column("IDS", Overflow.KEEP if output.wide else Overflow.ABBREVIATE)],
        [[span(name), span(len(set(ids))), span(_ids(ids, output))] for name, ids in registered],
    )


def _owned_table(
    titles: Sequence[str], rows: Sequence[tuple[str, str | None, list[Span]]], pods: Pods, output: Output
) -> Table:
    """Rows of (pod UID, container, cells). What a pod holds as a whole is shown as POD/*."""
    departed = {uid for uid, _, _ in rows if pods.get(uid, STRANGER).active is False}
    columns = [Column("CONTAINER", Overflow.ABBREVIATE), *map(Column, titles)]
    if output.wide:
        columns.append(Column("POD-UID", Overflow.BELOW))
    if departed:  # last, so that it moves no other column
        columns.append(Column("STATUS"))
    whole_rows = []
    for uid, container, cells in sorted(rows, key=lambda row: natural(owner_text(row[0], row[1], pods))):
        owner = owner_text(uid, container, pods)
        row = [span(f"{owner}/*" if container is None else owner), *cells]
        if output.wide:
            row.append(span(uid or NONE))
        if departed:
            row.append(span("departed; harmless" if uid in departed else "-", QUIET))
        whole_rows.append(row)
    return Table(columns, whole_rows)


def _cpu_table(state: CpuState, pods: Pods, output: Output) -> Table:
    return _owned_table(["CPUS"], [(e.pod_uid, e.container, [span(e.cpu_list)]) for e in state.entries], pods, output)


def _block_table(state: MemoryState, pods: Pods, output: Output) -> Table:
    rows = [
        (entry.pod_uid, entry.container, [span(block.type), _size(block.size, output), span(numa_text(block.numa))])
        for entry in state.entries
        for block in entry.blocks
    ]
    return _owned_table(["TYPE", "SIZE", "NUMA"], rows, pods, output)


def _node_table(state: MemoryState, output: Output) -> Table:
    rows = [
        [
            span(number),
            span(kind),
            *(_size(size, output) for size in (t.total, t.system_reserved, t.allocatable, t.reserved, t.free)),
        ]
        for number, node in state.nodes.items()
        for kind, t in sorted(node.tables.items(), reverse=True)
        if t.total or output.wide
    ]
    return Table([Column(t) for t in ("NUMA", "TYPE", "TOTAL", "SYSTEM", "ALLOCATABLE", "GIVEN", "FREE")], rows)


def _size(size: int, output: Output) -> Span:
    return span(size if output.wide else size_text(size))


def _claim_table(state: DraState, pods: Pods) -> Table:
    rows = []
    for entry in state.entries:
        name = span(f"{entry.claim.namespace}/{entry.claim.name}")
        users = span(",".join(owner_text(uid, None, pods) for uid in entry.pod_uids) or NONE)
        rows += [[name, span(d.driver or NONE), span(claimed_text(d)), users] for d in entry.claim.devices]
        rows += [] if entry.claim.devices else [[name, span(NONE), span(NONE), users]]
    return Table(
        [Column("CLAIM", Overflow.GROUP), Column("DRIVER"), Column("DEVICE"), Column("PODS", Overflow.ABBREVIATE)], rows
    )
