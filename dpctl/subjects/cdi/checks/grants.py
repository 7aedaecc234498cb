"""Whether what live pods were given still works."""

import re
from collections import defaultdict
from collections.abc import Iterator

from dpctl.judge import needs
from dpctl.judge.case import Case, shared
from dpctl.judge.device_words import physical_names
from dpctl.judge.entry import ERROR, Fault, Skipped, code
from dpctl.model.allocation import ContainerResponse
from dpctl.model.coverage import REDACTED, Omission
from dpctl.model.host import CdiSpecs, HostPaths, Inventory
from dpctl.model.wording import some
from dpctl.node.live_grants import LiveGrant, live_grants
from dpctl.subjects.cdi.responses import NOT_CHECKED, cdi_names_in_env, check_cdi_names, check_response
from dpctl.subjects.cdi.sources import CDI_SPECS, HOST_PATHS
from dpctl.subjects.dra.checks.claims import forgotten_claims
from dpctl.subjects.pci.sources import HOST_DEVICES
from dpctl.vendors.nvidia import NVIDIA_GPUS
from dpctl.vendors.nvidia_stack import NVIDIA_VARIABLE

_UNRESOLVED = ("host-path-missing", "not-a-device", "cdi-unresolved", "cdi-outdated")
_VFIO_GROUP = re.compile(r"/dev/vfio/(?:noiommu-)?([0-9]+)")
_IOMMUFD = "/dev/vfio/devices/"
_MOST_REASONS = 8


@code(
    "allocation-broken",
    ERROR,
    means="Something that a pod was given no longer exists: a host path, a CDI device, a VFIO number, a GPU or a "
    "claim's record. The pod's next container will fail or lack the device.",
    remedy="Restore what is missing, or delete the pod. The kubelet does not ask the plugin again.",
    rank=140,
    needs=[needs.checkpoint, HOST_PATHS, CDI_SPECS],
    uses=[HOST_DEVICES, needs.claims],
    causes=["held-device-unhealthy", "device-vanished", "device-wrong", "cdi-spec-broken"],
    must_last=1,
)
def allocation_broken(case: Case) -> Iterator[Fault | Skipped]:
    paths, specs = case.capture[HOST_PATHS].value or HostPaths(), case.capture[CDI_SPECS].value or CdiSpecs()
    uuids = _all_gpu_uuids(case.capture[HOST_DEVICES].value or Inventory())
    reasons: dict[str, list[str]] = defaultdict(list)
    affected: dict[str, set[tuple[str, str]]] = defaultdict(set)
    lacking_specs = set()
    grants = live_grants(case.capture)
    for grant in grants:
        pod, response = grant.pod, grant.response
        found = []
        for fault in (*check_response(response, paths, specs), *check_cdi_names(cdi_names_in_env(response), specs)):
            if fault.code in _UNRESOLVED:
                found.append(fault.fact)
            elif fault.code == NOT_CHECKED:
                yield Skipped(fault.fact, omission=Omission.HOST_PATHS)
            if fault.lacks_spec:
                lacking_specs.add(pod)
        found += [*_renumbered(grant, paths), *_departed_gpus(response, uuids)]
        if found:
            reasons[pod] += found
            affected[pod].update((grant.resource, device_id) for device_id in grant.device_ids)
        if dict(response.envs).get(NVIDIA_VARIABLE) == REDACTED:
            yield Skipped(f"what {NVIDIA_VARIABLE} names is redacted", expected=True, omission=Omission.REDACTED)

    version = case.state.kubelet.version
    may_have_finished = case.why_no_view or version is None or version.before(1, 32)
    with_claims = {grant.pod for grant in grants if grant.claim}
    absent = [each for each in case.state.hardware.physicals.values() if each.absence]
    by_id = {(each.resource, each.id): each for each in case.state.devices} if reasons else {}
    for pod, own in reasons.items():
        if pod in lacking_specs:
            own = [*specs.broken[: _MOST_REASONS - 1], *own]
        evidence = list(dict.fromkeys(own))[:_MOST_REASONS]
        if may_have_finished:
            evidence.append("the pod may have finished; that shows only on a running kubelet from 1.32")
        message = f"something that pod {pod} was given is missing, so its next container will fail or lack a device"
        fix = "Restore what is missing, or delete the pod. The kubelet does not ask the plugin again for a running pod."
        if pod in with_claims:
            fix = "Delete the pod: the kubelet does not have a running pod's claims prepared again. If the next"
            fix += " fails alike, the DRA driver writes wrong paths: correct the driver's root in its settings."
        names = [each.name for each in absent if pod in each.pods]
        held = physical_names(case.state.hardware, (by_id[key] for key in sorted(affected[pod]) if key in by_id))
        yield Fault(pod, message, evidence, fix, about=[pod, *names], devices=names or held, pods=[pod])
    yield from forgotten_claims(case)


@shared
def pods_with_broken_grants(case: Case) -> set[str]:
    return {each.subject for each in allocation_broken.check(case) if isinstance(each, Fault)}


def _all_gpu_uuids(inventory: Inventory) -> set[str]:
    """Empty unless NVIDIA's driver tells the UUID of every GPU that it has."""
    gpus = [device for device in inventory.devices if device.listed_by]
    return set() if any(gpu.id == gpu.pci.address for gpu in gpus) else {gpu.id for gpu in gpus}


def _renumbered(grant: LiveGrant, paths: HostPaths) -> Iterator[str]:
    response = grant.response
    groups = {match[1] for node in response.devices if (match := _VFIO_GROUP.fullmatch(node.host_path))}
    files = {node.host_path for node in response.devices if node.host_path.startswith(_IOMMUFD)}
    for device_id in grant.device_ids:
        if groups and (group := paths.iommu_groups.get(device_id)) and group not in groups:
            yield f"{device_id} is now in IOMMU group {group}, and the pod was given group {some(sorted(groups))}"
        if files and (name := paths.iommufd_names.get(device_id)) and _IOMMUFD + name not in files:
            yield f"{device_id} is now {_IOMMUFD}{name}, and the pod was given {some(sorted(files))}"


def _departed_gpus(response: ContainerResponse, uuids: set[str]) -> Iterator[str]:
    if not uuids:
        return
    for name in dict(response.envs).get(NVIDIA_VARIABLE, "").split(","):
        if name.startswith("GPU-") and name not in uuids:
            yield f"{NVIDIA_VARIABLE} names {name}, which is not in {NVIDIA_GPUS}"
