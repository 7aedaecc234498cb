"""One CDI spec, as strictly as a container runtime reads it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from dpctl.model.allocation import DeviceNode
from dpctl.model.host import CdiDevice
from dpctl.text.mapping import load_mapping

_VERSIONS = ("0.1.0", "0.2.0", "0.3.0", "0.4.0", "0.5.0", "0.6.0", "0.7.0", "0.8.0", "1.0.0", "1.1.0")
# By field, the fields that may be inside it or inside its items. Runtimes match them in any case.
_FIELDS = {
    "": "cdiVersion kind annotations devices containerEdits",
    "devices": "name annotations containerEdits",
    "containeredits": "env deviceNodes hooks mounts intelRdt additionalGids netDevices",
    "devicenodes": "path hostPath type major minor fileMode permissions uid gid",
    "hooks": "hookName path args env timeout",
    "mounts": "hostPath containerPath options type",
    "netdevices": "hostInterfaceName name",
}
# A container starts even if these fail.
_LATE_HOOKS = ("poststart", "poststop")
# Those that say where a file is. The others, such as env and args, can hold secrets.
_PUBLIC = "cdiversion kind devices name containeredits devicenodes hooks mounts path hostpath type major hookname"

_Object = dict[str, Any]


class Spec(NamedTuple):
    # By full name.
    devices: dict[str, CdiDevice]
    # Why a runtime ignores the whole spec, as the end of a sentence about it.
    flaw: str | None


def parse_spec(data: bytes, path: str) -> Spec:
    """Raises a DpctlError if it is not YAML or JSON at all."""
    written = load_mapping(data, path)
    spec = _lowered(written)
    kind, listed = spec.get("kind"), _objects(spec, "devices")
    common = _needs(_lowered(spec.get("containeredits")))
    devices = {}
    for device in listed:
        if isinstance(kind, str) and isinstance(device.get("name"), str):
            edits = _lowered(device.get("containeredits"))
            devices[f"{kind}={device['name']}"] = CdiDevice(path, tuple(_nodes(edits)), _needs(edits) | common)
    flaw = _version_flaw(spec.get("cdiversion")) or next(_unknown_fields(written, ""), None)
    if flaw is None and len(devices) < len(listed):
        flaw = "has a device without a name of its own"
    return Spec(devices, flaw)


def public_fields(value: Any, parent: str = "") -> Any:
    """A spec that resolves in the same way, without what may be secret."""
    if isinstance(value, list):
        return [public_fields(item, parent) for item in value]
    if not isinstance(value, dict):
        return None if parent in _FIELDS else value
    kept = {key: public_fields(item, key.lower()) for key, item in value.items() if key.lower() in _PUBLIC.split()}
    return kept | {"redacted": None} if _strangers(value, parent) else kept


def _version_flaw(version: Any) -> str | None:
    if not version:
        return "has no cdiVersion"
    if str(version).removeprefix("v") not in _VERSIONS:
        return f"has the cdiVersion {str(version)[:20]!r}, which is none of {_VERSIONS[0]} to {_VERSIONS[-1]}"
    return None


def _unknown_fields(value: Any, parent: str) -> Iterator[str]:
    items = value if isinstance(value, list) else [value]
    for item in items:
        if isinstance(item, dict):
            yield from (f"has the unknown field {key[:40]!r}" for key in _strangers(item, parent))
            for key in (key for key in item if key.lower() in _FIELDS):
                yield from _unknown_fields(item[key], key.lower())


def _strangers(value: _Object, parent: str) -> list[str]:
    return [key for key in value if key.lower() not in _FIELDS.get(parent, "").lower().split()]


def _nodes(edits: _Object) -> Iterator[DeviceNode]:
    for node in _objects(edits, "devicenodes"):
        if isinstance(path := node.get("path"), str):
            yield DeviceNode(path, str(node.get("hostpath") or path), str(node.get("permissions") or "rw"))


def _needs(edits: _Object) -> dict[str, str]:
    needs = {}
    for node in _objects(edits, "devicenodes"):
        # With its type and its numbers given, the runtime does not look at the host's file.
        if not (node.get("type") and str(node.get("major") or 0) != "0"):
            needs[str(node.get("hostpath") or node.get("path"))] = "device file"
    for mount in _objects(edits, "mounts"):
        needs[str(mount.get("hostpath"))] = "mount"
    for hook in _objects(edits, "hooks"):
        if hook.get("hookname") not in _LATE_HOOKS:
            needs[str(hook.get("path"))] = "hook"
    return {path: what for path, what in needs.items() if path.startswith("/")}


def _objects(parent: _Object, key: str) -> list[_Object]:
    items = parent.get(key)
    return [_lowered(item) for item in items] if isinstance(items, list) else []


def _lowered(value: Any) -> _Object:
    return {key.lower(): item for key, item in value.items()} if isinstance(value, dict) else {}
