"""Reads the host's YAML and JSON files: the kubelet's configuration and CDI specs."""

import json
import re
from typing import Any

from dpctl.checkpoint.documents import decode_text, nests_too_deep
from dpctl.errors import MAX_BYTES, MAX_NESTING, LimitExceeded, Unreadable

_FENCED = re.compile(r"\s*```\w*(\n.*\n)```\s*", re.DOTALL)
_OPENING = re.compile(r"\s*[\[{]")


def load_mapping(data: bytes, path: str, kind: str | None = None) -> dict[str, Any]:
    """The document of that `kind`, else the first. YAML scalars stay strings, so `0` keeps its spelling."""
    if len(data) > MAX_BYTES:
        raise LimitExceeded(f"{path} is over the limit of {MAX_BYTES >> 20} MiB", "Check the path.")
    text = decode_text(data).replace("\xa0", " ")
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1]
    if (opening := _OPENING.match(text)) and nests_too_deep(text, opening.end() - 1):
        raise LimitExceeded(f"{path} nests deeper than the limit of {MAX_NESTING}", "Check the path.")
    try:
        value = json.loads(text)
    except ValueError:
        documents = _load_yaml(text, path)
        wanted = (each for each in documents if isinstance(each, dict) and each.get("kind") == kind)
        value = next(wanted, documents[0] if documents else None)
    if not isinstance(value, dict):
        raise Unreadable(f"{path} is {'not a YAML or JSON mapping' if value else 'empty'}", "Check the path.")
    return value


def _load_yaml(text: str, path: str) -> list[Any]:
    from dpctl.workload.tree import Malformed, parse

    try:
        return [document for document in parse([(0, text)], path) if document]
    except LimitExceeded as error:
        raise LimitExceeded(error.cause.replace("a manifest", "YAML"), "Check the path.") from None
    except Malformed as error:
        problem = error.problem.partition(": ")[2]
        raise Unreadable(f"{path} is not valid YAML at line {error.line}: {problem}", "Correct it there.") from None
