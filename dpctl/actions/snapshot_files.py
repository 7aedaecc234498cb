"""Puts snapshots on disk. No file but an earlier snapshot is replaced, and none is left to pass for what it is not."""

import contextlib
import itertools
import os
import re
import stat

from dpctl.actions.atomic import commit, staged
from dpctl.checkpoint.files import FILE_NAMES
from dpctl.errors import DpctlError, InvalidRequest, Refused
from dpctl.model.wording import some
from dpctl.text.decoding import decode_text

_HEAD = 64 << 10
_OPENING = re.compile(r'\s*\{\s*"apiVersion":\s*"dpctl/v1",\s*"kind":\s*"Snapshot",')
_STALE, _UNANSWERED = ".json.stale", ".unanswered"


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
        if os.path.isfile(path) and os.path.getsize(path) and not _is_snapshot(path):
            raise Refused(f"{path} exists, and is not a snapshot", "Give another name, or remove that file first.")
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


def check_all_redacted(folder: str) -> None:
    """A folder of redacted snapshots is made to be handed on whole."""
    paths = sorted(entry.path for entry in os.scandir(folder) if entry.is_file())
    if plain := [os.path.basename(each) for each in paths if _is_snapshot(each) and not _is_redacted(each)]:
        raise Refused(f"{folder} holds snapshots that are not redacted: {some(plain)}", "Give an empty folder.")


def set_aside(path: str) -> str | None:
    """For a node that gave no new snapshot. Returns the new name of its old one, if there is one."""
    if not (os.path.isfile(path) and _is_snapshot(path)):
        return None
    names = (f"{path.removesuffix('.json')}{_STALE}{number or ''}" for number in itertools.count())
    free = next(name for name in names if not os.path.lexists(name))
    os.rename(path, free)
    return free


def mark_unanswered(folder: str, node: str, *, has_answered: bool) -> None:
    """An empty file stands for a node that gave no snapshot. Without it, the folder would pass for the whole fleet."""
    path = os.path.join(folder, f"{node}{_UNANSWERED}")
    with contextlib.suppress(FileNotFoundError, FileExistsError):
        if not has_answered:
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        elif not os.path.getsize(path):
            os.remove(path)


def unanswered_node(path: str) -> str | None:
    """The node, if this is the file of `mark_unanswered` or of `set_aside`."""
    found = re.fullmatch(
        rf"(.+)(?:{re.escape(_STALE)}[0-9]*|{re.escape(_UNANSWERED)})(?:\.gz)?", os.path.basename(path)
    )
    return found[1] if found else None


def _is_snapshot(path: str) -> bool:
    """By its first keys, so that one which was cut short counts too."""
    return bool(_OPENING.match(_head(path)))


def _is_redacted(path: str) -> bool:
    return bool(re.search(r'"redacted":\s*true', _head(path)))


def _head(path: str) -> str:
    with open(path, "rb") as file:
        return decode_text(file.read(_HEAD))
