"""A snapshot in the place of a node. Nothing here touches the machine that it runs on, but to read the files named."""

import contextlib
import os
import posixpath
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeVar

from dpctl.capture import Capture, KubeletPaths, Reading
from dpctl.errors import (
    MAX_SNAPSHOT_BYTES,
    Damaged,
    DpctlError,
    Exhausted,
    InvalidRequest,
    NotFound,
    TooOld,
    Unreadable,
    file_error,
)
from dpctl.model.cluster import NodeObject
from dpctl.model.plugins import Plugin
from dpctl.reading.host import Host
from dpctl.reading.source import Look, Node, Source
from dpctl.settings import Settings
from dpctl.snapshot.envelope import Json, NoSnapshot, malformed, too_large, unseal
from dpctl.snapshot.values import load_value
from dpctl.subjects.plugins.sources import SOCKETS
from dpctl.text.decoding import unpacked

_T = TypeVar("_T")


def contents_of(given: bytes | str | os.PathLike[str]) -> tuple[bytes, bool]:
    """Unpacked, and whether they were cut short."""
    return unpacked(given if isinstance(given, bytes) else _read(str(given)), MAX_SNAPSHOT_BYTES)


def open_saved(settings: Settings, *, takes_a_log: bool) -> Node:
    """The node of `settings.snapshot`, which can also be a kernel log, and either can be packed with gzip."""
    _refuse_other_places(settings)
    path = None if isinstance(settings.snapshot, bytes) else str(settings.snapshot)
    data, is_cut_short = contents_of("" if settings.snapshot is None else settings.snapshot)
    try:
        return SavedNode(settings, data, path or "on standard input")
    except NoSnapshot:
        from dpctl.snapshot.log_file import LogNode, read_log

    name = path or "standard input"
    if (log := read_log(data, name, time.time())) is None:
        cause = f"{name} is not a dpctl snapshot, nor a kernel log or NVIDIA's bug report"
        raise NoSnapshot(cause, "Take one with `dpctl snapshot FILE`, or save the output of `dmesg -T`.")
    node = LogNode(settings, log, name, is_cut_short=is_cut_short)
    if not takes_a_log:
        raise node.refusal
    return node


class SavedNode(Node):
    """Gives the sources that are asked for, by the same parsers that read a live node."""

    def __init__(self, settings: Settings, data: bytes, name: str) -> None:
        self._too_old = TooOld("this snapshot is too old for that", "Take a new one with this dpctl.")
        if isinstance(settings.snapshot, bytes) and settings.node_object:
            self._name = "from its pod"
            self._too_old = TooOld(
                "its pod's dpctl is too old for that", "Roll out this version with `dpctl manifest`."
            )
            captured = _from_pod(data, self._name)
        else:
            self._name = name
            captured = unseal(data, name)
        with self._checking():
            self._entries: dict[str, Json] = load_value(captured.get("sources"), dict[str, dict[str, Any]], "sources")
            blank = _blank(captured, settings.node_object)
        if settings.socket:
            sockets = self._replay(SOCKETS, blank).value or ()
            blank = replace(blank, socket=_named_socket(sockets, settings.socket))
        super().__init__(settings, Host(), blank)

    async def read_one(self, source: Source[_T], look: Look) -> Reading[_T]:
        return await source.read(look) if source.is_named(self.settings) else self._replay(source, look.capture)

    def _replay(self, source: Source[_T], capture: Capture) -> Reading[_T]:
        if (entry := self._entries.get(source.name)) is None:
            return Reading(error=self._too_old)
        where = f"sources.{source.name}"
        with self._checking():
            error = load_value(entry.get("error"), DpctlError | None, f"{where}.error")
            if entry.get("kept") is None and error:
                return Reading(error=error)
            reading = source.form.replay(load_value(entry.get("kept"), source.form.kept, f"{where}.kept"), capture)
        return replace(reading, error=error) if error else reading

    @contextlib.contextmanager
    def _checking(self) -> Iterator[None]:
        """A valid digest shows only that nothing changed since it was computed."""
        try:
            yield
        except Exhausted:
            raise
        except (KeyError, ValueError, DpctlError) as error:
            raise malformed(self._name, error) from None


def _blank(captured: Json, node_object: NodeObject | None) -> Capture:
    def field(key: str, kind: Any) -> Any:
        return load_value(captured[key], kind, key)

    root = field("root", str | DpctlError)
    paths = KubeletPaths(
        node_object.name if node_object else field("node", str),
        field("pluginDir", str),
        Reading(root) if isinstance(root, str) else Reading(error=root),
        field("pid", int | None),
        field("flagsSeen", bool),
    )
    return Capture(
        paths,
        taken=datetime.fromisoformat(field("taken", str)).timestamp(),
        unconfirmed=field("unconfirmed", frozenset[tuple[str, str]]),
        redacted=field("redacted", bool),
        left_out=field("leftOut", frozenset[str]),
    )


def _refuse_other_places(settings: Settings) -> None:
    places = {
        "--plugin-dir": settings.plugin_dir,
        "--kubelet-root": settings.kubelet_root,
        "--host-root": settings.host_root != "/",
        "--api": settings.api,
    }
    if clash := next((flag for flag, given in places.items() if given), None):
        raise InvalidRequest(f"a snapshot is a node of its own, so {clash} has no meaning", "Leave one out.")


def _from_pod(data: bytes, name: str) -> Json:
    try:
        return unseal(data, name)
    except NoSnapshot:
        cause = f"its pod sent no snapshot, but {data[:40].decode(errors='replace').strip()!r}"
        raise Unreadable(cause, "Give `dpctl manifest` an image that `make dist` built.") from None
    except Damaged as error:
        raise Damaged(error.cause, "Ask again: the connection may have dropped.") from None


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_SNAPSHOT_BYTES:
                raise too_large(path)
            return file.read(MAX_SNAPSHOT_BYTES + 1)
    except OSError as error:
        raise file_error(path, error) from error


def _named_socket(plugins: Iterable[Plugin], given: str) -> str:
    wanted = given.removeprefix("unix://").removeprefix("unix:")
    for plugin in plugins:
        if wanted in (plugin.socket, posixpath.basename(plugin.socket)):
            return plugin.socket
    raise NotFound(f"the snapshot has no socket {given}", "`dpctl plugins` lists those that it has.")
