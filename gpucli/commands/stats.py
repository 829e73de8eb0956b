"""stats: counts of NaN, infinities and zeros, and the range, mean, spread and percentiles of the finite items."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpucli.aggregates.percentiles import MOST_BINS, Percentile
from gpucli.expr.query import Query
from gpucli.expr.schema import Schema
from gpucli.expr.selection import Selection
from gpucli.expr.tree import Apply, cast
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.plan.chunks import Axis
from gpucli.plan.omissions import nulls_among_nan
from gpucli.plan.operation import Operation, Planner, Program, Tolerance, once_for_each_schema
from gpucli.scopes.flat_stats import FlatStats
from gpucli.types.elements import F64
from gpucli.types.layout import Field
from gpucli.types.results import Answer, GroupedAnswer, Item, Omission


@dataclass(slots=True)
class StatsAnswer(GroupedAnswer):
    """From `min` to `std`, and any percentiles, are over the finite items, and null if there are none.

    Dates have no mean or std. With --axis or --by, all of its figures are null, and are in the array instead.
    """

    field: str | None = None
    nan: int | None = None
    inf: int | None = None
    min: Item | None = None
    max: Item | None = None
    mean: float | None = None
    std: float | None = None
    zeros: int | None = None

    @classmethod
    def newer_fields(cls) -> tuple[str, ...]:
        names = cls.field_names()
        return ("groups", "field", *names[names.index("zeros") :])

    @classmethod
    def figures_of_finite_items(cls) -> tuple[str, ...]:
        return tuple(name for name in cls.field_names() if name not in ("groups", "field", "nan", "inf", "zeros"))

    def __reduce__(self) -> tuple[Any, ...]:
        """The types that have percentiles are made as they are needed, so pickle cannot find them by name."""
        names = self.field_names()
        return _unpickled, (names[names.index("zeros") + 1 :], dataclasses.asdict(self))


@functools.cache
def _answer_type(percentiles: tuple[str, ...]) -> type[StatsAnswer]:
    if not percentiles:
        return StatsAnswer
    fields = [(name, Item | float | None, dataclasses.field(default=None)) for name in percentiles]
    return dataclasses.make_dataclass("StatsAnswer", fields, bases=(StatsAnswer,), slots=True)


def _unpickled(percentiles: tuple[str, ...], fields: dict[str, Any]) -> StatsAnswer:
    return _answer_type(percentiles)(**fields)


@dataclass(frozen=True)
class Stats(Operation):
    """The mean and std round. Percentiles come from exact ranks. A min, max or percentile of zero is positive.

    NaN and infinities are counted, and then left out of the figures. Those are null if no item is finite.
    """

    selection: Selection
    percentiles: tuple[Percentile, ...] = ()
    axis: int | None = None
    of_magnitudes: bool = False  # For --verify: the mean's bound is relative to the mean magnitude.

    @functools.cached_property
    def answer_type(self) -> type[StatsAnswer]:
        return _answer_type(tuple(percentile.name for percentile in self.percentiles))

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # Without that type.

    @property
    def reads_twice(self) -> bool:
        return bool(self.percentiles) and self.selection.by is None

    @property
    def batches(self) -> bool:
        return not self.gives_array  # The records of short lines would be many times the size of a batch.

    @property
    def spreads(self) -> bool:
        return self.axis is None and not (self.percentiles and self.selection.by is not None)

    @property
    def null_fields(self) -> tuple[str, ...]:
        return tuple(name for name in super().null_fields if name != "field")

    @property
    def bytes_for_each_array(self) -> int:
        return 2 * len(self.percentiles) * 4 * MOST_BINS

    def takes_fields_apart(self, schema: Schema) -> bool:
        return self.selection.map is None and self.selection.item(schema) is None

    def run(self, planner: Planner, source: Source, output: Output) -> Program[StatsAnswer]:
        schema = source.schema
        field = self._field_name(schema)
        if self.selection.by is not None:
            from gpucli.scopes.groups.summaries import write_summaries

            key, query = self.selection.key(schema), self._query(schema)
            kept, groups = yield from write_summaries(
                planner, source.in_any_order, key, query, self.percentiles, output
            )
            return self.answer_type(kept, field, groups=groups)
        if self.axis is not None:
            from gpucli.scopes.line_stats import write_line_stats

            query, axis = self._query(schema), Axis.of(source.shape, self.axis)
            yield from write_line_stats(planner, source, axis, query, self.percentiles, output)
            return self.answer_type(source.length, field)
        count, *figures = yield from self._flat(schema).figures(planner, source.in_any_order)
        return self.answer_type(count, field, *figures)

    def omissions(self, answer: Answer, schema: Schema) -> Sequence[Omission]:
        assert isinstance(answer, StatsAnswer)
        if self.gives_array or not (answer.nan or answer.inf or answer.nulls):
            return ()
        figures = answer.figures_of_finite_items()
        counts = {"nan": answer.nan, "inf": answer.inf, "nulls": answer.nulls}
        found = [Omission(kind, number, figures) for kind, number in counts.items() if number]
        return [*found, *super().omissions(answer, schema), *nulls_among_nan(answer, self._query(schema))]

    def needs_f64(self, source: Source) -> bool:
        return self._query(source.schema).value.type == F64 or super().needs_f64(source)

    @once_for_each_schema
    def item_fields(self, schema: Schema) -> Mapping[str, Field]:
        return dict.fromkeys(("min", "max"), self.selection.number_field(schema))

    def tolerance(self, source: Source) -> Mapping[str, Tolerance]:
        mean, std = Tolerance(1e-5, scale=replace(self, of_magnitudes=True, percentiles=())), Tolerance(1e-5)
        return {"mean": mean, "std": std, "items.mean": mean, "items.std": std}

    @once_for_each_schema
    def _field_name(self, schema: Schema) -> str | None:
        item = None if self.selection.map and self.selection.field is None else self.selection.item(schema)
        return item.name if item and schema.layout.is_record else None

    @once_for_each_schema
    def _query(self, schema: Schema) -> Query:
        query = self.selection.number_query(schema)
        return query._replace(values=(Apply("abs", F64, (cast(query.value, F64),)),)) if self.of_magnitudes else query

    @once_for_each_schema
    def _flat(self, schema: Schema) -> FlatStats:
        return FlatStats(self._query(schema), self.percentiles)
