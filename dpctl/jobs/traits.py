"""What can make one pod of a job slower than the others, as the API server and its node tell it."""

import contextlib
import json
from collections.abc import Sequence

from dpctl.capture import Capture
from dpctl.jobs.job import Member
from dpctl.model.api import NETWORKS, at
from dpctl.model.cluster import NodeObject
from dpctl.model.devices import Holder
from dpctl.model.hardware import DRIVER, HostDevice, Kind, Physical
from dpctl.model.node import NodeState
from dpctl.model.pcie import PathClass
from dpctl.subjects.health.identity import identity_of
from dpctl.subjects.pci.paths import link_of, path_between
from dpctl.subjects.pci.sources import PCI_TREE

# Each is the name of a trait, as the list of what was compared has it.
MODEL, DRIVER_VERSION, LANES, PORT_RATE, PORTS = "GPU model", "driver", "PCIe lanes", "port speed", "active ports"
NEARNESS, RDMA, GPUDIRECT, WHOLE_GPUS = "distance to the NICs", "RDMA devices", "GPUDirect", "sharing"
INTERFACES, IMAGE, ZONE, CLIQUE = "network interfaces", "image", "zone", "NVLink domain"
# By the value of NEARNESS.
DISTANCES = ("on another NUMA node", "on its NUMA node", "under its PCIe switch")
_LABELS = {MODEL: "nvidia.com/gpu.product", ZONE: "topology.kubernetes.io/zone", CLIQUE: "nvidia.com/gpu.clique"}

Traits = dict[str, float | str]


def api_traits(member: Member, node: NodeObject | None) -> Traits:
    labels = node.labels if node else {}
    traits: Traits = {name: labels[key] for name, key in _LABELS.items() if key in labels}
    traits[RDMA] = member.rdma_devices
    with contextlib.suppress(ValueError, TypeError):
        traits[INTERFACES] = len(json.loads(at(member.item, "metadata.annotations", {}).get(NETWORKS, "")))
    statuses = at(member.item, "status.containerStatuses", ())
    if digests := sorted(each["imageID"].rpartition(":")[2][:12] for each in statuses if each.get("imageID")):
        traits[IMAGE] = ",".join(digests)
    return traits


def node_traits(
    capture: Capture,
    state: NodeState,
    pod: str,
    own: Sequence[Physical],
    adapters: Sequence[Physical],
    *,
    has_gpudirect: bool,
) -> Traits:
    """`own` are the pod's devices, and `adapters` the RDMA adapters that it can use."""
    tree, hardware = capture[PCI_TREE].value or {}, state.hardware
    gpus = [each.host for each in own if each.host and each.host.kind in (Kind.GPU, Kind.ACCELERATOR)]
    nics, ports = [each.host for each in adapters if each.host], {port for each in adapters for port in each.ports}
    links = (link_of(tree, each) for each in (*gpus, *nics))
    backings = [hardware.backing(each) for own_one in own for each in own_one.entries if _is_held_by(each.holders, pod)]
    found: dict[str, float | str | None] = {
        MODEL: " and ".join(sorted({each.pci.model or f"{each.pci.vendor}:{each.pci.device}" for each in gpus})),
        DRIVER_VERSION: identity_of(capture, gpus[0]).get(DRIVER) if gpus else None,
        LANES: min((each.width for each in links if each and each.width), default=None),
        PORT_RATE: min(filter(None, (each.gigabits for each in ports)), default=None),
        PORTS: sum(each.is_active for each in ports) if ports and all(each.state for each in ports) else None,
        NEARNESS: _nearness(capture, gpus, nics),
        GPUDIRECT: int(has_gpudirect) if gpus and nics else None,
        WHOLE_GPUS: int(not any(each and each.is_replica and each.host in gpus for each in backings)) if gpus else None,
    }
    return {name: value for name, value in found.items() if value is not None and value != ""}


def _is_held_by(holders: Sequence[Holder] | None, pod: str) -> bool:
    return any(each.pod_label == pod for each in holders or ())


def _nearness(capture: Capture, gpus: Sequence[HostDevice], nics: Sequence[HostDevice]) -> int | None:
    """Of the GPU that is farthest from all of the NICs."""

    def between(gpu: HostDevice, nic: HostDevice) -> int:
        if path_between(capture[PCI_TREE].value or {}, gpu, nic) in (PathClass.PIX, PathClass.PXB):
            return 2
        return int(not (gpu.numa and nic.numa) or gpu.numa == nic.numa)

    return min((max(between(gpu, nic) for nic in nics) for gpu in gpus), default=None) if nics else None
