"""CSV, and its kin with tabs."""

import csv
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np

from gpucli.ground.errors import BadInput
from gpucli.ground.text import looks_like_a_formula, printable, spreadsheet_safe
from gpucli.io.source import Source
from gpucli.io.write.destination import DestinationWriter
from gpucli.io.write.encoder import Encoder
from gpucli.types.elements import Array
from gpucli.types.results import ArrayResult

if TYPE_CHECKING:
    from gpucli.io.rows.result_table import ResultTable

_TEXT_BLOCK = 1 << 18  # Bytes of items, which take up to a hundred times as much as Python strings.


class Csv(Encoder):
    separator, takes_tables = ",", True

    def check_array(self, array: ArrayResult) -> None:
        if len(array.shape) + (array.dtype.names is not None) > 2:
            kind = "items" if array.dtype.names is None else "records"
            raise BadInput(
                f"CSV holds 1-D records or up to 2-D items, but the result has {len(array.shape)}-D {kind}; use .npy"
            )

    def write(self, arrays: Mapping[str, Source], file: DestinationWriter) -> None:
        (source,) = arrays.values()
        if source.layout.is_record:
            self._write_records(source, file)
            return
        width = source.shape[1] if len(source.shape) == 2 else 1
        for start, items in source.blocks(_TEXT_BLOCK):  # A block may end within a row.
            cells = _as_text(items)
            separators = [self.separator] * len(cells)
            for at in range(-(start + 1) % width, len(cells), width):
                separators[at] = "\n"
            file.write("".join(itertools.chain.from_iterable(zip(cells, separators, strict=True))).encode())

    def write_table(self, table: "ResultTable", file: DestinationWriter) -> None:
        if table.layout.is_record:
            self._write_rows([[spreadsheet_safe(field.name) for field in table.layout.fields]], file)
        width = table.shape[1] if len(table.shape) == 2 else len(table.layout.fields)
        cells: list[str] = []
        for block in _cells_of(table):  # A block may end within a row of plain items.
            cells += block
            whole = len(cells) - len(cells) % width
            self._write_rows((cells[at : at + width] for at in range(0, whole, width)), file)
            del cells[:whole]

    def _write_records(self, source: Source, file: DestinationWriter) -> None:
        self._write_rows([[spreadsheet_safe(name) for name, _ in _columns(np.empty(0, source.layout.stored))]], file)
        for _, items in source.blocks(_TEXT_BLOCK):
            self._write_rows(zip(*(_as_text(column) for _, column in _columns(items)), strict=True), file)

    def _write_rows(self, rows: Iterable[Sequence[str]], file: DestinationWriter) -> None:
        lines: list[str] = []
        # The writer quotes only those line breaks that its own ending has.
        csv.writer(SimpleNamespace(write=lines.append), delimiter=self.separator, lineterminator="\r\n").writerows(rows)
        file.write("".join(f"{line[:-2]}\n" for line in lines).encode())


class Tsv(Csv):
    separator = "\t"


def _cells_of(table: "ResultTable") -> Iterator[Iterable[str]]:
    """Row after row, in blocks."""
    from gpucli.io.rows.to_numpy import columns_of

    for piece in table.pieces(range(math.prod(table.shape))):
        step = max(1, _TEXT_BLOCK * len(piece) // max(1, piece.nbytes))
        for start in range(0, len(piece), step):
            columns = columns_of(piece.slice(start, step)).values()
            yield itertools.chain.from_iterable(zip(*itertools.starmap(_as_text, columns), strict=True))


def _columns(items: Array, name: str = "") -> Iterator[tuple[str, Array]]:
    """Records as flat columns. Nested fields become `at.x`, and a field that is an array `v.0`, `v.1`."""
    if items.ndim > 1:
        for at in range(items.shape[1]):
            yield from _columns(items[:, at], f"{name}.{at}")
    elif items.dtype.names is not None:
        for field in items.dtype.names:
            yield from _columns(items[field], f"{name}.{field}" if name else field)
    else:
        yield name, items


def _as_text(column: Array, present: Array | None = None) -> list[str]:
    """Floats get the fewest digits that give them back. Bools are 0 and 1, which np.loadtxt reads."""
    kind = column.dtype.kind
    if present is not None:
        return [text if is_present else "" for text, is_present in zip(_as_text(column), present, strict=True)]
    if kind == "b":
        return _as_text((column.view("u1") != 0).view("u1"))
    if kind in "iu" or column.dtype == np.float64:
        return list(map(repr, column.tolist()))
    if kind == "m":  # Ticks, which another program can parse.
        return list(np.where(np.isnat(column), "NaT", column.astype("i8").astype(str)).tolist())
    if kind in "SUO":
        return list(map(_cell, column.tolist()))
    if kind == "V":
        return [data.hex() for data in column.tolist()]
    return list((column.astype("f4") if column.dtype == np.float16 else column).astype(str).tolist())


def _cell(item: object) -> str:
    """A null is empty, and lists and maps are JSON."""
    if item is None:
        return ""
    if isinstance(item, Decimal):
        return f"{item:f}"
    if isinstance(item, bytes):
        item = item.decode(errors="backslashreplace")
    text = item if isinstance(item, str) else json.dumps(item, default=str, ensure_ascii=False)
    if not text.isprintable():  # Quotes can hold these three, and an escape could not be told from a backslash.
        text = "".join(part if part in ("\n", "\r", "\t") else printable(part) for part in re.split("([\n\r\t])", text))
    return f"'{text}" if looks_like_a_formula(text.lstrip("\n\r\t")) else text
