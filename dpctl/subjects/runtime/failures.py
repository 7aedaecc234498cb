"""The containers that cannot be created or started, by the runtime's account and by the API server's."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dpctl.capture import Capture
from dpctl.model.api import ApiKind, ApiObject, at, has_ended, label_of, name_of
from dpctl.model.runtime import RuntimePod
from dpctl.model.wording import shortened
from dpctl.node.holders import PodIndex
from dpctl.node.live_grants import pods_with_grants
from dpctl.subjects.api.daemon_sets import why_it_skips
from dpctl.subjects.api.sources import api_objects
from dpctl.subjects.kubelet.sources import POD_RESOURCES
from dpctl.subjects.runtime.sources import RUNTIME_PODS
from dpctl.vendors.generic import GENERIC
from dpctl.vendors.known import known_error, vendor_served_by

_REFUSED = ("CreateContainerError", "RunContainerError")
_PODS_OWN = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError")
_NO_SANDBOX = "FailedCreatePodSandBox"
_NO_VOLUME = "FailedMount"
_NOT_MADE = "FailedCreate"
# What each layer between the kubelet and the cause puts in front of it.
_WRAPPING = re.compile(
    r"(?:Error(?: creating)?|Failed to create pod sandbox|rpc error: code = \w+ desc ="
    r"|failed to create (?:containerd task|shim(?: task)?)"
    r"|OCI runtime \w+ failed|runc create failed|container create failed|unable to start container process"
    r"|error during container init):? "
)
_PARTICULAR = re.compile(r"[0-9a-f]{8}[0-9a-f-]*|[0-9]+")
_MOST_QUOTED = 320
# One try may be under way.
_FEWEST_REFUSALS = 2


class StartFailure(NamedTuple):
    # Empty for a pod that its DaemonSet cannot make.
    pod_uid: str
    pod: str
    # None for a pod that has no sandbox.
    container: str | None
    # None for a container that the runtime refuses to create, as only the API server keeps those words.
    words: str | None
    # For the pod of a plugin, a driver or an operator, the name of its vendor.
    serves: str | None
    # Whether the pod's own image or spec is at fault.
    is_pods_own: bool = False
    # For one that is never tried again, when it failed.
    ended: float | None = None

    @property
    def quote(self) -> str:
        text = " ".join(_WRAPPING.sub("", self.words or "").split()).removesuffix(": unknown")
        return shortened(text.rstrip("."), _MOST_QUOTED)

    @property
    def kind(self) -> str:
        """The same for pods that fail in the same way."""
        namespace, _, name = self.pod.partition("/")
        own_names = rf"\b(?:{re.escape(name)}|{re.escape(namespace)})\b"
        return _PARTICULAR.sub("", re.sub(own_names, "", self.words or ""))


def start_failures(capture: Capture) -> list[StartFailure]:
    """At most one for each container, and one for a sandbox."""
    pods, index = {each.uid: each for each in capture[RUNTIME_PODS].value or ()}, PodIndex(capture)
    found = {(each.pod, each.container): each for pod in pods.values() for each in _told_by_runtime(pod, index)}
    # A static pod has another UID in the API server.
    uids = {f"{each.namespace}/{each.name}": index.listed_holder(each, "").pod_uid for each in index.listed}
    for item in api_objects(capture).of(ApiKind.PODS) or ():
        if at(item, "spec.nodeName") != capture.paths.node_name or has_ended(item):
            continue
        if at(item, "metadata.deletionTimestamp"):
            found = {key: each for key, each in found.items() if each.pod_uid != at(item, "metadata.uid")}
            continue
        uid = uids.get(label_of(item)) or at(item, "metadata.uid", "")
        for each in _told_by_api(capture, item, uid, pods.get(uid)):
            if (known := found.get((each.pod, each.container))) is None or known.words is None:
                found[each.pod, each.container] = each
    # A job's name can look like a plugin's, and no plugin holds a device.
    holding = pods_with_grants(capture) if found else set()
    own = [each._replace(serves=None) if each.pod_uid in holding else each for each in found.values()]
    return [*own, *_never_made(capture)]


def _never_made(capture: Capture) -> Iterator[StartFailure]:
    """The pods that the API server refuses to a DaemonSet, as Pod Security and quotas do."""
    api, node, listed = api_objects(capture), capture.node_object, capture[POD_RESOURCES].value
    if node is None or listed is None:
        return
    refusals = [each for each in api.of(ApiKind.EVENTS) or () if each.get("reason") == _NOT_MADE]
    here = [f"{each.namespace}/{each.name}" for each in listed]
    for daemon_set in api.of(ApiKind.DAEMONSETS) or ():
        own = [each for each in refusals if at(each, "involvedObject.uid") == at(daemon_set, "metadata.uid")]
        start = f"{label_of(daemon_set)}-"
        if own and not any(each.startswith(start) for each in here) and not why_it_skips(daemon_set, node):
            words = max(own, key=lambda each: each.get("lastTimestamp", "")).get("message", "")
            serves = vendor_served_by(f"{name_of(daemon_set)}-") or GENERIC.name
            yield StartFailure("", f"{start}*", None, words, serves)


def _told_by_runtime(pod: RuntimePod, index: PodIndex) -> Iterator[StartFailure]:
    for container in pod.containers:
        end = container.failure
        if container.refusals >= _FEWEST_REFUSALS:
            yield StartFailure(pod.uid, pod.label, container.name, None, pod.serves)
        elif end and end.start_error is not None:
            is_over = not pod.is_ready or index.identify(pod.uid).active is False
            failure = _failure(pod.uid, pod.label, container.name, end.start_error, pod.serves)
            yield failure._replace(ended=end.finished if is_over else None)


def _told_by_api(capture: Capture, item: ApiObject, uid: str, pod: RuntimePod | None) -> Iterator[StartFailure]:
    label, serves = label_of(item), vendor_served_by(name_of(item))
    statuses = (*at(item, "status.initContainerStatuses", ()), *at(item, "status.containerStatuses", ()))
    for status in statuses:
        name, reason = status.get("name", ""), at(status, "state.waiting.reason")
        own = pod.container(name) if pod else None
        # The API server is some seconds behind.
        if reason in (*_REFUSED, *_PODS_OWN) and not (own and own.is_running):
            failure = _failure(uid, label, name, at(status, "state.waiting.message") or reason, serves)
            yield failure._replace(is_pods_own=True) if reason in _PODS_OWN else failure
    if capture[RUNTIME_PODS].value is None:
        has_sandbox = any(not each.get("state", {}).get("waiting") for each in statuses)
    else:
        has_sandbox = pod is not None and pod.is_ready
    waits = any(at(each, "state.waiting.reason") in ("ContainerCreating", "PodInitializing") for each in statuses)
    events = [
        each
        for each in api_objects(capture).of(ApiKind.EVENTS) or ()
        if at(each, "involvedObject.uid") == at(item, "metadata.uid")
        and each.get("reason") in (_NO_SANDBOX, _NO_VOLUME)
    ]
    if events and waits and not has_sandbox:
        last = max(events, key=lambda each: each.get("lastTimestamp", ""))
        failure = _failure(uid, label, None, last.get("message", ""), serves)
        yield failure._replace(is_pods_own=True) if last.get("reason") == _NO_VOLUME else failure


def _failure(uid: str, label: str, container: str | None, words: str, serves: str | None) -> StartFailure:
    known = known_error(words)
    return StartFailure(uid, label, container, words, serves, known is not None and known.is_pods_own)
