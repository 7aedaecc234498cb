"""Takes a snapshot, and puts it on disk."""

import os
import stat
from collections.abc import Sequence

from dpctl.actions.atomic import commit, staged
from dpctl.actions.capture import capture
from dpctl.actions.diagnose import examine
from dpctl.actions.settle import settle
from dpctl.checkpoint.files import FILE_NAMES
from dpctl.errors import MAX_SNAPSHOT_BYTES, DpctlError, InvalidRequest
from dpctl.judge.catalogue import all_sources
from dpctl.model.frozen import frozen
from dpctl.model.node import NodeState
from dpctl.settings import DEFAULTS, Settings
from dpctl.snapshot.envelope import too_large
from dpctl.snapshot.writing import encode_snapshot
from dpctl.subjects.api.requests import everything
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
    sources = all_sources()
    if settings.snapshot is None:
        first = await capture(settings, sources, lists_of=resources or [None], true_version=True, api=everything)
    else:
        first = await capture(settings, [*sources, ALL_SAVED_LISTS], true_version=True, api=everything)
    # A snapshot cannot be looked at twice, so it must not hold what a second look would have cleared.
    seen, (state, _) = await settle(first, settings, sources, lambda each: examine(each, settings), true_version=True)
    if len(data := encode_snapshot(seen, sources, redact=redact)) > MAX_SNAPSHOT_BYTES:
        raise too_large("this node's state")
    return Snapshot(data, state, redact or seen.redacted)


def make_folder(path: str) -> None:
    try:
        os.makedirs(path, 0o700, exist_ok=True)
    except OSError as error:
        cause = f"cannot make the folder {path}: {(error.strerror or '').lower()}"
        raise DpctlError(cause, "Several nodes need a folder, for a file each.") from error


def write_snapshot(path: str, data: bytes) -> None:
    """Whole or not at all, and for its owner alone."""
    if not path or os.path.isdir(path) or path.endswith("/"):
        raise InvalidRequest(f"{path or 'an empty name'} is no place for a file", "Give the name of a file, or -.")
    if os.path.basename(os.path.realpath(path)) in FILE_NAMES.values():
        raise InvalidRequest(f"{path} is the name of one of the kubelet's state files", "Give another name.")
    try:
        if os.path.exists(path) and not stat.S_ISREG(os.stat(path).st_mode):
            with open(path, "wb") as stream:  # such as /dev/stdout, which a rename would replace
                stream.write(data)
            return
        with staged(os.path.realpath(path), data) as temporary:
            commit(temporary, os.path.realpath(path))
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = f"cannot write {path}: {(error.strerror or '').lower()}"
        raise DpctlError(cause, "Give a place that can be written, or - for standard output.") from error
