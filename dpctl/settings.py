"""Where to look for a node, and what may be asked of it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, field
from typing import Any

from dpctl.model.api import ApiServer
from dpctl.model.cluster import NodeObject
from dpctl.model.frozen import frozen
from dpctl.model.kubelet import Version

DEFAULT_PLUGIN_DIR = "/var/lib/kubelet/device-plugins"


@frozen
class Settings:
    """The library's form of the shared command-line options. What is left as None is found by itself."""

    _: KW_ONLY
    host_root: str = "/"
    plugin_dir: str | None = None
    kubelet_root: str | None = None
    # One file or folder of drop-ins, or several.
    kubelet_config: str | Sequence[str] | None = None
    kubelet_version: Version | None = None
    node_name: str | None = None
    # The path or the bytes of a snapshot, to read in place of this machine.
    snapshot: str | bytes | None = None
    # What the API server knows of the snapshot's node.
    node_object: NodeObject | None = None
    # By how many seconds that is older than the snapshot.
    node_object_age: float = 0
    # Also ask the API server, through kubectl. `api_server` is one to ask in its place.
    api: bool = False
    api_server: ApiServer | None = None
    # For that kubectl.
    context: str | None = None
    kubeconfig: str | None = None
    socket: str | None = None
    direct: bool = False
    force: bool = False
    # Also ask nvidia-smi.
    smi: bool = False
    # In seconds, per call and per read of a file. None: 5, or 30 for allocation calls.
    timeout: float | None = None
    # Doctor's codes, or CODE=SUBJECT for one finding. They then give no finding, and no device its trouble.
    ignore: Collection[str] = ()
    # What the DaemonSet that dpctl runs in was made without, so that its lack is a choice and no failure.
    left_out: Collection[str] = ()
    # The one pod whose last log lines are read: its name, and after a space any namespace. `describe_pod` sets it.
    log_of: str | None = None
    # For a command that goes on: by source, a reading and the time until which it serves. `watch_node` sets it.
    resting: dict[str, tuple[float, Any]] | None = field(default=None, compare=False, repr=False)
    # For the demo alone: gives the stand-in for a source that reads the node's processes, and any other as it is.
    simulate: Callable[..., Any] | None = None

    @property
    def kubelet_configs(self) -> tuple[str, ...]:
        if isinstance(self.kubelet_config, str):
            return (self.kubelet_config,) if self.kubelet_config else ()
        return tuple(self.kubelet_config or ())


DEFAULTS = Settings()
