"""Says what limits the trust in a joined view, instead of guessing."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence

from dpctl.capture import Capture
from dpctl.errors import NotFound, NotServed
from dpctl.model.api import ApiKind
from dpctl.model.devices import Health, Resource
from dpctl.model.hardware import Hardware
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import Caveat
from dpctl.model.plugins import Plugin
from dpctl.model.pods import Pod
from dpctl.model.wording import listed
from dpctl.node.accounts import Account
from dpctl.node.holders import PodIndex
from dpctl.subjects.api.sources import api_objects
from dpctl.subjects.kubelet.sources import (
    ALLOCATABLE,
    CHECKPOINT,
    DRA_STATE,
    KUBELET_STATUS,
    KUBELET_VERSION,
    POD_LOGS,
    POD_RESOURCES,
    kubelet_status,
)
from dpctl.subjects.plugins.sources import SOCKETS

FINISHED_PODS = "finished-pods"


def caveats(
    capture: Capture,
    resources: Sequence[Resource],
    plugins: Sequence[Plugin],
    known: Mapping[str, Account],
    pods: PodIndex,
    hardware: Hardware,
) -> Iterator[Caveat]:
    for error in dict.fromkeys(error for _, error in capture.blocked_reads()):
        text = f"{error.cause}, so this answer may be incomplete (host-driver-unresponsive); see `dpctl doctor`."
        yield Caveat(text, code="blocked-read", grave=True)
    sockets = capture[SOCKETS]
    if sockets.value is not None and sockets.error:
        yield Caveat(f"some plugins may be missing: {sockets.error.cause}.")
    if kubelet_status(capture).state is KubeletState.ABSENT:
        return
    yield from map(Caveat, _about_sources(capture, bool(known), pods))
    if kubelet_status(capture).state is KubeletState.UP:
        for resource in (each for each in resources if not each.dra):
            serving = [each for each in plugins if each.socket == resource.socket or each.resource == resource.label]
            for code, text in _about_resource(resource, serving, known.get(resource.name or "")):
                yield Caveat(text, (resource.label,), code)
    yield from _about_drivers(capture, resources, plugins)
    yield from _about_tokens(resources, hardware)
    if pods.rejected:
        yield _about_rejected(pods.rejected)
    version, held = capture[KUBELET_VERSION].value, tuple(each.label for each in resources if each.allocated)
    if api_objects(capture).of(ApiKind.PODS) is not None:
        return
    if capture[POD_RESOURCES].value and held and (version is None or version.before(1, 34)):
        kubelet = f"kubelet {version}" if version else "a kubelet before 1.34 (this one's version is unknown)"
        text = f"on {kubelet}, a pod that has finished can still look like a holder."
        yield Caveat(text, held, FINISHED_PODS, usual=True)


def _about_drivers(capture: Capture, resources: Sequence[Resource], plugins: Sequence[Plugin]) -> Iterator[Caveat]:
    live = {plugin.driver for plugin in plugins if plugin.answers}
    for resource in (each for each in resources if each.dra):
        name = resource.label
        if name not in live and capture[SOCKETS].error is None:
            yield Caveat(f"the DRA driver {name} does not answer; see `dpctl doctor`.", (name,), "driver", grave=True)
        if why := api_objects(capture).why_not(ApiKind.SLICES, ApiKind.CLAIMS, ApiKind.TAINT_RULES):
            text = f"what {name} has free is not known: {why}."
            yield Caveat(text, (name,), "dra-free", usual=not api_objects(capture).missing)
    error = capture[DRA_STATE].error
    if error and not isinstance(error, NotFound) and any(each.dra for each in resources):
        yield Caveat(f"some claims may be missing: {error.cause}.")


def _about_tokens(resources: Sequence[Resource], hardware: Hardware) -> Iterator[Caveat]:
    # By pod and by who chose its devices: its resources, and the devices that it was moved to.
    moved: dict[tuple[str, str], tuple[dict[str, None], dict[str, None]]] = {}
    unplaced: dict[str, dict[str, None]] = {}
    for resource in resources:
        for device in (each for each in resource.devices if each.holders):
            backing = hardware.backing(device)
            if not (backing and backing.chosen_by and device.holders):
                continue
            if backing.named_unit:
                labels, names = moved.setdefault((device.holders[0].pod_label, backing.chosen_by), ({}, {}))
                labels[resource.label] = names[backing.physical] = None
            elif not backing.by_response:
                unplaced.setdefault(backing.chosen_by, {})[resource.label] = None
    for (pod, chooser), (labels, names) in moved.items():
        gpus = listed([hardware.physicals[name].full_label for name in names])
        text = f"{pod} is shown on {gpus}, which {chooser} gave it. The kubelet's IDs for it are only tokens."
        yield Caveat(text, tuple(labels), "token-moved")
    for chooser, labels in unplaced.items():
        text = f"a holder may be on another GPU than its ID names: {chooser} chooses, and no saved response tells."
        yield Caveat(text, tuple(labels), "token-unplaced")


def _about_rejected(pod: Pod) -> Caveat:
    resources = sorted({device.resource for container in pod.containers for device in container.devices})
    text = (
        f"{pod.namespace}/{pod.name} is taken to have been rejected, as the kubelet has not saved its devices. "
        "The kubelet still lists them, but the next pod can have them."
    )
    return Caveat(text, tuple(resources), "rejected-pod")


def _about_sources(capture: Capture, has_resources: bool, pods: PodIndex) -> Iterator[str]:
    trouble, checkpoint = capture[KUBELET_STATUS].error, capture[CHECKPOINT]
    if trouble and checkpoint.value:
        yield f"{trouble.cause}. Its files may be out of date, and can name pods that have finished."
    elif trouble:
        yield f"{trouble.cause}."
    elif error := capture[POD_RESOURCES].error:
        yield f"holders come from the checkpoint alone: {error.cause}. {error.next_step}"
    elif (error := capture[ALLOCATABLE].error) and not isinstance(error, NotServed):
        yield f"health comes from the checkpoint alone: {error.cause}."
    # There is no checkpoint until the first plugin registers.
    if checkpoint.error and (has_resources or not isinstance(checkpoint.error, NotFound)):
        yield f"devices that only an init container holds may look free: {checkpoint.error.cause}."
    if checkpoint.value and checkpoint.value.checksum.valid is False:
        yield "the checkpoint's checksum is wrong; see `dpctl checkpoint verify`."
    if any(map(pods.awaiting_api_server, pods.checkpoint_uids)):
        yield "the kubelet lists no pod from the API server since it started; earlier holders are taken to run on."
    doubtful = (pods.identify(uid).active is None for uid in pods.checkpoint_uids)
    if capture[POD_RESOURCES].value is not None and (error := capture[POD_LOGS].error) and any(doubtful):
        yield f"a holder that has only a UID may have departed: {error.cause}."


def _about_resource(
    resource: Resource, plugins: Sequence[Plugin], account: Account | None
) -> Iterator[tuple[str, str]]:
    """Each one's code and text."""
    name, socket = resource.label, posixpath.basename(resource.socket or "")
    if account is None:
        if resource.connected is False:
            yield "unregistered", f"the kubelet is not connected to {socket}, so no pod can use it."
        elif not resource.holders_known:
            yield "nameless", f"nothing tells which resource {socket} serves, so its holders are unknown."
        return
    if resource.connected is False:
        yield "lost", f"the kubelet is connected to no plugin for {name}; see `dpctl plugins`."
    elif resource.connected is None and not resource.direct:
        yield "connection-unknown", f"nothing shows whether the kubelet is connected to a plugin for {name}."
    if not resource.connected:
        return
    if resource.direct:
        to_kubelet = account.healthy
        to_plugin = {device.id for device in resource.devices if device.health is Health.HEALTHY}
        if to_kubelet != to_plugin:
            text = (
                f"the kubelet and the plugin disagree on which devices of {name} are healthy "
                f"({len(to_kubelet)} against {len(to_plugin)}); the plugin's list is shown."
            )
            yield "disagreement", text
    elif resource.allocatable == 0:
        yield "empty", f"the plugin for {name} is connected, but has reported no healthy device; see its log."
    if any(plugin.stalls_admission for plugin in plugins):
        text = f"the plugin for {name} does not answer: its health may be out of date, and a new pod would hang on it."
        yield "unresponsive", text
    if len(connected := [posixpath.basename(plugin.socket) for plugin in plugins if plugin.registered]) > 1:
        both = " and ".join(connected)
        yield "duplicate", f"the kubelet is connected to {both} for {name}, and calls the one that registered last."
