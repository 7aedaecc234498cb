"""The notes and warnings that go to stderr beside a result."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dpctl.model.devices import Health, Resource
from dpctl.model.findings import Finding, Severity
from dpctl.model.node import NodeState
from dpctl.model.wording import MOST_ALIKE, plural
from dpctl.render.output import note, warn
from dpctl.subjects.kubelet.sources import ALLOCATABLE


class Remark(NamedTuple):
    text: str
    warning: bool = False
    # Shared by the remarks that say the same of other subjects.
    kind: str = ""


def caveats_of(state: NodeState, resources: Iterable[Resource], *, with_usual: bool = True) -> list[Remark]:
    caveats = [caveat for caveat in state.caveats_about(resources) if with_usual or not caveat.usual]
    return [Remark(caveat.text, caveat.grave, caveat.code) for caveat in caveats]


def troubles_of(state: NodeState, resources: Sequence[Resource]) -> Iterator[Remark]:
    """Where the counts, which are the kubelet's, are better than the truth."""
    if state.hardware.troubles:
        for resource in resources:
            if count := sum(
                each.health is Health.HEALTHY and bool(state.hardware.trouble(each)) for each in resource.devices
            ):
                text = (
                    f"{resource.label} counts {plural(count, 'device')} as healthy although the hardware is in trouble"
                )
                yield Remark(f"{text}; see `dpctl doctor`.", warning=True, kind="trouble")
    for device in state.hardware.outdated:
        physical = state.hardware.physical(device)
        if physical and any(resource.name in physical.resources for resource in resources):
            text = f"{physical.label} is offered again, as sharing changed while a pod held it; see `dpctl doctor`."
            yield Remark(text, warning=True, kind="outdated")


def limits_of(
    state: NodeState, resources: Sequence[Resource], *, by_numa: bool, wide: bool = False
) -> Iterator[Remark]:
    """What the device counts cannot show, each said once. What is so on every node is said only if `wide`."""
    from dpctl.subjects.plugins.stream_policy import may_suggest_direct

    yield from caveats_of(state, resources, with_usual=wide)
    if by_numa and state.holders_confirmed and state.error(ALLOCATABLE.name) and not all(r.direct for r in resources):
        yield Remark("before 1.23, the kubelet does not tell the NUMA node of a free device, nor before 1.20 of any.")
    if wide and any(resource.connected and resource.capacity is None for resource in resources):
        names = {None, *(resource.name for resource in resources)}
        plugins = [plugin for plugin in state.plugins if plugin.serves_devices and plugin.resource in names]
        hint = " --direct asks the plugins." if may_suggest_direct(state, plugins) else ""
        yield Remark(f"capacity is unknown: the kubelet hides idle unhealthy devices.{hint}")
    for resource in resources:
        if hidden := state.hidden_unhealthy(resource):
            text = f"{resource.label} has {plural(hidden, 'idle unhealthy device')}, which the kubelet does not name."
            yield Remark(text, kind="hidden-unhealthy")


def remarks_on(findings: Iterable[Finding]) -> list[Remark]:
    """Each sentence once, the warnings last, where the eye ends up."""
    remarks = {}
    for finding in findings:
        text = f"{finding.message}. {finding.fix}".rstrip()
        # Caveats share one code, whatever they say.
        kind = "" if finding.code == "caveat" else finding.code
        remarks[text] = Remark(text, finding.severity is not Severity.INFO, kind)
    return sorted(remarks.values(), key=lambda remark: remark.warning)


def folded(remarks: Sequence[Remark]) -> Iterator[Remark]:
    """With only the first of a kind that has many, and how many more there are."""
    sizes = Counter((remark.kind, remark.warning) for remark in remarks)
    said = set()
    for remark in remarks:
        key = remark.kind, remark.warning
        if not remark.kind or sizes[key] <= MOST_ALIKE:
            yield remark
        elif key not in said:
            said.add(key)
            yield remark._replace(text=f"{remark.text} There are {sizes[key] - 1} more like it; -o wide shows them.")


def say(remarks: Iterable[Remark]) -> None:
    for remark in remarks:
        (warn if remark.warning else note)(remark.text)
