"""Several tables as one. It has every column of any of them, in a type that suits them all."""

import bisect
import itertools
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from gpucli.ground.errors import BadInput, one_line
from gpucli.io.formats.arrow_columns import ArrowTable
from gpucli.io.formats.arrow_types import Leaf
from gpucli.io.formats.arrow_values import without_dictionary
from gpucli.io.source import Source, concatenate
from gpucli.io.storage.base import Extent, Joined
from gpucli.io.storage.block_cache import as_damage


class Part(NamedTuple):
    name: str  # For errors.
    table: ArrowTable
    constants: Mapping[str, pa.Scalar] = {}  # Further columns, which have one value in all of its rows.

    @property
    def declared(self) -> list[pa.Field]:
        own = [leaf.declared for leaf in self.table.leaves.values() if len(leaf.path) == 1]
        return own + [pa.field(name, constant.type) for name, constant in self.constants.items()]


def concatenated(sources: Sequence[tuple[str, Source]]) -> Source:
    """For --concat. Each has a name, for errors."""
    parts = []
    for name, source in sources:
        if not isinstance(source.storage, ArrowTable):
            raise BadInput(f"--concat joins tables only to tables, and {name} is not one")
        parts.append(Part(name, source.storage))
    whole, kept = JoinedTables(parts).source, {field.name for _, source in sources for field in source.layout.fields}
    return whole.with_fields([field for field in whole.layout.fields if field.name in kept])


class JoinedTables(ArrowTable):
    """A column is null in a part that lacks it. One whose types conflict is an error only once it is used."""

    format, damaged = "parquet", "cannot join these tables"

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts, self.conflicts = parts, dict[str, str]()  # The error for each such column.
        self._first_groups = list(itertools.accumulate((len(part.table.group_sizes) for part in parts), initial=0))
        kinds: dict[str, dict[pa.Field, str]] = {}  # Of each column, with the first part that has it so.
        for part in parts:
            for declared in part.declared:
                kinds.setdefault(declared.name, {}).setdefault(declared, part.name)
        first = parts[0].table.schema
        is_uniform = all(part.table.schema == first for part in parts)  # Or what pandas says of the types may be false.
        fields = [self._unified(each).with_nullable(True) for each in kinds.values()]
        schema = pa.schema(fields, first.metadata if is_uniform else None)
        super().__init__(_Parts(parts), schema, [size for part in parts for size in part.table.group_sizes])

    def __reduce__(self) -> tuple[Any, ...]:
        return JoinedTables, (self._parts,)

    def batches(self, leaves: Sequence[Leaf], groups: range, size: int) -> Iterator[list[pa.Array]]:
        for leaf in leaves:
            self._check_is_unified(leaf)
        at = groups.start
        while at < groups.stop:
            number = bisect.bisect_right(self._first_groups, at) - 1
            part, (first, stop) = self._parts[number], self._first_groups[number : number + 2]
            with as_damage(f"{part.name}: {part.table.damaged}"):
                yield from _batches_of(part, leaves, range(at - first, min(stop, groups.stop) - first), size)
            at = stop

    def may_have_nulls(self, leaf: Leaf) -> bool:
        self._check_is_unified(leaf)
        name = leaf.field.name
        for _, table, constants in self._parts:
            own, constant = table.leaves.get(name), constants.get(name)
            if table.may_have_nulls(own) if own else constant is None or not constant.is_valid:
                return True
        return False

    def for_whole_rows(self, names: Collection[str]) -> ArrowTable:
        parts = [
            each._replace(table=each.table.for_whole_rows(each.table.leaves.keys() & names)) for each in self._parts
        ]
        return self if parts == list(self._parts) else JoinedTables(parts)

    def in_place(self, leaf: Leaf) -> Source | None:
        sources = []
        for name, table, _ in self._parts:
            own = table.leaves.get(leaf.field.name)
            if not own or own.declared.type != leaf.declared.type or not (source := table.in_place(own)):
                return None
            sources.append((name, source))
        return concatenate(sources)

    def _check_is_unified(self, leaf: Leaf) -> None:
        if self.conflicts and (conflict := self.conflicts.get(self.schema.field(leaf.path[0]).name)):
            raise BadInput(conflict)

    def _unified(self, kinds: Mapping[pa.Field, str]) -> pa.Field:
        """Of one column. Where types conflict, it is the first."""
        if (unified := _promoted(list(kinds))) is not None:
            return unified
        pairs = (pair for pair in itertools.combinations(kinds, 2) if _promoted(pair) is None)
        one, other = next(pairs, list(kinds)[:2])
        self.conflicts[one.name] = (
            f"column {one.name!r} is {one.type} in {kinds[one]}, but {other.type} in {kinds[other]}, and no type holds "
            f"both; add --exclude {one.name!r} to go without it"
        )
        return one


def _promoted(fields: Sequence[pa.Field]) -> pa.Field | None:
    if len({field.type for field in fields}) == 1:
        return fields[0]
    plain = [each.with_type(each.type.value_type) if pa.types.is_dictionary(each.type) else each for each in fields]
    try:
        return pa.unify_schemas([pa.schema([field]) for field in plain], promote_options="permissive")[0]
    except pa.ArrowException:
        return None


def _batches_of(part: Part, leaves: Sequence[Leaf], groups: range, size: int) -> Iterator[list[pa.Array]]:
    table = part.table
    stored = [(table.leaves[leaf.field.name], leaf) for leaf in leaves if leaf.field.name in table.leaves]
    as_asked = (own._replace(field=leaf.field) if own.field.words and leaf.field.words else own for own, leaf in stored)
    wanted = sorted(as_asked, key=lambda leaf: leaf.path)
    rows = sum(table.group_sizes[groups.start : groups.stop])
    if not wanted:
        yield from ([_column(part, leaf, None, min(size, rows - at)) for leaf in leaves] for at in range(0, rows, size))
        return
    for arrays in table.batches(wanted, groups, size):
        by_name = {own.field.name: array for own, array in zip(wanted, arrays, strict=True)}
        yield [_column(part, leaf, by_name.get(leaf.field.name), len(arrays[0])) for leaf in leaves]


def _column(part: Part, leaf: Leaf, array: pa.Array | None, length: int) -> pa.Array:
    """In the joined type. `array` is None where the part's file lacks the column."""
    name, kind = leaf.field.name, leaf.declared.type
    if array is None:
        array = pa.repeat(part.constants[name], length) if name in part.constants else pa.nulls(length, kind)
    if array.type == kind or (leaf.field.words and leaf.field.is_numeric):  # Any text can become codes.
        return array
    try:
        return without_dictionary(array).cast(kind)
    except pa.ArrowException as error:
        raise BadInput(
            f"column {name!r} of {part.name} does not fit {kind}, as others have it ({one_line(error)})"
        ) from None


class _Parts(Joined):
    """It has no bytes, but it lists every part's file."""

    def __init__(self, parts: Sequence[Part]) -> None:
        super().__init__([Extent(part.table.storage, 0, 0) for part in parts])
        self._constants = tuple(str(part.constants) for part in parts)

    @property
    def identity(self) -> Hashable | None:
        """Renaming a folder changes a column, and no file."""
        return (files := super().identity) and (files, self._constants)
