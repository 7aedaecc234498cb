"""Finds the kubelet, its directories and the socket that the user named."""

import contextlib
import os
from typing import NamedTuple

from dpctl.capture import KubeletPaths, try_read
from dpctl.checkpoint.files import FILE_NAMES
from dpctl.deadlines import Watched
from dpctl.errors import DpctlError, NotFound
from dpctl.files import text_if_readable
from dpctl.model.distributions import DISTRIBUTIONS
from dpctl.model.plugins import Process
from dpctl.reading.host import Host
from dpctl.rpc.dial import describe_process, dial, peer_pid
from dpctl.settings import DEFAULT_PLUGIN_DIR, Settings
from dpctl.subjects.kubelet.read.process import absolute_for, command_line, in_namespace, parse_flags
from dpctl.subjects.kubelet.read.startup import Startup, from_command_line, from_installation

POD_RESOURCES_SOCKET = "pod-resources/kubelet.sock"
# Early releases of k3s had the last.
USUAL_ROOTS = (*dict.fromkeys(each.root for each in DISTRIBUTIONS), "/var/lib/rancher/k3s/agent/kubelet")


class Located(NamedTuple):
    paths: KubeletPaths
    process: Process | None
    # Its command line, if it is a kubelet's.
    words: list[str]


def locate(host: Host, settings: Settings) -> Located:
    plugin_dir = _plugin_dir(host, settings)
    process = _listener_or_none(host, f"{plugin_dir}/kubelet.sock")
    words = _kubelet_command(process)
    root = try_read(lambda: _root(host, settings, plugin_dir, process, parse_flags(words)))
    if process is None and root.value:
        process = _listener_or_none(host, f"{root.value}/{POD_RESOURCES_SOCKET}")
        words = _kubelet_command(process)
    pid = process.pid if process else None
    name = settings.node_name or _host_name(host, pid)
    return Located(KubeletPaths(name.strip().lower(), plugin_dir, root, pid, bool(parse_flags(words))), process, words)


def read_startup(host: Host, located: Located) -> Startup:
    paths, root = located.paths, located.paths.root.value
    if paths.flags_seen:
        return from_command_line(paths.pid, located.words)
    is_elsewhere = root not in (None, *USUAL_ROOTS)
    is_a_copy = is_elsewhere and (paths.plugin_dir != DEFAULT_PLUGIN_DIR or host.stat(f"{root}/config.yaml"))
    return from_installation(host, root, located.process, is_the_nodes_own=not is_a_copy)


def listener(host: Host, socket: str) -> Process | None:
    """Connects and hangs up at once. Raises a DpctlError if nobody listens."""
    with Watched(socket, host.root), dial(host.socket(socket), socket) as connection:
        pid = peer_pid(connection)
    return describe_process(pid) if pid else None


def kubelet_has_been_in(host: Host, folder: str) -> bool:
    """Errs towards yes: a folder that may not be searched could hold anything."""
    return any(
        host.stat(path) or (host.stat(folder) and not os.access(host.local(folder), os.X_OK))
        for path in (f"{folder}/kubelet.sock", f"{folder}/{FILE_NAMES['device']}")
    )


def named_socket(host: Host, paths: KubeletPaths, given: str) -> str:
    """--socket takes a path, a unix:// address or a name in one of the plugin directories."""
    path = _without_scheme(given)
    if "/" in path:
        return host.own_path(path)
    folders = [folder for folder in (paths.plugin_dir, paths.registry) if folder]
    candidates = [*(f"{folder}/{path}" for folder in folders), host.own_path(path)]
    return next((candidate for candidate in candidates if host.stat(candidate)), candidates[0])


def _without_scheme(address: str) -> str:
    return address.removeprefix("unix://").removeprefix("unix:")


def _plugin_dir(host: Host, settings: Settings) -> str:
    if settings.plugin_dir:
        return host.own_path(settings.plugin_dir)
    if settings.socket and "/" in (path := _without_scheme(settings.socket)):
        # The kubelet that uses this socket is the one to consult, wherever it is.
        path = host.own_path(path)
        with contextlib.suppress(OSError, ValueError):
            for folder in map(os.path.dirname, (path, host.own_path(os.path.realpath(host.local(path))))):
                if os.path.basename(folder) == "plugins_registry":
                    folder = f"{os.path.dirname(folder)}/device-plugins"
                if os.path.basename(folder) != "pod-resources" and kubelet_has_been_in(host, folder):
                    return folder
    return DEFAULT_PLUGIN_DIR


def _listener_or_none(host: Host, socket: str) -> Process | None:
    try:
        return listener(host, socket)
    except DpctlError:
        return None


def _kubelet_command(process: Process | None) -> list[str]:
    """Empty for a program that embeds a kubelet, such as k3s: its flags are not the kubelet's."""
    if process is None:
        return []
    words = command_line(process.pid)
    is_kubelet = (process.name or "").startswith(("kubelet", "hyperkube")) or "root-dir" in parse_flags(words)
    return words if is_kubelet else []


def _root(host: Host, settings: Settings, plugin_dir: str, process: Process | None, flags: dict[str, str]) -> str:
    if settings.kubelet_root:
        return host.own_path(settings.kubelet_root)
    candidates = list(USUAL_ROOTS) if plugin_dir == DEFAULT_PLUGIN_DIR else [os.path.dirname(plugin_dir)]
    if process and flags.get("root-dir"):
        stated = absolute_for(process.pid, flags["root-dir"])
        if host.stat(stated) or plugin_dir == DEFAULT_PLUGIN_DIR:
            return stated
    served = [root for root in candidates if host.is_socket(f"{root}/{POD_RESOURCES_SOCKET}")]
    for root in served[:-1]:  # a distribution that was removed leaves a dead socket
        with contextlib.suppress(DpctlError):
            listener(host, f"{root}/{POD_RESOURCES_SOCKET}")
            return root
    signs = ("pod-resources", "cpu_manager_state", "plugins_registry")
    used = (root for root in candidates if any(host.stat(f"{root}/{sign}") for sign in signs))
    if found := next(iter(served[-1:]), None) or next(used, None):
        return found
    raise NotFound("the kubelet's root directory was not found", "Give it with --kubelet-root.")


def _host_name(host: Host, pid: int | None) -> str:
    if pid is not None:
        with contextlib.suppress(OSError):
            return in_namespace(pid, "uts", lambda: os.uname().nodename)
    return (host.root != "/" and text_if_readable(host, "/etc/hostname")) or os.uname().nodename
