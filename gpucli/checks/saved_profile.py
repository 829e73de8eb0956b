"""Reads an earlier profile, as CSV or JSON. It may have been through a spreadsheet."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from gpucli.ground.errors import BadInput, from_os_error
from gpucli.ground.text import printable

SAVE_AS_UTF8 = "save it as UTF-8 ('CSV UTF-8' in a spreadsheet)"
NOT_UTF8 = "\N{REPLACEMENT CHARACTER}"
_REQUIRED = ("kind", "pass", "median_ns")
_MAX_SIZE = 64 << 20
_NOT_SPACE = re.compile(r"\S")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.' \u00a0\u202f\u2019])\d{3}(\1\d{3})*")


class SavedRow(NamedTuple):
    cells: dict[str, str]
    median_ns: float | None


def read_judged_rows(path: str) -> list[SavedRow]:
    """Those that a baseline judges: each pass, and their sum. A row that cannot be read is never passed over."""
    return [row for line, cells in _records(_read(path)) if (row := _judged_row(line, cells))]


def plain_label(text: str) -> str:
    """One of our own names, without what autocorrection does to it."""
    return unicodedata.normalize("NFKC", text).lower().rstrip(".")


def is_judged(kind: str, name: str) -> bool:
    return kind == "gpu" or (kind, name) == ("total", "dispatch")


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


def _judged_row(line: int, cells: dict[str, str]) -> SavedRow | None:
    kind = plain_label(cells["kind"])
    if kind not in ("gpu", "host", "total") and cell_number(cells["median_ns"]) is not None and cells["pass"]:
        raise BadInput(f"line {line}: kind is {cells['kind']!r}, not gpu, host or total")
    if not is_judged(kind, plain_label(cells["pass"])) or cell_number(cells.get("sample", "")) is not None:
        return None
    median = cell_number(cells["median_ns"])
    if NOT_UTF8 in cells["median_ns"] + cells["pass"]:
        raise BadInput(f"line {line} is not UTF-8; {SAVE_AS_UTF8}")
    if median is None and cells["median_ns"]:
        raise BadInput(f"line {line}: median_ns is {cells['median_ns']!r}, not a number of nanoseconds")
    return SavedRow(cells, median)


def cell_number(cell: str) -> float | None:
    """Times are whole nanoseconds, so a mark before three digits groups thousands in any locale."""
    cell = re.sub(r"[.,]0{1,2}$", "", cell.removeprefix("'"))
    try:
        value = float(re.sub(r"\D", "", cell) if _GROUPED.fullmatch(cell) else cell.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) and value >= 0 else None
