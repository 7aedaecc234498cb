"""Finds the places in an object of any kind from which pods are made."""

import re
from collections.abc import Iterator
from dataclasses import replace

from dpctl.model.frozen import frozen
from dpctl.text.tree import Map
from dpctl.workload.blocks import Block, blocks_beside_containers, blocks_of_pod, is_resources_block, is_switched_off
from dpctl.workload.cursor import Cursor
from dpctl.workload.job_kinds import copies_below
from dpctl.workload.kinds import is_built_in_workload, is_no_workload, kind_of

# These hold copies, schemas or patterns of pods, which nobody would run.
NOT_TEMPLATES = ("metadata", "status", "openAPIV3Schema", "rules")
_TEMPLATE_PARTS = ("containers", "initContainers", "resources", "overhead", "volumes")
_SCHEDULING_KEYS = ("nodeSelector", "affinity", "tolerations")
# Path steps that every template has, and so do not tell one from another.
_COMMON_STEPS = re.compile(r"spec|(?:pod|job)?template(?:spec)?|podspec|.*replicaspecs|domain", re.IGNORECASE)


@frozen
class PodPlace:
    at: Cursor
    # The keys and names that lead to it, as far as they tell it from others in the object.
    steps: tuple[str, ...] = ()
    replicas: int = 1
    # Whether it has a pod's list of containers.
    is_template: bool = False
    # What it asks for outside such a list.
    blocks: tuple[Block, ...] = ()
    # The nearest node selector, affinity and tolerations at or above it.
    scheduling: Cursor | None = None
    # What stands beside it under that key, as a template's labels do.
    metadata: Cursor | None = None

    @property
    def where(self) -> str:
        return self.at.where if self.is_template else self.blocks[0].where

    @property
    def parts_read(self) -> list[Cursor]:
        parts = [part for block in self.blocks for part in block.parts]
        if self.is_template:
            parts += [self.at[key] for key in _TEMPLATE_PARTS]
        return parts


def objects_in(document: Cursor) -> Iterator[Cursor]:
    if isinstance(document.value, list):
        yield from (each for item in document for each in objects_in(item))
    elif isinstance(document.value, Map):
        if kind_of(document).endswith("List") and isinstance(document.value.get("items"), list):
            yield from objects_in(document["items"])
        else:
            yield document


def places_in(owner: Cursor) -> Iterator[PodPlace]:
    if kind_of(owner) == "Pod" and owner["spec"].has("containers"):
        yield PodPlace(owner["spec"], is_template=True, metadata=owner["metadata"])
    else:
        yield from _search(PodPlace(owner), set(), with_blocks=_may_have_blocks(owner))


def _may_have_blocks(owner: Cursor) -> bool:
    return not is_no_workload(owner) and not is_built_in_workload(owner)


def _search(place: PodPlace, read: set[str], *, with_blocks: bool) -> Iterator[PodPlace]:
    """The places at and below this one. `read` gathers the paths of their parts, so that none is used twice."""
    at = place.at
    if at.path in read:
        return
    if isinstance(at.value, list):
        for index, item in enumerate(at):
            steps = (*place.steps[:-1], _name_of(item) or str(index))
            yield from _search(replace(place, at=item, steps=steps), read, with_blocks=with_blocks)
    elif isinstance(at.value, Map):
        if at.has("kind") and at.has("apiVersion"):  # an object inside another, as in OpenShift's Template
            with_blocks = _may_have_blocks(at)
        with_blocks = with_blocks and not is_switched_off(at)
        place = replace(place, scheduling=_scheduling(at, place.scheduling))
        if found := _pod_at(place, read, with_blocks=with_blocks):
            read.update(part.path for part in found.parts_read)
            yield found
        for key, child in at.children():
            if key in NOT_TEMPLATES or not isinstance(child.value, Map | list) or child.path in read:
                continue
            steps = place.steps if _COMMON_STEPS.fullmatch(key) else (*place.steps, key)
            below = replace(
                place,
                at=child,
                steps=steps,
                replicas=place.replicas * copies_below(at.value, key),
                metadata=at["metadata"],
            )
            if with_blocks and is_resources_block(key, child):  # such as resourcesPerNode or workerResources
                yield replace(below, blocks=(Block("main", resources=child),))
            else:
                yield from _search(below, read, with_blocks=with_blocks)


def _pod_at(place: PodPlace, read: set[str], *, with_blocks: bool) -> PodPlace | None:
    if _has_containers(place.at):
        blocks = blocks_beside_containers(place.at) if with_blocks else []
        return replace(place, is_template=True, blocks=tuple(blocks))
    if not with_blocks:
        return None
    blocks = [block for block in blocks_of_pod(place.at) if block.parts[0].path not in read]
    return replace(place, blocks=tuple(blocks)) if blocks else None


def _has_containers(at: Cursor) -> bool:
    """One without its dash counts too, so that it is refused rather than passed over."""
    containers = at["containers"].value
    listed = containers if isinstance(containers, list) else [containers]
    return any(isinstance(each, Map) and each.keys() & {"image", "resources"} for each in listed)


def _name_of(item: Cursor) -> str | None:
    names = (item[key].value for key in ("name", "groupName") if item.has(key))
    return next((name for name in names if isinstance(name, str)), None)


def _scheduling(at: Cursor, above: Cursor | None) -> Cursor | None:
    if not any(at.has(key) for key in _SCHEDULING_KEYS):
        return above
    merged = Map()
    for key in _SCHEDULING_KEYS:
        if at.has(key):
            merged[key] = at[key].value
        elif above is not None:
            merged[key] = above[key].value
    return replace(at, value=merged)
