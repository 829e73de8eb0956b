"""reduce: one value from an array, or from each line, segment or group."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from gpucli.aggregates.base import Aggregate
from gpucli.commands.accumulation import Accumulation
from gpucli.expr.aggregate_rules import EACH_ITEM
from gpucli.expr.aggregate_table import MOMENTS
from gpucli.expr.tree import Value
from gpucli.ground.errors import BadInput
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.plan.chunks import Axis
from gpucli.plan.operation import Operation, Planner, Program, once_for_each
from gpucli.scopes.folding import write_folded
from gpucli.scopes.whole import FoldArrays
from gpucli.types.results import GroupedAnswer, Item, Role


@dataclass(slots=True)
class ReduceAnswer(GroupedAnswer):
    value: Annotated[Item | None, Role.TOTAL] = None


@dataclass(frozen=True)
class Reduce(Accumulation):
    """Without an `initial` or a condition, min and max of an empty axis are an error. Of any other empty line they are
    NaN, or for types that have none an error too.
    """

    writes_array: bool = False  # Even the value of a whole array, as a 0-D one.

    answer_type = ReduceAnswer
    can_batch = filters_lines = True

    @property
    def scope_figures(self) -> tuple[str, ...]:
        return ("value",)

    def further_bytes(self, source: Source) -> int:
        return super().further_bytes(source) + self.bytes_of_states(source, self.operator in MOMENTS)

    def line_counter(self) -> Operation | None:
        return counter_of_lines(self)

    def run(self, planner: Planner, source: Source, output: Output) -> Program[ReduceAnswer]:
        aggregate = yield from self.aggregate_of(source)
        has_no_value = self.axes and not source.length and not self.selection.where and aggregate.of_nothing() is None
        if has_no_value and all(Axis.of(source.shape, *self.axes).result_shape):
            raise BadInput(
                f"axis {','.join(map(str, self.axes))} is empty, so it has no {self.operator}; give --initial"
            )
        if self.has_scope:
            kept, groups = yield from write_folded(self, planner, source, aggregate, output)
            return ReduceAnswer(kept, groups=groups)
        in_any_order = source if aggregate.is_serial else source.in_any_order
        kept, (value,) = yield from self._phase(aggregate).figures(in_any_order)
        value = value if kept else aggregate.of_nothing()
        if self.writes_array:
            no_item = aggregate.for_empty_lines()
            results = no_item.results(no_item.identity) if value is None else np.array([value])
            output.open(aggregate.spec(())).write(0, results)
        return ReduceAnswer(kept, value)

    @once_for_each
    def _phase(self, aggregate: Aggregate) -> FoldArrays:
        return FoldArrays(aggregate)


def counter_of_lines(operation: Operation) -> Operation | None:
    """It counts the items whose numbers the operation takes."""
    selection = operation.selection._replace(rewrite=_as_one, figures=())
    return Reduce(selection, operation.axes, operation.offsets) if operation.has_lines else None


def _as_one(value: Value) -> Value:
    return EACH_ITEM
