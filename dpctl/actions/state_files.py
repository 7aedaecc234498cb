"""Reads state files: the node's own, or those that the user brings. No plugin is dialled, however sick they are."""

import os
import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dpctl.actions.capture import capture
from dpctl.actions.settle import Suspect, settle, suspects_in
from dpctl.capture import STATE_FILE_INVALID, Capture, KubeletPaths, Reading
from dpctl.checkpoint.files import StateFile
from dpctl.checkpoint.filtering import device_names_in
from dpctl.checkpoint.problems import Target
from dpctl.checkpoint.raw_file import RawFile
from dpctl.checkpoint.verify import FileVerdict
from dpctl.errors import Blocked, DpctlError, InvalidRequest, NotFound
from dpctl.model.wording import some
from dpctl.reading.host import Host
from dpctl.reading.source import Source
from dpctl.settings import DEFAULT_PLUGIN_DIR, Settings
from dpctl.subjects.api.sources import api_failures
from dpctl.subjects.kubelet.read.state_files import find_given_file, read_given_file
from dpctl.subjects.kubelet.sources import KUBELET_STATUS, KUBELET_VERSION, STATE_FILES, state_file
from dpctl.subjects.kubelet.start_refusals import StartRefusal, objections
from dpctl.subjects.kubelet.state_files import FOR_NEXT_START, has_started_with_it, next_start, own_files, verify_file
from dpctl.subjects.machine.sources import CGROUP_VERSION
from dpctl.subjects.plugins.sources import DEVICE_LISTS, SOCKETS
from dpctl.vendors.device_ids import units_of

_OWN_FILES = frozenset(STATE_FILES.values())


class Found(NamedTuple):
    capture: Capture
    files: list[RawFile]
    # Why others of the node's files, or the API server, could not be read.
    failures: list[DpctlError]


class Verified(NamedTuple):
    found: Found
    target: Target
    verdicts: list[FileVerdict]


async def find_state_files(settings: Settings, given: Sequence[str], more: Collection[Source[Any]] = ()) -> Found:
    """The files given, or else all of the node's that exist, with `more` sources of the node."""
    if given and settings.snapshot is None and sys.platform != "linux":
        seen = Capture(KubeletPaths("", DEFAULT_PLUGIN_DIR, Reading()))  # no node is here to name the pods
    else:
        seen = await capture(settings, {*_OWN_FILES, *more})
    if given:
        return Found(seen, [_read_given(seen, settings, path) for path in given], api_failures(seen))
    return _all_own(seen)


async def ids_of_device(
    name: str, files: Sequence[StateFile], settings: Settings, *, are_the_nodes: bool
) -> frozenset[str]:
    """What the files call a device that has any name that `describe device` takes. Raises if none fits.

    Away from their node, only an ID or its start can be found.
    """
    known = {each for file in files for each in device_names_in(file.contents)}
    if name in known:
        return frozenset([name])
    if are_the_nodes:
        from dpctl.node.find_device import find_device
        from dpctl.node.join import NODE, join

        # Without the sockets, so that no plugin is dialled.
        device = find_device(join(await capture(settings, NODE - {SOCKETS, DEVICE_LISTS})), name)
        ids = {device.name, *(each.id for each in device.entries)}
        return frozenset({*ids, *(each.rpartition("/")[2] for each in ids)})
    start = re.split("[…~]", name)[0].lower()
    found = {each for each in known if each.lower().startswith((start, f"gpu-{start}")) and not name.isdecimal()}
    if len(units := set(units_of(sorted(found), None).values())) > 1:
        raise InvalidRequest(f"{name} fits {len(units)} devices: {some(sorted(units))}", "Give more of its ID.")
    if not found:
        raise NotFound(f"the file has no device {name}", "Away from its node, a device has only its ID.")
    return frozenset(found)


async def verify_state_files(settings: Settings, given: Sequence[str], more: Collection[Source[Any]] = ()) -> Verified:
    """A fault in a running kubelet's own file counts only if that very file still has it a moment later."""
    first = await find_state_files(settings, given, {*FOR_NEXT_START, *more})

    def examine(seen: Capture) -> tuple[Verified, list[Suspect]]:
        seen.require_unblocked(FOR_NEXT_START)
        found = Found(seen, [_latest(seen, raw) for raw in first.files], first.failures) if given else _all_own(seen)
        target = next_start(seen, settings)
        verdicts, faults = [], []
        for raw in found.files:
            own = verify_file(seen, raw, target)
            verdicts += own
            if raw.own_type and target.running and any(verdict.problems for verdict in own):
                faults.append((STATE_FILE_INVALID, seen.paths.state_files[raw.own_type], 1))
        return Verified(found, target, verdicts), suspects_in(seen, faults)

    return (await settle(first.capture, settings, _OWN_FILES, examine))[1]


def _all_own(seen: Capture) -> Found:
    files, failures = own_files(seen)
    if files:
        return Found(seen, files, [*failures, *api_failures(seen)])
    if failures:
        raise failures[0]
    elsewhere = "Give a FILE, or --plugin-dir, --kubelet-root or --host-root."
    raise NotFound(f"there is no state file in or beside {seen.paths.plugin_dir}", elsewhere)


def _read_given(seen: Capture, settings: Settings, path: str) -> RawFile:
    """One of the node's own files is taken from the capture, under the name that the user gave it."""
    host = Host(settings.host_root)
    local = find_given_file(host, path)
    for kind, own in seen.paths.state_files.items():
        reading, file = seen[STATE_FILES[kind]], state_file(seen, kind)
        # With a snapshot, the node's own paths mean its files, not those of the machine that reads it.
        is_own = _is_same_file(local, host.local(own)) if seen.live else path == own
        if is_own and file:
            return file if path == own else replace(file, path=path)
        if is_own and reading.error and (path == own or isinstance(reading.error, Blocked)):
            raise reading.error
    return read_given_file(path, local)


def _is_same_file(first: str, second: str) -> bool:
    """By name too, since the kubelet may replace the file at any moment."""
    try:
        return os.path.realpath(first) == os.path.realpath(second) or os.path.samefile(first, second)
    except (OSError, ValueError):
        return False


def _latest(seen: Capture, raw: RawFile) -> RawFile:
    newer = state_file(seen, raw.own_type) if raw.own_type else None
    return replace(newer, path=raw.path) if newer and newer.identity != raw.identity else raw


async def start_refusals(verified: Verified, settings: Settings) -> list[StartRefusal]:
    """Why the kubelet will not start, whatever its state files."""
    seen, target = verified.found.capture, verified.target
    if (target.config and target.config.gaps) or not (found := objections(target, seen[CGROUP_VERSION].value)):
        return []
    # Only now, so that a sound node's answer never waits for a kubelet that hangs.
    seen = await capture(settings, {KUBELET_STATUS, KUBELET_VERSION}, true_version=True, earlier=seen)
    is_what_if = settings.kubelet_version is not None and seen[KUBELET_VERSION].value is settings.kubelet_version
    return [] if has_started_with_it(seen, settings) and not is_what_if else list(found)
