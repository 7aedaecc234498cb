"""Runs the checks. One failure hides no other: a plugin that a check has broken is started again for the next."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, field
from difflib import get_close_matches
from functools import partial

from dpctl.conform import greeting, lifecycle, listing
from dpctl.conform.allocating import Calls
from dpctl.conform.connection import PluginConnection, soon
from dpctl.conform.exposure import isolated
from dpctl.conform.folders import held_on_this_node, open_place
from dpctl.conform.lifecycle import Links, Outcomes
from dpctl.conform.outcome import GONE, NO_LIST, Outcome, skipped
from dpctl.conform.rig import Rig
from dpctl.errors import InvalidRequest, Refused
from dpctl.model.conformance import CHECKS, CheckResult, Status
from dpctl.model.frozen import frozen
from dpctl.model.ordering import natural
from dpctl.rpc.connection import DEFAULT_TIMEOUT
from dpctl.rpc.plugin import ALLOCATION_TIMEOUT
from dpctl.settings import DEFAULTS, Settings

# For a plugin that someone else has yet to start.
_WAIT_FOR_A_STRANGER = 300.0
# A process's other resources follow its first within this time.
_STRAGGLERS = 1.0
_Check = Callable[[PluginConnection], Awaitable[Outcome]]
_UNREGISTERED = skipped("it never registered")


@frozen
class Suite:
    _: KW_ONLY
    # Empty to wait for a plugin that someone else starts, in `Settings.plugin_dir`.
    command: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=lambda: os.environ)
    trigger: str | None = None
    only: Collection[str] = ()
    skip: Collection[str] = ()
    # In seconds, for a registration or a change of health. None: three times the timeout.
    wait: float | None = None
    # False only for dpctl's own example, which touches nothing but its `Settings.plugin_dir`.
    isolate: bool = True
    # Called once nothing has been refused, just before the plugin is started.
    on_start: Callable[[], None] = lambda: None
    on_progress: Callable[[str], None] = lambda _: None


async def run_suite(suite: Suite, settings: Settings = DEFAULTS) -> list[CheckResult]:
    """Calls Allocate and PreStartContainer on whatever hardware the plugin finds."""
    for code in (*suite.only, *suite.skip):
        if code not in CHECKS:
            raise InvalidRequest(
                f"there is no check {code!r}", f"Did you mean {get_close_matches(code, CHECKS, 1, 0)[0]}?"
            )
    if not (suite.command or settings.plugin_dir):
        raise InvalidRequest(
            "no plugin is given", "Put its command after --, or name the --plugin-dir where it will appear."
        )
    timeout = settings.timeout or DEFAULT_TIMEOUT
    with contextlib.ExitStack() as stack:
        place = stack.enter_context(open_place(settings))
        if suite.isolate:
            place = stack.enter_context(isolated(place, suite.command, settings))
        rig = Rig(place, suite.command, suite.environment, timeout, suite.wait or 3 * timeout)
        run = _Run(suite, rig, Calls(rig, settings.timeout or ALLOCATION_TIMEOUT, held_on_this_node(settings)))
        suite.on_start()
        try:
            await rig.start()
            await run.all_checks()
        finally:
            await rig.stop()
    return sorted(run.results, key=lambda each: (natural(each.resource or ""), CHECKS.index(each.code)))


class _Run:
    def __init__(self, suite: Suite, rig: Rig, calls: Calls) -> None:
        self._suite, self._rig, self._calls = suite, rig, calls
        self._results: list[CheckResult] = []
        # Failures of checks that were not asked for, and the resources on which they kept another from running.
        self._unasked: list[CheckResult] = []
        self._blocked: set[str | None] = set()
        self._began = time.monotonic()
        self._unreachable: set[str | None] = set()

    @property
    def results(self) -> list[CheckResult]:
        shown = [*self._results, *(each for each in self._unasked if each.resource in self._blocked)]
        return list({(each.code, each.resource): each for each in shown}.values())

    async def all_checks(self) -> None:
        rig = self._rig
        await self._await_registrations()
        if rig.dra_driver and rig.first.keys() <= {rig.dra_driver}:
            cause = f"{rig.dra_driver} is a DRA driver, and these checks are of the device plugin API"
            raise Refused(cause, "Run `dpctl doctor` on a node that has it.")
        if not rig.first:
            self._record("registers", None, greeting.never_registered(rig))
            for code in CHECKS[1:]:
                self._record(code, None, _UNREGISTERED)
            return
        done: list[str | None] = []
        while pending := [resource for resource in rig.first if resource not in done]:
            for resource in pending:
                await self._check_resource(resource)
            # A broken device may leave the list, so the IDs are compared first.
            await self._check_all("reregisters", pending, partial(lifecycle.check_reregisters, rig))
            trigger = None if done else self._suite.trigger
            await self._check_all(
                "health-update", pending, partial(lifecycle.check_health_update, rig, trigger=trigger)
            )
            done += pending
        await self._check_all("shutdown", done, partial(lifecycle.check_shutdown, rig))

    async def _await_registrations(self) -> None:
        rig, suite = self._rig, self._suite
        suite.on_progress("waiting for the plugin to register")
        patience = rig.wait if suite.command or suite.wait else _WAIT_FOR_A_STRANGER
        await soon(lambda: rig.first or rig.registering or rig.ending, patience)
        count = -1
        while count != len(rig.first):
            count = len(rig.first)
            await soon(lambda: not rig.registering or rig.ending, float("inf"))
            await asyncio.sleep(_STRAGGLERS if rig.first else 0)
            if rig.first and suite.command:  # a socket that is there already will most likely register
                await soon(lambda: not rig.unclaimed_sockets() or rig.ending, rig.timeout)
        if not (rig.first or rig.ending) and suite.command and (sockets := rig.unclaimed_sockets()):
            await rig.adopt(sockets[0])

    async def _check_resource(self, resource: str | None) -> None:
        rig, calls = self._rig, self._calls
        self._record("registers", resource, greeting.check_registers(rig, rig.first[resource]))
        self._suite.on_progress(f"{resource or 'the plugin'}: first-list")
        link = await self._as_registered(resource)
        observed: dict[str, _Check] = {
            "options": greeting.check_options,
            "first-list": partial(listing.check_first_list, rig),
            "devices": listing.check_devices,
            "topology": listing.check_topology,
        }
        for code, check in observed.items():
            self._record(code, resource, await check(link) if link else GONE)
        active: dict[str, _Check] = {
            "authority": greeting.check_authority,
            "allocate": calls.check_allocate,
            "allocate-unknown": calls.check_unknown,
            "preferred": calls.check_preferred,
            "pre-start": calls.check_pre_start,
            "second-stream": partial(lifecycle.check_second_stream, rig),
        }
        for code, call in active.items():
            self._suite.on_progress(f"{resource or 'the plugin'}: {code}")
            link = await self._working(resource) if self._runs(code) else None
            self._record(code, resource, await call(link) if link else GONE)

    async def _as_registered(self, resource: str | None) -> PluginConnection | None:
        """For the checks that go by what was seen. A refusal, even a sibling's, may have made the plugin leave."""
        rig = self._rig
        link = rig.links.get(resource)
        if link:
            await listing.hold(link)
        refused = any(each.refusal for each in rig.first.values())
        if link is None or (refused and await rig.trouble(link, had_stream=False)):
            link = await rig.renewed(resource) or link
            if link:
                await listing.hold(link)
        rig.first[resource].keeps_stream = bool(link and link.keeps_stream)
        return link

    async def _check_all(
        self, code: str, resources: Sequence[str | None], check: Callable[[Links], Awaitable[Outcomes]]
    ) -> None:
        self._suite.on_progress(code)
        needs_plugin = (
            self._runs(code)
            and (code != "health-update" or self._suite.trigger)
            and (code != "shutdown" or self._suite.command)
        )
        if needs_plugin:
            for resource in resources:
                await self._working(resource)
        # One restart renews the links of all.
        known = self._rig.links if needs_plugin else self._rig.first
        links = {resource: known[resource] for resource in resources if resource in known.keys() - self._unreachable}
        outcomes = await check(links) if links and self._runs(code) else {}
        for resource in resources:
            self._record(code, resource, outcomes.get(resource, GONE))

    async def _working(self, resource: str | None) -> PluginConnection | None:
        link = None if resource in self._unreachable else await self._rig.working(resource)
        if link is None:
            self._unreachable.add(resource)
        return link

    def _runs(self, code: str) -> bool:
        return code in (self._suite.only or CHECKS) and code not in self._suite.skip

    def _record(self, code: str, resource: str | None, outcome: Outcome) -> None:
        log = self._rig.log if outcome.status in (Status.FAIL, Status.WARN) else ()
        seconds, self._began = time.monotonic() - self._began, time.monotonic()
        result = CheckResult(code, resource, *outcome, log, seconds)
        if self._runs(code):
            self._results.append(result)
            if outcome in (GONE, NO_LIST, _UNREGISTERED):
                self._blocked.add(resource)
            return
        if code in self._suite.skip:
            self._results.append(CheckResult(code, resource, *skipped("left out by --skip")))
        if outcome.status is Status.FAIL:
            self._unasked.append(result)
