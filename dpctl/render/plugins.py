"""What `plugins` shows."""

import os
from collections.abc import Sequence

from dpctl.model.node import NodeState
from dpctl.model.plugin_pods import PluginPod
from dpctl.model.plugins import Plugin, PluginState
from dpctl.render.documents import Json, document, holder
from dpctl.render.table import Column, Overflow, Table
from dpctl.render.text import BAD, DOUBTFUL, GOOD, NONE, UNKNOWN, Span, span
from dpctl.safety.rules import Call
from dpctl.subjects.plugins.pods import pod_of_socket
from dpctl.subjects.plugins.stream_policy import verdict

_STATE_STYLES = {PluginState.READY: GOOD, PluginState.STALE: DOUBTFUL}
_REGISTERED = {True: Span("yes", GOOD), False: Span("no", BAD), None: span(UNKNOWN)}


def plugin_table(state: NodeState, plugins: Sequence[Plugin], *, wide: bool) -> Table:
    columns = [Column("SOCKET"), Column("RESOURCE"), Column("STATE"), Column("REGISTERED")]
    columns += [Column(title, Overflow.BELOW) for title in ("PID", "PROCESS", "OPTIONS")]
    if wide:
        columns += [Column(title, Overflow.BELOW) for title in ("FAMILY", "STREAM", "ALLOCATE", "PATH")]
    rows = [_row(state, plugin)[: len(columns)] for plugin in plugins]
    pods = [pod_of_socket(state, plugin) for plugin in plugins]
    if any(pods):
        columns += [Column("POD", Overflow.BELOW), Column("RESTARTS", Overflow.BELOW, default="0")]
        for row, pod in zip(rows, pods, strict=True):
            row += [span(pod.holder.pod_label), span(pod.container.restarts)] if pod else [span(NONE), span("-")]
    if any(plugin.driver for plugin in plugins):
        columns.append(Column("KIND", Overflow.BELOW, default="device-plugin"))
        for row, plugin in zip(rows, plugins, strict=True):
            row.append(span(_kind(plugin) or NONE))
    return Table(columns, rows)


def _kind(plugin: Plugin) -> str | None:
    if plugin.driver:
        return "dra"
    return "device-plugin" if plugin.serves_devices else None


def _row(state: NodeState, plugin: Plugin) -> list[Span]:
    process, safety = plugin.process, _safety(state, plugin)
    other_kind = plugin.info and not plugin.serves_devices and f"{plugin.info.type}:{plugin.info.name}"
    nobody = NONE if plugin.state is PluginState.STALE else UNKNOWN
    return [
        span(os.path.basename(plugin.socket)),
        span(plugin.driver or other_kind or plugin.resource or UNKNOWN),
        Span(plugin.state.value, _STATE_STYLES.get(plugin.state, BAD)),
        _REGISTERED[plugin.registered],
        span(process.pid if process else nobody),
        span(f"{process.name or UNKNOWN}{'(stopped)' if process.stopped else ''}" if process else nobody),
        span(_options(plugin)),
        *(span(safety[key] or NONE) for key in ("family", "stream", "allocate")),
        span(plugin.socket),
    ]


def _options(plugin: Plugin) -> str:
    if plugin.options is None:
        return NONE if plugin.driver else UNKNOWN
    flags = {
        "pre-start": plugin.options.pre_start_required,
        "preferred-allocation": plugin.options.preferred_allocation_available,
    }
    return ",".join(name for name, on in flags.items() if on) or NONE


def _safety(state: NodeState, plugin: Plugin) -> Json:
    if not plugin.serves_devices:
        return dict.fromkeys(("family", "stream", "allocate"))
    stream, allocate = verdict(Call.STREAM, state, plugin), verdict(Call.ALLOCATE, state, plugin)
    by_risk = sorted((allocate, stream), key=lambda each: -each.risk)
    family = next((each.family for each in by_risk if each.family and not each.assumed), None)
    return {"family": family, "stream": stream.risk.name.lower(), "allocate": allocate.risk.name.lower()}


def plugin_document(state: NodeState, plugins: Sequence[Plugin]) -> Json:
    entries = [_plugin(state, plugin) for plugin in plugins]
    return document("PluginList", state, plugins=entries, pods=[_pod(each) for each in state.plugin_pods])


def _pod(pod: PluginPod) -> Json:
    own = pod.container
    facts = {"sockets": own.sockets, "running": own.is_running, "restarts": own.restarts, "log": own.last_lines}
    return holder(pod.holder) | facts


def _plugin(state: NodeState, plugin: Plugin) -> Json:
    options = plugin.options and {
        "preStartRequired": plugin.options.pre_start_required,
        "getPreferredAllocationAvailable": plugin.options.preferred_allocation_available,
    }
    return {
        "socket": plugin.socket,
        "kind": _kind(plugin),
        "resource": plugin.resource or plugin.driver,
        "state": plugin.state,
        "registered": plugin.registered,
        "pid": plugin.process.pid if plugin.process else None,
        "process": plugin.process.name if plugin.process else None,
        "stopped": plugin.process.stopped if plugin.process else None,
        "error": plugin.error.cause if plugin.error else None,
        "options": options,
        "endpoint": plugin.endpoint,
        "info": plugin.info and {"type": plugin.info.type, "name": plugin.info.name, "versions": plugin.info.versions},
        "inferredFrom": plugin.inferred_from,
        "safety": _safety(state, plugin),
        "pod": holder(pod.holder) if (pod := pod_of_socket(state, plugin)) else None,
    }
