"""A watch on a terminal: the devices as they are, above the latest events."""

import asyncio
import contextlib
import signal
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from itertools import groupby

from rich.console import Console
from rich.live import Live
from rich.text import Text

from dpctl.model.devices import Health
from dpctl.model.events import Event, EventType, Update
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState
from dpctl.model.plugins import PluginState
from dpctl.model.wording import plural, some
from dpctl.node.tally import tally_of
from dpctl.render.devices import accelerators_first, device_table
from dpctl.render.output import Format, Output
from dpctl.render.tallies import tally_table
from dpctl.render.text import BAD, GOOD, HEADING, QUIET, Line, Span, abbreviated, span
from dpctl.render.watch_events import event_cells

_EVENTS_KEPT, _EVENTS_ALWAYS_SHOWN = 12, 4
_LONG_RESOURCE = 24
_REDRAW_GAP = 0.05


@contextlib.asynccontextmanager
async def live_table(output: Output, *, has_keys: bool) -> AsyncIterator[Callable[[Update], Awaitable[None]]]:
    board, loop = _Board(output, has_keys), asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGWINCH, board.redraw_soon)
    try:
        with board.live:
            try:
                yield board.show
            finally:
                board.redraw()
    finally:
        loop.remove_signal_handler(signal.SIGWINCH)


class _Board:
    def __init__(self, output: Output, has_keys: bool) -> None:
        self._output, self._has_keys = output, has_keys
        self.live = Live(console=Console(), auto_refresh=False, redirect_stdout=False)
        self._state: NodeState | None = None
        self._events: deque[Line] = deque(maxlen=_EVENTS_KEPT)
        self._pending: asyncio.TimerHandle | None = None

    async def show(self, update: Update) -> None:
        events = list(update.events)
        if self._state is None:  # the table itself shows the opening devices
            events = [event for event in events if event.type is not EventType.ADDED]
        self._state = update.state
        clock = Span(f"{update.time.astimezone():%H:%M:%S}", QUIET)
        for _, alike in groupby(events, _likeness):
            cells = _summary(list(alike), update.state)
            if len(cells) > 1 and len(cells[1].text) > _LONG_RESOURCE:  # leave room for the news
                cells[1] = span(cells[1].text.rpartition("/")[2])
            self._events.append([clock, *(Span(f"  {abbreviated(text)}", style) for text, style in cells)])
        self.redraw_soon()

    def redraw_soon(self) -> None:
        self._pending = self._pending or asyncio.get_running_loop().call_later(_REDRAW_GAP, self.redraw)

    def redraw(self) -> None:
        if self._pending:
            self._pending.cancel()
        self._pending = None
        if self._state:
            lines = self._lines(self._state, self.live.console.height - 1)
            text = Text("\n", no_wrap=True, overflow="ellipsis").join(Text.assemble(*line) for line in lines)
            self.live.update(text, refresh=True)

    def _lines(self, state: NodeState, height: int) -> list[Line]:
        room = max(height - 3 - _EVENTS_ALWAYS_SHOWN, 3)
        table = self._output.table(device_table(state.with_uncounted(state.resources), state.hardware, self._output))
        if len(table) > room:
            table = self._condensed(state, room)
        events = list(self._events)[-max(height - 3 - len(table), 1) :]
        return [
            [*_status(state), Span("  q quits" if self._has_keys else "", QUIET)],
            [],
            *(table or [[Span("No devices yet.", QUIET)]]),
            [],
            *events,
        ]

    def _condensed(self, state: NodeState, room: int) -> list[Line]:
        """For a low window: the first resources that fit whole, or else the counts; and all that is sick."""
        resources = accelerators_first(state.with_uncounted(state.resources), state.hardware)
        sick = [
            replace(
                r, devices=tuple(d for d in r.devices if d.health is not Health.HEALTHY or state.hardware.trouble(d))
            )
            for r in resources
        ]

        def rows(whole: int) -> list[Line]:
            shown = [*resources[:whole], *sick[whole:]]
            return self._output.table(device_table(shown, state.hardware, replace(self._output, format=Format.TABLE)))

        whole = 0
        while whole < len(resources) - 1 and len(rows(whole + 1)) < room:
            whole += 1
        if whole:
            others = some([each.label.rpartition("/")[2] for each in resources[whole:]])
            return [*rows(whole), [span(f"No room for the healthy devices of {others}.", QUIET)]]
        lines = self._output.table(
            tally_table([tally_of(state, each) for each in accelerators_first(state.resources, state.hardware)])
        )
        if unwell := rows(0):
            lines += [[], *unwell]
        return [*lines[: room - 1], [Span("For every device, use a taller window or name one RESOURCE.", QUIET)]]


def _likeness(event: Event) -> object:
    return (event.type, event.resource, event.holder, event.device.health) if event.device else event


def _summary(events: list[Event], state: NodeState) -> Line:
    """One short line for events that differ only in their device."""
    cells = event_cells(events[0], state)
    if len(events) > 1:
        return [*cells[:2], span(plural(len(events), "device")), *cells[3:4]]
    if events[0].fault:
        return [cells[0]._replace(text=events[0].type.value), *cells[1:]]  # its reason needs the room
    if events[0].device is None and events[0].resource:
        del cells[2]  # the socket: the resource names the plugin well enough
    return cells


def _status(state: NodeState) -> Line:
    kubelet = state.kubelet.state
    plugins = [plugin for plugin in state.plugins if plugin.serves_devices or plugin.driver]
    ready = sum(plugin.state is PluginState.READY for plugin in plugins)
    lost = sum(resource.connected is False and not resource.direct for resource in state.resources)
    return [
        span(f"Node {state.name}", HEADING),
        Span(
            f"  kubelet {kubelet}",
            GOOD if kubelet is KubeletState.UP else QUIET if kubelet is KubeletState.ABSENT else BAD,
        ),
        Span(f"  {ready} of {plural(len(plugins), 'plugin')} ready", GOOD if ready == len(plugins) else BAD),
        Span(f"  {plural(lost, 'resource')} without one" if lost else "", BAD),
    ]
