"""The kubelet's sources."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dpctl.capture import Capture, Reading, try_read_async
from dpctl.checkpoint.claims import ClaimEntry, DraState
from dpctl.checkpoint.cpus import CpuState
from dpctl.checkpoint.devices import DeviceCheckpoint, DeviceEntry
from dpctl.checkpoint.files import FILE_NAMES
from dpctl.checkpoint.memory import MemoryState
from dpctl.checkpoint.raw_file import RawFile
from dpctl.model.frozen import frozen
from dpctl.model.kubelet import KubeletConfig, KubeletState, KubeletStatus, LoggedPod, Registration, StartFacts, Version
from dpctl.model.pods import Allocatable, Pod
from dpctl.reading.aliases import Aliases
from dpctl.reading.host import Host
from dpctl.reading.source import Form, Look, Source, as_reply, as_value, from_host, public
from dpctl.subjects.kubelet.read.config_values import config_from
from dpctl.subjects.kubelet.read.installation import Installation
from dpctl.subjects.kubelet.read.presence import is_on_a_node, is_served, kubelet_sockets, read_registration
from dpctl.subjects.kubelet.read.state_files import read_state_file, state_file_reading
from dpctl.subjects.kubelet.read.version import installed_program, version_of
from dpctl.subjects.kubelet.read.view import KubeletReader, View

_LOG_FOLDER = re.compile(r"([^_]+)_([^_]+)_([^_]+)")


async def _read_view(look: Look) -> View:
    return await look.node.own(KubeletReader).read(look.earlier[CHECKPOINT])


async def _read_status(look: Look) -> Reading[KubeletStatus]:
    return (await look.once(_read_view)).status


async def _read_pods(look: Look) -> Reading[tuple[Pod, ...]]:
    return (await look.once(_read_view)).pods


async def _read_allocatable(look: Look) -> Reading[Allocatable]:
    return (await look.once(_read_view)).allocatable


def _decode_pods(reply: bytes) -> tuple[Pod, ...]:
    from dpctl.rpc.kubelet import decode_pods

    return decode_pods(reply)


def _decode_allocatable(reply: bytes) -> Allocatable:
    from dpctl.rpc.kubelet import decode_allocatable

    return decode_allocatable(reply)


def _redact_pods(reply: bytes, aliases: Aliases) -> bytes:
    from dpctl.rpc.responses import with_names_replaced

    return with_names_replaced(reply, aliases.of)


KUBELET_STATUS = Source("kubelet", _read_status, form=as_value(KubeletStatus), redact=public)
POD_RESOURCES = Source("pod-resources", _read_pods, form=as_reply(_decode_pods), redact=_redact_pods)
ALLOCATABLE = Source("allocatable", _read_allocatable, form=as_reply(_decode_allocatable), redact=public)


def _state_file(name: str, kind: str) -> Source[Any]:
    async def read(look: Look) -> Reading[Any]:
        if kind == "device" and look.also_reads(KUBELET_STATUS):
            return (await look.once(_read_view)).checkpoint
        paths = look.capture.paths
        if kind not in paths.state_files:
            return Reading(error=paths.root.error)
        earlier = look.earlier[STATE_FILES[kind]]
        return await look.in_thread(lambda: read_state_file(look.host, kind, paths.state_files[kind], earlier))

    def replay(data: bytes, capture: Capture) -> Reading[Any]:
        return state_file_reading(RawFile(capture.paths.state_files[kind], None, data, kind))

    def redact(data: bytes, aliases: Aliases) -> bytes:
        from dpctl.subjects.kubelet.redact import redact_state_file

        return redact_state_file(data, FILE_NAMES[kind], aliases)

    return Source(name, read, form=Form(bytes, lambda reading: reading.raw and reading.raw.data, replay), redact=redact)


CHECKPOINT: Source[DeviceCheckpoint] = _state_file("checkpoint", "device")
CPU_STATE: Source[CpuState] = _state_file("cpu-state", "cpu")
MEMORY_STATE: Source[MemoryState] = _state_file("memory-state", "memory")
DRA_STATE: Source[DraState] = _state_file("dra-state", "dra")
# By the type of the file.
STATE_FILES: Mapping[str, Source[Any]] = {
    "device": CHECKPOINT,
    "cpu": CPU_STATE,
    "memory": MEMORY_STATE,
    "dra": DRA_STATE,
}


@frozen
class _StatedConfig:
    # With every scalar a string, as YAML is read.
    values: Mapping[str, Any]
    modified: float | None
    flags_known: bool
    gaps: tuple[str, ...]


def _keep_config(reading: Reading[KubeletConfig]) -> _StatedConfig | None:
    if (config := reading.value) is None:
        return None
    return _StatedConfig(_as_text(config.stated), config.modified, config.flags_known, config.gaps)


def _replay_config(kept: _StatedConfig, _: Capture) -> Reading[KubeletConfig]:
    config = config_from(kept.values)
    return Reading(replace(config, modified=kept.modified, flags_known=kept.flags_known, gaps=kept.gaps))


def _as_text(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return None if value is None else str(value)


KUBELET_CONFIG = Source(
    "kubelet-config",
    lambda look: look.node.own(Installation).config(),
    form=Form(_StatedConfig, _keep_config, _replay_config),
    redact=public,
    is_named=lambda settings: bool(settings.kubelet_configs),
)


def _read_pod_logs(host: Host, capture: Capture) -> Mapping[str, LoggedPod]:
    if kubelet_status(capture).state is KubeletState.ABSENT:
        return {}
    folders = host.modified_in(pod_logs_dir(capture))
    matches = filter(None, map(_LOG_FOLDER.fullmatch, folders))
    return {match[3]: LoggedPod(match[1], match[2], folders[match[0]]) for match in matches}


def _redact_pod_logs(pods: Mapping[str, LoggedPod], aliases: Aliases) -> Mapping[str, LoggedPod]:
    return {
        uid: LoggedPod(aliases.of("namespace", pod.namespace), aliases.of("pod", pod.name), pod.modified)
        for uid, pod in pods.items()
    }


def _read_pod_folders(host: Host, capture: Capture) -> Mapping[str, float]:
    if kubelet_status(capture).state is KubeletState.ABSENT:
        return {}
    return host.modified_in(f"{capture.paths.root.required().rstrip('/')}/pods")


# By UID.
POD_LOGS = from_host(
    "pod-logs", _read_pod_logs, Mapping[str, LoggedPod], after=[KUBELET_STATUS, KUBELET_CONFIG], redact=_redact_pod_logs
)
# By UID, when each was last changed.
POD_FOLDERS = from_host("pod-folders", _read_pod_folders, Mapping[str, float], after=[KUBELET_STATUS], redact=public)
# Who holds what. They are always read together.
KUBELET_VIEW: frozenset[Source[Any]] = frozenset(
    {KUBELET_STATUS, POD_RESOURCES, ALLOCATABLE, CHECKPOINT, POD_LOGS, POD_FOLDERS}
)


async def _read_version(look: Look) -> Reading[Version]:
    if look.earlier.paths.pid == look.node.paths.pid and look.earlier[KUBELET_VERSION].was_asked:
        return look.earlier[KUBELET_VERSION]
    return await look.node.own(Installation).running_version()


async def _read_next_start(look: Look) -> Reading[StartFacts]:
    host, paths, installation = look.host, look.node.paths, look.node.own(Installation)

    def examine() -> tuple[bool, bool, str | None]:
        running = any(is_served(host, socket) for socket in kubelet_sockets(paths))
        return is_on_a_node(host, paths), running, installed_program(host, paths.pid, installation.programs)

    on_node, running, program = await look.in_thread(examine)
    if look.settings.kubelet_version or not on_node:
        return Reading(StartFacts(on_node, running, look.settings.kubelet_version))
    version = await (try_read_async(version_of(program, look.timeout)) if program else _read_version(look))
    return Reading(StartFacts(on_node, running, version.value))


KUBELET_VERSION: Source[Version] = Source("kubelet-version", _read_version, form=as_value(Version), redact=public)
NEXT_START = Source("next-start", _read_next_start, form=as_value(StartFacts), redact=public)
REGISTRATION = from_host(
    "registration", lambda host, capture: read_registration(host, capture.paths), Registration, redact=public
)


async def status_beside(look: Look) -> KubeletStatus:
    """For a reader that works while the kubelet is asked, so that a hung peer of each costs one deadline, not two."""
    reading = await _read_status(look) if look.also_reads(KUBELET_STATUS) else look.earlier[KUBELET_STATUS]
    return reading.value or KubeletStatus(KubeletState.UNKNOWN)


def kubelet_status(capture: Capture) -> KubeletStatus:
    return capture[KUBELET_STATUS].value or KubeletStatus(KubeletState.UNKNOWN)


def pod_logs_dir(capture: Capture) -> str:
    return (capture[KUBELET_CONFIG].value or KubeletConfig()).pod_logs_dir


def state_file(capture: Capture, kind: str) -> RawFile | None:
    """The file of that type, if it could be read, whether or not it parses."""
    file: RawFile | None = capture[STATE_FILES[kind]].raw
    return file


def checkpoint_entries(capture: Capture) -> tuple[DeviceEntry, ...]:
    """Those of the device checkpoint, if it could be read."""
    checkpoint = capture[CHECKPOINT].value
    return checkpoint.entries if checkpoint else ()


def registered_ids(capture: Capture) -> Mapping[str, tuple[str, ...]]:
    """By resource, the IDs that the checkpoint calls healthy, if it could be read."""
    checkpoint = capture[CHECKPOINT].value
    return checkpoint.registered if checkpoint else {}


def claim_entries(capture: Capture) -> tuple[ClaimEntry, ...]:
    state = capture[DRA_STATE].value
    return state.entries if state else ()
