"""Reads what has happened to a node's devices."""

from datetime import datetime

from dpctl.actions.capture import capture
from dpctl.errors import DpctlError, InvalidRequest
from dpctl.judge.catalogue import sources_for_devices
from dpctl.judge.run import judged_state
from dpctl.model.events import Event
from dpctl.model.faults import EarlierLogs, has_dates
from dpctl.model.frozen import frozen
from dpctl.model.node import NodeState
from dpctl.settings import DEFAULTS, Settings
from dpctl.subjects.kernel_log.sources import EARLIER_LOGS, KERNEL_LOG, USUAL_SPAN, earlier_logs_of
from dpctl.subjects.kernel_log.timeline import last_seen, moment, past_events


@frozen
class History:
    state: NodeState
    # The oldest first.
    events: tuple[Event, ...]
    # When the node was read, which for a snapshot is when it was taken, and for a saved log when it ends.
    read_at: datetime
    # The time of the kernel log's oldest line, and whether that is the first since the node booted.
    log_begins: datetime
    log_is_whole: bool
    # Where older lines came from, such as "the journal", and the time of the oldest that was read.
    earlier_origins: tuple[str, ...] = ()
    earlier_begins: datetime | None = None
    earlier_error: DpctlError | None = None
    # Whether it is of a saved log, and whether that has dates. Without them, the times above count from the boot.
    is_a_log: bool = False
    is_dated: bool = True


async def read_history(settings: Settings = DEFAULTS, *, since: float | None = None) -> History:
    """The boots, faults and starts that the node remembers, or with `since` those of the last so many seconds.

    Raises if the kernel log cannot be read, as a history without it would pass for one without faults.
    """
    sources = [*sources_for_devices(), earlier_logs_of(since or USUAL_SPAN)]
    seen = await capture(settings, sources, takes_a_log=True)
    log, earlier = seen[KERNEL_LOG].required(), seen[EARLIER_LOGS].value or EarlierLogs()
    is_dated = not seen.is_a_log or has_dates(log)
    if since and not is_dated:
        raise InvalidRequest("this log has no dates", "Leave out --since, or save the output of `dmesg -T`.")
    state = judged_state(seen, settings)
    events = [each for each in past_events(seen, state) if since is None or last_seen(each) >= log.read_at - since]
    return History(
        state,
        tuple(events),
        moment(log.read_at),
        moment(log.begins),
        log.is_whole,
        earlier.origins,
        None if earlier.begins is None else moment(earlier.begins),
        seen[KERNEL_LOG].error or seen[EARLIER_LOGS].error,
        seen.is_a_log,
        is_dated,
    )
