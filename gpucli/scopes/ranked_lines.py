"""Percentiles of each line or segment."""

import numpy as np

from gpucli.aggregates.percentiles import Percentiles
from gpucli.expr.evaluation import Columns, evaluate, fixed
from gpucli.expr.query import Query
from gpucli.expr.tree import Apply, Junction, Value, Verdict
from gpucli.gpu.recording import Rounds
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec, Sink
from gpucli.passes.items import Items, Rows, in_blocks
from gpucli.passes.line_ranks import rank_lines
from gpucli.passes.lines import EvenLines
from gpucli.passes.reduction import Level, reduce_lines
from gpucli.plan.chunks import Axis
from gpucli.plan.operation import Planner, Program
from gpucli.plan.phase import CountingPhase, LinesPhase, Pending, Portion, Work
from gpucli.plan.segments import Segments
from gpucli.scopes.narrowing import record_of_whole
from gpucli.scopes.numpy_fold import fold_chunk
from gpucli.scopes.whole_lines import LineWork, along_whole_lines
from gpucli.types.elements import Array
from gpucli.types.host_sort import order_of_keys
from gpucli.types.keys import value_of


def write_ranked_lines(
    planner: Planner, source: Source, scope: Axis | Segments, row: Percentiles, output: Output
) -> Program[int]:
    """A record for each line. Returns how many items were kept."""
    if row.summary.query.conditions or scope.has_empty_lines:
        row = row.for_empty_lines()
    spec = ArraySpec.of_records(row.fields, scope.result_shape)

    def one_line(line: Source, query: Query, target: Sink) -> Program[int]:
        kept, figures = yield from record_of_whole(planner, line, row.on(query))
        target.write(0, spec.records(figures))
        return kept

    work = LineWork(1, lambda scope, query: RankLines(scope, row.on(query)), one_line)
    return (yield from along_whole_lines(planner, source, scope, row.summary.query, work, output.open(spec)))


class RankLines(LinesPhase[int], CountingPhase):
    """It writes each line's record. Its chunks must have whole lines."""

    dry_runs_all_rounds = True

    def __init__(self, scope: Axis | Segments, row: Percentiles) -> None:
        super().__init__(scope)
        self.row, self.query, self.spec = row, row.summary.query, ArraySpec.of_records(row.fields, None)
        self.ranked = _with_dropped_last(self.query)

    def on_chunk(self, work: Work, portion: Portion[int]) -> Rounds[int]:
        gpu, row, lines, monoid = work.gpu, self.row, self.scope.lines_of(portion.chunk), self.row.summary.monoid()
        if not portion.chunk.size:
            portion.sink.write(portion.chunk.first_line, self._records(np.repeat(row.summary.identity, lines.count)))
            return 0
        ranked = yield from rank_lines(gpu, row.summary.label, work.items, lines, self.ranked, False, lines.length)
        reduction = reduce_lines(gpu, row.summary.label, Level(work.items, lines, self.query), monoid)
        states = Items.of(reduction.results, monoid.state.itemsize, lines.count)
        tallies = reduction.download_tallies(gpu)
        uncut = lines.cut(portion.chunk.size)
        order = {**uncut.inputs, "ranked": ranked.indices}
        picked = row.pick_on_gpu(gpu, states, 0, work.items, self.ranked, uncut.shape, order)
        rows = Rows(picked.span, picked.stride, row.with_picks(monoid.state), in_blocks(self._decode, self.spec.dtype))
        work.deliver(rows, lines.count, portion.sink, portion.chunk.first_line)
        yield
        return 0 if gpu.is_dry_run else tallies.read()[0].kept

    def on_numpy(self, columns: Columns, portion: Portion[int]) -> Pending[int]:
        lines, picks = self.scope.lines_of(portion.chunk), None
        kept, partials = fold_chunk(self.row.summary, columns, lines)
        if kept:
            values = lines.end_to_end(evaluate(self.ranked, columns))
            if isinstance(lines, EvenLines):
                ordered = np.sort(values.reshape(lines.count, -1)).reshape(-1)
            else:
                by_value = np.argsort(values)
                ordered = values[
                    by_value[order_of_keys(lines.spread(np.arange(lines.count, dtype=np.uint32))[by_value])]
                ]
            picks = self.row.pick_in_numpy(partials, ordered, lines.bounds[:-1])
        records = self._records(partials, picks)
        return Pending(kept, lambda _: portion.sink.write(portion.chunk.first_line, records))

    def _decode(self, picked: Array) -> Array:
        return self._records(self.row.summary.from_states(picked["record"]), picked["picks"])

    def _records(self, partials: Array, picks: Array | None = None) -> Array:
        if picks is None:
            picks = np.zeros((len(partials), len(self.row.percentiles), 2), np.uint64)
        return self.spec.records(self.row.finish(partials, picks))


def _with_dropped_last(query: Query) -> Value:
    """Its value, but for an item that it drops, one that no other sorts after."""
    if not query.conditions:
        return query.value
    element = query.value.type
    last = fixed(value_of(element.all_bits, element), element)
    return Apply("where", element, (Verdict(Junction("and", query.conditions)), query.value, last))
