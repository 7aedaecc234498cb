"""The names of a node's resources and sockets, without dialling any."""

import posixpath

from dpctl.checkpoint.files import FILE_NAMES
from dpctl.node.host import Host
from dpctl.node.kubelet_view import checkpoint_reading
from dpctl.node.settings import DEFAULT_PLUGIN_DIR, Settings
from dpctl.node.snapshot.saved import load_snapshot
from dpctl.node.sockets import find_sockets
from dpctl.node.sources import Layout, Reading, attempt


def names_on_node(settings: Settings) -> tuple[list[str], list[str]]:
    if settings.snapshot is not None:
        sources = load_snapshot(settings).sources
        checkpoint, sockets = sources.view.checkpoint, [plugin.socket for plugin in sources.plugins.value or ()]
    else:
        host = Host(settings.host_root)
        folder = host.own_path(settings.plugin_dir or DEFAULT_PLUGIN_DIR)
        root = host.own_path(settings.kubelet_root or posixpath.dirname(folder))
        path = f"{folder}/{FILE_NAMES['device']}"
        checkpoint = checkpoint_reading(attempt(lambda: host.read(path)), path)
        sockets = find_sockets(host, Layout("", folder, Reading(root), None, Reading()))
    return sorted(checkpoint.value.registered if checkpoint.value else ()), sorted(map(posixpath.basename, sockets))
