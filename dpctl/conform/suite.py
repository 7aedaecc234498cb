"""Runs the checks. One failure hides no other: a plugin that a check has broken is started again for the next."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial

from dpctl.conform import greeting, lifecycle, listing
from dpctl.conform.allocating import Calls
from dpctl.conform.lifecycle import Links, Outcomes
from dpctl.conform.link import Link, soon
from dpctl.conform.outcome import Outcome, skipped
from dpctl.conform.place import held_on_this_node, open_place
from dpctl.conform.rig import Rig
from dpctl.errors import InvalidRequest
from dpctl.model.conformance import CHECKS, CheckResult, Status
from dpctl.model.ordering import natural
from dpctl.node.settings import DEFAULTS, Settings
from dpctl.rpc.connection import DEFAULT_TIMEOUT
from dpctl.rpc.plugin import ALLOCATION_TIMEOUT

# For a plugin that someone else has yet to start.
_WAIT_FOR_A_STRANGER = 300.0
# A process's other resources follow its first within this time.
_STRAGGLERS = 1.0
_GONE = skipped("the plugin could not be reached")


@dataclass(frozen=True, kw_only=True)
class Suite:
    # Empty to wait for a plugin that someone else starts, in `Settings.plugin_dir`.
    command: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=lambda: os.environ)
    trigger: str | None = None
    only: Collection[str] = ()
    skip: Collection[str] = ()
    # In seconds, for a registration or a change of health. None: three times the timeout.
    wait: float | None = None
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
    with open_place(settings) as place:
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
        self.results: list[CheckResult] = []
        self._began = time.monotonic()
        self._unreachable: set[str | None] = set()

    async def all_checks(self) -> None:
        rig = self._rig
        await self._await_registrations()
        if not rig.first:
            self._record("registers", None, greeting.never_registered(rig))
            for code in CHECKS[1:]:
                self._record(code, None, skipped("it never registered"))
            return
        done: list[str | None] = []
        while pending := [resource for resource in rig.first if resource not in done]:
            done.append(pending[0])
            await self._check_resource(pending[0])
        # A broken device may leave the list, so the IDs are compared first.
        await self._check_all("reregisters", done, partial(lifecycle.check_reregisters, rig))
        await self._check_all(
            "health-update", done, partial(lifecycle.check_health_update, rig, trigger=self._suite.trigger)
        )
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
        if (
            not rig.first
            and not rig.ending
            and len(sockets := rig.place.sockets(rig.place.plugin_dir)) == 1
            and suite.command
        ):
            await rig.adopt(sockets[0])

    async def _check_resource(self, resource: str | None) -> None:
        rig, calls = self._rig, self._calls
        self._record("registers", resource, greeting.check_registers(rig, rig.first[resource]))
        self._suite.on_progress(f"{resource or 'the plugin'}: first-list")
        # These go by what was seen, so they need no second chance unless the plugin left before it had said anything.
        link = rig.links.get(resource) if not rig.first[resource].refusal else None
        link = link or await self._working(resource)
        if link:
            await listing.hold(link)
            rig.first[resource].keeps_stream = link.keeps_stream
        observed = {
            "options": greeting.check_options,
            "first-list": listing.check_first_list,
            "devices": listing.check_devices,
            "topology": listing.check_topology,
        }
        for code, check in observed.items():
            self._record(code, resource, await check(link) if link else _GONE)
        active: dict[str, Callable[[Link], Awaitable[Outcome]]] = {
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
            self._record(code, resource, await call(link) if link else _GONE)

    async def _check_all(
        self, code: str, resources: Sequence[str | None], check: Callable[[Links], Awaitable[Outcomes]]
    ) -> None:
        self._suite.on_progress(code)
        needs_plugin = (
            self._runs(code)
            and (code != "health-update" or self._suite.trigger)
            and (code != "shutdown" or self._suite.command)
        )
        for resource in resources if needs_plugin else ():
            await self._working(resource)
        # One restart renews the links of all.
        known = self._rig.links if needs_plugin else self._rig.first
        links = {resource: known[resource] for resource in resources if resource in known}
        outcomes = await check(links) if links and self._runs(code) else {}
        for resource in resources:
            self._record(code, resource, outcomes.get(resource, _GONE))

    async def _working(self, resource: str | None) -> Link | None:
        link = None if resource in self._unreachable else await self._rig.working(resource)
        if link is None:
            self._unreachable.add(resource)
        return link

    def _runs(self, code: str) -> bool:
        return code in (self._suite.only or CHECKS) and code not in self._suite.skip

    def _record(self, code: str, resource: str | None, outcome: Outcome) -> None:
        # Without a registration nothing else can be tested, so that failure always shows.
        if not self._runs(code) and not (
            code == "registers" and outcome.status is Status.FAIL and resource not in self._rig.links
        ):
            if code not in self._suite.skip:
                return
            outcome = skipped("left out by --skip")
        log = self._rig.log if outcome.status in (Status.FAIL, Status.WARN) else ()
        seconds, self._began = time.monotonic() - self._began, time.monotonic()
        self.results.append(CheckResult(code, resource, *outcome, log, seconds))
