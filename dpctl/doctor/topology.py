"""Where the devices are said to be, and what the topology policy makes of that."""

import contextlib
import shlex
from collections.abc import Iterator, Sequence

from dpctl.admission.decide import align
from dpctl.admission.demand import Demand
from dpctl.admission.devices import DevicePool
from dpctl.admission.masks import Effort, mask_of, nodes_of
from dpctl.admission.rules import NEWEST, Rules
from dpctl.admission.stock import Stock
from dpctl.doctor.case import Case
from dpctl.doctor.codes import Outcome, found, skipped
from dpctl.errors import LimitExceeded
from dpctl.model.allocation import Severity
from dpctl.model.devices import Device, Resource
from dpctl.model.podspec import Role
from dpctl.model.wording import some

_REJECTING = ("restricted", "single-numa-node")


def check_topology(case: Case) -> Iterator[Outcome]:
    state, config = case.state, case.state.kubelet.config
    if error := state.error("machine"):
        yield from skipped(error.cause, "topology-invalid", "numa-fragmented")
    if (error := state.error("allocatable")) and not all(resource.direct for resource in state.resources):
        yield from skipped(case.why_no_view or error.cause, "topology-invalid", "numa-fragmented")
    if (error := state.error("kubelet-config")) and state.resources:
        yield from skipped(error.cause, "numa-fragmented")
    nodes = {node.id for node in state.machine.nodes} if state.machine else None
    for resource in state.resources:
        empty = [device for device in resource.devices if device.numa == ()]
        astray = [
            d for d in resource.devices if any(n < 0 or (nodes is not None and n not in nodes) for n in d.numa or ())
        ]
        if empty or astray:
            yield _invalid(case, resource, empty, astray)
        elif config and config.topology_policy in _REJECTING and nodes and resource.connected:
            with contextlib.suppress(LimitExceeded):
                yield from _check_fragments(resource, Rules(state.kubelet.version or NEWEST, config), mask_of(nodes))


def _invalid(case: Case, resource: Resource, empty: Sequence[Device], astray: Sequence[Device]) -> Outcome:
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
        effect = "restricted and single-numa-node would reject its pods" + " on kubelets up to 1.25" * (not unplaceable)
    elif unplaceable:
        effect = f"under {policy} pods are admitted but not aligned; restricted or single-numa-node would reject them"
    elif empty:
        kubelet = f"kubelet {version}" if version else "the kubelet"
        effect = f"{kubelet} admits its pods under {policy}, but hides these devices from monitoring"
    else:
        effect = "the kubelet ignores the nodes that do not exist"
    message = f"{resource.label} has devices with an invalid topology: {effect}"
    fix = "The plugin should send no topology where it knows no node. A -1 can mean that the firmware hides NUMA."
    return found("topology-invalid", resource.label, message, evidence, fix, severity=Severity.ERROR if fatal else None)


def _check_fragments(resource: Resource, rules: Rules, machine: int) -> Iterator[Outcome]:
    name, pool = resource.label, DevicePool.of(resource.label, resource.devices)
    free, stock = pool.need(0, nodes_of(machine)), Stock(machine, devices={name: pool})
    for count in sorted({max(free.free_by_node.values(), default=free.free) + 1, free.free}):
        if (
            1 < count <= free.free
            and not align(Demand(None, Role.APP, {name: count}, 0, {}), stock, rules, Effort()).affinity
        ):
            message = (
                f"{name} has {free.free} free, but under {rules.policy} a container that asks for {count} is rejected"
            )
            evidence = [", ".join(f"node {node} has {size} free" for node, size in free.free_by_node.items())]
            yield found(
                "numa-fragmented",
                name,
                message,
                evidence,
                f"`dpctl fit --request {shlex.quote(f'{name}={count}')}` says what would help.",
            )
            return
