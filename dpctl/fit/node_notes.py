"""What a prediction assumes about the node, each thing named only when it applies."""

from collections.abc import Iterator, Sequence

from dpctl.admission.cpus import MODELLED_OPTIONS
from dpctl.admission.rules import NEWEST, OLDEST, Rules
from dpctl.fit.inputs import FitInputs, info, warning
from dpctl.fit.stock import was_rejected
from dpctl.model.findings import Finding
from dpctl.model.podspec import PodSpec
from dpctl.model.wording import some
from dpctl.node.caveats import FINISHED_PODS
from dpctl.subjects.kubelet.sources import (
    ALLOCATABLE,
    KUBELET_CONFIG,
    KUBELET_VERSION,
    MEMORY_STATE,
    STATE_FILES,
    kubelet_status,
)
from dpctl.subjects.machine.sources import MACHINE

_TOPOLOGY_OPTIONS = {"prefer-closest-numa-nodes", "max-allowable-numa-nodes"}
# Modelled from the release in which each came on by default, but not in its earlier form.
_EARLY_GATES = {"SidecarContainers": 29, "PodLevelResources": 34}


def node_notes(inputs: FitInputs, pods: Sequence[PodSpec]) -> tuple[Finding, ...]:
    found = [*_version(inputs), *_configuration(inputs), *unread_parts(inputs, pods)]
    if len(pods) > 1:
        found.append(info("judged-alone", "pods", "on one node, each pod is judged as if the others did not come"))
    return tuple(found)


def _version(inputs: FitInputs) -> Iterator[Finding]:
    version = inputs.rules.version
    if (error := inputs.state.error(KUBELET_VERSION.name)) and not inputs.settings.kubelet_version:
        yield warning("version-assumed", "kubelet", f"{version} is assumed, as {error.cause}", error.next_step)
    if not OLDEST[:2] <= version[:2] <= NEWEST[:2]:
        message = f"fit has been checked against kubelets {OLDEST} to {NEWEST}, and {version} may differ"
        yield warning("version-untested", "kubelet", message)
    for option in ("distribute-cpus-across-cores", "distribute-cpus-across-numa"):
        if inputs.rules.since(38) and inputs.rules.config.has_cpu_option(option):
            message = f"1.38 changes how {option} picks CPUs, and fit follows the older rule, so the CPUs may differ"
            yield warning("not-modelled", option, message)


def _configuration(inputs: FitInputs) -> Iterator[Finding]:
    config, rules, started = inputs.rules.config, inputs.rules, kubelet_status(inputs.capture).started
    if error := inputs.state.error(KUBELET_CONFIG.name):
        skipped = "the policy's options are" if inputs.policy_given else "the topology policy is"
        yield warning("config-unknown", "kubelet", f"{skipped} taken to be none, as {error.cause}", error.next_step)
    elif started and config.modified and config.modified > started and not inputs.settings.kubelet_config:
        message = "the kubelet's configuration was written after it started, so it may run with other settings"
        yield warning("config-changed", "kubelet", message)
    for gap in config.gaps:
        message = f"the kubelet's configuration was read only in part, so its policies may differ: {gap}"
        yield warning("config-incomplete", "kubelet", message, "Name its file and its drop-ins with --kubelet-config.")
    yield from (warning("config-not-applied", "kubelet", text) for text in _not_applied(inputs))
    if objection := rules.objection(inputs.stock.machine.bit_count()):
        yield warning("config-refused", "kubelet", f"a kubelet would not start so: {objection}")
    yield from (warning("not-modelled", name, f"{name} is on, and is not modelled") for name in _not_modelled(rules))


def _not_applied(inputs: FitInputs) -> Iterator[str]:
    """The parts of a configuration that the user named which the prediction does not go by."""
    named, used = inputs.capture[KUBELET_CONFIG].value, inputs.rules.config
    if named is None or not inputs.settings.kubelet_configs:
        return
    yield from named.overridden
    policies = {
        "cpuManagerPolicy": (named.cpu_policy, used.cpu_policy),
        "memoryManagerPolicy": (named.memory_policy, used.memory_policy),
    }
    for key, (given, running) in policies.items():
        if given != running:
            yield f"{key} {given} is not applied: the node's state was made under {running}, which is used instead"
    if (state := inputs.capture[MEMORY_STATE].value) and named.memory_policy == used.memory_policy == "Static":
        stored = {
            (number, kind, table.system_reserved)
            for number, node in state.nodes.items()
            for kind, table in node.tables.items()
            if table.system_reserved
        }
        if stored != {(block.numa[0], block.type, block.size) for block in named.reserved_memory}:
            yield "reservedMemory is not applied: the reservation in the node's memory state is used instead"


def _not_modelled(rules: Rules) -> Iterator[str]:
    yield from (option for option in rules.config.cpu_options if option not in MODELLED_OPTIONS)
    yield from (option for option, _ in rules.config.topology_options if option not in _TOPOLOGY_OPTIONS)
    yield from (gate for gate, first in _EARLY_GATES.items() if rules.gate(gate) and not rules.since(first))
    if rules.gate("PodLevelResourceManagers"):
        yield "PodLevelResourceManagers"
    if rules.config.has_cpu_option("prefer-align-cpus-by-uncorecache") and not rules.since(34):
        yield "prefer-align-cpus-by-uncorecache as it was before 1.34"


def unread_parts(inputs: FitInputs, pods: Sequence[PodSpec]) -> Iterator[Finding]:
    config, state, stock = inputs.rules.config, inputs.state, inputs.stock
    names = {name for pod in pods for name in pod.resource_names}
    resources = [each for each in state.resources if each.label in names and each.label in stock.devices]
    if error := state.error(MACHINE.name):
        message = f"NUMA nodes are taken from the devices, as {error.cause}"
        yield warning("not-checked", "machine", message, error.next_step)
    pinning = {
        "cpu": (config.cpu_policy == "static", stock.cpus),
        "memory": (config.memory_policy == "Static", stock.memory),
    }
    for name, (on, pool) in pinning.items():
        if on and pool is None:
            yield warning("not-checked", name, f"the static {name} policy is skipped, as sysfs gives no layout")
        elif on and (error := state.error(STATE_FILES[name].name)):
            message = f"the {name} of init containers may look free, as {error.cause}"
            yield warning("not-checked", name, message, error.next_step)
    if state.error(ALLOCATABLE.name) and inputs.rules.policy != "none" and not all(each.direct for each in resources):
        yield warning("not-checked", "devices", "the devices' topology is skipped, as the kubelet does not tell it")
    holders = (holder for each in resources for device in each.devices for holder in device.holders or ())
    if gone := some(each.pod_label for each in holders if each.pod_uid and was_rejected(inputs.capture, each.pod_uid)):
        yield info("holders-assumed", "pods", f"taken to have been rejected, as they have no folder: {gone}")
    # A resource without a healthy device has its cause in the verdict.
    live = [each for each in resources if stock.devices[each.label].healthy or each.connected is None]
    for caveat in state.caveats_about(live):
        if caveat.code != FINISHED_PODS:
            yield (warning if caveat.grave else info)("caveat", "kubelet", caveat.text.removesuffix("."))
