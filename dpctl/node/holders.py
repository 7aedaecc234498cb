"""Who holds what. The kubelet's list has names but no UIDs or init containers; the checkpoint has the reverse."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from dpctl.capture import Capture
from dpctl.checkpoint.devices import DeviceEntry
from dpctl.model.api import ApiKind, at, has_ended, name_of
from dpctl.model.devices import Holder, Numa
from dpctl.model.frozen import frozen
from dpctl.model.node import PodIdentity
from dpctl.model.pods import Pod
from dpctl.subjects.api.sources import api_objects
from dpctl.subjects.kubelet.sources import (
    CHECKPOINT,
    KUBELET_VERSION,
    POD_FOLDERS,
    POD_LOGS,
    POD_RESOURCES,
    checkpoint_entries,
    claim_entries,
    kubelet_status,
)
from dpctl.subjects.plugins.sources import SOCKETS

_PodName = tuple[str, str]


@frozen
class Holding:
    resource: str
    device_id: str
    numa: Numa
    holder: Holder


class PodIndex:
    """Pairs the pods that the kubelet lists with the UIDs in its files.

    `rejected` is a pod that the kubelet lists with devices although it did not admit it. It is in no other answer.
    """

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._logs = capture[POD_LOGS].value or {}
        self._listed = {(pod.namespace, pod.name): pod for pod in capture[POD_RESOURCES].value or ()}
        self._api_pods = {at(pod, "metadata.uid"): pod for pod in api_objects(capture).of(ApiKind.PODS) or ()}
        self._entries: dict[str, list[DeviceEntry]] = defaultdict(list)
        for entry in checkpoint_entries(capture):
            self._entries[entry.pod_uid].append(entry)
        # A static pod's name ends in the node's.
        self._has_api_pods = any(not name.endswith(f"-{capture.paths.node_name}") for _, name in self._listed)
        # By whether it has a folder and by its containers with devices, whether a listed pod may be a nameless one.
        self._may_be_hidden: dict[tuple[bool, frozenset[str]], bool] = {}
        self._names = self._match_by_devices()
        self._names |= self._match_by_claims()
        self._names |= self._match_by_logs()
        self._uids = {name: uid for uid, name in self._names.items()}
        # Before 1.34 the kubelet goes on listing a pod that has finished.
        for uid, pod in self._api_pods.items():
            if has_ended(pod) and (finished := self._pod(uid)):
                self._forget(finished)
        self.rejected = self._find_rejected()
        if self.rejected:
            self._forget(self.rejected)

    @property
    def listed(self) -> Iterable[Pod]:
        return self._listed.values()

    @property
    def checkpoint_uids(self) -> Iterable[str]:
        return self._entries.keys()

    def identify(self, uid: str) -> PodIdentity:
        logged = self._logs.get(uid)
        namespace, name = self._names.get(uid) or ((logged.namespace, logged.name) if logged else (None, None))
        if name is None and (pod := self._api_pods.get(uid)):
            namespace, name = at(pod, "metadata.namespace"), name_of(pod)
        return PodIdentity(namespace, name, self._is_active(uid))

    def whole_pod(self, uid: str) -> Holder:
        """For a claim, where nothing tells which container uses it."""
        identity = self.identify(uid)
        return Holder(identity.namespace, identity.name, uid, "", None)

    def holder(self, uid: str, container: str) -> Holder:
        identity, pod = self.identify(uid), self._pod(uid)
        init = all(c.name != container for c in pod.containers) if pod else None
        return Holder(identity.namespace, identity.name, uid, container, init)

    def listed_holder(self, pod: Pod, container: str) -> Holder:
        return Holder(pod.namespace, pod.name, self._uids.get((pod.namespace, pod.name)), container)

    def holdings(self) -> list[Holding]:
        found = [
            Holding(device.resource, device.id, device.numa, self.listed_holder(pod, container.name))
            for pod in self._listed.values()
            for container in pod.containers
            for device in container.devices
        ]
        for uid, entries in self._entries.items():
            if self._is_active(uid) is False:
                continue
            for entry in entries:
                holder = self.holder(uid, entry.container)
                if holder.init is not False:
                    found += [Holding(entry.resource, *device, holder) for device in entry.devices.items()]
        return found

    def awaiting_api_server(self, uid: str) -> bool:
        """A restarted kubelet that cannot reach the API server lists none of its pods, yet they run on."""
        modified = (self._capture[POD_FOLDERS].value or {}).get(uid)
        predates_kubelet = modified is not None and modified < (kubelet_status(self._capture).started or 0)
        is_static = "-" not in uid
        answered = self._capture[POD_RESOURCES].value is not None
        return answered and predates_kubelet and not is_static and not self._has_api_pods

    def _find_rejected(self) -> Pod | None:
        """The pod that was rejected for a container's second resource, and is still listed with the first.

        The kubelet saves a container's devices once it has them all, so such a pod is in none of its files.
        The next admission frees the devices. Several such pods therefore mean that the files are at fault.
        """
        if not _files_can_show_rejection(self._capture) or self._has_unexplained_folder():
            return None
        unsaved = [pod for pod in self._listed.values() if _shows_devices(pod) and not self._is_in_files(pod)]
        return unsaved[0] if len(unsaved) == 1 else None

    def _is_in_files(self, pod: Pod) -> bool:
        uid = self._uids.get((pod.namespace, pod.name))
        if uid is None:
            return False
        folders = self._capture[POD_FOLDERS].value
        if not folders:
            return True
        # Logs that have outlived their pod's folder are those of an earlier pod with the same name.
        return uid in folders or uid not in self._logs

    def _has_unexplained_folder(self) -> bool:
        """Whether a pod that nothing names has started since the checkpoint was written."""
        written = kubelet_status(self._capture).checkpoint_written or 0
        folders = self._capture[POD_FOLDERS].value or {}
        return any(
            modified >= written and uid not in self._names and uid not in self._logs
            for uid, modified in folders.items()
        )

    def _forget(self, pod: Pod) -> None:
        name = (pod.namespace, pod.name)
        del self._listed[name]
        if name in self._uids:
            del self._names[self._uids.pop(name)]

    def _pod(self, uid: str) -> Pod | None:
        return self._listed[self._names[uid]] if uid in self._names else None

    def _is_active(self, uid: str) -> bool | None:
        if uid in self._api_pods and has_ended(self._api_pods[uid]):
            return False
        folders = self._capture[POD_FOLDERS].value
        has_folder = None if folders is None else uid in folders
        if self._capture[POD_RESOURCES].value is None:
            return False if has_folder is False else None
        if pod := self._pod(uid):
            return not self._was_released(uid, pod)
        if self.awaiting_api_server(uid):
            return None
        if uid in self._logs or has_folder is False:
            return False
        # Nothing names it. It may be a listed pod that has yet to start, and whose devices the list hides.
        # With a folder of its own, it may also have taken the name of a predecessor whose logs linger.
        if uid not in self._entries:
            return None if self._unpaired else False
        question = bool(has_folder), frozenset(entry.container for entry in self._entries[uid] if entry.devices)
        if question not in self._may_be_hidden:
            candidates = self._without_devices if has_folder else self._unpaired_without_devices
            self._may_be_hidden[question] = any(map(question[1].isdisjoint, candidates))
        return None if self._may_be_hidden[question] else False

    @cached_property
    def _unpaired(self) -> list[Pod]:
        """The listed pods whose UID nothing tells."""
        return [pod for name, pod in self._listed.items() if name not in self._uids]

    @cached_property
    def _without_devices(self) -> set[frozenset[str]]:
        return _containers_of_pods_without_devices(self._listed.values())

    @cached_property
    def _unpaired_without_devices(self) -> set[frozenset[str]]:
        return _containers_of_pods_without_devices(self._unpaired)

    def _was_released(self, uid: str, pod: Pod) -> bool:
        """Before 1.34 a finished pod stays in the list, but without the devices that the checkpoint still shows."""
        listed = {container.name for container in pod.containers}
        saved = any(entry.container in listed and entry.devices for entry in self._entries.get(uid, ()))
        return saved and not _shows_devices(pod)

    def _match_by_devices(self) -> dict[str, _PodName]:
        """The kubelet drops a departed pod's entries before it gives the same device to another."""
        owners = {
            (container.name, device.resource, device.id): name
            for name, pod in self._listed.items()
            for container in pod.containers
            for device in container.devices
        }
        candidates: dict[_PodName, list[str]] = defaultdict(list)
        for uid, entries in self._entries.items():
            logged = self._logs.get(uid)
            for name in {owners.get((e.container, e.resource, i)) for e in entries for i in e.devices}:
                if name and (logged is None or (logged.namespace, logged.name) == name):
                    candidates[name].append(uid)
        return self._newest(candidates)

    def _match_by_claims(self) -> dict[str, _PodName]:
        """A pod that waits for its claim has no logs yet. The API server knows it, and the list knows its claim."""
        users = defaultdict(set)
        for name, pod in self._listed.items():
            for claim in (claim for container in pod.containers for claim in container.claims):
                users[claim.namespace, claim.name].add(name)
        matched = {}
        for entry in claim_entries(self._capture):
            own = users[entry.claim.namespace, entry.claim.name]
            if len(own) == len(entry.pod_uids) == 1:
                matched[entry.pod_uids[0]] = next(iter(own))
        for uid, item in self._api_pods.items():
            if (name := (at(item, "metadata.namespace"), name_of(item))) in self._listed:
                matched[uid] = name
        folders = self._capture[POD_FOLDERS].value or {}
        return {uid: name for uid, name in matched.items() if uid in folders and uid not in self._logs}

    def _match_by_logs(self) -> dict[str, _PodName]:
        matched = set(self._names.values())
        candidates: dict[_PodName, list[str]] = defaultdict(list)
        for uid, logged in self._logs.items():
            if (name := (logged.namespace, logged.name)) in self._listed and name not in matched:
                candidates[name].append(uid)
        return self._newest(candidates)

    def _newest(self, candidates: Mapping[_PodName, list[str]]) -> dict[str, _PodName]:
        """A pod that was recreated under the same name leaves its predecessor's folders for a while."""
        folders = self._capture[POD_FOLDERS].value or {}

        def recency(uid: str) -> tuple[bool, float]:
            return uid in folders, self._logs[uid].modified if uid in self._logs else 0

        return {max(uids, key=recency): name for name, uids in candidates.items()}


def _files_can_show_rejection(capture: Capture) -> bool:
    """Whether a pod's absence from the kubelet's files means that it was rejected."""
    version, checkpoint = capture[KUBELET_VERSION].value, capture[CHECKPOINT].value
    if version and not version.before(1, 34):
        return False
    if checkpoint is None or checkpoint.checksum.valid is False:
        return False
    if capture[POD_LOGS].value is None or capture[POD_FOLDERS].value is None:
        return False
    # A pod looks the same while the kubelet waits for the plugin of its second resource.
    if any(plugin.stalls_admission for plugin in capture[SOCKETS].value or ()):
        return False
    resources = {*checkpoint.registered, *(entry.resource for entry in checkpoint.entries)}
    return len(resources) > 1


def _shows_devices(pod: Pod) -> bool:
    return any(container.devices for container in pod.containers)


def _containers_of_pods_without_devices(pods: Iterable[Pod]) -> set[frozenset[str]]:
    """The names of each one's containers. Pods of one workload have the same, so there are few."""
    return {frozenset(container.name for container in pod.containers) for pod in pods if not _shows_devices(pod)}
