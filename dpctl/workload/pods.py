"""Makes pods of a manifest or of --request, and keeps account of what in the manifest could not be read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from dpctl.errors import InvalidRequest, Unreadable
from dpctl.model.claim_spec import DeviceClass, PodClaim
from dpctl.model.podspec import ContainerSpec, ManifestNote, PodSpec, Role, is_extended
from dpctl.model.quantity import parse_quantity
from dpctl.workload.amounts import amount_problem
from dpctl.workload.blocks import with_blocks
from dpctl.workload.claims import ClaimIndex, claim_spec, device_classes, is_claim
from dpctl.workload.cursor import Cursor
from dpctl.workload.job_kinds import job_kind
from dpctl.workload.kinds import kind_of
from dpctl.workload.misreadings import misreadings_in
from dpctl.workload.paste import load_documents
from dpctl.workload.pod_template import node_choice, with_template
from dpctl.workload.scheduling import labels_at
from dpctl.workload.strays import strays_in
from dpctl.workload.templates import PodPlace, objects_in, places_in

_USED_BY_PODS = ("PersistentVolumeClaim", "RuntimeClass", "PriorityClass")


@dataclass
class _Found:
    # These two are of all the files.
    claims: ClaimIndex
    classes: tuple[DeviceClass, ...]
    pods: list[PodSpec] = field(default_factory=list)
    notes: list[ManifestNote] = field(default_factory=list)
    # By the place that could not be read.
    errors: dict[str, Unreadable] = field(default_factory=dict)
    # With their objects: the places that have no pod template, and ask for no device.
    deviceless: list[tuple[Cursor, PodPlace]] = field(default_factory=list)


def read_pods(data: bytes, name: str = "the manifest") -> list[PodSpec]:
    """At least one, or a DpctlError. The first pod's `unjudged` has what could not be read. `name` is for messages."""
    return read_manifests([(data, name)])


def read_manifests(files: Sequence[tuple[bytes, str]], *, lone_claims: bool = False) -> list[PodSpec]:
    """`read_pods` for files that are applied together, so that one may have the claims of another's pods.

    With `lone_claims`, a claim or a template that no pod uses is taken as a pod that has only that claim.
    """
    contents = [
        [each for document in load_documents(data, name) for each in objects_in(Cursor(document, name))]
        for data, name in files
    ]
    for (_, name), objects in zip(files, contents, strict=True):
        if any(kind_of(each) == "Snapshot" and each.has("captured") for each in objects):
            raise Unreadable(f"{name} is a snapshot of a node, and no pod", "Give it with --from.")
    everything = [owner for objects in contents for owner in objects]
    claims, classes = ClaimIndex(everything), device_classes(everything)
    results = [_Found(claims, classes) for _ in files]
    for objects, found in zip(contents, results, strict=True):
        for owner in objects:
            _read_object(owner, found)
    pods = []
    for (_, name), objects, found in zip(files, contents, results, strict=True):
        if lone_claims:
            _read_lone_claims(objects, found)
        _settle_deviceless(found)
        serves_others = any(map(is_claim, objects)) or bool(device_classes(objects))
        if found.pods or found.errors or not serves_others:
            pods += _pods_of_file(found, objects, name)
    pods = pods or _pods_of_file(results[0], contents[0], files[0][1])
    defined = frozenset(
        (kind_of(each), each["metadata"]["name"].text()) for each in everything if kind_of(each) in _USED_BY_PODS
    )
    return [replace(pod, scheduling=pod.scheduling._replace(defined=defined)) for pod in pods]


def pods_of_object(owner: Cursor) -> list[PodSpec]:
    """For an object of the API server, where what cannot be read is left out."""
    found = _Found(ClaimIndex([]), ())
    _read_object(owner, found)
    return found.pods


def _pods_of_file(found: _Found, objects: Sequence[Cursor], name: str) -> list[PodSpec]:
    if found.pods:
        first, *others = found.pods
        first = replace(
            first,
            unjudged=tuple(found.errors),
            unjudged_errors=tuple(found.errors.values()),
            notes=(*first.notes, *found.notes),
        )
        return [first, *others]
    if found.errors:
        raise next(iter(found.errors.values()))
    kinds = list(dict.fromkeys(kind_of(each)[:40] for each in objects if kind_of(each)))
    only = f", only {', '.join(kinds[:5])}" if kinds else ""
    advice = "Check its indentation." if "Pod" in kinds else "Give a Pod, or an object with a pod template."
    raise Unreadable(f"{name} holds no pod with containers{only}", advice)


def pod_from_requests(requests: Sequence[str]) -> PodSpec:
    """One container with each NAME=QUANTITY as both its request and its limit."""
    amounts: dict[str, Fraction] = {}
    for request in (part.strip() for each in requests for part in each.split(",")):
        name, equals, text = (part.strip() for part in request.partition("="))
        try:
            if not (name and equals):
                raise ValueError("it should be NAME=QUANTITY")
            if name in amounts:
                raise ValueError(f"{name} is given twice")
            amounts[name] = Fraction(math.ceil(parse_quantity(text) * 1000), 1000)
            if problem := amount_problem(name, amounts[name]):
                raise ValueError(f"{name} {problem}")
        except ValueError as error:
            example = "For example: --request nvidia.com/gpu=2 --request cpu=8 --request memory=16Gi."
            raise InvalidRequest(f"--request {request[:80]}: {error}", example) from None
    return PodSpec("request", (ContainerSpec("main", Role.APP, amounts, amounts),), kind=None)


def _read_object(owner: Cursor, found: _Found) -> None:
    places = []
    for place in places_in(owner):
        if place.is_template or any(block.asks_for_devices for block in place.blocks):
            places.append(place)
        elif kind_of(owner):
            found.deviceless.append((owner, place))
    pods = []
    for place in places:
        try:
            pods.append(_with_dra_objects(_pod(owner, place, with_steps=len(places) > 1), found))
        except Unreadable as error:
            found.errors[place.where] = error
    found.pods += pods
    found.notes += misreadings_in(owner, is_judged=bool(places))
    read = {at.path for place in places for at in place.parts_read}
    has_devices = any(is_extended(name) for pod in pods for name in pod.resource_names)
    for at, stray in strays_in(owner, read, has_devices=has_devices):
        found.errors.setdefault(at.where, stray)


def _with_dra_objects(pod: PodSpec, found: _Found) -> PodSpec:
    claims = tuple(found.claims.completed(claim, pod.namespace) for claim in pod.claims)
    return replace(pod, claims=claims, device_classes=found.classes)


def _read_lone_claims(objects: Sequence[Cursor], found: _Found) -> None:
    for owner in objects:
        if not is_claim(owner) or found.claims.is_used(owner):
            continue
        kind, metadata = kind_of(owner), owner["metadata"]
        try:
            claim = PodClaim(kind, metadata["name"].text() or "claim", claim_spec(owner, kind))
            pod = PodSpec(claim.name, (ContainerSpec("main"),), metadata["namespace"].text() or None, kind)
        except Unreadable as error:
            found.errors[owner["spec"].where] = error
        else:
            found.pods.append(replace(pod, claims=(claim,), device_classes=found.classes))


def _settle_deviceless(found: _Found) -> None:
    """They are judged only if the file has nothing else, so that a guess at them never fails its other pods."""
    has_more = bool(found.pods or found.errors)
    for owner, place in found.deviceless:
        where = place.where
        if has_more:
            message = f"{where} is in no pod template and names no device, so it is passed over"
            found.notes.append(ManifestNote("passed-over", where, message, is_warning=False))
            continue
        try:
            found.pods.append(_pod(owner, place, with_steps=len(found.deviceless) > 1))
        except Unreadable as error:
            found.errors[where] = error


def _pod(owner: Cursor, place: PodPlace, *, with_steps: bool) -> PodSpec:
    metadata, kind = owner["metadata"], owner["kind"].text()
    name = metadata["name"].text() or f"{metadata['generateName'].text() or 'pod-'}*"
    if not kind and not place.is_template:  # a chart's values have no name
        kind, name = "Values", "/".join(place.steps) or "resources"
    elif with_steps:
        name = "/".join([name, *place.steps])
    kind = kind or "Pod"
    uid = metadata["uid"].text() if kind == "Pod" else None
    pod = PodSpec(name, (), metadata["namespace"].text() or None, kind, uid or None, place.replicas)
    if place.is_template:
        pod = with_template(pod, place.at, _labels(owner, place))
        if owner["spec"].has("volumeClaimTemplates"):
            pod = replace(pod, scheduling=pod.scheduling._replace(makes_volumes=True))
    elif place.scheduling is not None:
        pod = replace(pod, choice=node_choice(place.scheduling))
    return with_blocks(pod, place.blocks) if place.blocks else pod


def _labels(owner: Cursor, place: PodPlace) -> dict[str, str]:
    """With those that its controller adds."""
    own = labels_at(place.metadata["labels"]) if place.metadata and place.metadata.has("labels") else {}
    kind = job_kind(kind_of(owner), owner["apiVersion"].text())
    return (kind.labels_for(owner["metadata"]["name"].text()) if kind else {}) | own
