"""Finds the nodes of a fleet that have less than their peers, or other drivers."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from dpctl.capture import Capture
from dpctl.judge.entry import INFO, WARNING
from dpctl.model.devices import Device, Health, Resource
from dpctl.model.findings import Diagnosis, Explanation, Finding, Severity
from dpctl.model.hardware import Kind
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState
from dpctl.model.wording import plural, some
from dpctl.subjects.pci.sources import HOST_DEVICES
from dpctl.subjects.versions import VERSIONS
from dpctl.vendors.device_ids import units_of
from dpctl.vendors.known import VENDORS

_T = TypeVar("_T")

NODE_DIFFERS = Explanation(
    "node-differs",
    WARNING,
    means="A node has fewer devices than most of its peers: the nodes of its instance type or, without one, those with "
    "the same labels and CPUs. It is only info for another version of a driver. "
    "Only a `doctor` of several nodes shows it.",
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
)
_ON_HOST, _HEALTHY = "on the host", "that the kubelet counts as healthy"


class Profile(NamedTuple):
    # Equal among peers.
    kind: Hashable
    kind_in_words: str
    # By account, such as _ON_HOST, and then by what is counted. An account that could not be read is absent.
    counts: Mapping[str, Mapping[str, int]]
    versions: Mapping[str, str]


class _Difference(NamedTuple):
    node: str
    severity: Severity
    # What it has, and what those peers have instead.
    own: str
    peers: Sequence[str]
    theirs: str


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
    versions = {name: text for name, text in (capture[VERSIONS].value or {}).items() if name.startswith("driver ")}
    return Profile(kind, words, counts, versions)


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
    groups: dict[Hashable, dict[str, Profile]] = defaultdict(dict)
    for node, profile in profiles.items():
        groups[profile.kind][node] = profile
    found: dict[str, list[_Difference]] = defaultdict(list)
    for group in groups.values():
        for each in (*_fewer(group, _ON_HOST), *_fewer(group, _HEALTHY), *_other_versions(group)):
            found[each.node].append(each)
    return {node: _finding(own, profiles[node]) for node, own in found.items()}


def _fewer(group: Mapping[str, Profile], account: str) -> Iterator[_Difference]:
    counts = {node: profile.counts[account] for node, profile in group.items() if account in profile.counts}
    for noun in sorted({noun for own in counts.values() for noun in own}):
        nodes_with = _by_value({node: own.get(noun, 0) for node, own in counts.items()})
        for count, nodes in nodes_with.items():
            higher = sorted(each for each in nodes_with if each > count)
            peers = [node for each in reversed(higher) for node in nodes_with[each]]
            if 2 * len(peers) > len(counts) - 1:
                theirs = f"{higher[0]} to {higher[-1]}" if len(higher) > 1 else str(higher[0])
                for node in nodes:
                    yield _Difference(node, WARNING, f"{plural(count, noun)} {account}", peers, theirs)


def _other_versions(group: Mapping[str, Profile]) -> Iterator[_Difference]:
    for name in sorted({name for profile in group.values() for name in profile.versions}):
        versions = {node: profile.versions[name] for node, profile in group.items() if name in profile.versions}
        usual, peers = max(_by_value(versions).items(), key=lambda each: len(each[1]))
        if 2 * len(peers) <= len(versions):
            continue
        for node, version in versions.items():
            if version != usual:
                yield _Difference(node, INFO, f"{name} {version}", peers, usual)


def _finding(own: Sequence[_Difference], profile: Profile) -> Finding:
    def has(each: _Difference) -> str:
        return f"has {each.own}, and {_peers(profile, each.peers)} {each.theirs}"

    first, *others = own
    evidence = (f"peers: {some(first.peers)}", *(f"it {has(each)}" for each in others))
    message = f"{first.node} {has(first)}"
    return Finding(NODE_DIFFERS.code, first.severity, first.node, message, _fix(first.node, first.peers), evidence)


def _by_value(values: Mapping[str, _T]) -> dict[_T, list[str]]:
    nodes = defaultdict(list)
    for node, value in values.items():
        nodes[value].append(node)
    return nodes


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
