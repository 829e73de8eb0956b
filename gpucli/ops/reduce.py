"""reduce: one value from an array, or from each line along an axis."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np

from gpucli.files.output import Output
from gpucli.files.sinks import ArraySpec, Sink
from gpucli.files.source import Source
from gpucli.ground.errors import BadInput
from gpucli.ops.axes import Axis
from gpucli.ops.base import Chunk, Operation, Runner, Shrunk, Slack, Work
from gpucli.ops.float_operators import FloatProduct, FloatSum, arithmetic_for
from gpucli.ops.lines import Level, LinePhase, fill, reduce_lines
from gpucli.ops.operators import Arithmetic, Total
from gpucli.ops.selection import Column, Selection
from gpucli.values.layout import Array, Field
from gpucli.values.results import Answer, Item, Role
from gpucli.values.syntax import Number

_SHRINK = 2.0**-64  # No sum of items this much smaller can overflow.


@dataclass(frozen=True)
class Accumulation(Operation):
    """What scan and reduce share."""

    operator: str
    selection: Selection
    dtype: Field | None = None
    initial: Number | None = None
    axis: int | None = None
    # These two are for --verify of a float sum, whose bound is relative to the sum of the finite magnitudes.
    of_magnitudes: bool = False
    shrunk: bool = False

    def needs_f64(self, source: Source) -> bool:
        return self._bind(source).arithmetic.needs_f64

    def item_fields(self, source: Source) -> Mapping[str, Field]:
        arithmetic = self._bind(source).arithmetic
        return dict.fromkeys(("value", "total"), arithmetic.field) if arithmetic.picks and not self.dtype else {}

    def slack(self, source: Source) -> Mapping[str, Slack]:
        arithmetic = self._bind(source).arithmetic
        if isinstance(arithmetic, FloatSum):
            shrunk = Shrunk(replace(self, shrunk=True), replace(self, shrunk=True, of_magnitudes=True), _SHRINK)
            relative = 1e-14 if arithmetic.result.size == 8 else 2e-6
            slack = Slack(relative, scale=replace(self, of_magnitudes=True), shrunk=shrunk)
        elif isinstance(arithmetic, FloatProduct):
            # One rounding to the result's type, and one to f64 for each of NumPy's multiplications.
            info = np.finfo(arithmetic.result.dtype)
            slack = Slack(float(info.eps) + source.length * 2.0**-52, float(info.smallest_subnormal))
        else:
            return {}
        return dict.fromkeys(("items", "value", "total"), slack)

    def _initial(self, arithmetic: Arithmetic) -> Total:
        return arithmetic.initial(self.initial)

    def _bind(self, source: Source) -> "Terms":
        column = self.selection.column(source.layout)
        arithmetic = arithmetic_for(self.operator, column.field, self.dtype, self.selection.skip_nan)
        axis = None if self.axis is None else Axis.of(source.shape, self.axis)
        return Terms(column, arithmetic, self._initial(arithmetic), axis, self.of_magnitudes, self.shrunk)

    def _final_value(self, terms: "Terms", folded: "Folded") -> Array | None:
        if terms.arithmetic.picks and not folded.kept and self.initial is None:
            return None
        if not folded.kept and self.initial is None:
            return terms.arithmetic.dtype.type(terms.arithmetic.empty_value)  # type: ignore[no-any-return]
        return terms.finish(folded.total)[0]  # type: ignore[no-any-return]


class Terms(NamedTuple):
    column: Column
    arithmetic: Arithmetic
    initial: Total
    axis: Axis | None
    of_magnitudes: bool
    shrunk: bool

    def lift(self, values: Array) -> Array:
        return self._adjusted(self.arithmetic.lift(values))

    def after_initial(self, total: Total | None) -> Array:
        """The partials of the initial value and then `total`."""
        initial = Total(self._adjusted(self.initial.value))
        return self.arithmetic.resolve(initial if total is None else self.arithmetic.merge(initial, total))

    def finish(self, total: Total | None) -> Array:
        return self.arithmetic.finish(self.after_initial(total)).astype(self.arithmetic.dtype, copy=False)

    def _adjusted(self, partials: Array) -> Array:
        if self.of_magnitudes:
            partials = np.where(np.isfinite(partials), np.abs(partials), 0)
        return partials * _SHRINK if self.shrunk else partials


class Folded(NamedTuple):
    kept: int = 0
    total: Total | None = None  # Of the lines that are still open, without the initial value.


class FoldPhase(LinePhase[Folded]):
    def __init__(self, terms: Terms) -> None:
        super().__init__(terms.axis, terms.arithmetic.state_size)
        self.terms, self.column, self.arithmetic = terms, terms.column, terms.arithmetic
        self.exact = not self.arithmetic.rounds

    def start(self) -> Folded:
        return Folded()

    def merge(self, earlier: Folded, later: Folded) -> Folded:
        if earlier.total is None or later.total is None:
            return Folded(earlier.kept + later.kept, earlier.total or later.total)
        return Folded(earlier.kept + later.kept, self.arithmetic.merge(earlier.total, later.total))


@dataclass(slots=True)
class ReduceAnswer(Answer):
    value: Annotated[Item | None, Role.TOTAL] = None


class Reduce(Accumulation):
    answer_type = ReduceAnswer

    def run(self, runner: Runner, source: Source, output: Output) -> ReduceAnswer:
        terms = self._bind(source)
        if not terms.axis:
            folded = runner.fold(_Reduction(terms), source.in_any_order)
            return ReduceAnswer(folded.kept, self._final_value(terms, folded))
        shape = terms.axis.reduced_shape
        sink = output.open(ArraySpec(terms.arithmetic.dtype, shape))
        if not terms.axis.length and all(shape):
            if self._final_value(terms, Folded()) is None:
                raise BadInput(f"axis {self.axis} is empty, so it has no {self.operator}; give --initial")
            fill(sink, math.prod(shape), terms.finish(None))
        return ReduceAnswer(runner.fold(_Reduction(terms), source, sink).kept)


class _Reduction(FoldPhase):
    def on_gpu(self, work: Work, before: Folded) -> Folded:
        bottom = Level(work.items, work.chunk.shape, self.column.filter)
        for denormals in self.arithmetic.denormal_modes():
            monoid = self.arithmetic.monoid(denormals=denormals)
            states, tally = reduce_lines(work.gpu, "reduce", bottom, monoid).read(work.gpu)
            if not tally.tiny:
                break
        return Folded(tally.kept, Total(self.arithmetic.from_states(states)))

    def on_numpy(self, items: Array, chunk: Chunk, sink: Sink, before: Folded) -> Folded:
        values, kept = self.terms.lift(self.column.field.values(items)), len(items)
        if self.column.filter:
            mask = self.column.filter.mask(items)
            values, kept = np.where(mask, values, self.arithmetic.identity), int(np.count_nonzero(mask))
        return Folded(kept, Total(self.arithmetic.reduce(values.reshape(chunk.shape))))

    def settle(self, state: Folded, chunk: Chunk, sink: Sink) -> Folded:
        if not self.axis or not self.axis.ends_lines(chunk):
            return state
        sink.write(self.axis.first_line(chunk), self.terms.finish(state.total))
        return Folded(state.kept)
