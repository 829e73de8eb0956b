"""Work that needs each line whole, such as sorting it, on lines of any length."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from gpucli.expr.query import Query
from gpucli.expr.tree import FIRST_FURTHER, POSITION, POSITIONS, Value, with_values_replaced
from gpucli.io.source import Source
from gpucli.io.views import counting, permuted
from gpucli.io.write.sinks import ArraySpec, ScratchSink, ShiftedSink, Sink
from gpucli.plan.chunks import Axis
from gpucli.plan.operation import Planner, Program
from gpucli.plan.phase import LinesPhase
from gpucli.plan.segments import Segments
from gpucli.plan.sweep import Sweep
from gpucli.scopes.lines import with_axes_last


class LineWork(NamedTuple):
    """Both functions are told the query to work on, and count the items that it keeps."""

    width: int  # Results for each line.
    phase: Callable[[Axis | Segments, Query], LinesPhase[int]]  # For chunks of whole lines.
    one_line: Callable[[Source, Query, Sink], Program[int]]  # For a line that is longer than a chunk.


def along_whole_lines(
    planner: Planner, source: Source, scope: Axis | Segments, query: Query, work: LineWork, sink: Sink
) -> Program[int]:
    """The sink gets an array of (outer, width, inner), in order. Returns how many items were kept.

    Lines that lie side by side, and are too many for a chunk, are transposed through temporary files.
    """
    if isinstance(scope, Segments) or (scope.runs == 1 and scope.inner == 1):
        return (yield from _end_to_end(planner, source, scope, query, work, sink))
    if scope.runs == 1:
        sweep = Sweep(work.phase(scope, query), source, sink)
        if scope.length * scope.inner <= _limit(planner, sweep, scope.length * scope.inner):
            return (yield from sweep.state())
    source, query = with_positions_stored(source, query)
    if work.width == 1:
        return (yield from _end_to_end(planner, *with_axes_last(source, scope), query, work, sink))
    by_line = ScratchSink(ArraySpec(sink.spec.dtype, (scope.outer, scope.inner, work.width)))
    kept = yield from _end_to_end(planner, *with_axes_last(source, scope), query, work, by_line)
    for start, items in permuted(by_line.source(), (0, 2, 1)).blocks():
        sink.write(start, items)
    return kept


def _end_to_end(
    planner: Planner, source: Source, scope: Axis | Segments, query: Query, work: LineWork, sink: Sink
) -> Program[int]:
    sweep, kept = Sweep(work.phase(scope, query), source, sink), 0
    limit = _limit(planner, sweep, source.length // max(1, math.prod(scope.result_shape)))
    for long_line, group in itertools.groupby(
        scope.chunks(limit), lambda each: None if each.has_whole_lines else each.first_line
    ):
        chunks = list(group)
        if long_line is None:
            kept += yield from sweep._replace(fixed_chunks=chunks).state()
        else:
            line = source.part(chunks[0].start, (sum(chunk.size for chunk in chunks),))
            kept += yield from work.one_line(line, query, ShiftedSink(sink, long_line * work.width))
    return kept


def _limit(planner: Planner, sweep: Sweep[int], wanted: int) -> int:
    """Its chunks are large only where it takes that for them to hold so many items."""
    sweep.phase.wants_large_chunks = wanted > planner.chunk_limit(sweep)
    return planner.chunk_limit(sweep)


def with_positions_stored(source: Source, query: Query) -> tuple[Source, Query]:
    """As one more column, so that they move with their items."""
    if POSITIONS not in query.columns:
        return source, query
    stored: dict[Value, Value] = {POSITION: POSITION._replace(column=FIRST_FURTHER + len(source.further))}
    positions = counting(source.length).at_offset(source.first_position, source.shape)
    values = tuple(with_values_replaced(value, stored.get) for value in query.values)
    conditions = tuple(with_values_replaced(condition, stored.get) for condition in query.conditions)
    return source.with_further("", positions), Query(values, conditions)
