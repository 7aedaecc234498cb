"""The host's hardware against what the kubelet counts."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dpctl.doctor.case import Case
from dpctl.doctor.codes import Outcome, found, skipped
from dpctl.model.devices import Resource
from dpctl.model.machine import HostDevice
from dpctl.model.wording import counted
from dpctl.node.inventory import read_inventory
from dpctl.node.uncounted import Uncounted, hardware_behind, uncounted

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
    yield from _check_mig(case, inventory.devices)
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
        fix = "The vendor's driver is not bound to it: see `dmesg`, and install or reload the driver."
    elif subject == "gpus":
        fix = "See the log of the GPU plugin on this node. It needs the vendor's runtime or CDI spec to find the GPUs."
    elif not group[0].device.in_driver:
        fix = "See `dmesg` and the plugin's log."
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


def _check_mig(case: Case, devices: Sequence[HostDevice]) -> Iterator[Outcome]:
    """Their IDs do not name their GPU, so only the numbers can be compared."""
    advertised = {device.id.partition("::")[0] for device in case.state.devices if device.id.startswith("MIG-")}
    divided = [device for device in devices if device.mig_instances and not device.purpose]
    if 0 < len(advertised) < (instances := sum(device.mig_instances or 0 for device in divided)):
        message = f"the host has {instances} MIG instances, and the kubelet counts {len(advertised)}"
        evidence = [f"{device.mig_instances} on {_describe(device)}" for device in divided[:8]]
        fix = f"Look for an Xid in `dmesg`, and compare with `nvidia-smi -L`. {_ON_PURPOSE.format('mig')}"
        yield found("device-not-advertised", "mig", message, evidence, fix)


def _check_replicas(resource: Resource) -> Iterator[Outcome]:
    """NVIDIA's plugin marks only one replica of a faulty GPU, and goes on offering the others."""
    replicas = Counter(device.id.partition("::")[0] for device in resource.devices if "::" in device.id)
    highest: dict[str, int] = {}
    for gpu, _, number in (device.id.partition("::") for device in resource.devices):
        if number.isascii() and number.isdecimal() and len(number) < 9:
            highest[gpu] = max(highest.get(gpu, 0), int(number) + 1)
    usual, agreeing = Counter(highest.values()).most_common(1)[0] if highest else (0, 0)
    for gpu, expected in highest.items() if resource.connected else ():
        # A missing last replica leaves no gap. It shows only beside several GPUs that all have one more.
        expected += usual == expected + 1 and agreeing == len(highest) - 1 > 1
        if replicas[gpu] < expected:
            message = f"a replica of {gpu} has left {resource.label}, so the whole GPU is probably faulty"
            evidence = [f"the kubelet knows {replicas[gpu]} of its {expected} replicas, and goes on handing those out"]
            yield found(
                "device-not-advertised", gpu, message, evidence, "Look for an Xid in `dmesg`, and cordon the node."
            )
