"""JSON and CSV, which are never wrapped or coloured."""

import json
from typing import Any, TextIO

from gpucli.ground import effects
from gpucli.ground.text import spreadsheet_safe
from gpucli.report.values import ARRAY_FIELDS, IDENTITY_FIELDS, Fields, fields_of, flattened, pass_fields, plain
from gpucli.values.layout import Array
from gpucli.values.results import Description, Result, Totals

_ITEMS_AT_ONCE = 1 << 16  # As Python objects and text, items take many times their own size.
_LONGEST_CELL = 1 << 17  # Python's csv module refuses the whole report over a longer one.


class JsonReport:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def add(self, result: Result | Description) -> None:
        fields = fields_of(result)
        if isinstance(result, Result) and result.passes is not None:
            fields["passes"] = profile_rows(result)
        effects.announce()
        if fields.get("items") is None or fields["items"].size <= _ITEMS_AT_ONCE:
            self._stream.write(_json(fields) + "\n")
        else:
            items = fields.pop("items")
            self._stream.write(_json(fields).removesuffix("}") + ', "items": ')
            self._write_items(items)
            self._stream.write("}\n")
        self._stream.flush()

    def finish(self, totals: Totals) -> None:
        pass

    def _write_items(self, items: Array) -> None:
        if items.size <= _ITEMS_AT_ONCE:
            self._stream.write(_json(items))
            return
        rows = _ITEMS_AT_ONCE // (items.size // len(items))
        for start in range(0, len(items), rows or 1):
            self._stream.write(", " if start else "[")
            if rows:
                self._stream.write(_json(items[start : start + rows])[1:-1])
            else:
                self._write_items(items[start])
        self._stream.write("]")


def _json(value: Any) -> str:
    return json.dumps(plain(value), allow_nan=False)


def profile_rows(result: Result | Description) -> list[Fields]:
    return [{name: fields_of(result)[name] for name in IDENTITY_FIELDS} | row for row in pass_fields(result) or ()]


class CsvReport:
    """Rows wait for the end, because the one header must cover every result's fields."""

    def __init__(self, stream: TextIO, profile: bool, show_was_given: bool) -> None:
        self._stream, self._profile, self._show_was_given = stream, profile, show_was_given
        self._rows: list[Fields] = []

    def add(self, result: Result | Description) -> None:
        if self._profile:
            self._rows += profile_rows(result)
            return
        fields = flattened(result)
        if fields.get("items") is not None and not self._show_was_given and len(_json(fields["items"])) > _LONGEST_CELL:
            fields["items"] = None
        self._rows += [fields | row for row in pass_fields(result) or [{}]]

    def finish(self, totals: Totals) -> None:
        import csv

        columns = _columns(self._rows)
        writer = csv.writer(self._stream, lineterminator="\n")
        if columns:
            effects.announce()
            writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in self._rows)
        self._stream.flush()


def _columns(rows: list[Fields]) -> list[str]:
    """Every field, with `record.*` together where `record` stands, and the fields of arrays last."""
    groups: dict[str, dict[str, None]] = {}
    for row in rows:
        for name in row:
            groups.setdefault(name.partition(".")[0], {})[name] = None
    if "items" in groups:  # They are newer than the rest, whose places scripts rely on.
        groups |= {name: groups.pop(name) for name in ARRAY_FIELDS}
    return [name for group, names in groups.items() for name in names if name != group or len(names) == 1]


def _cell(value: Any) -> str:
    if isinstance(value, str | bytes):
        return spreadsheet_safe(plain(value))
    value = plain(value)
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
