"""Sockets in the directories that are often mistaken for the kubelet's."""

import os
from collections.abc import Iterator

from dpctl.capture import KubeletPaths
from dpctl.reading.host import Host
from dpctl.settings import DEFAULT_PLUGIN_DIR
from dpctl.subjects.kubelet.read.locate import USUAL_ROOTS
from dpctl.subjects.kubelet.read.presence import is_served
from dpctl.subjects.plugins.read import sockets_in


def find_strays(host: Host, paths: KubeletPaths) -> list[str]:
    found = [socket for folder in _unused_folders(host, paths) for socket in sockets_in(host, folder).value or ()]
    return [socket for socket in found if os.path.basename(socket) != "kubelet.sock"]


def _unused_folders(host: Host, paths: KubeletPaths) -> Iterator[str]:
    roots = [paths.root.value] if paths.root.value else []
    # A plugin directory that the user named may be that of a second kubelet, which has no use for the usual places.
    if paths.plugin_dir == DEFAULT_PLUGIN_DIR:
        roots += USUAL_ROOTS
    seen = [status for folder in (paths.plugin_dir, paths.registry) if folder and (status := host.stat(folder))]
    for root in roots:
        for name, sign in (("device-plugins", "device-plugins"), ("plugins_registry", "pod-resources")):
            status = host.stat(f"{root}/{name}")
            if status is None or any(os.path.samestat(status, other) for other in seen):
                continue
            seen.append(status)
            if not is_served(host, f"{root}/{sign}/kubelet.sock"):
                yield f"{root}/{name}"
