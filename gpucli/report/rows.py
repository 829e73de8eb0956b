"""Several results for people: a row each, under one heading."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from rich.cells import cell_len

from gpucli.ground.text import printable, with_prefix
from gpucli.report.blocks import own_fields
from gpucli.report.items import bin_runs, print_histogram
from gpucli.report.screen import Screen, padded, rounded_to_fit, shown
from gpucli.report.values import fields_of
from gpucli.values.layout import Array, Layout
from gpucli.values.results import Result

FAILED_MARK = "!"
_NARROWEST_NAME, _FAIR_NAME, _WIDEST_NAME = 12, 24, 60
_WIDEST_TEXT = 24
_LIST_WIDTHS = {"items": 23, "counts": 10, "record": 20}  # At least. One of these comes last, in the room that is left.
_END_WIDTH = 7
_COUNT_UNITS = ("", "k", "M", "G", "T", "P", "E")
_LEFT_ALIGNED = ("dtype", "format", "order", "shape", "coords", "wrote", "device")


class _Detail(NamedTuple):
    """How much room numbers get. The first that leaves names enough is used."""

    number_width: int
    enough_for_names: int
    spacing: int = 2
    is_terse: bool = False  # Counts, and long integer items, are rounded too.


_DETAILS = (_Detail(24, _WIDEST_NAME), _Detail(12, 48), _Detail(9, 36), _Detail(9, 36, 1), _Detail(7, 0, 1, True))


class _Columns(NamedTuple):
    detail: _Detail
    name_width: int
    widths: dict[str, int]
    last: str | None  # The list column.


class RowTable:
    def __init__(
        self, screen: Screen, sample: Sequence[Result], is_whole: bool, is_check: bool, show: int | None
    ) -> None:
        """Lays the columns out for `sample`. Unless that `is_whole` report, later rows get room to be wider."""
        self.left_items_out = False
        self._screen, self._show, self._is_whole = screen, show, is_whole
        self._gutter = 2 if is_check else 0
        first = fields_of(sample[0])
        self._said = {name: first.get(name) for name in ("format", "device")}  # The heading says these once.
        self._file = first["file"] if all(fields_of(result)["file"] == first["file"] for result in sample) else None
        self._sample = list(sample)
        self._columns = self._lay_out()
        self._print_heading(first["command"])
        self._print_header()

    def add(self, result: Result) -> None:
        fields = fields_of(result)
        if fields["array"] is not None and fields["file"] != self._file:
            self._file = fields["file"]
            self._screen.line((self._screen.shortened(printable(self._file), self._screen.width), "bold"))
        cells = self._cells(result, self._columns.detail)
        if not cells.keys() <= self._columns.widths.keys() or _list_name(result) not in (None, self._columns.last):
            self._sample = [self._sample[-1], result]
            self._columns = self._lay_out()
            self._print_header()
            cells = self._cells(result, self._columns.detail)
        mark = padded(FAILED_MARK if result.failed else "", self._gutter)
        line = mark + self._line(_name(result), cells)
        below = ""
        if _list_name(result):
            line += " " * self._columns.detail.spacing
            room = self._screen.width - cell_len(line)
            text = self._list(result, room)
            line, below = (line + text, "") if cell_len(text) <= room else (line, text)
        self._screen.line((line, "red" if result.failed else ""))
        self._screen.wrap(below, " " * (self._gutter + 2))
        if "counts" in fields and self._show is not None:
            print_histogram(self._screen, fields["counts"], fields["edges"], self._show)

    def _print_heading(self, command: str) -> None:
        device = printable(f"  on {self._said['device']}" if self._said["device"] else f"  as {self._said['format']}")
        room = max(_NARROWEST_NAME, self._screen.width - len(command) - 1 - cell_len(device))
        file = f" {self._screen.shortened(printable(self._file), room)}" if self._file else ""
        self._screen.line((command + file, "bold"), (device, "dim"))

    def _print_header(self) -> None:
        detail, _, widths, last = self._columns
        kind = "file" if all(fields_of(result)["array"] is None for result in self._sample) else "array"
        line = " " * self._gutter + self._line(kind, {name: name for name in widths})
        self._screen.line((line + " " * detail.spacing + (last or ""), "cyan"))

    def _line(self, name: str, cells: dict[str, str]) -> str:
        """A cell that is wider than its column takes the room from this row's name."""
        detail, name_width, widths, _ = self._columns
        rest = "".join(
            " " * detail.spacing + padded(cells.get(column, ""), width, right=column not in _LEFT_ALIGNED)
            for column, width in widths.items()
        )
        excess = cell_len(rest) - sum(widths.values()) - detail.spacing * len(widths)
        room = max(min(name_width, _NARROWEST_NAME), name_width - excess)
        return padded(self._screen.shortened(name, room), room) + rest

    def _lay_out(self) -> _Columns:
        longest = max(len("array"), *(cell_len(_name(result)) for result in self._sample))
        wanted = longest if self._is_whole else max(longest, _WIDEST_NAME)
        last = next(filter(None, map(_list_name, reversed(self._sample))), None)

        def room_for_names(detail: _Detail, widths: dict[str, int]) -> int:
            room = self._screen.width - self._gutter - sum(widths.values()) - detail.spacing * len(widths)
            return room - (detail.spacing + _LIST_WIDTHS[last] if last else 0)

        for detail in _DETAILS:
            enough = min(wanted, detail.enough_for_names)
            # Formatting the whole sample is slow, and a detail that is too wide for its last row is too wide for all.
            if detail != _DETAILS[-1] and room_for_names(detail, self._widths(detail, self._sample[-1:])) < enough:
                continue
            widths = self._widths(detail, self._sample)
            room = room_for_names(detail, widths)
            if room >= enough:
                break
        if last and room < _FAIR_NAME:  # The list gives way first, since a whole one can go below its row.
            room = min(_FAIR_NAME, room + _LIST_WIDTHS[last] - len(last))
        return _Columns(detail, min(wanted, max(room, _NARROWEST_NAME)), widths, last)

    def _widths(self, detail: _Detail, results: Sequence[Result]) -> dict[str, int]:
        widths: dict[str, int] = {}
        for result in results:
            for name, text in self._cells(result, detail).items():
                widths[name] = max(widths.get(name, len(name)), cell_len(text))
                if not self._is_whole and isinstance(fields_of(result).get(name), float | np.floating):
                    widths[name] = detail.number_width
        order = [*fields_of(self._sample[0])]  # A field that was null at first still keeps its place.
        return dict(sorted(widths.items(), key=lambda pair: order.index(pair[0]) if pair[0] in order else len(order)))

    def _cells(self, result: Result, detail: _Detail) -> dict[str, str]:
        fields, count = own_fields(result), fields_of(result)["count"]
        fields.pop("members", None)
        if fields.get("order") == "C":
            del fields["order"]
        for name, said in self._said.items():
            fields.pop(name, None)
            if fields_of(result).get(name) != said:
                fields[name] = fields_of(result)[name]
        if (edges := fields.pop("edges", None)) is not None:
            fields |= {"from": edges[0], "to": edges[-1]}
        array = result.first_array
        if array and array.path is not None:
            fields["wrote"] = printable(f"{Layout.of(array.dtype).name} {array.shape}")
        elif array and "counts" not in fields:
            fields["shape"] = str(array.shape)
        cells = {
            "dtype": self._cell(fields_of(result)["dtype"], detail),
            "count": with_prefix(count, _COUNT_UNITS) if detail.is_terse and count > 9999 else f"{count:,}",
        }
        for name, value in fields.items():
            if name not in _LIST_WIDTHS:
                cells[name] = self._cell(value, detail, is_item=name in result.item_fields)
        return cells

    def _cell(self, value: Any, detail: _Detail, is_item: bool = False) -> str:
        text = shown(value)
        may_round = isinstance(value, float | np.floating) or (is_item and detail.is_terse)
        if may_round and len(text) > detail.number_width and math.isfinite(value):
            return rounded_to_fit(float(value), detail.number_width)
        return self._screen.shortened(text, _WIDEST_TEXT)

    def _list(self, result: Result, room: int) -> str:
        """The last cell. What is shown whole may be longer than the room, and then goes below the row."""
        if _list_name(result) == "record":
            return shown(fields_of(result)["record"])
        if _list_name(result) == "counts":
            self.left_items_out |= self._show is None
            _, merged = bin_runs(fields_of(result)["counts"], room)
            return self._screen.skyline(merged)
        array = result.arrays[0]
        if array.items is not None:
            return _nested(array.items)
        self.left_items_out = True
        detail = _Detail(_END_WIDTH, 0)
        head, tail = ([self._cell(item, detail) for item in end] for end in array.ends or ((), ()))
        for each in range(len(head), 0, -1):
            if cell_len(text := f"[{', '.join([*head[:each], '...', *tail[-each:]])}]") <= room:
                return text
        return "[...]"


def _name(result: Result) -> str:
    array = fields_of(result)["array"]
    return printable(fields_of(result)["file"] if array is None else array)


def _list_name(result: Result) -> str | None:
    if result.written_to is not None:
        return None
    if "counts" in fields_of(result):
        return "counts"
    if result.arrays:
        return "items"
    return None if fields_of(result).get("record") is None else "record"


def _nested(items: Array) -> str:
    if not items.ndim:
        return shown(items[()])
    return f"[{', '.join(_nested(items[at, ...]) for at in range(len(items)))}]" if items.size else "[]"
