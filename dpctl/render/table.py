"""Aligned tables. A pipe gets every cell whole; a terminal gets them fitted to its width, never clipped."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from dpctl.model.frozen import frozen
from dpctl.render.text import HEADING, NAME, NONE, UNKNOWN, Line, Span, abbreviated, paragraph, span, width_of, wrapped

_GAP = 2
_NARROWEST_WRAP = 20
# A cell longer than this may take a line to itself, rather than push every other row aside.
_LONG_CELL = 24
_SHORT_CELL = 3


class Overflow(Enum):
    """How a column gives way when the table is too wide, in the order tried."""

    KEEP = auto()
    GROUP = auto()  # on a terminal, a heading above its rows
    GROUP_IF_WIDE = auto()  # the same, with any GROUP column after it, unless the table fits as it is
    BELOW = auto()  # moves to a line of its own under the row
    ABBREVIATE = auto()


@frozen
class Column:
    title: str
    fit: Overflow = Overflow.KEEP
    # What goes without saying below a row, and what a table that lacks this column gets when it is merged.
    default: str = "-"


@frozen
class Table:
    columns: Sequence[Column]
    rows: Sequence[Sequence[Span]]

    def lines(self, width: int | None, *, headers: bool = True) -> list[Line]:
        """`width` is None for a pipe."""
        titles = [Span(column.title, HEADING) for column in self.columns]
        rows = [titles, *self.rows] if headers else list(self.rows)
        if not self.rows:
            return []
        if width is None:
            widths = _widths(rows, range(len(titles)))
            return [_aligned(row, widths) for row in rows]
        return _Fitting(self.columns, rows, width, headers).lines()

    def without_idle_columns(self) -> "Table":
        """For a terminal: those in which every row has what goes without saying."""
        kept = [
            place
            for place, column in enumerate(self.columns)
            if any(row[place].text != column.default for row in self.rows)
        ]
        return Table([self.columns[place] for place in kept], [[row[place] for place in kept] for row in self.rows])


def merged(title: str, tables: Mapping[str, Table]) -> Table:
    """The rows of all, after a column of that title with each table's key."""
    columns = _all_columns(list(tables.values()))
    rows = []
    for key, table in tables.items():
        own, label = {column.title: index for index, column in enumerate(table.columns)}, span(key)
        rows += [
            [label, *(row[own[column.title]] if column.title in own else Span(column.default) for column in columns)]
            for row in table.rows
        ]
    return Table([Column(title, Overflow.GROUP_IF_WIDE), *columns], rows)


def _all_columns(tables: Sequence[Table]) -> list[Column]:
    """A column that only some have goes before the one that it precedes there."""
    columns: list[Column] = []
    for table in tables:
        place = len(columns)
        for column in reversed(table.columns):
            titles = [each.title for each in columns]
            if column.title in titles:
                place = titles.index(column.title)
            else:
                columns.insert(place, column)
    return columns


class _Fitting:
    def __init__(self, columns: Sequence[Column], rows: list[Sequence[Span]], width: int, headers: bool) -> None:
        self._columns, self._rows, self._width, self._headers = columns, rows, width, headers
        self._below: list[int] = []
        self._caps: dict[int, int] = {}
        self._indent, self._inline = 0, list(range(len(columns)))
        # How many of the first columns make up a heading.
        self._grouped = int(headers and columns[0].fit is Overflow.GROUP)
        if headers and columns[0].fit is Overflow.GROUP_IF_WIDE and self._is_wide():
            self._grouped = 2 if columns[1].fit is Overflow.GROUP else 1
        if self._grouped:
            self._indent, self._inline = _GAP, self._inline[self._grouped :]
        for index in reversed(self._inline.copy()):
            if columns[index].fit is Overflow.BELOW and self._excess() > 0:
                self._move_below(index)
        for index in self._inline:
            if columns[index].fit is Overflow.ABBREVIATE and self._excess() > 0:
                self._abbreviate(index)
        while len(self._inline) > 1 and self._last_is_cramped():
            if not self._cap_widest():
                self._caps.clear()
                self._move_below(self._inline[-1])

    def lines(self) -> list[Line]:
        widths = self._widths(self._inline)
        lines: list[Line] = []
        group = None
        # What goes below a row keeps clear of a first column of short numbers.
        hang = widths[0] + _GAP if widths[0] <= _SHORT_CELL else _GAP
        for number, row in enumerate(self._rows):
            is_title = self._headers and number == 0
            if self._grouped and not is_title and (own := ", ".join(c.text for c in row[: self._grouped])) != group:
                group = own
                lines += paragraph(group, self._width, NAME)
            lines += self._row_lines([row[index] for index in self._inline], widths)
            if not is_title:
                lines += self._lines_below(row, indent=self._indent + hang)
        return lines

    def _row_lines(self, cells: list[Span], widths: list[int]) -> list[Line]:
        lines, start, offset = [], 0, self._indent
        for index, cell in enumerate(cells):
            if index == len(cells) - 1 or width_of(cell.text) > widths[index]:
                left = self._indent + sum(width + _GAP for width in widths[:index])
                first, *more = wrapped(cell.text, max(self._width - left, 1))
                lines.append(
                    [Span(" " * offset), *_aligned([*cells[start:index], Span(first, cell.style)], widths[start:])]
                )
                lines += [[Span(" " * left), Span(part, cell.style)] for part in more]
                start, offset = index + 1, left + widths[index] + _GAP
        return lines

    def _is_wide(self) -> bool:
        """Even with the columns that can move below their rows gone."""
        staying = [index for index in self._inline if self._columns[index].fit is not Overflow.BELOW]
        return sum(width + _GAP for width in self._widths(staying)) - _GAP > self._width

    def _last_is_cramped(self) -> bool:
        """Whether it would have to be broken inside a name, or into a sliver."""
        words = (word for row in self._rows for word in re.split("[ ,/]", row[self._inline[-1]].text))
        return self._excess() > 0 and self._room_for_last() < max(
            _NARROWEST_WRAP, *(width_of(word) + 1 for word in words)
        )

    def _cap_widest(self) -> bool:
        width, index = max(zip(self._widths(self._inline[:-1]), self._inline, strict=False), default=(0, 0))
        shorter = [size for row in self._rows if (size := width_of(row[index].text)) < width]
        if width > _LONG_CELL:
            self._caps[index] = max(shorter, default=0)
        return width > _LONG_CELL

    def _widths(self, indexes: Sequence[int]) -> list[int]:
        return [
            self._caps.get(index, width) for index, width in zip(indexes, _widths(self._rows, indexes), strict=True)
        ]

    def _lines_below(self, row: Sequence[Span], indent: int) -> list[Line]:
        lines: list[Line] = []
        for index in self._below:
            if row[index].text in (NONE, UNKNOWN, "-", "", self._columns[index].default):
                continue
            label, cell = Span(f"{self._columns[index].title.lower()}: ", "dim"), row[index]
            used = sum(width_of(part.text) for part in lines[-1]) if lines else self._width
            if used + _GAP + len(label.text) + width_of(cell.text) <= self._width:
                lines[-1] += [Span(" " * _GAP), label, cell]
            else:
                lines += paragraph(cell.text, self._width, cell.style, lead=label, indent=indent)
        return lines

    def _excess(self) -> int:
        return _widths(self._rows, self._inline[-1:])[0] - self._room_for_last()

    def _room_for_last(self) -> int:
        return self._width - self._indent - sum(width + _GAP for width in self._widths(self._inline[:-1]))

    def _move_below(self, index: int) -> None:
        self._inline.remove(index)
        self._below = sorted([*self._below, index])

    def _abbreviate(self, index: int) -> None:
        short = {row[index].text: abbreviated(row[index].text) for row in self._rows}
        if len(set(short.values())) == len(short):  # two IDs must never look alike
            self._rows = [
                [*row[:index], Span(short[row[index].text], row[index].style), *row[index + 1 :]] for row in self._rows
            ]


def _widths(rows: Sequence[Sequence[Span]], indexes: Sequence[int]) -> list[int]:
    return [max(map(width_of, {row[index].text for row in rows})) for index in indexes]


def _aligned(cells: Sequence[Span], widths: Sequence[int]) -> Line:
    padded = zip(cells[:-1], widths, strict=False)
    return [*(Span(text + " " * (width + _GAP - width_of(text)), style) for (text, style), width in padded), cells[-1]]
