"""The host's hardware against what the kubelet counts, and where the devices are said to be."""

import contextlib
import shlex
from collections import Counter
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
from dpctl.model.machine import HostDevice
from dpctl.model.podspec import Role
from dpctl.model.wording import counted, some
from dpctl.node.inventory import read_inventory
from dpctl.node.uncounted import Uncounted, hardware_behind, uncounted

_REJECTING = ("restricted", "single-numa-node")
_ON_PURPOSE = "If it is left out on purpose, add --ignore device-not-advertised={}."


def check_hardware(case: Case) -> Iterator[Outcome]:
    inventory, state = read_inventory(case.survey.files), case.state
    for error in inventory.unseen:
        yield from skipped(error.cause, "device-not-advertised")
    if inventory.devices and case.why_no_view:
        yield from skipped(case.why_no_view, "device-not-advertised")
        return
    groups: dict[tuple[str, str | None], list[Uncounted]] = {}
    for each in uncounted(inventory.devices, state):
        if each.doubt and not each.purpose:
            yield from skipped(each.doubt, "device-not-advertised")
        else:
            # The functions of one port go together, and so do GPUs when none at all is counted.
            resource = state.resource(each.resource)
            together = "gpus" if not (each.purpose or (resource and resource.devices)) else each.device.id
            groups.setdefault((each.device.parent or together, each.purpose), []).append(each)
    for (subject, purpose), group in groups.items():
        what = counted(len(group), "virtual function") + f" of {subject}" if group[0].device.parent else ""
        if purpose:
            evidence = [_describe(each.device) for each in group[:8]]
            yield found(
                "device-left-out",
                subject,
                f"the kubelet does not count {what or subject}: {purpose}",
                evidence,
                "None, if that is intended.",
            )
        else:
            yield _not_advertised(case, subject, what, group)
    behind = hardware_behind(inventory.devices, state.resources)
    for resource in case.resources():
        yield from _check_replicas(resource)
        idle = [
            d for d in resource.devices if resource.direct and not d.available and not d.holders and "::" not in d.id
        ]
        for hardware in dict.fromkeys(behind[key] for d in idle if (key := (resource.label, d.id)) in behind):
            message = f"the host has {hardware.id}, and the kubelet does not count it"
            cause = "device-unhealthy", resource.label
            yield found(
                "device-not-advertised",
                hardware.id,
                message,
                [_describe(hardware)],
                "See the kernel's log.",
                caused_by=cause,
            )


def _not_advertised(case: Case, subject: str, functions: str, group: Sequence[Uncounted]) -> Outcome:
    resource = group[0].resource
    what = functions or (counted(len(group), "GPU") if subject == "gpus" else f"the GPU {subject}")
    evidence = [_describe(each.device) for each in group[:8]]
    if functions:
        fix = "Restart the plugin, which looks for functions only at start, and check its selectors."
    elif any(each.device.pci.driver in (None, "nouveau") and not each.device.in_driver for each in group):
        fix = "No GPU driver is bound to it: see `dmesg`, and install or reload the driver."
    elif subject == "gpus":
        fix = "See the log of the GPU plugin on this node. It needs the vendor's runtime or CDI spec to find the GPUs."
    else:
        fix = "Look for an Xid in `dmesg`. NVIDIA's plugin keeps such a GPU out until it is restarted."
    message = f"the host has {what}, which the kubelet does not count{f' in {resource}' if resource else ''}"
    cause = ("resource-empty", resource) if resource else None
    return found(
        "device-not-advertised", subject, message, evidence, f"{fix} {_ON_PURPOSE.format(subject)}", caused_by=cause
    )


def _describe(device: HostDevice) -> str:
    pci = device.pci
    driver = f"driver {pci.driver}" if pci.driver else "" if device.in_driver else "no driver"
    uuid = device.id if device.id != pci.address else "the driver cannot tell its UUID" * device.in_driver
    return ", ".join(
        filter(None, [pci.address, pci.model or (pci.vendor and f"{pci.vendor}:{pci.device}"), driver, uuid])
    )


def _check_replicas(resource: Resource) -> Iterator[Outcome]:
    """NVIDIA's plugin marks only one replica of a faulty GPU, and goes on offering the others."""
    replicas = Counter(device.id.partition("::")[0] for device in resource.devices if "::" in device.id)
    highest: dict[str, int] = {}
    for gpu, _, number in (device.id.partition("::") for device in resource.devices):
        if number.isascii() and number.isdecimal() and len(number) < 9:
            highest[gpu] = max(highest.get(gpu, 0), int(number) + 1)
    most = max(highest.values(), default=0)
    for gpu, expected in highest.items() if resource.connected else ():
        # GPUs can have different numbers of replicas, but hardly just one apart.
        if replicas[gpu] < (expected := most if most - expected == 1 else expected):
            message = f"a replica of {gpu} has left {resource.label}, so the whole GPU is probably faulty"
            evidence = [f"the kubelet knows {replicas[gpu]} of its {expected} replicas, and goes on handing those out"]
            yield found(
                "device-not-advertised", gpu, message, evidence, "Look for an Xid in `dmesg`, and cordon the node."
            )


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
