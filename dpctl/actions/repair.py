"""Writes repaired state files."""

import contextlib
import errno
import itertools
import os
import time
from collections.abc import Iterator, Sequence

from dpctl.actions.atomic import commit, remove_leftovers, staged, sync_folder
from dpctl.capture import KubeletPaths
from dpctl.checkpoint.files import FILE_NAMES
from dpctl.checkpoint.problems import Target
from dpctl.checkpoint.repair_plan import Repair, Written
from dpctl.errors import DpctlError, InvalidRequest, PermissionDenied, Refused
from dpctl.reading.host import Host
from dpctl.settings import Settings
from dpctl.subjects.kubelet.read.locate import POD_RESOURCES_SOCKET
from dpctl.subjects.kubelet.read.presence import is_served

_BACKUPS = "dpctl-backups"


def write_in_place(
    settings: Settings, paths: KubeletPaths, repairs: Sequence[Repair], target: Target
) -> dict[str, Written]:
    """By path. Every backup and every new file is complete before the first old one is replaced."""
    changed = [(each, os.path.realpath(each.raw.local or ""), each.data) for each in repairs if each.data is not None]
    host = Host(settings.host_root)
    written, ready = {}, []
    with _explaining("so no state file was changed"), contextlib.ExitStack() as stack:
        for each, local, _ in changed:
            if not os.path.isfile(local):
                raise InvalidRequest(f"{each.raw.path} is not a file that can be replaced", "Use --to PATH.")
            _require_no_kubelet(each.raw.path, local, bool(each.raw.own_type) and target.running)
        # Of every file, since a run that was killed may have replaced some and left the others' copies.
        for local in (os.path.realpath(each.raw.local) for each in repairs if each.raw.local and not target.running):
            remove_leftovers(*os.path.split(local))
        for each, local, data in changed:
            ready.append(stack.enter_context(staged(local, data, like=local)))
            backup = _back_up(local, each.raw.data, os.path.realpath(host.local(paths.plugin_dir)))
            written[each.raw.path] = Written(each.raw.path, host.own_path(backup))
        for each, local, _ in changed:
            _require_no_kubelet(each.raw.path, local, False)
            with open(local, "rb") as current:
                if current.read(len(each.raw.data) + 1) != each.raw.data:
                    raise Refused(f"{each.raw.path} changed while it was being repaired", "Stop what writes it.")
        with _explaining("and only some files may have been replaced"):
            for (_, local, _), temporary in zip(changed, ready, strict=True):
                commit(temporary, local)
    return written


def write_copies(repairs: Sequence[Repair], destination: str, *, as_folder: bool) -> dict[str, Written]:
    """Never over an existing file. A file that needs nothing is copied as it is."""
    in_folder = as_folder or os.path.isdir(destination) or destination.endswith("/")
    paths = [
        os.path.join(destination, FILE_NAMES[r.before.contents.type]) if in_folder else destination for r in repairs
    ]
    with _explaining("so there is no complete copy"), contextlib.ExitStack() as stack:
        for path in paths:
            if os.path.lexists(path):
                raise Refused(f"refused to overwrite {path}", "Give --to a new path, or use --write to replace a file.")
            if os.path.basename(path) in FILE_NAMES.values():
                _require_no_kubelet(path, os.path.realpath(path), False)
        if in_folder:
            os.makedirs(destination, 0o700, exist_ok=True)
        ready = [stack.enter_context(staged(p, r.data or r.raw.data)) for p, r in zip(paths, repairs, strict=True)]
        for temporary, path in zip(ready, paths, strict=True):
            commit(temporary, path)
    return {each.raw.path: Written(path) for each, path in zip(repairs, paths, strict=True)}


def _require_no_kubelet(path: str, local: str, known_to_run: bool) -> None:
    """Looks beside the file too, since it may belong to a kubelet that the options do not point to."""
    beside = ("kubelet.sock", POD_RESOURCES_SOCKET, "device-plugins/kubelet.sock")
    is_in_place = os.path.basename(local) in FILE_NAMES.values()
    if known_to_run or (is_in_place and any(is_served(Host(), f"{os.path.dirname(local)}/{s}") for s in beside)):
        raise Refused(
            f"refused to write {path} while its kubelet runs: it would ignore the change and overwrite it",
            "Stop the kubelet first; running pods carry on without it. Or write a copy elsewhere with --to.",
        )


def _back_up(local: str, data: bytes, plugin_dir: str) -> str:
    folder, name = os.path.split(local)
    # Kubelets up to 1.32 empty the plugin directory when they start.
    if folder == plugin_dir or os.path.basename(folder) == "device-plugins" or os.path.exists(f"{folder}/kubelet.sock"):
        folder = os.path.dirname(folder)
    os.makedirs(f"{folder}/{_BACKUPS}", 0o700, exist_ok=True)
    sync_folder(folder)
    remove_leftovers(f"{folder}/{_BACKUPS}", name)
    stem = f"{folder}/{_BACKUPS}/{name[:200]}.{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
    backup = next(path for n in itertools.count() if not os.path.lexists(path := f"{stem}.{n}" if n else stem))
    with staged(backup, data) as temporary:
        commit(temporary, backup)
    return backup


@contextlib.contextmanager
def _explaining(consequence: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f" in {os.path.dirname(error.filename) or '.'}" if isinstance(error.filename, str) else ""
        cause = f"cannot write{where}: {(error.strerror or '').lower()}, {consequence}"
        if isinstance(error, PermissionError):
            raise PermissionDenied(cause, "Run dpctl as root, for example with sudo.") from error
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        raise DpctlError(
            cause, "Free some space and try again." if full else "Check the folder and its mount."
        ) from error
