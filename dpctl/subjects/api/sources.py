"""The API server, which is asked only if the settings say so."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from dpctl.capture import Capture, Reading, SourceKey
from dpctl.errors import DpctlError
from dpctl.model.api import CANNOT_LIST, ApiKind, ApiObjects, ApiRequest, ApiServer, WholeCluster
from dpctl.model.wording import listed
from dpctl.reading.aliases import Aliases
from dpctl.reading.source import Form, Look, Node, Source, as_value, private
from dpctl.settings import Settings
from dpctl.subjects.api.refusals import advice_on
from dpctl.subjects.dra.sources import DRA_HEALTH
from dpctl.subjects.kubelet.sources import DRA_STATE, KUBELET_VERSION, KUBELET_VIEW
from dpctl.subjects.plugins.sources import SOCKETS

# In seconds, for each list.
API_TIMEOUT = 30
# The sources that only a diagnosis goes by.
_HINTS = ("host-devices", "runtime-pods")

# From what the node itself has shown, what is needed of the API server.
Asking: TypeAlias = Callable[[Capture], ApiRequest]


def _is_wanted(settings: Settings) -> bool:
    return bool(settings.api or settings.api_server)


def _server(node: Node) -> ApiServer:
    from dpctl.subjects.api.read.kubectl import Kubectl
    from dpctl.subjects.api.read.server import KubectlServer

    settings = node.settings
    kubectl = Kubectl(timeout=settings.timeout or API_TIMEOUT, context=settings.context, kubeconfig=settings.kubeconfig)
    return settings.api_server or KubectlServer(kubectl, node.paths.node_name)


async def _ask(asking: Asking, look: Look) -> Reading[ApiObjects]:
    if not _is_wanted(look.settings):
        return Reading(ApiObjects())
    return Reading(await _server(look.node).objects_for(look.capture.paths.node_name, asking(look.capture)))


def _replay(kept: ApiObjects, _: Capture) -> Reading[ApiObjects]:
    if not kept.objects:
        return Reading(kept)
    from dpctl.text.api_objects import trimmed

    known = (kind for kind in ApiKind if kind in kept.objects)
    objects = {kind.value: tuple(trimmed(kind, item) for item in kept.objects[kind]) for kind in known}
    return Reading(ApiObjects(objects, kept.missing))


def _keep(reading: Reading[ApiObjects]) -> ApiObjects | None:
    from dpctl.subjects.api.privacy import for_a_file

    return reading.value and for_a_file(reading.value)


def _redact(api: ApiObjects, aliases: Aliases) -> ApiObjects:
    from dpctl.subjects.api.privacy import redacted

    return redacted(api, aliases)


# The Node object alone.
API_OBJECTS = Source(
    "api",
    partial(_ask, lambda _: ApiRequest(frozenset({ApiKind.NODES}))),
    form=Form(ApiObjects, _keep, _replay),
    timeout=API_TIMEOUT,
    steady=True,
    is_named=_is_wanted,
    redact=_redact,
)


def api_objects_for(asking: Asking, others: Iterable[Source[Any]] = ()) -> Source[ApiObjects]:
    """The kinds that the node shows to matter. `others` are the sources that the command reads anyway."""
    after = [*KUBELET_VIEW, KUBELET_VERSION, DRA_STATE, DRA_HEALTH, SOCKETS]
    after += [each for each in others if each.name in _HINTS]

    def replay(kept: ApiObjects, capture: Capture) -> Reading[ApiObjects]:
        """A list that failed when the snapshot was taken counts only if it is needed now."""
        saved = _replay(kept, capture).required()
        needed = asking(capture.with_readings({API_OBJECTS: Reading(saved)})).kinds
        missing = {kind: why for kind, why in saved.missing.items() if kind in needed or why not in saved.failures}
        return Reading(ApiObjects(saved.objects, missing))

    return replace(API_OBJECTS, read=partial(_ask, asking), form=API_OBJECTS.form._replace(replay=replay), after=after)


WHOLE_CLUSTER = SourceKey[WholeCluster]("whole-cluster")


def whole_cluster_for(kinds: frozenset[ApiKind]) -> Source[WholeCluster]:
    """What the scheduler weighs beyond this node. No snapshot has it."""

    async def read(look: Look) -> Reading[WholeCluster]:
        return Reading(await _server(look.node).whole(kinds) if _is_wanted(look.settings) else WholeCluster())

    # After the node's own objects, so that a login plugin asks only once.
    return Source(
        WHOLE_CLUSTER.name,
        read,
        form=as_value(WholeCluster),
        redact=private,
        after=[API_OBJECTS],
        is_named=lambda _: True,
    )


def api_objects(capture: Capture) -> ApiObjects:
    reading = capture[API_OBJECTS]
    if reading.error:
        return ApiObjects(missing=dict.fromkeys(ApiKind, reading.error.cause))
    return reading.value or ApiObjects()


def api_failures(capture: Capture) -> list[DpctlError]:
    """One for each cause, however many lists it has cost."""
    kinds: dict[str, list[str]] = {}
    for failure in api_objects(capture).failures:
        kind, _, cause = failure.removeprefix(f"{CANNOT_LIST} ").partition(": ")
        kinds.setdefault(cause, []).append(kind)
    return [
        DpctlError(f"{CANNOT_LIST} {listed(own)}: {cause}", advice_on(cause) or f"Get `kubectl get {own[0]}` to work.")
        for cause, own in kinds.items()
    ]
