"""Which element type each Arrow type is read as."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpucli.io.tables import unreadable_field
from gpucli.types.elements import Array
from gpucli.types.layout import Field, parse_type


class Leaf(NamedTuple):
    """A column, or a member of a column of structs."""

    field: Field
    path: tuple[int, ...]  # The column's number, and then that of the member in each struct.
    number: int  # Among the primitive columns that Parquet stores.
    is_nullable: bool
    is_stored_as_read: bool  # Arrow's buffer has the field's very bytes.


def leaves_of(schema: pa.Schema) -> Iterator[Leaf]:
    pending: list[tuple[str, pa.Field, tuple[int, ...], bool]] = []
    pending += [(each.name or f"f{at}", each, (at,), False) for at, each in reversed(list(enumerate(schema)))]
    number = 0
    while pending:
        name, member, path, is_nullable = pending.pop()
        kind, is_nullable = _without_extension(member.type), is_nullable or member.nullable
        if pa.types.is_struct(kind) and kind.num_fields:
            pending += [(f"{name}.{each.name}", each, (*path, at), is_nullable) for at, each in enumerate(kind)][::-1]
            continue
        field = _field(name, kind.value_type if pa.types.is_dictionary(kind) else kind)
        is_plain = field.is_numeric and not pa.types.is_dictionary(kind) and not pa.types.is_null(kind)
        is_as_read = is_plain and kind.bit_width == 8 * field.size
        yield Leaf(field, path, number, is_nullable, is_as_read)
        number += len(_primitives(kind))


def within_column(leaf: Leaf, array: pa.Array) -> pa.Array:
    """A struct may have all its members, or just the wanted one. Its own nulls become the member's."""
    for number in leaf.path[1:]:
        members = _stored(array).flatten()
        array = members[number if len(members) > 1 else 0]
    return _stored(array)


def as_numpy(leaf: Leaf, columns: Sequence[pa.Array]) -> tuple[Array, Array | None]:
    """The bits of the leaf's items, and if some are null, which are not.

    It takes the buffers as they are, because pyarrow's own conversions import pandas and make floats of integers.
    """
    arrays = [within_column(leaf, column) for column in columns]
    arrays = [array.dictionary_decode() if pa.types.is_dictionary(array.type) else array for array in arrays]
    array = arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
    if pa.types.is_null(array.type):
        return np.zeros(len(array), np.uint64), np.zeros(len(array), np.uint8)
    presence, data = array.buffers()
    if pa.types.is_boolean(array.type):
        values = unpacked_bits(data, array)
    else:
        size = array.type.bit_width // 8
        values = np.frombuffer(data, f"i{size}", len(array), array.offset * size)
    values = values.astype(f"i{leaf.field.size}", copy=False).view(f"u{leaf.field.size}")
    return values, unpacked_bits(presence, array) if array.null_count else None


def unpacked_bits(buffer: pa.Buffer, array: pa.Array) -> Array:
    skipped_bytes, skipped_bits = divmod(array.offset, 8)
    packed = np.frombuffer(buffer, np.uint8)[skipped_bytes:]
    return np.unpackbits(packed, count=skipped_bits + len(array), bitorder="little")[skipped_bits:]


def _stored(array: pa.Array) -> pa.Array:
    return array.storage if isinstance(array.type, pa.BaseExtensionType) else array


def _without_extension(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def _primitives(kind: pa.DataType) -> list[pa.DataType]:
    kind = _without_extension(kind)
    return [each for at in range(kind.num_fields) for each in _primitives(kind.field(at).type)] or [kind]


def _field(name: str, kind: pa.DataType) -> Field:
    if type_name := "f64" if pa.types.is_null(kind) else _type_name(kind):  # Nothing but nulls, so of no type.
        return parse_type(type_name, name)
    if pa.types.is_decimal(kind):
        return unreadable_field(name, "decimal", holds_numbers=True)
    what = "interval" if "interval" in str(kind) and not kind.num_fields else re.split(r"[<\[]", str(kind))[0]
    return unreadable_field(name, "text" if "string" in what else what, holds_numbers=not _is_only_text(kind))


def _is_only_text(kind: pa.DataType) -> bool:
    """Any type that is not known to be text may hold numbers."""
    return all(
        _is_only_text(each.value_type) if pa.types.is_dictionary(each) else re.search("string|binary|null", str(each))
        for each in _primitives(kind)
    )


def _type_name(kind: pa.DataType) -> str | None:
    if pa.types.is_boolean(kind) or pa.types.is_integer(kind):
        return str(kind)
    if pa.types.is_floating(kind):
        return f"f{kind.bit_width}"
    if pa.types.is_timestamp(kind):  # In UTC, if it has a time zone.
        return f"datetime64[{kind.unit}]"
    if pa.types.is_date(kind):
        return "datetime64[D]" if pa.types.is_date32(kind) else "datetime64[ms]"
    return f"timedelta64[{kind.unit}]" if pa.types.is_duration(kind) or pa.types.is_time(kind) else None
