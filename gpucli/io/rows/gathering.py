"""The rows of a table at some positions. In whatever order those are, the table is read once, in bounded memory."""

import bisect
import functools
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from gpucli.ground.cores import usable_cores
from gpucli.ground.errors import DamagedInput
from gpucli.io.formats.arrow_columns import ArrowTable
from gpucli.io.formats.arrow_types import within_column
from gpucli.io.formats.arrow_values import from_numbers
from gpucli.io.formats.pandas_index import without_range_index
from gpucli.io.rows.result_table import ResultTable, coalesced
from gpucli.io.source import Source
from gpucli.io.storage.base import ScratchFile
from gpucli.io.storage.block_cache import as_damage
from gpucli.io.write.sinks import ArraySpec, ScratchSink
from gpucli.types.elements import Array

_BATCH_BYTES, _WINDOW_BYTES = 32 << 20, 256 << 20
_SAMPLED_ROWS, _FEWEST_FOR_THREADS = 256, 1 << 14
_BYTES_TO_ORDER_A_ROW = 24


class RowsAt(ResultTable):
    """A struct stays whole if all of its members are among the `names`. Otherwise each is a column: `at.x`."""

    def __init__(self, table: ArrowTable, names: Sequence[str], positions: Source, is_plain: bool) -> None:
        with as_damage(table.damaged):
            self._table = table = table.for_whole_rows(names)
        self._positions = positions
        self.shape, self.is_plain = positions.shape, is_plain
        members = Counter(table.leaves[field.name].path[0] for field in table.layout.fields)
        wanted = Counter(table.leaves[name].path[0] for name in names)
        is_whole = {number: count == members[number] and not is_plain for number, count in wanted.items()}
        leaves = (table.leaves[name] for name in names)
        self._leaves = list(
            dict.fromkeys(table.outermost[leaf.path[0]] if is_whole[leaf.path[0]] else leaf for leaf in leaves)
        )
        self._columns = [table.outermost[number] for number in sorted(wanted)]
        metadata = without_range_index(table.schema)
        if metadata != table.schema.metadata and positions.length == table.length and _are_in_place(positions):
            metadata = table.schema.metadata
        self.schema = pa.schema([leaf.declared for leaf in self._leaves], metadata)

    def pieces(self, rows: range) -> Iterator[pa.Table]:
        if not rows:
            return
        positions = self._positions.at_offset(rows.start, (len(rows),))
        with as_damage(self._table.damaged):
            if _is_ascending(positions):
                for start, batch in self._batches(positions):
                    yield from self._picked(batch, start, positions)
            else:
                yield from self._in_any_order(positions)

    def _in_any_order(self, positions: Source) -> Iterator[pa.Table]:
        """The result is cut into windows. Each gets its rows in the table's order, and is then put in its own."""
        step = self._rows_in(_WINDOW_BYTES)
        parts = [range(positions.length)[at : at + step] for at in range(0, positions.length, step)]
        ascending = ScratchSink(ArraySpec(positions.layout.dtype, positions.shape))
        for part in parts:
            ascending.write(part.start, np.sort(positions.items(part.start, len(part))))
        windows = [ascending.source().at_offset(part.start, (len(part),)) for part in parts]
        for part, table in zip(parts, self._of_each(windows), strict=True):
            places = np.empty(len(part), np.int64)
            places[np.argsort(positions.items(part.start, len(part)))] = np.arange(len(part))
            yield _taken(table, places)

    def _of_each(self, windows: Sequence[Source]) -> Iterator[pa.Table]:
        """The rows at each window's positions, which ascend. Those of several wait in a temporary file."""
        if len(windows) == 1:
            (only,) = windows
            yield pa.concat_tables(each for at, batch in self._batches(only) for each in self._picked(batch, at, only))
            return
        file, start = ScratchFile(), 0
        extents: list[list[tuple[int, int]]] = [[] for _ in windows]
        for slab in coalesced((batch for _, batch in self._batches(None)), self._table.length, _WINDOW_BYTES):
            slab = slab.combine_chunks()  # Or each `take` would do so again.
            for own, window in zip(extents, windows, strict=True):
                for piece in self._picked(slab, start, window):
                    own.append((file.size, len(data := _serialised(piece))))
                    file.write(file.size, data)
            start += len(slab)
        for own in extents:
            yield pa.concat_tables(_read_back(file, *extent) for extent in own)

    def _batches(self, wanted: Source | None, size: int | None = None) -> Iterator[tuple[int, pa.Table]]:
        """Each with its first row. It may pass over rows that are not `wanted`, whose positions must ascend."""
        table, size = self._table, size or self._rows_in(_BATCH_BYTES)
        last = _position_at(wanted, wanted.length - 1) if wanted else table.length - 1
        starts = itertools.accumulate(table.group_sizes, initial=0)
        for group, (start, stop) in enumerate(itertools.pairwise(starts)):
            if start == stop or (wanted and not _among(wanted, start, stop)):
                continue
            for arrays in table.batches(self._columns, range(group, group + 1), size):
                by_number = {column.path[0]: array for column, array in zip(self._columns, arrays, strict=True)}
                columns = [within_column(leaf, by_number[leaf.path[0]]) for leaf in self._leaves]
                yield start, pa.Table.from_arrays(columns, schema=self.schema)
                start += len(arrays[0])
                if last < start < stop:
                    return
            if start != stop:
                raise DamagedInput("the file is corrupt: its columns have other lengths than its header claims")

    def _picked(self, batch: pa.Table, start: int, wanted: Source) -> Iterator[pa.Table]:
        """Those of the batch's rows, which are numbered from `start`. A position may repeat any number of times."""
        among, step = _among(wanted, start, start + len(batch)), self._rows_in(_WINDOW_BYTES)
        for at in among[::step]:
            places = wanted.items(at, min(step, among.stop - at)) - start
            is_all = len(places) == len(batch) and np.diff(places).all()
            yield batch if is_all else _taken(batch, places)

    def _rows_in(self, size: int) -> int:
        return max(1, size // (self._row_size + _BYTES_TO_ORDER_A_ROW))

    @functools.cached_property
    def _row_size(self) -> int:
        """In memory, as far as the first rows tell."""
        _, sample = next(self._batches(None, _SAMPLED_ROWS))
        return int(sample.nbytes) // max(1, len(sample))


def _is_ascending(positions: Source) -> bool:
    previous = 0
    for _, items in positions.blocks():
        if items[0] < previous or (items[1:] < items[:-1]).any():
            return False
        previous = items[-1]
    return True


def _are_in_place(positions: Source) -> bool:
    return all((items == np.arange(start, start + len(items))).all() for start, items in positions.blocks())


def _position_at(positions: Source, at: int) -> int:
    return int(positions.items(at, 1)[0])


def _among(ascending: Source, start: int, stop: int) -> range:
    """Which of these positions lie from `start` to before `stop`."""
    key: Callable[[int], int] = functools.partial(_position_at, ascending)
    return range(*(bisect.bisect_left(range(ascending.length), end, key=key) for end in (start, stop)))


def _taken(table: pa.Table, places: Array) -> pa.Table:
    """pyarrow would take from one column after another, on one thread."""
    take = operator.methodcaller("take", from_numbers(places, pa.int64()))
    with ThreadPoolExecutor(usable_cores()) as pool:
        columns = (pool.map if len(places) >= _FEWEST_FOR_THREADS else map)(take, table.columns)
        return pa.Table.from_arrays(list(columns), schema=table.schema)


def _read_back(file: ScratchFile, offset: int, size: int) -> pa.Table:
    data = pa.allocate_buffer(size)
    file.read(offset, memoryview(data).cast("B"))
    return pa.ipc.open_stream(data).read_all()


def _serialised(table: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return memoryview(sink.getvalue()).cast("B")
