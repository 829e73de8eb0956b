"""reduce --agg: named figures of an array, or of each line, segment or group."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpucli.commands.reduce import ReduceAnswer, counter_of_lines
from gpucli.expr import syntax
from gpucli.expr.aggregate_rules import count_of
from gpucli.expr.evaluation import Columns, evaluate
from gpucli.expr.figures import Figure
from gpucli.expr.query import Query
from gpucli.expr.schema import Schema
from gpucli.expr.selection import Selection
from gpucli.expr.tree import Comparison, Condition, Junction, Value, Verdict, aggregates_in, with_aggregates_replaced
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec
from gpucli.nesting.columns import Handed
from gpucli.nesting.scope import Block, Scope
from gpucli.nesting.whole import WholeScope
from gpucli.plan.operation import Operation, Planner, Program, once_for_each
from gpucli.plan.segments import Offsets
from gpucli.scopes.keys.records import leading_fields
from gpucli.types.elements import F64, Array
from gpucli.types.layout import Field, Layout, parse_type
from gpucli.types.results import null_flag


@dataclass(frozen=True)
class Figures(Operation):
    """nesting/ folds the aggregates. What is left is the arithmetic on those, once for each scope, which the host does.

    A whole array's figure is null if it needs a `min`, `max`, `argmin` or `argmax` of no items. A group's is, if it
    needs an integer's `min` or `max` of only nulls. The `count` is of the rows that --where keeps, whatever each
    aggregate leaves out.
    """

    selection: Selection
    axes: tuple[int, ...] = ()
    offsets: Offsets | None = None
    writes_array: bool = False  # Even those of a whole array, as a 0-D one.
    is_operator: bool = False  # Its one figure is the `value` of an --op, which counts only the items that it takes.
    found: Scope | None = None

    answer_type = ReduceAnswer
    can_batch = filters_lines = True

    @property
    def figure_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return () if self.is_operator else tuple(figure.name for figure in self.selection.figures)

    @property
    def uses_item(self) -> bool:
        return self.is_operator and super().uses_item

    @property
    def hands_back_by_key(self) -> bool:
        """Percentiles too need a whole group in one place."""
        calls = [call for figure in self.selection.figures for call in syntax.aggregates(figure.expression)]
        is_nested = any(any(syntax.aggregates(argument)) for call in calls for argument in call.arguments)
        has_ranks = any(call.function in ("median", "percentile") for call in calls)
        return super().hands_back_by_key or bool(self.selection.by and (is_nested or has_ranks))

    @property
    def scope_figures(self) -> tuple[str, ...]:
        return tuple(figure.name for figure in self.selection.figures)

    def line_counter(self) -> Operation | None:
        if self.is_operator or not self.has_lines:
            return counter_of_lines(self)
        return replace(self, selection=self.selection._replace(map=None, figures=(Figure.of_count(),)))

    def for_items(self, schema: Schema) -> Sequence[Value | Condition]:
        return ()

    def for_scopes(self, schema: Schema) -> Sequence[Value]:
        return [*self._plan(schema).columns_by_name.values(), self._plan(schema).lead]

    def has_null_figures(self, schema: Schema) -> bool:
        return len(self._plan(schema).columns_by_name) > len(self.selection.figures)

    def given(self, known: Mapping[Value, Value], found: Any) -> Operation:
        return replace(self, found=found)

    def needs_f64(self, source: Source) -> bool:
        return any(F64 in Query((key,)).arithmetic_types for key in self.selection.keys(source.schema).values())

    @once_for_each
    def item_fields(self, schema: Schema) -> Mapping[str, Field]:
        figures = self._plan(schema).figures.items()
        return {
            name: parse_type(figure.type.name)
            for name, figure in figures
            if figure.type.is_float and figure.type.size < 4
        }

    def run(self, planner: Planner, source: Source, output: Output) -> Program[ReduceAnswer]:
        assert self.found and isinstance(self.found.operation, Figures)
        plan = self.found.operation._plan(source.schema)  # That one serves every array, and so has it already.
        yield from ()  # Every sweep has been run.
        if isinstance(self.found, WholeScope):
            return self._of_whole(plan, self.found, output)
        return self._write(plan, self.found, output)

    def _of_whole(self, plan: "_Plan", found: WholeScope, output: Output) -> ReduceAnswer:
        (block,) = found.blocks(plan.nodes, plan.lead)
        columns, named = plan.columns(block), {}
        for (name, figure), values in zip(plan.figures.items(), columns, strict=True):
            null = next(filter(found.is_null, aggregates_in([figure])), None)
            named[name] = None if null else values[0]
            if null and self.writes_array:
                found.plan.fold_of[null].of_no_items(null, is_strict=True)  # It raises if an array cannot stand for it.
        if self.writes_array:
            output.open(plan.spec(())).write(0, plan.results(columns))
        count = plan.kept_in(block, found.source.length)
        return ReduceAnswer(count, named["value"]) if self.is_operator else ReduceAnswer(count, named=named)

    def _write(self, plan: "_Plan", found: Scope, output: Output) -> ReduceAnswer:
        shape, kept = found.results[found.plan.fold_of[plan.lead]].shape, 0
        sink = output.open(plan.spec(None if plan.leading else shape))
        for block in found.blocks(plan.nodes, plan.lead):
            sink.write(block.start, plan.results([*block.leading, *plan.columns(block)]))
            kept += plan.kept_in(block, 0)
        count = kept if plan.counts or plan.leading else found.source.length
        return ReduceAnswer(count, groups=shape[0] if plan.leading else None, named=dict.fromkeys(self.figure_names))

    @once_for_each
    def _plan(self, schema: Schema) -> "_Plan":
        return _Plan(self.selection, schema, self.is_operator)


class _Plan:
    """How the results follow from the aggregates."""

    def __init__(self, selection: Selection, schema: Schema, is_operator: bool) -> None:
        self.figures = selection.figure_values(schema)
        kept = aggregates_in(self.figures.values())[0].conditions if is_operator else selection.kept(schema)
        keys = selection.keys(schema)
        self.columns_by_name = _with_null_flags(self.figures, kept) if keys else self.figures
        self.nodes = aggregates_in(self.columns_by_name.values())
        self.leading = leading_fields(keys, self.figures) if keys else {}
        # The `lead` has a result for every line or group. Groups count their rows anyway, and else it may have to.
        self.counts = bool(kept) and not keys
        alike = (node for node in self.nodes if (node.conditions == kept if keys else not self.counts))
        self.lead = next(alike, count_of(kept, "count"))
        self.nodes = list(dict.fromkeys([*self.nodes, self.lead]))
        self._handed = [Handed(node, column) for column, node in enumerate(self.nodes)]
        known: dict[Value, Value] = {each.node: each.value for each in self._handed}
        self._trees = [with_aggregates_replaced(figure, known) for figure in self.columns_by_name.values()]
        self._fields = self.leading | {name: Layout.of_type(each.type) for name, each in self.columns_by_name.items()}

    def spec(self, shape: tuple[int, ...] | None) -> ArraySpec:
        layout, *others = self._fields.values()
        return ArraySpec.of_records(self._fields, shape) if others else ArraySpec.of(layout, shape)

    def columns(self, block: Block) -> list[Array]:
        arrays = {each.column: each.on_host(block.values[each.node]) for each in self._handed}
        return [evaluate(tree, Columns(arrays, block.length)) for tree in self._trees]

    def results(self, columns: Sequence[Array]) -> Array:
        return columns[0] if len(columns) == 1 else self._records.records(columns)

    def kept_in(self, block: Block, otherwise: int) -> int:
        if self.leading:
            return int(block.leading[-1].sum())
        return int(block.values[self.lead].sum()) if self.counts else otherwise

    @functools.cached_property
    def _records(self) -> ArraySpec:
        return self.spec(None)


def _with_null_flags(figures: Mapping[str, Value], kept: tuple[Condition, ...]) -> dict[str, Value]:
    """For groups. An integer has no NaN for the `min` of none, and only nulls can leave a group with none."""
    columns: dict[str, Value] = {}
    for name, figure in figures.items():
        picks = (node for node in aggregates_in([figure]) if node.function in ("min", "max") and not node.type.has_nan)
        if counts := [count_of(node.conditions, "count") for node in picks if node.conditions != kept]:
            columns[null_flag(name)] = Verdict(Junction("or", tuple(Comparison("==", each, 0.0) for each in counts)))
        columns[name] = figure
    return columns
