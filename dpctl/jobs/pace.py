"""Slow: the odd ones among a job's running pods."""

from collections import Counter
from collections.abc import Iterator, Mapping

from dpctl.jobs import traits
from dpctl.jobs.account import Account
from dpctl.jobs.job import Job, Member, is_rdma
from dpctl.judge.odd_ones import Oddity, Trait, odd_ones
from dpctl.model.api import at, label_of
from dpctl.model.cluster import NodeObject
from dpctl.model.findings import Finding, Severity
from dpctl.model.wording import plural, some

POD_DIFFERS = "pod-differs"
_MOVE_IT = "Keep the job off that node, or make the node like the others."
# By trait, the likeliest cause first: what a pod has, with {} for the value, and what to do.
_WORDS = {
    traits.RDMA: ("{} RDMA device(s)", "Give it the others' RDMA request, or it may fall back to TCP."),
    traits.INTERFACES: ("{} network interface(s)", "See its events, and its networks annotation."),
    traits.PORTS: ("{} active port(s)", "Check the cable and the switch of the port that is down."),
    traits.PORT_RATE: ("a port at {} Gb/s", "Check that port's cable and its switch."),
    traits.LANES: ("a PCIe link of {} lane(s)", "Drain the node, and have the card reseated."),
    traits.GPUDIRECT: ("{} GPUDirect", "Load nvidia_peermem on that node, or use the open modules."),
    traits.NEARNESS: (
        "a GPU whose nearest NIC is {}",
        "Start it again under a topology policy, so that they are aligned.",
    ),
    traits.WHOLE_GPUS: ("{} GPUs", "Keep the job off nodes that share their GPUs."),
    traits.MODEL: ("the model {}", "Give the job a nodeSelector for one model."),
    traits.DRIVER_VERSION: ("the driver {}", _MOVE_IT),
    traits.CLIQUE: ("the NVLink domain {}", "Give the job an affinity to itself on nvidia.com/gpu.clique."),
    traits.IMAGE: ("the image {}", "Name the image by its digest."),
    traits.ZONE: ("the zone {}", "Give the job an affinity to itself on the zone."),
}
_VALUES = {
    traits.GPUDIRECT: ("no", "working"),
    traits.WHOLE_GPUS: ("shared", "whole"),
    traits.NEARNESS: traits.DISTANCES,
}
# Jobs are often spread over these on purpose.
_OFTEN_MEANT = (traits.ZONE, traits.CLIQUE, traits.IMAGE)


def compare_pods(
    job: Job, accounts: Mapping[str, Account], nodes: Mapping[str, NodeObject]
) -> tuple[list[Finding], list[str]]:
    """A finding for each pod that is odd, and the names of what was compared."""
    members = {each.name: each for each in job.running if each.computes}
    # The node's word for a model is not that of its label, so the two are never compared.
    all_are_read = all(name in accounts for name in members)
    found = [trait for each in members.values() for trait in _traits(each, accounts, nodes, all_are_read)]
    counts = Counter((each.name, each.kind) for each in found)
    compared = [name for name in _WORDS if any(own == name and count > 1 for (own, _), count in counts.items())]
    odd: dict[str, list[Oddity]] = {}
    for each in sorted(odd_ones(found), key=lambda each: list(_WORDS).index(each.trait.name)):
        odd.setdefault(each.trait.member, []).append(each)
    return [_finding(job, members[name], own) for name, own in odd.items()], compared


def _traits(
    member: Member, accounts: Mapping[str, Account], nodes: Mapping[str, NodeObject], all_are_read: bool
) -> Iterator[Trait]:
    by_the_api = traits.api_traits(member, nodes.get(member.node or ""))
    by_its_node = dict(accounts[member.name].traits) if member.name in accounts else {}
    if not all_are_read and traits.MODEL in by_the_api:
        by_its_node.pop(traits.MODEL, None)
    # Only pods that ask for as many GPUs should be alike, and only those with the same images have the same digests.
    kind = sum(count for name, count in member.devices.items() if not is_rdma(name))
    images = tuple(each.get("image") for each in at(member.item, "spec.containers", ()))
    for name, value in (by_the_api | by_its_node).items():
        yield Trait(member.name, images if name == traits.IMAGE else kind, name, value, needs_a_majority=False)


def _has(name: str, value: float | str, text: str) -> str:
    if name in _VALUES and not isinstance(value, str):
        text = _VALUES[name][int(value)]
    return (
        _WORDS[name][0].replace("{}", "no" if text == "0" else text).replace("(s)", "" if text in ("0", "1") else "s")
    )


def _finding(job: Job, member: Member, odd: list[Oddity]) -> Finding:
    def sentence(each: Oddity) -> str:
        name, peers = each.trait.name, plural(len(each.peers), "other")
        theirs = (
            _has(name, each.theirs[0], each.their_text)
            if name in (traits.GPUDIRECT, traits.WHOLE_GPUS)
            else each.their_text
        )
        if name == traits.NEARNESS:
            theirs = f"one {traits.DISTANCES[int(each.theirs[0])]}"
        verb = "has" if len(each.peers) == 1 else "have"
        return f"has {_has(name, each.trait.value, each.own_text)}, and {peers} {verb} {theirs}"

    first, *others = odd
    holds_it_up = job.kind.is_gang and first.trait.name not in _OFTEN_MEANT
    return Finding(
        POD_DIFFERS,
        Severity.WARNING if holds_it_up else Severity.INFO,
        label_of(member.item),
        f"{member.where} {sentence(first)}",
        f"{_WORDS[first.trait.name][1]} If it is meant, add --ignore {POD_DIFFERS}={label_of(member.item)}.",
        (*(f"it {sentence(each)}" for each in others), f"the others: {some(first.peers)}"),
        pods=(label_of(member.item),),
    )
