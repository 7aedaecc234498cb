"""Whether running containers really have the devices, CPUs and memory that they were granted."""

from collections.abc import Iterator, Sequence

from dpctl.errors import NotFound
from dpctl.judge import needs
from dpctl.judge.case import Case, shared
from dpctl.judge.entry import ERROR, INFO, WARNING, Fault, Skipped, code, need
from dpctl.model.access import FILES_UNSEEN, SWAPPED, Access, ContainerState, FileAccess, Refuser, Route
from dpctl.model.ordering import format_ranges
from dpctl.model.processes import RunningContainer
from dpctl.model.wording import MOST_ALIKE, listed, some
from dpctl.node.live_grants import live_grants
from dpctl.subjects.containers.checks.needs import (
    container_variables,
    granted_containers,
    meaning_of_grants,
    unread_processes,
    unseen_inside,
)
from dpctl.subjects.containers.sources import CONTAINER_VARIABLES, RUNNING_CONTAINERS
from dpctl.subjects.kubelet.sources import CPU_STATE, MEMORY_STATE
from dpctl.vendors.nvidia_stack import NVIDIA_VARIABLE

# A device that has left the host explains whatever became of its files.
_CAUSES = ("device-vanished", "device-fault")
_SWITCHED_OFF = ("none", "void", "")


@need(RUNNING_CONTAINERS)
def _pinned_containers(case: Case) -> Iterator[Skipped]:
    if case.capture[RUNNING_CONTAINERS].value is None and case.state.pinnings:
        yield unread_processes(case.capture[RUNNING_CONTAINERS].error)


@need(CPU_STATE, MEMORY_STATE)
def _pinnings(case: Case) -> Iterator[Skipped]:
    for reading in (case.capture[CPU_STATE], case.capture[MEMORY_STATE]):
        if reading.error and not isinstance(reading.error, NotFound) and case.state.containers:
            yield Skipped(reading.error.cause)


@need(RUNNING_CONTAINERS)
def _container_files(case: Case) -> Iterator[Skipped]:
    if any(each.files is None for each in _with_granted_files(case)):
        yield unseen_inside(FILES_UNSEEN)


@need(RUNNING_CONTAINERS)
def _device_rules(case: Case) -> Iterator[Skipped]:
    yield from (
        unseen_inside(each.rules.unread_because) for each in _with_granted_files(case) if each.rules.unread_because
    )
    files = (file for container in case.state.containers or () for file in container.files)
    if any(each.access is Access.UNKNOWN and not each.was_unread for each in files):
        yield Skipped("a container has device rules that dpctl cannot follow")


@need(RUNNING_CONTAINERS)
def _systemd_units(case: Case) -> Iterator[Skipped]:
    scopes = (each.scope for each in _with_granted_files(case) if each.scope)
    yield from (unseen_inside(each.unread_because) for each in scopes if each.unread_because)


def _with_granted_files(case: Case) -> Iterator[RunningContainer]:
    return (each.running for each in case.state.containers or () if each.running and each.files)


_NEEDS = (needs.checkpoint, granted_containers)


@code(
    "device-not-in-container",
    ERROR,
    means="A container was granted a device and lacks its file. The runtime has no CDI or no vendor's hook, or a "
    "`*_VISIBLE_DEVICES` variable is `none`; the finding says which.",
    remedy="Fix the runtime, the `runtimeClassName` or the variable, and make the pod again.",
    rank=142,
    needs=_NEEDS,
    uses=[meaning_of_grants, _container_files, container_variables],
    causes=["allocation-bypassed", "cdi-disabled", "runtime-not-selected", "toolkit-misconfigured"],
    must_last=1,
)
def device_not_in_container(case: Case) -> Iterator[Fault]:
    for container, files in _with_access(case, Access.MISSING):
        why, fix = _why_missing(case, container, files[0])
        message = f"{_who(container)} was granted {_what(case, files)}, and lacks {_paths(files)}: {why}"
        yield _fault(container, files, message, [f"looked for in /proc/{_pid(container)}/root"], fix)


@code(
    "device-wrong",
    ERROR,
    means="A container has other hardware than it was granted: the devices were renumbered after it started, or after "
    "its CDI spec was made.",
    remedy="Restart the plugin's pod or generate the spec again, then delete this pod.",
    rank=138,
    needs=_NEEDS,
    uses=[meaning_of_grants, _container_files],
    causes=[*_CAUSES, "allocation-bypassed", "cdi-spec-broken"],
    must_last=1,
)
def device_wrong(case: Case) -> Iterator[Fault]:
    physicals = case.state.hardware.physicals
    for container, files in _with_access(case, Access.WRONG):
        others = [physicals[each.leads_to] for each in files if each.leads_to]
        granted = [physicals.get(name) for each in files for name in each.devices]
        if not others and all(each and each.absence for each in granted):
            continue  # the findings about the absent device name this pod
        first = files[0]
        message = f"{_who(container)} was granted {_what(case, files)}, and its {first.file.path} {first.reason}"
        evidence = [f"{each.file.path} {each.reason}" for each in files[1:]]
        evidence += [f"{each.label} is held by {listed(each.pods)}" for each in others if each.pods]
        if first.reason.startswith(SWAPPED):
            evidence.append("a CDI spec from before the GPUs were renumbered does that, and so does a pod's own choice")
            fix = "Generate the CDI spec again, see that the pod's spec does not name GPUs, and delete the pod."
        else:
            evidence.append("a container's device files keep their numbers when a driver is bound again")
            fix = "Restart the plugin, which may still have the old names. Then delete the pod: a mere restart of its"
            fix += " container gets the same files."
        fault = _fault(container, files, message, evidence, fix)
        yield fault._replace(devices=[*fault.devices, *(each.name for each in others)])


@code(
    "device-access-lost",
    ERROR,
    means="A container has its device's file and may not open it, because of its cgroup or the file's mode. "
    "`systemctl daemon-reload` is the usual cause.",
    remedy="Run the command that the finding prints, which restores access without a restart. For new pods, have the"
    " plugin pass device specs, or use CDI.",
    rank=144,
    needs=_NEEDS,
    uses=[meaning_of_grants, _container_files, _device_rules],
    causes=["toolkit-misconfigured"],
    must_last=1,
)
def device_access_lost(case: Case) -> Iterator[Fault]:
    for container, files in _with_access(case, Access.DENIED):
        first = files[0]
        message = f"{_who(container)} cannot open {_what(case, files)}: {first.file.path} {first.reason}"
        evidence = [f"{each.file.path} {each.reason}" for each in files[1 : MOST_ALIKE + 1]]
        if first.refused_by is Refuser.SYSTEMD:
            evidence.append("systemd was not told of it, and took it away at a reload or a change of CPUs")
        evidence.append("what the container has open stays open")
        yield _fault(container, files, message, evidence, _how_to_restore(files))._replace(commands=_commands(files))


@code(
    "device-access-at-risk",
    INFO,
    means="A container has a device that systemd was not told of, and will lose it at the next `systemctl "
    "daemon-reload` or change of its CPUs.",
    remedy="Run the command that the finding prints. For new pods, have the plugin pass device specs, or use CDI.",
    rank=270,
    needs=[needs.checkpoint],
    uses=[granted_containers, meaning_of_grants, _systemd_units],
)
def device_access_at_risk(case: Case) -> Iterator[Fault]:
    if case.capture[RUNNING_CONTAINERS].value is None:
        yield from _likely_at_risk(case)
    for container, files in _with_access(case, Access.AT_RISK):
        message = f"{_who(container)} will lose {_what(case, files)} at the next `systemctl daemon-reload`"
        evidence = [f"{_paths(files)} reached it without systemd's knowledge"]
        config = case.state.kubelet.config
        if config and config.cpu_policy == "static":
            evidence.append("under the static CPU policy, a change of its CPUs does the same")
        fix = "For new pods, have the plugin pass device specs, or use CDI. For this one, run:"
        yield _fault(container, files, message, evidence, fix)._replace(commands=_commands(files))


@code(
    "cpuset-drift",
    WARNING,
    means="A container with pinned CPUs or memory runs on others than the kubelet recorded.",
    remedy="Run the command that the finding prints, unless a tool moves containers on purpose.",
    rank=225,
    needs=[_pinned_containers],
    uses=[_pinnings],
    must_last=1,
)
def cpuset_drift(case: Case) -> Iterator[Fault | Skipped]:
    version = case.state.kubelet.version
    if version and version.before(1, 21):
        if case.state.pinnings:
            yield Skipped("before 1.21, the kubelet pins a container only some time after its start", expected=True)
        return
    running = {each.holder: each for each in case.state.containers or () if each.running}
    for pinning in case.state.pinnings:
        if not ((container := running.get(pinning.holder)) and (real := container.running)):
            continue
        nodes = {node for block in pinning.memory for node in block.numa}
        parts = (("CPUs", "cpus", pinning.cpus, real.cpus), ("memory nodes", "mems", nodes, real.memory_nodes))
        texts, flags = [], []
        for noun, flag, recorded, actual in parts:
            if recorded and actual and not set(actual) <= set(recorded):
                texts.append(f"on {noun} {format_ranges(actual)} instead of {format_ranges(recorded)}")
                flags.append(f"--cpuset-{flag} {format_ranges(recorded)}")
        if texts:
            pod = container.holder.pod_label
            evidence = ["the kubelet takes its record for the truth, and does not move the container back"]
            fix = "Unless a tool such as an NRI plugin does this on purpose, run:"
            message = f"{_who(container)} runs {' and '.join(texts)}"
            command = f"crictl update {' '.join(flags)} {real.id}"
            yield Fault(pod, message, evidence, fix, pods=[pod], commands=[command])


def _likely_at_risk(case: Case) -> Iterator[Fault]:
    """All that can be said where the containers cannot be seen."""
    config = case.state.kubelet.config
    if config is None or config.cpu_policy != "static":
        return
    pods = [
        grant.pod
        for grant in live_grants(case.capture)
        if NVIDIA_VARIABLE in dict(grant.response.envs)
        and not (grant.response.devices or grant.response.cdi_devices or grant.response.annotations)
    ]
    if pods:
        message = "a change of their CPUs can cost running containers their GPUs (Failed to initialize NVML)"
        evidence = ["the CPU policy is static", f"given GPUs by a variable alone: {some(pods)}"]
        yield Fault("nvidia", message, evidence, "Have the plugin pass device specs, or use CDI.", pods=pods)


def _with_access(case: Case, access: Access) -> Iterator[tuple[ContainerState, list[FileAccess]]]:
    for container in case.state.containers or ():
        if files := [each for each in container.files if each.access is access]:
            yield container, files


def _why_missing(case: Case, container: ContainerState, missing: FileAccess) -> tuple[str, str]:
    """The cause, and the next step."""
    holder, file = container.holder, missing.file
    value = _variables(case).get((holder.pod_uid, holder.container, file.named_by))
    if file.route is Route.CDI:
        fix = "Turn CDI on in the runtime (enable_cdi, from containerd 1.7), and delete the pod."
        return "its runtime did not apply the CDI spec", fix
    if file.route is Route.DEVICE_SPEC:
        fix = "Look for a volume that is mounted over it, and restart the container."
        return "the file was removed, or is hidden by a mount", fix
    if value in _SWITCHED_OFF:
        fix = "Remove the variable from the pod's spec, and make the pod again."
        return f"it runs with {file.named_by}={value}", fix
    fix = "Give the pod the vendor's runtimeClassName, or make that runtime the default. Then make the pod again."
    return f"no hook of the vendor's acted on {file.named_by}", fix


@shared
def _variables(case: Case) -> dict[tuple[str | None, str, str | None], str]:
    return {
        (each.pod_uid, each.container, each.name): each.value for each in case.capture[CONTAINER_VARIABLES].value or ()
    }


def _how_to_restore(files: Sequence[FileAccess]) -> str:
    if files[0].refused_by is Refuser.MODE:
        lasting = "For new pods, add the file's group to supplementalGroups, or turn on the runtime's"
        lasting += " device_ownership_from_security_context."
    else:
        lasting = "For new pods, have the plugin pass device specs, or use CDI."
    if _commands(files):
        return f"{lasting} To restore it in place, run:"
    return f"{lasting} This container cannot be mended in place; restart it."


def _fault(
    container: ContainerState, files: Sequence[FileAccess], message: str, evidence: Sequence[str], fix: str
) -> Fault:
    pod, names = container.holder.pod_label, list(dict.fromkeys(name for each in files for name in each.devices))
    return Fault(pod, message, evidence, fix, about=[pod, *names], devices=names, pods=[pod])


def _who(container: ContainerState) -> str:
    return f"container {container.holder.container} of pod {container.holder.pod_label}"


def _what(case: Case, files: Sequence[FileAccess]) -> str:
    physicals = case.state.hardware.physicals
    names = dict.fromkeys(name for each in files for name in each.devices)
    labels = [physicals[name].label if name in physicals else name for name in names]
    return listed(labels) if len(labels) <= MOST_ALIKE else some(labels)


def _paths(files: Sequence[FileAccess]) -> str:
    return some(each.file.path for each in files)


def _pid(container: ContainerState) -> int | None:
    return container.running.pid if container.running else None


def _commands(files: Sequence[FileAccess]) -> list[str]:
    """None at all unless they mend every file."""
    remedies = [each.remedy for each in files if each.remedy]
    return remedies if len(remedies) == len(files) else []
