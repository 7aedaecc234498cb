"""The API server, which is asked only if the settings say so."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from dpctl.capture import Capture, Reading
from dpctl.model.api import ApiKind, ApiObjects, ApiRequest
from dpctl.reading.aliases import Aliases
from dpctl.reading.source import Look, Source, as_value
from dpctl.settings import Settings
from dpctl.subjects.dra.sources import DRA_HEALTH
from dpctl.subjects.kubelet.sources import DRA_STATE, KUBELET_VERSION, KUBELET_VIEW
from dpctl.subjects.plugins.sources import SOCKETS

# In seconds, for each list.
API_TIMEOUT = 30

# From what the node itself has shown, what is needed of the API server.
Asking: TypeAlias = Callable[[Capture], ApiRequest]


def _is_wanted(settings: Settings) -> bool:
    return bool(settings.api or settings.api_server)


async def _ask(asking: Asking, look: Look) -> Reading[ApiObjects]:
    settings, name = look.settings, look.capture.paths.node_name
    if not _is_wanted(settings):
        return Reading(ApiObjects())
    from dpctl.subjects.api.read.kubectl import Kubectl
    from dpctl.subjects.api.read.server import KubectlServer

    kubectl = Kubectl(timeout=look.timeout, context=settings.context, kubeconfig=settings.kubeconfig)
    server = settings.api_server or KubectlServer(kubectl, name)
    return Reading(await server.objects_for(name, asking(look.capture)))


def _replay(kept: ApiObjects, _: Capture) -> Reading[ApiObjects]:
    if not kept.objects:
        return Reading(kept)
    from dpctl.text.api_objects import trimmed

    known = (kind for kind in ApiKind if kind in kept.objects)
    objects = {kind.value: tuple(trimmed(kind, item) for item in kept.objects[kind]) for kind in known}
    return Reading(ApiObjects(objects, kept.missing))


def _redact(api: ApiObjects, _: Aliases) -> ApiObjects:
    """The other kinds name pods and claims, and a reason for a refusal names the user."""
    harmless = (ApiKind.NODES, ApiKind.SLICES, ApiKind.CLASSES, ApiKind.TAINT_RULES)
    objects = {kind: items for kind, items in api.objects.items() if kind in harmless}
    left_out = {*api.objects, *api.missing} - objects.keys()
    return ApiObjects(objects, {kind: f"the snapshot is redacted, and has no {kind}" for kind in sorted(left_out)})


# The Node object alone.
API_OBJECTS = Source(
    "api",
    partial(_ask, lambda _: ApiRequest(frozenset({ApiKind.NODES}))),
    form=as_value(ApiObjects)._replace(replay=_replay),
    timeout=API_TIMEOUT,
    steady=True,
    is_named=_is_wanted,
    redact=_redact,
)


def api_objects_for(asking: Asking) -> Source[ApiObjects]:
    """The kinds that the node shows to matter."""
    after = [*KUBELET_VIEW, KUBELET_VERSION, DRA_STATE, DRA_HEALTH, SOCKETS]
    return replace(API_OBJECTS, read=partial(_ask, asking), after=after)


def api_objects(capture: Capture) -> ApiObjects:
    reading = capture[API_OBJECTS]
    if reading.error:
        return ApiObjects(missing=dict.fromkeys(ApiKind, reading.error.cause))
    return reading.value or ApiObjects()
