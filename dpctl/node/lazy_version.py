"""The kubelet's version for a list of devices. Running `kubelet --version` costs as much as a third of all else."""

from dataclasses import replace

from dpctl.capture import Capture, Reading
from dpctl.model.kubelet import Version
from dpctl.reading.source import Look
from dpctl.subjects.api.requests import has_dra
from dpctl.subjects.kubelet.sources import (
    ALLOCATABLE,
    DRA_STATE,
    KUBELET_VERSION,
    KUBELET_VIEW,
    POD_FOLDERS,
    POD_LOGS,
    POD_RESOURCES,
    registered_ids,
)
from dpctl.subjects.plugins.sources import SOCKETS


def version_matters(capture: Capture) -> bool:
    """False only where releases read alike: the kubelet's answers and its files agree, and there is no DRA."""
    if allocatable := capture[ALLOCATABLE].value:
        # Before 1.23, the call has the unhealthy ones too.
        recorded = {name: frozenset(ids) for name, ids in registered_ids(capture).items()}
        if any(each.id not in recorded.get(each.resource, ()) for each in allocatable.devices):
            return True
        if len({(each.resource, each.id) for each in allocatable.devices}) != sum(map(len, recorded.values())):
            return True
    # Before 1.34, a pod that was rejected is listed too, and has no folders.
    folders = capture[POD_FOLDERS].value or {}
    started = {(each.namespace, each.name) for uid, each in (capture[POD_LOGS].value or {}).items() if uid in folders}
    holders = (pod for pod in capture[POD_RESOURCES].value or () if any(each.devices for each in pod.containers))
    return any((pod.namespace, pod.name) not in started for pod in holders) or has_dra(capture)


async def _read(look: Look) -> Reading[Version]:
    return await KUBELET_VERSION.read(look) if look.settings.api or version_matters(look.capture) else Reading()


VERSION_IF_IT_MATTERS = replace(KUBELET_VERSION, read=_read, after=[*KUBELET_VIEW, DRA_STATE, SOCKETS])
