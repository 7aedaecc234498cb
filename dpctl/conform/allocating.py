"""The checks of the calls that a kubelet makes for a container."""

import asyncio
from collections.abc import Collection, Iterator, Sequence

from dpctl.conform.connection import PluginConnection
from dpctl.conform.outcome import LOST, NO_LIST, Outcome, failed, passed, skipped, warned
from dpctl.conform.rig import SETTLING, Rig
from dpctl.errors import CallFailed, DpctlError, Unresponsive
from dpctl.model.allocation import ContainerResponse
from dpctl.model.host import CdiSpecs, HostPaths
from dpctl.model.wording import plural, some
from dpctl.subjects.cdi.responses import check_response
from dpctl.vendors.device_ids import units_of

UNKNOWN_ID = "dpctl-conform-no-such-device"
# NVIDIA's plugin takes seconds to weigh a larger offer.
_MOST_OFFERED = 8
_REJECTED = "It rejects the pod with UnexpectedAdmissionError."
_BLOCKED = "It waits for ever, and admits no other pod meanwhile."
_NONE_FREE = skipped("it lists no healthy device that this machine's own pods do not hold")


class Calls:
    """`held` has the devices that real pods may be using, which no call names."""

    def __init__(self, rig: Rig, timeout: float, held: Collection[str]) -> None:
        self._rig, self._timeout, self._held = rig, timeout, held
        # The resources on which even a valid Allocate crashes or hangs.
        self._broken: set[str | None] = set()

    async def check_allocate(self, link: PluginConnection) -> Outcome:
        if not (ids := self._usable(link)):
            return NO_LIST if link.devices is None else _NONE_FREE
        requests = [[ids[:1]], *([[ids[:3]], [ids[:1], ids[1:2]]] if len(ids) > 1 else [])]
        for containers in requests:
            asked = " and ".join(some(each) for each in containers)
            try:
                async with link.client() as client:
                    responses = await client.allocate_for(containers, self._timeout)
            except DpctlError as error:
                if not isinstance(error, CallFailed):
                    self._broken.add(link.resource)
                fix = "Answer Allocate for any of the healthy IDs; its log may say why it does not."
                return await self._call_failed(link, f"for {asked}, {error.cause}", error, fix)
            if len(responses) != len(containers):
                seen = f"it gave {plural(len(responses), 'response')} for {plural(len(containers), 'container')}"
                effect = "It sends one container at a time and reads the first response; other clients may send more."
                return failed(seen, effect if responses else _REJECTED, "Give one response for each container request.")
            if faults := [fault for response in responses for fault in _faults(response)]:
                effect = "It checks none of this and admits the pod, whose container then fails or lacks what it needs."
                return failed(f"for {asked}: {some(faults)}", effect, "Correct the response.")
        return passed("for one device, for several, and for two containers" if len(ids) > 1 else "for its one device")

    async def check_unknown(self, link: PluginConnection) -> Outcome:
        if link.resource in self._broken:
            return skipped("even a valid Allocate crashes or hangs")
        accepted = False
        odd: dict[str, list[list[str]]] = {
            "an unknown ID": [[UNKNOWN_ID]],
            "no containers": [],
            "a container with no IDs": [[]],
        }
        for what, containers in odd.items():
            had_stream, hung = bool(link.stream and link.stream.is_open), False
            try:
                async with link.client() as client:
                    await client.allocate_for(containers, self._timeout)
                accepted = accepted or containers == [[UNKNOWN_ID]]
            except DpctlError as error:
                hung = isinstance(error, Unresponsive)
            await asyncio.sleep(SETTLING / 2)
            if hung:
                return failed(f"Allocate with {what} got no answer", _BLOCKED, "Answer it with an error.")
            if trouble := await self._rig.trouble(link, had_stream=had_stream):
                effect = f"It can send the ID of a device that has just gone, and other clients anything. {LOST}"
                return failed(
                    f"after Allocate with {what}, {trouble}", effect, "Check the request, and answer with an error."
                )
        if accepted:
            effect = "For a device that has just gone, it starts the container without one rather than reject the pod."
            return warned(f"it allocates the unknown ID {UNKNOWN_ID}", effect, "Answer an unknown ID with an error.")
        return passed("it refuses an unknown ID, and survives empty requests")

    async def check_preferred(self, link: PluginConnection) -> Outcome:
        if not link.options.preferred_allocation_available:
            return skipped("not advertised")
        if not (ids := self._usable(link)[:_MOST_OFFERED]):
            return NO_LIST if link.devices is None else _NONE_FREE
        for offer, must, size in _offers(ids):
            try:
                async with link.client() as client:
                    chosen = await client.preferred_allocation(offer, must, size, timeout=self._timeout)
            except DpctlError as error:
                return await self._call_failed(link, error.cause, error, "Implement it, or do not advertise it.")
            faults = {
                f"{len(set(chosen))} distinct of {len(chosen)}, not {size}": not len(set(chosen))
                == len(chosen)
                == size,
                f"{some(set(chosen) - set(offer))} was not offered": set(chosen) - set(offer),
                f"{some(set(must) - set(chosen))} must be included": set(must) - set(chosen),
            }
            if wrong := [fault for fault, applies in faults.items() if applies]:
                seen = f"asked for {size} of {some(offer)}, it chose {some(chosen) or 'none'}: {'; '.join(wrong)}"
                effect = "It silently drops or adds devices at random, so the pod runs on a set that nobody chose."
                return failed(seen, effect, "Return allocation_size IDs from the offer, starting with the must-haves.")
        return passed("the right size, from the offer, with the must-haves")

    async def check_pre_start(self, link: PluginConnection) -> Outcome:
        if not link.options.pre_start_required:
            return skipped("not advertised")
        if not (ids := self._usable(link)[:1]):
            return NO_LIST if link.devices is None else _NONE_FREE
        try:
            async with link.client() as client:
                await client.pre_start_with(ids, self._timeout)
        except DpctlError as error:
            effect = "It admits the pod, but its container never starts: each attempt gets 30s."
            return failed(error.cause, effect, "Answer PreStartContainer in time, or do not ask for it.")
        return passed(f"answered for {ids[0]}")

    def _usable(self, link: PluginConnection) -> list[str]:
        """One replica of each device first. A misspelt health is another check's finding, and no obstacle here."""
        ids = dict.fromkeys(d.id for d in link.devices or () if d.id and d.health.strip().lower() in ("healthy", ""))
        free = {device_id: unit for device_id, unit in units_of(list(ids)).items() if unit not in self._held}
        return list(dict.fromkeys([*{unit: device_id for device_id, unit in free.items()}.values(), *free]))

    async def _call_failed(self, link: PluginConnection, seen: str, error: DpctlError, fix: str) -> Outcome:
        if isinstance(error, CallFailed | Unresponsive):
            return failed(seen, _REJECTED if isinstance(error, CallFailed) else _BLOCKED, fix)
        trouble = await self._rig.trouble(link, had_stream=False)
        return failed(f"{seen}; {trouble}" if trouble else seen, f"{_REJECTED} {LOST}" if trouble else _REJECTED, fix)


def _offers(ids: Sequence[str]) -> Iterator[tuple[Sequence[str], Sequence[str], int]]:
    """Each end of the list is once left out and once required, so that no fixed order passes by luck."""
    yield ids, (), 1
    if len(ids) > 1:
        yield from ((offer, (), min(2, len(offer))) for offer in (ids[1:], ids[:-1]))
        yield from ((ids, [must], min(2, len(ids) - 1)) for must in (ids[0], ids[-1]))


def _faults(response: ContainerResponse) -> Iterator[str]:
    """Whether its paths exist is left to `dpctl allocate` on a node: the plugin may well run on another machine."""
    yield from (f"the variable name {name!r} is not valid" for name, _ in response.envs if not name or "=" in name)
    paths = [
        *((m.container_path, m.host_path) for m in response.mounts),
        *((d.container_path, d.host_path) for d in response.devices),
    ]
    yield from (f"the path {path!r} is not absolute" for pair in paths for path in pair if not path.startswith("/"))
    for fault in check_response(response, HostPaths(), CdiSpecs(unseen=("the host is not looked at",))):
        if fault.code in ("bad-permissions", "container-path-clash", "cdi-unresolved"):
            yield fault.fact
