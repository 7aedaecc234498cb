"""What the kubelet does with a CPU state file. A bad one stops it."""

from collections.abc import Iterator

from dpctl.checkpoint.check_formats import ignored_pod_level_problem
from dpctl.checkpoint.cpus import CpuEntry, CpuState, cpu_set
from dpctl.checkpoint.pod_level import ignores_pod_level
from dpctl.checkpoint.problems import (
    NO_MACHINE,
    NO_VERSION,
    Effect,
    FileFinding,
    FindingOrSkip,
    Target,
    drop_advice,
    policy_problem,
)
from dpctl.model.findings import SkippedCheck
from dpctl.model.ordering import format_ranges

_CORRECT = "Correct the file, then sign it with `dpctl checkpoint repair`."
_REMOVE = "Drain the node and remove the file."


def check_cpus(state: CpuState, target: Target) -> Iterator[FindingOrSkip]:
    yield from _check_format(state, target)
    lists = {"the shared pool": state.shared_list, **{_owner(entry): entry.cpu_list for entry in state.entries}}
    unparsed = {owner: text for owner, text in lists.items() if cpu_set(text) is None}
    for owner, text in unparsed.items():
        yield _inconsistent("cpu-list-invalid", f"{text[:40]!r}, for {owner}, is not a list of CPUs such as 0-3,8")
    if target.config is None:
        yield SkippedCheck("policy", target.why_no_config)
    if state.policy not in ("none", "static"):
        yield _inconsistent("policy-invalid", f"its policy is {state.policy[:40]!r}, which is neither none nor static")
    elif target.config and target.config.cpu_policy != state.policy:
        yield policy_problem("CPU", state.policy, target.config.cpu_policy, (e.pod_uid for e in state.entries))
    if state.policy == "static" and not unparsed:
        yield from _check_pools(state)
        yield from _check_pod_level(state, target)
        if state.shared and (target.config is None or target.config.cpu_policy == "static"):
            yield from _check_machine(state, target)
            yield from _check_reserved(state, target)


def _check_format(state: CpuState, target: Target) -> Iterator[FindingOrSkip]:
    def unsupported(message: str) -> FileFinding:
        return FileFinding("format-unsupported", Effect.EXIT, f"it is in format v{state.version}, {message}", _REMOVE)

    if state.version == 3:
        return  # it depends on a feature gate; see check_formats
    if state.version is None or (state.outer_checksum.waived and not state.entries):
        return
    if target.version is None:
        yield NO_VERSION
    elif state.version > 1 and target.before(18):
        yield unsupported(f"which kubelet {target.version} cannot read")
    elif state.version == 1 and target.since(37):
        yield unsupported(f"which kubelet {target.version} no longer reads")
    elif state.version == 1 and state.entries and target.since(19):
        yield unsupported("whose entries stop the kubelet unless those containers of kubelet 1.17 still exist")
    elif state.version == 1 and state.entries and target.since(18):
        yield SkippedCheck("format", "kubelet 1.18 converts v1 entries only if the runtime still has those containers")


def _check_pod_level(state: CpuState, target: Target) -> Iterator[FindingOrSkip]:
    of_containers = {cpu for entry in state.entries if entry.container is not None for cpu in entry.cpus}
    if ignores_pod_level(state, target) and state.assigned - of_containers - state.shared:
        yield ignored_pod_level_problem(state, target)


def _check_pools(state: CpuState) -> Iterator[FindingOrSkip]:
    shared = state.shared
    if state.entries and not shared:
        message = "the shared pool is empty although containers have CPUs"
        fix = "If pods have taken every CPU, give up one with `dpctl checkpoint repair --drop-pod`; else undo the edit."
        yield FileFinding("cpu-pool-empty", Effect.EXIT, message, fix, inconsistent=True)
    owners: dict[int, str] = {}
    for entry in state.entries:
        cpus = entry.cpus
        if both := cpus & shared:
            message = f"CPUs {format_ranges(both)} are both shared and given to {_owner(entry)}"
            # The kubelet compares only containers' CPUs with the pool.
            effect = Effect.NONE if entry.container is None else Effect.EXIT
            yield FileFinding("cpu-overlap", effect, message, _CORRECT, inconsistent=True)
        # Within a pod, containers reuse the CPUs of init containers.
        if others := {owners.setdefault(cpu, entry.pod_uid) for cpu in cpus} - {entry.pod_uid}:
            message = f"pods {min(others)} and {entry.pod_uid} have some of the same CPUs"
            yield FileFinding("cpu-held-twice", Effect.NONE, message, "Drop one of the two with --drop-pod.", True)


def _check_machine(state: CpuState, target: Target) -> Iterator[FindingOrSkip]:
    if target.machine is None:
        yield NO_MACHINE
        return
    online, known = target.machine.cpus, state.shared | state.assigned
    if gone := known - online:
        holders = [entry.pod_uid for entry in state.entries if entry.cpus & gone]
        fix = f"Bring them back online, or {drop_advice(holders)}." if holders else "Take them out of defaultCpuSet."
        yield FileFinding("cpus-changed", Effect.EXIT, f"it has CPUs {format_ranges(gone)}, which are not online", fix)
    strict = target.config.has_cpu_option("strict-cpu-reservation") if target.config else None
    if strict is None or (strict and target.reserved_cpus is None):
        return
    if missing := online - known - ((target.reserved_cpus or frozenset()) if strict else frozenset()):
        message = f"CPUs {format_ranges(missing)} are online, but neither shared nor given to a container"
        # Under strict-cpu-reservation, exactly the reserved CPUs are missing.
        setting = "cpuManagerPolicyOptions" if missing <= (target.reserved_cpus or missing) else None
        fix = "Add them to defaultCpuSet, then sign the file."
        yield FileFinding("cpus-changed", Effect.EXIT, message, fix, setting=setting)


def _check_reserved(state: CpuState, target: Target) -> Iterator[FindingOrSkip]:
    if target.config is None:
        return
    if (reserved := target.reserved_cpus) is None:
        yield SkippedCheck("reserved-cpus", "which CPUs the kubelet reserves cannot be worked out from here")
        return
    if taken := reserved & state.assigned:
        holders = [entry.pod_uid for entry in state.entries if entry.cpus & taken]
        message = f"the reserved CPUs {format_ranges(taken)} are given to containers"
        yield FileFinding("reserved-cpus", Effect.EXIT, message, f"Reserve other CPUs, or {drop_advice(holders)}.")
    if target.config.has_cpu_option("strict-cpu-reservation"):
        if present := reserved & state.shared:
            message = f"the strictly reserved CPUs {format_ranges(present)} are in the shared pool"
            yield FileFinding(
                "reserved-cpus", Effect.EXIT, message, "Take them out of defaultCpuSet, then sign the file."
            )
    elif target.machine is None and (absent := reserved - state.shared - taken):
        message = f"the reserved CPUs {format_ranges(absent)} are not in the shared pool"
        yield FileFinding("reserved-cpus", Effect.EXIT, message, "Add them to defaultCpuSet, then sign the file.")


def _inconsistent(code: str, message: str) -> FileFinding:
    return FileFinding(code, Effect.EXIT, message, _CORRECT, inconsistent=True)


def _owner(entry: CpuEntry) -> str:
    parts = (entry.container and f"container {entry.container}", entry.pod_uid and f"pod {entry.pod_uid}")
    return " in ".join(filter(None, parts))
