"""Says what limits the trust in a joined view, instead of guessing."""

import os
from collections.abc import Iterator, Mapping, Sequence

from dpctl.errors import NotFound
from dpctl.model.devices import Health, Resource
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import Caveat
from dpctl.model.plugins import Plugin
from dpctl.node.holders import PodIndex
from dpctl.node.resources import Account
from dpctl.node.sources import Sources

FINISHED_PODS = "a pod that has finished can still look like a holder"


def caveats(
    sources: Sources,
    resources: Sequence[Resource],
    plugins: Sequence[Plugin],
    known: Mapping[str, Account],
    pods: PodIndex,
) -> Iterator[Caveat]:
    view = sources.view
    if view.state is KubeletState.ABSENT:
        return
    yield from map(Caveat, _about_sources(sources, bool(known), pods))
    for resource in resources if view.state is KubeletState.UP else ():
        serving = [
            plugin for plugin in plugins if plugin.socket == resource.socket or plugin.resource == resource.label
        ]
        for text in _about_resource(resource, serving, known.get(resource.name or "")):
            yield Caveat(text, (resource.label,))
    version, held = sources.version.value, tuple(r.label for r in resources if r.allocated)
    if view.pods.value and held and (version is None or version.before(1, 34)):
        kubelet = f"kubelet {version}" if version else "a kubelet before 1.34 (this one's version is unknown)"
        yield Caveat(f"on {kubelet}, {FINISHED_PODS}.", held)


def _about_sources(sources: Sources, has_resources: bool, pods: PodIndex) -> Iterator[str]:
    view = sources.view
    if view.trouble and view.checkpoint.value:
        yield f"{view.trouble.cause}. Its files may be out of date, and can name pods that have finished."
    elif view.trouble:
        yield f"{view.trouble.cause}."
    elif view.pods.error:
        yield f"holders come from the checkpoint alone: {view.pods.error.cause}. {view.pods.error.next_step}"
    elif view.allocatable.error and view.allocatable.error.next_step:
        yield f"health comes from the checkpoint alone: {view.allocatable.error.cause}."
    # There is no checkpoint until the first plugin registers.
    if view.checkpoint.error and (has_resources or not isinstance(view.checkpoint.error, NotFound)):
        yield f"devices that only an init container holds may look free: {view.checkpoint.error.cause}."
    if view.checkpoint.value and view.checkpoint.value.checksum.valid is False:
        yield "the checkpoint's checksum is wrong; see `dpctl checkpoint verify`."
    if any(map(pods.awaiting_api_server, pods.checkpoint_uids)):
        yield "the kubelet lists no pod from the API server since it started; earlier holders are taken to run on."
    doubtful = (pods.identify(uid).active is None for uid in pods.checkpoint_uids)
    if view.pods.value is not None and view.pod_logs.error and any(doubtful):
        yield f"a holder that has only a UID may have departed: {view.pod_logs.error.cause}."


def _about_resource(resource: Resource, plugins: Sequence[Plugin], account: Account | None) -> Iterator[str]:
    name, socket = resource.label, os.path.basename(resource.socket or "")
    if account is None:
        if resource.connected is False:
            yield f"the kubelet is not connected to {socket}, so no pod can use it."
        elif not resource.holders_known:
            yield f"nothing tells which resource {socket} serves, so its holders are unknown."
        return
    if resource.connected is False:
        yield f"the kubelet is connected to no plugin for {name}; see `dpctl plugins`."
    elif resource.connected is None and not resource.direct:
        yield f"nothing shows whether the kubelet is connected to a plugin for {name}."
    if not resource.connected:
        return
    counted = {*account.counted, *account.recorded}
    healthy = {device.id for device in resource.devices if device.health is Health.HEALTHY}
    if resource.direct and counted != healthy:
        yield (
            f"the kubelet and the plugin disagree on which devices of {name} are healthy "
            f"({len(counted)} against {len(healthy)}); the plugin's list is shown."
        )
    elif not resource.direct and resource.allocatable == 0:
        yield f"the plugin for {name} is connected, but has reported no healthy device; see its log."
    if any(plugin.stalls_admission for plugin in plugins):
        yield f"the plugin for {name} does not answer: its health may be out of date, and a new pod would hang on it."
    if len(both := [os.path.basename(plugin.socket) for plugin in plugins if plugin.registered]) > 1:
        yield f"the kubelet is connected to {' and '.join(both)} for {name}, and calls the one that registered last."
