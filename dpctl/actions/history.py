"""Reads what has happened to a node's devices."""

from datetime import datetime

from dpctl.actions.capture import capture
from dpctl.judge.catalogue import sources_for_devices
from dpctl.judge.run import judged_state
from dpctl.model.events import Event
from dpctl.model.frozen import frozen
from dpctl.model.node import NodeState
from dpctl.settings import DEFAULTS, Settings
from dpctl.subjects.kernel_log.sources import KERNEL_LOG
from dpctl.subjects.kernel_log.timeline import last_seen, moment, past_events


@frozen
class History:
    state: NodeState
    # The oldest first.
    events: tuple[Event, ...]
    # When the node was read, which for a snapshot is when it was taken.
    read_at: datetime
    # The time of the kernel log's oldest line, and whether that is the first since the node booted.
    log_begins: datetime
    log_is_whole: bool


async def read_history(settings: Settings = DEFAULTS, *, since: float | None = None) -> History:
    """The faults and starts that the node remembers, or with `since` those of the last so many seconds.

    Raises if the kernel log cannot be read, as a history without it would pass for one without faults.
    """
    seen = await capture(settings, sources_for_devices())
    log = seen[KERNEL_LOG].required()
    state = judged_state(seen, settings)
    events = [each for each in past_events(seen, state) if since is None or last_seen(each) >= log.read_at - since]
    return History(state, tuple(events), moment(log.read_at), moment(log.begins), log.is_whole)
