"""The directories that the stand-in kubelet uses, and the refusal to use a real one's."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from dpctl.checkpoint.devices import DeviceCheckpoint
from dpctl.checkpoint.files import FILE_NAMES, read_contents
from dpctl.conform.isolation import KUBELET_ROOT, Namespace
from dpctl.errors import DpctlError, Refused, file_error
from dpctl.model.frozen import frozen
from dpctl.reading.host import Host
from dpctl.settings import DEFAULT_PLUGIN_DIR, Settings
from dpctl.subjects.kubelet.read.locate import POD_RESOURCES_SOCKET
from dpctl.subjects.kubelet.read.presence import is_served
from dpctl.subjects.plugins.read import sockets_in
from dpctl.vendors.device_ids import units_of

_INSTEAD = "Leave out --plugin-dir and give the plugin's COMMAND, which then gets a private directory."


@frozen
class PluginFolders:
    plugin_dir: Path
    # None if the plugin directory is not laid out as a kubelet's.
    registry: Path | None
    # The folder that the plugin is shown as /var/lib/kubelet, if it is shown one.
    private_root: str | None = None
    # Where the plugin and the trigger run, if not in dpctl's own.
    namespace: Namespace | None = None

    @property
    def kubelet_socket(self) -> Path:
        return self.plugin_dir / "kubelet.sock"

    def ours(self, path: str) -> Path:
        """For a path that the plugin names, perhaps from inside a container that mounts these folders."""
        for name, folder in (("device-plugins", self.plugin_dir), ("plugins_registry", self.registry)):
            if folder and path.startswith(prefix := f"{KUBELET_ROOT}/{name}/"):
                return folder / path.removeprefix(prefix).lstrip("/")
        if self.private_root and path.startswith(f"{KUBELET_ROOT}/"):
            return Path(f"{self.private_root}{path.removeprefix(KUBELET_ROOT)}")
        is_shared = any(folder in Path(path).resolve().parents for folder in (self.plugin_dir, self.registry))
        return Path(self.namespace.from_outside(path) if self.namespace and not is_shared else path)

    def theirs(self, path: Path) -> str:
        name = self.namespace.from_inside(str(path)) if self.namespace else str(path)
        return name.replace(self.private_root, KUBELET_ROOT, 1) if self.private_root else name

    def sockets(self, folder: Path | None) -> list[Path]:
        found = sockets_in(Host(), str(folder)).value if folder else None
        paths = map(Path, found or ())
        return [path for path in paths if path != self.kubelet_socket and not path.name.startswith(".")]


@contextlib.contextmanager
def open_place(settings: Settings) -> Iterator[PluginFolders]:
    if settings.plugin_dir:
        yield _given(settings)
        return
    with tempfile.TemporaryDirectory(prefix="dpctl-", ignore_cleanup_errors=True) as root:
        place = PluginFolders(Path(root, "device-plugins"), Path(root, "plugins_registry"), root)
        for name in ("device-plugins", "plugins_registry", "plugins", "pod-resources"):
            os.mkdir(f"{root}/{name}")
        yield place


def held_on_this_node(settings: Settings) -> set[str]:
    """The IDs that this machine's own kubelet has given to pods, each without its replica number."""
    path = f"{DEFAULT_PLUGIN_DIR}/{FILE_NAMES['device']}"
    try:
        entries = read_contents(DeviceCheckpoint, Host(settings.host_root).read(path), path).entries
    except DpctlError:
        return set()
    return {unit for entry in entries for unit in units_of(list(entry.device_ids)).values()}


def _given(settings: Settings) -> PluginFolders:
    host = Host(settings.host_root)
    named = Path(host.local(host.own_path(settings.plugin_dir or "")))
    folder = named.resolve()
    root = named.parent if named.name == "device-plugins" else None
    root = Path(host.local(host.own_path(settings.kubelet_root))) if settings.kubelet_root else root
    registry = (root / "plugins_registry").resolve() if root else None
    # A kubelet's registry is as much its own as its plugin directory.
    neighbours = [
        each.parent for each in (folder, registry) if each and each.name in ("device-plugins", "plugins_registry")
    ]
    sockets = [folder / "kubelet.sock", *(each / POD_RESOURCES_SOCKET for each in neighbours)]
    if live := next((socket for socket in sockets if is_served(Host(), str(socket))), None):
        raise Refused(f"refused to use {settings.plugin_dir}: a live kubelet serves {live}", _INSTEAD)
    if os.path.lexists(folder / FILE_NAMES["device"]):
        raise Refused(f"refused to use {settings.plugin_dir}: it has a real kubelet's checkpoint", _INSTEAD)
    try:
        for each in filter(None, (folder, registry)):
            each.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise file_error(str(error.filename), error) from error
    return PluginFolders(folder, registry)
