"""Which element type each Arrow type is read as. arrow_values.py makes the items."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from gpucli.io.tables import unreadable_field
from gpucli.types.layout import Field, parse_type
from gpucli.types.words import NO_WORDS

_VIEWS = re.compile("(string|binary)_view")


class Leaf(NamedTuple):
    """A column, or a member of a column of structs."""

    field: Field
    declared: pa.Field  # As Arrow has it, but with the field's name.
    path: tuple[int, ...]  # The column's number, and then that of the member in each struct.
    numbers: range  # Of the primitive columns in which Parquet stores it.
    is_key: bool = False  # Then no two of its values may be read as one number.
    width: int | None = None  # If it is lists, whose items are read: how many each must have.

    def __hash__(self) -> int:
        return hash(self.path)

    @property
    def is_struct(self) -> bool:
        kind = without_extension(self.declared.type)
        return bool(pa.types.is_struct(kind) and kind.num_fields)

    @property
    def is_stored_as_read(self) -> bool:
        """Whether Arrow's buffer has the field's very bytes."""
        kind = without_extension(self.declared.type)
        return bool(_type_name(kind)) and kind.bit_width == 8 * self.field.size


def leaves_of(schema: pa.Schema, with_structs: bool = False) -> Iterator[Leaf]:
    """`with_structs`, each of those comes as a whole too, before its members."""
    named = [_without_views(each if each.name else each.with_name(f"f{at}")) for at, each in enumerate(schema)]
    pending: list[tuple[pa.Field, tuple[int, ...]]] = [(each, (at,)) for at, each in reversed(list(enumerate(named)))]
    number = 0
    while pending:
        declared, path = pending.pop()
        kind = without_extension(declared.type)
        leaf = Leaf(
            field_of(declared.name, pa.string() if is_uuid(declared.type) else kind),
            declared,
            path,
            range(number, number + len(_primitives(kind))),
        )
        if with_structs or not leaf.is_struct:
            yield leaf
        if not leaf.is_struct:
            number = leaf.numbers.stop
            continue
        for at, member in reversed(list(enumerate(kind))):
            member = member.with_name(f"{declared.name}.{member.name}")
            pending.append((member.with_nullable(member.nullable or declared.nullable), (*path, at)))


def within_column(leaf: Leaf, array: pa.Array) -> pa.Array:
    """A struct may have all its members, or just the wanted one. Its own nulls become the member's."""
    for number in leaf.path[1:]:
        members = stored(array).flatten()
        array = members[number if len(members) > 1 else 0]
    return array.cast(leaf.declared.type) if _VIEWS.search(str(array.type)) else array


def is_uuid(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", None) == "arrow.uuid"


def items_of_lists(kind: pa.DataType) -> pa.DataType | None:
    """Their type, if it is one of lists."""
    kind = without_extension(kind)
    return kind.value_type if re.match(r"\w*list\w*<", str(kind)) else None


def stored(array: pa.Array) -> pa.Array:
    return array.storage if isinstance(array.type, pa.BaseExtensionType) else array


def without_extension(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def _without_views(declared: pa.Field) -> pa.Field:
    """Polars writes all text as views, from which pyarrow cannot take items."""
    kind = declared.type
    if not _VIEWS.search(str(kind)):
        return declared
    inner = [_without_views(kind.field(at)) for at in range(kind.num_fields)]
    if pa.types.is_dictionary(kind):
        kind = pa.dictionary(kind.index_type, _without_views(pa.field("", kind.value_type)).type, kind.ordered)
    elif pa.types.is_struct(kind):
        kind = pa.struct(inner)
    elif pa.types.is_map(kind):
        kind = pa.map_(*inner[0].type)
    elif inner:
        kind = pa.list_(inner[0], kind.list_size) if pa.types.is_fixed_size_list(kind) else pa.large_list(inner[0])
    else:
        kind = pa.large_string() if kind == pa.string_view() else pa.large_binary()
    return declared.with_type(kind)


def _primitives(kind: pa.DataType) -> list[pa.DataType]:
    kind = without_extension(kind)
    return [each for at in range(kind.num_fields) for each in _primitives(kind.field(at).type)] or [kind]


def field_of(name: str, kind: pa.DataType) -> Field:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if type_name := "f64" if pa.types.is_null(kind) else _type_name(kind):  # Nothing but nulls, so of no type.
        return parse_type(type_name, name)
    if pa.types.is_decimal(kind):
        return parse_type("f64", name)._replace(is_decimal=True)
    what = "interval" if "interval" in str(kind) and not kind.num_fields else re.split(r"[<\[]", str(kind))[0]
    field = unreadable_field(name, "text" if "string" in what else what, holds_numbers=not _is_only_text(kind))
    return field._replace(words=NO_WORDS) if field.is_text else field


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
