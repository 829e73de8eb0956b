"""A result's Arrow columns as NumPy's arrays: exactly for a file, and as Python's objects to be shown."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpucli.ground.errors import BadInput
from gpucli.io.formats.arrow_types import Leaf, leaves_of, within_column
from gpucli.io.formats.arrow_values import are_told_apart, as_numpy, unwrapped, without_dictionary
from gpucli.io.rows.result_table import ResultTable
from gpucli.io.storage.block_cache import as_damage
from gpucli.io.write.sinks import ArraySpec
from gpucli.types.elements import Array, DType, missing
from gpucli.types.layout import Field


class ShownColumn(NamedTuple):
    values: Array  # Python's objects, unless they are numbers that NumPy holds exactly.
    present: Array | None = None  # If some of its numbers are null. Among objects, a null is None.

    def with_nones(self) -> Array:
        if self.present is None:
            return self.values
        return np.where(self.present, np.fromiter(self.values, object, len(self.values)), np.array(None))


def columns_of(piece: pa.Table) -> dict[str, ShownColumn]:
    return {leaf.field.name: _column(leaf, array) for leaf, array in _arrays_in(piece)}


def shown(table: ResultTable, parts: Iterable[range]) -> Array:
    """These rows, end to end."""
    pieces = [piece for part in parts for piece in table.pieces(part)]
    whole = pa.concat_tables(pieces) if pieces else pa.Table.from_batches([], table.schema)
    columns = {name: column.with_nones() for name, column in columns_of(whole).items()}
    return _as_items(table, columns)


def exact_type(table: ResultTable) -> DType:
    """That of `exact_items`. Text gets the room of its longest, which takes a read of the rows."""
    fields = table.layout.fields
    if odd := next((field for field in fields if not field.is_numeric and not field.is_text), None):
        raise _refusal(odd.name, f"has {odd.type}s")
    widths = {field.name: 1 for field in fields if field.is_text}
    for piece in table.pieces(range(math.prod(table.shape))) if widths else ():
        for field, (_, array) in zip(fields, _arrays_in(piece), strict=True):
            if field.is_text:
                widths[field.name] = max(widths[field.name], *map(len, _texts(field, array)))
    types = [(field.name, _text_type(field, widths[field.name]) if field.is_text else field.dtype) for field in fields]
    return np.dtype(types if table.layout.is_record else types[0][1])


def exact_items(table: ResultTable) -> Iterator[Array]:
    """All of its rows. A float's null is NaN and a time's NaT. Anything else that would be lost raises BadInput."""
    for piece in table.pieces(range(math.prod(table.shape))):
        arrays = zip(table.layout.fields, _arrays_in(piece), strict=True)
        yield _as_items(
            table, {field.name: _exactly(leaf._replace(field=field), array) for field, (leaf, array) in arrays}
        )


def _text_type(field: Field, width: int) -> DType:
    return np.dtype(f"U{width}" if field.type == "text" else f"S{width}")


def _arrays_in(piece: pa.Table) -> Iterator[tuple[Leaf, pa.Array]]:
    for leaf in leaves_of(piece.schema):
        column = piece.column(leaf.path[0])
        chunks = [without_dictionary(unwrapped(within_column(leaf, chunk))) for chunk in column.chunks]
        yield leaf, pa.concat_arrays(chunks) if chunks else pa.nulls(0)


def _as_items(table: ResultTable, columns: dict[str, Array]) -> Array:
    if table.is_plain and len(columns) == 1:
        return next(iter(columns.values()))
    spec = ArraySpec(np.dtype([(name, values.dtype) for name, values in columns.items()]), None)
    return spec.records(list(columns.values()))


def _column(leaf: Leaf, array: pa.Array) -> ShownColumn:
    if not leaf.field.is_numeric or leaf.field.is_decimal:
        return ShownColumn(np.fromiter(_objects(array), object, len(array)))
    bits, present = as_numpy(leaf, [array])
    return ShownColumn(bits.view(leaf.field.dtype), present if array.null_count else None)


def _exactly(leaf: Leaf, array: pa.Array) -> Array:
    field = leaf.field
    if field.is_text:
        return np.array(_texts(field, array))
    if not are_told_apart(array):
        raise _refusal(field.name, "has decimals of more digits than an f64")
    bits, present = as_numpy(leaf, [array])
    values = bits.view(field.dtype)
    if present is not None and not field.element.has_nan:
        raise _refusal_of_nulls(field.name)
    return values if present is None else np.where(present, values, np.array(missing(field.element), field.dtype))


def _texts(field: Field, array: pa.Array) -> list[Any]:
    if array.null_count:
        raise _refusal_of_nulls(field.name)
    texts = _objects(array)
    if any(text[-1:] in ("\0", b"\0") for text in texts):  # NumPy would drop it.
        raise _refusal(field.name, "has text that ends in a zero byte")
    return texts


def _objects(array: pa.Array) -> list[Any]:
    with as_damage(f"cannot show its {array.type}"):  # As for text that is not UTF-8, or a list with the year 10000.
        return list(array.to_pylist())


def _refusal(name: str, what: str, remedy: str = "--exclude") -> BadInput:
    subject = f"column {name!r}" if name else "the result"
    return BadInput(f"{subject} {what}, which this form cannot hold; write a .parquet, or leave them out with {remedy}")


def _refusal_of_nulls(name: str) -> BadInput:
    return _refusal(name, "has nulls", f'--where "not isnull({name or "..."})"')
