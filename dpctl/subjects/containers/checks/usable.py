"""Devices whose files are in order, and that cannot be used all the same."""

from collections import defaultdict
from collections.abc import Iterator

from dpctl.judge import needs
from dpctl.judge.case import Case
from dpctl.judge.entry import ERROR, WARNING, Fault, Skipped, code, need
from dpctl.judge.links import unread
from dpctl.model.access import NO_LIBRARIES, Access
from dpctl.model.drivers import Drivers
from dpctl.model.wording import some
from dpctl.subjects.containers.checks.needs import granted_containers, meaning_of_grants
from dpctl.subjects.drivers.sources import DRIVERS


@need(DRIVERS)
def _iommu_groups(case: Case) -> Iterator[Skipped]:
    if any(
        each.entries and each.host and each.host.pci.passed_through for each in case.state.hardware.physicals.values()
    ):
        yield from unread(case, DRIVERS)


@code(
    "device-unusable",
    ERROR,
    means="A device's files are in order, and it cannot be used: its container lacks the driver's "
    "libraries, or another function of its IOMMU group has a driver of the host's. It is a warning for an RDMA "
    "adapter whose container may lock 64 MiB or less.",
    remedy=(
        "Run the pod under the vendor's runtime, bind the whole group to vfio-pci, or raise the runtime's LimitMEMLOCK."
    ),
    rank=145,
    uses=[needs.checkpoint, granted_containers, meaning_of_grants, _iommu_groups],
    causes=["runtime-not-selected", "toolkit-misconfigured"],
    must_last=1,
)
def device_unusable(case: Case) -> Iterator[Fault]:
    yield from _in_containers(case)
    yield from _in_shared_groups(case)


def _in_containers(case: Case) -> Iterator[Fault]:
    for container in case.state.containers or ():
        by_reason = defaultdict(list)
        for each in container.devices:
            if each.access is Access.UNUSABLE:
                by_reason[each.reason].append(each.device)
        for reason, devices in by_reason.items():
            pod, resources = container.holder.pod_label, some(each.resource or "" for each in devices)
            message = f"container {container.holder.container} of pod {pod} cannot use its {resources}: {reason}"
            if reason == NO_LIBRARIES:
                evidence = [
                    "the plugin gave it the device files, and only the vendor's runtime or a CDI spec brings more"
                ]
                fix = (
                    "Give the pod the vendor's runtimeClassName, or make that runtime the default. Then make it again."
                )
                yield Fault(pod, message, evidence, fix, pods=[pod])
            else:
                evidence = ["it inherits that limit (memlock) from the runtime, and IPC_LOCK lifts it only for root"]
                fix = "Set LimitMEMLOCK=infinity for the runtime's service and restart that, then make the pod again."
                yield Fault(pod, message, evidence, fix, WARNING, pods=[pod])


def _in_shared_groups(case: Case) -> Iterator[Fault]:
    for address, sharers in (case.capture[DRIVERS].value or Drivers()).group_sharers.items():
        if (physical := case.state.hardware.by_address.get(address)) and physical.entries:
            message = f"{physical.label} cannot be opened for passthrough, as the host uses a part of its IOMMU group"
            evidence = [f"{other} is bound to {driver}" for other, driver in sharers.items()]
            fix = "Bind those functions to vfio-pci too, unless the host needs them."
            yield Fault(physical.name, message, evidence, fix, devices=[physical.name])
