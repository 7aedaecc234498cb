"""Says what limits the trust in a joined view, instead of guessing."""

import os
from collections.abc import Iterator, Mapping, Sequence

from dpctl.errors import NotFound
from dpctl.model.devices import Health, Resource
from dpctl.model.kubelet import KubeletState
from dpctl.node.holders import PodIndex
from dpctl.node.resources import Account
from dpctl.node.sources import Sources


def caveats(
    sources: Sources, resources: Sequence[Resource], known: Mapping[str, Account], pods: PodIndex
) -> Iterator[str]:
    view = sources.view
    if view.state is KubeletState.ABSENT:
        return
    if view.trouble and view.checkpoint.value:
        yield f"{view.trouble.cause}. Its files may be out of date, and can name pods that have finished."
    elif view.trouble:
        yield f"{view.trouble.cause}."
    elif view.pods.error:
        yield f"holders come from the checkpoint alone: {view.pods.error.cause}. {view.pods.error.next_step}"
    elif view.allocatable.error and view.allocatable.error.next_step:
        yield f"health comes from the checkpoint alone: {view.allocatable.error.cause}."
    # There is no checkpoint until the first plugin registers.
    if view.checkpoint.error and (known or not isinstance(view.checkpoint.error, NotFound)):
        yield f"devices that only an init container holds may look free: {view.checkpoint.error.cause}."
    if view.checkpoint.value and view.checkpoint.value.checksum.valid is False:
        yield "the checkpoint's checksum is wrong; a restarted kubelet would forget every allocation."
    if any(map(pods.awaiting_api_server, pods.checkpoint_uids)):
        yield "the kubelet lists no pod from the API server since it started; earlier holders are taken to run on."
    if view.state is KubeletState.UP:
        yield from _about_plugins(resources, known)
    version = sources.version.value
    if view.pods.value and any(r.allocated for r in resources) and (version is None or version.before(1, 34)):
        kubelet = f"kubelet {version}" if version else "a kubelet before 1.34 (this one's version is unknown)"
        yield f"on {kubelet}, a pod that has finished can still look like a holder."


def _about_plugins(resources: Sequence[Resource], known: Mapping[str, Account]) -> Iterator[str]:
    if lost := [r.label for r in resources if r.connected is False and r.name in known]:
        yield f"the kubelet is connected to no plugin for {', '.join(lost)}; see `dpctl plugins`."
    if doubtful := [r.label for r in resources if r.connected is None and not r.direct]:
        yield f"nothing shows whether the kubelet is connected to a plugin for {', '.join(doubtful)}."
    for resource in resources:
        if not resource.direct or resource.connected is None:
            continue
        account = known.get(resource.name or "")
        if account is None:
            if not resource.connected:
                socket = os.path.basename(resource.socket or "")
                yield f"the kubelet is not connected to {socket}, so no pod can use it."
            continue
        counted = {*account.counted, *account.recorded}
        healthy = {device.id for device in resource.devices if device.health is Health.HEALTHY}
        if resource.connected and counted != healthy:
            yield (
                f"the kubelet and the plugin disagree on which devices of {resource.name} are healthy "
                f"({len(counted)} against {len(healthy)}); the plugin's list is shown."
            )
