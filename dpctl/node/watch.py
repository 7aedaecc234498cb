"""Follows a node's changes."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncGenerator, Coroutine
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from dpctl.errors import DpctlError, NotListening
from dpctl.model.devices import resource_matches
from dpctl.model.events import Event, EventType, events_between, opening_events
from dpctl.model.frozen import frozen
from dpctl.model.kubelet import KubeletState
from dpctl.model.node import NodeState
from dpctl.model.ordering import natural
from dpctl.model.plugins import Plugin
from dpctl.node.answers import require_devices, stream_failures
from dpctl.node.continuity import carry_over
from dpctl.node.follower import Follower, Report
from dpctl.node.host import Host
from dpctl.node.join import join
from dpctl.node.notify import Notifier
from dpctl.node.poller import Poll, Poller
from dpctl.node.selection import Selection
from dpctl.node.settings import DEFAULTS, Settings
from dpctl.node.sources import Reading, Sources
from dpctl.node.streams import check_force, plugins_to_stream
from dpctl.node.watch_streams import StreamPermits

# A slow consumer holds up the readers instead of piling up their messages.
_BACKLOG = 16


@frozen
class Update:
    time: datetime
    # Narrowed to what is being watched.
    state: NodeState
    events: tuple[Event, ...]
    # Whether a plugin's own stream has been needed, and was refused or failed, or its plugin has been dead all along.
    incomplete: bool


async def watch_node(settings: Settings = DEFAULTS, *, resource: str | None = None) -> AsyncGenerator[Update, None]:
    """The node as it is, then each change, until closed: use it in `contextlib.aclosing`."""
    check_force(settings, resource)
    watch = _Watch(settings, resource)
    try:
        while True:
            if update := await watch.step():
                yield update
    finally:
        await watch.close()


class _Watch:
    def __init__(self, settings: Settings, resource: str | None) -> None:
        self._settings, self._resource = settings, resource
        self._inbox: asyncio.Queue[Poll | Report | Exception] = asyncio.Queue(_BACKLOG)
        self._tasks: set[asyncio.Task[None]] = set()
        self._followers: dict[str, Follower] = {}
        self._reports: dict[str, Report] = {}
        self._names: dict[str, str] = {}
        self._poll: Poll | None = None
        self._permits: StreamPermits | None = None
        self._kubelet_instance: tuple[int, ...] | None = None
        self._state: NodeState | None = None
        self._shown: NodeState | None = None
        self._ever_confirmed = self._stream_failed = self._shown_incomplete = False
        # Those whose list was needed at the start, and has yet to come.
        self._dead: list[Plugin] = []
        self._notifier = Notifier()
        self._poller = Poller(settings, self._notifier, lambda: [s for s, f in self._followers.items() if f.connected])
        self._start(self._notifier.run())
        self._start(self._poller.run(self._inbox.put))

    async def step(self) -> Update | None:
        message = await self._inbox.get()
        cpu = time.process_time()
        if isinstance(message, Exception):
            raise message
        if isinstance(message, Poll):
            if self._take_poll(message):
                return None  # a new plugin's own report should come before its devices
        else:
            self._take_report(message)
        update = self._advance()
        if isinstance(message, Poll):
            self._poller.digest_cost = time.process_time() - cpu
        return update

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._notifier.close()

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        async def reporting_failure() -> None:
            try:
                await work
            except Exception as error:
                await self._inbox.put(error)

        task = asyncio.create_task(reporting_failure())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: work.close())  # it may be cancelled before it starts

    def _take_poll(self, poll: Poll) -> bool:
        """Whether it found a new socket."""
        followed = len(self._followers)
        new, self._poll = self._poll is not None, poll
        for follower in self._followers.values():
            follower.nudge()
        for socket in poll.sockets.value or ():
            if socket not in self._followers:
                follower = self._followers[socket] = Follower(
                    poll.site.host, socket, poll.site.timeout, self._inbox.put
                )
                self._start(follower.run(new=new, persist=socket == poll.site.socket))
        return len(self._followers) > followed

    def _take_report(self, report: Report) -> None:
        earlier = self._reports.pop(report.socket, Report(report.socket))
        if report.plugin is None:
            del self._followers[report.socket]
            self._names.pop(report.socket, None)
        else:
            self._reports[report.socket] = report
        if self._shown is None:
            return
        if report.plugin != earlier.plugin:
            self._notifier.changed.set()  # the kubelet's view is about to change too
        if report.stream_failed and not earlier.stream_failed and report.listing and report.listing.error:
            self._stream_failed = True
            _warn(report.listing.error)

    def _advance(self) -> Update | None:
        poll = self._poll
        if poll is None or (self._shown is None and self._followers.keys() - self._reports.keys()):
            return None
        state = join(self._sources(poll))
        self._names |= {plugin.socket: plugin.resource for plugin in state.plugins if plugin.resource}
        awaited = self._request_streams(poll.site.host, state)
        if self._state is None:
            if awaited:
                return None
            self._check_opening(state)
        else:
            keep_holders = self._ever_confirmed and (poll.kubelet_starting or not state.holders_confirmed)
            starting = {socket for socket, report in self._reports.items() if report.starting and not report.listing}
            state = carry_over(self._state, state, keep_holders=keep_holders, starting=starting)
        self._state, self._ever_confirmed = state, self._ever_confirmed or state.holders_confirmed
        before, shown = self._shown, self._narrowed(state)
        self._shown = shown
        events = (*self._missed_restart(poll), *(events_between(before, shown) if before else opening_events(shown)))
        self._dead = [plugin for plugin in self._dead if not _has_listed(state, plugin)]
        was_incomplete, incomplete = self._shown_incomplete, self._stream_failed or bool(self._dead)
        self._shown_incomplete = incomplete
        if events or incomplete != was_incomplete or (before and before.resources != shown.resources):
            return Update(datetime.now(UTC), shown, events, incomplete)
        return None

    def _sources(self, poll: Poll) -> Sources:
        reports = [self._reports[socket] for socket in sorted(self._reports, key=natural)]
        plugins = poll.site.describe(
            (report.plugin for report in reports if report.plugin), poll.view, poll.connections
        )
        listings = {report.socket: report.listing for report in reports if report.listing}
        # An endpoint may have been asked before a socket in the registry came to stand for it.
        listings |= {plugin.socket: listings[plugin.endpoint] for plugin in plugins if plugin.endpoint in listings}
        return Sources(
            poll.site.layout,
            poll.version,
            poll.view,
            Reading(None if poll.sockets.error else plugins, poll.sockets.error),
            socket=poll.site.socket,
            listings=listings,
            name_hints=dict(self._names),
        )

    def _request_streams(self, host: Host, state: NodeState) -> bool:
        """Whether a first list is still to come."""
        self._permits = self._permits or StreamPermits(state, self._settings, self._resource)
        due = self._permits.due(host, state, self._reports)
        for plugin, context in due:
            self._followers[plugin.socket].request_stream(context)
        return bool(due)

    def _missed_restart(self, poll: Poll) -> list[Event]:
        """For a kubelet that was back before we could find it down."""
        known = self._kubelet_instance
        if poll.view.state is not KubeletState.UP:
            self._kubelet_instance = None
        elif poll.view.pods.value is not None and poll.kubelet_instance:
            self._kubelet_instance = poll.kubelet_instance
        if known is None or self._kubelet_instance in (None, known):
            return []
        return [Event(EventType.KUBELET_DOWN, reason="it has restarted"), Event(EventType.KUBELET_UP)]

    def _check_opening(self, state: NodeState) -> None:
        """A watch that could never show anything ends at once; a kubelet that is down may come back."""
        for plugin in state.plugins:
            if plugin.socket == state.socket and plugin.error and not plugin.answers:
                raise plugin.error
        failures = stream_failures(state)
        if failures and not any(resource.direct for resource in state.resources):
            raise failures[0]
        with contextlib.suppress(NotListening):
            require_devices(state, self._settings, self._resource)
        self._stream_failed = bool(failures)
        self._dead = [p for p in plugins_to_stream(state, self._settings, self._resource) if not p.answers]
        for failure in (*failures, *(plugin.error for plugin in self._dead if plugin.error)):
            _warn(failure)

    def _narrowed(self, state: NodeState) -> NodeState:
        plugins = state.plugins
        if state.socket:
            plugins = tuple(plugin for plugin in plugins if plugin.socket == state.socket)
        elif self._resource:
            plugins = tuple(plugin for plugin in plugins if resource_matches(plugin.resource, self._resource))
        return replace(state, plugins=plugins, resources=tuple(Selection(resource=self._resource).resources(state)))


def _has_listed(state: NodeState, plugin: Plugin) -> bool:
    """Its successor may have another socket."""
    return any(
        r.direct and (r.socket == plugin.socket or r.name == plugin.resource is not None) for r in state.resources
    )


def _warn(error: DpctlError) -> None:
    logging.getLogger("dpctl").warning("%s. %s", error.cause, error.next_step)
