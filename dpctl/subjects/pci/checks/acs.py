"""Switch ports that keep a GPU and an RDMA adapter from talking directly."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from dpctl.judge import needs
from dpctl.judge.case import Case, shared
from dpctl.judge.entry import INFO, WARNING, Fault, Skipped, code, need
from dpctl.model.hardware import Kind, Physical
from dpctl.model.wording import plural, some
from dpctl.subjects.health.users import users_of_device
from dpctl.subjects.pci.paths import ports_between
from dpctl.subjects.pci.sources import ACS, HOST_DEVICES, PCI_TREE


@need(ACS, PCI_TREE)
def _switch_ports(case: Case) -> Iterator[Skipped]:
    reading = case.capture[ACS]
    if _pairs(case) and reading.error:
        yield Skipped(reading.error.cause)
    elif any((reading.value or {}).get(port) is None for each in _pairs(case) for port in each.ports):
        yield Skipped("ACS cannot be read without CAP_SYS_ADMIN", expected=True, is_partial=True)


class _Pair(NamedTuple):
    gpu: Physical
    adapter: Physical
    ports: Sequence[str]
    # Those that have both.
    pods: set[str]


@shared
def _pairs(case: Case) -> list[_Pair]:
    """Those under one switch that pods can have."""
    own, tree = case.state.hardware.physicals.values(), case.capture[PCI_TREE].value or {}
    gpus = [(each, each.host) for each in own if each.host and each.host.kind is Kind.GPU and each.entries]
    adapters = [(each, each.host) for each in own if gpus and each.host and each.host.is_rdma and not each.host.parent]
    users = {each.name: users_of_device(case.capture, case.state, each) for each, _ in adapters}
    return [
        _Pair(gpu, adapter, ports, set(gpu.pods).intersection(users[adapter.name].pods))
        for (gpu, one), (adapter, other) in product(gpus, adapters)
        if users[adapter.name].is_offered and not one.pci.passed_through and (ports := ports_between(tree, one, other))
    ]


@code(
    "acs-redirects",
    WARNING,
    means="A switch port between a pod's GPU and its RDMA adapter has ACS redirection on, so their traffic goes by the "
    "CPU, and GPUDirect is slow or hangs. It is only info while no pod has both.",
    remedy="Turn ACS off on those ports, in the machine's firmware, unless the node passes devices through.",
    rank=122,
    needs=[_switch_ports],
    uses=[HOST_DEVICES, PCI_TREE, needs.checkpoint],
)
def acs_redirects(case: Case) -> Iterator[Fault]:
    redirecting = {port for port, does in (case.capture[ACS].value or {}).items() if does}
    if not (
        pairs := sorted(
            (each for each in _pairs(case) if redirecting.intersection(each.ports)), key=lambda each: not each.pods
        )
    ):
        return
    first, pods = pairs[0], sorted({pod for each in pairs for pod in each.pods})
    more = f", and of {plural(len(pairs) - 1, 'more pair')}," if pairs[1:] else ""
    message = f"ACS sends the traffic of {first.gpu.label} and {first.adapter.label}{more} by the CPU"
    message += f", which slows {'pod' if len(pods) == 1 else 'pods'} {some(pods)}" if pods else ""
    evidence = [
        f"these switch ports redirect: {some(port for each in pairs for port in each.ports if port in redirecting)}"
    ]
    fix = "Drain the node, and turn ACS off in its firmware or with pci=disable_acs_redir. Devices that are passed"
    fix += " through need it: then add --ignore acs-redirects."
    names = list(dict.fromkeys(device.name for each in pairs for device in (each.gpu, each.adapter)))
    yield Fault("acs", message, evidence, fix, None if pods else INFO, devices=names, pods=pods)
