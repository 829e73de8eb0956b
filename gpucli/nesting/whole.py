"""The aggregates of a whole array. Each goes back to the items as a constant."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpucli.aggregates.base import Aggregate
from gpucli.expr.evaluation import fixed
from gpucli.expr.selection import Rewrite
from gpucli.expr.tree import Aggregated, Value
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec
from gpucli.nesting.folds import Fold
from gpucli.nesting.scope import Block, Scope
from gpucli.plan.operation import Program
from gpucli.scopes.narrowing import record_of_whole
from gpucli.scopes.whole import FoldArrays
from gpucli.types.elements import Array


class WholeScope(Scope):
    """A fold has one result, or none if it has no item to pick."""

    def write(self, fold: Fold, output: Output, rewrite: Rewrite | None = None) -> Program[Any]:
        source, picks = self.source, fold.first.function in ("min", "max", "argmin", "argmax")
        phase = None if rewrite else fold.shared_phase
        aggregate = phase.aggregate if phase else fold.aggregate(self.known, rewrite)
        if isinstance(aggregate, Aggregate):
            kept, figures = yield from (phase or FoldArrays(aggregate)).figures(source)
            columns = [np.array([figure]) for figure in figures]
        else:
            kept, columns = yield from record_of_whole(self, source, aggregate)
        if "index" in aggregate.fields:
            columns = [source.locator(source.first_position + columns[0])]
        spec = ArraySpec(np.dtype([(name, layout.dtype) for name, layout in aggregate.fields.items()]), None)
        output.open(spec).write(0, spec.records(columns)[: int(kept or not picks)])

    def hand_back(self, node: Aggregated) -> Value:
        return fixed(self._value(node, node in self.plan.vital and bool(self.source.length))[0], node.type)

    def is_null(self, node: Aggregated) -> bool:
        return not self.results[self.plan.fold_of[node]].length

    def blocks(self, nodes: Sequence[Aggregated], lead: Aggregated) -> Iterator[Block]:
        yield Block(0, 1, {node: self._value(node, is_strict=False) for node in nodes})

    def _value(self, node: Aggregated, is_strict: bool) -> Array:
        return self.plan.fold_of[node].of_no_items(node, is_strict) if self.is_null(node) else self.values(node, 0, 1)
