"""The runtime's files, for what it does not tell itself."""

import fnmatch
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dpctl.errors import DpctlError
from dpctl.files import names_if_readable
from dpctl.model.distributions import DISTRIBUTIONS
from dpctl.model.host import PathKind
from dpctl.model.runtime import CRI_O, HandlerFiles, Runtime
from dpctl.reading.host import Host
from dpctl.subjects.containers.read import proc
from dpctl.subjects.runtime.in_force import handler, table, tables, texts

_USUAL_FILE, _USUAL_DROP_INS = "/etc/containerd/config.toml", "/etc/containerd/conf.d/*.toml"
_CRIO_FILE, _CRIO_DROP_INS = "/etc/crio/crio.conf", "/etc/crio/crio.conf.d/*"
_CRIO_HOOKS = ("/usr/share/containers/oci/hooks.d", "/etc/containers/oci/hooks.d")
# The table of a file of version 2, and that of a later one.
_SECTIONS = ("io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime")


def read_handler_files(host: Host, runtime: Runtime, wanted: Sequence[str]) -> HandlerFiles:
    """`wanted` are patterns for the handlers that devices may need. Files are parsed only if one is absent."""
    handlers = runtime.handlers or {}
    absent = (name for name, each in handlers.items() if each.program.startswith("/") and host.is_missing(each.program))
    found = HandlerFiles(frozenset(absent), hooks=_hooks(host, runtime))
    if not handlers or all(any(re.search(pattern, name) for name in handlers) for pattern in wanted):
        return found
    lost = _lost_by_crio(host, runtime) if runtime.name == CRI_O else _lost_by_containerd(host, runtime)
    return replace(found, lost={name: why for name, why in reversed(list(lost)) if name not in handlers})


def with_crio_files(host: Host, runtime: Runtime) -> Runtime:
    """For a release that does not tell its settings. A file that is newer than its start leaves them unknown."""
    paths = [_CRIO_FILE, *_matching(host, _CRIO_DROP_INS)]
    if names_if_readable(host, posixpath.dirname(_CRIO_DROP_INS)) is None:
        return runtime
    if any(_is_newer(host, path, runtime) for path in paths):
        return runtime
    settings: dict[str, Any] = {}
    handlers = {name: handler("", "") for name in ("runc", "crun")}
    for own in (table(_load(host, path), "crio", "runtime") for path in paths):
        settings |= own
        for name, each in tables(own, "runtimes").items():
            handlers[name] = handler(each.get("runtime_path"), each.get("runtime_type"))
    return replace(
        runtime,
        default_handler=str(settings.get("default_runtime", "runc")),
        handlers=handlers,
        has_cdi=True,
        cdi_folders=texts(settings.get("cdi_spec_dirs")),
        hook_folders=texts(settings.get("hooks_dir")),
    )


def _hooks(host: Host, runtime: Runtime) -> tuple[str, ...] | None:
    folders = (runtime.hook_folders or _CRIO_HOOKS) if runtime.name == CRI_O else ()
    listings = [names_if_readable(host, each) for each in folders]
    return None if None in listings else tuple(name for names in listings for name in names or ())


def _lost_by_crio(host: Host, runtime: Runtime) -> Iterator[tuple[str, str]]:
    for path in (_CRIO_FILE, *_matching(host, _CRIO_DROP_INS)):
        for name in tables(_load(host, path), "crio", "runtime", "runtimes"):
            yield name, f"{path} defines it, and CRI-O has not read that since"


def _lost_by_containerd(host: Host, runtime: Runtime) -> Iterator[tuple[str, str]]:
    """Each handler of any file, with what would keep it from being in force. The likeliest come first."""
    main = _main_file(host, runtime)
    patterns = texts(_load(host, main).get("imports")) or ()
    imports = [path for each in patterns for path in _matching(host, posixpath.join(posixpath.dirname(main), each))]
    read = [main, *imports]
    files = {path: _load(host, path) for path in (*read, _USUAL_FILE, *_matching(host, _USUAL_DROP_INS))}
    for path, settings in files.items():
        for section in _SECTIONS:
            later = read[read.index(path) + 1 :] if path in read else []
            replacing = [each for each in later if table(files[each], "plugins", section)]
            if path not in read and main != _USUAL_FILE:
                why = f"but this containerd reads {main}"
            elif path not in read:
                why = f"but the imports of {main} do not cover that file"
            elif _is_newer(host, path, runtime):
                why = "and containerd has not been restarted since that was written"
            elif replacing and runtime.version.lstrip("v").startswith("1."):
                why = f"but {replacing[-1]} is imported later, and before 2.0 that replaces the whole section"
            else:
                why = f"under {section}, which may not suit that file's version"
            for name in tables(settings, "plugins", section, "containerd", "runtimes"):
                yield name, f"{path} defines it, {why}"


def _main_file(host: Host, runtime: Runtime) -> str:
    words = proc.read_text(runtime.pid, "cmdline") if runtime.pid else ""
    if given := re.search(r"\0(?:-c|--?config)[\0=](/[^\0]+)", words):
        return given[1]
    own = (each.runtime_config for each in DISTRIBUTIONS if each.runtime_socket == runtime.socket)
    return next((path for path in own if path and host.kind(path) is PathKind.FILE), _USUAL_FILE)


def _matching(host: Host, pattern: str) -> list[str]:
    folder, names = posixpath.split(pattern)
    return [f"{folder}/{name}" for name in fnmatch.filter(names_if_readable(host, folder) or (), names)]


def _is_newer(host: Host, path: str, runtime: Runtime) -> bool:
    status = host.stat(path)
    return status is not None and runtime.started is not None and status.st_mtime > runtime.started


def _load(host: Host, path: str) -> Mapping[str, Any]:
    from dpctl.text.mapping import load_toml

    try:
        return load_toml(host.read(path), path)
    except DpctlError:
        return {}
