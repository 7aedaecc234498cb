"""The kubelet's configuration: its file, then its drop-ins, then its flags."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dpctl.errors import DpctlError, InvalidConfiguration, Unreadable
from dpctl.model.host import PathKind
from dpctl.model.kubelet import KubeletConfig
from dpctl.reading.host import Host
from dpctl.subjects.kubelet.read.config_values import FLAG_BY_KEY, config_from, is_true, pairs
from dpctl.subjects.kubelet.read.process import parse_flags
from dpctl.subjects.kubelet.read.startup import Startup
from dpctl.text.mapping import load_mapping, load_mappings

_GIVE_IT = "Give its file, and its folder of drop-ins, with --kubelet-config."
_UNSET = (None, "", "null", "~")


_KIND = "KubeletConfiguration"
_WHAT_IS_READ = f"Give a {_KIND}, OpenShift's KubeletConfig, EKS's NodeConfig or Talos's machine file."


class _Unwrapped(NamedTuple):
    values: dict[str, Any]
    flags: Sequence[str] = ()
    # Whether it holds only what it changes in the node's own configuration.
    is_patch: bool = False


class _Layer(NamedTuple):
    path: str
    contents: _Unwrapped
    is_drop_in: bool
    is_named: bool


def read_config(host: Host, named: Sequence[str], startup: Startup, pid: int | None = None) -> KubeletConfig:
    """`named` files take the place of the node's main file, and named folders that of its drop-ins.

    `pid` is the kubelet's process, if it runs. An error in something named is raised; of the node's own, only one
    that leaves nothing to go by.
    """
    given = [layer for path in named for layer in _named_layers(host, host.own_path(path))]
    if named and startup.doubt:
        startup = Startup()  # the user has settled it
    if not (named or startup.found):
        why = f": {startup.gaps[0]}" if startup.gaps else ""
        raise Unreadable(f"the kubelet's configuration was not found{why}", _GIVE_IT)
    gaps = [*startup.gaps, *filter(None, [startup.doubt])]
    mains = [layer for layer in given if not (layer.is_drop_in or layer.contents.is_patch)]
    patches = [layer for layer in given if layer.contents.is_patch]
    drop_ins = [layer for layer in given if layer.is_drop_in and not layer.contents.is_patch]

    if not mains and startup.file:
        try:
            mains = [_own_layer(host, startup.file, pid, is_drop_in=False)]
        except DpctlError as error:
            if not named:
                raise
            gaps.append(error.cause)
    if not any(host.kind(host.own_path(path)) is PathKind.DIRECTORY for path in named):
        already = {layer.path for layer in drop_ins}
        for folder in startup.drop_ins:
            try:
                paths = [path for path in _own_drop_ins(host, folder, pid) if path not in already]
                drop_ins += [_own_layer(host, path, pid, is_drop_in=True) for path in paths]
            except InvalidConfiguration:
                raise
            except DpctlError as error:
                gaps.append(error.cause)
    if patches and not (mains or startup.found):
        gaps.append(f"{patches[0].path} holds only what it changes, and the node's own configuration was not found")

    layers = [*mains, *drop_ins, *patches]
    flags = {**startup.flags, **parse_flags([word for layer in patches for word in layer.contents.flags])}
    values, set_by = _merged(layers, flags, startup.built_in)
    times = [status.st_mtime for layer in layers if (status := host.stat(layer.path))]
    return replace(
        config_from(values),
        modified=max(times, default=None),
        flags_known=startup.flags_known or bool(named),
        gaps=tuple(dict.fromkeys(gaps)),
        overridden=tuple(_overridden(given, values, set_by)),
    )


def _merged(
    layers: Sequence[_Layer], flags: Mapping[str, str], built_in: Mapping[str, object]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The values, and by key what set each last."""
    values: dict[str, Any] = dict(built_in)
    set_by = {}
    for layer in layers:
        own = {key: value for key, value in layer.contents.values.items() if key in FLAG_BY_KEY}
        # The kubelet fills the default thresholds in as it loads its main file, so drop-ins add to them.
        is_main = not (layer.is_drop_in or layer.contents.is_patch)
        keeps_default = is_true(own.get("mergeDefaultEvictionSettings")) if is_main else "evictionHard" not in values
        if keeps_default and isinstance(own.get("evictionHard"), dict):
            own["evictionHard"] = {"memory.available": KubeletConfig.eviction_memory, **own["evictionHard"]}
        for key, value in own.items():
            both_maps = isinstance(values.get(key), dict) and isinstance(value, dict)
            values[key], set_by[key] = values[key] | value if both_maps else value, layer.path
    for key, flag in FLAG_BY_KEY.items():
        if flags.get(flag):
            # Feature gates add up; any other flag replaces its key.
            values[key] = pairs(values.get(key)) | pairs(flags[flag]) if key == "featureGates" else flags[flag]
            set_by[key] = f"the flag --{flag}"
    return {key: value for key, value in values.items() if value not in _UNSET}, set_by


def _overridden(given: Sequence[_Layer], values: Mapping[str, Any], set_by: Mapping[str, str]) -> Iterator[str]:
    """Each setting of a named file that something of the node's own has replaced."""
    named = {layer.path for layer in given if layer.is_named}
    for layer in (layer for layer in given if layer.is_named):
        for key, value in layer.contents.values.items():
            if key in set_by and set_by[key] not in named and not _includes(values.get(key), value):
                yield f"{key} of {layer.path} is overridden by {set_by[key]}"


def _includes(whole: Any, part: Any) -> bool:
    if isinstance(part, dict):
        return pairs(part).items() <= pairs(whole).items()
    return str(whole) == str(part)


def _named_layers(host: Host, path: str) -> Iterator[_Layer]:
    if host.kind(path) is PathKind.DIRECTORY:
        if not (paths := _drop_ins_in(host, path)):
            raise Unreadable(f"{path} has no drop-in: no file's name ends in .conf", "Name the files themselves.")
        yield from (_Layer(each, _load(host, each), is_drop_in=True, is_named=True) for each in paths)
        return
    yield _Layer(path, _load(host, path), is_drop_in=False, is_named=True)
    if host.stat(f"{path}.d"):
        beside = _drop_ins_in(host, f"{path}.d")
        yield from (_Layer(each, _load(host, each), is_drop_in=True, is_named=False) for each in beside)


def _own_layer(host: Host, path: str, pid: int | None, *, is_drop_in: bool) -> _Layer:
    reader, where = _as_the_kubelet_sees(host, path, pid)
    try:
        data = reader.read(where)
    except DpctlError as error:
        raise Unreadable(f"the kubelet's configuration is unknown: {error.cause}", _GIVE_IT) from error
    try:
        return _Layer(path, _unwrap(data, path), is_drop_in, is_named=False)
    except Unreadable as error:
        raise InvalidConfiguration(error.cause, error.next_step) from None


def _own_drop_ins(host: Host, folder: str, pid: int | None) -> list[str]:
    reader, where = _as_the_kubelet_sees(host, folder, pid)
    return [folder + path.removeprefix(where) for path in _drop_ins_in(reader, where)]


def _as_the_kubelet_sees(host: Host, path: str, pid: int | None) -> tuple[Host, str]:
    """A kubelet in a container may have its files only in its own mount namespace."""
    inside = f"/proc/{pid}/root{path}"
    return (Host(), inside) if pid and not host.stat(path) and Host().stat(inside) else (host, path)


def _load(host: Host, path: str) -> _Unwrapped:
    return _unwrap(host.read(path), path, pasted=True)


def _drop_ins_in(host: Host, folder: str) -> list[str]:
    paths = []
    for name in host.names_in(folder):
        path = f"{folder}/{name}"
        if host.kind(path) is PathKind.DIRECTORY and not host.is_link(path):
            paths += _drop_ins_in(host, path)
        elif name.endswith(".conf"):
            paths.append(path)
    return paths


def _unwrap(data: bytes, path: str, *, pasted: bool = False) -> _Unwrapped:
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


def _inside(document: dict[str, Any], path: str) -> _Unwrapped | None:
    kind = document.get("kind")
    if kind == _KIND:
        return _Unwrapped(document)
    if served := _at(document, "kubeletconfig"):  # by /configz
        return _Unwrapped(served)
    if isinstance(text := _at(document, "data").get("kubelet"), str):  # kubeadm's ConfigMap
        return _Unwrapped(load_mapping(text.encode(errors="replace"), path))
    if kind == "KubeletConfig" and (spec := _at(document, "spec", "kubeletConfig")):
        return _Unwrapped(spec, is_patch=True)
    if kind == "NodeConfig":
        flags = _at(document, "spec", "kubelet").get("flags")
        words = [str(flag) for flag in flags] if isinstance(flags, list) else []
        return _Unwrapped(_at(document, "spec", "kubelet", "config"), words, is_patch=True)
    if kind is None and _at(document, "machine"):  # Talos
        words = [f"--{name}={value}" for name, value in _at(document, "machine", "kubelet", "extraArgs").items()]
        return _Unwrapped(_at(document, "machine", "kubelet", "extraConfig"), words, is_patch=True)
    if kind is None and any(key in document for key in FLAG_BY_KEY):
        return _Unwrapped(document)
    return None


def _at(document: dict[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        inner = document.get(key)
        document = inner if isinstance(inner, dict) else {}
    return document
