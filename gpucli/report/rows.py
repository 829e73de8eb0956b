"""Several results for people: a row each, under one heading."""

import dataclasses
import functools
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpucli.ground.text import printable, with_prefix
from gpucli.report.blocks import print_metadata
from gpucli.report.fields import reported_fields, roles, value_in_role
from gpucli.report.items import bin_runs, makes_a_table, print_histogram, print_table
from gpucli.report.names import SharedEnds
from gpucli.report.screen import Screen
from gpucli.report.shown import joined_ends, rounded_to_fit, shown, shown_each, shown_whole
from gpucli.report.widths import justified, width_of
from gpucli.types.elements import Array
from gpucli.types.results import Answer, Result, Role

FAILED_MARK = "!"
_NARROWEST_NAME, _FAIR_NAME, _WIDEST_NAME = 12, 24, 60
_WIDEST_TEXT = 32
_END_WIDTH = 7
_COUNT_UNITS = ("", "k", "M", "G", "T", "P", "E")
_FLOATS = (float, np.floating)
_TIMES = (np.datetime64, np.timedelta64)


class _Density(NamedTuple):
    """How much room numbers get. The first that leaves names enough is used."""

    number_width: int
    enough_for_names: int
    spacing: int = 2
    is_terse: bool = False  # Counts, and long integer items, are rounded too.


_DENSITIES = (
    _Density(24, _WIDEST_NAME),
    _Density(12, 48),
    _Density(9, 36),
    _Density(9, 36, 1),
    _Density(7, 0, 1, True),
)


class _Tail(NamedTuple):
    """A last column that holds a list, and takes the room that is left."""

    name: str
    least_width: int
    role: Role | None = None  # None for an array result's items.
    fields: tuple[str, ...] = ()  # Those that have that role.


_ITEMS = _Tail("items", 23)
_TAIL_WIDTHS = {Role.BIN_COUNTS: 10, Role.RECORD: 20, Role.PAIR: 32}


class _Plan(NamedTuple):
    """What a row does with each field of an answer. It is worked out once, from their roles."""

    always: tuple[str, ...]  # These have a cell unless they are null.
    unless_usual: dict[str, Any]  # These have one unless they hold this value.
    shared: str | None
    coordinates: str | None
    edges: str | None
    tail: _Tail | None


def _plan(answer: Answer, asked: Collection[str]) -> _Plan:
    declared = {name: role for name, role in roles(answer).items() if role is not Role.DETAIL or name not in asked}
    by_role = {role: name for name, role in declared.items()}
    defaults = {field.name: field.default for field in dataclasses.fields(answer)}
    tail = None
    for role in _TAIL_WIDTHS.keys() & by_role.keys():
        names = tuple(name for name in declared if declared[name] is role)
        tail = _Tail(", ".join(names), _TAIL_WIDTHS[role], role, names)
    return _Plan(
        always=tuple(name for name in answer.members_by_name() if declared.get(name) in (None, Role.TOTAL)),
        unless_usual={name: defaults[name] for name, role in declared.items() if role is Role.EXCEPTION},
        shared=by_role.get(Role.SHARED),
        coordinates=by_role.get(Role.COORDINATES),
        edges=by_role.get(Role.BIN_EDGES),
        tail=tail,
    )


class _Row(NamedTuple):
    result: Result
    name: str
    values: dict[str, Any]  # By column, without the name and the tail.
    tail: _Tail | None
    cells: dict[_Density, dict[str, str]]  # A cache: laying out the columns formats the rows that it measures.


class _Columns(NamedTuple):
    density: _Density
    name_width: int
    widths: dict[str, int]
    left_aligned: frozenset[str]
    tail: _Tail | None


class RowTable:
    def __init__(
        self,
        screen: Screen,
        sample: Sequence[Result],
        is_whole: bool,
        is_check: bool,
        show: int | None,
        asked: Collection[str],
    ) -> None:
        """Prints the heading and `sample`, by which it lays out the columns.

        `is_whole` says that no rows will follow. Otherwise the columns leave room for later ones to be wider.
        The fields that are `asked` about get a column, even if they are details.
        """
        self.left_items_out = False
        self._screen, self._show, self._is_whole = screen, show, is_whole
        self._plan = _plan(sample[0].answer, asked)  # A job has one command, so its answers have one type.
        self._gutter = 2 if is_check else 0
        first = sample[0].identity
        # The heading says these once. A row repeats one only where it differs.
        self._device = next((result.identity.device for result in sample if result.identity.device), None)
        self._shared = value_in_role(sample[0].answer, Role.SHARED)
        self._file = first.file if all(result.identity.file == first.file for result in sample) else None
        self._sample = rows = [self._row(result) for result in sample]
        self._columns = self._lay_out()
        self._print_heading(first.command, value_in_role(sample[0].answer, Role.TITLE))
        if self._file:
            print_metadata(screen, sample[0].answer)
        self._ends = SharedEnds.of([row.name for row in rows], self._columns.name_width)
        self._print_shared_ends()
        self._print_header()
        for row in rows:
            self._print_row(row)

    def add(self, result: Result) -> None:
        self._print_row(self._row(result))

    def _row(self, result: Result) -> _Row:
        identity, answer = result.identity, result.answer
        plan = self._plan
        values: dict[str, Any] = {"dtype": identity.dtype or "", "count": identity.count}
        if identity.device not in (self._device, None):
            values["device"] = identity.device
        for name in plan.always:
            if (value := answer.named[name] if name in answer.named else getattr(answer, name)) is not None:
                values[name] = value
        if result.nulls:
            values["nulls"] = result.nulls
        for name, usual in plan.unless_usual.items():
            if (value := getattr(answer, name)) not in (usual, None):
                values[name] = value
        if plan.shared and (value := getattr(answer, plan.shared)) != self._shared:
            values[plan.shared] = value
        if plan.coordinates and len(coordinates := getattr(answer, plan.coordinates) or ()) > 1:
            values[plan.coordinates] = coordinates
        if plan.edges:
            edges = getattr(answer, plan.edges)
            values["from"], values["to"] = edges[0], edges[-1]
        tail = plan.tail if plan.tail and any(getattr(answer, name) is not None for name in plan.tail.fields) else None
        if tail and tail.role is Role.RECORD:  # Of several such fields, a result has one.
            own = next(name for name in tail.fields if getattr(answer, name) is not None)
            tail = tail._replace(name=own, fields=(own,))
        if array := result.first_array:
            if array.path is not None:
                kind = "records" if array.dtype.names else array.layout.name
                values["wrote"], tail = f"{kind} {array.shape}", None
            elif not plan.edges:
                values["shape"], tail = str(array.shape), None if makes_a_table(array) else _ITEMS
        name = (identity.file or "") if identity.array is None else identity.array
        if result.field is not None:  # The whole record's type would say little, and take much room.
            del values["dtype"], values["field"]
            name = result.field if name == (self._file or "") else f"{name}.{result.field}"
        return _Row(result, printable(name), values, tail, {})

    def _print_row(self, row: _Row) -> None:
        screen, result = self._screen, row.result
        if result.identity.array is not None and result.identity.file != self._file:
            self._file = result.identity.file
            screen.line((screen.shortened(printable(self._file or ""), screen.width), "bold"))
            print_metadata(screen, result.answer)
        if not row.values.keys() <= self._columns.widths.keys() or row.tail not in (None, self._columns.tail):
            self._sample = [self._sample[-1], row]
            self._columns = self._lay_out()
            self._print_header()
        density = self._columns.density
        mark = FAILED_MARK if result.failed else ""
        line = mark.ljust(self._gutter) + self._line(row.name, self._cells(row, density), self._ends)
        if result.failed and row.name not in line:  # A log must say which array it was, so its figures go below.
            screen.line((mark.ljust(self._gutter) + row.name, "red"))
            line = " " * self._gutter + self._line("", self._cells(row, density), self._ends)
        below = ""
        if row.tail:
            line += " " * density.spacing
            room = screen.width - width_of(line)
            text = self._tail_text(result, row.tail, room)
            line, below = (line + text, "") if width_of(text) <= room else (line, text)
        screen.line((line, "red" if result.failed else ""))
        if below.strip():
            screen.wrap(below, " " * (self._gutter + 2))
        if (array := result.first_array) and makes_a_table(array):
            self.left_items_out |= array.items is None
            print_table(screen, array)
        if self._show is not None and (counts := value_in_role(result.answer, Role.BIN_COUNTS)) is not None:
            print_histogram(screen, counts, value_in_role(result.answer, Role.BIN_EDGES), self._show)

    def _print_heading(self, command: str, other: str | None) -> None:
        aside = printable(f"  on {self._device}" if self._device else f"  as {self._shared}" if self._shared else "")
        room = max(_NARROWEST_NAME, self._screen.width - len(command) - 1 - min(width_of(aside), _FAIR_NAME))
        names = [printable(name) for name in (self._file, other) if name]
        room = max(_NARROWEST_NAME, (room - len(" with ")) // 2) if other else room
        title = " with ".join(self._screen.shortened(name, room) for name in names)
        heading = f"{command} {title}".rstrip()
        self._screen.line((heading, "bold"), (self._screen.cut(aside, self._screen.width - width_of(heading)), "dim"))

    def _print_shared_ends(self) -> None:
        places = zip(self._ends, ("before", "after"), strict=True)
        if meanings := [f"{end!r} {place} a name" for end, place in places if end]:
            self._screen.line((f"{' ' * self._gutter}{self._screen.gap} is {', and '.join(meanings)}", "dim"))

    def _print_header(self) -> None:
        density, _, widths, _, tail = self._columns
        if all(row.result.field is not None for row in self._sample):
            kind = "field"
        elif all(row.result.identity.array is None for row in self._sample):
            kind = "file"
        else:
            kind = "array"
        line = " " * self._gutter + self._line(kind, {name: name for name in widths}, SharedEnds())
        self._screen.line((line + " " * density.spacing + (tail.name if tail else ""), "cyan"))

    def _line(self, name: str, cells: dict[str, str], ends: SharedEnds) -> str:
        """A cell that is wider than its column takes the room from this row's name."""
        density, name_width, widths, left_aligned, _ = self._columns
        space = " " * density.spacing
        rest = space.join(
            [
                justified(cells.get(column, ""), width, right=column not in left_aligned)
                for column, width in widths.items()
            ]
        )
        excess = width_of(rest) - sum(widths.values()) - density.spacing * (len(widths) - 1)
        room = max(min(name_width, _NARROWEST_NAME), name_width - excess) if excess else name_width
        return justified(ends.left_out(name, room, self._screen.gap), room) + space + rest

    def _lay_out(self) -> _Columns:
        longest = max(len("array"), *(width_of(row.name) for row in self._sample))
        wanted = longest if self._is_whole else max(longest, _WIDEST_NAME)
        tail = next((row.tail for row in reversed(self._sample) if row.tail), None)

        def room_for_names(density: _Density, widths: dict[str, int]) -> int:
            room = self._screen.width - self._gutter - sum(widths.values()) - density.spacing * len(widths)
            return room - (density.spacing + tail.least_width if tail else 0)

        for density in _DENSITIES:
            enough = min(wanted, density.enough_for_names)
            # Formatting the whole sample is slow, and a density that is too wide for its last row is too wide for all.
            if density != _DENSITIES[-1] and room_for_names(density, self._widths(density, self._sample[-1:])) < enough:
                continue
            widths = self._widths(density, self._sample)
            room = room_for_names(density, widths)
            if room >= enough:
                break
        if tail and room < _FAIR_NAME:  # The tail gives way first, since a whole one can go below its row.
            room = min(_FAIR_NAME, room + tail.least_width - len(tail.name))
        left_aligned = frozenset(
            name for row in self._sample for name, value in row.values.items() if type(value) in (str, list)
        )
        return _Columns(density, min(wanted, max(room, _NARROWEST_NAME)), widths, left_aligned, tail)

    def _widths(self, density: _Density, rows: Sequence[_Row]) -> dict[str, int]:
        order = [*reported_fields(self._sample[0].result)]  # A field that was null at first still keeps its place.
        widths: dict[str, int] = {}
        for row in rows:
            for name, text in self._cells(row, density).items():
                if not self._is_whole and isinstance(row.values[name], _FLOATS) and name in order:
                    widths[name] = density.number_width
                else:
                    widths[name] = max(widths.get(name, len(name)), width_of(text))
        return dict(sorted(widths.items(), key=lambda pair: order.index(pair[0]) if pair[0] in order else len(order)))

    def _cells(self, row: _Row, density: _Density) -> dict[str, str]:
        if density in row.cells:
            return row.cells[density]
        cells = row.cells[density] = {}
        item_fields = row.result.item_fields if density.is_terse else {}
        for name, value in row.values.items():
            if name == "count":
                cells[name] = _rounded_count(value) if density.is_terse and value > 9999 else f"{value:,}"
            else:
                may_round = isinstance(value, _FLOATS) or (name in item_fields and not isinstance(value, _TIMES))
                cells[name] = self._fitted(value, shown(value), density.number_width if may_round else None)
        return cells

    def _fitted(self, value: Any, text: str, number_width: int | None) -> str:
        """`text` shows the value exactly. It is rounded only if there is a `number_width`."""
        if number_width and len(text) > number_width and math.isfinite(value):
            return rounded_to_fit(float(value), number_width)
        return text if isinstance(value, _TIMES) else self._screen.cut(text, _WIDEST_TEXT)

    def _tail_text(self, result: Result, tail: _Tail, room: int) -> str:
        """What is shown whole may be longer than the room, and then goes below the row."""
        if tail.role in (Role.RECORD, Role.PAIR):
            return " against ".join(shown(getattr(result.answer, name)) for name in tail.fields)
        if tail.role is Role.BIN_COUNTS:
            self.left_items_out |= self._show is None
            _, merged = bin_runs(getattr(result.answer, tail.name), room)
            return self._screen.skyline(merged)
        array = result.arrays[0]
        if array.items is not None:
            return shown_whole(array.items)
        self.left_items_out = True
        first, last = map(self._end_cells, array.ends) if array.ends else ([], [])
        for each in range(len(first), 0, -1):
            if width_of(text := joined_ends(first[:each], last[-each:])) <= room:
                return text
        return "[...]"

    def _end_cells(self, items: Array) -> list[str]:
        texts = shown_each(items)
        if items.dtype.kind in "biu":  # These stay exact, and always fit.
            return texts
        number_width = _END_WIDTH if items.dtype.kind == "f" else None
        return [self._fitted(item, text, number_width) for item, text in zip(items, texts, strict=True)]


@functools.lru_cache(maxsize=256)
def _rounded_count(count: int) -> str:
    return with_prefix(count, _COUNT_UNITS)
