"""Finds a pod on the node, with its containers."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from dpctl.capture import Capture
from dpctl.errors import InvalidRequest, NotFound
from dpctl.model.access import Access, ContainerState, DeviceAccess
from dpctl.model.api import ApiKind, ApiObject, ApiRequest, at, name_of
from dpctl.model.devices import Holder
from dpctl.model.node import NodeState
from dpctl.model.wording import some
from dpctl.node.holders import PodIndex
from dpctl.subjects.api.for_diagnosis import for_diagnosis
from dpctl.subjects.api.sources import api_failures, api_objects
from dpctl.subjects.kubelet.sources import KUBELET_STATUS, POD_LOGS, POD_RESOURCES
from dpctl.subjects.runtime.sources import RUNTIME_PODS


class NoSuchPod(NotFound):
    """This node was examined, and the pod is not on it."""

    def __init__(self, cause: str, next_step: str = "", node: str | None = None) -> None:
        super().__init__(cause, next_step)
        # Where it is, if the API server tells.
        self.node = node


class FoundPod(NamedTuple):
    namespace: str
    name: str
    uid: str | None
    # As the kubelet lists them, which leaves out init containers.
    containers: tuple[str, ...] = ()
    # The API server's object.
    item: ApiObject | None = None

    @property
    def label(self) -> str:
        return f"{self.namespace}/{self.name}"


def find_pod(capture: Capture, wanted: str, namespace: str | None) -> FoundPod:
    """`wanted` is NAME, NAMESPACE/NAME, pod/NAME or a UID. Raises unless just one pod fits."""
    wanted, here = wanted.strip(), (None, capture.paths.node_name)
    items = api_objects(capture).of(ApiKind.PODS) or ()
    pods = _with_api_pods(_pods(capture), [each for each in items if at(each, "spec.nodeName") in here])
    found = _named(pods, wanted, namespace)
    if len(found) > 1:
        raise InvalidRequest(f"{wanted} fits {some(each.label for each in found)}", "Give the namespace with -n.")
    if found:
        return found[0]
    for other in _named(_with_api_pods([], items), wanted, namespace):
        node = at(other.item or {}, "spec.nodeName")
        raise NoSuchPod(f"{other.label} is on the node {node}", f"Ask with --node {node}.", node)
    if error := capture[POD_RESOURCES].error or capture[KUBELET_STATUS].error:
        raise type(error)(error.cause, error.next_step)
    if ApiKind.PODS in api_objects(capture).missing and (failures := api_failures(capture)):
        raise failures[0]  # the pod may be one that only the API server knows
    labels = {each.name: each.label for each in pods}
    nearest = get_close_matches(wanted.rpartition("/")[2], labels, 1)
    next_step = f"Did you mean {labels[nearest[0]]}?" if nearest else "It may have ended, or be on another node."
    if not nearest and not api_objects(capture).objects:
        next_step += " With --api, a pod that is Pending or was rejected is found too."
    raise NoSuchPod(f"this node has no pod {wanted}{f' in {namespace}' if namespace else ''}", next_step)


def for_pod(wanted: str, capture: Capture) -> ApiRequest:
    """What `describe pod` needs of the API server, where the pod may have no node."""
    kinds = for_diagnosis(capture).kinds | {ApiKind.PODS, ApiKind.EVENTS}
    return ApiRequest(kinds, frozenset({wanted.strip().rpartition("/")[2]}))


def containers_of(state: NodeState, pod: FoundPod, ended: Iterable[str]) -> tuple[ContainerState, ...]:
    """Those that the kubelet lists, and any other that runs, holds a device or has ended."""
    seen = {each.holder.container: each for each in state.containers or () if each.holder.pod_uid == pod.uid}
    for name in pod.containers:
        holder = Holder(pod.namespace, pod.name, pod.uid, name)
        if name not in seen or not seen[name].devices:
            held = (device for device in state.devices if holder in (device.holders or ()))
            unknown = (DeviceAccess(each, Access.UNKNOWN, "the checkpoint has no response for it") for each in held)
            seen[name] = ContainerState(holder, seen[name].running if name in seen else None, tuple(unknown))
    for name in (name for name in ended if name not in seen):
        seen[name] = ContainerState(
            Holder(pod.namespace, pod.name, pod.uid, name, True if pod.containers else None), None
        )
    init = [name for name in seen if name not in pod.containers]
    return tuple(seen[name] for name in (*init, *pod.containers))


def _named(pods: Sequence[FoundPod], wanted: str, namespace: str | None) -> list[FoundPod]:
    inside = [each for each in pods if namespace in (None, each.namespace)]
    found = [each for each in inside if wanted in (each.name, each.label, each.uid)]
    return found or [each for each in inside if wanted in (f"pod/{each.name}", f"pods/{each.name}")]


def _with_api_pods(pods: Sequence[FoundPod], items: Iterable[ApiObject]) -> list[FoundPod]:
    """The kubelet's UID is kept, since a static pod has another in the API server."""
    own_pods = {each.label: each for each in pods}
    known = {}
    for item in items:
        pod = FoundPod(at(item, "metadata.namespace", ""), name_of(item), at(item, "metadata.uid"), item=item)
        # A pod without a node may have taken the name of one that the kubelet still has.
        if (own := own_pods.get(pod.label)) and at(item, "spec.nodeName"):
            pod = own._replace(uid=own.uid or pod.uid, item=item)
        known[pod.label] = pod
    return [*known.values(), *(each for each in pods if each.label not in known)]


def _pods(capture: Capture) -> list[FoundPod]:
    index = PodIndex(capture)
    pods = []
    for pod in index.listed:
        names = tuple(container.name for container in pod.containers)
        pods.append(FoundPod(pod.namespace, pod.name, index.listed_holder(pod, "").pod_uid, names))
    # The runtime has those that have ended too. The newest of one name counts.
    listed = {each.label for each in pods}
    ended = {each.label: each for each in capture[RUNTIME_PODS].value or () if each.label not in listed}
    pods += [FoundPod(each.namespace, each.name, each.uid) for each in ended.values()]
    listed |= ended.keys()
    # Without either's list, the folders tell.
    for uid, logged in (capture[POD_LOGS].value or {}).items():
        other = FoundPod(logged.namespace, logged.name, uid)
        if other.label not in listed and index.identify(uid).active is None:
            pods.append(other)
    return pods
