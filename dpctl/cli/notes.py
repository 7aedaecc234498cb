"""The notes and warnings that go to stderr beside a result."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dpctl.model.devices import Health, Resource
from dpctl.model.findings import Finding, Severity
from dpctl.model.node import NodeState
from dpctl.model.wording import MOST_ALIKE, plural
from dpctl.render.output import note, warn


class Note(NamedTuple):
    text: str
    warning: bool = False
    # Shared by the notes that say the same of other subjects.
    kind: str = ""


def caveats_of(state: NodeState, resources: Iterable[Resource], *, with_usual: bool = True) -> list[Note]:
    caveats = [caveat for caveat in state.caveats_about(resources) if with_usual or not caveat.usual]
    return [Note(caveat.text, caveat.grave, caveat.code) for caveat in caveats]


def troubles_of(state: NodeState, resources: Sequence[Resource]) -> Iterator[Note]:
    """Where the counts, which are the kubelet's, are better than the truth."""
    if state.hardware.troubles:
        for resource in resources:
            if count := sum(
                each.health is Health.HEALTHY and bool(state.hardware.trouble(each)) for each in resource.devices
            ):
                text = (
                    f"{resource.label} counts {plural(count, 'device')} as healthy although the hardware is in trouble"
                )
                yield Note(f"{text}; see `dpctl doctor`.", warning=True, kind="trouble")
    for device in state.hardware.outdated:
        physical = state.hardware.physical(device)
        if physical and any(resource.name in physical.resources for resource in resources):
            text = f"{physical.label} is offered again, as sharing changed while a pod held it; see `dpctl doctor`."
            yield Note(text, warning=True, kind="outdated")


def limits_of(state: NodeState, resources: Sequence[Resource], *, by_numa: bool, wide: bool = False) -> Iterator[Note]:
    """What the device counts cannot show, each said once. What is so on every node is said only if `wide`."""
    from dpctl.subjects.kubelet.sources import ALLOCATABLE
    from dpctl.subjects.plugins.stream_policy import may_suggest_direct

    yield from caveats_of(state, resources, with_usual=wide)
    if by_numa and state.holders_confirmed and state.error(ALLOCATABLE.name) and not all(r.direct for r in resources):
        yield Note("before 1.23, the kubelet does not tell the NUMA node of a free device, nor before 1.20 of any.")
    if wide and any(resource.connected and resource.capacity is None for resource in resources):
        names = {None, *(resource.name for resource in resources)}
        plugins = [plugin for plugin in state.plugins if plugin.serves_devices and plugin.resource in names]
        hint = " --direct asks the plugins." if may_suggest_direct(state, plugins) else ""
        yield Note(f"capacity is unknown: the kubelet hides idle unhealthy devices.{hint}")
    for resource in resources:
        if hidden := state.hidden_unhealthy(resource):
            text = f"{resource.label} has {plural(hidden, 'idle unhealthy device')}, which the kubelet does not name."
            yield Note(text, kind="hidden-unhealthy")


def notes_on(findings: Iterable[Finding]) -> list[Note]:
    """Each sentence once, the warnings last, where the eye ends up."""
    notes = {}
    for finding in findings:
        text = f"{finding.message}. {finding.fix}".rstrip()
        # Caveats share one code, whatever they say.
        kind = "" if finding.code == "caveat" else finding.code
        notes[text] = Note(text, finding.severity is not Severity.INFO, kind)
    return sorted(notes.values(), key=lambda each: each.warning)


def folded(notes: Sequence[Note]) -> Iterator[Note]:
    """With only the first of a kind that has many, and how many more there are."""
    sizes = Counter((each.kind, each.warning) for each in notes)
    said = set()
    for each in notes:
        key = each.kind, each.warning
        if not each.kind or sizes[key] <= MOST_ALIKE:
            yield each
        elif key not in said:
            said.add(key)
            yield each._replace(text=f"{each.text} There are {sizes[key] - 1} more like it; -o wide shows them.")


def say(notes: Iterable[Note]) -> None:
    for each in notes:
        (warn if each.warning else note)(each.text)
