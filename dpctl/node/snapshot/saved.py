"""A snapshot in the place of a node. Nothing here touches the machine that it runs on, but to read the files named."""

import os
import posixpath
from dataclasses import replace

from dpctl.errors import MAX_SNAPSHOT_BYTES, Damaged, InvalidRequest, NotFound, Unreadable, file_error
from dpctl.model.cluster import NodeObject
from dpctl.model.devices import ListedDevice
from dpctl.model.kubelet import KubeletState, Version
from dpctl.model.plugins import Plugin
from dpctl.node.config import read_config
from dpctl.node.host import Host
from dpctl.node.read import Session
from dpctl.node.settings import Settings
from dpctl.node.snapshot.envelope import NoSnapshot, too_large
from dpctl.node.snapshot.reading import decode_snapshot
from dpctl.node.sources import Reading, Survey, attempt

_NOT_STREAMED = "Take the snapshot with --direct, or leave that out here."


class SavedSession(Session):
    def __init__(self, settings: Settings, *, for_admission: bool = False) -> None:
        self.survey = survey = load_snapshot(settings)
        sources = survey.sources
        self._listings = sources.listings
        version = sources.version
        if settings.kubelet_version and not (for_admission and version.value):
            version = Reading(settings.kubelet_version)
        socket = _named_socket(survey, settings.socket) if settings.socket else None
        super().__init__(settings, survey.files, replace(sources, version=version, socket=socket, listings={}))
        # With no kubelet, the lists were the only source.
        if sources.view.state is KubeletState.ABSENT and not socket:
            self.update(replace(self.sources, listings=self._listings))

    async def stream(self, plugins: list[Plugin], resource: str | None) -> None:
        def saved(plugin: Plugin) -> Reading[tuple[ListedDevice, ...]]:
            unsaved = Unreadable(
                f"the snapshot has no device list from {posixpath.basename(plugin.socket)}", _NOT_STREAMED
            )
            return self._listings.get(plugin.socket, Reading(error=unsaved))

        if plugins:
            self.update(replace(self.sources, listings={plugin.socket: saved(plugin) for plugin in plugins}))


def load_snapshot(settings: Settings) -> Survey:
    places = {
        "--plugin-dir": settings.plugin_dir,
        "--kubelet-root": settings.kubelet_root,
        "--host-root": settings.host_root != "/",
    }
    if clash := next((flag for flag, given in places.items() if given), None):
        raise InvalidRequest(f"a snapshot is a node of its own, so {clash} has no meaning", "Leave one out.")
    if isinstance(data := settings.snapshot, bytes):
        survey = _from_pod(data) if settings.node_object else decode_snapshot(data, "on standard input")
    else:
        survey = decode_snapshot(_read(data or ""), data or "")
    if settings.kubelet_config:
        config = attempt(lambda: read_config(Host(), settings.kubelet_config, None, None, {}))
        survey = replace(survey, sources=replace(survey.sources, layout=replace(survey.sources.layout, config=config)))
    return _with_node_object(survey, settings.node_object) if settings.node_object else survey


def _from_pod(data: bytes) -> Survey:
    try:
        return decode_snapshot(data, "from its pod")
    except NoSnapshot:
        cause = f"its pod sent no snapshot, but {data[:40].decode(errors='replace').strip()!r}"
        raise Unreadable(cause, "Give `dpctl manifest` an image that `make dist` built.") from None
    except Damaged as error:
        raise Damaged(error.cause, "Ask again: the connection may have dropped.") from None


def _with_node_object(survey: Survey, node: NodeObject) -> Survey:
    sources, start = survey.sources, survey.start
    version = sources.version.value or Version.find(node.kubelet_version)
    sources = replace(
        sources,
        layout=replace(sources.layout, node_name=node.name),
        version=Reading(version) if version else sources.version,
        capacity=node.capacity,
    )
    return replace(survey, sources=sources, start=replace(start, version=start.version or version))


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_SNAPSHOT_BYTES:
                raise too_large(path)
            return file.read(MAX_SNAPSHOT_BYTES + 1)
    except OSError as error:
        raise file_error(path, error) from error


def _named_socket(survey: Survey, given: str) -> str:
    wanted = given.removeprefix("unix://").removeprefix("unix:")
    for plugin in survey.sources.plugins.value or ():
        if wanted in (plugin.socket, posixpath.basename(plugin.socket)):
            return plugin.socket
    raise NotFound(f"the snapshot has no socket {given}", "`dpctl plugins` lists those that it has.")
