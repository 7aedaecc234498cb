"""Reads the host's YAML and JSON files: the kubelet's configuration and CDI specs."""

import json
from typing import Any

from dpctl.errors import MAX_BYTES, MAX_NESTING, LimitExceeded, Unreadable


def load_mapping(data: bytes, path: str) -> dict[str, Any]:
    """The first document, which must be a mapping. YAML scalars stay strings, so `None` and `0` keep their spelling."""
    if len(data) > MAX_BYTES:
        raise LimitExceeded(f"{path} is over the limit of {MAX_BYTES >> 20} MiB", "Check the path.")
    try:
        try:
            value = json.loads(data)
        except ValueError:
            value = _load_yaml(data, path)
    except RecursionError:
        raise LimitExceeded(f"{path} nests deeper than the limit of {MAX_NESTING}", "Check the path.") from None
    if not isinstance(value, dict):
        raise Unreadable(f"{path} is {'not a YAML or JSON mapping' if value else 'empty'}", "Check the path.")
    return value


def _load_yaml(data: bytes, path: str) -> Any:
    import yaml

    try:
        # The C loader is faster, but crashes the interpreter on deep nesting.
        return next(filter(None, yaml.load_all(data, yaml.BaseLoader)), None)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise Unreadable(f"{path} is not valid YAML{where}: {problem}", "Correct it there.") from None
