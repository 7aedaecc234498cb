"""What `watch` shows: a line or a JSON object for each event."""

import json
import os
from datetime import datetime

from dpctl.model.devices import resource_label
from dpctl.model.events import Event, EventType
from dpctl.model.node import NodeState
from dpctl.model.wording import plural
from dpctl.render import documents
from dpctl.render.documents import Json
from dpctl.render.output import Format, as_yaml
from dpctl.render.text import (
    BAD,
    GOOD,
    UNKNOWN,
    Line,
    Span,
    escaped,
    health_cell,
    holder_text,
    holders_text,
    numa_text,
    span,
)
from dpctl.render.timeline import fault_style, held_by_text, past_event_document, reason_text, subject_text, timestamp

_STYLES = {
    EventType.PLUGIN_UP: GOOD,
    EventType.KUBELET_UP: GOOD,
    EventType.PLUGIN_DOWN: BAD,
    EventType.PLUGIN_UNRESPONSIVE: BAD,
    EventType.KUBELET_DOWN: BAD,
}
_TYPE_WIDTH = len(EventType.KUBELET_DOWN)


def event_text(event: Event, time: datetime, state: NodeState, output: Format) -> str:
    if output is Format.JSON:
        return json.dumps(_document(event, time, state)) + "\n"
    if output is Format.YAML:
        return "---\n" + as_yaml(_document(event, time, state))
    if output is Format.NAME:
        return (
            escaped(f"{resource_label(event.resource, event.socket)}/{event.device.id}") + "\n" if event.device else ""
        )
    return (
        "  ".join(part.text for part in [Span(timestamp(event.time or time)), *event_cells(event, state)]).rstrip()
        + "\n"
    )


def event_cells(event: Event, state: NodeState) -> Line:
    kind = Span(event.type.value.ljust(_TYPE_WIDTH), _STYLES.get(event.type, ""))
    if event.fault:
        held_by = [span(held_by_text(event))] if event.holders else []
        kind = kind._replace(style=fault_style(event.fault))
        return [kind, span(subject_text(event, state)), span(reason_text(event.fault)), *held_by]
    if device := event.device:
        cells = [kind, span(resource_label(event.resource, event.socket)), span(device.id or '""')]
        if event.holder:
            return [*cells, span(holder_text(event.holder))]
        if event.type is EventType.REMOVED:
            return cells
        if event.type is EventType.TROUBLE:
            return [*cells, span(event.reason, BAD) if event.reason else span("no longer in trouble", GOOD)]
        trouble = state.hardware.trouble(device) if event.type is EventType.ADDED else None
        numa = [span(f"numa={numa_text(device.numa)}")] if event.type is EventType.ADDED else []
        return [
            *cells,
            health_cell(device.health, in_trouble=bool(state.hardware.trouble(device))),
            *numa,
            *([span(holders_text(device.holders))] if device.holders else []),
            *([span(f"trouble: {trouble}", BAD)] if trouble else []),
        ]
    if event.type is EventType.SYNCED:
        return [kind, span(plural(len(state.devices) + len(state.uncounted), "device"))]
    subject = [span(event.resource or UNKNOWN), span(os.path.basename(event.socket))] if event.socket else []
    reason = event.reason.removeprefix(f"{event.socket} ") if event.reason else None
    return [kind, *subject, *([span(reason)] if reason else [])]


def _document(event: Event, time: datetime, state: NodeState) -> Json:
    body: Json = {
        "apiVersion": "dpctl/v1",
        "kind": "Event",
        "node": state.name,
        "time": timestamp(time),
        "type": event.type,
    }
    if event.fault:
        return body | past_event_document(event, state)
    if device := event.device:
        body |= {"resource": event.resource, "id": device.id, "health": device.health, "numa": device.numa}
        body |= {"holders": documents.holders(device.holders), "socket": event.socket}
        body |= {"trouble": state.hardware.trouble(device)}
        return body | ({"holder": documents.holder(event.holder)} if event.holder else {})
    if event.type is EventType.PORT:
        physical = state.hardware.physicals[event.physical or ""]
        return body | {"address": physical.address, "reason": event.reason, "holders": documents.holders(event.holders)}
    if event.type is EventType.SYNCED:
        return body | {"sources": documents.sources(state)}
    return body | {"resource": event.resource, "socket": event.socket, "reason": event.reason}
