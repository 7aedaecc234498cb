"""Processes and pods that use, or can use, devices which they were not granted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from dpctl.judge import needs
from dpctl.judge.case import Case
from dpctl.judge.entry import INFO, WARNING, Fault, Skipped, code, need
from dpctl.model.access import PROCESSES_HIDDEN, Access, User
from dpctl.model.devices import Holder
from dpctl.model.hardware import Kind
from dpctl.model.host import DEVICE_VARIABLE
from dpctl.model.wording import MOST_ALIKE, listed, plural, some
from dpctl.node.live_grants import live_grants
from dpctl.subjects.cdi.responses import device_variables
from dpctl.subjects.containers.checks.needs import (
    container_variables,
    live_responses,
    meaning_of_grants,
    unread_processes,
    unseen_inside,
)
from dpctl.subjects.containers.grants import main_files
from dpctl.subjects.containers.sources import CONTAINER_VARIABLES, DEVICE_USE
from dpctl.vendors.known import vendor_served_by


@need(DEVICE_USE)
def _device_users(case: Case) -> Iterator[Skipped]:
    """They matter only if a device that pods can have has a file."""
    reading, physicals = case.capture[DEVICE_USE], case.state.hardware.physicals.values()
    has_files = any(each.entries and each.host and each.host.device_nodes for each in physicals)
    if reading.value is None and (has_files or any(each.devices for each in live_responses(case))):
        yield unread_processes(reading.error)


@need(DEVICE_USE)
def _every_process(case: Case) -> Iterator[Skipped]:
    if case.state.use and case.state.use.hidden:
        yield unseen_inside(PROCESSES_HIDDEN)


@code(
    "device-used-without-grant",
    WARNING,
    means="A process has a device open that another pod holds, or a deleted pod's process still has one open. Known"
    " monitors are not reported.",
    remedy="Stop the process, or run it in a pod that requests the device.",
    rank=122,
    needs=[needs.checkpoint, _device_users],
    uses=[_every_process, meaning_of_grants],
    must_last=2,
)
def device_used_without_grant(case: Case) -> Iterator[Fault]:
    state = case.state
    if state.use is None:
        return
    for name, users in state.use.users.items():
        physical = state.hardware.physicals.get(name)
        holders = physical.pods if physical else _holders_of_plain_id(case, name)
        uninvited = [each for each in users if not (each.granted or each.is_service) and (holders or each.pod_is_gone)]
        if not uninvited or _is_shared_with_the_host(case, name):
            continue
        first, label = uninvited[0], physical.label if physical else name
        message = f"{first.label} has {label} open"
        message += f", which {listed(holders)} {'holds' if len(holders) == 1 else 'hold'}" if holders else ""
        if len(uninvited) > 1:
            message += f"; so {'does 1 more process' if len(uninvited) == 2 else f'do {len(uninvited) - 1} more'}"
        evidence = [f"{each.label} has {', '.join(each.files)} open" for each in uninvited[:MOST_ALIKE]]
        if not holders:
            evidence.append("the kubelet takes the device for free, and can give it to a new pod")
        pods = [*holders, *(each.holder.pod_label for each in uninvited if each.holder)]
        yield Fault(name, message, evidence, _how_to_end(uninvited), devices=[name], pods=pods)


@code(
    "allocation-bypassed",
    WARNING,
    means="A container has GPUs that it was not granted, as by setting its own `*_VISIBLE_DEVICES`. It is only info if "
    "it asked for none and merely sees them, as exporters do.",
    remedy="Remove the variable from the pod's spec, or set it to `void`, or have the pod request its GPUs.",
    rank=230,
    needs=[needs.checkpoint, container_variables],
    uses=[_device_users],
    must_last=1,
)
def allocation_bypassed(case: Case) -> Iterator[Fault]:
    yield from _overriding(case)
    yield from _with_more_than_granted(case)
    yield from _asking_for_nothing(case)


def _overriding(case: Case) -> Iterator[Fault]:
    # By pod UID, container and variable. Where two plugins set one variable, the kubelet keeps either.
    given: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for grant in live_grants(case.capture):
        for name, value in device_variables(grant.response).items():
            given[grant.pod_uid, grant.container, name].append(value)
    for actual in case.capture[CONTAINER_VARIABLES].value or ():
        values = given.get((actual.pod_uid, actual.container, actual.name))
        # NVIDIA's runtime writes "void" once it has injected the devices itself.
        if values and actual.value not in (*values, "void", "none", ""):
            pod = case.state.pods[actual.pod_uid].label(actual.pod_uid)
            message = (
                f"container {actual.container} of pod {pod} overrides {actual.name}, so it may use other pods' devices"
            )
            evidence = [f"it runs with {actual.value[:200]!r}, and was given {values[0][:200]!r}"]
            yield Fault(pod, message, evidence, "Remove the variable from the pod's spec.", pods=[pod])


def _with_more_than_granted(case: Case) -> Iterator[Fault]:
    physicals = case.state.hardware.physicals
    for container in case.state.containers or ():
        has_own = [
            each
            for each in container.devices
            if (gpu := case.state.hardware.physical(each.device)) and gpu.host and gpu.host.kind is Kind.GPU
        ]
        # One that lacks its own has the wrong ones.
        if not (container.ungranted and has_own) or any(each.access is Access.WRONG for each in has_own):
            continue
        pod, others = container.holder.pod_label, [physicals[name] for name in container.ungranted]
        message = (
            f"container {container.holder.container} of pod {pod} has {plural(len(others), 'GPU')} that it "
            "was not granted"
        )
        evidence = [f"it has the files of {some(each.label for each in others)}"]
        evidence += [f"{each.label} is held by {listed(each.pods)}" for each in others if each.pods][:MOST_ALIKE]
        fix = (
            "Remove any *_VISIBLE_DEVICES from the pod's spec. The toolkit rewrites that, so it no longer shows inside."
        )
        yield Fault(pod, message, evidence, fix, pods=[pod])


def _asking_for_nothing(case: Case) -> Iterator[Fault]:
    """A privileged container has every file too, which is no news until it uses a GPU that looks free."""
    state = case.state
    gpus = [each for each in state.hardware.physicals.values() if each.host and each.host.kind is Kind.GPU]
    gpus = [each for each in gpus if each.host and not each.host.is_ordinary and main_files(each.host)]
    paths = {path for gpu in gpus if gpu.host for path in main_files(gpu.host)}
    granted = {holder.pod_uid for gpu in gpus for holder in gpu.holders}
    plugins = {each.holder.pod_uid for each in state.plugin_pods if each.sockets}
    variables = {
        (each.pod_uid, each.container): each
        for each in case.capture[CONTAINER_VARIABLES].value or ()
        if DEVICE_VARIABLE.fullmatch(each.name)
    }
    if not gpus:
        return
    for container in state.containers or ():
        holder, running = container.holder, container.running
        if running is None or holder.pod_uid in granted | plugins:
            continue
        variable = variables.get((running.pod_uid, running.name))
        by_variable = variable is not None and variable.value not in ("none", "")
        has_all = paths <= (running.files or {}).keys()
        if not (has_all or container.ungranted):
            continue
        in_use = [gpu for gpu in gpus if _users_in(case, gpu.name, holder) and (by_variable or not gpu.holders)]
        if not (in_use or container.ungranted or (by_variable and variable and variable.value == "all")):
            continue
        pod = holder.pod_label
        message = f"container {holder.container} of pod {pod} asked for no GPU, and sees "
        message += (
            f"all {len(gpus)}"
            if has_all
            else some(state.hardware.physicals[name].label for name in container.ungranted)
        )
        if by_variable and variable and variable.value != "void":
            evidence = [f"it runs with {variable.name}={variable.value[:200]}"]
            fix = f"Have it request its GPUs, or set {variable.name}=void in its spec."
        else:
            evidence = ["it is privileged" if running.is_privileged else "it has their device files"]
            fix = "Have it request its GPUs, so that the kubelet gives them to no other pod."
        if in_use:
            message += f"; it has {some(gpu.label for gpu in in_use)} open"
            yield Fault(pod, message, evidence, fix, devices=[gpu.name for gpu in in_use], pods=[pod])
        elif not vendor_served_by(holder.pod or ""):  # a plugin or an operator must see them all
            yield Fault(pod, message, evidence, f"{fix} A monitor needs neither.", INFO, pods=[pod])


def _users_in(case: Case, name: str, container: Holder) -> list[User]:
    users = case.state.use.users.get(name, ()) if case.state.use else ()
    return [each for each in users if each.holder and each.holder.is_same(container) and not each.is_service]


def _holders_of_plain_id(case: Case, name: str) -> list[str]:
    held = (each for each in case.state.devices if each.holders and case.state.hardware.name_of(each) == name)
    return sorted({holder.pod_label for each in held for holder in each.holders or ()})


def _is_shared_with_the_host(case: Case, name: str) -> bool:
    """True of an RDMA adapter that a plugin lends to any number of pods, under IDs that only count them."""
    physical = case.state.hardware.physicals.get(name)
    if not (physical and physical.host and physical.host.kind is Kind.NIC):
        return False
    return all(each is None or each.by_response for each in map(case.state.hardware.backing, physical.entries))


def _how_to_end(users: Sequence[User]) -> str:
    first = users[0]
    if first.pod_is_gone:
        pids = " ".join(str(each.pid) for each in users if each.pod_is_gone)
        return f"End what the pod left behind, with `kill {pids}`."
    if first.holder:
        step = f"Have {first.holder.pod_label} request the device, or delete it."
    else:
        step = f"See what it is with `ps -f {first.pid}`, and stop it or run it in a pod that requests the device."
    return f"{step} If it is a monitor, leave this out with --ignore."
