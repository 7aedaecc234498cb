"""Follows the nesting and the aliases of long YAML without parsing it, to refuse it in a fraction of the time.

Blanks aside, it counts no more than the parser does. It stops at what it does not know: the parser checks again.
"""

import contextlib
import re
from dataclasses import dataclass

from dpctl.errors import MAX_NESTING

# Atomic groups, because possessive groups are faulty before Python 3.11.5.
_QUOTED = r"""(?>"[^"\\]*+(?:\\[\s\S][^"\\]*+)*"|(?:'[^']*+')+)"""
_START = r"""(?:[^-?:\s,\[\]{}&*!|>"'\#%@`]|-(?=\S))"""
_PLAIN = rf"(?>{_START}[^:\#\n]*+(?:(?::(?=\S)|(?<=\S)\#)[^:\#\n]*+)*)"
_FLOW_PLAIN = rf"(?>{_START}[^:\#,\[\]{{}}]*+(?:(?::(?![\s,\[\]{{}}])|(?<=\S)\#)[^:\#,\[\]{{}}]*+)*)"
_TAG = r"![^\s,\[\]{}]*+"
# Flow collections of up to this height are passed over whole, except near the limit.
_SHALLOW = 8


def _dull(levels: int, newline: str = "") -> str:
    """Text with no anchor or alias, in which every quote and bracket is closed, at most `levels` deep."""
    inner = rf"|[\[{{]{_dull(levels - 1, newline)}[\]}}]" if levels else ""
    run = rf"""[^\[\]{{}}&*"'\#{newline}]*+"""
    # A quote in the middle of a word or phrase opens nothing, which matters little within one line.
    opens = r"(?<!\w)" if newline else r"(?<![^\s,:\[{])(?<![^\s,:\[{]\ )"
    return rf"""(?>{run}(?:(?:{opens}(?:"[^"\\\n]*+"|'[^'\n]*+'){inner}){run}){{0,99}})"""


# Too little indented to come near the limit.
_DULL_LINE = r"(?<!\ {22})(?!\ {22}|\ *+-\ ++-\ )" + _dull(3, r"\n") + r"(?:(?<=\ )\#.*+)?\n"
# From the end of one entry to the end of the next. Most of a file is passed over here, as dull documents and as
# dull entries that have a sibling after them.
_ENTRY = re.compile(
    rf"""(?>(?:\ *+(?:\#.*+|^%.*+)?\n)+|(?<=^---)\ )
    (?: (?P<marker>---|\.\.\.)(?=\s) (?>(?:\n(?>(?:(?!---){_DULL_LINE}){{0,200}})---(?=\s)){{0,99}})
      | (?P<indent>\ *+)
        (?>(?:(?=\w){_DULL_LINE}(?>(?:(?P=indent)(?=-?\ ){_DULL_LINE}){{0,200}})(?P=indent)(?=\w)){{0,99}})
        (?>(?:(?=-\ ){_DULL_LINE}(?>(?:(?P=indent)(?=\ ){_DULL_LINE}){{0,200}})(?P=indent)(?=-\ )){{0,99}})
        (?P<dashes>(?>(?:-(?:\ ++|$))*))
        (?P<key>(?:{_PLAIN}|{_QUOTED}\ *+):(?:\ ++|$))?
        (?:&(?P<anchor>[\w-]++)\ *+)? (?:{_TAG}\ *+)?
        (?: (?:{_PLAIN}|[|>].*+)(?=(?:\#.*+)?(?>(?:\ *+\n)+)(?P<below>\ *+))
          | (?P<flow>)(?=[\[{{])
          | (?:{_QUOTED}|\*(?P<alias>[\w-]++)|)(?=\ *+[\#\n])))""",
    re.VERBOSE | re.MULTILINE | re.ASCII,
)
_FLOW, _QUICK_FLOW = (
    re.compile(
        rf"""(?>(?:[\s,:?]++{dull}|{_FLOW_PLAIN}|{_QUOTED}|\#.*+|{_TAG}){{0,999}})
    (?: (?P<closing>[\]}}]) | (?P<opening>[\[{{]) | \*(?P<alias>[\w-]++)
      | &(?P<anchor>[\w-]++)\s*+(?:(?P<first>[\[{{])|{_QUOTED}|{_FLOW_PLAIN}|(?=[,\]}}])) |)""",
        re.VERBOSE | re.ASCII,
    )
    for dull in ("", rf"|[\[{{]{_dull(_SHALLOW - 1)}[\]}}]")
)


@dataclass
class _Anchor:
    name: str
    start: int  # with the aliases before it expanded
    depth: int  # how many collections are around it
    deepest: int


class _Stop(Exception):
    pass


class Outline:
    """At least what the aliases have `added` and the `deepest` nesting, up to where either is too much."""

    def __init__(self, text: str, room: int) -> None:
        self.added = self.deepest = 0
        self._text, self._room = f"\n{text}\n", room
        self._open: list[_Anchor] = []
        self._sizes_and_heights: dict[str, tuple[int, int]] = {}
        if not any(other_line_end in text for other_line_end in "\x85\u2028\u2029"):
            with contextlib.suppress(_Stop):
                self._block()

    def _block(self) -> None:
        # Twice the column of each open collection, plus one for a list, which may stand level with its key.
        levels: list[int] = []
        text, at = self._text, 0
        while (entry := _ENTRY.match(text, at)) and entry.end() < len(text):
            marker, indent, dashes, key, anchor, below, flow, alias = entry.groups()
            if marker:
                self._close(0, at)
                levels.clear()
            elif key or dashes:
                column = len(indent)
                level = 2 * column + bool(dashes)
                while levels and levels[-1] >= level:
                    levels.pop()
                if self._open:
                    self._close(len(levels) + 1, at)
                if dashes:
                    levels += [level + 2 * offset for offset, each in enumerate(dashes) if each == "-"]
                if key:
                    levels.append(2 * (column + len(dashes)))
                if self._open or len(levels) > self.deepest:
                    self._reach(len(levels))
            at = entry.end()
            if anchor:
                self._begin(anchor, entry.start("anchor"), len(levels))
            if alias:
                self._expand(alias, len(levels))
            elif flow is not None:
                at = self._flow(at, len(levels))
            elif below is not None and len(below) > (column := levels[-1] // 2 if levels else -1):
                # The rest of a scalar is whatever is indented under its key or dash.
                end = re.compile(rf"\n(?! {{{column + 1}}}| *\n)").search(text, at)
                at = at + len(text[at : end.start()].rstrip(" \n")) if end and levels else len(text)

    def _flow(self, at: int, outside: int) -> int:
        text, depth = self._text, outside
        while True:
            token = (_QUICK_FLOW if outside < depth <= MAX_NESTING - _SHALLOW else _FLOW).match(text, at)
            if token is None or token.end() == at:
                raise _Stop
            closing, opening, alias, anchor, first = token.groups()
            at = token.end()
            if anchor:
                self._begin(anchor, token.start("anchor"), depth)
            if opening or first:
                depth += 1
                if self._open or depth > self.deepest:
                    self._reach(depth)
            elif closing or anchor:
                depth -= bool(closing)
                if self._open:
                    self._close(depth, at)
                if depth == outside:
                    return at
            elif alias:
                self._expand(alias, depth)

    def _begin(self, name: str, at: int, depth: int) -> None:
        self._open.append(_Anchor(name, self.added + at - 1, depth, depth))

    def _close(self, depth: int, at: int) -> None:
        while self._open and self._open[-1].depth >= depth:
            done = self._open.pop()
            self._sizes_and_heights[done.name] = self.added + at - done.start, done.deepest - done.depth
            self._reach(done.deepest)

    def _expand(self, name: str, depth: int) -> None:
        if name not in self._sizes_and_heights:
            raise _Stop
        size, height = self._sizes_and_heights[name]
        self.added += size
        self._reach(depth + height)

    def _reach(self, depth: int) -> None:
        self.deepest = max(self.deepest, depth)
        if self._open:
            self._open[-1].deepest = max(self._open[-1].deepest, depth)
        if depth > MAX_NESTING or self.added > self._room:
            raise _Stop
