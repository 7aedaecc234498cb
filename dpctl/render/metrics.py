"""A node as Prometheus text."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TypeVar

from dpctl.model.counters import Counters
from dpctl.model.devices import Device, Health, Resource
from dpctl.model.findings import Diagnosis, Severity, families_of
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState
from dpctl.model.plugins import PluginState
from dpctl.model.wording import some
from dpctl.node.watched_units import hit_by, watched_units
from dpctl.render.text import escaped

_DEVICE_STATES = ("available", "allocated", "unhealthy", "unknown")
_MOST_OF_A_CODE = 32
_Key = TypeVar("_Key", bound=tuple[str, ...])


def metrics_text(
    reading: tuple[NodeState, Diagnosis] | None,
    usual: Mapping[str, Severity],
    last_good: tuple[str, float] | None,
    counters: Counters | None = None,
) -> str:
    """None is a node that could not be read. `usual` has every code, so that each series exists from the start.

    `last_good` has the node's name and the time of the latest reading that succeeded.
    """
    lines = [*_gauge("up", "Whether dpctl could read the node.", (), {(): reading is not None})]
    if last_good:
        read = {(last_good[0],): int(last_good[1])}
        lines += _gauge("last_success_timestamp_seconds", "When dpctl last read the node.", ("node",), read)
    if reading:
        state, diagnosis = reading
        lines += [*_node(state), *_findings(diagnosis, usual), *_devices(state), *_each_finding(state, diagnosis)]
        lines += _ports_and_counters(state, counters or Counters())
        meaning = "Whether all that bears on the findings was read, or was left out by choice."
        lines += _gauge("complete", meaning, ("node",), {(state.name,): not diagnosis.coverage.failures})
    return "".join(f"{line}\n" for line in lines)


def _devices(state: NodeState) -> Iterator[str]:
    units, place = list(watched_units(state)), ("node", "resource", "device", "index", "address")
    healths = {(state.name, *each.labels, each.health.lower()): 1 for each in units}
    yield from _gauge("device_health", "1 for the health of each physical device.", (*place, "health"), healths)
    held = {
        (state.name, *each.labels, holder.namespace or "", holder.pod or holder.pod_label, holder.container): 1
        for each in units
        for holder in each.holders
    }
    yield from _gauge(
        "device_holder", "1 for each holder of a device.", (*place, "namespace", "pod", "container"), held
    )


def _ports_and_counters(state: NodeState, counters: Counters) -> Iterator[str]:
    ports = {(state.name, port.name, each.address or ""): port for each, port in state.hardware.ports if port.state}
    active, labels = {key: port.is_active for key, port in ports.items()}, ("node", "port", "address")
    yield from _gauge("port_active", "Whether an RDMA port is active.", labels, active)
    rates = {key: int(port.gigabits * 1e9 / 8) for key, port in ports.items() if port.gigabits}
    yield from _gauge("port_rate_bytes_per_second", "The rate of an active RDMA port.", labels, rates)
    totals = {
        (state.name, address, name): count for address, own in counters.totals.items() for name, count in own.items()
    }
    meaning = "Errors that a PCIe link or a held RDMA port has counted."
    yield from _gauge("link_errors_total", meaning, ("node", "address", "counter"), totals, "counter")


def _each_finding(state: NodeState, diagnosis: Diagnosis) -> Iterator[str]:
    """A root cause stands for its consequences too, so that one alert can name all that it has hit."""
    samples: dict[tuple[str, ...], int] = {}
    so_far = Counter[str]()
    for family in families_of(diagnosis.findings):
        for finding in family:
            so_far[finding.code] += 1
            if so_far[finding.code] > _MOST_OF_A_CODE:
                continue
            covered = [finding] if finding.caused_by else family
            gravest = min((each.severity for each in covered), key=list(Severity).index)
            cause = finding.caused_by[0] if finding.caused_by else ""
            devices, pods = hit_by(covered, state)
            samples[
                state.name, finding.code, finding.severity, finding.subject, cause, gravest, some(devices), some(pods)
            ] = 1
    labels = ("node", "code", "severity", "subject", "cause", "gravest", "devices", "pods")
    yield from _gauge("finding_info", "1 for each finding of dpctl doctor.", labels, samples)


def _node(state: NodeState) -> Iterator[str]:
    yield from _gauge("kubelet_up", "Whether the kubelet answers.", (), {(): state.kubelet.state is KubeletState.UP})
    sources = {(source.name,): source.ok for source in state.sources}
    yield from _gauge("source_up", "Whether a source could be read.", ("source",), sources)
    devices = [(each.label, device, _state_of(each, device)) for each in state.resources for device in each.devices]
    devices += [(device.resource or "", device, "unknown") for device in state.uncounted]
    counts = Counter((label, ",".join(map(str, device.numa or ())), own) for label, device, own in devices)
    places = dict.fromkeys([*(key[:2] for key in counts), *((r.label, "") for r in state.resources if not r.devices)])
    by_state = {(*place, each): counts[(*place, each)] for place in places for each in _DEVICE_STATES}
    yield from _gauge("devices", "Devices, each counted once.", ("resource", "numa", "state"), by_state)
    plugins = {(plugin.socket, plugin.resource or plugin.driver or ""): plugin for plugin in state.plugins}
    states = {(*key, each.value): plugin.state is each for key, plugin in plugins.items() for each in PluginState}
    yield from _gauge("plugin_state", "1 for the state of a socket.", ("socket", "resource", "state"), states)
    registered = {key: plugin.registered for key, plugin in plugins.items() if plugin.registered is not None}
    yield from _gauge("plugin_registered", "Whether the kubelet is connected.", ("socket", "resource"), registered)


def _findings(diagnosis: Diagnosis, usual: Mapping[str, Severity]) -> Iterator[str]:
    found = Counter[tuple[str, ...]]((finding.code, finding.severity.value) for finding in diagnosis.findings)
    zeros: dict[tuple[str, ...], int] = {(code, severity.value): 0 for code, severity in usual.items()}
    yield from _gauge("findings", "Findings of dpctl doctor.", ("code", "severity"), {**zeros, **found})
    skipped = {each.code for each in diagnosis.skipped}
    unchecked = {(code,): code in skipped for code in usual}
    yield from _gauge("check_skipped", "Whether a check could not run in full.", ("code",), unchecked)


def _state_of(resource: Resource, device: Device) -> str:
    if resource.dra and device.health is not Health.UNHEALTHY:
        if device.holders or resource.dra.about(device.id).claims:
            return "allocated"
        return "available" if resource.is_free(device) else "unknown"
    if device.health is not Health.HEALTHY:
        return device.health.lower()
    return "allocated" if device.holders else "available"


def _gauge(
    name: str, meaning: str, labels: tuple[str, ...], samples: Mapping[_Key, int], kind: str = "gauge"
) -> Iterator[str]:
    yield f"# HELP dpctl_{name} {meaning}"
    yield f"# TYPE dpctl_{name} {kind}"
    for values, number in samples.items():
        pairs = ",".join(f'{label}="{_quoted(value)}"' for label, value in zip(labels, values, strict=True))
        yield f"dpctl_{name}{f'{{{pairs}}}' if pairs else ''} {int(number)}"


def _quoted(value: str) -> str:
    """Control characters and bytes that are not UTF-8 become visible text first, as everywhere else."""
    return escaped(value).replace("\\", "\\\\").replace('"', '\\"')
