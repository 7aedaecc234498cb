"""RDMA ports that are down, or slower than their like."""

from collections.abc import Iterator, Sequence

from dpctl.judge import needs
from dpctl.judge.case import Case
from dpctl.judge.device_words import describe
from dpctl.judge.entry import ERROR, INFO, WARNING, Fault, Skipped, code, need
from dpctl.judge.odd_ones import Trait, odd_ones
from dpctl.model.hardware import Physical
from dpctl.model.log_signs import LINK_WENT_DOWN
from dpctl.model.ports import Port
from dpctl.model.wording import plural
from dpctl.subjects.health.sources import PORTS
from dpctl.subjects.health.users import Users, used_by, users_of_device
from dpctl.subjects.kernel_log.devices import faults_on
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.pci.sources import HOST_DEVICES

_RESEAT = "Check its cable, both transceivers and the switch's port."
# By state, or for one that is DOWN by physical state: what that means, and the next step.
_MEANINGS = {
    "INIT": (
        "its link is up, and no subnet manager has set it up",
        "See that the fabric's subnet manager runs, with `sminfo`.",
    ),
    "ARMED": ("the subnet manager has not finished setting it up", "See the subnet manager's log."),
    "Polling": ("it finds no peer at the other end", _RESEAT),
    "Disabled": ("it is turned off, or has no cable or no carrier", f"See that its interface is up. {_RESEAT}"),
    "LinkErrorRecovery": ("its link is trying to recover from errors", _RESEAT),
    "PortConfigurationTraining": ("its link does not finish training", _RESEAT),
}


@need(PORTS, KERNEL_LOG)
def _ports(case: Case) -> Iterator[Skipped]:
    if any(each.is_rdma for each in case.state.hardware.host_devices):
        reading = case.capture[PORTS]
        if reading.value is None:
            yield Skipped(reading.error.cause if reading.error else "the ports were not read")


@code(
    "port-down",
    ERROR,
    means="An InfiniBand, RoCE or EFA port that a pod holds is not ACTIVE, so its jobs across nodes fail or hang. It "
    "is a warning for one that is only offered, or that has gone down since the boot. An uncabled port that nothing "
    "offers is normal.",
    remedy="Cordon the node. The finding says what the port's state means: mostly a cable, or no subnet manager.",
    rank=117,
    needs=[_ports],
    uses=[HOST_DEVICES, needs.checkpoint],
    marks_device=True,
    causes=["device-fault", "device-vanished"],
    must_last=1,
    gets_time=True,
)
def port_down(case: Case) -> Iterator[Fault | Skipped]:
    log = case.capture[KERNEL_LOG].value
    for physical, port in case.state.hardware.ports:
        if port.is_active:
            continue
        users = users_of_device(case.capture, case.state, physical)
        was_up = bool(log and any(each.reason == LINK_WENT_DOWN for each in faults_on(log, physical)))
        # The two ports of an older card are one function, of which one is often spare.
        is_spare = any(each.is_active for each in physical.ports)
        if port.state is None:
            yield Skipped(f"the driver does not tell the state of {port.name}", expected=not users.is_offered)
        elif was_up or (users.is_offered and not is_spare):
            yield _down(physical, port, users)


def _down(physical: Physical, port: Port, users: Users) -> Fault:
    unknown = "it carries no traffic", _RESEAT
    meaning, fix = _MEANINGS.get(port.state or "") or _MEANINGS.get(port.physical_state or "", unknown)
    if physical.host and physical.host.adapter:
        fix = "It has no cable of yours to check: stop the instance and start it again, or replace it."
    message = f"port {port.name} ({physical.address}) is {port.summary}: {meaning}{used_by(users.pods)}"
    evidence = [describe(physical.host)] if physical.host else []
    if not users.is_offered:
        evidence.append("it was up earlier in this boot, and a pod that mounts /dev/infiniband needs no grant")
    fix = f"{'Cordon the node. ' if users.is_offered else ''}{fix} If it is meant to be down,"
    fix += f"{' take it out of the plugin, or' if users.is_offered else ''} add --ignore port-down={port.name}."
    severity = None if users.pods else WARNING
    return _fault(physical, port, users, message, evidence, fix, f"port {port.name} is {port.summary}")._replace(
        severity=severity
    )


@code(
    "port-slow",
    WARNING,
    means="An active RDMA port runs at a lower rate than most like ports of the node, and holds back every job that "
    "uses it. It is only info if nothing shows that pods can have the port.",
    remedy="Drain the node, and reseat or replace the cable. Check the rate that the switch's port is set to.",
    rank=119,
    needs=[_ports],
    uses=[HOST_DEVICES, needs.checkpoint],
    marks_device=True,
    causes=["link-degraded"],
)
def port_slow(case: Case) -> Iterator[Fault]:
    by_name = {port.name: (physical, port) for physical, port in case.state.hardware.ports}
    traits = (
        Trait(name, (physical.host.pci.device, port.board, port.link_layer), "rate", port.gigabits)
        for name, (physical, port) in by_name.items()
        # A bond's rate is that of its own members.
        if physical.host and port.gigabits and "bond" not in name
    )
    for odd in odd_ones(traits):
        physical, port = by_name[odd.trait.member]
        users, rates = users_of_device(case.capture, case.state, physical), f"runs at {odd.own_text} Gb/s"
        peers = plural(len(odd.peers), "like port")
        message = f"port {port.name} ({physical.address}) {rates}, and {peers} at {odd.their_text}"
        evidence = [f"its rate is {port.rate}", f"{odd.peers[0]} has {by_name[odd.peers[0]][1].rate}"]
        fix = "When the node is idle, reseat or replace its cable, and check the switch's port. If it is meant to be"
        fix += f" slower, add --ignore port-slow={port.name}."
        trouble = f"port {port.name} {rates} instead of {odd.their_text}"
        fault = _fault(physical, port, users, message + used_by(users.pods), evidence, fix, trouble)
        yield fault if users.is_offered else fault._replace(severity=INFO)


def _fault(
    physical: Physical, port: Port, users: Users, message: str, evidence: Sequence[str], fix: str, trouble: str
) -> Fault:
    names = [physical.name]
    troubles = dict.fromkeys(users.names, trouble)
    return Fault(port.name, message, evidence, fix, None, names, names, users.devices, users.pods, troubles=troubles)
