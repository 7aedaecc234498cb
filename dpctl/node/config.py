"""The kubelet's configuration: its file, then its drop-in directory, then its flags."""

import os
from collections.abc import Mapping
from typing import Any

from dpctl.errors import DpctlError, Unreadable
from dpctl.model.kubelet import KubeletConfig
from dpctl.node.host import Host
from dpctl.node.process import absolute_for
from dpctl.node.structured import load_mapping

# Our name: (the file's key, the flag).
_SETTINGS = {
    "topology_policy": ("topologyManagerPolicy", "topology-manager-policy"),
    "topology_scope": ("topologyManagerScope", "topology-manager-scope"),
    "cpu_policy": ("cpuManagerPolicy", "cpu-manager-policy"),
    "memory_policy": ("memoryManagerPolicy", "memory-manager-policy"),
    "pod_logs_dir": ("podLogsDir", ""),
}
_GIVE_IT = "Give its file with --kubelet-config."


def read_config(
    host: Host, given: str | None, root: str | None, pid: int | None, flags: Mapping[str, str]
) -> KubeletConfig:
    """`flags` are those of process `pid`, and empty unless that is a kubelet."""
    documents = []
    if given:
        documents.append(_load(host, host.own_path(given)))
    elif flags.get("config"):
        documents.append(_load(host, absolute_for(pid, flags["config"]), pid))
    elif not flags:
        if root is None or host.stat(f"{root}/config.yaml") is None:
            raise Unreadable("the kubelet's configuration was not found", _GIVE_IT)
        documents.append(_load(host, f"{root}/config.yaml"))
    if flags.get("config-dir"):
        documents += [_load(host, path, pid) for path in _drop_ins(host, absolute_for(pid, flags["config-dir"]))]
    values = {}
    for name, (key, flag) in _SETTINGS.items():
        for value in [*(document.get(key) for document in documents), flags.get(flag)]:
            if isinstance(value, str) and value.strip() not in ("", "null", "~"):
                values[name] = value.strip()
    return KubeletConfig(**values)


def _load(host: Host, path: str, pid: int | None = None) -> dict[str, Any]:
    try:
        data = host.read(path)
    except DpctlError as error:
        # A kubelet in a container has its file only in its own mount namespace.
        inside = f"/proc/{pid}/root{path}"
        if pid is None or not os.path.isfile(inside):
            raise Unreadable(f"the kubelet's configuration is unknown: {error.cause}", _GIVE_IT) from error
        data = Host().read(inside)
    document = load_mapping(data, path, "KubeletConfiguration")
    # What /configz serves, and kubeadm's ConfigMap, wrap the configuration.
    if isinstance(wrapped := document.get("kubeletconfig"), dict):
        return wrapped
    if isinstance(inner := document.get("data"), dict) and isinstance(inner.get("kubelet"), str):
        return load_mapping(inner["kubelet"].encode(errors="replace"), path)
    if document.get("kind") != "KubeletConfiguration" and not any(key in document for key, _ in _SETTINGS.values()):
        raise Unreadable(f"{path} is not a KubeletConfiguration", _GIVE_IT)
    return document


def _drop_ins(host: Host, folder: str) -> list[str]:
    paths = []
    for name in host.names_in(folder):
        path = f"{folder}/{name}"
        if os.path.isdir(host.local(path)) and not host.link_name(path):
            paths += _drop_ins(host, path)
        elif name.endswith(".conf"):
            paths.append(path)
    return paths
