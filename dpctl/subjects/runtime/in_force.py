"""The few of a runtime's settings that dpctl uses. Nothing else of them is kept, as they can hold passwords."""

import json
import posixpath
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dpctl.model.runtime import Handler, Runtime

_PLAIN_PROGRAMS = ("", "runc", "crun", "youki")
_PLAIN_TYPES = ("io.containerd.runc.v1", "io.containerd.runc.v2", "oci", "")


def with_told_settings(runtime: Runtime, text: str) -> Runtime:
    """`text` is what the runtime's Status call gives under "config". What is not understood stays unknown."""
    try:
        config = json.loads(text)
    except (ValueError, RecursionError):
        return runtime
    if own := table(config, "containerd"):
        handlers = {
            name: handler(
                table(each, "options").get("BinaryName"), each.get("runtimeType"), bool(each.get("baseRuntimeSpec"))
            )
            for name, each in tables(own, "runtimes").items()
        }
        return replace(
            runtime,
            default_handler=_text(own.get("defaultRuntimeName")),
            handlers=handlers or None,
            has_cdi=config.get("enableCDI") is True,  # before 1.7 there is no such key
            cdi_folders=texts(config.get("cdiSpecDirs")),
        )
    if own := table(config, "crio"):
        runtimes = tables(own, "Runtimes")
        handlers = {name: handler(each.get("RuntimePath"), each.get("RuntimeType")) for name, each in runtimes.items()}
        return replace(
            runtime,
            default_handler=_text(own.get("DefaultRuntime")),
            handlers=handlers or None,
            has_cdi=True,
            cdi_folders=texts(own.get("CDISpecDirs")),
            hook_folders=texts(own.get("HooksDir")),
        )
    return runtime


def handler(program: object, kind: object, has_base_spec: bool = False) -> Handler:
    path = _text(program) or ""
    is_plain = posixpath.basename(path) in _PLAIN_PROGRAMS and (kind or "") in _PLAIN_TYPES and not has_base_spec
    return Handler(path, is_plain)


def table(value: object, *keys: str) -> Mapping[str, Any]:
    """The mapping below those keys, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def tables(value: object, *keys: str) -> dict[str, Mapping[str, Any]]:
    """The mappings in that mapping."""
    return {name: each for name, each in table(value, *keys).items() if isinstance(each, dict)}


def texts(value: object) -> tuple[str, ...] | None:
    return tuple(filter(None, map(_text, value))) or None if isinstance(value, list) else None


def _text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None
