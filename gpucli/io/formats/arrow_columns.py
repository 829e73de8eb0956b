"""The columns of a table that pyarrow decodes, for Parquet and Arrow files alike."""

import bisect
import functools
import itertools
import os
import threading
import weakref
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpucli.ground.errors import BadInput, DamagedInput
from gpucli.ground.text import listing
from gpucli.io.contents import Contents, Stored, repeats_among
from gpucli.io.formats.arrow_types import Leaf, as_numpy, leaves_of, unpacked_bits, within_column
from gpucli.io.source import Source
from gpucli.io.storage.base import Derived, DiskFile, Fingerprint, Storage, StorageReader
from gpucli.io.storage.block_cache import MOST_CACHED, BlockCache, Share, as_damage
from gpucli.io.storage.open_handles import holding
from gpucli.io.tables import BOOLS, Column, Table
from gpucli.io.texts import Texts
from gpucli.types.elements import Array
from gpucli.types.layout import Field, Layout

_MOST_ROWS, _FEWEST_ROWS = 1 << 20, 1 << 13  # In a block. Each costs a few calls that hold the GIL.
_MOST_ITEMS = 1 << 21  # In one block of each of the columns that are read together.
_FEW_COLUMNS, _ITEMS_IN_A_BAND = 32, 1 << 21
_MOST_PRESENCE_KEPT = 128 << 20
_ALL_PRESENT = np.empty(0, np.uint8)


class ArrowTable(Table):
    format: str
    damaged: str  # The message for a file that pyarrow cannot read.

    def __init__(self, storage: Storage, schema: pa.Schema, group_sizes: list[int]) -> None:
        self.storage, self._metadata = storage, schema.metadata or {}
        if min(group_sizes, default=0) < 0:
            raise ValueError("it claims a negative number of rows")
        leaves = list(map(self.refined, leaves_of(schema)))
        if repeated := repeats_among(leaf.field.name for leaf in leaves):
            raise BadInput(f"several columns are named {listing(repeated)}; give each its own name")
        self._leaves = {leaf.field.name: leaf for leaf in leaves}
        super().__init__([leaf.field for leaf in leaves], group_sizes)
        self._bands = _Bands(self, [leaf for leaf in leaves if leaf.field.is_numeric and len(leaf.path) == 1])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.storage,)

    @abstractmethod
    def batches(self, leaves: Sequence[Leaf], groups: range, size: int) -> Iterator[pa.RecordBatch]:
        """With just these leaves' columns, in batches of about this size if there is a choice."""

    @abstractmethod
    def may_have_nulls(self, leaf: Leaf) -> bool: ...

    def refined(self, leaf: Leaf) -> Leaf:
        """With what the file knows of its type, and the schema does not."""
        return leaf

    def in_place(self, leaf: Leaf) -> Source | None:
        """The column, if it has no nulls and needs no decoding."""
        return None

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
        stored = Stored(self.source)
        return Contents(self.format, self.storage, {None: lambda: stored}, metadata=self._text_metadata)

    def columns(self, fields: Sequence[Field]) -> list[Column]:
        blocks, columns = _Blocks(self, len(fields)), []
        for leaf in (self._leaves[field.name] for field in fields):
            with as_damage(self.damaged):
                whole = self._bands.column(leaf)
                in_place = self.in_place(leaf) if whole is None else None
                has_nulls = not in_place and self.may_have_nulls(leaf) and (whole is None or _may_hold_nulls(whole))
            values = Source(_Values(blocks, leaf, has_nulls), 0, Layout.plain(leaf.field), (self.length,))
            presence = Source(_Presence(blocks, leaf), 0, BOOLS, (self.length,)) if has_nulls else None
            columns.append(Column(in_place or values, presence))
        return columns

    def arrays(self, leaf: Leaf, run: "_Run", size: int) -> Iterator[pa.Array]:
        if (whole := self._bands.column(leaf, is_new=False)) is not None:
            return iter(list(whole[run.rows.start : run.rows.stop].chunks))
        return (batch.column(0) for batch in self.batches([leaf], run.groups, size))

    def texts(self, field: Field) -> Texts:
        return _Texts(self, self._leaves[field.name])

    def _text_metadata(self) -> dict[str, str]:
        return {key.decode(errors="replace"): text.decode(errors="replace") for key, text in self._metadata.items()}


class _Bands:
    """Decodes the short columns of a wide table many at a time. Opening a reader costs as much as there are columns."""

    def __init__(self, table: ArrowTable, leaves: list[Leaf]) -> None:
        self._table, self._leaves, self._asked = weakref.proxy(table), leaves, 0
        self._numbers = {leaf: at for at, leaf in enumerate(leaves)}
        self._width = _ITEMS_IN_A_BAND // (table.length or 1)
        self._kept: dict[int, list[pa.ChunkedArray]] = {}
        self._lock = threading.Lock()

    def column(self, leaf: Leaf, is_new: bool = True) -> pa.ChunkedArray | None:
        """None unless so many have been asked for, and they are so short, that bands are worth it."""
        self._asked += is_new
        if min(self._asked, self._width) < _FEW_COLUMNS or leaf not in self._numbers or not self._table.length:
            return None
        number, place = divmod(self._numbers[leaf], self._width)
        with self._lock:
            if number not in self._kept:
                self._kept = {**dict(list(self._kept.items())[-1:]), number: self._decoded(number)}
            return self._kept[number][place] if self._kept[number] else None

    def _decoded(self, number: int) -> list[pa.ChunkedArray]:
        """No columns if any is damaged. Then each is read alone, and only that one fails."""
        table, leaves = self._table, self._leaves[number * self._width :][: self._width]
        with suppress(pa.ArrowException, OSError, ValueError):
            band = pa.Table.from_batches(table.batches(leaves, range(len(table.group_sizes)), table.length))
            if band.shape == (table.length, len(leaves)):
                return list(band.columns)
        return []


def _may_hold_nulls(column: pa.ChunkedArray) -> bool:
    """A dictionary's own nulls are not counted."""
    return bool(column.null_count or pa.types.is_dictionary(column.type))


class _Run(NamedTuple):
    """Several small groups, or one large one."""

    groups: range
    rows: range


class _Block(NamedTuple):
    run: _Run
    rows: range  # All of the run's, unless it is a large group.


class _Cursor:
    """One pass through a column of some groups. Lanes want its blocks slightly out of order, so it keeps some."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.passed: dict[int, list[pa.Array]] = {}  # By their first rows.
        self.row = -1  # The next, or -1 if it must be restarted.
        self._arrays: Iterator[pa.Array] = iter(())
        self._rest: pa.Array | None = None

    def restart(self, arrays: Iterator[pa.Array], row: int) -> None:
        self._arrays, self._rest, self.row = arrays, None, row

    def take(self, count: int) -> list[pa.Array]:
        taken, end, self.row = [], self.row + count, -1  # If this fails, the next attempt must start again.
        while count:
            array = next(self._arrays, None) if self._rest is None else self._rest
            if array is None:
                raise DamagedInput("the file is corrupt: a column has fewer rows than its header claims")
            taken.append(array[:count] if len(array) > count else array)
            self._rest = array[count:] if len(array) > count else None
            count -= len(taken[-1])
        self.row = end
        return taken

    def check_ended(self) -> None:
        if self._rest is not None or any(map(len, self._arrays)):
            raise DamagedInput("the file is corrupt: a column has more rows than its header claims")


class _Blocks:
    """Cuts the rows into blocks, and decodes them for columns that are read together."""

    def __init__(self, table: ArrowTable, width: int) -> None:
        """`width` is the number of those columns."""
        self.table, self._width = table, width
        self._size = max(_FEWEST_ROWS, min(_MOST_ROWS, _MOST_ITEMS // width))  # The most rows in a block.
        self._runs = list(self._cut(table.group_sizes))
        self._starts = [run.rows.start for run in self._runs]
        self._cache: BlockCache[tuple[Leaf, _Block]] = BlockCache()
        self._cursors: dict[tuple[Leaf, _Run], _Cursor] = {}
        # Packed bits, from when the values were decoded, which are read first.
        self._presence: dict[tuple[Leaf, _Block], Array] = {}
        self._presence_size = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Blocks, (self.table, self._width)

    def parts(self, start: int, target: Array) -> Iterator[tuple[_Block, int, Array]]:
        """The target is to get the rows from `start`. Gives each block, the rows to skip in it, and its part."""
        while len(target):
            run = self._runs[bisect.bisect_right(self._starts, start) - 1]
            block = _Block(run, run.rows[(start - run.rows.start) // self._size * self._size :][: self._size])
            count = min(len(target), block.rows.stop - start)
            yield block, start - block.rows.start, target[:count]
            start, target = start + count, target[count:]

    def read_values(self, leaf: Leaf, start: int, target: Array, may_have_nulls: bool) -> None:
        parts = {(leaf, block): (skipped, part) for block, skipped, part in self.parts(start, target)}
        shares = [(key, Share(len(part), len(key[1].rows))) for key, (_, part) in parts.items()]
        for key, values in self._cache.take(shares, functools.partial(self._decode, may_have_nulls)):
            skipped, part = parts[key]
            part[:] = values[skipped : skipped + len(part)]

    def presence(self, leaf: Leaf, block: _Block) -> Array:
        """Packed bits, or none at all where there is no null."""
        if (bits := self._presence.get((leaf, block))) is not None:
            return bits
        # A lane may be decoding the values just now. The cache then waits for it.
        list(self._cache.take([((leaf, block), Share(0, len(block.rows)))], functools.partial(self._decode, True)))
        bits = self._presence.get((leaf, block))
        return self._decode_both(leaf, block)[1] if bits is None else bits

    def _cut(self, group_sizes: list[int]) -> Iterator[_Run]:
        starts, first = [0, *itertools.accumulate(group_sizes)], 0
        while first < len(group_sizes):
            last = max(first + 1, bisect.bisect_right(starts, starts[first] + self._size) - 1)
            yield _Run(range(first, last), range(starts[first], starts[last]))
            first = last

    def _decode(self, may_have_nulls: bool, key: tuple[Leaf, _Block]) -> Array:
        values, bits = self._decode_both(*key)
        if len(bits) and not may_have_nulls:
            raise DamagedInput(f"column {key[0].field.name!r} has nulls, though the file says not; save it again")
        with self._lock:
            if may_have_nulls and key not in self._presence:
                self._presence[key] = bits
                self._presence_size += len(bits)
            while self._presence_size > _MOST_PRESENCE_KEPT:
                self._presence_size -= len(self._presence.pop(next(iter(self._presence))))
        return values

    def _decode_both(self, leaf: Leaf, block: _Block) -> tuple[Array, Array]:
        with as_damage(self.table.damaged):
            values, present = as_numpy(leaf, self._arrays(leaf, block))
        return values, _ALL_PRESENT if present is None else np.packbits(present)

    def _arrays(self, leaf: Leaf, block: _Block) -> list[pa.Array]:
        with self._lock:
            cursor = self._cursors.setdefault((leaf, block.run), _Cursor())
        with cursor.lock:
            if (arrays := cursor.passed.pop(block.rows.start, None)) is None:
                if not block.run.rows.start <= cursor.row <= block.rows.start:
                    cursor.restart(self.table.arrays(leaf, block.run, self._size), block.run.rows.start)
                while (row := cursor.row) < block.rows.start:
                    cursor.passed[row] = cursor.take(self._size)
                    if len(cursor.passed) * self._size * self._width * leaf.field.size > MOST_CACHED // 2:
                        del cursor.passed[next(iter(cursor.passed))]
                arrays = cursor.take(len(block.rows))
                if cursor.row == block.run.rows.stop:
                    cursor.check_ended()
            if cursor.row == block.run.rows.stop and not cursor.passed:
                self._cursors.pop((leaf, block.run), None)
        return arrays


class _Values(Derived):
    is_decoded = True

    def __init__(self, blocks: _Blocks, leaf: Leaf, may_have_nulls: bool) -> None:
        super().__init__(blocks.table.storage, blocks.table.length * leaf.field.size, leaf.field.name)
        self._blocks, self._leaf, self._may_have_nulls = blocks, leaf, may_have_nulls

    def read(self, offset: int, into: memoryview) -> None:
        size = self._leaf.field.size
        self._blocks.read_values(self._leaf, offset // size, np.frombuffer(into, f"u{size}"), self._may_have_nulls)


class _Presence(Derived):
    is_decoded = True

    def __init__(self, blocks: _Blocks, leaf: Leaf) -> None:
        super().__init__(blocks.table.storage, blocks.table.length, leaf.field.name)
        self._blocks, self._leaf = blocks, leaf

    def read(self, offset: int, into: memoryview) -> None:
        for block, skipped, part in self._blocks.parts(offset, np.frombuffer(into, np.uint8)):
            bits = self._blocks.presence(self._leaf, block)
            if len(bits):
                skipped_bytes, skipped_bits = divmod(skipped, 8)
                part[:] = np.unpackbits(bits[skipped_bytes:], count=skipped_bits + len(part))[skipped_bits:]
            else:
                part[:] = 1


class _Texts(Texts):
    def __init__(self, table: ArrowTable, leaf: Leaf) -> None:
        self._table, self._leaf, self.size = table, leaf, table.length
        self._cursor = _Cursor()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Texts, (self._table, self._leaf)

    def files(self) -> list[DiskFile]:
        return self._table.files()

    def fetch(self, start: int, count: int) -> pa.Array:
        with self._cursor.lock, as_damage(self._table.damaged):
            self._move_to(start)
            arrays = (within_column(self._leaf, column) for column in self._cursor.take(count))
            plain = (array.dictionary_decode() if pa.types.is_dictionary(array.type) else array for array in arrays)
            return pa.concat_arrays([array.cast(pa.large_binary()) for array in plain])

    def same(self, ours: pa.Array, theirs: pa.Array) -> Array:
        if ours.equals(theirs):
            return np.ones(len(ours), bool)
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
                cursor.restart((batch.column(0) for batch in batches), starts[group])
        while cursor.row < row:
            cursor.take(min(self.step, row - cursor.row))
