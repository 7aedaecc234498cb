"""The API server's objects that bear on one node."""

from collections.abc import Callable, Mapping
from dataclasses import field
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from dpctl.model.frozen import frozen

# As `text.api_objects.trimmed` leaves it: in the shape of v1, with only known fields, each of its right type or absent.
ApiObject: TypeAlias = Mapping[str, Any]
# The reason of the event that the kubelet makes for a claim that it could not prepare.
FAILED_PREPARE = "FailedPrepareDynamicResources"
# How a Node's Ready condition begins if that is its only complaint. Several stand in brackets.
NO_POD_NETWORK = "container runtime network not ready"
CANNOT_LIST = "cannot list"
# The annotations that dpctl uses.
NETWORKS, POD_GROUP = "k8s.v1.cni.cncf.io/network-status", "scheduling.k8s.io/group-name"
BOUND = "pv.kubernetes.io/bind-completed"

_T = TypeVar("_T")


class ApiKind(StrEnum):
    """As kubectl names them."""

    NODES = "nodes"
    PODS = "pods"
    DAEMONSETS = "daemonsets"
    # The warnings about those pods, and about plugins' DaemonSets.
    EVENTS = "events"
    SLICES = "resourceslices"
    CLAIMS = "resourceclaims"
    TEMPLATES = "resourceclaimtemplates"
    CLASSES = "deviceclasses"
    TAINT_RULES = "devicetaintrules"
    # These only decide where a pod can go, and no snapshot has them.
    NAMESPACES = "namespaces"
    VOLUME_CLAIMS = "persistentvolumeclaims"
    VOLUMES = "persistentvolumes"
    STORAGE_CLASSES = "storageclasses"
    CSI_NODES = "csinodes"
    RUNTIME_CLASSES = "runtimeclasses"
    PRIORITY_CLASSES = "priorityclasses"

    @property
    def in_full(self) -> str:
        """With its group, where another API could have a kind of that name."""
        return f"{self}.resource.k8s.io" if self.startswith(("resource", "device")) else self.value


class ApiRequest(NamedTuple):
    kinds: frozenset[ApiKind]
    # Pods and claims of these names are wanted wherever they are, and not only on the node.
    names: frozenset[str] = frozenset()


@frozen
class ApiObjects:
    """A kind that is in neither mapping was not asked for."""

    objects: Mapping[str, tuple[ApiObject, ...]] = field(default_factory=dict)
    # Why a kind could not be had.
    missing: Mapping[str, str] = field(default_factory=dict)

    def of(self, kind: ApiKind) -> tuple[ApiObject, ...] | None:
        return self.objects.get(kind)

    @property
    def failures(self) -> list[str]:
        """Those of the reasons that are not the cluster's lack of a kind, nor a snapshot's."""
        return [why for why in self.missing.values() if why.startswith(CANNOT_LIST)]

    def why_not(self, *kinds: ApiKind) -> str | None:
        """None if it has them all."""
        absent = (kind for kind in kinds if kind not in self.objects)
        return next((self.missing.get(kind, "only --api or --node asks the API server") for kind in absent), None)


@frozen
class WholeCluster:
    """All objects of some kinds. Every node is given this very value, so what one works out serves the others."""

    api: ApiObjects = field(default_factory=ApiObjects)
    worked_out: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)

    def once(self, key: object, work: Callable[[], _T]) -> _T:
        if key not in self.worked_out:
            self.worked_out[key] = work()
        result: _T = self.worked_out[key]
        return result


class ApiServer(Protocol):
    async def objects_for(self, node: str, request: ApiRequest) -> ApiObjects: ...

    async def whole(self, kinds: frozenset[ApiKind]) -> WholeCluster: ...


def name_of(item: ApiObject) -> str:
    return str(item.get("metadata", {}).get("name", ""))


def label_of(item: ApiObject) -> str:
    """NAMESPACE/NAME."""
    return f"{item.get('metadata', {}).get('namespace', '')}/{name_of(item)}"


def at(item: ApiObject, path: str, default: Any = None) -> Any:
    """The value at a path such as "status.allocation"."""
    value: Any = item
    for key in path.split("."):
        if (value := value.get(key)) is None:
            return default
    return value


def claim_names(pod: ApiObject) -> dict[str, str | None]:
    """By its name in the pod, the name of each claim. None for one that has yet to be made from its template."""
    made = {each.get("name"): each.get("resourceClaimName") for each in at(pod, "status.resourceClaimStatuses", ())}
    names = {
        each.get("name", ""): each.get("resourceClaimName") or made.get(each.get("name"))
        for each in at(pod, "spec.resourceClaims", ())
    }
    if extended := at(pod, "status.extendedResourceClaimStatus.resourceClaimName"):
        names[extended] = extended
    return names


def has_ended(pod: ApiObject) -> bool:
    return at(pod, "status.phase") in ("Succeeded", "Failed")


def claims_of(pod: ApiObject, api: ApiObjects) -> list[ApiObject]:
    labels = {f"{at(pod, 'metadata.namespace')}/{name}" for name in claim_names(pod).values()}
    if not labels:
        return []
    return [each for each in api.of(ApiKind.CLAIMS) or () if label_of(each) in labels]


def results_of(claim: ApiObject) -> list[ApiObject]:
    """One for each device that it was allocated."""
    return list(at(claim, "status.allocation.devices.results", ()))


def seconds_between(timestamp: str | None, now: float) -> float | None:
    try:
        return now - datetime.fromisoformat(timestamp or "").timestamp() if now else None
    except ValueError:
        return None


def ready_condition(node: ApiObject) -> ApiObject:
    return next((each for each in at(node, "status.conditions", ()) if each.get("type") == "Ready"), {})
