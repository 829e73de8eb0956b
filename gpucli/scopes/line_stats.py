"""`stats --axis`: a record of figures for each line."""

from collections.abc import Sequence

import numpy as np

from gpucli.aggregates.percentiles import Percentile
from gpucli.aggregates.summary import Summary
from gpucli.expr.evaluation import Columns, evaluate
from gpucli.expr.query import Query
from gpucli.expr.tree import Value
from gpucli.gpu.recording import Inputs, Rounds
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec, Sink
from gpucli.passes.items import Items, Rows, in_blocks
from gpucli.passes.line_ranks import rank_lines
from gpucli.passes.reduction import Level, reduce_lines
from gpucli.phases.filling import fill
from gpucli.plan.chunks import Axis, Chunk
from gpucli.plan.operation import Planner, Program
from gpucli.plan.phase import AxisPhase, Pending, Segment, StatelessPhase, Work, writing_at
from gpucli.plan.sweep import Sweep
from gpucli.scopes.flat_stats import FlatStats
from gpucli.scopes.whole_lines import LineWork, along_whole_lines
from gpucli.types.elements import F64, Array


def write_line_stats(
    planner: Planner, source: Source, axis: Axis, query: Query, percentiles: Sequence[Percentile], output: Output
) -> Program[None]:
    """The query must keep every item. A line with no finite item has NaN, or NaT, for the figures that need one."""
    element = query.value.type
    # An empty line has NaN for its range, which an integer cannot hold.
    summary = _LineSummary(element if axis.length or element.has_nan else F64, percentiles)
    sink = output.open(ArraySpec.of_records(summary.dtype, axis.reduced_shape, summary.item_fields))

    def one_line(line: Source, value: Value, target: Sink) -> Program[None]:
        figures = yield from FlatStats(Query((value,)), percentiles).record(planner, line)
        target.write(0, np.array([figures], summary.dtype))

    if not source.length:
        nothing = np.zeros(1, summary.state)
        fill(sink, summary.records(nothing, np.zeros((1, len(percentiles), 2), np.uint64)))
    elif percentiles:
        work = LineWork(1, lambda axis, value: _RankLines(axis, value, percentiles), one_line)
        yield from along_whole_lines(planner, source, axis, query.value, work, sink)
    else:
        yield from Sweep(_SummariseLines(axis, query, summary), source, sink).state()


class _LineSummary(Summary):
    @property
    def dtype(self) -> np.dtype[np.void]:
        return np.dtype([("count", "<i8"), *self.fields])

    def records(self, states: Array, picks: Array | None = None) -> Array:
        records = np.empty(len(states), self.dtype)
        records["count"] = self.counts(states)
        for (name, _), column in zip(self.fields, self.figures(states), strict=False):
            records[name] = column
        return records if picks is None else self.fill_percentiles(records, states, picks)

    def states_of_lines(self, lines: Array) -> Array:
        """`lines` has a row for each."""
        return self.states_of(lines.reshape(-1), np.arange(0, lines.size, lines.shape[1]))


def _lines_of(value: Value, columns: Columns, chunk: Chunk) -> Array:
    return evaluate(value, columns).reshape(chunk.shape).swapaxes(1, 2).reshape(-1, chunk.shape[1])


class _SummariseLines(AxisPhase[Array | None]):
    """It writes each line's record. Its state has a State for each line that goes on in the next chunk."""

    ignores_chunk_ends = False

    def __init__(self, axis: Axis, query: Query, summary: _LineSummary) -> None:
        super().__init__(axis)
        self.query, self.summary = query, summary

    def start(self) -> None:
        return None

    def on_chunk(self, work: Work, segment: Segment[Array | None]) -> Rounds[Array | None]:
        chunk, state = segment.chunk, self.summary.state
        bottom = Level(work.items, chunk.shape, self.query)
        states = reduce_lines(work.gpu, "stats", bottom, self.summary.monoid()).results
        if self.axis.has_whole_lines(chunk):
            rows = Rows(states, state.itemsize, state, in_blocks(self.summary.records, self.summary.dtype))
            work.deliver(rows, bottom.lines, segment.sink, self.axis.first_line(chunk))
            return None
        downloaded = work.gpu.download(states)
        yield
        return np.frombuffer(downloaded.data, state)

    def on_numpy(self, columns: Columns, segment: Segment[Array | None]) -> Array:
        return self.summary.states_of_lines(_lines_of(self.query.value, columns, segment.chunk))

    def merge(self, earlier: Array | None, later: Array | None) -> Array | None:
        if earlier is None or later is None:
            return later
        pairs = np.stack([earlier, later], axis=1).reshape(-1)
        return self.summary.merged(pairs, np.arange(0, len(pairs), 2))

    def settle(self, state: Array | None, chunk: Chunk, sink: Sink) -> Array | None:
        if state is None or not self.axis.ends_lines(chunk):
            return state
        sink.write(self.axis.first_line(chunk), self.summary.records(state))
        return None


class _RankLines(AxisPhase[None], StatelessPhase):
    """It writes each line's record, with percentiles from exact ranks. Its chunks must have whole lines."""

    dry_runs_all_rounds = True

    def __init__(self, axis: Axis, value: Value, percentiles: Sequence[Percentile]) -> None:
        super().__init__(axis)
        self.query, self.summary = Query((value,)), _LineSummary(value.type, percentiles)

    def on_chunk(self, work: Work, segment: Segment[None]) -> Rounds[None]:
        gpu, shape, summary, value = work.gpu, segment.chunk.shape, self.summary, self.query.value
        bottom = Level(work.items, shape, self.query)
        ranked = yield from rank_lines(gpu, "stats", work.items, shape, value, False, shape[1])
        states = Items.of(
            reduce_lines(gpu, "stats", bottom, summary.monoid()).results, summary.state.itemsize, bottom.lines
        )
        order: Inputs = {"ranked": ranked.indices, "length": shape[1]}
        picked = summary.pick_ranks(gpu, states, 0, work.items, value, "lines", order)
        rows = Rows(
            picked.span, picked.stride, summary.with_picks(summary.state), in_blocks(self._decode, summary.dtype)
        )
        work.deliver(rows, bottom.lines, segment.sink, self.axis.first_line(segment.chunk))

    def on_numpy(self, columns: Columns, segment: Segment[None]) -> Pending[None]:
        lines = np.sort(_lines_of(self.query.value, columns, segment.chunk))
        states = self.summary.states_of_lines(lines)
        picks = self.summary.picks_in_numpy(states, lines.reshape(-1), np.arange(0, lines.size, lines.shape[1]))
        return writing_at(self.axis.first_line(segment.chunk), self.summary.records(states, picks), segment.sink)

    def _decode(self, picked: Array) -> Array:
        return self.summary.records(picked["record"], picked["picks"])
