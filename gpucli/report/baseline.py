"""Judges a profile against an earlier one, which may have been through a spreadsheet."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpucli.ground.errors import BadInput, CheckFailed, from_os_error
from gpucli.ground.text import listing, printable
from gpucli.values.results import Event, Judgement, Note, Problem, ProfileRow, Result

_REQUIRED = ("kind", "pass", "median_ns")
_MAX_SIZE = 64 << 20
_SAVE_AS_UTF8 = "save it as UTF-8 ('CSV UTF-8' in a spreadsheet)"
_NOT_UTF8 = "\N{REPLACEMENT CHARACTER}"
_NOT_SPACE = re.compile(r"\S")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.' \u00a0\u202f\u2019])\d{3}(\1\d{3})*")


class Row(NamedTuple):
    cells: dict[str, str]
    median_ns: float | None


class Baseline:
    def __init__(self, path: str, tolerance: float) -> None:
        self.path, self.tolerance = path, tolerance
        try:
            self._rows = [row for line, cells in _records(_read(path)) if (row := _judged_row(line, cells))]
        except BadInput as error:
            raise BadInput(f"--baseline {path}: {error}") from None
        if not any(row.median_ns for row in self._rows):
            raise BadInput(f"--baseline {path} has no timed gpu rows to match; make one with 'profile --format csv'")

    def judge(self, result: Result) -> Iterator[Event]:
        """Yields the result with a verdict on each pass, then the warnings and any failure."""
        name = result.subject
        try:
            old = self._rows_for(result)
        except BadInput as failure:
            yield Problem(name, failure)
            return
        rows = [(row, self._judgement(row, old)) for row in result.passes or ()]
        # Another version may do the same command in other passes. Then their sum can still be judged.
        is_same_work = any(label.startswith(f"{result.identity.command}.") for label in old)
        if not any((row.kind == "gpu" or is_same_work) and found.change_pct is not None for row, found in rows):
            yield Problem(
                name, BadInput(f"--baseline {self.path} has no matching rows: no timed pass is in both profiles")
            )
            return
        yield result._replace(passes=[row._replace(judgement=found) for row, found in rows])
        cells = next(iter(old.values())).cells
        for column, what in (
            ("device", "device"),
            ("dtype", "input's dtype"),
            ("count", "input's count"),
            ("file", "input file"),
            ("array", "array"),
        ):
            if column in cells and not _same(cells[column], getattr(result.identity, column)):
                yield Note(f"warning: the {what} differs from the baseline's, which is {cells[column] or 'none'}", name)
        judged = {_label(row.name) for row, found in rows if found.change_pct is not None}
        if unjudged := {_label(row.name) for row, found in rows if found.verdict}.union(old) - judged:
            yield Note(f"warning: not judged, for want of a time in both profiles: {listing(sorted(unjudged))}", name)
        if slower := [f"{row.name} ({found.change_pct:+.0f}%)" for row, found in rows if found.verdict == "slower"]:
            yield Problem(
                name, CheckFailed(f"slower than {self.path} by over {self.tolerance:g}%: {', '.join(slower)}")
            )

    def _rows_for(self, result: Result) -> dict[str, Row]:
        """The rows of this command, and of this very input where the baseline has several."""
        identity = result.identity
        rows = [row for row in self._rows if _label(row.cells.get("command", "")) in ("", identity.command)]
        for column, wanted in (("file", identity.file), ("array", identity.array), ("field", result.field)):
            matching = [row for row in rows if _same(row.cells.get(column, ""), wanted)]
            names = {row.cells.get(column, "") for row in rows}
            if not matching and len(names) > 1 and any(_NOT_UTF8 in name for name in names):
                raise BadInput(f"--baseline {self.path}: its {column} names are not UTF-8; {_SAVE_AS_UTF8}")
            rows = matching or rows
        return {_label(row.cells["pass"]): row for row in reversed(rows)}

    def _judgement(self, row: ProfileRow, old: dict[str, Row]) -> Judgement:
        if not _is_judged(row.kind, row.name) or row.sample is not None:
            return Judgement()
        earlier = old.get(_label(row.name))
        if earlier is None:
            return Judgement(verdict="new")
        median = earlier.median_ns
        if not median or row.min_ns is None or row.median_ns is None or row.max_ns is None:
            return Judgement(verdict="unavailable")
        margin = 1 + self.tolerance / 100
        compared = Judgement(round(median), round(100 * (row.median_ns / median - 1), 1), "ok")
        if row.min_ns > median * margin:
            return compared._replace(verdict="slower")
        if row.max_ns * margin < median:
            return compared._replace(verdict="faster")
        return compared


def _label(text: str) -> str:
    """One of our own names, without what autocorrection does to it."""
    return unicodedata.normalize("NFKC", text).lower().rstrip(".")


def _is_judged(kind: str, name: str) -> bool:
    return kind == "gpu" or (kind, name) == ("total", "dispatch")


def _same(cell: str, value: Any) -> bool:
    if isinstance(value, int):
        return _number(cell) == value
    return cell.removeprefix("'") == printable(value or "").strip().removeprefix("'")


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_SIZE + 1)
    except OSError as error:
        raise from_os_error("cannot read", error) from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise BadInput("this is a spreadsheet's own format; save it as CSV")
    if len(data) > _MAX_SIZE:
        raise BadInput("it is over 64 MiB, which is too large for a profile")
    # PowerShell's `>` saves UTF-16. All that is judged is ASCII, so a stray byte of some other encoding does no harm.
    return data.decode(json.detect_encoding(data), errors="replace")


def _records(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    if text.lstrip().startswith("{"):
        yield from _json_records(text)
        return
    for delimiter in ",;\t|":
        header: list[str] | None = None
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=delimiter != "\t")
        try:
            for cells in ([cell.strip() for cell in row] for row in reader):
                names = [re.sub(r"[\s-]+", "_", cell.lower().lstrip("\ufeff")) for cell in cells]
                if set(_REQUIRED) <= set(names):  # Title rows may come first, and joined profiles repeat it.
                    header = names
                    if any(names.count(name) > 1 for name in _REQUIRED):
                        raise BadInput(f"line {reader.line_num} names a column twice")
                elif header and any(cells[len(header) :]):
                    raise BadInput(f"line {reader.line_num} has more cells than the header")
                elif header:
                    yield reader.line_num, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
        except csv.Error as error:
            raise BadInput(f"line {reader.line_num} is not CSV ({error})") from None
        if header:
            return
    raise BadInput(f"no header has the columns {', '.join(_REQUIRED)}; make one with 'profile --format csv'")


def _json_records(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """One object after another: a line each as we write them, or indented, as `jq` leaves them."""
    decoder = json.JSONDecoder()
    line, counted_to, end = 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line, counted_to = line + text.count("\n", counted_to, found.start()), found.start()
        try:
            profile, end = decoder.raw_decode(text, found.start())
            for row in profile["passes"]:
                cells = {name: "" if value is None else printable(str(value)) for name, value in row.items()}
                yield line, dict.fromkeys(_REQUIRED, "") | cells
        except json.JSONDecodeError as error:
            raise BadInput(f"line {error.lineno} is not a JSON profile ({error.msg})") from None
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise BadInput(f"line {line} is not a JSON profile") from None


def _judged_row(line: int, cells: dict[str, str]) -> Row | None:
    kind = _label(cells["kind"])
    if kind not in ("gpu", "host", "total") and _number(cells["median_ns"]) is not None and cells["pass"]:
        raise BadInput(f"line {line}: kind is {cells['kind']!r}, not gpu, host or total")
    if not _is_judged(kind, _label(cells["pass"])) or _number(cells.get("sample", "")) is not None:
        return None
    median = _number(cells["median_ns"])
    if _NOT_UTF8 in cells["median_ns"] + cells["pass"]:
        raise BadInput(f"line {line} is not UTF-8; {_SAVE_AS_UTF8}")
    if median is None and cells["median_ns"]:
        raise BadInput(f"line {line}: median_ns is {cells['median_ns']!r}, not a number of nanoseconds")
    return Row(cells, median)


def _number(cell: str) -> float | None:
    """Times are whole nanoseconds, so a mark before three digits groups thousands in any locale."""
    cell = re.sub(r"[.,]0{1,2}$", "", cell.removeprefix("'"))
    try:
        value = float(re.sub(r"\D", "", cell) if _GROUPED.fullmatch(cell) else cell.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) and value >= 0 else None
