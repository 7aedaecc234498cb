"""One CDI spec, as strictly as a container runtime reads it."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dpctl.model.allocation import DeviceNode
from dpctl.model.host import CdiDevice, Resolver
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
_HOOKS = ("prestart", "createRuntime", "createContainer", "startContainer", *_LATE_HOOKS)
# Those that say where a file is. The others, such as env and args, can hold secrets.
_PUBLIC = "cdiversion kind devices name containeredits devicenodes hooks mounts path hostpath type major minor hookname"

_Object = dict[str, Any]


class Spec(NamedTuple):
    # By full name.
    devices: dict[str, CdiDevice]
    # Why a runtime ignores the whole spec, as the end of a sentence about it.
    flaw: str | None


def parse_spec(data: bytes, path: str, resolver: Resolver) -> Spec:
    """Raises a DpctlError if it is not YAML or JSON at all."""
    written = load_mapping(data, path)
    spec = _lowered(written)
    kind, listed = spec.get("kind"), _objects(spec, "devices")
    common = _lowered(spec.get("containeredits"))
    common_needs, common_nodes, common_numbers = _needs(common), tuple(_nodes(common)), _numbers(common)
    devices = {}
    for device in listed:
        if isinstance(kind, str) and isinstance(device.get("name"), str):
            edits = _lowered(device.get("containeredits"))
            devices[f"{kind}={device['name']}"] = CdiDevice(
                path, tuple(_nodes(edits)), _needs(edits) | common_needs, common_nodes, _numbers(edits) | common_numbers
            )
    flaw = _version_flaw(spec.get("cdiversion")) or next(_unknown_fields(written, ""), None)
    if flaw is None and len(devices) < len(listed):
        flaw = "has a device without a name of its own"
    if flaw is None and not resolver.are_redacted:
        flaw = next(_flaws_of_edits(spec), None)
    if flaw is None and resolver.limit and kind not in resolver.toolkits_kinds:
        (runtime, newest), version = resolver.limit, _version(spec)
        if _VERSIONS.index(version) > _VERSIONS.index(newest):
            flaw = f"has the cdiVersion {version}, and {runtime} knows none after {newest}"
    return Spec(devices, flaw)


def has_flawed_edits(written: _Object) -> bool:
    """Whether it breaks a rule that what `public_fields` leaves of it no longer shows."""
    spec = _lowered(written)
    return _version_flaw(spec.get("cdiversion")) is None and any(_flaws_of_edits(spec))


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


def _version(spec: _Object) -> str:
    return str(spec.get("cdiversion")).removeprefix("v")


def _flaws_of_edits(spec: _Object) -> Iterator[str]:
    devices = _objects(spec, "devices")
    own_edits = [_lowered(each.get("containeredits")) for each in devices]
    all_edits = [*own_edits, _lowered(spec.get("containeredits"))]
    for needed, feature in _features(spec, all_edits):
        if _VERSIONS.index(needed) > _VERSIONS.index(_version(spec)):
            yield f"has the cdiVersion {_version(spec)}, and {feature} needs {needed}"
    for device, edits in zip(devices, own_edits, strict=True):
        if not any(_is_set(value) for value in edits.values()):
            yield f"has no edits for the device {str(device.get('name'))[:60]}"
    for edits in all_edits:
        hooks = _objects(edits, "hooks")
        lists = (each for each in (edits.get("env"), *(hook.get("env") for hook in hooks)) if isinstance(each, list))
        if any(str(variable).find("=") < 1 for variables in lists for variable in variables):
            yield "has an env entry that is not NAME=VALUE"
        for hook in hooks:
            if hook.get("hookname") not in _HOOKS:
                yield f"has the unknown hookName {str(hook.get('hookname'))[:40]!r}"


def _features(spec: _Object, all_edits: Sequence[_Object]) -> Iterator[tuple[str, str]]:
    """Those that it uses of the ones that came later, each after its version."""
    devices = _objects(spec, "devices")
    for edits in all_edits:
        if any(each.get("type") for each in _objects(edits, "mounts")):
            yield "0.4.0", "a mount's type"
        if any(each.get("hostpath") for each in _objects(edits, "devicenodes")):
            yield "0.5.0", "a device's hostPath"
        for version, key in (("0.7.0", "intelRdt"), ("0.7.0", "additionalGids"), ("1.1.0", "netDevices")):
            if _is_set(edits.get(key.lower())):
                yield version, key
    if any(str(each.get("name"))[:1].isdigit() for each in devices):
        yield "0.5.0", "a name that starts with a digit"
    if any(_is_set(each.get("annotations")) for each in (spec, *devices)):
        yield "0.6.0", "an annotation"
    if "." in str(spec.get("kind")).partition("/")[2]:
        yield "0.6.0", "a dot in the class"


def _is_set(value: Any) -> bool:
    """YAML's null is read as text."""
    return isinstance(value, list | dict) and bool(value)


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


def _numbers(edits: _Object) -> dict[str, tuple[int, int]]:
    numbers = {}
    for node in _objects(edits, "devicenodes"):
        major, minor = (str(node.get(key) or 0) for key in ("major", "minor"))
        if re.fullmatch("[1-9][0-9]{0,8}", major) and re.fullmatch("[0-9]{1,9}", minor):
            numbers[str(node.get("hostpath") or node.get("path"))] = int(major), int(minor)
    return numbers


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
