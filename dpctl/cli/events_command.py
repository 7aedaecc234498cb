from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from dpctl.cli.answer import answer
from dpctl.cli.notes import Note
from dpctl.cli.options import Invocation, for_any_node, period
from dpctl.cli.report import Report, Result, named
from dpctl.errors import InvalidRequest
from dpctl.model.wording import clock_time, length_of_time
from dpctl.render.output import Format
from dpctl.settings import Settings

if TYPE_CHECKING:
    from dpctl.actions.history import History


@for_any_node
def events(
    invocation: Invocation,
    since: Annotated[
        float | None,
        typer.Option(metavar="TIME", parser=period, help="Only the last so long, such as 12h. Default: all."),
    ] = None,
) -> None:
    """Show past faults, and plugin and kubelet starts.

    The faults come from the kernel log, which is not consumed. Each is shown with the pods that held the device
    then, as far as the node remembers. Times are in UTC.

    \b
    Examples:
      sudo dpctl events --since 12h
      dpctl events --all-nodes --since 1h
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
        state = history.state
        if output.structured:
            reach = {"begins": timestamp(history.log_begins), "whole": history.log_is_whole}
            listed = [past_event_document(each, state) for each in history.events]
            body = document("EventList", state, time=timestamp(history.read_at), kernelLog=reach, events=listed)
            return Report(Result(body), list(_warnings(history, since)), api_errors(state))
        if output.format is Format.NAME:
            addresses = dict.fromkeys(each.fault.address for each in history.events if each.fault)
            result = Result(names=[named(settings, address) for address in addresses])
        else:
            result = Result(tables=[event_table(history.events, state)])
        notes = list(_warnings(history, since))
        if not _falls_short(history, since):
            notes.insert(0, _reach(history, since, among_nodes=invocation.among_nodes))
        return Report(result, notes, api_errors(state))

    answer(invocation, ask, streams=False)


def _reach(history: "History", since: float | None, *, among_nodes: bool) -> Note:
    if not history.log_is_whole:
        reach = f"reaches back {_length_of_log(history)}; older lines are lost"
    elif among_nodes:
        reach = "reaches back to the boot"  # without its time, so that the nodes share one note
    else:
        reach = f"reaches back {_length_of_log(history)}, when the node booted"
    if any(each.fault for each in history.events):
        return Note(f"the kernel log {reach}.")
    if since and since <= _seconds_of_log(history):
        return Note(f"no device fault was logged in the last {length_of_time(since)}. The kernel log {reach}.")
    return Note(f"no device fault is in the kernel log, which {reach}.")


def _warnings(history: "History", since: float | None) -> Iterator[Note]:
    if _falls_short(history, since):
        text = f"the kernel log reaches back only {_length_of_log(history)}. `journalctl -k` may have older lines."
        yield Note(text, warning=True)
    error = history.state.error("kubelet") or history.state.error("pod-resources")
    if error and any(each.fault for each in history.events):
        yield Note(f"{error.cause}, so the holders may be incomplete.", warning=True)


def _falls_short(history: "History", since: float | None) -> bool:
    """Whether lines that were asked for by --since have been overwritten."""
    return since is not None and not history.log_is_whole and _seconds_of_log(history) < since


def _seconds_of_log(history: "History") -> float:
    return (history.read_at - history.log_begins).total_seconds()


def _length_of_log(history: "History") -> str:
    length = length_of_time(_seconds_of_log(history))
    return f"{length}, to {clock_time(history.log_begins.timestamp())}"
