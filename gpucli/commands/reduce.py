"""reduce: one value from an array, or from each line along an axis, or from each group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from gpucli.aggregates.accumulation import Accumulation, Subtotal, Terms
from gpucli.aggregates.operators import Total
from gpucli.expr.evaluation import Columns, evaluate
from gpucli.expr.schema import Schema
from gpucli.gpu.recording import Rounds
from gpucli.ground.errors import BadInput
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec, Sink
from gpucli.passes.monoid import NO_CARRY, Monoid
from gpucli.passes.reduction import Level, reduce_lines, reduce_segments
from gpucli.phases.filling import fill
from gpucli.plan.chunks import Axis, Chunk
from gpucli.plan.operation import Planner, Program, once_for_each_schema
from gpucli.plan.phase import AxisPhase, Phase, Segment, Work, places_of
from gpucli.plan.sweep import Sweep
from gpucli.types.results import GroupedAnswer, Item, Role


@dataclass(slots=True)
class ReduceAnswer(GroupedAnswer):
    value: Annotated[Item | None, Role.TOTAL] = None


class Reduce(Accumulation):
    """A line with no items has no min or max: for an empty axis that is an error, unless there is an `initial`."""

    answer_type = ReduceAnswer
    can_batch = True

    def run(self, planner: Planner, source: Source, output: Output) -> Program[ReduceAnswer]:
        terms = self._terms(source.schema)
        if self.selection.by is not None:
            from gpucli.scopes.groups.folds import TotalFold
            from gpucli.scopes.groups.totals import write_groups

            fold = TotalFold("reduce", self.selection.key(source.schema), terms)
            kept, groups = yield from write_groups(planner, source.in_any_order, fold, output)
            return ReduceAnswer(kept, groups=groups)
        if self.axis is None:
            subtotal = yield from Sweep(self._flat_phase(source.schema), source.in_any_order).state()
            return ReduceAnswer(subtotal.kept, self._final_value(terms, subtotal))
        axis = Axis.of(source.shape, self.axis)
        sink = output.open(ArraySpec.of(terms.written, axis.reduced_shape))
        if not axis.length and all(axis.reduced_shape):
            if self._final_value(terms, Subtotal()) is None:
                raise BadInput(f"axis {self.axis} is empty, so it has no {self.operator}; give --initial")
            fill(sink, terms.finish(None))
        return ReduceAnswer((yield from Sweep(_AxisReduction(terms, axis), source, sink).state()).kept)

    @once_for_each_schema
    def _flat_phase(self, schema: Schema) -> "_FlatReduction":
        return _FlatReduction(self._terms(schema))


class _Reduction(Phase[Subtotal]):
    """An item that the query drops counts as the identity."""

    def __init__(self, terms: Terms) -> None:
        self.terms, self.arithmetic, self.query = terms, terms.arithmetic, terms.query
        self.ignores_chunk_ends = not self.arithmetic.rounds

    def start(self) -> Subtotal:
        return Subtotal()

    def on_numpy(self, columns: Columns, segment: Segment[Subtotal]) -> Subtotal:
        query = self.terms.query
        values, kept = self.terms.lift(evaluate(query.value, columns)), segment.chunk.size
        if query.conditions:
            mask = query.mask(columns)
            values, kept = np.where(mask, values, self.arithmetic.identity), int(np.count_nonzero(mask))
        return Subtotal(kept, Total(self.arithmetic.reduce(values.reshape(segment.chunk.shape))))

    def merge(self, earlier: Subtotal, later: Subtotal) -> Subtotal:
        return self.terms.merged(earlier, later)


class _FlatReduction(_Reduction):
    """Segments that turn out to have tiny items get a second round, with exact additions."""

    def on_gpu(self, work: Work, segments: Sequence[Segment[Subtotal]]) -> Rounds[list[Subtotal]]:
        found, to_do = [Subtotal()] * len(segments), list(range(len(segments)))
        for exactly in (False, True):
            monoid, places = self.arithmetic.monoid(exactly), places_of([segments[number] for number in to_do])
            awaited = reduce_segments(work.gpu, "reduce", work.items, self.terms.gpu_query, monoid, places)
            yield
            states, tallies = awaited.read()
            for number, tally, total in zip(to_do, tallies, self.arithmetic.from_states(states)[:, None], strict=True):
                found[number] = Subtotal(tally.kept, Total(total))
            to_do = [number for number, tally in zip(to_do, tallies, strict=True) if tally.tiny]
            if not to_do:
                break
        return found


class _AxisReduction(AxisPhase[Subtotal], _Reduction):
    """Its total is only of lines that go on in the next chunk."""

    def __init__(self, terms: Terms, axis: Axis) -> None:
        AxisPhase.__init__(self, axis)
        _Reduction.__init__(self, terms)

    def on_chunk(self, work: Work, segment: Segment[Subtotal]) -> Rounds[Subtotal]:
        """Whole lines go from the GPU straight to the sink. Only parts of lines come to the host, to be merged."""
        gpu, chunk, arithmetic = work.gpu, segment.chunk, self.arithmetic
        bottom, is_final = Level(work.items, chunk.shape, self.terms.gpu_query), self.axis.has_whole_lines(chunk)
        initial = self.terms.after_initial(None)
        carry = arithmetic.as_carry(initial) if is_final else NO_CARRY

        def attempt(monoid: Monoid) -> Rounds[Subtotal | None]:
            reduction = reduce_lines(gpu, "reduce", bottom, monoid, carry, finish=is_final)
            tallies, states = reduction.download_tallies(gpu), None if is_final else gpu.download(reduction.results)
            yield
            (tally,) = tallies.read()
            if tally.tiny:
                return None
            if states:
                return Subtotal(tally.kept, Total(arithmetic.from_states(np.frombuffer(states.data, monoid.state))))
            work.deliver(self.terms.rows(reduction.results), bottom.lines, segment.sink, self.axis.first_line(chunk))
            return Subtotal(tally.kept)

        return self.terms.accurately(initial, attempt)

    def settle(self, state: Subtotal, chunk: Chunk, sink: Sink) -> Subtotal:
        if state.total is None or not self.axis.ends_lines(chunk):
            return state
        sink.write(self.axis.first_line(chunk), self.terms.finish(state.total))
        return Subtotal(state.kept)
