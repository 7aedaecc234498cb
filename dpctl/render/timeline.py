"""Events of the past, for `events` and `describe`, and a fault as `watch` shows it."""

from collections.abc import Sequence
from datetime import UTC, datetime

from dpctl.model.devices import resource_label
from dpctl.model.events import Event, EventType
from dpctl.model.faults import Gravity, LoggedFault
from dpctl.model.hardware import Physical
from dpctl.model.node import NodeState
from dpctl.model.wording import clock_time
from dpctl.render import documents
from dpctl.render.documents import Json
from dpctl.render.table import Column, Overflow, Table
from dpctl.render.text import BAD, DOUBTFUL, NONE, UNKNOWN, Span, holder_text, span


def past_event_document(event: Event, state: NodeState) -> Json:
    """`event` is one of `past_events`."""
    body: Json = {"time": event.time and timestamp(event.time), "type": event.type, "resource": event.resource}
    fault, physical = event.fault, _physical(event, state)
    if fault is None:
        return body | {"id": None, "address": None, "reason": event.reason, "holders": None, "socket": event.socket}
    holders = None
    if event.holders is not None:
        holders = [documents.holder(each) | {"ended": each in event.ended} for each in event.holders]
    return body | {
        "id": _id_of(physical) if physical else None,
        "address": fault.address or None,
        "reason": fault.reason,
        "holders": holders,
        "index": physical.host.index if physical and physical.host else None,
        "gravity": fault.gravity,
        "count": fault.count,
        "lastTime": timestamp(datetime.fromtimestamp(fault.last_time, UTC)) if fault.is_dated else None,
        "process": fault.process,
        "clearedBy": fault.cleared_by,
        "lines": fault.lines,
        **({} if fault.is_dated else {"secondsSinceBoot": fault.time or None}),
    }


def event_table(events: Sequence[Event], state: NodeState, *, with_subject: bool = True) -> Table:
    """Without the subject, for the events of one device."""
    columns = [
        Column("TIME"),
        Column("TYPE"),
        Column("SUBJECT", Overflow.ABBREVIATE),
        Column("HELD-BY", Overflow.BELOW),
        Column("REASON", Overflow.BELOW),
    ]
    rows = [_row(event, state) for event in events]
    if with_subject:
        return Table(columns, rows)
    return Table([*columns[:2], *columns[3:]], [[*row[:2], *row[3:]] for row in rows])


def _row(event: Event, state: NodeState) -> list[Span]:
    if event.fault is None:
        time = Span(clock_time(event.time.timestamp()) if event.time else UNKNOWN)
        subject = "node" if event.type is EventType.BOOT else "kubelet"
        subject = resource_label(event.resource, event.socket) if event.socket else subject
        return [time, Span(event.type.value), span(subject), Span("-"), span(event.reason or "-")]
    time = Span(event.fault.time_text(event.fault.time) if event.fault.is_dated or event.fault.time else UNKNOWN)
    kind = Span(event.type.value, fault_style(event.fault))
    return [time, kind, span(subject_text(event, state)), span(held_by_text(event)), span(reason_text(event.fault))]


def fault_style(fault: LoggedFault) -> str:
    if not fault.is_open:
        return ""
    return BAD if fault.gravity is Gravity.HARDWARE else DOUBTFUL


def subject_text(event: Event, state: NodeState) -> str:
    """Of a fault."""
    assert event.fault is not None
    physical = _physical(event, state)
    return physical.label if physical else event.fault.address or event.fault.reporter


def held_by_text(event: Event) -> str:
    if event.holders is None:
        return UNKNOWN
    return ",".join(holder_text(each) + ("(ended)" if each in event.ended else "") for each in event.holders) or NONE


def reason_text(fault: LoggedFault) -> str:
    text = fault.reason
    if fault.process and fault.gravity in (Gravity.APPLICATION, Gravity.NOTICE):
        text += f" ({fault.process})"
    if fault.count > 1:
        text += f"; {fault.count} times until {fault.time_text(fault.last_time)}"
    return f"{text}; cleared: {fault.cleared_by}" if fault.cleared_by else text


def timestamp(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _physical(event: Event, state: NodeState) -> Physical | None:
    return state.hardware.physicals.get(event.physical or "")


def _id_of(physical: Physical) -> str:
    """The ID that `list` shows, or for a device with replicas or parts the name that they have as their parent."""
    return physical.entries[0].id if len(physical.entries) == 1 else physical.name
