"""A node's state files: what the kubelet will make of them at its next start, and whose pods they name."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from dpctl.admission.cpu_pick import CpuLayout
from dpctl.admission.cpus import MODELLED_OPTIONS, reserved_cpus
from dpctl.capture import STATE_FILE_INVALID, Capture
from dpctl.checkpoint.files import StateFile, pod_uids
from dpctl.checkpoint.problems import FileFinding, Target
from dpctl.checkpoint.raw_file import RawFile
from dpctl.checkpoint.verify import FileVerdict, verify, verify_damaged
from dpctl.errors import Damaged, DpctlError, NotFound
from dpctl.model.findings import SkippedCheck
from dpctl.model.kubelet import KubeletConfig, KubeletState, StartFacts
from dpctl.model.machine import Cpu
from dpctl.model.node import NodeState, PodIdentity
from dpctl.node.holders import PodIndex
from dpctl.node.join import join
from dpctl.reading.source import Source
from dpctl.settings import Settings
from dpctl.subjects.kubelet.sources import (
    KUBELET_CONFIG,
    KUBELET_VERSION,
    KUBELET_VIEW,
    NEXT_START,
    POD_LOGS,
    STATE_FILES,
    kubelet_status,
    state_file,
)
from dpctl.subjects.machine.sources import CGROUP_VERSION, CPUS, MACHINE
from dpctl.subjects.plugins.sources import SOCKET_FILES

# What `next_start` goes by.
FOR_NEXT_START: frozenset[Source[Any]] = frozenset({KUBELET_CONFIG, NEXT_START, MACHINE, CPUS, CGROUP_VERSION})
# The kubelet saves a container's CPUs or memory and the pool in two writes, so for a moment these are true.
_BETWEEN_WRITES = ("cpu-overlap", "cpu-pool-empty", "cpus-changed", "memory-inconsistent", "memory-uneven")


class PodsBehind(NamedTuple):
    """The node that some state files belong to, if they belong to this one, and by UID the pods that they name."""

    state: NodeState | None
    pods: Mapping[str, PodIdentity]


def own_files(capture: Capture) -> tuple[list[RawFile], list[DpctlError]]:
    """Those of the node's state files that exist, and why others could not be read."""
    files, failures = [], []
    for kind, source in STATE_FILES.items():
        if file := state_file(capture, kind):
            files.append(file)
        elif (error := capture[source].error) and not isinstance(error, NotFound):
            failures.append(error)
    return files, failures


def has_plugin_dir(capture: Capture) -> bool:
    return not isinstance(capture[SOCKET_FILES].error, NotFound)


def next_start(capture: Capture, settings: Settings) -> Target:
    """What the kubelet will find when it next starts: its version, its configuration and the machine."""
    config, error = capture[KUBELET_CONFIG].value, capture[KUBELET_CONFIG].error
    # Where that could not be read, it is safest to take the kubelet as running.
    facts = capture[NEXT_START].value or StartFacts(on_node=False, running=True, version=None)
    machine, cpus = (capture[MACHINE].value, capture[CPUS].value) if facts.on_node else (None, None)
    reserved = _reserved_cpus(config, cpus) if config else None
    flags_unseen = config is None or not config.flags_known or bool(config.gaps)
    target = Target(settings.kubelet_version or facts.version, config, machine, reserved, facts.running, flags_unseen)
    return replace(target, why_no_config=f"{error.cause}. {error.next_step.rstrip('.')}") if error else target


def has_started_with_it(capture: Capture, settings: Settings) -> bool:
    """Whether the running kubelet is the proof: neither its files nor its binary has changed since it started."""
    config, status = capture[KUBELET_CONFIG].value, kubelet_status(capture)
    if not (status.state is KubeletState.UP and config and status.started) or settings.kubelet_configs:
        return False
    running, installed = capture[KUBELET_VERSION].value, next_start(capture, settings).version
    is_upgraded = running is not None and installed is not None and running[:2] != installed[:2]
    return (config.modified or 0) <= status.started and not is_upgraded


def verify_file(capture: Capture, raw: RawFile, target: Target) -> list[FileVerdict]:
    """A verdict for each state file in `raw`."""
    in_place = bool(raw.own_type)
    try:
        verdicts = [verify(file, target, in_place=in_place) for file in raw.parse()]
    except Damaged as damage:
        return [verify_damaged(raw.path, damage, damage.file_type or raw.type_by_name, target, in_place=in_place)]
    if raw.own_type and (STATE_FILE_INVALID, capture.paths.state_files[raw.own_type]) in capture.unconfirmed:
        return [_without_passing_problems(verdict) for verdict in verdicts]
    return verdicts


def pods_behind(capture: Capture, raws: Iterable[RawFile], files: Iterable[StateFile]) -> PodsBehind:
    """The files belong to the node if they are its own, or name a pod that it knows."""
    uids = {uid for file in files for uid in pod_uids(file.contents)}
    pods = PodIndex(capture)
    known_here = {*pods.checkpoint_uids, *(capture[POD_LOGS].value or ())}
    if not any(raw.own_type for raw in raws) and uids.isdisjoint(known_here):
        return PodsBehind(None, {})
    state = join(capture.only(KUBELET_VIEW | {KUBELET_CONFIG}))
    return PodsBehind(state, {uid: pods.identify(uid) for uid in uids})


def _without_passing_problems(verdict: FileVerdict) -> FileVerdict:
    lasting: list[FileFinding] = [problem for problem in verdict.problems if problem.code not in _BETWEEN_WRITES]
    if len(lasting) == len(verdict.problems):
        return verdict
    doubt = SkippedCheck("sums", f"{verdict.path} did not add up, but the kubelet rewrote it between every two looks")
    return replace(verdict, problems=tuple(lasting), skipped=(*verdict.skipped, doubt))


def _reserved_cpus(config: KubeletConfig, cpus: tuple[Cpu, ...] | None) -> frozenset[int] | None:
    if config.reserved_cpus or config.cpu_policy != "static":
        return frozenset(config.reserved_cpus)
    if not cpus or not set(config.cpu_options) <= MODELLED_OPTIONS:
        return None
    return reserved_cpus(CpuLayout(cpus), config) or None
