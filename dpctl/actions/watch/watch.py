"""Follows a node's changes."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncGenerator, Coroutine
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, TypeAlias

from dpctl.actions.capture import require_live
from dpctl.actions.watch.api import ApiReport, follow_api
from dpctl.actions.watch.follower import Follower, PluginReport
from dpctl.actions.watch.hardware import HardwareReader, HardwareReadings
from dpctl.actions.watch.kernel_log import LogReport, follow_kernel_log
from dpctl.actions.watch.notify import Notifier
from dpctl.actions.watch.poller import Poll, Poller
from dpctl.actions.watch.streams import StreamRequests
from dpctl.capture import Capture, Reading
from dpctl.errors import DpctlError, LeftOut, NotListening
from dpctl.judge.catalogue import check_ignored
from dpctl.judge.run import judged_state
from dpctl.model.api import ApiKind
from dpctl.model.devices import resource_matches
from dpctl.model.events import Event, EventType, Update, events_between, opening_events
from dpctl.model.faults import KernelLog, LoggedFault
from dpctl.model.kubelet import KubeletState
from dpctl.model.log_signs import LINK_WENT_DOWN
from dpctl.model.node import NodeState
from dpctl.model.ordering import natural
from dpctl.model.plugins import Plugin
from dpctl.node.carry_over import carry_over
from dpctl.node.join import join
from dpctl.node.require import require_devices, stream_failures
from dpctl.node.selection import Selection
from dpctl.reading.host import Host
from dpctl.settings import DEFAULTS, Settings
from dpctl.subjects.api.requests import node_object, with_node_object
from dpctl.subjects.api.sources import API_OBJECTS
from dpctl.subjects.health.keys import PORTS
from dpctl.subjects.kernel_log.devices import physicals_hit
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.kernel_log.timeline import fault_events
from dpctl.subjects.kubelet.sources import POD_RESOURCES, kubelet_status
from dpctl.subjects.plugins.sources import DEVICE_LISTS, SOCKET_FILES, SOCKETS, plugin_lists, sockets_reading
from dpctl.subjects.plugins.stream_policy import check_force, plugins_to_stream

# A slow consumer holds up the readers instead of piling up their messages.
_BACKLOG = 16
_Message: TypeAlias = Poll | HardwareReadings | LogReport | PluginReport | ApiReport | Exception


async def watch_node(settings: Settings = DEFAULTS, *, resource: str | None = None) -> AsyncGenerator[Update, None]:
    """The node as it is, then each change, until closed: use it in `contextlib.aclosing`."""
    check_force(settings, resource)
    require_live(settings)
    check_ignored(settings.ignore)
    watch = _Watch(replace(settings, resting={}), resource)
    try:
        while True:
            if update := await watch.step():
                yield update
    finally:
        await watch.close()


class _Watch:
    """Holds one Capture, whose readings the poller, the readers of hardware, log and API, and the followers replace.

    - Only `step` changes anything, one message at a time, so events come in the order of their causes.
    - Each socket of the latest poll has one follower, which stays until it reports that the socket is gone.
    - No stream is opened until the poll, both readers and every follower have reported, so no list goes unshown.
    - Nothing is shown until every first list that is needed has come too.
    - `_state` is the whole node with what was carried over, and `_shown` the part of it that was last given out.
    """

    def __init__(self, settings: Settings, resource: str | None) -> None:
        self._settings, self._resource = settings, resource
        self._inbox: asyncio.Queue[_Message] = asyncio.Queue(_BACKLOG)
        self._tasks: set[asyncio.Task[None]] = set()
        self._followers: dict[str, Follower] = {}
        self._reports: dict[str, PluginReport] = {}
        self._names: dict[str, str] = {}
        self._poll: Poll | None = None
        self._hardware: HardwareReadings | None = None
        self._hardware_reader = HardwareReader()
        self._log: Reading[KernelLog] | None = None
        self._api: ApiReport | None = None
        self._unshown_faults: list[LoggedFault] = []
        self._stream_requests: StreamRequests | None = None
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
        self._start(self._hardware_reader.run(self._inbox.put))

    async def step(self) -> Update | None:
        message = await self._inbox.get()
        cpu = time.process_time()
        if isinstance(message, Exception):
            raise message
        if isinstance(message, Poll):
            if self._take_poll(message):
                return None  # a new plugin's own report should come before its devices
        elif isinstance(message, HardwareReadings):
            self._hardware = message.keeping(self._hardware)
        elif isinstance(message, LogReport):
            self._take_log(message)
        elif isinstance(message, ApiReport):
            self._api = message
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
        if not new:
            self._hardware_reader.follow(poll.live, poll.capture, devices_changed=True)
            self._start(follow_kernel_log(poll.live, self._inbox.put))
            if self._settings.api:
                self._start(follow_api(lambda: (latest := self._poll or poll, self._capture(latest)), self._inbox.put))
        for follower in self._followers.values():
            follower.nudge()
        for socket in poll.capture[SOCKET_FILES].value or ():
            if socket not in self._followers:
                follower = self._followers[socket] = Follower(
                    poll.live.host, socket, poll.live.timeout, self._inbox.put
                )
                self._start(follower.run(new=new, persist=socket == poll.capture.socket))
        return len(self._followers) > followed

    def _take_log(self, report: LogReport) -> None:
        has_lost_a_link = _last_loss_of_a_link(report.reading) != _last_loss_of_a_link(self._log)
        self._log = report.reading
        self._unshown_faults += report.new_faults
        if has_lost_a_link and self._shown is not None and self._poll and self._settings.resting:
            self._settings.resting.pop(PORTS.name, None)
            self._hardware_reader.follow(self._poll.live, self._capture(self._poll), devices_changed=True)
        if self._shown is not None:
            self._warn_of_unread_log()

    def _warn_of_unread_log(self) -> None:
        if self._log and (error := self._log.error) and not isinstance(error, LeftOut):
            _warn(DpctlError(f"{error.cause}, so faults will not show", error.next_step))

    def _take_report(self, report: PluginReport) -> None:
        earlier = self._reports.pop(report.socket, PluginReport(report.socket))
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
        if poll is None or self._hardware is None or self._log is None or (self._settings.api and self._api is None):
            return None
        if self._shown is None and self._followers.keys() - self._reports.keys():
            return None
        capture = self._capture(poll)
        state = join(capture)
        self._names |= {plugin.socket: plugin.resource for plugin in state.plugins if plugin.resource}
        awaited = self._request_streams(poll.live.host, state)
        if self._state is None:
            if awaited:
                return None
            self._check_opening(state)
            self._warn_of_unread_log()
        else:
            keep_holders = self._ever_confirmed and (poll.kubelet_starting or not state.holders_confirmed)
            starting = {socket for socket, report in self._reports.items() if report.starting and not report.listing}
            state = carry_over(self._state, state, capture, keep_holders=keep_holders, starting=starting)
        state = judged_state(capture, self._settings, state)
        # A plugin's own list may have IDs that the hardware was first read without.
        changed = _counts(state) != _counts(self._state) if self._state else bool(plugin_lists(capture))
        self._hardware_reader.follow(poll.live, capture, devices_changed=changed)
        self._state, self._ever_confirmed = state, self._ever_confirmed or state.holders_confirmed
        before, shown = self._shown, self._narrowed(state)
        self._shown = shown
        faults = self._fault_events(capture, state)
        if before:
            events = (*self._missed_restart(poll), *faults, *events_between(before, shown))
        else:
            events = (*self._missed_restart(poll), *opening_events(shown), *faults)
        self._dead = [plugin for plugin in self._dead if not _has_listed(state, plugin)]
        was_incomplete, incomplete = (
            self._shown_incomplete,
            self._stream_failed or bool(self._dead or (self._api and self._api.is_stale)),
        )
        self._shown_incomplete = incomplete
        if before:
            _warn_of_new_faults(before, shown)
        if events or incomplete != was_incomplete or (before and _looks_different(before, shown)):
            return Update(datetime.now(UTC), shown, events, incomplete)
        return None

    def _capture(self, poll: Poll) -> Capture:
        reports = [self._reports[socket] for socket in sorted(self._reports, key=natural)]
        probed = (report.plugin for report in reports if report.plugin)
        sockets = sockets_reading(poll.live.host, poll.capture, kubelet_status(poll.capture), probed, poll.connections)
        listings = {report.socket: report.listing for report in reports if report.listing}
        # An endpoint may have been asked before a socket in the registry came to stand for it.
        listings |= {each.socket: listings[each.endpoint] for each in sockets.value or () if each.endpoint in listings}
        capture = replace(poll.capture, name_hints=dict(self._names)).with_readings(
            {SOCKETS: sockets, DEVICE_LISTS: Reading(listings), KERNEL_LOG: self._log or Reading()}
        )
        if self._api:
            capture = capture.with_readings({API_OBJECTS: Reading(self._api.objects)})
            for node in self._api.objects.of(ApiKind.NODES) or ():
                capture = with_node_object(capture, node_object(node))
        return capture.with_readings(self._hardware.readings) if self._hardware else capture

    def _fault_events(self, capture: Capture, state: NodeState) -> list[Event]:
        """Those that have yet to be shown, and that fall on what is being watched."""
        faults, self._unshown_faults = self._unshown_faults, []
        events = fault_events(capture, state, faults)
        if not (events and (self._resource or state.socket)):
            return events
        watched = {resource.name for resource in Selection(resource=self._resource).resources(state)}
        hit = physicals_hit(state.hardware.physicals)
        addresses = {address for address in hit if any(watched.intersection(each.resources) for each in hit[address])}
        return [event for event in events if event.fault and event.fault.address in addresses]

    def _request_streams(self, host: Host, state: NodeState) -> bool:
        """Whether a first list is still to come."""
        self._stream_requests = self._stream_requests or StreamRequests(state, self._settings, self._resource)
        due = self._stream_requests.due(host, state, self._reports)
        for plugin, context in due:
            self._followers[plugin.socket].request_stream(context)
        return bool(due)

    def _missed_restart(self, poll: Poll) -> list[Event]:
        """For a kubelet that was back before we could find it down."""
        known = self._kubelet_instance
        if kubelet_status(poll.capture).state is not KubeletState.UP:
            self._kubelet_instance = None
        elif poll.capture[POD_RESOURCES].value is not None and poll.kubelet_instance:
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
            plugins = tuple(
                plugin for plugin in plugins if resource_matches(plugin.resource or plugin.driver, self._resource)
            )
        resources = tuple(Selection(resource=self._resource).resources(state))
        uncounted = state.uncounted
        if self._resource:
            uncounted = tuple(device for device in uncounted if resource_matches(device.resource, self._resource))
        return replace(state, plugins=plugins, resources=resources, uncounted=uncounted)


def _last_loss_of_a_link(reading: Reading[KernelLog] | None) -> int | None:
    """In seconds since the boot."""
    if reading is None or (log := reading.value) is None:
        return None
    return max(
        (round(each.last_time - log.booted) for each in log.faults if each.reason == LINK_WENT_DOWN), default=None
    )


def _looks_different(before: NodeState, now: NodeState) -> bool:
    return before.resources != now.resources or before.hardware.troubles != now.hardware.troubles


def _counts(state: NodeState) -> list[tuple[str, int, int | None]]:
    return [(resource.label, len(resource.devices), resource.allocatable) for resource in state.resources]


def _has_listed(state: NodeState, plugin: Plugin) -> bool:
    """Its successor may have another socket."""
    listed = [resource for resource in state.resources if resource.direct]
    if plugin.resource and any(resource.name == plugin.resource for resource in listed):
        return True
    return any(resource.socket == plugin.socket for resource in listed)


def _warn_of_new_faults(before: NodeState, now: NodeState) -> None:
    for caveat in now.caveats:
        if caveat.grave and caveat not in before.caveats:
            logging.getLogger("dpctl").warning("%s", caveat.text)


def _warn(error: DpctlError) -> None:
    logging.getLogger("dpctl").warning("%s. %s", error.cause, error.next_step)
