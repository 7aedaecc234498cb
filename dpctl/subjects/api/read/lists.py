"""Reads a list from kubectl an item at a time, since a large cluster's pods come to hundreds of megabytes."""

import codecs
import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

from dpctl.errors import ProtocolViolation
from dpctl.model.api import ApiKind, ApiObject
from dpctl.subjects.api.read.kubectl import Kubectl
from dpctl.text.api_objects import trimmed

_T = TypeVar("_T")

MAX_LIST_BYTES = 2 << 30
# More than the API server stores of one object, however kubectl indents it.
_MAX_ITEM = 32 << 20
# kubectl sorts the keys, so only plain values come before the items.
_LIST_BEGINS = re.compile(r'\s*\{(?:\s*"\w+":\s*"[^"]*",)*\s*"items":\s*\[')
_BETWEEN_ITEMS = re.compile(r"[\s,]*")


async def get_objects(kubectl: Kubectl, kind: ApiKind, *words: str) -> list[ApiObject]:
    return await get_items(kubectl, kind.in_full, lambda item: trimmed(kind, item), *words)


async def get_items(
    kubectl: Kubectl, what: str, keep: Callable[[Any], _T], *words: str, prompt: Callable[[str], None] | None = None
) -> list[_T]:
    """What `keep` makes of each object that `kubectl get` prints, be that a list or one alone."""
    kept: list[_T] = []
    items = _Items(lambda item: kept.append(keep(item)))
    await kubectl.run("get", what, "-o", "json", *words, limit=MAX_LIST_BYTES, prompt=prompt, take=items.feed)
    if not items.finish():
        cause = f"what kubectl printed is not a list of {what}: it starts with {items.start!r}"
        raise ProtocolViolation(cause, "If kubectl is a wrapper, it must add nothing to standard output.")
    return kept


class _Items:
    """`_text` is what has come and is no whole item yet. Once `_is_broken`, all else is dropped."""

    def __init__(self, take: Callable[[Any], None]) -> None:
        self.start, self._text, self._take = "", "", take
        self._bytes, self._json = codecs.getincrementaldecoder("utf-8")(errors="replace"), json.JSONDecoder()
        self._is_in_list = self._is_broken = False

    def feed(self, data: bytes) -> None:
        if self._is_broken:
            return
        text, place = self._text + self._bytes.decode(data), 0
        self.start = self.start or text[:40]
        if not self._is_in_list and (opening := _LIST_BEGINS.match(text)):
            self._is_in_list, place = True, opening.end()
        while self._is_in_list and (gap := _BETWEEN_ITEMS.match(text, place)):
            try:
                item, place = self._json.raw_decode(text, gap.end())
            except (ValueError, RecursionError):
                break
            self._use(item)
        self._text = text[place:]
        self._is_broken |= len(self._text) > _MAX_ITEM

    def finish(self) -> bool:
        """Whether all was read."""
        try:
            rest = json.loads('{"items": [' + self._text if self._is_in_list else self._text or '{"items": []}')
            for item in [rest] if "items" not in rest and rest["metadata"] else rest["items"]:
                self._use(item)
        except (ValueError, KeyError, TypeError, RecursionError):
            return False
        return not self._is_broken

    def _use(self, item: object) -> None:
        try:
            self._take(item)
        except (ValueError, KeyError, TypeError, AttributeError):
            self._is_broken = True
