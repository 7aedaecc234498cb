"""A host folder whose kubelet says whatever a test tells it to, for states that a real one is slow to reach."""

import contextlib
import json
import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from dpctl.checkpoint.devices import DeviceEntry, encode_device_checkpoint
from tests.harness.machine import write_machine
from tests.harness.plugin import Plugin
from tests.harness.running import RECORDINGS, Dpctl
from tests.harness.wire import field


def device_groups(number: int, resource: str, devices: dict) -> bytes:
    """As the kubelet sends them: one element for each device and node."""
    return b"".join(
        field(
            number, field(1, resource) + field(2, id_) + (b"" if node is None else field(3, field(1, field(1, node))))
        )
        for id_, nodes in devices.items()
        for node in ([None] if nodes is None else nodes)
    )


class ScriptedNode:
    """`replies` holds the kubelet's answers by method: bytes, or a function of the call's context."""

    def __init__(self, root: Path, *, kubelet: bool = True, **machine):
        self._machine = {"numa": 2, "cores": 4, "threads": 2, "gib": 16, **machine}
        self.root, self.kubelet_root = root, root / "var/lib/kubelet"
        self.plugin_dir, self.registry = self.kubelet_root / "device-plugins", self.kubelet_root / "plugins_registry"
        self.checkpoint_path = self.plugin_dir / "kubelet_internal_checkpoint"
        self.dpctl = Dpctl(options=["--host-root", root])
        self.replies, self.calls, self._holding_back = {}, [], False
        self.plugins, self._sockets, self._pods, self._entries, self._healthy = [], [], {}, [], {}
        self._connected, self._server, self._has_kubelet = {}, None, kubelet

    def __enter__(self) -> "ScriptedNode":
        for name in ("etc/hostname", "usr/share/doc/README"):
            self.write(name, "node1\n")
        self.plugin_dir.mkdir(parents=True)
        write_machine(self.root / "sys/devices/system", **self._machine)
        self.write("proc/driver/rtc", "")
        (self.root / "sys/bus/pci/devices").mkdir(parents=True)
        (self.root / "dev").mkdir()
        os.mkfifo(self.root / "dev/null")
        if self._has_kubelet:
            for folder in (self.registry, self.kubelet_root / "pod-resources", self.kubelet_root / "pods"):
                folder.mkdir()
            (self.root / "var/log/pods").mkdir(parents=True)
            self.write("var/lib/kubelet/config.yaml", "kind: KubeletConfiguration\n")
            self.start_kubelet()
            self._publish(checkpoint=False)
        return self

    def __exit__(self, *_) -> None:
        for plugin in self.plugins:
            plugin.stop()
        for held in self._sockets:
            held.close()
        if self._server:
            self.stop_kubelet()

    def write(self, name: str, text: str | bytes) -> Path:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    def start_kubelet(self) -> None:
        node = self

        class Handler(grpc.GenericRpcHandler):
            def service(self, details):
                method = details.method[1:].replace("PodResourcesLister/", "")
                node.calls.append(method)
                if (reply := node.replies.get(method)) is None:
                    return None
                return grpc.unary_unary_rpc_method_handler(lambda _, call: reply(call) if callable(reply) else reply)

        self._server = grpc.server(ThreadPoolExecutor(4), [Handler()])
        for path in (self.plugin_dir / "kubelet.sock", self.kubelet_root / "pod-resources/kubelet.sock"):
            self._server.add_insecure_port(f"unix:{path}")
        self._server.start()

    def stop_kubelet(self) -> None:
        self._server.stop(0).wait()
        self._server = None

    def add_plugin(self, resource: str, devices: dict, *, registered: bool = True, directory=None, **options) -> Plugin:
        plugin = Plugin(directory or self.plugin_dir, resource, devices, **options).serve()
        self.plugins.append(plugin)
        if registered and self._has_kubelet:
            self.connect(plugin)
            self.hear(plugin)
        return plugin

    def connect(self, plugin: Plugin) -> None:
        # This process listens on kubelet.sock, so its connection is the kubelet's.
        self._connected[plugin.resource] = self._socket(plugin.socket, "connect")

    def connect_to(self, path: Path) -> None:
        self._socket(path, "connect")

    def hear(self, plugin: Plugin) -> None:
        """The kubelet gets the plugin's first list."""
        self._healthy[plugin.resource] = dict(plugin.devices)
        self._publish()

    def fail_device(self, plugin: Plugin, device: str) -> None:
        plugin.set_health(device, "Unhealthy")
        del self._healthy[plugin.resource][device]
        self._publish()

    def kill_plugin(self, plugin: Plugin) -> None:
        plugin.stop()
        self._connected.pop(plugin.resource).close()
        self.stale_socket(plugin.socket)
        self._publish(checkpoint=False)

    def stale_socket(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        self._socket(path, "bind").close()

    def silent_socket(self, path: Path) -> None:
        self._socket(path, "bind").listen(64)

    def add_pod(
        self,
        name: str,
        containers: dict,
        *,
        init=None,
        uid=None,
        namespace="default",
        logs=True,
        more=b"",
        response=b"",
    ) -> str:
        """`containers` and `init` map a container's name to {resource: IDs}. `more` goes into each container."""
        uid, listed = uid or f"uid-{name}", b""
        for container, resources in {**(init or {}), **containers}.items():
            groups = b""
            for resource, ids in resources.items():
                devices = {id_: self._healthy[resource][id_] for id_ in ids}
                nodes = {node for numa in devices.values() for node in numa or [-1]}
                stored = {node: tuple(id_ for id_ in ids if node in (devices[id_] or [-1])) for node in nodes}
                self._entries.append(DeviceEntry(uid, container, resource, stored, response))
                groups += device_groups(2, resource, devices)
            listed += field(3, field(1, container) + groups + more) if container in containers else b""
        self._pods[uid] = field(1, field(1, name) + field(2, namespace) + listed)
        (self.kubelet_root / "pods" / uid).mkdir()
        if logs:
            (self.root / f"var/log/pods/{namespace}_{name}_{uid}").mkdir()
        self._publish()
        return uid

    def delete_pod(self, uid: str) -> None:
        """Its entries and both of its folders linger, as they do for a while on a real node."""
        del self._pods[uid]
        self._publish(checkpoint=False)

    @contextlib.contextmanager
    def all_at_once(self):
        """For thousands of changes: the kubelet's answers and its checkpoint are made once, at the end."""
        self._holding_back = True
        yield
        self._holding_back = False
        self._publish()

    def replay(self, version: str) -> None:
        """Answers as that release did, with its plugins connected."""
        busy = RECORDINGS / version / "busy"
        for resource in json.loads((busy / self.checkpoint_path.name).read_text())["Data"]["RegisteredDevices"]:
            self.add_plugin(resource, {})
        shutil.copy(busy / self.checkpoint_path.name, self.plugin_dir)
        for state in busy.glob("*_state"):
            shutil.copy(state, self.kubelet_root)
        self.replies = {reply.stem: reply.read_bytes() for reply in busy.glob("*.pb")}

    def _socket(self, path: Path, action: str) -> socket.socket:
        opened = socket.socket(socket.AF_UNIX)
        self._sockets.append(opened)
        getattr(opened, action)(str(path))
        return opened

    def _publish(self, checkpoint: bool = True) -> None:
        if self._holding_back:
            return
        counted = (device_groups(1, resource, self._healthy.get(resource, {})) for resource in self._connected)
        self.replies |= {"v1.List": b"".join(self._pods.values()), "v1.GetAllocatableResources": b"".join(counted)}
        if checkpoint:
            registered = {resource: tuple(devices) for resource, devices in self._healthy.items()}
            (self.plugin_dir / ".tmp").write_bytes(encode_device_checkpoint(self._entries, registered))
            (self.plugin_dir / ".tmp").rename(self.checkpoint_path)
