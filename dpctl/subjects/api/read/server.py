"""Lists the API server's objects, each kind once however many nodes ask, and gives each node its share."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from dpctl.errors import DpctlError, Exhausted, NotFound
from dpctl.model.api import (
    CANNOT_LIST,
    ApiKind,
    ApiObject,
    ApiObjects,
    ApiRequest,
    WholeCluster,
    at,
    claim_names,
    label_of,
    name_of,
    results_of,
)
from dpctl.subjects.api.daemon_sets import may_be_a_plugins
from dpctl.subjects.api.read.kubectl import Kubectl, KubectlFailed
from dpctl.subjects.api.read.lists import get_objects

_NAMESPACED = (
    ApiKind.PODS,
    ApiKind.EVENTS,
    ApiKind.CLAIMS,
    ApiKind.TEMPLATES,
    ApiKind.DAEMONSETS,
    ApiKind.VOLUME_CLAIMS,
)
NO_SUCH_KIND = "doesn't have a resource type"
# Among an index's keys, for the objects that belong to no one node or pool.
_ANYWHERE = ""

_Index = Mapping[str, Sequence[ApiObject]]


class KubectlServer:
    """Use it from one thread at a time. With `only_node`, the API server leaves out other nodes' pods.

    `known_nodes` are Node objects that the caller has listed already.
    """

    def __init__(self, kubectl: Kubectl, only_node: str | None = None, known_nodes: Sequence[ApiObject] = ()) -> None:
        self._kubectl, self._only_node = kubectl, only_node
        # By kind and field selector. A string says why it could not be had.
        self._indexes: dict[tuple[ApiKind, str], _Index | str] = {}
        self._known_nodes = _indexed(ApiKind.NODES, known_nodes)
        self._wholes: dict[frozenset[ApiKind], WholeCluster] = {}

    async def objects_for(self, node: str, request: ApiRequest) -> ApiObjects:
        objects: dict[str, tuple[ApiObject, ...]] = {}
        missing = {}
        for kind in (kind for kind in ApiKind if kind in request.kinds):
            is_known = kind is ApiKind.NODES and self._known_nodes
            index = self._known_nodes if is_known else await self._index(kind, self._selector(kind))
            if isinstance(index, str):
                missing[kind.value] = index
                continue
            found = [item for key in _keys_for(kind, node, request, objects) for item in index.get(key, ())]
            if kind is ApiKind.PODS and self._only_node:
                found += await self._pods_named(request.names)
            objects[kind.value] = tuple({at(item, "metadata.uid") or id(item): item for item in found}.values())
        if objects.get(ApiKind.NODES) == ():
            raise NotFound(f"the cluster has no node {node}", "Give this node's name in DPCTL_NODE_NAME.")
        return ApiObjects(objects, missing)

    async def whole(self, kinds: frozenset[ApiKind]) -> WholeCluster:
        if kinds not in self._wholes:
            indexes = {kind.value: await self._index(kind, "") for kind in sorted(kinds)}
            objects = {
                kind: tuple({id(item): item for items in index.values() for item in items}.values())
                for kind, index in indexes.items()
                if not isinstance(index, str)
            }
            missing = {kind: why for kind, why in indexes.items() if isinstance(why, str)}
            self._wholes[kinds] = WholeCluster(ApiObjects(objects, missing))
        return self._wholes[kinds]

    def _selector(self, kind: ApiKind) -> str:
        if kind is ApiKind.EVENTS:
            return "type=Warning"
        field = {ApiKind.NODES: "metadata.name", ApiKind.PODS: "spec.nodeName"}.get(kind)
        return f"{field}={self._only_node}" if field and self._only_node else ""

    async def _pods_named(self, names: Iterable[str]) -> list[ApiObject]:
        pods: list[ApiObject] = []
        for name in names:
            index = await self._index(ApiKind.PODS, f"metadata.name={name}")
            pods += () if isinstance(index, str) else index.get(f"name={name}", ())
        return pods

    async def _index(self, kind: ApiKind, selector: str) -> _Index | str:
        if (kind, selector) not in self._indexes:
            self._indexes[kind, selector] = await self._list(kind, selector)
        return self._indexes[kind, selector]

    async def _list(self, kind: ApiKind, selector: str) -> _Index | str:
        words = ["--all-namespaces"] if kind in _NAMESPACED else []
        words += [f"--field-selector={selector}"] if selector else []
        try:
            return _indexed(kind, await get_objects(self._kubectl, kind, *words))
        except (Exhausted, NotFound):
            raise  # dpctl's own shortage, or no kubectl
        except DpctlError as error:
            if isinstance(error, KubectlFailed) and NO_SUCH_KIND in error.cause:
                # Where the API for taint rules is off, there are none.
                return {} if kind is ApiKind.TAINT_RULES else f"the API server does not serve {kind}"
            return f"{CANNOT_LIST} {kind}: {error.cause}"


def _indexed(kind: ApiKind, items: Iterable[ApiObject]) -> _Index:
    index = defaultdict(list)
    for item in items:
        for key in _KEYS.get(kind, lambda _: [_ANYWHERE])(item):
            index[key].append(item)
    return index


def _claims_keys(claim: ApiObject) -> Iterator[str]:
    yield from (label_of(claim), f"name={name_of(claim)}")
    results = results_of(claim)
    yield from {f"pool={each.get('driver')}/{each.get('pool')}" for each in results} or [_ANYWHERE]
    yield from (f"pod={each.get('uid')}" for each in at(claim, "status.reservedFor", ()))


def _events_keys(event: ApiObject) -> list[str]:
    about = event.get("involvedObject", {})
    return [f"{about.get('kind', 'Pod')}/{about.get('namespace')}/{about.get('name')}"]


_KEYS: dict[ApiKind, Callable[[ApiObject], Iterable[str]]] = {
    ApiKind.NODES: lambda node: [name_of(node)],
    ApiKind.PODS: lambda pod: [f"node={at(pod, 'spec.nodeName')}", f"name={name_of(pod)}"],
    ApiKind.EVENTS: _events_keys,
    ApiKind.SLICES: lambda each: [at(each, "spec.nodeName", _ANYWHERE)],
    ApiKind.CLAIMS: _claims_keys,
}


def _keys_for(kind: ApiKind, node: str, request: ApiRequest, so_far: Mapping[str, Sequence[ApiObject]]) -> list[str]:
    """Events go by the node's pods, and claims by its pods and its pools."""
    named, pods = [f"name={name}" for name in sorted(request.names)], so_far.get(ApiKind.PODS, ())
    if kind is ApiKind.PODS:
        return [f"node={node}", *named]
    if kind is ApiKind.EVENTS:
        daemon_sets = filter(may_be_a_plugins, so_far.get(ApiKind.DAEMONSETS, ()))
        return [*(f"Pod/{label_of(each)}" for each in pods), *(f"DaemonSet/{label_of(each)}" for each in daemon_sets)]
    if kind is not ApiKind.CLAIMS:
        return [node] if kind is ApiKind.NODES else [node, _ANYWHERE]
    slices = so_far.get(ApiKind.SLICES, ())
    keys = [_ANYWHERE, *named, *(f"pool={at(each, 'spec.driver')}/{at(each, 'spec.pool.name')}" for each in slices)]
    for pod in pods:
        keys.append(f"pod={at(pod, 'metadata.uid')}")
        keys += [f"{at(pod, 'metadata.namespace')}/{name}" for name in claim_names(pod).values() if name]
    return keys
