"""Several tables as one. It has every column of any of them, in a type that suits them all."""

import bisect
import itertools
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpucli.ground.errors import BadInput, one_line
from gpucli.io.formats.arrow_columns import ArrowTable
from gpucli.io.formats.arrow_types import Leaf
from gpucli.io.formats.arrow_values import from_numbers, without_dictionary
from gpucli.io.formats.pandas_index import Metadata, named_index
from gpucli.io.source import Source, concatenate
from gpucli.io.storage.base import Extent, Joined
from gpucli.io.storage.block_cache import as_damage


class Part(NamedTuple):
    name: str  # For errors.
    table: ArrowTable
    added: Mapping[str, pa.Scalar | range] = {}  # Further columns: one value for all of its rows, or a range of them.

    @property
    def declared(self) -> list[pa.Field]:
        own = [leaf.declared for leaf in self.table.outermost]
        return own + [pa.field(name, getattr(values, "type", pa.int64())) for name, values in self.added.items()]


def concatenated(sources: Sequence[tuple[str, Source]]) -> Source:
    """For --concat. Each has a name, for errors."""
    parts = []
    for name, source in sources:
        if not isinstance(source.storage, ArrowTable):
            raise BadInput(f"--concat joins tables only to tables, and {name} is not one")
        parts.append(Part(name, source.storage))
    whole, kept = JoinedTables(parts).source, {field.name for _, source in sources for field in source.layout.fields}
    return whole.with_fields([field for field in whole.layout.fields if field.name in kept])


def with_pandas_index(table: ArrowTable) -> ArrowTable:
    """If that has a name, and is not stored as a column."""
    if not (index := named_index(table.schema, table.length)):
        return table
    return JoinedTables([Part("", table, {index.column: index.values})], index.metadata)


class JoinedTables(ArrowTable):
    """A column is null in a part that lacks it. One whose types conflict is an error only once it is used."""

    damaged = "cannot join these tables"

    def __init__(self, parts: Sequence[Part], metadata: Metadata | None = None) -> None:
        self.format = parts[0].table.format
        self._parts, self.conflicts = parts, dict[str, str]()  # The error for each such column.
        self._first_groups = list(itertools.accumulate((len(part.table.group_sizes) for part in parts), initial=0))
        kinds: dict[str, dict[pa.Field, str]] = {}  # Of each column, with the first part that has it so.
        for part in parts:
            for declared in part.declared:
                kinds.setdefault(declared.name, {}).setdefault(declared, part.name)
        first = parts[0].table.schema
        is_uniform = all(part.table.schema == first for part in parts)  # Or what pandas says of the types may be false.
        fields = [self._unified(each).with_nullable(True) for each in kinds.values()]
        schema = pa.schema(fields, metadata or (first.metadata if is_uniform else None))
        super().__init__(_Parts(parts), schema, [size for part in parts for size in part.table.group_sizes])

    def __reduce__(self) -> tuple[Any, ...]:
        return JoinedTables, (self._parts, self.schema.metadata)

    def batches(self, leaves: Sequence[Leaf], groups: range, size: int) -> Iterator[list[pa.Array]]:
        for leaf in leaves:
            self._check_is_unified(leaf)
        at = groups.start
        while at < groups.stop:
            number = bisect.bisect_right(self._first_groups, at) - 1
            part, (first, stop) = self._parts[number], self._first_groups[number : number + 2]
            with as_damage(f"{part.name}: {part.table.damaged}".removeprefix(": ")):
                yield from _batches_of(part, leaves, range(at - first, min(stop, groups.stop) - first), size)
            at = stop

    def may_have_nulls(self, leaf: Leaf) -> bool:
        self._check_is_unified(leaf)
        name = leaf.field.name
        for _, table, added in self._parts:
            own = table.leaves.get(name)
            if table.may_have_nulls(own) if own else name not in added or not getattr(added[name], "is_valid", True):
                return True
        return False

    def for_whole_rows(self, names: Collection[str]) -> ArrowTable:
        parts = [
            each._replace(table=each.table.for_whole_rows(each.table.leaves.keys() & names)) for each in self._parts
        ]
        return self if parts == list(self._parts) else JoinedTables(parts, self.schema.metadata)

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
    start, stop = (sum(table.group_sizes[:end]) for end in (groups.start, groups.stop))
    if not wanted:
        for at in range(start, stop, size):
            yield [_column(part, leaf, None, range(at, min(stop, at + size))) for leaf in leaves]
        return
    for arrays in table.batches(wanted, groups, size):
        by_name = {own.field.name: array for own, array in zip(wanted, arrays, strict=True)}
        rows, start = range(start, start + len(arrays[0])), start + len(arrays[0])
        yield [_column(part, leaf, by_name.get(leaf.field.name), rows) for leaf in leaves]


def _column(part: Part, leaf: Leaf, array: pa.Array | None, rows: range) -> pa.Array:
    """In the joined type. `array` is None where the part's file lacks the column."""
    name, kind = leaf.field.name, leaf.declared.type
    if isinstance(added := part.added.get(name), range):
        array = from_numbers(added.start + added.step * np.arange(rows.start, rows.stop), pa.int64())
    elif array is None:
        array = pa.nulls(len(rows), kind) if added is None else pa.repeat(added, len(rows))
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
        self._added = tuple(str(part.added) for part in parts)

    @property
    def identity(self) -> Hashable | None:
        """Renaming a folder changes a column, and no file."""
        return (files := super().identity) and (files, self._added)
