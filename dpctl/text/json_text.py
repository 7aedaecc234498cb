"""JSON within the limit of nesting, and what the json module's errors say about a text."""

import json
import re
from itertools import chain
from typing import Any

from dpctl.errors import MAX_NESTING
from dpctl.text.decoding import FENCE_MARK

# At most the stump of a word such as `false` or of an escape, and then a closing fence.
_STUMP = re.compile(rf"[-a-z]{{0,4}}(?:\\u?\w{{0,3}})?\s*(?:{FENCE_MARK}\s*)?")


def is_cut_short(error: json.JSONDecodeError) -> bool:
    """Whether the text ends before its value does."""
    if error.msg.startswith("Unterminated"):  # the position is then that of the opening quote
        return True
    return _STUMP.fullmatch(error.doc[error.pos :].lstrip()) is not None


class TooDeep(Exception):
    """For the caller to word."""


def decode_json(text: str, start: int = 0, **options: Any) -> tuple[Any, int]:
    """The value at `start`, and where it ends. `options` are JSONDecoder's. Raises TooDeep or a ValueError."""
    try:
        value, end = json.JSONDecoder(**options).raw_decode(text, start)
    except RecursionError:
        raise TooDeep from None
    check_depth(value)
    return value, end


def check_depth(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        inside = chain.from_iterable(each.values() if isinstance(each, dict) else each for each in level)
        level = [each for each in inside if isinstance(each, (dict, list))]
        if not level:
            return
    raise TooDeep
