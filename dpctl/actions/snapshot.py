"""Takes a snapshot, and puts it on disk."""

from collections.abc import Sequence

from dpctl.actions.capture import capture
from dpctl.actions.diagnose import examine
from dpctl.actions.settle import settle
from dpctl.errors import MAX_SNAPSHOT_BYTES
from dpctl.judge.catalogue import all_sources
from dpctl.model.frozen import frozen
from dpctl.model.node import NodeState
from dpctl.settings import DEFAULTS, Settings
from dpctl.snapshot.envelope import too_large
from dpctl.snapshot.writing import encode_snapshot
from dpctl.subjects.api.for_diagnosis import everything
from dpctl.subjects.containers.sources import OWN_LOGS
from dpctl.subjects.plugins.sources import ALL_SAVED_LISTS
from dpctl.subjects.plugins.stream_policy import check_force


@frozen
class Snapshot:
    # What `Settings.snapshot` takes.
    data: bytes
    state: NodeState
    redacted: bool


async def take_snapshot(
    settings: Settings = DEFAULTS, *, redact: bool = False, resources: Sequence[str] = ()
) -> Snapshot:
    """Sources that fail are saved as failed. Of `settings.snapshot` it makes a copy, to redact one afterwards.

    `resources` limits which plugins `settings.direct` asks.
    """
    check_force(settings, None)
    sources = all_sources() | ({OWN_LOGS} if settings.log_of else set())
    if settings.snapshot is None:
        first = await capture(settings, sources, lists_of=resources or [None], true_version=True, api=everything)
    else:
        first = await capture(settings, [*sources, ALL_SAVED_LISTS], true_version=True, api=everything)
    # A snapshot cannot be looked at twice, so it must not hold what a second look would have cleared.
    seen, (state, _) = await settle(first, settings, sources, lambda each: examine(each, settings), true_version=True)
    if len(data := encode_snapshot(seen, sources, redact=redact)) > MAX_SNAPSHOT_BYTES:
        raise too_large("this node's state")
    return Snapshot(data, state, redact or seen.redacted)
