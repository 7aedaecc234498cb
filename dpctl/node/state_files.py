"""Finds and reads state files: the node's own, or one that the user brings."""

import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace

from dpctl.checkpoint.checks import check
from dpctl.checkpoint.files import FILE_NAMES, StateFile, misplaced, pod_uids, read_state_files
from dpctl.checkpoint.problems import Problem, Target
from dpctl.checkpoint.verify import Verdict, verify, verify_damaged
from dpctl.errors import MAX_BYTES, Damaged, DpctlError, NotFound, Unreadable, file_error
from dpctl.model.frozen import frozen
from dpctl.model.node import NodeState
from dpctl.node.hardware import read_machine
from dpctl.node.holders import PodIndex
from dpctl.node.host import Host
from dpctl.node.join import join
from dpctl.node.kubelet_view import SEE_VERIFY
from dpctl.node.next_start import is_served, next_start, start_facts
from dpctl.node.settings import Settings
from dpctl.node.site import Site
from dpctl.node.sources import KubeletView, Layout, Reading, Sources, Survey, attempt

# A file this fresh may be between the two writes that one assignment takes.
_FRESH, _PAUSE, _ATTEMPTS = 1, 0.05, 20


@frozen
class RawFile:
    path: str
    # Our name for it; None for standard input, or in a snapshot.
    local: str | None
    data: bytes
    # Set if this is the very file that the node's kubelet reads as that type.
    own_type: str | None = None

    def parse(self) -> tuple[StateFile, ...]:
        if self.own_type is None:
            return read_state_files(self.data, self.path)
        try:
            first, *others = read_state_files(self.data, self.path)
            if others:
                raise Damaged(f"{self.path} holds {len(others) + 1} state files, one after the other")
            if first.contents.type != self.own_type:
                raise misplaced(self.path, first.contents.type, self.own_type)
        except Damaged as damage:
            raise Damaged(damage.cause, SEE_VERIFY, file_type=self.own_type) from None
        return (first,)

    def verify(self, target: Target) -> list[Verdict]:
        in_place = bool(self.own_type)
        try:
            return [verify(file, target, in_place=in_place) for file in self.parse()]
        except Damaged as damage:
            by_name = next((kind for kind, name in FILE_NAMES.items() if name == os.path.basename(self.path)), None)
            return [verify_damaged(self.path, damage, damage.file_type or by_name, target, in_place=in_place)]


def own_paths(layout: Layout) -> dict[str, str]:
    """By type, where the node's kubelet keeps each file."""
    paths = {kind: layout.in_root(name) for kind, name in FILE_NAMES.items()}
    paths["device"] = f"{layout.plugin_dir}/{FILE_NAMES['device']}"
    return {kind: path for kind, path in paths.items() if path}


def read_settled(site: Site, path: str) -> bytes:
    """The kubelet saves a container's CPUs or memory and the pool apart, so for a moment the file does not add up."""
    host = site.host
    for _ in range(_ATTEMPTS):
        data, status = host.read(path), host.stat(path)
        fresh = status is not None and abs(time.time() - status.st_mtime) < _FRESH
        if not (fresh and _is_between_writes(host, data, path) and is_served(host, site.layout.registration_socket)):
            break
        time.sleep(_PAUSE)
    return data


def _is_between_writes(host: Host, data: bytes, path: str) -> bool:
    files = () if path.endswith(FILE_NAMES["device"]) else attempt(lambda: read_state_files(data, path)).value or ()
    signed = [file.contents for file in files if file.contents.checksum.valid]
    target = Target(machine=attempt(lambda: read_machine(host)).value if signed else None)
    return any(isinstance(outcome, Problem) for contents in signed for outcome in check(contents, target))


class StateFiles(ABC):
    """The state files of a node, and what is needed to judge them. No plugin is dialled, however sick they are."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    @staticmethod
    def of(settings: Settings) -> "StateFiles":
        if settings.snapshot is None:
            return LiveStateFiles(Site(settings))
        from dpctl.node.snapshot.saved import load_snapshot

        return SavedStateFiles(load_snapshot(settings), settings)

    def read(self, given: Iterable[str]) -> tuple[list[RawFile], list[DpctlError]]:
        """The files given, or else all of the node's that exist; and why others could not be read."""
        if paths := list(given):
            return [self.read_given(path) for path in paths], []
        files, failures = self.read_own()
        if not files:
            elsewhere = "Give a FILE, or --plugin-dir, --kubelet-root or --host-root."
            none = NotFound(f"there is no state file in or beside {self.layout.plugin_dir}", elsewhere)
            raise failures[0] if failures else none
        return files, failures

    def read_own(self) -> tuple[list[RawFile], list[DpctlError]]:
        files, failures = [], []
        for kind, path in own_paths(self.layout).items():
            try:
                files.append(self._own(kind, path))
            except NotFound:
                continue
            except DpctlError as error:
                failures.append(error)
        return files, failures

    async def node_behind(self, raws: Iterable[RawFile], files: Iterable[StateFile]) -> NodeState | None:
        """The node, with the pods of these files named, if they are its own files or copies of them."""
        uids = {uid for file in files for uid in pod_uids(file.contents)}
        own = any(raw.own_type for raw in raws)
        if not (own or (uids and self.has_plugin_dir)):
            return None
        view = await self._view()
        pods = PodIndex(view, self.layout.node_name)
        if not own and uids.isdisjoint({*pods.checkpoint_uids, *(view.pod_logs.value or ())}):
            return None
        state = join(Sources(self.layout, Reading(), view, Reading()))
        return replace(state, pods={uid: pods.identify(uid) for uid in uids})

    @property
    @abstractmethod
    def has_plugin_dir(self) -> bool: ...

    @abstractmethod
    def read_given(self, path: str) -> RawFile:
        """`path` is ours, or failing that the node's; "-" is standard input."""

    @abstractmethod
    async def next_start(self) -> Target: ...

    @abstractmethod
    def _own(self, kind: str, path: str) -> RawFile: ...

    @abstractmethod
    async def _view(self) -> KubeletView: ...


class LiveStateFiles(StateFiles):
    def __init__(self, site: Site) -> None:
        super().__init__(site.layout)
        self.site, self._host = site, site.host

    @property
    def has_plugin_dir(self) -> bool:
        return self._host.stat(self.layout.plugin_dir) is not None

    def read_given(self, path: str) -> RawFile:
        try:
            local = path if path == "-" or os.path.lexists(path) else self._host.local(self._host.own_path(path))
        except OSError as error:
            raise file_error(path, error) from error
        raw, status = _read_local(path, local)
        statuses = ((kind, self._host.stat(own)) for kind, own in own_paths(self.layout).items())
        return replace(
            raw, own_type=next((k for k, own in statuses if status and own and os.path.samestat(status, own)), None)
        )

    async def next_start(self) -> Target:
        return next_start(await start_facts(self.site), self.layout, self._host, self.site.settings)

    def _own(self, kind: str, path: str) -> RawFile:
        return RawFile(path, self._host.local(path), read_settled(self.site, path), kind)

    async def _view(self) -> KubeletView:
        return await self.site.kubelet.read()


class SavedStateFiles(StateFiles):
    def __init__(self, survey: Survey, settings: Settings) -> None:
        super().__init__(survey.sources.layout)
        self._survey, self._settings = survey, settings

    @property
    def has_plugin_dir(self) -> bool:
        return not isinstance(self._survey.sources.plugins.error, NotFound)

    def read_given(self, path: str) -> RawFile:
        """The node's own paths mean its files, not those of the machine that reads the snapshot."""
        kinds = {own: kind for kind, own in own_paths(self.layout).items()}
        return self._own(kinds[path], path) if path in kinds else _read_local(path, path)[0]

    async def next_start(self) -> Target:
        return self.target

    @property
    def target(self) -> Target:
        return next_start(self._survey.start, self.layout, self._survey.files, self._settings)

    def _own(self, kind: str, path: str) -> RawFile:
        return RawFile(path, None, self._survey.files.read(path), kind)

    async def _view(self) -> KubeletView:
        return self._survey.sources.view


def _read_local(path: str, local: str) -> tuple[RawFile, os.stat_result | None]:
    try:
        if path == "-":
            return RawFile(path, None, sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""), None
        if os.path.isdir(local):
            raise Unreadable(f"{path} is a directory", "Give a state file in it.")
        with open(local, "rb") as file:
            return RawFile(path, local, file.read(MAX_BYTES + 1)), os.fstat(file.fileno())
    except OSError as error:
        raise file_error(path, error) from error
