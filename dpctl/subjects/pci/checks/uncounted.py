"""Hardware that the host has and the kubelet does not count."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from dpctl.judge import needs
from dpctl.judge.case import KUBELET, Case
from dpctl.judge.device_words import describe, probable_failures
from dpctl.judge.entry import INFO, WARNING, Fault, Skipped, code
from dpctl.model.devices import Device, Resource
from dpctl.model.hardware import HostDevice, Kind, Physical, Uncounted
from dpctl.model.wording import plural
from dpctl.node.uncounted import NO_PLUGIN
from dpctl.subjects.kubelet.checks.holders import MIG
from dpctl.subjects.plugins.checks.topics import BROKEN_LINKS, SOCKET_FAULTS, idle_devices_of, strays
from dpctl.subjects.plugins.pods import pods_for_hardware
from dpctl.subjects.plugins.sources import STRAYS
from dpctl.vendors.known import vendor_of

_ON_PURPOSE = "If it is left out on purpose, add --ignore device-not-advertised={}."
_MOST_DESCRIBED = 8


@code(
    "device-not-advertised",
    WARNING,
    means="The host has a device that the kubelet does not count, usually since the plugin has marked it as failed."
    " It is only info if no plugin serves that kind of device.",
    remedy="Look for a fault in `dpctl events` before you restart the plugin, which would offer the device again.",
    rank=200,
    uses=[needs.host_devices],
    consults=[STRAYS],
    marks_device=True,
    causes=[
        "device-fault",
        "held-device-unhealthy",
        "device-unhealthy",
        "resource-empty",
        "resource-lost",
        *SOCKET_FAULTS,
        "registration-unreachable",
        *BROKEN_LINKS,
    ],
    must_last=1,
    gets_time=True,
    lacks_a_plugin=True,
    quotes_the_plugin=True,
    loses_a_device=True,
)
def device_not_advertised(case: Case) -> Iterator[Fault | Skipped]:
    if case.why_no_view and needs.has_devices_to_count(case):
        return
    for outcome in _not_counted(case):
        # No pod can be given such a device, and its health says so already.
        yield outcome._replace(troubles={}) if isinstance(outcome, Fault) else outcome
    yield from _missing_replicas(case)


def _not_counted(case: Case) -> Iterator[Fault | Skipped]:
    hardware = case.state.hardware
    groups: dict[tuple[str, bool], list[Uncounted]] = defaultdict(list)
    for each in hardware.uncounted:
        is_meant = _has_a_plugin_pod(case, each)
        if each.excluded_because and not is_meant:
            continue
        if each.doubt:
            yield Skipped(each.doubt, expected=each.doubt_is_usual)
        else:
            groups[_subject(case, each), each.is_unserved and not is_meant].append(each)
    for (subject, is_unserved), group in groups.items():
        yield _unserved(subject, group) if is_unserved else _missing(case, subject, group)
    yield from _missing_mig_instances(case)
    yield from _missing_partitions(case)
    for resource in case.kubelets_resources():
        yield from _missing_adapters(case, resource)
        if resource.direct:
            yield from _listed_but_unhealthy(case, resource)


@code(
    "device-left-out",
    INFO,
    means="The host has a device that the kubelet does not count, and that looks intended.",
    remedy="Nothing, if it is.",
    rank=260,
    uses=[needs.host_devices],
)
def device_left_out(case: Case) -> Iterator[Fault]:
    if case.why_no_view:
        return
    groups: dict[tuple[str, str], list[HostDevice]] = defaultdict(list)
    for each in case.state.hardware.uncounted:
        if each.excluded_because and not _has_a_plugin_pod(case, each):
            groups[each.device.parent or each.device.id, each.excluded_because].append(each.device)
    for (subject, reason), group in groups.items():
        message = f"the kubelet does not count {_what(group)}: {reason}"
        yield Fault(subject, message, _described(group), "None, if that is intended.", devices=_names(group))


def _has_a_plugin_pod(case: Case, uncounted: Uncounted) -> bool:
    """Whether a device that only seemed to have no plugin has one that has not registered."""
    seems_unserved = uncounted.is_unserved and not uncounted.excluded_because
    if seems_unserved or (uncounted.excluded_because or "").startswith(NO_PLUGIN):
        return any(not pod.sockets for pod in pods_for_hardware(case.state, uncounted.device))
    return False


def _subject(case: Case, uncounted: Uncounted) -> str:
    """The functions of one port go together, and so do the devices of a kind of which none at all is counted."""
    device, resource = uncounted.device, case.state.resource(uncounted.resource)
    if device.parent:
        return device.parent
    if resource and resource.devices:
        return device.id
    return f"{device.noun.lower().replace(' ', '-')}s"


def _missing(case: Case, subject: str, group: Sequence[Uncounted]) -> Fault:
    devices, resource = [each.device for each in group], group[0].resource
    message = f"the host has {_what(devices)}, which the kubelet does not count"
    about = _names(devices)
    if resource:
        message += f" in {resource}"
        about.append(resource)
    elif devices[0].kind is Kind.GPU:
        plugins = (*case.state.plugins, *strays(case))
        domain = f"{vendor_of(devices[0].vendor).domain}/"
        about += [*(each.socket for each in plugins if (each.resource or "").startswith(domain)), KUBELET]
    fix = f"{_likely_reason(devices, is_alone=subject == devices[0].id)} {_ON_PURPOSE.format(subject)}"
    return Fault(subject, message, _described(devices), fix, about=about, devices=_names(devices))


def _unserved(subject: str, group: Sequence[Uncounted]) -> Fault:
    devices = [each.device for each in group]
    message = f"the host has {_what(devices)}, and no plugin for that kind is registered"
    fix = "If pods are to use this hardware, install its vendor's device plugin."
    if all(device.is_unbound for device in devices):
        fix = "If pods are to use this hardware, install its driver, and then its vendor's device plugin."
    return Fault(subject, message, _described(devices), fix, severity=INFO, about=(), devices=_names(devices))


def _likely_reason(devices: Sequence[HostDevice], *, is_alone: bool) -> str:
    first = devices[0]
    if first.parent:
        return "Restart the plugin, which looks for functions only at start, and check its selectors."
    if any(device.is_unbound or device.pci.driver == "nouveau" for device in devices):
        return "The vendor's driver is not bound to it: see `dmesg`, and install or reload the driver."
    if first.pci.passed_through:
        return "Restart the plugin, which looks for devices that are bound for passthrough only at start."
    if first.is_rdma:
        return _rdma_reason(first)
    if first.kind is Kind.GPU and not is_alone:
        return "See the log of the GPU plugin on this node. It needs the vendor's runtime or CDI spec to find the GPUs."
    if first.listed_by:
        return "Look for an Xid in `dpctl events`. NVIDIA's plugin keeps such a GPU out until it is restarted."
    return "See `dpctl events` and the plugin's log."


def _rdma_reason(device: HostDevice) -> str:
    def has(kind: str) -> bool:
        return any(path.startswith(f"/dev/infiniband/{kind}") for path in device.device_nodes)

    if not has("uverbs"):
        return "It has no uverbs device: load the module ib_uverbs, and restart the plugin."
    if not device.adapter and not (has("umad") and has("issm")):
        return (
            "It has no umad or issm device, so the shared RDMA plugin skips it: load ib_umad, and restart the plugin."
        )
    return "Check the plugin's selectors and its log, and restart it: it may have started before the driver."


def _listed_but_unhealthy(case: Case, resource: Resource) -> Iterator[Fault]:
    idle = (case.state.hardware.backing(each) for each in resource.devices if not each.available and not each.holders)
    for device in dict.fromkeys(each.host for each in idle if each and each.host and not each.is_replica):
        message = f"the host has {device.label}, and the kubelet does not count it"
        about = [device.id, idle_devices_of(resource)]
        yield Fault(device.id, message, [describe(device)], "See `dpctl events`.", about=about, devices=[device.id])


def _missing_mig_instances(case: Case) -> Iterator[Fault]:
    """Their IDs mostly do not name their GPU, so only the numbers can be compared."""
    hardware = case.state.hardware
    divided = [gpu for gpu in hardware.host_devices if gpu.instances and not gpu.excluded_because]
    divided = [gpu for gpu in divided if all(each.device is not gpu for each in hardware.uncounted)]
    if not divided:
        return
    names = [resource.name for resource in case.state.resources if not resource.dra]
    backings = (backing for name in names for backing in hardware.backings.get(name, {}).values())
    advertised = {each.unit for each in backings if each.is_part and (each.host is None or each.host.instances)}
    instances = sum(gpu.instances or 0 for gpu in divided)
    if 0 < len(advertised) < instances:
        message = f"the host has {instances} MIG instances, and the kubelet counts {len(advertised)}"
        evidence = [f"{gpu.instances} on {describe(gpu)}" for gpu in divided[:_MOST_DESCRIBED]]
        fix = f"Look for an Xid in `dpctl events`, and compare with `nvidia-smi -L`. {_ON_PURPOSE.format(MIG)}"
        yield Fault(MIG, message, evidence, fix, about=[MIG, *_names(divided)], devices=_names(divided))


def _missing_partitions(case: Case) -> Iterator[Fault]:
    hardware = case.state.hardware

    def advertised(gpu: Physical) -> int:
        return len({backing.named_unit or backing.unit for backing in map(hardware.backing, gpu.entries) if backing})

    divided = [(gpu, gpu.host) for gpu in hardware.physicals.values() if gpu.host and gpu.host.partition_mode]
    drivers = {resource.name for resource in case.state.resources if resource.dra}
    for gpu, host in (each for each in divided if drivers.isdisjoint(each[0].resources)):
        # Where the number depends on the model, its twins must tell.
        twins = [
            other
            for other, own in divided
            if (own.pci.device, own.partition_mode) == (host.pci.device, host.partition_mode)
        ]
        expected = host.partition_count or (max(map(advertised, twins)) if host.partition_mode else 0)
        # A plugin that does not find the partitions' folders offers only the first of each GPU.
        if 0 < advertised(gpu) < max(expected, 2):
            has = f"{expected} partitions" if expected > 1 else "several partitions"
            message = f"{gpu.label} has {has}, and the kubelet counts {advertised(gpu)}"
            fix = "See `dpctl events`. If its mode was changed, restart the plugin, which reads that only at start."
            fix += " An older plugin does not find the partitions on every kernel." if advertised(gpu) == 1 else ""
            evidence = [f"its compute mode is {host.partition_mode}", describe(host)]
            yield Fault(gpu.name, message, evidence, fix, devices=[gpu.name])


def _missing_replicas(case: Case) -> Iterator[Fault]:
    """Where a pod is on the unit, `held-device-unhealthy` tells of it instead."""
    hardware = case.state.hardware
    if not hardware.failed_units:
        return
    for physical in (each for each in hardware.physicals.values() if not each.absence):
        by_unit: dict[str, list[Device]] = defaultdict(list)
        for entry in physical.entries:
            if (backing := hardware.backing(entry)) and backing.unit in hardware.failed_units:
                by_unit[backing.unit].append(entry)
        idle = sorted(unit for unit, entries in by_unit.items() if not any(each.holders for each in entries))
        if offered := [entry for unit in idle for entry in by_unit[unit] if entry.available]:
            message = (
                f"a replica of {physical.label} has left {offered[0].resource}, so the whole GPU is probably faulty"
            )
            sign = hardware.failed_units[idle[0]]
            evidence = [sign, f"the kubelet still offers {plural(len(offered), 'replica')} of it"]
            fix = "Cordon the node, and look for an Xid in `dpctl events`."
            troubles = probable_failures(hardware, idle)
            yield Fault(physical.name, message, evidence, fix, devices=[physical.name], troubles=troubles)


def _missing_adapters(case: Case, resource: Resource) -> Iterator[Fault]:
    """Each ID is one adapter, so the numbers can be compared where the IDs name none."""
    if not resource.connected:
        return
    hardware = case.state.hardware
    adapters = [
        each for each in hardware.host_devices if each.adapter and re.fullmatch(each.adapter.resource, resource.label)
    ]
    if resource.name not in hardware.on_host and 0 < len(resource.devices) < len(adapters):
        message = f"the host has {_what(adapters)}, and the kubelet counts {len(resource.devices)}"
        fix = _likely_reason(sorted(adapters, key=lambda each: len(each.device_nodes)), is_alone=False)
        yield Fault(resource.label, message, _described(adapters), fix, devices=_names(adapters))


def _what(devices: Sequence[HostDevice]) -> str:
    first = devices[0]
    if first.parent:
        return f"{plural(len(devices), 'virtual function')} of {first.parent}"
    return first.label if len(devices) == 1 else plural(len(devices), first.noun)


def _described(devices: Sequence[HostDevice]) -> list[str]:
    return [describe(device) for device in devices[:_MOST_DESCRIBED]]


def _names(devices: Sequence[HostDevice]) -> list[str]:
    return [device.id for device in devices]
