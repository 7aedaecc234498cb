"""Whether a pod's volumes let it go to a node."""

from collections.abc import Iterator

from dpctl.admission.claims.supply import selects_node
from dpctl.admission.claims.undecided import Undecided
from dpctl.model.api import BOUND, ApiKind, ApiObject, WholeCluster, at, has_ended, label_of, name_of
from dpctl.model.cluster import NodeObject
from dpctl.model.fit import SchedulerRefusal
from dpctl.model.podspec import PodSpec
from dpctl.model.wording import some

FOR_VOLUMES = (ApiKind.VOLUME_CLAIMS, ApiKind.VOLUMES, ApiKind.STORAGE_CLASSES, ApiKind.CSI_NODES, ApiKind.PODS)
_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")
_Found = Iterator[SchedulerRefusal | Undecided]


def by_label(cluster: WholeCluster, kind: ApiKind) -> dict[str, ApiObject]:
    """By NAMESPACE/NAME, or NAME for a kind without namespaces."""
    return cluster.once(kind, lambda: {label_of(each).removeprefix("/"): each for each in cluster.api.of(kind) or ()})


def volume_obstacles(pod: PodSpec, node: NodeObject, cluster: WholeCluster) -> _Found:
    if pod.scheduling.makes_volumes:
        yield Undecided("a volume is made for the pod, and only its provisioner knows where it can make one")
    if pod.scheduling.volume_claims and (why := cluster.api.why_not(*FOR_VOLUMES)):
        yield Undecided(f"its volumes cannot be judged: {why}")
        return
    for name in pod.scheduling.volume_claims:
        label = f"{pod.namespace or 'default'}/{name}"
        if claim := by_label(cluster, ApiKind.VOLUME_CLAIMS).get(label):
            yield from _of_claim(claim, node, cluster)
        elif ("PersistentVolumeClaim", name) in pod.scheduling.defined:
            yield Undecided(f"the volume claim {label} has yet to be made, and bound")
        else:
            yield SchedulerRefusal(f'persistentvolumeclaim "{name}" not found', f"there is no volume claim {label}")


def is_for_one_node(pod: PodSpec, cluster: WholeCluster) -> bool:
    """Whether it has a volume that its copies on other nodes could not use."""
    claims = by_label(cluster, ApiKind.VOLUME_CLAIMS)
    own = (claims.get(f"{pod.namespace or 'default'}/{name}", {}) for name in pod.scheduling.volume_claims)
    return any(map(_is_exclusive, filter(None, own)))


def _is_exclusive(claim: ApiObject) -> bool:
    return all(mode.startswith("ReadWriteOnce") for mode in at(claim, "spec.accessModes", ()))


def _of_claim(claim: ApiObject, node: NodeObject, cluster: WholeCluster) -> _Found:
    name, label, volume_name = name_of(claim), label_of(claim), at(claim, "spec.volumeName")
    if at(claim, "metadata.deletionTimestamp"):
        yield SchedulerRefusal(
            f'persistentvolumeclaim "{name}" is being deleted', f"the volume claim {label} is being deleted"
        )
    elif not (volume_name and BOUND in at(claim, "metadata.annotations", {})):
        storage = by_label(cluster, ApiKind.STORAGE_CLASSES).get(at(claim, "spec.storageClassName", ""), {})
        if storage.get("volumeBindingMode") == "WaitForFirstConsumer" and not volume_name:
            yield Undecided(
                f"the volume of {label} is made once the pod has a node, and only its provisioner knows where it can be"
            )
        else:
            yield SchedulerRefusal(
                "pod has unbound immediate PersistentVolumeClaims", f"the volume claim {label} is not bound"
            )
    elif (volume := by_label(cluster, ApiKind.VOLUMES).get(volume_name)) is None:
        yield SchedulerRefusal(f'persistentvolume "{volume_name}" not found', f"the volume of {label} is gone")
    else:
        yield from _of_volume(claim, volume, node, cluster)


def _of_volume(claim: ApiObject, volume: ApiObject, node: NodeObject, cluster: WholeCluster) -> _Found:
    label, required = label_of(claim), at(volume, "spec.nodeAffinity.required")
    zones = {key: value.split("__") for key, value in at(volume, "metadata.labels", {}).items() if key in _ZONE_LABELS}
    is_in_a_zone = any(key in node.labels for key in _ZONE_LABELS)
    users = _users(cluster).get(label, [])
    elsewhere = [label_of(each) for each in users if at(each, "spec.nodeName") != node.name]
    if required and not selects_node(required, node):
        message = "node(s) didn't match PersistentVolume's node affinity"
        yield SchedulerRefusal(message, f"the volume of {label} is out of this node's reach")
    elif is_in_a_zone and any(node.labels.get(key) not in values for key, values in zones.items()):
        yield SchedulerRefusal("node(s) had no available volume zone", f"the volume of {label} is in another zone")
    elif users and "ReadWriteOncePod" in at(claim, "spec.accessModes", ()):
        message = "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use"
        yield SchedulerRefusal(message, f"{label} is for one pod at a time, and {label_of(users[0])} has it")
    elif driver := at(volume, "spec.csi.driver"):
        if elsewhere and _is_exclusive(claim):
            yield Undecided(f"{label} is for one node at a time, and {some(elsewhere)} has it on another")
        drivers = at(by_label(cluster, ApiKind.CSI_NODES).get(node.name, {}), "spec.drivers", ())
        most = next((at(each, "allocatable.count") for each in drivers if each.get("name") == driver), None)
        if most is not None and len(_claims_by_node(cluster).get(node.name, set()) | {label}) > most:
            yield Undecided(f"the node may have all the {most} volumes of {driver} that it can attach")


def _users(cluster: WholeCluster) -> dict[str, list[ApiObject]]:
    """By claim, the pods that have a node."""

    def find() -> dict[str, list[ApiObject]]:
        users: dict[str, list[ApiObject]] = {}
        for pod in cluster.api.of(ApiKind.PODS) or ():
            names = (at(each, "persistentVolumeClaim.claimName") for each in at(pod, "spec.volumes", ()))
            if at(pod, "spec.nodeName") and not has_ended(pod):
                for name in filter(None, names):
                    users.setdefault(f"{at(pod, 'metadata.namespace')}/{name}", []).append(pod)
        return users

    return cluster.once("users of volumes", find)


def _claims_by_node(cluster: WholeCluster) -> dict[str, set[str]]:
    def find() -> dict[str, set[str]]:
        claims: dict[str, set[str]] = {}
        for label, pods in _users(cluster).items():
            for pod in pods:
                claims.setdefault(at(pod, "spec.nodeName"), set()).add(label)
        return claims

    return cluster.once("volumes of nodes", find)
