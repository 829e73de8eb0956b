"""Decodes a table's columns a block of rows at a time, for lanes that each read a part."""

import bisect
import functools
import itertools
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from gpucli.ground.arithmetic import floor_power_of_two
from gpucli.ground.errors import DamagedInput
from gpucli.io.formats.arrow_types import Leaf
from gpucli.io.formats.arrow_values import as_numpy
from gpucli.io.storage.base import Derived, Storage
from gpucli.io.storage.block_cache import MOST_CACHED, BlockCache, Share, as_damage
from gpucli.types.elements import Array

_MOST_ROWS, _FEWEST_ROWS = 1 << 20, 1 << 13  # In a block. Each costs a few calls that hold the GIL.
_MOST_ITEMS = 1 << 21  # In one block of each of the columns that are read together.
_MOST_PRESENCE_KEPT = 128 << 20
_ALL_PRESENT = np.empty(0, np.uint8)


class Run(NamedTuple):
    """Several small groups, or one large one."""

    groups: range
    rows: range


class Columnar(Protocol):
    """What blocks need of a table."""

    storage: Storage
    damaged: str
    group_sizes: list[int]
    length: int

    def arrays(self, leaf: Leaf, run: Run, size: int) -> Iterator[pa.Array]: ...


class _Block(NamedTuple):
    run: Run
    rows: range  # All of the run's, unless it is a large group.


class Cursor:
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


class Blocks:
    """Cuts the rows into blocks, and decodes them for columns that are read together."""

    def __init__(self, table: Columnar, width: int, depth: int = 1) -> None:
        """`width` is the number of those columns, and `depth` that of a column's items in each row."""
        self.table, self._width, self.depth = table, width, depth
        fewest = max(1, _FEWEST_ROWS // depth)
        fitting = floor_power_of_two(min(_MOST_ROWS, _MOST_ITEMS // (width * depth)))
        self._size = max(fewest, fitting)  # The most rows in a block.
        self.runs = list(self._cut(table.group_sizes))
        self._starts = [run.rows.start for run in self.runs]
        self._cache: BlockCache[tuple[Leaf, _Block]] = BlockCache()
        self._cursors: dict[tuple[Leaf, Run], Cursor] = {}
        # Packed bits, from when the values were decoded, which are read first.
        self._presence: dict[tuple[Leaf, _Block], Array] = {}
        self._presence_size = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Blocks, (self.table, self._width, self.depth)

    def parts(self, start: int, target: Array) -> Iterator[tuple[_Block, int, Array]]:
        """The target is to get the items from `start`. Gives each block, the items to skip in it, and its part."""
        while len(target):
            block = self._block_at(start // self.depth)
            count = min(len(target), block.rows.stop * self.depth - start)
            yield block, start - block.rows.start * self.depth, target[:count]
            start, target = start + count, target[count:]

    def read_values(self, leaf: Leaf, start: int, target: Array, may_have_nulls: bool) -> None:
        parts = {(leaf, block): (skipped, part) for block, skipped, part in self.parts(start, target)}
        shares = [(key, Share(len(part), len(key[1].rows) * self.depth)) for key, (_, part) in parts.items()]
        for key, values in self._cache.take(shares, functools.partial(self._decode, may_have_nulls)):
            skipped, part = parts[key]
            part[:] = values[skipped : skipped + len(part)]

    def values_in_one_block(self, leaf: Leaf, items: range, may_have_nulls: bool) -> Array | None:
        """None unless one has them all."""
        block = self._block_at(items.start // self.depth)
        skipped, whole = items.start - block.rows.start * self.depth, len(block.rows) * self.depth
        if skipped + len(items) > whole:
            return None
        decode = functools.partial(self._decode, may_have_nulls)
        ((_, values),) = self._cache.take([((leaf, block), Share(len(items), whole))], decode)
        return values[skipped : skipped + len(items)]

    def presence(self, leaf: Leaf, block: _Block) -> Array:
        """Packed bits, or none at all where there is no null."""
        if (bits := self._presence.get((leaf, block))) is not None:
            return bits
        # A lane may be decoding the values just now. The cache then waits for it.
        list(self._cache.take([((leaf, block), Share(0, len(block.rows)))], functools.partial(self._decode, True)))
        bits = self._presence.get((leaf, block))
        return self._decode_both(leaf, block)[1] if bits is None else bits

    def _block_at(self, row: int) -> _Block:
        run = self.runs[bisect.bisect_right(self._starts, row) - 1]
        return _Block(run, run.rows[(row - run.rows.start) // self._size * self._size :][: self._size])

    def _cut(self, group_sizes: list[int]) -> Iterator[Run]:
        starts, first = [0, *itertools.accumulate(group_sizes)], 0
        while first < len(group_sizes):
            last = max(first + 1, bisect.bisect_right(starts, starts[first] + self._size) - 1)
            yield Run(range(first, last), range(starts[first], starts[last]))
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
            cursor = self._cursors.setdefault((leaf, block.run), Cursor())
        with cursor.lock:
            if (arrays := cursor.passed.pop(block.rows.start, None)) is None:
                if not block.run.rows.start <= cursor.row <= block.rows.start:
                    cursor.restart(self.table.arrays(leaf, block.run, self._size), block.run.rows.start)
                while (row := cursor.row) < block.rows.start:
                    cursor.passed[row] = cursor.take(self._size)
                    if len(cursor.passed) * self._size * self._width * self.depth * leaf.field.size > MOST_CACHED // 2:
                        del cursor.passed[next(iter(cursor.passed))]
                arrays = cursor.take(len(block.rows))
                if cursor.row == block.run.rows.stop:
                    cursor.check_ended()
            if cursor.row == block.run.rows.stop and not cursor.passed:
                self._cursors.pop((leaf, block.run), None)
        return arrays


class Values(Derived):
    is_decoded = True

    def __init__(self, blocks: Blocks, leaf: Leaf, may_have_nulls: bool) -> None:
        field, size = leaf.field, blocks.table.length * blocks.depth * leaf.field.size
        super().__init__(blocks.table.storage, size, field.name, leaf.is_key, field.words and field.words.digest)
        self._blocks, self._leaf, self._may_have_nulls = blocks, leaf, may_have_nulls

    def read(self, offset: int, into: memoryview) -> None:
        size = self._leaf.field.size
        self._blocks.read_values(self._leaf, offset // size, np.frombuffer(into, f"u{size}"), self._may_have_nulls)

    def borrow(self, offset: int, size: int) -> Array:
        items = range(offset // self._leaf.field.size, (offset + size) // self._leaf.field.size)
        values = self._blocks.values_in_one_block(self._leaf, items, self._may_have_nulls)
        return super().borrow(offset, size) if values is None else np.ascontiguousarray(values).view(np.uint8)


class Presence(Derived):
    is_decoded = True

    def __init__(self, blocks: Blocks, leaf: Leaf) -> None:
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
