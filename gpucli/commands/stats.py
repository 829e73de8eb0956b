"""stats: counts of NaN, infinities and zeros, and the range, mean, spread and percentiles of the finite items."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from gpucli.aggregates.percentiles import Percentile, Percentiles
from gpucli.aggregates.summary import Summary
from gpucli.expr.query import Query
from gpucli.expr.schema import Schema
from gpucli.expr.selection import Rewrite, Selection
from gpucli.expr.tree import Load, Value, loads_within, with_values_replaced
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.plan.omissions import nulls_among_nan
from gpucli.plan.operation import BYTES_FOR_A_PERCENTILE, Operation, Planner, Program, Tolerance, once_for_each
from gpucli.plan.segments import Offsets
from gpucli.plan.sweep import Sweep
from gpucli.scopes.folding import write_folded
from gpucli.scopes.narrowing import WholeRanks, summarised
from gpucli.scopes.whole import FoldArrays
from gpucli.types.layout import Field
from gpucli.types.results import Answer, GroupedAnswer, Item, Omission

_FIGURES = ("nan", "inf", "min", "max", "mean", "std", "zeros")


@dataclass(slots=True)
class StatsAnswer(GroupedAnswer):
    """From `min` to `std`, and any percentiles, are over the finite items, and null if there are none.

    Dates have no mean or std, and text has no figure. With a scope, all figures are in the array instead.
    """

    field: str | None = None
    nan: int | None = None
    inf: int | None = None
    min: Item | None = None
    max: Item | None = None
    mean: float | None = None
    std: float | None = None
    zeros: int | None = None

    csv_tail = ("groups", "field", "zeros")
    figures_of_finite_items = ("min", "max", "mean", "std")
    rough_figures: ClassVar[Mapping[str, str]] = {"mean": "std", "std": "std"}


class _Plan(NamedTuple):
    """What the arrays of one schema share."""

    field: str | None  # The name of the one that it is about, if any.
    summary: Summary
    folding: FoldArrays
    ranks: WholeRanks


@dataclass(frozen=True)
class Stats(Operation):
    """The mean and std round. Percentiles come from exact ranks. A min, max or percentile of zero is positive.

    NaN and infinities are counted, and then left out of the figures. Those are null if no item is finite.
    """

    selection: Selection
    axes: tuple[int, ...] = ()
    offsets: Offsets | None = None
    percentiles: tuple[Percentile, ...] = ()

    answer_type = StatsAnswer
    filters_lines = True

    @functools.cached_property
    def figure_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(percentile.name for percentile in self.percentiles)

    @property
    def reads_twice(self) -> bool:
        return bool(self.percentiles) and not self.selection.by

    @property
    def batches(self) -> bool:
        return not self.has_scope  # The records of short lines would be many times the size of a batch.

    @property
    def spreads(self) -> bool:
        return super().spreads and not (self.percentiles and self.selection.by)

    @property
    def null_fields(self) -> tuple[str, ...]:
        return tuple(name for name in super().null_fields if name != "field")

    @property
    def scope_figures(self) -> tuple[str, ...]:
        return tuple(name for name in self.null_fields if name != "groups")

    def further_bytes(self, source: Source) -> int:
        return super().further_bytes(source) + BYTES_FOR_A_PERCENTILE * len(self.percentiles)

    @property
    def takes_text(self) -> bool:  # type: ignore[override]
        return not self.has_scope

    def fields_used(self, schema: Schema) -> set[Load]:
        return super().fields_used(schema) | loads_within(filter(None, [self._text(schema)]))

    def figures_lacking(self, schema: Schema) -> Collection[str]:
        return (*_FIGURES, *self.figure_names) if self._text(schema) else ()

    def takes_fields_apart(self, schema: Schema) -> bool:
        return self.selection.map is None and self.selection.item(schema) is None

    def run(self, planner: Planner, source: Source, output: Output) -> Program[StatsAnswer]:
        field, summary, folding, ranks = self._plan(source.schema)
        if self.has_scope:
            aggregate = Percentiles(summary, self.percentiles) if self.percentiles else summary
            kept, groups = yield from write_folded(self, planner, source, aggregate, output)
            return StatsAnswer(kept, field, groups=groups, named=dict.fromkeys(self.figure_names))
        source = source.in_any_order
        if self._text(source.schema):
            from gpucli.plan.counting import CountMatches

            counting = Sweep(CountMatches("stats.text", conditions := summary.query.conditions), source)
            count = (yield from counting.state()) if conditions else source.length
            return StatsAnswer(count, field, named=dict.fromkeys(self.figure_names))
        program = folding.figures(source)
        if self.percentiles:
            program = summarised(planner, source, ranks, Percentiles(summary, self.percentiles))
        kept, (_, nan, inf, low, high, mean, std, zeros, *percentiles) = yield from program
        named = dict(zip(self.figure_names, percentiles, strict=True))
        answer = StatsAnswer(kept, field, int(nan), int(inf), zeros=int(zeros), named=named)
        if kept > nan + inf:
            answer.min, answer.max = low, high
            if summary.element.kind != "date":
                answer.mean, answer.std = float(mean), float(std)
        return answer

    def _text(self, schema: Schema) -> Value | None:
        return self.selection.text(schema) if schema.layout.is_record and self.takes_text else None

    def omissions(self, answer: Answer, schema: Schema) -> Sequence[Omission]:
        assert isinstance(answer, StatsAnswer)
        if not (answer.nan or answer.inf or answer.nulls):
            return ()
        figures = (*answer.figures_of_finite_items, *self.figure_names)
        counts = {"nan": answer.nan, "inf": answer.inf, "nulls": answer.nulls}
        found = [Omission(kind, number, figures) for kind, number in counts.items() if number]
        return [*found, *super().omissions(answer, schema), *nulls_among_nan(answer, self._plan(schema).summary.query)]

    def needs_f64(self, source: Source) -> bool:
        return self._plan(source.schema).summary.needs_f64 or super().needs_f64(source)

    @once_for_each
    def item_fields(self, schema: Schema) -> Mapping[str, Field]:
        return {} if self._text(schema) else dict.fromkeys(("min", "max"), self.selection.number_field(schema))

    def tolerance(self, source: Source) -> Mapping[str, Tolerance]:
        return self._plan(source.schema).summary.tolerances(source.length)

    def rewritten(self, rewrite: Rewrite) -> "Stats":
        return replace(self, selection=self.selection._replace(rewrite=rewrite), percentiles=())

    @once_for_each
    def _plan(self, schema: Schema) -> _Plan:
        item = None if self.selection.map and self.selection.field is None else self.selection.item(schema)
        text = self._text(schema)
        query = self.selection.query(schema, text) if text else self.selection.number_query(schema)
        if isinstance(query.value, Load):  # Without their names, a table's columns of one type share dispatches.
            conditions = tuple(with_values_replaced(each, _unnamed) for each in query.conditions)
            query = Query((with_values_replaced(query.value, _unnamed),), conditions)
        strides = schema.layout.stride, *(layout.stride for _, layout in schema.further)
        return _Plan(item.name if item and schema.layout.is_record else None, *self._phases((query, strides)))

    @once_for_each
    def _phases(self, reading: tuple[Query, tuple[int, ...]]) -> tuple[Summary, FoldArrays, WholeRanks]:
        """Arrays may share a phase only if their columns have the same strides."""
        summary = Summary(reading[0])
        return summary, FoldArrays(summary), WholeRanks(summary, "stats.ranks")


def _unnamed(value: Value) -> Value | None:
    return value._replace(field=value.field._replace(name="")) if isinstance(value, Load) else None
