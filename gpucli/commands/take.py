"""take: the items, or the slices along an axis, at some indices.

The output is made a window at a time. Each window's indices go to the GPU, and the part of the input that they reach
is swept past them. An input that fits stays there for all the windows. NumPy has a shortcut for such an input.
"""

import functools
import math
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpucli.aggregates.extremes import Extremes
from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Payload, Query
from gpucli.expr.schema import ROWS
from gpucli.expr.selection import Selection
from gpucli.expr.tree import INPUT, POSITIONS, Load, cast
from gpucli.gpu.recording import Rounds
from gpucli.ground.arithmetic import contiguous_box
from gpucli.ground.errors import BadInput
from gpucli.io.source import Source
from gpucli.io.storage.base import InMemory
from gpucli.io.storage.strided import COST_OF_A_READ
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec, Sink
from gpucli.passes.compaction import Picking, gather_into, payload_rows
from gpucli.passes.items import Items, whole_words
from gpucli.phases.held_take import take_from_memory
from gpucli.plan.chunks import Axis, flat_chunk
from gpucli.plan.fetching import Fetch, fetched
from gpucli.plan.operation import Operation, Planner, Program
from gpucli.plan.phase import ChunkPhase, Pending, Portion, Work
from gpucli.plan.sweep import Sweep
from gpucli.plan.uploads import Uploads
from gpucli.scopes.whole import FoldArrays
from gpucli.types.elements import I64, Array
from gpucli.types.layout import Layout
from gpucli.types.results import Answer

_FEW_INDICES = 1 << 16  # So many are read on the host, to see whether most of the input can be skipped.
_HELD_FOR_ONE_TAKEN = 32  # The most items. Taking a few from a large input should not cost all that memory.


@dataclass(frozen=True)
class Take(Operation):
    """As np.take. Indices may repeat, and negative ones count from the end. One out of range is an error."""

    selection: Selection
    indices: Source
    axes: tuple[int, ...] = ()  # At most one.
    answer_type = Answer
    writes_array = writes_items = True
    can_spread = leaves_out_nulls = False

    @property
    def reads_every_item(self) -> bool:
        reads_few = self.indices.length <= _FEW_INDICES and not any(self.axes)
        return not reads_few or "index" in self.selection.names or self.selection.has_aggregates

    def run(self, planner: Planner, source: Source, output: Output) -> Program[Answer]:
        layout = self.indices.layout
        if layout.is_record or layout.fields[0].element.kind not in ("signed", "unsigned"):
            advice = "'gpucli compact --mask' applies a mask" if layout.name == "bool" else "indices must be integers"
            raise BadInput(f"the --at file holds {layout.name}; {advice}")
        axis = Axis.of(source.shape, *self.axes) if self.axes else Axis.of((source.length,), 0)
        if source.schema.wants_positions:
            source = dict(source.further)[ROWS]
            payload = Payload(0, source.layout)
        else:
            payload = self.selection.payload(source.schema)
        sink = output.open(ArraySpec.of(payload.item_layout, axis.shape_with(*self.indices.shape)))
        yield from take_into(planner, source, axis, payload, self.indices, sink)
        return Answer(source.length)


def take_into(
    planner: Planner, source: Source, axis: Axis, payload: Payload, indices: Source, sink: Sink
) -> Program[None]:
    """The sink is written in order."""
    shape, source = (axis.outer, indices.length, axis.inner), source.with_random_access()
    if indices.length <= _FEW_INDICES or not math.prod(shape):
        _check_range(indices, range(indices.length), axis.length)
    if not math.prod(shape):
        return
    if indices.length <= _FEW_INDICES and POSITIONS not in Query(payload=payload).columns:
        source, axis, indices = _only_slices_taken(source, axis, indices)
    is_worth_holding = source.length <= _HELD_FOR_ONE_TAKEN * math.prod(shape)
    if is_worth_holding and source.length * payload.layout.dtype.itemsize <= planner.host_memory:
        indices_at = functools.partial(_checked, indices, length=axis.length)
        yield from take_from_memory(source, axis, payload, indices.length, indices_at, sink)
    else:
        yield from _take_by_windows(planner, source, axis, payload, indices, sink)


def _take_by_windows(
    planner: Planner, source: Source, axis: Axis, payload: Payload, indices: Source, sink: Sink
) -> Program[None]:
    shape = axis.outer, indices.length, axis.inner
    sweep = Sweep(_TakeWindow(payload), source, sink, uploads=Uploads())
    stays = sweep.fits_in(planner.gpu_memory // 2)
    size = max(8, whole_words(payload.size))
    most = min(planner.gpu_memory // 4 // (size + 16), planner.largest_buffer // size)
    if stays:  # Otherwise each window reads the input anew, so they must be as few as can be.
        most = min(most, planner.chunk_limit(Sweep(Fetch(indices), indices)))
    start, current = 0, None
    while start < math.prod(shape):
        outer, row, column = map(int, np.unravel_index(start, shape))
        box = contiguous_box(shape, start, max(1, most))
        if current is None or current.positions != range(row, row + box[1]):
            del current  # So that the next can have its memory.
            current = yield from _fetch_indices(indices, range(row, row + box[1]), axis.length)
        origin = outer * axis.length * axis.inner + column
        sweep = sweep._replace(given=_Window(start, box, origin, axis, current.indices).as_given(payload))
        first = origin + current.lowest * axis.inner
        end = origin + ((box[0] - 1) * axis.length + current.highest) * axis.inner + box[2]
        if stays:  # Each window must cut the same chunks, to find them there.
            if not start:
                grid = list(sweep.chunks(planner.chunk_limit(sweep)))
            reached = [chunk for chunk in grid if chunk.start < end and first < chunk.start + chunk.size]
            yield from sweep._replace(fixed_chunks=reached).state()
        else:
            yield from sweep._replace(part=range(first, end)).state()
        sweep, start = sweep._replace(given=None), start + math.prod(box)


class _FetchedIndices(NamedTuple):
    """Some of the indices, where the work is done, and the slices between which they lie."""

    positions: range
    indices: Items | Array  # As i64. Negative ones count from the end.
    lowest: int
    highest: int


def _fetch_indices(indices: Source, positions: range, length: int) -> Program[_FetchedIndices]:
    part, uploads = indices.at_offset(positions.start, (len(positions),)), Uploads()
    index = Load(INPUT, part.layout.fields[0])
    checking = FoldArrays(Extremes("take.range", Query((index,))))
    low, high = map(int, (yield from checking.figures(part, uploads, [flat_chunk(0, part.length)])).values)
    if low < -length or high >= length:
        _check_range(indices, positions, length)
    on_device = yield from fetched(part, None if part.layout.name == "i64" else cast(index, I64), uploads)
    if low < 0 <= high:
        return _FetchedIndices(positions, on_device, 0, length - 1)
    return _FetchedIndices(positions, on_device, low % length, high % length)


def _check_range(indices: Source, positions: range, length: int) -> None:
    for start in range(0, len(positions), _FEW_INDICES):
        _checked(indices, positions[start : start + _FEW_INDICES], length)


def _checked(indices: Source, positions: range, length: int) -> Array:
    items = indices.items(positions.start, len(positions))
    if int(items.min()) < -length or int(items.max()) >= length:
        wrong = np.argmax((items < -length) | (items >= length))
        raise BadInput(
            f"--at: the index {items[wrong]}, at position {positions[wrong]}, is out of range for a length of {length}"
        )
    return items.astype(np.intp, copy=False)


def _only_slices_taken(source: Source, axis: Axis, indices: Source) -> tuple[Source, Axis, Source]:
    """The same task on just the slices that are wanted, if it is quicker to read those one by one."""
    wanted, renumbered = np.unique(indices.items(0, indices.length).astype(np.int64) % axis.length, return_inverse=True)
    if axis.outer * len(wanted) * (axis.inner * source.layout.stride + COST_OF_A_READ) >= source.nbytes:
        return source, axis, indices
    slices = [outer * axis.length + each for outer in range(axis.outer) for each in wanted.tolist()]
    return (
        source.picked([range(each * axis.inner, (each + 1) * axis.inner) for each in slices]),
        Axis.of((axis.outer, len(wanted), axis.inner), 1),
        Source(InMemory(renumbered.astype("<i8").tobytes()), 0, Layout.of(np.dtype("<i8")), indices.shape),
    )


class _Window(NamedTuple):
    """A box of the output, which is seen as (outer, indices, inner)."""

    start: int
    box: tuple[int, ...]
    origin: int  # The position in the input that its first item would have with index 0.
    axis: Axis  # Of the input.
    indices: Any  # One for each of its rows.

    def as_given(self, payload: Payload) -> "_Window | _HostWindow":
        """In the form for wherever its indices are."""
        start, box, origin, axis, indices = self
        if isinstance(indices, Items):
            return self
        slices = np.arange(box[0])[:, None] * axis.length + indices % axis.length
        positions = (slices[:, :, None] * axis.inner + (origin + np.arange(box[2]))).reshape(-1)
        return _HostWindow(start, positions, np.zeros(len(positions), payload.layout.dtype))


class _HostWindow(NamedTuple):
    """The same for NumPy. Threads fill in different items of it."""

    start: int
    positions: Array  # In the input, of each item.
    items: Array


class _TakeWindow(ChunkPhase[Items | None]):
    """It is given a window. Each chunk fills in the items that it has, and the last writes them all.

    The window's indices must be in range, and the sweep must cover all that they reach. On a GPU, its state is the
    window so far.
    """

    splittable = False
    wants_large_chunks = True
    numpy_scratch = 24

    def __init__(self, payload: Payload) -> None:
        self.query, self.payload = Query(payload=payload), payload

    def start(self) -> None:
        return None

    def on_chunk(self, work: Work, portion: Portion[Items | None]) -> Rounds[Items | None]:
        gpu, chunk, (start, box, origin, axis, indices) = work.gpu, portion.chunk, portion.given
        count, size = math.prod(box), whole_words(self.payload.size)
        output = portion.before or Items.of(gpu.buffer(count * size), size, count)
        taking = struct.pack("<3Q3I4x", (origin - chunk.start) % 2**64, axis.length, axis.inner, *box[1:], chunk.size)
        picking = Picking("taken", {"taking": taking, "indices": indices.span}, 8 // box[2])
        gather_into(gpu, "take", work.items, self.payload, picking, output)
        if portion.is_last:
            work.deliver(payload_rows(output, self.payload), count, portion.sink, start)
        yield
        return None if portion.is_last else output

    def on_numpy(self, columns: Columns, portion: Portion[Items | None]) -> Pending[Items | None] | None:
        chunk, (start, positions, items) = portion.chunk, portion.given
        here = np.flatnonzero((chunk.start <= positions) & (positions < chunk.start + chunk.size))
        items[here] = self.payload.values(columns).take(positions.take(here) - chunk.start)
        return Pending(None, lambda _: portion.sink.write(start, items)) if portion.is_last else None

    def merge(self, earlier: Items | None, later: Items | None) -> Items | None:
        return later
