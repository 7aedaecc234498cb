"""Diagnoses a node."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from dpctl.actions.capture import capture
from dpctl.actions.settle import Suspect, settle, suspects_in
from dpctl.capture import Capture
from dpctl.judge.catalogue import all_checks, all_sources, sources_for_diagnosis
from dpctl.judge.run import diagnose
from dpctl.model.findings import Diagnosis, Severity
from dpctl.model.node import NodeState
from dpctl.node.require import require_node
from dpctl.reading.source import Source
from dpctl.settings import DEFAULTS, Settings
from dpctl.subjects.api.for_diagnosis import for_diagnosis
from dpctl.subjects.api.sources import Asking
from dpctl.subjects.plugins.stream_policy import check_force


async def diagnose_node(
    settings: Settings = DEFAULTS,
    *,
    ignore: Collection[str] = (),
    streams: bool = True,
    expect: Mapping[str, int] | None = None,
) -> tuple[NodeState, Diagnosis]:
    """`ignore` holds codes, or CODE=SUBJECT for one finding. `streams` is as for `read_node`.

    `expect` gives, by resource, how many healthy devices the kubelet must count at least.
    """
    settings = replace(settings, ignore=(*settings.ignore, *ignore))
    _, result = await settled_diagnosis(settings, streams=streams, expect=expect)
    return result


async def settled_diagnosis(
    settings: Settings,
    *,
    streams: bool = True,
    expect: Mapping[str, int] | None = None,
    api: Asking = for_diagnosis,
    more: Collection[Source[Any]] = (),
) -> tuple[Capture, tuple[NodeState, Diagnosis]]:
    """`diagnose_node`, with the capture that its answer rests on."""
    check_force(settings, None)
    # What no check needs, such as the versions, costs nothing in a snapshot and serves to compare nodes.
    sources = (all_sources() if settings.snapshot else sources_for_diagnosis()).union(more)
    first = await capture(settings, sources, lists_of=[None] if streams else [], api=api, takes_a_log=True)
    return await settle(first, settings, sources, lambda seen: examine(seen, settings, expect))


def examine(
    seen: Capture, settings: Settings, expect: Mapping[str, int] | None = None
) -> tuple[tuple[NodeState, Diagnosis], list[Suspect]]:
    """One look's state and diagnosis, and those of its warnings and errors that may pass by themselves."""
    state, diagnosis = diagnose(seen, settings, expect)
    require_node(seen, state, settings)
    grave = (each for each in diagnosis.findings if each.severity is not Severity.INFO)
    faults = [(each.code, each.subject, all_checks()[each.code].must_last) for each in grave]
    return (state, diagnosis), suspects_in(seen, faults)
