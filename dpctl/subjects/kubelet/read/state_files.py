"""The kubelet's state files, and those that the user brings."""

import os
import sys
from typing import Any

from dpctl.capture import Reading
from dpctl.checkpoint.files import misplaced
from dpctl.checkpoint.raw_file import SEE_VERIFY, RawFile
from dpctl.errors import MAX_BYTES, Damaged, DpctlError, Unreadable, file_error
from dpctl.reading.host import Host, file_identity


def read_state_file(host: Host, kind: str, path: str, earlier: Reading[Any]) -> Reading[Any]:
    """One of the kubelet's own. `earlier` is returned if it was made from this very file, which spares parsing."""
    if earlier.raw and earlier.raw.identity == file_identity(host.stat(path)):
        return earlier
    data, status = host.read_with_status(path)
    return state_file_reading(RawFile(path, host.local(path), data, kind, file_identity(status), status.st_mtime))


def state_file_reading(file: RawFile) -> Reading[Any]:
    try:
        contents = file.documents()[0].contents
        if contents.type != file.own_type:
            raise misplaced(file.path, contents.type, file.own_type or "")
    except Damaged as damage:
        return Reading(error=Damaged(damage.cause, SEE_VERIFY, file_type=damage.file_type), raw=file)
    except DpctlError as error:
        return Reading(error=error, raw=file)
    return Reading(contents, raw=file)


def find_given_file(host: Host, path: str) -> str:
    """Our name for a file that the user named: a path of ours, or failing that one of the node's."""
    try:
        return path if path == "-" or os.path.lexists(path) else host.local(host.own_path(path))
    except OSError as error:
        raise file_error(path, error) from error


def read_given_file(path: str, local: str) -> RawFile:
    """It may be a pipe whose writer takes its time, so it has no deadline. "-" is standard input."""
    try:
        if path == "-":
            return RawFile(path, None, sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b"")
        if os.path.isdir(local):
            raise Unreadable(f"{path} is a directory", "Give a state file in it.")
        with open(local, "rb") as file:
            return RawFile(path, local, file.read(MAX_BYTES + 1))
    except OSError as error:
        raise file_error(path, error) from error
