"""JSON and CSV, which are never wrapped or coloured."""

import json
from typing import Any, TextIO

from gpucli.report.values import flattened, plain
from gpucli.results import Fields, Result
from gpucli.text import printable

IDENTITY = ("command", "file", "array", "dtype", "count", "device")


class JsonReport:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def add(self, result: Result) -> None:
        fields = result.fields if result.passes is None else result.fields | {"passes": profile_rows(result)}
        self._stream.write(json.dumps(plain(fields), allow_nan=False) + "\n")
        self._stream.flush()

    def finish(self) -> None:
        pass


def profile_rows(result: Result) -> list[Fields]:
    return [{name: result.fields[name] for name in IDENTITY} | row for row in result.passes or ()]


class CsvReport:
    """Rows wait for the end, because the one header must cover every result's fields."""

    def __init__(self, stream: TextIO, profile: bool) -> None:
        self._stream, self._profile = stream, profile
        self._rows: list[Fields] = []

    def add(self, result: Result) -> None:
        if self._profile:
            self._rows += profile_rows(result)
        else:
            self._rows += [flattened(result) | row for row in result.passes or [{}]]

    def finish(self) -> None:
        import csv

        columns = _columns(self._rows)
        writer = csv.writer(self._stream, lineterminator="\n")
        if columns:
            writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in self._rows)
        self._stream.flush()


def _columns(rows: list[Fields]) -> list[str]:
    """Every field, with `record.*` together where `record` stands."""
    groups: dict[str, dict[str, None]] = {}
    for row in rows:
        for name in row:
            groups.setdefault(name.partition(".")[0], {})[name] = None
    return [name for group, names in groups.items() for name in names if name != group or len(names) == 1]


def _cell(value: Any) -> str:
    if isinstance(value, str | bytes):
        text = printable(plain(value))
        # A spreadsheet would run such text as a formula.
        return "'" + text if text.startswith(("=", "+", "-", "@")) else text
    value = plain(value)
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
