"""Finds the kubelet's configuration inside the objects that carry one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dpctl.errors import InvalidConfiguration
from dpctl.subjects.kubelet.read.config_values import FLAG_BY_KEY
from dpctl.text.mapping import load_mapping, load_mappings

_KIND = "KubeletConfiguration"
_WHAT_IS_READ = f"Give a {_KIND}, OpenShift's KubeletConfig, EKS's NodeConfig or Talos's machine file."


class Unwrapped(NamedTuple):
    values: dict[str, Any]
    flags: Sequence[str] = ()
    # Whether it holds only what it changes in the node's own configuration.
    is_patch: bool = False


def unwrap(data: bytes, path: str, *, pasted: bool = False) -> Unwrapped:
    """Raises for any other object, rather than take it for a configuration that sets nothing."""
    documents = load_mappings(data, path, pasted=pasted)
    documents = [item for each in documents for item in _items(each)]
    found = [inner for document in documents if (inner := _inside(document, path)) is not None]
    if len(found) > 1:
        raise InvalidConfiguration(
            f"{path} holds {len(found)} configurations of a kubelet", "Give the one for this node."
        )
    if found:
        return found[0]
    kind = next((document["kind"] for document in documents if isinstance(document.get("kind"), str)), None)
    if kind:
        raise InvalidConfiguration(f"{path} is a {kind[:60]}, and not a {_KIND} that dpctl can read", _WHAT_IS_READ)
    raise InvalidConfiguration(f"{path} is not a {_KIND}", _WHAT_IS_READ)


def _items(document: dict[str, Any]) -> list[dict[str, Any]]:
    """Those of a list from kubectl, or else the document itself."""
    items = document.get("items")
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else [document]


def _inside(document: dict[str, Any], path: str) -> Unwrapped | None:
    kind = document.get("kind")
    if kind == _KIND:
        return Unwrapped(document)
    if served := _at(document, "kubeletconfig"):  # by /configz
        return Unwrapped(served)
    if isinstance(text := _at(document, "data").get("kubelet"), str):  # kubeadm's ConfigMap
        return Unwrapped(load_mapping(text.encode(errors="replace"), path))
    if kind == "KubeletConfig" and (spec := _at(document, "spec", "kubeletConfig")):
        return Unwrapped(spec, is_patch=True)
    if kind == "NodeConfig":
        flags = _at(document, "spec", "kubelet").get("flags")
        words = [str(flag) for flag in flags] if isinstance(flags, list) else []
        return Unwrapped(_at(document, "spec", "kubelet", "config"), words, is_patch=True)
    if kind is None and _at(document, "machine"):  # Talos
        words = [f"--{name}={value}" for name, value in _at(document, "machine", "kubelet", "extraArgs").items()]
        return Unwrapped(_at(document, "machine", "kubelet", "extraConfig"), words, is_patch=True)
    if kind is None and any(key in document for key in FLAG_BY_KEY):
        return Unwrapped(document)
    return None


def _at(document: dict[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        inner = document.get(key)
        document = inner if isinstance(inner, dict) else {}
    return document
