"""Looks at a node again until each fault that a healthy node passes through has either lasted or passed."""

import asyncio
import posixpath
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from dpctl.actions.capture import capture
from dpctl.capture import Capture, Reading
from dpctl.errors import CallFailed, LimitExceeded, ProtocolViolation, Unreadable
from dpctl.model.kubelet import KubeletState
from dpctl.reading.source import Source
from dpctl.settings import Settings
from dpctl.subjects.kubelet.sources import KUBELET_VIEW, STATE_FILES, kubelet_status, state_file
from dpctl.subjects.plugins.sources import DEVICE_LISTS, SOCKETS, plugin_lists

_T = TypeVar("_T")

_MOST_PAUSES = 5


class Suspect(NamedTuple):
    """A fault that counts only once it has been seen, with the same witness, across this many pauses."""

    code: str
    subject: str
    pauses: int
    # Two looks can catch two writes of a file, or two restarts. This tells those from one fault that lasts.
    witness: Hashable
    is_file: bool


def suspects_in(seen: Capture, faults: Iterable[tuple[str, str, int]]) -> list[Suspect]:
    """Each fault is a code, a subject and its number of pauses."""
    files = {file.path: file.identity for kind in STATE_FILES if (file := state_file(seen, kind))}
    sockets = frozenset((plugin.socket, plugin.created) for plugin in seen[SOCKETS].value or ())
    instances = hash((seen.paths.pid, kubelet_status(seen).started, sockets))
    return [
        Suspect(code, subject, pauses, files.get(subject, instances), is_file=subject in files)
        for code, subject, pauses in faults
    ]


async def settle(
    seen: Capture,
    settings: Settings,
    sources: Collection[Source[Any]],
    examine: Callable[[Capture], tuple[_T, Iterable[Suspect]]],
    *,
    true_version: bool = False,
) -> tuple[Capture, _T]:
    """The last capture, and what `examine` made of it. A healthy node, or a saved one, is looked at only once.

    If the node never holds still, the faults that remain in doubt are marked `unconfirmed` in the capture.
    """
    result, suspects = examine(seen)
    lasted = dict.fromkeys(suspects, 0)
    at_every_look = {(each.code, each.subject) for each in lasted}
    for _ in range(_MOST_PAUSES):
        if not seen.live or not _in_doubt(lasted):
            return seen, result
        await _pause()
        seen = await _look_again(seen, settings, sources, true_version)
        result, suspects = examine(seen)
        lasted = {each: lasted.get(each, -1) + 1 for each in suspects}
        at_every_look &= {(each.code, each.subject) for each in lasted}
    # What shows at every look of a crash loop is no passing state, but a file can be caught at every write.
    unconfirmed = frozenset(
        (each.code, each.subject)
        for each in _in_doubt(lasted)
        if each.is_file or (each.code, each.subject) not in at_every_look
    )
    if not unconfirmed:
        return seen, result
    seen = replace(seen, unconfirmed=unconfirmed)
    return seen, examine(seen)[0]


async def _pause() -> None:
    """A second, so that a number of pauses is one of seconds too."""
    await asyncio.sleep(1)


def _in_doubt(lasted: dict[Suspect, int]) -> list[Suspect]:
    return [each for each, pauses in lasted.items() if pauses < each.pauses]


async def _look_again(
    earlier: Capture, settings: Settings, sources: Collection[Source[Any]], true_version: bool
) -> Capture:
    """No stream is opened twice, and no peer that was hung is waited for twice."""
    changing = {source for source in sources if not source.steady}
    if kubelet_status(earlier).state is KubeletState.UNRESPONSIVE:
        changing -= KUBELET_VIEW
    later = await capture(settings, changing, true_version=true_version, earlier=earlier)
    made_earlier = {plugin.socket: plugin.created for plugin in earlier[SOCKETS].value or ()}
    made_later = {plugin.socket: plugin.created for plugin in later[SOCKETS].value or ()}
    listings = {}
    for socket, listing in plugin_lists(earlier).items():
        has_restarted = made_later.get(socket) != made_earlier.get(socket)
        listings[socket] = _after_restart(socket, listing) if has_restarted else listing
    return later.with_readings({DEVICE_LISTS: Reading(listings)}) if listings else later


def _after_restart(socket: str, listing: Reading[_T]) -> Reading[_T]:
    """A list says nothing of the plugin's successor. A bad answer stands, since the stream may be what ended it."""
    error = listing.error
    is_leaving = isinstance(error, CallFailed) and error.status in ("UNAVAILABLE", "CANCELLED")
    if isinstance(error, CallFailed | ProtocolViolation | LimitExceeded | Unreadable) and not is_leaving:
        return listing
    cause = f"{posixpath.basename(socket)} restarted after it was asked for its list"
    return Reading(error=Unreadable(f"{cause} ({error.cause})" if error else cause, "Ask again."))
