"""From a snapshot back to a survey, by the same parsers that read a live node."""

import base64
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from dpctl import errors
from dpctl.checkpoint.files import FILE_NAMES
from dpctl.errors import CallFailed, DpctlError
from dpctl.model.kubelet import KubeletState, Version
from dpctl.model.plugins import Plugin, PluginState, Process
from dpctl.node.config import config_from
from dpctl.node.files import FileTree, Kind
from dpctl.node.kubelet_view import checkpoint_reading, logged_pods
from dpctl.node.read import read_hardware
from dpctl.node.snapshot.envelope import Json, damaged, unseal
from dpctl.node.sockets import failed, with_hearing
from dpctl.node.sources import ContainerVariable, KubeletView, Layout, Reading, Sources, StartFacts, Survey, attempt
from dpctl.rpc.codec import decode_devices
from dpctl.rpc.kubelet import decode_allocatable, decode_pods
from dpctl.rpc.plugin import decode_info, decode_options

_T = TypeVar("_T")


def decode_snapshot(data: bytes, name: str) -> Survey:
    captured = unseal(data, name)
    try:
        return _survey(captured)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise damaged(name, f"a part is missing or malformed ({str(error)[:80]})") from None


def _survey(captured: Json) -> Survey:
    kubelet, files = captured["kubelet"], _files(captured["host"])
    layout = Layout(
        captured["node"],
        captured["pluginDir"],
        _reading(captured["root"], str),
        captured["pid"],
        _reading(captured["config"], lambda config: config_from(config["values"], _time(config["modified"]))),
        captured["flagsSeen"],
    )
    view = _view(kubelet, files, layout)
    sources = Sources(
        layout,
        _reading(kubelet["version"], _version),
        view,
        _reading(captured["sockets"], lambda listed: tuple(with_hearing(_plugin(each), view) for each in listed)),
        read_hardware(files, layout, with_cpus=True),
        listings={socket: _reply(listing, decode_devices) for socket, listing in captured["deviceLists"].items()},
    )
    installed, variables = kubelet["installedVersion"], captured["containerVariables"]
    return Survey(
        sources,
        files,
        StartFacts(kubelet["onNode"], kubelet["running"], _version(installed) if installed else None),
        _error(kubelet["registrationError"]),
        kubelet["hiddenPID"],
        None if variables is None else tuple(ContainerVariable(*each) for each in variables),
        tuple(map(_plugin, captured["straySockets"])),
        captured["redacted"],
    )


def _view(kubelet: Json, files: FileTree, layout: Layout) -> KubeletView:
    path = f"{layout.plugin_dir}/{FILE_NAMES['device']}"
    return KubeletView(
        KubeletState(kubelet["state"]),
        _error(kubelet["error"]),
        checkpoint_reading(attempt(lambda: files.read(path)), path),
        _reply(kubelet["list"], decode_pods),
        _reply(kubelet["allocatable"], decode_allocatable),
        _time(kubelet["checkpointWritten"]),
        _reading(kubelet["podLogs"], lambda folders: logged_pods({name: float(at) for name, at in folders.items()})),
        _reading(kubelet["podFolders"], lambda folders: {uid: float(at) for uid, at in folders.items()}),
        _time(kubelet["started"]),
    )


def _plugin(saved: Json) -> Plugin:
    replies, process = {method: _bytes(reply) for method, reply in saved["replies"].items()}, saved["process"]
    plugin = Plugin(
        saved["socket"],
        saved["endpoint"],
        PluginState.READY,
        answers=True,
        info=decode_info(replies["GetInfo"]) if "GetInfo" in replies else None,
        options=decode_options(replies["GetDevicePluginOptions"]) if "GetDevicePluginOptions" in replies else None,
        process=Process(process["pid"], process["name"], process["stopped"]) if process else None,
        created=_time(saved["created"]),
        registered=saved["kubeletConnected"],
        replies=tuple(replies.items()),
    )
    error = _error(saved["error"])
    return failed(plugin, error) if error else plugin


def _files(host: Json) -> FileTree:
    def content(saved: Json) -> bytes:
        return saved["text"].encode() if "text" in saved else _bytes(saved["base64"])

    return FileTree(
        None,
        {path: _error(saved.get("error")) or list(saved["names"]) for path, saved in host["folders"].items()},
        {path: _error(saved.get("error")) or content(saved) for path, saved in host["files"].items()},
        dict(host["texts"]),
        dict(host["links"]),
        {path: Kind(kind) for path, kind in host["kinds"].items()},
    )


def _reading(saved: Json, parse: Callable[[Any], _T]) -> Reading[_T]:
    return Reading(None if saved["value"] is None else parse(saved["value"]), _error(saved["error"]))


def _reply(saved: Json, decode: Callable[[bytes], _T]) -> Reading[_T]:
    raw = None if saved["value"] is None else _bytes(saved["value"])
    return replace(_reading(saved, lambda _: decode(raw or b"")), raw=raw)


def _error(saved: Json | None) -> DpctlError | None:
    if saved is None:
        return None
    if saved["type"] == "CallFailed":
        return CallFailed(saved["cause"], saved["nextStep"], status=saved["status"], details=saved["details"])
    kind = getattr(errors, saved["type"], None)
    return (kind if isinstance(kind, type) and issubclass(kind, DpctlError) else DpctlError)(
        saved["cause"], saved["nextStep"]
    )


def _version(text: str) -> Version:
    if (version := Version.find(text)) is None:
        raise ValueError(f"{text!r} is no version")
    return version


def _bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _time(text: str | None) -> float | None:
    return None if text is None else float(text)
