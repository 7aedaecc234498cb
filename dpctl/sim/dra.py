"""A DRA driver for the demo: its two sockets, and the files that it and the kubelet would keep."""

import json
import os
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path

from dpctl.checkpoint.claims import encode_dra_state
from dpctl.model.plugins import DRA_PLUGIN
from dpctl.model.pods import Claim, ClaimedDevice
from dpctl.proto import pluginregistration as registry
from dpctl.proto import v1beta1
from dpctl.rpc.dial import dial
from dpctl.sim.board import write_files
from dpctl.sim.server import UnixServer, leave_stale

DRIVER, POOL = "gpu.nvidia.com", "demo"
_KUBELET = "var/lib/kubelet"
_ENDPOINT = f"/{_KUBELET}/plugins/{DRIVER}/dra.sock"
_CDI_KIND = "k8s.gpu.nvidia.com/claim"


class _Refuser(v1beta1.DevicePluginBase):
    """Answers UNIMPLEMENTED as a Go server does. grpclib's own answer to an unknown method lacks a content type."""


class SimulatedDriver(registry.RegistrationBase):
    """It names a GPU by its minor number, as NVIDIA's does."""

    def __init__(self, root: Path, minors: Sequence[int]) -> None:
        self._root, self._minors = root, minors
        self.sockets = [root / _ENDPOINT[1:], root / _KUBELET / f"plugins_registry/{DRIVER}-reg.sock"]
        self._servers = [UnixServer(self.sockets[0], [_Refuser()]), UnixServer(self.sockets[1], [self])]
        self._entries: list[Mapping[str, object]] = []
        self._kubelets_connection: socket.socket | None = None

    async def start(self) -> None:
        for server in self._servers:
            await server.start()
        # The stand-in kubelet is this process too.
        self._kubelets_connection = dial(os.fspath(self.sockets[0]), _ENDPOINT)
        health = {f"{POOL}/gpu-{minor}": {"Health": "Healthy"} for minor in self._minors}
        write_files(self._root, {f"{_KUBELET}/dra_health_state": json.dumps({DRIVER: {"Devices": health}})})

    def die(self) -> None:
        for server, path in zip(self._servers, self.sockets, strict=True):
            server.stop()
            leave_stale(path)
        write_files(self._root, {f"{_KUBELET}/dra_health_state": "{}"})

    async def get_info(self, message: registry.InfoRequest) -> registry.PluginInfo:
        return registry.PluginInfo(DRA_PLUGIN, DRIVER, _ENDPOINT, ["v1.DRAPlugin"])

    def prepare(self, namespace: str, name: str, pod_uid: str, minors: Sequence[int]) -> Claim:
        """Without `minors`, the call has yet to return."""
        uid = f"{pod_uid[:-4]}c1a1"
        names = {minor: f"{uid}-gpu-{minor}" for minor in minors}
        devices = [
            {
                "PoolName": POOL,
                "DeviceName": f"gpu-{minor}",
                "RequestNames": ["gpu"],
                "CDIDeviceIDs": [f"{_CDI_KIND}={own}"],
            }
            for minor, own in names.items()
        ]
        claim = {"ClaimUID": uid, "ClaimName": name, "Namespace": namespace, "PodUIDs": {pod_uid: {}}}
        self._entries.append(claim | {"DriverState": {DRIVER: {"Devices": devices or None}}})
        head = {"kind": "DRACheckpoint", "apiVersion": "checkpoint.dra.kubelet.k8s.io/v1"}
        state = json.dumps({**head, "ClaimInfoStateList": self._entries})
        (self._root / _KUBELET / "dra_manager_state").write_bytes(encode_dra_state(state))
        if names:
            edits = [
                {"name": own, "containerEdits": {"deviceNodes": [{"path": f"/dev/nvidia{m}"}]}}
                for m, own in names.items()
            ]
            spec = {"cdiVersion": "0.6.0", "kind": _CDI_KIND, "devices": edits}
            write_files(self._root, {f"var/run/cdi/{uid}.json": json.dumps(spec)})
        claimed = (ClaimedDevice(DRIVER, POOL, f"gpu-{m}", None, (f"{_CDI_KIND}={own}",)) for m, own in names.items())
        return Claim(namespace, name, None, tuple(claimed))
