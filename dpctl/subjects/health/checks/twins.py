"""Devices whose firmware is not that of their like."""

from collections.abc import Iterator

from dpctl.judge.case import Case
from dpctl.judge.entry import INFO, Fault, code
from dpctl.judge.needs import where_there_is_hardware
from dpctl.judge.odd_ones import Trait, odd_ones
from dpctl.model.wording import plural, some
from dpctl.subjects.health.identity import firmware_of
from dpctl.subjects.health.sources import IDENTITIES
from dpctl.subjects.pci.sources import HOST_DEVICES


@code(
    "device-differs",
    INFO,
    means="A device has another VBIOS or firmware than most devices of its model on the node, as after a repair.",
    remedy="If it is slower or fails more than the others, give it their version.",
    rank=262,
    uses=[HOST_DEVICES, where_there_is_hardware(IDENTITIES)],
)
def device_differs(case: Case) -> Iterator[Fault]:
    physicals = case.state.hardware.physicals
    traits = (
        Trait(name, (host.vendor, host.pci.device, *(port.board for port in each.ports[:1])), what, version)
        for name, each in physicals.items()
        if (host := each.host) and not host.parent
        for what, version in firmware_of(case.capture, host).items()
    )
    for odd in odd_ones(traits):
        own, peers = physicals[odd.trait.member], plural(len(odd.peers), "like device")
        message = f"{own.label} has the {odd.trait.name} {odd.own_text}, and {peers} have {odd.their_text}"
        evidence = [f"they are {some(physicals[each].label for each in odd.peers)}"]
        fix = "If it is slower or fails more than the others, give it their version."
        yield Fault(own.name, message, evidence, fix, devices=[own.name])
