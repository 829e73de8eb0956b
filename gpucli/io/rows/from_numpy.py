"""A device's array as Arrow columns. Codes become text again, and flags become nulls."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from gpucli.ground.errors import BadInput
from gpucli.io.formats.arrow_values import from_numbers, from_texts
from gpucli.io.rows.result_table import ResultTable
from gpucli.io.source import Source
from gpucli.io.storage.block_cache import as_damage
from gpucli.types.elements import Array
from gpucli.types.layout import Field
from gpucli.types.results import PLAIN_FIELD, null_flag, without_null_flags
from gpucli.types.words import Words

_BLOCK = 16 << 20
_COARSE_UNITS = {"M": {"Y": "D", "M": "D", "W": "D", "h": "s", "m": "s"}, "m": dict.fromkeys("WDhm", "s")}
_ARROWS_UNITS = ("s", "ms", "us", "ns")


class FromNumbers(ResultTable):
    """NaT becomes a null, which is all that Arrow has for it. NaN stays."""

    def __init__(self, source: Source, texts: Mapping[str, Field] = {}, is_plain: bool = False) -> None:
        """`texts` has a table's column, with its words, for each field that holds codes."""
        self._source, self.shape, self.is_plain = source, source.shape, is_plain or not source.layout.is_record
        self._texts = texts
        self._words = {words: _by_code(words) for words in {each.words for each in texts.values()} if words}
        self.schema = self._table(source.items(0, 0)).schema

    def pieces(self, rows: range) -> Iterator[pa.Table]:
        for _, items in self._source.at_offset(rows.start, (len(rows),)).blocks(_BLOCK):
            yield self._table(items)

    def _table(self, stored: Array) -> pa.Table:
        items = self._source.layout.decode(stored)
        fields = {name: items[name] for name in items.dtype.names} if items.dtype.names else {PLAIN_FIELD: items}
        columns = {}
        for name in without_null_flags(fields):
            is_null = fields.get(null_flag(name))
            columns[name] = _as_arrow(name, fields[name], None if is_null is None else ~is_null)
            if (text := self._texts.get(name)) and text.words:
                with as_damage(f"column {text.name!r} is not UTF-8"):
                    kind = pa.large_string() if text.type == "text" else pa.large_binary()
                    columns[name] = self._words[text.words].take(columns[name]).cast(kind)
        return pa.Table.from_arrays(list(columns.values()), names=list(columns))


def _by_code(words: Words) -> pa.Array:
    return pa.concat_arrays([from_texts(list(words.codes)), pa.nulls(1, pa.large_binary())])


def _as_arrow(name: str, values: Array, present: Array | None) -> pa.Array:
    dtype = values.dtype
    if values.ndim > 1:
        items = _as_arrow(name, values.reshape(len(values) * values.shape[1], *values.shape[2:]), None)
        return pa.FixedSizeListArray.from_arrays(items, values.shape[1])
    if dtype.names:
        members = [_as_arrow(f"{name}.{member}", values[member], present) for member in dtype.names]
        return pa.StructArray.from_arrays(members, dtype.names)
    if dtype.kind in "biuf" and dtype.itemsize <= 8:
        return from_numbers(values, pa.from_numpy_dtype(dtype), present)
    if dtype.kind in "SU":
        return pa.array(values.tolist(), pa.string() if dtype.kind == "U" else pa.binary())
    if dtype.kind in "mM" and (times := _as_times(values, present)) is not None:
        return times
    raise BadInput(f"Parquet and Arrow have no type for {name!r}, which is {dtype.name}; use .npy")


def _as_times(values: Array, present: Array | None) -> pa.Array | None:
    """None unless one of Arrow's units holds them all."""
    kind, (own_unit, _) = values.dtype.kind, np.datetime_data(values.dtype)
    unit = _COARSE_UNITS[kind].get(own_unit, own_unit)
    if unit not in (*_ARROWS_UNITS, "D"):
        return None
    is_time = ~np.isnat(values) if present is None else present & ~np.isnat(values)
    converted = values.astype(f"{kind}8[{unit}]")
    ticks = converted.view("i8").astype("i4" if unit == "D" else "i8")
    if (ticks.astype(converted.dtype).astype(values.dtype) != values)[is_time].any():
        return None
    return from_numbers(ticks, pa.from_numpy_dtype(converted.dtype), is_time)
