"""Places MIG instances by nvidia-smi, by the CDI specs, and by the GPU's file in the container that has one."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from dpctl.capture import Capture
from dpctl.errors import DpctlError
from dpctl.files import names_if_readable
from dpctl.model.hardware import HostDevice
from dpctl.model.host import CDI_FOLDERS, Resolver
from dpctl.node.live_grants import live_grants
from dpctl.reading.host import Host
from dpctl.subjects.cdi.spec import parse_spec
from dpctl.subjects.containers.read.running import files_by_container
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.pci.sources import device_ids
from dpctl.subjects.smi.sources import SMI
from dpctl.subjects.smi.values import SmiReport


def read_places(host: Host, capture: Capture, divided: Sequence[HostDevice]) -> dict[str, str]:
    wanted = {_uuid(each) for each in device_ids(capture) if each.startswith("MIG-")}
    by_file = {each.device_nodes[0]: each.pci.address for each in divided if each.device_nodes}
    by_uuid = {each.id: each.pci.address for each in divided}
    told = (capture[SMI].value or SmiReport()).instances
    places = {name: by_uuid[gpu] for name, gpu in told.items() if gpu in by_uuid}
    log = capture[KERNEL_LOG].value
    for path in _specs(host):
        # Before the boot, the GPUs' files may have had other numbers.
        is_old = log and (status := host.stat(path)) and status.st_mtime < log.booted
        if wanted - places.keys() and not is_old:
            places = dict(_in_spec(host, path, by_file)) | places
    grants = [each for each in live_grants(capture) if {*map(_uuid, each.device_ids)} & wanted - places.keys()]
    # Only a container with one GPU's file tells, which a privileged one is not.
    with contextlib.suppress(DpctlError):
        inside = files_by_container(host, capture, by_file) if grants else {}
        for grant in grants:
            if len(files := inside.get((grant.pod_uid, grant.container), [])) == 1:
                places = dict.fromkeys(map(_uuid, grant.device_ids), by_file[files[0]]) | places
    return {name: address for name, address in places.items() if name in wanted}


def _uuid(device_id: str) -> str:
    return device_id.partition("::")[0]


def _specs(host: Host) -> list[str]:
    """JSON first, which is far quicker to parse."""
    paths = [f"{folder}/{name}" for folder in CDI_FOLDERS[::-1] for name in names_if_readable(host, folder) or ()]
    return [path for ending in (".json", ".yaml") for path in paths if path.endswith(ending)]


def _in_spec(host: Host, path: str, by_file: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    with contextlib.suppress(DpctlError):
        data = host.read(path)
        for name, device in parse_spec(data, path, Resolver()).devices.items() if b"MIG-" in data else ():
            gpus = [by_file[node.host_path] for node in device.nodes if node.host_path in by_file]
            if len(gpus) == 1:
                yield name.partition("=")[2], gpus[0]
