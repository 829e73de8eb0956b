"""CSV: one header, and a row for each result, or for each row of its profile."""

import csv
import operator
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gpucli.ground.text import spreadsheet_safe
from gpucli.report.fields import ARRAY_FIELDS, flattened_fields, profile_fields
from gpucli.report.json_report import encode_plain
from gpucli.report.outlet import Outlet
from gpucli.report.values import plain
from gpucli.types.results import Description, Result, Totals

_LONGEST_CELL = 1 << 17  # Python's csv module refuses the whole report over a longer one.
_MOST_BYTES_HELD = 16 << 20

Cell = str | int | float | None  # The csv module writes each as JSON would, and None as nothing.


class CsvReport:
    """Rows wait for the end, because the one header must cover every result's fields."""

    def __init__(self, outlet: Outlet, is_profile: bool, show_was_given: bool) -> None:
        self._outlet, self._is_profile, self._show_was_given = outlet, is_profile, show_was_given
        self._name_lists: dict[tuple[str, ...], int] = {}  # Numbered as they turn up. Most reports have just one.
        self._rows = tempfile.SpooledTemporaryFile(_MOST_BYTES_HELD)  # noqa: SIM115 (`finish` closes it)
        self._row_count = 0
        self._tail: tuple[str, ...] = ()

    def add(self, result: Result | Description) -> None:
        if self._is_profile and isinstance(result, Result):
            cells = _cells(result.identity._asdict())
        else:
            cells = _cells(flattened_fields(result))
        if isinstance(result, Result) and not self._is_profile and not self._tail:
            answer = result.answer
            self._tail = (
                *(ARRAY_FIELDS if result.array_fields else ()),
                *answer.csv_tail,
                *answer.named,
                "nulls",
                "ok",
            )
        items = cells.get("items")
        if isinstance(items, str) and len(items) > _LONGEST_CELL and not self._show_was_given:
            cells["items"] = None
        if isinstance(result, Result) and result.passes:
            for row in result.passes:
                self._keep(cells | _cells(profile_fields(result, row)))
        else:
            self._keep(cells)

    def flush(self) -> None:
        """Nothing is printed before the end."""

    def finish(self, totals: Totals) -> None:
        columns = _columns(self._name_lists, self._tail)
        writer = csv.writer(self._outlet, lineterminator="\n")
        if columns:
            writer.writerow(map(spreadsheet_safe, columns))
        writer.writerows(self._rows_under(columns))
        self._outlet.flush()

    def _rows_under(self, columns: tuple[str, ...]) -> Iterator[Sequence[Cell]]:
        # For each list of names, where each column's cell is. A column that it lacks takes the None after the last.
        pickers = []
        for names in self._name_lists:
            places = {name: place for place, name in enumerate(names)}
            pickers.append(operator.itemgetter(*(places.get(column, -1) for column in columns)))
        with self._rows:
            self._rows.seek(0)
            for _ in range(self._row_count):
                number, cells = pickle.load(self._rows)
                yield pickers[number](cells)

    def _keep(self, cells: dict[str, Cell]) -> None:
        number = self._name_lists.setdefault(tuple(cells), len(self._name_lists))
        pickle.dump((number, [*cells.values(), None]), self._rows)
        self._row_count += 1


def _columns(name_lists: Iterable[tuple[str, ...]], tail: Sequence[str]) -> tuple[str, ...]:
    """Every field, with `record.*` together where `record` stands. Those of the `tail` come last."""
    groups: dict[str, dict[str, None]] = {}
    for names in name_lists:
        for name in names:
            groups.setdefault(name.partition(".")[0], {})[name] = None
    groups |= {name: groups.pop(name) for name in tail if name in groups}
    return tuple(name for group, names in groups.items() for name in names if name != group or len(names) == 1)


def _cells(fields: dict[str, Any]) -> dict[str, Cell]:
    """Turns the fields into cells, in place."""
    for name, value in fields.items():
        kind = type(value)
        if kind is str:
            fields[name] = spreadsheet_safe(value)
        elif kind is bool:
            fields[name] = "true" if value else "false"
        elif kind is not int and value is not None:
            fields[name] = _cell(value)
    return fields


def _cell(value: Any) -> Cell:
    converted = plain(value)
    if type(converted) is float:
        return converted
    if isinstance(converted, str):  # Only what was text to begin with is guarded: "-inf" is no formula.
        return spreadsheet_safe(converted) if isinstance(value, str | bytes) else converted
    return None if converted is None else encode_plain(converted)
