"""Folds an aggregate over each line along some axes, or over each segment."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from gpucli.aggregates.base import Aggregate, Total
from gpucli.expr.evaluation import Columns
from gpucli.gpu.recording import Rounds
from gpucli.io.slicing import Locator, View
from gpucli.io.source import Source
from gpucli.io.views import permuted
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import Sink
from gpucli.passes.monoid import NO_CARRY, Monoid
from gpucli.passes.reduction import Level, reduce_lines
from gpucli.plan.chunks import Axis, Chunk
from gpucli.plan.operation import Operation, Planner, Program
from gpucli.plan.phase import LinesPhase, Pending, Portion, Work
from gpucli.plan.segments import Segments
from gpucli.plan.sweep import Sweep
from gpucli.scopes.numpy_fold import fold_chunk
from gpucli.types.elements import Array

T = TypeVar("T")


def scope_of(operation: Operation, source: Source) -> Axis | Segments:
    """For an operation that `has_lines`."""
    return Segments.of(source, operation.offsets) if operation.offsets else Axis.of(source.shape, *operation.axes)


def with_axes_last(source: Source, axis: Axis) -> tuple[Source, Axis]:
    """The same lines in the same order, each in one piece. It may take a temporary copy."""
    others = [number for number in range(len(source.shape)) if number not in axis.numbers]
    moved = permuted(source, [*others, *axis.numbers])
    return moved, Axis.of(moved.shape, *range(len(others), len(source.shape)))


def write_lines(
    planner: Planner, source: Source, scope: Axis | Segments, aggregate: Aggregate, output: Output
) -> Program[int]:
    """The results of each line. Returns how many items were kept."""
    phase = folding_phase(source, scope, aggregate)
    sweep = Sweep(phase, source, output.open(phase.aggregate.spec(scope.result_shape)))
    if isinstance(scope, Axis) and scope.runs > 1:
        sweep = sweep._replace(source=source._replace(first_position=0))
        if scope.runs > 2 or scope.grain > planner.chunk_limit(sweep):
            moved, last_axes = with_axes_last(source, scope)
            phase = FoldLines(last_axes, _for_scope(aggregate, scope), source.locator_along(scope.numbers))
            sweep = sweep._replace(phase=phase, source=moved)
    return (yield from sweep.state()).kept


def folding_phase(source: Source, scope: Axis | Segments, aggregate: Aggregate) -> "FoldLines":
    """With two runs of axes, its sweep must count positions from 0."""
    aggregate = _for_scope(aggregate, scope)
    if isinstance(scope, Segments):
        return FoldLines(scope, aggregate, source.locator)
    if scope.runs > 1:
        return FoldLines(scope, aggregate.with_own_positions(), _within_axes(source, scope))
    return FoldLines(scope, aggregate, source.locator_along(scope.numbers))


def _for_scope(aggregate: Aggregate, scope: Axis | Segments) -> Aggregate:
    return aggregate.for_empty_lines() if aggregate.query.conditions or scope.has_empty_lines else aggregate


def _within_axes(source: Source, axis: Axis) -> Locator:
    """From a flat position in the source, to the file's within those axes."""
    within = (source.view or View.whole(source.shape)).locator(axis.numbers)
    by_axis = dict(zip(axis.numbers, within.steps, strict=True))
    return Locator(within.first, source.shape, tuple(by_axis.get(number, 0) for number in range(len(source.shape))))


class Subtotal(NamedTuple):
    kept: int = 0
    total: Total | None = None  # Of the lines that go on in the next chunk, without the initial value.

    def joined(self, later: "Subtotal", aggregate: Aggregate) -> "Subtotal":
        total = aggregate.add(self.total, later.total) if self.total and later.total else later.total or self.total
        return Subtotal(self.kept + later.kept, total)


def accurately(aggregate: Aggregate, before: Total | None, attempt: Callable[[Monoid], Rounds[T | None]]) -> Rounds[T]:
    """Tries the faster monoid, unless what came before rules it out. `attempt` gives None if it tallied tiny items."""
    outcome = None
    if not aggregate.needs_exactness(aggregate.after_initial(before)):
        outcome = yield from attempt(aggregate.monoid())
    if outcome is None:
        outcome = yield from attempt(aggregate.monoid(exactly=True))
    assert outcome is not None
    return outcome


class FoldLines(LinesPhase[Subtotal]):
    """Whole lines go from the GPU straight to the sink. Only parts of lines come to the host, to be merged."""

    def __init__(self, scope: Axis | Segments, aggregate: Aggregate, locator: Locator) -> None:
        super().__init__(scope)
        self.aggregate, self.query, self.locator = aggregate, aggregate.query, locator
        self.ignores_chunk_ends = not aggregate.rounds

    def start(self) -> Subtotal:
        return Subtotal()

    def on_chunk(self, work: Work, portion: Portion[Subtotal]) -> Rounds[Subtotal]:
        gpu, chunk, aggregate, lines = work.gpu, portion.chunk, self.aggregate, self.scope.lines_of(portion.chunk)
        if not chunk.size:
            return Subtotal(0, Total(np.repeat(aggregate.identity, lines.count)))
        bottom = Level(work.items, lines, aggregate.gpu_query)
        is_final = chunk.has_whole_lines
        shift = self._shift(chunk)
        carry = aggregate.carry(portion.before.total) if is_final or aggregate.is_serial else NO_CARRY

        def attempt(monoid: Monoid) -> Rounds[Subtotal | None]:
            reduction = reduce_lines(gpu, aggregate.label, bottom, monoid, carry, finish=is_final)
            tallies, states = reduction.download_tallies(gpu), None if is_final else gpu.download(reduction.results)
            yield
            (tally,) = tallies.read()
            if tally.tiny:
                return None
            if states:
                partials = aggregate.from_states(np.frombuffer(states.data, monoid.state))
                return Subtotal(tally.kept, Total(aggregate.located(partials, shift)))
            rows = aggregate.rows(reduction.results, lambda positions: self.locator(shift(positions)))
            work.deliver(rows, lines.count, portion.sink, chunk.first_line)
            return Subtotal(tally.kept)

        return (yield from accurately(aggregate, None, attempt))

    def on_numpy(self, columns: Columns, portion: Portion[Subtotal]) -> Subtotal | Pending[Subtotal]:
        chunk = portion.chunk
        kept, partials = fold_chunk(self.aggregate, columns, self.scope.lines_of(chunk))
        total = Total(self.aggregate.located(partials, self._shift(chunk)))
        if not chunk.has_whole_lines:
            return Subtotal(kept, total)
        results = self._results(total)
        return Pending(Subtotal(kept), lambda _: portion.sink.write(chunk.first_line, results))

    def merge(self, earlier: Subtotal, later: Subtotal) -> Subtotal:
        return earlier.joined(later, self.aggregate)

    def settle(self, state: Subtotal, chunk: Chunk, sink: Sink) -> Subtotal:
        if state.total is None or not chunk.ends_lines:
            return state
        sink.write(chunk.first_line, self._results(state.total))
        return Subtotal(state.kept)

    def _results(self, total: Total) -> Array:
        return self.aggregate.results(self.aggregate.located(self.aggregate.after_initial(total), self.locator))

    def _shift(self, chunk: Chunk) -> Locator:
        return Locator(0 if self.aggregate.has_own_positions else self.scope.first_position(chunk))
