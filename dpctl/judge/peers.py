"""Finds the nodes of a fleet that have less than their peers, or that are set up otherwise."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from dpctl.capture import Capture
from dpctl.errors import DpctlError
from dpctl.judge.compare import versions_of
from dpctl.judge.entry import INFO, WARNING
from dpctl.judge.odd_ones import Oddity, Trait, odd_ones
from dpctl.model.devices import Device, Health, Resource
from dpctl.model.findings import Diagnosis, Explanation, Finding, SkippedCheck
from dpctl.model.hardware import Kind
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState
from dpctl.model.wording import plural, some
from dpctl.subjects.health.identity import firmware_of
from dpctl.subjects.kernel_log.devices import is_for_pods
from dpctl.subjects.pci.paths import links_of
from dpctl.subjects.pci.sources import HOST_DEVICES, PCI_TREE
from dpctl.vendors.device_ids import units_of
from dpctl.vendors.known import VENDORS

NODE_DIFFERS = Explanation(
    "node-differs",
    WARNING,
    means="A node has fewer devices or active ports than most of its peers, or narrower or slower links. Its peers are "
    "the nodes of its instance type or, without one, those with the same labels and CPUs. It is only info for another "
    "driver, firmware, kernel or kubelet policy. Only a `doctor` of several nodes shows it, or one with "
    "--like, where every difference from the known good node is a warning.",
    remedy="Run `dpctl doctor` on that node, and compare its snapshot with a peer's by `dpctl diff`.",
)
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
# Labels that say where a node is, and those that follow from the very devices and drivers that are compared.
_NOT_OF_ITS_KIND = (
    "hostname",
    "topology.",
    "failure-domain.",
    *(f"{vendor.domain}/" for vendor in VENDORS if vendor.domain),
    "feature.node.",
)
# A node's own findings that would leave it with fewer devices, the likeliest first.
_CAUSES = (
    "resource-lost",
    "driver-down",
    "device-vanished",
    "device-not-advertised",
    "held-device-unhealthy",
    "device-unhealthy",
    "resource-empty",
    "port-down",
    "port-slow",
    "link-degraded",
)
_ON_HOST, _HEALTHY = "on the host", "that the kubelet counts as healthy"
_ACTIVE = "active"


class Profile(NamedTuple):
    # Equal among peers.
    kind: Hashable
    kind_in_words: str
    # By account, such as _ON_HOST, and then by what is counted. An account that could not be read is absent.
    counts: Mapping[str, Mapping[str, int]]
    # By the words for each, with {} in the place of the value.
    traits: Mapping[str, float | str]
    # The same, for what peers may well differ in and a node and its model may not: how devices are shared.
    offers: Mapping[str, str]


def profile_of(capture: Capture, state: NodeState) -> Profile:
    labels = capture.node_object.labels if capture.node_object else {}
    kind: Hashable = labels.get(_INSTANCE_TYPE)
    words = f"of type {kind}"
    if kind in (None, "k3s", "rke2"):  # these two call every machine by their own name
        own = frozenset(each for each in labels.items() if not any(sign in each[0] for sign in _NOT_OF_ITS_KIND))
        cpus = sum(len(node.cpus) for node in state.machine.nodes) if state.machine else None
        kind, words = (own, cpus), "with its labels"
    counts: dict[str, Mapping[str, int]] = {}
    if (inventory := capture[HOST_DEVICES].value) and not inventory.unseen and inventory.is_complete:
        devices = (each for each in inventory.devices if each.kind is not Kind.NIC or each.is_rdma)
        counts[_ON_HOST] = Counter(each.noun for each in devices if not (each.parent or each.is_ordinary))
    if state.kubelet.state is KubeletState.UP:
        counts[_HEALTHY] = Counter(noun for noun, _ in {each for r in state.resources for each in _healthy(state, r)})
    if state.hardware.ports and all(port.state for _, port in state.hardware.ports):
        counts[_ACTIVE] = {"RDMA port": sum(port.is_active for _, port in state.hardware.ports)}
    traits = {**_of_its_devices(capture, state), **dict(_of_its_software(capture, state))}
    resources = ", ".join(sorted(each.name for each in state.resources if each.name)) or "none"
    return Profile(kind, words, counts, traits, {"the resources {}": resources} if _HEALTHY in counts else {})


def _of_its_devices(capture: Capture, state: NodeState) -> dict[str, float | str]:
    """Of each model: its worst link, and every version of its firmware."""
    values: dict[str, set[float | str]] = defaultdict(set)
    models = set()
    for physical in filter(is_for_pods, state.hardware.physicals.values()):
        if (host := physical.host) is None or host.parent:
            continue
        model = f"{host.pci.model or f'{host.pci.vendor}:{host.pci.device} {host.noun}'}".replace("{}", "")
        models.add(model)
        seat = (capture[PCI_TREE].value or {}).get(host.pci.address)
        for link in links_of(seat)[:1] if seat and not seat.in_guest else ():
            values[f"a PCIe link of {{}} lanes to a {model}"].update(filter(None, [link.width]))
            values[f"a PCIe link of {{}} GT/s to a {model}"].update(filter(None, [link.speed]))
        values[f"a port at {{}} Gb/s on a {model}"].update(filter(None, (each.gigabits for each in physical.ports)))
        values[f"the driver {{}} on its {model}"].add(host.pci.driver or "none")
        if host.partition_mode:
            values[f"the partition mode {{}} on its {model}"].add(host.partition_mode)
        for name, version in firmware_of(capture, host).items():
            values[f"{name} {{}} on its {model}"].add(version)
    traits = {name: _summed_up(own) for name, own in values.items() if own}
    return {"{} as its models": ", ".join(sorted(models)), **traits} if models else traits


def _summed_up(values: Collection[float | str]) -> float | str:
    numbers = [each for each in values if not isinstance(each, str)]
    return min(numbers) if numbers else " and ".join(sorted(map(str, values)))


def _of_its_software(capture: Capture, state: NodeState) -> Iterator[tuple[str, str]]:
    for name, text in versions_of(capture).items():
        yield f"{name} {{}}", text
    if state.machine:
        yield "{} CPUs", str(len(state.machine.cpus))
        yield "{} NUMA node(s)", str(len(state.machine.nodes))
    if config := state.kubelet.config:
        yield "the topology policy {}", config.topology_policy
        yield "the topology scope {}", config.topology_scope
        yield "the CPU policy {}", config.cpu_policy
        yield "the memory policy {}", config.memory_policy
        options = [*(f"{key}={value}" for key, value in config.topology_options), *config.cpu_options]
        yield "the policy options {}", ", ".join(sorted(options)) or "none"


def _healthy(state: NodeState, resource: Resource) -> Iterator[tuple[str, str]]:
    """What each device is counted as, and its name. Sharing and partitioning change neither."""

    def is_healthy(device: Device) -> bool:
        if resource.dra:
            return device.health is not Health.UNHEALTHY and resource.dra.about(device.id).is_offered is not False
        return device.health is Health.HEALTHY

    units = units_of([each.id for each in resource.devices], resource.name)
    for device in filter(is_healthy, resource.devices):
        physical = state.hardware.physical(device)
        if physical and physical.host:
            yield physical.host.noun, physical.name
        else:
            yield f"{resource.label} device", units[device.id]


def differences(profiles: Mapping[str, Profile]) -> dict[str, Finding]:
    """By node, for those that differ."""
    found: dict[str, list[Oddity]] = defaultdict(list)
    for each in odd_ones(_traits(profiles)):
        found[each.trait.member].append(each)
    return {node: _finding(own, profiles[node]) for node, own in found.items()}


def _traits(profiles: Mapping[str, Profile]) -> Iterator[Trait]:
    """A node that has none of something that others have counts 0 of it."""
    for account in (_ON_HOST, _HEALTHY, _ACTIVE):
        nouns = sorted({noun for each in profiles.values() for noun in each.counts.get(account, ())})
        for node, profile in profiles.items():
            for noun in nouns if account in profile.counts else ():
                yield Trait(node, profile.kind, f"{{}} {noun}(s) {account}", profile.counts[account].get(noun, 0))
    for node, profile in profiles.items():
        yield from (Trait(node, profile.kind, name, value) for name, value in profile.traits.items())


def with_likeness(diagnosis: Diagnosis, node: str, profile: Profile, file: str, model: Profile) -> Diagnosis:
    """With how the node differs from the known good one in `file`. What only that one tells cannot be accepted."""
    both = {
        name: each._replace(kind=None, traits={**each.traits, **each.offers})
        for name, each in ((file, model), (node, profile))
    }
    traits = list(_traits(both))
    if odd := list(odd_ones(each._replace(is_model=each.member == file) for each in traits)):
        first, *others = (f"{_has(each)}, and {file} has {each.their_text}" for each in odd)
        fix = "Set it up like the known good node. If the change is meant, give --like a snapshot that has it."
        evidence = tuple(f"it {each}" for each in others)
        return with_difference(diagnosis, Finding(NODE_DIFFERS.code, WARNING, node, f"{node} {first}", fix, evidence))
    own = {each.name for each in traits if each.member == node}
    unread = [
        each.name.replace("{}", f"{each.value}").replace("(s)", "" if each.value == 1 else "s")
        for each in traits
        if each.name not in own
    ]
    if not unread:
        return diagnosis
    error = DpctlError(
        f"{file} has {some(unread)}, and nothing tells that of this node",
        "Read the node as root or with --debug-pod, and see that it has such hardware.",
    )
    coverage = replace(diagnosis.coverage, failures=(*diagnosis.coverage.failures, error))
    return replace(
        diagnosis, skipped=(*diagnosis.skipped, SkippedCheck(NODE_DIFFERS.code, error.cause)), coverage=coverage
    )


def _has(oddity: Oddity) -> str:
    words = oddity.trait.name.replace("(s)", "" if oddity.own_text == "1" else "s")
    return f"has {words.replace('{}', oddity.own_text)}"


def _finding(own: Sequence[Oddity], profile: Profile) -> Finding:
    def has(each: Oddity) -> str:
        return f"{_has(each)}, and {_peers(profile, each.peers)} {each.their_text}"

    first, *others = sorted(own, key=lambda each: isinstance(each.trait.value, str))
    node, severity = first.trait.member, INFO if isinstance(first.trait.value, str) else WARNING
    evidence = (f"peers: {some(first.peers)}", *(f"it {has(each)}" for each in others))
    return Finding(NODE_DIFFERS.code, severity, node, f"{node} {has(first)}", _fix(node, first.peers), evidence)


def _peers(profile: Profile, peers: Sequence[str]) -> str:
    return f"{plural(len(peers), 'node')} {profile.kind_in_words} {'has' if len(peers) == 1 else 'have'}"


def _fix(node: str, peers: Sequence[str]) -> str:
    saving = f"`dpctl snapshot . --node {peers[0]},{node}`"
    return f"To see what differs, run {saving} and then `dpctl diff {peers[0]}.json {node}.json`."


def with_difference(diagnosis: Diagnosis, difference: Finding) -> Diagnosis:
    """Under the node's own finding that explains it, or else among those of its severity."""
    findings = list(diagnosis.findings)
    grave = [each for each in findings if each.severity is not INFO]
    cause = next((each for code in _CAUSES for each in grave if each.code == code), None)
    if cause and difference.severity is WARNING:
        findings.insert(findings.index(cause) + 1, replace(difference, caused_by=(cause.code, cause.subject)))
    else:
        remarks = (place for place, each in enumerate(findings) if each.severity is INFO and not each.caused_by)
        findings.insert(next(remarks, len(findings)), difference)
    return replace(diagnosis, findings=tuple(findings))
