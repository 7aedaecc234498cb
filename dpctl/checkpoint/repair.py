"""Makes a state file that the kubelet accepts, and in which every pod that is not dropped keeps its share."""

from collections.abc import Collection
from dataclasses import replace

from dpctl.checkpoint.check_memory import expected_idle
from dpctl.checkpoint.checks import check, check_keys
from dpctl.checkpoint.claims import DraState, encode_dra_state
from dpctl.checkpoint.cpus import CpuState, encode_cpu_state
from dpctl.checkpoint.data_string import UnknownKey
from dpctl.checkpoint.devices import DeviceCheckpoint, DeviceEntry, Generation, encode_device_checkpoint
from dpctl.checkpoint.files import Contents, StateFile, pod_uids, read_state_files
from dpctl.checkpoint.memory import MemoryState, encode_memory_state
from dpctl.checkpoint.memory_ledger import charged, counted_at_start, emptied, released
from dpctl.checkpoint.pod_level import (
    gate_is_on,
    has_gated_format,
    pod_level_uids,
    reads_data_string,
    rejects_gated_format,
)
from dpctl.checkpoint.problems import Effect, FileFinding, Target, drop_advice
from dpctl.errors import Refused
from dpctl.model.ordering import format_ranges


def repair(file: StateFile, target: Target, drop: Collection[str] = ()) -> bytes | None:
    """None if the file needs nothing. Raises Refused rather than sign what may be wrong."""
    contents = file.contents
    if rests_on_unseen_flags(contents, target):
        target = replace(target, config=None, reserved_cpus=None)  # so the file keeps its own settings
    # The kubelet unprepares a departed pod's claims itself, but only while the file names them.
    drop = set() if isinstance(contents, DraState) else pod_uids(contents) & set(drop)
    outdated = (
        isinstance(contents, DeviceCheckpoint) and contents.generation is Generation.LIST and not target.before(20)
    )
    unsigned = contents.checksum.valid is False or contents.checksum.waived
    if file.plain and not (drop or outdated or unsigned or _problems(contents, target)):
        return None
    remaining = _without(contents, drop)
    for problem in [*check_keys(file), *_problems(remaining, target)]:
        if problem.inconsistent:
            raise _refusal(file, problem.message, problem.fix)
    # A file that the kubelet signed is right, and the node has changed. After an edit, nothing says which is.
    data = _encode(file, remaining, target, adapt=contents.checksum.valid is True)
    for problem in _problems(read_state_files(data)[0].contents, target):
        if problem.effect is not Effect.NONE:
            raise _refusal(file, problem.message, problem.fix)
    return data


def rests_on_unseen_flags(contents: Contents, target: Target) -> bool:
    return target.flags_unseen and any(map(target.may_be_mistaken, _problems(contents, target)))


def _problems(contents: Contents, target: Target) -> list[FileFinding]:
    return [outcome for outcome in check(contents, target) if isinstance(outcome, FileFinding) and not outcome.moot]


def _refusal(file: StateFile, reason: str, next_step: str) -> Refused:
    return Refused(f"refused to sign {'standard input' if file.path == '-' else file.path}: {reason}", next_step)


def _without(contents: Contents, drop: Collection[str]) -> Contents:
    if not drop or isinstance(contents, DraState):
        return contents
    if isinstance(contents, DeviceCheckpoint):
        return replace(contents, entries=tuple(entry for entry in contents.entries if entry.pod_uid not in drop))
    if isinstance(contents, CpuState):
        kept = replace(contents, entries=tuple(entry for entry in contents.entries if entry.pod_uid not in drop))
        freed = contents.assigned - kept.assigned
        return (
            replace(kept, shared_list=format_ranges(contents.shared | freed)) if contents.policy == "static" else kept
        )
    nodes = released(contents.nodes, (entry for entry in contents.entries if entry.pod_uid in drop))
    return replace(contents, nodes=nodes, entries=tuple(e for e in contents.entries if e.pod_uid not in drop))


def _encode(file: StateFile, contents: Contents, target: Target, *, adapt: bool) -> bytes:
    if isinstance(contents, DeviceCheckpoint):
        entries = [_in_generation(entry, target) for entry in contents.entries]
        return encode_device_checkpoint(entries, contents.registered)
    if isinstance(contents, CpuState):
        return _encode_cpus(file, contents, target, adapt)
    if isinstance(contents, DraState) and contents.data is not None:
        return encode_dra_state(contents.data)
    if isinstance(contents, MemoryState):
        return _encode_memory(file, contents, target, adapt)
    raise _refusal(file, "the rules of its format are not known", "Drain the node and remove the file.")


def _in_generation(entry: DeviceEntry, target: Target) -> DeviceEntry:
    if target.before(20):
        return replace(entry, stored_ids=tuple(entry.device_ids))
    if not isinstance(entry.stored_ids, tuple):
        return entry
    # The old format has no NUMA nodes. This is where each kubelet files a device without one.
    return replace(entry, stored_ids={0 if target.before(23) else -1: entry.stored_ids})


def _version_for(state: CpuState | MemoryState, target: Target) -> int:
    """The file's own format, unless this kubelet needs another that can hold the same state."""
    is_cpu = isinstance(state, CpuState)
    plain, gated = (2, 3) if is_cpu else (1, 2)
    if pod_level_uids(state):
        if state.data and not reads_data_string(target) and gate_is_on(state, target):
            return gated
        return state.version or gated
    if is_cpu and not state.entries:
        if target.before(18):
            return 1
        if state.version == 1 and target.since(18):
            return plain
    if has_gated_format(state) and target.version and rejects_gated_format(state, target):
        return plain
    return state.version or plain


def _keys_to_keep(file: StateFile, state: CpuState | MemoryState, version: int) -> tuple[UnknownKey, ...]:
    """The data string's unknown keys. Raises Refused if one would be lost, or left naming a dropped pod."""
    unknown = state.data.unknown_keys if state.data else ()
    dropped = sorted(pod_uids(file.contents) - pod_uids(state))
    for key in unknown:
        reason = f"dpctl does not know the key {key.path[:200]}"
        next_step = "Use a newer dpctl, or drain the node and remove the file."
        if key.value is None or version != state.version:
            raise _refusal(file, f"{reason}, and a repair would lose it", next_step)
        for uid in dropped:
            if uid in key.value:
                raise _refusal(file, f"{reason}, which names pod {uid}", next_step)
    return unknown


def _encode_cpus(file: StateFile, state: CpuState, target: Target, adapt: bool) -> bytes:
    version = _version_for(state, target)
    unknown_keys = _keys_to_keep(file, state, version)
    policy, shared, config = state.policy, state.shared_list, target.config
    if adapt and config and config.cpu_policy != policy and not state.entries:
        policy, shared = config.cpu_policy, ""  # which the kubelet fills in
    elif adapt and config and shared and policy == "static" and target.machine:
        strict = config.has_cpu_option("strict-cpu-reservation")
        if not strict or target.reserved_cpus is not None:
            kept_out = state.assigned | ((target.reserved_cpus or frozenset()) if strict else frozenset())
            shared = format_ranges(target.machine.cpus - kept_out)
    return encode_cpu_state(version, policy, shared, state.entries, unknown_keys)


def _encode_memory(file: StateFile, state: MemoryState, target: Target, adapt: bool) -> bytes:
    version = _version_for(state, target)
    unknown_keys = _keys_to_keep(file, state, version)
    if adapt and target.config and target.config.memory_policy != state.policy and not state.entries:
        # The kubelet fills in the nodes.
        return encode_memory_state(version, target.config.memory_policy, {}, (), unknown_keys)
    idle = expected_idle(state, target) if adapt and state.nodes else None
    nodes, unfit = charged(idle or emptied(state.nodes), counted_at_start(state.entries))
    if unfit and state.policy == "Static":
        uids = sorted({entry.pod_uid for entry in unfit})
        raise _refusal(
            file, f"the memory of pod {', '.join(uids)} does not fit its nodes", f"To go on, {drop_advice(uids)}."
        )
    return encode_memory_state(version, state.policy, nodes, state.entries, unknown_keys)
