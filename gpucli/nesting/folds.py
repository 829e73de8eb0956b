"""The plan of a command's aggregates: which share a fold, in what order those run, and whose values items need."""

import functools
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpucli.aggregates.base import Aggregate, Request
from gpucli.aggregates.best import Best
from gpucli.aggregates.percentiles import Percentile, Percentiles, Quantiles
from gpucli.expr.aggregate_rules import count_of
from gpucli.expr.aggregate_table import MOMENTS
from gpucli.expr.query import Query
from gpucli.expr.schema import Schema
from gpucli.expr.selection import Rewrite, Selection
from gpucli.expr.tree import Aggregated, Value, aggregates_compared, aggregates_in, with_aggregates_replaced
from gpucli.ground.errors import BadInput
from gpucli.plan.operation import Operation, once_for_each
from gpucli.scopes.whole import FoldArrays
from gpucli.types.elements import F64, I64, Array, missing
from gpucli.types.layout import Layout

Foldable = Aggregate | Percentiles
Known = Mapping[Value, Value]  # What stands for each aggregate that has been worked out.

_MOST_AGGREGATES = 256
_LONGEST_LABEL = 24


class Fold:
    """Aggregates that one fold gives together, as `mean(x)` and `std(x)`. Its results have a field for each."""

    def __init__(self, nodes: Sequence[Aggregated], label: str) -> None:
        self.nodes, self.label, self.first = nodes, label, nodes[0]

    def query(self, known: Known | None = None) -> Query:
        """Without what is `known`, it is good only for its types."""
        values, conditions = self.first.operands, self.first.conditions
        if known is None or not self.first.needs:
            return Query(values, conditions)
        values = tuple(with_aggregates_replaced(value, known) for value in values)
        return Query(values, tuple(with_aggregates_replaced(condition, known) for condition in conditions))

    def aggregate(
        self, known: Known | None = None, rewrite: Rewrite | None = None, is_strict: bool = False
    ) -> Foldable:
        """An integer has no `min` of no items. Only if it `is_strict` is that an error: else nothing will use it."""
        query, function = self.query(known), self.first.function
        if rewrite:
            query = query._replace(values=tuple(map(rewrite, query.values)))
        request = Request(function, query, "reduce", serves=self.label)
        if function == "percentile":
            wanted = [
                Percentile(self._field_of(node), node.fraction) for node in self.nodes if node.fraction is not None
            ]
            return Quantiles(query, wanted, self.label)
        if function in MOMENTS:
            from gpucli.aggregates.moments import Moments

            return Moments(request, {self._field_of(node): node.function for node in self.nodes})
        if function in ("argmin", "argmax"):
            aggregate: Aggregate = Best(query, function == "argmax", {"index": Layout.of_type(I64)})
            aggregate.label = self.label
            return aggregate
        aggregate = request.aggregate()
        if aggregate.picks and not is_strict and not self.first.type.has_nan:
            aggregate.initial = aggregate.identity
        return aggregate

    @functools.cached_property
    def shared_phase(self) -> FoldArrays | None:
        """For whole arrays, unless it has to be made for each. Arrays in a batch then share its dispatches."""
        aggregate = self.aggregate()
        return FoldArrays(aggregate) if isinstance(aggregate, Aggregate) and not self.first.needs else None

    def field_name(self, node: Aggregated) -> str:
        return self._field_of(node) if node.function in (*MOMENTS, "percentile") else next(iter(self._fields))

    def values(self, node: Aggregated, results: Array) -> Array:
        """One aggregate's, from some of the fold's results."""
        values = results[self.field_name(node)] if results.dtype.names else results
        return values.astype(node.type.dtype, copy=False)

    def of_no_items(self, node: Aggregated, is_strict: bool) -> Array:
        """As an array of one."""
        aggregate = self.aggregate(is_strict=is_strict)
        if not isinstance(aggregate, Aggregate):
            return np.array([missing(node.type)], node.type.dtype)
        aggregate = aggregate.for_empty_lines()
        return self.values(node, aggregate.results(aggregate.after_initial(None)))

    @functools.cached_property
    def _fields(self) -> Mapping[str, Layout]:
        return self.aggregate().fields

    def _field_of(self, node: Aggregated) -> str:
        return node.function if node.fraction is None else f"percentile({float(100 * node.fraction):.10g})"


class Tested(NamedTuple):
    """An aggregate that is in --where, or that items are compared with. A check needs it to be finite."""

    node: Aggregated
    items: Aggregated | None  # Counts those that meet it in each scope, unless every scope of its results has some.


class Plan(NamedTuple):
    depths: list[list[Fold]]  # The folds of each need only those of earlier ones, and share a read of the input.
    fold_of: dict[Aggregated, Fold]
    handed_back: list[Aggregated]  # To the items, for the command or for other aggregates.
    # Those of them whose nulls may leave a scope with no value, for items that need one.
    vital: set[Aggregated]
    for_scopes: list[Aggregated]  # Those that figures are made of.
    tested: list[Tested]
    needs_f64: bool

    @property
    def reads_twice(self) -> bool:
        return bool(self.handed_back) or any(node.function == "percentile" for node in self.fold_of)

    def is_strict(self, fold: Fold) -> bool:
        return fold.first in self.vital or fold.first in self.for_scopes


@once_for_each
def plan_of(operation: Operation, schema: Schema) -> Plan:
    """It raises any error in the aggregates."""
    nodes, for_items = operation.aggregates(schema), operation.for_items(schema)
    if sum(node.owner != "count" for node in nodes) > _MOST_AGGREGATES:
        raise BadInput(f"a command may have at most {_MOST_AGGREGATES} different aggregates; ask for fewer at a time")
    compared = set(aggregates_compared([*for_items, *(operand for node in nodes for operand in node.operands)]))
    tested = [
        Tested(node, _count_of_tested(node, operation.selection, schema))
        for node in nodes
        if node.type.has_nan and (node.owner == "--where" or node in compared)
    ]
    nodes = list(dict.fromkeys([*nodes, *(each.items for each in tested if each.items)]))
    handed_back: dict[Aggregated, None] = {}
    vital = set()
    for trees in [*(node.trees for node in nodes), for_items]:
        needed, present = aggregates_in(trees), set(schema.presence(trees))
        handed_back |= dict.fromkeys(needed)
        vital |= {node for node in needed if not present.issuperset(schema.presence(node.operands))}
    depths = _by_depth(nodes)
    folds = list(itertools.chain.from_iterable(depths))
    computes_in_f64 = any(F64 in fold.query().arithmetic_types for fold in folds)
    aggregates = [fold.aggregate() for fold in folds]
    return Plan(
        depths,
        {node: fold for fold in folds for node in fold.nodes},
        list(handed_back),
        vital,
        aggregates_in(operation.for_scopes(schema)),
        tested,
        computes_in_f64 or any(isinstance(aggregate, Aggregate) and aggregate.needs_f64 for aggregate in aggregates),
    )


def _count_of_tested(node: Aggregated, selection: Selection, schema: Schema) -> Aggregated | None:
    """--where may leave a line with no item to test. NaN or nulls may leave a group with items, but no result."""
    conditions = () if node.owner == "--where" else selection.kept(schema)
    is_needed = node.conditions != conditions if selection.by else bool(conditions)
    return count_of(conditions, node.owner) if is_needed else None


def _by_depth(nodes: Sequence[Aggregated]) -> list[list[Fold]]:
    """Each node must come after those that it needs."""
    depth_of: dict[Aggregated, int] = {}
    alike: dict[Hashable, list[Aggregated]] = {}
    for node in nodes:
        depth_of[node] = max((1 + depth_of[each] for each in node.needs), default=0)
        alike.setdefault((MOMENTS if node.function in MOMENTS else node.function, node.trees), []).append(node)
    depths: list[list[Fold]] = [[] for _ in set(depth_of.values())]
    for sharing in alike.values():
        depths[depth_of[sharing[0]]].append(Fold(sharing, "+".join(map(_label_of, sharing))))
    return depths


def _label_of(node: Aggregated) -> str:
    """What a profile calls its passes, as in `entropy.logsumexp(x)` or `where.std(x)`."""
    text = node.text.replace(" ", "")
    text = text if len(text) <= _LONGEST_LABEL else f"{node.function}(...)"
    return f"{node.owner.removeprefix('--')}.{text}"
