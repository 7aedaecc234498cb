"""Plans the repair of state files, and writes the result."""

import contextlib
import errno
import itertools
import os
import time
from collections.abc import Iterator, Mapping, Sequence

from dpctl.checkpoint.files import FILE_NAMES, StateFile, pod_uids, read_state_files
from dpctl.checkpoint.problems import Target
from dpctl.checkpoint.repair import repair
from dpctl.errors import Damaged, DpctlError, InvalidRequest, NotFound, PermissionDenied, Refused
from dpctl.model.frozen import frozen
from dpctl.model.node import PodIdentity
from dpctl.node.atomic import commit, staged, sync_folder
from dpctl.node.host import Host
from dpctl.node.locate import POD_RESOURCES_SOCKET
from dpctl.node.next_start import is_served
from dpctl.node.site import Site
from dpctl.node.state_files import RawFile

_BACKUPS = "dpctl-backups"


@frozen
class Repair:
    raw: RawFile
    before: StateFile
    # Both None if the file needs nothing.
    data: bytes | None
    after: StateFile | None


@frozen
class Written:
    path: str
    backup: str | None = None


def sole_file(raw: RawFile) -> StateFile:
    try:
        first, *others = raw.parse()
    except Damaged as damage:
        if raw.own_type:
            damage.next_step = "See `dpctl checkpoint verify`. To repair one of the other files, name it."
        raise
    if others:
        lines = ", ".join(str(file.line) for file in (first, *others))
        raise InvalidRequest(
            f"{raw.path} holds several state files, at lines {lines}", "Save the one to repair by itself."
        )
    return first


def uids_of(wanted: str, files: Sequence[StateFile], pods: Mapping[str, PodIdentity]) -> set[str]:
    """`wanted` is a UID or, on the node, NAME or NAMESPACE/NAME."""
    named = {uid for uid, pod in pods.items() if pod.name and wanted in (pod.name, f"{pod.namespace}/{pod.name}")}
    return named or {uid for file in files for uid in pod_uids(file.contents) if uid == wanted}


def pods_to_drop(wanted: Sequence[str], files: Sequence[StateFile], pods: Mapping[str, PodIdentity]) -> set[str]:
    uids: set[str] = set()
    for each in wanted:
        found = uids_of(each, files, pods)
        if not found:
            raise NotFound(f"no entry belongs to pod {each}", "`dpctl checkpoint inspect -o wide` shows the UIDs.")
        if len(found) > 1:
            raise InvalidRequest(f"{each} could mean pod {' or '.join(sorted(found))}", "Give its UID.")
        uids |= found
    return uids


def plan(raw: RawFile, file: StateFile, target: Target, drop: set[str]) -> Repair:
    data = repair(file, target, drop)
    return Repair(raw, file, data, None if data is None else read_state_files(data, raw.path)[0])


def write_in_place(site: Site, repairs: Sequence[Repair], target: Target) -> dict[str, Written]:
    """By path. Every backup and every new file is complete before the first old one is replaced."""
    changed = [(each, os.path.realpath(each.raw.local or ""), each.data) for each in repairs if each.data is not None]
    written, ready = {}, []
    with _explaining("so no state file was changed"), contextlib.ExitStack() as stack:
        for each, local, _ in changed:
            if not os.path.isfile(local):
                raise InvalidRequest(f"{each.raw.path} is not a file that can be replaced", "Use --to PATH.")
            _require_no_kubelet(each.raw.path, local, bool(each.raw.own_type) and target.running)
        for each, local, data in changed:
            ready.append(stack.enter_context(staged(local, data, like=local)))
            written[each.raw.path] = Written(each.raw.path, site.host.own_path(_back_up(site, local, each.raw.data)))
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


def _back_up(site: Site, local: str, data: bytes) -> str:
    folder, name = os.path.split(local)
    # Kubelets up to 1.32 empty the plugin directory when they start.
    plugin_dir = os.path.realpath(site.host.local(site.layout.plugin_dir))
    if folder == plugin_dir or os.path.basename(folder) == "device-plugins" or os.path.exists(f"{folder}/kubelet.sock"):
        folder = os.path.dirname(folder)
    os.makedirs(f"{folder}/{_BACKUPS}", 0o700, exist_ok=True)
    sync_folder(folder)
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
