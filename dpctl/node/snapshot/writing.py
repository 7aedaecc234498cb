"""A survey as snapshot format 1. Replies and files go in as the bytes that they were; `reading` is the reverse.

Times are strings, as tools that reformat JSON round long numbers. Keys may be added, but none may change its meaning.
"""

import base64
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar

from dpctl import __version__
from dpctl.errors import CallFailed, DpctlError
from dpctl.model.plugins import Plugin
from dpctl.node.files import FileTree
from dpctl.node.snapshot.envelope import Json, seal
from dpctl.node.sources import KubeletView, Layout, Reading, Survey

_T = TypeVar("_T")


def encode_snapshot(survey: Survey) -> bytes:
    sources, start = survey.sources, survey.start
    return seal(
        {
            "taken": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "dpctlVersion": __version__,
            "redacted": survey.redacted,
            **_layout(sources.layout),
            "kubelet": {
                **_view(sources.view),
                "version": _reading(sources.version, str),
                "installedVersion": start.version and str(start.version),
                "onNode": start.on_node,
                "running": start.running,
                "registrationError": _error(survey.registration),
                "hiddenPID": survey.hidden_kubelet,
            },
            "sockets": _reading(sources.plugins, lambda plugins: [_plugin(plugin) for plugin in plugins]),
            "straySockets": [_plugin(plugin) for plugin in survey.strays],
            "deviceLists": {socket: _reply(listing) for socket, listing in sources.listings.items()},
            "containerVariables": None
            if survey.variables is None
            else [[each.pod_uid, each.container, each.name, each.value] for each in survey.variables],
            "host": _files(survey.files),
        }
    )


def _layout(layout: Layout) -> Json:
    return {
        "node": layout.node_name,
        "pluginDir": layout.plugin_dir,
        "root": _reading(layout.root, str),
        "pid": layout.pid,
        "flagsSeen": layout.flags_seen,
        "config": _reading(layout.config, lambda c: {"values": _as_text(c.stated), "modified": _time(c.modified)}),
    }


def _view(view: KubeletView) -> Json:
    return {
        "state": view.state,
        "error": _error(view.trouble),
        "started": _time(view.started),
        "checkpointWritten": _time(view.checkpoint_written),
        "list": _reply(view.pods),
        "allocatable": _reply(view.allocatable),
        "podLogs": _reading(
            view.pod_logs, lambda logs: {f"{p.namespace}_{p.name}_{uid}": _time(p.modified) for uid, p in logs.items()}
        ),
        "podFolders": _reading(view.pod_folders, lambda folders: {uid: _time(at) for uid, at in folders.items()}),
    }


def _plugin(plugin: Plugin) -> Json:
    process = plugin.process
    return {
        "socket": plugin.socket,
        "created": _time(plugin.created),
        "process": process and {"pid": process.pid, "name": process.name, "stopped": process.stopped},
        "kubeletConnected": plugin.registered,
        "replies": {method: _bytes(reply) for method, reply in plugin.replies},
        "endpoint": plugin.endpoint,
        "error": _error(plugin.error),
    }


def _files(files: FileTree) -> Json:
    def or_error(answers: Mapping[str, _T | DpctlError], plain: Callable[[_T], Json]) -> Json:
        return {path: {"error": _error(a)} if isinstance(a, DpctlError) else plain(a) for path, a in answers.items()}

    return {
        "folders": or_error(files.folders, lambda names: {"names": names}),
        "files": or_error(files.contents, _content),
        "texts": {path: text for path, text in files.texts.items() if text is not None},
        "links": {path: name for path, name in files.links.items() if name is not None},
        "kinds": files.kinds,
    }


def _content(data: bytes) -> Json:
    """As text where it is, so that people can see what they are about to share."""
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        return {"base64": _bytes(data)}


def _reading(reading: Reading[_T], plain: Callable[[_T], Any]) -> Json:
    return {"value": None if reading.value is None else plain(reading.value), "error": _error(reading.error)}


def _reply(reading: Reading[Any]) -> Json:
    return {"value": None if reading.raw is None else _bytes(reading.raw), "error": _error(reading.error)}


def _error(error: DpctlError | None) -> Json | None:
    more = {"status": error.status, "details": error.details} if isinstance(error, CallFailed) else {}
    return {"type": type(error).__name__, "cause": error.cause, "nextStep": error.next_step, **more} if error else None


def _as_text(value: Any) -> Any:
    """As YAML is read, with every scalar a string."""
    if isinstance(value, Mapping):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return None if value is None else str(value)


def _bytes(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else repr(seconds)
