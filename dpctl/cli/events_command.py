from collections import Counter
from collections.abc import Hashable, Iterator
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from dpctl.cli.answer import answer
from dpctl.cli.notes import Note
from dpctl.cli.options import Invocation, for_any_node, period
from dpctl.cli.report import Report, Result, named
from dpctl.errors import InvalidRequest, LeftOut, TooOld
from dpctl.model.events import Event, EventType
from dpctl.model.faults import Gravity, LoggedFault
from dpctl.model.wording import clock_time, length_of_time, listed, plural
from dpctl.render.output import Format, Output
from dpctl.render.text import paragraph
from dpctl.settings import Settings

if TYPE_CHECKING:
    from dpctl.actions.history import History

_FAULT, _BOOT = "device fault", "boot"
_NOUNS = {Gravity.NOTICE: "handled error", Gravity.APPLICATION: "program error", Gravity.UNGRADED: "driver error"}


@for_any_node
def events(
    invocation: Invocation,
    since: Annotated[
        float | None,
        typer.Option(
            metavar="TIME", parser=period, help="Only the last so long, such as 12h. Default: this boot, and 7d."
        ),
    ] = None,
) -> None:
    """Show past faults, boots, and plugin and kubelet starts.

    The faults come from the kernel log, which is not consumed, and from the journal, kern.log and pstore. Each is
    shown with the pods that held the device then, as far as the node remembers. Times are in UTC.

    \b
    Examples:
      sudo dpctl events --since 12h
      dpctl events --all-nodes --since 1h
      dpctl events --from dmesg.txt
      dpctl events --demo --scenario xid
    """
    from dpctl.actions.history import read_history
    from dpctl.node.require import api_errors
    from dpctl.render.documents import document
    from dpctl.render.timeline import event_table, past_event_document, timestamp

    output = invocation.output
    if invocation.settings.socket:
        raise InvalidRequest("events are those of the whole node", "Leave out --socket.")

    async def ask(settings: Settings) -> Report:
        history = await read_history(settings, since=since)
        state, error = history.state, history.earlier_error
        failures = [*api_errors(state), *([error] if error and not isinstance(error, TooOld | LeftOut) else [])]
        if output.structured:
            begins, ends = (
                timestamp(each) if history.is_dated else None for each in (history.log_begins, history.read_at)
            )
            earlier = {
                "from": history.earlier_origins,
                "begins": history.earlier_begins and timestamp(history.earlier_begins),
            }
            reach = {"begins": begins, "whole": history.log_is_whole, "earlier": earlier}
            documents = [past_event_document(each, state) for each in history.events]
            body = document("EventList", state, time=ends, kernelLog=reach, events=documents)
            return Report(Result(body), list(_warnings(history, since)), failures)
        if output.format is Format.NAME:
            addresses = dict.fromkeys(each.address for each in _faults(history) if each.address)
            result = Result(names=[named(settings, address) for address in addresses])
        elif invocation.at_a_glance:
            result = _at_a_glance(history)
        else:
            result = Result(tables=[event_table(history.events, state)])
        notes = list(_warnings(history, since))
        if history.is_a_log:
            notes.insert(0, _about_a_saved_log(history))
        elif not _falls_short(history, since):
            notes.insert(0, _reach(history, since, among_nodes=invocation.among_nodes))
        marks = [_Mark(_noun(each), each.time, state.name) for each in history.events] if invocation.at_a_glance else []
        return Report(result, notes, failures, marks=marks)

    answer(invocation, ask, streams=False, total=partial(_total, output))


class _Mark(NamedTuple):
    noun: str
    time: datetime | None
    node: str


def _noun(event: Event) -> str:
    if event.fault and event.fault.gravity in (Gravity.HARDWARE, Gravity.SUSPECT):
        return _FAULT
    if event.fault:
        return _NOUNS[event.fault.gravity]
    return _BOOT if event.type is EventType.BOOT else ("plugin start" if event.socket else "kubelet start")


def _at_a_glance(history: "History") -> Result:
    """A row for each fault of a device, and for each boot after it. The rest is counted."""
    from dpctl.render.timeline import event_table

    nouns = list(map(_noun, history.events))
    first = nouns.index(_FAULT) if _FAULT in nouns else len(nouns)
    rows = [each for each in history.events[first:] if _noun(each) in (_FAULT, _BOOT)]
    gist = tuple(plural(count, noun) for noun, count in sorted(Counter(nouns).items()))
    return Result(gist=gist or ("no event",), tables=[event_table(rows, history.state)])


def _total(output: Output, marks: Counter[Hashable], nodes: int) -> Result:
    own = [each for each in marks.elements() if isinstance(each, _Mark)]
    faulted = [each.node for each in own if each.noun == _FAULT]
    text = f"No device fault was logged on {'the' if nodes == 1 else 'any of the'} {plural(nodes, 'node')}."
    if faulted:
        text = f"{plural(len(faulted), _FAULT)} on {len(set(faulted))} of {plural(nodes, 'node')}."
    if boots := [(each.time.timestamp(), each.node) for each in own if each.noun == _BOOT and each.time]:
        text += f" The latest boot was that of {max(boots)[1]}, at {clock_time(max(boots)[0])}."
    return Result(closing=paragraph(f"{text} -o wide shows every event.", output.width))


def _reach(history: "History", since: float | None, *, among_nodes: bool) -> Note:
    if not history.log_is_whole:
        reach = f"reaches back {_length_of_log(history)}{'' if history.earlier_begins else '; older lines are lost'}"
    elif among_nodes:
        reach = "reaches back to the boot"  # without its time, so that the nodes share one note
    else:
        reach = f"reaches back {_length_of_log(history)}, when the node booted"
    if history.earlier_origins:
        back = (
            f", from {clock_time(history.earlier_begins.timestamp())} on"
            if history.earlier_begins and not among_nodes
            else ""
        )
        reach += f". Older lines were read in {listed(history.earlier_origins)}{back}"
    elif history.earlier_error:
        reach += f". No older line was read: {history.earlier_error.cause}"
    elif since and since > _seconds_of_log(history):
        reach += ". No journal, kern.log or pstore was found with older lines"
    if _faults(history) or among_nodes:
        return Note(f"the kernel log {reach}.", kind="reach")
    if since and since <= _seconds_of_log(history):
        return Note(f"no device fault was logged in the last {length_of_time(since)}. The kernel log {reach}.")
    return Note(f"no device fault is in the kernel log, which {reach}.")


def _warnings(history: "History", since: float | None) -> Iterator[Note]:
    if _falls_short(history, since):
        text = f"the kernel log reaches back only {_length_of_log(history)}. `journalctl -k` may have older lines."
        yield Note(text, warning=True, kind="reach")
    error = history.state.error("kubelet") or history.state.error("pod-resources")
    if error and _faults(history) and not history.is_a_log:
        yield Note(f"{error.cause}, so the holders may be incomplete.", warning=True)


def _falls_short(history: "History", since: float | None) -> bool:
    """Whether lines that were asked for by --since have been overwritten."""
    if since is None or history.log_is_whole or history.earlier_begins or history.is_a_log:
        return False
    return _seconds_of_log(history) < since


def _faults(history: "History") -> list[LoggedFault]:
    return [each.fault for each in history.events if each.fault and each.fault.is_graded]


def _about_a_saved_log(history: "History") -> Note:
    text = "only some of its lines have dates" if any(each.time for each in history.events) else "it has no dates"
    if history.is_dated:
        begins, ends = (
            clock_time(each.timestamp()) for each in (history.earlier_begins or history.log_begins, history.read_at)
        )
        text = f"it runs from {begins} to {ends}, if times without a zone are in UTC"
    lead = "" if _faults(history) else "no device fault is in this log. "
    return Note(f"{lead}{'A' if lead else 'a'} log tells of no pod, and {text}.", kind="reach")


def _seconds_of_log(history: "History") -> float:
    return (history.read_at - history.log_begins).total_seconds()


def _length_of_log(history: "History") -> str:
    length = length_of_time(_seconds_of_log(history))
    return f"{length}, to {clock_time(history.log_begins.timestamp())}"
