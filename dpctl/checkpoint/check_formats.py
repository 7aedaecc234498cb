"""What the kubelet makes of the CPU and memory formats of 1.36 and 1.37, as opposed to the state in them."""

from collections.abc import Iterator
from typing import TypeVar

from dpctl.checkpoint.checksum import Checksum
from dpctl.checkpoint.cpus import CpuState
from dpctl.checkpoint.data_string import DataString
from dpctl.checkpoint.memory import MemoryState
from dpctl.checkpoint.pod_level import (
    GATE,
    gate_is_on,
    has_gated_format,
    pod_level_uids,
    reads_data_string,
    rejects_gated_format,
)
from dpctl.checkpoint.problems import NO_VERSION, Effect, FileFinding, FindingOrSkip, Target, drop_advice
from dpctl.model.findings import SkippedCheck

_State = TypeVar("_State", CpuState, MemoryState)


def copy_read(state: _State, target: Target) -> _State | None:
    """The one of the file's copies that this kubelet goes by; None if that does not parse."""
    if state.data is None or state.inner_agrees:
        return state
    if not reads_data_string(target):
        return state.top_level
    return None if state.data.error else state


def check_format(state: CpuState | MemoryState, target: Target) -> Iterator[FindingOrSkip]:
    if target.since(38):
        yield SkippedCheck(
            "format", f"kubelet {target.version} is judged by the rules of 1.37, the newest that dpctl knows"
        )
    if target.version is None and (state.data or has_gated_format(state)):
        yield NO_VERSION
    if state.data:
        yield from _check_copies(state, state.data, target)
    if state.top_level and not reads_data_string(target) and has_gated_format(state.top_level):
        state = state.top_level
    needs_gate_to_load = has_gated_format(state) and not target.since(37)
    if (needs_gate_to_load or pod_level_uids(state)) and gate_is_on(state, target) is None:
        yield SkippedCheck("format", f"the file depends on the feature gate {GATE}, whose setting is not known")
    if has_gated_format(state) and rejects_gated_format(state, target):
        yield _gated_format_problem(state, target)


def ignored_pod_level_problem(state: CpuState | MemoryState, target: Target) -> FileFinding:
    """For a file that does not add up without the pod-level entries that this kubelet ignores."""
    uids = pod_level_uids(state)
    what = "CPUs" if isinstance(state, CpuState) else "memory"
    gift = f"it gives {what} to pod {', '.join(uids)} as a whole"
    if state.data and not reads_data_string(target):
        message = f"{gift}, which kubelet {target.version} does not read, and the rest does not add up"
        return FileFinding("format-unsupported", Effect.EXIT, message, f"Stay on kubelet 1.37, or {drop_advice(uids)}.")
    message = f"{gift}, which the kubelet ignores while {GATE} is off, and the rest does not add up"
    fix = f"Turn the feature gate {GATE} on, or {drop_advice(uids)}."
    return FileFinding("format-unsupported", Effect.EXIT, message, fix, setting="featureGates")


def _gated_format_problem(state: CpuState | MemoryState, target: Target) -> FileFinding:
    otherwise = drop_advice(pod_level_uids(state))
    if target.before(36):
        message = f"it is in format v{state.version}, which kubelet {target.version} cannot read"
        return FileFinding("format-unsupported", Effect.EXIT, message, f"Stay on kubelet 1.36, or {otherwise}.")
    message = f"it is in format v{state.version}, which kubelet 1.36 cannot read while {GATE} is off"
    if target.version is None:
        otherwise = "say which kubelet will read it with --kubelet-version"
    fix = f"Turn the feature gate {GATE} on, or {otherwise}."
    return FileFinding("format-unsupported", Effect.EXIT, message, fix, setting="featureGates")


def _check_copies(state: CpuState | MemoryState, data: DataString, target: Target) -> Iterator[FindingOrSkip]:
    if data.error:
        yield _broken_data_problem(state, data.error, target)
    elif not state.inner_agrees:
        read = "from 1.37 read only data" if reads_data_string(target) else "before 1.37 read only the top-level keys"
        message = f"its data string and its top-level keys say different things, and kubelets {read}"
        yield FileFinding("copies-differ", Effect.NONE, message, "Make the same edit in both, or undo it.", True)
    elif reads_data_string(target):
        yield from _check_unread_checksum(state.outer_checksum, "top-level checksum", "before 1.37")
    else:
        yield from _check_unread_checksum(data.checksum, "dataChecksum", "from 1.37")
    if data.unknown_keys and reads_data_string(target):
        yield SkippedCheck(
            "format", f"dpctl does not know the key {data.unknown_keys[0].path[:200]}, so cannot check it"
        )


def _broken_data_problem(state: CpuState | MemoryState, error: str, target: Target) -> FileFinding:
    if state.outer_checksum.valid:
        fix = (
            "Restore it from a copy. Failing that, delete the keys data and dataChecksum: the kubelet then reads "
            "the top-level keys, which are intact but have no pod-level entries. Then verify again."
        )
    else:
        fix = "Restore it from a copy. Failing that, drain the node and remove the file."
    if reads_data_string(target):
        return FileFinding("unreadable", Effect.EXIT, f"its {error}", fix, inconsistent=True)
    message = f"its {error}; only kubelets from 1.37 read that key"
    return FileFinding("copies-differ", Effect.NONE, message, fix, inconsistent=True)


def _check_unread_checksum(checksum: Checksum, name: str, readers: str) -> Iterator[FileFinding]:
    if checksum.valid is False:
        message = f"its {name} is wrong, which would stop a kubelet {readers}"
        yield FileFinding("other-checksum-wrong", Effect.NONE, message, "Sign it with `dpctl checkpoint repair`.")
