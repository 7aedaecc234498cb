"""Reads the host's YAML, JSON and TOML files: the kubelet's and the runtime's configuration, and CDI specs."""

import json
from typing import Any

from dpctl.errors import MAX_BYTES, MAX_NESTING, LimitExceeded, Unreadable
from dpctl.text.decoding import decode_text, without_fence
from dpctl.text.json_text import TooDeep, check_depth


def load_mapping(data: bytes, path: str) -> dict[str, Any]:
    return load_mappings(data, path)[0]


def load_mappings(data: bytes, path: str, *, pasted: bool = False) -> list[dict[str, Any]]:
    """At least one document. YAML scalars stay strings, so `0` keeps its spelling.

    A file that the user names may be `pasted` from a terminal or a page. The node's own are read as strictly as the
    programs that depend on them do.
    """
    if len(data) > MAX_BYTES:
        raise LimitExceeded(f"{path} is over the limit of {MAX_BYTES >> 20} MiB", "Check the path.")
    if pasted:
        text = without_fence(decode_text(data).replace("\xa0", " "))
    else:
        text = data.decode(json.detect_encoding(data), errors="replace")
    try:
        documents = [json.loads(text)]
        check_depth(documents[0])
    except (TooDeep, RecursionError):
        raise LimitExceeded(f"{path} nests deeper than the limit of {MAX_NESTING}", "Check the path.") from None
    except ValueError:
        documents = _load_yaml(text, path)
    if mappings := [document for document in documents if isinstance(document, dict)]:
        return mappings
    raise Unreadable(f"{path} is {'not a YAML or JSON mapping' if any(documents) else 'empty'}", "Check the path.")


def _load_yaml(text: str, path: str) -> list[Any]:
    from dpctl.text.tree import HOST_YAML, Malformed, parse

    try:
        return [document for document in parse([(0, text)], path, HOST_YAML) if document]
    except Malformed as error:
        cause = f"{path} is not valid YAML at line {error.line}: {error.detail}"
        raise Unreadable(cause, "Correct it there.") from None


def load_toml(data: bytes, path: str) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(data.decode("utf-8-sig", errors="replace"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Unreadable(f"{path} is not valid TOML: {error}", "Correct it there.") from None
