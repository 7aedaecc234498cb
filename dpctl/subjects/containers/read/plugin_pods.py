"""The pods behind the plugins, live or not, and the ends of their logs."""

import contextlib
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from dpctl.capture import Capture
from dpctl.deadlines import Watched
from dpctl.files import names_if_readable
from dpctl.model.plugin_pods import Listener, PluginContainer, PluginPods
from dpctl.model.processes import RunningContainers
from dpctl.node.holders import PodIndex
from dpctl.node.live_grants import pods_with_grants
from dpctl.reading.host import Host
from dpctl.subjects.containers.pod_log import last_lines, troubled_lines
from dpctl.subjects.containers.read import proc
from dpctl.subjects.containers.read.logs import end_of_log, log_folder, log_numbers
from dpctl.subjects.kubelet.sources import POD_LOGS
from dpctl.subjects.plugins.sources import SOCKETS, STRAYS
from dpctl.subjects.runtime.pods import is_held_up
from dpctl.subjects.runtime.sources import RUNTIME_PODS
from dpctl.vendors.known import known_plugin

_LISTENING = "00010000"


def read_plugin_pods(host: Host, capture: Capture, running: RunningContainers | None) -> PluginPods:
    plugins = [each for each in (*(capture[SOCKETS].value or ()), *(capture[STRAYS].value or ())) if each.process]
    sockets: dict[tuple[str, str], list[str]] = defaultdict(list)
    if running:
        for plugin in plugins:
            if plugin.process and (mounts := proc.mounts_of(plugin.process.pid)):
                sockets[mounts.pod_uid, mounts.container].append(plugin.socket)
    containers = {(each.pod_uid, each.name): each for each in running.containers} if running else {}
    mounting = [key for key, each in containers.items() if each.mounts_plugin_dir]
    named = dict(_named_like_plugins(host, capture))

    found = []
    for key in sorted({*sockets, *mounting, *named}):
        is_running = key in containers or key in sockets if running else None
        container = PluginContainer(*key, tuple(sockets.get(key, ())), named.get(key), is_running)
        found.append(_with_log(host, log_folder(capture, key[0]), container))
    helpers = tuple(_helpers(host, capture, {(each.pod_uid, each.name) for each in found}))
    if not running:
        return PluginPods(tuple(found), helpers=helpers)
    pids = [os.getpid(), *(containers[key].pid for key in mounting), *(p.process.pid for p in plugins if p.process)]
    names = {posixpath.basename(plugin.socket) for plugin in capture[SOCKETS].value or ()}
    return PluginPods(
        tuple(found), tuple(_rival_listeners([*pids, *filter(None, [capture.paths.pid])], names)), helpers
    )


def _helpers(host: Host, capture: Capture, known: Collection[tuple[str, str]]) -> Iterator[PluginContainer]:
    """An operator's pods have dozens of logs, which a healthy node is spared."""
    jobs = pods_with_grants(capture)
    pods = [
        each for each in capture[RUNTIME_PODS].value or () if each.serves and each.is_ready and each.uid not in jobs
    ]
    for pod in pods if any(is_held_up(capture, each) for each in pods) else ():
        for each in pod.containers:
            if (each.is_running or each.failure) and (pod.uid, each.name) not in known:
                helper = PluginContainer(pod.uid, each.name, is_running=each.is_running)
                yield _with_log(host, log_folder(capture, pod.uid), helper)


def _named_like_plugins(host: Host, capture: Capture) -> Iterator[tuple[tuple[str, str], str]]:
    """By pod UID and container, what each is known as."""
    pods, jobs = PodIndex(capture), pods_with_grants(capture)
    for uid, logged in (capture[POD_LOGS].value or {}).items():
        # A job's name can look like a plugin's, and its log is not for findings.
        if uid in jobs or not re.search("plugin|dp|virt-handler", logged.name) or pods.identify(uid).active is False:
            continue
        for container in names_if_readable(host, log_folder(capture, uid) or "") or ():
            if known := known_plugin(logged.name, container):
                yield (uid, container), known.name


def _with_log(host: Host, pod_folder: str | None, container: PluginContainer) -> PluginContainer:
    folder = f"{pod_folder}/{container.name}"
    numbers = log_numbers(host, folder) if pod_folder else []
    if not numbers:
        return container
    container = replace(container, restarts=numbers[-1])
    latest = end_of_log(host, folder, numbers[-1])
    if lines := troubled_lines(latest):
        return replace(container, lines=tuple(lines))
    # In a crash loop, the latest run may not have come to its end yet.
    is_doubtful = len(numbers) > 1 and not container.sockets
    if is_doubtful and (lines := troubled_lines(end_of_log(host, folder, numbers[-2]))):
        return replace(container, lines=tuple(lines), lines_are_older=True)
    return replace(container, lines=tuple(last_lines(latest)))


def _rival_listeners(pids: Iterable[int], socket_names: Collection[str]) -> Iterator[Listener]:
    """Looks in the network namespaces of those processes."""
    inodes: dict[str, set[str]] = defaultdict(set)
    for pid in {proc.link(pid, "ns/net") or pid: pid for pid in pids}.values():
        for columns in (row.split(None, 7) for row in proc.read_text(pid, "net/unix").splitlines()):
            folder, name = posixpath.split(columns[7]) if len(columns) == 8 else ("", "")
            if name in socket_names and columns[3] == _LISTENING and "device-plugin" in posixpath.basename(folder):
                inodes[name].add(f"socket:[{columns[6]}]")
    contested = {name: own for name, own in inodes.items() if len(own) > 1}
    owners = _owners({inode for own in contested.values() for inode in own}) if contested else {}
    for name, own in sorted(contested.items()):
        # A plugin that listens anew without closing its old socket is no rival to itself.
        rivals = sorted({owners[inode] for inode in own if inode in owners})
        if len(rivals) > 1:
            for pid in rivals:
                mounts = proc.mounts_of(pid)
                yield Listener(name, pid, proc.name_of(pid), mounts.pod_uid if mounts else None)


def _owners(sockets: Collection[str]) -> dict[str, int]:
    owners: dict[str, int] = {}
    for pid in proc.process_ids():
        with contextlib.suppress(OSError), Watched(f"/proc/{pid}/fd"):
            for name in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(FileNotFoundError):
                    if (target := os.readlink(f"/proc/{pid}/fd/{name}")) in sockets:
                        owners.setdefault(target, pid)
    return owners
