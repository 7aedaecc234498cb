"""Takes a snapshot, and puts it on disk."""

import os
import stat
from collections.abc import Sequence

from dpctl.checkpoint.files import FILE_NAMES
from dpctl.errors import MAX_SNAPSHOT_BYTES, DpctlError, InvalidRequest
from dpctl.model.frozen import frozen
from dpctl.model.node import NodeState
from dpctl.node.atomic import commit, staged
from dpctl.node.join import join
from dpctl.node.settings import DEFAULTS, Settings
from dpctl.node.snapshot import redact as redaction
from dpctl.node.snapshot.envelope import too_large
from dpctl.node.snapshot.saved import load_snapshot
from dpctl.node.snapshot.writing import encode_snapshot
from dpctl.node.survey import require_node, survey_node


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
    if settings.snapshot is None:
        survey = await survey_node(settings, resources=resources)
        state = require_node(survey, settings)
    else:
        survey = load_snapshot(settings)
        state = join(survey.sources)
    survey = redaction.redact(survey) if redact else survey
    if len(data := encode_snapshot(survey)) > MAX_SNAPSHOT_BYTES:
        raise too_large("this node's state")
    return Snapshot(data, state, survey.redacted)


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
