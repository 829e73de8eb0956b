"""Phases that give each chunk the values of aggregates as further columns, and then let another phase have it."""

import functools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Payload, Query
from gpucli.expr.tree import FIRST_HANDED_BACK, Aggregated, Load, Value, cast
from gpucli.gpu.recording import Recording, Rounds
from gpucli.io.write.sinks import RoundSink, Sink
from gpucli.nesting.folds import Fold
from gpucli.passes.compaction import gather
from gpucli.passes.items import Items, Rows
from gpucli.passes.spreading import along_lines
from gpucli.plan.chunks import Axis, Chunk
from gpucli.plan.phase import ChunkPhase, Delivery, LinesPhase, Pending, Phase, Portion, State, StatelessPhase, Work
from gpucli.plan.segments import Segments
from gpucli.types.elements import Array, DType, ElementType, real_type
from gpucli.types.layout import Layout, parse_type


class Handed(NamedTuple):
    """An aggregate, and the column in which items get it."""

    node: Aggregated
    column: int

    @property
    def element(self) -> ElementType:
        """The column's. A narrow float travels as f32, which NumPy has."""
        return real_type(self.node.type) if self.node.type.is_float else self.node.type

    @property
    def value(self) -> Value:
        return cast(Load(self.column, parse_type(self.element.name)), self.node.type)

    def on_host(self, values: Array) -> Array:
        return values.astype(self.element.dtype, copy=False)

    def buffer(self, gpu: Recording, count: int) -> Items:
        return Items.of(gpu.buffer(count * self.element.gpu_size), self.element.gpu_size, count)

    def fill(self, gpu: Recording, buffer: Items, first: int, values: Array) -> None:
        bits = self.on_host(values).view(f"<u{self.element.size}").astype(f"<u{buffer.stride}", copy=False)
        gpu.fill(buffer.span.after(first * buffer.stride), bits.tobytes())


class WithColumns(ChunkPhase[State]):
    """In all else it is the inner phase."""

    ignores_chunk_ends = splittable = False

    def __init__(self, inner: Phase[State], own_columns: frozenset[int]) -> None:
        """`own_columns` are those that it reads to make the others."""
        self.inner, self._own_columns = inner, own_columns
        self.wants_large_chunks, self.holds_results = inner.wants_large_chunks, inner.holds_results
        self.appended_size = inner.appended_size
        self.numpy_scratch = inner.numpy_scratch + 8 * len(inner.columns)

    @abstractmethod
    def added_on_gpu(self, work: Work, chunk: Chunk) -> Rounds[Items]:
        """The items with the further columns. It is also called in a dry run, and must record all that it can."""

    @abstractmethod
    def added_on_numpy(self, columns: Columns, chunk: Chunk) -> Columns: ...

    @functools.cached_property
    def columns(self) -> frozenset[int]:
        return frozenset(number for number in self.inner.columns | self._own_columns if number < FIRST_HANDED_BACK)

    def on_chunk(self, work: Work, portion: Portion[State]) -> Rounds[State]:
        items = yield from self.added_on_gpu(work, portion.chunk)
        (state,) = yield from self.inner.on_gpu(work._replace(items=items), [portion])
        return state

    def dry_run(self, work: Work, portion: Portion[State]) -> None:
        rounds = self.added_on_gpu(work, portion.chunk)
        try:
            while True:
                next(rounds)
        except StopIteration as stop:
            self.inner.dry_run(work._replace(items=stop.value), portion)

    def on_numpy(self, columns: Columns, portion: Portion[State]) -> State | Pending[State]:
        return self.inner.on_numpy(self.added_on_numpy(columns, portion.chunk), portion)

    def chunks(self, start: int, stop: int, limit: int) -> Iterator[Chunk]:
        return self.inner.chunks(start, stop, limit)

    def start(self) -> State:
        return self.inner.start()

    def merge(self, earlier: State, later: State) -> State:
        return self.inner.merge(earlier, later)

    def settle(self, state: State, chunk: Chunk, sink: Sink) -> State:
        return self.inner.settle(state, chunk, sink)

    def has_given_up(self, state: State) -> bool:
        return self.inner.has_given_up(state)


class Step(NamedTuple):
    """One fold of a chunk's lines."""

    fold: Fold
    phase: LinesPhase[Any]
    dtype: DType  # Of its results.
    handed: Sequence[Handed]
    sink: Sink | None  # If its results are to be kept.


class WithFoldedLines(WithColumns[State]):
    """Its chunks must have whole lines. It folds those itself, so the input is read just once at any depth."""

    def __init__(self, inner: Phase[State], scope: Axis | Segments, steps: Sequence[Step], is_large: bool) -> None:
        super().__init__(inner, frozenset[int]().union(*(step.phase.columns for step in steps)))
        self._scope, self._steps = scope, steps
        self.wants_large_chunks |= is_large

    def chunks(self, start: int, stop: int, limit: int) -> Iterator[Chunk]:
        return self._scope.chunks(limit)

    def largest_chunk(self, limit: int) -> Chunk | None:
        return self._scope.largest_chunk(limit)

    def on_chunk(self, work: Work, portion: Portion[State]) -> Rounds[State]:
        if portion.chunk.size or isinstance(self.inner, LinesPhase):
            return (yield from super().on_chunk(work, portion))
        yield from self.added_on_gpu(work, portion.chunk)  # These are empty segments, and a flat phase takes no such.
        return self.start()

    def added_on_gpu(self, work: Work, chunk: Chunk) -> Rounds[Items]:
        gpu, lines = work.gpu, self._scope.lines_of(chunk)
        for step in self._steps:
            columns = dict(work.items.columns)
            for handed, values in zip(
                step.handed, (yield from self._folded(work, step, chunk, lines.count)), strict=True
            ):
                columns[handed.column] = along_lines(gpu, step.fold.label, values, lines)
            work = work._replace(items=work.items._replace(columns=columns))
        return work.items

    def _folded(self, work: Work, step: Step, chunk: Chunk, count: int) -> Rounds[list[Items]]:
        """The values of each that it hands back. Only those that a kernel cannot finish go by way of the host."""
        gpu, portion = work.gpu, Portion(chunk, RoundSink(step.dtype), step.phase.start())
        if gpu.is_dry_run:
            step.phase.dry_run(work._replace(deliveries=[]), portion)
            return [handed.buffer(gpu, count) for handed in step.handed]
        deliveries: list[Delivery] = []
        (state,) = yield from step.phase.on_gpu(work._replace(deliveries=deliveries), [portion])
        if len(deliveries) == 1 and deliveries[0].rows.decode is np.asarray:
            rows = deliveries[0].rows
            if step.sink:
                work.deliver(rows, count, step.sink, chunk.first_line)
            return [_field_of(gpu, step, rows, count, handed) for handed in step.handed]
        work.deliveries.extend(deliveries)
        yield
        results, buffers = self._results(step, state, portion, count), [each.buffer(gpu, count) for each in step.handed]
        for handed, buffer in zip(step.handed, buffers, strict=True):
            handed.fill(gpu, buffer, 0, step.fold.values(handed.node, results))
        return buffers

    def added_on_numpy(self, columns: Columns, chunk: Chunk) -> Columns:
        lines, arrays = self._scope.lines_of(chunk), dict(columns.arrays)
        columns = columns._replace(arrays=arrays)
        for step in self._steps:
            portion = Portion(chunk, RoundSink(step.dtype), step.phase.start())
            if isinstance(state := step.phase.on_numpy(columns, portion), Pending):
                state.write(portion.before)
                state = state.state
            results = self._results(step, state, portion, lines.count)
            for handed in step.handed:
                arrays[handed.column] = lines.repeated(handed.on_host(step.fold.values(handed.node, results)))
        return columns

    def _results(self, step: Step, state: Any, portion: Portion[Any], count: int) -> Array:
        chunk, sink = portion.chunk, portion.sink
        assert isinstance(sink, RoundSink)
        step.phase.settle(state, chunk, sink)
        results = sink.items(range(chunk.first_line, chunk.first_line + count))
        if step.sink:
            step.sink.write(chunk.first_line, results)
        return results


def _field_of(gpu: Recording, step: Step, rows: Rows, count: int, handed: Handed) -> Items:
    results = Items.of(rows.span, rows.stride, count)
    if not rows.dtype.names:
        return results
    return gather(
        gpu, step.fold.label, results, Payload.of(Layout.of(rows.dtype).field(step.fold.field_name(handed.node))), None
    )


class NoWork(StatelessPhase):
    """The inner phase of a command that has only figures to give."""

    query = Query()

    def on_chunk(self, work: Work, portion: Portion[None]) -> Rounds[None]:
        yield from ()

    def on_numpy(self, columns: Columns, portion: Portion[None]) -> None:
        return None
