"""Where the devices are said to be, and what the topology policy makes of that."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import accumulate

from dpctl.admission.decide import align
from dpctl.admission.demand import Demand
from dpctl.admission.devices import DevicePool, device_hints
from dpctl.admission.masks import Effort, mask_of, nodes_of
from dpctl.admission.rules import NEWEST, Rules
from dpctl.admission.stall import count_hints, too_many_combinations, too_many_sets
from dpctl.admission.stock import Stock
from dpctl.errors import LimitExceeded, NotServed
from dpctl.judge.case import KUBELET, Case
from dpctl.judge.entry import ERROR, INFO, WARNING, Fault, Skipped, code, need
from dpctl.model.devices import Device, Health, Resource
from dpctl.model.machine import Machine
from dpctl.model.podspec import Role
from dpctl.model.wording import some
from dpctl.subjects.kubelet.sources import ALLOCATABLE, KUBELET_CONFIG
from dpctl.subjects.machine.sources import MACHINE

_REJECTING = ("restricted", "single-numa-node")


@need(KUBELET_CONFIG)
def _configuration(case: Case) -> Iterator[Skipped]:
    reading = case.capture[KUBELET_CONFIG]
    if reading.error and case.state.resources:
        yield Skipped(reading.error.cause)
    elif reading.value and case.state.resources:
        yield from map(Skipped, reading.value.gaps)


@need(ALLOCATABLE)
def _device_topologies(case: Case) -> Iterator[Skipped]:
    error = case.capture[ALLOCATABLE].error
    if error and not all(resource.direct or resource.dra for resource in case.state.resources):
        yield Skipped(case.why_no_view or error.cause, expected=isinstance(error, NotServed))


@code(
    "topology-invalid",
    WARNING,
    means="A plugin puts a device on a NUMA node that does not exist, or on none. It is an error if the kubelet "
    "rejects pods for it.",
    remedy="Check the firmware's NUMA settings, or report it to the plugin's authors.",
    rank=220,
    uses=[MACHINE, _device_topologies],
    must_last=1,
)
def topology_invalid(case: Case) -> Iterator[Fault]:
    for resource in (each for each in case.state.resources if not each.dra):
        empty, astray = _misplaced_devices(case, resource)
        if empty or astray:
            yield _invalid(case, resource, empty, astray)


@code(
    "numa-fragmented",
    INFO,
    means="Enough devices are free, but on different NUMA nodes, so the topology policy rejects a pod that asks for"
    " them together.",
    remedy="`dpctl fit` says which pods must end, or which policy would admit it.",
    rank=250,
    needs=[MACHINE, _configuration],
    uses=[_device_topologies],
)
def numa_fragmented(case: Case) -> Iterator[Fault | Skipped]:
    config, machine = case.state.kubelet.config, case.state.machine
    if config is None or machine is None or config.topology_policy not in _REJECTING:
        return
    rules, nodes = Rules(case.state.kubelet.version or NEWEST, config), mask_of(node.id for node in machine.nodes)
    for resource in case.state.resources:
        if resource.connected and resource.allocated and not any(_misplaced_devices(case, resource)):
            try:
                yield from _fragments(resource, rules, nodes)
            except LimitExceeded as error:
                yield Skipped(f"for {resource.label}, {error.cause}", expected=True)


@code(
    "admission-stalls",
    ERROR,
    means="The machine has so many NUMA nodes that one small pod can keep the kubelet calculating, and meanwhile it"
    " admits no other.",
    remedy="Change the topology policy as the finding says.",
    rank=215,
    needs=[MACHINE, _configuration],
    uses=[_device_topologies],
)
def admission_stalls(case: Case) -> Iterator[Fault]:
    config, machine = case.state.kubelet.config, case.state.machine
    if config is None or machine is None:
        return
    rules = Rules(case.state.kubelet.version or NEWEST, config)
    stalling = _stalling_pods(case, rules, machine)
    if not stalling:
        return
    message = (
        f"with {len(machine.nodes)} NUMA nodes and the topology policy {rules.policy}, "
        "one pod can stall the kubelet, which then admits no other"
    )
    evidence = [f"it is stalled by {pod}" for pod in stalling]
    if not too_many_sets(len(machine.nodes)):
        fix = "Use the topology policy single-numa-node or none, which do not try every combination of hints."
    elif config.memory_policy == "Static":
        fix = "With this many nodes, use the topology policy none and the memory policy None."
    else:
        fix = "With this many nodes, use the topology policy none; single-numa-node stalls too."
    yield Fault(KUBELET, message, evidence, fix)


def _stalling_pods(case: Case, rules: Rules, machine: Machine) -> list[str]:
    """Describes the smallest pods that would stall the idle node: with one device, with pinning, or with both."""
    # For each thing that a Guaranteed pod gets pinned, the number of NUMA nodes that it could be on.
    pinned = {}
    if rules.config.cpu_policy == "static" and rules.policy != "none":
        pinned["CPUs"] = sum(1 for node in machine.nodes if node.cpus)
    if rules.config.memory_policy == "Static":
        pinned["memory"] = len(machine.nodes)
    pinned_hints = [2**nodes - 1 for nodes in pinned.values()]
    guaranteed = f"a Guaranteed pod with its own {' and '.join(pinned)}"
    pinning_stalls = any(map(too_many_sets, pinned.values())) or too_many_combinations(pinned_hints, rules)
    found = [guaranteed] if pinning_stalls else []
    if rules.policy == "none":
        return found
    all_nodes = mask_of(node.id for node in machine.nodes)
    for resource in case.kubelets_resources():
        # A kubelet that is stalled already does not tell where its devices are.
        if case.capture[ALLOCATABLE].error and not resource.direct:
            if too_many_sets(len(machine.nodes)) and not rules.hints_only_device_hosts:
                found.append(f"a pod that asks for {resource.label}, if its plugin names NUMA nodes")
            continue
        hints = device_hints(DevicePool.of(resource.label, resource.devices), 1, all_nodes, rules, Effort())
        if hints is None:
            continue
        if too_many_sets(hints.nodes.bit_count()):
            found.append(f"a pod that asks for {resource.label}")
        elif pinned and not pinning_stalls:
            own_hints = count_hints(hints.nodes, hints.fits_idle, Effort())
            if too_many_combinations([*pinned_hints, own_hints], rules):
                found.append(f"{guaranteed} that asks for {resource.label}")
    return found


def _misplaced_devices(case: Case, resource: Resource) -> tuple[list[Device], list[Device]]:
    """Those whose topology is empty, and those on a node that the machine lacks."""
    machine = case.state.machine
    named = {node for numa in {device.numa for device in resource.devices} for node in numa or ()}
    if machine:
        absent = named - {node.id for node in machine.nodes}
    else:
        absent = {node for node in named if node < 0}
    empty = [device for device in resource.devices if device.numa == ()]
    astray = [device for device in resource.devices if device.numa and not absent.isdisjoint(device.numa)]
    return empty, astray


def _invalid(case: Case, resource: Resource, empty: Sequence[Device], astray: Sequence[Device]) -> Fault:
    version, config, machine = case.state.kubelet.version, case.state.kubelet.config, case.state.machine
    policy, evidence = config.topology_policy if config else None, []
    if empty:
        evidence.append(f"a topology with no nodes: {some(device.id for device in empty)}")
    if astray:
        has = f"; the machine has {', '.join(str(node.id) for node in machine.nodes)}" if machine else ""
        evidence.append(some(f"{d.id} on {','.join(map(str, d.numa or ()))}" for d in astray) + has)
    own = {node.id for node in machine.nodes} if machine else set()
    unplaceable = {device.id for device in astray if own.isdisjoint(device.numa or ())}
    if (version and version.before(1, 26)) or any(device.numa for device in resource.devices):
        unplaceable |= {device.id for device in empty}
    fatal = bool(unplaceable) and policy in _REJECTING
    if fatal and len(unplaceable) == len(resource.devices):
        effect = f"under {policy}, every pod that asks for it is rejected with TopologyAffinityError"
    elif fatal:
        effect = f"under {policy}, pods are rejected rather than given {len(unplaceable)} of its devices"
    elif policy is None or (version is None and not unplaceable and policy in _REJECTING):
        effect = "restricted and single-numa-node would reject its pods"
        if not unplaceable:
            effect += " on kubelets up to 1.25"
    elif unplaceable:
        effect = f"under {policy} pods are admitted but not aligned; restricted or single-numa-node would reject them"
    elif empty:
        kubelet = f"kubelet {version}" if version else "the kubelet"
        effect = f"{kubelet} admits its pods under {policy}, but hides these devices from monitoring"
    else:
        effect = "the kubelet ignores the nodes that do not exist"
    message = f"{resource.label} has devices with an invalid topology: {effect}"
    fix = "The plugin should send no topology where it knows no node. A -1 can mean that the firmware hides NUMA."
    return Fault(resource.label, message, evidence, fix, severity=ERROR if fatal else None)


def _fragments(resource: Resource, rules: Rules, machine: int) -> Iterator[Fault]:
    """The smallest request that enough devices are free for, and that only the pods here keep from being admitted."""
    name = resource.label
    released = [each._replace(health=Health.HEALTHY, holders=()) if each.holders else each for each in resource.devices]
    now, idle = DevicePool.of(name, resource.devices), DevicePool.of(name, released)

    def admits(pool: DevicePool, count: int) -> bool:
        demand = Demand(None, Role.APP, {name: count}, 0, {})
        return bool(align(demand, Stock(machine, devices={name: pool}), rules, Effort()).affinity)

    left = now.need(0, nodes_of(machine))
    # A request starts to fail where it needs one more node.
    steps = [total + 1 for total in accumulate(sorted(left.free_by_node.values(), reverse=True))]
    for count in sorted({*steps, left.free}):
        if 1 < count <= left.free and not admits(now, count) and admits(idle, count):
            message = (
                f"{name} has {left.free} free, but under {rules.policy} a container that asks for {count} is rejected"
            )
            evidence = [", ".join(f"node {node} has {size} free" for node, size in left.free_by_node.items())]
            fix = f"`dpctl fit --request {shlex.quote(f'{name}={count}')}` says what would help."
            yield Fault(name, message, evidence, fix)
            return
