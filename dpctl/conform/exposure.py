"""Isolates the plugin as far as this machine allows, and warns of the rest before it starts."""

import contextlib
import logging
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dpctl.conform.folders import PluginFolders
from dpctl.conform.isolation import KUBELET_ROOT, Namespace
from dpctl.errors import DpctlError
from dpctl.reading.host import Host
from dpctl.settings import DEFAULT_PLUGIN_DIR, Settings
from dpctl.subjects.kubelet.read.presence import is_served

_log = logging.getLogger("dpctl")


@contextlib.contextmanager
def isolated(place: PluginFolders, command: Sequence[str], settings: Settings) -> Iterator[PluginFolders]:
    """The place with a namespace for the command, if there is a command and it can have one."""
    namespace = _namespace(place, command) if command else None
    try:
        if is_served(Host(settings.host_root), f"{DEFAULT_PLUGIN_DIR}/kubelet.sock"):
            _log.warning(
                "a kubelet runs on this machine, and the plugin is not isolated from %s. "
                "It can disturb a running copy of itself and the pods that use it; prefer a drained node.",
                _exposed(place, has_namespace=namespace is not None),
            )
        yield replace(place, namespace=namespace)
    finally:
        if namespace:
            namespace.close()


def _namespace(place: PluginFolders, command: Sequence[str]) -> Namespace | None:
    """With --plugin-dir the checks can run without one, so its lack is only a warning."""
    if not place.private_root and os.geteuid() != 0 and _is_setuid(command[0]):
        why = f"{command[0]} would not work in a user namespace"
    else:
        try:
            return Namespace(place.private_root, [str(each) for each in (place.plugin_dir, place.registry) if each])
        except OSError as error:
            why = error.strerror or str(error)
    if place.private_root:
        raise DpctlError(
            f"cannot give the plugin a private {KUBELET_ROOT}: {why}",
            "Run as root, allow user namespaces, or point it at a folder with --plugin-dir.",
        )
    _log.warning("the plugin can change the real /run and /etc/cdi (%s). Run dpctl as root on the host.", why)
    return None


def _is_setuid(program: str) -> bool:
    path = shutil.which(program)
    return path is not None and bool(os.stat(path).st_mode & stat.S_ISUID)


def _exposed(place: PluginFolders, *, has_namespace: bool) -> str:
    shared = "the devices, /sys, the network, the API server, the daemons behind sockets in /run"
    if not has_namespace:
        return f"{shared}, or any file, those in /run, /etc/cdi and {KUBELET_ROOT} included"
    if not place.private_root:
        return f"{shared}, or files outside /run and /etc/cdi, the real {KUBELET_ROOT} included"
    return f"{shared}, or files outside /run, /etc/cdi and {KUBELET_ROOT}"
