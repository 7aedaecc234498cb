"""What `checkpoint inspect` shows."""

from collections.abc import Mapping, Sequence

from dpctl.checkpoint.checksum import Checksum
from dpctl.checkpoint.devices import DeviceEntry, Generation
from dpctl.checkpoint.files import StateFile
from dpctl.model.allocation import ContainerResponse
from dpctl.model.node import NodeState, PodIdentity
from dpctl.model.ordering import natural
from dpctl.render import documents
from dpctl.render.allocation import response_lines
from dpctl.render.documents import Json
from dpctl.render.folding import fold_ids
from dpctl.render.output import Output
from dpctl.render.table import Column, Fit, Table
from dpctl.render.text import BAD, DOUBTFUL, GOOD, NAME, NONE, QUIET, Line, field, numa_text, paragraph, span

_STRANGER = PodIdentity(None, None, None)
_FORMATS = {
    Generation.UNWRAPPED: "device checkpoint, unwrapped (kubelet 1.10)",
    Generation.LIST: "device checkpoint, IDs as a list (kubelets up to 1.19)",
    Generation.PER_NUMA: "device checkpoint, IDs per NUMA node (kubelets from 1.20)",
    None: "device checkpoint, no entries",
}


def checkpoint_sections(file: StateFile, pods: Mapping[str, PodIdentity], output: Output) -> list[list[Line]]:
    contents, width = file.contents, output.width
    entries = [line for entry in sorted_entries(file, pods) for line in _entry_lines(entry, pods, output)]
    if not output.headers:
        return [entries]
    verdict, style = _checksum(contents.checksum)
    heading = [
        *field("File", [file.path + (f", from line {file.line}" if file.line > 1 else "")], width),
        *field("Format", [_FORMATS[contents.generation]], width),
        *field("Checksum", [verdict], width, style=style),
    ]
    registered = Table(
        [Column("REGISTERED"), Column("HEALTHY"), Column("IDS", Fit.KEEP if output.wide else Fit.ABBREVIATE)],
        [
            [span(name), span(len(set(ids))), span(_ids(ids, output))]
            for name, ids in sorted(contents.registered.items(), key=lambda item: natural(item[0]))
        ],
    )
    return [heading, entries, output.table(registered)]


def sorted_entries(file: StateFile, pods: Mapping[str, PodIdentity]) -> list[DeviceEntry]:
    """The kubelet writes them in random order."""

    def order(entry: DeviceEntry) -> tuple[str, ...]:
        return tuple(map(natural, (_pod_name(entry, pods) or "", entry.pod_uid, entry.container, entry.resource)))

    return sorted(file.contents.entries, key=order)


def entry_name(entry: DeviceEntry, pods: Mapping[str, PodIdentity]) -> str:
    return f"{_pod_name(entry, pods) or entry.pod_uid}/{entry.container}"


def _entry_lines(entry: DeviceEntry, pods: Mapping[str, PodIdentity], output: Output) -> list[Line]:
    width, departed = output.width, pods.get(entry.pod_uid, _STRANGER).active is False
    title = f"{entry_name(entry, pods)}  {entry.resource}"
    lines = paragraph(title, width, QUIET if departed else NAME)
    if departed:
        lines += field("Status", ["the pod has departed; harmless, it holds nothing"], width, indent=2, style=QUIET)
    if output.wide:
        lines += field("Pod UID", [entry.pod_uid], width, indent=2)
    by_numa: dict[str, list[str]] = {}
    for device_id, numa in entry.devices.items():
        by_numa.setdefault(f" (NUMA {numa_text(numa)})" if numa else "", []).append(device_id)
    devices = ", ".join(_ids(ids, output) + where for where, ids in sorted(by_numa.items()))
    lines += field("Devices", [devices or NONE], width, indent=2)
    response, error = _response(entry)
    if response is None:
        return lines + field("Response", [f"{error}; a restarted kubelet drops this entry"], width, indent=2, style=BAD)
    return lines + response_lines(response, width, indent=2, brief=True)


def _ids(ids: Sequence[str], output: Output) -> str:
    ordered = sorted(set(ids), key=natural)
    return ",".join(ordered if output.wide else fold_ids(ordered)) or NONE


def _pod_name(entry: DeviceEntry, pods: Mapping[str, PodIdentity]) -> str | None:
    pod = pods.get(entry.pod_uid, _STRANGER)
    return f"{pod.namespace}/{pod.name}" if pod.name else None


def _checksum(checksum: Checksum) -> tuple[str, str]:
    if checksum.valid is None:
        return "not verified: this format has none", DOUBTFUL
    if checksum.valid:
        return f"valid ({checksum.stored})", GOOD
    return f"WRONG: stored {checksum.stored}, computed {checksum.computed}", BAD


def _response(entry: DeviceEntry) -> tuple[ContainerResponse | None, str | None]:
    try:
        return entry.response(), None
    except ValueError as error:
        return None, f"AllocResp is not protobuf: {error}"


def checkpoint_document(files: Sequence[StateFile], state: NodeState | None, pods: Mapping[str, PodIdentity]) -> Json:
    return documents.document("CheckpointList", state, files=[_file(file, pods) for file in files])


def _file(file: StateFile, pods: Mapping[str, PodIdentity]) -> Json:
    contents = file.contents
    checksum, registered = contents.checksum, contents.registered
    return {
        "path": file.path,
        "line": file.line,
        "type": "device",
        "generation": contents.generation,
        "checksum": {"stored": checksum.stored, "computed": checksum.computed, "valid": checksum.valid},
        "entries": [_entry(entry, pods.get(entry.pod_uid, _STRANGER)) for entry in sorted_entries(file, pods)],
        "registeredDevices": {name: sorted(registered[name], key=natural) for name in sorted(registered, key=natural)},
    }


def _entry(entry: DeviceEntry, pod: PodIdentity) -> Json:
    response, error = _response(entry)
    ids = sorted(entry.devices, key=natural)
    return {
        "podUID": entry.pod_uid,
        "namespace": pod.namespace,
        "pod": pod.name,
        "departed": None if pod.active is None else not pod.active,
        "container": entry.container,
        "resource": entry.resource,
        "deviceIDs": ids,
        "numa": {device_id: entry.devices[device_id] for device_id in ids},
        "response": documents.response(response),
        "responseError": error,
    }
