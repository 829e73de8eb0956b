"""A table that pyarrow decodes: a Parquet or Arrow file, or several."""

import bisect
import itertools
import os
import threading
import weakref
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from gpucli.ground.cores import usable_cores
from gpucli.ground.errors import BadInput
from gpucli.ground.text import listing
from gpucli.io.contents import Contents, Stored, repeats_among
from gpucli.io.formats.arrow_blocks import Blocks, Cursor, Presence, Run, Values
from gpucli.io.formats.arrow_types import Leaf, field_of, items_of_lists, leaves_of, stored, without_extension
from gpucli.io.formats.arrow_values import (
    EXACT_DIGITS,
    as_codes,
    as_dictionary,
    unpacked_bits,
    unwrapped,
    without_dictionary,
)
from gpucli.io.formats.pandas_index import unnamed_index
from gpucli.io.source import Source
from gpucli.io.storage.base import DiskFile, Fingerprint, InMemory, Storage, StorageReader
from gpucli.io.storage.block_cache import as_damage
from gpucli.io.storage.open_handles import holding
from gpucli.io.tables import BOOLS, Table, TableColumn
from gpucli.io.texts import Texts
from gpucli.types.elements import Array
from gpucli.types.layout import Field, Layout

_FEW_COLUMNS, _NUMBERS_IN_A_BAND = 32, 1 << 21
_TEXTS_AT_ONCE, _MOST_THREADS = 1 << 18, 16


class ArrowTable(Table):
    format: str
    damaged: str  # The message for a file that pyarrow cannot read.

    def __init__(self, storage: Storage, schema: pa.Schema, group_sizes: list[int]) -> None:
        self.storage, self.schema = storage, schema
        if min(group_sizes, default=0) < 0:
            raise ValueError("it claims a negative number of rows")
        with_structs = list(map(self.refined, leaves_of(schema, with_structs=True)))
        if repeated := repeats_among(leaf.field.name for leaf in with_structs):
            raise BadInput(f"several columns are named {listing(repeated)}; give each its own name")
        self.leaves = {leaf.field.name: leaf for leaf in with_structs}
        super().__init__([leaf.field for leaf in with_structs if not leaf.is_struct], group_sizes)
        self.outermost = columns = [leaf for leaf in with_structs if len(leaf.path) == 1]  # With structs whole.
        self._number_bands = _Bands(self, [leaf for leaf in columns if leaf.field.is_numeric], _NUMBERS_IN_A_BAND)
        self._text_bands = _Bands(self, [leaf for leaf in columns if leaf.field.words], _TEXTS_AT_ONCE)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.storage,)

    @abstractmethod
    def batches(self, leaves: Sequence[Leaf], groups: range, size: int) -> Iterator[list[pa.Array]]:
        """An array for each leaf, of about this size if there is a choice.

        They must be in the file's order, and of different columns. Text that is wanted as codes may come as a
        dictionary.
        """

    @abstractmethod
    def may_have_nulls(self, leaf: Leaf) -> bool: ...

    def refined(self, leaf: Leaf) -> Leaf:
        """With what the file knows of its type, and the schema does not."""
        return leaf

    def for_whole_rows(self, names: Collection[str]) -> "ArrowTable":
        """The same rows, with nothing rounded in these columns."""
        return self

    def in_place(self, leaf: Leaf) -> Source | None:
        """The column, if it has no nulls and needs no decoding."""
        return None

    def row_numbers(self) -> Field | None:
        field = self.layout.find(name) if (name := unnamed_index(self.schema)) else None
        return field if field and field.dtype.kind in "iu" else None

    def files(self) -> list[DiskFile]:
        return self.storage.files()

    def file(self) -> pa.NativeFile:
        """Each thread needs its own. pyarrow reads faster by itself, without the GIL, if the path still leads here."""
        if isinstance(self.storage, DiskFile):
            with suppress(OSError, ValueError):
                file = holding(self.storage.path, pa.OSFile(self.storage.path))
                if Fingerprint.of(os.stat(self.storage.path)) == self.storage.fingerprint:
                    return file
        return pa.PythonFile(StorageReader(self.storage), "r")

    def contents(self) -> Contents:
        whole = Stored(self.source)
        return Contents(
            self.format, self.storage, {None: lambda: whole}, metadata=self._text_metadata, column=self._alone
        )

    def columns(self, fields: Sequence[Field], keys: Collection[str] = ()) -> list[TableColumn]:
        blocks, columns = Blocks(self, len(fields)), []
        for field in fields:
            leaf = self._leaf_as(field)._replace(is_key=field.name in keys)
            with as_damage(self.damaged):
                whole = self._bands_for(leaf).column(leaf)
                in_place = self.in_place(leaf) if whole is None else None
                has_nulls = not in_place and self.may_have_nulls(leaf) and (whole is None or _may_hold_nulls(whole))
            values = Source(Values(blocks, leaf, has_nulls), 0, Layout.plain(leaf.field), (self.length,))
            presence = Source(Presence(blocks, leaf), 0, BOOLS, (self.length,)) if has_nulls else None
            columns.append(TableColumn(in_place or values, presence))
        return columns

    def distinct(self, fields: Sequence[Field]) -> set[bytes]:
        found: set[bytes] = set()

        def collect(field: Field, run: Run) -> None:
            with as_damage(self.damaged):
                for array in self._stored_arrays(self._leaf_as(field), run, _TEXTS_AT_ONCE):
                    found.update(as_dictionary(unwrapped(array))[1].to_pylist())

        pool = ThreadPoolExecutor(min(_MOST_THREADS, usable_cores()))
        try:
            runs = [run for run in Blocks(self, 1).runs if run.rows]
            for task in [pool.submit(collect, field, run) for run in runs for field in fields]:
                task.result()
        finally:
            pool.shutdown(cancel_futures=True)
        return found - {None}

    def arrays(self, leaf: Leaf, run: Run, size: int) -> Iterator[pa.Array]:
        """Text becomes codes a batch at a time, since a block of it could be of any size."""
        arrays, words = self._stored_arrays(leaf, run, size), leaf.field.words
        return (as_codes(unwrapped(array), words) for array in arrays) if words else arrays

    def _stored_arrays(self, leaf: Leaf, run: Run, size: int) -> Iterator[pa.Array]:
        if (whole := self._bands_for(leaf).column(leaf, is_new=False)) is not None:
            return iter(list(whole[run.rows.start : run.rows.stop].chunks))
        return (array for (array,) in self.batches([leaf], run.groups, size))

    def texts(self, field: Field) -> Texts:
        return _Texts(self, self.leaves[field.name])

    def is_rounded(self, field: Field) -> bool:
        kind = self.leaves[field.name].declared.type
        return field.is_decimal and getattr(kind, "value_type", kind).precision > EXACT_DIGITS

    def _alone(self, name: str) -> Stored:
        """Lists of one length are a 2-D array, and any other column is a table by itself."""
        if not (leaf := self.leaves.get(name)) or leaf.is_struct:
            raise BadInput(f"there is no column {name!r}; the columns are {self.layout.field_names}")
        if (item_type := items_of_lists(leaf.declared.type)) is None:
            return Stored(self.source.with_fields([leaf.field]))
        if not (field := field_of(name, item_type)).is_numeric:
            raise BadInput(f"column {name!r} has lists of {field.type}, and only lists of numbers make an array")
        width = getattr(without_extension(leaf.declared.type), "list_size", None)
        if width is None:
            with as_damage(self.damaged):
                firsts = (stored(array)[:1] for (array,) in self.batches([leaf], range(len(self.group_sizes)), 1))
                width = len(next(filter(len, firsts)).flatten()) if self.length else 0
            if self.length and not width:
                raise BadInput(f"column {name!r} is no 2-D array: its first list is empty or null")
        leaf = leaf._replace(field=field, width=width)
        storage = Values(Blocks(self, 1, width), leaf, False) if width else InMemory(b"")
        return Stored(Source(storage, 0, Layout.plain(field), (self.length, width)))

    def _bands_for(self, leaf: Leaf) -> "_Bands":
        return self._text_bands if leaf.field.words else self._number_bands

    def _leaf_as(self, field: Field) -> Leaf:
        """The field may be that of some text's codes."""
        leaf = self.leaves[field.name]
        return leaf._replace(field=field) if field.words else leaf

    def _text_metadata(self) -> dict[str, str]:
        metadata = (self.schema.metadata or {}).items()
        return {key.decode(errors="replace"): text.decode(errors="replace") for key, text in metadata}


class _Bands:
    """Decodes the short columns of a wide table many at a time. Opening a reader costs as much as there are columns."""

    def __init__(self, table: ArrowTable, leaves: list[Leaf], items_in_a_band: int) -> None:
        self._table, self._leaves, self._asked = weakref.proxy(table), leaves, 0
        self._numbers = {leaf.path: at for at, leaf in enumerate(leaves)}
        self._width = items_in_a_band // (table.length or 1)
        self._kept: dict[int, list[pa.ChunkedArray]] = {}
        self._lock = threading.Lock()

    def column(self, leaf: Leaf, is_new: bool = True) -> pa.ChunkedArray | None:
        """None unless so many have been asked for, and they are so short, that bands are worth it."""
        self._asked += is_new
        if min(self._asked, self._width) < _FEW_COLUMNS or leaf.path not in self._numbers or not self._table.length:
            return None
        number, place = divmod(self._numbers[leaf.path], self._width)
        with self._lock:
            if number not in self._kept:
                self._kept = {**dict(list(self._kept.items())[-1:]), number: self._decoded(number)}
            return self._kept[number][place] if self._kept[number] else None

    def _decoded(self, number: int) -> list[pa.ChunkedArray]:
        """No columns if any is damaged. Then each is read alone, and only that one fails."""
        table, leaves = self._table, self._leaves[number * self._width :][: self._width]
        with suppress(pa.ArrowException, OSError, ValueError, BadInput):
            batches = table.batches(leaves, range(len(table.group_sizes)), table.length)
            band = list(map(pa.chunked_array, zip(*batches, strict=True)))
            if list(map(len, band)) == [table.length] * len(leaves):
                return band
        return []


def _may_hold_nulls(column: pa.ChunkedArray) -> bool:
    """A dictionary's own nulls are not counted."""
    return bool(column.null_count or pa.types.is_dictionary(column.type))


class _Texts(Texts):
    """Or numbers that the host must compare, since no f64 holds them."""

    def __init__(self, table: ArrowTable, leaf: Leaf) -> None:
        self._table, self._leaf, self.size = table, leaf, table.length
        self._cursor = Cursor()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Texts, (self._table, self._leaf)

    def files(self) -> list[DiskFile]:
        return self._table.files()

    def fetch(self, start: int, count: int) -> pa.Array:
        with self._cursor.lock, as_damage(self._table.damaged):
            self._move_to(start)
            arrays = [without_dictionary(unwrapped(array)) for array in self._cursor.take(count)]
            return pa.concat_arrays(
                [array.cast(pa.large_binary()) if self._leaf.field.is_text else array for array in arrays]
            )

    def same(self, ours: pa.Array, theirs: pa.Array) -> Array:
        if ours.equals(theirs):
            return np.ones(len(ours), bool)
        if ours.type != theirs.type:
            return super().same(ours, theirs)
        import pyarrow.compute as pc

        verdicts = pc.coalesce(pc.equal(ours, theirs), pc.and_(ours.is_null(), theirs.is_null()))
        return unpacked_bits(verdicts.buffers()[1], verdicts).view(bool)

    def _move_to(self, row: int) -> None:
        cursor, sizes = self._cursor, self._table.group_sizes
        if cursor.row != row:
            starts = [0, *itertools.accumulate(sizes)]
            group = bisect.bisect_right(starts, row) - 1
            if not starts[group] <= cursor.row <= row:
                batches = self._table.batches([self._leaf], range(group, len(sizes)), self.step)
                cursor.restart((array for (array,) in batches), starts[group])
        while cursor.row < row:
            cursor.take(min(self.step, row - cursor.row))
